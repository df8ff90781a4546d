"""What passes between a node and the manager."""

from mohair.model.records import ContainerState, ContainerStatus, MasterKey
from mohair.model.requests import AskKey
from mohair.model.tracking import DEFAULT_RACK, NodeBeat, NodeHello, NodeKeys, NodeOrders, Resident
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
        nm_version=value.version or None,
        isolation=value.isolation or None,
    )
    residents = {resident.id: resident for resident in value.residents}
    for status in value.statuses:
        resident = residents.get(status.id) or Resident(status.id, status.size)
        message.container_statuses.add(
            container_id=basics.container_id(status.id),
            container_state=basics.CONTAINER_STATE.name[status.state],
            resource=basics.resource(status.size),
            priority=pb.PriorityProto(priority=resident.key.priority),
            diagnostics=errors.printable(status.diagnostics),
            container_exit_status=status.exit_status,
            creation_time=resident.created_ms,
            version=resident.version,
            executionType=resident.key.execution_type,
            allocation_request_id=resident.key.allocation_id,
            allocation_tags=resident.tags,
        )
    return message


def read_hello(message: pb.RegisterNodeManagerRequestProto) -> NodeHello:
    statuses = tuple(map(_read_status, message.container_statuses))
    residents = (
        _read_resident(each)
        for each, status in zip(message.container_statuses, statuses, strict=True)
        if status.state is not ContainerState.COMPLETE
    )
    return NodeHello(
        basics.read_node_id(message.node_id),
        message.http_port,
        basics.read_resource(message.resource),
        statuses,
        tuple(map(basics.read_application_id, message.runningApplications)),
        message.rack or DEFAULT_RACK,
        next((label.name for label in message.nodeLabels.nodeLabels), ""),
        tuple(residents),
        message.nm_version,
        message.isolation,
    )


def _read_status(message: pb.NMContainerStatusProto) -> ContainerStatus:
    return ContainerStatus(
        basics.read_container_id(message.container_id),
        basics.CONTAINER_STATE.read[message.container_state],
        message.container_exit_status,
        message.diagnostics,
        basics.read_resource(message.resource),
    )


def _read_resident(message: pb.NMContainerStatusProto) -> Resident:
    execution_type = basics.EXECUTION_TYPE.read[message.executionType]
    return Resident(
        basics.read_container_id(message.container_id),
        basics.read_resource(message.resource),
        AskKey(message.priority.priority, message.allocation_request_id, execution_type),
        message.creation_time,
        message.version,
        tuple(message.allocation_tags),
    )


def welcome(value: NodeOrders, keys: NodeKeys, expiry_ms: int = 0) -> pb.RegisterNodeManagerResponseProto:
    return pb.RegisterNodeManagerResponseProto(
        container_token_master_key=pb.MasterKeyProto(key_id=keys.container_key.id, bytes=keys.container_key.secret),
        nm_token_master_key=pb.MasterKeyProto(key_id=keys.node_key.id, bytes=keys.node_key.secret),
        nodeAction=value.action,
        rm_identifier=keys.manager_id,
        expiry_ms=expiry_ms or None,
        diagnostics_message=value.reason or None,
    )


def read_welcome(message: pb.RegisterNodeManagerResponseProto) -> tuple[NodeOrders, NodeKeys]:
    container_key, node_key = (
        MasterKey(key.key_id, key.bytes) for key in (message.container_token_master_key, message.nm_token_master_key)
    )
    value = NodeOrders(action=basics.NODE_ACTION.read[message.nodeAction], reason=message.diagnostics_message)
    return value, NodeKeys(message.rm_identifier, container_key, node_key)


def beat(value: NodeBeat, keys: NodeKeys | None = None) -> pb.NodeHeartbeatRequestProto:
    status = pb.NodeStatusProto(
        node_id=basics.node_id(value.node),
        response_id=value.response_id,
        containersStatuses=map(containers.status, value.statuses),
        nodeHealthStatus=pb.NodeHealthStatusProto(
            is_node_healthy=value.healthy,
            health_report=errors.printable(value.health),
            last_health_report_time=value.health_checked_ms,
            is_full=value.full or None,
        ),
        increased_containers=map(containers.container, value.grown),
    )
    message = pb.NodeHeartbeatRequestProto(node_status=status)
    if keys:  # Hadoop's node sends the secrets too, and its manager looks only at the ids.
        message.last_known_container_token_master_key.key_id = keys.container_key.id
        message.last_known_nm_token_master_key.key_id = keys.node_key.id
    return message


def read_beat(message: pb.NodeHeartbeatRequestProto) -> NodeBeat:
    status = message.node_status
    return NodeBeat(
        basics.read_node_id(status.node_id),
        status.response_id,
        tuple(map(containers.read_status, status.containersStatuses)),
        status.nodeHealthStatus.is_node_healthy,
        status.nodeHealthStatus.health_report,
        tuple(map(containers.read_container, status.increased_containers)),
        status.nodeHealthStatus.last_health_report_time,
        status.nodeHealthStatus.is_full,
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
        containers_to_signal=[
            {"container_id": basics.container_id(each), "command": how} for each, how in value.signals
        ],
        containers_to_update=map(containers.container, value.resized),
    )


def read_rolled_keys(message: pb.NodeHeartbeatResponseProto, held: NodeKeys) -> NodeKeys:
    container_key, node_key = message.container_token_master_key, message.nm_token_master_key
    if not container_key.bytes and not node_key.bytes:
        return held
    return NodeKeys(
        held.manager_id,
        MasterKey(container_key.key_id, container_key.bytes) if container_key.bytes else held.container_key,
        MasterKey(node_key.key_id, node_key.bytes) if node_key.bytes else held.node_key,
    ).after(held)


def read_orders(message: pb.NodeHeartbeatResponseProto) -> NodeOrders:
    return NodeOrders(
        action=basics.NODE_ACTION.read[message.nodeAction],
        response_id=message.response_id,
        kill=tuple(map(basics.read_container_id, message.containers_to_cleanup)),
        acknowledged=tuple(map(basics.read_container_id, message.containers_to_be_removed_from_nm)),
        ended_applications=tuple(map(basics.read_application_id, message.applications_to_cleanup)),
        signals=tuple(
            (basics.read_container_id(each.container_id), containers.SIGNAL.read[each.command])
            for each in message.containers_to_signal
        ),
        resized=tuple(map(containers.read_container, message.containers_to_update)),
        interval_ms=message.nextHeartBeatInterval if message.nextHeartBeatInterval > 0 else 1000,
        reason=message.diagnostics_message,
    )
