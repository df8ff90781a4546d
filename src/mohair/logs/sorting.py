"""Puts an application's output in order of role, rank and try. It sorts where the output lies, and not the bytes."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager

from mohair.logs.index import STREAMS, Piece, Span, Writer
from mohair.model.errors import MohairError
from mohair.model.ids import ContainerId
from mohair.net.tasks import read_ahead
from mohair.wire.calls import LOG_READ_BYTES

# Reads so many bytes at a place, of a container's file or of a copy. It gives fewer if the rest is not to be had.
ReadAt = Callable[[ContainerId, str, int, int], Awaitable[bytes]]

_BATCH_SPANS = 4096
_BATCHES_AHEAD = 4


class _Batch:
    """The next spans, of one read's worth in all, and the fewest `reads` that cover them: a file, a place, a length."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self.reads: list[list[int]] = []
        self.spans: list[tuple[Writer | None, int, int, int, int]] = []  # An offset, a read, and a slice of that.
        self._latest: dict[int, int] = {}  # Each file's read.

    def add(self, writer: Writer | None, file: int, offset: int, length: int, place: int) -> None:
        number = self._latest.get(file)
        if number is None or self.reads[number][1] + self.reads[number][2] != place:
            number = self._latest[file] = len(self.reads)
            self.reads.append([file, place, 0])
        read = self.reads[number]
        self.spans.append((writer, offset, number, read[2], read[2] + length))
        read[2] += length
        self.size_bytes += length


class Sorter:
    """Sorts spans in a temporary database, which goes to a nameless file once it outgrows its cache.

    Output that is no instance's comes first. The database goes with the object, since a caller who is cancelled may
    leave a thread in it.
    """

    def __init__(self) -> None:
        self._numbers: dict[tuple[ContainerId, str], int] = {}
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE spans (role, rank, tries, file, start, length, place)")

    def __del__(self) -> None:
        self._database.close()

    def add(self, container: ContainerId, file: str, spans: Iterable[Span], copied_to: int | None = None) -> None:
        """Add spans of a file. They are read there, unless they lie end to end in a copy, from an offset. It blocks."""
        for name in (*STREAMS, file):
            number = self._numbers.setdefault((container, name), len(self._numbers))

        def rows(place: int | None) -> Iterator[tuple[object, ...]]:
            for start, end, writer in spans:
                who = (writer.role, writer.rank, writer.tries) if writer else (None, None, None)
                yield *who, number, start, end - start, start if place is None else place
                if place is not None:
                    place += end - start

        with explained_sorting():
            self._database.executemany("INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?, ?)", rows(copied_to))

    async def pieces(self, read_at: ReadAt) -> AsyncIterator[list[Piece]]:
        """Yield the output in order, some pieces at a time. The next few are being read meanwhile."""
        files, batches, turn = list(self._numbers), self._batches(), asyncio.Lock()

        async def read_next() -> list[Piece] | None:
            async with turn:
                if not (batch := await asyncio.to_thread(lambda: next(batches, None))):
                    return None
            found = await asyncio.gather(*(read_at(*files[file], place, length) for file, place, length in batch.reads))
            names = [files[file] for file, _, _ in batch.reads]
            return [
                Piece(*names[read], offset, data, writer)
                for writer, offset, read, start, end in batch.spans
                if (data := found[read][start:end])
            ]

        async with aclosing(read_ahead(iter(read_next, None), _BATCHES_AHEAD)) as results:
            async for pieces in results:
                if pieces is None:
                    return
                if pieces:
                    yield pieces

    def _batches(self) -> Iterator[_Batch]:
        batch = _Batch()
        with explained_sorting():
            rows = self._database.execute("SELECT * FROM spans ORDER BY role, rank, tries, file, rowid")
            for role, rank, tries, file, start, length, place in rows:
                writer = None if role is None else Writer(role, rank, tries)
                while length:
                    taken = min(length, LOG_READ_BYTES)
                    if batch.size_bytes + taken > LOG_READ_BYTES or len(batch.spans) == _BATCH_SPANS:
                        yield batch
                        batch = _Batch()
                    batch.add(writer, file, start, taken, place)
                    start, place, length = start + taken, place + taken, length - taken
        yield batch


@contextmanager
def explained_sorting() -> Iterator[None]:
    """Turn the failure of a temporary file into an error that says what to do."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        advice = "set TMPDIR to a directory with room for it, or use `mohair logs --follow`, which does not sort"
        raise MohairError(f"cannot sort the output in a temporary file ({error}); {advice}") from None
