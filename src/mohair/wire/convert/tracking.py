"""Conversions of what passes between a node and the manager: registrations, heartbeats and keys."""

from typing import Final

from msgspec import json

from mohair.model.batches import BatchReport
from mohair.model.records import MasterKey, NodeQueueStatus
from mohair.model.tracking import (
    DEFAULT_RACK,
    Heartbeat,
    HeartbeatResponse,
    JobStarts,
    NodeKeys,
    NodeRegistration,
    Refusal,
)
from mohair.model.utilization import Measurement
from mohair.wire import errors, pb
from mohair.wire.convert import basics, containers, reports
from mohair.wire.job_calls import read_body

_QUEUE: Final = "opportunistic_containers_status"


def registration(value: NodeRegistration) -> pb.RegisterNodeManagerRequestProto:
    message = pb.RegisterNodeManagerRequestProto(
        node_id=basics.node_id(value.node),
        http_port=value.http_port,
        resource=basics.resource(value.capacity),
        runningApplications=map(basics.application_id, value.applications),
        nodeLabels=pb.NodeLabelsProto(nodeLabels=[{"name": value.label}]) if value.label else None,
        rack=value.rack,
        nm_version=value.version or None,
        isolation=value.isolation or None,
        incarnation=value.incarnation or None,
        batch_reports=json.encode(value.reports) if value.reports else None,
        traits=reports.traits(value.traits),
        is_frozen=value.is_frozen or None,
        measurements=json.encode(value.measurements) if value.measurements else None,
    )
    running = {container.id: container for container in value.running}
    for status in value.statuses:
        containers.put_listed(message.container_statuses.add(), status, running.get(status.id))
    return message


def read_registration(message: pb.RegisterNodeManagerRequestProto) -> NodeRegistration:
    return NodeRegistration(
        basics.read_node_id(message.node_id),
        message.http_port,
        basics.read_resource(message.resource),
        tuple(map(containers.read_listed_status, message.container_statuses)),
        tuple(map(basics.read_application_id, message.runningApplications)),
        message.rack or DEFAULT_RACK,
        next((label.name for label in message.nodeLabels.nodeLabels), ""),
        containers.read_listed_running(message.container_statuses),
        message.nm_version,
        message.isolation,
        message.incarnation,
        _read_reports(message.batch_reports),
        reports.read_traits(message.traits),
        message.is_frozen,
        _read_measurements(message.measurements),
    )


def _read_reports(data: bytes) -> tuple[BatchReport, ...]:
    return read_body(data, tuple[BatchReport, ...]) if data else ()


def _read_measurements(data: bytes) -> tuple[Measurement, ...]:
    return read_body(data, tuple[Measurement, ...]) if data else ()


def registration_response(
    value: HeartbeatResponse, keys: NodeKeys, expiry_ms: int = 0
) -> pb.RegisterNodeManagerResponseProto:
    message = pb.RegisterNodeManagerResponseProto(
        nodeAction=value.action,
        rm_identifier=keys.manager_id,
        expiry_ms=expiry_ms or None,
        diagnostics_message=value.reason or None,
    )
    put_key(message.container_token_master_key, keys.container_key)
    put_key(message.nm_token_master_key, keys.node_key)
    return message


def put_key(message: pb.MasterKeyProto, value: MasterKey) -> None:
    message.key_id, message.bytes = value.id, value.secret


def _read_key(message: pb.MasterKeyProto) -> MasterKey:
    return MasterKey(message.key_id, message.bytes)


def read_registration_response(message: pb.RegisterNodeManagerResponseProto) -> tuple[HeartbeatResponse, NodeKeys]:
    container_key, node_key = _read_key(message.container_token_master_key), _read_key(message.nm_token_master_key)
    value = HeartbeatResponse(action=basics.NODE_ACTION.read[message.nodeAction], reason=message.diagnostics_message)
    return value, NodeKeys(message.rm_identifier, container_key, node_key)


def heartbeat(value: Heartbeat, keys: NodeKeys | None = None) -> pb.NodeHeartbeatRequestProto:
    message = pb.NodeHeartbeatRequestProto()
    status, health = message.node_status, message.node_status.nodeHealthStatus
    basics.put_node_id(status.node_id, value.node)
    status.response_id = value.response_id
    health.is_node_healthy, health.health_report = value.healthy, errors.printable(value.health)
    health.last_health_report_time = value.health_checked_ms
    if value.full:
        health.is_full = True
    for encoded in containers.encode_statuses(value.statuses):
        status.containersStatuses.add().MergeFromString(encoded)
    for grown in value.increased:
        status.increased_containers.append(containers.container(grown))
    if value.reports:
        message.batch_reports = json.encode(value.reports)
    if value.measurements:
        message.measurements = json.encode(value.measurements)
    if value.utilization:
        reports.put_utilization(status.containers_utilization, value.utilization)
    if value.machine_utilization:
        reports.put_utilization(status.node_utilization, value.machine_utilization)
    if value.queue:
        _put_queue(status.opportunistic_containers_status, value.queue)
    if value.refusals:
        message.refusals = json.encode(value.refusals)
    if keys:  # Hadoop's node sends the secrets too, and its manager looks only at the ids.
        message.last_known_container_token_master_key.key_id = keys.container_key.id
        message.last_known_nm_token_master_key.key_id = keys.node_key.id
    return message


def read_heartbeat(message: pb.NodeHeartbeatRequestProto) -> Heartbeat:
    status = message.node_status
    health, statuses, grown = status.nodeHealthStatus, status.containersStatuses, status.increased_containers
    return Heartbeat(
        basics.read_node_id(status.node_id),
        status.response_id,
        tuple([containers.read_status(each) for each in statuses]) if statuses else (),
        health.is_node_healthy,
        health.health_report,
        tuple(map(containers.read_container, grown)) if grown else (),
        health.last_health_report_time,
        health.is_full,
        _read_reports(message.batch_reports),
        _read_measurements(message.measurements),
        reports.read_utilization(status.containers_utilization) if status.HasField("containers_utilization") else None,
        reports.read_utilization(status.node_utilization) if status.HasField("node_utilization") else None,
        queue=_read_queue(status.opportunistic_containers_status) if status.HasField(_QUEUE) else None,
        refusals=read_body(message.refusals, tuple[Refusal, ...]) if message.refusals else (),
    )


def _put_queue(message: pb.OpportunisticContainersStatusProto, value: NodeQueueStatus) -> None:
    message.opport_queue_capacity, message.running_opport_containers = value.limit, value.running
    message.queued_opport_containers = message.wait_queue_length = value.queued
    message.opport_memory_used, message.opport_cores_used = value.memory_gib, value.vcores


def _read_queue(message: pb.OpportunisticContainersStatusProto) -> NodeQueueStatus:
    counts = max(message.opport_queue_capacity, 0), message.queued_opport_containers, message.running_opport_containers
    return NodeQueueStatus(*counts, message.opport_memory_used, message.opport_cores_used)


def heartbeat_response(value: HeartbeatResponse) -> pb.NodeHeartbeatResponseProto:
    message = pb.NodeHeartbeatResponseProto()
    message.response_id, message.nextHeartBeatInterval = value.response_id, value.interval_ms
    message.nodeAction = basics.NODE_ACTION.number[value.action]
    if value.reason:
        message.diagnostics_message = value.reason
    for container in value.kill:
        basics.put_container_id(message.containers_to_cleanup.add(), container)
    if value.acknowledged:
        message.containers_to_be_removed_from_nm.extend(basics.encode_container_ids(value.acknowledged))
    for application in value.ended_applications:
        message.applications_to_cleanup.append(basics.application_id(application))
    for container, how in value.signals:
        message.containers_to_signal.add(container_id=basics.container_id(container), command=how)
    for resized in value.resized:
        message.containers_to_update.append(containers.container(resized))
    if value.jobs:
        message.job_starts = json.encode(value.jobs)
    return message


def read_rolled_keys(message: pb.NodeHeartbeatResponseProto, held: NodeKeys) -> NodeKeys:
    """The node's keys after a heartbeat response, which may carry new ones."""
    container_key, node_key = message.container_token_master_key, message.nm_token_master_key
    if not container_key.bytes and not node_key.bytes:
        return held
    return NodeKeys(
        held.manager_id,
        _read_key(container_key) if container_key.bytes else held.container_key,
        _read_key(node_key) if node_key.bytes else held.node_key,
    ).with_previous(held)


def read_heartbeat_response(message: pb.NodeHeartbeatResponseProto) -> HeartbeatResponse:
    return HeartbeatResponse(
        action=basics.NODE_ACTION.read[message.nodeAction],
        response_id=message.response_id,
        kill=tuple(map(basics.read_container_id, message.containers_to_cleanup)),
        acknowledged=tuple(map(basics.decode_container_id, message.containers_to_be_removed_from_nm)),
        ended_applications=tuple(map(basics.read_application_id, message.applications_to_cleanup)),
        signals=tuple(
            (basics.read_container_id(each.container_id), containers.SIGNAL.read[each.command])
            for each in message.containers_to_signal
        ),
        resized=tuple(map(containers.read_container, message.containers_to_update)),
        jobs=read_body(message.job_starts, JobStarts) if message.job_starts else None,
        interval_ms=message.nextHeartBeatInterval if message.nextHeartBeatInterval > 0 else 1000,
        reason=message.diagnostics_message,
    )
