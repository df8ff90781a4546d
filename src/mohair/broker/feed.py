"""One client's events, for readers on any thread or loop."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import Event, ReservationReport, Status


class LatestReport(Struct, eq=False):
    """The newest report on one reservation. A reply and an event can overtake one another."""

    answered: bool = False
    report: ReservationReport | None = None


class Feed:
    """One client's most recent events, and the latest report on each reservation that is tracked.

    `closed` says why there will be no more. Waiters name a subject: a reservation's id, or None for the stream
    itself.
    """

    def __init__(self, kept: int) -> None:
        self.closed: str | None = None
        self.last = 0
        self._events: deque[Event] = deque(maxlen=kept)
        self._lock = threading.Lock()
        self._tracked: dict[str, LatestReport] = {}
        self._wakers: dict[str | None, list[Callable[[], object]]] = {}

    @property
    def forgotten(self) -> int:
        """The number of the last event that is no longer kept."""
        with self._lock:
            return self.last - len(self._events)

    def append(self, event: Event) -> None:
        with self._lock:
            if self.closed is None and event.number > self.last:
                self.last = event.number
                self._events.append(event)
                if latest := self._tracked.get(event.reservation.id):
                    self._update(latest, event.reservation)
                if self._wakers:
                    self._wake(None)

    def close(self, reason: str) -> None:
        """End the feed. A tracked reservation that has not ended becomes LOST."""
        with self._lock:
            if self.closed is None:
                self.closed = reason
                for latest in list(self._tracked.values()):
                    self._mark_lost(latest)
                self._wake(None)

    def after(self, number: int | None) -> list[Event]:
        """The events after this number, or with None all that are kept. Raises if some are no longer kept."""
        with self._lock:
            if number is None:
                return list(self._events)
            count = max(self.last - number, 0)
            if count > len(self._events):
                missed = f"{number + 1} to {self.last - len(self._events)}"
                raise BrokerError(Code.EVENTS_MISSED, f"the events from {missed} are no longer kept")
            return list(islice(reversed(self._events), count))[::-1]

    def track(self, reservation: str) -> LatestReport:
        """Start following a reservation. Call this before reserving, and `answer` or `untrack` afterwards."""
        with self._lock:
            return self._tracked.setdefault(reservation, LatestReport())

    def untrack(self, reservation: str, latest: LatestReport) -> None:
        """Stop following a reservation whose call has failed, unless an earlier call for it succeeded."""
        with self._lock:
            if not latest.answered:
                self._tracked.pop(reservation, None)

    def answer(self, report: ReservationReport, latest: LatestReport | None = None) -> None:
        """Record the report that a call returned."""
        with self._lock:
            if latest := latest or self._tracked.get(report.id):
                latest.answered = True
                self._update(latest, report)
                if self.closed is not None:
                    self._mark_lost(latest)

    async def until(
        self, subject: str | None, condition: Callable[[], bool], timeout: float | None, block: bool = False
    ) -> bool:
        """Wait for `condition`, and return whether it came true in time. With `block`, this never suspends."""
        if condition():
            return True
        if block:
            began, signal = time.monotonic(), threading.Event()
            with self._waking(subject, signal.set):
                while not condition():
                    left = None if timeout is None else min(began + timeout - time.monotonic(), threading.TIMEOUT_MAX)
                    if not signal.wait(left):
                        break
                    signal.clear()
        else:
            woken, loop = asyncio.Event(), asyncio.get_running_loop()
            with self._waking(subject, lambda: loop.call_soon_threadsafe(woken.set)), suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not condition():
                        await woken.wait()
                        woken.clear()
        return condition()

    @contextmanager
    def _waking(self, subject: str | None, waker: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            self._wakers.setdefault(subject, []).append(waker)
        try:
            yield
        finally:
            with self._lock:
                self._wakers[subject].remove(waker)
                if not self._wakers[subject]:
                    del self._wakers[subject]

    def _wake(self, subject: str | None) -> None:
        for waker in self._wakers.get(subject, ()):
            with suppress(RuntimeError):  # Its loop has been closed.
                waker()

    def _update(self, latest: LatestReport, report: ReservationReport) -> None:
        if not latest.report or report.version >= latest.report.version:
            latest.report = report
        if latest.answered and latest.report.status.ended:
            self._tracked.pop(report.id, None)
        if self._wakers:
            self._wake(report.id)

    def _mark_lost(self, latest: LatestReport) -> None:
        if (report := latest.report) and not report.status.ended:
            parts = tuple(part if part.status.ended else replace(part, status=Status.LOST) for part in report.parts)
            self._update(latest, replace(report, status=Status.LOST, parts=parts, reason=self.closed))


class FeedCursor:
    """A reader's place in a feed. With no number to start `after`, it starts at the oldest event still kept."""

    def __init__(self, feed: Feed, after: int | None = None) -> None:
        self.feed = feed
        self._after = after
        self._unread: deque[Event] = deque()
        self._lock = threading.Lock()

    def is_ready(self) -> bool:
        return bool(self._unread) or self.feed.last > (self._after or 0) or self.feed.closed is not None

    def is_finished(self) -> bool:
        return self.feed.closed is not None and not self._unread and self.feed.last == (self._after or 0)

    def take(self) -> Event | None:
        """Return the next event, if there is one. After raising for missed events, it goes on from the oldest kept."""
        with self._lock:
            if not self._unread:
                try:
                    self._unread.extend(self.feed.after(self._after))
                except BrokerError:
                    self._after = None
                    raise
                self._after = self._unread[-1].number if self._unread else self._after
            return self._unread.popleft() if self._unread else None


class FeedIterator(AsyncIterator[Event]):
    """The events from a cursor, until the feed closes or none has come for `timeout`.

    It is not a generator, since an event loop that happened to run on a blocking reader's thread would adopt that.
    """

    def __init__(self, cursor: FeedCursor, timeout: float | None, block: bool) -> None:
        self._cursor, self._timeout, self._block = cursor, timeout, block

    async def __anext__(self) -> Event:
        cursor = self._cursor
        while not cursor.is_finished() and await cursor.feed.until(None, cursor.is_ready, self._timeout, self._block):
            if event := cursor.take():
                return event
        raise StopAsyncIteration
