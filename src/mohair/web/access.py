"""Who is asking, what each route needs of them, and signing in.

A route that names an application, an attempt or a container needs the right to view it, or to modify it if it is
not a GET. Any other is for admins. The exceptions are listed here, so a new route starts out closed.
"""

import re
from contextlib import nullcontext
from urllib.parse import parse_qs, quote

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from mohair.manager.security.audit import AuditEntry
from mohair.manager.security.authorization import Permission
from mohair.model.errors import InputError, InvalidTokenError
from mohair.model.ids import ApplicationId
from mohair.system.common import user_name
from mohair.web import query
from mohair.web.context import Handler, RequestContext, Routes
from mohair.web.ui.rendering import page
from mohair.wire import credentials

COOKIE = "mohair-token"

_HEADERS = ("hadoop-yarn-rm-delegation-token", "x-hadoop-delegation-token")
_CLUSTER = "/ws/v1/cluster"
_APP = f"{_CLUSTER}/apps/{{application}}"

_WITHOUT_A_TOKEN = frozenset({"GET /login", "POST /login", "POST /logout", "GET /health", "GET /static/{name}"})
_FOR_ANY_USER = frozenset(
    {
        *(f"POST {_CLUSTER}/apps{rest}" for rest in ("", "/new-application")),  # The queue's ACL comes later.
        *(f"GET {_CLUSTER}{rest}" for rest in ("", "/info", "/metrics", "/scheduler", "/nodes", "/nodes/{node}")),
        *(f"GET {_CLUSTER}{rest}" for rest in ("/appstatistics", "/userinfo", "/nodes/{node}/get-labels")),
        *(
            f"GET {_CLUSTER}/{rest}"
            for rest in ("get-node-labels", "get-rm-node-labels", "get-node-to-labels", "label-mappings")
        ),
        *(f"GET {_APP}{rest}" for rest in ("/state", "/queue", "/priority", "/timeouts", "/timeouts/{kind}")),
        *(f"GET /cluster{rest}" for rest in ("/cluster", "/apps/{state}", "/scheduler", "/nodes")),
        *("GET /", "GET /applicationhistory", "GET /node", "GET /metrics", "GET /proxy/redirect/{rest:path}"),
        *("GET /ws/v1/node", "GET /ws/v1/node/info"),
        # These cut down the applications that the user may not view.
        *(
            f"GET {_CLUSTER}/apps",
            f"GET {_APP}",
            "GET /ws/v1/applicationhistory/apps",
            "GET /cluster",
            "GET /cluster/apps",
        ),
    }
)
_CHANGING_NOTHING = ("/new-application", "/validate")


async def answer(site: RequestContext, route: str, handler: Handler, request: Request) -> Response:
    """`route` is the method and the path as they are in the table."""
    if route in _WITHOUT_A_TOKEN:
        return await handler(site, request)
    try:
        request.state.user = user = _user(site, request)
    except (InvalidTokenError, InputError) as error:
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            wanted = f"{quote(request.scope['path'])}?{request.url.query}".removesuffix("?")
            return RedirectResponse(f"/login?then={quote(wanted)}", 303)
        raise HTTPException(401, str(error), {"www-authenticate": "Bearer"}) from None
    reads, security = route.startswith("GET "), site.security
    entry = request.state.audited = AuditEntry(user, request.client.host if request.client else "", route)
    with nullcontext() if reads or route.endswith(_CHANGING_NOTHING) else security.audit.recording(entry):
        principal = await security.authorizer.principal(user)
        entry.subject = request.path_params.get("application", "")
        if route not in _FOR_ANY_USER and not principal.is_admin:
            for application in _named(request) or [None]:
                await security.authorizer.require(
                    principal, Permission.VIEW if reads else Permission.MODIFY, application
                )
        response = await handler(replace(site, principal=principal), request)
        if response.status_code >= 400:
            entry.outcome = "failed"
        return response


def _named(request: Request) -> list[ApplicationId | None]:
    given = request.path_params
    return [
        *([query.application_id(request)] if "application" in given else []),
        *([query.attempt_id(request).application] if "attempt" in given else []),
        *([query.container_id(request).application] if "container" in given else []),
    ]


def _user(site: RequestContext, request: Request) -> str:
    """Where no token is demanded, a name is what the caller says it is, as on RPC."""
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    shown = [bearer if scheme.lower() == "bearer" else None, *map(request.headers.get, _HEADERS)]
    if not site.security.demands_tokens:
        return request.query_params.get("user.name") or user_name()
    if not (text := next(filter(None, shown), None) or request.cookies.get(COOKIE)):
        raise InvalidTokenError("Send what `mohair token show` prints, as `Authorization: Bearer ...`")
    return site.security.tokens.verify(credentials.from_url(text))


async def _form(site: RequestContext, request: Request) -> Response:
    if not site.security.demands_tokens:
        return RedirectResponse("/cluster", 303)
    return page(request, "login.html", trouble="")


async def _sign_in(site: RequestContext, request: Request) -> Response:
    text = parse_qs((await request.body())[:8192].decode("latin-1")).get("token", [""])[0]
    try:
        site.security.tokens.verify(token := credentials.from_url(text))
    except (InvalidTokenError, InputError) as error:
        return page(request, "login.html", 401, trouble=str(error))
    then = request.query_params.get("then", "")
    response = RedirectResponse(then if re.fullmatch(r"/\w[!-~]*", then, re.ASCII) else "/cluster", 303)
    secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, credentials.for_url(replace(token, service="")), httponly=True, secure=secure)
    return response


async def _sign_out(site: RequestContext, request: Request) -> Response:
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE)
    return response


ROUTES: Routes = [("GET", "/login", _form), ("POST", "/login", _sign_in), ("POST", "/logout", _sign_out)]
