"""Finds the next grant: down the queue tree in the policy's order, to the first ask that has a node.

Nodes are tried round from the first, as Hadoop's heartbeats would offer them, so that a cluster fills and
fragments as a real one does. A walk that finds nothing records on each queue how much room it is waiting
for, and later walks pass it by until there is that much.
"""

from collections.abc import Callable, Iterator
from typing import Final

from mohair.model.queues import NO_LABEL
from mohair.model.resources import Resource
from mohair.scheduler.accounting import TAGGED_GANG, Accounting
from mohair.scheduler.allocator import worker_headroom
from mohair.scheduler.allocator.backfill import Backfill, left_beside
from mohair.scheduler.allocator.binpack import pack
from mohair.scheduler.allocator.locality import may_go_anywhere, nearby
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import AppPartition, Assignment, Gang, Partition, PendingAsk, QueuePartition, SchedulerNode

# As `needs_mib`: no free room would help, and only a change beneath the queue or a new epoch can.
_STALLED: Final = AMPLE
# In place of a `needs_mib`: a grant or a hold was made; or a queue's room has run out, and it stops here.
_SERVED: Final = -1
_OUT_OF_ROOM: Final = -2
# After so many of a leaf's applications in vain, it is cheaper to look at the kinds of thing that the rest want.
_LONG_BACKLOG = 8
_NONE_BARRED: Final[set[object]] = set()


class Search:
    """One pass over one partition, which adds to `placements`."""

    def __init__(
        self, accounting: Accounting, turns: Backfill, partition: Partition, placements: list[Assignment]
    ) -> None:
        self._accounting = accounting
        self._policy = accounting.policy
        self._turns = turns
        self._partition = partition
        self._hosts = partition.nodes
        self._placements = placements
        self._root = accounting.tree.root.partitions[partition.label]
        self._sizing = partition.nodes.sizing
        self._cursor = 0
        # These three are of the present walk.
        self._ceiling_mib = _STALLED  # Every open host has less free.
        self._withheld_mib = self._withheld_vcores = 0  # Room that queues which ran out keep from later ones.
        self._barred: set[object] = set()  # Likenesses of the present leaf's seats that need not be tried.
        self._no_room: set[tuple[Resource, bool]] = set()  # Sizes that found no host, with earmarks or without.

    def run(self) -> None:
        partition, hosts = self._partition, self._hosts
        while True:
            if partition.gangs or partition.gang_reservation or partition.queue_gang_reservations:
                self._turns.assign(partition)
                if (
                    partition.gang_reservation
                    and not partition.gang_reservation.gang.lone
                    and self._try_gang(partition.gang_reservation.gang)
                ):
                    continue
            if not self._root.pending_mib:
                return
            if not (hosts.any_open() or (self._policy.holds_full_hosts and hosts.any_unheld())):
                return
            self._ceiling_mib = hosts.ceiling_mib()
            self._withheld_mib = self._withheld_vcores = 0
            if not (self._walk(self._root, AMPLE, AMPLE) or self._trade()):
                return

    def serve_hold(self, hold: Assignment) -> None:
        """Room has come free on a held host."""
        demand, host, share = hold.ask, hold.node, hold.app_partition.leaf
        if self._hosts.has_room(host, hold.size):
            self._accounting.unhold(hold)
            within = all(self._sizing.fits(each.used + hold.size, each.maximum) for each in share.ancestry[:-1])
            if within and self._acceptor(demand, {})(host):
                self._grant(demand, host, demand.app_partition)

    def lend(self) -> None:
        """Give what is idle in a shared partition to asks that have no label."""
        label, policy = self._partition.label, self._policy
        root = self._accounting.tree.root.partitions[NO_LABEL]

        def order(leaf: QueuePartition) -> list[object]:
            return [policy.rank_share(share) for share in reversed(leaf.queue.partitions[label].ancestry[:-1])]

        def lend_one() -> bool:
            for leaf in sorted(_waiting_leaves(root), key=order):
                for app_partition in leaf.waiting.ordered(policy.rank_app_partition):
                    for demand in app_partition.asks:
                        earmarks = self._partition.gang_reservation.earmarks if self._partition.gang_reservation else {}
                        accept = self._acceptor(demand, earmarks)
                        if not demand.for_master and (host := self._hosts.find(demand.size, self._cursor, accept)):
                            self._grant(demand, host, self._accounting.app_partition(app_partition.app, label))
                            return True
            return False

        while self._hosts.any_open() and lend_one():
            pass

    def _walk(self, share: QueuePartition, room_mib: int, room_vcores: int) -> bool:
        """Make one grant or hold beneath the share, within the room that its ancestors leave."""
        own_mib, own_vcores = share.max_mib - share.mib, share.max_vcores - share.vcores
        room_mib = own_mib if own_mib < room_mib else room_mib
        room_vcores = own_vcores if own_vcores < room_vcores else room_vcores
        epoch = self._accounting.epoch
        if share.apps:
            needs_mib = self._walk_app_partitions(share, room_mib, room_vcores)
        else:
            needs_mib = self._walk_queues(share, room_mib, room_vcores)
        if needs_mib == _SERVED:
            return True
        share.needs_mib, share.epoch = needs_mib, epoch
        return False

    def _walk_queues(self, parent: QueuePartition, room_mib: int, room_vcores: int) -> int:
        """Returns the least that a child needs, unless one is `_SERVED`."""
        epoch, ceiling_mib, needs_mib = self._accounting.epoch, self._ceiling_mib, _STALLED
        for child in parent.waiting.hopefuls(self._policy.rank_share, ceiling_mib, epoch, _NONE_BARRED):
            if child.needs_mib < ceiling_mib or child.epoch != epoch:
                assert isinstance(child, QueuePartition)
                if room_mib < self._sizing.least_mib or room_vcores < self._sizing.least_vcores:
                    return self._out_of_room(parent, needs_mib)
                before_mib, before_vcores = self._withheld_mib, self._withheld_vcores
                if self._walk(child, room_mib, room_vcores):
                    return _SERVED
                room_mib -= self._withheld_mib - before_mib
                room_vcores -= self._withheld_vcores - before_vcores
            if child.needs_mib < needs_mib:
                needs_mib = child.needs_mib
        return needs_mib

    def _walk_app_partitions(self, leaf: QueuePartition, room_mib: int, room_vcores: int) -> int:
        """Returns the least that a seat needs, unless one is `_SERVED`."""
        epoch, ceiling_mib, needs_mib = self._accounting.epoch, self._ceiling_mib, _STALLED
        tried = barred_mib = 0
        barred = self._barred
        barred.clear()
        for app_partition in leaf.waiting.hopefuls(self._policy.rank_app_partition, ceiling_mib, epoch, barred):
            if barred and app_partition.group in barred:
                continue
            needed = app_partition.needs_mib
            if needed < ceiling_mib or app_partition.epoch != epoch:
                assert isinstance(app_partition, AppPartition)
                if app_partition.user in barred:
                    continue
                if tried == _LONG_BACKLOG and self._is_hopeless(leaf):
                    return 0
                tried += 1
                needed = self._try_app_partition(app_partition, room_mib, room_vcores)
                if needed == _SERVED:
                    return _SERVED
                if needed == _OUT_OF_ROOM:
                    self._withheld_mib += max(room_mib, 0)
                    self._withheld_vcores += max(room_vcores, 0) if self._sizing.counts_vcores else 0
                    return self._out_of_room(leaf, needs_mib)
                if (
                    app_partition.user in barred
                    and (barred_mib := barred_mib + app_partition.user.pending_mib) == leaf.pending_mib
                ):
                    return needs_mib
            if (
                leaf.groups_by_ask
                and self._turns.treats_alike(self._partition)
                and (likeness := app_partition.likeness())
            ):
                barred.add(likeness)
            if needed < needs_mib:
                needs_mib = needed
        return needs_mib

    def _out_of_room(self, share: QueuePartition, needs_mib: int) -> int:
        """Unless it is by the share's own maximum, a change in another queue may end that."""
        return needs_mib if share.max_mib - share.mib < self._sizing.least_mib else 0

    def _is_hopeless(self, leaf: QueuePartition) -> bool:
        """Whether none of its applications can be given a grant, a hold or a turn."""
        partition, policy, hosts = self._partition, self._policy, self._hosts
        may_take_turn = policy.gives_lone_turns and not partition.gang_reservation and not partition.gangs
        earmarks = partition.gang_reservation.earmarks if partition.gang_reservation else {}
        may_hold = policy.ever_holds and any(
            host not in earmarks for host in hosts.unheld(0, only_open=not policy.holds_full_hosts)
        )
        for want, demands in leaf.ask_index.kinds().items():
            if want.for_master and policy.master_limit(next(iter(demands)).app_partition, want.size):
                continue
            if not policy.charges_holds and not self._sizing.fits(leaf.used + want.size, leaf.maximum):
                continue
            if may_take_turn and not want.for_master:
                return False
            if (may_hold and not want.in_gang) or self._has_room(want.size, want.timed):
                return False
        return True

    def _has_room(self, size: Resource, timed: bool) -> bool:
        """Anywhere but in room that is kept from everyone."""
        earmarks, fits = {} if timed else self._turns.earmarks_against_all(self._partition), self._sizing.fits
        return bool(
            self._hosts.find(
                size, 0, lambda host: host not in earmarks or fits(size, left_beside(earmarks[host], host.free))
            )
        )

    def _trade(self) -> bool:
        """Holds can use up a queue's room while other hosts have some. Then one may move to such a host."""
        for size, holds in self._partition.reservations.items() if self._policy.charges_holds else ():
            if size.memory_mib >= self._ceiling_mib or not self._hosts.find(size, 0, None):
                continue
            if self._has_room(size, timed=False) or any(hold.app.timeout_ms for hold in holds):
                for hold in holds:
                    demand = hold.ask
                    if host := self._find(
                        demand, self._acceptor(demand, self._turns.earmarks_against(demand.app_partition))
                    ):
                        self._accounting.trim_holds(demand, len(demand.reservations) - 1)
                        self._grant(demand, host, demand.app_partition)
                        return True
        return False

    def _try_app_partition(self, app_partition: AppPartition, room_mib: int, room_vcores: int) -> int:
        """Returns what the seat needs, unless it is `_SERVED` or `_OUT_OF_ROOM`."""
        policy, share = self._policy, app_partition.leaf
        if app_partition.gangs and any(self._try_gang(gang) for gang in app_partition.gangs.values()):
            return _SERVED
        needs_mib = 0 if app_partition.gangs else _STALLED
        if self._partition.queue_gang_reservations and self._turns.queue_turn_against(app_partition):
            return 0
        has_charged_holds = policy.charges_holds and app_partition.reservation_count > 0
        over_user = policy.user_limit(app_partition) is not None
        if over_user and (not has_charged_holds or policy.user_limit(app_partition, app_partition.reserved * -1)):
            if not (
                app_partition.user.reservation_count or self._partition.gangs or self._partition.queue_gang_reservations
            ):  # Each makes exceptions.
                self._barred.add(app_partition.user)
            return needs_mib
        steady = True
        for demand in app_partition.asks:
            if demand.for_master and not self._master_may_start(demand):
                return needs_mib
            size = demand.size
            over = size.memory_mib > room_mib or size.vcores > room_vcores
            over = over or (bool(size.named) and self._over_named(demand))
            # A hold may be traded for room elsewhere, so what it is charged is no obstacle.
            if over and not (has_charged_holds and demand.reservations and min(room_mib, room_vcores) >= 0):
                if policy.blocks_in_order:
                    return _OUT_OF_ROOM
                steady = False
                if size.memory_mib <= share.max_mib - share.mib:
                    needs_mib = 0  # It is up to another queue.
                continue
            trading = over or over_user
            if trading and not demand.reservations:
                return needs_mib
            if app_partition.pending_mib == self._root.pending_mib and self._try_run(demand, room_mib, room_vcores):
                return _SERVED
            outcome = self._try_demand(demand, trading)
            if outcome == _SERVED:
                return _SERVED
            if outcome < needs_mib:
                needs_mib = outcome
            # A constraint may be waiting for the very containers that are asked for after it.
            if policy.keeps_priority_order and not demand.rule and may_go_anywhere(self._accounting, demand):
                break
        if steady:
            app_partition.needs_mib, app_partition.epoch = needs_mib, self._accounting.epoch
        return needs_mib

    def _try_run(self, demand: PendingAsk, room_mib: int, room_vcores: int) -> bool:
        """With nobody else waiting, each walk would lead here again. So grant at once all that no limit can stop."""
        app_partition, size, partition = demand.app_partition, demand.size, self._partition
        if demand is not app_partition.asks[0] or demand.reservations or size.named or not demand.is_plain:
            return False
        if partition.gangs or partition.gang_reservation or partition.queue_gang_reservations:
            return False
        most = min(demand.count, self._policy.surely_allowed(app_partition, size))
        most = min(most, (room_mib - self._sizing.least_mib) // size.memory_mib)
        most = min(most, (room_vcores - self._sizing.least_vcores) // (size.vcores or 1))
        count = 0
        while count < most and (host := self._hosts.find(size, self._cursor, None)):
            self._placements.append(self._accounting.lodge(demand, host, app_partition))
            self._cursor = host.slot + self._policy.spreads
            count += 1
        if count:
            self._accounting.settle(demand, app_partition, count)
        return count > 0

    def _try_demand(self, demand: PendingAsk, trading: bool) -> int:
        """Grants it a container, or else keeps room for one. Returns what it needs, unless it is `_SERVED`."""
        size = demand.size
        earmarks = self._turns.earmarks_against(demand.app_partition) if self._partition.gang_reservation else None
        if (size.memory_mib < self._ceiling_mib or demand.preferred) and (host := self._host_for(demand, earmarks)):
            if trading:
                self._accounting.trim_holds(demand, len(demand.reservations) - 1)
            self._grant(demand, host, demand.app_partition)
            return _SERVED
        if len(demand.reservations) < demand.count and self._policy.may_hold(demand):
            return _SERVED if not trading and self._try_hold(demand) else 0
        if self._policy.gives_lone_turns and not demand.for_master:
            self._turns.offer_lone(demand)
        if size.named and demand.is_plain and not earmarks and not self._hosts.named_room_for(size):
            return _STALLED
        return size.memory_mib

    def _host_for(self, demand: PendingAsk, earmarks: dict[SchedulerNode, Resource] | None) -> SchedulerNode | None:
        if not demand.is_plain:
            return self._find(demand, self._acceptor(demand, earmarks or {}))
        if self._no_room and (demand.size, bool(earmarks)) in self._no_room:
            return None
        host = self._hosts.find(demand.size, self._cursor, self._acceptor(demand, earmarks) if earmarks else None)
        if not host:
            self._no_room.add((demand.size, bool(earmarks)))
        return host

    def _find(self, demand: PendingAsk, accept: Callable[[SchedulerNode], bool]) -> SchedulerNode | None:
        if demand.preferred:
            for host in nearby(self._accounting, demand):
                is_open = not (host.reservation or host.cordoned)
                if is_open and self._hosts.has_room(host, demand.size) and accept(host):
                    return host
        return (
            self._hosts.find(demand.size, self._cursor, accept) if may_go_anywhere(self._accounting, demand) else None
        )

    def _try_hold(self, demand: PendingAsk) -> bool:
        hosts, turn, only_open = self._hosts, self._partition.gang_reservation, not self._policy.holds_full_hosts
        anywhere = may_go_anywhere(self._accounting, demand)
        for host in hosts.unheld(self._cursor, only_open) if anywhere else nearby(self._accounting, demand):
            if (
                host.reservation
                or host.cordoned
                or (turn and host in turn.earmarks)
                or (only_open and not hosts.has_room(host, self._sizing.minimum))
            ):
                continue
            # One that has room was refused for another reason, which waiting will not cure.
            if (
                self._sizing.fits(demand.size, host.capacity)
                and demand.permits(host)
                and not hosts.has_room(host, demand.size)
            ):
                self._accounting.hold(demand, host)
                self._cursor = host.slot + 1
                return True
        return False

    def _acceptor(self, demand: PendingAsk, earmarks: dict[SchedulerNode, Resource]) -> Callable[[SchedulerNode], bool]:
        sizing = self._sizing

        def accept(host: SchedulerNode) -> bool:
            return (
                demand.permits(host)
                and (host not in earmarks or sizing.fits(demand.size, left_beside(earmarks[host], host.free)))
                and (not demand.for_master or worker_headroom.kept_on_hosts(demand, host, sizing))
            )

        return accept

    def _master_may_start(self, demand: PendingAsk) -> bool:
        return not self._policy.master_limit(demand.app_partition, demand.size) and worker_headroom.kept_in_queues(
            demand, self._sizing
        )

    def _over_named(self, demand: PendingAsk) -> bool:
        counted = not (self._policy.charges_holds and demand.reservations)
        for share in demand.app_partition.leaf.ancestry[:-1]:
            for name, amount in demand.size.named:
                if share.named.get(name) + amount * counted > share.maximum.get(name):
                    return True
        return False

    def _try_gang(self, gang: Gang) -> bool:
        app_partition, hosts, turns = gang.app_partition, self._hosts, self._turns
        if not hosts.any_open() or turns.queue_turn_against(app_partition, gang) or turns.limit_on(gang):
            return False
        if any(demand.size.named and hosts.named_room_for(demand.size) < count for demand, count in gang.members):
            return False
        if not self._policy.charges_holds and not self._sizing.fits(
            gang.total, hosts.capacity - app_partition.leaf.ancestry[-1].used
        ):
            return False
        earmarks = turns.earmarks_against(app_partition, gang)
        # How long `pack` searches for several roles depends on how many hosts it is given, so those get them all.
        least_mib = gang.sizes[0].memory_mib if len(gang.members) == 1 else 1
        rooms = ((host, left_beside(earmarks.get(host), host.free)) for host in hosts.open_with(least_mib))
        if not (packing := pack(gang.members, rooms, hosts.sizing)):
            return False
        members: dict[Assignment, None] = {}
        for demand, host in packing:
            members[self._accounting.grant(demand, host, app_partition, members)] = None
        self._placements += members
        if gang.name == TAGGED_GANG:
            app_partition.app.first_gang = 0
        self._accounting.review(app_partition.app)
        self._no_room.clear()
        return True

    def _grant(self, demand: PendingAsk, host: SchedulerNode, app_partition: AppPartition) -> None:
        if demand.reservations:
            self._no_room.clear()  # A host may be about to open.
        self._placements.append(self._accounting.grant(demand, host, app_partition))
        self._cursor = host.slot + self._policy.spreads
        if demand.preferred and demand.names(host):
            demand.since_ms = self._accounting.now_ms
        if demand.for_master:
            self._turns.master_placed(app_partition.app, host, app_partition)
        if (turn := self._partition.gang_reservation) and turn.gang.lone and turn.gang.members[0][0] is demand:
            self._turns.end(self._partition, turn)
            self._no_room.clear()


def _waiting_leaves(share: QueuePartition) -> Iterator[QueuePartition]:
    if share.queue.spec.leaf:
        yield share
    else:
        for child in share.waiting.members():
            yield from _waiting_leaves(child)
