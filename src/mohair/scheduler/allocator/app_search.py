"""Tries to serve one application: its gangs, and then its asks in order, each as far as the limits allow."""

from enum import Enum, auto
from typing import Final

from mohair.model.resources import Resource
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator import worker_headroom
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.allocator.locality import may_go_anywhere
from mohair.scheduler.allocator.placer import Placer
from mohair.scheduler.search_cache import MORE_THAN_ANY_NODE
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import AppPartition, PendingAsk, QueuePartition


class TryResult(Enum):
    """What came of trying one application."""

    SERVED = auto()  # It got a grant or a reservation.
    NO_NODE = auto()  # The limits let it have more, and no node would do.
    LIMITED = auto()  # A limit stopped an ask of its. Other applications' use bears on that.
    USER_AT_LIMIT = auto()  # Its user's limit stopped it, and will stop the user's other applications in the leaf.
    QUEUE_FULL = auto()  # Its ask exceeds its queue's room, and the policy lets no later application pass it.


# Looking a member up on its class is slow, and these are on the path of every grant.
SERVED: Final = TryResult.SERVED
NO_NODE: Final = TryResult.NO_NODE
LIMITED: Final = TryResult.LIMITED
USER_AT_LIMIT: Final = TryResult.USER_AT_LIMIT
QUEUE_FULL: Final = TryResult.QUEUE_FULL


class AppSearch:
    """Tries one application's gangs and asks against its limits.

    After a try in vain, `needs_mib` is the least that a node must have free for another to end differently. That holds
    while nothing changes in the application's leaf. It is zero wherever a change elsewhere may help.
    """

    def __init__(self, accounting: Accounting, backfill: Backfill, placer: Placer) -> None:
        self.needs_mib = 0
        self.withheld_named: dict[tuple[QueuePartition, str], int] = {}  # In this walk, beneath each parent.
        self._accounting = accounting
        self._policy = accounting.policy
        self._sizing = accounting.tree.sizing
        self._backfill = backfill
        self._placer = placer
        self._partition = placer.partition
        self._root = accounting.tree.root.partitions[placer.partition.label]

    def try_app(self, app_part: AppPartition, room_mib: int, room_vcores: int) -> TryResult:
        """Make one grant or node reservation for the application, within the room that its queues have left."""
        policy, partition, leaf = self._policy, self._partition, app_part.leaf
        self.needs_mib = 0 if app_part.gangs else MORE_THAN_ANY_NODE
        if app_part.gangs and any(map(self._placer.grant_gang, app_part.gangs.values())):
            return SERVED
        if app_part.gangs and self._backfill.reserve_in_turn(app_part):
            return SERVED
        if partition.queue_gang_reservations and self._backfill.queue_reservation_against(app_part):
            self.needs_mib = 0
            return LIMITED
        # A node reservation may be traded for room elsewhere, so what it is charged is no obstacle.
        can_trade = policy.charges_reservations and app_part.reservation_count > 0
        over_user = policy.user_limit(app_part) is not None
        if over_user and (not can_trade or policy.user_limit(app_part, app_part.reserved * -1)):
            self._accounting.cache.set_apart(app_part.user)
            has_exceptions = app_part.user.reservation_count or partition.gangs or partition.queue_gang_reservations
            return LIMITED if has_exceptions else USER_AT_LIMIT
        outcome = NO_NODE
        for ask in app_part.asks:
            if ask.for_master and not worker_headroom.master_may_start(policy, ask):
                return LIMITED
            size = ask.size
            over_queue = size.memory_mib > room_mib or size.vcores > room_vcores
            is_charged = can_trade and bool(ask.reservations)
            if size.named and self.exceeds_named(leaf, size):
                over_queue, is_charged = True, is_charged and not self.exceeds_named(leaf, size, is_charged=True)
            if over_queue and not (is_charged and min(room_mib, room_vcores) >= 0):
                if policy.blocks_in_order:
                    return QUEUE_FULL
                outcome = LIMITED
                if size.memory_mib <= leaf.max_mib - leaf.mib:
                    self.needs_mib = 0  # It is up to another queue.
                continue
            must_trade = over_queue or over_user
            if must_trade and not ask.reservations:
                return LIMITED
            if app_part.pending_mib == self._root.pending_mib and self._grant_many(ask, room_mib, room_vcores):
                return SERVED
            if self._placer.grant_one(ask, must_trade) or self._reserve(ask, must_trade):
                return SERVED
            # A constraint may be waiting for the very containers that are asked for after it.
            if policy.keeps_priority_order and not ask.rule and may_go_anywhere(self._accounting, ask):
                if leaf.is_capped and not policy.blocks_in_order and ask is not app_part.asks[-1]:
                    self.needs_mib = 0  # Once others have taken its queue's room, the next ask may pass this one.
                break
        return outcome

    def exceeds_named(self, leaf: QueuePartition, size: Resource, is_charged: bool = False) -> bool:
        """Whether a container needs more of a named resource than its queues have left."""
        for name, amount in size.named if leaf.is_capped else ():
            if (0 if is_charged else amount) > self._named_room(leaf, name):
                return True
        return False

    def withhold_named(self, leaf: QueuePartition) -> None:
        """Keep what a leaf has left of each named resource from the later queues of this walk."""
        for name, _ in self._partition.nodes.capacity.named:
            room = max(self._named_room(leaf, name), 0)
            for queue in leaf.ancestry[1:]:
                self.withheld_named[queue, name] = self.withheld_named.get((queue, name), 0) + room

    def _named_room(self, leaf: QueuePartition, name: str) -> int:
        """The root's room is a limit only where later applications wait. Otherwise it is for the nodes to refuse."""
        room, withheld = AMPLE, self.withheld_named
        for queue in leaf.ancestry if self._policy.blocks_in_order else leaf.ancestry[:-1]:
            left = queue.maximum.get(name) - queue.named.get(name) - (withheld.get((queue, name), 0) if withheld else 0)
            room = left if left < room else room
        return room

    def _grant_many(self, ask: PendingAsk, room_mib: int, room_vcores: int) -> bool:
        """Grant at once all that no limit can stop. With nobody else waiting, each walk would lead here again.

        Churn at load 0.9 needs it.
        """
        app_part, size, partition = ask.app_partition, ask.size, self._partition
        if ask is not app_part.asks[0] or ask.reservations or size.named or not ask.is_plain:
            return False
        if partition.gangs or partition.gang_reservation or partition.queue_gang_reservations:
            return False
        count = min(ask.count, self._policy.count_within_user_limit(app_part, size))
        count = min(count, (room_mib - self._sizing.min_mib) // size.memory_mib)
        count = min(count, (room_vcores - self._sizing.min_vcores) // (size.vcores or 1))
        return self._placer.grant_many(ask, count)

    def _reserve(self, ask: PendingAsk, must_trade: bool) -> bool:
        """Keep room for an ask that found no node, in the policy's way. True if it has reserved a node."""
        if len(ask.reservations) < ask.count and self._policy.may_reserve(ask):
            self.needs_mib = 0  # Even a full node may become one to reserve.
            return not must_trade and self._placer.reserve_node(ask)
        if self._policy.reserves_for_starving:
            self._backfill.reserve_for_starving(ask)
        if ask.size.memory_mib < self.needs_mib:
            self.needs_mib = ask.size.memory_mib
        return False
