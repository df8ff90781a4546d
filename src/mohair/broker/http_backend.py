"""How the library reaches a broker in another process, over HTTP."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from mohair.broker import api
from mohair.broker.core import checks, inputs
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import Event, Overview, ReservationReport
from mohair.broker.core.settings import Settings
from mohair.broker.feed import Feed
from mohair.broker.process import OwnProcess
from mohair.broker.transport import Transport
from mohair.model.errors import MohairError, ProtocolError, UnreachableError
from mohair.net.backoff import backoff
from mohair.net.http_client import Connection

T = TypeVar("T")

_HEARTBEATS_PER_LEASE = 5
_RESUME_S = 0.1, 1  # The first pause before a broken stream is opened again, and the longest.
_LAST_EVENTS_S = 5
_REPORT_OR_NONE = ReservationReport | None


class _RemoteClient:
    """Renews one client's lease and follows its event stream, each on a thread.

    `orphans` has the reservations that may exist although their caller was told of a failure.
    """

    def __init__(self, transport: Transport, registered: api.Welcome) -> None:
        self.feed = Feed(Settings().events_kept)
        self.orphans: set[str] = set()
        self.path = f"/v1/clients/{registered.handle}"
        self._transport = transport
        self._lease_s = registered.lease_ms / 1000
        self._stream: Connection | None = None
        self._ended = threading.Event()
        for work in (self._heartbeat, self._follow):
            threading.Thread(target=work, name="mohair-broker-client", daemon=True).start()

    def unregister(self) -> None:
        """Unregister, and wait for the last events. If the broker cannot be told, the lease runs out."""
        with suppress(MohairError):
            if not self._ended.is_set():
                self._transport.call("DELETE", self.path)
                self._ended.wait(_LAST_EVENTS_S)
        self._end("the client has closed")

    def _end(self, reason: str) -> None:
        self.feed.close(reason)
        self._ended.set()
        if self._stream:
            self._stream.interrupt()

    def _heartbeat(self) -> None:
        """Renew the lease, and release the orphans.

        The lease is counted from when a heartbeat was sent, so that we give up no later than the broker does.
        """
        expiry = time.monotonic() + self._lease_s
        while not self._ended.wait(max(min(self._lease_s / _HEARTBEATS_PER_LEASE, expiry - time.monotonic()), 0)):
            if (sent := time.monotonic()) >= expiry:
                self._end(f"the broker at {self._transport.url} has not renewed this client's lease")
                return
            timeout = min(self._lease_s / 2, expiry - sent)
            with suppress(MohairError):  # If the handle has gone, the stream will say why.
                self._transport.call("POST", f"{self.path}/heartbeat", timeout=timeout)
                expiry = sent + self._lease_s
                for reservation in list(self.orphans):
                    with suppress(BrokerError):
                        self._transport.call("DELETE", f"{self.path}/reservations/{reservation}", timeout=timeout)
                    self.orphans.discard(reservation)

    def _follow(self) -> None:
        pauses = backoff(*_RESUME_S)
        while not self._ended.is_set():
            began = time.monotonic()
            try:
                self._end(self._read_stream())
            except BrokerError as error:
                self._end(error.message)
                with suppress(MohairError):  # If it has only fallen behind, the broker still holds its room.
                    self._transport.call("DELETE", self.path)
            except MohairError:
                if time.monotonic() - began > _RESUME_S[1]:  # It was open for a while, so this is a new failure.
                    pauses = backoff(*_RESUME_S)
                self._ended.wait(next(pauses))

    def _read_stream(self) -> str:
        """Pass the stream's events to the feed, and return the reason for its end."""
        path = f"{self.path}/events?after={self.feed.last}" if self.feed.last else f"{self.path}/events"
        self._stream, unread = self._transport.connect(api.KEEP_ALIVE_S), b""
        for data in self._transport.stream(self._stream, path):
            *messages, unread = (unread + data).split(b"\n\n")
            for head, _, content in (message.partition(b"\ndata: ") for message in messages):
                if head == b"event: end":
                    return cast(str, self._transport.decode(content, api.Farewell).reason)
                if head.startswith(b"id: "):
                    self.feed.append(self._transport.decode(content, Event))
        raise ProtocolError("the stream was cut short")


class HttpBackend:
    """A broker's service. Its HTTP calls block, so for asyncio they are made on a worker thread."""

    def __init__(self, url: str | None, token: str | None, blocks: bool) -> None:
        self.blocks = blocks
        self._transport = Transport(url, token)
        self._clients: dict[str, _RemoteClient] = {}
        self._lock = threading.Lock()
        self._process = OwnProcess()

    async def start(self) -> None:
        """Do nothing: connections are made as they are needed."""

    async def call(self, call: inputs.BrokerInput[T]) -> T:
        if self.blocks:
            return self._call(call)
        work = asyncio.get_running_loop().run_in_executor(None, self._call, call)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:  # The thread cannot be stopped, so what it obtains is released.
            work.add_done_callback(lambda done: done.cancelled() or done.exception())  # Or asyncio would log it.
            work.add_done_callback(lambda _: self._add_orphan(call))
            raise

    def feed(self, handle: str) -> Feed:
        return self._client(handle).feed

    async def metrics(self) -> str:
        self._process.require()
        return cast(bytes, await self._run(lambda: self._transport.call("GET", "/metrics"))).decode()

    async def close(self) -> None:
        if self._process.is_this():
            await self._run(self._close)

    async def _run(self, work: Callable[[], T]) -> T:
        return work() if self.blocks else await asyncio.to_thread(work)

    def _close(self) -> None:
        with self._lock:
            clients, self._clients = self._clients, {}
        for client in clients.values():
            client.unregister()
        self._transport.close()

    def _call(self, call: inputs.BrokerInput[T]) -> T:
        self._process.require()
        try:
            return cast(T, self._send(call))
        except (TypeError, OverflowError, ValueError) as error:
            raise checks.illegal(f"the call cannot be sent: {error}") from None
        except (UnreachableError, KeyboardInterrupt):
            self._add_orphan(call)
            raise

    def _add_orphan(self, call: inputs.BrokerInput[Any]) -> None:
        """Have the next heartbeat release whatever this failed call may have left reserved."""
        changes = inputs.Reserve | inputs.Expand | inputs.Release
        if isinstance(call, changes) and call.id and (client := self._clients.get(call.handle)):
            client.orphans.add(call.id)

    def _send(self, call: inputs.BrokerInput[Any]) -> object:
        send = self._transport.call
        match call:
            case inputs.Reserve():
                request = api.ReserveRequest(call.id, cast(Any, call.asks), call.queue, call.gang, call.user)
                return send("POST", f"{self._client_path(call)}/reservations", request, ReservationReport)
            case inputs.Release():
                return send("DELETE", f"{self._client_path(call)}/reservations/{call.id}", None, _REPORT_OR_NONE)
            case inputs.Expand():
                expansion = api.ExpandRequest(call.parent, call.ask, call.id)
                return send("POST", f"{self._client_path(call)}/expansions", expansion, ReservationReport)
            case inputs.Register():
                registration = api.Registration(call.client_id, call.address)
                return self._add_client(send("POST", "/v1/clients", registration, api.Welcome))
            case inputs.Unregister():
                if client := self._clients.get(call.handle):
                    client.unregister()
                return None
            case inputs.ListNodes():
                return send("GET", "/v1/nodes", None, list[str])
            case inputs.GetOverview():
                return send("GET", "/v1/admin/overview", None, Overview)
            case inputs.AdminRelease():  # This and `EmptyCache` have the same fields as their requests' bodies.
                return send("POST", "/v1/admin/release", call, api.Released).unknown
            case _:
                assert isinstance(call, inputs.EmptyCache)
                return send("POST", "/v1/admin/empty-cache", call, api.Emptied).containers

    def _add_client(self, registered: api.Welcome) -> str:
        with self._lock:
            self._clients = {handle: each for handle, each in self._clients.items() if each.feed.closed is None}
            if registered.handle not in self._clients:
                self._clients[registered.handle] = _RemoteClient(self._transport, registered)
        return registered.handle

    def _client_path(self, call: inputs.Reserve | inputs.Expand | inputs.Release) -> str:
        """The path of a call's client. A reservation whose call is tried again is no longer an orphan."""
        client = self._client(call.handle)
        if client.feed.closed is not None:
            raise BrokerError(Code.UNKNOWN_HANDLE, f"this client has ended: {client.feed.closed}")
        client.orphans.discard(call.id)
        return client.path

    def _client(self, handle: str) -> _RemoteClient:
        if not (client := self._clients.get(handle)):
            raise BrokerError(Code.UNKNOWN_HANDLE, "this client is not registered")
        return client
