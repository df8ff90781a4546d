"""The NodeManager: it fetches a container's files, runs it, holds it to its size, and keeps its logs.

It may touch its own directories and cgroups, its containers' processes, its ports and its manager. It knows the
manager only over Hadoop's ResourceTracker protocol, even when both are in one process. Whatever touches the disk
or the process table runs in a thread.

A process first prepares the `machine` and its `ports`. `host` then starts one or more nodes on it, and `daemon` is the
process that runs just one. If a task that a node cannot do without dies, the process stops as in a crash.

The `agent` has the node's containers, which are of two kinds. A master's comes in through `service`: `yarn_admission`
records it in the `state_store`, and `yarn_container` gives it a `workspace` and a `script`. A hosted job's comes in a
`heartbeat` response, through `job_admission`, and `job_container` passes it batches. Both are a `container`, with files
from the `localizer`, `gpus`, and `limits` on its CPU and memory. `heartbeat` reports their ends, and the node's
`health`. `shuffle` serves map outputs, `results` keeps what jobs leave, and `separation` keeps users apart:
`users` says whose account may be used, and `views` what a sandbox has. `aggregation` copies ended applications' logs.
`queueing` holds opportunistic containers back until there is room, and kills them when that is needed.
`images` gives a container the image that it asks for, from the `image_store`, which the `image_engine` fills, and with
the `gpu_driver`.
`spark` serves the outputs of Spark's executors.
`tunnel_service` lets a job's owner reach its runners. `memory_pressure` and `disk_pressure` choose, among all that
the machine is `watching`, which container ends when its memory or a disk runs out.
The `sampler` takes `readings` and `gpu_readings` for each container's `meter`, and `meters` tells the manager of those.

A container outlives its agent, since the `supervisor` starts each of its `runs` and records how that ended. It outlives
neither the supervisor nor the node's `lease`, which that enforces. `wrapper` adopts those that had no supervisor.
"""
