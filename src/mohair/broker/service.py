"""The broker as an HTTP service."""

import logging
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import msgspec
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mohair.broker import api, openapi
from mohair.broker.core import checks
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.meters import Timer
from mohair.broker.credentials import Callers
from mohair.broker.metrics import ServiceMeters
from mohair.broker.routes import ROUTES, Call, NotFoundError, Route
from mohair.broker.shell import Shell
from mohair.net.http import HttpServer
from mohair.net.http_guard import Rules

_FAREWELL_S = 2  # For the streams to carry their last events.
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
    shell: Shell, listener: socket.socket, users: dict[str, str], note: Callable[[str], None] = log.info
) -> AsyncIterator[None]:
    """`users` has each token's user. Nobody is served until the broker has started."""
    callers = Callers(users, shell.settings.admins)
    server = HttpServer(lambda: _application(shell, callers), Rules(credential=callers.tokens or None))
    await shell.start(note)
    try:
        await server.start(listener)
        yield
    finally:
        try:
            await shell.stop()
        finally:
            await server.close(_FAREWELL_S)


def _application(shell: Shell, callers: Callers) -> Starlette:
    meters, described = ServiceMeters(), openapi.description()

    async def describe(request: Request) -> Response:
        return _json(described)

    async def no_route(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        message = f"there is no {request.method} {checks.shown(request.scope['path'])}; see /openapi.json"
        return _json(api.Failure(Code.ILLEGAL_ARGUMENT, message), error.status_code)

    routes = [routing.Route(r.path, _endpoint(r, shell, callers, meters), methods=[r.method]) for r in ROUTES]
    return Starlette(
        routes=[*routes, routing.Route("/openapi.json", describe)], exception_handlers={HTTPException: no_route}
    )


def _endpoint(
    route: Route, shell: Shell, callers: Callers, meters: ServiceMeters
) -> Callable[[Request], Awaitable[Response]]:
    timer = meters.calls[route.answer.__name__] = Timer()

    async def endpoint(request: Request) -> Response:
        began = time.perf_counter()
        try:
            caller = callers.identify(request.headers.get("authorization", ""))
            if route.for_admins and not caller.admin:
                raise BrokerError(Code.NOT_OWNER, f"this is for admins, and {caller.name} is not in admin.users")
            body = _decode(await request.body(), route.takes) if route.takes else None
            answer = await route.answer(Call(shell, meters, request, caller, body))
            if answer is None:
                return Response(status_code=204)
            return answer if isinstance(answer, Response) else _json(answer)
        except BrokerError as error:
            status = 404 if isinstance(error, NotFoundError) else _STATUSES.get(error.code, 400)
            return _json(api.Failure(error.code, error.message), status)
        except Exception:
            log.exception("%s failed", route.answer.__name__)
            return _json(api.Failure(Code.INTERNAL, "the broker has a fault; its log has the details"), 500)
        finally:
            timer.observe(time.perf_counter() - began)

    return endpoint


def _decode(body: bytes, kind: type) -> object:
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf") or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise checks.illegal(f"the body is wrong: {str(error)[:300]}") from None


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
