"""uvicorn's HTTP, without its process management, and with limits on what precedes a request's body."""

import asyncio
import logging
from typing import cast

from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from mohair.model.errors import AccessDeniedError
from mohair.net.http_guard import DISTRUST, Application, CutShortError, Guard, Rules
from mohair.net.listening import is_loopback, require_own_user

HEAD_LIMIT_BYTES = 64 << 10
HEAD_TIMEOUT_S = 30.0


class Connections:
    def __init__(self, application: Application, rules: Rules) -> None:
        self._config = Config(
            Guard(application, rules),
            http=_Connection,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=int(HEAD_TIMEOUT_S),
        )
        self._config.load()
        self._state = ServerState()
        # It warns of each malformed request, with which any local user could fill the log.
        errors = logging.getLogger("uvicorn.error")
        errors.setLevel(logging.ERROR)
        errors.addFilter(_is_a_fault)

    def accept(self) -> asyncio.Protocol:
        return _Connection(self._config, self._state, {})

    async def close(self, grace_s: float) -> None:
        if grace_s and self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=grace_s)
        for connection in list(self._state.connections):
            connection.transport.close()
        for task in self._state.tasks:
            task.cancel()
        await asyncio.gather(*self._state.tasks, return_exceptions=True)


class _Connection(HttpToolsProtocol):
    _head_bytes: int | None = 0  # None within a body.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(cast(asyncio.Transport, transport))
        self.app_state[DISTRUST] = _distrust(transport)
        self._timer = self.loop.call_later(HEAD_TIMEOUT_S, self.transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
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

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._timer.cancel()
        self._timer = self.loop.call_later(HEAD_TIMEOUT_S, self.transport.abort)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._timer.cancel()
        super().on_message_complete()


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
