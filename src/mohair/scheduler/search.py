"""Finds the next grant: down the queue tree in the policy's order, to the first ask that has a node.

Nodes are tried round from the first, as Hadoop's heartbeats would offer them, so that a cluster fills and
fragments as a real one does. A walk that finds nothing records on each queue how much room it is waiting
for, and later walks pass it by until there is that much.
"""

from collections.abc import Callable, Iterator
from typing import Final

from mohair.model.queues import NO_LABEL
from mohair.model.resources import Resource
from mohair.scheduler import promises
from mohair.scheduler.books import Demand, Gang, Host, Partition, Placement, Seat, Share
from mohair.scheduler.ledger import TAGGED_GANG, Ledger
from mohair.scheduler.locality import may_go_anywhere, nearby
from mohair.scheduler.packing import pack
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.turns import Turns, left_beside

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

    def __init__(self, ledger: Ledger, turns: Turns, partition: Partition, placements: list[Placement]) -> None:
        self._ledger = ledger
        self._policy = ledger.policy
        self._turns = turns
        self._partition = partition
        self._hosts = partition.hosts
        self._placements = placements
        self._root = ledger.tree.root.shares[partition.label]
        self._sizing = partition.hosts.sizing
        self._cursor = 0
        # These three are of the present walk.
        self._ceiling_mib = _STALLED  # Every open host has less free.
        self._withheld_mib = self._withheld_vcores = 0  # Room that queues which ran out keep from later ones.
        self._barred: set[object] = set()  # Likenesses of the present leaf's seats that need not be tried.
        self._no_room: set[tuple[Resource, bool]] = set()  # Sizes that found no host, with earmarks or without.

    def run(self) -> None:
        partition, hosts = self._partition, self._hosts
        while True:
            if partition.gangs or partition.turn or partition.queue_turns:
                self._turns.assign(partition)
                if partition.turn and not partition.turn.gang.lone and self._try_gang(partition.turn.gang):
                    continue
            if not self._root.pending_mib:
                return
            if not (hosts.any_open() or (self._policy.holds_full_hosts and hosts.any_unheld())):
                return
            self._ceiling_mib = hosts.ceiling_mib()
            self._withheld_mib = self._withheld_vcores = 0
            if not (self._walk(self._root, AMPLE, AMPLE) or self._trade()):
                return

    def serve_hold(self, hold: Placement) -> None:
        """Room has come free on a held host."""
        demand, host, share = hold.demand, hold.host, hold.seat.share
        if self._hosts.has_room(host, hold.size):
            self._ledger.unhold(hold)
            within = all(self._sizing.fits(each.used + hold.size, each.maximum) for each in share.line[:-1])
            if within and self._acceptor(demand, {})(host):
                self._grant(demand, host, demand.seat)

    def lend(self) -> None:
        """Give what is idle in a shared partition to asks that have no label."""
        label, policy = self._partition.label, self._policy
        root = self._ledger.tree.root.shares[NO_LABEL]

        def order(leaf: Share) -> list[object]:
            return [policy.rank_share(share) for share in reversed(leaf.queue.shares[label].line[:-1])]

        def lend_one() -> bool:
            for leaf in sorted(_waiting_leaves(root), key=order):
                for seat in leaf.waiting.ordered(policy.rank_seat):
                    for demand in seat.demands:
                        earmarks = self._partition.turn.earmarks if self._partition.turn else {}
                        accept = self._acceptor(demand, earmarks)
                        if not demand.for_master and (host := self._hosts.find(demand.size, self._cursor, accept)):
                            self._grant(demand, host, self._ledger.seat(seat.claimant, label))
                            return True
            return False

        while self._hosts.any_open() and lend_one():
            pass

    def _walk(self, share: Share, room_mib: int, room_vcores: int) -> bool:
        """Make one grant or hold beneath the share, within the room that its ancestors leave."""
        own_mib, own_vcores = share.max_mib - share.mib, share.max_vcores - share.vcores
        room_mib = own_mib if own_mib < room_mib else room_mib
        room_vcores = own_vcores if own_vcores < room_vcores else room_vcores
        epoch = self._ledger.epoch
        if share.seats:
            needs_mib = self._walk_seats(share, room_mib, room_vcores)
        else:
            needs_mib = self._walk_queues(share, room_mib, room_vcores)
        if needs_mib == _SERVED:
            return True
        share.needs_mib, share.epoch = needs_mib, epoch
        return False

    def _walk_queues(self, parent: Share, room_mib: int, room_vcores: int) -> int:
        """Returns the least that a child needs, unless one is `_SERVED`."""
        epoch, ceiling_mib, needs_mib = self._ledger.epoch, self._ceiling_mib, _STALLED
        for child in parent.waiting.hopefuls(self._policy.rank_share, ceiling_mib, epoch, _NONE_BARRED):
            if child.needs_mib < ceiling_mib or child.epoch != epoch:
                assert isinstance(child, Share)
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

    def _walk_seats(self, leaf: Share, room_mib: int, room_vcores: int) -> int:
        """Returns the least that a seat needs, unless one is `_SERVED`."""
        epoch, ceiling_mib, needs_mib = self._ledger.epoch, self._ceiling_mib, _STALLED
        tried = barred_mib = 0
        barred = self._barred
        barred.clear()
        for seat in leaf.waiting.hopefuls(self._policy.rank_seat, ceiling_mib, epoch, barred):
            if barred and seat.group in barred:
                continue
            needed = seat.needs_mib
            if needed < ceiling_mib or seat.epoch != epoch:
                assert isinstance(seat, Seat)
                if seat.user in barred:
                    continue
                if tried == _LONG_BACKLOG and self._is_hopeless(leaf):
                    return 0
                tried += 1
                needed = self._try_seat(seat, room_mib, room_vcores)
                if needed == _SERVED:
                    return _SERVED
                if needed == _OUT_OF_ROOM:
                    self._withheld_mib += max(room_mib, 0)
                    self._withheld_vcores += max(room_vcores, 0) if self._sizing.counts_vcores else 0
                    return self._out_of_room(leaf, needs_mib)
                if seat.user in barred and (barred_mib := barred_mib + seat.user.pending_mib) == leaf.pending_mib:
                    return needs_mib
            if leaf.groups_by_ask and self._turns.treats_alike(self._partition) and (likeness := seat.likeness()):
                barred.add(likeness)
            if needed < needs_mib:
                needs_mib = needed
        return needs_mib

    def _out_of_room(self, share: Share, needs_mib: int) -> int:
        """Unless it is by the share's own maximum, a change in another queue may end that."""
        return needs_mib if share.max_mib - share.mib < self._sizing.least_mib else 0

    def _is_hopeless(self, leaf: Share) -> bool:
        """Whether none of its applications can be given a grant, a hold or a turn."""
        partition, policy, hosts = self._partition, self._policy, self._hosts
        may_take_turn = policy.gives_lone_turns and not partition.turn and not partition.gangs
        earmarks = partition.turn.earmarks if partition.turn else {}
        may_hold = policy.ever_holds and any(
            host not in earmarks for host in hosts.unheld(0, only_open=not policy.holds_full_hosts)
        )
        for want, demands in leaf.wants.kinds().items():
            if want.for_master and policy.master_limit(next(iter(demands)).seat, want.size):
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
        for size, holds in self._partition.holds.items() if self._policy.charges_holds else ():
            if size.memory_mib >= self._ceiling_mib or not self._hosts.find(size, 0, None):
                continue
            if self._has_room(size, timed=False) or any(hold.claimant.timeout_ms for hold in holds):
                for hold in holds:
                    demand = hold.demand
                    if host := self._find(demand, self._acceptor(demand, self._turns.earmarks_against(demand.seat))):
                        self._ledger.trim_holds(demand, len(demand.holds) - 1)
                        self._grant(demand, host, demand.seat)
                        return True
        return False

    def _try_seat(self, seat: Seat, room_mib: int, room_vcores: int) -> int:
        """Returns what the seat needs, unless it is `_SERVED` or `_OUT_OF_ROOM`."""
        policy, share = self._policy, seat.share
        if seat.gangs and any(self._try_gang(gang) for gang in seat.gangs.values()):
            return _SERVED
        needs_mib = 0 if seat.gangs else _STALLED
        if self._partition.queue_turns and self._turns.queue_turn_against(seat):
            return 0
        has_charged_holds = policy.charges_holds and seat.holds > 0
        over_user = policy.user_limit(seat) is not None
        if over_user and (not has_charged_holds or policy.user_limit(seat, seat.held * -1)):
            if not (seat.user.holds or self._partition.gangs or self._partition.queue_turns):  # Each makes exceptions.
                self._barred.add(seat.user)
            return needs_mib
        steady = True
        for demand in seat.demands:
            if demand.for_master and not self._master_may_start(demand):
                return needs_mib
            size = demand.size
            over = size.memory_mib > room_mib or size.vcores > room_vcores
            over = over or (bool(size.named) and self._over_named(demand))
            # A hold may be traded for room elsewhere, so what it is charged is no obstacle.
            if over and not (has_charged_holds and demand.holds and min(room_mib, room_vcores) >= 0):
                if policy.blocks_in_order:
                    return _OUT_OF_ROOM
                steady = False
                if size.memory_mib <= share.max_mib - share.mib:
                    needs_mib = 0  # It is up to another queue.
                continue
            trading = over or over_user
            if trading and not demand.holds:
                return needs_mib
            if seat.pending_mib == self._root.pending_mib and self._try_run(demand, room_mib, room_vcores):
                return _SERVED
            outcome = self._try_demand(demand, trading)
            if outcome == _SERVED:
                return _SERVED
            if outcome < needs_mib:
                needs_mib = outcome
            # A constraint may be waiting for the very containers that are asked for after it.
            if policy.keeps_priority_order and not demand.rule and may_go_anywhere(self._ledger, demand):
                break
        if steady:
            seat.needs_mib, seat.epoch = needs_mib, self._ledger.epoch
        return needs_mib

    def _try_run(self, demand: Demand, room_mib: int, room_vcores: int) -> bool:
        """With nobody else waiting, each walk would lead here again. So grant at once all that no limit can stop."""
        seat, size, partition = demand.seat, demand.size, self._partition
        if demand is not seat.demands[0] or demand.holds or size.named or not demand.is_plain:
            return False
        if partition.gangs or partition.turn or partition.queue_turns:
            return False
        most = min(demand.count, self._policy.surely_allowed(seat, size))
        most = min(most, (room_mib - self._sizing.least_mib) // size.memory_mib)
        most = min(most, (room_vcores - self._sizing.least_vcores) // (size.vcores or 1))
        count = 0
        while count < most and (host := self._hosts.find(size, self._cursor, None)):
            self._placements.append(self._ledger.lodge(demand, host, seat))
            self._cursor = host.slot + self._policy.spreads
            count += 1
        if count:
            self._ledger.settle(demand, seat, count)
        return count > 0

    def _try_demand(self, demand: Demand, trading: bool) -> int:
        """Grants it a container, or else keeps room for one. Returns what it needs, unless it is `_SERVED`."""
        size = demand.size
        earmarks = self._turns.earmarks_against(demand.seat) if self._partition.turn else None
        if (size.memory_mib < self._ceiling_mib or demand.preferred) and (host := self._host_for(demand, earmarks)):
            if trading:
                self._ledger.trim_holds(demand, len(demand.holds) - 1)
            self._grant(demand, host, demand.seat)
            return _SERVED
        if len(demand.holds) < demand.count and self._policy.may_hold(demand):
            return _SERVED if not trading and self._try_hold(demand) else 0
        if self._policy.gives_lone_turns and not demand.for_master:
            self._turns.offer_lone(demand)
        if size.named and demand.is_plain and not earmarks and not self._hosts.named_room_for(size):
            return _STALLED
        return size.memory_mib

    def _host_for(self, demand: Demand, earmarks: dict[Host, Resource] | None) -> Host | None:
        if not demand.is_plain:
            return self._find(demand, self._acceptor(demand, earmarks or {}))
        if self._no_room and (demand.size, bool(earmarks)) in self._no_room:
            return None
        host = self._hosts.find(demand.size, self._cursor, self._acceptor(demand, earmarks) if earmarks else None)
        if not host:
            self._no_room.add((demand.size, bool(earmarks)))
        return host

    def _find(self, demand: Demand, accept: Callable[[Host], bool]) -> Host | None:
        if demand.preferred:
            for host in nearby(self._ledger, demand):
                is_open = not (host.hold or host.resting)
                if is_open and self._hosts.has_room(host, demand.size) and accept(host):
                    return host
        return self._hosts.find(demand.size, self._cursor, accept) if may_go_anywhere(self._ledger, demand) else None

    def _try_hold(self, demand: Demand) -> bool:
        hosts, turn, only_open = self._hosts, self._partition.turn, not self._policy.holds_full_hosts
        anywhere = may_go_anywhere(self._ledger, demand)
        for host in hosts.unheld(self._cursor, only_open) if anywhere else nearby(self._ledger, demand):
            if (
                host.hold
                or host.resting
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
                self._ledger.hold(demand, host)
                self._cursor = host.slot + 1
                return True
        return False

    def _acceptor(self, demand: Demand, earmarks: dict[Host, Resource]) -> Callable[[Host], bool]:
        sizing = self._sizing

        def accept(host: Host) -> bool:
            return (
                demand.permits(host)
                and (host not in earmarks or sizing.fits(demand.size, left_beside(earmarks[host], host.free)))
                and (not demand.for_master or promises.kept_on_hosts(demand, host, sizing))
            )

        return accept

    def _master_may_start(self, demand: Demand) -> bool:
        return not self._policy.master_limit(demand.seat, demand.size) and promises.kept_in_queues(demand, self._sizing)

    def _over_named(self, demand: Demand) -> bool:
        counted = not (self._policy.charges_holds and demand.holds)
        for share in demand.seat.share.line[:-1]:
            for name, amount in demand.size.named:
                if share.named.get(name) + amount * counted > share.maximum.get(name):
                    return True
        return False

    def _try_gang(self, gang: Gang) -> bool:
        seat, hosts, turns = gang.seat, self._hosts, self._turns
        if not hosts.any_open() or turns.queue_turn_against(seat, gang) or turns.limit_on(gang):
            return False
        if any(demand.size.named and hosts.named_room_for(demand.size) < count for demand, count in gang.members):
            return False
        if not self._policy.charges_holds and not self._sizing.fits(
            gang.total, hosts.capacity - seat.share.line[-1].used
        ):
            return False
        earmarks = turns.earmarks_against(seat, gang)
        # How long `pack` searches for several roles depends on how many hosts it is given, so those get them all.
        least_mib = gang.sizes[0].memory_mib if len(gang.members) == 1 else 1
        rooms = ((host, left_beside(earmarks.get(host), host.free)) for host in hosts.open_with(least_mib))
        if not (packing := pack(gang.members, rooms, hosts.sizing)):
            return False
        members: dict[Placement, None] = {}
        for demand, host in packing:
            members[self._ledger.grant(demand, host, seat, members)] = None
        self._placements += members
        if gang.name == TAGGED_GANG:
            seat.claimant.first_gang = 0
        self._ledger.review(seat.claimant)
        self._no_room.clear()
        return True

    def _grant(self, demand: Demand, host: Host, seat: Seat) -> None:
        if demand.holds:
            self._no_room.clear()  # A host may be about to open.
        self._placements.append(self._ledger.grant(demand, host, seat))
        self._cursor = host.slot + self._policy.spreads
        if demand.preferred and demand.names(host):
            demand.since_ms = self._ledger.now_ms
        if demand.for_master:
            self._turns.master_placed(seat.claimant, host, seat)
        if (turn := self._partition.turn) and turn.gang.lone and turn.gang.members[0][0] is demand:
            self._turns.end(self._partition, turn)
            self._no_room.clear()


def _waiting_leaves(share: Share) -> Iterator[Share]:
    if share.queue.spec.leaf:
        yield share
    else:
        for child in share.waiting.members():
            yield from _waiting_leaves(child)
