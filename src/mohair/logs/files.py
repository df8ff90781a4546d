"""Containers' log files on disk. Every method of `LogFiles` but `directory` blocks."""

import errno
import os
import stat
from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from mohair.logs.index import INDEX, STREAMS
from mohair.logs.layout import container_directory
from mohair.model.errors import LogsMissingError
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import LogChunk
from mohair.model.settings import RetentionSettings
from mohair.model.units import MIB
from mohair.system.files import remove_tree

_TAIL_BYTES = 4096
_ABSENT = errno.ENOENT, errno.ENOTDIR, errno.ELOOP  # A link counts as nothing.
MARKER = ".mohair"  # The root may be one that Hadoop uses too, and only what is marked is ever removed.


class LogFile(Struct, frozen=True):
    name: str
    size_bytes: int
    modified_ms: int


class LogFiles:
    """Log directories, laid out as Hadoop's are: ROOT/APPLICATION/CONTAINER/FILE. One process's nodes share them.

    Applications take the roots in turn. Readers look in all, since the list may have been another.
    """

    def __init__(self, *roots: Path) -> None:
        self.roots = roots
        self._being_read: set[str] = set()  # The applications whose readers were behind since the last pruning.

    def directory(self, container: ContainerId) -> Path:
        return container_directory(self.roots[container.application.number % len(self.roots)], container)

    def size_bytes(self, container: ContainerId) -> int:
        return _usage(self._found(container))[1]

    def read(self, container: ContainerId, offsets: Mapping[str, int], budget_bytes: int) -> list[LogChunk]:
        """Read what lies past the offsets. Raises `LogsMissingError` where saying nothing would hide some output."""
        try:
            chunks = self._read(container, offsets, budget_bytes)
        except OSError as error:
            if error.errno in _ABSENT and not any(offsets.values()):
                return []
            why = "they have been removed" if error.errno in _ABSENT else error.strerror
            raise LogsMissingError(f"cannot read the logs in {self.directory(container)}: {why}") from None
        if sum(len(chunk.data) for chunk in chunks) >= budget_bytes:
            self._being_read.add(str(container.application))
        return chunks

    def _read(self, container: ContainerId, offsets: Mapping[str, int], budget_bytes: int) -> list[LogChunk]:
        """Read a job's index first, having measured it last, so that it covers all the output that comes with it.

        Then the smallest backlog goes first, so that no file starves another.
        """
        backlogs, chunks = [], []
        with self._opened(container) as directory:
            files = _list(directory)
            if INDEX in offsets and any(name in offsets and name not in files for name in STREAMS):
                raise FileNotFoundError(errno.ENOENT, "")
            for name, file in files.items():
                offset = offsets.get(name, 0)
                is_runners = INDEX in files and name in STREAMS  # That is cut only at its end, and never begun again.
                if offset < 0 or (offset > file.size_bytes and not is_runners):  # The job has truncated it.
                    offset = 0
                if name != INDEX:
                    backlogs.append((max(file.size_bytes - offset, 0), name, offset))
            index = [(budget_bytes, INDEX, offsets.get(INDEX, 0))] if files else []
            for backlog, name, offset in index + sorted(backlogs):
                try:
                    data = (
                        _read_part(directory, name, offset, length) if (length := min(backlog, budget_bytes)) else b""
                    )
                except OSError as error:
                    if name in STREAMS and error.errno not in _ABSENT:
                        raise
                    continue
                if data:
                    chunks.append(LogChunk(container, name, offset, data))
                    budget_bytes -= len(data)
        return chunks

    def failure_tail(self, container: ContainerId) -> str:
        """The end of the file that most likely says why the container failed."""
        files = self.files(container)
        for hint in ("stderr", ".err", "stdout", ".out"):
            for name, file in sorted(files.items()):
                if file.size_bytes and hint in name:
                    tail = self.read_file(container, name, max(file.size_bytes - _TAIL_BYTES, 0), _TAIL_BYTES)
                    return f"The end of its {name}:\n{tail.decode(errors='replace').rstrip()}"
        return ""

    def prune(self, retention: RetentionSettings, now_ms: int, in_use: Container[str]) -> None:
        """Remove whole applications: the old ones, then the oldest until the rest are within the size.

        One that is `in_use`, or that a reader is catching up with, is spared.
        """
        kept_bytes, being_read, self._being_read = 0, self._being_read, set()
        marks = (mark for root in self.roots for mark in root.glob(f"application_*/{MARKER}"))
        applications = [(*_usage(mark.parent), mark.parent) for mark in marks]
        for written_ms, size_bytes, path in sorted(applications, reverse=True):
            stale = written_ms < now_ms - retention.log_age_ms
            is_spared = path.name in in_use or path.name in being_read
            if not is_spared and (stale or kept_bytes + size_bytes > retention.log_mib * MIB):
                remove_tree(path)
            else:
                kept_bytes += size_bytes

    def files(self, container: ContainerId) -> dict[str, LogFile]:
        """Return a container's plain files by name, or none if they cannot be listed."""
        with suppress(OSError), self._opened(container) as directory:
            return _list(directory)
        return {}

    def has(self, application: str) -> bool:
        return any((root / application).exists() for root in self.roots)

    def contents(self, container: ContainerId) -> Iterator[tuple[LogFile, Iterator[bytes]]]:
        """Yield each file of an ended container with its bytes, a job's index first. It raises if the disk fails.

        What the job has removed, or has closed to the node, is left out.
        """
        with ExitStack() as descriptors:
            try:
                files = _list(directory := descriptors.enter_context(self._opened(container)))
            except OSError as error:
                if error.errno in (*_ABSENT, errno.EACCES):
                    return
                raise
            for name in sorted(files, key=lambda name: (name != INDEX, name)):
                if os.access(name, os.R_OK, dir_fd=directory):
                    yield files[name], _whole(directory, files[name])

    def read_file(self, container: ContainerId, name: str, offset: int, length: int) -> bytes:
        """Read part of a file, or nothing if it cannot be read."""
        if length > _TAIL_BYTES:
            self._being_read.add(str(container.application))
        with suppress(OSError), self._opened(container) as directory:
            return _read_part(directory, name, offset, length)
        return b""

    def _found(self, container: ContainerId) -> Path:
        """Return the directory that a container has, or else the one that it would be given."""
        if len(self.roots) == 1:
            return self.directory(container)
        present = (path for root in self.roots if os.path.lexists(path := container_directory(root, container)))
        return next(present, self.directory(container))

    @contextmanager
    def _opened(self, container: ContainerId) -> Iterator[int]:
        path = self._found(container)
        with _open(str(path.parent)) as application, _open(path.name, application) as directory:
            yield directory


def node_with_logs(node: NodeId, live: Collection[NodeId]) -> NodeId | None:
    """The live node that has the logs written on `node`: itself, or else any on its host, since those share them."""
    return node if node in live else next((each for each in live if each.host == node.host), None)


@contextmanager
def _open(name: str, directory: int | None = None) -> Iterator[int]:
    """Open a directory or a file, unless it is a link: a job can put one in place of either."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _list(directory: int) -> dict[str, LogFile]:
    found, own = {}, os.fstat(directory)
    with os.scandir(directory) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if _belongs(status := entry.stat(follow_symlinks=False), own):
                    found[entry.name] = LogFile(entry.name, status.st_size, int(status.st_mtime * 1000))
    return found


def _read_part(directory: int, name: str, offset: int, length: int) -> bytes:
    if "/" in name or "\0" in name:
        return b""
    with _open(name, directory) as file:
        return os.pread(file, length, offset) if _belongs(os.fstat(file), os.fstat(directory)) else b""


def _whole(directory: int, file: LogFile) -> Iterator[bytes]:
    for offset in range(0, file.size_bytes, MIB):
        length = min(file.size_bytes - offset, MIB)
        if len(data := _read_part(directory, file.name, offset, length)) < length:
            raise LogsMissingError(f"the log file {file.name!r} changed while it was being read")
        yield data


def _belongs(file: os.stat_result, directory: os.stat_result) -> bool:
    """Whether a file is a plain one that the container may show, and no hard link to another user's."""
    return stat.S_ISREG(file.st_mode) and directory.st_uid in (file.st_uid, os.geteuid())


def _usage(top: Path) -> tuple[int, int]:
    """When a directory tree was last written, in milliseconds, and its size in bytes."""
    written_s, size_bytes = 0.0, 0
    for path in _paths(top):
        with suppress(OSError):
            status = os.lstat(path)
            written_s, size_bytes = max(written_s, status.st_mtime), size_bytes + status.st_size
    return int(written_s * 1000), size_bytes


def _paths(top: Path) -> Iterator[str]:
    """Yield every path in a tree, without recursion: a job can nest directories deeper than Python's stack.

    The top's entries are taken one at a time, so as not to hold the names of all an application's containers.
    """
    yield str(top)
    with suppress(OSError), os.scandir(top) as entries:
        for child in entries:
            pending = [child]
            while pending:
                entry = pending.pop()
                yield entry.path
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        pending += os.scandir(entry)
