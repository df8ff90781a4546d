"""Spares the manager its records of workers, in a scenario in which nothing can take one away. No result changes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter

from mohair.manager.core.effects import BareWorkersGranted, Effect
from mohair.model.ids import ContainerId
from mohair.model.requests import Ask
from mohair.model.resources import Resource
from mohair.scheduler.state import Assignment, QueuePartition
from mohair.sim.event_queue import EventQueue
from mohair.sim.live_job import LiveJob
from mohair.sim.master_driver import MasterDriver
from mohair.sim.masters import TaskGroup
from mohair.sim.meter import Gauge
from mohair.sim.results import JobState
from mohair.sim.scenario import Scenario
from mohair.sim.workload import TraceJob

_ASK, _APP, _NODE_NUMBER = attrgetter("ask"), attrgetter("app_partition.app"), attrgetter("node.id.port")


class BareDriver(MasterDriver):
    """Holds each worker as an assignment, in its job's `unfetched` and then by the time of its end.

    Most masters only wait for all their tasks. Those are counted in the job's `untold` until its `last_end_ms`. The
    others hear of each end, and their jobs have it in `bare`.
    """

    def __init__(
        self, jobs: Sequence[TraceJob], scenario: Scenario, clock: EventQueue, on_progress: Callable[[int], None]
    ) -> None:
        super().__init__(jobs, scenario, clock, on_progress)
        self.shell.state.has_bare_workers = True
        self._gauges: dict[str, Gauge] = {}
        self._ending: dict[int, list[Assignment]] = {}
        self._heeded: defaultdict[int, list[tuple[LiveJob, Assignment, TaskGroup, int]]] = defaultdict(list)
        self._last_ends: defaultdict[int, list[LiveJob]] = defaultdict(list)
        self._caller: LiveJob | None = None

    def begin(self, live: LiveJob) -> None:
        assert live.app.scheduler_app
        self._gauges[live.app.scheduler_app.queue.spec.path] = live.gauge
        super().begin(live)

    def _on_effects(self, effects: list[Effect], revokes: bool) -> None:
        others = []
        for effect in effects:
            if type(effect) is BareWorkersGranted:
                live = self._by_subject[effect.application]
                live.unfetched += effect.assignments
                live.gauge.hold_all([each.size for each in effect.assignments], 1, self._clock.now_ms)
                if live is not self._caller:
                    self._plan_call(live)
            else:
                others.append(effect)
        if others:
            super()._on_effects(others, revokes)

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
        start_ms, ending = self._note_starts(live, len(live.unfetched)), self._ending
        for ask, alike in groupby(live.unfetched, _ASK):
            workers, group = list(alike), live.plan.groups[ask.key.allocation_id]
            tasks = group.take_many(len(workers))
            durations_ms = map(group.tasks.durations_ms.__getitem__, tasks)
            ends_ms = self._timing.tasks_reported(map(_NODE_NUMBER, workers), start_ms, durations_ms)
            for worker, end_ms in zip(workers, ends_ms, strict=True):
                if (together := ending.get(end_ms)) is None:
                    together = ending[end_ms] = []
                    self._clock.at(end_ms, self._report_ends, end_ms)
                together.append(worker)
            if live.plan.heeds_each_end:
                for worker, task, end_ms in zip(workers, tasks, ends_ms, strict=True):
                    live.bare[worker] = end_ms
                    self._heeded[end_ms].append((live, worker, group, task))
            else:
                live.untold += len(workers)
                if (last_ms := max(ends_ms)) > live.last_end_ms:
                    live.last_end_ms = last_ms
                    self._last_ends[last_ms].append(live)
        live.unfetched.clear()

    def _report_ends(self, now_ms: int) -> None:
        ended, acting = self._ending.pop(now_ms), self._tell_masters(now_ms)
        if not ended:
            return
        sizes: defaultdict[QueuePartition, list[Resource]] = defaultdict(list)
        for worker in ended:
            sizes[worker.app_partition.leaf].append(worker.size)
        for leaf, gone in sizes.items():
            self._gauges[leaf.spec.path].hold_all(gone, -1, now_ms)
        if len(acting) > 1:  # They act in the order of their first ends.
            apps = list(map(_APP, ended))
            acting = dict.fromkeys(sorted(acting, key=lambda live: apps.index(live.app.scheduler_app)), True)
        self.shell.end_bare_workers(ended)
        self._note_ends(len(ended), acting)

    def _tell_masters(self, now_ms: int) -> dict[LiveJob, bool]:
        """Tell masters of the tasks that end now, or of all if those are their last, and return those that must act."""
        acting = {}
        for live, worker, group, task in self._heeded.pop(now_ms, ()):
            if not live.over:
                del live.bare[worker]
                if live.plan.finish(group, task):
                    acting[live] = True
        for live in self._last_ends.pop(now_ms, ()):
            if live.last_end_ms == now_ms and not live.over:
                count, live.untold = live.untold, 0
                if live.plan.finish_many(count):
                    acting[live] = True
        return acting

    def _close(self, live: LiveJob, state: JobState, reason: str) -> None:
        """Leave the job's workers to the manager, which ends them with it."""
        running, app = [], live.app.scheduler_app
        for end_ms in self._ending if live.untold else {*live.bare.values()}:
            running += [each for each in self._ending[end_ms] if each.app is app]
            self._ending[end_ms] = [each for each in self._ending[end_ms] if each.app is not app]
        self.busy -= len(running)
        if left := sorted(running + live.unfetched, key=lambda each: each.serial):
            live.gauge.hold_all([each.size for each in left], -1, self._clock.now_ms)
            self.shell.record_bare_workers(left)
            self._note_holdings(live)
        super()._close(live, state, reason)
