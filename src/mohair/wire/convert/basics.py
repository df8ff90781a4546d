"""Conversions of ids, enums, resources and tokens."""

import functools
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Generic, TypeVar

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from mohair.model.errors import InvalidResourceRequestError, ProtocolError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.records import ApplicationState, AttemptState, ContainerState, FinalStatus, NodeState, Token
from mohair.model.requests import ExecutionType, FileKind, Visibility
from mohair.model.resources import Resource
from mohair.model.tracking import NodeAction
from mohair.model.units import RESOURCE_UNITS
from mohair.wire import fields, frames, pb

E = TypeVar("E", bound=StrEnum)

_STANDARD_UNITS = {"memory-mb": "Mi", "vcores": ""}
# How many attempts and nodes may be in use at once before their encodings are made again.
CACHED_ATTEMPTS, CACHED_NODES = 8192, 32_768

_ATTEMPT = fields.header_for(pb.ContainerIdProto, "app_attempt_id")
_NUMBER = fields.integer_tag(pb.ContainerIdProto, "id")
_IDENTIFIER = fields.header_for(pb.TokenProto, "identifier")
_PASSWORD = fields.header_for(pb.TokenProto, "password")


class Names(Generic[E]):
    """Maps one of our enums to its counterpart on the wire, where the same names have a prefix."""

    def __init__(self, ours: type[E], theirs: object, prefix: str = "") -> None:
        assert isinstance(theirs, EnumTypeWrapper)
        self.name = {member: prefix + member for member in ours}
        self.number: dict[E, Any] = {member: theirs.Value(name) for member, name in self.name.items()}
        self.read: dict[int, E] = {number: member for member, number in self.number.items()}


APPLICATION_STATE = Names(ApplicationState, pb.YarnApplicationStateProto)
FINAL_STATUS = Names(FinalStatus, pb.FinalApplicationStatusProto, "APP_")
ATTEMPT_STATE = Names(AttemptState, pb.YarnApplicationAttemptStateProto, "APP_ATTEMPT_")
CONTAINER_STATE = Names(ContainerState, pb.ContainerStateProto, "C_")
NODE_STATE = Names(NodeState, pb.NodeStateProto, "NS_")
NODE_ACTION = Names(NodeAction, pb.NodeActionProto)
EXECUTION_TYPE = Names(ExecutionType, pb.ExecutionTypeProto)
FILE_KIND = Names(FileKind, pb.LocalResourceTypeProto)
VISIBILITY = Names(Visibility, pb.LocalResourceVisibilityProto)


def application_id(value: ApplicationId) -> pb.ApplicationIdProto:
    put_application_id(message := pb.ApplicationIdProto(), value)
    return message


def put_application_id(message: pb.ApplicationIdProto, value: ApplicationId) -> None:
    message.id, message.cluster_timestamp = value.number, value.cluster_timestamp


def read_application_id(message: pb.ApplicationIdProto) -> ApplicationId:
    return ApplicationId(message.cluster_timestamp, message.id)


def attempt_id(value: AttemptId) -> pb.ApplicationAttemptIdProto:
    put_attempt_id(message := pb.ApplicationAttemptIdProto(), value)
    return message


def put_attempt_id(message: pb.ApplicationAttemptIdProto, value: AttemptId) -> None:
    message.attemptId = value.number
    application = message.application_id
    application.id, application.cluster_timestamp = value.application.number, value.application.cluster_timestamp


def read_attempt_id(message: pb.ApplicationAttemptIdProto) -> AttemptId:
    return AttemptId(read_application_id(message.application_id), message.attemptId)


@functools.lru_cache(CACHED_ATTEMPTS)
def decode_attempt_id(data: bytes) -> AttemptId:
    return read_attempt_id(_parse_short(pb.ApplicationAttemptIdProto, data, 256))


def container_id(value: ContainerId) -> pb.ContainerIdProto:
    return pb.ContainerIdProto.FromString(encode_container_id(value))


def put_container_id(message: pb.ContainerIdProto, value: ContainerId) -> None:
    message.MergeFromString(encode_container_id(value))


def encode_container_id(value: ContainerId) -> bytes:
    return _before_number(value.attempt) + fields.varint(value.number)


@functools.lru_cache(CACHED_ATTEMPTS)
def _before_number(attempt: AttemptId) -> bytes:
    encoded = attempt_id(attempt).SerializeToString()
    return _ATTEMPT(len(encoded)) + encoded + _NUMBER


def read_container_id(message: pb.ContainerIdProto) -> ContainerId:
    return ContainerId(decode_attempt_id(message.app_attempt_id), message.id)


def decode_container_id(data: bytes) -> ContainerId:
    return read_container_id(frames.parse(pb.ContainerIdProto, data))


def node_id(value: NodeId) -> pb.NodeIdProto:
    put_node_id(message := pb.NodeIdProto(), value)
    return message


def put_node_id(message: pb.NodeIdProto, value: NodeId) -> None:
    message.host, message.port = value.host, value.port


def read_node_id(message: pb.NodeIdProto) -> NodeId:
    return NodeId(message.host, message.port)


def resource(value: Resource) -> pb.ResourceProto:
    put_resource(message := pb.ResourceProto(), value)
    return message


def put_resource(message: pb.ResourceProto, value: Resource) -> None:
    message.memory, message.virtual_cores = value.memory_mib, value.vcores
    for name, amount in value.named:
        message.resource_value_map.add(key=name, value=amount)


def read_resource(message: pb.ResourceProto, units: Mapping[str, str] | None = None) -> Resource:
    """Read a resource. Amounts of named resources are converted to the cluster's `units`, if those are given."""
    if not message.resource_value_map:
        return Resource(message.memory, message.virtual_cores)
    entries = [each for each in message.resource_value_map if each.value and each.key not in _STANDARD_UNITS]
    named = {entry.key: _amount(entry, units.get(entry.key) if units else None) for entry in entries}
    return Resource(message.memory, message.virtual_cores, tuple(sorted(pair for pair in named.items() if pair[1])))


@functools.lru_cache(1024)
def decode_resource(data: bytes) -> Resource:
    return read_resource(_parse_short(pb.ResourceProto, data, 16 << 10))


def _parse_short(kind: type[frames.M], data: bytes, limit: int) -> frames.M:
    """Parse a peer's message that will be kept as the key of a cache."""
    if len(data) > limit:
        raise ProtocolError(f"a {kind.__name__} of {len(data)} bytes is over the limit of {limit}")
    return frames.parse(kind, data)


def _amount(entry: pb.ResourceInformationProto, unit: str | None) -> int:
    """An entry's amount in `unit`, rounded down as on Hadoop."""
    if unit is None or not entry.HasField("units"):
        return entry.value
    if entry.units not in RESOURCE_UNITS:
        raise InvalidResourceRequestError(f"Invalid resource request! {entry.units[:20]!r} is not a unit")
    return entry.value * RESOURCE_UNITS[entry.units] // RESOURCE_UNITS[unit]


def resource_types(named: dict[str, str]) -> list[pb.ResourceTypeInfoProto]:
    units = _STANDARD_UNITS | named
    return [pb.ResourceTypeInfoProto(name=name, units=unit, type="COUNTABLE") for name, unit in units.items()]


def token(value: Token) -> pb.TokenProto:
    return pb.TokenProto.FromString(encode_token(value))


def put_token(message: pb.TokenProto, value: Token) -> None:
    message.MergeFromString(encode_token(value))


def encode_token(value: Token) -> bytes:
    identifier, password, rest = value.identifier, value.password, _kind_and_service(value.kind, value.service)
    return b"".join((_IDENTIFIER(len(identifier)), identifier, _PASSWORD(len(password)), password, rest))


@functools.lru_cache(2 * CACHED_NODES)
def _kind_and_service(kind: str, service: str) -> bytes:
    return pb.TokenProto(kind=kind, service=service).SerializeToString()


def read_token(message: pb.TokenProto) -> Token:
    return Token(message.identifier, message.password, message.kind, message.service)
