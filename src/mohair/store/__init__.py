"""Saved state and history. It may touch the state directory and ZooKeeper, and decides nothing.

- `state_dir` has the directory's files and locks.
- `database` is the manager's, and blocks; `writer` keeps it off the event loop. `schema` has its tables and migrations,
  `batching` makes a transaction cheap, and `wal` clears erased data from its log. `reserve` keeps room for it.
- `usage_tables` has the totals that outlast the history. `usage_merging` bounds them, and `usage_reader` sums them.
- `opening` checks an SQLite file's format before anything can change it, for the node's state store too.
- With standbys, `election` says who is active and `replica` keeps what they need in ZooKeeper's `znodes`, with each
  job's parts as a `job_log`, under `encryption`. Only these import kazoo.
"""
