"""The node agent: it fetches a container's files, runs it, watches it, and keeps its logs.

It may touch its own directories and cgroups, its containers' processes, its ports and its manager. It knows the
manager only over Hadoop's ResourceTracker protocol, even when both are in one process. Whatever touches the disk
or the process table runs in a thread. `cluster.worker` puts the parts together.

A start comes in through `service`. `agent` has it recorded in the `ledger`, and `container` tells the rest in order:
files from the `cache` (with `downloads`, `fetcher` and `unpack`), `gpus`, a `workspace` and a `script`, a wrapper
from `processes`, and `limits` on its CPU and `memory`. `link` reports its end, and the node's `health`.
`log_service` serves its `logs`, and `shuffle` its map outputs. `users` says whose account it may have.

A container outlives its agent, since the ledger has it before it starts and its wrapper records how it ended.
It does not outlive the node's `lease`, which `guard` enforces from a process of its own.
"""
