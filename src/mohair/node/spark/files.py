"""One executor's files. The job controls them, so they are reached through no link and with its rights. All blocks."""

import os
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mohair.model.errors import AccessDeniedError, ProtocolError
from mohair.model.units import MIB
from mohair.system.accounts import Account, acting_as
from mohair.system.beneath import OpenFile, directory_beneath, open_beneath
from mohair.wire.spark.blocks import NUMBER_BYTES, Block, Cause, Diagnose, Executor

_CHECKSUMS = {"ADLER32": zlib.adler32, "CRC32": zlib.crc32}
_MAX_DIAGNOSED_BYTES = 4096 * MIB
_MAX_PATH = 1024


class Segment(NamedTuple):
    """Part of an open file."""

    descriptor: int
    offset: int
    length: int

    def pieces(self, max_bytes: int) -> Iterator[bytes]:
        end = self.offset + self.length
        for offset in range(self.offset, end, max_bytes):
            if len(piece := os.pread(self.descriptor, wanted := min(max_bytes, end - offset), offset)) < wanted:
                raise ProtocolError("a file was cut short while it was read")
            yield piece


class ExecutorFiles:
    """The files of an executor whose directories are all within `own`, its application's. Any other is refused.

    Long work is a generator, which does a little at each step.
    """

    def __init__(self, executor: Executor, own: Sequence[Path], account: Account | None) -> None:
        self._executor, self._account = executor, account
        # Spark names its directories by their real paths. No job can change the way to its application's.
        tops = {name: top for top in own for name in (str(top), os.path.realpath(top))}
        self._directories = [_within(tops, directory) for directory in executor.directories]
        self.held_bytes = sum(2 * len(directory) + 500 for directory in executor.directories)  # About.

    @contextmanager
    def opened(self, block: Block) -> Iterator[Segment]:
        if isinstance(block, str):
            with self._whole(block) as whole:
                yield Segment(whole.descriptor, 0, whole.size_bytes)
            return
        start, end = self._numbers(block.file("index"), block.first, block.end)
        with self._whole(block.file("data")) as whole:
            if not 0 <= start <= end <= whole.size_bytes:
                raise ProtocolError("its index does not match its data")
            yield Segment(whole.descriptor, start, end - start)

    def remove(self, names: Iterable[str]) -> Generator[None, None, int]:
        """Remove files, and return how many were there."""
        count = 0
        for name in names:
            top, folders = self._place_of(name)
            with suppress(OSError), directory_beneath(top, folders) as at, acting_as(self._account):
                os.unlink(name, dir_fd=at)
                count += 1
            yield
        return count

    def diagnose(self, call: Diagnose) -> Generator[None, None, Cause]:
        """Compare a block's checksums: as it was written, as it is on the disk, and as it was received."""
        if not (add := _CHECKSUMS.get(call.algorithm)):
            return Cause.UNSUPPORTED_ALGORITHM
        block = call.block
        with suppress(OSError, ProtocolError), self.opened(block) as segment:
            (written,), stored = self._numbers(block.file(f"checksum.{call.algorithm}"), block.first), add(b"")
            if segment.length <= _MAX_DIAGNOSED_BYTES:
                for piece in segment.pieces(MIB):
                    stored = add(piece, stored)
                    yield
                if stored != written:
                    return Cause.DISK
                return Cause.CHECKSUMS_AGREE if call.checksum == written else Cause.NETWORK
        return Cause.UNKNOWN

    def _numbers(self, name: str, *reduces: int) -> list[int]:
        with self._whole(name) as whole:
            if (max(reduces) + 1) * NUMBER_BYTES > whole.size_bytes:
                raise ProtocolError(f"{name} has no entry for that reduce")
            return [int.from_bytes(os.pread(whole.descriptor, NUMBER_BYTES, at * NUMBER_BYTES)) for at in reduces]

    def _whole(self, name: str) -> AbstractContextManager[OpenFile]:
        return open_beneath(*self._place_of(name), name, self._account)

    def _place_of(self, name: str) -> tuple[Path, tuple[str, ...]]:
        index, subdirectory = self._executor.place_of(name)
        top, rest = self._directories[index]
        return top, (*filter(None, rest.split("/")), subdirectory)


def _within(tops: dict[str, Path], directory: str) -> tuple[Path, str]:
    """Return the application's directory that holds one of an executor's, and the path from there."""
    for name, top in tops.items():
        rest = directory[len(name) :]
        if directory.startswith(f"{name}/") and len(rest) < _MAX_PATH and "\0" not in rest and "/../" not in f"{rest}/":
            return top, rest
    raise AccessDeniedError(f"{directory[:500]} is not within the application's own directories on this node")
