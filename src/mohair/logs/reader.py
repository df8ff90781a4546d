"""Reads one container's output after another's, by offset, from wherever it is."""

import asyncio
import math
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.config import storage
from mohair.model.capabilities import Capability
from mohair.model.errors import LogsMissingError, MohairError, UnreachableError, YarnError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import LogChunk
from mohair.net.pool import ChannelPool
from mohair.net.threads import in_thread
from mohair.wire import calls, pb
from mohair.wire.convert import basics

if TYPE_CHECKING:
    from mohair.logs.hadoop.aggregated import Spool
    from mohair.logs.hadoop.node_web import WebNode

_CONNECTIONS = 256
_WEB_CALLS = 32
_OUTAGE_S = 30.0  # How long a node that has answered before may be silent.

# What is new, and whether the container is over and has no more.
Read = tuple[list[LogChunk], bool]


class Pace:
    """Hadoop must be polled, and each poll costs its node a call to HDFS. So the long quiet are asked less."""

    def __init__(self, now: float) -> None:
        self.due = self._news = now

    def looked(self, now: float, news: Sequence[LogChunk]) -> None:
        self._news = now if news else self._news
        behind = any(len(chunk.data) >= calls.LOG_READ_BYTES // 2 for chunk in news)
        self.due = now if behind else now + min(max((now - self._news) / 10, 0.25), 3)


class LogReader:
    def __init__(self, cluster: AsyncClusterClient) -> None:
        self.offsets: defaultdict[ContainerId, dict[str, int]] = defaultdict(dict)
        self.web_calls = asyncio.Semaphore(_WEB_CALLS)
        self._cluster = cluster
        self._session = session_of(cluster)
        self._pool = ChannelPool(calls.LOGS, _CONNECTIONS)
        self._web_addresses: dict[NodeId, str] = {}
        self._spools: dict[tuple[ApplicationId, NodeId], Spool] = {}
        self._spooling: defaultdict[NodeId, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._paces: dict[ContainerId, Pace] = {}
        self._answered: dict[NodeId, float] = {}
        self._listing = asyncio.Lock()

    @property
    def gathers(self) -> bool:
        return self._session.properties.flag(storage.AGGREGATION, False)

    async def read(self, container: ContainerId, node: NodeId, wait: float = 0) -> Read:
        """For a container that has been started. It waits up to `wait` seconds for there to be news."""
        if await self._session.can(Capability.NODE_LOGS):
            return self._noted(*await self._from_mohair(container, node, wait))
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait
        pace = self._paces.setdefault(container, Pace(loop.time()))
        while not wait or pace.due <= deadline:
            await asyncio.sleep(pace.due - loop.time() if wait else 0)
            chunks, complete = await self._from_hadoop(container, node)
            if (container.application, node) not in self._spools:
                pace.looked(loop.time(), chunks)
            if chunks or complete or not wait:
                return chunks, complete
        return await asyncio.sleep(deadline - loop.time(), ([], False))

    async def catch_up(self, container: ContainerId, node: NodeId) -> AsyncIterator[LogChunk]:
        """Read until the node has less than a full piece to give, so that a busy writer cannot hold us."""
        while True:
            chunks, _ = await self.read(container, node)
            for chunk in chunks:
                yield chunk
            if sum(len(chunk.data) for chunk in chunks) < calls.LOG_READ_BYTES:
                return

    async def to_the_end(self, container: ContainerId, node: NodeId) -> AsyncIterator[LogChunk]:
        """Read until the node has seen the last of its processes, which for a killed one can take a while."""
        complete = False
        while not complete:
            chunks, complete = await self.read(container, node, wait=10)
            for chunk in chunks:
                yield chunk
        self.forget(container)

    async def from_web(self, container: ContainerId, node: NodeId) -> tuple[list[LogChunk] | None, bool]:
        """What a Hadoop node has that is new, or None if it has let go, and whether the container was over."""
        web_node, offsets = await self.web_node(node), dict(self.offsets[container])

        def read() -> tuple[list[LogChunk] | None, bool]:
            over = not web_node.runs(container)  # Asked first, so that what is read afterwards is whole.
            sizes = web_node.sizes(container)
            return None if sizes is None else web_node.read(container, sizes, offsets), over

        async with self.web_calls:
            chunks, over = await in_thread(read)
        if chunks is None and over and offsets and not self.gathers:
            raise LogsMissingError(f"{node} no longer has the logs of {container}")
        self._noted(chunks or [], over)
        return chunks, over

    async def web_node(self, node: NodeId) -> "WebNode":
        from mohair.logs.hadoop.node_web import WebNode

        async with self._listing:
            if node not in self._web_addresses:
                self._web_addresses |= {each.id: each.http_address for each in await self._cluster.nodes()}
        if node not in self._web_addresses:
            raise UnreachableError(f"the manager does not know the node {node}")
        scheme = storage.web_scheme(self._session.properties, "yarn")
        return WebNode(self._session.web, f"{scheme}://{self._web_addresses[node].rpartition('://')[2]}")

    def forget(self, container: ContainerId) -> None:
        self.offsets.pop(container, None)
        self._paces.pop(container, None)

    def close(self) -> None:
        self._pool.close()
        for spool in self._spools.values():
            spool.close()

    def _noted(self, chunks: list[LogChunk], complete: bool) -> Read:
        for chunk in chunks:
            self.offsets[chunk.container][chunk.file] = chunk.offset + len(chunk.data)
        return chunks, complete

    async def _from_mohair(self, container: ContainerId, node: NodeId, wait: float) -> Read:
        request = pb.ReadLogsRequest(
            container=basics.container_id(container),
            cursors=[pb.LogPiece(file=os.fsencode(file), offset=at) for file, at in self.offsets[container].items()],
            wait_ms=round(wait * 1000),
        )
        if self._session.identity.proof:  # Only the manager knows whose token is whose.
            try:
                response = await self._session.manager.call(calls.READ_LOGS, request)
            except YarnError as error:  # Its failure to reach the node has no class of its own on the wire.
                raise UnreachableError(str(error)) if type(error) is YarnError else error from None
        else:
            async with self._pool.channel(node, self._cluster.user) as channel:
                response = await channel.call(calls.READ_LOGS, request)
        return [LogChunk(container, os.fsdecode(p.file), p.offset, p.data) for p in response.pieces], response.complete

    async def _from_hadoop(self, container: ContainerId, node: NodeId) -> Read:
        if (container.application, node) not in self._spools:
            trouble, now = None, asyncio.get_running_loop().time
            try:
                chunks, over = await self.from_web(container, node)
                self._answered[node] = now()
            except MohairError as error:
                if isinstance(error, UnreachableError) and now() < self._answered.get(node, -math.inf) + _OUTAGE_S:
                    return [], False
                chunks, over, trouble = None, True, error
            if chunks or not over:
                return chunks or [], False
            # A node begins to move the logs when the application ends, and until then its own are whole.
            if not self.gathers or not (report := await self._cluster.application(container.application)).state.ended:
                if trouble:
                    raise trouble
                return [], True
            async with self._spooling[node]:
                await self._spool(container.application, report.user, node)
        spool = self._spools[container.application, node]
        chunk = await in_thread(spool.next_chunk, container, dict(self.offsets[container]))
        return self._noted([chunk] if chunk else [], not chunk)

    async def _spool(self, application: ApplicationId, user: str, node: NodeId) -> None:
        from mohair.logs.hadoop import aggregated

        loop = asyncio.get_running_loop()
        deadline = loop.time() + aggregated.GATHERING_S
        while (application, node) not in self._spools:
            spool = aggregated.Spool()
            try:
                if not (files := await aggregated.list_files(self._session, application, user, node)):
                    raise LogsMissingError(
                        f"{node} has not handed in its logs; `mohair logs {application}` may get them later"
                    )
                async for chunk in aggregated.read_files(self._session, application, files):
                    await in_thread(spool.add, chunk)
                self._spools[application, node] = spool
            except LogsMissingError:  # A file of the indexed kind is there before it is finished.
                spool.close()
                if loop.time() >= deadline:
                    raise
                await asyncio.sleep(aggregated.POLL_S)
