"""Serves Hadoop RPC on one port. Whatever goes wrong on a connection stays on it."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any, cast

from google.protobuf.message import Message
from msgspec import Struct

from mohair.model.errors import MohairError, ProtocolError, UnsupportedCallError, YarnError
from mohair.net.listening import require_own_user
from mohair.net.tasks import Background, Bells
from mohair.net.timing import CallTimes
from mohair.wire import frames, pb
from mohair.wire.calls import Call, Request, Response
from mohair.wire.handshake import PREAMBLE_LENGTH, Access, ServerHandshake

HANDSHAKE_TIMEOUT_S = 30.0
CALLS_IN_FLIGHT = 1024  # On one connection; past that, it is not read until some finish.
_LINGER_S = 1.0

_NOT_HTTP = (
    b"HTTP/1.1 404 Not Found\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This port speaks Hadoop RPC. `mohair up` prints the address of the web pages.\r\n"
)

log = logging.getLogger(__name__)


class Caller(Struct):
    """`token_identifier` has been proved. Without one, `user` is only what the caller says."""

    user: str
    token_identifier: bytes | None
    hung_up: asyncio.Future[None]


class RpcServer:
    def __init__(self, access: Access) -> None:
        self.access = access
        self.routes: dict[tuple[str, str], tuple[type[Message], Callable[[Any, Caller], Any]]] = {}
        self.connections: set[_Connection] = set()
        self.calls = Background()
        self.departures = Bells()
        self.times = CallTimes()
        self._listener: asyncio.Server | None = None

    def route(
        self, call: Call[Request, Response], handler: Callable[[Request, Caller], Response | Awaitable[Response]]
    ) -> None:
        """A handler that needs no waiting should not be async: it is then answered without a task."""
        self.routes[call.protocol, call.name] = call.request, handler

    async def start(self, listener: socket.socket, times: CallTimes | None = None) -> None:
        """Several servers may count their calls in the same `times`."""
        self.times = times or self.times
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(lambda: _Connection(self), sock=listener, backlog=1024)

    async def until_deserted(self, timeout: float) -> None:
        await self.departures.until(None, lambda: not self.connections, timeout)

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
        for connection in list(self.connections):
            connection.close()
        await self.calls.cancel()


class _Connection(asyncio.Protocol):
    def __init__(self, server: RpcServer) -> None:
        self._server = server
        self._reader = frames.FrameReader(frames.HANDSHAKE_FRAME_LIMIT)
        self._handshake = ServerHandshake(server.access, secrets.token_urlsafe(30))
        self._opened = False
        self._caller: Caller | None = None
        self._in_flight = 0
        self._backed_up = False
        self._refused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._server.connections.add(self)
        self._timer = asyncio.get_running_loop().call_later(HANDSHAKE_TIMEOUT_S, self._transport.abort)
        ours, theirs = transport.get_extra_info("sockname"), transport.get_extra_info("peername")
        try:
            if not theirs:
                raise YarnError("the peer has already gone")
            require_own_user(ours, theirs)
        except YarnError as error:
            self._refuse(frames.refusal(frames.NO_CALL, error, fatal=True))

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._server.connections.discard(self)
        self._server.departures.ring(None)
        if self._caller:
            self._caller.hung_up.set_result(None)

    def close(self) -> None:
        self._caller = None  # It is we who hang up.
        self._transport.close()

    def data_received(self, data: bytes) -> None:
        if not self._refused:
            self._reader.buffer += data
            self._work()

    def pause_writing(self) -> None:
        self._backed_up = True

    def resume_writing(self) -> None:
        self._backed_up = False
        asyncio.get_running_loop().call_soon(self._resume)

    def _resume(self) -> None:
        if not self._transport.is_closing() and not self._transport.is_reading():
            self._transport.resume_reading()
            self._work()

    def _work(self) -> None:
        try:
            if self._opened or self._open():
                for frame in self._reader.frames():
                    self._receive(frame)
                    if self._backed_up or self._in_flight >= CALLS_IN_FLIGHT:
                        self._transport.pause_reading()
                        break
        except (ProtocolError, YarnError) as error:
            log.info("closed a connection: %s", error)
            self._refuse(frames.refusal(frames.NO_CALL, error, fatal=True))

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
        call_id = frame.read(pb.RpcRequestHeaderProto).callId
        if call_id == frames.PING:
            return
        if not self._handshake.done:
            self._send(self._handshake.receive(call_id, frame))
            if self._handshake.done:
                self._timer.cancel()
                self._reader.limit = frames.FRAME_LIMIT
                hung_up = asyncio.get_running_loop().create_future()
                self._caller = Caller(self._handshake.user, self._handshake.token_identifier, hung_up)
        elif call_id < 0:
            raise ProtocolError(f"unexpected call id {call_id}")
        elif self._caller:
            self._call(call_id, frame, self._caller)

    def _call(self, call_id: int, frame: frames.Frame, caller: Caller) -> None:
        header = frame.read(pb.RequestHeaderProto)
        protocol, method = header.declaringClassProtocolName, header.methodName
        if not (route := self._server.routes.get((protocol, method))):
            error = UnsupportedCallError(f"Mohair has no method {method[:80]} of {protocol[:80]} on this port")
            self._send(frames.refusal(call_id, error))
            return
        request, began = frame.read(route[0]), time.perf_counter()
        try:
            outcome = route[1](request, caller)
        except Exception as error:
            outcome = error
        if isinstance(outcome, Message | Exception):
            self._answer(call_id, method, began, outcome)
        else:
            self._in_flight += 1
            self._server.calls.start(self._finish(call_id, method, began, outcome))

    def _answer(self, call_id: int, method: str, began: float, outcome: Message | Exception) -> None:
        if isinstance(outcome, Exception):
            self._server.times.failures[method] += 1
            self._send(_failure(call_id, outcome))
        else:
            self._send(frames.reply(call_id, outcome))
        self._server.times.durations[method].add(time.perf_counter() - began)

    async def _finish(self, call_id: int, method: str, began: float, outcome: Awaitable[Message]) -> None:
        try:
            self._answer(call_id, method, began, await outcome)
        except Exception as error:
            self._answer(call_id, method, began, error)
        self._in_flight -= 1
        if not self._backed_up:
            self._resume()

    def _send(self, data: bytes) -> None:
        if data and not self._refused and not self._transport.is_closing():
            self._transport.write(data)

    def _refuse(self, last_words: bytes) -> None:
        """Closing with input unread would reset the connection, and the peer would never see why."""
        self._send(last_words)
        self._refused = True
        self._reader.buffer.clear()
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_LINGER_S, self._transport.abort)
        if not self._transport.is_closing():
            self._transport.write_eof()


def _failure(call_id: int, error: Exception) -> bytes:
    if not isinstance(error, MohairError):
        log.error("a call failed", exc_info=error)
        error = YarnError(f"an internal error, of which the server's log has more: {error!r}")
    return frames.refusal(call_id, error if isinstance(error, YarnError) else YarnError(str(error)))
