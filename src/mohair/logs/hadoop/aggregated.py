"""The logs that Hadoop's nodes have moved to a file system: a file, or a few, from each node."""

import functools
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from itertools import islice

from mohair.config import storage
from mohair.logs.hadoop import formats
from mohair.model.errors import LogsMissingError, ProtocolError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import LogChunk
from mohair.net.session import Session
from mohair.net.threads import in_thread

# How long after an application's end its logs are waited for. It usually takes a second or two.
GATHERING_S = 30.0
POLL_S = 0.25

Files = dict[storage.Location, int]  # With their sizes.


async def list_files(session: Session, application: ApplicationId, user: str, node: NodeId | None = None) -> Files:
    """The finished ones."""
    found: Files = {}
    for directory in storage.log_directories(session.properties, application, user):
        entries = await in_thread((await session.file_systems.at(directory)).entries, directory.path)
        for entry in sorted(entries, key=lambda entry: entry.name):
            wanted = not node or f"{entry.name}_".startswith(f"{node.host}_{node.port}_")
            if wanted and not entry.is_directory and not entry.name.endswith((".tmp", "-checksum", ".crc")):
                found[directory / entry.name] = entry.size_bytes
        if found:
            break
    return found


async def read_files(session: Session, application: ApplicationId, files: Files) -> AsyncIterator[LogChunk]:
    """A file that cannot be read does not keep back the others."""
    offsets: Counter[tuple[ContainerId, str]] = Counter()
    failures = []
    for file, size in files.items():
        read = functools.partial((await session.file_systems.at(file)).read, file.path)
        chunks = formats.chunks(read, size, application, offsets)
        try:
            while batch := await in_thread(_batch, chunks):
                for chunk in batch:
                    yield chunk
        except ProtocolError as error:
            failures.append(f"{file} cannot be read: {error}")
    if failures:
        raise LogsMissingError("; ".join(failures))


def _batch(chunks: Iterator[LogChunk]) -> list[LogChunk]:
    return list(islice(chunks, 16))


def unread(chunk: LogChunk, offsets: Mapping[str, int]) -> LogChunk | None:
    skip = max(offsets.get(chunk.file, 0) - chunk.offset, 0)
    return (
        LogChunk(chunk.container, chunk.file, chunk.offset + skip, chunk.data[skip:])
        if skip < len(chunk.data)
        else None
    )


class Spool:
    """A local copy of one node's file, which can be read only from its start, for reading by container."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._index: defaultdict[ContainerId, list[tuple[str, int, int, int]]] = defaultdict(list)

    def add(self, chunk: LogChunk) -> None:
        self._index[chunk.container].append((chunk.file, chunk.offset, self._file.tell(), len(chunk.data)))
        self._file.write(chunk.data)
        self._file.flush()

    def next_chunk(self, container: ContainerId, offsets: Mapping[str, int]) -> LogChunk | None:
        for name, offset, at, length in self._index[container]:
            if offset + length > offsets.get(name, 0):
                return unread(LogChunk(container, name, offset, os.pread(self._file.fileno(), length, at)), offsets)
        return None

    def close(self) -> None:
        self._file.close()
