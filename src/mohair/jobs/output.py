"""Brings the output of a job's instances to the terminal as it is written."""

import asyncio
from collections.abc import Awaitable, Callable

from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.logs.follower import LogFollower, LogReader, RpcLogReader
from mohair.model.capabilities import Capability
from mohair.model.errors import MohairError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import LogChunk
from mohair.net.tasks import Background

_QUIET_S = 1.0  # After which a partial line is written.
_TRICKLE_BYTES = 4096  # A read that brings less than this is of an instance that has all but paused.
_MAX_LINE_BYTES = 4 << 20
_STREAMS = {"stdout": "stdout", "stderr": "stderr", "prelaunch.err": "stderr"}  # By log file.

# Takes the name of a stream, "stdout" or "stderr", and bytes for it.
Write = Callable[[str, bytes], Awaitable[None]]


class OutputRelay:
    """Passes containers' stdout and stderr to `write`, and any trouble in reading them to `note`.

    With `whole_lines`, instances do not break into each other's lines, unless one pauses in mid-line.
    """

    def __init__(
        self, cluster: AsyncClusterClient, write: Write, note: Callable[[str], None], whole_lines: bool
    ) -> None:
        self._cluster = cluster
        self._write = write
        self._note = note
        self._whole_lines = whole_lines
        self._logs: LogFollower | None = None
        self._following = Background()
        self._known: set[ContainerId] = set()

    def follow(self, container: ContainerId, node: NodeId) -> None:
        """Start to pass on a container's output. A repeat is ignored, as when a restarted master names it again."""
        if container not in self._known:
            self._known.add(container)
            self._following.start(self._follow(container, node))

    async def follow_all(self, application: ApplicationId) -> None:
        """Pass on all of an application's output until it ends, where no master says which containers there are."""
        try:
            async for chunk in self._cluster.logs(application, follow=True):
                if stream := _STREAMS.get(chunk.file):
                    await self._write(stream, chunk.data)
        except MohairError as error:
            self._note(f"the output may be cut short: {error}")

    async def drain(self) -> None:
        """Wait until every container has ended and all that it wrote has been passed on."""
        await self._following.drain()

    async def close(self) -> None:
        await self._following.cancel()
        if self._logs:
            self._logs.close()

    async def _follow(self, container: ContainerId, node: NodeId) -> None:
        now = asyncio.get_running_loop().time
        held = {"stdout": b"", "stderr": b""}
        held_since = dict.fromkeys(held, now())

        async def pass_on(chunks: list[LogChunk], complete: bool) -> None:
            for stream, before in held.items():
                data = before + b"".join(chunk.data for chunk in chunks if _STREAMS.get(chunk.file) == stream)
                cut = data.rfind(b"\n") + 1
                if cut or not before:
                    held_since[stream] = now()
                paused = len(data) - len(before) < _TRICKLE_BYTES and now() - held_since[stream] >= _QUIET_S
                if complete or paused or not self._whole_lines or len(data) - cut > _MAX_LINE_BYTES:
                    cut = len(data)
                held[stream] = data[cut:]
                if cut:
                    await self._write(stream, data[:cut])

        try:
            on_mohair = await session_of(self._cluster).can(Capability.NODE_LOGS)
            self._logs = self._logs or LogFollower(self._cluster, _reader(self._cluster, on_mohair), note=self._note)
            async for chunks, complete in self._logs.follow(container, node):
                await pass_on(chunks, complete)
        except MohairError as error:
            self._note(f"the output of {container} may be cut short: {error}")
            await pass_on([], complete=True)


def _reader(cluster: AsyncClusterClient, on_mohair: bool) -> LogReader:
    if on_mohair:
        return RpcLogReader(session_of(cluster))
    from mohair.logs.hadoop.reader import PollingLogReader

    return PollingLogReader(cluster, session_of(cluster))
