"""/ws/v1/applicationhistory: the routes of Hadoop's history server, whose JSON has no root's name round it."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from mohair.manager.core import load
from mohair.model.errors import InputError
from mohair.model.records import ApplicationReport
from mohair.model.resources import GPU
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.rest import records
from mohair.web.rest.applications import detail_of, one_attempt, one_container
from mohair.web.rest.documents import Document, document, listing, reply

_APPS = "/ws/v1/applicationhistory/apps"
_ATTEMPTS = f"{_APPS}/{{application}}/appattempts"


async def _list(site: RequestContext, request: Request) -> Response:
    wanted = query.application_filter(request)
    for unfinished in sorted(state for state in wanted.states if not state.ended):
        raise InputError(f"Invalid application-state {unfinished} specified. It should be a final state")
    batches = site.applications(wanted)
    return await listing(
        request, "apps", "app", batches, lambda detail: _app(site, detail.report), wrapped=False, empty={"app": []}
    )


async def _one(site: RequestContext, request: Request) -> Response:
    return reply(request, "app", _app(site, (await detail_of(site, request)).report), wrapped=False)


async def _attempts(site: RequestContext, request: Request) -> Response:
    detail = await detail_of(site, request)
    rows = [records.attempt(site, detail, attempt) for attempt in detail.attempts]
    return reply(request, "appAttempts", {"appAttempt": rows}, wrapped=False)


async def _containers(site: RequestContext, request: Request) -> Response:
    detail = await detail_of(site, request)
    attempt = detail.attempt(query.attempt_id(request))
    batches = site.queries.containers(detail, attempt.id, query.container_after(request), query.limit(request))
    return await listing(
        request, "containers", "container", batches, records.container, wrapped=False, empty={"container": []}
    )


def _app(site: RequestContext, report: ApplicationReport) -> Document:
    app = site.state.applications.get(report.id)
    reserved = load.total(load.of_application(app) if app else {}).reserved
    lost, ended = report.preempted, report.state.ended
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
        trackingUrl=site.queries.links.tracking(report),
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
        aggregatePreemptedResourceAllocation=(
            _seconds(lost.memory_mib_ms // 1000, lost.vcore_ms // 1000) if ended else None
        ),
    )


def _seconds(memory_mib: int, vcores: int) -> str:
    return f"{memory_mib} MB-seconds, {vcores} vcore-seconds"


ROUTES: Routes = [
    ("GET", _APPS, _list),
    ("GET", f"{_APPS}/{{application}}", _one),
    ("GET", _ATTEMPTS, _attempts),
    ("GET", f"{_ATTEMPTS}/{{attempt}}", partial(one_attempt, wrapped=False)),
    ("GET", f"{_ATTEMPTS}/{{attempt}}/containers", _containers),
    ("GET", f"{_ATTEMPTS}/{{attempt}}/containers/{{container}}", partial(one_container, wrapped=False)),
]
