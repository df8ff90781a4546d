"""Reserves room for a waiting gang, so that smaller jobs cannot starve it, and lets short jobs use it meanwhile.

The gang that has waited longest reserves room on the nodes it will run on, and waits only for what runs there
already. A gang that its queue's or its user's limit keeps out reserves what is left under that limit instead.
Others may backfill reserved room only if their timeouts say that they will be gone before the gang could start.
Priority comes before all that: a reservation never keeps out an application that outranks its gang's.

Where users share a leaf, gangs that reserved one after another would keep everyone else out for good. So once a gang
has started while another user waited, the next reserves only when the search reaches it in its user's turn.
"""

from collections.abc import Callable

from mohair.model.resources import NOTHING, Resource, excess
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator import planning, starvation
from mohair.scheduler.allocator.exemptions import Exemptions
from mohair.scheduler.allocator.gang_order import GangOrder, waits_for_turn
from mohair.scheduler.binpack import Room, room_taken
from mohair.scheduler.policy import Limit
from mohair.scheduler.state import (
    AppPartition,
    Assignment,
    Gang,
    GangReservation,
    Partition,
    PendingAsk,
    SchedulerApp,
    SchedulerNode,
    User,
    total_size,
)


class Backfill:
    """Begins and ends gang reservations, and says whom each keeps out.

    `filling` has the users who share a leaf, and have had single containers in this pass while gangs waited.
    """

    def __init__(self, accounting: Accounting) -> None:
        self._accounting = accounting
        self._tree = accounting.tree
        self.exemptions = Exemptions(accounting)
        self._order = GangOrder(accounting, self.exemptions)
        self.filling: set[User] = set()

    def update(self, partition: Partition, gave_way: set[Gang]) -> None:
        """End the reservations of gangs that no longer wait, and reserve for those that are next.

        `gave_way` collects the gangs that gave up their nodes in this pass at a limit under which they cannot reserve.
        They take none again until the next, or they might come and go for ever as node reservations do.
        """
        for reservation in partition.gang_reservations:
            if not self._is_wanted(reservation):
                self.end(reservation)
        fit_nowhere: set[Gang] = set()

        def may_have_nodes(gang: Gang) -> bool:
            return gang not in gave_way and gang not in fit_nowhere and self.may_reserve_on_nodes(gang)

        while partition.gangs and (gang := self._next_to_reserve(partition, may_have_nodes)):
            if not self.reserve_for(gang, gave_way):
                fit_nowhere.add(gang)

    def reserve_for(self, gang: Gang, gave_way: set[Gang]) -> bool:
        """Reserve under the limit that keeps a gang out, or else on nodes. False if no wait would make it fit."""
        on_nodes = gang.app_partition.partition.gang_reservation
        if not (limit := self._accounting.policy.limit_on(gang)):
            return self._reserve_on_nodes(gang)
        if may_reserve := self.may_reserve_under_limit(gang):
            self._reserve_under_limit(gang, limit)
        if on_nodes and on_nodes.gang is gang:
            self.end(on_nodes)  # Other queues should not wait for its own.
            if not may_reserve:
                gave_way.add(gang)
        elif on_nodes and not on_nodes.gang.is_single and not self._is_wanted(on_nodes):
            self.end(on_nodes)
        return True

    def may_reserve_under_limit(self, gang: Gang) -> bool:
        limit = self._accounting.policy.limit_on(gang)
        return bool(limit and not limit.queue.gang_reservation and not self._can_never_fit(gang, limit))

    def may_reserve_on_nodes(self, gang: Gang) -> bool:
        """Whether it is for the nodes alone to say, once no other gang has reserved them."""
        if self._accounting.policy.limit_on(gang) or waits_for_turn(gang.app_partition):
            return False
        return not self._waits_under_limit(gang)

    def reserve_for_starving(self, ask: PendingAsk) -> None:
        """Reserve room for one container that has found none, unless room is reserved already."""
        if not ask.app_partition.partition.gang_reservation:
            self._reserve_on_nodes(Gang("", ask.app_partition, -1, [(ask, 1)], is_single=True))

    def reserve_in_turn(self, app_part: AppPartition) -> bool:
        """Reserve room for a gang that was to wait for its user's turn, now that a walk has reached it."""
        if not waits_for_turn(app_part):
            return False
        held, policy = app_part.partition.gang_reservation, self._accounting.policy
        if held and not (held.gang.is_single and starvation.goes_before(policy, held, app_part)):
            return False
        return any(
            self._reserve_on_nodes(gang) for gang in app_part.gangs.values() if not self._waits_under_limit(gang)
        )

    def note_grant(self, ask: PendingAsk, app_part: AppPartition, node: SchedulerNode) -> None:
        """Take in the grant of a single container, while a gang waits or room is reserved."""
        reservation = app_part.partition.gang_reservation
        if app_part.leaf.by_user and ask.app_partition is app_part:
            self.filling.add(app_part.user)
        if reservation and reservation.gang.is_single:
            if reservation.gang.members[0][0] is ask:
                self.end(reservation)
        elif ask.stays:
            self._exempt(app_part, node)

    def end_pass(self, partition: Partition) -> None:
        self.filling.clear()
        if partition.gang_reservation:
            partition.gang_reservation.filling.clear()

    def end(self, reservation: GangReservation) -> None:
        partition = reservation.gang.app_partition.partition
        if reservation.queue:
            reservation.queue.gang_reservation = None
            partition.queue_gang_reservations.remove(reservation)
        else:
            partition.gang_reservation = None
        self._accounting.cache.invalidate()

    def end_all(self) -> None:
        """End every gang reservation, after a change to the nodes or the queues that may have spoilt the plans."""
        for partition in self._tree.partitions.values():
            for reservation in partition.gang_reservations:
                self.end(reservation)

    def end_outranked(self, app: SchedulerApp) -> None:
        """End the reservations that an application which has begun to ask should have instead."""
        for app_part in app.partitions.values():
            for reservation in app_part.partition.gang_reservations:
                if self._displaces(app_part, reservation):
                    self.end(reservation)

    def due_gang(self, partition: Partition) -> Gang | None:
        """The gang that is tried before any walk: the one for which room is kept, unless it is outranked.

        Nor is one that would borrow, or it could take back the room that it has just been preempted from.
        """
        if (
            not (reservation := partition.gang_reservation)
            or reservation.gang.is_single
            or self.exemptions.borrows(reservation.gang)
        ):
            return None
        return None if self._accounting.policy.is_outranked(reservation.gang.app_partition) else reservation.gang

    def queue_reservation_against(self, app_part: AppPartition, gang: Gang | None = None) -> GangReservation | None:
        """The reservation under a queue's or a user's limit that keeps the application, or this gang of its, out."""
        for queue in app_part.leaf.ancestry:
            reservation = queue.gang_reservation
            if (
                reservation
                and reservation.user in (None, app_part.user)
                and self.exemptions.bars(reservation, app_part, gang)
            ):
                return reservation
        return None

    def room_against(self, app_part: AppPartition, gang: Gang | None = None) -> Room:
        """The reserved room on nodes that the application, or this gang of its, may not use."""
        reservation = app_part.partition.gang_reservation
        return reservation.room if reservation and self.exemptions.bars(reservation, app_part, gang) else {}

    def could_reserve(self, gang: Gang) -> bool:
        """Whether the gang would fit on the nodes that take work, once all other applications had gone."""
        return bool(planning.plan(self._tree, gang, only_workers_go=False))

    def _is_wanted(self, reservation: GangReservation) -> bool:
        gang = reservation.gang
        if gang.is_single:
            return starvation.is_wanted(self._accounting, reservation)
        if not reservation.queue and self._waits_under_limit(gang):
            return False  # Or each of the two would wait for the other's room.
        return gang in gang.app_partition.partition.gangs

    def _waits_under_limit(self, gang: Gang) -> bool:
        """Whether another gang's reservation under a limit keeps this one out."""
        return bool(self.queue_reservation_against(gang.app_partition, gang))

    def _displaces(self, app_part: AppPartition, reservation: GangReservation) -> bool:
        policy, theirs = self._accounting.policy, reservation.gang
        if policy.outranks(app_part, theirs.app_partition):
            return theirs.is_single or bool(app_part.gangs)
        if not theirs.is_single or app_part.user is theirs.app_partition.user or not app_part.asks:
            return False
        # One that can use the reserved room is served no later than the starving ask.
        ask, (node,) = app_part.asks[0], reservation.room
        can_use = self._tree.sizing.fits(ask.size, theirs.total) and ask.permits(node)
        return not can_use and starvation.goes_before(policy, reservation, app_part)

    def _exempt(self, app_part: AppPartition, node: SchedulerNode) -> None:
        """Exempt an application whose master or daemon has been let into reserved room, and is in the way now."""
        on_nodes, left = app_part.partition.gang_reservation, node.capacity - node.masters - node.daemons
        if on_nodes and not self._tree.sizing.fits(on_nodes.room.get(node, NOTHING), left):
            self.exemptions.add(on_nodes, [app_part.app])
        for queue in app_part.leaf.ancestry:
            if queue.gang_reservation and queue.gang_reservation.user in (None, app_part.user):
                self.exemptions.add(queue.gang_reservation, [app_part.app])

    def _next_to_reserve(self, partition: Partition, may_have_nodes: Callable[[Gang], bool]) -> Gang | None:
        """The first gang that is to reserve room, or to give up its nodes at a limit."""
        policy, held = self._accounting.policy, partition.gang_reservation
        self._accounting.cache.remember_summaries()
        found = [self._order.first_at_limit(partition, self.may_reserve_under_limit)] if partition.has_limits else []
        if not held or held.gang.is_single:
            found.append(self._order.first_within_limits(partition, may_have_nodes))
        elif partition.has_limits and policy.limit_on(held.gang):
            found.append(held.gang)
        return min([gang for gang in found if gang], key=self._order.place, default=None)

    def _can_never_fit(self, gang: Gang, limit: Limit) -> bool:
        """Whether the cluster or the queue has shrunk since the gang was accepted, so nobody should wait for it."""
        if limit.per_user:
            ceiling = self._accounting.policy.user_ceiling(gang.app_partition)
            return bool(ceiling and not self._tree.sizing.fits(gang.all_but_last, ceiling.limit))
        return not self._tree.sizing.fits(gang.total, limit.limit)

    def _reserve_under_limit(self, gang: Gang, limit: Limit) -> None:
        queue = limit.queue
        reservation = GangReservation(gang, queue, gang.app_partition.user if limit.per_user else None)
        daemons = [each for each in _daemons(queue.partition) if queue in each.app_partition.leaf.ancestry]
        if not self._tree.sizing.fits(queue.masters + total_size(daemons) + gang.total, limit.limit):
            with_masters = {
                each.app
                for leaf in queue.leaves()
                for there in leaf.queue.partitions.values()  # A master may be under another label.
                for each in there.holders
                if each.app.master and queue.partition.label in each.app.partitions
            }
            self.exemptions.add(reservation, (with_masters | {each.app for each in daemons}) - {gang.app})
        self._accounting.cache.note_exempt(gang.app)
        if reservation.user:
            self._accounting.cache.set_apart(reservation.user)
        queue.gang_reservation = reservation
        queue.partition.queue_gang_reservations.append(reservation)

    def _reserve_on_nodes(self, gang: Gang) -> bool:
        """Reserve room for a gang, in place of any for a starving ask. False if no wait would make it fit."""
        app_part, reservation = gang.app_partition, GangReservation(gang)
        partition = app_part.partition
        # Others' workers end by themselves. Masters and daemons end only if workers are let in, so they come last.
        if not (packing := planning.plan(self._tree, gang, only_workers_go=True)):
            if not (packing := planning.plan(self._tree, gang, only_workers_go=False)):
                return False
            if not gang.is_single:  # Those workers may in turn need the room of any job's daemons.
                in_the_way = [each for _, node in packing for each in node.assignments if each.ask.stays]
                self.exemptions.add(reservation, {each.app for each in in_the_way + _daemons(partition)} - {gang.app})
        reservation.room = room_taken(packing)
        if gang.is_single and not self._is_wanted(reservation):
            return False
        for node in reservation.room:
            self._accounting.unreserve(node)
        if gang.is_single:
            reservation.yielding = starvation.yielding_on(self._accounting.policy, app_part, packing[0][1])
        else:
            reservation.filling = self.filling - {app_part.user}
            self._accounting.cache.note_exempt(gang.app)
        if partition.gang_reservation:
            self.end(partition.gang_reservation)
        partition.gang_reservation = reservation
        return True


def _daemons(partition: Partition) -> list[Assignment]:
    nodes = [node for node in partition.nodes.by_id.values() if node.daemons.memory_mib]
    return [each for node in nodes for each in node.assignments if each.ask.stays and not each.for_master]


def left_beside(kept: Resource | None, free: Resource) -> Resource:
    """What is left of a node's free room beside what is kept there for a gang."""
    return excess(free, kept) if kept else free
