"""One application's page: why it waits or failed, its containers over time, and the log that is most worth reading."""

from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from mohair.manager.links import has_page
from mohair.manager.rank_index import RankTry
from mohair.model.advice import advice
from mohair.model.errors import AttemptNotFoundError, ContainerNotFoundError
from mohair.model.ids import ContainerId
from mohair.model.job_reports import JobSummary
from mohair.model.records import ApplicationDetail, AttemptReport, ContainerReport, FinalStatus
from mohair.system.common import now_ms
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.rest.applications import detail_of
from mohair.web.ui import statuses
from mohair.web.ui.charts import UseAgainstSize, hundredths
from mohair.web.ui.instances import Instances
from mohair.web.ui.logs import LogPanel, named_instance
from mohair.web.ui.paging import Page, Pager
from mohair.web.ui.rendering import page
from mohair.web.ui.rows import named, row_of

NOT_FOUND = "There is no {} here. It may be another cluster's, or older than the history that is kept."

_CONTAINER_ROWS = 20
_CONTAINERS_SEARCHED = 10_000
_TAIL_BYTES = 32 << 10
_MAX_DIAGNOSTICS = 20_000


class Bar(Struct, frozen=True):
    """A container on the timeline."""

    container: ContainerReport
    status: str
    words: str
    left: float
    width: float

    @classmethod
    def of(cls, container: ContainerReport, start_ms: int, end_ms: int) -> "Bar":
        left = min(hundredths(container.created_ms - start_ms, end_ms - start_ms), 99.5)
        right = hundredths((container.finished_ms or end_ms) - start_ms, end_ms - start_ms)
        return cls(container, *statuses.of_container(container), left, round(max(right - left, 0.5), 2))


async def _application(context: RequestContext, request: Request) -> Response:
    detail = await detail_of(context, request, NOT_FOUND)
    report, attempts = detail
    number = query.number(request, "attempt")
    attempt = next((each for each in reversed(attempts) if number in (None, each.id.number)), None)
    if number is not None and not attempt:
        raise AttemptNotFoundError(f"{report.id} has no attempt {number}.")
    pager = Pager.of(request, _CONTAINER_ROWS)
    listed: Page[ContainerReport] = pager.cut(())
    if attempt:
        listed = await pager.read(partial(context.queries.containers, detail, attempt.id, None))
    start_ms = min([report.submitted_ms, *(each.created_ms for each in listed.items)])
    if attempt and attempt.id.number > 1:
        start_ms = attempt.started_ms
    end_ms = max([(attempt and attempt.finished_ms) or now_ms(), *(each.finished_ms for each in listed.items)])
    ranks = await context.indexes.ranks.of(report.id)
    instances = await Instances.of(ranks, request) if ranks else None
    container, instance = await _chosen(context, request, detail, attempt, instances)
    log = await LogPanel.of(context.logs_by(container), container, _TAIL_BYTES, "", instance) if container else None
    series = await context.queries.application_series(report.id)
    diagnostics = statuses.in_plain_words(report.diagnostics.strip()[:_MAX_DIAGNOSTICS])
    return page(
        request,
        "application.html",
        row=await row_of(context, detail),
        diagnostics=await named(context, diagnostics, but=report.id),
        advice=await _advice(context, detail, ranks.summary if ranks else None),
        use=UseAgainstSize(series, report.finished_ms or now_ms(), measured=report.measured),
        may_kill=context.may_modify(report) and not report.state.ended,
        job=ranks.summary if ranks else None,
        instances=instances,
        attempts=attempts,
        attempt=attempt,
        listed=listed,
        bars=[Bar.of(each, start_ms, end_ms) for each in listed.items],
        has_node=context.queries.has_node,
        span_ms=end_ms - start_ms,
        has_page=has_page(report.tracking_url) and report.state in ("RUNNING", "FINISHED"),
        log=log,
    )


async def _advice(context: RequestContext, detail: ApplicationDetail, job: JobSummary | None) -> list[str]:
    containers: list[ContainerReport] = []
    for attempt in detail.attempts if detail.report.measured and not job else ():
        async for batch in context.queries.containers(detail, attempt.id, limit=_CONTAINERS_SEARCHED - len(containers)):
            containers += batch
    return advice(detail.report, job.roles if job else {}, containers, now_ms())


async def _chosen(
    context: RequestContext,
    request: Request,
    detail: ApplicationDetail,
    attempt: AttemptReport | None,
    instances: Instances | None,
) -> tuple[ContainerReport | None, RankTry | None]:
    """The container whose logs are shown, and the try whose part of them is, if not all."""
    if text := request.query_params.get("container"):
        if (container := ContainerId.parse(text)).application != detail.report.id:
            raise ContainerNotFoundError(f"{container} is not a container of {detail.report.id}.")
        instance = RankTry(*key[:2], container, key[2]) if (key := named_instance(request)) else None
        known = (each for each in (instances.tries if instances else ()) if replace(each, end=None) == instance)
        return await context.queries.container(container), next(known, instance)
    if instances and instances.tries:
        with suppress(ContainerNotFoundError):  # The history may lack it after a failover.
            return await context.queries.container(instances.tries[-1].container), instances.tries[-1]
    return await _most_telling(context, detail, attempt) if attempt and not instances else None, None


async def _most_telling(
    context: RequestContext, detail: ApplicationDetail, attempt: AttemptReport
) -> ContainerReport | None:
    """Choose a worker that runs, or else the container that failed first, or else the first worker, or the master.

    A failure that the application outlived is passed over.
    """
    async for batch in context.queries.live_containers(detail, attempt.id, limit=2):
        if workers := [each for each in batch if each.id != attempt.master_container]:
            return workers[0]
    has_succeeded = detail.report.final_status is FinalStatus.SUCCEEDED and attempt == detail.attempts[-1]

    def order(container: ContainerReport) -> tuple[bool, int, bool]:
        has_failed = statuses.of_container(container)[0] == "failed"
        return has_failed == has_succeeded, container.finished_ms * has_failed, container.id == attempt.master_container

    batches = context.queries.containers(
        detail, attempt.id, limit=2 * _CONTAINER_ROWS if has_succeeded else _CONTAINERS_SEARCHED
    )
    return min([min(batch, key=order) async for batch in batches], key=order, default=None)


async def _kill(context: RequestContext, request: Request) -> Response:
    report, _ = await detail_of(context, request, NOT_FOUND)
    await context.actions.kill(report.id, query.user(request))
    return RedirectResponse(f"/cluster/app/{report.id}", 303)


ROUTES: Routes = [
    ("GET", "/cluster/app/{application}", _application),
    ("POST", "/cluster/app/{application}/kill", _kill),
    ("GET", "/applicationhistory/app/{application}", _application),
]
