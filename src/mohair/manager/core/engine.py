"""The entry to the manager's core: one step for each event."""

from collections.abc import Callable
from typing import Any, TypeVar

from mohair.manager.core import (
    applications,
    bare_workers,
    changes,
    containers,
    events,
    job_nodes,
    jobs,
    masters,
    node_admin,
    nodes,
    preemption,
    reachability,
    recovery,
    resizing,
)
from mohair.manager.core.effects import Effect, RecordContainers, WakeAt
from mohair.manager.core.state import Deadline, State
from mohair.model.errors import MohairError
from mohair.model.filters import FOREVER_MS
from mohair.model.invariants import InvariantError
from mohair.model.settings import ManagerSettings
from mohair.scheduler.sizing import AMPLE

Answer = TypeVar("Answer")

_ON_DEADLINE: dict[Deadline, Callable[[State, Any], None]] = {
    Deadline.MASTER_EXPIRY: applications.master_expired,
    Deadline.CONTAINER_EXPIRY: applications.containers_expired,
    Deadline.INCREASE_EXPIRY: resizing.increase_expired,
    Deadline.DRAIN: lambda state, node: nodes.reconcile_node(state, state.nodes[node]),
    Deadline.START_TIMEOUT: applications.start_timed_out,
    Deadline.LIFETIME: applications.lifetime_expired,
    Deadline.RUN_TIMEOUT: applications.run_timed_out,
    Deadline.PREEMPTION: preemption.run_round,
    Deadline.SCHEDULER_WAKES: lambda state, _: None,  # Every step ends by placing.
    Deadline.PLACING: applications.resume_placing,
    Deadline.RECOVERY: recovery.stop_waiting,
    Deadline.JOB: jobs.wake,
    Deadline.NODE_EXPIRY: nodes.node_silent,
    Deadline.UNCONFIRMED_END: lambda state, at: containers.confirm_end(state, state.nodes[at[0]], at[1]),
}


def _tick(state: State, event: events.Tick) -> None:
    for deadline, subject in state.timers.pop_due(state.now_ms):
        state.preemption_settled = False
        _ON_DEADLINE[deadline](state, subject)


def _clock_jumped(state: State, event: events.ClockJumped) -> None:
    """Put off every deadline, and every time from which one is worked out. Times that are only history stay."""
    by_ms = event.by_ms
    state.timers.shift(by_ms)
    node_admin.shift_drains(state, by_ms)
    state.heard_ms, state.in_touch_ms = state.heard_ms + by_ms, state.in_touch_ms + by_ms
    for node in state.nodes.values():
        node.heard_ms += by_ms
    for app in state.applications.values():
        app.slept_ms += by_ms
        for container in applications.unstarted(app):
            container.start_by_ms += by_ms
        if app.job:
            jobs.slept(state, app, app.job)
        if app.expires_ms and not app.state.ended:
            app.expires_ms = min(app.expires_ms + by_ms, FOREVER_MS)
        for attempt in app.attempts:
            if attempt.counts_as_failure:
                attempt.slept_ms += by_ms


_ON_EVENT: dict[type, Callable[[State, Any], Any]] = {
    events.Recover: recovery.recover,
    events.Loaded: recovery.start_waiting,
    events.NewApplication: applications.issue_id,
    events.Submit: applications.submit,
    events.SubmissionSaved: applications.accept,
    events.EndSaved: applications.end_saved,
    events.Kill: jobs.kill,
    events.Move: changes.move,
    events.SetPriority: changes.set_priority,
    events.SetLifetime: changes.set_lifetime,
    events.FailAttempt: changes.fail_attempt,
    events.SignalContainer: changes.signal,
    events.MasterLaunched: applications.master_launched,
    events.ChangeJob: jobs.change,
    events.JobSaved: jobs.saved,
    events.PortFound: jobs.pass_on,
    events.PredecessorEnded: jobs.pass_on,
    events.LaunchFailed: job_nodes.launch_failed,
    events.RegisterMaster: masters.register,
    events.Allocate: masters.allocate,
    events.FinishMaster: masters.finish,
    events.NodeJoined: nodes.join,
    events.NodeChecked: reachability.checked,
    events.NodeHeartbeat: nodes.heartbeat,
    events.WorkersDone: containers.done,
    events.BareWorkersDone: bare_workers.done,
    events.RecordBareWorkers: bare_workers.record,
    events.NodeLeft: nodes.leave,
    events.RestoreNodeOverrides: node_admin.restore,
    events.AddLabels: node_admin.add_labels,
    events.RemoveLabels: node_admin.remove_labels,
    events.AssignLabels: node_admin.assign_labels,
    events.DrainNodes: node_admin.start_drains,
    events.UndrainNodes: node_admin.undo_drains,
    events.HostsListed: node_admin.take_host_lists,
    events.CutDrainsShort: node_admin.cut_drains_short,
    events.Reconfigure: lambda state, event: state.scheduler.reconfigure(event.settings),
    events.Tick: _tick,
    events.ClockJumped: _clock_jumped,
}


_RESET_THE_WAKE = (events.Tick, events.ClockJumped)
_REFUSABLE = (events.RefusableEvent, events.Recover)  # A manager that refuses to recover does not start.


class Manager:
    """The manager's core. `started_ms` names this run of it in ids and tokens. A shell may read `state`.

    One that is not `durable` has a shell that saves nothing, and is spared the records that it would drop.
    Applications' numbers go on from `last_number`. A pass of the scheduler stops after about `max_grants`.
    """

    def __init__(
        self,
        settings: ManagerSettings,
        started_ms: int,
        durable: bool = True,
        last_number: int = 0,
        max_grants: int = AMPLE,
    ) -> None:
        self.state = State(settings, started_ms, durable, max_grants)
        self.state.ids_issued = last_number
        self._wake_ms: int | None = None

    def step(self, now_ms: int, event: events.Event[Answer]) -> tuple[Answer, list[Effect]]:
        """Apply an event, place what can be placed, and return the answer with the effects to perform.

        A `MohairError` is a refusal, and nothing has changed. After any other error the state must not be used.
        """
        state = self.state
        state.now_ms, state.effects, state.preemption_settled = now_ms, [], False
        if type(event) is events.ClockJumped:  # First, or the scheduler would take its deadlines to have passed.
            state.scheduler.shift_time(event.by_ms)
        state.scheduler.set_time(now_ms)
        accepted = False
        try:
            answer: Answer = _ON_EVENT[type(event)](state, event)
            accepted = True
            if state.recovering:
                recovery.end_if_complete(state)
            if state.woken_jobs:  # First, so that a job asks again before the room that it has freed is placed.
                jobs.advance_all(state)
            applications.place(state)
            if state.woken_jobs:
                jobs.advance_all(state)
            if state.scheduler.wake_ms is not None:
                state.timers.set((Deadline.SCHEDULER_WAKES, None), state.scheduler.wake_ms)
            if (state.scheduler.policy.preemption_interval_ms or state.warned_applications) and not state.recovering:
                preemption.plan_round(state)
        except MohairError as error:
            if accepted or state.effects or state.ended_containers or not isinstance(event, _REFUSABLE):
                raise InvariantError(f"{type(event).__name__} was refused when it could no longer be") from error
            raise
        if state.ended_containers:
            state.effects.append(RecordContainers(state.ended_containers))
            state.ended_containers = []
        if type(event) in _RESET_THE_WAKE:
            self._wake_ms = None
        due_ms = state.timers.next_ms()
        if due_ms is not None and (self._wake_ms is None or due_ms < self._wake_ms):
            self._wake_ms = due_ms
            state.effects.append(WakeAt(due_ms))
        return answer, state.effects
