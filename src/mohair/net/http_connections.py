"""uvicorn's HTTP, without its process management, and with limits on what one client can hold up."""

import asyncio
import logging
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import cast

from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from mohair.model.errors import AccessDeniedError
from mohair.net.http_middleware import DISTRUST, AsgiApp, CutShortError, HttpRules, Receive, RequestFilter, Scope, Send
from mohair.net.limits import RateLimitedLog
from mohair.net.listening import is_loopback, require_own_user
from mohair.net.peer_quota import PerPeerQuota
from mohair.net.tasks import Background

HEAD_LIMIT_BYTES = 64 << 10
_MOST_PIPELINED = 128

log = logging.getLogger(__name__)


class Connections:
    def __init__(self, application: AsgiApp, rules: HttpRules, unguarded: Mapping[str, AsgiApp]) -> None:
        guarded = RequestFilter(application, rules)

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            chosen = (each for prefix, each in unguarded.items() if scope["path"].startswith(prefix))
            await next(chosen, guarded)(scope, receive, send)

        self.rules = rules
        self.streamed = tuple(unguarded)
        self.config = Config(
            dispatch,
            http=_Connection,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=max(int(rules.limits.handshake_s), 1),
        )
        self.config.load()
        self.state = ServerState()
        self.open = PerPeerQuota[asyncio.Transport](rules.limits.connections)
        self._strangers = PerPeerQuota[asyncio.Task[None]](rules.limits.strangers)
        self.hoarders = PerPeerQuota[asyncio.Transport](rules.limits.held_bytes)
        self._handshakes = Background()
        self._complaints = RateLimitedLog(log)
        # It warns of each malformed request, with which any local user could fill the log.
        errors = logging.getLogger("uvicorn.error")
        errors.setLevel(logging.ERROR)
        errors.addFilter(_is_a_fault)

    def accept(self) -> asyncio.Protocol:
        return _Connection(self)

    async def accept_securely(self, listener: socket.socket) -> None:
        """The loop's own server would shake hands before it told us of a connection, and we could not count it."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                peer, (host, _) = await loop.sock_accept(listener)
            except OSError as error:
                self._complaints.add(f"cannot accept a web client: {error.strerror}")
                await asyncio.sleep(0.1)
                continue
            handshake = self._handshakes.start(self._shake_hands(peer))
            handshake.add_done_callback(self._strangers.leave)
            await asyncio.sleep(0)  # So that it has begun, and has its socket to close if it is cancelled.
            for loser in () if handshake.done() else self._strangers.enter(handshake, host):
                self._complaints.add("cut off a web client: there are too many unfinished handshakes")
                loser.cancel()

    async def _shake_hands(self, peer: socket.socket) -> None:
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(
                self.accept, peer, ssl=self.rules.tls, ssl_handshake_timeout=self.rules.limits.handshake_s
            )

    def cut_off(self, losers: list[asyncio.Transport], why: str) -> None:
        for transport in losers:
            self._complaints.add(f"cut off a web client: {why}")
            transport.abort()

    async def close(self, grace_s: float) -> None:
        await self._handshakes.cancel()
        if grace_s and self.state.tasks:
            await asyncio.wait(self.state.tasks, timeout=grace_s)
        for connection in list(self.state.connections):
            connection.transport.close()
        for task in self.state.tasks:
            task.cancel()
        await asyncio.gather(*self.state.tasks, return_exceptions=True)


class _Connection(HttpToolsProtocol):
    def __init__(self, port: Connections) -> None:
        super().__init__(port.config, port.state, {})
        self._port = port
        self._limits = port.rules.limits
        self._head_bytes: int | None = 0  # None within a body.
        self._body_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._watch: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(cast(asyncio.Transport, transport))
        self._host = _host(transport)
        self.app_state[DISTRUST] = None if self._port.rules.anyone else _distrust(transport)
        self._allow_idling()
        self._step_up()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in filter(None, (self._timer, self._watch)):
            timer.cancel()
        self._port.open.leave(self.transport)
        self._port.hoarders.leave(self.transport)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """The parser gets no byte past the limit, so a head that ends just beyond it is refused too."""
        start = 0
        while start < len(data) and not self.transport.is_closing():
            if not (room := HEAD_LIMIT_BYTES - (self._head_bytes or 0)):
                self.send_400_response(f"a request's address and headers may have at most {HEAD_LIMIT_BYTES:,} bytes")
                return
            piece = data[start : start + min(room, HEAD_LIMIT_BYTES // 8)]
            start += len(piece)
            if self._head_bytes is not None:
                self._head_bytes += len(piece)
            super().data_received(piece)
            if len(self.pipeline) > _MOST_PIPELINED:
                self._port.cut_off([self.transport], "it has sent too many requests ahead")

    def pause_writing(self) -> None:
        super().pause_writing()
        self._look(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._watch:
            self._watch.cancel()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._allow(self._limits.handshake_s)

    def on_headers_complete(self) -> None:
        self._head_bytes, self._body_bytes = None, 0
        super().on_headers_complete()
        self._allow(self._limits.stall_s)
        self._step_up()

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        if self.scope["path"].startswith(self._port.streamed) and not self.cycle.response_complete:
            self._allow(self._limits.stall_s)
            self._step_up()
        else:
            self._body_bytes += len(body)
            losers = self._port.hoarders.enter(self.transport, self._host, self._body_bytes)
            self._port.cut_off(losers, "too much is held in unfinished requests")

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._allow(None)
        self._port.hoarders.leave(self.transport)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete:  # uvicorn's own timer is put off by any byte, and waits for what is unsent.
            self._allow_idling()

    def _allow_idling(self) -> None:
        """Browsers leave connections open, so to end one is no news."""
        self._allow(None)
        self._timer = self.loop.call_later(self._limits.handshake_s, self._end_idling)

    def _end_idling(self) -> None:
        """The end of a reply may still be on its way to a slow reader."""
        self.transport.close()
        self._timer = self.loop.call_later(self._limits.stall_s, self.transport.abort)

    def _step_up(self) -> None:
        """When the port is full, the machine with the most connections loses the one that has been quiet longest."""
        self._port.cut_off(self._port.open.enter(self.transport, self._host), "the port is full")

    def _allow(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if seconds is not None:
            self._timer = self.loop.call_later(seconds, self._port.cut_off, [self.transport], "its request is too slow")

    def _look(self, unsent_before: int | None) -> None:
        if (unsent := self.transport.get_write_buffer_size()) == unsent_before:
            self._port.cut_off([self.transport], "it does not read its reply")
        else:
            self._watch = self.loop.call_later(self._limits.stall_s, self._look, unsent)


def _host(transport: asyncio.BaseTransport) -> str:
    return str((transport.get_extra_info("peername") or ("",))[0])


def _distrust(transport: asyncio.BaseTransport) -> str | None:
    ours, theirs = transport.get_extra_info("sockname"), transport.get_extra_info("peername")
    if not theirs or not is_loopback(theirs[0]):
        return "this service serves only its own machine"
    try:
        require_own_user(ours, theirs)
    except AccessDeniedError as error:
        return str(error)
    return None


def _is_a_fault(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError | CutShortError))
