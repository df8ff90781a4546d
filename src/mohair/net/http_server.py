"""Serves an ASGI application on the running loop. Nothing heavy is imported until somebody connects."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from mohair.model.errors import InputError
from mohair.net.http_middleware import AsgiApp, HttpRules
from mohair.net.listening import is_loopback
from mohair.net.tasks import Background

if TYPE_CHECKING:
    from mohair.net.http_connections import Connections


class HttpServer:
    """An HTTP server for one application, behind a `RequestFilter`.

    `load` makes the application. It is called once, on another thread, so it may import what it likes.
    A request whose path starts with a prefix in `unfiltered` goes straight to that application, which must
    check its callers itself. Its body is streamed, and may be of any size so long as it keeps coming.
    """

    def __init__(
        self,
        load: Callable[[], AsgiApp],
        rules: HttpRules | None = None,
        unfiltered: Mapping[str, Callable[[], AsgiApp]] | None = None,
    ) -> None:
        self._load = load
        self._rules = rules or HttpRules()
        self._unfiltered = unfiltered or {}
        self._opening = Background()
        self._listeners: list[asyncio.Server] = []
        self._loading = asyncio.Lock()
        self._connections: Connections | None = None

    async def start(self, listener: socket.socket) -> None:
        """Serve on a listening socket. Called again, it adds a port that shares the application."""
        host, _ = listener.getsockname()
        if not is_loopback(host) and not (self._rules.credential or self._rules.anyone):
            raise InputError(f"listening on {host} lets other machines in, and so needs a credential")
        self._opening.start(self._open(listener))

    async def close(self, grace_s: float = 0) -> None:
        """Stop serving, and cancel the requests that are not answered within `grace_s`."""
        await self._opening.cancel()
        for listener in self._listeners:
            listener.close()
        if self._connections:
            await self._connections.close(grace_s)

    async def _open(self, listener: socket.socket) -> None:
        loop, connected = asyncio.get_running_loop(), asyncio.Event()
        descriptor = listener.fileno()
        loop.add_reader(descriptor, connected.set)
        try:
            await connected.wait()
        finally:
            loop.remove_reader(descriptor)
        try:
            async with self._loading:  # Meanwhile, callers wait in the backlog.
                self._connections = self._connections or await asyncio.to_thread(self._prepare)
        except Exception:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # Or they would wait there for ever.
            raise
        if self._rules.tls:
            await self._connections.accept_tls(listener)
        else:
            self._listeners.append(await loop.create_server(self._connections.accept, sock=listener, backlog=1024))

    def _prepare(self) -> "Connections":
        from mohair.net.http_connections import Connections  # uvicorn is slow to import, and large.

        return Connections(self._load(), self._rules, {prefix: load() for prefix, load in self._unfiltered.items()})
