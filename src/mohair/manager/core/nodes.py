"""Nodes registering, sending heartbeats, draining and leaving."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from mohair.controller.record import DRAIN
from mohair.manager.core import (
    applications,
    containers,
    job_nodes,
    leases,
    measurements,
    reachability,
    recovery,
    refusals,
    reports,
    resizing,
)
from mohair.manager.core.effects import Notify, RecordNode
from mohair.manager.core.events import NodeHeartbeat, NodeJoined, NodeLeft
from mohair.manager.core.lifecycles import NODE, ManagedContainerState, Trigger
from mohair.manager.core.state import (
    NEVER_MS,
    Acknowledge,
    Application,
    Deadline,
    ManagedContainer,
    Node,
    NodeChange,
    State,
)
from mohair.model.ids import ContainerId, NodeId
from mohair.model.node_overrides import entry_for, names_of
from mohair.model.records import ContainerState, ContainerStatus, NodeQueueStatus, NodeState
from mohair.model.resources import Resource
from mohair.model.tracking import HeartbeatResponse, NodeAction, NodeRegistration, next_response_id

# Far beyond any machine. A node's size is all that bounds how many containers one step may grant on it.
_MAX_NODE = Resource(1 << 27, 1 << 23)
_MAX_NAMED = 1 << 54


def join(state: State, event: NodeJoined) -> HeartbeatResponse:
    """Register a node, or tell it to shut down. One that comes back unchanged keeps its containers."""
    registration = event.registration
    if fault := _capacity_fault(registration.capacity, state.scheduler.tree.sizing.minimum):
        return _shutdown(f"Node {registration.node} has {registration.capacity}, {fault}")
    node, drains = state.nodes.get(registration.node), state.node_overrides.drains
    drain = entry_for(drains, registration.node, registration.traits.aliases)
    if drain and node and node.state is NodeState.DECOMMISSIONED:
        _confirm_ends(state, node, registration.statuses, lists_all=False)
        return _decommissioned(node)
    is_let_in = event.is_included or bool(entry_for(drains, registration.node))  # To finish a drain.
    if state.included_hosts and not is_let_in and state.included_hosts.isdisjoint(names_of(registration.node)):
        return _shutdown(f"{registration.node.host} is not in the file of included hosts")
    job_nodes.take_reports(state, registration.reports, registration.statuses)
    if not node or node.state is NodeState.NEW:
        measurements.expect_unrecorded(state, registration)
    late = measurements.take(state, node, registration.measurements)
    shape = registration.capacity, registration.rack, registration.label
    if node and node.present and (node.capacity, node.rack, node.own_label) == shape:
        node.http_address = f"{node.id.host}:{registration.http_port}"
        node.ended_applications |= dict.fromkeys(node.last_response.ended_applications)  # That may have been lost.
        node.last_response, node.answered_id = HeartbeatResponse(), None
        node.expected = {c.id: None for c in node.containers.values() if c.state is ManagedContainerState.RUNNING}
    else:
        node = _register_anew(state, registration, node)
        if event.needs_check:
            reachability.await_check(state, node.id)
    node.version, node.isolation = registration.version, registration.isolation
    node.traits, node.incarnation = registration.traits, registration.incarnation
    state.scheduler.set_traits(node.id, node.traits)
    state.effects.append(
        RecordNode(
            node.id, replace(registration, statuses=(), applications=(), running=(), reports=(), measurements=())
        )
    )
    _heard_from(state, node, registration.statuses)
    measurements.record(state, late)
    job_nodes.registered(state, node)
    for app_id in registration.applications:
        applications.note_files(state, node.id, app_id)
    reconcile_node(state, node)
    return HeartbeatResponse() if node.present else _decommissioned(node)


def heartbeat(state: State, event: NodeHeartbeat) -> HeartbeatResponse:
    """Take a node's report, and answer with its commands."""
    request = event.heartbeat
    node = state.nodes.get(request.node)
    if node and node.drain and node.state is NodeState.DECOMMISSIONED:
        return _decommissioned(node)
    if not node or not node.present:
        return HeartbeatResponse(action=NodeAction.RESYNC, reason=f"Node {request.node} is not registered")
    last = node.last_response
    if request.response_id == node.answered_id:
        job_nodes.take_reports(state, request.reports, request.statuses)
        _heard_from(state, node, request.statuses)  # The answer renews its lease.
        return last  # The node never got it, and has sent the same heartbeat again.
    if request.response_id != last.response_id:
        # Hadoop gives the node up. But the network may have held this back, and registering again is enough.
        reason = f"Node {node.id} sent response id {request.response_id}, not {last.response_id}"
        return HeartbeatResponse(action=NodeAction.RESYNC, reason=reason)
    for refusal in request.refusals:  # Before the statuses, which may show that they are over.
        if hopeless := refusals.note(state, node.id, refusal):
            applications.fail(state, hopeless, "Its containers can never start")
    if request.reports:
        job_nodes.take_reports(state, request.reports, request.statuses)
    if request.measurements:
        measurements.record(state, measurements.take(state, node, request.measurements))
    _heard_from(state, node, request.statuses)
    if request.utilization or request.machine_utilization:
        measurements.take_node(state, node, request.utilization, request.machine_utilization)
    if node.unlisted and request.response_id:
        job_nodes.settle_unlisted(state, node, node.unlisted, is_sure=True)
    if node.expected and request.response_id:
        # The registration and the first heartbeat may have been old ones. This echoes a new number, so it is not.
        listed = {status.id for status in request.statuses}
        missing, node.expected = [each for each in node.expected if each not in listed], {}
        _revoke(state, node, [node.containers[each] for each in missing if each in node.containers])
        for container_id in missing:
            containers.confirm_end(state, node, container_id)
    if node.unconfirmed:
        _confirm_ends(state, node, request.statuses, lists_all=bool(request.response_id))
    if request.healthy != node.healthy or request.health != node.health:
        _update_health(state, node, request.healthy, request.health)
    if request.full or node.id in state.full_nodes:
        _update_fullness(state, node, request.full)
    if request.queue or node.queue:
        node.queue = request.queue
        state.scheduler.opportunistic.take_status(node.id, request.queue or NodeQueueStatus())
    if node.drain:
        reconcile_node(state, node)
        if not node.present:
            return _decommissioned(node)
    node.answered_id, node.responses = request.response_id, next_response_id(node.responses)
    node.last_response = _response(state, node)
    return node.last_response


def leave(state: State, event: NodeLeft) -> None:
    if node := state.nodes.get(event.node):
        _deactivate(state, node, Trigger.LEFT)
        for container_id in list(node.unconfirmed):  # It leaves only when it runs nothing.
            containers.confirm_end(state, node, container_id)


def node_silent(state: State, node_id: NodeId) -> None:
    """Cordon a node that has missed a few heartbeats, or give up one that has expired.

    Hadoop grants only at a node's heartbeat. We need none, so a silent node must be passed over.
    """
    node, settings = state.nodes[node_id], state.settings
    if not leases.give_up_expired(state, node):
        _deactivate(state, node, Trigger.EXPIRED)
        return
    if node.present and node.id not in state.quiet_nodes:
        state.quiet_nodes[node.id] = None
        reachability.update_cordon(state, node.id)
        job_nodes.fell_silent(state, node)
        measurements.fell_silent(node)
    if state.now_ms - node.heard_ms >= settings.node_expiry_ms and not node.has_expired:
        node.has_expired = True
        _note_change(state, node)
        leases.note_doubt(state, node)


def reconcile_node(state: State, node: Node) -> None:
    """Apply the node overrides to a node: give it its label, and start, end or undo its drain."""
    scheduler = state.scheduler
    if node.label != (label := _label_for(state, node)):
        node.label = label
        if node.id in scheduler.tree.nodes:
            scheduler.relabel_node(node.id, label)
    before, node.drain = node.drain, entry_for(state.node_overrides.drains, node.id, node.traits.aliases)
    if node.drain and node.present:
        if NODE.advance(node, Trigger.DRAIN_STARTED) and node.id in scheduler.tree.nodes:
            scheduler.drain_node(node.id)
        if node.drain != before:
            _note_change(state, node)
        _decommission_if_drained(state, node)
    elif node.state is NodeState.DECOMMISSIONING:
        NODE.advance(node, Trigger.RECOMMISSIONED)
        state.cancel_timer(Deadline.DRAIN, node.id)
        if node.id in scheduler.tree.nodes:
            scheduler.reopen_node(node.id)
        else:
            scheduler.add_node(node.id, node.rack, node.capacity, node.label, node.traits)
        reachability.update_cordon(state, node.id)
        _note_change(state, node)
        _update_health(state, node, node.healthy, node.health)


def has_commands(state: State, node_id: NodeId) -> bool:
    """Whether a heartbeat would tell the node anything, if only to register again."""
    node = state.nodes.get(node_id)
    return not node or not node.present or node.has_commands or bool(node.unlisted)


def _response(state: State, node: Node) -> HeartbeatResponse:
    """Make a heartbeat response, which takes all the commands that wait for the node."""
    if not (node.acknowledged or node.ended_applications or node.has_commands):
        return HeartbeatResponse(response_id=node.responses, interval_ms=state.settings.heartbeat_ms)
    starts = job_nodes.starts(state, node) if node.has_job_commands else None
    response = HeartbeatResponse(
        response_id=node.responses,
        jobs=starts,
        kill=tuple(node.to_kill),
        acknowledged=tuple(node.acknowledged),
        ended_applications=tuple(node.ended_applications),
        signals=tuple(node.to_signal),
        resized=tuple([reports.container(state, node.containers[c]) for c in node.to_resize if c in node.containers]),
        interval_ms=state.settings.heartbeat_ms,
    )
    node.to_kill, node.acknowledged, node.ended_applications = {}, {}, {}
    node.to_signal, node.to_resize = {}, {}
    return response


def _heard_from(state: State, node: Node, statuses: Sequence[ContainerStatus]) -> None:
    node.seen_ms = state.now_ms
    leases.renew(state, node)
    if node.has_expired:
        node.has_expired = False
        _note_change(state, node)
    if node.id in state.quiet_nodes:
        del state.quiet_nodes[node.id]
        reachability.update_cordon(state, node.id)
    if statuses:
        _take_statuses(state, node, statuses)


def _confirm_ends(state: State, node: Node, statuses: Sequence[ContainerStatus], lists_all: bool) -> None:
    """Pass on the ends of revoked containers that have ended, or that a node lacks though it was told to kill them."""
    listed = {status.id: status.state for status in statuses}
    for container_id in list(node.unconfirmed):
        is_missing = lists_all and container_id not in listed and container_id not in node.to_kill
        if is_missing or listed.get(container_id) is ContainerState.COMPLETE:
            containers.confirm_end(state, node, container_id)


def _take_statuses(state: State, node: Node, statuses: Iterable[ContainerStatus]) -> None:
    """Apply what a node says of its containers. One that the manager does not know is to be killed."""
    ended_masters: list[tuple[Application, ManagedContainer, ContainerStatus]] = []
    stale: list[ContainerId] = []
    acquired, complete = ManagedContainerState.ACQUIRED, ContainerState.COMPLETE
    for status in statuses:
        if not (container := node.containers.get(status.id)):
            if status.id in node.unlisted:
                job_nodes.settle_unlisted(state, node, [status.id], is_sure=False)
            if status.state is complete:
                stale.append(status.id)
            else:
                node.to_kill[status.id] = None
            applications.note_files(state, node.id, status.id.application)
            continue
        app = state.applications[container.id.attempt.application]
        if container.state is acquired:
            applications.seen_running(state, app, container)
        if status.state is not complete:
            if container.version:
                resizing.seen(state, container, status)
        elif container.assignment.ask.for_master:
            ended_masters.append((app, container, status))
        else:
            applications.exited(state, app, container, status)
    containers.release_finished(state)
    for app, container, status in ended_masters:  # Last, since a master's end takes its workers along.
        if container.id in node.containers:
            applications.exited(state, app, container, status)
    if stale:
        _acknowledge(state, node, stale)


def _register_anew(state: State, registration: NodeRegistration, before: Node | None) -> Node:
    """Add a node that is new, was away, or has changed, in place of what was known of it."""
    node = Node.from_registration(registration, state.now_ms, NodeState.RUNNING)
    is_first = not before or before.state is NodeState.NEW
    if before:
        node.responses, node.ended_applications = before.responses, before.ended_applications
        node.series = before.series
    if before and is_first:
        NODE.advance(before, Trigger.REJOINED)
        node.expected = before.expected
        state.scheduler.remove_node(node.id)
    elif before:
        _deactivate(state, before, Trigger.CHANGED)
        node.to_kill, node.unconfirmed = before.to_kill, before.unconfirmed  # A master may still hold their tokens.
    state.nodes[node.id], node.label = node, _label_for(state, node)
    state.scheduler.add_node(node.id, node.rack, node.capacity, node.label, node.traits)
    _note_change(state, node)
    if is_first:
        was_lost = before.has_expired if before else registration.is_frozen
        recovery.adopt_containers(state, node, registration, was_lost)
        recovery.give_up_on(state, node, node.expected)
    return node


def _acknowledge(state: State, node: Node, ended: list[ContainerId]) -> None:
    """Let the node forget completed containers, except those whose exit the master has not yet received.

    The node's record is the only one that would outlive this manager.
    """
    undelivered: set[ContainerId] = set()
    for app_id in {container_id.application for container_id in ended}:
        if app := state.applications.get(app_id):
            if not app.state.ended:
                undelivered.update(status.id for _, status in (*app.completed_unacked, *app.completed_unsent))
            undelivered.update(attempt.master_container for attempt in app.attempts if attempt.master_container)
    for container_id in ended:
        if app := state.applications.get(container_id.application):
            measurements.settle(app, container_id)
        if app and app.job and app.job.controller:
            state.tell_job(app, Acknowledge(container_id, node.id))
        elif container_id not in undelivered and container_id.application not in state.unsaved_ends:
            node.acknowledged[container_id] = None


def _update_health(state: State, node: Node, healthy: bool, health: str) -> None:
    node.healthy, node.health = healthy, health
    if not NODE.advance(node, Trigger.HEALTHY if healthy else Trigger.UNHEALTHY):
        return
    _note_change(state, node)
    if healthy:
        state.scheduler.add_node(node.id, node.rack, node.capacity, node.label, node.traits)
        reachability.update_cordon(state, node.id)
    else:
        _remove_from_scheduler(state, node)


def _update_fullness(state: State, node: Node, full: bool) -> None:
    if not full:
        del state.full_nodes[node.id]
    elif node.id in state.scheduler.tree.nodes:
        state.full_nodes[node.id] = None
    reachability.update_cordon(state, node.id)


def _label_for(state: State, node: Node) -> str:
    assigned = entry_for(state.node_overrides.assigned, node.id, node.traits.aliases)
    return node.own_label if assigned is None else assigned


def _decommission_if_drained(state: State, node: Node) -> None:
    """Decommission a draining node if it is idle or its time is up, or else set the timer for that.

    An application that has run on it may still need its files, such as the output of a map. Jobs' instances get
    their grace when the time is up.
    """
    assert node.drain
    busy = node.containers or any(node.id in app.nodes_used for app in state.applications.values())
    timeout_ms = node.drain.timeout_ms
    left_ms = NEVER_MS if timeout_ms is None else node.drain.began_ms + timeout_ms - state.now_ms
    if busy and left_ms > 0:
        state.set_timer(Deadline.DRAIN, node.id, left_ms)
    elif job_nodes.evict_all(state, node):
        state.set_timer(Deadline.DRAIN, node.id, state.settings.heartbeat_ms)
    else:
        _deactivate(state, node, Trigger.DECOMMISSIONED)
        state.effects.append(Notify(node.id))


def _capacity_fault(capacity: Resource, minimum: Resource) -> str | None:
    """Why a node of this capacity cannot be used, if it cannot."""
    if any(not 0 <= amount <= _MAX_NAMED for _, amount in capacity.named):
        return f"and the amount of a named resource must be from 0 to {_MAX_NAMED}"
    if capacity.memory_mib > _MAX_NODE.memory_mib or capacity.vcores > _MAX_NODE.vcores:
        return f"more than a node may have, which is {_MAX_NODE}"
    return None if minimum.fits_in(capacity) else f"less than the minimum allocation of {minimum}"


def _shutdown(reason: str) -> HeartbeatResponse:
    return HeartbeatResponse(action=NodeAction.SHUTDOWN, reason=reason)


def _decommissioned(node: Node) -> HeartbeatResponse:
    reason = f": {node.drain.reason}" if node.drain and node.drain.reason else ""
    return _shutdown(f"Node {node.id} is decommissioned{reason}")


def _note_change(state: State, node: Node) -> None:
    state.node_change_count += 1
    state.node_changes.pop(node.id, None)
    state.node_changes[node.id] = NodeChange(state.node_change_count)


def _deactivate(state: State, node: Node, trigger: Trigger) -> None:
    """Take a node out of the cluster, and with it its containers."""
    awaited = node.state is NodeState.NEW
    if NODE.advance(node, trigger):
        state.cancel_timer(Deadline.NODE_EXPIRY, node.id)
        state.quiet_nodes.pop(node.id, None)
        state.full_nodes.pop(node.id, None)
        state.unreached_nodes.pop(node.id, None)
        node.has_expired = False
        measurements.fell_silent(node)
        state.cancel_timer(Deadline.DRAIN, node.id)
        _note_change(state, node)
        first = len(state.effects)
        job_nodes.settle_unlisted(state, node, node.unlisted, is_sure=False)
        if awaited:
            recovery.give_up_on(state, node, node.expected, leases.LOST_NODE)
        if node.id in state.scheduler.tree.nodes:
            _remove_from_scheduler(state, node)
        if not node.unconfirmed:  # Or the next manager must wait for those too.
            state.effects.insert(first, RecordNode(node.id, None))


def _remove_from_scheduler(state: State, node: Node) -> None:
    _revoke(state, node, list(node.containers.values()))
    state.scheduler.remove_node(node.id)


def _revoke(state: State, node: Node, lost: list[ManagedContainer]) -> None:
    for container in lost:
        if container.id in node.containers:  # Unless it went along with its master.
            # A master is told of its workers in Hadoop's words, which are the same for a node that was drained.
            is_for_people = container.assignment.for_master or state.applications[container.id.application].job
            is_drained = is_for_people and node.state is NodeState.DECOMMISSIONED
            applications.revoke(state, container, DRAIN.why if is_drained else leases.LOST_NODE)
