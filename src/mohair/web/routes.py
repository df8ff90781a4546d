"""The one ASGI application, which the manager's port and the nodes' ports all serve."""

from collections.abc import Awaitable, Callable
from functools import partial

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

_SUBJECTS = (
    access,
    changes,
    applications,
    cluster,
    scheduler,
    queue_settings,
    node,
    logs,
    history,
    metrics,
    proxy,
    pages,
)
ROUTES: Routes = [route for subject in _SUBJECTS for route in subject.ROUTES]

# On all but what the proxy passes on. No script runs but our own file, whatever a name or a log holds.
_OWN_HEADERS = {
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


def application(present: Callable[[], RequestContext | None]) -> AsgiApp:
    """`present` gives nothing while this manager is not the active one."""

    async def answer(route: str, handler: Handler, request: Request) -> Response:
        if not (site := present()):
            raise StandbyError("This manager is a standby, or is starting or stopping.")
        return await access.answer(site, route, handler, request)

    return assemble([(method, path, partial(answer, f"{method} {path}", handler)) for method, path, handler in ROUTES])


def assemble(table: list[tuple[str, str, Callable[[Request], Awaitable[Response]]]]) -> AsgiApp:
    routes = [Route(path, handler, methods=[method], name=path) for method, path, handler in table]
    inner = Starlette(
        routes=routes, exception_handlers=dict.fromkeys((MohairError, HTTPException, Exception), _refusal)
    )
    inner.router.redirect_slashes = False

    async def outer(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_own_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _OWN_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if diversion := _diversion(Request(scope)):
            await diversion(scope, receive, send)
        elif scope["path"].startswith(proxy.PREFIX):
            await inner(scope, receive, send)
        else:
            await inner({**scope, "path": scope["path"].rstrip("/") or "/"}, receive, send_with_own_headers)

    return outer


def _diversion(request: Request) -> Response | None:
    """Keeps masters' pages away from all the rest."""
    if request.headers.get("via") == proxy.VIA:
        return PlainTextResponse("A master may not name the cluster's own pages as its own.", 403)
    is_shared = request.scope["path"].startswith((proxy.PREFIX, "/static/"))
    if is_shared or host_name(request.headers.get("host", "")) != JOBS_HOST:
        return None
    if request.method == "GET" and request.headers.get("sec-fetch-dest") == "document":
        return RedirectResponse(proxy.under_name(request, LOOPBACK), 302)
    return PlainTextResponse(f"Only masters' pages are served under {JOBS_HOST}.", 403)


async def _refusal(request: Request, error: Exception) -> Response:
    """In the form that the route's callers read."""
    if isinstance(error, HTTPException):
        message = error.detail
    else:
        message = str(error) if isinstance(error, MohairError) else "An internal error. The cluster's log has more."
    if request.scope["path"].startswith("/ws/"):
        response = documents.refusal(request, error, message)
    elif request.scope["path"] == "/health":
        response = metrics.health([message], documents.status_of(error))
    elif request.scope["path"] == "/metrics":
        response = PlainTextResponse(message, documents.status_of(error))
    else:
        response = rendering.refusal(request, documents.status_of(error), message)
    response.headers.update(getattr(error, "headers", None) or {})
    return response
