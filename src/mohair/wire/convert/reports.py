"""Conversions of the reports on applications, attempts, containers, nodes and queues."""

from msgspec import json
from msgspec.structs import replace

from mohair.model.records import (
    ApplicationReport,
    AttemptReport,
    ContainerReport,
    NodeReport,
    NodeTraits,
    Preempted,
    QueueReport,
)
from mohair.model.resources import NOTHING, Resource
from mohair.model.utilization import Measured, Utilization
from mohair.wire import pb
from mohair.wire.convert import basics
from mohair.wire.job_calls import read_body

_INT_MAX = (1 << 31) - 1
_LONG_MAX = (1 << 63) - 1
_SECONDS = ("memory_mib_seconds", "vcore_seconds", "named_seconds")
_HIDDEN = ("progress", "container_count", "used", *_SECONDS, "preempted")
_HIDDEN_AMOUNT = {"memory": -1, "virtual_cores": -1}
_HIDDEN_USAGE = pb.ApplicationResourceUsageReportProto(
    num_used_containers=-1,
    used_resources=_HIDDEN_AMOUNT,
    reserved_resources=_HIDDEN_AMOUNT,
    needed_resources=_HIDDEN_AMOUNT,
)
_NOT_PREEMPTED = Preempted()
_UNKNOWN = Utilization()

# The fields that never vary. Hadoop's command line expects them all.
_APPLICATION_TEMPLATE = pb.ApplicationReportProto(
    log_aggregation_status="LOG_DISABLED",
    appNodeLabelExpression="<Not set>",
    app_resource_Usage={"reserved_resources": {"memory": 0, "virtual_cores": 0}},
)


def put_utilization(message: pb.ResourceUtilizationProto, value: Utilization) -> None:
    if value.memory_mib is not None:
        message.pmem = min(value.memory_mib, _INT_MAX)
    if value.virtual_mib is not None:
        message.vmem = min(value.virtual_mib, _INT_MAX)
    if value.cores is not None:
        message.cpu = value.cores
    if value.gpus is not None:
        message.gpus = value.gpus
    if value.gpu_memory_mib is not None:
        message.gpu_memory_mib = min(value.gpu_memory_mib, _INT_MAX)


def read_utilization(message: pb.ResourceUtilizationProto) -> Utilization | None:
    """Read what is given of a utilization. Hadoop gives a negative figure for one that it could not read."""
    has = message.HasField
    value = Utilization(
        memory if has("pmem") and (memory := message.pmem) >= 0 else None,
        round(cores, 3) if has("cpu") and 0 <= (cores := message.cpu) <= _INT_MAX else None,
        round(gpus, 3) if has("gpus") and 0 <= (gpus := message.gpus) <= _INT_MAX else None,
        gpu_memory if has("gpu_memory_mib") and (gpu_memory := message.gpu_memory_mib) >= 0 else None,
        virtual if has("vmem") and (virtual := message.vmem) >= 0 else None,
    )
    return None if value == _UNKNOWN else value


def _put_use(
    message: pb.ApplicationReportProto | pb.ContainerReportProto, value: ApplicationReport | ContainerReport
) -> None:
    if value.utilization:
        put_utilization(message.utilization, value.utilization)
    if value.measured:
        message.measured = json.encode(value.measured)


def _read_measured(data: bytes) -> Measured | None:
    return read_body(data, Measured) if data else None


def hidden(value: ApplicationReport) -> ApplicationReport:
    """What a caller who may not view an application is told of it by RPC."""
    return replace(
        value,
        diagnostics="N/A",
        host="N/A",
        rpc_port=-1,
        tracking_url="N/A",
        cause="" if value.has_workers else value.cause,  # With those hidden, it would pass for one that is waiting.
        progress=0.0,
        container_count=0,
        used=NOTHING,
        memory_mib_seconds=0,
        vcore_seconds=0,
        named_seconds=(),
        preempted=_NOT_PREEMPTED,
        utilization=None,
        measured=None,
        unknown=_HIDDEN,
    )


def as_read(value: ApplicationReport, tracking_url: str) -> ApplicationReport:
    """A report as `read_application` gives it, for a call that sends it whole."""
    return replace(
        value, progress=_progress(value), tracking_url=tracking_url, expires_ms=0, label="", master_label="", acls={}
    )


def _progress(value: ApplicationReport) -> float:
    return 1.0 if value.state.ended and value.attempt and not value.unknown else value.progress


def put_application(message: pb.ApplicationReportProto, value: ApplicationReport) -> None:
    message.CopyFrom(_APPLICATION_TEMPLATE)
    basics.put_application_id(message.applicationId, value.id)
    message.user, message.queue, message.name, message.applicationType = value.user, value.queue, value.name, value.type
    message.host, message.rpc_port, message.diagnostics = value.host, value.rpc_port, value.diagnostics
    message.yarn_application_state = basics.APPLICATION_STATE.number[value.state]
    message.final_application_status = basics.FINAL_STATUS.number[value.final_status]
    message.trackingUrl = message.originalTrackingUrl = value.tracking_url
    message.startTime = message.submitTime = value.submitted_ms
    message.launchTime, message.finishTime = value.launched_ms, value.finished_ms
    message.progress = _progress(value)
    message.unmanaged_application, message.priority.priority = value.unmanaged, value.priority
    if value.attempt:
        basics.put_attempt_id(message.currentApplicationAttemptId, value.attempt)
    if not value.unmanaged:
        message.amNodeLabelExpression = value.master_label or "<DEFAULT_PARTITION>"
    if value.label:
        message.appNodeLabelExpression = value.label
    if value.cause:
        message.cause = value.cause
    if value.tags:
        message.applicationTags.extend(value.tags)
    if value.unknown == _HIDDEN:
        message.app_resource_Usage.CopyFrom(_HIDDEN_USAGE)
        return
    _put_use(message, value)
    message.preempted = json.encode(value.preempted)
    usage = message.app_resource_Usage
    usage.num_used_containers = value.container_count
    usage.memory_seconds, usage.vcore_seconds = value.memory_mib_seconds, value.vcore_seconds
    basics.put_resource(usage.used_resources, value.used)
    basics.put_resource(usage.needed_resources, value.used)
    for name, amount in value.named_seconds:  # Hadoop's client adds memory and vcores from their own fields.
        usage.application_resource_usage_map.add(key=name, value=min(amount, _LONG_MAX))


def _unknown_in(message: pb.ApplicationReportProto, is_listed: bool) -> tuple[str, ...]:
    """Name the figures that a report lacks.

    Hadoop 3.5 has one usage report, with -1 containers, for all the applications that are hidden or that its scheduler
    does not have. So in a list they all have the resource-seconds of the last.
    """
    is_shared = message.app_resource_Usage.num_used_containers < 0
    if is_shared and message.diagnostics == "N/A":
        return _HIDDEN
    return (_SECONDS if is_shared and is_listed else ()) + (() if message.preempted else ("preempted",))


def read_application(message: pb.ApplicationReportProto, is_listed: bool = False) -> ApplicationReport:
    unknown, usage = _unknown_in(message, is_listed), message.app_resource_Usage
    if _SECONDS[0] in unknown:
        usage = pb.ApplicationResourceUsageReportProto()
    entries = usage.application_resource_usage_map
    named = ((each.key, each.value) for each in entries if each.value > 0 and each.key not in ("memory-mb", "vcores"))
    has_attempt = message.currentApplicationAttemptId.attemptId > 0  # Hadoop has -1 for none, and for unknown usage.
    return ApplicationReport(
        id=basics.read_application_id(message.applicationId),
        name=message.name,
        user=message.user,
        queue=message.queue,
        type=message.applicationType,
        state=basics.APPLICATION_STATE.read[message.yarn_application_state],
        final_status=basics.FINAL_STATUS.read[message.final_application_status],
        progress=message.progress,
        diagnostics=message.diagnostics,
        submitted_ms=message.startTime,
        launched_ms=message.launchTime,
        finished_ms=message.finishTime,
        attempt=basics.read_attempt_id(message.currentApplicationAttemptId) if has_attempt else None,
        host=message.host,
        rpc_port=message.rpc_port,
        tracking_url=message.trackingUrl,
        tags=tuple(message.applicationTags),
        unmanaged=message.unmanaged_application,
        priority=message.priority.priority,
        container_count=max(usage.num_used_containers, 0),
        used=basics.read_resource(usage.used_resources) if usage.used_resources.memory >= 0 else NOTHING,
        memory_mib_seconds=usage.memory_seconds,
        vcore_seconds=usage.vcore_seconds,
        named_seconds=tuple(sorted(named)),
        preempted=Preempted() if "preempted" in unknown else read_body(message.preempted, Preempted),
        unknown=unknown,
        cause=message.cause,
        utilization=read_utilization(message.utilization),
        measured=_read_measured(message.measured),
    )


def attempt(value: AttemptReport) -> pb.ApplicationAttemptReportProto:
    return pb.ApplicationAttemptReportProto(
        application_attempt_id=basics.attempt_id(value.id),
        host=value.host,
        rpc_port=value.rpc_port,
        tracking_url=value.tracking_url,
        original_tracking_url=value.tracking_url,
        diagnostics=value.diagnostics,
        yarn_application_attempt_state=basics.ATTEMPT_STATE.name[value.state],
        am_container_id=basics.container_id(value.master_container) if value.master_container else None,
        startTime=value.started_ms,
        finishTime=value.finished_ms,
    )


def read_attempt(message: pb.ApplicationAttemptReportProto) -> AttemptReport:
    has_container = message.HasField("am_container_id")
    return AttemptReport(
        id=basics.read_attempt_id(message.application_attempt_id),
        state=basics.ATTEMPT_STATE.read[message.yarn_application_attempt_state],
        started_ms=message.startTime,
        finished_ms=message.finishTime,
        master_container=basics.read_container_id(message.am_container_id) if has_container else None,
        host=message.host,
        rpc_port=message.rpc_port,
        tracking_url=message.tracking_url,
        diagnostics=message.diagnostics,
    )


def container(value: ContainerReport) -> pb.ContainerReportProto:
    message = pb.ContainerReportProto(
        container_id=basics.container_id(value.id),
        resource=basics.resource(value.size),
        node_id=basics.node_id(value.node),
        priority=pb.PriorityProto(priority=value.priority),
        creation_time=value.created_ms,
        finish_time=value.finished_ms,
        diagnostics_info=value.diagnostics,
        log_url=value.log_url,
        container_exit_status=value.exit_status,
        container_state=basics.CONTAINER_STATE.name[value.state],
        node_http_address=value.http_address,
        executionType=value.execution_type,
    )
    _put_use(message, value)
    return message


def read_container(message: pb.ContainerReportProto) -> ContainerReport:
    return ContainerReport(
        id=basics.read_container_id(message.container_id),
        node=basics.read_node_id(message.node_id),
        size=basics.read_resource(message.resource),
        execution_type=basics.EXECUTION_TYPE.read[message.executionType],
        priority=message.priority.priority,
        state=basics.CONTAINER_STATE.read[message.container_state],
        created_ms=message.creation_time,
        finished_ms=message.finish_time,
        exit_status=message.container_exit_status,
        diagnostics=message.diagnostics_info if message.HasField("diagnostics_info") else "",
        http_address=message.node_http_address,
        log_url=message.log_url,
        utilization=read_utilization(message.utilization),
        measured=_read_measured(message.measured),
    )


def traits(value: NodeTraits) -> bytes | None:
    return None if value == NodeTraits() else json.encode(value)


def read_traits(data: bytes) -> NodeTraits:
    return read_body(data, NodeTraits) if data else NodeTraits()


def node(value: NodeReport) -> pb.NodeReportProto:
    message = pb.NodeReportProto(
        nodeId=basics.node_id(value.id),
        httpAddress=value.http_address,
        rackName=value.rack,
        used=basics.resource(value.used),
        capability=basics.resource(value.capacity),
        numContainers=value.container_count,
        node_state=basics.NODE_STATE.name[value.state],
        health_report=value.health,
        node_labels=[value.label] if value.label else [],
        last_health_report_time=value.health_reported_ms,
        decommissioning_timeout=None if value.drain_timeout_s is None else min(value.drain_timeout_s, _INT_MAX),
        version=value.version or None,
        isolation=value.isolation or None,
        traits=traits(value.traits),
        silent_ms=value.silent_ms or None,
    )
    if value.utilization:
        put_utilization(message.containers_utilization, value.utilization)
    if value.machine_utilization:
        put_utilization(message.node_utilization, value.machine_utilization)
    return message


def read_node(message: pb.NodeReportProto) -> NodeReport:
    return NodeReport(
        id=basics.read_node_id(message.nodeId),
        state=basics.NODE_STATE.read[message.node_state],
        rack=message.rackName,
        capacity=basics.read_resource(message.capability),
        used=basics.read_resource(message.used),
        container_count=message.numContainers,
        http_address=message.httpAddress,
        health=message.health_report,
        label=",".join(message.node_labels),
        health_reported_ms=message.last_health_report_time,
        version=message.version,
        isolation=message.isolation,
        traits=read_traits(message.traits),
        silent_ms=message.silent_ms,
        utilization=read_utilization(message.containers_utilization),
        machine_utilization=read_utilization(message.node_utilization),
        drain_timeout_s=message.decommissioning_timeout if message.HasField("decommissioning_timeout") else None,
    )


def queue(value: QueueReport) -> pb.QueueInfoProto:
    """Convert a queue, without its children."""
    return pb.QueueInfoProto(
        queueName=value.name,
        queuePath=value.path,
        capacity=value.capacity,
        maximumCapacity=value.maximum_capacity,
        currentCapacity=value.used_capacity,
        state="Q_RUNNING" if value.running else "Q_STOPPED",
        accessibleNodeLabels=value.labels,
        preemptionDisabled=not value.preemptable,
        intraQueuePreemptionDisabled=not value.preempts_inside,
        weight=value.weight,
        maxParallelApps=min(_INT_MAX if value.max_running_apps is None else value.max_running_apps, _INT_MAX),
        schedulerType=value.scheduler,
        minResourceMemory=value.guarantee.memory_mib,
        minResourceVCore=value.guarantee.vcores,
        maxResourceMemory=value.maximum.memory_mib,
        maxResourceVCore=value.maximum.vcores,
        guarantee=basics.resource(value.guarantee),
        maximum=basics.resource(value.maximum),
        used=basics.resource(value.used),
        pending=basics.resource(value.pending),
        application_count=value.applications,
    )


def read_queue(message: pb.QueueInfoProto) -> QueueReport:
    # Hadoop gives its figures in the statistics. Mohair has fields of its own.
    figures = pb.QueueStatisticsProto() if message.HasField("used") else message.queueStatistics
    fair_maximum = Resource(message.maxResourceMemory, message.maxResourceVCore)
    has_figures = message.HasField("used") or message.HasField("queueStatistics")
    given = dict.fromkeys(("used", "pending", "applications"), has_figures)
    given["guarantee"] = message.HasField("guarantee")
    given["maximum"] = message.HasField("maximum") or fair_maximum != NOTHING
    return QueueReport(
        name=message.queueName,
        path=message.queuePath or message.queueName,
        capacity=message.capacity,
        maximum_capacity=message.maximumCapacity,
        used_capacity=message.currentCapacity,
        running=message.state == pb.QueueStateProto.Value("Q_RUNNING"),
        guarantee=basics.read_resource(message.guarantee),
        maximum=basics.read_resource(message.maximum) if message.HasField("maximum") else fair_maximum,
        used=basics.read_resource(message.used) + Resource(figures.allocatedMemoryMB, figures.allocatedVCores),
        pending=basics.read_resource(message.pending) + Resource(figures.pendingMemoryMB, figures.pendingVCores),
        applications=message.application_count + figures.numAppsRunning + figures.numAppsPending,
        scheduler=message.schedulerType,
        labels=tuple(message.accessibleNodeLabels),
        preemptable=not message.preemptionDisabled,
        preempts_inside=message.HasField("intraQueuePreemptionDisabled") and not message.intraQueuePreemptionDisabled,
        weight=message.weight,
        max_running_apps=message.maxParallelApps if message.maxParallelApps < _INT_MAX else None,
        children=tuple(map(read_queue, message.childQueues)),
        unknown=tuple(name for name, is_given in given.items() if not is_given),
    )
