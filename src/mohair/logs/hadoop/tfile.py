"""Writes one node's logs of an application as a TFile, Hadoop's usual format for aggregated logs.

It is one data block of keys and values, and then the indexes. `formats` reads it.
"""

import zlib
from collections.abc import Iterable, Iterator

from mohair.logs.hadoop.formats import TFILE_MAGIC, AggregatedFile

_VERSION = b"\0\1\0\0"  # 1.0, of both the TFile and the block format beneath it.
_LOG_VERSION = 1
_PIECE_BYTES = 1 << 20


def pieces(owner: str, files: Iterable[AggregatedFile], compress: bool) -> Iterator[bytes]:
    """Yield the file, a piece at a time. A container's log files must come together."""
    records, compression = _Records(owner, files), "gz" if compress else "none"
    yield TFILE_MAGIC
    stored_bytes = 0
    for piece in _gathered(_deflated(records) if compress else records):
        stored_bytes += len(piece)
        yield piece
    extent = _numbers(len(TFILE_MAGIC), stored_bytes, records.size_bytes)
    first, last = _sized(_java_text("VERSION")), _sized(records.last_key) + _numbers(records.count)
    blocks = {
        "TFile.meta": _VERSION + _numbers(records.count) + _sized(b""),
        "TFile.index": _sized(first) + _sized(last),
        "BCFile.index": _sized(compression.encode()) + _numbers(1) + extent,
    }
    offset, index = len(TFILE_MAGIC) + stored_bytes, _numbers(len(blocks))
    for name, block in blocks.items():
        index += _sized(f"data:{name}".encode()) + _sized(b"none") + _numbers(offset, len(block), len(block))
        offset += len(block)
    yield b"".join((*blocks.values(), index, offset.to_bytes(8), _VERSION, TFILE_MAGIC))


class _Records:
    """The data block. Once it has been read, the attributes describe it."""

    def __init__(self, owner: str, files: Iterable[AggregatedFile]) -> None:
        self.count = self.size_bytes = 0
        self.last_key = b""
        self._owner, self._files = owner, files

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._pieces():
            self.size_bytes += len(piece)
            yield piece

    def _pieces(self) -> Iterator[bytes]:
        yield self._key("VERSION") + _sized(_LOG_VERSION.to_bytes(4))
        yield self._key("APPLICATION_ACL") + _sized(b"")  # So the history server shows it to its owner and admins.
        yield self._key("APPLICATION_OWNER") + _sized(_java_text(self._owner))
        container = None
        for file in self._files:
            if file.container != container:
                yield (_sized(b"") if container else b"") + self._key(str(file.container))
                container = file.container
            yield _part(_java_text(file.name) + _java_text(str(file.size_bytes)))
            yield from map(_part, filter(None, file.pieces))
        if container:
            yield _sized(b"")

    def _key(self, text: str) -> bytes:
        self.count, self.last_key = self.count + 1, _java_text(text)
        return _sized(self.last_key)


def _part(data: bytes) -> bytes:
    """Frame a part of a value that is not its last."""
    return _numbers(-len(data)) + data


def _sized(data: bytes) -> bytes:
    return _numbers(len(data)) + data


def _numbers(*values: int) -> bytes:
    """Write TFile's variable-length integers, each in the shortest form or else the longest."""
    return b"".join(
        n.to_bytes(1, signed=True) if -32 <= n < 128 else b"\x87" + n.to_bytes(8, signed=True) for n in values
    )


def _java_text(text: str) -> bytes:
    """Write a string in Java's modified UTF-8, which spells a character past U+FFFF as two."""
    wide = text.encode("utf-16-be", "replace")
    halves = "".join(chr(int.from_bytes(wide[at : at + 2])) for at in range(0, len(wide), 2))
    data = halves.encode(errors="surrogatepass")
    return len(data).to_bytes(2) + data


def _deflated(source: Iterable[bytes]) -> Iterator[bytes]:
    deflater = zlib.compressobj(1)
    yield from map(deflater.compress, source)
    yield deflater.flush()


def _gathered(source: Iterable[bytes]) -> Iterator[bytes]:
    """Join small pieces, since each write to HDFS is a call."""
    waiting = bytearray()
    for piece in source:
        waiting += piece
        if len(waiting) >= _PIECE_BYTES:
            yield bytes(waiting)
            waiting.clear()
    if waiting:
        yield bytes(waiting)
