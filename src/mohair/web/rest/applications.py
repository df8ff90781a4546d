"""/ws/v1/cluster/apps: the routes that read applications."""

from collections import Counter
from collections.abc import Collection
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from mohair.model.errors import ApplicationNotFoundError, ContainerNotFoundError, InputError
from mohair.model.queue_names import short_name
from mohair.model.queues import MEMORY, VCORES, CapacitySettings
from mohair.model.records import ApplicationDetail, ApplicationReport, ApplicationState, AttemptReport
from mohair.model.requests import Ask
from mohair.model.resources import NOTHING
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.rest import records
from mohair.web.rest.documents import Document, document, listing, reply

APPS = "/ws/v1/cluster/apps"
APP = f"{APPS}/{{application}}"

_OPTIONAL = ("resourceRequests", "timeouts", "appNodeLabelExpression", "amNodeLabelExpression", "resourceInfo")


async def detail_of(
    context: RequestContext, request: Request, not_found: str = "app with id: {} not found"
) -> ApplicationDetail:
    """The application that the path names."""
    try:
        return await context.queries.application(app_id := query.application_id(request))
    except ApplicationNotFoundError:
        raise ApplicationNotFoundError(not_found.format(app_id)) from None


def require_lifetime(kind: str) -> None:
    query.one_of(["LIFETIME"], kind.strip(), "timeout type")


async def _list(context: RequestContext, request: Request) -> Response:
    wanted, deselected = query.application_filter(request), _deselected(request)
    if wanted.queues and isinstance(context.queries.scheduler_settings.queues, CapacitySettings):
        paths = context.queries.queue_paths
        if unknown := [name for name in wanted.queues if name not in paths and name not in map(short_name, paths)]:
            raise InputError(f"Unknown queue: {min(unknown)}")
    batches = context.applications(wanted)
    return await listing(request, "app", batches, lambda detail: _app(context, detail, deselected))


async def _one(context: RequestContext, request: Request) -> Response:
    return reply(request, "app", _app(context, context.shown(await detail_of(context, request)), _deselected(request)))


async def _statistics(context: RequestContext, request: Request) -> Response:
    states, types = query.states(request), {each.lower() for each in query.items(request, "applicationTypes")}
    if len(types) > 1:
        raise InputError(f"# of applicationTypes = {len(types)}, we temporarily support at most one applicationType")
    kind = types.pop() if types else "*"
    counts: Counter[ApplicationState] = Counter()
    for each, count in (await context.queries.counts()).items():
        if kind in ("*", each.type):
            counts[each.state] += count
    rows = [{"state": s, "type": kind, "count": counts[s]} for s in ApplicationState if not states or s in states]
    return reply(request, "appStatInfo", {"statItem": rows})


async def _one_field(context: RequestContext, request: Request, root: str, name: str) -> Response:
    report, _ = await detail_of(context, request)
    return reply(request, root, {name: getattr(report, name)}, wrapped=False)


async def _timeouts(context: RequestContext, request: Request) -> Response:
    report, _ = await detail_of(context, request)
    return reply(request, "timeouts", {"timeout": [records.lifetime(report.expires_ms)]})


async def _timeout(context: RequestContext, request: Request) -> Response:
    report, _ = await detail_of(context, request)
    require_lifetime(request.path_params["kind"])
    return reply(request, "timeout", records.lifetime(report.expires_ms))


async def _attempts(context: RequestContext, request: Request) -> Response:
    report, attempts = await detail_of(context, request)
    return reply(request, "appAttempts", document(appAttempt=[_listed_attempt(context, report, a) for a in attempts]))


async def one_attempt(context: RequestContext, request: Request, wrapped: bool = True) -> Response:
    detail = await detail_of(context, request)
    attempt = records.attempt(context, detail, detail.attempt(query.attempt_id(request)))
    return reply(request, "appAttempt", attempt, wrapped=wrapped)


async def containers(context: RequestContext, request: Request, history: bool = False) -> Response:
    """List an attempt's containers. Of one that has not ended, only the history server lists those that have."""
    detail = await detail_of(context, request)
    attempt = detail.attempt(query.attempt_id(request))
    source = context.queries.containers if history or attempt.state.ended else context.queries.live_containers
    found = source(detail, attempt.id, query.container_after(request), query.limit(request))
    return await listing(request, "container", found, records.container, wrapped=False, keep_empty=history)


async def one_container(context: RequestContext, request: Request, wrapped: bool = True) -> Response:
    detail, container = await detail_of(context, request), query.container_id(request)
    detail.attempt(query.attempt_id(request))
    if container.application != detail.report.id:
        raise ContainerNotFoundError(f"{container} is not a container of {detail.report.id}")
    return reply(request, "container", records.container(await context.queries.container(container)), wrapped=wrapped)


def _deselected(request: Request) -> list[str]:
    return [query.one_of(_OPTIONAL, each, "deSelects string") for each in query.items(request, "deSelects")]


def _app(context: RequestContext, detail: ApplicationDetail, deselected: Collection[str]) -> Document:
    report, attempts = detail
    master = attempts[-1] if attempts and attempts[-1].master_container else None
    tracked = report.state.ended or report.state is ApplicationState.RUNNING
    preempted = report.preempted
    seconds = {MEMORY: report.memory_mib_seconds, VCORES: report.vcore_seconds, **dict(report.named_seconds)}
    fields = document(
        id=str(report.id),
        user=report.user,
        name=report.name,
        queue=report.queue,
        state=report.state,
        finalStatus=report.final_status,
        progress=records.percent(report.progress),
        trackingUI="History" if report.state.ended else "ApplicationMaster" if tracked else "UNASSIGNED",
        trackingUrl=context.queries.links.tracking(report) if tracked else None,
        diagnostics=report.diagnostics,
        clusterId=context.queries.started_ms,
        applicationType=report.type,
        applicationTags=",".join(report.tags),
        priority=report.priority,
        startedTime=report.submitted_ms,
        launchTime=report.launched_ms,
        finishedTime=report.finished_ms,
        elapsedTime=records.elapsed_ms(report.submitted_ms, report.finished_ms),
        amContainerLogs=context.queries.master_log_url(master, report.user) if master else None,
        amHostHttpAddress=master.master_http_address if master else None,
        amRPCAddress=f"{report.host}:{report.rpc_port}" if report.host and report.rpc_port >= 0 else None,
        masterNodeId=str(master.master_node or "") if master else "",
        memorySeconds=report.memory_mib_seconds,
        vcoreSeconds=report.vcore_seconds,
        resourceSecondsMap=records.entries(seconds),
        preemptedResourceMB=preempted.size.memory_mib,
        preemptedResourceVCores=preempted.size.vcores,
        numNonAMContainerPreempted=preempted.workers,
        numAMContainerPreempted=preempted.masters,
        preemptedMemorySeconds=preempted.memory_mib_ms // 1000,
        preemptedVcoreSeconds=preempted.vcore_ms // 1000,
        logAggregationStatus=context.queries.log_aggregation.of(report),
        unmanagedApplication=report.unmanaged,
        appNodeLabelExpression=report.label or (None if report.unmanaged else ""),
        amNodeLabelExpression=None if report.unmanaged else report.master_label,
        timeouts={"timeout": [records.lifetime(report.expires_ms)]},
        **_present_use(context, report),
    )
    for name in deselected:
        fields.pop(name, None)
    return fields


def _present_use(context: RequestContext, report: ApplicationReport) -> Document:
    if not (app := context.queries.present_use(report.id)):
        unknown = ("allocatedMB", "allocatedVCores", "reservedMB", "reservedVCores", "runningContainers")
        return dict.fromkeys(unknown, -1) | {"queueUsagePercentage": 0.0, "clusterUsagePercentage": 0.0}
    load, scheduler, no_limits = app.load, context.scheduler, dict.fromkeys(app.loads, (NOTHING, NOTHING))
    return document(
        allocatedMB=load.used.memory_mib,
        allocatedVCores=load.used.vcores,
        reservedMB=load.reserved.memory_mib,
        reservedVCores=load.reserved.vcores,
        runningContainers=load.containers,
        queueUsagePercentage=records.percent(scheduler.fraction(load.used, app.entitlement)),
        clusterUsagePercentage=records.percent(scheduler.fraction(load.used, scheduler.capacity)),
        resourceRequests=[_resource_request(context, ask) for ask in app.asks],
        resourceInfo=records.usages(context, app.loads, no_limits) if scheduler.has_labels else None,
    )


def _resource_request(context: RequestContext, ask: Ask) -> Document:
    return {
        "priority": ask.key.priority,
        "allocationRequestId": ask.key.allocation_id,
        "resourceName": ask.location,
        "capability": records.resource(context, ask.size),
        "numContainers": ask.count,
        "relaxLocality": ask.relax_locality,
        "nodeLabelExpression": ask.label,
        "executionTypeRequest": {"executionType": ask.key.execution_type, "enforceExecutionType": False},
    }


def _listed_attempt(context: RequestContext, report: ApplicationReport, attempt: AttemptReport) -> Document:
    return document(
        id=attempt.id.number,
        startTime=attempt.started_ms,
        finishedTime=attempt.finished_ms,
        containerId=str(attempt.master_container or ""),
        nodeHttpAddress=attempt.master_http_address,
        nodeId=str(attempt.master_node or ""),
        logsLink=context.queries.master_log_url(attempt, report.user),
        blacklistedNodes=",".join(context.queries.blacklist(attempt.id)),
        nodesBlacklistedBySystem="" if attempt.master_container else None,
        appAttemptId=str(attempt.id),
        exportPorts="",
        appAttemptState=attempt.state,
    )


ROUTES: Routes = [
    ("GET", APPS, _list),
    ("GET", "/ws/v1/cluster/appstatistics", _statistics),
    ("GET", APP, _one),
    ("GET", f"{APP}/state", partial(_one_field, root="appstate", name="state")),
    ("GET", f"{APP}/queue", partial(_one_field, root="appqueue", name="queue")),
    ("GET", f"{APP}/priority", partial(_one_field, root="applicationpriority", name="priority")),
    ("GET", f"{APP}/timeouts", _timeouts),
    ("GET", f"{APP}/timeouts/{{kind}}", _timeout),
    ("GET", f"{APP}/appattempts", _attempts),
    ("GET", f"{APP}/appattempts/{{attempt}}", one_attempt),
    ("GET", f"{APP}/appattempts/{{attempt}}/containers", containers),
    ("GET", f"{APP}/appattempts/{{attempt}}/containers/{{container}}", one_container),
]
