"""The bookkeeping of one container, from its placement to its end."""

from mohair.manager.core import reports
from mohair.manager.core.effects import Notify, RecordContainer
from mohair.manager.core.events import WorkersDone
from mohair.manager.core.lifecycles import CONTAINER, ManagedContainerState, Trigger
from mohair.manager.core.state import NEVER_MS, Application, Deadline, ManagedContainer, State
from mohair.model.ids import ContainerId
from mohair.model.records import Container, ContainerState, ContainerStatus, ExitStatus, Preempted
from mohair.scheduler.state import Assignment


def create(state: State, app: Application, placement: Assignment) -> ManagedContainer:
    attempt = app.attempts[-1]
    attempt.containers_made += 1
    grant = ManagedContainer(ContainerId(attempt.id, attempt.containers_made), placement, state.now_ms)
    app.containers[grant.id] = state.nodes[placement.node.id].containers[grant.id] = grant
    return grant


def hand_over(state: State, app: Application, grant: ManagedContainer) -> Container:
    """From here on a token for it exists, and it must be started in time."""
    CONTAINER.advance(grant, Trigger.FETCHED)
    app.nodes_used[grant.assignment.node.id] = None
    if (expiry_ms := state.settings.grant_expiry_ms) < NEVER_MS:
        if not state.unstarted:
            state.set_timer(Deadline.GRANT_UNUSED, None, expiry_ms)
        state.unstarted[grant] = state.now_ms + expiry_ms
    record(state, grant)
    return reports.container(state, grant)


def aborted(grant: ManagedContainer, reason: str) -> ContainerStatus:
    return ContainerStatus(grant.id, ContainerState.COMPLETE, ExitStatus.ABORTED, reason, grant.assignment.size)


def end(state: State, app: Application, grant: ManagedContainer, status: ContainerStatus, trigger: Trigger) -> None:
    """Free its room. `trigger` says whether it exited, or was revoked and must still be killed."""
    node = state.nodes[grant.assignment.node.id]
    handed_over = grant.state is not ManagedContainerState.ALLOCATED
    _free(state, app, grant, trigger)
    if status.exit_status == ExitStatus.PREEMPTED:
        app.preempted = _with_victim(app.preempted, grant.assignment, state.now_ms - grant.created_ms)
    app.newly_allocated.pop(grant.id, None)
    if not grant.assignment.for_master:
        # Even of one that it never fetched: its ask was used up, and it may want to ask again.
        app.completed_unsent.append((node.id, status))
        state.effects.append(Notify(app.attempts[-1].id))
    if handed_over:
        record(state, grant, status)
        if trigger is Trigger.REVOKED:
            node.to_kill[grant.id] = None
            state.effects.append(Notify(node.id))


def done(state: State, event: WorkersDone) -> None:
    for container in event.containers:
        app = state.applications[container.attempt.application]
        _free(state, app, app.containers[container], Trigger.EXITED)


def _free(state: State, app: Application, grant: ManagedContainer, trigger: Trigger) -> None:
    placement = grant.assignment
    state.unstarted.pop(grant, None)
    if grant.confirmed:
        state.cancel_timer(Deadline.GROWTH_UNUSED, grant.id)
    CONTAINER.advance(grant, trigger)
    del app.containers[grant.id], state.nodes[placement.node.id].containers[grant.id]
    state.scheduler.release(placement)
    app.spent_ms += placement.size * (state.now_ms - grant.created_ms)


def record(state: State, grant: ManagedContainer, status: ContainerStatus | None = None) -> None:
    if state.durable:
        state.effects.append(
            RecordContainer(reports.container_report(state, grant, status), grant.assignment.for_master)
        )


def _with_victim(before: Preempted, victim: Assignment, held_ms: int) -> Preempted:
    return Preempted(
        masters=before.masters + victim.for_master,
        workers=before.workers + (not victim.for_master),
        size=before.size + victim.size,
        memory_mib_ms=before.memory_mib_ms + victim.size.memory_mib * held_ms,
        vcore_ms=before.vcore_ms + victim.size.vcores * held_ms,
    )
