"""The library for asyncio. Each call is written once, here, and `blocking` derives its own form from it."""

# ruff: noqa: A002

import inspect
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Self, cast

from mohair.broker.api import new_id
from mohair.broker.backends import Backend, LoopBackend
from mohair.broker.connector import Connector
from mohair.broker.core import checks, inputs
from mohair.broker.core.errors import BrokerError, Code, ReservationEndedError
from mohair.broker.core.records import Ask, Caller, Event, Overview, PartReport, ReservationReport, Status
from mohair.broker.core.state import EvictionPolicy
from mohair.broker.feed import Feed, FeedCursor, FeedIterator, LatestReport
from mohair.broker.process import OwnProcess
from mohair.broker.settings import read_settings
from mohair.broker.shell import Shell
from mohair.model.errors import InputError, WaitTimeoutError
from mohair.net.blocking import run_inline
from mohair.net.tasks import Background
from mohair.system.common import user_name

log = logging.getLogger("mohair.broker")


class AsyncReservation:
    """`Reservation`, for asyncio."""

    def __init__(self, client: "AsyncClient", latest: LatestReport) -> None:
        self._client = client
        self._latest = latest

    def __repr__(self) -> str:
        return f"<reservation {self.id} {self.status}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.release()

    @property
    def report(self) -> ReservationReport:
        """The latest report on it, which is kept up to date without any call."""
        assert self._latest.report
        return self._latest.report

    @property
    def id(self) -> str:
        """Its id, which is unique among all clients' live reservations."""
        return self.report.id

    @property
    def status(self) -> Status:
        """Its latest status."""
        return self.report.status

    @property
    def parts(self) -> tuple[PartReport, ...]:
        """A report for each ask, in the same order."""
        return self.report.parts

    async def wait(self, timeout: float | None = None) -> Self:
        """Wait until all of it is granted. Raises `ReservationEndedError` if any has ended, or `WaitTimeoutError`."""
        if self.report.status is not Status.ALLOCATED:
            await self._client._feed.until(self.id, self._is_decided, timeout, self._client._backend.blocks)
        report = self.report
        if report.status.ended:
            raise ReservationEndedError(report.status, report)
        for part in report.parts:
            if part.status.ended:
                raise ReservationEndedError(part.status, report)
        if report.status is not Status.ALLOCATED:
            raise WaitTimeoutError(f"the reservation {report.id} is still {report.status} after {timeout:g}s")
        return self

    async def expand(self, ask: Ask, *, id: str | None = None) -> "AsyncReservation":
        """Add to it, once it is ALLOCATED. The expansion ends when this does."""
        return await self._client.expand(self, ask, id=id)

    async def release(self) -> None:
        """Give it up. Releasing what has ended does nothing."""
        await self._client.release(self)

    def _is_decided(self) -> bool:
        report = self.report
        return report.status is Status.ALLOCATED or any(part.status.ended for part in report.parts)


class AsyncClient:
    """`Client`, for asyncio. It registers on entering its `async with` block."""

    handle: str

    def __init__(self, backend: Backend, registration: inputs.Register) -> None:
        self.handle = ""
        self._backend = backend
        self._registration = registration
        self._caller = registration.caller
        self._process = OwnProcess()
        self._callbacks = Background()

    async def __aenter__(self) -> Self:
        handle = await self._backend.call(self._registration)
        self._feed: Feed = self._backend.feed(handle)
        self._cursor, self.handle = FeedCursor(self._feed), handle
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def reserve(
        self,
        asks: Sequence[Ask],
        *,
        queue: str = "default",
        gang: bool = False,
        user: str | None = None,
        id: str | None = None,
    ) -> AsyncReservation:
        """Reserve room, and return once that is accepted. What the cache can serve is then ALLOCATED already.

        Repeating the call with the same `id` is harmless.
        """
        self._require_registered()
        if isinstance(asks, Ask):
            raise checks.illegal("asks must be a list; write reserve([Ask(...)])")
        call = inputs.Reserve(self._caller, self.handle, _id_or_new(id), user or "", queue, asks, gang)
        return await self._obtain(call)

    async def expand(self, parent: AsyncReservation | str, ask: Ask, *, id: str | None = None) -> AsyncReservation:
        """Add to an ALLOCATED reservation, which may be another client's. The expansion ends when that does."""
        self._require_registered()
        if isinstance(parent, AsyncReservation) and parent.status.ended and self._feed.closed is None:
            # The broker is not asked, since another reservation may have that id by now.
            raise BrokerError(Code.UNKNOWN_PARENT, f"the reservation {parent.id} is {parent.status}")
        return await self._obtain(inputs.Expand(self._caller, self.handle, _id_or_new(id), _id_of(parent), ask))

    async def release(self, reservation: AsyncReservation | str) -> None:
        """Give a reservation up. Releasing what has ended does nothing."""
        self._require_registered()
        if self._feed.closed is not None or (isinstance(reservation, AsyncReservation) and reservation.status.ended):
            return
        if report := await self._backend.call(inputs.Release(self._caller, self.handle, _id_of(reservation))):
            self._feed.answer(report)

    def events(self, timeout: float | None = None) -> AsyncIterator[Event]:
        """Yield every event not yet yielded, in order, until the client is closed or none has come for `timeout`."""
        self._require_registered()
        return FeedIterator(self._cursor, timeout, self._backend.blocks)

    def on_event(self, callback: Callable[[Event], object]) -> None:
        """From now on, call `callback` with each event that `is_news`, in order.

        A `Client` does so on a thread of its own. An `AsyncClient` uses a task, and also takes a coroutine function.
        """
        self._require_registered()
        if not callable(callback):
            raise InputError(f"the callback is {checks.shown(callback)}, and must be a function of one event")
        if self._backend.blocks and inspect.iscoroutinefunction(callback):
            raise InputError("nothing would await this callback; give a plain function, or use AsyncBroker")
        work = self._call_back(FeedCursor(self._feed, self._feed.last), callback)
        if self._backend.blocks:
            threading.Thread(target=run_inline, args=(work,), name="mohair-events", daemon=True).start()
        else:
            self._callbacks.start(work)

    async def close(self) -> None:
        """Release all that it has, and end its events."""
        # A forked child that leaves its parent's `with` block must leave the parent's room alone.
        if self.handle and self._feed.closed is None and self._process.is_this():
            await self._backend.call(inputs.Unregister(self._caller, self.handle))

    def _require_registered(self) -> None:
        if not self.handle:
            raise InputError("this client has not registered; use it in an `async with` block")

    async def _obtain(self, call: inputs.Reserve | inputs.Expand) -> AsyncReservation:
        """Make a call that creates a reservation, whose events may arrive before the answer does."""
        latest = self._feed.track(call.id)
        try:
            report = await self._backend.call(cast("inputs.BrokerInput[ReservationReport]", call))
        except BaseException:
            self._feed.untrack(call.id, latest)
            raise
        self._feed.answer(report, latest)
        return AsyncReservation(self, latest)

    async def _call_back(self, cursor: FeedCursor, callback: Callable[[Event], object]) -> None:
        while True:
            try:
                async for event in FeedIterator(cursor, None, self._backend.blocks):
                    outcome = callback(event) if event.is_news else None
                    if inspect.isawaitable(outcome) and not self._backend.blocks:
                        await outcome
                return
            except Exception:
                log.exception("a callback failed, or fell behind")


class AsyncBroker:
    """`Broker`, for asyncio. It starts on entering its `async with` block, and does its work on that loop."""

    def __init__(
        self,
        conf: str | os.PathLike[str] | None = None,
        *,
        settings: Mapping[str, object] | None = None,
        connector: Connector | None = None,
        evicts: EvictionPolicy | None = None,
    ) -> None:
        self._backend: Backend = LoopBackend(new_shell(conf, settings, connector, evicts))

    @classmethod
    def connect(cls, url: str | None = None, *, token: str | None = None) -> Self:
        """Use the service at `url`. The defaults are MOHAIR_BROKER_URL, or else port 15000, and MOHAIR_BROKER_TOKEN."""
        from mohair.broker.http_backend import HttpBackend  # A broker in this process starts sooner without it.

        return cls._over(HttpBackend(url, token, blocks=False))

    @classmethod
    def _over(cls, backend: Backend) -> Self:
        broker = cls.__new__(cls)
        broker._backend = backend
        return broker

    async def __aenter__(self) -> Self:
        await self._backend.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def nodes(self) -> list[str]:
        """The names of the running nodes, as they were last listed."""
        return await self._backend.call(inputs.ListNodes())

    def client(self, id: str | None = None, *, address: str = "") -> AsyncClient:
        """Make an owner of reservations.

        `address` names the place where it runs. A new client there ends the last one's reservations at once.
        """
        caller = Caller(user_name(), admin=True)  # A program is its own broker's admin. A service ignores this.
        registration = inputs.Register(caller, new_id() if id is None else id, address, new_id(), leased=False)
        return AsyncClient(self._backend, registration)

    async def overview(self) -> Overview:
        """For admins: the nodes, queues, clients and live reservations."""
        return await self._backend.call(inputs.GetOverview())

    async def release(
        self,
        *,
        queues: Sequence[str] = (),
        reservations: Sequence[str] = (),
        handles: Sequence[str] = (),
        cache: bool = True,
    ) -> list[str]:
        """For admins: release by queue, id or handle, and return a line for each that is unknown.

        Without `cache`, the containers go back to the cluster, and a queue's master is stopped too.
        """
        named = _names(queues, "queues"), _names(reservations, "reservations"), _names(handles, "handles")
        return await self._backend.call(inputs.AdminRelease(*named, cache))

    async def empty_cache(self, queues: Sequence[str] | None = None) -> int:
        """For admins: give idle containers back to the cluster, and return their number."""
        return await self._backend.call(inputs.EmptyCache(None if queues is None else _names(queues, "queues")))

    async def metrics(self) -> str:
        """The broker's metrics, in Prometheus's text format."""
        return await self._backend.metrics()

    async def close(self) -> None:
        """Close its clients. A broker in this process gives everything back to the cluster."""
        await self._backend.close()


def new_shell(
    conf: str | os.PathLike[str] | None,
    given: Mapping[str, object] | None,
    connector: Connector | None,
    evicts: EvictionPolicy | None,
) -> Shell:
    """Make the shell for a broker in this process, and log any warnings about its settings."""
    settings, warnings = read_settings(given or {})
    for warning in warnings:
        log.warning("%s", warning)
    return Shell(settings, conf, connector, evicts)


def _names(given: Sequence[str], what: str) -> list[str]:
    names = list(given)
    if isinstance(given, str) or not all(isinstance(each, str) for each in names):
        raise InputError(f"{what} must be a list of strings, not {checks.shown(given)}")
    return names


def _id_or_new(given: str | None) -> str:
    """The checked id, or a new one. An empty id is left for the core, which has a code for it."""
    if given is None:
        return new_id()
    return given if given == "" else _id_of(given)


def _id_of(reservation: AsyncReservation | str) -> str:
    if isinstance(reservation, AsyncReservation):
        return reservation.id
    checks.require_id(reservation, "the reservation's id")
    return reservation
