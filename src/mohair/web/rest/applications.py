"""/ws/v1/cluster/apps, to read."""

from collections import Counter
from collections.abc import Collection

from starlette.requests import Request
from starlette.responses import Response

from mohair.manager.core import load
from mohair.model.errors import ApplicationNotFoundError, ContainerNotFoundError, InputError
from mohair.model.queues import MEMORY, VCORES, CapacitySettings
from mohair.model.records import ApplicationDetail, ApplicationReport, ApplicationState, AttemptReport
from mohair.model.requests import ANYWHERE
from mohair.model.resources import NOTHING
from mohair.scheduler.state import PendingAsk
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.rest import records
from mohair.web.rest.documents import Document, document, listing, reply

APPS = "/ws/v1/cluster/apps"
APP = f"{APPS}/{{application}}"

_OPTIONAL = ("resourceRequests", "timeouts", "appNodeLabelExpression", "amNodeLabelExpression", "resourceInfo")


async def detail_of(site: RequestContext, request: Request) -> ApplicationDetail:
    app_id = query.application_id(request)
    try:
        return await site.queries.application(app_id)
    except ApplicationNotFoundError:
        raise ApplicationNotFoundError(f"app with id: {app_id} not found") from None


def require_lifetime(kind: str) -> None:
    if kind.strip().upper() != "LIFETIME":
        raise InputError(f"Invalid timeout type {kind} specified. It should be one of [LIFETIME]")


async def _list(site: RequestContext, request: Request) -> Response:
    wanted, left_out = query.application_filter(request), _left_out(request)
    if isinstance(site.state.scheduler.policy.settings.queues, CapacitySettings):
        specs = [queue.spec for queue in site.state.scheduler.tree.queues.values()]
        for unknown in wanted.queues - {name for spec in specs for name in (spec.path, spec.name)}:
            raise InputError(f"Unknown queue: {unknown}")
    return await listing(request, "apps", "app", site.applications(wanted), lambda s: _app(site, s, left_out))


async def _one(site: RequestContext, request: Request) -> Response:
    return reply(request, "app", _app(site, site.shown(await detail_of(site, request)), _left_out(request)))


async def _statistics(site: RequestContext, request: Request) -> Response:
    states, types = query.states(request), {each.lower() for each in query.items(request, "applicationTypes")}
    if len(types) > 1:
        raise InputError(f"# of applicationTypes = {len(types)}, we temporarily support at most one applicationType")
    kind = types.pop() if types else "*"
    counts: Counter[ApplicationState] = Counter()
    for each, count in (await site.queries.counts()).items():
        counts[each.state] += count * (kind in ("*", each.type))
    rows = [{"state": s, "type": kind, "count": counts[s]} for s in ApplicationState if not states or s in states]
    return reply(request, "appStatInfo", {"statItem": rows})


async def _state(site: RequestContext, request: Request) -> Response:
    return reply(request, "appstate", {"state": (await detail_of(site, request)).report.state}, wrapped=False)


async def _queue(site: RequestContext, request: Request) -> Response:
    return reply(request, "appqueue", {"queue": (await detail_of(site, request)).report.queue}, wrapped=False)


async def _priority(site: RequestContext, request: Request) -> Response:
    report, _ = await detail_of(site, request)
    return reply(request, "applicationpriority", {"priority": report.priority}, wrapped=False)


async def _timeouts(site: RequestContext, request: Request) -> Response:
    report, _ = await detail_of(site, request)
    return reply(request, "timeouts", {"timeout": [records.lifetime(report.expires_ms)]})


async def _timeout(site: RequestContext, request: Request) -> Response:
    report, _ = await detail_of(site, request)
    require_lifetime(request.path_params["kind"])
    return reply(request, "timeout", records.lifetime(report.expires_ms))


async def _attempts(site: RequestContext, request: Request) -> Response:
    report, attempts = await detail_of(site, request)
    return reply(request, "appAttempts", document(appAttempt=[_listed_attempt(site, report, a) for a in attempts]))


async def one_attempt(site: RequestContext, request: Request, wrapped: bool = True) -> Response:
    detail = await detail_of(site, request)
    return reply(
        request, "appAttempt", records.attempt(site, detail, detail.attempt(query.attempt_id(request))), wrapped=wrapped
    )


async def _containers(site: RequestContext, request: Request) -> Response:
    detail = await detail_of(site, request)
    attempt = detail.attempt(query.attempt_id(request))
    source = site.queries.containers if attempt.state.ended else site.queries.live_containers
    batches = source(detail, attempt.id, query.container_after(request), query.limit(request))
    return await listing(request, "containers", "container", batches, records.container, wrapped=False)


async def one_container(site: RequestContext, request: Request, wrapped: bool = True) -> Response:
    detail, container = await detail_of(site, request), query.container_id(request)
    detail.attempt(query.attempt_id(request))
    if container.application != detail.report.id:
        raise ContainerNotFoundError(f"{container} is not a container of {detail.report.id}")
    return reply(request, "container", records.container(await site.queries.container(container)), wrapped=wrapped)


def _left_out(request: Request) -> list[str]:
    known = {name.lower(): name for name in _OPTIONAL}
    asked = query.items(request, "deSelects")
    for unknown in (each for each in asked if each.lower() not in known):
        raise InputError(f"Invalid deSelects string {unknown} specified. It should be one of [{', '.join(_OPTIONAL)}]")
    return [known[each.lower()] for each in asked]


def _app(site: RequestContext, detail: ApplicationDetail, left_out: Collection[str]) -> Document:
    report, attempts = detail
    master = attempts[-1] if attempts and attempts[-1].master_container else None
    tracked = report.state.ended or report.state is ApplicationState.RUNNING
    lost = report.preempted
    fields = document(
        id=str(report.id),
        user=report.user,
        name=report.name,
        queue=report.queue,
        state=report.state,
        finalStatus=report.final_status,
        progress=records.percent(report.progress),
        trackingUI="History" if report.state.ended else "ApplicationMaster" if tracked else "UNASSIGNED",
        trackingUrl=site.queries.links.tracking(report) if tracked else None,
        diagnostics=report.diagnostics,
        clusterId=site.state.started_ms,
        applicationType=report.type,
        applicationTags=",".join(report.tags),
        priority=report.priority,
        startedTime=report.submitted_ms,
        launchTime=report.launched_ms,
        finishedTime=report.finished_ms,
        elapsedTime=records.elapsed_ms(report.submitted_ms, report.finished_ms),
        amContainerLogs=site.queries.master_log_url(master, report.user) if master else None,
        amHostHttpAddress=master.master_http_address if master else None,
        amRPCAddress=f"{report.host}:{report.rpc_port}" if report.host and report.rpc_port >= 0 else None,
        masterNodeId=str(master.master_node or "") if master else "",
        memorySeconds=report.memory_mib_seconds,
        vcoreSeconds=report.vcore_seconds,
        resourceSecondsMap=records.entries(
            {MEMORY: report.memory_mib_seconds, VCORES: report.vcore_seconds, **dict(report.named_seconds)}
        ),
        preemptedResourceMB=lost.size.memory_mib,
        preemptedResourceVCores=lost.size.vcores,
        numNonAMContainerPreempted=lost.workers,
        numAMContainerPreempted=lost.masters,
        preemptedMemorySeconds=lost.memory_mib_ms // 1000,
        preemptedVcoreSeconds=lost.vcore_ms // 1000,
        logAggregationStatus="DISABLED",
        unmanagedApplication=report.unmanaged,
        appNodeLabelExpression=report.label or (None if report.unmanaged else ""),
        amNodeLabelExpression=None if report.unmanaged else report.master_label,
        timeouts={"timeout": [records.lifetime(report.expires_ms)]},
        **_present_use(site, report),
    )
    for name in left_out:
        fields.pop(name, None)
    return fields


def _present_use(site: RequestContext, report: ApplicationReport) -> Document:
    state = site.state
    app = state.applications.get(report.id)
    if not app or not app.scheduler_app or not (loads := load.of_application(app)):
        gone = dict.fromkeys(
            ("allocatedMB", "allocatedVCores", "reservedMB", "reservedVCores", "runningContainers"), -1
        )
        return gone | {"queueUsagePercentage": 0.0, "clusterUsagePercentage": 0.0}
    whole, policy = load.total(loads), state.scheduler.policy
    guarantee = sum(
        (policy.entitlement(app_partition.leaf) for app_partition in app.scheduler_app.partitions.values()), NOTHING
    )
    usages = [records.usage(site, label, each, (NOTHING, NOTHING)) for label, each in loads.items()]
    return document(
        allocatedMB=whole.used.memory_mib,
        allocatedVCores=whole.used.vcores,
        reservedMB=whole.reserved.memory_mib,
        reservedVCores=whole.reserved.vcores,
        runningContainers=whole.containers,
        queueUsagePercentage=records.percent(load.fraction(state, whole.used, guarantee)),
        clusterUsagePercentage=records.percent(load.fraction(state, whole.used, load.capacity(state))),
        resourceRequests=[row for demand in app.scheduler_app.asks.values() for row in _requests(site, demand)],
        resourceInfo={"resourceUsagesByPartition": usages} if policy.has_labels else None,
    )


def _requests(site: RequestContext, demand: PendingAsk) -> list[Document]:
    return [
        {
            "priority": demand.key.priority,
            "allocationRequestId": demand.key.allocation_id,
            "resourceName": location,
            "capability": records.resource(site, demand.size),
            "numContainers": count,
            "relaxLocality": location not in demand.closed,
            "nodeLabelExpression": demand.app_partition.leaf.partition.label,
            "executionTypeRequest": {"executionType": demand.key.execution_type, "enforceExecutionType": False},
        }
        for location, count in (demand.preferred | {ANYWHERE: demand.count}).items()
    ]


def _listed_attempt(site: RequestContext, report: ApplicationReport, attempt: AttemptReport) -> Document:
    live = site.state.live_attempt(attempt.id)
    return document(
        id=attempt.id.number,
        startTime=attempt.started_ms,
        finishedTime=attempt.finished_ms,
        containerId=str(attempt.master_container or ""),
        nodeHttpAddress=attempt.master_http_address,
        nodeId=str(attempt.master_node or ""),
        logsLink=site.queries.master_log_url(attempt, report.user),
        blacklistedNodes=",".join(sorted(live[0].scheduler_app.blacklist)) if live and live[0].scheduler_app else "",
        nodesBlacklistedBySystem="" if attempt.master_container else None,
        appAttemptId=str(attempt.id),
        exportPorts="",
        appAttemptState=attempt.state,
    )


ROUTES: Routes = [
    ("GET", APPS, _list),
    ("GET", "/ws/v1/cluster/appstatistics", _statistics),
    ("GET", APP, _one),
    ("GET", f"{APP}/state", _state),
    ("GET", f"{APP}/queue", _queue),
    ("GET", f"{APP}/priority", _priority),
    ("GET", f"{APP}/timeouts", _timeouts),
    ("GET", f"{APP}/timeouts/{{kind}}", _timeout),
    ("GET", f"{APP}/appattempts", _attempts),
    ("GET", f"{APP}/appattempts/{{attempt}}", one_attempt),
    ("GET", f"{APP}/appattempts/{{attempt}}/containers", _containers),
    ("GET", f"{APP}/appattempts/{{attempt}}/containers/{{container}}", one_container),
]
