"""Staging: putting a caller's files where the nodes can fetch them, and removing them afterwards.

`client` is the caller's side. It writes each file's `content` to a `directory` that the nodes share, as on HDFS,
or else through `manager_stores` to a store on each manager's own disk. The local cluster's is `snapshots`.
Of a large folder that was shipped before, only its `changes` are sent.

A manager's side is `service`, which issues `tickets` and sweeps its `store`, and `http`, which serves that store.

`cache` has the rules that both sides follow: how content is named, and when an application's files expire.
"""
