"""Builds the records of applications, containers and nodes that are saved, and that clients see."""

from msgspec.structs import replace

from mohair.controller.engine import JobController
from mohair.manager.core import refusals
from mohair.manager.core.state import Application, Attempt, HostedJob, ManagedContainer, Node, State
from mohair.model.filters import Explanation
from mohair.model.jobs import UNLIMITED
from mohair.model.pending import PendingReason
from mohair.model.records import (
    ApplicationReport,
    ApplicationState,
    AttemptReport,
    Container,
    ContainerReport,
    ContainerState,
    ContainerStatus,
    NodeQueueStatus,
    NodeReport,
    NodeState,
)
from mohair.model.resources import NOTHING, Resource
from mohair.model.saved import SavedSchedulingState
from mohair.model.tracking import GANG_TAG
from mohair.model.units import count_of, format_ms
from mohair.model.utilization import Measured, Utilization, summed, total_of
from mohair.scheduler.state import SchedulerApp

_UNUSABLE_STATES = {
    NodeState.UNHEALTHY: "unhealthy",
    NodeState.LOST: "lost",
    NodeState.DECOMMISSIONING: "draining",
    NodeState.DECOMMISSIONED: "decommissioned",
}
_MAX_NODES_NAMED = 3


def application(app: Application, now_ms: int) -> ApplicationReport:
    attempt = app.attempts[-1] if app.attempts else None
    scheduled, spent = app.scheduler_app, _spent_ms(app, now_ms)
    spent = spent if spent == NOTHING else in_seconds(spent)
    return ApplicationReport(
        id=app.id,
        name=app.submission.name,
        user=app.user,
        queue=scheduled.queue_name if scheduled else app.submission.queue,
        type=app.submission.type,
        state=app.state,
        final_status=app.final_status,
        progress=attempt.progress if attempt else 0.0,
        diagnostics=app.diagnostics,
        submitted_ms=app.submitted_ms,
        launched_ms=app.launched_ms,
        finished_ms=app.finished_ms,
        expires_ms=app.expires_ms,
        attempt=attempt.id if attempt else None,
        host=attempt.host if attempt else "N/A",
        rpc_port=attempt.rpc_port if attempt else -1,
        tracking_url=attempt.tracking_url if attempt else "N/A",
        tags=app.submission.tags,
        unmanaged=app.unmanaged,
        priority=scheduled.priority if scheduled else 0,
        container_count=len(app.containers),
        used=scheduled.used if scheduled and app.containers else NOTHING,
        memory_mib_seconds=spent.memory_mib,
        vcore_seconds=spent.vcores,
        named_seconds=spent.named,
        label=scheduled.label if scheduled else app.submission.label,
        master_label=scheduled.master_label if scheduled else app.submission.master_label,
        preempted=app.preempted,
        acls=app.submission.acls,
        measured=measured(app),
    )


def measured(app: Application) -> Measured | None:
    return total_of(app.measurements.totals.values()) if app.measurements else None


def utilization(app: Application) -> Utilization | None:
    return summed([each.utilization for each in app.containers.values() if each.utilization])


def _spent_ms(app: Application, now_ms: int) -> Resource:
    """Size times milliseconds, over all the containers that it has had."""
    held_ms: dict[Resource, int] = {}  # By size, since thousands of containers have only a few.
    for each in app.containers.values():
        size = each.assignment.size
        held_ms[size] = held_ms.get(size, 0) + now_ms - each.created_ms
    spent_ms = app.spent_ms
    if app.resize_ms is not NOTHING or app.unadopted_ms:
        spent_ms = sum(app.unadopted_ms.values(), spent_ms + app.resize_ms)
    for size, ms in held_ms.items():
        spent_ms += size * ms
    return spent_ms


def in_seconds(spent_ms: Resource) -> Resource:
    return spent_ms.combine(NOTHING, lambda amount, _: amount // 1000)


def explained(
    state: State, app: Application, now_ms: int, explanation: Explanation = Explanation.WORDS
) -> ApplicationReport:
    """An application's report, whose diagnostics say why it waits. That is worked out only when someone asks."""
    report = _with_wait(state, app, now_ms, explanation)
    if app.refusals and not app.state.ended and (refused := refusals.explain(app, now_ms)):
        return replace(report, cause=PendingReason.REFUSED, diagnostics=f"{refused} {report.diagnostics}".strip())
    return report


def explained_in_list(
    state: State, app: Application, report: ApplicationReport, now_ms: int, explanation: Explanation
) -> ApplicationReport:
    """Add to a report why it waits. On a large cluster, applications that are alike share one explanation."""

    def explain() -> ApplicationReport:
        return explained(state, app, now_ms, explanation)

    if not (kind := _kind_of_wait(state, app)):
        return explain()
    other = state.scheduler.recent.get((explanation, kind), explain)
    if other.diagnostics and str(app.id) in other.diagnostics:  # It is the one that the others wait for.
        return explain()
    return replace(report, cause=other.cause, diagnostics=other.diagnostics)


def _kind_of_wait(state: State, app: Application) -> tuple[object, ...]:
    """All that explains the wait of an application that holds nothing and has one ask. It is empty for any other."""
    scheduled = app.scheduler_app
    if not scheduled or app.containers or app.refusals or app.diagnostics or (app.job and app.job.refusal):
        return ()
    if len(scheduled.asks) != 1 or scheduled.opportunistic_asks or scheduled.first_gang:
        return ()
    (ask,) = scheduled.asks.values()
    if ask.reservations or ask.key.gang or ask.preferred:
        return ()
    gates = scheduled.running, scheduled.admitted, state.recovering
    return ask.app_partition.user, state.scheduler.recent.kind_of(ask), ask.count, scheduled.timeout_ms, gates


def _with_wait(state: State, app: Application, now_ms: int, explanation: Explanation) -> ApplicationReport:
    report = application(app, now_ms)
    if app.measurements and app.containers:
        report = replace(report, utilization=utilization(app))
    if explanation is Explanation.PHASE and (app.state is not ApplicationState.RUNNING or report.has_workers):
        return report
    if app.job and (wait := _why_job_waits(state, app, app.job, now_ms)):
        return replace(report, cause=wait[0], diagnostics=wait[1])
    if app.state.ended or not app.scheduler_app or not _is_waiting(state, app.scheduler_app):
        return report
    if state.recovering:
        return replace(report, diagnostics=_why_recovering(state), cause=PendingReason.RECOVERY)
    if not state.scheduler.tree.nodes:
        why = f"Waiting for a node: there are no usable nodes.{_unusable_nodes(state, now_ms)} It starts when there is."
        return replace(report, diagnostics=why, cause=PendingReason.NO_NODE)
    if (cause := state.scheduler.cause(app.scheduler_app) or "") and explanation is not Explanation.WORDS:
        return replace(report, cause=cause)
    why = f"{state.scheduler.explain(app.scheduler_app)}{_unusable_nodes(state, now_ms, app.scheduler_app)}".strip()
    return replace(report, diagnostics=why, cause=cause)


def _why_job_waits(state: State, app: Application, job: HostedJob, now_ms: int) -> tuple[PendingReason, str] | None:
    """What a hosted job waits for that the scheduler does not know of: its kind, and the words for it."""
    if not job.controller or not app.scheduler_app:
        return None
    if job.refusal:
        why = f"Waiting for a cluster that can take it again. {job.refusal}{_unusable_nodes(state, now_ms)}"
        return PendingReason.NO_NODE, why
    if app.scheduler_app.asks:
        return None
    may_wait = state.quiet_nodes or len(app.containers) < len(job.controller.workers)
    if may_wait and (why := _why_silent(state, job.controller, now_ms)):
        return PendingReason.SILENT_NODE, why
    if app.claimed and (unseen := sum(each not in app.containers for each in job.controller.workers)):
        what = f"word of {count_of(unseen, 'container')} that it had before the manager restarted"
        return PendingReason.RECOVERY, f"Waiting for {what}.{_unusable_nodes(state, now_ms)}"
    return (job.controller.cause, why) if (why := job.controller.explain(now_ms - app.slept_ms)) else None


def _why_silent(state: State, controller: JobController, now_ms: int) -> str:
    """Say which silent node a job waits to hear from, and what follows if it does not. Empty if there is none."""
    for worker in controller.workers.values():
        node = state.nodes.get(worker.batch.node)
        if not node or (node.id not in state.quiet_nodes and not node.has_expired and not node.has_left):
            continue
        silence = format_ms((now_ms - node.heard_ms) // 1000 * 1000)
        why = f"Waiting for the node {node.id}, which has a container of it, and has been silent for {silence}."
        if worker.expiry_ms == UNLIMITED:
            return f"{why} {lost_node_advice(node)}"
        return f"{why} The container is given up at {format_ms(worker.expiry_ms or state.settings.node_expiry_ms)}."
    return ""


def lost_node_advice(node: Node) -> str:
    return (
        "The result counts when the node is heard from. If it has gone for good, "
        f"kill the job, or have an operator run `mohair drain --now {node.id.host}`."
    )


def _is_waiting(state: State, scheduler_app: SchedulerApp) -> bool:
    is_asking = bool(scheduler_app.asks or scheduler_app.opportunistic_asks)
    return is_asking or not scheduler_app.admitted or state.scheduler.is_growing(scheduler_app)


def _why_recovering(state: State) -> str:
    whom = "nodes" if state.awaited_nodes else "masters"
    return (
        f"Waiting for the manager, which has restarted and gives its {whom} up to "
        f"{format_ms(state.settings.recovery_wait_ms)} to come back. Waiting applications keep their places."
    )


def _unusable_nodes(state: State, now_ms: int, asking: SchedulerApp | None = None) -> str:
    """Sentences, each after a space, that name the first few nodes which get no work and that `asking` could use."""
    if len(state.nodes) == len(state.scheduler.tree.nodes) and not (
        state.node_overrides.drains
        or state.quiet_nodes
        or state.full_nodes
        or state.unreached_nodes
        or state.awaited_nodes
    ):
        return ""
    recent = state.scheduler.recent
    kinds = tuple(map(recent.kind_of, asking.asks.values())) if asking else None
    return recent.get(("unusable nodes", kinds), lambda: _name_unusable(state, now_ms, asking))


def _name_unusable(state: State, now_ms: int, asking: SchedulerApp | None) -> str:
    unusable = [
        (each.id, why)
        for each in state.nodes.values()
        if (why := _why_unusable(state, each, now_ms))
        and (not asking or state.scheduler.could_use(asking, node(state, each)))
    ]
    named = "".join(f" The node {node} {why}." for node, why in unusable[:_MAX_NODES_NAMED])
    more = len(unusable) - _MAX_NODES_NAMED
    return f"{named} {more} more cannot be used." if more > 0 else named


def _why_unusable(state: State, node: Node, now_ms: int) -> str:
    if node.state is NodeState.NEW:
        return "has not come back since the manager restarted"
    if node.id in state.quiet_nodes:
        silence = format_ms((now_ms - node.seen_ms) // 1000 * 1000)
        return f"has not been heard from for {silence}, and gets no work until it is"
    if not (word := _UNUSABLE_STATES.get(shown_state(state, node))):
        return "has just joined, and its address is being checked" if node.id in state.unreached_nodes else ""
    return f"is {word} ({cause})" if (cause := _health(state, node)) else f"is {word}"


def shown_state(state: State, node: Node) -> NodeState:
    """The state in a node's report. Hadoop has none for a node that is full or unreached, and keeps its containers."""
    if node.has_expired:
        return NodeState.LOST
    is_closed = node.id in state.full_nodes or state.unreached_nodes.get(node.id)
    return NodeState.UNHEALTHY if is_closed and node.state is NodeState.RUNNING else node.state


def _health(state: State, node: Node) -> str:
    """Why a node is out of use, or else what its last health check said."""
    if node.state is NodeState.LOST or node.has_expired:
        return f"silent for over {format_ms(state.settings.node_expiry_ms)}"
    if not node.drain or node.state not in (NodeState.DECOMMISSIONING, NodeState.DECOMMISSIONED):
        return "; ".join(filter(None, (state.unreached_nodes.get(node.id), node.health)))
    timeout_ms = node.drain.timeout_ms if node.present else None
    left_ms = max(node.drain.began_ms + timeout_ms - state.now_ms, 0) if timeout_ms else 0
    limit = f"at most {format_ms(left_ms // 1000 * 1000)} left" if timeout_ms else ""
    return "; ".join(filter(None, (node.drain.reason, limit, node.health if node.present else "")))


def scheduling_state(app: Application) -> SavedSchedulingState:
    """What the next manager needs besides the application's report."""
    assert app.scheduler_app
    return SavedSchedulingState(
        queue_path=app.scheduler_app.queue.spec.path,
        admitted=app.scheduler_app.admitted,
        master_size=app.scheduler_app.master_size,
        worker_headroom=app.scheduler_app.worker_headroom,
        working_ms=app.working_ms,
        failures=tuple(attempt.id.number for attempt in app.attempts if attempt.counts_as_failure),
        spent_ms=app.spent_ms,
        resize_ms=app.resize_ms,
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
        master_node=attempt.master_node,
        master_http_address=attempt.master_http_address,
        host=attempt.host,
        rpc_port=attempt.rpc_port,
        tracking_url=attempt.tracking_url,
        diagnostics=attempt.diagnostics,
    )


_RUNNING, _COMPLETE = ContainerState.RUNNING, ContainerState.COMPLETE  # Looking a member up on its class is slow.


def container(state: State, managed: ManagedContainer) -> Container:
    """A container as its master is given it, but with no token."""
    assignment = managed.assignment
    node, ask = state.nodes[assignment.node.id], assignment.ask
    tags: tuple[str, ...] = ()
    if ask.rule:
        tags = ask.rule.tags
    elif assignment.gang:
        tags = (f"{GANG_TAG}{state.started_ms}.{next(iter(assignment.gang)).serial}",)
    return Container(managed.id, node.id, assignment.size, ask.key, managed.version, node.http_address, None, tags)


def container_report(state: State, managed: ManagedContainer, end: ContainerStatus | None = None) -> ContainerReport:
    """A container's report, with no link to its logs, since that depends on where they are when it is read."""
    assignment = managed.assignment
    node, key = state.nodes[assignment.node.id], assignment.ask.key
    return ContainerReport(
        id=managed.id,
        node=node.id,
        size=assignment.size,
        priority=key.priority,
        state=_COMPLETE if end else _RUNNING,
        created_ms=managed.created_ms,
        finished_ms=state.now_ms if end else 0,
        exit_status=end.exit_status if end else 0,
        diagnostics=end.diagnostics if end else "",
        http_address=f"http://{node.http_address}",
        execution_type=key.execution_type,
        utilization=None if end else managed.utilization,
        measured=managed.measured,
        allocation_id=key.allocation_id,
    )


def node(state: State, node: Node) -> NodeReport:
    scheduled = state.scheduler.tree.nodes.get(node.id)
    timeout_ms = node.drain.timeout_ms if node.drain and node.present else None
    return NodeReport(
        id=node.id,
        state=shown_state(state, node),
        rack=node.rack,
        label=node.label,
        capacity=node.capacity,
        used=scheduled.capacity - scheduled.free if scheduled else NOTHING,
        container_count=len(node.containers) - (len(scheduled.opportunistic) if scheduled else 0),
        opportunistic=node.queue if scheduled and node.queue else NodeQueueStatus(),
        http_address=node.http_address,
        health=_health(state, node),
        version=node.version,
        isolation=node.isolation,
        traits=node.traits,
        silent_ms=state.now_ms - node.seen_ms if node.id in state.quiet_nodes else 0,
        drain_timeout_s=None if timeout_ms is None else timeout_ms // 1000,
        health_reported_ms=node.seen_ms,
        utilization=node.utilization,
        machine_utilization=node.machine_utilization,
    )
