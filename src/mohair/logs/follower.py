"""Follows a container's output: reads it by offset, waits for a node that may come back, and sees its end.

`mohair run`, `mohair logs` and `ClusterClient.logs` all use `LogFollower`. They differ in how they learn of
containers, and in how long they wait. A `LogReader` makes the single reads, in Mohair's way or in Hadoop's.
"""

import asyncio
import math
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import suppress
from typing import Protocol

from mohair.logs.index import INDEX
from mohair.logs.own_disk import OwnDisk
from mohair.model import records
from mohair.model.errors import MohairError, UnreachableError, YarnError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.records import ContainerState, LogChunk, NodeState
from mohair.net.backoff import backoff
from mohair.net.pool import ChannelPool
from mohair.net.session import Session
from mohair.net.tasks import abandon
from mohair.wire import calls, pb
from mohair.wire.calls import Call, Request, Response
from mohair.wire.convert import basics

LIVE_NODE_STATES = (NodeState.RUNNING, NodeState.UNHEALTHY, NodeState.DECOMMISSIONING)
SHORT_PATIENCE_S = 10.0  # For a caller who can ask again. A node rejoins, or its agent restarts, in less.

_CONNECTIONS = 256
_WAIT_S = 1.0  # For new output, in one read.
_RETRY_S = 0.1, 1.0
_ASK_AGAIN_S = 3.0  # Between two questions to the manager about a container that cannot be read.

# The new output, and whether the container has ended and has no more.
Read = tuple[list[LogChunk], bool]


class ClusterReports(Protocol):
    """The part of the cluster client that is needed to find logs."""

    async def application(self, application: ApplicationId) -> records.ApplicationReport: ...

    async def attempts(self, application: ApplicationId) -> list[records.AttemptReport]: ...

    async def containers(self, attempt: AttemptId) -> list[records.ContainerReport]: ...

    async def nodes(self, states: Collection[NodeState] = ()) -> list[records.NodeReport]: ...


class LogReader(Protocol):
    """One way to fetch a container's output."""

    read_bytes: int  # A read that returns this much may have left more behind.
    grace_s: float  # How long a failed read is tried again, whatever the manager says of the container.

    async def read(self, container: ContainerId, node: NodeId, offsets: Mapping[str, int], wait_s: float) -> Read:
        """Fetch what lies past each file's offset, waiting up to `wait_s` for there to be some."""

    def close(self) -> None: ...


class LogFollower:
    """Follows any number of containers, and remembers how far it has read each one's files.

    A container runs on while its node's agent restarts or its manager fails over. So a failed read is tried again
    for as long as the manager expects the node back, or for `patience_s`, which all silent nodes share. `note` is
    told of a wait that lasts.
    """

    def __init__(
        self,
        cluster: ClusterReports,
        reader: LogReader,
        patience_s: float = math.inf,
        note: Callable[[str], None] | None = None,
    ) -> None:
        self.offsets: defaultdict[ContainerId, dict[str, int]] = defaultdict(dict)
        self._cluster = cluster
        self._reader = reader
        self._patience_s = patience_s
        self._note = note
        self._silent_since: dict[NodeId, float] = {}

    async def follow(self, container: ContainerId, node: NodeId, to_the_end: bool = True) -> AsyncIterator[Read]:
        """Yield each read of a started container's output, or raise the error that put the rest out of reach.

        With `to_the_end` it goes on until the node has seen the last of the container's processes, and yields an
        empty read for each quiet second. Without, it stops once it has caught up, so a busy writer cannot hold it.
        """
        offsets, wait_s = self.offsets[container], _WAIT_S if to_the_end else 0
        ahead: asyncio.Task[Read] | None = None
        try:
            while True:
                chunks, complete = await (ahead or self._read(container, node, wait_s))
                self._silent_since.pop(node, None)
                is_behind = sum(len(chunk.data) for chunk in chunks) >= self._reader.read_bytes
                chunks = _index_first(chunks, self._reader.read_bytes)
                offsets.update((chunk.file, chunk.offset + len(chunk.data)) for chunk in chunks)
                ahead = asyncio.create_task(self._read(container, node, wait_s)) if is_behind and not complete else None
                yield chunks, complete
                if complete or not (to_the_end or is_behind):
                    break
        finally:
            if ahead:
                abandon(ahead)
        if to_the_end:
            del self.offsets[container]

    def close(self) -> None:
        self._reader.close()

    async def _read(self, container: ContainerId, node: NodeId, wait_s: float) -> Read:
        now, pauses, times_asked = asyncio.get_running_loop().time, backoff(*_RETRY_S), 0
        began = now()
        ask_at = began + self._reader.grace_s
        while True:
            try:
                return await self._reader.read(container, node, self.offsets[container], wait_s)
            except MohairError as error:
                self._silent_since.setdefault(node, began)
                if now() >= min(self._silent_since.values()) + self._patience_s:
                    raise
                if now() >= ask_at:
                    is_recent = now() < self._silent_since.get(node, began) + SHORT_PATIENCE_S
                    if not await self._may_come_back(container, node, error, is_recent):
                        break
                    ask_at, times_asked = now() + _ASK_AGAIN_S, times_asked + 1
                    if times_asked == 2 and self._note:
                        self._note(f"the output of {container} is held up: {error}")
            await asyncio.sleep(next(pauses))
        # The node may have come back just now, and have told the manager that the container has ended.
        return await self._reader.read(container, node, self.offsets[container], 0)

    async def _may_come_back(self, container: ContainerId, node: NodeId, error: MohairError, is_recent: bool) -> bool:
        """Say whether to wait for a node. If the container has ended, that is only while its silence `is_recent`."""
        with suppress(MohairError):
            # A new manager lists a node as NEW until it rejoins, perhaps on another port, with its containers.
            if any(each.id.host == node.host for each in await self._cluster.nodes([NodeState.NEW])):
                return True
            if not isinstance(error, UnreachableError):
                return False
            if is_recent and any(each.id == node for each in await self._cluster.nodes(LIVE_NODE_STATES)):
                return True
            reports = await self._cluster.containers(container.attempt)
            return any(each.id == container and each.state is not ContainerState.COMPLETE for each in reports)
        return False


def unread(chunk: LogChunk, offsets: Mapping[str, int]) -> LogChunk | None:
    """The part of a chunk that lies past its file's offset, if any does."""
    skip = max(offsets.get(chunk.file, 0) - chunk.offset, 0)
    data = chunk.data[skip:]
    return LogChunk(chunk.container, chunk.file, chunk.offset + skip, data) if data else None


def _index_first(chunks: list[LogChunk], read_bytes: int) -> list[LogChunk]:
    """Put a job's index before the output that it describes. If it fills a read, that output waits for the rest."""
    index = [chunk for chunk in chunks if chunk.file == INDEX]
    if index and len(index[0].data) >= read_bytes:
        return index
    return index + [chunk for chunk in chunks if chunk.file != INDEX]


class RpcLogReader:
    """Reads from Mohair's nodes, which hold a call open until there is new output."""

    read_bytes = calls.LOG_READ_BYTES
    grace_s = 0.0

    def __init__(self, session: Session) -> None:
        self.disk = OwnDisk(session)
        self._session = session
        self._pool = ChannelPool(calls.LOGS, _CONNECTIONS)

    async def read(self, container: ContainerId, node: NodeId, offsets: Mapping[str, int], wait_s: float) -> Read:
        return await self.disk.read(
            lambda files: (files.read(container, offsets, self.read_bytes), False),
            lambda: self._ask(container, node, offsets, wait_s),
            lambda read: sum(len(chunk.data) for chunk in read[0]) >= self.read_bytes,
        )

    async def _ask(self, container: ContainerId, node: NodeId, offsets: Mapping[str, int], wait_s: float) -> Read:
        request = pb.ReadLogsRequest(
            container=basics.container_id(container),
            cursors=[pb.LogPiece(file=os.fsencode(file), offset=offset) for file, offset in offsets.items()],
            wait_ms=round(wait_s * 1000),
        )
        response = await self.call(node, calls.READ_LOGS, request)
        return [LogChunk(container, os.fsdecode(p.file), p.offset, p.data) for p in response.pieces], response.complete

    async def call(self, node: NodeId, call: Call[Request, Response], request: Request, /) -> Response:
        if not self._session.identity.proof:
            async with self._pool.channel(node, self._session.identity.user) as channel:
                return await channel.call(call, request)
        try:
            return await self._session.manager.call(call, request)  # Only the manager knows whose token is whose.
        except YarnError as error:  # Its failure to reach the node has no class of its own on the wire.
            raise UnreachableError(str(error)) if type(error) is YarnError else error from None

    def close(self) -> None:
        self._pool.close()
