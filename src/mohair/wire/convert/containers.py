"""Conversions of containers, their statuses, and the failure of one container in a call about many."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat

from mohair.model.errors import AccessDeniedError, ContainerNotFoundError, InvalidTokenError, YarnError
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import Container, ContainerState, ContainerStatus, Signal, Token
from mohair.model.requests import AskKey, ExecutionType
from mohair.model.resources import Resource
from mohair.model.tracking import RunningContainer
from mohair.wire import errors, fields, frames, pb
from mohair.wire.convert import basics

SIGNAL = basics.Names(Signal, pb.SignalContainerCommandProto)

_ID = fields.headers(pb.ContainerProto, "id")
_TOKEN = fields.headers(pb.ContainerProto, "container_token")
_STATUS_ID = fields.headers(pb.ContainerStatusProto, "container_id")
_NODE_TOKEN = fields.headers(pb.NMTokenProto, "token")
_STATES, _EXECUTION_TYPES = basics.CONTAINER_STATE.read, basics.EXECUTION_TYPE.read


_PLACES = fields.Cache[tuple[NodeId, str], bytes](
    lambda key: pb.ContainerProto(nodeId=basics.node_id(key[0]), node_http_address=key[1]).SerializeToString(),
    basics.CACHED_NODES,
)
_TOKEN_NODES = fields.Cache[NodeId, bytes](
    lambda node: pb.NMTokenProto(nodeId=basics.node_id(node)).SerializeToString(), basics.CACHED_NODES
)


def container(value: Container) -> pb.ContainerProto:
    return pb.ContainerProto.FromString(*encode_containers([value], [value.token] if value.token else []))


def encode_containers(values: Sequence[Container], tokens: Iterable[Token]) -> list[bytes]:
    """Encode containers, each with the token at its position if there is one."""
    ids, encoded, alike = basics.encode_container_ids([each.id for each in values]), [], None
    for value, named, signed in zip(values, ids, chain(basics.encode_tokens(tokens), repeat(b"")), strict=False):
        if (shared := (value.size, value.key, value.version, value.tags)) != alike:
            alike, (before, after) = shared, _around_token(*shared)
        place = _PLACES[value.node, value.http_address]
        encoded.append(b"".join((_ID[len(named)], named, place, before, signed and _TOKEN[len(signed)], signed, after)))
    return encoded


def _around_token(size: Resource, key: AskKey, version: int, tags: tuple[str, ...]) -> tuple[bytes, bytes]:
    """The fields that the containers of one ask share: those that come before the token, and those after."""
    before, after = pb.ContainerProto(), pb.ContainerProto(version=version, allocation_tags=tags, gang=key.gang or None)
    basics.put_resource(before.resource, size)
    before.priority.priority, after.allocation_request_id = key.priority, key.allocation_id
    after.execution_type = basics.EXECUTION_TYPE.number[key.execution_type]
    return before.SerializeToString(), after.SerializeToString()


def decode_container(data: bytes) -> Container:
    return read_container(frames.parse(pb.ContainerProto, data))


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


def encode_node_tokens(nodes: Iterable[NodeId], tokens: Iterable[Token]) -> list[bytes]:
    pairs = zip(nodes, basics.encode_tokens(tokens), strict=True)
    return [_TOKEN_NODES[node] + _NODE_TOKEN[len(signed)] + signed for node, signed in pairs]


def decode_node_token(data: bytes) -> tuple[NodeId, Token]:
    message = frames.parse(pb.NMTokenProto, data)
    return basics.read_node_id(message.nodeId), basics.read_token(message.token)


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
    return pb.ContainerStatusProto.FromString(*encode_statuses([value]))


def encode_statuses(values: Sequence[ContainerStatus]) -> list[bytes]:
    encoded, alike = [], None
    for value, named in zip(values, basics.encode_container_ids([each.id for each in values]), strict=True):
        if (shared := (value.state, value.exit_status, value.diagnostics, value.size, value.execution_type)) != alike:
            alike, rest = shared, _after_id(*shared)
        encoded.append(_STATUS_ID[len(named)] + named + rest)
    return encoded


@functools.lru_cache(64)
def _after_id(
    state: ContainerState, exit_status: int, diagnostics: str, size: Resource, execution_type: ExecutionType
) -> bytes:
    message = pb.ContainerStatusProto(exit_status=exit_status, diagnostics=errors.printable(diagnostics))
    message.state, message.capability = basics.CONTAINER_STATE.number[state], basics.resource(size).SerializeToString()
    if execution_type is not ExecutionType.GUARANTEED:
        message.executionType = basics.EXECUTION_TYPE.number[execution_type]
    return message.SerializeToString()


def decode_status(data: bytes) -> ContainerStatus:
    return read_status(frames.parse(pb.ContainerStatusProto, data))


def read_status(message: pb.ContainerStatusProto) -> ContainerStatus:
    said = message.diagnostics  # The field's default is N/A.
    return ContainerStatus(
        basics.read_container_id(message.container_id),
        _STATES[message.state],
        message.exit_status,
        said if said != "N/A" or message.HasField("diagnostics") else "",
        basics.DECODED_RESOURCES[message.capability],
        _EXECUTION_TYPES[message.executionType],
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
