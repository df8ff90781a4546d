"""Conversions of containers, their statuses, and the failure of one container in a call about many."""

from collections.abc import Iterable, Mapping

from mohair.model.errors import AccessDeniedError, ContainerNotFoundError, InvalidTokenError, YarnError
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import Container, ContainerState, ContainerStatus, Signal, Token
from mohair.model.requests import AskKey, ExecutionType
from mohair.model.tracking import RunningContainer
from mohair.wire import errors, pb
from mohair.wire.convert import basics

SIGNAL = basics.Names(Signal, pb.SignalContainerCommandProto)
_GUARANTEED = ExecutionType.GUARANTEED


def container(value: Container) -> pb.ContainerProto:
    put_container(message := pb.ContainerProto(), value, value.token)
    return message


def put_container(message: pb.ContainerProto, value: Container, token: Token | None) -> None:
    key = value.key
    basics.put_container_id(message.id, value.id)
    basics.put_node_id(message.nodeId, value.node)
    basics.put_resource(message.resource, value.size)
    message.node_http_address, message.version = value.http_address, value.version
    message.priority.priority, message.allocation_request_id = key.priority, key.allocation_id
    message.execution_type = basics.EXECUTION_TYPE.number[key.execution_type]
    if token:
        basics.put_token(message.container_token, token)
    if key.gang:
        message.gang = key.gang
    if value.tags:
        message.allocation_tags.extend(value.tags)


def read_container(message: pb.ContainerProto) -> Container:
    execution_type = basics.EXECUTION_TYPE.read[message.execution_type]
    return Container(
        id=basics.read_container_id(message.id),
        node=basics.read_node_id(message.nodeId),
        size=basics.read_resource(message.resource),
        key=AskKey(message.priority.priority, message.allocation_request_id, execution_type, message.gang),
        version=message.version,
        http_address=message.node_http_address,
        token=basics.read_token(message.container_token) if message.HasField("container_token") else None,
        tags=tuple(message.allocation_tags),
    )


def read_running(token: Token) -> RunningContainer:
    """Read a running container from its token, which must have been verified."""
    claims = pb.ContainerTokenIdentifierProto.FromString(token.identifier)
    return _read_running(claims, claims.containerId, claims.creationTime)


def _read_running(
    message: pb.ContainerTokenIdentifierProto | pb.NMContainerStatusProto, named: pb.ContainerIdProto, created_ms: int
) -> RunningContainer:
    execution_type = basics.EXECUTION_TYPE.read[message.executionType]
    key = AskKey(message.priority.priority, message.allocation_request_id, execution_type)
    size, tags = basics.read_resource(message.resource), tuple(message.allocation_tags)
    return RunningContainer(basics.read_container_id(named), size, key, created_ms, message.version, tags)


def put_listed(message: pb.NMContainerStatusProto, value: ContainerStatus, running: RunningContainer | None) -> None:
    """Write a container as its node's registration lists it."""
    running = running or RunningContainer(value.id, value.size, AskKey(execution_type=value.execution_type))
    basics.put_container_id(message.container_id, value.id)
    basics.put_resource(message.resource, value.size)
    message.container_state = basics.CONTAINER_STATE.number[value.state]
    message.container_exit_status, message.diagnostics = value.exit_status, errors.printable(value.diagnostics)
    message.creation_time, message.version = running.created_ms, running.version
    message.priority.priority, message.allocation_request_id = running.key.priority, running.key.allocation_id
    message.executionType = basics.EXECUTION_TYPE.number[running.key.execution_type]
    message.allocation_tags.extend(running.tags)


def read_listed_status(message: pb.NMContainerStatusProto) -> ContainerStatus:
    return ContainerStatus(
        basics.read_container_id(message.container_id),
        basics.CONTAINER_STATE.read[message.container_state],
        message.container_exit_status,
        message.diagnostics,
        basics.read_resource(message.resource),
        basics.EXECUTION_TYPE.read[message.executionType],
    )


def read_listed_running(messages: Iterable[pb.NMContainerStatusProto]) -> tuple[RunningContainer, ...]:
    complete = basics.CONTAINER_STATE.number[ContainerState.COMPLETE]
    running = (each for each in messages if each.container_state != complete)
    return tuple(_read_running(each, each.container_id, each.creation_time) for each in running)


def status(value: ContainerStatus) -> pb.ContainerStatusProto:
    put_status(message := pb.ContainerStatusProto(), value)
    return message


def put_status(message: pb.ContainerStatusProto, value: ContainerStatus) -> None:
    basics.put_container_id(message.container_id, value.id)
    basics.put_resource(message.capability, value.size)
    message.state, message.exit_status = basics.CONTAINER_STATE.number[value.state], value.exit_status
    message.diagnostics = errors.printable(value.diagnostics) if value.diagnostics else ""
    if value.execution_type is not _GUARANTEED:
        message.executionType = basics.EXECUTION_TYPE.number[value.execution_type]


def read_status(message: pb.ContainerStatusProto) -> ContainerStatus:
    said = message.diagnostics  # The field's default is N/A.
    return ContainerStatus(
        basics.read_container_id(message.container_id),
        basics.CONTAINER_STATE.read[message.state],
        message.exit_status,
        said if said != "N/A" or message.HasField("diagnostics") else "",
        basics.read_resource(message.capability),
        basics.EXECUTION_TYPE.read[message.executionType],
    )


def signal_request(container_id: ContainerId, signal: Signal) -> pb.SignalContainerRequestProto:
    return pb.SignalContainerRequestProto(container_id=basics.container_id(container_id), command=signal)


def failure(container_id: ContainerId, error: YarnError) -> pb.ContainerExceptionMapProto:
    # Hadoop's node has no classes for these, and its clients expect none.
    plain = isinstance(error, AccessDeniedError | ContainerNotFoundError | InvalidTokenError)
    java_class = errors.java_class_of(YarnError() if plain else error)
    exception = pb.SerializedExceptionProto(message=errors.printable(str(error)), trace="", class_name=java_class)
    return pb.ContainerExceptionMapProto(container_id=basics.container_id(container_id), exception=exception)


def read_failure(message: pb.ContainerExceptionMapProto) -> YarnError:
    return errors.from_java(message.exception.class_name, message.exception.message)


def held(value: Mapping[ContainerId, NodeId]) -> pb.HeldContainers:
    return pb.HeldContainers(ids=map(basics.container_id, value), nodes=map(basics.node_id, value.values()))


def read_held(message: pb.HeldContainers) -> dict[ContainerId, NodeId]:
    ids, nodes = map(basics.read_container_id, message.ids), map(basics.read_node_id, message.nodes)
    return dict(zip(ids, nodes, strict=False))
