"""Acts for every job's master and tasks: their launch, asks, grants, exits and losses."""

from collections import Counter
from collections.abc import Callable, Sequence

from mohair.manager.core import events
from mohair.manager.core.effects import Effect, LaunchMaster, Notify
from mohair.model.errors import YarnError
from mohair.model.ids import ContainerId
from mohair.model.records import Allocation, Container, FinalStatus
from mohair.model.requests import Ask
from mohair.sim.event_queue import EventQueue
from mohair.sim.job_table import JobTable
from mohair.sim.live_job import LiveJob
from mohair.sim.results import JobState
from mohair.sim.scenario import Scenario
from mohair.sim.shell import Shell
from mohair.sim.workload import TraceJob

# Queues can take room from each other for ever, so a job is given up after this many restarts for each task.
_MAX_RESTARTS = 1000


class MasterDriver:
    """Turns the manager's effects into the masters' next calls.

    `busy` counts running tasks and masters' planned actions: at zero, only preemption can still free room.
    `progress_ms` is when a job last came, asked, or had a task start or end.
    """

    def __init__(
        self, jobs: Sequence[TraceJob], scenario: Scenario, clock: EventQueue, on_progress: Callable[[int], None]
    ) -> None:
        self.busy = self.containers = 0
        self.progress_ms = clock.now_ms
        self._clock = clock
        self._by_subject: dict[object, LiveJob] = {}
        self._exits: dict[int, list[tuple[LiveJob, ContainerId]]] = {}
        self.shell = Shell(scenario, clock, self._on_effects)
        self.table = JobTable(jobs, scenario, clock, self.shell, on_progress)
        self._timing = self.shell.timing

    def begin(self, live: LiveJob) -> None:
        self._by_subject[live.app.id], self.progress_ms = live, self._clock.now_ms
        self.shell.step(events.SubmissionSaved(live.app.id))
        self.table.plan_sample(live)
        if live.app.unmanaged:
            self._launch(live)

    def abort(self, live: LiveJob, state: JobState, reason: str) -> None:
        self._close(live, state, reason)
        self.shell.step(events.Kill(live.app.id, reason))
        self._forget(live)

    def _on_effects(self, effects: list[Effect], revokes: bool) -> None:
        now_ms, last = self._clock.now_ms, None
        for effect in effects:
            if type(effect) is Notify:
                if (live := self._by_subject.get(effect.subject)) and live is not last:
                    last = live
                    self._note_holdings(live)
                    if live.attempt and (revokes or live.app.newly_allocated):
                        self._plan_call(live)
            elif type(effect) is LaunchMaster:
                live = self._by_subject[effect.container.id.application]
                self._note_holdings(live)
                self._later(self._timing.node_reports(effect.container.node.port, now_ms), self._launch, live)

    def _note_holdings(self, live: LiveJob) -> None:
        live.note_holdings(self._clock.now_ms)

    def _later(self, at_ms: int, action: Callable[[LiveJob], None], live: LiveJob) -> None:
        self.busy += 1
        self._clock.at(at_ms, self._perform, (action, live))

    def _perform(self, planned: tuple[Callable[[LiveJob], None], LiveJob]) -> None:
        self.busy -= 1
        action, live = planned
        if not live.over:
            action(live)

    def _launch(self, live: LiveJob) -> None:
        attempt = live.app.attempts[-1]
        self._notice_restart(live)
        if live.attempt or not (live.app.unmanaged or attempt.master_container):
            return  # This master was lost before it could start.
        self.shell.step(events.RegisterMaster(attempt.id))
        live.attempt, live.response_id, self._by_subject[attempt.id] = attempt.id, 0, live
        live.note_reason(None, self._clock.now_ms)
        live.plan.due = dict.fromkeys(live.plan.opened)
        self._plan_action(live, self._timing.master_calls(live.job.submit_ms, self._clock.now_ms))

    def _notice_restart(self, live: LiveJob) -> None:
        """Handle the loss of a job's master: its finished tasks are kept, and the rest run again."""
        if live.attempt and live.attempt != live.app.attempts[-1].id:
            del self._by_subject[live.attempt]
            live.attempt = None
            self._lose_tasks(live, list(live.running))
            self.table.plan_sample(live)

    def _plan_action(self, live: LiveJob, at_ms: int) -> None:
        if live.acts_ms != at_ms:
            live.acts_ms = at_ms
            self._later(at_ms, self._act, live)

    def _act(self, live: LiveJob) -> None:
        """Let the master end the job if it is done, or else ask for what it now wants."""
        plan, now_ms = live.plan, self._clock.now_ms
        live.acts_ms = -1
        self._notice_restart(live)
        if not live.attempt:
            return
        if plan.is_done(now_ms):
            self._finish(live)
            return
        plan.advance(now_ms)
        if (timer_ms := plan.next_ms()) is not None and timer_ms != live.timer_ms:
            live.timer_ms = timer_ms
            self._later(self._timing.master_heartbeat(live.job.submit_ms, timer_ms), self._act, live)
        if plan.due:
            self._ask(live)

    def _ask(self, live: LiveJob) -> None:
        plan, coming, racks = live.plan, self._coming(live), self.shell.racks
        asks = [ask for group in plan.due for ask in group.asks(group.waiting - coming[group.key.allocation_id], racks)]
        plan.due, self.progress_ms = {}, self._clock.now_ms
        self.shell.scheduler.paused = not self._timing.grants_at_once
        try:
            self._call(live, tuple(asks))
        except YarnError as error:
            self.abort(live, JobState.REJECTED if live.start_ms is None else JobState.STUCK, str(error))
        if self.shell.scheduler.paused:
            self.shell.place()
        if plan.unstarted:
            self.table.plan_sample(live)

    def _coming(self, live: LiveJob) -> Counter[int]:
        """How many grants of each group the master has yet to fetch."""
        return Counter([each.assignment.key.allocation_id for each in live.app.newly_allocated.values()])

    def _plan_call(self, live: LiveJob) -> None:
        if live.calls_ms != (at_ms := self._timing.master_calls(live.job.submit_ms, self._clock.now_ms)):
            live.calls_ms = at_ms
            self._later(at_ms, self._fetch, live)

    def _fetch(self, live: LiveJob) -> None:
        if live.calls_ms == self._clock.now_ms:
            live.calls_ms = -1
        self._notice_restart(live)
        if live.attempt and (live.app.newly_allocated or live.app.completed_unsent):
            self._call(live)

    def _call(self, live: LiveJob, asks: tuple[Ask, ...] = (), releases: tuple[ContainerId, ...] = ()) -> None:
        assert live.attempt
        call = events.Allocate(live.attempt, live.response_id, asks=asks, releases=releases, wants_headroom=False)
        answer = self.shell.step(call)
        live.response_id = answer.response_id
        if answer.allocation.granted:
            self._start_tasks(live, answer.allocation.granted)
        if answer.allocation.completed and not releases:
            self._handle_losses(live, answer.allocation)

    def _start_tasks(self, live: LiveJob, granted: Sequence[Container]) -> None:
        plan, exits, durations_ms = live.plan, self._exits, []
        start_ms = self._note_starts(live, len(granted))
        for container in granted:
            group = plan.groups[container.key.allocation_id]
            task = group.take()
            live.running[container.id] = group, task
            durations_ms.append(group.tasks.durations_ms[task])
        ends_ms = self._timing.tasks_reported((each.node.port for each in granted), start_ms, durations_ms)
        for container, end_ms in zip(granted, ends_ms, strict=True):
            (exits.get(end_ms) or self._plan_exits(end_ms)).append((live, container.id))

    def _note_starts(self, live: LiveJob, count: int) -> int:
        """Count tasks whose containers the master has just fetched, and return when they start."""
        self.progress_ms = now_ms = self._clock.now_ms
        start_ms = now_ms + self._timing.master_lag_ms
        if live.start_ms is None:
            live.note_start(start_ms, now_ms)
        self.busy += count
        self.containers += count
        live.plan.unstarted -= count
        if not live.plan.unstarted:
            live.note_reason(None, now_ms)
        return start_ms

    def _plan_exits(self, at_ms: int) -> list[tuple[LiveJob, ContainerId]]:
        exits = self._exits[at_ms] = []
        self._clock.at(at_ms, self._report_exits, at_ms)
        return exits

    def _report_exits(self, now_ms: int) -> None:
        ended: list[ContainerId] = []
        affected: dict[LiveJob, bool] = {}
        for live, container in self._exits.pop(now_ms):
            if container in live.app.containers and not live.over:  # Unless it was taken away, or its job has ended.
                ended.append(container)
                affected[live] = live.plan.finish(*live.running.pop(container))
        if ended:
            self.shell.end_workers(ended)
            for live in affected:
                live.note_holdings(now_ms)
            self._note_ends(len(ended), affected)

    def _note_ends(self, count: int, affected: dict[LiveJob, bool]) -> None:
        """Count tasks that have finished. `affected` has their jobs, with whether each one's master is to act."""
        self.progress_ms = now_ms = self._clock.now_ms
        self.busy -= count
        for live, must_act in affected.items():
            if must_act:
                informed_ms = self._timing.master_calls(live.job.submit_ms, now_ms)
                self._plan_action(live, informed_ms + self._timing.master_lag_ms)

    def _handle_losses(self, live: LiveJob, allocation: Allocation) -> None:
        self._lose_tasks(live, [status.id for status in allocation.completed if status.id in live.running])
        if live.plan.restarts_whole and (rest := tuple(live.running)):
            self._lose_tasks(live, rest)
            self._call(live, releases=rest)
        # A grant that went before it was fetched used up an ask, and the answer does not say which.
        live.plan.due = {group: None for group in live.plan.opened if group.waiting}
        if live.restarts > _MAX_RESTARTS * live.job.task_count:
            self.abort(live, JobState.STUCK, f"Its tasks were restarted {live.restarts} times, and would go on being.")
        else:
            self._plan_action(live, self._clock.now_ms + self._timing.master_lag_ms)

    def _lose_tasks(self, live: LiveJob, containers: Sequence[ContainerId]) -> None:
        self.busy -= len(containers)
        live.restarts += len(containers)
        for container in containers:
            live.plan.lose(*live.running.pop(container))

    def _finish(self, live: LiveJob) -> None:
        assert live.attempt
        if live.start_ms is None:
            self.abort(live, JobState.STUCK, "Its time was over before it had a container.")
            return
        self._close(live, JobState.FINISHED, "")
        master = live.app.scheduler_app and live.app.scheduler_app.master
        self.shell.step(events.FinishMaster(live.attempt, FinalStatus.SUCCEEDED))
        if master:
            self.busy += 1
            exit_ms = self._timing.node_reports(master.node.id.port, self._clock.now_ms)
            self._clock.at(exit_ms, self._master_exits, live)
        else:
            self._forget(live)

    def _master_exits(self, live: LiveJob) -> None:
        self.busy -= 1
        if (master := live.app.attempts[-1].master_container) and master in live.app.containers:
            self.shell.heartbeat(live.app.containers[master].assignment.node.id, master)
        self._forget(live)

    def _forget(self, live: LiveJob) -> None:
        self._by_subject.pop(live.app.id, None)
        self._by_subject.pop(live.attempt, None)

    def _close(self, live: LiveJob, state: JobState, reason: str) -> None:
        self.busy -= len(live.running)
        live.running.clear()
        self.table.close(live, state, reason)
