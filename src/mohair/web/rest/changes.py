"""/ws/v1/cluster/apps, to submit, kill and change."""

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from mohair.manager import actions, lifetimes
from mohair.model.errors import InputError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.rest import bodies, records
from mohair.web.rest.applications import APP, APPS, detail_of, require_lifetime
from mohair.web.rest.documents import reply
from mohair.web.rest.submission import Context, Int


class _State(Struct):
    state: str


class _Queue(Struct):
    queue: str


class _Priority(Struct):
    priority: Int


class _Timeout(Struct, rename="camel"):
    type: str
    expiry_time: str


async def _new_application(site: RequestContext, request: Request) -> Response:
    fields = {
        "application-id": str(actions.new_id(site.shell)),
        "maximum-resource-capability": records.resource(site, site.state.scheduler.maximum()),
    }
    return reply(request, "NewApplication", fields, wrapped=False)


async def _submit(site: RequestContext, request: Request) -> Response:
    context = await bodies.read(request, Context, "application-submission-context")
    if not context.application_id:
        raise InputError(f"The submission has no application-id; a POST to {APPS}/new-application gives one")
    app_id = ApplicationId.parse(context.application_id)
    request.state.audited.subject = str(app_id)
    await site.security.authorizer.require_unclaimed(query.user(request), app_id)
    await actions.submit(site.shell, app_id, query.user(request), context.read())
    return Response(
        status_code=202, headers={"location": f"{request.url.scheme}://{request.headers['host']}{APPS}/{app_id}"}
    )


async def _set_state(site: RequestContext, request: Request) -> Response:
    target, (report, _) = (await bodies.read(request, _State, "appstate")).state, await detail_of(site, request)
    request.state.audited.detail = target
    if target == ApplicationState.KILLED:
        await actions.kill(site.shell, report.id, query.user(request))
        report, _ = await detail_of(site, request)
    elif target != report.state:
        raise InputError("Only 'KILLED' is allowed as a target state.")
    return reply(request, "appstate", {"state": report.state}, wrapped=False)


async def _move(site: RequestContext, request: Request) -> Response:
    target, (report, _) = (await bodies.read(request, _Queue, "appqueue")).queue, await detail_of(site, request)
    request.state.audited.detail = target
    if target != report.queue:
        if report.state.ended:
            return PlainTextResponse(f"App in {report.state} state cannot be moved.", 400)
        target = await actions.move(site.shell, report, query.user(request), target)
    return reply(request, "appqueue", {"queue": target}, wrapped=False)


async def _set_priority(site: RequestContext, request: Request) -> Response:
    asked, (report, _) = await bodies.read(request, _Priority, "applicationpriority"), await detail_of(site, request)
    request.state.audited.detail = str(asked.priority)
    priority = await actions.set_priority(site.shell, report, query.user(request), asked.priority)
    return reply(request, "applicationpriority", {"priority": priority}, wrapped=False)


async def _set_timeout(site: RequestContext, request: Request) -> Response:
    asked, (report, _) = await bodies.read(request, _Timeout, "timeout"), await detail_of(site, request)
    require_lifetime(asked.type)
    request.state.audited.detail = asked.expiry_time
    wanted_ms = lifetimes.read_expiry_ms(asked.expiry_time)
    expires_ms = await actions.set_lifetime(site.shell, report, query.user(request), wanted_ms)
    return reply(request, "timeout", records.lifetime(expires_ms))


ROUTES: Routes = [
    ("POST", f"{APPS}/new-application", _new_application),
    ("POST", APPS, _submit),
    ("PUT", f"{APP}/state", _set_state),
    ("PUT", f"{APP}/queue", _move),
    ("PUT", f"{APP}/priority", _set_priority),
    ("PUT", f"{APP}/timeout", _set_timeout),
]
