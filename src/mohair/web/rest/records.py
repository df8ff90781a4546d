"""The documents that several routes share."""

from collections.abc import Mapping

from mohair import __version__
from mohair.config.queues.values import LONG_MAX
from mohair.manager import lifetimes
from mohair.model.queues import as_amounts
from mohair.model.records import NO_NODE, ApplicationDetail, AttemptReport, ContainerReport
from mohair.model.resources import GPU, Resource
from mohair.scheduler.views import Load
from mohair.system.common import now_ms
from mohair.web.context import RequestContext
from mohair.web.rest.documents import Document, document

# Tools choose what to ask by this version, so it is the one whose routes these are.
HADOOP_VERSION = "3.5.0"
BUILD = f"{HADOOP_VERSION} from Mohair {__version__}"
DEFAULT_PARTITION = "<DEFAULT_PARTITION>"


def versions(daemon: str) -> Document:
    fields = {"Version": HADOOP_VERSION, "BuildVersion": BUILD, "VersionBuiltOn": ""}
    return {part + name: value for part in (daemon, "hadoop") for name, value in fields.items()}


def percent(fraction: float) -> float:
    return round(fraction * 100.0, 5)


def elapsed_ms(started_ms: int, finished_ms: int) -> int:
    return max((finished_ms or now_ms()) - started_ms, 0) if started_ms else 0


def entries(values: Mapping[str, object]) -> Document:
    """A map, as Hadoop writes one."""
    return document(entry=[{"key": key, "value": value} for key, value in values.items()])


def resource(context: RequestContext, value: Resource) -> Document:
    """An amount. The document is shared, and must not be changed."""
    if not (found := context.resource_documents.get(value)):
        found = context.resource_documents[value] = _resource(context, value)
    return found


def _resource(context: RequestContext, value: Resource) -> Document:
    amounts = as_amounts(value)
    rows = [
        {
            "maximumAllocation": LONG_MAX,
            "minimumAllocation": 0,
            "name": name,
            "resourceType": "COUNTABLE",
            "units": units,
            "value": amounts.get(name, 0),
        }
        for name, units in context.resource_units().items()
    ]
    return {"memory": value.memory_mib, "vCores": value.vcores, "resourceInformations": {"resourceInformation": rows}}


def usages(context: RequestContext, loads: dict[str, Load], limits: dict[str, tuple[Resource, Resource]]) -> Document:
    """Loads by label. `limits` are those on the masters of the queue and of one user, and a parent queue has none."""
    rows = []
    for label, load in loads.items():
        amounts = {"used": load.used, "reserved": load.reserved, "pending": load.pending}
        if limits:
            amounts |= {"amUsed": load.masters, "amLimit": limits[label][0], "userAmLimit": limits[label][1]}
        rows.append({"partitionName": label, **{name: resource(context, amount) for name, amount in amounts.items()}})
    return {"resourceUsagesByPartition": rows}


def lifetime(expires_ms: int) -> Document:
    text, left_s = lifetimes.expiry_text(expires_ms), lifetimes.remaining_s(expires_ms)
    return {"type": "LIFETIME", "expiryTime": text, "remainingTimeInSeconds": left_s}


def attempt(context: RequestContext, detail: ApplicationDetail, value: AttemptReport) -> Document:
    return document(
        appAttemptId=str(value.id),
        host=value.host,
        rpcPort=value.rpc_port,
        trackingUrl=context.queries.links.tracking(detail.report, value.tracking_url),
        originalTrackingUrl=value.tracking_url,
        diagnosticsInfo=value.diagnostics,
        appAttemptState=value.state,
        amContainerId=str(value.master_container) if value.master_container else None,
        startedTime=value.started_ms,
        finishedTime=value.finished_ms,
    )


def container(value: ContainerReport) -> Document:
    node = None if value.node == NO_NODE else str(value.node)
    return document(
        containerId=str(value.id),
        allocatedMB=value.size.memory_mib,
        allocatedVCores=value.size.vcores,
        allocatedGCores=value.size.get(GPU),
        assignedNodeId=node,
        priority=value.priority,
        startedTime=value.created_ms,
        finishedTime=value.finished_ms,
        elapsedTime=elapsed_ms(value.created_ms, value.finished_ms),
        diagnosticsInfo=value.diagnostics,
        logUrl=value.log_url or None,
        containerExitStatus=value.exit_status,
        containerState=value.state,
        nodeHttpAddress=value.http_address or None,
        nodeId=node,
        allocatedResources=entries(as_amounts(value.size)),
        exposedPorts="",
    )
