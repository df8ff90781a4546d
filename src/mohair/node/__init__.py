"""The node agent: it fetches a container's files, runs it, watches it, and keeps its logs.

`agent` holds the containers, `service` answers masters and log readers, and `link` talks to the manager
over Hadoop's ResourceTracker protocol, even when both are in one process. `container` is one life, told
in order, and `limits` holds it to its size. Everything that touches the disk or the process table runs in a thread.

A container outlives its agent. The `ledger` has it before it starts, and its wrapper in `processes` records
how it ended. It does not outlive the node's `lease`, which `guard` enforces from a process of its own.
"""
