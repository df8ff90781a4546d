"""Saved state and history, in one SQLite file. `database` blocks; `writer` keeps it off the event loop.

With standbys, `election` says who is active and `replica` keeps what they need in ZooKeeper. Only those two use kazoo.
"""
