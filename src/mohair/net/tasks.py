"""Helpers for asyncio: background tasks, notifications, races and reading ahead."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Hashable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger(__name__)


class Background:
    """Tasks that nobody awaits. One that fails is logged, and does not take the others with it."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def drain(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.drain()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("a background task failed", exc_info=task.exception())


class Notifier:
    """Lets tasks wait for updates on one subject among many."""

    def __init__(self) -> None:
        self._waiters: dict[Hashable, set[asyncio.Event]] = {}

    def notify(self, subject: Hashable) -> None:
        if waiters := self._waiters.get(subject):
            for waiter in waiters:
                waiter.set()

    async def until(self, subject: Hashable, condition: Callable[[], bool], timeout: float | None) -> bool:
        """Wait for a condition, and say if it came true in time. It is checked now and at each `notify`."""
        waiter = asyncio.Event()
        waiters = self._waiters.setdefault(subject, set())
        waiters.add(waiter)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not condition():
                        await waiter.wait()
                        waiter.clear()
            return condition()
        finally:
            waiters.remove(waiter)
            if not waiters:
                del self._waiters[subject]


async def wait_for_event(event: asyncio.Event, timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()


async def first_of(*awaitables: Awaitable[object]) -> None:
    """Wait for one to finish, raise what it raised, and cancel the rest."""
    tasks = [asyncio.ensure_future(each) for each in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def read_ahead(calls: Iterable[Awaitable[T]], depth: int) -> AsyncGenerator[T, None]:
    """Yield the result of each call in turn, while up to `depth` of the next are under way."""
    unbegun = map(asyncio.ensure_future, calls)
    begun = deque(islice(unbegun, depth))
    try:
        while begun:
            result = await begun.popleft()
            begun.extend(islice(unbegun, 1))
            yield result
    finally:
        for task in begun:
            abandon(task)


def abandon(task: asyncio.Future[Any]) -> None:
    """Cancel a task whose result is no longer wanted. If it has failed already, that is not logged."""
    if not task.cancel() and not task.cancelled():
        task.exception()
