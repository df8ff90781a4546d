"""Who is asking, what each route needs of them, and signing in.

A route that names an application, an attempt or a container needs the right to view it, or to modify it if it is
not a GET. Any other is for admins. The exceptions are listed here, so a new route starts out closed.
"""

import re
from collections.abc import Iterator
from contextlib import nullcontext
from urllib.parse import parse_qs, quote

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from mohair.manager.security.audit import AuditEntry
from mohair.manager.security.authorization import Permission
from mohair.manager.security.delegation import claims_of
from mohair.model.errors import AccessDeniedError, InputError, InvalidTokenError
from mohair.model.ids import ApplicationId
from mohair.net.http_middleware import is_from_this_machine
from mohair.system import host
from mohair.system.common import now_ms, user_name
from mohair.web import query
from mohair.web.context import Handler, RequestContext, Routes
from mohair.web.rest.applications import APP, APPS
from mohair.web.sessions import LIFE_MS, Caller, Session
from mohair.web.ui.rendering import page
from mohair.wire import credentials

_HEADERS = ("hadoop-yarn-rm-delegation-token", "x-hadoop-delegation-token")
_CLUSTER = "/ws/v1/cluster"

_WITHOUT_A_TOKEN = frozenset({"GET /login", "POST /login", "POST /logout", "GET /health", "GET /static/{name}"})
_FOR_ANY_USER = frozenset(
    {
        *(f"POST {APPS}{rest}" for rest in ("", "/new-application")),  # The queue's ACL comes later.
        *(f"GET {_CLUSTER}{rest}" for rest in ("", "/info", "/metrics", "/scheduler", "/nodes", "/nodes/{node}")),
        *(f"GET {_CLUSTER}{rest}" for rest in ("/appstatistics", "/userinfo", "/nodes/{node}/get-labels")),
        *(
            f"GET {_CLUSTER}/{rest}"
            for rest in ("get-node-labels", "get-rm-node-labels", "get-node-to-labels", "label-mappings")
        ),
        *(f"GET {APP}{rest}" for rest in ("/state", "/queue", "/priority", "/timeouts", "/timeouts/{kind}")),
        *(f"GET /cluster{rest}" for rest in ("/cluster", "/apps/{state}", "/scheduler")),
        *("GET /", "GET /applicationhistory", "GET /node", "GET /metrics", "GET /proxy/redirect/{rest:path}"),
        *("GET /ws/v1/node", "GET /ws/v1/node/info"),
        # These redact the applications that the user may not view.
        *(f"GET {APPS}", f"GET {APP}", "GET /ws/v1/applicationhistory/apps", f"GET {_CLUSTER}/usage"),
        *("GET /cluster", "GET /cluster/apps", "GET /cluster/usage", "GET /cluster/nodes", "GET /cluster/nodes/{node}"),
    }
)
_CHANGING_NOTHING = ("/new-application", "/validate")
_KILL_BUTTON = "POST /cluster/app/{application}/kill"  # The one change that a browser's session may make.


async def answer(context: RequestContext, route: str, handler: Handler, request: Request) -> Response:
    """Authenticate, authorize and audit a request, and run its handler. `route` is the method and the pattern."""
    if route in _WITHOUT_A_TOKEN:
        return await handler(context, request)
    try:
        request.state.user = user = await _user(context, request)
    except (InvalidTokenError, InputError) as error:
        if (request.method == "GET" or route == _KILL_BUTTON) and "text/html" in request.headers.get("accept", ""):
            path = request.scope["path"].removesuffix("/kill" if route == _KILL_BUTTON else "")
            wanted = f"{quote(path)}?{request.url.query}".removesuffix("?")
            return RedirectResponse(f"/login?then={quote(wanted)}", 303)
        raise HTTPException(401, str(error), {"www-authenticate": "Bearer"}) from None
    reads, security = route.startswith("GET "), context.security
    entry = request.state.audited = AuditEntry(user, _address(request), route)
    with nullcontext() if reads or route.endswith(_CHANGING_NOTHING) else security.audit.recording(entry):
        entry.subject = request.path_params.get("application", "")
        if hasattr(request.state, "session") and not reads and route != _KILL_BUTTON:
            raise AccessDeniedError("A browser's session cannot do this; send a token as `Authorization: Bearer ...`")
        permission = Permission.VIEW if reads else Permission.MODIFY
        if route in _FOR_ANY_USER:
            permission = Permission.NOTHING
        principal = await security.authorizer.authorize(user, permission, _named(request))
        response = await handler(replace(context, principal=principal), request)
        if response.status_code >= 400:
            entry.outcome = "failed"
        return response


def _named(request: Request) -> Iterator[ApplicationId]:
    """The applications that the path names, themselves or by an attempt or a container."""
    if "application" in request.path_params:
        yield query.application_id(request)
    if "attempt" in request.path_params:
        yield query.attempt_id(request).application
    if "container" in request.path_params:
        yield query.container_id(request).application


async def _user(context: RequestContext, request: Request) -> str:
    """The caller's name. Where no token is demanded, it is what the caller says it is, as on RPC."""
    if not context.security.demands_tokens:
        return request.query_params.get("user.name") or user_name()
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    shown = [bearer if scheme.lower() == "bearer" else None, *map(request.headers.get, _HEADERS)]
    if text := next(filter(None, shown), None):
        return context.security.tokens.verify(credentials.from_url(text))
    if not (session := context.sessions.find(_session_id(request), _caller(request), now_ms())):
        raise InvalidTokenError("Send what `mohair token show` prints, as `Authorization: Bearer ...`")
    user = context.security.tokens.verify(session.token)
    if request.method == "POST" and not session.takes_key(await _field(request, "key")):
        context.sessions.end(_session_id(request))  # Either the cookie has been copied, or the key has been lost.
        raise InvalidTokenError("This is not the browser that signed in")
    request.state.session = session
    return user


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _caller(request: Request) -> Caller:
    scope = request.scope
    uid = host.peer_uid(scope["server"], scope["client"]) if is_from_this_machine(scope) else None
    return Caller(_address(request), uid)


async def _field(request: Request, name: str) -> str:
    """A field of a posted form, or "" if it has none."""
    return parse_qs((await request.body())[:8192].decode("latin-1")).get(name, [""])[0]


def _cookie_name(request: Request) -> str:
    """The name has the browser's port, so that two clusters on one host do not sign each other's users out."""
    port = "".join(re.findall(r":([0-9]{1,5})$", request.headers.get("host", "")))
    return f"{'__Host-' if _is_secure(request) else ''}mohair-session{port}"


def _is_secure(request: Request) -> bool:
    return bool(request.scope["scheme"] == "https")


def _session_id(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


async def _form(context: RequestContext, request: Request) -> Response:
    if not context.security.demands_tokens:
        return RedirectResponse("/cluster", 303)
    has_ended = _session_id(request) and "then" in request.query_params
    return page(request, "login.html", error="Your session has ended." if has_ended else "")


async def _sign_in(context: RequestContext, request: Request) -> Response:
    text, key = await _field(request, "token"), await _field(request, "key")
    tokens, now = context.security.tokens, now_ms()
    try:
        user = tokens.verify(token := credentials.from_url(text))
    except (InvalidTokenError, InputError) as error:
        return page(request, "login.html", 401, error=str(error))
    issued = tokens.issued.get(claims_of(token.identifier).sequenceNumber)  # An application's token has no record.
    life_ms = min(issued.expires_ms - now, LIFE_MS) if issued else LIFE_MS
    context.sessions.end(_session_id(request))
    session_id = context.sessions.start(Session(user, token, _caller(request), now + life_ms, key))
    then = request.query_params.get("then", "")
    response = RedirectResponse(then if re.fullmatch(r"/\w[!-~]*", then, re.ASCII) else "/cluster", 303)
    response.set_cookie(_cookie_name(request), session_id, life_ms // 1000, httponly=True, secure=_is_secure(request))
    return response


async def _sign_out(context: RequestContext, request: Request) -> Response:
    context.sessions.end(_session_id(request))
    response = RedirectResponse("/login", 303)
    response.delete_cookie(_cookie_name(request), secure=_is_secure(request))
    return response


ROUTES: Routes = [("GET", "/login", _form), ("POST", "/login", _sign_in), ("POST", "/logout", _sign_out)]
