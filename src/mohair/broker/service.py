"""The broker as an HTTP service."""

import logging
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec
from starlette.responses import Response
from starlette.routing import compile_path

from mohair.broker import api, openapi, status_page
from mohair.broker.core import checks
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.credentials import Callers
from mohair.broker.metrics import ServiceMetrics
from mohair.broker.routes import ROUTES, ApiRequest, NotFoundError, Route
from mohair.broker.shell import Shell
from mohair.net.http_middleware import HttpRules, Receive, Scope, Send
from mohair.net.http_server import HttpServer

_LAST_EVENTS_S = 2  # For the streams to carry their last events.
_STATUSES = {
    Code.INTERNAL: 500,
    Code.UNKNOWN_HANDLE: 404,
    Code.EVENTS_MISSED: 410,
    Code.QUEUE_FULL: 429,
    **dict.fromkeys((Code.NOT_OWNER, Code.USER_NOT_ALLOWED, Code.NO_PLACEMENT), 403),
    **dict.fromkeys((Code.CLIENT_ID_TAKEN, Code.CONFLICTING_REGISTRATION, Code.PARENT_NOT_ALLOCATED), 409),
    **dict.fromkeys((code for code in Code if 300 <= code <= 305 or code is Code.NO_MASTER_TOKEN), 503),
}

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(
    shell: Shell,
    listener: socket.socket,
    users: dict[str, str],
    note: Callable[[str], None] = log.info,
    is_active: Callable[[], bool] = lambda: True,
) -> AsyncIterator[None]:
    """Start the broker, and then serve it on `listener` for the length of the block.

    `users` has each token's user.
    """
    callers = Callers(users, shell.settings.admins)
    server = HttpServer(lambda: _BrokerApp(shell, callers, is_active), HttpRules(credential=callers.tokens or None))
    await shell.start(note)
    try:
        await server.start(listener)
        yield
    finally:
        try:
            await shell.stop()
        finally:
            await server.close(_LAST_EVENTS_S)


class _BrokerApp:
    """The service as plain ASGI, since a framework's layers would take longer than the call that they carry."""

    def __init__(self, shell: Shell, callers: Callers, is_active: Callable[[], bool]) -> None:
        self._is_active = is_active
        self._shell = shell
        self._callers = callers
        self._metrics = ServiceMetrics(route.answer.__name__ for route in ROUTES)
        self._routes = [(compile_path(route.path)[0], route) for route in ROUTES]
        self._description = openapi.description()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            answer = await self._answer(scope, (await receive())["body"])  # The middleware has read it whole.
            status = 204 if answer is None else 200
        except BrokerError as error:
            status = 404 if isinstance(error, NotFoundError) else _STATUSES.get(error.code, 400)
            answer = api.Failure(error.code, error.message)
        except Exception:
            log.exception("%s %r failed", scope["method"], scope["path"])
            status, answer = 500, api.Failure(Code.INTERNAL, "the broker has a fault; its log has the details")
        if isinstance(answer, api.Failure) and scope["path"] == "/":
            answer = status_page.refusal(status, answer.message)
        if isinstance(answer, Response):
            await answer(scope, receive, send)
            return
        body = b"" if answer is None else msgspec.json.encode(answer)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))] if body else []
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: Scope, body: bytes) -> object:
        if not self._is_active():
            raise BrokerError(Code.CANNOT_CONNECT, "this broker is no longer the active one")
        method, path = "GET" if scope["method"] == "HEAD" else scope["method"], scope["path"]
        for pattern, route in self._routes:
            if route.method == method and (match := pattern.match(path)):
                return await self._dispatch(route, match.groupdict(), scope, body)
        if (method, path) == ("GET", "/openapi.json"):
            return self._description
        raise NotFoundError(f"there is no {method} {checks.shown(path)}; see /openapi.json")

    async def _dispatch(self, route: Route, names: dict[str, str], scope: Scope, body: bytes) -> object:
        began = time.perf_counter()
        try:
            # The last such header, which is the one that the request filter has checked.
            caller = self._callers.identify(dict(scope["headers"]).get(b"authorization", b"").decode("latin-1"))
            if route.for_admins and not caller.admin:
                raise BrokerError(Code.NOT_OWNER, f"this is for admins, and {caller.name} is not in admin.users")
            given = _decode(body, route.takes) if route.takes else None
            return await route.answer(ApiRequest(self._shell, self._metrics, scope, caller, given, **names))
        finally:
            self._metrics.calls[route.answer.__name__].add(time.perf_counter() - began)


def _decode(body: bytes, kind: type) -> object:
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf") or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise checks.illegal(f"the body is wrong: {str(error)[:300]}") from None
