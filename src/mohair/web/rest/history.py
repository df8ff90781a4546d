"""/ws/v1/applicationhistory: the routes of Hadoop's history server, whose JSON has no root's name round it."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from mohair.model.errors import InputError
from mohair.model.records import ApplicationDetail
from mohair.model.resources import GPU, NOTHING
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.rest import records
from mohair.web.rest.applications import containers, detail_of, one_attempt, one_container
from mohair.web.rest.documents import Document, document, listing, reply

_APPS = "/ws/v1/applicationhistory/apps"
_ATTEMPTS = f"{_APPS}/{{application}}/appattempts"


async def _list(context: RequestContext, request: Request) -> Response:
    wanted = query.application_filter(request)
    if unfinished := [state for state in wanted.states if not state.ended]:
        raise InputError(f"Invalid application-state {min(unfinished)} specified. It should be a final state")
    batches = context.applications(wanted)
    return await listing(request, "app", batches, partial(_app, context), wrapped=False, keep_empty=True)


async def _one(context: RequestContext, request: Request) -> Response:
    return reply(request, "app", _app(context, await detail_of(context, request)), wrapped=False)


async def _attempts(context: RequestContext, request: Request) -> Response:
    detail = await detail_of(context, request)
    rows = [records.attempt(context, detail, attempt) for attempt in detail.attempts]
    return reply(request, "appAttempts", {"appAttempt": rows}, wrapped=False)


def _app(context: RequestContext, detail: ApplicationDetail) -> Document:
    report = detail.report
    use = context.queries.reported_use(report.id)
    reserved = use.load.reserved if use and use.load else NOTHING
    preempted, ended = report.preempted, report.state.ended
    preempted_seconds = _seconds(preempted.memory_mib_ms // 1000, preempted.vcore_ms // 1000)
    return document(
        appId=str(report.id),
        currentAppAttemptId=str(report.attempt) if report.attempt else None,
        user=report.user,
        name=report.name,
        queue=report.queue,
        type=report.type,
        host=report.host,
        rpcPort=report.rpc_port,
        appState=report.state,
        runningContainers=report.container_count,
        progress=100.0 if ended else records.percent(report.progress),
        diagnosticsInfo=report.diagnostics,
        originalTrackingUrl=report.tracking_url,
        trackingUrl=context.queries.links.tracking(report),
        finalAppStatus=report.final_status,
        submittedTime=report.submitted_ms,
        startedTime=report.submitted_ms,
        launchTime=report.launched_ms,
        finishedTime=report.finished_ms,
        elapsedTime=records.elapsed_ms(report.submitted_ms, report.finished_ms),
        applicationTags=",".join(report.tags) or None,
        priority=report.priority,
        allocatedCpuVcores=report.used.vcores,
        allocatedMemoryMB=report.used.memory_mib,
        allocatedGpus=report.used.get(GPU),
        reservedCpuVcores=reserved.vcores,
        reservedMemoryMB=reserved.memory_mib,
        reservedGpus=reserved.get(GPU),
        unmanagedApplication=report.unmanaged,
        appNodeLabelExpression=report.label or records.DEFAULT_PARTITION,
        amNodeLabelExpression=report.master_label or records.DEFAULT_PARTITION,
        aggregateResourceAllocation=_seconds(report.memory_mib_seconds, report.vcore_seconds) if ended else None,
        aggregatePreemptedResourceAllocation=preempted_seconds if ended else None,
    )


def _seconds(memory_mib: int, vcores: int) -> str:
    return f"{memory_mib} MB-seconds, {vcores} vcore-seconds"


ROUTES: Routes = [
    ("GET", _APPS, _list),
    ("GET", f"{_APPS}/{{application}}", _one),
    ("GET", _ATTEMPTS, _attempts),
    ("GET", f"{_ATTEMPTS}/{{attempt}}", partial(one_attempt, wrapped=False)),
    ("GET", f"{_ATTEMPTS}/{{attempt}}/containers", partial(containers, history=True)),
    ("GET", f"{_ATTEMPTS}/{{attempt}}/containers/{{container}}", partial(one_container, wrapped=False)),
]
