"""The database behind one thread, with writes gathered into few transactions."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from mohair.model.errors import StoreError
from mohair.store.database import Database

T = TypeVar("T")

_GATHER_S = 0.1

log = logging.getLogger(__name__)


class Store:
    """Work is done in the order it was asked for, so a read sees every write before it.

    `failure` is why the history could not be added to, until it can be again.
    """

    def __init__(self, database: Database) -> None:
        self.failure: str | None = None
        self._database = database
        self._thread = ThreadPoolExecutor(1, "store")
        self._gathered: list[Callable[[Database], None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def write_soon(self, write: Callable[[Database], None]) -> None:
        """For history, on which no reply depends."""
        self._gathered.append(write)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_GATHER_S, self._send_gathered)

    def run(self, work: Callable[[Database], T]) -> asyncio.Future[T]:
        """What the work wrote is durable when the future is done."""
        self._send_gathered()
        return asyncio.get_running_loop().run_in_executor(self._thread, self._transact, work)

    async def flush(self) -> None:
        with suppress(StoreError):  # The write that failed has been logged.
            await self.run(lambda database: None)

    async def close(self) -> None:
        await self.flush()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._database.close)
        self._thread.shutdown()

    def _send_gathered(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._thread.submit(self._write_all, self._gathered)
            self._gathered, self._timer = [], None

    def _transact(self, work: Callable[[Database], T]) -> T:
        with self._database.transaction():
            return work(self._database)

    def _write_all(self, writes: list[Callable[[Database], None]]) -> None:
        try:
            self._transact(lambda database: [write(database) for write in writes])
            self.failure = None
        except Exception as error:
            self.failure = str(error)
            log.exception("%d records were not added to the history", len(writes))
