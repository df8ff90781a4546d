"""Reads the manager's state into the records that clients see."""

from mohair.manager.state import Application, Attempt, Grant, Node, State
from mohair.model.records import (
    ApplicationReport,
    AttemptReport,
    AttemptState,
    Container,
    ContainerReport,
    ContainerState,
    ContainerStatus,
    NodeReport,
)
from mohair.model.resources import NOTHING

DEFAULT_RACK = "/default-rack"

_WAITING_FOR_MASTER = "Waiting for room for its master: the cluster, or the share of it for masters, is full."


def application(app: Application, now_ms: int) -> ApplicationReport:
    attempt = app.attempts[-1] if app.attempts else None
    memory_mib_ms, vcore_ms = app.memory_mib_ms, app.vcore_ms
    for grant in app.grants.values():
        memory_mib_ms += grant.placement.size.memory_mib * (now_ms - grant.created_ms)
        vcore_ms += grant.placement.size.vcores * (now_ms - grant.created_ms)
    waiting = attempt and attempt.state is AttemptState.SCHEDULED
    return ApplicationReport(
        id=app.id,
        name=app.submission.name,
        user=app.user,
        queue=app.claimant.queue if app.claimant else app.submission.queue,
        type=app.submission.type,
        state=app.state,
        final_status=app.final_status,
        progress=attempt.progress if attempt else 0.0,
        diagnostics=_WAITING_FOR_MASTER if waiting else app.diagnostics,
        submitted_ms=app.submitted_ms,
        launched_ms=app.launched_ms,
        finished_ms=app.finished_ms,
        attempt=attempt.id if attempt else None,
        host=attempt.host if attempt else "N/A",
        rpc_port=attempt.rpc_port if attempt else -1,
        tracking_url=attempt.tracking_url if attempt else "N/A",
        tags=app.submission.tags,
        unmanaged=app.unmanaged,
        container_count=len(app.grants),
        used=app.claimant.used if app.claimant else NOTHING,
        memory_mib_seconds=memory_mib_ms // 1000,
        vcore_seconds=vcore_ms // 1000,
    )


def attempts(app: Application) -> tuple[AttemptReport, ...]:
    return tuple(map(_attempt, app.attempts))


def _attempt(attempt: Attempt) -> AttemptReport:
    return AttemptReport(
        id=attempt.id,
        state=attempt.state,
        started_ms=attempt.started_ms,
        finished_ms=attempt.finished_ms,
        master_container=attempt.master_container,
        host=attempt.host,
        rpc_port=attempt.rpc_port,
        tracking_url=attempt.tracking_url,
        diagnostics=attempt.diagnostics,
    )


def container(state: State, grant: Grant) -> Container:
    placement = grant.placement
    address = _http_address(state.nodes[placement.host.id])
    return Container(grant.id, placement.host.id, placement.size, placement.key, grant.version, address)


def container_report(state: State, grant: Grant, end: ContainerStatus | None = None) -> ContainerReport:
    placement = grant.placement
    address = f"http://{_http_address(state.nodes[placement.host.id])}"
    return ContainerReport(
        id=grant.id,
        node=placement.host.id,
        size=placement.size,
        priority=placement.key.priority,
        state=ContainerState.COMPLETE if end else ContainerState.RUNNING,
        created_ms=grant.created_ms,
        finished_ms=state.now_ms if end else 0,
        exit_status=end.exit_status if end else 0,
        diagnostics=end.diagnostics if end else "",
        http_address=address,
        log_url=f"{address}/node/containerlogs/{grant.id}/{placement.claimant.user}",
    )


def node(state: State, node: Node) -> NodeReport:
    host = state.scheduler.hosts.by_id.get(node.id)
    return NodeReport(
        id=node.id,
        state=node.state,
        rack=DEFAULT_RACK,
        capacity=node.capacity,
        used=host.capacity - host.free if host else NOTHING,
        container_count=len(node.grants),
        http_address=_http_address(node),
        health=node.health,
        health_reported_ms=node.seen_ms,
    )


def _http_address(node: Node) -> str:
    return f"{node.id.host}:{node.http_port}"
