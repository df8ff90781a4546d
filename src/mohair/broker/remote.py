"""The library's way to a broker in another process."""

import threading
import time
from contextlib import suppress
from typing import Any, TypeVar, cast

from mohair.broker import api
from mohair.broker.core import checks, inputs
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import Event, Overview, ReservationReport
from mohair.broker.core.settings import Settings
from mohair.broker.feed import Feed
from mohair.broker.process import OwnProcess
from mohair.broker.transport import Connection, Transport
from mohair.model.errors import MohairError, ProtocolError, UnreachableError

T = TypeVar("T")

_BEATS_PER_LEASE = 5
_RESUME_S = 0.1
_FAREWELL_S = 5
_REPORT_OR_NONE = ReservationReport | None


class _Session:
    """Keeps one client's lease and follows its stream, each on a thread.

    `disowned` has the reservations that may exist although their caller was told of a failure.
    """

    def __init__(self, transport: Transport, welcome: api.Welcome) -> None:
        self.feed = Feed(Settings().events_kept)
        self.disowned: set[str] = set()
        self.path = f"/v1/clients/{welcome.handle}"
        self._transport = transport
        self._lease_s = welcome.lease_ms / 1000
        self._stream: Connection | None = None
        self._over = threading.Event()
        for work in (self._beat, self._follow):
            threading.Thread(target=work, name="mohair-broker-client", daemon=True).start()

    def leave(self) -> None:
        """If the broker cannot be told, the lease runs out."""
        with suppress(MohairError):
            if not self._over.is_set():
                self._transport.call("DELETE", self.path)
                self._over.wait(_FAREWELL_S)
        self._end("the client has closed")

    def _end(self, reason: str) -> None:
        self.feed.close(reason)
        self._over.set()
        if self._stream:
            self._stream.interrupt()

    def _beat(self) -> None:
        """The lease is counted from when a beat was sent, so that we give up no later than the broker does."""
        lapses = time.monotonic() + self._lease_s
        while not self._over.wait(max(min(self._lease_s / _BEATS_PER_LEASE, lapses - time.monotonic()), 0)):
            if (sent := time.monotonic()) >= lapses:
                self._end(f"the broker at {self._transport.url} has not renewed this client's lease")
                return
            timeout = min(self._lease_s / 2, lapses - sent)
            with suppress(MohairError):  # If the handle has gone, the stream will say why.
                self._transport.call("POST", f"{self.path}/heartbeat", timeout=timeout)
                lapses = sent + self._lease_s
                for reservation in list(self.disowned):
                    with suppress(BrokerError):
                        self._transport.call("DELETE", f"{self.path}/reservations/{reservation}", timeout=timeout)
                    self.disowned.discard(reservation)

    def _follow(self) -> None:
        while not self._over.is_set():
            try:
                self._end(self._read_stream())
            except BrokerError as error:
                self._end(error.message)
                with suppress(MohairError):  # If it has only fallen behind, the broker still holds its room.
                    self._transport.call("DELETE", self.path)
            except MohairError:
                self._over.wait(_RESUME_S)

    def _read_stream(self) -> str:
        """Returns the reason for its end."""
        path = f"{self.path}/events" + f"?after={self.feed.last}" * bool(self.feed.last)
        self._stream, unread = self._transport.connect(api.KEEP_ALIVE_S), b""
        for data in self._transport.stream(self._stream, path):
            *messages, unread = (unread + data).split(b"\n\n")
            for head, _, content in (message.partition(b"\ndata: ") for message in messages):
                if head == b"event: end":
                    return cast(str, self._transport.decode(content, api.Farewell).reason)
                if head.startswith(b"id: "):
                    self.feed.append(self._transport.decode(content, Event))
        raise ProtocolError("the stream was cut short")


class Remote:
    def __init__(self, url: str | None, token: str | None) -> None:
        self._transport = Transport(url, token)
        self._sessions: dict[str, _Session] = {}
        self._lock = threading.Lock()
        self._process = OwnProcess()

    def call(self, call: inputs.Input[T]) -> T:
        self._process.require()
        try:
            return cast(T, self._send(call))
        except (TypeError, OverflowError, UnicodeError) as error:
            raise checks.illegal(f"the call cannot be sent: {error}") from None
        except (UnreachableError, KeyboardInterrupt):
            self.disown(call)
            raise

    def disown(self, call: inputs.Input[Any]) -> None:
        """Whatever this call may have left held is released with the next heartbeat."""
        changes = inputs.Reserve | inputs.Expand | inputs.Release
        if isinstance(call, changes) and call.id and (session := self._sessions.get(call.handle)):
            session.disowned.add(call.id)

    def feed(self, handle: str) -> Feed:
        return self._session(handle).feed

    def metrics(self) -> str:
        self._process.require()
        return cast(bytes, self._transport.call("GET", "/metrics")).decode()

    def close(self) -> None:
        if not self._process.is_this():
            return
        with self._lock:
            sessions, self._sessions = self._sessions, {}
        for session in sessions.values():
            session.leave()
        self._transport.close()

    def _send(self, call: inputs.Input[Any]) -> object:
        send = self._transport.call
        match call:
            case inputs.Reserve():
                request = api.ReserveRequest(call.id, cast(Any, call.asks), call.queue, call.gang, call.user)
                return send("POST", f"{self._claim(call)}/reservations", request, ReservationReport)
            case inputs.Release():
                return send("DELETE", f"{self._claim(call)}/reservations/{call.id}", None, _REPORT_OR_NONE)
            case inputs.Expand():
                expansion = api.ExpandRequest(call.parent, call.ask, call.id)
                return send("POST", f"{self._claim(call)}/expansions", expansion, ReservationReport)
            case inputs.Register():
                return self._open(
                    send("POST", "/v1/clients", api.Registration(call.client_id, call.address), api.Welcome)
                )
            case inputs.Unregister():
                if session := self._sessions.get(call.handle):
                    session.leave()
                return None
            case inputs.ListNodes():
                return send("GET", "/v1/nodes", None, list[str])
            case inputs.Survey():
                return send("GET", "/v1/admin/overview", None, Overview)
            case inputs.AdminRelease():
                release = api.ReleaseRequest([*call.queues], [*call.reservations], [*call.handles], call.cache)
                return send("POST", "/v1/admin/release", release, api.Released).unknown
            case _:
                assert isinstance(call, inputs.EmptyCache)
                queues = api.EmptyCacheRequest(None if call.queues is None else [*call.queues])
                return send("POST", "/v1/admin/empty-cache", queues, api.Emptied).containers

    def _open(self, welcome: api.Welcome) -> str:
        with self._lock:
            self._sessions = {handle: each for handle, each in self._sessions.items() if each.feed.closed is None}
            if welcome.handle not in self._sessions:
                self._sessions[welcome.handle] = _Session(self._transport, welcome)
        return welcome.handle

    def _claim(self, call: inputs.Reserve | inputs.Expand | inputs.Release) -> str:
        """The client's path. A call that is tried again is no longer disowned."""
        session = self._session(call.handle)
        if session.feed.closed is not None:
            raise BrokerError(Code.UNKNOWN_HANDLE, f"this client has ended: {session.feed.closed}")
        session.disowned.discard(call.id)
        return session.path

    def _session(self, handle: str) -> _Session:
        if not (session := self._sessions.get(handle)):
            raise BrokerError(Code.UNKNOWN_HANDLE, "this client is not registered")
        return session
