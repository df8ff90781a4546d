"""What every trace is read into."""

from array import array
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct, field

from mohair.model.requests import ExecutionType
from mohair.model.resources import Resource
from mohair.model.tracking import DEFAULT_RACK

MAP_PRIORITY = 20
REDUCE_PRIORITY = 10


class JobKind(StrEnum):
    """How a job's master behaves."""

    MAPREDUCE = "mapreduce"
    STREAM = "stream"
    DAG = "dag"
    GANG = "gang"


class Shape(Struct, frozen=True, cache_hash=True, gc=False):
    """All that a master asks for, for one task, but its host.

    Only a recorded job's may follow `after_tasks`, or run in the container of another that is under `reuse_ms` old.
    With `repeats`, each task stands for so many more, which any of the job's of that size and priority may run.
    """

    size: Resource
    priority: int = MAP_PRIORITY
    reduces: bool = False
    delay_ms: int = 0
    allocation_id: int = -1
    execution_type: ExecutionType = ExecutionType.GUARANTEED
    after_tasks: int = 0
    reuse_ms: int = 0
    repeats: int = 0


class Tasks(Struct, eq=False):
    """A job's tasks of one shape, at eight bytes each. `hosts` is empty unless one of them prefers a host."""

    shape: Shape
    durations_ms: "array[int]" = field(default_factory=lambda: array("q"))
    hosts: list[str] = []

    def add(self, duration_ms: int, count: int = 1, host: str = "") -> "Tasks":
        if host or self.hosts:
            self.hosts += [""] * (len(self.durations_ms) - len(self.hosts)) + [host] * count
        if count == 1:
            self.durations_ms.append(duration_ms)
        else:
            self.durations_ms += array("q", [duration_ms]) * count
        return self


class TraceJob(Struct, kw_only=True):
    """One job of a trace.

    Without a `master_size` its master is unmanaged, and takes no room. Only a stream acts on `end_ms`. If it
    `is_averaged`, its tasks stand for what it held on average, and what it asked for is not known.
    """

    id: str
    submit_ms: int
    tasks: Sequence[Tasks]
    kind: JobKind = JobKind.MAPREDUCE
    user: str = "default"
    queue: str = "default"
    name: str = ""
    end_ms: int = 0
    master_size: Resource | None = None
    label: str = ""
    priority: int | None = None
    is_averaged: bool = False

    @property
    def task_count(self) -> int:
        return sum(len(tasks.durations_ms) for tasks in self.tasks)


class RecordedJob(TraceJob, kw_only=True):
    """A job from a recording, which ends `linger_ms` after its last task.

    A shape's delay counts from when `after_tasks` of the job's tasks have ended, or else from its master's start.
    """

    kind: JobKind = JobKind.DAG
    linger_ms: int = 0


class Machine(Struct, frozen=True):
    """A node of the simulated cluster."""

    name: str
    capacity: Resource
    rack: str = DEFAULT_RACK
    label: str = ""
    shares_label: bool = False


class Trace(Struct, kw_only=True):
    """A whole trace.

    `jobs` are in the order of submission, with times from `zero_ms`. `racks` has each host that it names.
    """

    format: str
    jobs: list[TraceJob]
    racks: dict[str, str] = {}
    zero_ms: int = 0
    skipped: int = 0
