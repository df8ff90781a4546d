"""An application's output instance by instance, for `mohair logs` and a job's handle."""

import asyncio
import os
import tempfile
import weakref
from collections import deque
from collections.abc import AsyncIterator

from msgspec import Struct
from msgspec.structs import replace

from mohair.logs.index import Piece, Splitter, Writer
from mohair.logs.sorting import Sorter, explained_sorting
from mohair.model.errors import LogsMissingError
from mohair.model.ids import ContainerId
from mohair.model.records import LogChunk
from mohair.model.results import try_of_tar
from mohair.net.threads import in_thread
from mohair.system.common import write_all

# What Hadoop's node writes beside a container's own output. The script holds its whole environment.
_LAUNCH_RECORDS = ("directory.info", "launch_container.sh", "prelaunch.out")
_SLICE_BYTES = 128 << 10  # A whole chunk may be the output of a hundred thousand instances.
_BATCH_PIECES = 4096


class Selection(Struct, frozen=True):
    """The part of an application's output that is wanted: `only` one file, and one role's or one rank's."""

    only: str | None = None
    role: str | None = None
    rank: int | None = None

    def may_have(self, file: str) -> bool:
        return file == self.only if self.only else file not in _LAUNCH_RECORDS

    def has(self, file: str, writer: Writer | None) -> bool:
        if not self.may_have(file):
            return False
        if not writer:  # A script leaves an instance's results among its logs.
            return self.role is None and self.rank is None and not try_of_tar(file)
        return self.role in (None, writer.role) and self.rank in (None, writer.rank)


async def as_they_come(chunks: AsyncIterator[LogChunk], wanted: Selection) -> AsyncIterator[list[Piece]]:
    """Yield the wanted output in the order in which it is read, some pieces of one file at a time."""
    splitter = Splitter()
    async for chunk in chunks:
        pieces = []
        for at in range(0, len(chunk.data), _SLICE_BYTES):
            part = LogChunk(chunk.container, chunk.file, chunk.offset + at, chunk.data[at : at + _SLICE_BYTES])
            pieces += [piece for piece in splitter.pieces(part) if wanted.has(piece.file, piece.writer)]
            if len(pieces) >= _BATCH_PIECES:
                yield pieces
                pieces = []
        if pieces:
            yield pieces


async def in_rank_order(
    chunks: AsyncIterator[LogChunk], wanted: Selection, sorts_all: bool = False
) -> AsyncIterator[list[Piece]]:
    """Yield the wanted output that is no instance's, and then the rest by role, rank and try, from a temporary file.

    The first comes as it is read, unless it `sorts_all`. If some is unavailable, `LogsMissingError` comes last.
    """
    spool, missing = _Spool(), None
    try:
        async for pieces in as_they_come(chunks, wanted):
            if not sorts_all and (others := [piece for piece in pieces if not piece.writer]):
                yield others
            if kept := [piece for piece in pieces if piece.writer or sorts_all]:
                await in_thread(spool.add, kept)
    except LogsMissingError as error:
        missing = error
    async for pieces in spool.sorter.pieces(spool.read_at):
        yield pieces
    if missing:
        raise missing


async def last_lines(batches: AsyncIterator[list[Piece]], count: int) -> AsyncIterator[list[Piece]]:
    """Keep the last lines of each instance's part of each file, of output that is in order."""
    tail, missing = _Tail(count), None
    try:
        async for pieces in batches:
            if ended := [each for piece in pieces for each in tail.add(piece)]:
                yield ended
    except LogsMissingError as error:
        missing = error
    if ended := tail.take():
        yield ended
    if missing:
        raise missing


class Headings:
    """Puts a heading before the output wherever its source changes."""

    def __init__(self) -> None:
        self._source: object = None
        self._line_end = ""

    def before(self, piece: Piece) -> str:
        heading, source = "", (piece.writer, piece.file, piece.container)
        if source != self._source:
            who = f"{writer.role} rank {writer.rank}, try {writer.tries + 1}, " if (writer := piece.writer) else ""
            heading = f"{self._line_end}==> {who}{piece.container}/{piece.file} <==\n"
        self._source, self._line_end = source, "" if piece.data.endswith(b"\n") else "\n"
        return heading


class _Spool:
    """A copy of some output in a nameless file, which goes with the object, and its `sorter`."""

    def __init__(self) -> None:
        self.sorter = Sorter()
        with explained_sorting():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, pieces: list[Piece]) -> None:
        """Add pieces of one file, in their order there. It blocks."""
        spans = [(piece.offset, piece.offset + len(piece.data), piece.writer) for piece in pieces]
        self.sorter.add(pieces[0].container, pieces[0].file, spans, self._file.tell())
        with explained_sorting():
            write_all(self._file.fileno(), b"".join(piece.data for piece in pieces))

    async def read_at(self, container: ContainerId, file: str, place: int, length: int) -> bytes:
        return await asyncio.to_thread(os.pread, self._file.fileno(), length, place)


class _Tail:
    """The last pieces from one source, which have `count` lines, or no more than it takes to have those."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._source: object = None
        self._held: deque[tuple[Piece, int]] = deque()  # Each with the number of its line ends.
        self._line_ends = 0

    def add(self, piece: Piece) -> list[Piece]:
        """Take the next piece, and return the last lines of the source before, if its own is another."""
        source = piece.writer, piece.file, piece.container
        ended, self._source = [] if source == self._source else self.take(), source
        self._held.append((piece, piece.data.count(b"\n")))
        self._line_ends += self._held[-1][1]
        while self._line_ends - self._held[0][1] > self._count:
            self._line_ends -= self._held.popleft()[1]
        return ended

    def take(self) -> list[Piece]:
        pieces, surplus = [piece for piece, _ in self._held], self._line_ends - self._count
        self._held, self._line_ends = deque(), 0
        if not pieces or not self._count:
            return []
        surplus += not pieces[-1].data.endswith(b"\n")
        kept = []
        for piece in pieces:
            if surplus > 0:
                *dropped, rest = piece.data.split(b"\n", surplus)
                if (surplus := surplus - len(dropped)) or not rest:
                    continue
                piece = replace(piece, offset=piece.offset + len(piece.data) - len(rest), data=rest)
            kept.append(piece)
        return kept
