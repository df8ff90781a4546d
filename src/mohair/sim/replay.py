"""One run: jobs arrive, nodes go, and the clock jumps from event to event until every job has ended."""

import re
from collections.abc import Callable, Sequence
from heapq import heappop

from mohair.manager.core import events, reports
from mohair.model.errors import YarnError
from mohair.model.requests import ExecutionType, Launch, Submission
from mohair.model.resources import NOTHING
from mohair.sim.bare_driver import BareDriver
from mohair.sim.event_queue import EventQueue
from mohair.sim.live_job import LiveJob
from mohair.sim.master_driver import MasterDriver
from mohair.sim.meter import Meter
from mohair.sim.queueing import QueueingDriver
from mohair.sim.results import CapacityInterval, JobState, ReplayResult
from mohair.sim.reuse import ReusingDriver
from mohair.sim.scenario import Scenario
from mohair.sim.workload import TraceJob

_LAUNCH = Launch("")
# With nothing running, preemption is given this long to free room.
_STALL_TIMEOUT_MS = 3_600_000


def _driver_for(jobs: Sequence[TraceJob], scenario: Scenario) -> type[MasterDriver]:
    if scenario.settings.grants_opportunistic:
        return QueueingDriver
    if any(tasks.shape.reuse_ms for job in jobs for tasks in job.tasks):
        return ReusingDriver
    queues = scenario.settings.scheduler.queues
    return MasterDriver if scenario.losses or (queues and queues.preemption) else BareDriver


class Replay:
    """One trace under one scenario. `on_progress` is told how many jobs have ended."""

    def __init__(self, jobs: Sequence[TraceJob], scenario: Scenario, on_progress: Callable[[int], None]) -> None:
        self._jobs = jobs
        self._scenario = scenario
        self._clock = EventQueue(jobs[0].submit_ms)
        self._meter = Meter(jobs[0].submit_ms)
        self._driver = _driver_for(jobs, scenario)(jobs, scenario, self._clock, on_progress)
        self.shell, self._table = self._driver.shell, self._driver.table
        self._obstacles: dict[object, str | None] = {}
        self._intervals: list[CapacityInterval] = []

    def run(self) -> ReplayResult:
        clock, meter, table, driver = self._clock, self._meter, self._table, self._driver
        for at_ms, count in self._scenario.losses:
            clock.at(max(at_ms, clock.now_ms), self._lose_nodes, count)
        clock.at(clock.now_ms, self._arrive, 0)
        heap, ended, job_count = clock.heap, table.results, len(self._jobs)
        while len(ended) < job_count:
            if not driver.busy and table.live and self._is_stalled():
                self._give_up()
                continue
            at_ms, _, action, subject = heappop(heap)
            if at_ms >= meter.next_ms:
                meter.advance(at_ms)
            clock.now_ms = at_ms
            action(subject)
        results, paths = zip(*(table.results[number] for number in range(len(self._jobs))), strict=True)
        usage = meter.close(clock.now_ms)
        return ReplayResult(
            scheduler=self.shell.scheduler.policy.name,
            counts_vcores=self.shell.scheduler.tree.sizing.counts_vcores,
            jobs=list(results),
            paths=list(paths),
            start_ms=meter.start_ms,
            end_ms=clock.now_ms,
            step_ms=meter.step_ms,
            usage=usage,
            intervals=[*self._intervals, self.shell.interval(usage)],
            containers=driver.containers,
        )

    def _arrive(self, number: int) -> None:
        if live := self._submit(number, self._jobs[number]):
            self._table.live[number] = live
            if obstacle := self._obstacle(live):
                self._driver.abort(live, JobState.REJECTED, obstacle)
            else:
                self._driver.begin(live)
        if number + 1 < len(self._jobs):
            self._clock.at(self._jobs[number + 1].submit_ms, self._arrive, number + 1)

    def _submit(self, number: int, job: TraceJob) -> LiveJob | None:
        submission = Submission(
            name=job.name or job.id,
            queue=self._scenario.queue_paths.get(job.queue, job.queue),
            master=_LAUNCH if job.master_size else None,
            master_size=job.master_size or NOTHING,
            priority=job.priority,
            label=job.label,
        )
        app_id, groups = self.shell.step(events.NewApplication()), self._scenario.settings.user_groups
        try:
            self.shell.step(events.Submit(app_id, job.user, submission, groups.get(job.user, ())))
        except YarnError as error:
            self._table.reject(number, job, str(error))
            return None
        if not (app := self.shell.state.applications[app_id]).scheduler_app:
            self._table.reject(number, job, app.diagnostics)
            return None
        return LiveJob(number, job, app, self._meter.gauge(app.scheduler_app.queue.spec.path))

    def _obstacle(self, live: LiveJob) -> str | None:
        """Why the job can never fit, if so. Left to wait, it would hold up its queue for the whole run."""
        app = live.app.scheduler_app
        assert app
        groups = live.plan.groups
        if self._scenario.settings.grants_opportunistic:  # No queue's limit applies to those.
            groups = [each for each in groups if each.key.gang or each.key.execution_type is ExecutionType.GUARANTEED]
        for size in dict.fromkeys(group.tasks.shape.size for group in groups):
            if (key := (app.queue, app.user, app.label, app.master_size, size)) not in self._obstacles:
                try:
                    why = self.shell.scheduler.obstacle(app, size)
                    self._obstacles[key] = why and f"This can never fit: {why}"
                except YarnError as error:
                    self._obstacles[key] = str(error)
            if obstacle := self._obstacles[key]:
                return obstacle
        return None

    def _lose_nodes(self, count: int) -> None:
        queues = self.shell.scheduler.tree.queues
        self._intervals.append(self.shell.interval(path for path in queues if queues[path].spec.leaf))
        self._obstacles.clear()
        self.shell.lose_nodes(count)
        for live in list(self._table.live.values()):
            if obstacle := self._obstacle(live):
                self._driver.abort(live, JobState.STUCK, obstacle)

    def _is_stalled(self) -> bool:
        wake_ms = self.shell.wake_ms
        return not self.shell.cordoned and (wake_ms is None or wake_ms > self._driver.progress_ms + _STALL_TIMEOUT_MS)

    def _give_up(self) -> None:
        """End the oldest job that holds anything, or else the oldest, so that the others may go on."""
        jobs = self._table.live.values()
        any_holds = any(root.mib for root in self.shell.scheduler.tree.root.partitions.values())
        live = next((live for live in jobs if not any_holds or live.app.containers), None) or next(iter(jobs))
        why = reports.explained(self.shell.state, live.app, self._clock.now_ms).diagnostics
        why = re.sub(r" It starts [^.]*(?:\.\S[^.]*)*\.", "", why)
        why = why or ("Its tasks were queued on nodes that had no room for them." if live.queued else "")
        why += " No task was running, so it was given up to let the rest go on."
        self._driver.abort(live, JobState.STUCK, why)
