"""Keeps room for a waiting gang, so that smaller jobs cannot starve it.

The gang that has waited longest earmarks the hosts it will run on, and waits only for what runs there
already. A gang that its queue's or its user's limit keeps out takes a turn under that limit instead.
Others may use kept room only if they have declared that they will be gone before the gang could start.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from mohair.model.resources import NOTHING, Resource, excess
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator.binpack import pack
from mohair.scheduler.policies.base import Limit
from mohair.scheduler.state import (
    AppPartition,
    Gang,
    GangReservation,
    Partition,
    PendingAsk,
    QueuePartition,
    SchedulerApp,
    SchedulerNode,
)


class Backfill:
    def __init__(self, accounting: Accounting) -> None:
        self._accounting = accounting
        self._start_ms: dict[GangReservation, int] = {}
        self._version = -1

    def limit_on(self, gang: Gang) -> tuple[QueuePartition, Limit] | None:
        """The limit of a queue or of the user that keeps the gang out, and the share that it belongs to."""
        app_partition, policy = gang.app_partition, self._accounting.policy
        sizing, capacity = self._accounting.tree.sizing, app_partition.leaf.partition.nodes.capacity
        if obstacle := maximum_against(self._accounting, app_partition, gang.total):
            return obstacle
        # As for one container, the user must be within their part of the queue before. But that part shrinks
        # as other users wait, and gangs would wait for each other: so only the ceiling bounds how far over it goes.
        limit, ceiling = policy.user_limit(app_partition), policy.user_ceiling(app_partition)
        if not limit and ceiling and not sizing.fits(app_partition.user.used + gang.all_but_last, ceiling.limit):
            limit = ceiling._replace(used=app_partition.user.used)
        return (app_partition.leaf, limit) if limit and not sizing.fits(capacity, limit.limit) else None

    def assign(self, partition: Partition) -> None:
        """End the turns of gangs that no longer wait, and give turns to those that are next."""
        for turn in partition.gang_reservations:
            if turn.gang.lone:
                demand = turn.gang.members[0][0]
                over = bool(partition.gangs) or demand not in demand.app_partition.asks
                over = over or bool(demand.rule and not all(map(demand.permits, turn.earmarks)))
            else:
                over = turn.gang not in partition.gangs
            if over:
                self.end(partition, turn)
        # Of gangs that are alike, the first speaks for the rest.
        for gang in sorted((next(iter(alike)) for alike in partition.alike.values()), key=lambda gang: gang.serial):
            if obstacle := self.limit_on(gang):
                if partition.gang_reservation and partition.gang_reservation.gang is gang:
                    self.end(partition, partition.gang_reservation)  # Other queues should not wait for its own.
                if not obstacle[0].gang_reservation and not self._never_under(gang, obstacle[1]):
                    self._begin_under_limit(gang, *obstacle)
            elif not partition.gang_reservation and not self.queue_turn_against(gang.app_partition, gang):
                self._begin_on_hosts(gang)

    def offer_lone(self, demand: PendingAsk) -> None:
        """A single container has found no room."""
        partition = demand.app_partition.leaf.partition
        if not partition.gang_reservation and not partition.gangs:
            self._begin_on_hosts(Gang("", demand.app_partition, -1, [(demand, 1)], lone=True))

    def end(self, partition: Partition, turn: GangReservation) -> None:
        if turn.queue:
            turn.queue.gang_reservation = None
            partition.queue_gang_reservations.remove(turn)
        else:
            partition.gang_reservation = None
        self._accounting.unsettle()

    def end_all(self, partition: Partition) -> None:
        """The nodes or the queues have changed, and the plans may no longer be the best or even possible."""
        for turn in partition.gang_reservations:
            self.end(partition, turn)

    def queue_turn_against(self, app_partition: AppPartition, gang: Gang | None = None) -> GangReservation | None:
        for share in app_partition.leaf.ancestry:
            if (
                (turn := share.gang_reservation)
                and turn.user in (None, app_partition.user)
                and self.bars(turn, app_partition, gang)
            ):
                return turn
        return None

    def earmarks_against(self, app_partition: AppPartition, gang: Gang | None = None) -> dict[SchedulerNode, Resource]:
        turn = app_partition.leaf.partition.gang_reservation
        return turn.earmarks if turn and self.bars(turn, app_partition, gang) else {}

    def earmarks_against_all(self, partition: Partition) -> dict[SchedulerNode, Resource]:
        """Those that `bars` holds against every other application that has declared no length."""
        turn = partition.gang_reservation
        return turn.earmarks if turn and not (turn.gang.lone or turn.exempt or self.borrows(turn.gang)) else {}

    def treats_alike(self, partition: Partition) -> bool:
        """Whether a large ask has a turn, under which a seat fares no better than an earlier one of its likeness."""
        turn = partition.gang_reservation
        return bool(turn and turn.gang.lone and all(each.master or not each.asks for each in turn.exempt))

    def bars(self, turn: GangReservation, app_partition: AppPartition, gang: Gang | None = None) -> bool:
        """Whether the seat, for this gang or for single containers, must keep out of the turn's room."""
        app, theirs, policy = app_partition.app, turn.gang, self._accounting.policy
        if gang is theirs or app in turn.exempt or (gang and turn.queue and gang.serial < theirs.serial):
            return False
        # A job that has begun may need more before it can end, and a single container is not worth that risk.
        if theirs.lone and (app_partition.mib or app.serial <= theirs.app_partition.app.serial):
            return False
        # Preemption would only take this room back from the gang.
        if not turn.queue and policy.is_owed(app_partition.leaf) and self.borrows(theirs):
            return app_partition.leaf is theirs.app_partition.leaf
        if not app.timeout_ms or app is theirs.app_partition.app:
            return True
        return (app.ends_ms or self._accounting.now_ms + app.timeout_ms) > self.earliest_start_ms(turn)

    def borrows(self, gang: Gang) -> bool:
        """Whether, once it ran, preemption could take its room for another queue."""
        policy = self._accounting.policy
        return policy.preemption_interval_ms is not None and not policy.is_owed(gang.app_partition.leaf, gang.total)

    def master_placed(self, app: SchedulerApp, host: SchedulerNode, app_partition: AppPartition) -> None:
        """One that has filled a gap is now in the way, and goes only once its workers have run."""
        turn = app_partition.leaf.partition.gang_reservation
        if (
            turn
            and host in turn.earmarks
            and not self._accounting.tree.sizing.fits(turn.earmarks[host], host.capacity - host.masters)
        ):
            turn.exempt.add(app)
        for share in app_partition.leaf.ancestry:
            if share.gang_reservation and share.gang_reservation.user in (None, app_partition.user):
                share.gang_reservation.exempt.add(app)

    def earliest_start_ms(self, turn: GangReservation) -> int:
        """When the jobs in the way will have made room, if those that declared no length were to end now."""
        if self._version != self._accounting.version:
            self._version, self._start_ms = self._accounting.version, {}
        if turn not in self._start_ms:
            if turn.queue:
                app_partitions = [
                    app_partition for app_partition in turn.queue.all_apps() if turn.user in (None, app_partition.user)
                ]
                obstacle = self.limit_on(turn.gang)
                room = obstacle[1].limit - obstacle[1].used if obstacle else turn.gang.total
                times = [self._when_free(turn.gang.total, room, [(s.app, s.used) for s in app_partitions])]
            else:
                times = [
                    self._when_free(earmark, host.free, [(p.app, p.size) for p in host.assignments])
                    for host, earmark in turn.earmarks.items()
                ]
            self._start_ms[turn] = max(times)
        return self._start_ms[turn]

    def _when_free(self, needed: Resource, room: Resource, holders: Iterable[tuple[SchedulerApp, Resource]]) -> int:
        at_ms = 0
        for app, size in sorted(holders, key=lambda holder: holder[0].ends_ms or 0):
            if self._accounting.tree.sizing.fits(needed, room):
                break
            room, at_ms = room + size, app.ends_ms or 0
        return at_ms

    def _never_under(self, gang: Gang, limit: Limit) -> bool:
        """The cluster or the queue has shrunk since the gang was accepted, and nobody should wait for it."""
        if limit.per_user:
            ceiling = self._accounting.policy.user_ceiling(gang.app_partition)
            return bool(ceiling and not self._accounting.tree.sizing.fits(gang.all_but_last, ceiling.limit))
        return not self._accounting.tree.sizing.fits(gang.total, limit.limit)

    def _begin_under_limit(self, gang: Gang, share: QueuePartition, limit: Limit) -> None:
        turn = share.gang_reservation = GangReservation(
            gang, share, gang.app_partition.user if limit.per_user else None
        )
        if not self._accounting.tree.sizing.fits(share.masters + gang.total, limit.limit):
            turn.exempt = {app_partition.app for app_partition in share.all_apps() if app_partition.app.master}
            turn.exempt.discard(gang.app_partition.app)
        share.partition.queue_gang_reservations.append(turn)

    def _begin_on_hosts(self, gang: Gang) -> None:
        partition, app, sizing = gang.app_partition.leaf.partition, gang.app_partition.app, self._accounting.tree.sizing
        turn = GangReservation(gang)
        # Others' workers end by themselves. Masters end only if their workers are let in, so they come last.
        if not (packing := pack(gang.members, _rooms_to_come(gang.app_partition, masters_stay=True), sizing)):
            if not (packing := pack(gang.members, _rooms_to_come(gang.app_partition, masters_stay=False), sizing)):
                return
            turn.exempt = {p.app for _, host in packing for p in host.assignments if p.for_master} - {app}
        earmarks: defaultdict[SchedulerNode, Resource] = defaultdict(Resource)
        for demand, host in packing:
            earmarks[host] += demand.size
            if host.reservation:
                self._accounting.unhold(host.reservation)
        turn.earmarks, partition.gang_reservation = dict(earmarks), turn


def _rooms_to_come(app_partition: AppPartition, masters_stay: bool) -> Iterator[tuple[SchedulerNode, Resource]]:
    """What each host will have for the seat once others have gone. The least used, which are ready soonest, first."""
    own = app_partition.app.master
    for host in app_partition.leaf.partition.nodes.least_used_first():
        room = host.capacity
        if app_partition.mib:  # Its own containers may be waiting for it, so it cannot wait for them.
            room -= sum((p.size for p in host.assignments if p.app_partition is app_partition), NOTHING)
        if masters_stay:
            room = room - host.masters + (own.size if own and own.node is host else NOTHING)
        yield host, room


def maximum_against(
    accounting: Accounting, app_partition: AppPartition, extra: Resource
) -> tuple[QueuePartition, Limit] | None:
    """The nearest queue that `extra` would take over a maximum that is less than the cluster."""
    for share in app_partition.leaf.ancestry:
        if share.bounded and not accounting.tree.sizing.fits(share.used + extra, share.maximum):
            return share, Limit(accounting.policy.maximum_setting(share), "", share.maximum, share.used)
    return None


def left_beside(earmark: Resource | None, free: Resource) -> Resource:
    """What is left for others on a host."""
    return excess(free, earmark) if earmark else free
