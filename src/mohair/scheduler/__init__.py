"""Decides which application gets room on which node.

`engine.Scheduler` is the way in. The policies (`fifo`, `capacity`, `fair`) supply order and limits, and
the rest is shared: `admission` takes applications, `ledger` keeps the `books`, `search` walks the queue
tree for the next grant, `hosts` finds a node for it, `gangs` and `turns` grant many at once, `preemption`
takes room back, and `why` puts a wait into words. `census` counts tags for placement constraints, `growth`
serves increases, and `restoring` takes back what an earlier manager granted.

Three words for keeping room are kept apart. A *hold* closes one node for one large container, as Hadoop's
reservations do. A *turn* earmarks room on many nodes for a gang. A *promise* keeps masters from taking
the room that their own workers will need.

Pure: no I/O, clock or randomness.
"""
