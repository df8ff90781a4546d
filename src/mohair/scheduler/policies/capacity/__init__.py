"""Hadoop's Capacity scheduler: guarantees and maximums down a tree of queues.

`policy` has the order and the limits, and `preemption` chooses what to preempt; both only read the state, but for
the figures that the policy sets on each queue. `mappings` finds an application's queue and `amounts` divides the
cluster. Those two need only a queue file, so `config` uses them to check one.
"""
