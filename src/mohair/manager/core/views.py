"""Answers questions about the manager's state with frozen values, so that nothing outside the core holds its records.

Applications, containers and nodes are given as `reports` has them, and queues as the scheduler's views.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from mohair.manager.core import leases, masters, node_admin, nodes, reports
from mohair.manager.core.index import ApplicationIndex, loads_of
from mohair.manager.core.state import Node, State
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.jobs import Follower
from mohair.model.queue_names import ROOT
from mohair.model.queues import NO_LABEL, QueueSpec
from mohair.model.records import ApplicationState, AttemptState, ContainerReport, NodeReport, NodeState, QueueReport
from mohair.model.resources import NOTHING, Resource
from mohair.model.settings import SchedulerSettings
from mohair.model.utilization import Utilization
from mohair.scheduler import views
from mohair.scheduler.state import QueuePartition, SchedulerApp
from mohair.scheduler.views import AppView, Load, QueueView, SchedulerView


class LabelView(Struct, frozen=True):
    """A node label, with the running nodes that have it."""

    name: str
    nodes: tuple[NodeId, ...]
    capacity: Resource


class NodeUtilization(Struct, frozen=True, gc=False):
    """What a node has, and what its containers and its whole machine use."""

    capacity: Resource
    containers: Utilization
    machine: Utilization | None


class NodeSummary(Struct, frozen=True):
    """How many nodes are given work and what they have, the `others`, and the use of each that has containers."""

    usable: int
    capacity: Resource
    others: list[NodeId]
    utilizations: list[Utilization | None]


class ReportedUse(Struct, frozen=True, gc=False):
    """What Hadoop's report of an application adds to ours. `load` is given only if it has node reservations."""

    queue_percent: float
    cluster_percent: float
    load: Load | None


class Views:
    """Reads the state and never changes it. A question about one queue, node or application visits no other."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.index = ApplicationIndex(state)
        self.settings = state.settings
        self.started_ms = state.started_ms

    # The scheduler and its queues

    @property
    def scheduler_settings(self) -> SchedulerSettings:
        """The scheduler's settings now in force, which differ from `settings` once a queue file has been applied."""
        return self._state.scheduler.policy.settings

    def scheduler(self) -> SchedulerView:
        return views.scheduler_view(self._state.scheduler)

    @property
    def queue_paths(self) -> Collection[str]:
        return self._state.scheduler.tree.queues.keys()

    def loads(self) -> dict[str, Load]:
        """The load of the whole cluster, by label."""
        return self.index.queue(ROOT).loads

    def queue(
        self, path: str = ROOT, with_limits: bool = False, is_shown: Callable[[QueueSpec], bool] = lambda _: True
    ) -> QueueView:
        """A queue, with those beneath it that are shown."""
        return views.queue_view(self._state.scheduler, path, self.index.queue, with_limits, is_shown)

    def queue_report(self, name: str, label: str, depth: int) -> QueueReport | None:
        """The report of the queue that a client calls `name`, with `depth` generations of children."""

        def pending_of(queue: QueuePartition) -> Resource:
            load = self.index.queue(queue.spec.path).loads.get(queue.partition.label)
            return load.active_pending if load else NOTHING

        return self._state.scheduler.report(label, name, depth, pending_of)

    def applications_in(self, path: str) -> list[ApplicationId]:
        """The applications in a queue or beneath it, in the order of their submission."""
        apps: list[SchedulerApp] = []
        queues = [self._state.scheduler.tree.queues[path]]
        for queue in queues:
            apps += queue.apps
            queues += queue.children.values()
        return [app.id for app in sorted(apps, key=attrgetter("serial"))]

    # Nodes and labels

    @property
    def node_count(self) -> int:
        return len(self._state.nodes)

    def node_counts(self) -> Counter[NodeState]:
        return Counter(reports.shown_state(self._state, node) for node in self._state.nodes.values())

    def node_ids(self, states: Collection[NodeState] = ()) -> list[NodeId]:
        """The nodes in any of these states, or else all, in the order of their first joining."""
        state = self._state
        return [node.id for node in state.nodes.values() if not states or reports.shown_state(state, node) in states]

    def has_usable_node(self) -> bool:
        return any(map(self._is_usable, self._state.nodes.values()))

    def node_summary(self) -> NodeSummary:
        nodes, usable, others = self._state.nodes.values(), [], []
        for node in nodes:
            if self._is_usable(node):
                usable.append(node.capacity)
            else:
                others.append(node.id)
        capacity = sum((size * count for size, count in Counter(usable).items()), NOTHING)
        return NodeSummary(len(usable), capacity, others, [node.utilization for node in nodes if node.containers])

    def _is_usable(self, node: Node) -> bool:
        state = self._state
        return reports.shown_state(state, node) is NodeState.RUNNING and node.id not in state.quiet_nodes

    def is_in_touch(self, now_ms: int) -> bool:
        return leases.is_in_touch(self._state, now_ms)

    def has_node(self, node: NodeId) -> bool:
        return node in self._state.nodes

    def is_present(self, node_id: NodeId) -> bool:
        """Whether the node is in the cluster now, though it may be unhealthy or draining."""
        return bool((node := self._state.nodes.get(node_id)) and node.present)

    def node(self, node: NodeId) -> NodeReport:
        return reports.node(self._state, self._state.nodes[node])

    def has_commands(self, node: NodeId) -> bool:
        return nodes.has_commands(self._state, node)

    def node_utilizations(self) -> list[NodeUtilization]:
        """What is in use on each node that is present and has said so."""
        present = (node for node in self._state.nodes.values() if node.present)
        return [NodeUtilization(n.capacity, n.utilization, n.machine_utilization) for n in present if n.utilization]

    def utilizations_by_owner(self) -> dict[tuple[str, str], list[Utilization]]:
        """What is known of the use of the applications that have containers, by their users and their queues' paths."""
        found: dict[tuple[str, str], list[Utilization]] = {}
        for app in map(self._state.applications.__getitem__, self.index.listed("is_queued", False)):
            if app.containers and app.scheduler_app:
                known = found.setdefault((app.user, app.scheduler_app.queue.spec.path), [])
                known += filter(None, [reports.utilization(app)])
        return found

    def containers_on(self, node: NodeId, limit: int) -> list[ContainerReport]:
        containers = islice(self._state.nodes[node].containers.values(), limit)
        return [reports.container_report(self._state, each) for each in containers]

    def known_labels(self) -> dict[str, bool]:
        """Every label that operators, nodes or settings name, and whether it is exclusive."""
        return node_admin.known_labels(self._state)

    def is_exclusive(self, label: str) -> bool:
        return label not in self._state.scheduler.shared_labels

    def node_labels(self) -> dict[NodeId, str]:
        """The label of each present node that has one."""
        return {node.id: node.label for node in self._state.nodes.values() if node.label and node.present}

    def labels(self) -> list[LabelView]:
        """The empty label, those that operators added, and those of running nodes, by name."""
        members: dict[str, dict[NodeId, Resource]] = {label: {} for label in self._state.node_overrides.labels}
        members[NO_LABEL] = {}
        for node in self._state.nodes.values():
            if node.state is NodeState.RUNNING:
                members.setdefault(node.label, {})[node.id] = node.capacity
        return [LabelView(label, tuple(each), sum(each.values(), NOTHING)) for label, each in sorted(members.items())]

    # Applications that are in memory: the unfinished, and those that ended lately

    def application_counts(self) -> Counter[ApplicationState]:
        """How many unfinished applications are in each state."""
        counts: Counter[ApplicationState] = Counter()
        for (state, _), count in self.index.counts().items():
            counts[state] += count
        return counts

    def queued(self, limit: int) -> tuple[list[ApplicationId], int]:
        """The oldest of the applications that wait for their first container, and how many there are."""
        ids = self.index.listed("is_queued", True)
        return ids[:limit], len(ids)

    def begun(self) -> list[ApplicationId]:
        """The other unfinished applications, oldest first. Some of them may be waiting too."""
        apps = self._state.applications
        return [each for each in self.index.listed("is_queued", False) if not apps[each].state.ended]

    def has_containers(self, app_id: ApplicationId) -> bool:
        return bool((app := self._state.applications.get(app_id)) and app.containers)

    def unfinished(self) -> list[ApplicationId]:
        return [app.id for app in self._state.applications.values() if not app.state.ended]

    def recently_ended(self, limit: int) -> list[ApplicationId]:
        """The last to have ended, latest first."""
        return list(islice(reversed(self._state.recently_ended), limit))

    def in_memory(self, app_id: ApplicationId) -> bool:
        return app_id in self._state.applications

    def is_unissued(self, app_id: ApplicationId) -> bool:
        """Whether this manager is yet to give out the id."""
        return app_id.cluster_timestamp == self.started_ms and app_id.number > self._state.ids_issued

    def name_of(self, app_id: ApplicationId) -> str | None:
        return app.submission.name if (app := self._state.applications.get(app_id)) else None

    def wants_more(self, app_id: ApplicationId) -> bool:
        """Whether it has asks that are not met, or is held back by a limit."""
        app = self._state.applications.get(app_id)
        if not app or not app.scheduler_app or app.state.ended:
            return False
        return bool(app.scheduler_app.asks or app.scheduler_app.opportunistic_asks) or not app.scheduler_app.admitted

    def is_waiting(self, app_id: ApplicationId) -> bool:
        """Whether it wants more and has no worker. YARN calls it RUNNING all the same if its master has registered."""
        if not self.wants_more(app_id):
            return False
        return all(each.assignment.for_master for each in self._state.applications[app_id].containers.values())

    def present_use(self, app_id: ApplicationId) -> AppView | None:
        """What it holds and asks for, or None if it has not begun to be scheduled or has left the scheduler."""
        app = self._state.applications.get(app_id)
        if not app or not app.scheduler_app or not app.scheduler_app.partitions:
            return None
        return views.app_view(self._state.scheduler, app.scheduler_app, loads_of(self._state, app))

    def reported_use(self, app_id: ApplicationId) -> ReportedUse | None:
        """The little of `present_use` that getApplicationReport needs, for clients poll that."""
        app = self._state.applications.get(app_id)
        if not app or not (scheduled := app.scheduler_app):
            return None
        queue, cluster = self._state.scheduler.percentages(scheduled) if app.containers else (0.0, 0.0)
        reserves = scheduled.asks and any(ask.reservations for ask in scheduled.asks.values())
        return ReportedUse(queue, cluster, views.total(loads_of(self._state, app).values()) if reserves else None)

    # Hosted jobs that are in memory

    @property
    def counts_vcores(self) -> bool:
        return self._state.scheduler.tree.sizing.counts_vcores

    def sizes(self) -> tuple[Resource, int, int]:
        """The largest container, how many nodes can be given one, and the least memory among the first hundred."""
        scheduler = self._state.scheduler
        sample = islice(scheduler.tree.nodes.values(), 100)
        smallest_mib = min([node.capacity.memory_mib for node in sample], default=0)
        return scheduler.maximum(), len(scheduler.tree.nodes), smallest_mib

    def owner_of_job(self, app_id: ApplicationId) -> str | None:
        return app.user if (app := self._state.applications.get(app_id)) and app.job else None

    def follower_of(self, app_id: ApplicationId) -> Follower | None:
        """The process to which a job is attached, unless it is detached or has ended."""
        app = self._state.applications.get(app_id)
        return app.job.controller.spec.follower if app and app.job and app.job.controller else None

    def saved_events(self, app_id: ApplicationId) -> int:
        """The cursor of the last of a job's events that are durable."""
        return app.job.saved_events if (app := self._state.applications.get(app_id)) and app.job else 0

    # Attempts, as their masters' calls need them

    def is_live(self, attempt: AttemptId) -> bool:
        return self._state.live_attempt(attempt) is not None

    def awaits_registration(self, attempt: AttemptId) -> bool:
        live = self._state.live_attempt(attempt)
        return live is not None and not live[0].job and live[1].state is AttemptState.LAUNCHED

    def has_updates(self, attempt: AttemptId) -> bool:
        return masters.has_updates(self._state, attempt)

    def user_and_priority(self, attempt: AttemptId) -> tuple[str, int]:
        app = self._state.applications[attempt.application]
        return app.user, app.scheduler_app.priority if app.scheduler_app else 0

    def blacklist(self, attempt: AttemptId) -> list[str]:
        live = self._state.live_attempt(attempt)
        return sorted(live[0].scheduler_app.blacklist) if live and live[0].scheduler_app else []

    def nodes_in_use(self, attempt: AttemptId) -> set[NodeId]:
        return {each.assignment.node.id for each in self._state.applications[attempt.application].containers.values()}

    def memory_mib(self, attempt: AttemptId, containers: Iterable[ContainerId]) -> int:
        """The memory of those of these containers that it still has."""
        live = self._state.applications[attempt.application].containers
        return sum(live[each].assignment.size.memory_mib for each in containers if each in live)
