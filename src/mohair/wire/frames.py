"""Frames: a 4-byte length, then protobuf messages that each have a varint length."""

import struct
from collections.abc import Iterator
from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from msgspec import Struct

from mohair.model.errors import ProtocolError, YarnError
from mohair.wire import errors, fields, pb

M = TypeVar("M", bound=Message)

FRAME_LIMIT = 64 << 20
HANDSHAKE_FRAME_LIMIT = 64 << 10

# Call ids that are not calls.
NO_CALL = -1
CONTEXT = -3
PING = -4
SASL = -33

_LENGTH = struct.Struct(">I")
_Reply = pb.RpcResponseHeaderProto
_CALL_ID = fields.integer_tag(_Reply, "callId")
_SUCCESS = _Reply(status=_Reply.SUCCESS).SerializeToString()


class FrameReader:
    """Cuts a stream into frames. `limit` may change between one frame and the next."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.buffer = bytearray()

    def take(self) -> "Frame | None":
        """Remove and return the next frame, if it is whole."""
        buffer = self.buffer
        if len(buffer) < 4:
            return None
        length = _LENGTH.unpack_from(buffer)[0]
        if length > self.limit:
            raise ProtocolError(f"a frame of {length} bytes is over the limit of {self.limit}")
        if len(buffer) < 4 + length:
            return None
        frame = Frame(bytes(buffer[4 : 4 + length]))
        del buffer[: 4 + length]
        return frame

    def frames(self) -> Iterator["Frame"]:
        return iter(self.take, None)


class Frame(Struct, gc=False):
    """The messages of one frame, read in turn."""

    data: bytes
    at: int = 0

    def read(self, kind: type[M]) -> M:
        return parse(kind, self.take())

    def take(self) -> bytes:
        """Return the next message's bytes, unparsed."""
        data, at = self.data, self.at
        length = shift = 0
        while at < len(data) and shift < 35:
            byte = data[at]
            at += 1
            length |= (byte & 0x7F) << shift
            if byte < 0x80:
                self.at = end = at + length
                if end <= len(data):
                    return data[at:end]
                break
            shift += 7
        raise ProtocolError("a frame ends in the middle of a message")


def parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ProtocolError(f"not a valid {kind.__name__}") from error


def parse_short(kind: type[M], data: bytes, limit: int) -> M:
    """Parse a peer's message that will be kept as the key of a cache."""
    if len(data) > limit:
        raise ProtocolError(f"a {kind.__name__} of {len(data)} bytes is over the limit of {limit}")
    return parse(kind, data)


def pack(*messages: Message) -> bytes:
    return join([message.SerializeToString() for message in messages])


def join(messages: list[bytes]) -> bytes:
    """Make a frame of encoded messages."""
    parts, length = [b""], 0
    for data in messages:
        parts += (prefix := fields.VARINTS[len(data)]), data
        length += len(prefix) + len(data)
    parts[0] = length.to_bytes(4)
    return b"".join(parts)


def _read_method(header: bytes) -> tuple[str, str]:
    message = parse_short(pb.RequestHeaderProto, header, 4096)
    return message.declaringClassProtocolName, message.methodName


METHODS = fields.Cache(_read_method, 256)  # A call's protocol and method, by the header that names them.


def request(call_id: int, client_id: bytes, *messages: Message) -> bytes:
    return join([request_header(call_id, client_id), *(message.SerializeToString() for message in messages)])


def request_header(call_id: int, client_id: bytes) -> bytes:
    return pb.RpcRequestHeaderProto(
        rpcKind="RPC_PROTOCOL_BUFFER", rpcOp="RPC_FINAL_PACKET", callId=call_id, clientId=client_id
    ).SerializeToString()


def reply(call_id: int, response: Message) -> bytes:
    return join([reply_header(call_id), response.SerializeToString()])


def reply_header(call_id: int) -> bytes:
    return _CALL_ID + fields.varint(call_id & 0xFFFFFFFF) + _SUCCESS


def refusal(call_id: int, error: YarnError | ProtocolError, fatal: bool = False) -> bytes:
    """Encode an error reply. A fatal one ends the connection, and fails every call on it."""
    java_class, message = errors.to_java(error, fatal)
    header = _Reply(
        callId=call_id & 0xFFFFFFFF,
        status=_Reply.FATAL if fatal else _Reply.ERROR,
        exceptionClassName=java_class,
        errorMsg=message,
        errorDetail=errors.code_of(error, fatal),
    )
    return pack(header)
