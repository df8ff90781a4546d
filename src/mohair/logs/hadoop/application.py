"""All of an application's output on Hadoop, whose manager lists a container only while it lives.

Those that have ended are in the aggregated files, once the application has ended too. Until then, and on a
cluster with no aggregation, they are found by their numbers, which count up from 1, on the nodes that know the
application.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import suppress
from itertools import count, islice

from mohair.logs.follower import LIVE_NODE_STATES, SHORT_PATIENCE_S, ClusterReports, LogFollower, unread
from mohair.logs.hadoop import aggregated
from mohair.logs.hadoop.reader import PollSchedule, WebLogReader
from mohair.model.errors import ApplicationNotFoundError, LogsMissingError, MohairError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId, first_of_epoch
from mohair.model.records import ApplicationReport, LogChunk, NodeState
from mohair.net.client import CONNECT_TIMEOUT_S
from mohair.net.session import Session
from mohair.system.common import now_ms
from mohair.wire import calls, pb
from mohair.wire.convert import basics

_MARGIN_MS = 600_000  # The most by which a node reports its health late, or aggregates its logs.
_AT_ONCE = 16
_MAX_GAP = 16  # Of numbers that were spent on grants which never ran.
_MAX_NAMED = 5

log = logging.getLogger(__name__)


class HadoopLogs:
    """Reads all of one application's output. An object is good for one call of `chunks`."""

    def __init__(self, cluster: ClusterReports, session: Session, application: ApplicationId) -> None:
        self._cluster = cluster
        self._session = session
        self._reader = WebLogReader(cluster, session)
        self._follower = LogFollower(cluster, self._reader, SHORT_PATIENCE_S)
        self._aggregated = self._reader.aggregated
        self._application = application
        self._known: set[ContainerId] = set()
        self._unread: dict[ContainerId, NodeId] = {}
        self._failures: dict[object, str] = {}  # Why logs are missing, mostly by node.

    async def chunks(self, follow: bool) -> AsyncIterator[LogChunk]:
        """Yield the output so far, or with `follow` all of it. `LogsMissingError` then names any that is missing."""
        try:
            report = await self._cluster.application(self._application)
        except ApplicationNotFoundError:  # The logs outlast the manager's memory.
            user = self._session.identity.user
            if not self._reader.aggregates or not (files := await self._aggregated.files(self._application, user)):
                raise
            async for chunk in self._aggregated.read(self._application, files):
                yield chunk
            return
        now = asyncio.get_running_loop().time
        schedule, searched, warned = PollSchedule(now()), False, False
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
            if not warned and (blocked := self._failures.keys() & self._unread.values()):
                warned = True
                log.warning("some logs cannot be followed for now: %s", self._failures[min(blocked, key=str)])
            schedule.polled(now(), last)
            await asyncio.sleep(schedule.due - now())
        if report.state.ended:
            async for chunk in self._after_the_end(report):
                yield chunk
        if self._failures:
            reasons = list(dict.fromkeys(self._failures.values()))
            if len(reasons) > _MAX_NAMED:
                reasons[_MAX_NAMED:] = [f"and {len(reasons) - _MAX_NAMED} more"]
            raise LogsMissingError("\n  ".join([f"some logs of {self._application} are missing:", *reasons]))

    async def _after_the_end(self, report: ApplicationReport) -> AsyncIterator[LogChunk]:
        """Yield what is still unread: from the aggregated files, and then from any node that still has logs."""
        self._failures.clear()
        masters = {a.master_container for a in await self._cluster.attempts(report.id) if a.master_container}
        if self._reader.aggregates:
            holders = await self._await_aggregation(report)
            try:
                files = await self._aggregated.files(report.id, report.user)
                async for whole in self._aggregated.read(report.id, files):
                    self._known.add(whole.container)
                    self._unread.pop(whole.container, None)
                    offsets = self._follower.offsets[whole.container]
                    if chunk := unread(whole, offsets):
                        offsets[chunk.file] = chunk.offset + len(chunk.data)
                        yield chunk
            except MohairError as error:
                self._failures[report.id] = str(error)
            if not holders and not self._failures:
                self._unread.clear()  # They never ran.
        else:
            holders = await self._holders()
            await self._note_absent_nodes(report)
        await self._search(holders)
        deadline = asyncio.get_running_loop().time() + aggregated.AGGREGATION_S
        while self._unread and asyncio.get_running_loop().time() < deadline:  # Some may still be being stopped.
            async for chunk in self._from_nodes(()):
                yield chunk
            for container in [each for each, node in self._unread.items() if node in self._failures]:
                del self._unread[container]
            if self._unread:
                await asyncio.sleep(aggregated.POLL_S)
        for container in sorted(masters - {each for each, offsets in self._follower.offsets.items() if offsets}):
            self._failures[container] = f"{container}, the master, never started, or its logs are no longer kept"
        for container, node in self._unread.items():
            self._failures[container] = f"{container} has not yet stopped on {node}"

    async def _await_aggregation(self, report: ApplicationReport) -> list[NodeId]:
        """Wait for the nodes to aggregate the logs, and return those that still have some.

        The manager's status is not enough. It waits ten minutes for a node that was granted a container and ran
        none, and a new manager does not know what the old one was told.
        """
        loop = asyncio.get_running_loop()
        recent = now_ms() - report.finished_ms < _MARGIN_MS
        deadline = loop.time() + (aggregated.AGGREGATION_S if recent else 0)
        request = pb.GetApplicationReportRequestProto(application_id=basics.application_id(report.id))
        holders: list[NodeId] | None = None
        while True:
            message = (await self._session.manager.call(calls.APPLICATION, request)).application_report
            status = pb.LogAggregationStatusProto.Name(message.log_aggregation_status)
            if status == "LOG_SUCCEEDED":
                self._failures.clear()
                return []
            holders = await self._holders(holders)
            if not (holders or self._failures) or status == "LOG_FAILED" or loop.time() >= deadline:
                break
            await asyncio.sleep(aggregated.POLL_S)
        if status == "LOG_FAILED":
            self._failures[status] = "a node failed to move its logs to the file system; the manager's page names it"
        if not recent:  # A node that could aggregate them has long since done so.
            self._failures = {key: why for key, why in self._failures.items() if key == status}
        await self._note_absent_nodes(report, until_ms=report.finished_ms + _MARGIN_MS)
        return holders

    async def _note_absent_nodes(self, report: ApplicationReport, until_ms: float = math.inf) -> None:
        for node in await self._cluster.nodes([NodeState.LOST, NodeState.SHUTDOWN]):
            if report.submitted_ms - _MARGIN_MS < node.health_reported_ms < until_ms:
                self._failures[node.id] = f"any on {node.id}, which is {node.state}"

    async def _live(self, report: ApplicationReport) -> Collection[ContainerId]:
        """List the containers that the manager knows now, and add them to those to be read."""
        live = {c.id: c.node for c in await self._cluster.containers(report.attempt)} if report.attempt else {}
        self._known |= live.keys()
        self._unread |= live
        return live

    async def _from_nodes(self, live: Collection[ContainerId]) -> AsyncIterator[LogChunk]:
        """Catch up with each unread container in order. The first reads of several are made at once."""
        waiting = iter(sorted(self._unread))
        while batch := [self._catch_up(container, container in live) for container in islice(waiting, _AT_ONCE)]:
            firsts = await asyncio.gather(*(anext(chunks, None) for chunks in batch))
            for first, rest in zip(firsts, batch, strict=True):
                if first:
                    yield first
                async for chunk in rest:
                    yield chunk

    async def _catch_up(self, container: ContainerId, live: bool) -> AsyncIterator[LogChunk]:
        node = self._unread[container]
        try:
            async for chunks, complete in self._follower.follow(container, node, to_the_end=False):
                self._failures.pop(node, None)
                if complete and not live:  # To its node, one that has yet to start looks the same.
                    del self._unread[container]
                for chunk in chunks:
                    yield chunk
        except MohairError as error:
            self._failures[node] = f"those on {node}: {error}"

    async def _holders(self, among: Iterable[NodeId] | None = None) -> list[NodeId]:
        """The nodes that know the application. Those that do not answer are noted."""
        if among is None:
            among = [node.id for node in await self._cluster.nodes(LIVE_NODE_STATES)]
        holders = []

        async def ask(node: NodeId) -> None:
            self._failures[node] = f"any on {node}, whose web port did not answer"
            try:
                if await self._reader.call(node, lambda web_node: web_node.holds(self._application)):
                    holders.append(node)
                del self._failures[node]
            except MohairError as error:
                self._failures[node] = f"any on {node}: {error}"

        with suppress(TimeoutError):
            async with asyncio.timeout(CONNECT_TIMEOUT_S * 1.5):
                await asyncio.gather(*map(ask, among))
        return holders

    async def _search(self, holders: list[NodeId]) -> None:
        """Find on these nodes the containers that the manager no longer lists."""
        if not holders:
            return
        attempts = await self._cluster.attempts(self._application)
        masters = {attempt.master_container for attempt in attempts if attempt.master_container}
        epochs = [container.epoch for container in self._known | masters] or [0]
        spare = 1 if self._session.endpoints.recovers else 0  # A new manager may have granted some, all ended.
        for attempt in attempts:
            for epoch in range(min(epochs), max(epochs) + 1 + spare):
                await self._search_series(attempt.id, epoch, holders)

    async def _search_series(self, attempt: AttemptId, epoch: int, holders: list[NodeId]) -> None:
        """Try an attempt's container numbers in one epoch, until `_MAX_GAP` in a row are unused."""

        async def look(container: ContainerId, node: NodeId) -> None:
            try:
                if await self._reader.call(node, lambda web: node not in self._failures and web.sizes(container)):
                    self._known.add(container)
                    self._unread[container] = node
            except MohairError as error:
                self._failures[node] = f"those on {node}: {error}"

        for first in count(first_of_epoch(epoch) + 1, _MAX_GAP):
            unknown = {ContainerId(attempt, number) for number in range(first, first + _MAX_GAP)} - self._known
            await asyncio.gather(*(look(container, node) for container in unknown for node in holders))
            if not any(c.attempt == attempt and c.epoch == epoch and first <= c.number for c in self._known):
                return
