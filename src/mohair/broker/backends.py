"""How the library reaches a broker in its own process. `http_backend` reaches one in another."""

import asyncio
import atexit
import threading
from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar, cast

from mohair.broker.core import inputs
from mohair.broker.feed import Feed
from mohair.broker.shell import Shell

T = TypeVar("T")


class Backend(Protocol):
    """The library's way to a broker. If it `blocks`, its coroutines block the caller's thread and never suspend."""

    blocks: bool

    async def start(self) -> None: ...
    async def call(self, call: inputs.BrokerInput[T]) -> T: ...
    def feed(self, handle: str) -> Feed: ...
    async def metrics(self) -> str: ...
    async def close(self) -> None: ...


class LoopBackend:
    """A shell on the caller's own event loop."""

    blocks = False

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self.feed = shell.feed

    async def start(self) -> None:
        await self._on_loop(self._shell.start())

    async def call(self, call: inputs.BrokerInput[T]) -> T:
        if type(call) is inputs.Reserve:
            return cast(T, self._shell.try_reserve(call) or await self._on_loop(self._shell.reserve(call)))
        return self._shell.step(call)

    async def metrics(self) -> str:
        from mohair.broker.metrics import exposition  # prometheus_client is slow to import.

        return exposition(self._shell).decode()

    async def close(self) -> None:
        await self._shell.stop()

    async def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return await work


class ThreadBackend(LoopBackend):
    """A shell whose event loop has a thread of its own. Only a call that must wait for the cluster goes there."""

    blocks = True

    def __init__(self, shell: Shell) -> None:
        super().__init__(shell)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mohair-broker", daemon=True)
        self._thread.start()
        self._closing = threading.RLock()
        atexit.register(self._close)  # Or Hadoop would keep its room for ten minutes more.

    async def start(self) -> None:
        try:
            await super().start()
        except BaseException:
            self._close()
            raise

    async def close(self) -> None:
        self._close()

    def _close(self) -> None:
        atexit.unregister(self._close)
        with self._closing:
            if self._thread.is_alive():  # It is not in a forked child, whose parent the broker belongs to.
                self._run(self._stop())
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
                self._loop.close()

    async def _stop(self) -> None:
        await self._shell.stop()
        # Callers who were waiting for a master are about to be refused.
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    async def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return self._run(work)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._closing:  # Or the work could be left to a loop that has just stopped, and never be answered.
            if self._loop.is_closed():
                work.close()
                raise self._shell.stopped_error()
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, nothing is reserved behind the caller's back.
