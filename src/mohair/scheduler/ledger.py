"""Every change to who asks for what and who holds what."""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter

from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.books import Account, Claimant, Contender, Demand, Gang, Host, Placement, Seat, User
from mohair.scheduler.policy import Policy
from mohair.scheduler.tree import Tree

TAGGED_GANG = "mohair.gang"
MASTER_KEY = AskKey(allocation_id=-2)  # No ask has this id.
_BY_KEY = attrgetter("key")


class Ledger:
    """`changed` says that a search may find something, and a new `epoch` voids what searches have learnt.

    `version` rises with every grant and release. `freed` are the held hosts on which room has come free.
    `wake_ms` is when an ask will next stop waiting for a host that it prefers.
    """

    def __init__(self, tree: Tree, policy: Policy) -> None:
        self.tree = tree
        self.policy = policy
        self.now_ms = 0
        self.changed = False
        self.epoch = 1
        self.version = 0
        self.wake_ms: int | None = None
        self.freed: dict[Host, None] = {}
        self.pace: Callable[[Placement], bool] | None = None
        self._serial = -1

    def unsettle(self) -> None:
        """Something has changed that may help anyone."""
        self.epoch += 1
        self.changed = True

    def seat(self, claimant: Claimant, label: str) -> Seat:
        if not (seat := claimant.seats.get(label)):
            self.tree.partition(label)
            share = claimant.queue.shares[label]
            user = share.users[claimant.user] = share.users.get(claimant.user) or User(claimant.user)
            user.seats += 1
            seat = claimant.seats[label] = Seat(claimant, share, user)
            share.seats[seat] = None
        return seat

    def unseat(self, claimant: Claimant) -> None:
        """It must hold nothing and ask for nothing."""
        for seat in claimant.seats.values():
            del seat.share.seats[seat]
            seat.user.seats -= 1
            if not seat.user.seats:
                del seat.share.users[claimant.user]
        claimant.seats.clear()

    def update(self, claimant: Claimant, asks: Iterable[Ask]) -> None:
        before_mib: dict[Demand, int] = {}
        has_gangs = claimant.first_gang > 0
        for ask in asks:
            if not (demand := claimant.demands.get(ask.key)):
                demand = claimant.demands[ask.key] = Demand(ask.key, ask.size, self.seat(claimant, ask.label))
            before_mib.setdefault(demand, demand.pending_mib)
            has_gangs = has_gangs or bool(ask.key.gang)
            if ask.location == ANYWHERE:
                wanted = max(ask.count, 0)
                if demand.holds:
                    same = ask.size == demand.size and ask.label == demand.seat.share.partition.label
                    self.trim_holds(demand, wanted if same else 0)
                if not demand.count:
                    demand.since_ms = self.now_ms
                demand.seat = self.seat(claimant, ask.label)
                demand.size, demand.count, demand.spread, demand.rule = ask.size, wanted, ask.spread, ask.rule
            if ask.location != ANYWHERE or demand.closed or not ask.relax_locality:
                demand.locate(ask)
            if not demand.count and not demand.preferred:
                del claimant.demands[ask.key]
        seat = claimant.seats.get(claimant.label)
        if seat and len(claimant.seats) == 1 and claimant.admitted and not (has_gangs or seat.gangs):
            self._amend(seat, before_mib)
        else:
            self.review(claimant)

    def ask_for_master(self, claimant: Claimant) -> None:
        assert claimant.master_size
        seat = self.seat(claimant, claimant.master_label)
        demand = Demand(MASTER_KEY, claimant.master_size, seat, for_master=True)
        demand.count, demand.since_ms = 1, self.now_ms
        for location, relaxed in claimant.master_places:
            demand.locate(Ask(MASTER_KEY, demand.size, 1, location, relaxed))
        claimant.demands[MASTER_KEY] = demand
        self.review(claimant)

    def withdraw(self, claimant: Claimant) -> None:
        for demand in claimant.demands.values():
            self.trim_holds(demand, 0)
            demand.count = 0
        claimant.demands.clear()
        claimant.blacklist.clear()
        self.review(claimant)

    def review(self, claimant: Claimant) -> None:
        """Work out afresh what each of its seats is waiting for."""
        for seat in claimant.seats.values():
            for demand in seat.all_demands():
                seat.share.wants.forget(demand)
            wanted = [d for d in claimant.demands.values() if d.count and d.seat is seat] if claimant.admitted else []
            seat.demands = sorted(wanted, key=_BY_KEY)
            if claimant.first_gang or seat.gangs or any(demand.key.gang for demand in wanted):
                self._form_gangs(seat)
            wanted = seat.all_demands()
            for demand in wanted:
                seat.share.wants.note(demand)
            self._add_pending(seat, sum(demand.pending_mib for demand in wanted) - seat.pending_mib)
        self.changed = True

    def grant(self, demand: Demand, host: Host, seat: Seat, gang: dict[Placement, None] | None = None) -> Placement:
        """`seat` is the demand's own, unless it is borrowing in another partition."""
        placement = self.lodge(demand, host, seat, gang)
        if demand.preferred:
            for location in (*host.names, host.rack):
                if (left := demand.preferred.pop(location, 0) - 1) > 0:
                    demand.preferred[location] = left
        self.settle(demand, seat, 1)
        return placement

    def lodge(self, demand: Demand, host: Host, seat: Seat, gang: dict[Placement, None] | None = None) -> Placement:
        """The first half of a grant, which takes the room on the host."""
        placement = Placement(seat, host, demand, self._next_serial(), gang)
        host.placements[placement] = None
        if self.pace and gang is None:
            host.resting = self.pace(placement)
        self._charge_host(placement, 1)
        return placement

    def settle(self, demand: Demand, seat: Seat, count: int) -> None:
        """The second half, which charges the queues, and so is best done for many containers at once."""
        claimant, asking = seat.claimant, demand.seat
        self._charge_seat(seat, demand.size, count)
        self._add_pending(asking, -demand.size.memory_mib * count)
        demand.count -= count
        if demand.holds:
            self.trim_holds(demand, demand.count)
        if not demand.count:
            if demand in asking.demands:  # A gang's members are not.
                asking.demands.remove(demand)
            asking.share.wants.forget(demand)
            if not demand.preferred or demand.for_master:
                del claimant.demands[demand.key]
        if claimant.timeout_ms and claimant.ends_ms is None and not demand.for_master:
            claimant.ends_ms = self.now_ms + claimant.timeout_ms

    def occupy(self, demand: Demand, host: Host, gang: dict[Placement, None] | None) -> Placement:
        """For a container that runs already, and that nobody is asking for."""
        placement = Placement(demand.seat, host, demand, self._next_serial(), gang)
        host.placements[placement] = None
        if gang is not None:
            gang[placement] = None
        self.charge(placement, 1)
        return placement

    def release(self, placement: Placement) -> None:
        host = placement.host
        del host.placements[placement]
        if placement.gang is not None:
            del placement.gang[placement]
        self.charge(placement, -1)
        if host.hold:
            self.freed[host] = None
        if placement.size.named or placement.demand.for_master or self.policy.unsteady:
            self.policy.unsteady = False
            self.epoch += 1
        self.changed = True

    def resize(self, placement: Placement, size: Resource) -> None:
        self.charge(placement, -1)
        placement.size = size
        self.charge(placement, 1)
        if placement.host.hold:
            self.freed[placement.host] = None
        self.unsettle()

    def hold(self, demand: Demand, host: Host) -> None:
        host.hold = hold = Placement(demand.seat, host, demand, self._next_serial(), None)
        demand.holds[hold] = demand.seat.share.partition.holds.setdefault(hold.size, {})[hold] = None
        self._charge_hold(hold, 1)

    def unhold(self, hold: Placement) -> None:
        hold.host.hold = None
        by_size = hold.seat.share.partition.holds
        del hold.demand.holds[hold], by_size[hold.size][hold]
        if not by_size[hold.size]:
            del by_size[hold.size]
        self._charge_hold(hold, -1)
        self.changed = True

    def trim_holds(self, demand: Demand, keep: int) -> None:
        while len(demand.holds) > keep:
            self.unhold(next(reversed(demand.holds)))

    def charge(self, placement: Placement, sign: int) -> None:
        self._charge_host(placement, sign)
        self._charge_seat(placement.seat, placement.size, sign)

    def _amend(self, seat: Seat, before_mib: dict[Demand, int]) -> None:
        """What `review` would do, for a seat with no gangs, without going through the demands that are as they were."""
        more_mib = 0
        for demand, mib in before_mib.items():
            more_mib += demand.pending_mib - mib
            if demand.count:
                seat.share.wants.note(demand)
                if not mib:
                    insort(seat.demands, demand, key=_BY_KEY)
            elif mib:
                seat.share.wants.forget(demand)
                seat.demands.remove(demand)
        self._add_pending(seat, more_mib)
        self.changed = True

    def _next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def _charge_host(self, placement: Placement, sign: int) -> None:
        host, size, demand = placement.host, placement.size, placement.demand
        host.mib -= sign * size.memory_mib
        host.vcores -= sign * size.vcores
        if size.named:
            host.named -= Resource(named=size.named) * sign
        placement.seat.share.partition.hosts.reindex(host)
        if demand.for_master:
            self._charge_master(placement, sign)
        elif demand.rule:
            self.tree.census.count(placement.claimant, host, demand.rule.tags, sign)
        self.version += 1

    def _charge_seat(self, seat: Seat, size: Resource, times: int) -> None:
        mib, vcores = times * size.memory_mib, times * size.vcores
        seat.mib += mib
        seat.vcores += vcores
        self._charge_line(seat, mib, vcores)
        if size.named:
            _charge_named([seat, seat.user, *seat.share.line], size * times)

    def _charge_hold(self, hold: Placement, sign: int) -> None:
        seat, size = hold.seat, hold.size * sign
        charged = size if self.policy.charges_holds else NOTHING
        seat.holds += sign
        seat.user.holds += sign
        seat.held += size
        self._charge_line(seat, charged.memory_mib, charged.vcores)
        if charged.named:
            _charge_named([seat.user, *seat.share.line], charged)
        seat.share.partition.hosts.reindex(hold.host)

    def _charge_line(self, seat: Seat, mib: int, vcores: int) -> None:
        """Charges its user and its queues, and voids what searches have learnt of them."""
        seat.user.mib += mib
        seat.user.vcores += vcores
        below: Contender = seat
        for share in seat.share.line:
            share.mib += mib
            share.vcores += vcores
            if below.rank is not None and (share.ranks_by_use or below.needs_mib):
                share.waiting.put(below)
            below.needs_mib = 0
            below = share
        below.needs_mib = 0

    def _charge_master(self, placement: Placement, sign: int) -> None:
        claimant, size = placement.claimant, placement.size * sign
        claimant.master = placement if sign > 0 else None
        placement.host.masters += size
        for share in placement.seat.share.line:
            share.masters += size
        if claimant.promise:
            for share in self.seat(claimant, claimant.label).share.line:
                share.promises += Counter({claimant.promise: sign})

    def _add_pending(self, seat: Seat, mib: int) -> None:
        seat.user.pending_mib += mib
        below: Contender = seat
        reorders = self.policy.ranks_by_pending
        for share in seat.share.line:
            below.pending_mib += mib
            if not below.pending_mib:
                share.waiting.discard(below)
            elif reorders or below.needs_mib or below.pending_mib == mib:
                share.waiting.put(below)
            below.needs_mib = 0
            below = share
        below.needs_mib = 0
        below.pending_mib += mib

    def _form_gangs(self, seat: Seat) -> None:
        """Moves gangs' members out of the seat's demands."""
        members = gang_members(seat.demands, seat.claimant.first_gang)
        seat.demands = [d for d in seat.demands if not d.key.gang and (d.for_master or not seat.claimant.first_gang)]
        partition = seat.share.partition
        for name in [name for name, gang in seat.gangs.items() if not _is_still(gang, members.get(name))]:
            gone = seat.gangs.pop(name)
            del partition.gangs[gone], partition.alike[gone.likeness][gone]
            if not partition.alike[gone.likeness]:
                del partition.alike[gone.likeness]
        for name in members:
            if name not in seat.gangs:
                gang = seat.gangs[name] = Gang(name, seat, self._next_serial(), members[name])
                gang.likeness = _likeness(gang)
                partition.gangs[gang] = partition.alike.setdefault(gang.likeness, {})[gang] = None


def _charge_named(accounts: list[Account], amount: Resource) -> None:
    named = Resource(named=amount.named)
    for account in accounts:
        total = account.named + named
        account.named = total if total.named else NOTHING


def _is_still(gang: Gang, members: list[tuple[Demand, int]] | None) -> bool:
    """A demand may have been given a new size, and be the same demand."""
    return gang.members == members and gang.sizes == [demand.size for demand, _ in gang.members]


def _likeness(gang: Gang) -> object:
    seat, claimant = gang.seat, gang.seat.claimant
    if seat.mib or claimant.timeout_ms or claimant.blacklist or any(demand.closed for demand, _ in gang.members):
        return gang.serial
    return seat.user, *[(demand.size, count, demand.spread) for demand, count in gang.members]


def gang_members(demands: Iterable[Demand], first_gang: int) -> dict[str, list[tuple[Demand, int]]]:
    """Each gang among the demands. That of the first `first_gang` workers exists once so many are wanted."""
    gangs: dict[str, list[tuple[Demand, int]]] = {}
    first, lacking = [], first_gang
    for demand in demands:
        if demand.key.gang:
            gangs.setdefault(demand.key.gang, []).append((demand, demand.count))
        elif lacking and not demand.for_master:
            first.append((demand, min(demand.count, lacking)))
            lacking -= first[-1][1]
    return gangs | {TAGGED_GANG: first} if first and not lacking else gangs
