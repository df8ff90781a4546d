"""Staging: putting a caller's files where the nodes can fetch them, and removing them afterwards.

`client` is the caller's side. It writes to a file system that the nodes share, such as HDFS, or else through
`manager_stores` to a store on each manager's own disk.

A manager's side is `service`, which issues `tickets` and sweeps its `store`, and `http`, which serves that store.

`cache` has the rules that both sides follow: how content is named, and when an application's files expire.
"""
