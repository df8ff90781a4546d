"""One job from its submission to its end, with what it holds and how long it has waited."""

from msgspec.structs import replace

from mohair.manager.core.state import Application
from mohair.model.ids import AttemptId, ContainerId
from mohair.model.records import Container
from mohair.model.resources import GPU, Resource
from mohair.scheduler.state import Assignment
from mohair.sim.masters import TaskGroup, master_of
from mohair.sim.meter import Gauge
from mohair.sim.results import JobResult, JobState
from mohair.sim.workload import TraceJob

HEARTBEATS = "heartbeats"
NODE_QUEUE = "queued on a node"

_FIRST_SAMPLE_MS = 1000


class LiveJob:
    """A job that has been submitted and has not ended.

    `attempt` is None while it has no registered master. `running` has the task that each container runs, and
    `queued` those of them that wait on their nodes, with when each got there.
    `BareDriver` has instead the fields from `unfetched` to `last_end_ms`.
    """

    def __init__(self, number: int, job: TraceJob, app: Application, gauge: Gauge) -> None:
        self.number = number
        self.job = job
        self.app = app
        self.plan = master_of(job)
        self.attempt: AttemptId | None = None
        self.response_id = 0
        self.running: dict[ContainerId, tuple[TaskGroup, int]] = {}
        self.queued: dict[ContainerId, tuple[Container, int]] = {}
        self.unfetched: list[Assignment] = []
        self.bare: dict[Assignment, int] = {}
        self.untold = 0
        self.last_end_ms = -1
        self.start_ms: int | None = None
        self.over = False
        self.restarts = 0
        # When a call, an action and a sample of why it waits are already planned.
        self.calls_ms = self.acts_ms = self.timer_ms = self.sample_ms = -1
        self.gauge = gauge
        self._held = (0, 0, 0, 0)
        self._waited_ms: dict[str, int] = {}
        self._reason = ""
        self._waiting_since_ms = self._counted_ms = job.submit_ms
        self._waiting = True
        gauge.count_jobs(0, 1, job.submit_ms)

    def note_holdings(self, now_ms: int) -> None:
        assert self.app.scheduler_app
        mib = vcores = gpus = 0
        for partition in self.app.scheduler_app.partitions.values():
            mib += partition.mib
            vcores += partition.vcores
            if partition.named.named:
                gpus += partition.named.get(GPU)
        self._hold(mib, vcores, gpus, now_ms)

    def note_recorded_holdings(self, now_ms: int) -> None:
        """As `note_holdings`, but leaving out its bare workers."""
        mib = vcores = gpus = 0
        for container in self.app.containers.values():
            size = container.assignment.size
            mib, vcores, gpus = mib + size.memory_mib, vcores + size.vcores, gpus + size.get(GPU)
        self._hold(mib, vcores, gpus, now_ms)

    def _hold(self, mib: int, vcores: int, gpus: int, now_ms: int) -> None:
        count, (old_mib, old_vcores, old_gpus, old_count) = len(self.app.containers), self._held
        if count != old_count or mib != old_mib or vcores != old_vcores or gpus != old_gpus:
            self._held = mib, vcores, gpus, count
            self.gauge.hold(mib - old_mib, vcores - old_vcores, gpus - old_gpus, count - old_count, now_ms)

    def hold_uncharged(self, size: Resource, now_ms: int) -> None:
        """Add to what it holds an opportunistic container that has started, or take one away that has ended."""
        self.gauge.hold(size.memory_mib, size.vcores, size.get(GPU), 0, now_ms)

    def note_start(self, at_ms: int, now_ms: int) -> None:
        self.start_ms = at_ms
        self.gauge.count_jobs(1, -1, now_ms)

    def begin_waiting(self, now_ms: int) -> None:
        if not self._waiting:
            self._waiting, self._reason = True, ""
            self._waiting_since_ms = self._counted_ms = now_ms

    def note_reason(self, reason: str | None, now_ms: int) -> int | None:
        """Record why the job waits now, and return when to sample that again, if it waits.

        The time since the last sample is put down to what was seen then. Samples get rarer as a wait grows, so that a
        long one costs few.
        """
        if self._waiting and (since_ms := now_ms - self._counted_ms) and (blamed := self._reason or reason):
            self._waited_ms[blamed] = self._waited_ms.get(blamed, 0) + since_ms
        self._reason, self._counted_ms, self._waiting = reason or "", now_ms, reason is not None
        return now_ms + max(now_ms - self._waiting_since_ms, _FIRST_SAMPLE_MS) if reason else None

    def result(self, now_ms: int, queue: str, state: JobState, reason: str) -> JobResult:
        self.over = True
        self.note_reason(None, now_ms)
        running, waiting = (0, -1) if self.start_ms is None else (-1, 0)
        self.gauge.count_jobs(running, waiting, now_ms)
        return replace(
            unstarted_result(self.job, queue, state, reason),
            start_s=None if self.start_ms is None else min(self.start_ms, now_ms) / 1000,
            end_s=now_ms / 1000 if state is JobState.FINISHED else None,
            preempted=self.app.preempted.masters + self.app.preempted.workers,
            restarts=self.restarts,
            waited_s={str(cause): ms / 1000 for cause, ms in self._waited_ms.items()},
        )


def unstarted_result(job: TraceJob, queue: str, state: JobState, reason: str) -> JobResult:
    """The result of a job that neither ran nor waited."""
    return JobResult(
        job=job.id,
        user=job.user,
        queue=queue,
        submit_s=job.submit_ms / 1000,
        start_s=None,
        end_s=None,
        state=state,
        name=job.name,
        tasks=job.task_count,
        preempted=0,
        restarts=0,
        waited_s={},
        reason=reason,
    )
