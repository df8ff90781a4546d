"""Compresses a stream as gzip on every core. The same bytes give the same file, however many cores there are."""

import os
import struct
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from mohair.model.units import MIB

_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\x04\xff"  # With no name and no time.
_MOST_THREADS = 16


def gzip_pieces(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yield one gzip member, since some readers stop after the first. Its blocks are compressed apart, and joined."""
    threads, checksum, size_bytes = min(os.cpu_count() or 1, _MOST_THREADS), 0, 0
    under_way: deque[Future[bytes]] = deque()
    yield _HEADER
    with ThreadPoolExecutor(threads, "gzip") as pool:
        for block in _blocks(pieces):
            under_way.append(pool.submit(_deflated, block, zlib.Z_SYNC_FLUSH))
            checksum, size_bytes = zlib.crc32(block, checksum), size_bytes + len(block)
            if len(under_way) > 2 * threads:
                yield under_way.popleft().result()
        yield from (each.result() for each in under_way)
    yield _deflated(b"", zlib.Z_FINISH) + struct.pack("<II", checksum, size_bytes & 0xFFFFFFFF)


def _blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    parts, size_bytes = [], 0
    for piece in pieces:
        parts.append(piece)
        if (size_bytes := size_bytes + len(piece)) >= MIB:
            yield b"".join(parts)
            parts, size_bytes = [], 0
    yield b"".join(parts)


def _deflated(block: bytes, ending: int) -> bytes:
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    return deflater.compress(block) + deflater.flush(ending)
