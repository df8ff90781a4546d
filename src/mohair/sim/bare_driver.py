"""Spares the manager its records of workers, in a scenario in which nothing can take one away. No result changes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from mohair.manager.core.effects import BareWorkersGranted, Effect
from mohair.model.ids import ContainerId
from mohair.model.requests import Ask
from mohair.model.resources import Resource
from mohair.scheduler.state import Assignment
from mohair.sim.event_queue import EventQueue
from mohair.sim.live_job import LiveJob
from mohair.sim.master_driver import MasterDriver
from mohair.sim.masters import TaskGroup
from mohair.sim.meter import Gauge
from mohair.sim.results import JobState
from mohair.sim.scenario import Scenario
from mohair.sim.workload import TraceJob


class BareDriver(MasterDriver):
    """Holds each worker as an assignment, in its job's `unfetched` and then in its `bare`, and meters those itself."""

    def __init__(
        self, jobs: Sequence[TraceJob], scenario: Scenario, clock: EventQueue, on_progress: Callable[[int], None]
    ) -> None:
        super().__init__(jobs, scenario, clock, on_progress)
        self.shell.state.has_bare_workers = True
        self._ends: dict[int, list[tuple[LiveJob, Assignment, TaskGroup, int]]] = {}
        self._caller: LiveJob | None = None

    def _on_effects(self, effects: list[Effect], revokes: bool) -> None:
        for effect in effects:
            if type(effect) is BareWorkersGranted:
                live = self._by_subject[effect.application]
                live.unfetched += effect.assignments
                live.gauge.hold_all([each.size for each in effect.assignments], 1, self._clock.now_ms)
                if live is not self._caller:
                    self._plan_call(live)
        super()._on_effects(effects, revokes)

    def _note_holdings(self, live: LiveJob) -> None:
        live.note_recorded_holdings(self._clock.now_ms)

    def _coming(self, live: LiveJob) -> Counter[int]:
        return Counter([each.key.allocation_id for each in live.unfetched])

    def _fetch(self, live: LiveJob) -> None:
        if live.calls_ms == self._clock.now_ms:
            live.calls_ms = -1
        if live.unfetched:
            self._start_unfetched(live)
            self.shell.catch_up()

    def _call(self, live: LiveJob, asks: tuple[Ask, ...] = (), releases: tuple[ContainerId, ...] = ()) -> None:
        self._caller = live
        try:
            super()._call(live, asks, releases)
        finally:
            self._caller = None
        if live.unfetched:
            self._start_unfetched(live)

    def _start_unfetched(self, live: LiveJob) -> None:
        groups, ends, bare, reports_at = live.plan.groups, self._ends, live.bare, self._timing.task_reported
        start_ms = self._note_starts(live, len(live.unfetched))
        for worker in live.unfetched:
            group = groups[worker.ask.key.allocation_id]
            task = group.take()
            bare[worker] = None
            end_ms = reports_at(worker.node.id.port, start_ms, group.tasks.durations_ms[task])
            if end_ms not in ends:
                ends[end_ms] = []
                self._clock.at(end_ms, self._report_ends, end_ms)
            ends[end_ms].append((live, worker, group, task))
        live.unfetched.clear()

    def _report_ends(self, now_ms: int) -> None:
        ended: list[Assignment] = []
        affected: dict[LiveJob, bool] = {}
        sizes: defaultdict[Gauge, list[Resource]] = defaultdict(list)
        for live, worker, group, task in self._ends.pop(now_ms):
            if not live.over:
                del live.bare[worker]
                ended.append(worker)
                sizes[live.gauge].append(worker.size)
                affected[live] = live.plan.finish(group, task)
        if ended:
            for gauge, gone in sizes.items():
                gauge.hold_all(gone, -1, now_ms)
            self.shell.end_bare_workers(ended)
            self._note_ends(len(ended), affected)

    def _close(self, live: LiveJob, state: JobState, reason: str) -> None:
        """Leave the job's workers to the manager, which ends them with it."""
        if left := [*live.bare, *live.unfetched]:
            self.busy -= len(live.bare)
            live.bare.clear()
            live.gauge.hold_all([each.size for each in left], -1, self._clock.now_ms)
            self.shell.record_bare_workers(left)
            self._note_holdings(live)
        super()._close(live, state, reason)
