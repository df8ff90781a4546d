"""Checks the manager's totals and indexes against its live containers, in linear time. It changes nothing.

Of a hosted job it checks only what the manager keeps about it, since a failure here stops the manager, and a fault in a
controller must harm no other job.
"""

from collections.abc import Iterable, Iterator

from mohair.manager.core import applications
from mohair.manager.core.index import ApplicationIndex
from mohair.manager.core.state import (
    NEVER_MS,
    Application,
    Deadline,
    HostedJob,
    ManagedContainer,
    Node,
    State,
)
from mohair.model.batches import Batch
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.invariants import InvariantError, expect
from mohair.model.records import NodeState
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.state import Assignment, Queue
from mohair.scheduler.validate import validate as validate_scheduler
from mohair.scheduler.views import Load, total

_MOST_CONTAINERS = 20_000  # An application with more would hold up the manager. Its nodes check its containers.


def validate(state: State) -> None:
    """Raise `InvariantError`, with what differs, at the first invariant that does not hold."""
    expect("the scheduler", "unknown nodes", state.scheduler.tree.nodes.keys() - state.nodes.keys(), set())
    for node in state.nodes.values():
        _validate_node(state, node)
    for app in state.applications.values():
        _validate_app(state, app)
    retired = {app.id for app in state.applications.values() if app.retired}
    expect("the manager", "recently ended applications", set(state.recently_ended), retired)
    expect("the manager", "jobs still to step", {app.id for app in state.woken_jobs}, set())
    expect("the manager", "containers still on offer", state.offered, {})
    validate_scheduler(state.scheduler)


def is_small(state: State, budget: int) -> bool:
    """Whether the state has at most `budget` nodes, queues, applications, asks and containers."""
    tree, unfinished = state.scheduler.tree, len(state.applications) - len(state.recently_ended)
    size = len(state.nodes) + len(tree.queues) * len(tree.partitions) + unfinished
    if size <= budget:
        apps = state.applications.values()
        size += sum(len(app.containers) + len(app.scheduler_app.all_asks()) for app in apps if app.scheduler_app)
    return size <= budget


def validate_in_parts(state: State, index: ApplicationIndex, budget: int) -> Iterator[None]:
    """Check every queue, node and application, stopping after each `budget` of them and their containers.

    The state may change at each stop. A queue's totals are compared with the index, which has added up its
    applications by itself. The scheduler's rankings and caches are not checked.
    """
    spent = 0
    for key in [*state.scheduler.tree.queues, *state.nodes, *state.applications]:
        if isinstance(key, str):
            if queue := state.scheduler.tree.queues.get(key):
                spent += 1 + len(queue.by_user)
                _validate_queue(state, index, queue)
        elif isinstance(key, ApplicationId):
            if (app := state.applications.get(key)) and len(app.containers) <= _MOST_CONTAINERS:
                spent += 1 + len(app.containers)
                _validate_app(state, app)
        elif isinstance(key, NodeId):
            spent += 1 + len(state.nodes[key].containers)
            _validate_node(state, state.nodes[key])
        if spent >= budget:
            spent = 0
            yield


def _validate_queue(state: State, index: ApplicationIndex, queue: Queue) -> None:
    """A fault of the index's own must not stop the manager, so it counts afresh before a difference is believed."""
    try:
        _compare_queue(state, index, queue)
    except InvariantError:
        index.reset()
        _compare_queue(state, index, queue)


def _compare_queue(state: State, index: ApplicationIndex, queue: Queue) -> None:
    counted, charges_reservations = index.queue(queue.spec.path), state.scheduler.policy.charges_reservations

    def compare(whose: str, used: Resource, pending_mib: int, load: Load) -> None:
        expect(whose, "use", used, load.used + load.reserved if charges_reservations else load.used)
        expect(whose, "pending MiB", pending_mib, load.active_pending.memory_mib)

    name, whole = f"the queue {queue.spec.path}", total(counted.loads.values())
    expect(name, "applications", queue.applications, whole.active_apps + whole.inactive_apps)
    for label, part in queue.partitions.items():
        load = counted.loads.get(label) or Load()
        compare(name, part.used, part.pending_mib, load)
        expect(name, "masters", part.masters, load.masters)
        for user in part.users.values():
            load = counted.users.get(user.name, {}).get(label) or Load()
            compare(f"the user {user.name} of {name}", user.used, user.pending_mib, load)


def _validate_node(state: State, node: Node) -> None:
    containers, scheduled = node.containers.values(), state.scheduler.tree.nodes.get(node.id)
    draining = node.state is NodeState.DECOMMISSIONING
    if not draining:
        expect(node.id, "being schedulable", bool(scheduled), node.state in (NodeState.NEW, NodeState.RUNNING))
    for container in containers:
        app = state.applications.get(container.id.application)
        expect(container.id, "being in its application", bool(app and container.id in app.containers), True)
    expect(node.id, "batches for ended containers", node.to_start.keys() - node.containers, set())
    assignments = {*scheduled.assignments, *scheduled.opportunistic} if scheduled else set()
    expect(node.id, "containers", {each.assignment for each in containers}, assignments, _name)
    if scheduled:
        expect(node.id, "free room", scheduled.free, NOTHING if draining else node.capacity - _total(containers))
        expect(node.id, "label", scheduled.node_label, node.label)


def _validate_app(state: State, app: Application) -> None:
    for container in app.containers.values():
        on_node = state.nodes[container.assignment.node.id].containers.get(container.id)
        expect(container.id, "being on its node", on_node is container, True)
    if app.scheduler_app:
        expect(app.id, "used resources", app.scheduler_app.used, _total(app.containers.values()))
        if master := app.scheduler_app.master:
            expect(app.id, "master being live", master in (c.assignment for c in app.containers.values()), True)
    expect(app.id, "ended containers that are still to fetch", app.newly_allocated.keys() - app.containers, set())
    if state.settings.grant_expiry_ms < NEVER_MS and applications.unstarted(app):
        has_timer = (Deadline.CONTAINER_EXPIRY, app.id) in state.timers
        expect(app.id, "having a timer for its unstarted containers", has_timer, True)
    expect(app.id, "live earlier attempts", {each.id for each in app.attempts[:-1] if not each.state.ended}, set())
    if app.retired:
        expect(app.id, "having ended with its last attempt", app.state.ended, True)
        expect(app.id, "containers after its end", set(app.containers), set())
    if app.job:
        _validate_job(state, app, app.job)


def _validate_job(state: State, app: Application, job: HostedJob) -> None:
    """Check that no container, batch or command of a hosted job has been lost track of."""
    expect(app.id, "having a controller", bool(job.controller), not app.state.ended)
    expect(app.id, "having a summary", bool(job.summary), app.state.ended)
    expect(app.id, "updates that were not passed on", job.updates, [])
    expect(app.id, "unsent batches of ended containers", job.unsent.keys() - app.containers, set())
    if not job.controller or not app.attempts:
        return
    expect(app.id, "a change with no save under way", job.is_dirty and not job.saving, False)
    expect(app.id, "commands that wait for no save", bool(job.commands) and not job.is_dirty, False)
    waiting = [*job.commands, *(command for save in job.saving for command in save.commands)]
    unsaved = {command.container for command in waiting if isinstance(command, Batch)}
    for container_id in job.unsent:
        is_due = container_id in state.nodes[app.containers[container_id].assignment.node.id].to_start
        expect(container_id, "its unsent batch being on its way", is_due or container_id in unsaved, True)
    workers = job.controller.workers
    expect(app.id, "idle containers that were not offered", job.controller.idle.keys() & app.containers, set())
    for container_id in workers.keys() - app.containers:
        node = state.nodes.get(workers[container_id].batch.node)
        is_awaited = bool(
            node and any(container_id in each for each in (node.expected, node.unlisted, node.unconfirmed))
        )
        expect(container_id, "being live, or awaited from its node", is_awaited, True)


def _name(assignment: Assignment) -> str:
    return f"{assignment.size} of {assignment.app.id}"


def _total(containers: Iterable[ManagedContainer]) -> Resource:
    """The room that these containers are charged for."""
    return sum((each.assignment.size for each in containers if not each.assignment.is_opportunistic), NOTHING)
