"""What Java writes: the values of a `DataOutput`, and enough of its object serialization to read plain records."""

from collections.abc import Iterable, Iterator
from typing import Any

from mohair.model.errors import ProtocolError

_WIDTHS = {"B": 1, "Z": 1, "C": 2, "S": 2, "I": 4, "F": 4, "J": 8, "D": 8}
_FIRST_HANDLE = 0x7E0000
_HAS_WRITE_METHOD = 1
_END = object()


class Stream:
    """Bytes that arrive in pieces, taken in whatever amounts are wanted."""

    def __init__(self, source: Iterable[bytes]) -> None:
        self._source = iter(source)
        self._piece = b""
        self._at = 0

    def has_more(self) -> bool:
        if self._at == len(self._piece):
            self._piece, self._at = next(self._source, b""), 0
        return bool(self._piece)

    def pieces(self, length: int, max_bytes: int) -> Iterator[bytes]:
        while length > 0:
            if not self.has_more():
                raise ProtocolError("it ends early")
            piece = self._piece[self._at : self._at + min(length, max_bytes)]
            self._at += len(piece)
            length -= len(piece)
            yield piece

    def take(self, length: int) -> bytes:
        return b"".join(self.pieces(length, length))

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width))

    def text(self) -> str:
        """Read a string in Java's modified UTF-8, which spells a character past U+FFFF as two."""
        halves = self.take(self.number(2)).decode(errors="surrogatepass")
        return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def read_objects(stream: Stream) -> list[dict[str, Any]]:
    """The fields of every object in a serialized graph. Only data is read: no class is looked up."""
    if stream.take(4) != b"\xac\xed\0\5":
        raise ProtocolError("it has no serialized index")
    graph = _Graph(stream)
    try:
        graph.value()
    except (IndexError, RecursionError):
        raise ProtocolError("its index is damaged") from None
    return [each for each in graph.handles if isinstance(each, dict)]


class _Graph:
    """Reads serialized objects. `handles` has all that later items may refer to."""

    def __init__(self, stream: Stream) -> None:
        self.handles: list[Any] = []
        self._stream = stream

    def value(self) -> Any:
        stream = self._stream
        match stream.number(1):
            case 0x70:
                return None
            case 0x71:
                return self.handles[stream.number(4) - _FIRST_HANDLE]
            case 0x72:
                return self._class()
            case 0x73:
                return self._object(self.value())
            case 0x74:
                self.handles.append(stream.text())
                return self.handles[-1]
            case 0x77:
                return stream.take(stream.number(1))
            case 0x78:
                return _END
            case 0x7E:  # A member of an enum: its class, and its name.
                self.value()
                self.handles.append(None)
                return self.value()
            case code:
                raise ProtocolError(f"its index has an item of the unknown kind {code:#x}")

    def _class(self) -> list[tuple[list[tuple[str, str]], int]]:
        """Read a class description: the fields and flags of each of its ancestors, and then its own."""
        stream = self._stream
        stream.text()
        stream.take(8)
        layers: list[tuple[list[tuple[str, str]], int]] = []
        self.handles.append(layers)
        flags, fields = stream.number(1), []
        for _ in range(stream.number(2)):
            kind = chr(stream.number(1))
            fields.append((kind, stream.text()))
            if kind not in _WIDTHS:
                self.value()
        self._skip_to_end()
        layers += [*(self.value() or ()), (fields, flags)]
        return layers

    def _object(self, layers: list[tuple[list[tuple[str, str]], int]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        self.handles.append(values)
        for fields, flags in layers:
            for kind, name in fields:
                values[name] = self._stream.number(_WIDTHS[kind]) if kind in _WIDTHS else self.value()
            if flags & _HAS_WRITE_METHOD:  # As a list or a map does, with its members.
                self._skip_to_end()
        return values

    def _skip_to_end(self) -> None:
        while self.value() is not _END:
            pass
