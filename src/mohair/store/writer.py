"""The database behind one thread, with writes gathered into few transactions."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from mohair.model.errors import LeadershipLostError, StoreError
from mohair.model.records import ContainerReport
from mohair.store.database import Database

T = TypeVar("T")
Write = Callable[[Database], None]

_BATCH_S = 0.1
_MAX_BATCH = 10_000
_RETRY_S = 1.0

log = logging.getLogger(__name__)


class Store:
    """The database, for the event loop.

    Work is done in the order it was asked for, so a read sees every write before it that succeeded.
    `failure` is why nothing can be written, until it can be again.
    """

    def __init__(self, database: Database) -> None:
        self.failure: str | None = None
        self._database = database
        self._thread = ThreadPoolExecutor(1, "store")
        self._history: list[Write] = []
        self._containers: list[ContainerReport] | None = None  # Those of the last write in `_history`.
        self._required: dict[Hashable, Write] = {}
        self._unsaved: dict[Hashable, Write] = {}  # The thread's own: required writes that failed.
        self._timer: asyncio.TimerHandle | None = None
        self._writable = asyncio.Event()
        self._closed = False

    def write_soon(self, write: Write) -> None:
        """Queue a write of history, on which nothing depends. It is dropped if the disk is full."""
        self._history.append(write)
        self._containers = None
        self._send_in(_BATCH_S)

    def add_containers(self, reports: list[ContainerReport]) -> None:
        """Queue containers for the history. Those that come one after another are written by one statement."""
        if self._containers is None:
            batch: list[ContainerReport] = []
            self.write_soon(lambda database: database.put_containers(batch))
            self._containers = batch
        self._containers += reports
        if len(self._containers) >= _MAX_BATCH:  # A loop that is flooded with calls is late with its timers.
            self._send()

    def persist(self, subject: Hashable, write: Write) -> None:
        """Queue a required write, which is tried until it succeeds or a later one on the same subject replaces it."""
        self._required[subject] = write
        self._send_in(_BATCH_S)

    def run(self, work: Callable[[Database], T]) -> asyncio.Future[T]:
        """Do work in a transaction of its own. What it wrote is durable when the future is done."""
        if self._history or self._required:
            self._send()
        return asyncio.get_running_loop().run_in_executor(self._thread, self._transact, work)

    def run_now(self, work: Callable[[Database], T], timeout_s: float) -> T:
        """As `run`, but it blocks, and sends none of the gathered writes. For a process that is about to exit."""
        return self._thread.submit(self._transact, work).result(timeout_s)

    async def flush(self) -> None:
        """Return when every required write is durable, or raise `StoreError`."""
        if failure := await asyncio.shield(self._send()):
            raise StoreError(str(failure))

    async def until_saved(self) -> None:
        """Return when every required write is durable, however long that takes."""
        try:
            await self.flush()
        except StoreError:
            await self._writable.wait()

    async def close(self) -> None:
        with suppress(StoreError):  # It has been logged.
            await self.flush()
        self._closed = True
        if self._timer:
            self._timer.cancel()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._database.close)
        self._thread.shutdown()

    def _send_in(self, delay_s: float) -> None:
        if not self._timer and not self._closed:
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._send)

    def _send(self) -> asyncio.Future[StoreError | None]:
        if self._timer:
            self._timer.cancel()
        sent = asyncio.get_running_loop().run_in_executor(self._thread, self._write_all, self._required, self._history)
        sent.add_done_callback(self._note_outcome)
        self._required, self._history, self._containers, self._timer = {}, [], None, None
        return sent

    def _note_outcome(self, sent: asyncio.Future[StoreError | None]) -> None:
        if failure := sent.result():
            self._writable.clear()
            self._send_in(_RETRY_S)
            if str(failure) != self.failure and not isinstance(failure, LeadershipLostError):
                log.error("%s. What runs goes on, and nothing new starts until it can be saved", failure)
        else:
            self._writable.set()
            if self.failure:
                log.warning("the store can be written again")
        self.failure = str(failure) if failure else None

    def _transact(self, work: Callable[[Database], T]) -> T:
        with self._database.transaction():
            return work(self._database)

    def _write_all(self, required: dict[Hashable, Write], history: list[Write]) -> StoreError | None:
        self._unsaved |= required
        try:
            with self._database.transaction():
                for write in (*self._unsaved.values(), *history):
                    write(self._database)
        except StoreError as error:
            return error
        self._unsaved.clear()
        return None
