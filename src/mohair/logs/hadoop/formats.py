"""The two formats in which Hadoop's nodes aggregate an application's logs: TFile, and the indexed one.

Both are read a piece at a time through `read(offset, length)`, so a file may be of any size.
"""

import hashlib
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from mohair.model.errors import InputError, ProtocolError
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.records import LogChunk
from mohair.wire.java import Stream, read_objects

T = TypeVar("T")
ReadAt = Callable[[int, int], bytes]

_PIECE_BYTES = 1 << 20
TFILE_MAGIC = bytes.fromhex("d111d36891b5d7b639df414092bae150")


class AggregatedFile(NamedTuple):
    """One log file of a container. Its `pieces` can be read only until the next file is asked for."""

    container: ContainerId
    name: str
    size_bytes: int
    pieces: Iterable[bytes]


def chunks(
    read: ReadAt, size: int, application: ApplicationId, offsets: Counter[tuple[ContainerId, str]]
) -> Iterator[LogChunk]:
    """Decode one aggregated file.

    `offsets` are carried from one file to the next, since rolling aggregation writes several.
    """
    for file in files(read, size, application):
        key = file.container, file.name
        for data in file.pieces:
            yield LogChunk(*key, offsets[key], data)
            offsets[key] += len(data)


def files(read: ReadAt, size: int, application: ApplicationId) -> Iterator[AggregatedFile]:
    """Yield the log files in one aggregated file, empty ones too."""
    tail = read(max(size - 36, 0), 36)
    if tail.endswith(TFILE_MAGIC):
        found = _tfile(read, size, int.from_bytes(tail[-28:-20]))
    elif tail[4:] == hashlib.sha256(str(application).encode()).digest():
        found = _indexed(read, size - 36, int.from_bytes(tail[:4]))
    else:
        raise ProtocolError("it is unfinished, or in a format that Mohair does not know")
    for file in _checked(found):
        yield file._replace(pieces=_checked(file.pieces))


def _checked(decoded: Iterable[T]) -> Iterator[T]:
    """Turn whatever damage leads to into a `ProtocolError`. Closing this leaves `decoded` open."""
    try:
        for each in decoded:  # noqa: UP028
            yield each
    except (zlib.error, InputError, KeyError, TypeError, ValueError) as error:
        raise ProtocolError(f"it is damaged ({error})") from None


def _tfile(read: ReadAt, size: int, index_at: int) -> Iterator[AggregatedFile]:
    index = Stream(_region(read, index_at, size - index_at, "none"))
    named = {_name(index): (_name(index), *_extent(index)) for _ in range(_vint(index))}
    compression, offset, length = named["data:BCFile.index"]
    blocks = Stream(_region(read, offset, length, compression))
    compression = _name(blocks)
    for _ in range(_vint(blocks)):
        block = Stream(_region(read, *_extent(blocks), compression))
        while block.has_more():
            key = Stream([block.take(_vint(block))]).text()
            value = Stream(_value(block))
            while key.startswith("container_") and value.has_more():
                name, length = value.text(), int(value.text())
                pieces = (value.take(min(length - at, _PIECE_BYTES)) for at in range(0, length, _PIECE_BYTES))
                yield AggregatedFile(ContainerId.parse(key), name, length, pieces)
                deque(pieces, maxlen=0)  # What the caller has left unread.
            while value.has_more():  # The other keys hold the owner and the permissions.
                value.take(1)


def _value(block: Stream) -> Iterator[bytes]:
    """Read a TFile value, which is in parts. All but the last have their length negated."""
    while (length := _vint(block)) < 0:
        yield from block.pieces(-length, _PIECE_BYTES)
    yield from block.pieces(length, _PIECE_BYTES)


def _name(stream: Stream) -> str:
    return stream.take(_vint(stream)).decode(errors="replace")


def _extent(stream: Stream) -> tuple[int, int]:
    offset, length, _raw_length = _vint(stream), _vint(stream), _vint(stream)
    return offset, length


def _vint(stream: Stream) -> int:
    """Read TFile's variable-length integer. The lower the first byte, the more follow; it also has the top bits."""
    first = int.from_bytes(stream.take(1), signed=True)
    for least, bias, following in ((-32, 0, 0), (-72, 52, 1), (-104, 88, 2), (-120, 112, 3)):
        if first >= least:
            return (first + bias) << 8 * following | stream.number(following)
    return int.from_bytes(stream.take(first + 129), signed=True)


def _indexed(read: ReadAt, end: int, length: int) -> Iterator[AggregatedFile]:
    objects = read_objects(Stream(_region(read, end - length, length, "none")))
    compression = next((each["compressName"] for each in objects if "compressName" in each), "none")
    files: list[dict[str, Any]] = [each for each in objects if "startIndex" in each]
    for file in sorted(files, key=lambda file: (file["containerId"], file["fileName"], file["startIndex"])):
        pieces = _region(read, file["startIndex"], file["fileCompressedSize"], compression)
        yield AggregatedFile(ContainerId.parse(file["containerId"]), file["fileName"], file["fileSize"], pieces)


def _region(read: ReadAt, offset: int, length: int, compression: str) -> Iterable[bytes]:
    """Read a range of the file in pieces, and decompress it."""
    if compression not in ("none", "gz"):
        raise ProtocolError(f"it is compressed with {compression}, and Mohair reads only gz")
    if offset < 0:
        raise ProtocolError("it is damaged")
    stored = Stream(
        read(at, min(_PIECE_BYTES, offset + length - at)) for at in range(offset, offset + length, _PIECE_BYTES)
    )
    pieces = stored.pieces(length, _PIECE_BYTES)
    return pieces if compression == "none" else _inflated(pieces)


def _inflated(pieces: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for piece in pieces:
        while data := inflater.decompress(piece, _PIECE_BYTES):
            yield data
            piece = inflater.unconsumed_tail
