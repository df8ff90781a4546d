"""The scheduler's one way in."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from mohair.model.errors import InputError, YarnError
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.queue_names import full_path, resolve
from mohair.model.queues import NO_LABEL, Acl, Applicant, CapacitySettings, FairSettings, QueueSpec
from mohair.model.records import QueueReport
from mohair.model.requests import Ask, AskKey, Submission
from mohair.model.resources import NOTHING, Resource
from mohair.model.saved import SavedApplication
from mohair.model.settings import SchedulerSettings
from mohair.model.tracking import RunningContainer
from mohair.scheduler import feasibility, moving, recovery, reports
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.admission import Admission, check_volume, may_submit
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.allocator.search import Search
from mohair.scheduler.explain import pending_reason
from mohair.scheduler.explain.why import Why
from mohair.scheduler.policies.base import Policy
from mohair.scheduler.policies.fifo import Fifo
from mohair.scheduler.preemption import Preemption
from mohair.scheduler.resizing import Growth
from mohair.scheduler.sizing import Sizing
from mohair.scheduler.state import Assignment, PendingAsk, SchedulerApp, SchedulerNode
from mohair.scheduler.tree import Tree, ancestry_of, pruned


def _policy(settings: SchedulerSettings, tree: Tree) -> Policy:
    # Imported here so that a cluster with no queue file starts without them.
    if isinstance(settings.queues, CapacitySettings):
        from mohair.scheduler.policies.capacity.policy import Capacity

        return Capacity(settings, tree, settings.queues)
    if isinstance(settings.queues, FairSettings):
        from mohair.scheduler.policies.fair.policy import Fair

        return Fair(settings, tree, settings.queues)
    return Fifo(settings, tree)


class Scheduler:
    """Tell it the time and what changed, then call `place`, which costs nothing unless that could help someone.

    While `paused` it places nothing, so that several asks can be made to compete. `wake_ms` is when `place`
    should be called although nothing has changed. `place` adds to `grown` the containers that it has made
    larger, each with its former size.
    """

    def __init__(self, settings: SchedulerSettings) -> None:
        self.paused = False
        self.tree = Tree(Sizing(settings))
        self._accounting = Accounting(self.tree, _policy(settings, self.tree))
        self.tree.adopt(self.policy.root)
        self._admission = Admission(self._accounting)
        self._turns = Backfill(self._accounting)
        self._why = Why(self._accounting, self._admission, self._turns)
        self.preemption = Preemption(self._accounting)
        self._growth = Growth(self._accounting, self._turns)
        self.grown: list[tuple[Assignment, Resource]] = []
        self._labels: Mapping[str, bool] = {}
        self.shared_labels = sorted(settings.shared_labels)

    @property
    def policy(self) -> Policy:
        return self._accounting.policy

    @property
    def settings(self) -> SchedulerSettings:
        return self._accounting.policy.settings

    @property
    def wake_ms(self) -> int | None:
        return self._accounting.wake_ms

    def set_time(self, now_ms: int) -> None:
        self._accounting.now_ms = now_ms
        if (wake_ms := self._accounting.wake_ms) is not None and now_ms >= wake_ms:
            self._accounting.wake_ms = None
            self._accounting.unsettle()

    def shift_time(self, by_ms: int) -> None:
        """Move every time that the scheduler keeps, after a jump of the clock that is not to count as waiting."""
        self._accounting.shift_time(by_ms)
        self.preemption.shift_time(by_ms)
        self.policy.shift_time(by_ms)

    def vet(self, settings: SchedulerSettings) -> Policy:
        """Raises `InputError` if a new queue file cannot be taken now. Changes nothing."""
        policy = _policy(settings, self.tree)
        if policy.name != self.policy.name and self.tree.root.applications:
            raise InputError(
                f"this is a file for the {policy.name}, and the scheduler can be changed "
                "only while no application is unfinished"
            )
        for queue in self.tree.queues.values():
            if queue.spec.dynamic and queue.spec.leaf and queue.applications:
                policy.regrow(queue.spec.path)
        self.tree.check(policy.root)
        return policy

    def reconfigure(self, settings: SchedulerSettings) -> None:
        policy = self.vet(settings)
        hosts = list(self.tree.nodes.values()) if not self.tree.root.applications else []
        self._accounting.policy = policy
        self.tree.use_sizing(Sizing(settings))
        self.tree.adopt(policy.root)
        self.set_labels(self._labels, ())
        for host in hosts:
            self.relabel_node(host.id, host.node_label)

    def set_labels(self, labels: Mapping[str, bool], removed: Iterable[str]) -> None:
        """Those that operators have added, and whether each is exclusive. They can be asked for with no node."""
        self._labels = labels
        self.tree.dropped_labels = (self.tree.dropped_labels | {*removed}) - labels.keys()
        for label in labels:
            self.tree.partition(self._partition_for(label))
        shared = (label for label, exclusive in labels.items() if not exclusive)
        self.shared_labels = sorted({*self.policy.settings.shared_labels, *shared})
        self._accounting.unsettle()

    def add_node(self, node_id: NodeId, rack: str, capacity: Resource, label: str = NO_LABEL) -> None:
        self.tree.add_host(SchedulerNode(node_id, rack, capacity, label, self._partition_for(label)))

    def remove_node(self, node_id: NodeId) -> None:
        """Its placements must have been released."""
        host = self.tree.nodes[node_id]
        if host.reservation:
            self._accounting.unhold(host.reservation)
        self.tree.remove_host(host)

    def relabel_node(self, node_id: NodeId, label: str) -> None:
        """What runs on it stays, and is charged under the new label."""
        host, accounting = self.tree.nodes[node_id], self._accounting
        host.node_label = label
        if host.label == self._partition_for(label):
            return
        for placement in host.assignments:
            accounting.charge(placement, -1)
        self.remove_node(node_id)
        host.label = self._partition_for(label)
        self.tree.add_host(host)
        for placement in host.assignments:
            placement.app_partition = accounting.app_partition(placement.app, host.label)
            accounting.charge(placement, 1)

    def drain_node(self, node_id: NodeId) -> None:
        """From now on it has only the room that is in use."""
        host = self.tree.nodes[node_id]
        if host.reservation:
            self._accounting.unhold(host.reservation)
        host.full_capacity = host.full_capacity or host.capacity
        self.tree.set_capacity(host, host.capacity - host.free)

    def reopen_node(self, node_id: NodeId) -> None:
        host = self.tree.nodes[node_id]
        self.tree.set_capacity(host, host.full_capacity or host.capacity)
        host.full_capacity = None

    def admit(self, app_id: ApplicationId, user: str, groups: tuple[str, ...], submission: Submission) -> SchedulerApp:
        """Raises `QueueRefusedError` if the application is to fail, and another `YarnError` if the call is."""
        applicant = Applicant(
            id=str(app_id), user=user, groups=groups, queue=submission.queue, name=submission.name, tags=submission.tags
        )
        self.refresh_limits()
        (path, root), former_root = self._admission.route(applicant, submission), self.policy.root
        if is_new := path not in self.tree.queues:  # Its limits can be tested only once it is among its siblings.
            self._use_queues(root)
        try:
            app = self._admission.new_app(app_id, self.tree.queues[path], applicant, submission)
        except YarnError:
            if is_new:
                self._use_queues(former_root)
            raise
        if is_new:
            self._apply_limits()
        self._admission.enter(app)
        return app

    def retract(self, app: SchedulerApp) -> None:
        """Undo `admit`: remove an application that never began, and the queues that were created only for it."""
        self.remove(app)
        for queue in app.queue.ancestry:
            queue.submissions -= 1
        if unused := [queue for queue in app.queue.ancestry if queue.spec.dynamic and not queue.submissions]:
            self._use_queues(pruned(self.policy.root, unused[-1].spec.path))
            self._apply_limits()

    def route(self, applicant: Applicant) -> tuple[str, bool]:
        """The leaf that an application would go to, and whether its ACLs admit the user. It changes nothing."""
        path, root = self.policy.route(applicant)
        return path, may_submit(ancestry_of(root, path), applicant.user, applicant.groups)

    def admin_acls(self, path: str) -> list[Acl]:
        """The ACLs of those who administer a queue: its own and its ancestors', as far as those exist."""
        return [spec.admin_acl for spec in ancestry_of(self.policy.root, full_path(path))]

    def readmit(self, applications: Sequence[SavedApplication]) -> list[SchedulerApp]:
        """Raises `InputError` if the queue of one is gone."""
        recovery.grow_queues(self._accounting, applications)
        self.refresh_limits()
        return recovery.readmit(self._accounting, self._admission, applications)

    def adopt(
        self,
        app: SchedulerApp,
        node: NodeId,
        resident: RunningContainer,
        for_master: bool,
        gang: dict[Assignment, None] | None,
    ) -> Assignment:
        return recovery.adopt(self._accounting, app, node, resident, for_master, gang)

    def requeue_gangs(self, apps: Iterable[SchedulerApp]) -> None:
        recovery.requeue_gangs(self._accounting, apps)

    def remove(self, app: SchedulerApp) -> None:
        """Its placements must have been released."""
        self.refresh_limits()
        self._accounting.withdraw(app)
        self._admission.leave(app)
        self._admission.refill(app.queue)

    def move(
        self, app: SchedulerApp, held: Sequence[Assignment], queue: str, user: str, groups: tuple[str, ...]
    ) -> None:
        """`held` is all that it has been granted. Raises `YarnError`, having changed nothing, if it may not go."""
        self.refresh_limits()
        if (target := moving.destination(self._accounting, app, queue, user, groups)) is not app.queue:
            for partition in self.tree.partitions.values():
                self._turns.end_all(partition)
            moving.move(self._accounting, self._admission, app, held, target)

    def set_priority(self, app: SchedulerApp, priority: int) -> None:
        if not self.policy.has_priorities:
            raise YarnError(f"{self.policy.name} does not order applications by priority")
        app.priority = self.policy.priority(app.queue, priority)
        for app_partition in app.partitions.values():
            if app_partition.pending_mib:
                app_partition.leaf.waiting.put(app_partition)
        self._admission.reorder(app.queue)
        self._accounting.unsettle()

    def check(self, app: SchedulerApp, asks: Sequence[Ask]) -> list[Ask]:
        """The asks made ready for `update`. Refuses all of them if one is invalid, or can never fit."""
        self.refresh_limits()
        return self._admission.check_asks(app, asks)

    def check_volume(self, app: SchedulerApp, asks: Sequence[Ask], blacklisted: Sequence[str], most: int) -> None:
        check_volume(app, asks, blacklisted, most)

    def rounded(self, app: SchedulerApp, size: Resource) -> Resource:
        """Raises as `check` does."""
        return self.tree.sizing.normalize(size, app.queue.spec, self.policy.rounds_past_queue_maximum)

    def grow(self, placement: Assignment, size: Resource) -> None:
        """It replaces an earlier request, and so its present size cancels one."""
        self._growth.wanted.pop(placement, None)
        if size != placement.size:
            self._growth.wanted[placement] = size
            self._accounting.changed = True

    def shrink(self, placement: Assignment, size: Resource) -> None:
        self._growth.wanted.pop(placement, None)
        self._accounting.resize(placement, size)
        if placement.node.full_capacity:
            self.drain_node(placement.node.id)

    def is_growing(self, app: SchedulerApp) -> bool:
        return any(placement.app is app for placement in self._growth.wanted)

    def update(self, app: SchedulerApp, asks: Iterable[Ask]) -> None:
        self._accounting.update(app, asks)

    def update_blacklist(self, app: SchedulerApp, added: Iterable[str], removed: Iterable[str]) -> None:
        app.blacklist.update(added)
        app.blacklist.difference_update(removed)
        for hold in [
            hold for demand in app.asks.values() for hold in demand.reservations if not demand.permits(hold.node)
        ]:
            self._accounting.unhold(hold)
        for app_partition in app.partitions.values():
            if (turn := app_partition.leaf.partition.gang_reservation) and turn.gang.app_partition is app_partition:
                self._turns.end(app_partition.leaf.partition, turn)
        self._accounting.review(app)

    def ask_for_master(self, app: SchedulerApp) -> None:
        self._accounting.ask_for_master(app)

    def withdraw(self, app: SchedulerApp) -> None:
        """Forget all that the claimant asked for. What it holds stays charged."""
        self._accounting.withdraw(app)
        if wanted := self._growth.wanted:
            self._growth.wanted = {each: size for each, size in wanted.items() if each.app is not app}

    def release(self, placement: Assignment) -> None:
        self._accounting.release(placement)
        if self._growth.wanted:
            self._growth.wanted.pop(placement, None)
        if placement.node.full_capacity:
            self.drain_node(placement.node.id)

    def place(self) -> list[Assignment]:
        """Grant all that can be granted now."""
        accounting, tree = self._accounting, self.tree
        placements: list[Assignment] = []
        if self.paused or not tree.root.applications:
            return placements
        if tree.stale:
            self.refresh_limits()
        if not accounting.changed:
            return placements
        # Growth within a queue's guarantee comes before new containers, and beyond it after them.
        if growing := self._growth.wanted:
            self.grown += self._growth.serve(only_guaranteed=True)
        freed, accounting.freed = accounting.freed, {}
        for partition in tree.partitions.values():
            if not (
                tree.root.partitions[partition.label].pending_mib
                or partition.gang_reservation
                or partition.queue_gang_reservations
            ):
                continue
            search = Search(accounting, self._turns, partition, placements)
            for host in freed:
                if host.reservation and host.label == partition.label:
                    search.serve_hold(host.reservation)
            search.run()
        if growing:
            self.grown += self._growth.serve(only_guaranteed=False)
        accounting.changed = False
        for label in self.shared_labels:
            if label in self.tree.partitions:
                Search(accounting, self._turns, self.tree.partitions[label], placements).lend()
        return placements

    def preempt(self) -> list[Assignment]:
        """One round of preemption. The caller is to end the placements that it returns."""
        self.refresh_limits()
        return self.preemption.round()

    def is_anyone_waiting(self) -> bool:
        return any(share.pending_mib for share in self.tree.root.partitions.values())

    def maximum(self, app: SchedulerApp | None = None) -> Resource:
        return self.tree.sizing.maximum(app.queue.spec if app else None)

    def headroom(self, app: SchedulerApp) -> Resource:
        self.refresh_limits()
        return self.policy.headroom(self._accounting.app_partition(app, app.label))

    def percentages(self, app: SchedulerApp) -> tuple[float, float]:
        """What it uses of its queue's guarantee, and of the cluster, under its own label."""
        self.refresh_limits()
        app_partition = app.partitions.get(app.label)
        return reports.percentages(self.policy, app_partition) if app_partition else (0.0, 0.0)

    def explain(self, app: SchedulerApp) -> str:
        self.refresh_limits()
        return self._why.explain(app) or self._growth.explain(app)

    def cause(self, app: SchedulerApp) -> pending_reason.PendingReason | None:
        self.refresh_limits()
        return pending_reason.cause(self._accounting, self._turns, app)

    def obstacle(self, app: SchedulerApp, size: Resource) -> str | None:
        """Why it could not have one container of this size even on an idle cluster. Raises as `check` does."""
        size = self.check(app, [Ask(AskKey(), size, 1)])[0].size
        app_partition = self._accounting.app_partition(app, app.label)
        return feasibility.obstacle(self._accounting, app_partition, [(PendingAsk(AskKey(), size, app_partition), 1)])

    def steady_share(self, path: str) -> Resource:
        """What the queue gets, under all labels together, when every queue is busy."""
        self.refresh_limits()
        return sum(map(self.policy.steady_share, self.tree.queues[path].partitions.values()), NOTHING)

    def set_assignment_limit(self, must_rest: Callable[[Assignment], bool]) -> None:
        """For imitating heartbeats: asked before each grant whether its node is then to rest, until `resume`."""
        self._accounting.pace = must_rest

    def cordon(self, node_id: NodeId) -> None:
        """It still counts as part of the cluster, and gets no grant until `resume`."""
        host = self.tree.nodes[node_id]
        host.cordoned = True
        if host.reservation:
            self._accounting.unhold(host.reservation)
        self.tree.partitions[host.label].nodes.reindex(host)

    def uncordon(self, node_id: NodeId) -> None:
        if (host := self.tree.nodes.get(node_id)) and host.cordoned:
            host.cordoned = False
            self.tree.partitions[host.label].nodes.reindex(host)
            self._accounting.changed = True

    def report(self, label: str = NO_LABEL, name: str = "root") -> QueueReport | None:
        """Of the queue that is so called, and all beneath it."""
        self.refresh_limits()
        for path in resolve(name, self.tree.queues):
            queue = self.tree.queues[path]
            return reports.queue_report(self.policy, queue.partitions[label if label in queue.partitions else NO_LABEL])
        return None

    def refresh_limits(self) -> None:
        """Brings the shares' figures up to date: when next needed, so that ten thousand nodes can join cheaply."""
        if self.tree.stale:
            self._recompute_limits()
            self._apply_limits()

    def _use_queues(self, root: QueueSpec) -> None:
        self.policy.root = root
        self.tree.adopt(root)
        self._recompute_limits()

    def _recompute_limits(self) -> None:
        """Work out the figures that follow from the queues and the nodes. It decides nothing, so can be undone."""
        self.tree.stale = False
        for partition in self.tree.partitions.values():
            self.policy.refigure(partition)
            for share in self.tree.queue_partitions(partition.label):
                share.bounded = not self.tree.sizing.fits(partition.nodes.capacity, share.maximum)
                share.groups_by_ask = self.policy.gives_lone_turns
                for member in share.waiting.members():
                    share.waiting.put(member)

    def _apply_limits(self) -> None:
        """Act on new limits: gangs plan afresh, and applications that were kept back may start."""
        for partition in self.tree.partitions.values():
            self._turns.end_all(partition)
        self._admission.reconsider()
        self._accounting.unsettle()

    def _partition_for(self, label: str) -> str:
        return label if self.policy.has_labels and self.policy.settings.labels_enabled else NO_LABEL
