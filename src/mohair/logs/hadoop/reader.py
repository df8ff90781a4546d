"""Reads a container's output on Hadoop: from its node's web port, and in the end from the aggregated files."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from mohair.config import storage
from mohair.logs.follower import ClusterReports, Read
from mohair.logs.hadoop import aggregated
from mohair.logs.hadoop.node_web import READ_BYTES, WebNode
from mohair.model.errors import FileSystemError, LogsMissingError, MohairError, UnreachableError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import LogChunk
from mohair.net.session import Session
from mohair.net.threads import in_thread
from mohair.wire import calls

T = TypeVar("T")

_MAX_CALLS = 32


class PollSchedule:
    """When to poll next. A poll costs Hadoop's node a call to HDFS, so the pause grows with the time since output."""

    def __init__(self, now: float) -> None:
        self.due = self._last_output = now

    def polled(self, now: float, chunks: Sequence[LogChunk]) -> None:
        if chunks:
            self._last_output = now
        behind = any(len(chunk.data) >= calls.LOG_READ_BYTES // 2 for chunk in chunks)
        self.due = now if behind else now + min(max((now - self._last_output) / 10, 0.25), 3)


class WebLogReader:
    """Reads what the nodes' web ports have now. It never waits for output."""

    read_bytes = READ_BYTES
    grace_s = 0.0

    def __init__(self, cluster: ClusterReports, session: Session) -> None:
        self.aggregates = session.properties.get(storage.LOG_AGGREGATION)
        self.aggregated = aggregated.AggregatedLogs(session)
        self._cluster = cluster
        self._session = session
        self._calls = asyncio.Semaphore(_MAX_CALLS)
        self._addresses: dict[NodeId, str] = {}
        self._listing = asyncio.Lock()

    async def read(self, container: ContainerId, node: NodeId, offsets: Mapping[str, int], wait_s: float) -> Read:
        def read(web_node: WebNode) -> Read:
            ended = not web_node.runs(container)  # Asked first, so that what is read afterwards is whole.
            sizes = web_node.sizes(container)
            if sizes is None and ended and offsets and not self.aggregates:
                raise LogsMissingError(f"{node} no longer has the logs of {container}")
            chunks = web_node.read(container, sizes or {}, offsets)
            return chunks, ended and all(len(chunk.data) < READ_BYTES for chunk in chunks)

        return await self.call(node, read)

    async def call(self, node: NodeId, work: Callable[[WebNode], T]) -> T:
        """Run blocking calls to a node's web port in a thread, of which there is a limited number."""
        async with self._listing:
            if node not in self._addresses:
                self._addresses |= {each.id: each.http_address for each in await self._cluster.nodes()}
        if node not in self._addresses:
            raise UnreachableError(f"the manager does not know the node {node}")
        scheme = storage.web_scheme(self._session.properties, "yarn")
        origin = f"{scheme}://{self._addresses[node].rpartition('://')[2]}"
        async with self._calls:
            return await in_thread(work, WebNode(self._session.web, origin))

    def close(self) -> None:
        """Nothing is held: the connections are the session's."""


class PollingLogReader(WebLogReader):
    """Polls a node for a container's output, and reads the rest from the aggregated files once the node lets go."""

    grace_s = 30.0  # Hadoop's manager forgets a container that has ended, and its node may still have the logs.

    def __init__(self, cluster: ClusterReports, session: Session) -> None:
        super().__init__(cluster, session)
        self._schedules: dict[ContainerId, PollSchedule] = {}
        self._spools: dict[tuple[ApplicationId, NodeId], aggregated.Spool] = {}
        self._spooling: defaultdict[NodeId, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def read(self, container: ContainerId, node: NodeId, offsets: Mapping[str, int], wait_s: float) -> Read:
        now = asyncio.get_running_loop().time
        deadline, key = now() + wait_s, (container.application, node)
        schedule = self._schedules.setdefault(container, PollSchedule(now()))
        while key not in self._spools:
            if wait_s:
                await asyncio.sleep(min(schedule.due, deadline) - now())
                if schedule.due > deadline:
                    return [], False
            try:
                chunks, complete = await super().read(container, node, offsets, 0)
            except MohairError:
                if await self._spool(container, node):
                    break
                raise
            schedule.polled(now(), chunks)
            if chunks or not (complete or wait_s):
                return chunks, False
            if complete and not await self._spool(container, node):
                del self._schedules[container]
                return [], True
        chunk = await in_thread(self._spools[key].next_chunk, container, offsets)
        return ([chunk], False) if chunk else ([], True)

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()

    async def _spool(self, container: ContainerId, node: NodeId) -> bool:
        """Copy a node's aggregated logs to this machine, if they are now the ones to read.

        A node begins to move the logs when the application ends, and until then its own are whole.
        """
        application = container.application
        if not self.aggregates or not (report := await self._cluster.application(application)).state.ended:
            return False
        try:
            aggregated.require_within_reach(self._session.properties, application)
        except FileSystemError:
            if await self.call(node, lambda web_node: web_node.sizes(container)):
                return False
            raise
        async with self._spooling[node]:
            if (application, node) not in self._spools:
                self._spools[application, node] = await self.aggregated.spool(application, report.user, node)
        return True
