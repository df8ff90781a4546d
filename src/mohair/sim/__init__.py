"""Replays a trace through the manager's own core, on a virtual clock. The names in `__all__` are public.

`inputs` has `traces` read any format into a `workload`, and `machines` and `configure` make a `scenario` for each run.
`replay` then submits the jobs, and `master_driver` acts for their masters: `masters` says what each asks for, `timing`
when the manager hears of it, and `shell` holds the core. `bare_driver` is a faster driver for the usual scenario.
`queueing` adds the nodes' queues of opportunistic containers. `job_table` and `meter` record what happens, and
`summary` and `report` present it. `accuracy` sets what really happened beside its replay.
Only `inputs`, `traces`, `configure` and `report` touch files, and all randomness comes from the seed.
"""

from mohair.sim.accuracy import Accuracy
from mohair.sim.results import JobResult, JobState
from mohair.sim.simulation import Run, Simulation, simulate
from mohair.sim.summary import Change, QueueSummary, Spread, Summary

__all__ = [
    "Accuracy",
    "Change",
    "JobResult",
    "JobState",
    "QueueSummary",
    "Run",
    "Simulation",
    "Spread",
    "Summary",
    "simulate",
]
