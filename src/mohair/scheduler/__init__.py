"""Decides which application gets room on which node.

`engine.Scheduler` does what every policy shares: it keeps the books, finds nodes and honours locality.
A `policy.Policy` supplies admission, order and limits. Nothing here knows of attempts or containers'
lives; the manager turns each `Placement` into a container and hands it back when that has ended.

Pure: no I/O, clock or randomness.
"""
