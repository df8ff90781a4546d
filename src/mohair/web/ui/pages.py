"""The pages' routes. Their addresses are Hadoop's, so that links made for it lead to the right place."""

import zlib
from functools import partial
from importlib.resources import files

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from mohair.model.records import ApplicationState
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.ui import application, applications, logs, nodes, overview, queues, results, usage

_SUBJECTS = (overview, applications, application, logs, results, queues, nodes, usage)
_MEDIA = {"mohair.css": "text/css", "mohair.js": "text/javascript", "mohair.svg": "image/svg+xml"}
_STATIC = {name: (files("mohair.web.ui") / "static" / name).read_bytes() for name in _MEDIA}


async def _static(context: RequestContext, request: Request) -> Response:
    if (name := request.path_params["name"]) not in _STATIC:
        raise HTTPException(404)
    headers = {"etag": f'"{zlib.crc32(_STATIC[name])}"', "cache-control": "no-cache"}
    if request.headers.get("if-none-match") == headers["etag"]:
        return Response(status_code=304, headers=headers)
    return Response(_STATIC[name], headers=headers, media_type=_MEDIA[name])


async def _redirect(context: RequestContext, request: Request, to: str) -> Response:
    return RedirectResponse(to, 302)


async def _to_state(context: RequestContext, request: Request) -> Response:
    state = query.one_of(ApplicationState, request.path_params["state"], "application-state")
    return RedirectResponse(f"/cluster/apps?states={state}", 302)


async def _to_attempt(context: RequestContext, request: Request) -> Response:
    attempt = query.attempt_id(request)
    return RedirectResponse(f"/cluster/app/{attempt.application}?attempt={attempt.number}", 302)


ROUTES: Routes = [
    *(route for subject in _SUBJECTS for route in subject.ROUTES),
    ("GET", "/", partial(_redirect, to="/cluster")),
    ("GET", "/cluster/cluster", partial(_redirect, to="/cluster")),
    ("GET", "/cluster/apps/{state}", _to_state),
    ("GET", "/cluster/appattempt/{attempt}", _to_attempt),
    ("GET", "/applicationhistory", partial(_redirect, to="/cluster/apps")),
    ("GET", "/node", partial(_redirect, to="/cluster/nodes")),
    ("GET", "/static/{name}", _static),
]
