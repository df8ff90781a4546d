"""Saved state and history. It may touch the state directory and ZooKeeper, and decides nothing.

`state_dir` has the directory's files and locks. `database` has the manager's tables, and blocks; `writer` keeps it off
the event loop. `opening` checks an SQLite file's format before anything can change it, for the node's state store too.
With standbys, `election` says who is active and `replica` keeps what they need in ZooKeeper. Only those two use kazoo.
"""
