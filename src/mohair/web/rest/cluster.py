"""/ws/v1/cluster: the manager itself, its nodes and their labels."""

from collections import Counter

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mohair.manager.core import load, reports
from mohair.manager.core.state import Node
from mohair.manager.queries import in_batches
from mohair.model.errors import InputError
from mohair.model.ids import NodeId
from mohair.model.queues import NO_LABEL
from mohair.model.records import ApplicationState, NodeState
from mohair.model.resources import NOTHING
from mohair.system.common import user_name
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.rest import records
from mohair.web.rest.documents import Document, document, listing, reply

_CLUSTER = "/ws/v1/cluster"


async def _info(site: RequestContext, request: Request) -> Response:
    fields = document(
        id=site.state.started_ms,
        startedOn=site.state.started_ms,
        state="STARTED",
        haState="ACTIVE",
        rmStateStoreName="mohair.store",
        **records.versions("resourceManager", "hadoop"),
        haZooKeeperConnectionState="CONNECTED" if site.is_elected else "ResourceManager HA is not enabled.",
    )
    return reply(request, "clusterInfo", fields)


async def _user_info(site: RequestContext, request: Request) -> Response:
    fields = {"rmLoginUser": user_name(), "requestedUser": query.user(request)}
    return reply(request, "clusterUserInfo", fields, wrapped=False)


async def _metrics(site: RequestContext, request: Request) -> Response:
    """As in Hadoop, the plain amounts are those of the nodes without a label."""
    state, metrics, loads = site.state, site.shell.metrics, load.Loads(site.state)
    plain, everywhere = loads.queues["root"][NO_LABEL], loads.cluster
    total = state.scheduler.tree.partitions[NO_LABEL].nodes.capacity
    free = (total - plain.used - plain.reserved).combine(NOTHING, max)
    nodes = Counter(reports.shown_state(state, node) for node in state.nodes.values())
    unfinished = Counter(app.state for app in state.applications.values() if not app.state.ended)
    has_labels = state.scheduler.policy.has_labels
    across = {
        "totalUsedResourcesAcrossPartition": everywhere.used,
        "totalClusterResourcesAcrossPartition": load.capacity(state),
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
        totalMB=total.memory_mib,
        totalVirtualCores=total.vcores,
        totalNodes=nodes.total(),
        lostNodes=nodes[NodeState.LOST],
        unhealthyNodes=nodes[NodeState.UNHEALTHY],
        decommissioningNodes=nodes[NodeState.DECOMMISSIONING],
        decommissionedNodes=nodes[NodeState.DECOMMISSIONED],
        rebootedNodes=nodes[NodeState.REBOOTED],
        activeNodes=nodes[NodeState.RUNNING],
        shutdownNodes=nodes[NodeState.SHUTDOWN],
        **{name: records.resource(site, amount) for name, amount in across.items() if has_labels},
        totalAllocatedContainersAcrossPartition=everywhere.containers if has_labels else 0,
        crossPartitionMetricsAvailable=has_labels,
        # Each event is dealt with as it comes.
        rmEventQueueSize=0,
        schedulerEventQueueSize=0,
    )
    return reply(request, "clusterMetrics", fields)


async def _nodes(site: RequestContext, request: Request) -> Response:
    named = query.items(request, "states")
    states = {query.one_of(NodeState, each, "node state", query.IllegalArgumentError) for each in named}
    after = _node_id(text) if (text := request.query_params.get("after")) else None
    nodes = site.state.nodes
    wanted = (node.id for node in nodes.values() if not states or reports.shown_state(site.state, node) in states)
    ids = sorted(each for each in wanted if not after or each > after)
    batches = in_batches(ids[: query.limit(request)])
    return await listing(request, "nodes", "node", batches, lambda each: _node(site, nodes[each]))


async def _one_node(site: RequestContext, request: Request) -> Response:
    return reply(request, "node", _node(site, _named_node(site, request)))


async def _labels(site: RequestContext, request: Request) -> Response:
    rows = [_label(site, label) | _partition(site, nodes) for label, nodes in _nodes_by_label(site).items() if label]
    return reply(request, "nodeLabelsInfo", document(nodeLabelInfo=rows), wrapped=False)


async def _labels_in_full(site: RequestContext, request: Request) -> Response:
    rows = [
        _label(site, label) | _partition(site, nodes) | {"activeNMs": len(nodes)}
        for label, nodes in _nodes_by_label(site).items()
    ]
    return reply(request, "nodeLabelsInfo", {"nodeLabelInfo": rows}, wrapped=False)


async def _labels_of_node(site: RequestContext, request: Request) -> Response:
    label = _named_node(site, request).label
    return reply(request, "nodeLabelsInfo", {"nodeLabelInfo": [_label(site, label)]} if label else {}, wrapped=False)


async def _labels_by_node(site: RequestContext, request: Request) -> Response:
    labelled = (node for node in site.state.nodes.values() if node.present and node.label)
    found: dict[str, object] = {str(node.id): {"nodeLabelInfo": [_label(site, node.label)]} for node in labelled}
    return reply(request, "nodeToLabelsInfo", {"nodeToLabels": records.entries(found)} if found else {}, wrapped=False)


async def _label_mappings(site: RequestContext, request: Request) -> Response:
    wanted = query.items(request, "labels")
    rows = [
        {"key": _label(site, label), "value": {"nodes": [str(node.id) for node in nodes]} | _partition(site, nodes)}
        for label, nodes in _nodes_by_label(site).items()
        if label and (not wanted or label in wanted)
    ]
    return reply(request, "labelsToNodesInfo", {"labelsToNodes": {"entry": rows}} if rows else {}, wrapped=False)


def _node_id(text: str) -> NodeId:
    try:
        return NodeId.parse(text)
    except InputError:
        raise query.IllegalArgumentError(f"Invalid NodeId [{text}]. Expected host:port") from None


def _named_node(site: RequestContext, request: Request) -> Node:
    node_id = _node_id(request.path_params["node"])
    if node := site.state.nodes.get(node_id):
        return node
    raise HTTPException(404, f"nodeId, {node_id}, is not found")


def _node(site: RequestContext, node: Node) -> Document:
    report = reports.node(site.state, node)
    free = report.capacity - report.used if report.state is NodeState.RUNNING else NOTHING
    return document(
        rack=report.rack,
        state=report.state,
        id=str(report.id),
        nodeHostName=report.id.host,
        nodeHTTPAddress=report.http_address if node.present else "",
        lastHealthUpdate=report.health_reported_ms,
        version=records.HADOOP_VERSION,
        healthReport=report.health,
        numContainers=report.container_count,
        usedMemoryMB=report.used.memory_mib,
        availMemoryMB=free.memory_mib,
        usedVirtualCores=report.used.vcores,
        availableVirtualCores=free.vcores,
        # Every container is guaranteed its room, and none queues on a node.
        numRunningOpportContainers=0,
        usedMemoryOpportGB=0,
        usedVirtualCoresOpport=0,
        numQueuedContainers=0,
        nodeLabels=[report.label] if report.label else None,
        allocationTags={},
        usedResource=records.resource(site, report.used),
        availableResource=records.resource(site, free),
        nodeAttributesInfo={},
        totalResource=records.resource(site, report.capacity),
    )


def _nodes_by_label(site: RequestContext) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {label: [] for label in (NO_LABEL, *site.state.node_overrides.labels)}
    for node in site.state.nodes.values():
        if node.state is NodeState.RUNNING:
            found.setdefault(node.label, []).append(node)
    return dict(sorted(found.items()))


def _label(site: RequestContext, label: str) -> Document:
    shared = site.state.scheduler.shared_labels
    return {"name": label or records.DEFAULT_PARTITION, "exclusivity": label not in shared}


def _partition(site: RequestContext, nodes: list[Node]) -> Document:
    capacity = sum((node.capacity for node in nodes), NOTHING)
    return {"partitionInfo": {"resourceAvailable": records.resource(site, capacity)}}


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
]
