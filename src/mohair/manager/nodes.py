"""Nodes joining, reporting and leaving."""

from collections.abc import Iterable

from msgspec.structs import replace

from mohair.manager import applications, containers
from mohair.manager.events import NodeHeartbeat, NodeJoined, NodeLeft
from mohair.manager.lifecycles import NODE, GrantState, Trigger
from mohair.manager.state import Deadline, Grant, Node, State
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.records import ContainerState, ContainerStatus, NodeState
from mohair.model.tracking import NodeAction, NodeOrders, next_response_id

_LOST_NODE = "Container released on a *lost* node"


def join(state: State, event: NodeJoined) -> NodeOrders:
    hello, minimum = event.hello, state.scheduler.tree.sizing.minimum
    if not minimum.fits_in(hello.capacity):
        reason = f"Node {hello.node} has {hello.capacity}, less than the minimum allocation of {minimum}"
        return NodeOrders(action=NodeAction.SHUTDOWN, reason=reason)
    node = state.nodes.get(hello.node)
    if node and node.present and (node.capacity, node.rack, node.label) == (hello.capacity, hello.rack, hello.label):
        node.http_port, node.last_orders = hello.http_port, NodeOrders()
        listed = {status.id for status in hello.statuses}
        running = [grant for grant in node.grants.values() if grant.state is GrantState.RUNNING]
        _revoke(state, node, [grant for grant in running if grant.id not in listed])
    else:
        if node:
            _lose(state, node, Trigger.LOST_COUNT)
        node = Node(
            id=hello.node,
            http_port=hello.http_port,
            capacity=hello.capacity,
            rack=hello.rack,
            label=hello.label,
            seen_ms=state.now_ms,
        )
        state.nodes[node.id] = node
        state.scheduler.add_node(node.id, node.rack, node.capacity, node.label)
    _heard_from(state, node, hello.statuses)
    for app_id in hello.applications:
        _note_application(state, node, app_id)
    return NodeOrders()


def heartbeat(state: State, event: NodeHeartbeat) -> NodeOrders:
    beat = event.beat
    node = state.nodes.get(beat.node)
    if not node or not node.present:
        return NodeOrders(action=NodeAction.RESYNC, reason=f"Node {beat.node} is not registered")
    last = node.last_orders
    if next_response_id(beat.response_id) == last.response_id:
        return last  # The node never got it, and has sent the same beat again.
    if beat.response_id != last.response_id:
        _lose(state, node, Trigger.LOST_COUNT)
        reason = f"Node {node.id} sent response id {beat.response_id}, not {last.response_id}"
        return NodeOrders(action=NodeAction.RESYNC, reason=reason)
    _heard_from(state, node, beat.statuses)
    _update_health(state, node, beat.healthy, beat.health)
    node.last_orders = NodeOrders(
        response_id=next_response_id(last.response_id),
        kill=tuple(node.to_kill),
        acknowledged=tuple(node.acknowledged),
        ended_applications=tuple(node.ended_applications),
        interval_ms=state.settings.heartbeat_ms,
    )
    node.to_kill, node.acknowledged, node.ended_applications = {}, {}, {}
    return node.last_orders


def leave(state: State, event: NodeLeft) -> None:
    if node := state.nodes.get(event.node):
        _lose(state, node, Trigger.LEFT)


def node_silent(state: State, node_id: NodeId) -> None:
    _lose(state, state.nodes[node_id], Trigger.FELL_SILENT)


def has_orders(state: State, node_id: NodeId) -> bool:
    """Whether the node has anything to do that should not wait for its next beat."""
    node = state.nodes.get(node_id)
    return not node or not node.present or bool(node.to_kill or node.ended_applications)


def _heard_from(state: State, node: Node, statuses: Iterable[ContainerStatus]) -> None:
    node.seen_ms = state.now_ms
    state.set_alarm(Deadline.NODE_SILENT, node.id, state.settings.node_expiry_ms)
    # A master's end takes its workers along, so those that ended by themselves go first.
    for status in sorted(statuses, key=lambda status: status.id, reverse=True):
        grant = node.grants.get(status.id)
        ended = status.state is ContainerState.COMPLETE
        if grant and ended:
            applications.container_ended(state, grant, replace(status, size=grant.placement.size), Trigger.EXITED)
        elif grant:
            containers.mark_running(state, grant)
        else:
            (node.acknowledged if ended else node.to_kill)[status.id] = None
            _note_application(state, node, status.id.application)


def _note_application(state: State, node: Node, app_id: ApplicationId) -> None:
    """The node holds files of this application, so it must hear when that is over."""
    app = state.applications.get(app_id)
    if app and app.attempts and not app.attempts[-1].state.ended:
        app.nodes_used[node.id] = None
    else:
        node.ended_applications[app_id] = None


def _update_health(state: State, node: Node, healthy: bool, health: str) -> None:
    node.health = health
    if not NODE.advance(node, Trigger.RECOVERED if healthy else Trigger.SICKENED):
        return
    if healthy:
        state.scheduler.add_node(node.id, node.rack, node.capacity, node.label)
    else:
        _withdraw(state, node)


def _lose(state: State, node: Node, trigger: Trigger) -> None:
    usable = node.state is NodeState.RUNNING
    if NODE.advance(node, trigger):
        state.cancel_alarm(Deadline.NODE_SILENT, node.id)
        if usable:
            _withdraw(state, node)


def _withdraw(state: State, node: Node) -> None:
    _revoke(state, node, list(node.grants.values()))
    state.scheduler.remove_node(node.id)


def _revoke(state: State, node: Node, grants: list[Grant]) -> None:
    for grant in grants:
        if grant.id in node.grants:  # Unless it went along with its master.
            applications.revoke(state, grant, _LOST_NODE)
