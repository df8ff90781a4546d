"""Every change to who asks for what and who holds what."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import count

from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.books import Claimant, Contender, Demand, Gang, Host, Placement, Seat, User, Want
from mohair.scheduler.policy import Policy
from mohair.scheduler.tree import Tree

TAGGED_GANG = "mohair.gang"
MASTER_KEY = AskKey(allocation_id=-2)  # No ask has this id.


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
        self._serials = count()

    def unsettle(self) -> None:
        """Something has changed that may help anyone."""
        self.epoch += 1
        self.changed = True

    def seat(self, claimant: Claimant, label: str) -> Seat:
        if not (seat := claimant.seats.get(label)):
            self.tree.partition(label)
            share = claimant.queue.shares[label]
            user = share.users.setdefault(claimant.user, User(name=claimant.user))
            user.seats += 1
            seat = claimant.seats[label] = Seat(parent=share, claimant=claimant, share=share, user=user)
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
        for ask in asks:
            if not (demand := claimant.demands.get(ask.key)):
                demand = claimant.demands[ask.key] = Demand(ask.key, ask.size, self.seat(claimant, ask.label))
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
        self.review(claimant)

    def ask_for_master(self, claimant: Claimant) -> None:
        assert claimant.master_size
        seat = self.seat(claimant, claimant.master_label)
        demand = Demand(MASTER_KEY, claimant.master_size, seat, for_master=True, count=1, since_ms=self.now_ms)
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
            wanted = [d for d in claimant.demands.values() if d.count and d.seat is seat] if claimant.admitted else []
            if len(wanted) > 1:
                wanted.sort(key=lambda demand: demand.key)
            seat.demands = wanted
            if claimant.first_gang or seat.gangs or any(demand.key.gang for demand in wanted):
                wanted = self._form_gangs(seat, wanted)
            self._set_wants(seat, wanted)
            self._add_pending(seat, sum([d.size.memory_mib * d.count for d in wanted]) - seat.pending_mib)
        self.changed = True

    def grant(self, demand: Demand, host: Host, seat: Seat, gang: dict[Placement, None] | None = None) -> Placement:
        """`seat` is the demand's own, unless it is borrowing in another partition."""
        size, claimant = demand.size, seat.claimant
        placement = Placement(seat, host, demand, size, next(self._serials), gang)
        host.placements[placement] = None
        if self.pace and gang is None:
            host.resting = self.pace(placement)
        self.charge(placement, 1)
        self._add_pending(demand.seat, -size.memory_mib)
        demand.count -= 1
        if demand.preferred:
            for location in (*host.names, host.rack):
                if (left := demand.preferred.pop(location, 0) - 1) > 0:
                    demand.preferred[location] = left
        if demand.holds:
            self.trim_holds(demand, demand.count)
        if not demand.count:
            if gang is None:
                demand.seat.demands.remove(demand)
            if not demand.seat.pending_mib:
                self._set_wants(demand.seat, [])
            if not demand.preferred or demand.for_master:
                del claimant.demands[demand.key]
        if claimant.timeout_ms and claimant.ends_ms is None and not demand.for_master:
            claimant.ends_ms = self.now_ms + claimant.timeout_ms
        return placement

    def occupy(self, demand: Demand, host: Host, gang: dict[Placement, None] | None) -> Placement:
        """For a container that runs already, and that nobody is asking for."""
        placement = Placement(demand.seat, host, demand, demand.size, next(self._serials), gang)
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
        host.hold = hold = Placement(demand.seat, host, demand, demand.size, next(self._serials))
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
        seat, host, size = placement.seat, placement.host, placement.size
        mib, vcores = sign * size.memory_mib, sign * size.vcores
        host.mib -= mib
        host.vcores -= vcores
        seat.mib += mib
        seat.vcores += vcores
        if size.named:
            named = Resource(named=size.named) * sign
            host.named -= named
            seat.named += named
        self._charge_line(seat, size, sign)
        seat.share.partition.hosts.reindex(host)
        if placement.demand.for_master:
            self._charge_master(placement, sign)
        elif placement.demand.rule:
            self.tree.census.count(seat.claimant, host, placement.demand.rule.tags, sign)
        self.version += 1

    def _charge_hold(self, hold: Placement, sign: int) -> None:
        seat = hold.seat
        seat.held += hold.size * sign
        self._charge_line(seat, hold.size if self.policy.charges_holds else NOTHING, sign)
        seat.share.partition.hosts.reindex(hold.host)

    def _charge_line(self, seat: Seat, size: Resource, sign: int) -> None:
        mib, vcores, user = sign * size.memory_mib, sign * size.vcores, seat.user
        user.mib += mib
        user.vcores += vcores
        below: Contender = seat
        for share in seat.share.line:
            share.mib += mib
            share.vcores += vcores
            below.needs_mib = 0
            if below.rank is not None:
                share.waiting.put(below)
            below = share
        below.needs_mib = 0
        if size.named:
            for account in (user, *seat.share.line):
                account.named += Resource(named=size.named) * sign

    def _charge_master(self, placement: Placement, sign: int) -> None:
        claimant, size = placement.claimant, placement.size * sign
        claimant.master = placement if sign > 0 else None
        placement.host.masters += size
        for share in placement.seat.share.line:
            share.masters += size
        if claimant.promise:
            for share in self.seat(claimant, claimant.label).share.line:
                share.promises += Counter({claimant.promise: sign})

    def _set_wants(self, seat: Seat, demands: list[Demand]) -> None:
        listed, claimant = seat.share.wants, seat.claimant
        for want in seat.wants:
            del listed[want][seat]
            if not listed[want]:
                del listed[want]
        timed = bool(claimant.timeout_ms)
        seat.wants = [*{Want(d.size, d.for_master, bool(d.key.gang), timed): None for d in demands}] if demands else []
        for want in seat.wants:
            listed.setdefault(want, {})[seat] = None

    def _add_pending(self, seat: Seat, mib: int) -> None:
        seat.user.pending_mib += mib
        below: Contender = seat
        reorders = self.policy.ranks_by_pending
        for share in seat.share.line:
            below.needs_mib = 0
            below.pending_mib += mib
            if not below.pending_mib:
                share.waiting.discard(below)
            elif reorders or below.pending_mib == mib:
                share.waiting.put(below)
            below = share
        below.needs_mib = 0
        below.pending_mib += mib

    def _form_gangs(self, seat: Seat, wanted: list[Demand]) -> list[Demand]:
        """Moves gangs' members out of the seat's demands, and returns all that are to count as pending."""
        members = gang_members(wanted, seat.claimant.first_gang)
        seat.demands = [d for d in wanted if not d.key.gang and (d.for_master or not seat.claimant.first_gang)]
        partition = seat.share.partition
        for name in [name for name, gang in seat.gangs.items() if not _is_still(gang, members.get(name))]:
            gone = seat.gangs.pop(name)
            del partition.gangs[gone], partition.alike[gone.likeness][gone]
            if not partition.alike[gone.likeness]:
                del partition.alike[gone.likeness]
        for name in members:
            if name not in seat.gangs:
                gang = seat.gangs[name] = Gang(name=name, seat=seat, serial=next(self._serials), members=members[name])
                gang.likeness = _likeness(gang)
                partition.gangs[gang] = partition.alike.setdefault(gang.likeness, {})[gang] = None
        return [*seat.demands, *(demand for gang in members.values() for demand, _ in gang)]


def _is_still(gang: Gang, members: list[tuple[Demand, int]] | None) -> bool:
    """A demand may have been given a new size, and be the same demand."""
    return gang.members == members and gang.sizes == [demand.size for demand, _ in gang.members]


def _likeness(gang: Gang) -> object:
    seat, claimant = gang.seat, gang.seat.claimant
    if seat.mib or claimant.timeout_ms or claimant.blacklist or any(demand.closed for demand, _ in gang.members):
        return gang.serial
    return seat.user, *((demand.size, count, demand.spread) for demand, count in gang.members)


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
