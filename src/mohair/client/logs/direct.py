"""Reads containers' output through their nodes, by offset."""

import os
from collections.abc import AsyncIterator

from mohair.client.pool import ChannelPool
from mohair.model.errors import AccessDeniedError, UnsupportedCallError
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import LogChunk
from mohair.wire import calls, pb
from mohair.wire.convert import basics

_CONNECTIONS = 256


class LogReader:
    def __init__(self, user: str) -> None:
        self._user = user
        self._pool = ChannelPool(calls.LOGS, _CONNECTIONS)
        self._offsets: dict[ContainerId, dict[bytes, int]] = {}

    async def read(self, container: ContainerId, node: NodeId, wait: float = 0) -> tuple[list[LogChunk], bool]:
        """What is new since the last read, and whether the container is over and has no more."""
        offsets = self._offsets.setdefault(container, {})
        request = pb.ReadLogsRequest(
            container=basics.container_id(container),
            cursors=[pb.LogPiece(file=file, offset=offset) for file, offset in offsets.items()],
            wait_ms=round(wait * 1000),
        )
        try:
            async with self._pool.channel(node, self._user) as channel:
                response = await channel.call(calls.READ_LOGS, request)
        except AccessDeniedError as error:
            # Hadoop's node takes no caller without a token, and serves logs over HTTP only.
            raise UnsupportedCallError(f"the node {node} does not serve logs over RPC ({error})") from None
        offsets.update((piece.file, piece.offset + len(piece.data)) for piece in response.pieces)
        chunks = [LogChunk(container, os.fsdecode(p.file), p.offset, p.data) for p in response.pieces]
        return chunks, response.complete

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

    def forget(self, container: ContainerId) -> None:
        self._offsets.pop(container, None)

    def close(self) -> None:
        self._pool.close()
