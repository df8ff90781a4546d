"""The one ASGI application, which the manager's port and the nodes' ports all serve."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from mohair.config.discovery import LOOPBACK
from mohair.model.errors import MohairError, StandbyError
from mohair.net.http_middleware import AsgiApp, Message, Receive, Scope, Send, host_name
from mohair.web import JOBS_HOST, access, metrics, proxy
from mohair.web.context import Handler, RequestContext, Routes
from mohair.web.rest import applications, changes, cluster, documents, history, logs, node, queue_settings, scheduler
from mohair.web.ui import pages, rendering

_REST = (changes, applications, cluster, scheduler, queue_settings, node, logs, history)
ROUTES: Routes = [route for module in (access, *_REST, metrics, proxy, pages) for route in module.ROUTES]

# On all but what the proxy passes on. No script runs but our own file, whatever a name or a log holds.
_SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def application(new_context: Callable[[], RequestContext | None]) -> AsgiApp:
    """Make a manager's application. `new_context` gives None while this manager is not the active one."""

    async def answer(route: str, handler: Handler, request: Request) -> Response:
        if not (context := new_context()):
            raise StandbyError("This manager is a standby, or is starting or stopping.")
        return await access.answer(context, route, handler, request)

    return assemble([(method, path, partial(answer, f"{method} {path}", handler)) for method, path, handler in ROUTES])


def assemble(table: list[tuple[str, str, Callable[[Request], Awaitable[Response]]]]) -> AsgiApp:
    """Make an application from a table of routes, with our security headers and our forms of error."""
    routes = [Route(path, handler, methods=[method], name=path) for method, path, handler in table]
    methods: dict[str, set[str]] = {}
    for route in (each for each in routes if each.path.startswith("/ws/")):
        methods.setdefault(route.path, {"OPTIONS"}).update(route.methods or ())
    routes += [Route(path, partial(_options, allowed), methods=["OPTIONS"]) for path, allowed in methods.items()]
    error_handlers: dict[Any, Any] = dict.fromkeys((MohairError, HTTPException, Exception), _refusal)
    inner = Starlette(routes=routes, exception_handlers=error_handlers)
    inner.router.redirect_slashes = False

    async def outer(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if intercepted := _isolate_masters(Request(scope)):
            await intercepted(scope, receive, send)
        elif scope["path"].startswith(proxy.PREFIX):
            await inner(scope, receive, send)
        else:
            await inner({**scope, "path": scope["path"].rstrip("/") or "/"}, receive, send_with_headers)

    return outer


async def _options(allowed: set[str], request: Request) -> Response:
    """Answer the request with which Hadoop's HTTP client begins, and from which it must get 200."""
    return Response(headers={"allow": ", ".join(sorted(allowed))})


def _isolate_masters(request: Request) -> Response | None:
    """Answer a request that would mix masters' pages with the cluster's own. None lets it through."""
    if request.headers.get("via") == proxy.VIA:
        return PlainTextResponse("A master may not name the cluster's own pages as its own.", 403)
    is_shared = request.scope["path"].startswith((proxy.PREFIX, "/static/"))
    if is_shared or host_name(request.headers.get("host", "")) != JOBS_HOST:
        return None
    if request.method == "GET" and request.headers.get("sec-fetch-dest") == "document":
        return RedirectResponse(proxy.under_name(request, LOOPBACK), 302)
    return PlainTextResponse(f"Only masters' pages are served under {JOBS_HOST}.", 403)


async def _refusal(request: Request, error: Exception) -> Response:
    """Report an error in the form that the route's callers read."""
    path, status = request.scope["path"], documents.status_of(error)
    if isinstance(error, HTTPException):
        message = error.detail
    else:
        message = str(error) if isinstance(error, MohairError) else "An internal error. The cluster's log has more."
    if path.startswith("/ws/"):
        response = documents.refusal(request, error, message)
    elif path == "/health":
        response = metrics.health([message], status)
    elif path == "/metrics":
        response = PlainTextResponse(message, status)
    else:
        response = rendering.refusal(request, status, message)
    response.headers.update(getattr(error, "headers", None) or {})
    return response
