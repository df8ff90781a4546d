"""/ws/v1/cluster: the manager itself, its nodes and their labels."""

from functools import partial

from msgspec.structs import astuple
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mohair.manager.core.views import LabelView, NodeUtilization
from mohair.manager.queries import in_batches
from mohair.model.errors import InputError
from mohair.model.ids import NodeId
from mohair.model.queues import NO_LABEL
from mohair.model.records import ApplicationState, NodeReport, NodeState
from mohair.model.resources import NOTHING, excess
from mohair.model.utilization import Utilization, summed
from mohair.scheduler.views import Load, total
from mohair.system.common import user_name
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.rest import records, usage
from mohair.web.rest.documents import Document, document, listing, reply

_CLUSTER = "/ws/v1/cluster"


async def _info(context: RequestContext, request: Request) -> Response:
    fields = document(
        id=context.queries.started_ms,
        startedOn=context.queries.started_ms,
        state="STARTED",
        haState="ACTIVE",
        rmStateStoreName="mohair.store",
        **records.versions("resourceManager"),
        haZooKeeperConnectionState="CONNECTED" if context.is_elected else "ResourceManager HA is not enabled.",
    )
    return reply(request, "clusterInfo", fields)


async def _user_info(context: RequestContext, request: Request) -> Response:
    fields = {"rmLoginUser": user_name(), "requestedUser": query.user(request)}
    return reply(request, "clusterUserInfo", fields, wrapped=False)


async def _metrics(context: RequestContext, request: Request) -> Response:
    """The cluster's totals. As in Hadoop, the plain amounts are those of the nodes without a label."""
    await context.queries.catch_up()
    queries, metrics, scheduler = context.queries, context.metrics, context.scheduler
    loads, nodes, unfinished = queries.loads(), queries.node_counts(), queries.application_counts()
    plain, everywhere = loads.get(NO_LABEL, Load()), total(loads.values())
    capacity, has_labels = scheduler.capacities[NO_LABEL], scheduler.has_labels
    free = excess(capacity, plain.used + plain.reserved)
    across = {
        "totalUsedResourcesAcrossPartition": everywhere.used,
        "totalClusterResourcesAcrossPartition": scheduler.capacity,
        "totalReservedResourcesAcrossPartition": everywhere.reserved,
    }
    fields = document(
        appsSubmitted=metrics.submitted,
        appsCompleted=metrics.ended[ApplicationState.FINISHED],
        appsPending=unfinished.total() - unfinished[ApplicationState.RUNNING],
        appsRunning=unfinished[ApplicationState.RUNNING],
        appsFailed=metrics.ended[ApplicationState.FAILED],
        appsKilled=metrics.ended[ApplicationState.KILLED],
        reservedMB=plain.reserved.memory_mib,
        availableMB=free.memory_mib,
        allocatedMB=plain.used.memory_mib,
        pendingMB=plain.pending.memory_mib,
        reservedVirtualCores=plain.reserved.vcores,
        availableVirtualCores=free.vcores,
        allocatedVirtualCores=plain.used.vcores,
        pendingVirtualCores=plain.pending.vcores,
        containersAllocated=plain.containers,
        containersReserved=plain.reserved_containers,
        containersPending=plain.pending_containers,
        totalMB=capacity.memory_mib,
        totalVirtualCores=capacity.vcores,
        totalNodes=nodes.total(),
        lostNodes=nodes[NodeState.LOST],
        unhealthyNodes=nodes[NodeState.UNHEALTHY],
        decommissioningNodes=nodes[NodeState.DECOMMISSIONING],
        decommissionedNodes=nodes[NodeState.DECOMMISSIONED],
        rebootedNodes=nodes[NodeState.REBOOTED],
        activeNodes=nodes[NodeState.RUNNING],
        shutdownNodes=nodes[NodeState.SHUTDOWN],
        **{name: records.resource(context, amount) for name, amount in across.items() if has_labels},
        totalAllocatedContainersAcrossPartition=everywhere.containers if has_labels else 0,
        crossPartitionMetricsAvailable=has_labels,
        # Each event is dealt with as it comes.
        rmEventQueueSize=0,
        schedulerEventQueueSize=0,
    )
    return reply(request, "clusterMetrics", fields | _utilized(queries.node_utilizations()))


def _utilized(nodes: list[NodeUtilization]) -> Document:
    """What containers use on the nodes that measure it, and how much of those nodes that is."""
    used = summed([each.containers for each in nodes]) or Utilization()
    capacity = sum((each.capacity for each in nodes), NOTHING)
    figures = {
        "utilizedMB": used.memory_mib,
        "utilizedVirtualCores": used.cores,
        "utilizedMBPercent": _percent(used.memory_mib, capacity.memory_mib),
        "utilizedVirtualCoresPercent": _percent(used.cores, capacity.vcores),
    }
    return {name: None if figure is None else round(figure) for name, figure in figures.items()}  # Hadoop's are whole.


def _percent(used: float | None, capacity: int) -> float | None:
    return records.percent(used / capacity) if used is not None and capacity else None


def _utilization(report: NodeReport) -> Document:
    """A node's measured figures. One that is not known is null, and in XML is left out."""
    machine, containers = report.machine_utilization or Utilization(), report.utilization or Utilization()
    return {
        "memUtilization": _percent(machine.memory_mib, report.capacity.memory_mib),
        "cpuUtilization": _percent(machine.cores, report.capacity.vcores),
        "resourceUtilization": {
            "nodePhysicalMemoryMB": machine.memory_mib,
            "nodeVirtualMemoryMB": machine.virtual_mib,
            "nodeCPUUsage": machine.cores,
            "aggregatedContainersPhysicalMemoryMB": containers.memory_mib,
            "aggregatedContainersVirtualMemoryMB": containers.virtual_mib,
            "containersCPUUsage": containers.cores,
        },
    }


async def _nodes(context: RequestContext, request: Request) -> Response:
    named = query.items(request, "states")
    states = {query.one_of(NodeState, each, "node state", query.IllegalArgumentError) for each in named}
    after = _node_id(text) if (text := request.query_params.get("after")) else None
    ids = sorted((each for each in context.queries.node_ids(states) if not after or each > after), key=astuple)
    batches = in_batches(ids[: query.limit(request)])
    return await listing(request, "node", batches, partial(_node, context))


async def _one_node(context: RequestContext, request: Request) -> Response:
    return reply(request, "node", _node(context, _named_node(context, request)))


async def _labels(context: RequestContext, request: Request) -> Response:
    rows = [_label(context, each.name) | _partition(context, each) for each in context.queries.labels() if each.name]
    return reply(request, "nodeLabelsInfo", document(nodeLabelInfo=rows), wrapped=False)


async def _labels_in_full(context: RequestContext, request: Request) -> Response:
    labels = context.queries.labels()
    rows = [_label(context, each.name) | _partition(context, each) | {"activeNMs": len(each.nodes)} for each in labels]
    return reply(request, "nodeLabelsInfo", {"nodeLabelInfo": rows}, wrapped=False)


async def _labels_of_node(context: RequestContext, request: Request) -> Response:
    label = context.queries.node(_named_node(context, request)).label
    return reply(request, "nodeLabelsInfo", {"nodeLabelInfo": [_label(context, label)]} if label else {}, wrapped=False)


async def _labels_by_node(context: RequestContext, request: Request) -> Response:
    labels = context.queries.node_labels()
    found = {str(node): {"nodeLabelInfo": [_label(context, label)]} for node, label in labels.items()}
    return reply(request, "nodeToLabelsInfo", {"nodeToLabels": records.entries(found)} if found else {}, wrapped=False)


async def _label_mappings(context: RequestContext, request: Request) -> Response:
    wanted = query.items(request, "labels")
    rows = [
        {"key": _label(context, each.name), "value": {"nodes": list(map(str, each.nodes))} | _partition(context, each)}
        for each in context.queries.labels()
        if each.name and (not wanted or each.name in wanted)
    ]
    return reply(request, "labelsToNodesInfo", {"labelsToNodes": {"entry": rows}} if rows else {}, wrapped=False)


def _node_id(text: str) -> NodeId:
    try:
        return NodeId.parse(text)
    except InputError:
        raise query.IllegalArgumentError(f"Invalid NodeId [{text}]. Expected host:port") from None


def _named_node(context: RequestContext, request: Request) -> NodeId:
    if context.queries.has_node(node_id := _node_id(request.path_params["node"])):
        return node_id
    raise HTTPException(404, f"nodeId, {node_id}, is not found")


def _node(context: RequestContext, node: NodeId) -> Document:
    report = context.queries.node(node)
    free = report.capacity - report.used if report.state is NodeState.RUNNING else NOTHING
    return document(
        rack=report.rack,
        state=report.state,
        id=str(report.id),
        nodeHostName=report.id.host,
        nodeHTTPAddress=report.http_address if context.queries.is_present(node) else "",
        lastHealthUpdate=report.health_reported_ms,
        version=records.HADOOP_VERSION,
        healthReport=report.health,
        numContainers=report.container_count,
        usedMemoryMB=report.used.memory_mib,
        availMemoryMB=free.memory_mib,
        usedVirtualCores=report.used.vcores,
        availableVirtualCores=free.vcores,
        numRunningOpportContainers=report.opportunistic.running,
        usedMemoryOpportGB=report.opportunistic.memory_gib,
        usedVirtualCoresOpport=report.opportunistic.vcores,
        numQueuedContainers=report.opportunistic.queued,
        nodeLabels=[report.label] if report.label else None,
        allocationTags={},
        usedResource=records.resource(context, report.used),
        availableResource=records.resource(context, free),
        nodeAttributesInfo={},
        totalResource=records.resource(context, report.capacity),
    ) | _utilization(report)


def _label(context: RequestContext, label: str) -> Document:
    return {"name": label or records.DEFAULT_PARTITION, "exclusivity": context.queries.is_exclusive(label)}


def _partition(context: RequestContext, label: LabelView) -> Document:
    return {"partitionInfo": {"resourceAvailable": records.resource(context, label.capacity)}}


ROUTES: Routes = [
    ("GET", _CLUSTER, _info),
    ("GET", f"{_CLUSTER}/info", _info),
    ("GET", f"{_CLUSTER}/userinfo", _user_info),
    ("GET", f"{_CLUSTER}/metrics", _metrics),
    ("GET", f"{_CLUSTER}/nodes", _nodes),
    ("GET", f"{_CLUSTER}/nodes/{{node}}", _one_node),
    ("GET", f"{_CLUSTER}/nodes/{{node}}/get-labels", _labels_of_node),
    ("GET", f"{_CLUSTER}/get-node-labels", _labels),
    ("GET", f"{_CLUSTER}/get-rm-node-labels", _labels_in_full),
    ("GET", f"{_CLUSTER}/get-node-to-labels", _labels_by_node),
    ("GET", f"{_CLUSTER}/label-mappings", _label_mappings),
    *usage.ROUTES,
]
