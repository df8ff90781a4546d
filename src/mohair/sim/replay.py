"""Plays the part of every job's client and master, until all have ended."""

from collections import Counter
from collections.abc import Callable, Sequence
from heapq import heappop

from mohair.manager import events, reports
from mohair.manager.effects import Effect, LaunchMaster, Notify
from mohair.model.errors import YarnError
from mohair.model.ids import ContainerId
from mohair.model.records import Allocation, Container, FinalStatus
from mohair.model.requests import Ask, Launch, Submission
from mohair.model.resources import NOTHING
from mohair.scheduler.causes import Cause
from mohair.sim.agenda import Agenda
from mohair.sim.live_job import HEARTBEATS, LiveJob, job_result
from mohair.sim.meter import Meter
from mohair.sim.results import Era, JobResult, JobState, Played
from mohair.sim.scenario import Scenario
from mohair.sim.shell import Shell
from mohair.sim.workload import Job

_LAUNCH = Launch("")
# With nothing running, only preemption can still free room. It is given this long.
_PATIENCE_MS = 3_600_000
# Queues can take room from each other for ever, so a job is given up after this many losses for each task.
_MOST_RESTARTS = 1000


class Replay:
    """`on_progress` is told how many jobs have ended."""

    def __init__(self, jobs: Sequence[Job], scenario: Scenario, on_progress: Callable[[int], None]) -> None:
        self._jobs = jobs
        self._scenario = scenario
        self._on_progress = on_progress
        self._agenda = Agenda(jobs[0].submit_ms)
        self._meter = Meter(jobs[0].submit_ms)
        self._live: dict[int, LiveJob] = {}
        self._by_subject: dict[object, LiveJob] = {}
        self._results: dict[int, tuple[JobResult, str]] = {}
        self._exits: dict[int, list[tuple[LiveJob, ContainerId]]] = {}
        self._obstacles: dict[object, str | None] = {}
        self._eras: list[Era] = []
        self._containers = 0
        # How many tasks run and how many actions of masters are planned. At zero, nothing will free room.
        self._busy = 0
        self._stall_ms: int | None = None
        self.shell = Shell(scenario, self._agenda, self._on_effects)
        self._timing = self.shell.timing

    def run(self) -> Played:
        agenda, heap, meter = self._agenda, self._agenda.heap, self._meter
        for at_ms, count in self._scenario.losses:
            agenda.at(max(at_ms, agenda.now_ms), self._lose_nodes, count)
        agenda.at(agenda.now_ms, self._arrive, 0)
        while len(self._results) < len(self._jobs):
            if not self._busy and self._live and self._is_stalled():
                self._give_up()
                continue
            at_ms, _, action, subject = heappop(heap)
            if at_ms >= meter.next_ms:
                meter.advance(at_ms)
            agenda.now_ms = at_ms
            action(subject)
        results, paths = zip(*(self._results[number] for number in range(len(self._jobs))), strict=True)
        usage = meter.close(agenda.now_ms)
        return Played(
            scheduler=self.shell.scheduler.policy.name,
            jobs=list(results),
            paths=list(paths),
            start_ms=meter.start_ms,
            end_ms=agenda.now_ms,
            step_ms=meter.step_ms,
            usage=usage,
            eras=[*self._eras, self.shell.era(usage)],
            containers=self._containers,
        )

    def _on_effects(self, effects: list[Effect], revokes: bool) -> None:
        now_ms, last = self._agenda.now_ms, None
        for effect in effects:
            if type(effect) is Notify:
                if (live := self._by_subject.get(effect.subject)) and live is not last:
                    last = live
                    live.note_holdings(now_ms)
                    if live.attempt and (revokes or live.app.unfetched):
                        self._plan_call(live)
            elif type(effect) is LaunchMaster:
                live = self._by_subject[effect.container.id.application]
                live.note_holdings(now_ms)
                self._later(self._timing.node_reports(effect.container.node.port, now_ms), self._launch, live)

    def _later(self, at_ms: int, action: Callable[[LiveJob], None], live: LiveJob) -> None:
        self._busy += 1
        self._agenda.at(at_ms, self._perform, (action, live))

    def _perform(self, planned: tuple[Callable[[LiveJob], None], LiveJob]) -> None:
        self._busy -= 1
        if not planned[1].over:
            planned[0](planned[1])

    def _arrive(self, number: int) -> None:
        job, shell, self._stall_ms = self._jobs[number], self.shell, None
        submission = Submission(
            name=job.name or job.id,
            queue=self._scenario.queue_paths.get(job.queue, job.queue),
            master=_LAUNCH if job.master_size else None,
            master_size=job.master_size or NOTHING,
            priority=job.priority,
            label=job.label,
        )
        app_id = shell.step(events.NewApplication())
        try:
            shell.step(events.Submit(app_id, job.user, submission, shell.state.settings.user_groups.get(job.user, ())))
        except YarnError as error:
            self._record(number, job_result(job, job.queue, JobState.REJECTED, str(error)), "")
        else:
            if (app := shell.state.applications[app_id]).claimant:
                self._admit(LiveJob(number, job, app, self._meter.gauge(app.claimant.queue.spec.path)))
            else:
                self._record(number, job_result(job, job.queue, JobState.REJECTED, app.diagnostics), "")
        if number + 1 < len(self._jobs):
            self._agenda.at(self._jobs[number + 1].submit_ms, self._arrive, number + 1)

    def _admit(self, live: LiveJob) -> None:
        self._live[live.number] = self._by_subject[live.app.id] = live
        if obstacle := self._obstacle(live):
            self._end(live, JobState.REJECTED, obstacle)
            return
        self.shell.step(events.SubmissionSaved(live.app.id))
        self._plan_look(live)
        if live.app.unmanaged:
            self._launch(live)

    def _obstacle(self, live: LiveJob) -> str | None:
        """Left to wait, a job that can never fit would hold up its queue for the whole run."""
        claimant = live.app.claimant
        assert claimant
        for size in dict.fromkeys(tasks.shape.size for tasks in live.job.tasks):
            if (
                key := (claimant.queue, claimant.user, claimant.label, claimant.master_size, size)
            ) not in self._obstacles:
                try:
                    why = self.shell.scheduler.obstacle(claimant, size)
                    self._obstacles[key] = why and f"This can never fit: {why}"
                except YarnError as error:
                    self._obstacles[key] = str(error)
            if self._obstacles[key]:
                return self._obstacles[key]
        return None

    def _launch(self, live: LiveJob) -> None:
        attempt = live.app.attempts[-1]
        self._notice_restart(live)
        if live.attempt or not (live.app.unmanaged or attempt.master_container):
            return  # This master was lost before it could start.
        self.shell.step(events.RegisterMaster(attempt.id))
        live.attempt, live.response_id, self._by_subject[attempt.id] = attempt.id, 0, live
        live.note_cause(None, self._agenda.now_ms)
        live.plan.due = dict.fromkeys(live.plan.opened)
        self._plan_action(live, self._timing.master_calls(live.job.submit_ms, self._agenda.now_ms))

    def _notice_restart(self, live: LiveJob) -> None:
        """Finished tasks are kept when a master is lost, and the rest run again."""
        if live.attempt and live.attempt != live.app.attempts[-1].id:
            del self._by_subject[live.attempt]
            live.attempt = None
            self._lose_tasks(live, list(live.running))
            self._plan_look(live)

    def _plan_action(self, live: LiveJob, at_ms: int) -> None:
        if live.acts_ms != at_ms:
            live.acts_ms = at_ms
            self._later(at_ms, self._act, live)

    def _act(self, live: LiveJob) -> None:
        """The master ends the job if it is done, or else asks for what it now wants."""
        plan, now_ms = live.plan, self._agenda.now_ms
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
            self._later(
                self._timing.master_calls(live.job.submit_ms, timer_ms - bool(self._timing.master_lag_ms)),
                self._act,
                live,
            )
        if plan.due:
            self._ask(live)

    def _ask(self, live: LiveJob) -> None:
        app, plan = live.app, live.plan
        coming = Counter(app.grants[container].placement.key for container in app.unfetched)
        asks = [ask for line in plan.due for ask in line.asks(line.waiting - coming[line.key], self.shell.racks)]
        plan.due = {}
        self.shell.scheduler.paused = not self._timing.grants_at_once
        try:
            self._call(live, tuple(asks))
        except YarnError as error:
            self._end(live, JobState.REJECTED if live.start_ms is None else JobState.STUCK, str(error))
        if self.shell.scheduler.paused:
            self.shell.place()
        if plan.unstarted:
            self._plan_look(live)

    def _plan_call(self, live: LiveJob) -> None:
        if live.calls_ms != (at_ms := self._timing.master_calls(live.job.submit_ms, self._agenda.now_ms)):
            live.calls_ms = at_ms
            self._later(at_ms, self._fetch, live)

    def _fetch(self, live: LiveJob) -> None:
        if live.calls_ms == self._agenda.now_ms:
            live.calls_ms = -1
        self._notice_restart(live)
        if live.attempt and (live.app.unfetched or live.app.untold):
            self._call(live)

    def _call(self, live: LiveJob, asks: tuple[Ask, ...] = (), releases: tuple[ContainerId, ...] = ()) -> None:
        assert live.attempt
        call = events.Allocate(live.attempt, live.response_id, asks=asks, releases=releases, wants_headroom=False)
        answer = self.shell.step(call)
        live.response_id = answer.response_id
        if answer.allocation.granted:
            self._start_tasks(live, answer.allocation.granted)
        if answer.allocation.completed and not releases:
            self._take_losses(live, answer.allocation)

    def _start_tasks(self, live: LiveJob, granted: Sequence[Container]) -> None:
        now_ms, plan, exits, reports_at = self._agenda.now_ms, live.plan, self._exits, self._timing.task_reported
        start_ms = now_ms + self._timing.master_lag_ms
        if live.start_ms is None:
            live.note_start(start_ms, now_ms)
        for container in granted:
            line = plan.lines[container.key.allocation_id]
            task = line.take()
            live.running[container.id] = line, task
            if (end_ms := reports_at(container.node.port, start_ms, line.tasks.durations_ms[task])) not in exits:
                exits[end_ms] = []
                self._agenda.at(end_ms, self._report_exits, end_ms)
            exits[end_ms].append((live, container.id))
        self._busy += len(granted)
        self._containers += len(granted)
        self._stall_ms = None
        plan.unstarted -= len(granted)
        if not plan.unstarted:
            live.note_cause(None, now_ms)

    def _report_exits(self, now_ms: int) -> None:
        ended: list[ContainerId] = []
        stirred: dict[LiveJob, bool] = {}
        for live, container in self._exits.pop(now_ms):
            if container in live.app.grants and not live.over:  # Unless it was taken away, or its job has ended.
                ended.append(container)
                stirred[live] = live.plan.finish(*live.running.pop(container))
        if not ended:
            return
        self._busy -= len(ended)
        self.shell.end_workers(ended)
        for live, must_act in stirred.items():
            live.note_holdings(now_ms)
            if must_act:
                hears_ms = self._timing.master_calls(live.job.submit_ms, now_ms)
                self._plan_action(live, hears_ms + self._timing.master_lag_ms)

    def _take_losses(self, live: LiveJob, allocation: Allocation) -> None:
        self._lose_tasks(live, [status.id for status in allocation.completed if status.id in live.running])
        if live.plan.restarts_whole and (rest := tuple(live.running)):
            self._lose_tasks(live, rest)
            self._call(live, releases=rest)
        # A grant that went before it was fetched used up an ask, and the answer does not say which.
        live.plan.due = {line: None for line in live.plan.opened if line.waiting}
        if live.restarts > _MOST_RESTARTS * live.job.task_count:
            self._end(live, JobState.STUCK, f"Its tasks were restarted {live.restarts} times, and would go on being.")
        else:
            self._plan_action(live, self._agenda.now_ms + self._timing.master_lag_ms)

    def _lose_tasks(self, live: LiveJob, containers: Sequence[ContainerId]) -> None:
        self._busy -= len(containers)
        live.restarts += len(containers)
        for container in containers:
            live.plan.lose(*live.running.pop(container))

    def _lose_nodes(self, count: int) -> None:
        self._obstacles.clear()
        self._eras.append(
            self.shell.era(path for path, queue in self.shell.scheduler.tree.queues.items() if queue.spec.leaf)
        )
        self.shell.lose_nodes(count)
        for live in list(self._live.values()):
            if obstacle := self._obstacle(live):
                self._end(live, JobState.STUCK, obstacle)

    def _plan_look(self, live: LiveJob) -> None:
        """Just after now, when all that is granted at once has been."""
        live.begin_wanting(self._agenda.now_ms)
        if live.look_ms != self._agenda.now_ms + 1:
            live.look_ms = self._agenda.now_ms + 1
            self._agenda.at(live.look_ms, self._look, live)

    def _look(self, live: LiveJob) -> None:
        if live.over or live.look_ms != self._agenda.now_ms or not live.app.claimant:
            return
        cause: str | None = self.shell.scheduler.cause(live.app.claimant)
        if cause is Cause.FRAGMENTED and self.shell.resting:
            cause = HEARTBEATS
        if again_ms := live.note_cause(cause, live.look_ms):
            live.look_ms = again_ms
            self._agenda.at(again_ms, self._look, live)

    def _is_stalled(self) -> bool:
        if self._stall_ms is None:
            self._stall_ms = self._agenda.now_ms
        wake_ms = self.shell.wake_ms
        return not self.shell.resting and (wake_ms is None or wake_ms > self._stall_ms + _PATIENCE_MS)

    def _give_up(self) -> None:
        """On the oldest job that holds anything, or else the oldest. The others may then be able to go on."""
        holding = (live for live in self._live.values() if live.app.grants)
        live = next(holding if self.shell.state.scheduler.tree.root.shares[""].mib else iter(()), None)
        live = live or next(iter(self._live.values()))
        self._end(live, JobState.STUCK, reports.explained(self.shell.state, live.app, self._agenda.now_ms).diagnostics)

    def _finish(self, live: LiveJob) -> None:
        assert live.attempt
        if live.start_ms is None:
            self._end(live, JobState.STUCK, "Its time was over before it had a container.")
            return
        self._close(live, JobState.FINISHED, "")
        master = live.app.claimant and live.app.claimant.master
        self.shell.step(events.FinishMaster(live.attempt, FinalStatus.SUCCEEDED))
        if master:
            self._busy += 1
            self._agenda.at(
                self._timing.node_reports(master.host.id.port, self._agenda.now_ms), self._master_exits, live
            )
        else:
            self._forget(live)

    def _master_exits(self, live: LiveJob) -> None:
        self._busy -= 1
        if (container := live.app.attempts[-1].master_container) and (grant := live.app.grants.get(container)):
            self.shell.beat(grant.placement.host.id, container)
        self._forget(live)

    def _end(self, live: LiveJob, state: JobState, reason: str) -> None:
        self._close(live, state, reason)
        self.shell.step(events.Kill(live.app.id, reason))
        self._forget(live)

    def _close(self, live: LiveJob, state: JobState, reason: str) -> None:
        assert live.app.claimant
        self._busy -= len(live.running)
        live.running.clear()
        path, asked = live.app.claimant.queue.spec.path, live.job.queue
        as_asked = not self._scenario.settings.scheduler.queues or asked in self._scenario.queue_paths
        queue = asked if as_asked or f".{path}".endswith(f".{asked}") else path
        del self._live[live.number]
        self._record(live.number, live.result(self._agenda.now_ms, queue, state, reason), path)

    def _forget(self, live: LiveJob) -> None:
        del self._by_subject[live.app.id]
        self._by_subject.pop(live.attempt, None)

    def _record(self, number: int, result: JobResult, path: str) -> None:
        self._results[number] = result, path
        self._on_progress(len(self._results))
