"""All of an application's output on Hadoop, whose manager lists a container only while it lives.

Those that have ended are in the gathered files, once the application is over. Until then, and on a cluster
that gathers none, they are found by their numbers, which count up from 1, on the nodes that know the application.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import suppress
from itertools import count, islice
from typing import Any

from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.logs.hadoop import aggregated
from mohair.logs.hadoop.node_web import READ_BYTES
from mohair.logs.reader import LogReader, Pace
from mohair.model.errors import ApplicationNotFoundError, LogsMissingError, MohairError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId, first_of_epoch
from mohair.model.records import ApplicationReport, LogChunk, NodeState
from mohair.net.client import CONNECT_TIMEOUT_S
from mohair.net.threads import in_thread
from mohair.system.common import now_ms
from mohair.wire import calls, pb
from mohair.wire.convert import basics

_MARGIN_MS = 600_000  # The most by which a node reports its health late, or hands in its logs.
_AT_ONCE = 16
_LONGEST_GAP = 16  # Of numbers that were spent on grants which never ran.
_NAMED = 5

log = logging.getLogger(__name__)


class HadoopLogs:
    def __init__(self, cluster: AsyncClusterClient, reader: LogReader, application: ApplicationId) -> None:
        self._cluster = cluster
        self._session = session_of(cluster)
        self._reader = reader
        self._application = application
        self._known: set[ContainerId] = set()
        self._unread: dict[ContainerId, NodeId] = {}
        self._troubles: dict[Any, str] = {}  # Mostly by node.

    async def chunks(self, follow: bool) -> AsyncIterator[LogChunk]:
        try:
            report = await self._cluster.application(self._application)
        except ApplicationNotFoundError:  # The logs outlast the manager's memory.
            if not self._reader.gathers or not (files := await self._files(self._session.identity.user)):
                raise
            async for chunk in aggregated.read_files(self._session, self._application, files):
                yield chunk
            return
        now = asyncio.get_running_loop().time
        pace, searched, warned = Pace(now()), False, False
        while not report.state.ended:
            live, last = await self._live(report), []
            if not searched:
                searched = True
                await self._search(await self._holders())
            async for chunk in self._from_nodes(live):
                last = [chunk]
                yield chunk
            report = await self._cluster.application(self._application)
            if not follow or report.state.ended:
                break
            if not warned and (blocked := self._troubles.keys() & self._unread.values()):
                warned = True
                log.warning("some logs cannot be followed for now: %s", self._troubles[min(blocked)])
            pace.looked(now(), last)
            await asyncio.sleep(pace.due - now())
        if report.state.ended:
            async for chunk in self._after_the_end(report):
                yield chunk
        if self._troubles:
            reasons = list(dict.fromkeys(self._troubles.values()))
            more = [f"and {len(reasons) - _NAMED} more"] * (len(reasons) > _NAMED)
            raise LogsMissingError(
                "\n  ".join([f"some logs of {self._application} are missing:", *reasons[:_NAMED], *more])
            )

    async def _after_the_end(self, report: ApplicationReport) -> AsyncIterator[LogChunk]:
        self._troubles.clear()
        masters = {a.master_container for a in await self._cluster.attempts(report.id) if a.master_container}
        holders = await self._await_gathering(report) if self._reader.gathers else await self._holders()
        if self._reader.gathers:
            try:
                async for whole in aggregated.read_files(self._session, report.id, await self._files(report.user)):
                    self._known.add(whole.container)
                    self._unread.pop(whole.container, None)
                    offsets = self._reader.offsets[whole.container]
                    if chunk := aggregated.unread(whole, offsets):
                        offsets[chunk.file] = chunk.offset + len(chunk.data)
                        yield chunk
            except MohairError as error:
                self._troubles[report.id] = str(error)
            if not holders and not self._troubles:
                self._unread.clear()  # They never ran.
        else:
            await self._note_absent_nodes(report)
        await self._search(holders)
        deadline = asyncio.get_running_loop().time() + aggregated.GATHERING_S
        while self._unread and asyncio.get_running_loop().time() < deadline:  # Some may still be being stopped.
            async for chunk in self._from_nodes(()):
                yield chunk
            for container in [each for each, node in self._unread.items() if node in self._troubles]:
                del self._unread[container]
            await asyncio.sleep(aggregated.POLL_S * bool(self._unread))
        for container in sorted(masters - {each for each, offsets in self._reader.offsets.items() if offsets}):
            self._troubles[container] = f"{container}, the master, never started, or its logs are no longer kept"
        for container, node in self._unread.items():
            self._troubles[container] = f"{container} has not yet stopped on {node}"

    async def _await_gathering(self, report: ApplicationReport) -> list[NodeId]:
        """Returns the nodes that still have logs.

        The manager's word is not enough. It waits ten minutes for a node that was granted a container and ran
        none, and a new manager does not know what the old one was told.
        """
        loop = asyncio.get_running_loop()
        recent = now_ms() - report.finished_ms < _MARGIN_MS
        deadline = loop.time() + aggregated.GATHERING_S * recent
        request = pb.GetApplicationReportRequestProto(application_id=basics.application_id(report.id))
        holders: list[NodeId] | None = None
        while True:
            message = (await self._session.manager.call(calls.APPLICATION, request)).application_report
            status = pb.LogAggregationStatusProto.Name(message.log_aggregation_status)
            if status == "LOG_SUCCEEDED":
                self._troubles.clear()
                return []
            holders = await self._holders(holders)
            if not (holders or self._troubles) or status == "LOG_FAILED" or loop.time() >= deadline:
                break
            await asyncio.sleep(aggregated.POLL_S)
        if status == "LOG_FAILED":
            self._troubles[status] = "a node failed to move its logs to the file system; the manager's page names it"
        if not recent:  # A node that could hand them in has long since done so.
            self._troubles = {key: why for key, why in self._troubles.items() if key == status}
        await self._note_absent_nodes(report, until_ms=report.finished_ms + _MARGIN_MS)
        return holders

    async def _note_absent_nodes(self, report: ApplicationReport, until_ms: float = math.inf) -> None:
        for node in await self._cluster.nodes([NodeState.LOST, NodeState.SHUTDOWN]):
            if report.submitted_ms - _MARGIN_MS < node.health_reported_ms < until_ms:
                self._troubles[node.id] = f"any on {node.id}, which is {node.state}"

    async def _files(self, user: str) -> aggregated.Files:
        return await aggregated.list_files(self._session, self._application, user)

    async def _live(self, report: ApplicationReport) -> Collection[ContainerId]:
        live = {c.id: c.node for c in await self._cluster.containers(report.attempt)} if report.attempt else {}
        self._known |= live.keys()
        self._unread |= live
        return live

    async def _from_nodes(self, live: Collection[ContainerId]) -> AsyncIterator[LogChunk]:
        waiting = iter(sorted(self._unread))
        while batch := list(islice(waiting, _AT_ONCE)):
            firsts = await asyncio.gather(*(self._read(container, container in live) for container in batch))
            for container, chunks in zip(batch, firsts, strict=True):
                while True:
                    for chunk in chunks:
                        yield chunk
                    if all(len(chunk.data) < READ_BYTES for chunk in chunks):
                        break
                    chunks = await self._read(container, container in live)

    async def _read(self, container: ContainerId, live: bool) -> list[LogChunk]:
        node = self._unread[container]
        try:
            chunks, over = await self._reader.from_web(container, node)
        except MohairError as error:
            self._troubles[node] = f"those on {node}: {error}"
            return []
        self._troubles.pop(node, None)
        if over and not live and all(len(chunk.data) < READ_BYTES for chunk in chunks or ()):
            del self._unread[container]
        return chunks or []

    async def _holders(self, among: Iterable[NodeId] | None = None) -> list[NodeId]:
        """The nodes that know the application. Those that do not answer are noted."""
        if among is None:
            states = [NodeState.RUNNING, NodeState.UNHEALTHY, NodeState.DECOMMISSIONING]
            among = [node.id for node in await self._cluster.nodes(states)]
        holders = []

        async def ask(node: NodeId) -> None:
            self._troubles[node] = f"any on {node}, whose web port did not answer"
            try:
                web_node = await self._reader.web_node(node)
                async with self._reader.web_calls:
                    if await in_thread(web_node.holds, self._application):
                        holders.append(node)
                del self._troubles[node]
            except MohairError as error:
                self._troubles[node] = f"any on {node}: {error}"

        with suppress(TimeoutError):
            async with asyncio.timeout(CONNECT_TIMEOUT_S * 1.5):
                await asyncio.gather(*map(ask, among))
        return holders

    async def _search(self, holders: list[NodeId]) -> None:
        if not holders:
            return
        attempts = await self._cluster.attempts(self._application)
        masters = {attempt.master_container for attempt in attempts if attempt.master_container}
        epochs = [container.epoch for container in self._known | masters] or [0]
        spare = int(self._session.endpoints.recovers)
        for attempt in attempts:
            for epoch in range(min(epochs), max(epochs) + 1 + spare):
                await self._search_series(attempt.id, epoch, holders)

    async def _search_series(self, attempt: AttemptId, epoch: int, holders: list[NodeId]) -> None:
        async def look(container: ContainerId, node: NodeId) -> None:
            try:
                web_node = await self._reader.web_node(node)
                async with self._reader.web_calls:
                    sizes = None if node in self._troubles else await in_thread(web_node.sizes, container)
                if sizes:
                    self._known.add(container)
                    self._unread[container] = node
            except MohairError as error:
                self._troubles[node] = f"those on {node}: {error}"

        for first in count(first_of_epoch(epoch) + 1, _LONGEST_GAP):
            unknown = {ContainerId(attempt, number) for number in range(first, first + _LONGEST_GAP)} - self._known
            await asyncio.gather(*(look(container, node) for container in unknown for node in holders))
            if not any(c.attempt == attempt and c.epoch == epoch and first <= c.number for c in self._known):
                return
