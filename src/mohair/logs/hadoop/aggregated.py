"""Aggregated logs, which nodes have copied to a file system: a file, or a few, from each node."""

import asyncio
import functools
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, closing
from itertools import islice

from mohair.config import storage
from mohair.config.properties import Properties
from mohair.logs.follower import unread
from mohair.logs.hadoop import formats
from mohair.model.errors import FileSystemError, LogsMissingError, ProtocolError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import LogChunk
from mohair.net.session import Session
from mohair.net.threads import in_thread
from mohair.storage.base import Entry
from mohair.storage.opening import FileSystems

# How long after an application's end its logs are waited for. It usually takes a second or two.
AGGREGATION_S = 30.0
POLL_S = 0.25

_CHUNKS_AT_ONCE = 16

Files = dict[storage.Location, Entry]


class AggregatedLogs:
    """Finds and reads the aggregated files of a cluster."""

    def __init__(self, session: Session) -> None:
        self._properties = session.properties
        self._file_systems = FileSystems(session)

    async def files(self, application: ApplicationId, user: str, node: NodeId | None = None) -> Files:
        """List an application's finished files, from all nodes or from one."""
        found: Files = {}
        for directory in storage.log_directories(self._properties, application, user):
            if directory.scheme not in storage.SCHEMES:
                continue
            entries = await in_thread((await self._file_systems.at(directory)).entries, directory.path)
            for entry in sorted(entries, key=lambda entry: entry.name):
                wanted = not node or f"{entry.name}_".startswith(f"{node.host}_{node.port}_")
                if wanted and not entry.is_directory and not entry.name.endswith((".tmp", "-checksum", ".crc")):
                    found[directory / entry.name] = entry
            if found:
                break
        if not found:
            require_within_reach(self._properties, application)
        return found

    async def reader(self, file: storage.Location) -> formats.ReadAt:
        """Return a blocking function that reads part of a file."""
        return functools.partial((await self._file_systems.at(file)).read, file.path)

    async def read(self, application: ApplicationId, files: Files) -> AsyncIterator[LogChunk]:
        """Yield all that the files hold. For any that cannot be read, `LogsMissingError` comes after the rest."""
        offsets: Counter[tuple[ContainerId, str]] = Counter()
        failures = []
        for file, entry in files.items():
            chunks = formats.chunks(await self.reader(file), entry.size_bytes, application, offsets)
            try:
                while batch := await in_thread(list, islice(chunks, _CHUNKS_AT_ONCE)):
                    for chunk in batch:
                        yield chunk
            except ProtocolError as error:
                failures.append(f"{file} cannot be read: {error}")
        if failures:
            raise LogsMissingError("; ".join(failures))

    async def spool(self, application: ApplicationId, user: str, node: NodeId) -> "Spool":
        """Wait for a node to aggregate its logs, and copy them to this machine."""
        now = asyncio.get_running_loop().time
        deadline = now() + AGGREGATION_S
        while True:
            with ExitStack() as cleanup:
                spool = cleanup.enter_context(closing(Spool()))
                try:
                    if not (files := await self.files(application, user, node)):
                        advice = f"`mohair logs {application}` may get them later"
                        raise LogsMissingError(f"{node} has not aggregated its logs; {advice}")
                    async for chunk in self.read(application, files):
                        await in_thread(spool.add, chunk)
                    cleanup.pop_all()
                    return spool
                except LogsMissingError:  # A file of the indexed kind is there before it is finished.
                    if now() >= deadline:
                        raise
            await asyncio.sleep(POLL_S)


def require_within_reach(properties: Properties, application: object) -> None:
    """Raise, with what to do, if logs are aggregated on a kind of file system that Mohair cannot read."""
    for form, root in storage.log_roots(properties).items():
        if root.scheme not in storage.SCHEMES:
            raise FileSystemError(
                f"the logs are aggregated in {root}, and Mohair reads only hdfs:// and file://. Run Hadoop's own "
                f"`yarn logs -applicationId {application}`. Or mount or copy that directory here, and in a copy of "
                f"the client files set {storage.log_root_key(properties, form)} to its file:// URL"
            )


class Spool:
    """A local copy of one node's aggregated logs, indexed by container. The original can only be read in order."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._index: defaultdict[ContainerId, list[tuple[str, int, int, int]]] = defaultdict(list)

    def add(self, chunk: LogChunk) -> None:
        self._index[chunk.container].append((chunk.file, chunk.offset, self._file.tell(), len(chunk.data)))
        self._file.write(chunk.data)
        self._file.flush()

    def next_chunk(self, container: ContainerId, offsets: Mapping[str, int]) -> LogChunk | None:
        """The first of a container's output that lies past the offsets, if any does."""
        for name, offset, at, length in self._index[container]:
            if offset + length > offsets.get(name, 0):
                return unread(LogChunk(container, name, offset, os.pread(self._file.fileno(), length, at)), offsets)
        return None

    def close(self) -> None:
        self._file.close()
