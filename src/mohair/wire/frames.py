"""Frames: a 4-byte length, then protobuf messages that each have a varint length."""

from collections.abc import Iterator
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from mohair.model.errors import ProtocolError, YarnError
from mohair.wire import errors, pb

M = TypeVar("M", bound=Message)

FRAME_LIMIT = 64 << 20
HANDSHAKE_FRAME_LIMIT = 64 << 10

# Call ids that are not calls.
NO_CALL = -1
CONTEXT = -3
PING = -4
SASL = -33

_Reply = pb.RpcResponseHeaderProto


class FrameReader:
    """Cuts a stream into frames. `limit` may change between one frame and the next."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.buffer = bytearray()

    def frames(self) -> Iterator["Frame"]:
        buffer = self.buffer
        while len(buffer) >= 4:
            length = int.from_bytes(buffer[:4])
            if length > self.limit:
                raise ProtocolError(f"a frame of {length} bytes is over the limit of {self.limit}")
            if len(buffer) < 4 + length:
                return
            frame = Frame(bytes(buffer[4 : 4 + length]))
            del buffer[: 4 + length]
            yield frame


class Frame:
    """The messages of one frame, read in turn."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def read(self, kind: type[M]) -> M:
        data, at = self._data, self._at
        length = 0
        for shift in range(0, 35, 7):
            if at >= len(data):
                break
            byte = data[at]
            at += 1
            length |= (byte & 0x7F) << shift
            if byte < 0x80:
                if at + length > len(data):
                    break
                self._at = at + length
                return parse(kind, data[at : self._at])
        raise ProtocolError(f"a frame ends in the middle of its {kind.__name__}")


def parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ProtocolError(f"not a valid {kind.__name__}") from error


def pack(*messages: Message) -> bytes:
    body = bytearray()
    for message in messages:
        data = message.SerializeToString()
        length = len(data)
        while length >= 0x80:
            body.append(length & 0x7F | 0x80)
            length >>= 7
        body.append(length)
        body += data
    return len(body).to_bytes(4) + body


def request(call_id: int, client_id: bytes, *messages: Message) -> bytes:
    header = pb.RpcRequestHeaderProto(
        rpcKind="RPC_PROTOCOL_BUFFER", rpcOp="RPC_FINAL_PACKET", callId=call_id, clientId=client_id
    )
    return pack(header, *messages)


def reply(call_id: int, response: Message) -> bytes:
    return pack(_Reply(callId=call_id & 0xFFFFFFFF, status=_Reply.SUCCESS), response)


def refusal(call_id: int, error: YarnError | ProtocolError, fatal: bool = False) -> bytes:
    """A fatal refusal ends the connection, and fails every call on it."""
    java_class, message = errors.to_java(error, fatal)
    header = _Reply(
        callId=call_id & 0xFFFFFFFF,
        status=_Reply.FATAL if fatal else _Reply.ERROR,
        exceptionClassName=java_class,
        errorMsg=message,
        errorDetail=errors.code_of(error, fatal),
    )
    return pack(header)
