"""Every change to who asks for what and who holds what, with the totals and indexes that follow from it."""

import itertools
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from operator import attrgetter

from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import NOTHING, Resource, add_multiple
from mohair.scheduler.indexes.ranking import Ranking
from mohair.scheduler.indexes.user_ranking import UserRanking, UsersMembers
from mohair.scheduler.policy import Policy
from mohair.scheduler.schedulable import Schedulable, Usage
from mohair.scheduler.state import (
    AppPartition,
    Assignment,
    Gang,
    Members,
    PendingAsk,
    QueuePartition,
    SchedulerApp,
    SchedulerNode,
    User,
)
from mohair.scheduler.tree import Tree

TAGGED_GANG = "mohair.gang"
MASTER_KEY = AskKey(allocation_id=-2)  # No ask has this id.
_BY_KEY = attrgetter("key")


class Accounting:
    """Makes the changes that others decide on. It tests no limit."""

    def __init__(self, tree: Tree, policy: Policy) -> None:
        self.tree = tree
        self.cache = tree.cache
        self.policy = policy
        self.now_ms = 0
        self.wake_ms: int | None = None  # When an ask will next stop waiting for a node that it prefers.
        self.freed: dict[SchedulerNode, None] = {}  # Reserved nodes on which room has come free.
        self.assignment_limit: Callable[[Assignment], bool] | None = None
        self._serials = itertools.count()

    def shift_time(self, by_ms: int) -> None:
        if self.wake_ms is not None:
            self.wake_ms += by_ms
        for queue in self.tree.queues.values():
            for app in queue.apps:
                if app.ends_ms is not None:
                    app.ends_ms += by_ms
                for ask in app.asks.values():
                    ask.since_ms += by_ms
                self.rebuild_pending(app)  # Its end time is part of its demands.
        self.cache.invalidate()

    def app_partition(self, app: SchedulerApp, label: str) -> AppPartition:
        """The application's record in a partition, which is made if it has none there yet."""
        if app_part := app.partitions.get(label):
            return app_part
        self.tree.partition(label)
        return app.queue.partitions[label].add_app(app)

    def remove_app(self, app: SchedulerApp, keep: Container[str] = ()) -> None:
        """Remove an application from every partition but those to `keep`. It must use and ask for nothing there."""
        for label in [label for label in app.partitions if label not in keep]:
            app_part = app.partitions.pop(label)
            del app_part.leaf.apps[app_part], app_part.user.apps[app_part]
            if app_part.partition.reservations:  # One behind it may now trade a node reservation.
                self.cache.invalidate_app(app_part)
            self.cache.forget_app(app_part)
            if not app_part.user.apps:
                del app_part.leaf.users[app.user]

    def update(self, app: SchedulerApp, rows: Iterable[Ask]) -> None:
        """Merge the rows of an allocate call into the application's pending asks."""
        before_mib: dict[PendingAsk, int] = {}
        has_gangs = app.first_gang > 0
        for row in rows:
            if not (ask := app.asks.get(row.key)):
                ask = app.asks[row.key] = PendingAsk(row.key, row.size, self.app_partition(app, row.label))
            before_mib.setdefault(ask, ask.pending_mib)
            has_gangs = has_gangs or bool(row.key.gang)
            if row.location == ANYWHERE:
                wanted = max(row.count, 0)
                if ask.reservations:
                    same = row.size == ask.size and row.label == ask.app_partition.partition.label
                    self.trim_reservations(ask, wanted if same else 0)
                if not ask.count:
                    ask.since_ms = self.now_ms
                ask.app_partition = self.app_partition(app, row.label)
                ask.size, ask.count, ask.spread, ask.rule = row.size, wanted, row.spread, row.rule
                ask.gpu_model, ask.has_image = row.gpu_model, row.has_image
            if row.location != ANYWHERE or ask.closed or not row.relax_locality:
                ask.locate(row)
            if not ask.count and not ask.preferred:
                del app.asks[row.key]
        app_part = app.partitions.get(app.label)
        if app_part and len(app.partitions) == 1 and app.admitted and not (has_gangs or app_part.gangs):
            self._amend_pending(app_part, before_mib)
        else:
            self.rebuild_pending(app)

    def ask_for_master(self, app: SchedulerApp) -> None:
        assert app.master_size
        ask = PendingAsk(MASTER_KEY, app.master_size, self.app_partition(app, app.master_label), for_master=True)
        ask.count, ask.since_ms = 1, self.now_ms
        for location, relaxed in app.master_places:
            ask.locate(Ask(MASTER_KEY, ask.size, 1, location, relaxed))
        app.asks[MASTER_KEY] = ask
        self.rebuild_pending(app)

    def withdraw(self, app: SchedulerApp) -> None:
        """Drop all of an application's asks, with their node reservations, and its blacklist."""
        for ask in app.asks.values():
            self.trim_reservations(ask, 0)
            ask.count = 0
        app.blacklist.clear()
        if app.asks:
            app.asks.clear()
            self.rebuild_pending(app)

    def rebuild_pending(self, app: SchedulerApp) -> None:
        """Work out afresh, from its asks, what an application is waiting for in each partition."""
        for app_part in app.partitions.values():
            asks = [ask for ask in app.asks.values() if ask.count and ask.app_partition is app_part]
            app_part.asks = sorted(asks, key=_BY_KEY) if app.admitted else []
            if app.first_gang or app_part.gangs or any(ask.key.gang for ask in asks):
                self._form_gangs(app_part)
            asks = app_part.all_asks()
            self._add_pending(app_part, sum(ask.pending_mib for ask in asks) - app_part.pending_mib)
            self.cache.invalidate_app(app_part)

    def grant(
        self, ask: PendingAsk, node: SchedulerNode, app_part: AppPartition, gang: dict[Assignment, None] | None = None
    ) -> Assignment:
        """Give an ask one container. `app_part` is the ask's own, unless it is borrowing in another partition."""
        assignment = self.charge_node(ask, node, app_part, gang)
        if ask.preferred:
            ask.note_grant_on(node)
        self.charge_queues(app_part.leaf, ask.size.memory_mib, ask.size.vcores)
        self.charge_ask(ask, app_part, 1)
        return assignment

    def charge_node(
        self, ask: PendingAsk, node: SchedulerNode, app_part: AppPartition, gang: dict[Assignment, None] | None
    ) -> Assignment:
        """The first part of a grant, which takes the room on the node."""
        assignment = Assignment(app_part, node, ask, next(self._serials), gang)
        node.assignments[assignment] = None
        if gang is not None:
            gang[assignment] = None
            app_part.user.gang_started_at = app_part.leaf.gang_started_at = app_part.leaf.changes
        elif self.assignment_limit:
            node.cordoned = self.assignment_limit(assignment)
        self._add_to_node(assignment, 1)
        return assignment

    def fill_node(self, ask: PendingAsk, node: SchedulerNode, count: int) -> list[Assignment]:
        """Do as `charge_node` does, for so many containers of a plain ask."""
        assignments = [Assignment(ask.app_partition, node, ask, next(self._serials), None) for _ in range(count)]
        node.assignments.update(dict.fromkeys(assignments))
        self._add_to_node(assignments[0], count)
        return assignments

    def charge_queues(self, leaf: QueuePartition, mib: int, vcores: int) -> None:
        """The second part of a grant, which has the queues whose order goes by use ranked again when that is wanted."""
        for queue in leaf.ancestry:
            queue.mib += mib
            queue.vcores += vcores
            if queue.rank is not None and queue.parent and queue.parent.ranks_by_use:
                queue.parent.waiting.put(queue)

    def charge_first_queues(self, leaf: QueuePartition, size: Resource) -> None:
        """As `charge_queues`, where each is the first of its siblings and their order will be wanted at once."""
        for queue in leaf.ancestry:
            queue.mib += size.memory_mib
            queue.vcores += size.vcores
            if queue.parent:
                siblings = queue.parent.waiting
                assert isinstance(siblings, Ranking)
                siblings.move_first(self.policy.rank_queue(queue))

    def charge_ask(self, ask: PendingAsk, app_part: AppPartition, count: int) -> None:
        """The last part of a grant. Like the second, it may be done for many containers at once."""
        app, asking = app_part.app, ask.app_partition
        self._add_to_app(app_part, ask.size, count)
        self.cache.invalidate_app(app_part)
        self._add_pending(asking, -ask.size.memory_mib * count)
        if asking is not app_part:
            self.cache.invalidate_app(asking)
        ask.count -= count
        if ask.reservations:
            self.trim_reservations(ask, ask.count)
        if not ask.count:
            if ask in asking.asks:  # A gang's members are not.
                asking.asks.remove(ask)
            if not ask.preferred or ask.for_master:
                del app.asks[ask.key]
        if app.timeout_ms and app.ends_ms is None and not ask.for_master:
            app.ends_ms = self.now_ms + app.timeout_ms
            self.cache.forget_summaries(app.partitions.values())

    def occupy(self, ask: PendingAsk, node: SchedulerNode, gang: dict[Assignment, None] | None) -> Assignment:
        """Charge for a container that runs already, and that nobody is asking for."""
        assignment = self.charge_node(ask, node, ask.app_partition, gang)
        self.charge_app(assignment)
        return assignment

    def new_assignment(self, ask: PendingAsk, node: SchedulerNode) -> Assignment:
        """An assignment that is charged to nothing."""
        return Assignment(ask.app_partition, node, ask, next(self._serials), None)

    def restore(self, assignment: Assignment) -> None:
        """Charge for an assignment that has been charged to nothing."""
        assignment.node.assignments[assignment] = None
        self.charge(assignment, 1)
        self.cache.invalidate()

    def charge_app(self, assignment: Assignment, sign: int = 1) -> None:
        """The rest of a charge that meets no ask, after that to its node."""
        app_part, size = assignment.app_partition, assignment.size
        self._add_to_app(app_part, size, sign)
        self.charge_queues(app_part.leaf, sign * size.memory_mib, sign * size.vcores)
        self.cache.invalidate_app(app_part)

    def release(self, assignment: Assignment) -> None:
        self._leave_node(assignment)
        self.charge_app(assignment, -1)
        if assignment.ask.for_master and self.policy.starts_after_master:
            assignment.app_partition.partition.first_slot = assignment.node.slot + 1
        self.cache.note_release(assignment)

    def release_workers(self, assignments: Sequence[Assignment]) -> None:
        """Release many containers that are not masters, going up the queues only once from each leaf.

        A run of them that are alike is subtracted from its node and its application at once.
        """
        by_leaf: defaultdict[QueuePartition, list[tuple[Assignment, int]]] = defaultdict(list)
        count = 1
        for assignment, following in itertools.zip_longest(assignments, assignments[1:]):
            if following and following.node is assignment.node and following.is_like(assignment):
                del assignment.node.assignments[assignment]
                count += 1
            else:
                self._leave_node(assignment, count)
                by_leaf[assignment.app_partition.leaf].append((assignment, count))
                count = 1
        for leaf, ended in by_leaf.items():
            mib = vcores = 0
            for assignment, count in ended:
                app_part, size = assignment.app_partition, assignment.size
                self._add_to_app(app_part, size, -count)
                # Nothing is remembered of one that does not wait, but for its queues.
                if app_part.pending_mib or self.cache.changed_apps is not None:
                    self.cache.invalidate_app(app_part)
                mib += size.memory_mib * count
                vcores += size.vcores * count
            self.charge_queues(leaf, -mib, -vcores)
            self.cache.invalidate_app(app_part)
            self.cache.note_release(assignment)

    def resize(self, assignment: Assignment, size: Resource) -> None:
        self.charge(assignment, -1)
        assignment.size = size
        self.charge(assignment, 1)
        if assignment.node.reservation:
            self.freed[assignment.node] = None
        self.cache.invalidate()

    def reserve(self, ask: PendingAsk, node: SchedulerNode) -> None:
        """Close a node to others until it has room for one container of this ask."""
        node.reservation = reservation = self.new_assignment(ask, node)
        ask.reservations[reservation] = None
        ask.app_partition.partition.reservations.setdefault(ask.size, {})[reservation] = None
        self._add_reservation(reservation, 1)

    def unreserve(self, node: SchedulerNode) -> None:
        """End the node's reservation, if it has one."""
        if reservation := node.reservation:
            node.reservation = None
            by_size = reservation.app_partition.partition.reservations
            del reservation.ask.reservations[reservation], by_size[reservation.size][reservation]
            if not by_size[reservation.size]:
                del by_size[reservation.size]
            self._add_reservation(reservation, -1)

    def trim_reservations(self, ask: PendingAsk, keep: int) -> None:
        """End an ask's newest node reservations, until it has no more than `keep`."""
        while len(ask.reservations) > keep:
            self.unreserve(next(reversed(ask.reservations)).node)

    def charge(self, assignment: Assignment, sign: int) -> None:
        """Add an assignment to the totals of its node, application, user and queues; with a `sign` of -1, subtract."""
        self._add_to_node(assignment, sign)
        self.charge_app(assignment, sign)

    def _amend_pending(self, app_part: AppPartition, before_mib: dict[PendingAsk, int]) -> None:
        """Do as `rebuild_pending` would where there are no gangs, going through only the asks that have changed.

        The growth benchmark's rows for waiting asks need it.
        """
        more_mib = 0
        for ask, mib in before_mib.items():
            more_mib += ask.pending_mib - mib
            if ask.count and not mib:
                insort(app_part.asks, ask, key=_BY_KEY)
            elif mib and not ask.count:
                app_part.asks.remove(ask)
        self._add_pending(app_part, more_mib)
        self.cache.invalidate_app(app_part)

    def _leave_node(self, assignment: Assignment, count: int = 1) -> None:
        node = assignment.node
        del node.assignments[assignment]
        if assignment.gang is not None:
            del assignment.gang[assignment]
        self._add_to_node(assignment, -count)
        if node.reservation:
            self.freed[node] = None

    def _add_to_node(self, assignment: Assignment, sign: int) -> None:
        node, size, ask = assignment.node, assignment.size, assignment.ask
        node.mib -= sign * size.memory_mib
        node.vcores -= sign * size.vcores
        if size.named:
            node.named -= Resource(named=size.named) * sign
        assignment.app_partition.partition.nodes.reindex(node)
        if sign < 0 and self.cache.roomy:
            self.cache.note_less_on_node(assignment.app_partition, node)
        if ask.stays:
            if ask.for_master:
                self._add_master(assignment, sign)
            else:
                node.daemons += size * sign
        elif ask.rule:
            self.tree.tags.count(assignment.app, node, ask.rule.tags, sign)

    def _add_to_app(self, app_part: AppPartition, size: Resource, times: int) -> None:
        mib, vcores = times * size.memory_mib, times * size.vcores
        app_part.mib += mib
        app_part.vcores += vcores
        self._add_to_user(app_part, mib, vcores)
        if size.named:
            _add_named([app_part, app_part.user, *app_part.leaf.ancestry], size * times)

    def _add_reservation(self, reservation: Assignment, sign: int) -> None:
        app_part, size = reservation.app_partition, reservation.size
        charged = size if self.policy.charges_reservations else NOTHING
        mib, vcores = sign * charged.memory_mib, sign * charged.vcores
        app_part.reservation_count += sign
        app_part.user.reservation_count += sign
        app_part.reserved = add_multiple(app_part.reserved, size, sign)
        self._add_to_user(app_part, mib, vcores)
        self.charge_queues(app_part.leaf, mib, vcores)
        self.cache.invalidate_app(app_part)
        if charged.named:
            _add_named([app_part.user, *app_part.leaf.ancestry], charged * sign)
        reservation.node.is_reserved = sign > 0
        app_part.partition.nodes.reindex(reservation.node)

    def _add_to_user(self, app_part: AppPartition, mib: int, vcores: int) -> None:
        """Charge an application's user, and have both ranked again if their order goes by use."""
        user, leaf = app_part.user, app_part.leaf
        user.mib += mib
        user.vcores += vcores
        if not (app_part.mib or app_part.reservation_count):
            del leaf.holders[app_part]
        elif mib >= 0:
            leaf.holders[app_part] = None
        if not user.mib:
            leaf.charged_users.pop(user, None)
        elif user.mib == mib:
            leaf.charged_users[user] = None
        if leaf.by_user:
            leaf.note_change(user)
        if leaf.ranks_by_use and app_part.rank is not None:
            leaf.waiting.put(app_part)

    def _add_master(self, assignment: Assignment, sign: int) -> None:
        app, size = assignment.app, assignment.size * sign
        app.master = assignment if sign > 0 else None
        assignment.node.masters += size
        for queue in assignment.app_partition.leaf.ancestry:
            queue.masters += size
        if app.worker_headroom:
            for queue in self.app_partition(app, app.label).leaf.ancestry:
                queue.worker_headrooms += Counter({(*app.worker_headroom, app.user): sign})

    def _add_pending(self, app_part: AppPartition, mib: int) -> None:
        user = app_part.user
        user.pending_mib += mib
        if mib and user.pending_mib == mib:
            _begin_waiting(user, app_part.leaf)
        elif mib and not user.pending_mib:
            _end_waiting(user, app_part.leaf)
        member: Schedulable = app_part
        reorders = self.policy.ranks_by_pending
        for queue in app_part.leaf.ancestry:
            member.pending_mib += mib
            if not member.pending_mib:
                queue.waiting.discard(member)
            elif reorders or member.pending_mib == mib:
                queue.waiting.put(member)
            member = queue
        member.pending_mib += mib

    def _form_gangs(self, app_part: AppPartition) -> None:
        """Move gangs' members out of `app_part.asks`. A gang that is unchanged keeps its place among those waiting."""
        first_gang, partition = app_part.app.first_gang, app_part.partition
        members = gang_members(app_part.asks, first_gang)
        app_part.asks = [ask for ask in app_part.asks if not ask.key.gang and (ask.for_master or not first_gang)]
        for name in [name for name, gang in app_part.gangs.items() if not gang.has_members(members.get(name))]:
            gone = app_part.gangs.pop(name)
            del partition.gangs[gone]
            _unfile(gone)
        for name in members:
            if (gang := app_part.gangs.get(name)) is None:
                gang = app_part.gangs[name] = Gang(name, app_part, next(self._serials), members[name])
                partition.gangs[gang] = None
                self._file(gang)
            elif gang.priority != gang.app.priority:
                _unfile(gang)
                gang.priority = gang.app.priority
                self._file(gang)

    def _file(self, gang: Gang) -> None:
        """Put a gang into its leaf's order, which `allocator.gang_order` searches."""
        leaf = gang.app_partition.leaf
        leaf.gangs = leaf.gangs or UserRanking(self._rank_gangs_user, self._rank_gang)
        leaf.gangs.put(gang)
        leaf.partition.gang_leaves[leaf] = None
        for by_priority in leaf.gang_serials, gang.user.gang_serials:
            insort(by_priority.setdefault(gang.priority, []), gang.serial)

    def _rank_gang(self, gang: Gang) -> tuple[int, int]:
        return 0 if self.policy.priority_scope(gang.app_partition) is None else -gang.priority, gang.serial

    def _rank_gangs_user(self, theirs: UsersMembers) -> tuple[int, int]:
        first: Gang = theirs.first()
        return (0, first.serial) if first.app_partition.leaf.by_user else first.rank


def _begin_waiting(user: User, leaf: QueuePartition) -> None:
    waiting = leaf.queue.waiting_users
    waiting[user.name] = waiting.get(user.name, 0) + 1
    if leaf.by_user:
        leaf.note_change(user)
        user.waiting_since = user.changed_at


def _end_waiting(user: User, leaf: QueuePartition) -> None:
    waiting = leaf.queue.waiting_users
    if labels := waiting.pop(user.name) - 1:
        waiting[user.name] = labels


def _unfile(gang: Gang) -> None:
    leaf = gang.app_partition.leaf
    assert leaf.gangs
    leaf.gangs.discard(gang)
    for by_priority in leaf.gang_serials, gang.user.gang_serials:
        serials = by_priority[gang.priority]
        del serials[bisect_left(serials, gang.serial)]
        if not serials:
            del by_priority[gang.priority]
    if not leaf.gang_serials:
        del leaf.partition.gang_leaves[leaf]


def _add_named(usages: list[Usage], amount: Resource) -> None:
    named = Resource(named=amount.named)
    for usage in usages:
        total = usage.named + named
        usage.named = total if total.named else NOTHING


def gang_members(asks: Iterable[PendingAsk], first_gang: int) -> dict[str, Members]:
    """Each gang among the asks, by name. That of the first `first_gang` workers exists once so many are wanted."""
    gangs: dict[str, Members] = {}
    first, lacking = [], first_gang
    for ask in asks:
        if ask.key.gang:
            gangs.setdefault(ask.key.gang, []).append((ask, ask.count))
        elif lacking and not ask.for_master:
            first.append((ask, min(ask.count, lacking)))
            lacking -= first[-1][1]
    return gangs | {TAGGED_GANG: first} if first and not lacking else gangs
