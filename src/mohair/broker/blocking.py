"""The library for code without asyncio. Everything here is safe to use from many threads."""

# ruff: noqa: A002

import asyncio
import atexit
import inspect
import os
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self, TypeVar, cast

from mohair.broker import tracking
from mohair.broker.connector import Connector
from mohair.broker.core import inputs
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import Ask, Event, Overview, ReservationReport
from mohair.broker.core.state import EvictionPolicy
from mohair.broker.feed import Feed, Latest
from mohair.broker.shell import Shell
from mohair.model.errors import InputError

T = TypeVar("T")


class Link(Protocol):
    """The way to a broker, in this process or another."""

    def call(self, call: inputs.Input[T]) -> T: ...
    def feed(self, handle: str) -> Feed: ...
    def metrics(self) -> str: ...
    def close(self) -> None: ...


class _OwnThread:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self.feed = shell.feed
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mohair-broker", daemon=True)
        self._thread.start()
        self._closing = threading.RLock()
        atexit.register(self.close)  # Or Hadoop would keep its room for ten minutes more.
        try:
            self._run(shell.start())
        except BaseException:
            self.close()
            raise

    def call(self, call: inputs.Input[T]) -> T:
        if isinstance(call, inputs.Reserve):
            return cast(T, self._shell.reserve_at_once(call) or self._run(self._shell.reserve(call)))
        return self._shell.step(call)

    def metrics(self) -> str:
        from mohair.broker.metrics import exposition

        return exposition(self._shell).decode()

    def close(self) -> None:
        atexit.unregister(self.close)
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

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._closing:  # Or the work could be left to a loop that has just stopped, and never be answered.
            if self._loop.is_closed():
                work.close()
                raise BrokerError(Code.CANNOT_CONNECT, "the broker is not running")
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, nothing is reserved behind the caller's back.


class Reservation(tracking.Tracked):
    """What `Client.reserve` returns. As a context manager, it is released on the way out."""

    def __init__(self, client: "Client", feed: Feed, latest: Latest) -> None:
        super().__init__(feed, latest)
        self._client = client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def wait(self, timeout: float | None = None) -> Self:
        """Until all of it is granted. Raises `ReservationEndedError` if any has ended, or `WaitTimeoutError`."""
        self._feed.wait(self.id, self._is_decided, timeout)
        self._require_whole(timeout)
        return self

    def expand(self, ask: Ask, *, id: str | None = None) -> "Reservation":
        """Add to it, once it is ALLOCATED. The expansion ends when this does."""
        return self._client.expand(self, ask, id=id)

    def release(self) -> None:
        """Give it up. Releasing what has ended does nothing."""
        self._client.release(self)


class Client(tracking.Registered):
    """An owner of reservations, from `Broker.client`. Admins know it by its `handle`."""

    def __init__(self, link: Link, registration: inputs.Register) -> None:
        self._link = link
        self._welcome(handle := link.call(registration), link.feed(handle))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def reserve(
        self,
        asks: Sequence[Ask],
        *,
        queue: str = "default",
        gang: bool = False,
        user: str | None = None,
        id: str | None = None,
    ) -> Reservation:
        """Returns once it is accepted, which from the cache is ALLOCATED. Repeating it with one `id` is harmless."""
        return self._obtain(self._reserving(asks, queue, gang, user, id))

    def expand(self, parent: Reservation | str, ask: Ask, *, id: str | None = None) -> Reservation:
        """Add to an ALLOCATED reservation, which may be another client's. The expansion ends when that does."""
        return self._obtain(self._expanding(parent, ask, id))

    def release(self, reservation: Reservation | str) -> None:
        """Releasing what has ended does nothing."""
        if (call := self._releasing(reservation)) and (report := self._link.call(call)):
            self._feed.answer(report)

    def events(self, timeout: float | None = None) -> Iterator[Event]:
        """Every event not yet yielded, in order, until the client is closed or none has come for `timeout`."""
        return self._read(self._reader, timeout)

    def on_event(self, callback: Callable[[Event], object]) -> None:
        """From now on, call this with each event that `is_news`, in order, on a thread of its own."""
        if inspect.iscoroutinefunction(callback):
            raise InputError("nothing would await this callback; give a plain function, or use AsyncBroker")
        reader = self._reader_for(callback)
        threading.Thread(target=self._call_back, args=(reader, callback), name="mohair-events", daemon=True).start()

    def close(self) -> None:
        """Release all that it has, and end its events."""
        if self._needs_closing():
            self._link.call(inputs.Unregister(self._caller, self.handle))

    def _obtain(self, call: inputs.Reserve | inputs.Expand) -> Reservation:
        latest = self._feed.track(call.id)
        try:
            report = self._link.call(cast(inputs.Input[ReservationReport], call))
        except BaseException:
            self._feed.untrack(call.id, latest)
            raise
        self._feed.answer(report, latest)
        return Reservation(self, self._feed, latest)

    def _read(self, reader: tracking.Reader, timeout: float | None) -> Iterator[Event]:
        while not reader.is_finished() and self._feed.wait(None, reader.is_ready, timeout):
            if event := reader.take():
                yield event

    def _call_back(self, reader: tracking.Reader, callback: Callable[[Event], object]) -> None:
        while True:
            try:
                for event in self._read(reader, None):
                    if event.is_news:
                        callback(event)
                return
            except Exception:
                tracking.log.exception("a callback failed, or fell behind")


class Broker:
    """A broker in this process, on the cluster that `mohair.connect(conf)` would find or through a `connector`.

    `evicts` decides if an idle container leaves the cache, from its queue, node, size and milliseconds idle.
    """

    def __init__(
        self,
        conf: str | os.PathLike[str] | None = None,
        *,
        settings: Mapping[str, object] | None = None,
        connector: Connector | None = None,
        evicts: EvictionPolicy | None = None,
    ) -> None:
        self._link: Link = _OwnThread(tracking.new_shell(conf, settings, connector, evicts))

    @classmethod
    def connect(cls, url: str | None = None, *, token: str | None = None) -> Self:
        """The service at `url`. The defaults are MOHAIR_BROKER_URL, or else its usual port, and MOHAIR_BROKER_TOKEN."""
        from mohair.broker.remote import Remote

        broker = cls.__new__(cls)
        broker._link = Remote(url, token)
        return broker

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def nodes(self) -> list[str]:
        """The names of the running nodes, as they were last listed."""
        return self._link.call(inputs.ListNodes())

    def client(self, id: str | None = None, *, address: str = "") -> Client:
        """`address` names the place where it runs. A new client there ends the last one's reservations at once."""
        return Client(self._link, tracking.registration(id, address))

    def overview(self) -> Overview:
        """For admins: the nodes, queues, clients and live reservations."""
        return self._link.call(inputs.Survey())

    def release(
        self,
        *,
        queues: Sequence[str] = (),
        reservations: Sequence[str] = (),
        handles: Sequence[str] = (),
        cache: bool = True,
    ) -> list[str]:
        """For admins. Returns a line for each that is unknown. Without `cache`, a queue's master is stopped too."""
        return self._link.call(tracking.admin_release(queues, reservations, handles, cache))

    def empty_cache(self, queues: Sequence[str] | None = None) -> int:
        """For admins. Returns the number of idle containers that went back."""
        return self._link.call(inputs.EmptyCache(None if queues is None else tracking.names(queues, "queues")))

    def metrics(self) -> str:
        """In Prometheus's text format."""
        return self._link.metrics()

    def close(self) -> None:
        """Closes its clients. A broker in this process gives everything back to the cluster."""
        self._link.close()
