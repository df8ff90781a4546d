"""Hadoop's Fair scheduler: weighted shares between a minimum and a maximum.

`policy` has the order and the limits, and `preemption` chooses what to preempt; both only read the state, but for
the figures that the policy sets on each queue. `rules` finds an application's queue and `shares` divides the
cluster. Those two need only a queue file, so `config` uses them to check one.
"""
