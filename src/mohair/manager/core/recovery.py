"""Carrying on from where the last manager stopped.

The store has the applications, their attempts and the list of nodes. The nodes have the containers, running or
ended, and the masters have their asks. So a new manager loads the first, has the nodes join and the masters
register again, and places nothing until they have or `recovery_wait_ms` is over.

A node that has not come back is NEW. It counts towards queues' shares and towards what can ever fit, and gets no
grants. Whatever ran on it is presumed to run until it joins or expires: by then its own lease has run out.
"""

from collections.abc import Mapping

from mohair.manager.core import applications, containers
from mohair.manager.core.effects import Notify, RecordPreviousEpochEnd
from mohair.manager.core.events import Recover
from mohair.manager.core.lifecycles import ManagedContainerState
from mohair.manager.core.state import Application, Attempt, Deadline, ManagedContainer, Node, State
from mohair.model.errors import StandbyError
from mohair.model.ids import ContainerId, NodeId, first_of_epoch
from mohair.model.records import (
    NO_NODE,
    ApplicationState,
    AttemptReport,
    AttemptState,
    ContainerState,
    ContainerStatus,
    ExitStatus,
    NodeState,
)
from mohair.model.saved import SavedApplication
from mohair.model.tracking import GANG_TAG, NodeRegistration, RunningContainer

# The command that an attached application belongs to may have died with the manager.
_ATTACHED_WAIT_MS = 60_000

_NOT_FOUND = "The container had not started when the manager changed, or its node has lost it"


def recover(state: State, event: Recover) -> None:
    state.barred = event.barred
    for registration in event.nodes:
        state.nodes[registration.node] = Node.from_registration(registration, state.now_ms, NodeState.NEW)
        state.scheduler.add_node(registration.node, registration.rack, registration.capacity, registration.label)
        state.scheduler.cordon(registration.node)
        state.set_timer(Deadline.NODE_SILENT, registration.node, state.settings.node_expiry_ms)
        state.awaited_nodes.append(registration.node)
    in_order = sorted(event.applications, key=lambda saved: (saved.report.submitted_ms, saved.report.id))
    for saved, scheduler_app in zip(in_order, state.scheduler.readmit(in_order), strict=True):
        app = state.applications[saved.report.id] = _application(saved, event.epoch)
        app.scheduler_app = scheduler_app
        _resume(state, app)
    if in_order:
        state.recovering = state.scheduler.paused = True
        state.set_timer(Deadline.RECOVERY, None, state.settings.recovery_wait_ms)


def settle(state: State) -> None:
    masters = state.awaited_masters
    while masters and (masters[-1].state.ended or (masters[-1].last_answer and masters[-1].last_answer.response_id)):
        masters.pop()
    if not masters and not awaits_nodes(state):
        stop_waiting(state, None)


def stop_waiting(state: State, subject: None) -> None:
    state.cancel_timer(Deadline.RECOVERY, None)
    state.awaited_masters.clear()
    state.recovering = state.scheduler.paused = False
    # Masters ask again in no particular order.
    state.scheduler.requeue_gangs(app.scheduler_app for app in state.applications.values() if app.scheduler_app)


def awaits_nodes(state: State) -> bool:
    while state.awaited_nodes and state.nodes[state.awaited_nodes[-1]].state is not NodeState.NEW:
        state.awaited_nodes.pop()
    return bool(state.awaited_nodes)


def take_over(state: State, node: Node, registration: NodeRegistration) -> None:
    """At a node's first joining: what an earlier manager granted goes into the books. The rest will be killed."""
    for resident in registration.running:
        if app := _heir(state, resident.id):
            _adopt(state, app, node, resident)
    # A master's end takes its workers along, so it comes last.
    for status in sorted(registration.statuses, key=lambda status: _is_master(state, status.id)):
        if status.state is ContainerState.COMPLETE and (app := _heir(state, status.id)):
            node.expected.pop(status.id, None)
            state.effects.append(RecordPreviousEpochEnd(node.id, status))
            if _is_master(state, status.id):
                applications.master_exited(state, app, status)
            else:
                applications.note_work(state, app)
                _tell(state, app, node.id, status)


def give_up_on(state: State, node: Node, why: str | None = None) -> None:
    """On the containers that were expected on it. Without a `why` it has joined, and does not have them."""
    expected, node.expected = node.expected, {}
    for container in expected:
        if (app := _heir(state, container)) and container not in app.containers:
            status = ContainerStatus(container, ContainerState.COMPLETE, ExitStatus.ABORTED, why or _NOT_FOUND)
            state.effects.append(RecordPreviousEpochEnd(node.id, status))
            if _is_master(state, container):
                never_ran = not why and app.attempts[-1].state is AttemptState.ALLOCATED
                applications.master_exited(state, app, status, never_ran)
            else:
                _lose(state, app, node.id, status)


def check_may_register(state: State, app: Application, attempt: Attempt) -> None:
    """A master that inherits containers is told of them once, so all of them must be known by then.

    One that is saved as registered has most likely been told, and waits only as long as placing does.
    """
    inherits = app.epoch and app.submission.keep_containers and attempt.id.number > 1
    if inherits and (state.recovering or attempt.state is not AttemptState.RUNNING) and awaits_nodes(state):
        state.set_timer(Deadline.MASTER_SILENT, attempt.id, state.settings.master_expiry_ms)
        raise StandbyError("The manager has restarted, and is waiting for nodes that may hold this job's containers")


def reconcile(state: State, app: Application, held: Mapping[ContainerId, NodeId]) -> None:
    """A Mohair master that registers again lists its containers. Each is accounted for, and no other is kept."""
    app.claimed = {container for container in held if _is_former(app, container)}
    for grant in list(app.containers.values()):
        if not grant.assignment.for_master and _is_former(app, grant.id) and grant.id not in held:
            applications.revoke(state, grant, "Container released by application")
    known = {*app.containers, *(status.id for _, status in app.completed_unsent)}
    for container, node_id in held.items():
        if container in known or container not in app.claimed or _is_master(state, container):
            continue
        if (node := state.nodes.get(node_id)) and node.state is NodeState.NEW:
            node.expected[container] = None
        else:
            status = ContainerStatus(container, ContainerState.COMPLETE, ExitStatus.ABORTED, _NOT_FOUND)
            _lose(state, app, node_id, status)


def first_response_id(app: Application) -> int:
    """A Mohair master echoes any number, so it gets ones that no late call to an earlier manager will have."""
    return 0 if app.claimed is None else app.epoch << 24


def release_unseen(state: State, app: Application, released: list[ContainerId]) -> None:
    """Hadoop's client repeats a release until it hears of the end. Should the container turn up, it is killed."""
    known = {status.id for _, status in (*app.completed_unacked, *app.completed_unsent)}
    for container in released:
        if _is_former(app, container) and container not in known and not _is_master(state, container):
            reason = "Container released by application"
            _lose(state, app, NO_NODE, ContainerStatus(container, ContainerState.COMPLETE, ExitStatus.ABORTED, reason))


def _application(saved: SavedApplication, epoch: int) -> Application:
    report, scheduling_state = saved.report, saved.scheduling_state
    app = Application(
        id=report.id,
        user=report.user,
        submission=saved.submission,
        unmanaged=report.unmanaged,
        scheduler_app=None,
        submitted_ms=report.submitted_ms,
        state=report.state,
        final_status=report.final_status,
        diagnostics=report.diagnostics,
        launched_ms=report.launched_ms,
        finished_ms=report.finished_ms,
        expires_ms=report.expires_ms,
        attempts=[_attempt(each, epoch, each.id.number in scheduling_state.failures) for each in saved.attempts],
        spent_ms=scheduling_state.spent_ms,
        preempted=report.preempted,
        working_ms=scheduling_state.working_ms,
        epoch=epoch,
    )
    if app.attempts:
        app.attempts[-1].progress = report.progress
    return app


def _attempt(report: AttemptReport, epoch: int, counts_as_failure: bool) -> Attempt:
    return Attempt(
        report.id,
        report.started_ms,
        report.state,
        report.finished_ms,
        report.master_container,
        report.master_node,
        report.master_http_address,
        report.host,
        report.rpc_port,
        report.tracking_url,
        diagnostics=report.diagnostics,
        counts_as_failure=counts_as_failure,
        containers_made=first_of_epoch(epoch),
    )


def _resume(state: State, app: Application) -> None:
    assert app.scheduler_app
    if app.state is ApplicationState.NEW_SAVING:
        applications.begin(state, app)
        return
    if not app.state.ended:
        applications.set_deadlines(state, app, not_before_ms=state.now_ms + state.settings.recovery_wait_ms)
    attempt = app.attempts[-1]
    if attempt.state is AttemptState.SCHEDULED:
        state.scheduler.ask_for_master(app.scheduler_app)
        return
    if attempt.state is AttemptState.RUNNING:
        state.awaited_masters.append(attempt)
    patience_ms = state.settings.master_expiry_ms
    if attempt.master_node and attempt.master_container:
        node = state.nodes.get(attempt.master_node)
        if not node:  # Its loss was saved, and what came of that was not.
            applications.master_gone(state, app, f"The node of {attempt.id} was lost", blamed=False)
            return
        node.expected[attempt.master_container] = app.nodes_used[node.id] = None
    elif app.submission.attached:
        patience_ms = min(patience_ms, _ATTACHED_WAIT_MS)
    state.set_timer(Deadline.MASTER_SILENT, attempt.id, patience_ms)


def _is_former(app: Application, container: ContainerId) -> bool:
    return container.application == app.id and container.epoch < app.epoch


def _is_master(state: State, container: ContainerId) -> bool:
    app = state.applications.get(container.application)
    return bool(app and app.is_master(container))


def _heir(state: State, container: ContainerId) -> Application | None:
    """The application whose present attempt still wants this container of an earlier manager's."""
    app = state.applications.get(container.application)
    if not app or not _is_former(app, container) or (attempt := app.attempts[-1]).state.ended:
        return None
    if app.is_master(container):
        return app if container == attempt.master_container else None
    if container in app.released_before_recovery or (app.claimed is not None and container not in app.claimed):
        return None
    return app if container.attempt == attempt.id or app.submission.keep_containers else None


def _adopt(state: State, app: Application, node: Node, resident: RunningContainer) -> None:
    assert app.scheduler_app
    for_master = app.is_master(resident.id)
    gang = next((tag for tag in resident.tags if tag.startswith(GANG_TAG)), None)
    mates = app.adopted_gangs.setdefault(gang, {}) if gang else None
    placement = state.scheduler.adopt(app.scheduler_app, node.id, resident, for_master, mates)
    grant = ManagedContainer(
        resident.id, placement, resident.created_ms or state.now_ms, ManagedContainerState.RUNNING, resident.version
    )
    app.containers[grant.id] = node.containers[grant.id] = grant
    app.nodes_used[node.id] = None
    containers.record(state, grant)
    if not for_master:
        applications.note_work(state, app)
    elif app.attempts[-1].state is AttemptState.ALLOCATED:
        applications.mark_launched(state, app, app.attempts[-1])


def _lose(state: State, app: Application, node: NodeId, status: ContainerStatus) -> None:
    if app.claimed is not None:
        app.claimed.discard(status.id)
    elif awaits_nodes(state):
        app.released_before_recovery.add(status.id)
    _tell(state, app, node, status)


def _tell(state: State, app: Application, node: NodeId, status: ContainerStatus) -> None:
    app.completed_unsent.append((node, status))
    state.effects.append(Notify(app.attempts[-1].id))
