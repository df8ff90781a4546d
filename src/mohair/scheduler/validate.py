"""Recounts every total, index and cache that the scheduler keeps, from its assignments and asks alone.

It takes time in proportion to the state, changes nothing, and works under `python -O`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection

from mohair.model.invariants import expect
from mohair.model.requests import ExecutionType
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.allocator.demands import summarize
from mohair.scheduler.engine import Scheduler
from mohair.scheduler.opportunistic import queue_of
from mohair.scheduler.schedulable import Usage
from mohair.scheduler.state import (
    AppPartition,
    Assignment,
    GangSerials,
    Partition,
    Queue,
    QueuePartition,
    SchedulerNode,
    total_size,
)


def validate(scheduler: Scheduler) -> None:
    """Raise `InvariantError` at the first figure that differs from its recount, naming its owner and both values."""
    tree, recount = scheduler.tree, _Recount(scheduler)
    for partition in tree.partitions.values():
        _validate_partition(partition, [node for node in tree.nodes.values() if node.label == partition.label])
    for queue in reversed(tree.queues.values()):  # Children first, since a parent is checked against them.
        _validate_counts(queue)
        for part in queue.partitions.values():
            recount.validate_queue(part)
    _validate_opportunistic(scheduler)
    tags = Counter(
        (place, tag, each.app)
        for node in tree.nodes.values()
        for each in (*node.assignments, *node.opportunistic)
        if each.ask.rule and not each.for_master
        for tag in each.ask.rule.tags
        for place in (node, node.rack)
    )
    counted = {(*key, app, count) for key, owners in tree.tags.counts.items() for app, count in owners.items()}
    _expect_members("the cluster", "allocation tags", counted, {(*key, count) for key, count in tags.items()})


def _validate_partition(partition: Partition, nodes: list[SchedulerNode]) -> None:
    name, index = f"the partition {partition.label!r}", partition.nodes
    _expect_members(name, "nodes", index.by_id.values(), nodes)
    expect(name, "capacity", index.capacity, sum((node.capacity for node in nodes), NOTHING))
    _expect_members(name, "closed nodes", partition.closed, [node for node in nodes if node.is_closed])
    only_users = Counter(node.traits.only_user for node in nodes if node.traits.only_user)
    expect(name, "nodes for one user", partition.only_users, only_users)
    listed = [each for sized in partition.reservations.values() for each in sized]
    _expect_members(name, "node reservations", listed, [node.reservation for node in nodes if node.reservation])
    gangs = [gang for leaf in partition.gang_leaves if leaf.gangs for gang in leaf.gangs.members()]
    _expect_members(name, "gangs by leaf", gangs, partition.gangs)
    for node in nodes:
        name = f"the node {node.id}"
        expect(name, "free room", node.free, node.capacity - total_size(node.assignments))
        expect(name, "masters", node.masters, total_size(each for each in node.assignments if each.for_master))
        staying = total_size(each for each in node.assignments if each.ask.stays)
        expect(name, "masters and daemons", node.masters + node.daemons, staying)
        expect(name, "is_reserved", node.is_reserved, node.reservation is not None)
        for what, filed, actual in index.entries_of(node):
            expect(name, f"{what} in the free index", filed, actual)


def _validate_opportunistic(scheduler: Scheduler) -> None:
    nodes, opened, asking = scheduler.tree.nodes, scheduler.opportunistic.open, scheduler.opportunistic.asking
    expect(
        "the cluster", "open nodes that are gone", [each.id for each in opened if nodes.get(each.id) is not each], []
    )
    for node in nodes.values():
        name = f"the node {node.id}"
        if node.queue_limit and node not in opened and not node.says_queue_is_full:
            expect(name, "the queue's being full", True, queue_of(node)[0] >= node.queue_limit)
        for each in (*node.assignments, *node.opportunistic):
            is_typed_so = each.key.execution_type is ExecutionType.OPPORTUNISTIC
            expect(name, "a container's being opportunistic", is_typed_so, each.is_opportunistic)
        for each in node.opportunistic:
            is_current = each.app_partition is each.app.partitions.get(node.label)
            expect(name, "an opportunistic container's being in its application's partition", is_current, True)
    apps = [app for queue in scheduler.tree.queues.values() for app in queue.apps if app.opportunistic_asks]
    _expect_members("the cluster", "opportunistic asks", [app for app in asking if app.opportunistic_asks], apps)


def _validate_counts(queue: Queue) -> None:
    name, apps, children = f"the queue {queue.spec.path}", queue.apps, queue.children.values()
    expect(name, "applications", queue.applications, len(apps) + sum(child.applications for child in children))
    running = sum(app.running for app in apps) + sum(child.running for child in children)
    expect(name, "running applications", queue.running, running)
    expect(name, "applications by user", queue.by_user, Counter(app.user for app in apps))
    held_back = [app for app in apps if not (app.running or app.dormant)]
    _expect_members(name, "held back", queue.held_back.members(), held_back)
    askers = {(app.user, label) for app in apps for label, each in app.partitions.items() if each.all_asks()}
    expect(name, "waiting users", queue.waiting_users, dict(Counter(user for user, _ in askers)))
    unadmitted = [app for gate in queue.unadmitted.values() for app in gate.members()]
    _expect_members(name, "unadmitted", unadmitted, [app for app in apps if app.running and not app.admitted])


class _Recount:
    """The totals of every application, user and queue, added up in one pass over the nodes."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._policy, self._cache = scheduler.policy, scheduler.tree.cache
        self._used: defaultdict[Usage, Resource] = defaultdict(Resource)
        self._masters: defaultdict[Usage, Resource] = defaultdict(Resource)
        self._reservations: defaultdict[Usage, list[Assignment]] = defaultdict(list)
        for node in scheduler.tree.nodes.values():
            for each in node.assignments:
                self._used[each.app_partition] += each.size
                if each.for_master:
                    self._masters[each.app_partition] += each.size
            if node.reservation:
                self._reservations[node.reservation.app_partition].append(node.reservation)

    def validate_queue(self, queue: QueuePartition) -> None:
        """Check a queue's applications and users, and then the queue against those and its children."""
        name, children = f"the queue {queue.spec.path} in the partition {queue.partition.label!r}", queue.children
        members: list[AppPartition | QueuePartition] = [*queue.apps, *children]
        by_user = defaultdict(list)
        for app_part in queue.apps:
            self._validate_app(app_part)
            by_user[app_part.user].append(app_part)
        _expect_members(name, "users", queue.users.values(), by_user)
        for user, own in by_user.items():
            whose = f"the user {user.name} of {name}"
            _expect_members(whose, "applications", user.apps, own)
            expect(whose, "gangs by priority", user.gang_serials, _gang_serials(own))
            expect(whose, "use", user.used, sum(map(self._charged, own), NOTHING))
            expect(whose, "pending MiB", user.pending_mib, sum(each.pending_mib for each in own))
            expect(whose, "node reservations", user.reservation_count, sum(each.reservation_count for each in own))
        expect(name, "use", queue.used, sum((each.used for each in (*by_user, *children)), NOTHING))
        masters = [self._masters[each] for each in queue.apps] + [child.masters for child in children]
        expect(name, "masters", queue.masters, sum(masters, NOTHING))
        expect(name, "pending MiB", queue.pending_mib, sum(each.pending_mib for each in members))
        _expect_members(name, "waiting", queue.waiting.members(), [each for each in members if each.pending_mib])
        if self._cache.limits_valid and not self._cache.limits_lag:  # Ranks follow from the limits.
            rank = self._policy.rank_app if queue.spec.leaf else self._policy.rank_queue
            for ranking in filter(None, (queue.waiting, queue.gangs)):
                for what, filed, actual in ranking.entries(rank):
                    expect(name, what, filed, actual)
        needy = [each for each in members if each.needs_mib]
        _expect_members(name, "cached needs", [each for each in needy if each in self._cache.remembered], needy)
        holders = [each for each in queue.apps if each.mib or each.reservation_count]
        _expect_members(name, "holders", queue.holders, holders)
        _expect_members(name, "charged users", queue.charged_users, [user for user in by_user if user.mib])
        expect(name, "gangs by priority", queue.gang_serials, _gang_serials(queue.apps))

    def _validate_app(self, app_part: AppPartition) -> None:
        partition, reservations = app_part.partition, self._reservations[app_part]
        name = f"{app_part.app.id} in the partition {partition.label!r}"
        expect(name, "use", app_part.used, self._used[app_part])
        expect(name, "node reservations", app_part.reservation_count, len(reservations))
        expect(name, "reserved room", app_part.reserved, total_size(reservations))
        expect(name, "pending MiB", app_part.pending_mib, sum(ask.pending_mib for ask in app_part.all_asks()))
        keys = [ask.key for ask in app_part.asks]
        expect(name, "order of asks", keys, sorted(keys))
        for gang in app_part.gangs.values():
            expect(name, f"listing of the gang {gang.name!r}", gang in partition.gangs, True)
        for member in (app_part, *app_part.gangs.values()):
            if member.summary and self._cache.limits_valid and not self._cache.limits_lag:
                expect(name, "demands", member.summary.demands.keys(), summarize(self._policy, member).demands.keys())

    def _charged(self, app_part: AppPartition) -> Resource:
        return app_part.used + app_part.reserved if self._policy.charges_reservations else app_part.used


def _gang_serials(app_parts: Collection[AppPartition]) -> GangSerials:
    serials: GangSerials = {}
    for gang in sorted((gang for each in app_parts for gang in each.gangs.values()), key=lambda gang: gang.serial):
        serials.setdefault(gang.app.priority, []).append(gang.serial)
    return serials


def _expect_members(owner: str, what: str, kept: Collection[object], recounted: Collection[object]) -> None:
    if len(kept) != len(recounted) or set(kept) != set(recounted):
        expect(owner, what, len(kept), f"{len(recounted)}, of which it lacks {len(set(recounted) - set(kept))}")
