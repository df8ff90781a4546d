"""Saved state and history. It may touch its SQLite file and ZooKeeper, and decides nothing.

`database` has the tables, and blocks; `writer` keeps it off the event loop. `opening` checks a file's format before
anything can change it, for the node's ledger too. With standbys, `election` says who is active and `replica` keeps
what they need in ZooKeeper. Only those two use kazoo.
"""
