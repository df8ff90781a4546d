"""The places that hold a job's results, each read as tars: a node, staging, and the logs of a script's container."""

import asyncio
import io
import os
import tarfile
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import IO, Any, NamedTuple, TypeVar, cast

from mohair.client.cluster import AsyncClusterClient
from mohair.jobs.results_nodes import ResultCalls
from mohair.jobs.results_staging import StagedTar
from mohair.jobs.results_target import regions_of
from mohair.model.errors import FileSystemError, InputError, LogsMissingError, ProtocolError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.results import NodeResults, Try, is_selected, try_of_tar
from mohair.net.threads import in_thread
from mohair.storage.base import FileSystem
from mohair.system.tars import QuickTarInfo, content_of

T = TypeVar("T")

# Gives a piece of a node's tar, from the `stream`, `only`, `with_data` and `number` of a `ReadResults`.
ReadPiece = Callable[[str, Sequence[str] | None, bool, int], Coroutine[Any, Any, bytes]]

_FIRST_RANGE_BYTES = 64 << 10
_RANGE_BYTES = 8 << 20
_HEADER_FAULTS = {"EmptyHeaderError": "cut short", "TruncatedHeaderError": "cut short", "InvalidHeaderError": "damaged"}


class Member(NamedTuple):
    """A file, link or directory of one try's results. That with no `parts` is the try's own directory."""

    container: ContainerId
    of: Try
    parts: tuple[str, ...]
    info: tarfile.TarInfo
    size_bytes: int
    data: Callable[[], IO[bytes]]


class Source(ABC):
    """Somewhere that has results. `name` is for messages."""

    name: str

    @abstractmethod
    def members(self, only: Sequence[str] | None, with_data: bool) -> Iterator[Member]:
        """Yield `only` these paths of each try and what leads to them. It blocks, and must be off the event loop."""

    @abstractmethod
    async def delete(self) -> None:
        """Delete what `members` gave, but for the results of containers that still ran when this was made."""


class LoopCalls:
    """Lets a thread make calls on the event loop, until it is told to `stop`."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pending: Future[Any] | None = None
        self._has_stopped = False

    def check(self) -> None:
        if self._has_stopped:
            raise asyncio.CancelledError

    def start(self, call: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        self.check()
        self._pending = pending = asyncio.run_coroutine_threadsafe(call(), self._loop)
        return pending

    def stop(self) -> None:
        self._has_stopped = True
        if self._pending:
            self._pending.cancel()


class NodeSource(Source):
    def __init__(self, calls: ResultCalls, node: NodeId, listed: NodeResults, loop: LoopCalls) -> None:
        self.name = f"the node {node}"
        self._calls, self._node, self._listed, self._loop = calls, node, listed, loop

    def members(self, only: Sequence[str] | None, with_data: bool) -> Iterator[Member]:
        return node_members(partial(self._calls.read, self._node), self._loop, only, with_data)

    async def delete(self) -> None:
        await self._calls.delete(self._node, self._listed.ended)


def node_members(read: ReadPiece, loop: LoopCalls, only: Sequence[str] | None, with_data: bool) -> Iterator[Member]:
    """Read one node's results, as `Source.members` does."""
    pieces = _pieces(partial(read, os.urandom(16).hex(), only, with_data), loop)
    return _members(_Reader(partial(_piece_at, pieces)), only)


def _pieces(read: Callable[[int], Coroutine[Any, Any, bytes]], loop: LoopCalls) -> Iterator[tuple[int, bytes]]:
    """Yield each piece with its offset. The next is on its way meanwhile."""
    offset, pending = 0, loop.start(partial(read, 0))
    for number in count(1):
        if not (piece := pending.result()):
            return
        pending = loop.start(partial(read, number))
        yield offset, piece
        offset += len(piece)


class StagingSource(Source):
    name = "staging"

    def __init__(self, files: FileSystem, tars: Sequence[StagedTar]) -> None:
        self._files, self._tars = files, tars

    def members(self, only: Sequence[str] | None, with_data: bool) -> Iterator[Member]:
        for tar in self._tars:
            range_at = partial(self._range_at, tar, _RANGE_BYTES if with_data else _FIRST_RANGE_BYTES)
            yield from _members(_Reader(range_at), only, (tar.container, tar.of) if tar.of else None)

    async def delete(self) -> None:
        for tar in self._tars:
            await in_thread(self._files.delete, tar.path)

    def _range_at(self, tar: StagedTar, length: int, offset: int) -> tuple[int, bytes]:
        length = min(length, tar.entry.size_bytes - offset)
        return offset, self._files.read(tar.path, offset, length) if length > 0 else b""


class LogsSource(Source):
    """The tars that scripts have left among the logs. Logs can only be read whole, so `download` comes first."""

    name = "the logs"

    def __init__(self) -> None:
        self.tars: dict[tuple[ContainerId, Try], str] = {}

    async def download(self, cluster: AsyncClusterClient, application: ApplicationId, stack: ExitStack) -> str:
        """Copy the tars to a directory that goes with `stack`, and say which logs could not be had, if any."""
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="mohair-"))
        try:
            async for chunk in cluster.logs(application):
                if of := try_of_tar(chunk.file):
                    path = self.tars.setdefault((chunk.container, of), f"{directory}/{len(self.tars)}")
                    await asyncio.to_thread(_write_at, path, chunk.offset, chunk.data)
        except LogsMissingError as error:
            return str(error)
        return ""

    def members(self, only: Sequence[str] | None, with_data: bool) -> Iterator[Member]:
        for whose, path in self.tars.items():
            with open(path, "rb") as file:
                yield from _members(file, only, whose)

    async def delete(self) -> None:
        raise FileSystemError("results that are among a job's logs go only with those")


class _Reader(io.RawIOBase):
    """A file whose bytes come in pieces. `piece_at` gives the piece that holds an offset, and where that starts."""

    def __init__(self, piece_at: Callable[[int], tuple[int, bytes]]) -> None:
        self._piece_at = piece_at
        self._start = self._offset = 0
        self._piece = b""

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset
        return offset

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def read(self, size: int = -1) -> bytes:
        parts = []
        while size > 0:
            if not 0 <= self._offset - self._start < len(self._piece):
                self._start, self._piece = self._piece_at(self._offset)
            at = self._offset - self._start
            if not (part := self._piece[at : at + size]):
                break
            parts.append(part)
            self._offset, size = self._offset + len(part), size - len(part)
        return b"".join(parts)


def _piece_at(pieces: Iterator[tuple[int, bytes]], offset: int) -> tuple[int, bytes]:
    return next(((start, piece) for start, piece in pieces if start <= offset < start + len(piece)), (offset, b""))


class _WholeTarInfo(QuickTarInfo):
    """A header that must be whole and sound. `tarfile` would take any other for the archive's end."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> "_WholeTarInfo":
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if why := _HEADER_FAULTS.get(type(error).__name__):
                raise ProtocolError(f"they are {why}") from None
            raise


def _members(
    file: _Reader | IO[bytes], only: Sequence[str] | None, whose: tuple[ContainerId, Try] | None = None
) -> Iterator[Member]:
    """Read a tar of CONTAINER/TRY/PATH, or if it is known `whose` it is, one of PATH."""
    try:
        with tarfile.open(None, "r:", cast(IO[bytes], file), tarinfo=_WholeTarInfo, encoding="utf-8") as tar:
            names: list[str] = []
            owner = whose
            if whose:
                yield Member(*whose, (), tarfile.TarInfo(), 0, io.BytesIO)
            while info := tar.next():
                parts = [part for part in _local(info.name).split("/") if part not in ("", ".")]
                if not whose:
                    tar.members.clear()  # type: ignore[attr-defined]  # Only a script's tar has hard links.
                    if parts[:2] != names:
                        names, owner = parts[:2], _owner(parts[:2])
                    del parts[:2]
                if info.sparse:  # With over 8 GiB of data, `tarfile` takes that for its size.
                    info.size = max(info.size, *map(sum, regions_of(info)))
                if not owner or ".." in parts or "\0" in info.name + info.linkname:
                    raise ProtocolError(f"they hold the name {info.name!r}, which leads outside them")
                is_kept = info.isreg() or info.islnk() or info.issym() or info.isdir()
                if is_kept and (is_selected("/".join(parts), only) if parts else not whose):
                    original = tar.getmember(info.linkname) if info.islnk() else info
                    size_bytes = original.size or (0 if whose else original.uid)  # A node's listing has it there.
                    original.linkname = _local(original.linkname)
                    yield Member(*owner, tuple(parts), original, size_bytes, partial(content_of, tar, original))
    except (tarfile.TarError, KeyError) as error:
        raise ProtocolError(f"they are damaged: {error}") from None


def _owner(names: list[str]) -> tuple[ContainerId, Try] | None:
    try:
        return (ContainerId.parse(names[0]), of) if len(names) == 2 and (of := Try.parse(names[1])) else None
    except InputError:
        return None


def _local(name: str) -> str:
    """Return the text that stands for a name's bytes here, whatever the locale."""
    return name if name.isascii() else os.fsdecode(name.encode(errors="surrogateescape"))


def _write_at(path: str, offset: int, data: bytes) -> None:
    with open(path, "ab") as file:
        file.truncate(offset)
        file.write(data)
