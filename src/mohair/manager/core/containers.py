"""The bookkeeping of one container, from its assignment to its end."""

from collections.abc import Sequence

from mohair.manager.core import measurements, reports
from mohair.manager.core.effects import Notify, RecordContainers, RecordNode
from mohair.manager.core.events import WorkersDone
from mohair.manager.core.lifecycles import CONTAINER, ManagedContainerState, Trigger
from mohair.manager.core.state import (
    Acknowledge,
    Application,
    Deadline,
    ManagedContainer,
    Node,
    NotStarted,
    State,
)
from mohair.model.ids import ContainerId
from mohair.model.jobs import UNLIMITED
from mohair.model.records import Container, ContainerState, ContainerStatus, ExitStatus, Preempted
from mohair.model.resources import add_multiple
from mohair.scheduler.state import Assignment

# Looking a member up on its class is slow, and these are on the path of every container.
_FETCHED, _EXITED, _REVOKED = Trigger.FETCHED, Trigger.EXITED, Trigger.REVOKED
_ALLOCATED, _PREEMPTED = ManagedContainerState.ALLOCATED, ExitStatus.PREEMPTED


def create(state: State, app: Application, assignment: Assignment) -> ManagedContainer:
    attempt = app.attempts[-1]
    attempt.containers_made += 1
    container = ManagedContainer(ContainerId(attempt.id, attempt.containers_made), assignment, state.now_ms)
    app.containers[container.id] = state.nodes[assignment.node.id].containers[container.id] = container
    return container


def hand_over(state: State, app: Application, granted: Sequence[ManagedContainer]) -> tuple[Container, ...]:
    """Give containers to their master or their launcher. From here on each has a token, and must be started in time."""
    expiry_ms = state.settings.grant_expiry_ms
    if (Deadline.CONTAINER_EXPIRY, app.id) not in state.timers:
        state.set_timer(Deadline.CONTAINER_EXPIRY, app.id, expiry_ms)
    start_by_ms = state.now_ms + expiry_ms
    for container in granted:
        CONTAINER.advance(container, _FETCHED)
        container.start_by_ms = start_by_ms
        app.nodes_used[container.assignment.node.id] = None
    record_starts(state, granted)
    return tuple([reports.container(state, container) for container in granted])


def aborted(container: ManagedContainer, reason: str, exit_status: int = ExitStatus.ABORTED) -> ContainerStatus:
    """The status of a container that the manager ends."""
    size, execution_type = container.assignment.size, container.assignment.ask.key.execution_type
    return ContainerStatus(container.id, ContainerState.COMPLETE, exit_status, reason, size, execution_type)


def given_back(container: ManagedContainer) -> ContainerStatus:
    """The status of a job's container that has no more to run."""
    return aborted(container, "", 0)


def lost(container_id: ContainerId, reason: str) -> ContainerStatus:
    """The status of an earlier manager's container that no node has reported, so that its size is unknown."""
    return ContainerStatus(container_id, ContainerState.COMPLETE, ExitStatus.ABORTED, reason)


def end(state: State, app: Application, container: ManagedContainer, status: ContainerStatus, trigger: Trigger) -> None:
    """End a container and tell its master. `trigger` says whether it exited, or was revoked and is to be killed."""
    node = state.nodes[container.assignment.node.id]
    handed_over = container.state is not _ALLOCATED
    _forget(state, app, node, container, trigger)
    assignment, has_finished = container.assignment, trigger is _EXITED and not status.exit_status
    if has_finished and not app.job and not assignment.ask.for_master:
        state.finished.append(assignment)
    else:
        _release(state, app, assignment, has_finished)
    if status.exit_status == _PREEMPTED:
        app.preempted = _with_victim(app.preempted, container, state.now_ms)
    if not handed_over:
        app.newly_allocated.pop(container.id, None)
    if job := app.job:
        node.to_start.pop(container.id, None)
        job.batches.pop(container.id, None)
        is_unsent = job.unsent.pop(container.id, False) is None
        if is_unsent:
            state.tell_job(app, NotStarted(container.id, status.diagnostics))
        elif trigger is _EXITED or not _await_end(state, node, status):
            state.tell_job(app, status)
        if trigger is _EXITED:
            state.tell_job(app, Acknowledge(container.id, node.id))
    elif not assignment.ask.for_master:
        if trigger is _REVOKED or not app.completed_unsent:  # Or its master has been woken for an earlier exit.
            state.effects.append(Notify(app.attempts[-1].id))
        # Even of one that it never fetched: its ask was used up, and it may want to ask again.
        app.completed_unsent.append((node.id, status))
    if handed_over:
        if state.durable:
            state.ended_containers.append(reports.container_report(state, container, status))
        if trigger is _REVOKED:
            if status.exit_status and node.incarnation and state.durable:  # One that was given back was idle.
                measurements.await_last(app, reports.container_report(state, container, status))
            node.to_kill[container.id] = None
            state.effects.append(Notify(node.id))


def confirm_end(state: State, node: Node, container_id: ContainerId) -> None:
    """Tell a job that a container which was taken back has ended, now that it is known to have stopped running."""
    if status := node.unconfirmed.pop(container_id, None):
        state.cancel_timer(Deadline.UNCONFIRMED_END, (node.id, container_id))
        if app := state.applications.get(container_id.application):
            state.tell_job(app, status)
        if not node.unconfirmed and node.has_left:
            state.effects.append(RecordNode(node.id, None))


def _await_end(state: State, node: Node, status: ContainerStatus) -> bool:
    """Keep a revoked container's end from a job that might retry it, until its node confirms it or it expires."""
    worker = state.worker(status.id)
    if not worker or not worker.unfinished or worker.expiry_ms == UNLIMITED or worker.batch.node != node.id:
        return False
    if (left_ms := node.heard_ms + (worker.expiry_ms or state.settings.node_expiry_ms) - state.now_ms) <= 0:
        return False
    node.unconfirmed[status.id] = status
    state.set_timer(Deadline.UNCONFIRMED_END, (node.id, status.id), left_ms)
    return True


def done(state: State, event: WorkersDone) -> None:
    """End containers whose nodes and masters already know."""
    for container_id in event.containers:
        app = state.applications[container_id.attempt.application]
        container = app.containers[container_id]
        _forget(state, app, state.nodes[container.assignment.node.id], container, _EXITED)
        _release(state, app, container.assignment, True)


def release_finished(state: State) -> None:
    """Free the room of the workers that `end` has seen succeed. Call it after any run of exits."""
    if state.finished:
        state.scheduler.release_finished(state.finished)
        state.finished.clear()


def _release(state: State, app: Application, assignment: Assignment, has_finished: bool) -> None:
    if not app.job or assignment in assignment.node.assignments:  # An idle one has been released already.
        state.scheduler.release(assignment, has_finished)


def _forget(state: State, app: Application, node: Node, container: ManagedContainer, trigger: Trigger) -> None:
    if container.confirmed:
        state.cancel_timer(Deadline.INCREASE_EXPIRY, container.id)
    CONTAINER.advance(container, trigger)
    del app.containers[container.id], node.containers[container.id]
    app.spent_ms = add_multiple(app.spent_ms, container.assignment.size, state.now_ms - container.created_ms)


def record_starts(state: State, started: Sequence[ManagedContainer]) -> None:
    """Have an application's master, or some of its workers, written to the history."""
    if state.durable:
        records = [reports.container_report(state, container) for container in started]
        state.effects.append(RecordContainers(records, started[0].assignment.for_master))


def _with_victim(before: Preempted, container: ManagedContainer, now_ms: int) -> Preempted:
    victim = container.assignment
    spent_ms = victim.size * (now_ms - container.created_ms) + container.resize_ms
    return Preempted(
        masters=before.masters + int(victim.for_master),
        workers=before.workers + int(not victim.for_master),
        size=before.size + victim.size,
        memory_mib_ms=before.memory_mib_ms + spent_ms.memory_mib,
        vcore_ms=before.vcore_ms + spent_ms.vcores,
    )
