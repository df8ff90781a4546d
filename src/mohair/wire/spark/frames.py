"""Spark's frames: an 8-byte length that counts itself, a byte for the kind, and big-endian fields."""

import re
import struct
from enum import IntEnum

from msgspec import Struct

from mohair.model.errors import ProtocolError

FRAME_LIMIT = 4 << 20  # Enough to ask for a block of each of 250,000 maps at once.
LOGIN_FRAME_LIMIT = 8 << 10
LENGTH_BYTES = 8

_MAX_TEXTS = 100_000
_MAX_REASON = 2000


class _Kind(IntEnum):
    CHUNK_REQUEST = 0
    CHUNK = 1
    CHUNK_FAILURE = 2
    CALL = 3
    REPLY = 4
    CALL_FAILURE = 5
    STREAM_REQUEST = 6
    STREAM = 7
    STREAM_FAILURE = 8
    ONE_WAY = 9
    UPLOAD = 10
    MERGED_META_REQUEST = 11


class Fields:
    """Reads a message's fields in turn."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def skip(self, length: int) -> int:
        """Pass over some bytes, and return where they begin."""
        if not 0 <= length <= len(self.data) - self.at:
            raise ProtocolError("a message ends in the middle of a field")
        self.at += length
        return self.at - length

    def number(self, width: int = 4) -> int:
        return int.from_bytes(self.data[self.skip(width) : self.at], signed=True)

    def sized(self) -> bytes:
        return self.data[self.skip(self.number()) : self.at]

    def text(self) -> str:
        return self.sized().decode(errors="replace")

    def count(self) -> int:
        """Read the length of a list of texts."""
        if not 0 <= (count := self.number()) <= _MAX_TEXTS:
            raise ProtocolError(f"a list of {count} names is over the limit of {_MAX_TEXTS}")
        return count

    def texts(self) -> tuple[str, ...]:
        return tuple(self.text() for _ in range(self.count()))


def sized(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def framed(data: bytes, following: int = 0) -> bytes:
    """Put a length before some data. It may count bytes that are yet to be sent."""
    return (LENGTH_BYTES + len(data) + following).to_bytes(LENGTH_BYTES) + data


def take_frame(buffer: bytearray, limit: int) -> bytes | None:
    """Remove and return what the first frame holds, if it is whole."""
    if len(buffer) < LENGTH_BYTES:
        return None
    if not LENGTH_BYTES < (length := int.from_bytes(buffer[:LENGTH_BYTES])) <= limit:
        raise ProtocolError(f"a frame of {length} bytes is empty, or over the limit of {limit}")
    if len(buffer) < length:
        return None
    frame = bytes(buffer[LENGTH_BYTES:length])
    del buffer[:length]
    return frame


class Call(Struct, frozen=True):
    """A request that carries one of `login`'s or `blocks`' messages. Those of push-based shuffle have no `body`."""

    id: int
    body: bytes | None

    def reply(self, body: bytes) -> bytes:
        return framed(struct.pack(">Bq", _Kind.REPLY, self.id) + sized(body))

    def refusal(self, why: str) -> bytes:
        return framed(struct.pack(">Bq", _Kind.CALL_FAILURE, self.id) + _reason(why))


class ChunkRequest(Struct, frozen=True):
    """A request for one block of an opened stream. One that the executor will put on its disk has a `name`."""

    stream: int
    index: int
    name: bytes = b""

    def header(self, length: int) -> bytes:
        """Encode what precedes the block's bytes."""
        if self.name:
            return framed(bytes([_Kind.STREAM]) + sized(self.name) + length.to_bytes(8))
        return framed(struct.pack(">Bqi", _Kind.CHUNK, self.stream, self.index), length)

    def refusal(self, why: str) -> bytes:
        if self.name:
            return framed(bytes([_Kind.STREAM_FAILURE]) + sized(self.name) + _reason(why))
        return framed(struct.pack(">Bqi", _Kind.CHUNK_FAILURE, self.stream, self.index) + _reason(why))


class RequestReader:
    """Cuts a stream into requests. `limit` may change between one and the next."""

    def __init__(self) -> None:
        self.limit = LOGIN_FRAME_LIMIT
        self.buffer = bytearray()
        self._unwanted = 0  # What is still to come of a pushed block, which follows its frame.

    def take(self) -> Call | ChunkRequest | None:
        """Remove and return the next request that expects an answer, if it is whole."""
        while True:
            dropped = min(self._unwanted, len(self.buffer))
            del self.buffer[:dropped]
            self._unwanted -= dropped
            if not (frame := take_frame(self.buffer, self.limit)):
                return None
            if frame[0] != _Kind.ONE_WAY:
                return self._read(frame[0], Fields(frame, 1))

    def _read(self, kind: int, fields: Fields) -> Call | ChunkRequest:
        match kind:
            case _Kind.CHUNK_REQUEST:
                return ChunkRequest(fields.number(8), fields.number())
            case _Kind.STREAM_REQUEST if name := re.fullmatch(rb"(\d{1,18})_(\d{1,9})", fields.sized()):
                return ChunkRequest(int(name[1]), int(name[2]), name[0])
            case _Kind.CALL:
                return Call(fields.number(8), fields.sized())
            case _Kind.MERGED_META_REQUEST:
                return Call(fields.number(8), None)
            case _Kind.UPLOAD:
                call, _, self._unwanted = Call(fields.number(8), None), fields.sized(), max(fields.number(8), 0)
                return call
        raise ProtocolError(f"a frame of kind {kind} is no request to a shuffle service")


def _reason(why: str) -> bytes:
    return sized(why[:_MAX_REASON].encode(errors="replace"))
