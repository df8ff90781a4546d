"""Decides which application gets room on which node.

`engine.Scheduler` is the way in. The manager tells it what has changed (a node joined, an application asked, a
container ended) and then calls `place`, which returns all that can be granted now. Hadoop searches at each node's
heartbeat. Mohair searches as soon as a grant may be possible, in the order that heartbeats would have produced.

The scheduler imports only `model`, and has no I/O, clock or randomness. The modules that hatch_build.py names may be
compiled: their annotations are then checked as they run, and their classes cannot be patched.

The state
---------
A node label divides the cluster into partitions, and each is searched by itself. In a partition the queues form a
tree of `QueuePartition`s, under whose leaves are the applications, as `AppPartition`s. Each of those has its
`PendingAsk`s: a size, a count, and where the containers should go. A grant turns one of that count into an
`Assignment` on a `SchedulerNode`, and charges it to the application, its user, and every queue up to the root.

An application's asks count only once it is past two gates, in `admission`: the limits on running applications, and
Capacity's limit on masters.

How a grant is found
--------------------
A walk makes at most one grant, since each grant changes who is next. `place` repeats walks until one finds nothing.
`allocator.streaks` makes the same grants without the walks, while each leaf keeps serving one ask.

1. Who is next (`allocator.search`). The walk starts at the root and takes the children that have anything pending,
   in the policy's order: by the part of its guarantee that each uses under Capacity, by use over weight under Fair,
   by arrival under FIFO, and by their users' dominant shares under the default policy. On the way down it narrows
   the *room*, which is what the queues' maximums have left.
2. Whether it may have more (`allocator.app_search`). In a leaf, each application is tried in order: first its gangs,
   and then, if its user is within their limit, its asks by priority. An ask must fit the room, and a master must
   also be within the limit on masters. The answer is a `TryResult`. After `QUEUE_FULL`, which only Capacity gives,
   nobody later in the leaf is tried, and the room that the leaf has is withheld from later queues.
3. Where (`allocator.placer`). An ask goes to a node that it prefers, and after a short wait to its rack or anywhere.
   "Anywhere" is the next node with room after the one that got the last grant. For GPUs it is the tightest fit,
   where the policy `packs`. Under Capacity and Fair a node without room that is passed may be reserved first.
4. If no node has room, the policy may keep some, or small containers would take every gap for ever.

There are four ways of keeping room.

    Node reservation        Closes one node until it has room for one container, as in Hadoop's Capacity and Fair.
    Gang reservation        Keeps room on several nodes, or under a queue's or a user's limit, for the gang that has
                            waited longest. A job that will end before the gang could start may backfill that room.
    Starvation reservation  The same for one container, from those that are served after it. The default policy's way.
    Worker headroom         Keeps masters from taking the room that their own workers will need.

Reservations are served first: `place` looks at reserved nodes on which room has come free, and each walk is preceded
by a try of the gang that holds the reservation. Before even those, Fair offers a victim's room to the application that
it was preempted for. Afterwards, non-exclusive labels lend what is idle.

What is remembered
------------------
A walk that finds nothing notes, on each application and queue, the free memory that one node must have before
another try could end differently. Later walks skip it until some node has that much, or something changes beneath
it.

That does not help with a long backlog of gangs, or of asks that lack anything but memory. So each order is also a tree,
in which every branch has a *summary*: the demands beneath it that are easiest to meet. A walk that has tried a few
applications in vain skips each branch whose summary shows that none would fare better (`allocator.prefilter`).

`search_cache` says all that is remembered and what invalidates it. None of it may change a decision:
tests/scheduler/naive.py is the same search with no caches, and the tests compare the two.

An example
----------
Capacity has two queues, `a` and `b`, each guaranteed half of two nodes of 8 GiB, and each allowed all. Application
A, in `a`, asks for three containers of 4 GiB. At the same moment B, in `b`, asks for two of 1 GiB. Amounts are in
GiB, after the step.

    Step  Result    App  Node  Free on n0  Free on n1  Charged to a  Charged to b
    1     grant     A    n0    4           8           4             0
    2     grant     B    n1    4           7           4             1
    3     grant     B    n0    3           7           4             2
    4     grant     A    n1    3           3           8             2
    5     reserve   A    n0    3           3           12            2
    6     grant     B    n1    3           2           12            3
    7     release   B    n0    4           2           12            2
    8     grant     A    n0    0           2           12            2

At step 1 the queues tie, and `a` is first in the file. At 2 and 3 `b` uses less of its guarantee, and each grant goes
to the node after the last. At 4 only `a` is waiting. At 5 its last container fits the room, which is 6, but neither
node. So n0 is reserved, and Capacity charges that to `a`. One more walk finds nothing, and notes that A and `a` need
4 GiB on one node. The first call to `place` returns four grants.

B now asks for another. At step 6 it goes to n1, since n0 is reserved. The walk after it skips `a` without looking at
A, since no open node has 4 GiB. At 7 B's container on n0 ends, and at 8 `place` serves the reservation before any walk.

The modules
-----------
    engine, interface/  The calls that other packages make.
    state, schedulable  The records.
    tree, accounting    The changes to them: to queues and nodes, and to asks and assignments.
    admission           Which applications and asks are taken, with `sizing` and `feasibility`.
    recovery, moving    Applications and containers from a previous manager, and from another queue.
    configuring         Which policy the settings name, and whether it may replace the present one.
    policy, policies/   The order and the limits: the default, FIFO, Capacity, Fair. `floats` has their rounding.
    avoidance           Keeping an application off the nodes that have failed to start its containers.
    allocator/          The search. `binpack` fits a whole gang onto nodes.
    indexes/            What makes it fast, with `search_cache`, `summary` and `tracker`.
    resizing            Containers that wait to grow, or to be promoted.
    opportunistic       Containers that are granted beyond the nodes' room. `node_queue` is a node's side of that.
    preemption          Taking room back.
    explain/            Why an application waits, with `phrases`.
    reports, views      What other packages read.
    validate            A recount of all that is kept.
"""
