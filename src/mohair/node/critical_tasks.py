"""Notices the death of a task without which a node would look alive, and neither report nor enforce."""

import asyncio

from mohair.model.errors import MohairError


class CriticalTasks:
    """Turns the first exception of any watched task into an error for whoever runs the nodes."""

    def __init__(self) -> None:
        self._error: BaseException | None = None
        self._failed = asyncio.Event()

    def watch(self, task: asyncio.Task[None]) -> None:
        task.add_done_callback(self._on_done)

    async def until_failed(self) -> None:
        await self._failed.wait()
        raise MohairError(f"the node stops after an internal error, and its containers run on: {self._error!r}")

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if not self._error and not task.cancelled() and task.exception():
            self._error = task.exception()
            self._failed.set()
