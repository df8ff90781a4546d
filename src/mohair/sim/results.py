"""What a run found."""

from enum import StrEnum

from msgspec import Struct

from mohair.model.resources import Resource
from mohair.sim.meter import Levels


class JobState(StrEnum):
    """How a job ended."""

    FINISHED = "FINISHED"
    REJECTED = "REJECTED"  # No queue took it, or what it asks for can never fit.
    STUCK = "STUCK"  # It was still waiting when nothing more could come free.


class JobResult(Struct, frozen=True, kw_only=True):
    """What became of one job.

    Times are seconds from the trace's zero. `start_s` is when its first task began. `waited_s` is how long it had asked
    for something and not had it, by the reason. `queue` is as the trace has it, unless a rule placed the job elsewhere.
    """

    job: str
    user: str
    queue: str
    submit_s: float
    start_s: float | None
    end_s: float | None
    state: JobState
    name: str
    tasks: int
    preempted: int
    restarts: int
    waited_s: dict[str, float]
    reason: str

    @property
    def wait_s(self) -> float | None:
        """Seconds from submission to the first task."""
        return None if self.start_s is None else round(self.start_s - self.submit_s, 3)

    @property
    def total_s(self) -> float | None:
        """Seconds from submission to the end."""
        return None if self.end_s is None else round(self.end_s - self.submit_s, 3)


class CapacityInterval(Struct, frozen=True):
    """What the cluster had, and each queue was guaranteed, up to a time."""

    until_ms: int
    capacity: Resource
    guarantees: dict[str, Resource]


class ReplayResult(Struct, frozen=True, kw_only=True):
    """All that one replay recorded.

    `jobs` and `paths`, the queues that they were placed in, are in the trace's order. `usage` is by path.
    """

    scheduler: str
    counts_vcores: bool
    jobs: list[JobResult]
    paths: list[str]
    start_ms: int
    end_ms: int
    step_ms: int
    usage: dict[str, list[Levels]]
    intervals: list[CapacityInterval]
    containers: int
