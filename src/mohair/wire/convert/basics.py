"""Conversions of ids, enums, resources and tokens."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, Generic, TypeVar

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from mohair.model.errors import InvalidResourceRequestError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.records import ApplicationState, AttemptState, ContainerState, FinalStatus, NodeState, Token
from mohair.model.requests import ExecutionType, FileKind, Visibility
from mohair.model.resources import Resource
from mohair.model.tracking import NodeAction
from mohair.model.units import RESOURCE_UNITS
from mohair.wire import fields, frames, pb
from mohair.wire.fields import VARINTS

E = TypeVar("E", bound=StrEnum)

_STANDARD_UNITS = {"memory-mb": "Mi", "vcores": ""}
# How many attempts and nodes may be in use at once before their encodings are made again.
CACHED_ATTEMPTS, CACHED_NODES = 8192, 32_768

_ATTEMPT = fields.headers(pb.ContainerIdProto, "app_attempt_id")
_NUMBER = fields.integer_tag(pb.ContainerIdProto, "id")
_IDENTIFIER = fields.headers(pb.TokenProto, "identifier")
_PASSWORD = fields.headers(pb.TokenProto, "password")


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


def _before_number(attempt: AttemptId) -> bytes:
    encoded = attempt_id(attempt).SerializeToString()
    _ATTEMPTS.put(encoded, attempt)  # Ids that come back then share this object, and compare equal at once.
    return _ATTEMPT[len(encoded)] + encoded + _NUMBER


def _decode_attempt_id(data: bytes) -> AttemptId:
    return read_attempt_id(frames.parse_short(pb.ApplicationAttemptIdProto, data, 256))


_BEFORE_NUMBER = fields.Cache(_before_number, CACHED_ATTEMPTS)
_ATTEMPTS = fields.Cache(_decode_attempt_id, CACHED_ATTEMPTS)


def container_id(value: ContainerId) -> pb.ContainerIdProto:
    return pb.ContainerIdProto.FromString(*encode_container_ids([value]))


def put_container_id(message: pb.ContainerIdProto, value: ContainerId) -> None:
    message.MergeFromString(*encode_container_ids([value]))


def encode_container_ids(values: Iterable[ContainerId]) -> list[bytes]:
    return [_BEFORE_NUMBER[each.attempt] + VARINTS[each.number] for each in values]


def read_container_id(message: pb.ContainerIdProto) -> ContainerId:
    return ContainerId(_ATTEMPTS[message.app_attempt_id], message.id)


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


DECODED_RESOURCES = fields.Cache[bytes, Resource](
    lambda data: read_resource(frames.parse_short(pb.ResourceProto, data, 16 << 10)), 1024
)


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
    return pb.TokenProto.FromString(*encode_tokens([value]))


def put_token(message: pb.TokenProto, value: Token) -> None:
    message.MergeFromString(*encode_tokens([value]))


def encode_tokens(values: Iterable[Token]) -> list[bytes]:
    return [
        b"".join(
            (
                _IDENTIFIER[len(each.identifier)],
                each.identifier,
                _PASSWORD[len(each.password)],
                each.password,
                _KIND_AND_SERVICE[each.kind, each.service],
            )
        )
        for each in values
    ]


_KIND_AND_SERVICE = fields.Cache[tuple[str, str], bytes](
    lambda key: pb.TokenProto(kind=key[0], service=key[1]).SerializeToString(), 2 * CACHED_NODES
)


def read_token(message: pb.TokenProto) -> Token:
    return Token(message.identifier, message.password, message.kind, message.service)
