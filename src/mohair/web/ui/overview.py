"""The first page: use over the last hour, what waits and why, what runs, and what has ended."""

from starlette.requests import Request
from starlette.responses import Response

from mohair.model.filters import ENDED_STATES, ApplicationFilter
from mohair.model.ids import ApplicationId
from mohair.scheduler.views import total
from mohair.system.common import now_ms
from mohair.web.context import RequestContext, Routes
from mohair.web.ui import charts
from mohair.web.ui.rendering import page
from mohair.web.ui.rows import is_waiting, rows_of
from mohair.web.ui.statuses import Service

_ROWS = 8


async def _overview(context: RequestContext, request: Request) -> Response:
    queries, scheduler = context.queries, context.scheduler
    batches = queries.applications(ApplicationFilter(states=ENDED_STATES, limit=_ROWS))
    past = [each async for batch in batches for each in batch]
    # One that ran for long belongs here when it ends, though it is far down the history, which is by id.
    latest = [await queries.application(each) for each in queries.recently_ended(_ROWS) if queries.in_memory(each)]
    ended = {each.report.id: each for each in (*latest, *past) if each.report.state.ended}.values()
    unfinished: dict[str, list[ApplicationId]] = {"waiting": [], "running": []}
    await queries.catch_up()
    for app_id in queries.begun():
        unfinished["waiting" if is_waiting(queries, app_id) else "running"].append(app_id)
    queued, queued_count = queries.queued(_ROWS)
    counts = {"waiting": len(unfinished["waiting"]) + queued_count, "running": len(unfinished["running"])}
    unfinished["waiting"] = sorted([*unfinished["waiting"][:_ROWS], *queued])
    first = {name: [await queries.application(each) for each in ids[:_ROWS]] for name, ids in unfinished.items()}
    return page(
        request,
        "overview.html",
        capacity=scheduler.capacity,
        service=Service.of(queries),
        started_ms=queries.started_ms,
        counts=counts,
        load=total(queries.loads().values()),
        measures=charts.measures(scheduler.capacity),
        history=charts.UseOverTime(context.metrics.use, queries.started_ms, now_ms()),
        waiting=await rows_of(context, first["waiting"]),
        running=await rows_of(context, first["running"]),
        ended=await rows_of(context, sorted(ended, key=lambda each: -each.report.finished_ms)[:_ROWS]),
    )


ROUTES: Routes = [("GET", "/cluster", _overview)]
