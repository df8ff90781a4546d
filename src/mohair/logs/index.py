"""The index that says which instance of a job wrote which part of a container's `stdout` and `stderr`.

It opens with `HEADING`, and has the line `ROLE RANK TRIES STDOUT_OFFSET STDERR_OFFSET` for each instance that wrote
anything. A line is written before the output that it describes, so a reader must read the index first.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from msgspec import Struct

from mohair.model.ids import ContainerId
from mohair.model.records import LogChunk
from mohair.runner.logs import HEADING as HEADING
from mohair.runner.logs import INDEX as INDEX
from mohair.runner.logs import STREAMS as STREAMS

_MAX_LINE_BYTES = 4096


class Writer(Struct, frozen=True, gc=False):
    """One try of an instance, after so many earlier `tries`."""

    role: str
    rank: int
    tries: int


class Piece(Struct, frozen=True, gc=False):
    """Some bytes of a log file, with the instance that wrote them if an index names one."""

    container: ContainerId
    file: str
    offset: int
    data: bytes
    writer: Writer | None = None


Span = tuple[int, int, Writer | None]  # Where one writer's part of a file begins and ends.


def spans_of(index: Iterable[bytes], stream: str, size_bytes: int) -> Iterator[Span]:
    """Cut a whole file by its container's index, which may be in any pieces, or empty."""
    cursor = _Cursor(stream)
    for piece in index:
        cursor.add(piece)
    yield from cursor.spans(0, size_bytes)


class Splitter:
    """Cuts an application's chunks where one instance's output ends and the next begins. It swallows the indexes."""

    def __init__(self) -> None:
        self._cursors: dict[ContainerId, dict[str, _Cursor]] = {}

    def pieces(self, chunk: LogChunk) -> list[Piece]:
        container, file, offset, data = chunk.container, chunk.file, chunk.offset, chunk.data
        if file == INDEX and offset == 0 and data.startswith(HEADING):
            self._cursors[container] = {name: _Cursor(name) for name in STREAMS}
        cursors = self._cursors.get(container, {})
        if cursors and file == INDEX:
            for cursor in cursors.values():
                cursor.add(data)
            return []
        if file in cursors:
            spans = cursors[file].spans(offset, offset + len(data))
            return [Piece(container, file, at, data[at - offset : end - offset], writer) for at, end, writer in spans]
        return [Piece(container, file, offset, data)]


class _Cursor:
    """One stream's place in an index. The lines ahead are kept as text, which takes a tenth of the memory."""

    def __init__(self, stream: str) -> None:
        self._column = 3 + (stream != STREAMS[0])
        self._partial = b""
        self._unparsed: deque[bytes] = deque()
        self._ahead: deque[tuple[int, Writer]] = deque()
        self._writer: Writer | None = None
        self._offset = 0

    def add(self, data: bytes) -> None:
        lines, _, partial = (self._partial + data).rpartition(b"\n")
        self._partial = partial[:_MAX_LINE_BYTES]
        self._unparsed.append(lines)
        self._advance()

    def spans(self, start: int, end: int) -> Iterator[Span]:
        self._offset = start
        self._advance()
        while (start := self._offset) < end:
            self._offset = min(self._ahead[0][0], end) if self._ahead else end
            yield start, self._offset, self._writer
            self._advance()

    def _advance(self) -> None:
        """Pass every line up to that of the instance which writes at the offset."""
        while self._ahead or self._unparsed:
            if not self._ahead:
                self._parse(self._unparsed.popleft())
            elif self._ahead[0][0] <= self._offset:
                self._writer = self._ahead.popleft()[1]
            else:
                return

    def _parse(self, lines: bytes) -> None:
        for line in lines.decode(errors="replace").split("\n"):
            fields = line.rsplit(" ", 4)
            try:
                offset, rank, tries = int(fields[self._column]), int(fields[1]), int(fields[2])
            except (ValueError, IndexError):  # The heading, or something that the job has written there.
                continue
            if 0 <= rank < 1 << 62 and 0 <= tries < 1 << 62:
                self._ahead.append((offset, Writer(fields[0], rank, tries)))
