"""What passes between a node and the manager."""

from mohair.model.records import ContainerStatus, MasterKey
from mohair.model.tracking import DEFAULT_RACK, NodeBeat, NodeHello, NodeKeys, NodeOrders
from mohair.wire import errors, pb
from mohair.wire.convert import basics, containers


def hello(value: NodeHello) -> pb.RegisterNodeManagerRequestProto:
    message = pb.RegisterNodeManagerRequestProto(
        node_id=basics.node_id(value.node),
        http_port=value.http_port,
        resource=basics.resource(value.capacity),
        runningApplications=map(basics.application_id, value.applications),
        nodeLabels=pb.NodeLabelsProto(nodeLabels=[{"name": value.label}]) if value.label else None,
        rack=value.rack,
    )
    for status in value.statuses:
        message.container_statuses.add(
            container_id=basics.container_id(status.id),
            container_state=basics.CONTAINER_STATE.name[status.state],
            resource=basics.resource(status.size),
            priority=pb.PriorityProto(priority=0),
            diagnostics=errors.printable(status.diagnostics),
            container_exit_status=status.exit_status,
        )
    return message


def read_hello(message: pb.RegisterNodeManagerRequestProto) -> NodeHello:
    statuses = (
        ContainerStatus(
            basics.read_container_id(status.container_id),
            basics.CONTAINER_STATE.read[status.container_state],
            status.container_exit_status,
            status.diagnostics,
        )
        for status in message.container_statuses
    )
    return NodeHello(
        basics.read_node_id(message.node_id),
        message.http_port,
        basics.read_resource(message.resource),
        tuple(statuses),
        tuple(map(basics.read_application_id, message.runningApplications)),
        message.rack or DEFAULT_RACK,
        next((label.name for label in message.nodeLabels.nodeLabels), ""),
    )


def welcome(value: NodeOrders, keys: NodeKeys) -> pb.RegisterNodeManagerResponseProto:
    return pb.RegisterNodeManagerResponseProto(
        container_token_master_key=pb.MasterKeyProto(key_id=keys.container_key.id, bytes=keys.container_key.secret),
        nm_token_master_key=pb.MasterKeyProto(key_id=keys.node_key.id, bytes=keys.node_key.secret),
        nodeAction=value.action,
        rm_identifier=keys.manager_id,
        diagnostics_message=value.reason or None,
    )


def read_welcome(message: pb.RegisterNodeManagerResponseProto) -> tuple[NodeOrders, NodeKeys]:
    keys = (
        MasterKey(key.key_id, key.bytes) for key in (message.container_token_master_key, message.nm_token_master_key)
    )
    value = NodeOrders(action=basics.NODE_ACTION.read[message.nodeAction], reason=message.diagnostics_message)
    return value, NodeKeys(message.rm_identifier, *keys)


def beat(value: NodeBeat) -> pb.NodeHeartbeatRequestProto:
    status = pb.NodeStatusProto(
        node_id=basics.node_id(value.node),
        response_id=value.response_id,
        containersStatuses=map(containers.status, value.statuses),
        nodeHealthStatus=pb.NodeHealthStatusProto(is_node_healthy=value.healthy, health_report=value.health),
    )
    return pb.NodeHeartbeatRequestProto(node_status=status)


def read_beat(message: pb.NodeHeartbeatRequestProto) -> NodeBeat:
    status = message.node_status
    return NodeBeat(
        basics.read_node_id(status.node_id),
        status.response_id,
        tuple(map(containers.read_status, status.containersStatuses)),
        status.nodeHealthStatus.is_node_healthy,
        status.nodeHealthStatus.health_report,
    )


def orders(value: NodeOrders) -> pb.NodeHeartbeatResponseProto:
    return pb.NodeHeartbeatResponseProto(
        response_id=value.response_id,
        nodeAction=value.action,
        containers_to_cleanup=map(basics.container_id, value.kill),
        applications_to_cleanup=map(basics.application_id, value.ended_applications),
        nextHeartBeatInterval=value.interval_ms,
        diagnostics_message=value.reason or None,
        containers_to_be_removed_from_nm=map(basics.container_id, value.acknowledged),
    )


def read_orders(message: pb.NodeHeartbeatResponseProto) -> NodeOrders:
    return NodeOrders(
        action=basics.NODE_ACTION.read[message.nodeAction],
        response_id=message.response_id,
        kill=tuple(map(basics.read_container_id, message.containers_to_cleanup)),
        acknowledged=tuple(map(basics.read_container_id, message.containers_to_be_removed_from_nm)),
        ended_applications=tuple(map(basics.read_application_id, message.applications_to_cleanup)),
        interval_ms=message.nextHeartBeatInterval if message.nextHeartBeatInterval > 0 else 1000,
        reason=message.diagnostics_message,
    )
