"""The library for asyncio. It has the calls of `blocking`, where they are described."""

# ruff: noqa: A002

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, Self, TypeVar, cast

from mohair.broker import blocking, tracking
from mohair.broker.connector import Connector
from mohair.broker.core import inputs
from mohair.broker.core.records import Ask, Event, Overview, ReservationReport
from mohair.broker.core.state import EvictionPolicy
from mohair.broker.feed import Feed, Latest
from mohair.broker.shell import Shell
from mohair.model.errors import InputError
from mohair.net.tasks import Background

if TYPE_CHECKING:
    from mohair.broker.remote import Remote

T = TypeVar("T")


def _described_like(twin: type) -> Callable[[type[T]], type[T]]:
    """Gives each method that has no docstring that of its twin."""

    def describe(cls: type[T]) -> type[T]:
        for name, member in vars(cls).items():
            if not name.startswith("_"):
                method = getattr(member, "__func__", member)
                method.__doc__ = method.__doc__ or getattr(twin, name).__doc__
        return cls

    return describe


class _Link(Protocol):
    async def start(self) -> None: ...
    async def call(self, call: inputs.Input[T]) -> T: ...
    def feed(self, handle: str) -> Feed: ...
    async def metrics(self) -> str: ...
    async def close(self) -> None: ...


class _ThisLoop:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self.feed = shell.feed

    async def start(self) -> None:
        await self._shell.start()

    async def call(self, call: inputs.Input[T]) -> T:
        return cast(T, await self._shell.reserve(call)) if isinstance(call, inputs.Reserve) else self._shell.step(call)

    async def metrics(self) -> str:
        from mohair.broker.metrics import exposition

        return exposition(self._shell).decode()

    async def close(self) -> None:
        await self._shell.stop()


class _OverHttp:
    def __init__(self, remote: "Remote") -> None:
        self._remote = remote
        self.feed = remote.feed

    async def start(self) -> None:
        """Connections are made as they are needed."""

    async def call(self, call: inputs.Input[T]) -> T:
        work = asyncio.get_running_loop().run_in_executor(None, self._remote.call, call)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:  # The thread cannot be stopped, so what it obtains is released.
            work.add_done_callback(lambda done: done.cancelled() or done.exception())
            work.add_done_callback(lambda _: self._remote.disown(call))
            raise

    async def metrics(self) -> str:
        return await asyncio.to_thread(self._remote.metrics)

    async def close(self) -> None:
        await asyncio.to_thread(self._remote.close)


@_described_like(blocking.Reservation)
class AsyncReservation(tracking.Tracked):
    """`Reservation`, for asyncio."""

    def __init__(self, client: "AsyncClient", feed: Feed, latest: Latest) -> None:
        super().__init__(feed, latest)
        self._client = client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.release()

    async def wait(self, timeout: float | None = None) -> Self:
        await self._feed.until(self.id, self._is_decided, timeout)
        self._require_whole(timeout)
        return self

    async def expand(self, ask: Ask, *, id: str | None = None) -> "AsyncReservation":
        return await self._client.expand(self, ask, id=id)

    async def release(self) -> None:
        await self._client.release(self)


@_described_like(blocking.Client)
class AsyncClient(tracking.Registered):
    """`Client`, for asyncio. It registers on entering its `async with` block."""

    def __init__(self, link: _Link, registration: inputs.Register) -> None:
        self._link = link
        self._registration = registration
        self._callbacks = Background()

    async def __aenter__(self) -> Self:
        self._welcome(handle := await self._link.call(self._registration), self._link.feed(handle))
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
        self._require_registered()
        return await self._obtain(self._reserving(asks, queue, gang, user, id))

    async def expand(self, parent: AsyncReservation | str, ask: Ask, *, id: str | None = None) -> AsyncReservation:
        self._require_registered()
        return await self._obtain(self._expanding(parent, ask, id))

    async def release(self, reservation: AsyncReservation | str) -> None:
        self._require_registered()
        if (call := self._releasing(reservation)) and (report := await self._link.call(call)):
            self._feed.answer(report)

    def events(self, timeout: float | None = None) -> AsyncIterator[Event]:
        self._require_registered()
        return self._read(self._reader, timeout)

    def on_event(self, callback: Callable[[Event], object]) -> None:
        """The callback runs in a task of its own, and may be a coroutine function."""
        self._require_registered()
        self._callbacks.start(self._call_back(self._reader_for(callback), callback))

    async def close(self) -> None:
        if hasattr(self, "handle") and self._needs_closing():
            await self._link.call(inputs.Unregister(self._caller, self.handle))

    def _require_registered(self) -> None:
        if not hasattr(self, "handle"):
            raise InputError("this client has not registered; use it in an `async with` block")

    async def _obtain(self, call: inputs.Reserve | inputs.Expand) -> AsyncReservation:
        latest = self._feed.track(call.id)
        try:
            report = await self._link.call(cast(inputs.Input[ReservationReport], call))
        except BaseException:
            self._feed.untrack(call.id, latest)
            raise
        self._feed.answer(report, latest)
        return AsyncReservation(self, self._feed, latest)

    async def _read(self, reader: tracking.Reader, timeout: float | None) -> AsyncIterator[Event]:
        while not reader.is_finished() and await self._feed.until(None, reader.is_ready, timeout):
            if event := reader.take():
                yield event

    async def _call_back(self, reader: tracking.Reader, callback: Callable[[Event], object]) -> None:
        while True:
            try:
                async for event in self._read(reader, None):
                    if event.is_news and inspect.isawaitable(outcome := callback(event)):
                        await outcome
                return
            except Exception:
                tracking.log.exception("a callback failed, or fell behind")


@_described_like(blocking.Broker)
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
        self._link: _Link = _ThisLoop(tracking.new_shell(conf, settings, connector, evicts))

    @classmethod
    def connect(cls, url: str | None = None, *, token: str | None = None) -> Self:
        from mohair.broker.remote import Remote

        broker = cls.__new__(cls)
        broker._link = _OverHttp(Remote(url, token))
        return broker

    async def __aenter__(self) -> Self:
        await self._link.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def nodes(self) -> list[str]:
        return await self._link.call(inputs.ListNodes())

    def client(self, id: str | None = None, *, address: str = "") -> AsyncClient:
        return AsyncClient(self._link, tracking.registration(id, address))

    async def overview(self) -> Overview:
        return await self._link.call(inputs.Survey())

    async def release(
        self,
        *,
        queues: Sequence[str] = (),
        reservations: Sequence[str] = (),
        handles: Sequence[str] = (),
        cache: bool = True,
    ) -> list[str]:
        return await self._link.call(tracking.admin_release(queues, reservations, handles, cache))

    async def empty_cache(self, queues: Sequence[str] | None = None) -> int:
        return await self._link.call(inputs.EmptyCache(None if queues is None else tracking.names(queues, "queues")))

    async def metrics(self) -> str:
        return await self._link.metrics()

    async def close(self) -> None:
        await self._link.close()
