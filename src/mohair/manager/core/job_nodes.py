"""Gets hosted jobs' batches to their nodes exactly once, and their reports back.

A saved batch goes in the node's next heartbeat response, and again whenever the node registers; the node ignores a
repeat. A batch is known not to have begun only if it never left this manager, if its node says so, or if that has
the same incarnation as when the batch was saved and lacks its container. A node with no incarnation gets a script.
"""

from collections.abc import Iterable
from itertools import islice

from mohair.controller.effects import SignalInstance, Stop
from mohair.controller.engine import JobController
from mohair.controller.record import DRAIN
from mohair.controller.retries import Restart
from mohair.manager.core import applications, containers, failed_starts, reports
from mohair.manager.core.effects import LaunchInstance, Notify
from mohair.manager.core.events import LaunchFailed
from mohair.manager.core.lifecycles import ManagedContainerState
from mohair.manager.core.state import (
    Acknowledge,
    Application,
    Evicted,
    HostedJob,
    JobCommand,
    ManagedContainer,
    Node,
    NotStarted,
    State,
)
from mohair.model.batches import Batch, BatchReport
from mohair.model.ids import ContainerId
from mohair.model.jobs import UNLIMITED
from mohair.model.records import ContainerState, ContainerStatus
from mohair.model.tracking import BatchStart, JobStarts, RunningContainer

_MAX_STARTS = 64  # In one heartbeat response, since each may bring a large launch.
_SILENT = "its node has fallen silent"
_RELEASED = "Container released by application"
_LOST = "Container released on a *lost* node"


def carry_out(state: State, app: Application, job: HostedJob, commands: Iterable[JobCommand]) -> None:
    """Pass on commands, now that what they rest on is saved."""
    for command in commands:
        if isinstance(command, Acknowledge):
            if node := state.nodes.get(command.node):
                node.acknowledged[command.container] = None
        elif container := app.containers.get(command.container):
            node = state.nodes[command.node]
            if isinstance(command, Stop):
                _stop(state, node, container, command.grace_ms)
            elif isinstance(command, SignalInstance):
                if node.incarnation:
                    node.to_signal_instances.append((container.id, command.name))
                    state.effects.append(Notify(node.id))
            else:
                _send(state, app, job, node, container, command)


def expiry_for(state: State, controller: JobController, role: str, node: Node) -> int:
    """The `expiry_ms` of a job's new container, as `leases` has it. A node that needs a script has only its own."""
    restart, settings = controller.restart_of(role), state.settings
    if not node.incarnation:
        return 0
    if restart is Restart.NEVER:
        return UNLIMITED
    is_sooner = settings.late_after_ms and settings.late_after_ms < settings.gang_expiry_ms < settings.node_expiry_ms
    return settings.gang_expiry_ms if is_sooner and restart is Restart.RETRY and controller.spec.gang else 0


def starts(state: State, node: Node) -> JobStarts | None:
    """Take the batches, signals and stops that wait for a node's heartbeat. The shell adds the launches."""
    taken = []
    for container_id in list(islice(node.to_start, _MAX_STARTS)):
        batch, container = node.to_start.pop(container_id), node.containers[container_id]
        app = state.applications[container_id.application]
        assert app.job
        if batch.number > 1:
            taken.append(BatchStart(batch, node.incarnation))
        elif (worker := state.worker(container_id)) and worker.incarnation == node.incarnation:
            if container.state is ManagedContainerState.ALLOCATED:
                (granted,) = containers.hand_over(state, app, [container])
            else:
                granted = reports.container(state, container)
            running = RunningContainer(granted.id, granted.size, granted.key, container.created_ms, 0, granted.tags)
            taken.append(BatchStart(batch, node.incarnation, running, app.user, worker.expiry_ms))
        else:
            applications.revoke(state, container, "its node has restarted")
            continue
        if not (worker := state.worker(container_id)) or worker.batch.number == batch.number:  # Or a later one waits.
            app.job.unsent.pop(container_id, None)
    signals, stops = tuple(node.to_signal_instances), tuple(node.to_stop.items())
    node.to_signal_instances, node.to_stop = [], {}
    return JobStarts(tuple(taken), signals=signals, stops=stops) if taken or signals or stops else None


def evict_all(state: State, node: Node) -> bool:
    """Give the instances on a node whose drain is over their grace, and return whether there are any to wait for."""
    if not node.incarnation or node.id in state.quiet_nodes:
        return False
    has_any = False
    for container_id in node.containers:
        app = state.applications[container_id.application]
        if worker := state.worker(container_id):
            has_any = True
            if not (worker.eviction or worker.stopping):
                state.tell_job(app, Evicted(container_id, DRAIN))
    return has_any


def take_reports(state: State, batch_reports: Iterable[BatchReport], statuses: Iterable[ContainerStatus]) -> None:
    """Pass on a node's reports. A container that ends with an empty or an outdated one never began its batch."""
    for report in batch_reports:
        app = state.applications.get(report.container.application)
        if not app or not (worker := state.worker(report.container)):
            continue
        if (node := state.nodes.get(worker.batch.node)) and report.container in node.unconfirmed:
            continue  # It has ended as the manager said, whatever came of that.
        if report.number < worker.batch.number or not (report.ends or report.running):
            for status in statuses:
                if status.id == report.container and status.state is ContainerState.COMPLETE:
                    failed_starts.never_began(state, app, worker)
                    state.tell_job(app, NotStarted(status.id, status.diagnostics or "its container ended"))
        elif report.ends and failed_starts.may_start_elsewhere(state, app, worker, report):
            state.tell_job(app, NotStarted(report.container, report.ends[0].why))
        state.tell_job(app, report)


def registered(state: State, node: Node) -> None:
    """Send a node that has registered all that it may have missed of its jobs' commands."""
    for container in node.containers.values():
        app = state.applications[container.id.application]
        if not (job := app.job) or not job.controller or container.id in job.unsent:
            continue
        worker, batch = job.controller.workers.get(container.id), job.batches.get(container.id)
        is_unseen = container.state is ManagedContainerState.ACQUIRED
        if is_unseen and worker and worker.incarnation != node.incarnation:
            node.expected[container.id] = None  # It may have run, and been forgotten.
        elif batch and node.incarnation and (is_unseen or batch.number > 1):
            node.to_start[container.id] = batch
        if worker and worker.kill_ms:
            job.commands.append(Stop(container.id, node.id, max(worker.kill_ms + app.slept_ms - state.now_ms, 0)))
        elif worker and worker.stopping:
            job.commands.append(Stop(container.id, node.id))
        state.woken_jobs[app] = None


def fell_silent(state: State, node: Node) -> None:
    """Take back the containers that a node has not been told of, so that their instances start elsewhere.

    A gang that has begun on other nodes would lose a try for that, so its members wait for their expiry.
    """
    untold = [each for each in node.to_start if not _is_begun_gang(state.applications[each.application].job)]
    for container in [node.containers[each] for each in untold]:
        if container.state is ManagedContainerState.ALLOCATED:
            applications.revoke(state, container, _SILENT)


def _is_begun_gang(job: HostedJob | None) -> bool:
    if not job or not job.controller or not job.controller.spec.gang:
        return False
    return len(job.unsent) < sum(role.instances for role in job.controller.spec.roles.values())


def launch_failed(state: State, event: LaunchFailed) -> None:
    app = state.applications.get(event.container.application)
    container = app.containers.get(event.container) if app else None
    if not app or not container or container.state is not ManagedContainerState.ACQUIRED:
        return
    failed_starts.avoid(state, app, container.assignment.node.id)
    if event.in_doubt:
        applications.revoke(state, container, event.error)
    else:
        state.tell_job(app, NotStarted(container.id, event.error))


def expect(state: State, app: Application, job: HostedJob) -> None:
    """Have a recovered job's containers expected on their nodes, and no others adopted."""
    assert job.controller
    app.claimed = set()
    for container_id, worker in job.controller.workers.items():
        if node := state.nodes.get(worker.batch.node):
            app.claimed.add(container_id)
            job.batches[container_id] = worker.batch
            node.expected[container_id] = app.nodes_used[node.id] = None
        else:  # Its loss was saved, and what came of that was not.
            state.tell_job(app, containers.lost(container_id, _LOST))


def may_never_have_begun(state: State, node: Node, container_id: ContainerId) -> bool:
    """Whether a node that lacks an earlier manager's container would have it, had it ever been given it."""
    if not (worker := state.worker(container_id)) or worker.closed or worker.batch.number > 1:
        return False
    return bool(node.incarnation) and worker.incarnation == node.incarnation


def settle_unlisted(state: State, node: Node, container_ids: Iterable[ContainerId], is_sure: bool) -> None:
    """Tell their jobs of containers that a node's registration lacked. It `is_sure` that this was no old one."""
    for container_id in list(container_ids):
        del node.unlisted[container_id]
        if not (app := state.applications.get(container_id.application)):
            continue
        if is_sure and may_never_have_begun(state, node, container_id):
            state.tell_job(app, NotStarted(container_id, "the manager changed before its node had heard of it"))
        else:
            state.tell_job(app, containers.lost(container_id, _LOST))


def _send(
    state: State, app: Application, job: HostedJob, node: Node, container: ManagedContainer, batch: Batch
) -> None:
    is_first, worker = batch.number == 1, state.worker(container.id)
    if not worker or worker.stopping:  # That was decided while the batch was being saved.
        applications.revoke(state, container, _RELEASED)
    elif is_first and node.id in state.quiet_nodes and not batch.gang:
        applications.revoke(state, container, _SILENT)
    elif is_first and not worker.incarnation:
        del job.unsent[container.id]
        (granted,) = containers.hand_over(state, app, [container])
        state.effects.append(LaunchInstance(granted, app.user, batch))
    else:
        job.batches[container.id] = node.to_start[container.id] = batch
        state.effects.append(Notify(node.id))


def _stop(state: State, node: Node, container: ManagedContainer, grace_ms: int | None) -> None:
    """Have a node kill a container and report its end. One that the node may not have is taken back instead."""
    is_there = container.state is ManagedContainerState.RUNNING
    is_on_its_way = container.state is ManagedContainerState.ACQUIRED and node.incarnation
    if is_there or is_on_its_way:
        if grace_ms is None or not node.incarnation:
            node.to_kill[container.id] = None
        else:
            node.to_stop[container.id] = grace_ms
        state.effects.append(Notify(node.id))
    else:
        applications.revoke(state, container, _RELEASED)
