"""The pages' routes. Their addresses are Hadoop's, so that links made for it lead to the right place."""

import zlib
from importlib.resources import files
from itertools import islice

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from mohair.manager import actions
from mohair.manager.core import load, reports
from mohair.manager.core.state import Application, Node
from mohair.manager.links import has_page
from mohair.model.errors import (
    ApplicationNotFoundError,
    AttemptNotFoundError,
    ContainerNotFoundError,
    UnreachableError,
    YarnError,
)
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import ApplicationDetail, ApplicationState, ContainerReport, FinalStatus
from mohair.system.common import now_ms
from mohair.web import query
from mohair.web.context import Handler, RequestContext, Routes
from mohair.web.ui import charts, views
from mohair.web.ui.rendering import page

PAGE_LENGTH = 50

_IN_BRIEF = 8
_MOST_QUEUES = 500
_TAIL_BYTES = 32 << 10
_LONG_TAIL_BYTES = 128 << 10
_MEDIA = {"mohair.css": "text/css", "mohair.js": "text/javascript", "mohair.svg": "image/svg+xml"}
_STATIC = {name: (files("mohair.web.ui") / "static" / name).read_bytes() for name in _MEDIA}
_ENDED = frozenset(state for state in ApplicationState if state.ended)
_TABS = {
    "unfinished": ApplicationFilter(states=frozenset(ApplicationState) - _ENDED),
    **{
        status.lower(): ApplicationFilter(states=_ENDED, final_statuses=frozenset({status}))
        for status in (FinalStatus.SUCCEEDED, FinalStatus.FAILED, FinalStatus.KILLED)
    },
}


async def _overview(site: RequestContext, request: Request) -> Response:
    state, now = site.state, now_ms()
    past = await _rows(site, ApplicationFilter(states=_ENDED, limit=_IN_BRIEF))
    waiting: list[Application] = []
    running: list[Application] = []
    for app in state.applications.values():
        if not app.state.ended:
            (waiting if load.is_waiting(app) else running).append(app)

    def brief(apps: list[Application]) -> list[views.Row]:
        details = (site.shown(ApplicationDetail(reports.explained(state, app, now), ())) for app in apps[:_IN_BRIEF])
        return [views.Row.of(state, detail.report) for detail in details]

    # One that ran for long is news when it ends, though it is far down the list by id.
    latest = brief([state.applications[each] for each in islice(reversed(state.recently_ended), _IN_BRIEF)])
    ended = {row.report.id: row for row in (*latest, *past)}.values()
    capacity = load.capacity(state)
    return page(
        request,
        "overview.html",
        state=state,
        waiting=brief(waiting),
        running=brief(running),
        ended=sorted(ended, key=lambda row: -row.report.finished_ms)[:_IN_BRIEF],
        counts={"waiting": len(waiting), "running": len(running)},
        capacity=capacity,
        held=load.Loads(state).cluster,
        measures=charts.measures(capacity),
        history=charts.UseOverTime(site.shell.metrics.use, state.started_ms, now),
    )


async def _applications(site: RequestContext, request: Request) -> Response:
    wanted, tab = query.application_filter(request), request.query_params.get("show", "")
    if shown := _TABS.get(tab):
        wanted = replace(wanted, states=shown.states, final_statuses=shown.final_statuses)
    rows, kinds = await _rows(site, replace(wanted, limit=PAGE_LENGTH + 1)), await site.queries.counts()
    counts = {"": kinds.total()} | {
        name: sum(
            count
            for kind, count in kinds.items()
            if kind.state in each.states and (not each.final_statuses or kind.final_status in each.final_statuses)
        )
        for name, each in _TABS.items()
    }
    leaves = [path for path, queue in site.state.scheduler.tree.queues.items() if queue.spec.leaf][:_MOST_QUEUES]
    return page(
        request,
        "applications.html",
        rows=rows[:PAGE_LENGTH],
        more=len(rows) > PAGE_LENGTH,
        tab=tab if shown else "",
        counts=counts,
        queues=sorted({*leaves, *wanted.queues}),
        narrowed=replace(query.application_filter(request), after=None) != ApplicationFilter(),
    )


async def _application(site: RequestContext, request: Request) -> Response:
    detail = await _detail(site, request)
    report, attempts = detail
    number = query.number(request, "attempt")
    attempt = next((each for each in reversed(attempts) if number in (None, each.id.number)), None)
    if number is not None and not attempt:
        raise AttemptNotFoundError(f"{report.id} has no attempt {number}.")
    containers: list[ContainerReport] = []
    if attempt:
        async for batch in site.queries.containers(detail, attempt.id, query.container_after(request), PAGE_LENGTH + 1):
            containers += batch
    more, containers = len(containers) > PAGE_LENGTH, containers[:PAGE_LENGTH]
    start_ms = min([report.submitted_ms, *(each.created_ms for each in containers)])
    if attempt and attempt.id.number > 1:
        start_ms = attempt.started_ms
    ends_ms = [(attempt and attempt.finished_ms) or now_ms(), *(each.finished_ms for each in containers)]
    bars = [views.Bar.of(each, start_ms, max(ends_ms)) for each in containers]
    if named := request.query_params.get("container"):
        if (container := ContainerId.parse(named)).application != report.id:
            raise ContainerNotFoundError(f"{container} is not a container of {report.id}.")
        chosen: ContainerReport | None = await site.queries.container(container)
    else:
        master = attempt.master_container if attempt else None
        best = min(bars, key=lambda bar: (bar.status != "failed", bar.container.id == master), default=None)
        chosen = best.container if best else None
    return page(
        request,
        "application.html",
        row=views.Row.of(site.state, report),
        attempts=attempts,
        attempt=attempt,
        bars=bars,
        more=more,
        span_ms=max(ends_ms) - start_ms,
        has_page=has_page(report.tracking_url) and report.state in ("RUNNING", "FINISHED"),
        log=await _log(site, chosen, _TAIL_BYTES) if chosen else None,
    )


async def _kill(site: RequestContext, request: Request) -> Response:
    report, _ = await _detail(site, request)
    await actions.kill(site.shell, report.id, query.user(request))
    return RedirectResponse(f"/cluster/app/{report.id}", 303)


async def _container_logs(site: RequestContext, request: Request) -> Response:
    container = await site.queries.container(query.container_id(request))
    report, _ = await site.queries.application(container.id.application)
    file = request.path_params.get("rest", "").removeprefix(report.user).removeprefix("/")  # The user comes first.
    log = await _log(site, container, _LONG_TAIL_BYTES, request.query_params.get("file", file))
    return page(request, "container.html", report=report, log=log)


async def _queues(site: RequestContext, request: Request) -> Response:
    scheduler, loads = site.state.scheduler, load.Loads(site.state)
    scheduler.refresh_limits()
    trees = {
        label: list(islice(views.branches(site.state, loads, scheduler.tree.root, label), _MOST_QUEUES))
        for label, partition in sorted(scheduler.tree.partitions.items())
        if partition.nodes.by_id or not label
    }
    settings = scheduler.policy.settings
    kind = scheduler.policy.name.removesuffix("Scheduler") if settings.queues else ""
    return page(request, "queues.html", trees=trees, kind=kind, total=len(scheduler.tree.queues))


async def _nodes(site: RequestContext, request: Request) -> Response:
    state, after = site.state, NodeId.parse(text) if (text := request.query_params.get("after")) else None
    ids = sorted(each for each in state.nodes if not after or each > after)
    return page(
        request,
        "nodes.html",
        state=state,
        cards=[_card(site, state.nodes[each]) for each in ids[:PAGE_LENGTH]],
        more=len(ids) > PAGE_LENGTH,
        capacity=load.capacity(state),
    )


async def _static(site: RequestContext, request: Request) -> Response:
    if (name := request.path_params["name"]) not in _STATIC:
        raise HTTPException(404)
    headers = {"etag": f'"{zlib.crc32(_STATIC[name])}"', "cache-control": "no-cache"}
    if request.headers.get("if-none-match") == headers["etag"]:
        return Response(status_code=304, headers=headers)
    return Response(_STATIC[name], headers=headers, media_type=_MEDIA[name])


def _leading_to(path: str) -> Handler:
    async def redirect(site: RequestContext, request: Request) -> Response:
        return RedirectResponse(path, 302)

    return redirect


async def _to_state(site: RequestContext, request: Request) -> Response:
    state = query.one_of(ApplicationState, request.path_params["state"], "application-state")
    return RedirectResponse(f"/cluster/apps?states={state}", 302)


async def _to_attempt(site: RequestContext, request: Request) -> Response:
    attempt = query.attempt_id(request)
    return RedirectResponse(f"/cluster/app/{attempt.application}?attempt={attempt.number}", 302)


async def _rows(site: RequestContext, wanted: ApplicationFilter) -> list[views.Row]:
    return [views.Row.of(site.state, each.report) async for batch in site.applications(wanted) for each in batch]


async def _detail(site: RequestContext, request: Request) -> ApplicationDetail:
    app_id = query.application_id(request)
    try:
        return await site.queries.application(app_id)
    except ApplicationNotFoundError:
        raise ApplicationNotFoundError(
            f"There is no {app_id} here. It may be another cluster's, or older than the history that is kept."
        ) from None


async def _log(site: RequestContext, container: ContainerReport, most_bytes: int, only: str = "") -> dict[str, object]:
    trouble, elsewhere = "", False
    try:
        tails, others = await views.tails(site.logs_by(container), most_bytes, only)
    except UnreachableError as error:
        tails, others, trouble = [], [], str(error)
    except YarnError:  # It is Hadoop's node, which has a page of its own.
        tails, others, elsewhere = [], [], True
    status, words = views.container_status(container)
    return {
        "container": container,
        "status": status,
        "words": words,
        "tails": tails,
        "others": others,
        "elsewhere": elsewhere,
        "trouble": trouble,
    }


def _card(site: RequestContext, node: Node) -> dict[str, object]:
    agent = site.agents.get(node.id)
    holders = {device: each.id for each in agent.running.values() for device in each.devices} if agent else {}
    return {
        "report": reports.node(site.state, node),
        "measures": charts.measures(node.capacity),
        "grants": list(islice(node.containers.values(), 2 * _IN_BRIEF)),
        "gpus": {device: holders.get(device) for device in (agent.settings.gpus or () if agent else ())},
    }


ROUTES: Routes = [
    ("GET", "/", _leading_to("/cluster")),
    ("GET", "/cluster", _overview),
    ("GET", "/cluster/cluster", _leading_to("/cluster")),
    ("GET", "/cluster/apps", _applications),
    ("GET", "/cluster/apps/{state}", _to_state),
    ("GET", "/cluster/app/{application}", _application),
    ("POST", "/cluster/app/{application}/kill", _kill),
    ("GET", "/cluster/appattempt/{attempt}", _to_attempt),
    ("GET", "/cluster/container/{container}", _container_logs),
    ("GET", "/cluster/scheduler", _queues),
    ("GET", "/cluster/nodes", _nodes),
    ("GET", "/applicationhistory", _leading_to("/cluster/apps")),
    ("GET", "/applicationhistory/app/{application}", _application),
    ("GET", "/node", _leading_to("/cluster/nodes")),
    ("GET", "/node/containerlogs/{container}", _container_logs),
    ("GET", "/node/containerlogs/{container}/{rest:path}", _container_logs),
    ("GET", "/static/{name}", _static),
]
