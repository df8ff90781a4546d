"""Serves Hadoop RPC on one port. Whatever goes wrong on a connection stays on it."""

import asyncio
import logging
import math
import secrets
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, cast

from google.protobuf.message import Message
from msgspec import Struct, field
from msgspec.structs import replace

from mohair.model.errors import (
    InputError,
    InputRefusedError,
    MohairError,
    ProtocolError,
    UnsupportedCallError,
    YarnError,
)
from mohair.net.limits import ConnectionLimits, PerPeerQuota, RateLimitedLog
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.listening import require_own_user
from mohair.net.tasks import Background, Notifier
from mohair.net.time_slices import TimeSlices
from mohair.net.timing import CallTimes
from mohair.system.common import user_name
from mohair.wire import frames, pb, secret, tokens
from mohair.wire.calls import Call, Request, Response
from mohair.wire.handshake import PREAMBLE_LENGTH, Access, ServerHandshake

_LINGER_S = 1.0
_FRAMES_PER_PASS = 64  # Then the event loop serves other connections.

_IMMEDIATE = (Message, Exception)  # What a handler gives when it needs no task.

_NOT_HTTP = (
    b"HTTP/1.1 404 Not Found\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This port speaks Hadoop RPC. `mohair up` prints the address of the web pages.\r\n"
)
LONG_SILENCE_S = 45.0  # More than a long poll lasts, and less than a client waits for an answer.
_CATCH_UP_S = 10.0

log = logging.getLogger(__name__)


class Caller(Struct):
    """Who is making a call.

    `token_identifier` has been proved, and so has the cluster secret if `is_cluster`. With neither, `user` is only
    what the caller says.
    """

    user: str
    token_identifier: bytes | None
    hung_up: asyncio.Future[None]
    is_cluster: bool = False
    host: str = ""
    _heard_s: float = field(default_factory=time.monotonic)
    _silence_ended_s: float = -math.inf

    def hear(self) -> None:
        now_s = time.monotonic()
        if now_s - self._heard_s > LONG_SILENCE_S:
            self._silence_ended_s = now_s
        self._heard_s = now_s

    def may_have_timed_out(self) -> bool:
        """Whether it has just had a long silence, so that a hang-up may be the network's doing and not its end.

        What it sent before it gave up can arrive together with the hang-up.
        """
        now_s = time.monotonic()
        return now_s - self._heard_s > LONG_SILENCE_S or now_s - self._silence_ended_s < _CATCH_UP_S


Handler = Callable[[Any, Caller], Any]


class RpcServer:
    """Answers the calls that are routed to it, on one port.

    `owner_of` names a token's user. It is asked at each call, and raises once the token is no longer good.
    """

    def __init__(
        self, access: Access, limits: ConnectionLimits | None = None, owner_of: Callable[[bytes], str] | None = None
    ) -> None:
        self.access = access
        self.owner_of = owner_of
        self.limits = limits = limits or ConnectionLimits()
        self.listener_policy = ListenerPolicy()
        self.routes: dict[tuple[str, str], tuple[type[Message], Handler]] = {}
        self.job_methods: set[str] = set()
        self.connections: set[_Connection] = set()
        self.handshaking = PerPeerQuota[_Connection](limits.handshakes)
        self.admitted = PerPeerQuota[_Connection](limits.connections, evict_newest=True)
        self.buffered = PerPeerQuota[_Connection](limits.buffered_bytes)
        self.in_flight: Counter[Hashable] = Counter()
        self.peer_log = RateLimitedLog(log)
        self.calls = Background()
        self.disconnections = Notifier()
        self.times = CallTimes()
        self.slices = TimeSlices(limits.slice_s)
        self._listener: asyncio.Server | None = None

    def route(
        self, call: Call[Request, Response], handler: Callable[[Request, Caller], Response | Awaitable[Response]]
    ) -> None:
        """Serve a method. A handler that needs no waiting should not be async: it is then answered without a task."""
        self.routes[call.protocol, call.name] = call.request, handler
        if call.request is pb.JobMessage:
            self.job_methods.add(call.name)

    async def start(
        self, listener: socket.socket, times: CallTimes | None = None, listener_policy: ListenerPolicy | None = None
    ) -> None:
        """Serve on a listening socket. Several servers may count their calls in the same `times`."""
        self.times, self.listener_policy = times or self.times, listener_policy or self.listener_policy
        self.listener_policy.require_rule_for(listener.getsockname()[0])
        self.access = replace(self.access, protections=self.listener_policy.protections)
        if self.access.without_token:  # The secret takes the place of a caller's word.
            self.access = replace(self.access, secret=self.listener_policy.secret)
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(lambda: _Connection(self), sock=listener, backlog=1024)

    async def wait_for_disconnects(self, timeout: float) -> None:
        """Wait until every client has disconnected, or for `timeout`."""
        await self.disconnections.until(None, lambda: not self.connections, timeout)

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
        for connection in list(self.connections):
            connection.close()
        await self.calls.cancel()


class _Connection(asyncio.Protocol):
    """One client's connection. `_peer` is whom the quotas charge: its machine, then its token's user or attempt.

    One that has made a call about a job is never cut off for stalling: the job may live by it, while its process is
    suspended. The quota on buffers still holds.
    """

    def __init__(self, server: RpcServer) -> None:
        self._server = server
        self._reader = frames.FrameReader(frames.HANDSHAKE_FRAME_LIMIT)
        self._unwrapped = frames.FrameReader(frames.HANDSHAKE_FRAME_LIMIT)
        self._handshake = ServerHandshake(server.access, secrets.token_urlsafe(30))
        self._opened = False
        self._caller: Caller | None = None
        self._in_flight = 0
        self._write_paused = False
        self._refused = False
        self._frames_seen = 0
        self._may_stall = False
        self._stall_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._loop, server = asyncio.get_running_loop(), self._server
        server.connections.add(self)
        self._timer = self._loop.call_later(server.limits.handshake_s, self.cut_off, "its handshake took too long")
        ours, theirs = transport.get_extra_info("sockname"), transport.get_extra_info("peername")
        self._host: str = theirs[0] if theirs else ""
        self._peer: Hashable = self._host
        for evicted in server.handshaking.enter(self, self._peer):
            evicted.cut_off("there are too many unfinished handshakes")
        try:
            if not theirs:
                raise YarnError("the peer has already gone")
            if not server.listener_policy.is_shared:
                require_own_user(ours, theirs)
        except YarnError as error:
            self._refuse(frames.refusal(frames.NO_CALL, error, fatal=True))

    def connection_lost(self, error: Exception | None) -> None:
        server = self._server
        for timer in filter(None, (self._timer, self._stall_timer)):
            timer.cancel()
        for quota in (server.handshaking, server.admitted, server.buffered):
            quota.leave(self)
        server.connections.discard(self)
        server.disconnections.notify(None)
        if self._caller:
            self._caller.hung_up.set_result(None)

    def close(self) -> None:
        self._caller = None  # It is we who hang up.
        self._transport.close()

    def cut_off(self, why: str) -> None:
        self._server.peer_log.add(f"cut off {self._host}: {why}")
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        if self._caller:
            self._caller.hear()
        if not self._refused:
            self._reader.buffer += data
            self._process()

    def pause_writing(self) -> None:
        self._write_paused = True

    def resume_writing(self) -> None:
        self._write_paused = False
        self._loop.call_soon(self._resume)

    def _resume(self) -> None:
        if self._transport.is_closing():
            return
        if not self._transport.is_reading() and not self._must_wait():
            self._transport.resume_reading()
            self._process()
        self._charge_buffers()

    def _must_wait(self) -> bool:
        return self._write_paused or self._in_flight >= self._server.limits.calls_per_connection

    def _process(self) -> None:
        try:
            frames_left = _FRAMES_PER_PASS if self._opened or self._open() else 0
            while frames_left and not self._defer_if_busy() and self._advance():
                frames_left -= 1
                if self._transport.is_closing():
                    return
                if not frames_left or self._must_wait():
                    self._transport.pause_reading()
                    self._loop.call_soon(self._resume)
                    break
                if not (self._reader.buffer or self._unwrapped.buffer):
                    break
        except (ProtocolError, YarnError) as error:
            self._server.peer_log.add(f"closed a connection from {self._host}: {error}")
            self._refuse(self._handshake.wrapped(frames.refusal(frames.NO_CALL, error, fatal=True)))
        if self._stall_timer or self._write_paused or self._reader.buffer or self._unwrapped.buffer:
            self._charge_buffers()

    def _defer_if_busy(self) -> bool:
        """If the port's time slice is spent, leave what has been received for a later one. Handshakes do not wait."""
        if self._server.slices.is_spent and self._caller and (self._reader.buffer or self._unwrapped.buffer):
            self._transport.pause_reading()
            self._server.slices.defer(self._resume)
            return True
        return False

    def _advance(self) -> bool:
        """Handle one frame or one SASL wrapping, and say if any was whole. What is unwrapped forms one stream."""
        if self._unwrapped.buffer and (frame := self._unwrapped.take()):
            self._receive(frame)
        elif not self._reader.buffer or not (frame := self._reader.take()):
            return False
        elif self._handshake.layer:
            self._unwrapped.buffer += self._handshake.unwrapped(frame)
        else:
            self._receive(frame)
        return True

    def _charge_buffers(self) -> None:
        """Charge the peer for the bytes buffered for it, and while there are any, watch for a stall."""
        unsent = self._transport.get_write_buffer_size() if self._write_paused else 0
        held, server = len(self._reader.buffer) + len(self._unwrapped.buffer) + unsent, self._server
        if not held or self._transport.is_closing():
            server.buffered.leave(self)
            if self._stall_timer:
                self._stall_timer.cancel()
                self._stall_timer = None
            return
        for evicted in server.buffered.enter(self, self._peer, held):
            evicted.cut_off("too much is held in unfinished requests and unread replies")
        if not self._stall_timer and not self._may_stall:
            self._stall_timer = self._loop.call_later(server.limits.stall_s, self._check_stall, *self._progress())

    def _progress(self) -> tuple[int, int]:
        return self._frames_seen, self._transport.get_write_buffer_size()

    def _check_stall(self, frames_before: int, unsent_before: int) -> None:
        self._stall_timer = None
        frames_seen, unsent = self._progress()
        is_throttled = self._in_flight >= self._server.limits.calls_per_connection
        is_not_reading = 0 < unsent_before <= unsent
        is_not_sending = not unsent_before and not unsent and not is_throttled
        if frames_seen == frames_before and not self._may_stall and (is_not_reading or is_not_sending):
            self.cut_off("it does not read its replies" if unsent else "it does not finish its request")
        else:
            self._charge_buffers()

    def _open(self) -> bool:
        buffer = self._reader.buffer
        if buffer.startswith((b"GET ", b"HEAD", b"POST")):
            self._refuse(_NOT_HTTP)
        elif len(buffer) >= PREAMBLE_LENGTH:
            self._handshake.open(bytes(buffer[:PREAMBLE_LENGTH]))
            del buffer[:PREAMBLE_LENGTH]
            self._opened = True
        return self._opened

    def _receive(self, frame: frames.Frame) -> None:
        self._frames_seen += 1
        call_id = frame.read(pb.RpcRequestHeaderProto).callId
        if call_id >= 0 and self._caller:
            self._call(call_id, frame, self._caller)
        elif call_id == frames.PING:
            return
        elif not self._handshake.done:
            self._write(self._handshake.receive(call_id, frame))
            if self._handshake.done:
                self._admit()
        elif call_id < 0:
            raise ProtocolError(f"unexpected call id {call_id}")

    def _admit(self) -> None:
        server, identifier = self._server, self._handshake.token_identifier
        caller = Caller(self._handshake.user, identifier, self._loop.create_future(), host=self._host)
        if identifier is not None and secret.is_secret_login(identifier):
            caller.user, caller.token_identifier = secret.user_in(identifier) or user_name(), None
            caller.is_cluster, self._peer = True, (self._host, secret.KIND)
        elif identifier is not None:
            self._peer = (server.owner_of(identifier),) if server.owner_of else tokens.attempt_of(identifier)
        for evicted in server.admitted.enter(self, self._peer):
            if evicted is self:
                raise YarnError(f"This port has its {server.limits.connections} connections, and the most are yours")
            evicted.cut_off("the port is full, and it had the most connections")
        server.handshaking.leave(self)
        self._timer.cancel()
        self._reader.limit = self._unwrapped.limit = frames.FRAME_LIMIT
        self._caller = caller

    def _call(self, call_id: int, frame: frames.Frame, caller: Caller) -> None:
        (protocol, method), server = frames.METHODS[frame.take()], self._server
        if server.owner_of and caller.token_identifier is not None:
            caller.user = server.owner_of(caller.token_identifier)
        if not (route := server.routes.get((protocol, method))):
            error = UnsupportedCallError(f"Mohair has no method {method[:80]} of {protocol[:80]} on this port")
            self._write(self._handshake.wrapped(frames.refusal(call_id, error)))
            return
        request, began = frame.read(route[0]), time.perf_counter()
        if route[0] is pb.JobMessage:
            self._may_stall = True
        try:
            if server.in_flight and server.in_flight.get(self._peer, 0) >= server.limits.calls_per_caller:
                raise YarnError(f"You have {server.limits.calls_per_caller} calls in flight, which is the limit")
            outcome = route[1](request, caller)
        except Exception as error:
            outcome = error
        if isinstance(outcome, _IMMEDIATE):
            server.slices.charge(self._answer(call_id, method, began, outcome))
        else:
            self._in_flight += 1
            server.in_flight[self._peer] += 1
            server.calls.start(self._finish(call_id, method, began, outcome))

    def _answer(self, call_id: int, method: str, began: float, outcome: Message | Exception) -> float:
        """Send a reply, and return how long the call has taken."""
        if isinstance(outcome, Exception):
            self._server.times.failures[method] += 1
            self._write(self._handshake.wrapped(_failure(call_id, outcome, method in self._server.job_methods)))
        else:
            self._write(self._handshake.wrapped(frames.reply(call_id, outcome)))
        self._server.times.durations[method].add(taken_s := time.perf_counter() - began)
        return taken_s

    async def _finish(self, call_id: int, method: str, began: float, outcome: Awaitable[Message]) -> None:
        try:
            self._answer(call_id, method, began, await outcome)
        except Exception as error:
            self._answer(call_id, method, began, error)
        self._in_flight -= 1
        in_flight = self._server.in_flight
        in_flight[self._peer] -= 1
        if not in_flight[self._peer]:
            del in_flight[self._peer]
        self._resume()

    def _write(self, data: bytes) -> None:
        if data and not self._refused and not self._transport.is_closing():
            self._transport.write(data)

    def _refuse(self, refusal: bytes) -> None:
        """Send a refusal, and close a little later: closing with input unread would reset the connection at once."""
        self._write(refusal)
        self._refused = True
        self._reader.buffer.clear()
        self._unwrapped.buffer.clear()
        self._timer.cancel()
        self._timer = self._loop.call_later(_LINGER_S, self._transport.abort)
        if not self._transport.is_closing():
            self._transport.write_eof()


def _failure(call_id: int, error: Exception, is_about_job: bool) -> bytes:
    if is_about_job and isinstance(error, InputError):  # Hadoop's clients, which make no such call, lack the class.
        return frames.refusal(call_id, InputRefusedError(str(error)))
    if not isinstance(error, MohairError):
        log.error("a call failed", exc_info=error)
        error = YarnError(f"an internal error, of which the server's log has more: {error!r}")
    return frames.refusal(call_id, error if isinstance(error, YarnError) else YarnError(str(error)))
