"""Finds nodes for a container or a gang, and grants or reserves them.

Nodes are tried round from the first, as Hadoop's heartbeats would offer them, so that a cluster fills and fragments
as a real one does.
"""

from collections.abc import Callable

from mohair.model.resources import NOTHING, Resource, excess
from mohair.scheduler.accounting import TAGGED_GANG, Accounting
from mohair.scheduler.allocator import worker_headroom
from mohair.scheduler.allocator.backfill import Backfill, left_beside
from mohair.scheduler.allocator.locality import may_go_anywhere, nearby
from mohair.scheduler.binpack import Room, pack
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import AppPartition, Assignment, Gang, Partition, PendingAsk, SchedulerNode


class Placer:
    """Places in one partition. A method that may find no node returns whether it found one."""

    def __init__(self, accounting: Accounting, backfill: Backfill, partition: Partition) -> None:
        self.partition = partition
        self.ceiling_mib = 0  # No open node had so much free when the present walk began.
        self.is_suspended = False  # The last pass stopped at its limit.
        self._limit = 0
        self._accounting = accounting
        self._policy = accounting.policy
        self._sizing = accounting.tree.sizing
        self._backfill = backfill
        self._nodes = partition.nodes
        self._granted: list[Assignment] = []
        self._cursor = 0  # The slot of the next node to try.
        self._passed: SchedulerNode | None = None  # The node that `charge_next_node` last stopped at, to reserve it.
        self._stride = int(self._policy.spreads)  # How far that moves after a grant.

    def begin(self, granted: list[Assignment], limit: int = AMPLE, slot: int = 0) -> None:
        """Start a pass at a slot, or go on with one that was suspended. Its grants are added to `granted`."""
        self._granted, self._limit, self._cursor = granted, limit, self._cursor if self.is_suspended else slot
        self.is_suspended = False

    def grant_one(self, ask: PendingAsk, must_trade: bool) -> bool:
        """Grant one container, or reserve a node on the way. One that `must_trade` gives up a node reservation."""
        if ask.size.memory_mib >= self.ceiling_mib and not ask.preferred:  # For Fair's churn at load 1.2.
            return False
        kept = self._backfill.room_against(ask.app_partition) if self.partition.gang_reservation else None
        if ask.is_plain and not kept:
            node = self._anywhere(ask, None)
        else:
            node = self._find(ask, self._acceptor(ask, kept or {}))
        if not node:
            return False
        if must_trade:
            if not self._policy.may_trade(ask):
                return False
            self._accounting.trim_reservations(ask, len(ask.reservations) - 1)
        elif node.slot != self._cursor and (passed := self._passed_to_reserve(ask, node, ask.count)):
            self._reserve(ask, passed)
            return True
        self._grant(ask, node, ask.app_partition)
        return True

    def grant_many(self, ask: PendingAsk, max_count: int) -> bool:
        """Grant up to so many containers of a plain ask, and charge the queues once for them all."""
        count, max_count, app_part = 0, min(max_count, self._limit - len(self._granted)), ask.app_partition
        if self._policy.spreads or self._accounting.assignment_limit:
            # Each grant takes one node at most, so if there are enough now, none will be reserved on the way.
            wanted = 0 if max_count < 1 or self._nodes.has_memory_on(ask.count, ask.size) else ask.count
            while count < max_count and self.charge_next_node(ask, wanted - count):
                count += 1
        else:  # Each search would find the same node again, until it was full.
            while count < max_count and (node := self._nodes.find(ask.size, self._cursor, None)):
                fitting = min(max_count - count, self._nodes.count_fitting(node, ask.size))
                self._granted += self._accounting.fill_node(ask, node, fitting)
                count, self._cursor = count + fitting, node.slot
        if count:
            self._accounting.charge_queues(app_part.leaf, ask.size.memory_mib * count, ask.size.vcores * count)
            self._accounting.charge_ask(ask, app_part, count)
        return count > 0

    def charge_next_node(self, ask: PendingAsk, wanted: int) -> bool:
        """Begin a grant to a plain ask, unless it is to reserve a node first. The caller charges its queues and it."""
        self._passed = None
        if (node := self._nodes.find(ask.size, self._cursor, None)) is None:
            return False
        if wanted > 1 and node.slot != self._cursor and (passed := self._passed_to_reserve(ask, node, wanted)):
            self._passed = passed
            return False
        self._granted.append(self._accounting.charge_node(ask, node, ask.app_partition, None))
        self._cursor = node.slot + self._stride
        return True

    def reserve_instead(self, ask: PendingAsk) -> bool:
        """Reserve a node for the ask that `charge_next_node` has just refused."""
        if self._passed is None:
            return self._policy.may_reserve(ask) and self.reserve_node(ask)
        self._reserve(ask, self._passed)
        return True

    def grant_gang(self, gang: Gang) -> bool:
        """Grant all of a gang, if its limits and the room that is kept for other gangs allow."""
        app_part, nodes, backfill = gang.app_partition, self._nodes, self._backfill
        if not (nodes.has_named(gang.total) and nodes.any_open()) or backfill.queue_reservation_against(app_part, gang):
            return False
        if limit := self._policy.limit_on(gang):
            if limit.per_user:
                self._accounting.cache.set_apart(gang.user)
            return False
        kept = backfill.room_against(app_part, gang)
        if not self.has_room_for_each_role(gang, kept):
            return False
        offered = nodes.with_room(gang.sizes[0]) if len(gang.sizes) == 1 else nodes.available(0, only_open=True)
        rooms = ((node, left_beside(kept.get(node), node.free)) for node in offered)
        if not (packing := pack(gang.members, rooms, self._sizing)):
            return False
        members: dict[Assignment, None] = {}
        for ask, node in packing:
            self._granted.append(self._accounting.grant(ask, node, app_part, members))
        if gang.name == TAGGED_GANG:
            app_part.app.first_gang = 0
        self._accounting.rebuild_pending(app_part.app)
        return True

    def lend(self, ask: PendingAsk) -> bool:
        """Grant one container here to an ask of another partition."""
        kept = self.partition.gang_reservation.room if self.partition.gang_reservation else {}
        if not (ask.closed or may_go_anywhere(self._accounting, ask)):
            return False
        if not (node := self._anywhere(ask, self._acceptor(ask, kept))):
            return False
        borrower = self._accounting.app_partition(ask.app_partition.app, self.partition.label)
        if not self._policy.may_borrow(borrower):
            return False
        self._grant(ask, node, borrower)
        return True

    def reserve_node(self, ask: PendingAsk) -> bool:
        """Reserve the first node that the ask could use once more of it is free."""
        nodes, only_open = self._nodes, not self._policy.reserves_full_nodes
        for_gang = self.partition.gang_reservation
        only_named = self._policy.reserves_only_named(ask)
        anywhere = not only_named and may_go_anywhere(self._accounting, ask)
        for node in nodes.available(self._cursor, only_open) if anywhere else nearby(self._accounting, ask):
            if node.is_reserved or node.cordoned or (for_gang and node in for_gang.room):
                continue
            if only_named and not ask.names(node):
                continue
            if only_open and not anywhere and not nodes.has_room(node, self._sizing.minimum):
                continue
            # One that has room was refused for another reason, which waiting will not cure.
            if self._sizing.fits(ask.size, node.capacity) and ask.permits(node) and not nodes.has_room(node, ask.size):
                self._reserve(ask, node)
                return True
        return False

    def serve_reservation(self, reservation: Assignment) -> None:
        """End a node reservation if its node now has room, and grant its container unless a limit has come between."""
        ask, node, size = reservation.ask, reservation.node, reservation.size
        if self._nodes.has_room(node, size):
            self._accounting.unreserve(node)
            if self._is_within_maximums(ask) and self._acceptor(ask, {})(node):
                self._grant(ask, node, ask.app_partition)

    def serve_preempted_for(self) -> None:
        """Offer the room of each victim that has ended to the application that it was preempted for."""
        preempted_for = self._policy.preempted_for
        owed: dict[tuple[SchedulerNode, AppPartition], Resource] = {}
        for victim in [each for each in preempted_for if each not in each.node.assignments]:
            key = victim.node, preempted_for.pop(victim)
            owed[key] = owed.get(key, NOTHING) + victim.size
        for (node, app_part), left in owed.items():
            while left != NOTHING and (ask := self._next_on(node, app_part)):
                left = excess(left, ask.size)
                self._grant(ask, node, app_part)

    def _next_on(self, node: SchedulerNode, app_part: AppPartition) -> PendingAsk | None:
        """The application's first ask that may use a node, if that fits there and within its limits."""
        if node.cordoned or self._nodes.by_id.get(node.id) is not node or app_part not in app_part.leaf.apps:
            return None
        ask = next((each for each in app_part.asks if each.permits(node)), None)
        if not ask or not self._nodes.has_room(node, ask.size) or not self._is_within_maximums(ask):
            return None
        if ask.for_master and not worker_headroom.master_may_start(self._policy, ask):
            return None
        if self.partition.queue_gang_reservations and self._backfill.queue_reservation_against(app_part):
            return None
        return ask if self._acceptor(ask, self._backfill.room_against(app_part))(node) else None

    def _is_within_maximums(self, ask: PendingAsk) -> bool:
        queues = ask.app_partition.leaf.ancestry[:-1]
        return all(self._sizing.fits(queue.used + ask.size, queue.maximum) for queue in queues)

    def trade_reservation(self) -> bool:
        """Give up one node reservation for a grant elsewhere: they can use up a queue's room while nodes have some."""
        for size, reservations in self.partition.reservations.items() if self._policy.charges_reservations else ():
            # For Capacity's churn at load 1.2.
            if size.memory_mib >= self.ceiling_mib or not self._nodes.find(size, 0, None):
                continue
            refused: set[PendingAsk] = set()  # The first usually trades, so the thousands behind it are not listed.
            for reservation in reservations:
                if reservation.ask not in refused and self.grant_one(reservation.ask, must_trade=True):
                    return True
                refused.add(reservation.ask)
        return False

    def has_room(self, ask: PendingAsk, kept: Room) -> bool:
        """Whether any node that an ask permits has room for one of its containers, beside what is `kept` on it."""
        size = ask.size
        if ask.preferred and not self._sizing.fits(self._sizing.minimum, size):
            return True  # A node that it names need not be open.
        if size.memory_mib >= self.ceiling_mib or not self._nodes.has_named(size):
            return False
        return self._nodes.find(size, 0, self._acceptor(ask, kept)) is not None

    def has_room_for_each_role(self, gang: Gang, kept: Room) -> bool:
        """Whether each of a gang's roles would fit if it were the only one. It looks only at nodes that could help."""
        if not self._nodes.has_named(gang.total):
            return False
        return all(self._has_room_for_role(ask, count, kept) for ask, count in gang.members)

    def has_node_to_reserve(self, ask: PendingAsk) -> bool:
        """Whether any node that may be reserved could ever have a container of the ask."""
        kept = self.partition.gang_reservation.room if self.partition.gang_reservation else {}
        for node in self._nodes.available(0, only_open=not self._policy.reserves_full_nodes):
            if node not in kept and self._sizing.fits(ask.size, node.capacity) and ask.permits(node):
                return True
        return False

    def _has_room_for_role(self, ask: PendingAsk, lacking: int, kept: Room) -> bool:
        def is_enough(node: SchedulerNode) -> bool:
            nonlocal lacking
            if ask.permits(node):
                count = self._sizing.how_many(ask.size, left_beside(kept.get(node), node.free))
                lacking -= min(count, 1) if ask.spread else count
            return lacking <= 0

        return self._nodes.find(ask.size, 0, is_enough) is not None

    def _find(self, ask: PendingAsk, accept: Callable[[SchedulerNode], bool]) -> SchedulerNode | None:
        """A node that the ask prefers, or else any, once it has waited long enough."""
        if ask.preferred:
            one_each = not (self._policy.fills_preferred or ask.closed)
            for node in nearby(self._accounting, ask):
                if one_each and (not ask.names(node) or any(each.ask is ask for each in node.assignments)):
                    continue
                if not (node.is_reserved or node.cordoned) and self._nodes.has_room(node, ask.size) and accept(node):
                    return node
        return self._anywhere(ask, accept) if may_go_anywhere(self._accounting, ask) else None

    def _anywhere(self, ask: PendingAsk, accept: Callable[[SchedulerNode], bool] | None) -> SchedulerNode | None:
        if ask.size.named and self._policy.packs(ask):
            return self._nodes.tightest(ask.size, accept)
        return self._nodes.find(ask.size, self._cursor, accept)

    def _passed_to_reserve(self, ask: PendingAsk, found: SchedulerNode, wanted: int) -> SchedulerNode | None:
        """The node without room that Hadoop would have offered before the one found, if the ask would reserve it.

        Its last container would give that up again, so none is reserved where all that are `wanted` have a node.
        """
        policy, nodes, size = self._policy, self._nodes, ask.size
        if not policy.reserves_nodes or len(ask.reservations) + 1 >= wanted or not policy.may_reserve(ask):
            return None
        if ask.rule or self.partition.gang_reservation or (size.named and policy.packs(ask)):
            return None
        if nodes.has_memory_on(wanted, size):
            return None
        for node in nodes.available(self._cursor, only_open=not policy.reserves_full_nodes):
            if node is found:
                return None
            if self._sizing.fits(size, node.capacity) and ask.permits(node):
                if nodes.has_room(node, size) or policy.reserves_only_named(ask) or ask.names(found):
                    return None
                if not policy.charges_reservations and policy.maximum_against(ask.app_partition, size * wanted):
                    return None  # Fair gives it up when the queue reaches its maximum.
                return node if may_go_anywhere(self._accounting, ask) else None
        return None

    def _reserve(self, ask: PendingAsk, node: SchedulerNode) -> None:
        self._accounting.reserve(ask, node)
        self._cursor = node.slot + 1

    def _acceptor(self, ask: PendingAsk, kept: Room) -> Callable[[SchedulerNode], bool]:
        """The test of whether the ask may use a node that has room for it."""
        sizing = self._sizing

        def accept(node: SchedulerNode) -> bool:
            if node in kept and not self._nodes.has_room_beside(node, ask.size, kept[node]):
                return False
            return ask.permits(node) and (not ask.for_master or worker_headroom.kept_on_nodes(ask, node, sizing))

        return accept

    def _grant(self, ask: PendingAsk, node: SchedulerNode, app_part: AppPartition) -> None:
        self._granted.append(self._accounting.grant(ask, node, app_part))
        self._cursor = node.slot + self._stride
        if ask.preferred and ask.names(node):
            ask.since_ms = self._accounting.now_ms
        if self.partition.gangs or self.partition.gang_reservation:
            self._backfill.note_grant(ask, app_part, node)
