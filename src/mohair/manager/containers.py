"""The bookkeeping of one container, from its placement to its end."""

from mohair.manager import reports
from mohair.manager.effects import Notify, RecordContainer
from mohair.manager.events import WorkersDone
from mohair.manager.lifecycles import CONTAINER, GrantState, Trigger
from mohair.manager.state import NEVER_MS, Application, Deadline, Grant, State
from mohair.model.ids import ContainerId
from mohair.model.records import Container, ContainerState, ContainerStatus, ExitStatus, Preempted
from mohair.scheduler.books import Placement


def create(state: State, app: Application, placement: Placement) -> Grant:
    attempt = app.attempts[-1]
    attempt.containers_made += 1
    grant = Grant(ContainerId(attempt.id, attempt.containers_made), placement, state.now_ms)
    app.grants[grant.id] = state.nodes[placement.host.id].grants[grant.id] = grant
    return grant


def hand_over(state: State, app: Application, grant: Grant) -> Container:
    """From here on a token for it exists, and it must be started in time."""
    CONTAINER.advance(grant, Trigger.FETCHED)
    app.nodes_used[grant.placement.host.id] = None
    if (expiry_ms := state.settings.grant_expiry_ms) < NEVER_MS:
        if not state.unstarted:
            state.set_alarm(Deadline.GRANT_UNUSED, None, expiry_ms)
        state.unstarted[grant] = state.now_ms + expiry_ms
    record(state, grant)
    return reports.container(state, grant)


def aborted(grant: Grant, reason: str) -> ContainerStatus:
    return ContainerStatus(grant.id, ContainerState.COMPLETE, ExitStatus.ABORTED, reason, grant.placement.size)


def end(state: State, app: Application, grant: Grant, status: ContainerStatus, trigger: Trigger) -> None:
    """Free its room. `trigger` says whether it exited, or was revoked and must still be killed."""
    node = state.nodes[grant.placement.host.id]
    handed_over = grant.state is not GrantState.ALLOCATED
    _free(state, app, grant, trigger)
    if status.exit_status == ExitStatus.PREEMPTED:
        app.preempted = _with_victim(app.preempted, grant.placement, state.now_ms - grant.created_ms)
    app.unfetched.pop(grant.id, None)
    if not grant.placement.for_master:
        # Even of one that it never fetched: its ask was used up, and it may want to ask again.
        app.untold.append((node.id, status))
        state.effects.append(Notify(app.attempts[-1].id))
    if handed_over:
        record(state, grant, status)
        if trigger is Trigger.REVOKED:
            node.to_kill[grant.id] = None
            state.effects.append(Notify(node.id))


def done(state: State, event: WorkersDone) -> None:
    for container in event.containers:
        app = state.applications[container.attempt.application]
        _free(state, app, app.grants[container], Trigger.EXITED)


def _free(state: State, app: Application, grant: Grant, trigger: Trigger) -> None:
    placement = grant.placement
    state.unstarted.pop(grant, None)
    if grant.confirmed:
        state.cancel_alarm(Deadline.GROWTH_UNUSED, grant.id)
    CONTAINER.advance(grant, trigger)
    del app.grants[grant.id], state.nodes[placement.host.id].grants[grant.id]
    state.scheduler.release(placement)
    app.spent_ms += placement.size * (state.now_ms - grant.created_ms)


def record(state: State, grant: Grant, status: ContainerStatus | None = None) -> None:
    if state.durable:
        state.effects.append(
            RecordContainer(reports.container_report(state, grant, status), grant.placement.for_master)
        )


def _with_victim(before: Preempted, victim: Placement, held_ms: int) -> Preempted:
    return Preempted(
        masters=before.masters + victim.for_master,
        workers=before.workers + (not victim.for_master),
        size=before.size + victim.size,
        memory_mib_ms=before.memory_mib_ms + victim.size.memory_mib * held_ms,
        vcore_ms=before.vcore_ms + victim.size.vcores * held_ms,
    )
