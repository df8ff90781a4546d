"""Brings the output of a job's instances to the terminal as it is written."""

import asyncio
from collections.abc import Awaitable, Callable

from mohair.client.logs import LogReader
from mohair.model.errors import MohairError, UnsupportedCallError
from mohair.model.records import Container
from mohair.net.tasks import Background

_QUIET_S = 1.0
_LONGEST_LINE_BYTES = 4 << 20

# Takes the name of a stream, "stdout" or "stderr", and bytes for it.
Write = Callable[[str, bytes], Awaitable[None]]


class Follower:
    """With `whole_lines`, instances do not break into each other's lines, unless one pauses in mid-line."""

    def __init__(self, user: str, write: Write, note: Callable[[str], None], whole_lines: bool) -> None:
        self._reader = LogReader(user)
        self._write = write
        self._note = note
        self._whole_lines = whole_lines
        self._following = Background()
        self._served = True

    def follow(self, container: Container) -> None:
        if self._served:
            self._following.start(self._follow(container))

    async def drain(self) -> None:
        """Wait until every container has ended and all that it wrote has been passed on."""
        await self._following.drain()

    async def close(self) -> None:
        await self._following.cancel()
        self._reader.close()

    async def _follow(self, container: Container) -> None:
        held = {"stdout": b"", "stderr": b""}
        loop = asyncio.get_running_loop()
        held_since = dict.fromkeys(held, loop.time())
        complete = False
        while not complete:
            try:
                chunks, complete = await self._reader.read(container.id, container.node, wait=_QUIET_S)
            except MohairError as error:
                self._explain(container, error)
                chunks, complete = [], True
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
        self._reader.forget(container.id)

    def _explain(self, container: Container, error: MohairError) -> None:
        if not isinstance(error, UnsupportedCallError):
            self._note(f"the output of {container.id} may be cut short: {error}")
        elif self._served:
            self._served = False
            self._note(
                f"this cluster's nodes do not stream output; see `yarn logs -applicationId {container.id.application}`"
            )


def _stream_of(file: str) -> str | None:
    return {"stdout": "stdout", "stderr": "stderr", "prelaunch.err": "stderr"}.get(file)
