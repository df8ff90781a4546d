"""Decides which application gets room on which node.

`engine.Scheduler` is the way in. A `policy` (`fifo`, `capacity` or `fair`) supplies the order and the limits, and
the rest is shared:

    The state     `books` has the records, `tree` the queues and partitions, and `ledger` makes the changes.
    Indexes       `hosts` by free room, `ranking` by who is next, `wants` by kind, `census` by tag.
    Taking in     `admission`, `sizing`, `feasibility`; `restoring` after a restart, `moving` between queues.
    Granting      `search` walks the tree, heeding `locality` and `promises`; gangs need `packing` and `turns`.
    Afterwards    `growth` serves increases, and `preemption` takes room back.
    Telling       `why` and `phrases` put a wait into words, `causes` into a kind, and `usage` into figures.

Three words for keeping room are kept apart. A *hold* closes one node for one large container, as Hadoop's
reservations do. A *turn* earmarks room on many nodes for a gang. A *promise* keeps masters from taking
the room that their own workers will need.

It imports only `model`, and has no I/O, clock or randomness. Other packages may read the books, but change them
only through the engine. The modules that hatch_build.py names may be compiled, and then their annotations are
checked as they run, and their classes cannot be patched.
"""
