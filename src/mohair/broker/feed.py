"""One client's events, for readers on any thread or loop."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from msgspec.structs import replace

from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import Event, ReservationReport, Status


class Latest:
    """The newest report on one reservation. A reply and an event can overtake one another."""

    __slots__ = ("answered", "report")

    def __init__(self) -> None:
        self.answered = False
        self.report: ReservationReport | None = None


class Feed:
    """Keeps the last few events. `closed` says why there will be no more.

    Waiters name a subject: a reservation's id, or None for the stream itself.
    """

    def __init__(self, kept: int) -> None:
        self.closed: str | None = None
        self.last = 0
        self._events: deque[Event] = deque(maxlen=kept)
        self._lock = threading.Lock()
        self._tracked: dict[str, Latest] = {}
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
                self._wake(None)

    def close(self, reason: str) -> None:
        """A reservation whose end has not been heard of is LOST."""
        with self._lock:
            if self.closed is None:
                self.closed = reason
                for latest in list(self._tracked.values()):
                    self._cut_off(latest)
                self._wake(None)

    def after(self, number: int | None) -> list[Event]:
        """With None, all that are kept."""
        with self._lock:
            if number is None:
                return list(self._events)
            count = max(self.last - number, 0)
            if count > len(self._events):
                missed = f"{number + 1} to {self.last - len(self._events)}"
                raise BrokerError(Code.EVENTS_MISSED, f"the events from {missed} are no longer kept")
            return list(islice(reversed(self._events), count))[::-1]

    def track(self, reservation: str) -> Latest:
        """Call this before reserving, and `answer` or `untrack` afterwards."""
        with self._lock:
            return self._tracked.setdefault(reservation, Latest())

    def untrack(self, reservation: str, latest: Latest) -> None:
        with self._lock:
            if not latest.answered:
                self._tracked.pop(reservation, None)

    def answer(self, report: ReservationReport, latest: Latest | None = None) -> None:
        with self._lock:
            if latest := latest or self._tracked.get(report.id):
                latest.answered = True
                self._update(latest, report)
                if self.closed is not None:
                    self._cut_off(latest)

    def wait(self, subject: str | None, condition: Callable[[], bool], timeout: float | None) -> bool:
        if condition():
            return True
        rung, began = threading.Event(), time.monotonic()
        with self._waking(subject, rung.set):
            while not condition():
                left = None if timeout is None else min(began + timeout - time.monotonic(), threading.TIMEOUT_MAX)
                if not rung.wait(left):
                    break
                rung.clear()
        return condition()

    async def until(self, subject: str | None, condition: Callable[[], bool], timeout: float | None) -> bool:
        if condition():
            return True
        rung, loop = asyncio.Event(), asyncio.get_running_loop()
        with self._waking(subject, lambda: loop.call_soon_threadsafe(rung.set)), suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await rung.wait()
                    rung.clear()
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

    def _update(self, latest: Latest, report: ReservationReport) -> None:
        if not latest.report or report.version >= latest.report.version:
            latest.report = report
        if latest.answered and latest.report.status.ended:
            self._tracked.pop(report.id, None)
        self._wake(report.id)

    def _cut_off(self, latest: Latest) -> None:
        if (report := latest.report) and not report.status.ended:
            parts = tuple(part if part.status.ended else replace(part, status=Status.LOST) for part in report.parts)
            self._update(latest, replace(report, status=Status.LOST, parts=parts, reason=self.closed))
