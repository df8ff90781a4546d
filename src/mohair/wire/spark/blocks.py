"""The calls about blocks, and the files in which an executor keeps those."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum

from msgspec import Struct

from mohair.model.errors import ProtocolError
from mohair.wire.spark.frames import Fields, sized

# An index file has the offset of each reduce's block and then the data file's length. A checksum file is alike.
NUMBER_BYTES = 8

_SHUFFLE_BLOCK = re.compile(r"shuffle_(\d{1,10})_(\d{1,19})_(\d{1,10})(?:_(\d{1,10}))?", re.ASCII)
_RDD_BLOCK = re.compile(r"rdd_\d{1,10}_\d{1,10}", re.ASCII)
_FILE_NAME = re.compile(r"\w[\w.-]{0,200}", re.ASCII)


class _Kind(IntEnum):
    OPEN = 0
    REGISTER = 2
    STREAM_HANDLE = 3
    REMOVE = 7
    REMOVED = 8
    FETCH = 9
    GET_DIRECTORIES = 10
    DIRECTORIES = 11
    FINALIZE_MERGE = 13
    FETCH_MERGED = 15
    DIAGNOSE = 16
    CAUSE = 17


class Cause(IntEnum):
    """Why a block that was fetched is corrupt."""

    DISK = 0
    NETWORK = 1
    UNKNOWN = 2
    CHECKSUMS_AGREE = 3
    UNSUPPORTED_ALGORITHM = 4


class ShuffleBlock(Struct, frozen=True):
    """A map's output for the reduces from `first` up to `end`."""

    shuffle: int
    map: int
    first: int
    end: int

    def __str__(self) -> str:
        return f"shuffle_{self.shuffle}_{self.map}_{self.first}"

    def file(self, extension: str) -> str:
        return f"shuffle_{self.shuffle}_{self.map}_0.{extension}"


Block = ShuffleBlock | str  # A partition of a cached RDD is the whole of the file with its name.


class Executor(Struct, frozen=True):
    """Where an executor keeps its blocks: in `directories` with this many `subdirectories` each. Nodes store it."""

    directories: tuple[str, ...]
    subdirectories: int

    def place_of(self, name: str) -> tuple[int, str]:
        """Return the index of a file's directory, and its subdirectory. Both follow from Java's hash of its name."""
        code = 0
        for byte in name.encode():
            code = (code * 31 + byte) & 0xFFFFFFFF
        rest, index = divmod(min(code, (1 << 32) - code) & 0x7FFFFFFF, len(self.directories))
        return index, f"{rest % self.subdirectories:02x}"


class Register(Struct, frozen=True):
    application: str
    executor: str
    layout: Executor


class Open(Struct, frozen=True):
    """A call for a stream of `count` blocks. They are read from the message as they are needed, to save memory."""

    application: str
    executor: str
    count: int
    blocks: Iterator[Block]


class Remove(Struct, frozen=True):
    application: str
    executor: str
    files: tuple[str, ...]


class GetDirectories(Struct, frozen=True):
    application: str
    executors: tuple[str, ...]


class Diagnose(Struct, frozen=True):
    """A call to say why a block is corrupt. `checksum` is of what the reader got."""

    application: str
    executor: str
    block: ShuffleBlock
    checksum: int
    algorithm: str


BlockCall = Register | Open | Remove | GetDirectories | Diagnose


def read_call(body: bytes | None) -> BlockCall:
    if body is None or (kind := (fields := Fields(body)).number(1)) in (_Kind.FINALIZE_MERGE, _Kind.FETCH_MERGED):
        raise ProtocolError("Mohair's shuffle service does not merge pushed blocks; unset spark.shuffle.push.enabled")
    match kind:
        case _Kind.REGISTER:
            call = Register(fields.text(), fields.text(), Executor(fields.texts(), fields.number()))
            if not call.layout.directories or call.layout.subdirectories < 1:
                raise ProtocolError("an executor needs a directory and a subdirectory")
            return call
        case _Kind.OPEN | _Kind.FETCH:
            application, executor = fields.text(), fields.text()
            read = _named_blocks if kind == _Kind.OPEN else _numbered_blocks
            count = sum(1 for _ in read(Fields(body, fields.at)))
            return Open(application, executor, count, read(fields))
        case _Kind.REMOVE:
            return Remove(fields.text(), fields.text(), tuple(filter(_FILE_NAME.fullmatch, fields.texts())))
        case _Kind.GET_DIRECTORIES:
            return GetDirectories(fields.text(), tuple(dict.fromkeys(fields.texts())))
        case _Kind.DIAGNOSE:
            application, executor = fields.text(), fields.text()
            block = _block(fields.number(), fields.number(8), fields.number())
            return Diagnose(application, executor, block, fields.number(8), fields.text())
    raise ProtocolError(f"Mohair's shuffle service has no call of kind {kind}")


def stream_handle(stream: int, count: int) -> bytes:
    return struct.pack(">Bqi", _Kind.STREAM_HANDLE, stream, count)


def removed(count: int) -> bytes:
    return struct.pack(">Bi", _Kind.REMOVED, count)


def cause(value: Cause) -> bytes:
    return bytes([_Kind.CAUSE, value])


def directories(executors: Mapping[str, Executor]) -> bytes:
    counts = struct.pack(f">{len(executors) + 1}i", len(executors), *(len(e.directories) for e in executors.values()))
    every = [path for executor in executors.values() for path in executor.directories]
    return bytes([_Kind.DIRECTORIES]) + _texts(list(executors)) + counts + _texts(every)


def _texts(texts: Sequence[str]) -> bytes:
    return len(texts).to_bytes(4) + b"".join(sized(text.encode()) for text in texts)


def _block(shuffle: int, map_id: int, first: int, end: int | None = None) -> ShuffleBlock:
    block = ShuffleBlock(shuffle, map_id, first, first + 1 if end is None else end)
    if min(shuffle, map_id, first) < 0 or block.end < first:
        raise ProtocolError(f"{block} is not a block")
    return block


def _named_blocks(fields: Fields) -> Iterator[Block]:
    """Read the older form, which Spark still uses for cached RDDs."""
    for _ in range(fields.count()):
        if found := _SHUFFLE_BLOCK.fullmatch(name := fields.text()):
            yield _block(*(int(number) for number in found.groups() if number))
        elif _RDD_BLOCK.fullmatch(name):
            yield name
        else:
            raise ProtocolError(f"{name[:200]!r} is a block of neither a shuffle nor an RDD")


def _numbered_blocks(fields: Fields) -> Iterator[Block]:
    """Read a shuffle, its maps, and each one's reduces. If the last byte is set, those are the two ends of a range."""
    shuffle, map_count, are_ranges = fields.number(), fields.number(), fields.data[-1]
    maps = Fields(fields.data, fields.skip(8 * map_count))
    if fields.number() != map_count:
        raise ProtocolError("a fetch needs a list of reduces for each map")
    for _ in range(map_count):
        map_id, count = maps.number(8), fields.number()
        if not are_ranges:
            yield from (_block(shuffle, map_id, fields.number()) for _ in range(count))
        elif count == 2:
            yield _block(shuffle, map_id, fields.number(), fields.number())
        else:
            raise ProtocolError("a range of reduces needs two ends")
