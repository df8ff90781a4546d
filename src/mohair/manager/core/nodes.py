"""Nodes joining, reporting and leaving."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from mohair.manager.core import applications, recovery, reports, resizing
from mohair.manager.core.effects import Notify, RecordNode
from mohair.manager.core.events import NodeHeartbeat, NodeJoined, NodeLeft
from mohair.manager.core.lifecycles import NODE, ManagedContainerState, Trigger
from mohair.manager.core.state import NEVER_MS, Deadline, ManagedContainer, Node, NodeChange, State
from mohair.model.ids import ContainerId, NodeId
from mohair.model.node_overrides import entry_for, names_of
from mohair.model.records import ContainerState, ContainerStatus, NodeState
from mohair.model.tracking import HeartbeatResponse, NodeAction, NodeRegistration, next_response_id

_LOST_NODE = "Container released on a *lost* node"


def join(state: State, event: NodeJoined) -> HeartbeatResponse:
    registration, minimum = event.registration, state.scheduler.tree.sizing.minimum
    if not minimum.fits_in(registration.capacity):
        reason = f"Node {registration.node} has {registration.capacity}, less than the minimum allocation of {minimum}"
        return HeartbeatResponse(action=NodeAction.SHUTDOWN, reason=reason)
    node, drain = state.nodes.get(registration.node), entry_for(state.node_overrides.drains, registration.node)
    if drain and node and node.state is NodeState.DECOMMISSIONED:
        return _dismissal(node)
    if state.included_hosts and not drain and state.included_hosts.isdisjoint(names_of(registration.node)):
        reason = f"{registration.node.host} is not in the file of included hosts"
        return HeartbeatResponse(action=NodeAction.SHUTDOWN, reason=reason)
    if (
        node
        and node.present
        and (node.capacity, node.rack, node.own_label) == (registration.capacity, registration.rack, registration.label)
    ):
        node.http_address = f"{node.id.host}:{registration.http_port}"
        node.last_response, node.answered_id = HeartbeatResponse(), None
        node.expected = {
            grant.id: None for grant in node.containers.values() if grant.state is ManagedContainerState.RUNNING
        }
    else:
        node = _enter(state, registration, node)
    node.version, node.isolation = registration.version, registration.isolation
    state.effects.append(RecordNode(node.id, replace(registration, statuses=(), applications=(), running=())))
    _heard_from(state, node, registration.statuses)
    for app_id in registration.applications:
        applications.note_files(state, node.id, app_id)
    conform(state, node)
    return HeartbeatResponse() if node.present else _dismissal(node)


def heartbeat(state: State, event: NodeHeartbeat) -> HeartbeatResponse:
    beat = event.beat
    node = state.nodes.get(beat.node)
    if node and node.drain and node.state is NodeState.DECOMMISSIONED:
        return _dismissal(node)
    if not node or not node.present:
        return HeartbeatResponse(action=NodeAction.RESYNC, reason=f"Node {beat.node} is not registered")
    last = node.last_response
    if beat.response_id == node.answered_id:
        _heard_from(state, node, beat.statuses)  # The answer renews its lease.
        return last  # The node never got it, and has sent the same beat again.
    if beat.response_id != last.response_id:
        # Hadoop gives the node up. But this may be a beat that the network held back, and joining again is enough.
        reason = f"Node {node.id} sent response id {beat.response_id}, not {last.response_id}"
        return HeartbeatResponse(action=NodeAction.RESYNC, reason=reason)
    _heard_from(state, node, beat.statuses)
    if node.expected and beat.response_id:
        # The hello that lacked them may have been an old one. This beat echoes a new number, so it is not.
        missing, node.expected = node.expected, {}
        _revoke(state, node, [node.containers[each] for each in missing if each in node.containers])
    if beat.healthy != node.healthy or beat.health != node.health:
        _update_health(state, node, beat.healthy, beat.health)
    if beat.full or node.id in state.full_nodes:
        _update_fullness(state, node, beat.full)
    if node.drain:
        conform(state, node)
        if not node.present:
            return _dismissal(node)
    node.answered_id, node.beats = beat.response_id, next_response_id(node.beats)
    node.last_response = _orders(state, node)
    return node.last_response


def leave(state: State, event: NodeLeft) -> None:
    if node := state.nodes.get(event.node):
        _lose(state, node, Trigger.LEFT)


def node_silent(state: State, node_id: NodeId) -> None:
    """Hadoop grants only at a node's beat. We need none, so one that has missed a few must be passed over."""
    node, quiet_ms = state.nodes[node_id], state.settings.quiet_ms
    if quiet_ms and node.present and node.id not in state.quiet_nodes:
        state.quiet_nodes[node.id] = None
        state.set_timer(Deadline.NODE_SILENT, node.id, state.settings.node_expiry_ms - quiet_ms)
        if node.id in state.scheduler.tree.nodes:
            state.scheduler.cordon(node.id)
    else:
        _lose(state, node, Trigger.FELL_SILENT)


def conform(state: State, node: Node) -> None:
    """Gives it the label that the roster has for it, and starts, ends or undoes its drain."""
    scheduler = state.scheduler
    if node.label != (label := _label_for(state, node)):
        node.label = label
        if node.id in scheduler.tree.nodes:
            scheduler.relabel_node(node.id, label)
    before, node.drain = node.drain, entry_for(state.node_overrides.drains, node.id)
    if node.drain and node.present:
        if NODE.advance(node, Trigger.DRAINED) and node.id in scheduler.tree.nodes:
            scheduler.drain_node(node.id)
        if node.drain != before:
            _note_change(state, node)
        _retire_if_drained(state, node)
    elif node.state is NodeState.DECOMMISSIONING:
        NODE.advance(node, Trigger.TAKEN_BACK)
        state.cancel_timer(Deadline.DRAIN, node.id)
        if node.id in scheduler.tree.nodes:
            scheduler.reopen_node(node.id)
        else:
            scheduler.add_node(node.id, node.rack, node.capacity, node.label)
        _note_change(state, node)
        _update_health(state, node, node.healthy, node.health)


def has_commands(state: State, node_id: NodeId) -> bool:
    node = state.nodes.get(node_id)
    return not node or not node.present or node.has_commands


def _orders(state: State, node: Node) -> HeartbeatResponse:
    if not node.acknowledged and not node.has_commands:
        return HeartbeatResponse(response_id=node.beats, interval_ms=state.settings.heartbeat_ms)
    orders = HeartbeatResponse(
        response_id=node.beats,
        kill=tuple(node.to_kill),
        acknowledged=tuple(node.acknowledged),
        ended_applications=tuple(node.ended_applications),
        signals=tuple(node.to_signal),
        resized=tuple(
            [reports.container(state, node.containers[each]) for each in node.to_resize if each in node.containers]
        ),
        interval_ms=state.settings.heartbeat_ms,
    )
    node.to_kill, node.acknowledged, node.ended_applications = {}, {}, {}
    node.to_signal, node.to_resize = {}, {}
    return orders


def _heard_from(state: State, node: Node, statuses: Sequence[ContainerStatus]) -> None:
    node.seen_ms = state.now_ms
    state.set_timer(Deadline.NODE_SILENT, node.id, state.settings.quiet_ms or state.settings.node_expiry_ms)
    if node.id in state.quiet_nodes:
        del state.quiet_nodes[node.id]
        if node.id not in state.full_nodes:
            state.scheduler.uncordon(node.id)
    if statuses:
        _take_statuses(state, node, statuses)


def _take_statuses(state: State, node: Node, statuses: Iterable[ContainerStatus]) -> None:
    ended_masters: list[tuple[ManagedContainer, ContainerStatus]] = []
    stale: list[ContainerId] = []
    acquired, complete = ManagedContainerState.ACQUIRED, ContainerState.COMPLETE
    for status in statuses:
        if node.expected:
            node.expected.pop(status.id, None)
        if not (grant := node.containers.get(status.id)):
            if status.state is complete:
                stale.append(status.id)
            else:
                node.to_kill[status.id] = None
            applications.note_files(state, node.id, status.id.application)
            continue
        if grant.state is acquired:
            applications.seen_running(state, grant)
        if status.state is not complete:
            if grant.version:
                resizing.seen(state, grant, status.size)
        elif grant.assignment.for_master:
            ended_masters.append((grant, status))
        else:
            applications.exited(state, grant, status)
    for grant, status in ended_masters:  # Last, since a master's end takes its workers along.
        if grant.id in node.containers:
            applications.exited(state, grant, status)
    if stale:
        _acknowledge(state, node, stale)


def _enter(state: State, registration: NodeRegistration, before: Node | None) -> Node:
    node = Node.from_registration(registration, state.now_ms)
    is_first = not before or before.state is NodeState.NEW
    if before and is_first:
        NODE.advance(before, Trigger.REJOINED)
        node.expected = before.expected
        state.scheduler.remove_node(node.id)
    elif before:
        node.beats = before.beats
        _lose(state, before, Trigger.CHANGED)
        node.to_kill = before.to_kill  # A master may still hold their tokens.
    state.nodes[node.id], node.label = node, _label_for(state, node)
    state.scheduler.add_node(node.id, node.rack, node.capacity, node.label)
    _note_change(state, node)
    if is_first:
        recovery.take_over(state, node, registration)
        recovery.give_up_on(state, node)
    return node


def _acknowledge(state: State, node: Node, ended: list[ContainerId]) -> None:
    """Of ends that are not news. The node's record is the only one that would outlive this manager."""
    undelivered: set[ContainerId] = set()
    for app_id in {container.application for container in ended}:
        if app := state.applications.get(app_id):
            undelivered.update(
                status.id for _, status in (*app.completed_unacked, *app.completed_unsent) if not app.state.ended
            )
            undelivered.update(attempt.master_container for attempt in app.attempts if attempt.master_container)
    for container in ended:
        if container not in undelivered and container.application not in state.unsaved_ends:
            node.acknowledged[container] = None


def _update_health(state: State, node: Node, healthy: bool, health: str) -> None:
    node.healthy, node.health = healthy, health
    if not NODE.advance(node, Trigger.RECOVERED if healthy else Trigger.SICKENED):
        return
    _note_change(state, node)
    if healthy:
        state.scheduler.add_node(node.id, node.rack, node.capacity, node.label)
    else:
        _withdraw(state, node)


def _update_fullness(state: State, node: Node, full: bool) -> None:
    if not full:
        del state.full_nodes[node.id]
        state.scheduler.uncordon(node.id)
    elif node.id in state.scheduler.tree.nodes:
        state.full_nodes[node.id] = None
        state.scheduler.cordon(node.id)


def _label_for(state: State, node: Node) -> str:
    assigned = entry_for(state.node_overrides.assigned, node.id)
    return node.own_label if assigned is None else assigned


def _retire_if_drained(state: State, node: Node) -> None:
    """An application that has run on it may still need its files, such as the output of a map."""
    assert node.drain
    busy = node.containers or any(node.id in app.nodes_used for app in state.applications.values())
    timeout_ms = node.drain.timeout_ms
    left_ms = NEVER_MS if timeout_ms is None else node.drain.began_ms + timeout_ms - state.now_ms
    if busy and left_ms > 0:
        state.set_timer(Deadline.DRAIN, node.id, left_ms)
    else:
        _lose(state, node, Trigger.RETIRED)
        state.effects.append(Notify(node.id))


def _dismissal(node: Node) -> HeartbeatResponse:
    reason = f": {node.drain.reason}" if node.drain and node.drain.reason else ""
    return HeartbeatResponse(action=NodeAction.SHUTDOWN, reason=f"Node {node.id} is decommissioned{reason}")


def _note_change(state: State, node: Node) -> None:
    state.node_change_count += 1
    state.node_changes.pop(node.id, None)
    state.node_changes[node.id] = NodeChange(state.node_change_count)


def _lose(state: State, node: Node, trigger: Trigger) -> None:
    awaited = node.state is NodeState.NEW
    if NODE.advance(node, trigger):
        state.cancel_timer(Deadline.NODE_SILENT, node.id)
        state.quiet_nodes.pop(node.id, None)
        state.full_nodes.pop(node.id, None)
        state.cancel_timer(Deadline.DRAIN, node.id)
        _note_change(state, node)
        state.effects.append(RecordNode(node.id, None))
        if awaited:
            recovery.give_up_on(state, node, _LOST_NODE)
        if node.id in state.scheduler.tree.nodes:
            _withdraw(state, node)


def _withdraw(state: State, node: Node) -> None:
    _revoke(state, node, list(node.containers.values()))
    state.scheduler.remove_node(node.id)


def _revoke(state: State, node: Node, grants: list[ManagedContainer]) -> None:
    for grant in grants:
        if grant.id in node.containers:  # Unless it went along with its master.
            applications.revoke(state, grant, _LOST_NODE)
