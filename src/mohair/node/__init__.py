"""The NodeManager: it fetches a container's files, runs it, holds it to its size, and keeps its logs.

It may touch its own directories and cgroups, its containers' processes, its ports and its manager. It knows the
manager only over Hadoop's ResourceTracker protocol, even when both are in one process. Whatever touches the disk
or the process table runs in a thread.

A process first prepares the `machine` and its `ports`. `host` then starts one or more nodes on it, and `daemon` is the
process that runs just one. If a task that a node cannot do without dies, the process stops as in a crash.

A start comes in through `service`. `agent` records it in the `state_store`, and `container` does the rest in order:
files from the `localizer`, `gpus`, a `workspace` and a `script`, a wrapper from `processes`, and `limits` on its CPU
and memory. `heartbeat` reports its end, and the node's `health`. `shuffle` serves its map outputs, and `users` says
whose account it may run under.

A container outlives its agent, since it is saved before it starts and its wrapper records how it ended. It does not
outlive the node's `lease`, which the `watchdog` enforces from a process of its own.
"""
