"""The part of an application's output that `mohair logs` or a job's handle asks for.

Mohair's nodes serve any range of a file. So their indexes are read first, and then only the output that is wanted, in
the order in which it is shown. Where a node cannot do that, all is read as it comes, and sorted here.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, closing
from typing import NamedTuple, Protocol

from mohair.config.storage import LOG_AGGREGATION
from mohair.logs.application import LiveNodeReader, all_containers, application_logs, require_all
from mohair.logs.files import LogFile
from mohair.logs.follower import SHORT_PATIENCE_S, ClusterReports, unread
from mohair.logs.index import HEADING, INDEX, STREAMS, Piece, Span, spans_of
from mohair.logs.instances import Selection, as_they_come, in_rank_order, last_lines
from mohair.logs.sorting import Sorter
from mohair.logs.sources import RemoteLogs
from mohair.model.capabilities import Capability
from mohair.model.errors import LogsMissingError, MohairError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import ContainerReport, ContainerState, LogChunk
from mohair.net.backoff import backoff
from mohair.net.session import Session
from mohair.net.tasks import read_ahead
from mohair.wire.calls import LOG_READ_BYTES

Offsets = defaultdict[ContainerId, dict[str, int]]

_AT_ONCE = 32
_TAIL_READ_BYTES = 64 << 10


class ClusterLogs(ClusterReports, Protocol):
    """The part of the cluster client that is needed to read logs."""

    def logs(self, application: ApplicationId, *, follow: bool = False) -> AsyncIterator[LogChunk]: ...


async def selected_output(
    cluster: ClusterLogs,
    session: Session,
    application: ApplicationId,
    wanted: Selection,
    tail: int | None = None,
    follow: bool = False,
) -> AsyncIterator[list[Piece]]:
    """Yield the wanted output so far in order of role, rank and try, or to `follow` it, as it comes.

    With a `tail`, it has only so many lines of what each instance has so far written to each file. If some is
    unavailable, `LogsMissingError` comes after all the rest.
    """
    ends: Offsets = defaultdict(dict)
    on_mohair = await session.can(Capability.NODE_LOGS)
    if tail is not None or not follow:
        with closing(_Ranges(cluster, session, wanted, tail)) as ranges:
            if on_mohair and await ranges.plan(application):
                batches, ends = ranges.pieces(), ranges.ends
            else:
                batches = in_rank_order(_noting_ends(cluster.logs(application), ends), wanted, tail is not None)
            try:
                async for pieces in batches if tail is None else last_lines(batches, tail):
                    yield pieces
            except LogsMissingError:
                if not follow:  # Or following will say so, if it is still missing then.
                    raise
    if follow:
        if on_mohair:
            chunks = application_logs(cluster, session, application, True, ends)
        else:
            chunks = cluster.logs(application, follow=True)
        async for pieces in as_they_come(_past(chunks, ends), wanted):
            yield pieces


async def _noting_ends(chunks: AsyncIterator[LogChunk], ends: Offsets) -> AsyncIterator[LogChunk]:
    async for chunk in chunks:
        if chunk.file != INDEX:  # Which a follower must read again.
            ends[chunk.container][chunk.file] = chunk.offset + len(chunk.data)
        yield chunk


async def _past(chunks: AsyncIterator[LogChunk], ends: Offsets) -> AsyncIterator[LogChunk]:
    """Pass over what has been shown, for the sources that can only begin at the beginning."""
    async for chunk in chunks:
        if rest := unread(chunk, shown := ends.get(chunk.container, {})):
            shown.pop(chunk.file, None)  # It may yet be truncated, and begin again.
            yield rest


class _Listed(NamedTuple):
    """A container's files, with the wanted spans of each."""

    logs: RemoteLogs
    files: dict[LogFile, Iterable[Span]]


class _Ranges:
    """Reads the wanted ranges from the nodes: first `plan`, and then `pieces`. `ends` are the files' sizes."""

    def __init__(self, cluster: ClusterReports, session: Session, wanted: Selection, tail: int | None) -> None:
        self.ends: Offsets = defaultdict(dict)
        self._cluster, self._session = cluster, session
        self._wanted, self._tail = wanted, tail
        self._reader = LiveNodeReader(cluster, session)
        self._sorter = Sorter()
        self._logs: dict[ContainerId, RemoteLogs] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._failures: dict[NodeId, str] = {}
        self._missing: dict[ContainerId, str] = {}

    async def plan(self, application: ApplicationId) -> bool:
        """Find where the output lies. Returns False if a node does not say, or if aggregated logs may have more."""
        try:
            containers = await all_containers(self._cluster, await self._cluster.attempts(application))
            silent = {each.node for each in containers}
            async with aclosing(read_ahead(map(self._list, containers), _AT_ONCE)) as listings:
                async for logs, files in listings:
                    self._logs[logs.container] = logs
                    for file, spans in files.items():
                        silent.discard(logs.node)
                        if file.name != INDEX:
                            self.ends[logs.container][file.name] = file.size_bytes
                        if spans:
                            await asyncio.to_thread(self._sorter.add, logs.container, file.name, spans)
        except MohairError:
            return False
        aggregates = self._session.properties.get(LOG_AGGREGATION)
        return not (aggregates and silent)

    async def pieces(self) -> AsyncIterator[list[Piece]]:
        async for pieces in self._sorter.pieces(self._read):
            yield pieces
        require_all(self._missing)

    def close(self) -> None:
        self._reader.close()

    async def _list(self, container: ContainerReport) -> _Listed:
        is_running = container.state is not ContainerState.COMPLETE
        logs = RemoteLogs(container.id, container.node, is_running, self._reader, self._reader.disk)
        if not (files := {file.name: file for file in (await logs.files()).values()}):
            await self._reader.read(container.id, container.node, {}, 0)  # Only this says why, if the disk fails.
        # It is read after the files were measured, and so describes all of that.
        index = await _index_of(logs) if INDEX in files or (files and logs.running) else []
        listed = _Listed(logs, {})
        for name, file in files.items():
            spans: Iterable[Span] = ()
            if file.size_bytes and self._wanted.may_have(name) and not (index and name == INDEX):
                spans = self._wanted_spans(index if name in STREAMS else [], file)
                if self._tail is not None:
                    spans = [await self._tail_of(logs, name, span) for span in await asyncio.to_thread(list, spans)]
            listed.files[file] = spans
        return listed

    def _wanted_spans(self, index: list[bytes], file: LogFile) -> Iterable[Span]:
        wanted = self._wanted
        if wanted.rank is not None and b" %d " % wanted.rank not in b"".join(index):
            return ()
        return (span for span in spans_of(index, file.name, file.size_bytes) if wanted.has(file.name, span[2]))

    async def _tail_of(self, logs: RemoteLogs, name: str, span: Span) -> Span:
        """Shorten a long span to an end that has its last lines."""
        (start, end, writer), lines, length = span, self._tail or 0, _TAIL_READ_BYTES
        at = end
        while at - length > start:
            data = await logs.read(name, at := at - length, length)
            if (lines := lines - data.count(b"\n")) < 0:
                return at, end, writer
            length = min(2 * length, LOG_READ_BYTES)
        return span

    async def _read(self, container: ContainerId, name: str, offset: int, length: int) -> bytes:
        """Read a range, or note why that cannot be done. A node that fails is waited for once, for a short while."""
        logs, now = self._logs[container], asyncio.get_running_loop().time
        async with self._turns:
            deadline, pauses_s = None, backoff(0.1, 1.0)
            while logs.node not in self._failures:
                try:
                    data = await logs.read(name, offset, length)
                except MohairError as error:
                    if now() >= (deadline := deadline or now() + SHORT_PATIENCE_S):
                        self._failures[logs.node] = str(error)
                    await asyncio.sleep(next(pauses_s))
                    continue
                if len(data) < length and name in STREAMS:
                    self._missing[container] = f"the {name} of {container} has been cut or removed, or cannot be read"
                return data
        self._missing[container] = self._failures[logs.node]
        return b""


async def _index_of(logs: RemoteLogs) -> list[bytes]:
    """Read a container's index in pieces, or none if it is not a job's."""
    pieces = [await logs.read(INDEX, 0, LOG_READ_BYTES)]
    if not pieces[0].startswith(HEADING):
        return []
    while len(pieces[-1]) == LOG_READ_BYTES:
        pieces.append(await logs.read(INDEX, len(pieces) * LOG_READ_BYTES, LOG_READ_BYTES))
    return pieces
