"""Brings the output of a job's instances to the terminal as it is written."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.jobs.client import JobClient
from mohair.logs.application import AnyNodeReader
from mohair.logs.follower import LogFollower, LogReader
from mohair.logs.layout import STREAM_OF
from mohair.model.capabilities import Capability
from mohair.model.errors import MohairError
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import LogChunk
from mohair.net.backoff import backoff
from mohair.net.tasks import Background, Notifier, wait_for_event

_QUIET_S = 1.0  # After which a partial line is written.
_TRICKLE_BYTES = 4096  # A read that brings less than this is of an instance that has all but paused.
_MAX_LINE_BYTES = 4 << 20
# After a small read of one container among several, more is left to gather, since each read costs the node time.
_SMALL_BYTES = 64 << 10
_GATHER_S = 0.1
_MAX_UNTRIED = 256  # Containers that wait for their first read. With more, the job's events wait instead.
_REMEMBERED = 4096  # The last containers to end, which a restarted master may name again.
_START_PAUSES_S = 0.01, 1.0
_STATUS_PAUSE_S = 0.1

# Takes the name of a stream, "stdout" or "stderr", and bytes for it.
Write = Callable[[str, bytes], Awaitable[None]]


class OutputRelay:
    """Passes the stdout and stderr of a job's containers to `write`, and any trouble in reading them to `note`.

    With `whole_lines`, instances do not break into each other's lines, unless one pauses in mid-line.
    """

    def __init__(self, job: JobClient, write: Write, note: Callable[[str], None], whole_lines: bool) -> None:
        self._job = job
        self._cluster = job.cluster
        self._write = write
        self._note = note
        self._whole_lines = whole_lines
        self._logs: LogFollower | None = None
        self._following = Background()
        self._untried = asyncio.Semaphore(_MAX_UNTRIED)
        self._live: set[ContainerId] = set()
        self._finishes = Notifier()
        self._ended: dict[ContainerId, None] = {}
        self._cut_short: dict[ContainerId, int] = {}  # With how much of each one's output had been read.
        self._has_failed = False
        self._job_ended = asyncio.Event()
        self._asking = asyncio.Lock()
        self._asked_at = -math.inf
        self._in_use: set[ContainerId] | None = None

    async def follow(self, container: ContainerId, node: NodeId) -> None:
        """Start to pass on a container's output. A repeat is ignored."""
        if container not in self._live and container not in self._ended:
            await self._untried.acquire()
            self._live.add(container)
            self._following.start(self._follow(container, node))

    async def catch_up(self) -> None:
        """Give the output of the containers that have ended a moment to be passed on, before that of a later one."""
        if self._live and (summary := (await self._job.status()).summary):
            ended = self._live - {each.container for role in summary.roles.values() for each in role.running}
            await self._finishes.until(None, lambda: ended.isdisjoint(self._live), _QUIET_S)

    async def follow_all(self) -> None:
        """Pass on all of the job's output until it ends, where nothing says which containers there are."""
        try:
            async for chunk in self._cluster.logs(self._job.application, follow=True):
                if stream := STREAM_OF.get(chunk.file):
                    await self._write(stream, chunk.data)
        except MohairError as error:
            self._has_failed = True
            self._note(f"the output may be cut short: {error}")

    async def drain(self) -> None:
        """Wait until all that the containers wrote has been passed on, once the job has ended."""
        self._job_ended.set()
        await self._following.drain()

    async def is_whole(self) -> bool:
        """Say whether all the output was read of every instance that ran to its end, and was not lost with its node."""
        if self._has_failed or not self._cut_short:
            return not self._has_failed
        with suppress(MohairError):
            async for reply in self._job.follow(with_ends=True):
                for ends in reply.events.ends:
                    if (read_bytes := self._cut_short.get(ends.container)) is not None:
                        sizes = (end.logged_bytes for end in ends.instances if end.exit_status >= 0)
                        if any(size is None or size > read_bytes for size in sizes):
                            return False
            return True
        return False

    async def close(self) -> None:
        await self._following.cancel()
        if self._logs:
            self._logs.close()

    async def _follow(self, container: ContainerId, node: NodeId) -> None:
        lines, pauses_s = _Lines(self._write, self._whole_lines), backoff(*_START_PAUSES_S)
        is_untried, may_yet_start = True, True
        try:
            logs = await self._follower()
            while True:
                # A container is announced before its node has it, and the node then takes it for one that has ended.
                may_yet_start = may_yet_start and not self._job_ended.is_set()
                async for chunks, complete in logs.follow(container, node):
                    may_yet_start = may_yet_start and complete and not chunks
                    await lines.add(chunks, complete)
                    if is_untried:
                        is_untried = False
                        self._untried.release()
                    if self._whole_lines and not complete and 0 < sum(len(each.data) for each in chunks) < _SMALL_BYTES:
                        await wait_for_event(self._job_ended, _GATHER_S)
                if not may_yet_start:
                    break
                await wait_for_event(self._job_ended, next(pauses_s))
                may_yet_start = await self._is_in_use(container)
        except MohairError as error:
            self._cut_short[container] = lines.read_bytes
            self._note(f"the output of {container} may be cut short: {error}")
            await lines.add([], complete=True)
        except Exception:
            self._has_failed = True
            raise
        finally:
            if is_untried:
                self._untried.release()
            self._live.remove(container)
            self._finishes.notify(None)
            self._ended[container] = None
            if len(self._ended) > _REMEMBERED:
                del self._ended[next(iter(self._ended))]

    async def _is_in_use(self, container: ContainerId) -> bool:
        """Whether the job may still have an instance in the container. All who wait for an answer share one call."""
        now = asyncio.get_running_loop().time
        wanted_at = now()
        async with self._asking:
            if self._asked_at < wanted_at:
                await wait_for_event(self._job_ended, self._asked_at + _STATUS_PAUSE_S - now())
                self._asked_at, self._in_use = now(), None
                if not self._job_ended.is_set() and (summary := (await self._job.status()).summary):
                    self._in_use = {each.container for role in summary.roles.values() for each in role.running}
            return self._in_use is None or container in self._in_use

    async def _follower(self) -> LogFollower:
        on_mohair = await session_of(self._cluster).can(Capability.NODE_LOGS)
        self._logs = self._logs or LogFollower(self._cluster, _reader(self._cluster, on_mohair), note=self._note)
        return self._logs


class _Lines:
    """Passes on one container's output. With `whole_lines` it holds back a line that is still being written."""

    def __init__(self, write: Write, whole_lines: bool) -> None:
        self.read_bytes = 0
        self._write = write
        self._whole_lines = whole_lines
        self._held = {"stdout": b"", "stderr": b""}
        self._held_since = dict.fromkeys(self._held, 0.0)

    async def add(self, chunks: list[LogChunk], complete: bool) -> None:
        now = asyncio.get_running_loop().time
        self.read_bytes += sum(len(chunk.data) for chunk in chunks if chunk.file in self._held)
        for stream, before in self._held.items():
            data = before + b"".join(chunk.data for chunk in chunks if STREAM_OF.get(chunk.file) == stream)
            cut = data.rfind(b"\n") + 1
            if cut or not before:
                self._held_since[stream] = now()
            paused = len(data) - len(before) < _TRICKLE_BYTES and now() - self._held_since[stream] >= _QUIET_S
            if complete or paused or not self._whole_lines or len(data) - cut > _MAX_LINE_BYTES:
                cut = len(data)
            self._held[stream] = data[cut:]
            if cut:
                await self._write(stream, data[:cut])


def _reader(cluster: AsyncClusterClient, on_mohair: bool) -> LogReader:
    if on_mohair:
        return AnyNodeReader(cluster, session_of(cluster))
    from mohair.logs.hadoop.reader import PollingLogReader

    return PollingLogReader(cluster, session_of(cluster))
