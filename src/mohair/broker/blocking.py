"""The library for code without asyncio, derived from `asynchronous`. It is safe to use from many threads.

Each class wraps its asyncio twin, made over a backend that blocks. The twin's coroutines then never suspend, so
they run on the caller's own thread, with no event loop. Only the methods whose types differ are spelled out.
"""

# ruff: noqa: A002

import os
from collections.abc import Iterator, Mapping
from typing import Self

from mohair.broker.asynchronous import AsyncBroker, AsyncClient, AsyncReservation, new_shell
from mohair.broker.backends import ThreadBackend
from mohair.broker.connector import Connector
from mohair.broker.core.records import Ask, Event, PartReport, ReservationReport, Status
from mohair.broker.core.state import EvictionPolicy
from mohair.net.blocking import Blocking, described_as, inline_factory, inline_method, inner_property, run_inline


class Reservation:
    """Room that `Client.reserve` has asked for. As a context manager, it is released on the way out."""

    def __init__(self, inner: AsyncReservation) -> None:
        self._inner = inner

    def __repr__(self) -> str:
        return repr(self._inner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    report: ReservationReport = inner_property(AsyncReservation.report)
    id: str = inner_property(AsyncReservation.id)
    status: Status = inner_property(AsyncReservation.status)
    parts: tuple[PartReport, ...] = inner_property(AsyncReservation.parts)

    release = inline_method(AsyncReservation.release)

    @described_as(AsyncReservation.wait)
    def wait(self, timeout: float | None = None) -> Self:
        run_inline(self._inner.wait(timeout))
        return self

    @described_as(AsyncReservation.expand)
    def expand(self, ask: Ask, *, id: str | None = None) -> "Reservation":
        return Reservation(run_inline(self._inner.expand(ask, id=id)))


class Client(Blocking[AsyncClient]):
    """An owner of reservations, from `Broker.client`. Admins know it by its `handle`."""

    handle: str

    def __init__(self, inner: AsyncClient) -> None:
        self._inner = run_inline(inner.__aenter__())
        self.handle = inner.handle

    reserve = inline_factory(AsyncClient.reserve, Reservation)
    on_event = inline_method(AsyncClient.on_event)
    close = inline_method(AsyncClient.close)

    @described_as(AsyncClient.expand)
    def expand(self, parent: Reservation | str, ask: Ask, *, id: str | None = None) -> Reservation:
        return Reservation(run_inline(self._inner.expand(_unwrapped(parent), ask, id=id)))

    @described_as(AsyncClient.release)
    def release(self, reservation: Reservation | str) -> None:
        run_inline(self._inner.release(_unwrapped(reservation)))

    @described_as(AsyncClient.events)
    def events(self, timeout: float | None = None) -> Iterator[Event]:
        events = self._inner.events(timeout)
        while event := run_inline(anext(events, None)):
            yield event


class Broker(Blocking[AsyncBroker]):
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
        backend = ThreadBackend(new_shell(conf, settings, connector, evicts))
        self._inner = run_inline(AsyncBroker._over(backend).__aenter__())

    @classmethod
    @described_as(AsyncBroker.connect)
    def connect(cls, url: str | None = None, *, token: str | None = None) -> Self:
        from mohair.broker.http_backend import HttpBackend  # A broker in this process starts sooner without it.

        broker = cls.__new__(cls)
        broker._inner = AsyncBroker._over(HttpBackend(url, token, blocks=True))
        return broker

    nodes = inline_method(AsyncBroker.nodes)
    client = inline_factory(AsyncBroker.client, Client)
    overview = inline_method(AsyncBroker.overview)
    release = inline_method(AsyncBroker.release)
    empty_cache = inline_method(AsyncBroker.empty_cache)
    metrics = inline_method(AsyncBroker.metrics)
    close = inline_method(AsyncBroker.close)


def _unwrapped(reservation: Reservation | str) -> AsyncReservation | str:
    return reservation._inner if isinstance(reservation, Reservation) else reservation
