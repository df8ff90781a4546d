"""Brings the output of a job's instances to the terminal as it is written."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from mohair.client.cluster import AsyncClusterClient
from mohair.logs.reader import LogReader
from mohair.model.errors import MohairError, UnreachableError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import ContainerState, LogChunk, NodeState
from mohair.net.tasks import Background

_QUIET_S = 1.0
_ASK_AGAIN_S = 3.0
_NODE_PATIENCE_S = 30.0
_LONGEST_LINE_BYTES = 4 << 20

# Takes the name of a stream, "stdout" or "stderr", and bytes for it.
Write = Callable[[str, bytes], Awaitable[None]]


class Follower:
    """With `whole_lines`, instances do not break into each other's lines, unless one pauses in mid-line."""

    def __init__(
        self, cluster: AsyncClusterClient, write: Write, note: Callable[[str], None], whole_lines: bool
    ) -> None:
        self._cluster = cluster
        self._reader = LogReader(cluster)
        self._write = write
        self._note = note
        self._whole_lines = whole_lines
        self._following = Background()
        self._known: set[ContainerId] = set()

    def follow(self, container: ContainerId, node: NodeId) -> None:
        """A restarted master names again the containers that it has taken back."""
        if container not in self._known:
            self._known.add(container)
            self._following.start(self._follow(container, node))

    async def follow_all(self, application: ApplicationId) -> None:
        """With no master to say which containers there are. Returns when the application is over."""
        try:
            async for chunk in self._cluster.logs(application, follow=True):
                if stream := _stream_of(chunk.file):
                    await self._write(stream, chunk.data)
        except MohairError as error:
            self._note(f"the output may be cut short: {error}")

    async def drain(self) -> None:
        """Wait until every container has ended and all that it wrote has been passed on."""
        await self._following.drain()

    async def close(self) -> None:
        await self._following.cancel()
        self._reader.close()

    async def _follow(self, container: ContainerId, node: NodeId) -> None:
        held = {"stdout": b"", "stderr": b""}
        loop = asyncio.get_running_loop()
        held_since = dict.fromkeys(held, loop.time())
        complete = False
        while not complete:
            chunks, complete = await self._read(container, node)
            for stream, before in held.items():
                data = before + b"".join(chunk.data for chunk in chunks if _stream_of(chunk.file) == stream)
                cut = data.rfind(b"\n") + 1
                if cut or not before:
                    held_since[stream] = loop.time()
                stale = len(data) - len(before) < 4096 and loop.time() - held_since[stream] >= _QUIET_S
                if complete or stale or not self._whole_lines or len(data) - cut > _LONGEST_LINE_BYTES:
                    cut = len(data)
                held[stream] = data[cut:]
                if cut:
                    await self._write(stream, data[:cut])
        self._reader.forget(container)

    async def _read(self, container: ContainerId, node: NodeId) -> tuple[list[LogChunk], bool]:
        """A container runs on while its node's agent restarts, so we wait as long as the manager does."""
        clock, rounds = asyncio.get_running_loop().time, count()
        deadline = clock() + (0 if await self._cluster.is_mohair() else _NODE_PATIENCE_S)
        while True:
            try:
                return await self._reader.read(container, node, wait=_QUIET_S)
            except MohairError as error:
                if clock() >= deadline:
                    if not await self._may_come_back(container, node, error):
                        return await self._last_try(container, node)
                    if next(rounds) == 1:
                        self._note(f"the output of {container} is held up: {error}")
                    deadline = clock() + _ASK_AGAIN_S
            await asyncio.sleep(_QUIET_S)

    async def _may_come_back(self, container: ContainerId, node: NodeId, error: MohairError) -> bool:
        with suppress(MohairError):
            # A new manager may not know of the container until its node has joined again.
            if node in [each.id for each in await self._cluster.nodes([NodeState.NEW])]:
                return True
            reports = await self._cluster.containers(container.attempt) if isinstance(error, UnreachableError) else []
            return any(each.id == container and each.state is not ContainerState.COMPLETE for each in reports)
        return False

    async def _last_try(self, container: ContainerId, node: NodeId) -> tuple[list[LogChunk], bool]:
        """The node may have come back just now, with the news that the container is over."""
        try:
            return await self._reader.read(container, node)
        except MohairError as error:
            self._note(f"the output of {container} may be cut short: {error}")
            return [], True


def _stream_of(file: str) -> str | None:
    return {"stdout": "stdout", "stderr": "stderr", "prelaunch.err": "stderr"}.get(file)
