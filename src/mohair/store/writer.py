"""The database behind one thread, with writes gathered into few transactions."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Protocol, TypeVar

from msgspec import Struct

from mohair.model.errors import LeadershipLostError, StoreError
from mohair.model.records import ContainerReport
from mohair.store.container_log import AT_ONCE
from mohair.store.database import Database
from mohair.store.usage_reader import UsageReader

T = TypeVar("T")
Write = Callable[[Database], None]

_BATCH_S = 0.1
_MAX_BATCH = 10_000
_RETRY_S = 1.0
_SCRUB_EVERY_S = 0.5
_RUN_S = 0.02  # Saves that overlap and are this close together are a run, and another is expected.

log = logging.getLogger(__name__)


class ReadUsage(Protocol):
    def __call__(self, work: Callable[[UsageReader], T], /) -> Awaitable[T]: ...


class _Group(Struct):
    """The writes of one transaction, and those who wait for it. `containers` are those of the last of `history`.

    The thread fills in why one of the `saves` was refused, by its position, and the `failure` of the rest.
    """

    saves: list[tuple[Write, asyncio.Future[None]]] = []
    required: dict[Hashable, Write] = {}
    history: list[Write] = []
    containers: list[ContainerReport] | None = None
    waiters: list[asyncio.Future[None]] = []
    callbacks: list[Callable[[], None]] = []
    refusals: dict[int, Exception] = {}
    failure: Exception | None = None

    def __bool__(self) -> bool:
        return bool(self.saves or self.required or self.history or self.waiters or self.callbacks)


class Store:
    """The database, for the event loop.

    A read sees every write before it that succeeded. What is asked for while one transaction is under way shares the
    next, in which each `save` comes first, then each `persist`, and then the history.
    `failure` is why nothing can be written, until it can be again.
    """

    def __init__(self, database: Database) -> None:
        self.failure: str | None = None
        self._database = database
        self._thread = ThreadPoolExecutor(1, "store")
        self._reading_thread = ThreadPoolExecutor(1, "usage")
        self._readers = 0
        self._is_merging = False
        self._next = _Group()
        self._sent: list[_Group] = []
        self._running = 0  # How many calls of `run` are under way.
        self._unsaved: dict[Hashable, Write] = {}  # The thread's own: required writes that failed.
        self._timer: asyncio.Handle | None = None
        self._is_urgent = False
        self._due_s = math.inf  # When `_timer` fires, unless that is at once.
        self._saved_s = self._run_until_s = -math.inf
        self._scrub_timer: asyncio.TimerHandle | None = None
        self._callbacks: list[Callable[[], None]] = []  # Of groups that failed.
        self._closed = False

    def write_soon(self, write: Write) -> None:
        """Queue a write of history, on which nothing depends. It is dropped if the disk is full."""
        self._next.history.append(write)
        self._next.containers = None
        self._send_in(_BATCH_S)

    def add_containers(self, reports: list[ContainerReport]) -> None:
        """Queue containers for the history. Those that come one after another are written by one statement."""
        if self._next.containers is None:
            batch: list[ContainerReport] = []
            self.write_soon(lambda database: database.put_containers(batch))
            self._next.containers = batch
        self._next.containers += reports
        if len(self._next.containers) >= _MAX_BATCH:  # A loop that is flooded with calls is late with its timers.
            self._send()

    def persist(self, subject: Hashable, write: Write) -> None:
        """Queue a required write, which is tried until it succeeds or a later one on the same subject replaces it."""
        self._next.required[subject] = write
        self._send_in(_BATCH_S)

    def save(self, write: Write, overlaps: bool = False) -> asyncio.Future[None]:
        """Make a write that may be refused. The future has its error, or is done when it is durable.

        It shares a transaction, and is made again by itself if that fails, so it must do nothing but write.
        It `overlaps` if the work that the last one began is unfinished.
        """
        saved = asyncio.get_running_loop().create_future()
        self._next.saves.append((write, saved))
        now_s = time.monotonic()
        gap_s, self._saved_s = now_s - self._saved_s, now_s
        self._run_until_s = now_s + max(1.5 * gap_s, _RUN_S / 4) if overlaps and gap_s < _RUN_S else 0
        self._hurry()
        return saved

    def run(self, work: Callable[[Database], T]) -> asyncio.Future[T]:
        """Do work in a transaction of its own. What it wrote is durable when the future is done."""
        if self._next:
            self._send()
        done = asyncio.get_running_loop().run_in_executor(self._thread, self._transact, work)
        self._running += 1
        done.add_done_callback(self._note_run)
        return done

    def run_now(self, work: Callable[[Database], T], timeout_s: float) -> T:
        """As `run`, but it blocks, and sends none of the gathered writes. For a process that is about to exit."""
        return self._thread.submit(self._transact, work).result(timeout_s)

    async def catch_up(self) -> None:
        """Move the containers that are logged by now, in short transactions. `reading_usage` would do it in one."""
        for _ in range(self._database.container_log.count // AT_ONCE):
            await self.run(lambda database: database.container_log.move_oldest())

    @asynccontextmanager
    async def reading_usage(self) -> AsyncIterator[ReadUsage]:
        """Give a way to read usage, on a thread of its own, as it stands after the writes so far and no later ones."""

        def read(work: Callable[[UsageReader], T]) -> Awaitable[T]:
            return asyncio.wrap_future(self._reading_thread.submit(self._database.checked, work, reader))

        self._require_open()
        self._readers += 1
        try:
            reader = await self.run(Database.read_usage)
            try:
                yield read
            finally:
                await asyncio.shield(read(UsageReader.close))
        finally:
            self._readers -= 1
            self._tidy()

    async def flush(self) -> None:
        """Return when every required write is durable, or raise `StoreError`."""
        if (group := self._last_group(may_wait=False)) is not None:
            group.waiters.append(flushed := asyncio.get_running_loop().create_future())
            await flushed

    def when_saved(self, callback: Callable[[], None]) -> None:
        """Call back, from the loop, when every required write is durable, however long that takes."""
        if (group := self._last_group(may_wait=True)) is not None:
            group.callbacks.append(callback)
        else:
            asyncio.get_running_loop().call_soon(callback)

    async def until_saved(self) -> None:
        saved = asyncio.Event()
        self.when_saved(saved.set)
        await saved.wait()

    async def close(self) -> None:
        with suppress(StoreError):  # It has been logged.
            await self.flush()
        if self._next:
            self._send()
        self._closed = True
        for timer in filter(None, (self._timer, self._scrub_timer)):
            timer.cancel()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._database.close)
        self._thread.shutdown()

    def _last_group(self, may_wait: bool) -> _Group | None:
        """Return the group after which all that has been asked for is written, and see that it is sent soon.

        In a run of saves it `may_wait` for the next, since a transaction of its own would hold that up.
        """
        if not (self._next or self._running or (self.failure and not self._sent)):
            return self._sent[-1] if self._sent else None
        if may_wait and self._run_until_s > time.monotonic():
            self._send_by(self._run_until_s)
        else:
            self._hurry()
        return self._next

    def _send_in(self, delay_s: float) -> None:
        self._send_by(time.monotonic() + delay_s)

    def _send_by(self, due_s: float) -> None:
        if due_s < self._due_s and not self._is_urgent and not self._closed:
            if self._timer:
                self._timer.cancel()
            delay_s = due_s - time.monotonic()
            self._timer, self._due_s = asyncio.get_running_loop().call_later(delay_s, self._send), due_s

    def _require_open(self) -> None:
        if self._closed:
            raise StoreError(f"{self._database.path} has been closed")

    def _hurry(self) -> None:
        """Have the next group sent as soon as the thread has finished those before it."""
        self._require_open()
        if not self._is_urgent:
            self._is_urgent = True
            if self._timer:
                self._timer.cancel()
            self._timer = None if self._sent else asyncio.get_running_loop().call_soon(self._send)

    def _send(self) -> None:
        if self._timer:
            self._timer.cancel()
        group, self._next, self._timer, self._is_urgent = self._next, _Group(), None, False
        self._due_s = math.inf
        self._sent.append(group)
        self._thread.submit(self._write_group, group, asyncio.get_running_loop())

    def _note_written(self) -> None:
        group = self._sent.pop(0)
        self._callbacks += group.callbacks
        if failure := group.failure:
            self._send_in(_RETRY_S)
            if str(failure) != self.failure and not isinstance(failure, LeadershipLostError):
                unexpected = None if isinstance(failure, StoreError) else failure
                advice = "What runs goes on, and nothing new starts until it can be saved"
                log.error("%s. %s", failure, advice, exc_info=unexpected)
        elif self.failure:
            log.warning("the store can be written again")
        self.failure = str(failure) if failure else None
        for position, (_, saved) in enumerate(group.saves):
            _settle(saved, group.refusals.get(position))
        for flushed in group.waiters:
            _settle(flushed, StoreError(self.failure) if isinstance(failure, StoreError) else failure)
        if not failure:
            for callback in self._callbacks:
                asyncio.get_running_loop().call_soon(callback)
            self._callbacks.clear()
        if self._is_urgent and not self._sent:  # After those who were waiting, since they may have more to write.
            self._timer = asyncio.get_running_loop().call_soon(self._send)
        self._tidy()

    def _note_run(self, _: object) -> None:
        self._running -= 1
        self._tidy()

    def _tidy(self) -> None:
        if not self._scrub_timer:
            self._scrub()
        database = self._database
        if (database.usage.is_due or database.container_log.is_due) and not self._is_merging and not self._closed:
            self._is_merging = True
            merging = self._thread.submit(self._transact, _merge)
            asyncio.wrap_future(merging).add_done_callback(self._note_merged)

    def _note_merged(self, merged: asyncio.Future[None]) -> None:
        self._is_merging = False
        if not (error := merged.exception()):
            self._tidy()
        elif not isinstance(error, StoreError | LeadershipLostError):  # Those are met, and reported, by other writes.
            log.error("merging the history failed", exc_info=error)

    def _scrub(self) -> None:
        """Scrub the database if it needs that, and not again for a while, since it costs several transactions' time."""
        self._scrub_timer = None
        if self._database.needs_scrubbing and not self._closed and not self._readers:  # It would wait for them.
            self._thread.submit(self._database.scrub)  # If it fails, the need remains.
            self._scrub_timer = asyncio.get_running_loop().call_later(_SCRUB_EVERY_S, self._scrub)

    # On the thread

    def _transact(self, work: Callable[[Database], T]) -> T:
        with self._database.transaction():
            return work(self._database)

    def _write_group(self, group: _Group, loop: asyncio.AbstractEventLoop) -> None:
        self._unsaved |= group.required
        saves, rest = [write for write, _ in group.saves], [*self._unsaved.values(), *group.history]
        group.failure = self._write(saves + rest)
        if group.failure and saves:
            group.refusals = {at: error for at, write in enumerate(saves) if (error := self._write([write]))}
            group.failure = self._write(rest)
        if group.failure and self._unsaved and self._database.reserve.spend(has_failed=True):
            group.failure = self._write(rest)
        if not group.failure:
            self._unsaved.clear()
        loop.call_soon_threadsafe(self._note_written)

    def _write(self, writes: Iterable[Write]) -> Exception | None:
        try:
            with self._database.transaction():
                for write in writes:
                    write(self._database)
        except Exception as error:
            return error
        return None


def _merge(database: Database) -> None:
    if database.usage.is_due:  # First, since moving containers adds to it.
        database.usage.merge()
    else:
        database.container_log.move_oldest()


def _settle(future: asyncio.Future[None], error: Exception | None) -> None:
    if future.cancelled():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(None)
