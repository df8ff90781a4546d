"""Recovery: carrying on from where the last manager stopped.

The store has the applications, their attempts and the list of nodes. The nodes have the containers, running or
ended, and the masters have their asks. So a new manager loads the first, has the nodes join and the masters
register again, and places nothing until they have or `recovery_wait_ms` is over.

A node that has not come back is NEW. It counts towards queues' shares and towards what can ever fit, and gets no
grants. Whatever ran on it is presumed to run until it joins, or until `leases` gives that up.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import asdict, replace

from mohair.manager.core import applications, containers, job_nodes, jobs, measurements, reachability
from mohair.manager.core.effects import Notify, RecordPreviousEpochEnd
from mohair.manager.core.events import Loaded, Recover
from mohair.manager.core.lifecycles import ManagedContainerState
from mohair.manager.core.state import Application, Attempt, Deadline, ManagedContainer, Node, State
from mohair.model.errors import StandbyError
from mohair.model.ids import ContainerId, NodeId, first_of_epoch
from mohair.model.records import NO_NODE, ApplicationState, AttemptState, ContainerState, ContainerStatus, NodeState
from mohair.model.resources import NOTHING
from mohair.model.saved import SavedApplication
from mohair.model.tracking import GANG_TAG, NodeRegistration, RunningContainer
from mohair.scheduler.state import SchedulerApp

# The command that an attached application belongs to may have died with the manager.
_ATTACHED_WAIT_MS = 60_000

_NOT_FOUND = "The container had not started when the manager changed, or its node has lost it"


def recover(state: State, event: Recover) -> None:
    """Load the saved nodes and applications, and pause the scheduler until nodes and masters are back."""
    state.barred = event.barred
    for registration in event.nodes:
        node = state.nodes[registration.node] = Node.from_registration(registration, state.now_ms, NodeState.NEW)
        node.responses = event.epoch % 2048 << 20  # So that a heartbeat for an earlier manager passes for none of ours.
        state.scheduler.add_node(node.id, node.rack, node.capacity, node.label, node.traits)
        state.scheduler.cordon(registration.node)
        state.awaited_nodes.append(registration.node)
    in_order = sorted(event.applications, key=lambda saved: (saved.report.submitted_ms, saved.report.id))
    for saved, scheduler_app in zip(in_order, state.scheduler.readmit(in_order), strict=True):
        app = state.applications[saved.report.id] = _application(saved, scheduler_app, event.epoch)
        if saved.job:
            jobs.resume(state, app, saved.job)
        else:
            _resume(state, app)
    for container_id, spent_ms in event.running_ms.items():
        if owner := state.applications.get(container_id.application):
            owner.unadopted_ms[container_id] = spent_ms
    state.recovering = state.scheduler.paused = bool(in_order)
    start_waiting(state, Loaded())


def start_waiting(state: State, event: Loaded) -> None:
    """Give the awaited nodes and masters their time to come back, from now."""
    settings = state.settings
    for node in filter(_is_awaited, map(state.nodes.__getitem__, state.awaited_nodes)):
        node.heard_ms = state.now_ms
        state.set_timer(Deadline.NODE_EXPIRY, node.id, settings.late_after_ms or settings.node_expiry_ms)
    if state.recovering:
        state.set_timer(Deadline.RECOVERY, None, state.settings.recovery_wait_ms)


def end_if_complete(state: State) -> None:
    """End the recovery if every awaited master has asked again and every awaited node has registered."""
    masters = state.awaited_masters
    while masters and (masters[-1].state.ended or (masters[-1].last_answer and masters[-1].last_answer.response_id)):
        masters.pop()
    if not masters and not awaits_nodes(state) and not reachability.is_checking(state):
        stop_waiting(state, None)


def stop_waiting(state: State, subject: None) -> None:
    """End the recovery, and let the scheduler place again."""
    state.cancel_timer(Deadline.RECOVERY, None)
    state.awaited_masters.clear()
    state.recovering = state.scheduler.paused = False
    latest = (app.attempts[-1] for app in state.applications.values() if app.attempts)
    state.effects += [Notify(attempt.id) for attempt in latest if attempt.unplaced]
    # Masters ask again in no particular order.
    state.scheduler.requeue_gangs(app.scheduler_app for app in state.applications.values() if app.scheduler_app)


def awaits_nodes(state: State) -> bool:
    while state.awaited_nodes and not _is_awaited(state.nodes[state.awaited_nodes[-1]]):
        state.awaited_nodes.pop()
    return bool(state.awaited_nodes)


def _is_awaited(node: Node) -> bool:
    return node.state is NodeState.NEW and not node.has_expired


def adopt_containers(state: State, node: Node, registration: NodeRegistration, was_lost: bool) -> None:
    """Adopt what an earlier manager granted on a node that registers for the first time. The rest will be killed.

    If the node `was_lost`, masters have been told that its containers were too, and only those still expected count.
    """
    for running in registration.running:
        app = _owner_of_recovered(state, running.id) if running.id in node.expected or not was_lost else None
        # No manager granted a negative size, or one container twice.
        if app and running.id not in app.containers and running.size.combine(NOTHING, min) == NOTHING:
            _adopt(state, app, node, running)
    # A master's end takes its workers along, so it comes last.
    for status in sorted(registration.statuses, key=lambda status: _is_master(state, status.id)):
        if status.state is ContainerState.COMPLETE and (app := _owner_of_recovered(state, status.id)):
            node.expected.pop(status.id, None)
            state.effects.append(RecordPreviousEpochEnd(node.id, status))
            if _is_master(state, status.id):
                applications.master_exited(state, app, status)
            else:
                applications.note_work(state, app)
                _report_end(state, app, node.id, status)


def give_up_on(state: State, node: Node, expected: Iterable[ContainerId], why: str | None = None) -> None:
    """End containers that were expected on a node. Without a `why` it has registered, and lacks them."""
    for container_id in list(expected):
        del node.expected[container_id]
        if (app := _owner_of_recovered(state, container_id)) and container_id not in app.containers:
            status = containers.lost(container_id, why or _NOT_FOUND)
            state.effects.append(RecordPreviousEpochEnd(node.id, status))
            if _is_master(state, container_id):
                never_ran = not why and app.attempts[-1].state is AttemptState.ALLOCATED
                applications.master_exited(state, app, status, never_ran)
            elif not why and job_nodes.may_never_have_begun(state, node, container_id):
                node.unlisted[container_id] = None
            else:
                _report_lost(state, app, node.id, status)


def check_may_register(state: State, app: Application, attempt: Attempt) -> None:
    """Put off a master that inherits containers until all of them are known, since it is told of them only once.

    One that is saved as registered has most likely been told, and waits only as long as placing does. This is the one
    refusal that leaves a trace: the master counts as heard from, or it would expire for our delay.
    """
    inherits = app.epoch and app.submission.keep_containers and attempt.id.number > 1
    if inherits and (state.recovering or attempt.state is not AttemptState.RUNNING) and awaits_nodes(state):
        state.set_timer(Deadline.MASTER_EXPIRY, attempt.id, state.settings.master_expiry_ms)
        raise StandbyError("The manager has restarted, and is waiting for nodes that may hold this job's containers")


def reconcile(state: State, app: Application, held: Mapping[ContainerId, NodeId]) -> None:
    """Account for each container that a Mohair master lists as it registers again, and keep no other."""
    app.claimed = {container_id for container_id in held if _is_previous_epoch(app, container_id)}
    for container in list(app.containers.values()):
        if not container.assignment.for_master and _is_previous_epoch(app, container.id) and container.id not in held:
            applications.revoke(state, container, "Container released by application")
    known = {*app.containers, *(status.id for _, status in app.completed_unsent)}
    for container_id, node_id in held.items():
        if container_id in known or container_id not in app.claimed or _is_master(state, container_id):
            continue
        if (node := state.nodes.get(node_id)) and _is_awaited(node):
            node.expected[container_id] = None
        else:
            _report_lost(state, app, node_id, containers.lost(container_id, _NOT_FOUND))


def first_response_id(app: Application) -> int:
    """Where a master's response ids start.

    A Mohair master echoes any number, so it gets ones that no late call to an earlier manager will have.
    """
    return 0 if app.claimed is None else app.epoch << 24


def release_unseen(state: State, app: Application, released: list[ContainerId]) -> None:
    """Report as ended the released containers that no node has reported yet.

    Hadoop's client repeats a release until it hears of the end. Should the container turn up, it is killed.
    """
    known = {status.id for _, status in (*app.completed_unacked, *app.completed_unsent)}
    for container_id in released:
        if _is_previous_epoch(app, container_id) and container_id not in known and not _is_master(state, container_id):
            _report_lost(state, app, NO_NODE, containers.lost(container_id, "Container released by application"))


def _application(saved: SavedApplication, scheduler_app: SchedulerApp, epoch: int) -> Application:
    report, scheduling = saved.report, saved.scheduling_state
    app = Application(
        id=report.id,
        user=report.user,
        submission=saved.submission,
        unmanaged=report.unmanaged,
        scheduler_app=scheduler_app,
        submitted_ms=report.submitted_ms,
        state=report.state,
        final_status=report.final_status,
        diagnostics=report.diagnostics,
        launched_ms=report.launched_ms,
        finished_ms=report.finished_ms,
        expires_ms=report.expires_ms,
        attempts=[Attempt(**asdict(each), containers_made=first_of_epoch(epoch)) for each in saved.attempts],
        spent_ms=scheduling.spent_ms,
        resize_ms=scheduling.resize_ms,
        preempted=report.preempted,
        working_ms=scheduling.working_ms,
        measurements=measurements.recovered(saved.measurements),
        epoch=epoch,
    )
    for attempt in app.attempts:
        attempt.counts_as_failure = attempt.id.number in scheduling.failures
    if app.attempts:
        app.attempts[-1].progress = report.progress
    return app


def _resume(state: State, app: Application) -> None:
    """Take up a loaded application where it stood."""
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
    expiry_ms = state.settings.master_expiry_ms
    if attempt.master_node and attempt.master_container:
        node = state.nodes.get(attempt.master_node)
        if not node:  # Its loss was saved, and what came of that was not.
            applications.master_gone(state, app, f"The node of {attempt.id} was lost", blamed=False)
            return
        node.expected[attempt.master_container] = app.nodes_used[node.id] = None
    elif app.submission.attached:
        expiry_ms = min(expiry_ms, _ATTACHED_WAIT_MS)
    state.set_timer(Deadline.MASTER_EXPIRY, attempt.id, expiry_ms)


def _is_previous_epoch(app: Application, container_id: ContainerId) -> bool:
    return container_id.application == app.id and container_id.epoch < app.epoch


def _is_master(state: State, container_id: ContainerId) -> bool:
    app = state.applications.get(container_id.application)
    return bool(app and app.is_master(container_id))


def _owner_of_recovered(state: State, container_id: ContainerId) -> Application | None:
    """The application whose present attempt still wants this container of an earlier manager's."""
    app = state.applications.get(container_id.application)
    if not app or not _is_previous_epoch(app, container_id) or app.attempts[-1].state.ended:
        return None
    attempt = app.attempts[-1]
    if app.is_master(container_id):
        return app if container_id == attempt.master_container else None
    if container_id in app.released_before_recovery or (app.claimed is not None and container_id not in app.claimed):
        return None
    return app if container_id.attempt == attempt.id or app.submission.keep_containers else None


def _adopt(state: State, app: Application, node: Node, running: RunningContainer) -> None:
    """Charge a running container of an earlier manager's to its application."""
    assert app.scheduler_app
    for_master = app.is_master(running.id)
    if for_master:  # The scheduler counts no tags on a master, whatever its node says.
        running = replace(running, tags=())
    gang = next((tag for tag in running.tags if tag.startswith(GANG_TAG)), None)
    members = app.adopted_gangs.setdefault(gang, {}) if gang else None
    assignment = state.scheduler.adopt(app.scheduler_app, node.id, running, for_master, members)
    created_ms = running.created_ms or state.now_ms
    container = ManagedContainer(running.id, assignment, created_ms, ManagedContainerState.RUNNING, running.version)
    app.containers[container.id] = node.containers[container.id] = container
    app.nodes_used[node.id] = None
    app.unadopted_ms.pop(container.id, None)
    container.measured = measurements.settle(app, container.id)
    containers.record_starts(state, [container])
    if not for_master:
        applications.note_work(state, app)
    elif app.attempts[-1].state is AttemptState.ALLOCATED:
        applications.mark_launched(state, app, app.attempts[-1])


def _report_lost(state: State, app: Application, node: NodeId, status: ContainerStatus) -> None:
    """Tell the master that a container is gone, and make sure that it is not adopted if it turns up."""
    if app.claimed is not None:
        app.claimed.discard(status.id)
    elif awaits_nodes(state):
        app.released_before_recovery[status.id] = None
    _report_end(state, app, node, status)


def _report_end(state: State, app: Application, node: NodeId, status: ContainerStatus) -> None:
    if app.job:
        app.job.batches.pop(status.id, None)
        state.tell_job(app, status)
        return
    app.completed_unsent.append((node, status))
    state.effects.append(Notify(app.attempts[-1].id))
