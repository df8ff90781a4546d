"""The scheduler's interface. Other packages change its state only through `Scheduler` and its public parts."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from mohair.model.errors import InvalidResourceRequestError, YarnError
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.pending import PendingReason
from mohair.model.queue_names import full_path, resolve
from mohair.model.queues import DEPTH_LIMIT, NO_LABEL, Acl, PlacementRequest, QueueSpec
from mohair.model.records import NodeReport, NodeTraits, QueueReport
from mohair.model.requests import Ask, AskKey, Submission
from mohair.model.resources import NOTHING, Resource
from mohair.model.saved import SavedApplication
from mohair.model.settings import SchedulerSettings
from mohair.model.tracking import RunningContainer
from mohair.scheduler import configuring, feasibility, moving, recovery, reports
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.admission import Admission, check_volume, may_submit
from mohair.scheduler.allocator import starvation
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.allocator.search import Search
from mohair.scheduler.avoidance import Avoidance
from mohair.scheduler.explain import pending_reason
from mohair.scheduler.explain.obstacles import Obstacle, unusable
from mohair.scheduler.explain.recent import Recent
from mohair.scheduler.explain.why import Explainer
from mohair.scheduler.limit_pacing import LimitPacing
from mohair.scheduler.opportunistic import Opportunistic
from mohair.scheduler.policy import Policy
from mohair.scheduler.preemption import Preemption
from mohair.scheduler.resizing import Increases
from mohair.scheduler.sizing import AMPLE, Sizing
from mohair.scheduler.state import Assignment, Peers, PendingAsk, QueuePartition, SchedulerApp, SchedulerNode
from mohair.scheduler.tree import Tree, ancestry_of, pruned

_MAX_KINDS = 64  # A master may give every ask a priority of its own.


class Scheduler:
    """Decides which application gets room on which node.

    Tell it the time and what changed, then call `place`, which costs nothing unless that could help someone. While
    `paused` it places nothing, so that several asks can be made to compete. `wake_ms` is when `place` should be called
    although nothing has changed. `place` adds to `grown` the containers that it has made larger or promoted, each with
    its former size.
    """

    def __init__(self, settings: SchedulerSettings) -> None:
        self.paused = False
        self.tree = Tree(Sizing(settings))
        self._cache = self.tree.cache
        self._accounting = Accounting(self.tree, configuring.make_policy(settings, self.tree))
        self.tree.set_queues(self.policy.root)
        self._pacing = LimitPacing(self.tree)
        self._admission = Admission(self._accounting)
        self._backfill = Backfill(self._accounting)
        self.recent = Recent(self._accounting)
        self._explainer = Explainer(self._accounting, self._admission, self._backfill, self.recent)
        self.preemption = Preemption(self._accounting)
        self.opportunistic = Opportunistic(self._accounting)
        self._increases = Increases(self._accounting, self._backfill, self.opportunistic)
        self.avoidance = Avoidance(self._accounting, self._backfill)
        self.grown: list[tuple[Assignment, Resource]] = []
        self._searches: dict[str, Search] = {}  # By label.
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
        wake_ms, due_ms = self._accounting.wake_ms, self.avoidance.due_ms
        if self._cache.limits_lag:
            wake_ms = min(wake_ms or self._pacing.until_ms, self._pacing.until_ms)
        return wake_ms if due_ms is None else min(wake_ms or due_ms, due_ms)

    def set_time(self, now_ms: int) -> None:
        self._accounting.now_ms = now_ms
        if (wake_ms := self._accounting.wake_ms) is not None and now_ms >= wake_ms:
            self._accounting.wake_ms = None
            self._cache.invalidate()
        if (due_ms := self.avoidance.due_ms) is not None and now_ms >= due_ms:
            self.avoidance.lapse()
        if self._cache.limits_lag and now_ms >= self._pacing.until_ms:
            self._cache.invalidate_limits()

    def shift_time(self, by_ms: int) -> None:
        """Move every time that the scheduler keeps, after a jump of the clock that is not to count as waiting."""
        self._accounting.shift_time(by_ms)
        self.preemption.shift_time(by_ms)
        self.policy.shift_time(by_ms)
        self.avoidance.shift_time(by_ms)
        self._pacing.until_ms += by_ms

    def check_settings(self, settings: SchedulerSettings) -> Policy:
        """Make the policy for a new queue file, changing nothing. Raises `InputError` if it cannot be taken now."""
        return configuring.next_policy(self.policy, settings)

    def reconfigure(self, settings: SchedulerSettings) -> None:
        """Switch to a new queue file. Raises `InputError`, having changed nothing, if it cannot be taken now."""
        policy = self.check_settings(settings)
        self._accounting.policy = policy
        self.tree.use_sizing(Sizing(settings))
        self.tree.set_queues(policy.root)
        self.set_labels(self._labels, ())
        if not self.tree.root.applications:
            for node in list(self.tree.nodes.values()):
                self.relabel_node(node.id, node.node_label)

    def set_labels(self, labels: Mapping[str, bool], removed: Iterable[str]) -> None:
        """Set the labels that operators have added, with whether each is exclusive. They need have no node."""
        self._labels = labels
        self.tree.dropped_labels = (self.tree.dropped_labels | {*removed}) - labels.keys()
        for label in labels:
            self.tree.partition(self._partition_for(label))
        shared = (label for label, exclusive in labels.items() if not exclusive)
        self.shared_labels = sorted({*self.settings.shared_labels, *shared})
        self._cache.invalidate()

    def add_node(
        self, node_id: NodeId, rack: str, capacity: Resource, label: str = NO_LABEL, traits: NodeTraits | None = None
    ) -> None:
        node = SchedulerNode(node_id, rack, capacity, label, self._partition_for(label))
        node.traits = traits or node.traits
        self.tree.add_node(node)

    def set_traits(self, node_id: NodeId, traits: NodeTraits) -> None:
        """Take in what a node says of itself as it registers again. What runs on it stays."""
        if (node := self.tree.nodes.get(node_id)) and node.traits != traits:
            self.remove_node(node_id)
            node.traits = traits
            self.tree.add_node(node)
            self.opportunistic.reconsider(node)

    def remove_node(self, node_id: NodeId) -> None:
        """Remove a node, whose assignments must have been released."""
        node = self.tree.nodes[node_id]
        self._accounting.unreserve(node)
        self._accounting.freed.pop(node, None)
        self.opportunistic.open.pop(node, None)
        self.tree.remove_node(node)

    def relabel_node(self, node_id: NodeId, label: str) -> None:
        """Move a node to another partition. What runs on it stays, and is charged under the new label."""
        node, accounting = self.tree.nodes[node_id], self._accounting
        node.node_label = label
        if node.label == self._partition_for(label):
            return
        for assignment in node.assignments:
            accounting.charge(assignment, -1)
        self.remove_node(node_id)
        node.label = self._partition_for(label)
        self.tree.add_node(node)
        self.opportunistic.reconsider(node)
        for assignment in [*node.assignments, *node.opportunistic]:
            assignment.app_partition = accounting.app_partition(assignment.app, node.label)
        for assignment in node.assignments:
            accounting.charge(assignment, 1)

    def drain_node(self, node_id: NodeId) -> None:
        """Cut a node's capacity to what is in use, now and at each release, until `reopen_node`."""
        node = self.tree.nodes[node_id]
        self._accounting.unreserve(node)
        node.full_capacity = node.full_capacity or node.capacity
        self.tree.set_capacity(node, node.capacity - node.free)

    def reopen_node(self, node_id: NodeId) -> None:
        node = self.tree.nodes[node_id]
        self.tree.set_capacity(node, node.full_capacity or node.capacity)
        node.full_capacity = None
        self.opportunistic.reconsider(node)

    def admit(self, app_id: ApplicationId, user: str, groups: tuple[str, ...], submission: Submission) -> SchedulerApp:
        """Take an application into its queue, which a rule may create.

        A refusal changes nothing. It is a `QueueRefusedError` if the application is to fail, and another `YarnError` if
        the call is.
        """
        request = PlacementRequest(
            id=str(app_id), user=user, groups=groups, queue=submission.queue, name=submission.name, tags=submission.tags
        )
        self.refresh_limits()
        (path, root), former_root = self._admission.route(request, submission), self.policy.root
        if is_new := path not in self.tree.queues:  # Its limits can be tested only once it is among its siblings.
            self._use_queues(root)
        try:
            app = self._admission.new_app(app_id, self.tree.queues[path], request, submission)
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

    def route(self, request: PlacementRequest) -> tuple[str, bool]:
        """The leaf that an application would go to, and whether its ACLs admit the user. It changes nothing."""
        path, root = self.policy.route(request)
        return path, may_submit(ancestry_of(root, path), request.user, request.groups)

    def admin_acls(self, path: str) -> list[Acl]:
        """The ACLs of those who administer a queue: its own and its ancestors', as far as those exist."""
        return [spec.admin_acl for spec in ancestry_of(self.policy.root, full_path(path))]

    def readmit(self, applications: Sequence[SavedApplication]) -> list[SchedulerApp]:
        """Take back the applications of a previous manager. Raises `InputError` if the queue of one is gone."""
        recovery.recreate_queues(self._accounting, applications)
        self.refresh_limits()
        return recovery.readmit(self._accounting, self._admission, applications)

    def adopt(
        self, app: SchedulerApp, node_id: NodeId, container: RunningContainer, for_master: bool, gang: Peers | None
    ) -> Assignment:
        """Take back a container that a node reports from a previous manager. No limit is tested."""
        node = self.tree.nodes[node_id]
        return recovery.adopt(self._accounting, self.opportunistic, app, node, container, for_master, gang)

    def requeue_gangs(self, apps: Iterable[SchedulerApp]) -> None:
        """Have these applications' gangs wait afresh, in this order."""
        recovery.requeue_gangs(self._accounting, apps)

    def remove(self, app: SchedulerApp) -> None:
        """Remove an application, whose assignments must have been released."""
        self.refresh_limits()
        self.withdraw(app)
        self.avoidance.forget(app)
        self._admission.leave(app)
        self._admission.refill(app.queue)

    def set_dormant(self, app: SchedulerApp, dormant: bool) -> None:
        """Say whether an application holds nothing and will ask for nothing, for now."""
        if dormant != app.dormant:
            self.refresh_limits()
            self._admission.set_dormant(app, dormant)

    def move(
        self, app: SchedulerApp, held: Sequence[Assignment], queue: str, user: str, groups: tuple[str, ...]
    ) -> None:
        """Move an application, with all that it has been granted, to another queue. A refusal changes nothing."""
        self.refresh_limits()
        if (target := moving.destination(self.policy, app, queue, user, groups)) is not app.queue:
            self._backfill.end_all()
            moving.move(self._accounting, self._admission, app, held, target)

    def check_priority(self, app: SchedulerApp, priority: int) -> None:
        """Refuse a priority that would be ignored or cut. Hadoop's own calls do not."""
        if refusal := self.policy.priority_refusal(app.queue, priority):
            raise InvalidResourceRequestError(refusal)

    def set_priority(self, app: SchedulerApp, priority: int) -> None:
        if not self.policy.has_priorities:
            raise YarnError(f"{self.policy.name} does not order applications by priority")
        app.priority = self.policy.priority(app.queue, priority)
        for app_part in app.partitions.values():
            if app_part.pending_mib:
                app_part.leaf.waiting.put(app_part)
        self._accounting.rebuild_pending(app)  # Its gangs are filed under its priority.
        self._backfill.end_all()
        self._admission.reorder(app.queue)
        self._cache.invalidate()

    def check(self, app: SchedulerApp, asks: Sequence[Ask]) -> list[Ask]:
        """Make asks ready for `update`. Refuses all of them if one is invalid, or can never fit."""
        self.refresh_limits()
        return self._admission.check_asks(app, asks)

    def check_volume(self, app: SchedulerApp, asks: Sequence[Ask], blacklisted: Sequence[str], max_rows: int) -> None:
        check_volume(app, asks, blacklisted, max_rows)

    def rounded(self, app: SchedulerApp, size: Resource) -> Resource:
        """The size that a worker's container would be granted as. Raises as `check` does."""
        return self.tree.sizing.normalize(size, app.queue.spec, self.policy.rounds_past_queue_maximum)

    def grow(self, assignment: Assignment, size: Resource) -> None:
        """Ask for a container to grow. This replaces an earlier request, so its present size cancels one."""
        self._increases.wanted.pop(assignment, None)
        if size != assignment.size:
            self._increases.wanted[assignment] = size
            self._cache.request_search()

    def promote(self, assignment: Assignment) -> None:
        """Ask for an opportunistic container to become guaranteed."""
        self._increases.wanted[assignment] = assignment.size
        self._cache.request_search()

    def demote(self, assignment: Assignment) -> None:
        self.release(assignment, has_finished=False)
        self.opportunistic.demote(assignment)

    def resize(self, assignment: Assignment, size: Resource) -> None:
        """Change a size at once, in place of any change that waits. Only an opportunistic container may grow so."""
        self._increases.wanted.pop(assignment, None)
        self.opportunistic.reconsider(assignment.node)
        if assignment.is_opportunistic:
            assignment.size = size
            return
        self._accounting.resize(assignment, size)
        if assignment.node.full_capacity:
            self.drain_node(assignment.node.id)

    def is_growing(self, app: SchedulerApp) -> bool:
        return any(assignment.app is app for assignment in self._increases.wanted)

    def update(self, app: SchedulerApp, asks: Iterable[Ask]) -> None:
        was_asking = bool(app.asks)
        self._accounting.update(app, asks)
        if self.avoidance.until_ms:
            self.avoidance.apply(app)
        if app.asks and not was_asking:
            self._backfill.end_outranked(app)

    def set_daemons(self, app: SchedulerApp, allocation_ids: Iterable[int]) -> None:
        """Say that a job has an ask for each role, and which of those stay until it ends. It must have none yet."""
        app.daemons = frozenset(allocation_ids)

    def update_blacklist(self, app: SchedulerApp, added: Iterable[str], removed: Iterable[str]) -> None:
        self.avoidance.update_blacklist(app, added, removed)
        self.opportunistic.request_serving()

    def ask_for_master(self, app: SchedulerApp) -> None:
        self._accounting.ask_for_master(app)
        self.avoidance.apply(app)
        self._backfill.end_outranked(app)

    def withdraw(self, app: SchedulerApp) -> None:
        """Forget all that an application asked for. What it holds stays charged."""
        self._accounting.withdraw(app)
        self.opportunistic.withdraw(app)
        if wanted := self._increases.wanted:
            self._increases.wanted = {each: size for each, size in wanted.items() if each.app is not app}

    def release(self, assignment: Assignment, has_finished: bool = True) -> None:
        """Free a container's room. It `has_finished` if its work is done, and it was not taken or given back."""
        if self._increases.wanted:
            self._increases.wanted.pop(assignment, None)
        if assignment.node.opportunistic and self.opportunistic.release(assignment):
            return
        self._accounting.release(assignment)
        if has_finished and assignment.app_partition.leaf.by_user:
            self._note_finished(assignment)
        if assignment.node.full_capacity:
            self.drain_node(assignment.node.id)

    def release_finished(self, assignments: Sequence[Assignment]) -> None:
        """Release containers whose work is done. Where nothing depends on each one's end, they go together."""
        is_plain = len(assignments) > 1 and not (self._increases.wanted or self.policy.reserves_for_starving)
        if is_plain and not [
            each for each in assignments if each.ask.for_master or each.node.opportunistic or each.node.full_capacity
        ]:
            self._accounting.release_workers(assignments)
        else:
            for assignment in assignments:
                self.release(assignment)

    def relocate(self, assignment: Assignment, node: SchedulerNode) -> Assignment | None:
        """Move a new grant to a node that its application has just released, unless anyone else has a claim there."""
        partition = assignment.app_partition.partition
        is_open = self.tree.nodes.get(node.id) is node and node.label == partition.label and not node.cordoned
        is_claimed, ask = node.reservation or partition.gang_reservations, assignment.ask
        is_as_good = not (ask.preferred or ask.closed or ask.rule) and ask.permits(node)
        if not is_open or is_claimed or not is_as_good or not self.tree.sizing.fits(assignment.size, node.free):
            return None
        self.release(assignment, has_finished=False)
        moved = self._accounting.charge_node(assignment.ask, node, assignment.app_partition, None)
        self._accounting.charge_app(moved)
        return moved

    def place(self, limit: int = AMPLE) -> list[Assignment]:
        """Grant all that can be granted now, or stop soon after `limit` grants. The next call goes on from there."""
        cache, accounting = self._cache, self._accounting
        granted: list[Assignment] = []
        if self.paused or not self.tree.root.applications:
            return granted
        if not cache.limits_valid:
            self.refresh_limits()
        if cache.search_done:
            return granted
        # An increase within a queue's guarantee comes before new containers, and one beyond it after them.
        if growing := self._increases.wanted:
            self.grown += self._increases.serve(only_guaranteed=True)
        freed, accounting.freed = accounting.freed, {}
        is_final = True
        for search in self._searches.values():
            is_final &= search.run(freed, granted, limit)
        if len(granted) >= limit:
            return granted
        if is_final:
            cache.remember_search()
        if growing:
            self.grown += self._increases.serve(only_guaranteed=False)
        for label in self.shared_labels:
            if label in self._searches:
                self._searches[label].lend(granted)
        if self.opportunistic.is_due:
            granted += self.opportunistic.serve()
        return granted

    def preempt(self) -> list[Assignment]:
        """Run one round of preemption, and return the assignments that the caller is to end."""
        self.refresh_limits()
        return self.preemption.round()

    def is_anyone_waiting(self) -> bool:
        return any(queue.pending_mib for queue in self.tree.root.partitions.values())

    def maximum(self, app: SchedulerApp | None = None) -> Resource:
        """The largest container that may be asked for, in the application's queue or else in any."""
        return self.tree.sizing.maximum(app.queue.spec if app else None)

    def headroom(self, app: SchedulerApp) -> Resource:
        self.refresh_limits()
        return self.policy.headroom(self._accounting.app_partition(app, app.label))

    def percentages(self, app: SchedulerApp) -> tuple[float, float]:
        """What an application uses of its queue's guarantee, and of the cluster, under its own label."""
        self.refresh_limits()
        app_part = app.partitions.get(app.label)
        return reports.percentages(self.policy, app_part) if app_part else (0.0, 0.0)

    def explain(self, app: SchedulerApp) -> str:
        """What an application is waiting for, in words. Empty if nothing."""
        self.refresh_limits()
        return self._explainer.explain(app) or self._increases.explain(app) or self.opportunistic.explain(app)

    def cause(self, app: SchedulerApp) -> PendingReason | None:
        """The kind of thing that an application is waiting for, which is cheaper to find than `explain`."""
        self.refresh_limits()
        cause = pending_reason.cause(self._accounting, self._backfill, app)
        if not cause and app.opportunistic_asks and any(ask.count for ask in app.opportunistic_asks.values()):
            return PendingReason.CLUSTER_FULL
        return cause

    def could_use(self, app: SchedulerApp, node: NodeReport) -> bool:
        """Whether a node, if it took work and were idle, could have any container that an application asks for."""
        idle = SchedulerNode(node.id, node.rack, node.capacity, node.label, self._partition_for(node.label))
        idle.traits, is_shared = node.traits, idle.label in self.shared_labels
        asks = (ask for ask in app.asks.values() if is_shared or ask.app_partition.partition.label == idle.label)
        return any(unusable(ask, idle) in (Obstacle.NONE, Obstacle.AVOIDED) for ask in asks)

    def obstacle(self, app: SchedulerApp, size: Resource) -> str | None:
        """Why an application could not have one such container even on an idle cluster. Raises as `check` does."""
        size = self.check(app, [Ask(AskKey(), size, 1)])[0].size
        app_part = self._accounting.app_partition(app, app.label)
        return feasibility.obstacle(self.policy, app_part, [(PendingAsk(AskKey(), size, app_part), 1)])

    def steady_share(self, path: str) -> Resource:
        """What the queue gets, under all labels together, when every queue is busy."""
        self.refresh_limits()
        return sum(map(self.policy.steady_share, self.tree.queues[path].partitions.values()), NOTHING)

    def set_assignment_limit(self, is_reached: Callable[[Assignment], bool]) -> None:
        """Imitate heartbeats: `is_reached` is asked at each grant whether to cordon its node afterwards."""
        self._accounting.assignment_limit = is_reached

    def cordon(self, node_id: NodeId) -> None:
        """Give a node no grant until `uncordon`. It still counts as part of the cluster."""
        node = self.tree.nodes[node_id]
        node.cordoned = node.is_closed = True
        self._accounting.unreserve(node)
        (partition := self.tree.partitions[node.label]).nodes.reindex(node)
        partition.closed[node] = None
        if (reservation := partition.gang_reservation) and node in reservation.room:
            self._backfill.end(reservation)
        self.avoidance.apply_to_all()

    def uncordon(self, node_id: NodeId) -> None:
        if (node := self.tree.nodes.get(node_id)) and node.cordoned:
            node.cordoned = False
            self.tree.partitions[node.label].nodes.reindex(node)
            self._cache.request_search()
            if node.is_closed:  # Room may now be reserved on it.
                node.is_closed = False
                del self.tree.partitions[node.label].closed[node]
                self._cache.invalidate_nodes()
                self.opportunistic.reconsider(node)
                self.avoidance.apply_to_all()

    def report(
        self,
        label: str = NO_LABEL,
        name: str = "root",
        depth: int = DEPTH_LIMIT,
        pending_of: Callable[[QueuePartition], Resource] = reports.pending_in,
    ) -> QueueReport | None:
        """Report on a queue and `depth` generations beneath it. Of several with one short name, it takes the first."""
        self.refresh_limits()
        if not (paths := resolve(name, self.tree.queues)):
            return None
        by_label = self.tree.queues[paths[0]].partitions
        return reports.queue_report(self.policy, by_label[label if label in by_label else NO_LABEL], depth, pending_of)

    def refresh_limits(self) -> None:
        """Bring the queues' limits up to date. That waits until they are needed, so many nodes can join cheaply."""
        if self._cache.limits_valid:
            return
        if self._pacing.may_wait(self.policy, self._accounting.now_ms):
            self._cache.remember_limits(lag=True)
            self._plan_afresh()
        else:
            self._recompute_limits()
            self._apply_limits()

    def _note_finished(self, assignment: Assignment) -> None:
        """Learn that containers like this one end by themselves, which a starvation reservation goes by."""
        app, ask = assignment.app, assignment.ask
        if ask.stays:
            return
        if ask.kind not in app.finished_kinds and len(app.finished_kinds) < _MAX_KINDS:
            app.finished_kinds |= {ask.kind}
        reservation = assignment.app_partition.partition.gang_reservation
        if reservation and reservation.gang.is_single:
            starvation.follow_release(self._accounting, reservation, assignment.node)

    def _use_queues(self, root: QueueSpec) -> None:
        self.policy.root = root
        self.tree.set_queues(root)
        self._recompute_limits()

    def _recompute_limits(self) -> None:
        """Work out the figures that follow from the queues and the nodes. It decides nothing, so can be undone."""
        self._cache.remember_limits()
        self._pacing.note_recomputed(self.policy, self._accounting.now_ms)
        for label, partition in self.tree.partitions.items():
            self._searches[label] = Search(self._accounting, self._backfill, partition)
            self.policy.recompute_limits(partition)
            for queue in self.tree.queue_partitions(label):
                queue.bounded = not self.tree.sizing.fits(partition.nodes.capacity, queue.maximum)
                queue.order_by(self.policy.user_ranking(queue) if queue.spec.leaf else None)
                for gang in queue.gangs.members() if queue.gangs else ():
                    gang.summary = None
                    queue.gangs.put(gang)

    def _apply_limits(self) -> None:
        """Act on new limits: gangs plan afresh, and applications that were kept back may start."""
        self._admission.reconsider()
        self._plan_afresh()

    def _plan_afresh(self) -> None:
        """Forget what was planned on the former nodes."""
        self._backfill.end_all()
        self.avoidance.apply_to_all()
        self._cache.invalidate()

    def _partition_for(self, label: str) -> str:
        return label if self.policy.has_labels and self.settings.labels_enabled else NO_LABEL
