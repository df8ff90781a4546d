"""Fair's choice of victims: for each starved application, enough on one node for each container it lacks."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from mohair.model.queues import NO_LABEL, FairPreemption, FairQueue
from mohair.model.resources import NOTHING, Resource, excess, lesser
from mohair.scheduler.books import Demand, Gang, Host, Placement, Seat, Share
from mohair.scheduler.preemption import for_gang, pending, together

if TYPE_CHECKING:
    from mohair.scheduler.fair.policy import Fair


def _spec(share: Share) -> FairQueue:
    return cast(FairQueue, share.queue.spec)


class Starvation:
    """`since_ms` has the leaves that are under their minimum and the seats that are under their fair share."""

    def __init__(self, policy: "Fair", settings: FairPreemption) -> None:
        self.since_ms: dict[Share | Seat, int] = {}
        self.timing = False
        self._policy = policy
        self._settings = settings

    def victims(self, now_ms: int) -> Iterator[Placement]:
        root = self._policy.tree.root.shares[NO_LABEL]
        earlier, self.since_ms, self.timing = self.since_ms, {}, False

        def overdue(who: Share | Seat, timeout_ms: int | None) -> bool:
            self.since_ms[who] = earlier.get(who, now_ms)
            is_due = timeout_ms is not None and now_ms - self.since_ms[who] >= timeout_ms
            self.timing |= timeout_ms is not None and not is_due
            return is_due

        lacking: dict[Seat, Resource] = {}
        for leaf in (leaf for leaf in root.leaves() if leaf.pending_mib):
            spec, allowance = _spec(leaf), self._policy.fair_share(leaf.queue) - leaf.used
            # A share of zero vcores means that they are not shared out, not that none may be had.
            allowance = (
                allowance
                if spec.policy == "drf"
                else Resource(allowance.memory_mib, leaf.max_vcores, leaf.maximum.named)
            )
            wanted = {seat: pending(seat, allowance) for seat in leaf.waiting.ordered(self._policy.rank_seat)}
            for seat, asked in wanted.items():
                due = lesser(self._policy.share_of_seat(seat).scaled(spec.fair_share_threshold), seat.used + asked)
                if self._policy.is_below(leaf.queue, seat.used, due) and overdue(seat, spec.fair_share_timeout_ms):
                    lacking[seat] = excess(due, seat.used)
            short = excess(lesser(leaf.guarantee, sum(wanted.values(), leaf.used)), leaf.used)
            if short != NOTHING and overdue(leaf, spec.min_share_timeout_ms):
                short = excess(short, sum((lacking.get(seat, NOTHING) for seat in wanted), NOTHING))
                for seat, asked in wanted.items():
                    part = lesser(excess(asked, lacking.get(seat, NOTHING)), short)
                    lacking[seat], short = lacking.get(seat, NOTHING) + part, short - part
        in_use = self._policy.tree.sizing.shares(root.used, root.partition.hosts.capacity)[0]
        if lacking and in_use > self._settings.utilization_threshold:
            yield from self._choose(root, lacking)

    def _choose(self, root: Share, lacking: dict[Seat, Resource]) -> dict[Placement, None]:
        choice = _Choice(self._policy, root)
        for seat, amount in lacking.items():
            owed = (gang for gang in seat.gangs.values() if self._policy.is_owed(seat.share, gang.total))
            if amount != NOTHING and (gang := next(owed, None)):
                choice.make_room_for_gang(gang)
            for demand in _to_cover(seat, amount):
                if not choice.make_room(demand):
                    break
        return choice.victims


def _to_cover(seat: Seat, amount: Resource) -> Iterator[Demand]:
    """A demand for each container that the amount is good for."""
    for demand in seat.demands:
        count = min(amount.memory_mib // demand.size.memory_mib, demand.count)
        yield from [demand] * count
        amount = excess(amount, demand.size * count)


class _Choice:
    """No victim is taken from below its own fair share, and masters only where nothing else will do."""

    def __init__(self, policy: "Fair", root: Share) -> None:
        self.victims: dict[Placement, None] = {}
        self._policy = policy
        self._hosts = list(root.partition.hosts.by_id.values())
        self._gained: defaultdict[Host, Resource] = defaultdict(Resource)
        self._lost: defaultdict[Seat, Resource] = defaultdict(Resource)
        self._spares: dict[Seat, bool] = {}
        # A host that could not take a kind of container will not later in the round, so each search resumes.
        self._passed: dict[tuple[Resource | Demand, bool], int] = {}

    def make_room(self, demand: Demand) -> bool:
        like_any_other = demand.is_plain and not demand.seat.holds and not self._can_spare(demand.seat)
        for masters_too in (False, True):
            kind = demand.size if like_any_other else demand, masters_too
            for at in range(self._passed.get(kind, 0), len(self._hosts)):
                host = self._hosts[at]
                if demand.permits(host) and (found := self._on(host, demand, masters_too)) is not None:
                    self._gained[host] -= demand.size
                    self._take(found)
                    return True
                self._passed[kind] = at + 1
        return False

    def make_room_for_gang(self, gang: Gang) -> None:
        def may_take(candidate: Placement, victims: list[Placement]) -> bool:
            return self._may_take(candidate, sum((v.size for v in victims if v.seat is candidate.seat), NOTHING))

        for victim in for_gang(gang, may_take):
            self._lose(victim)

    def _take(self, found: list[Placement]) -> None:
        for victim in found:
            for member in together(victim):
                self._lose(member)
                self._gained[member.host] += member.size
            if victim.gang:  # It leaves room on other hosts too.
                self._passed.clear()

    def _lose(self, victim: Placement) -> None:
        self.victims[victim] = None
        self._lost[victim.seat] += victim.size
        self._spares.pop(victim.seat, None)

    def _can_spare(self, seat: Seat) -> bool:
        if seat not in self._spares:
            left = seat.used - self._lost[seat]
            self._spares[seat] = _spec(seat.share).preemptable and not self._policy.is_below_share(seat, left)
        return self._spares[seat]

    def _may_take(self, victim: Placement, also_lost: Resource) -> bool:
        seat = victim.seat
        return (
            victim not in self.victims
            and self._can_spare(seat)
            and not self._policy.is_below_share(seat, seat.used - self._lost[seat] - also_lost - victim.size)
        )

    def _on(self, host: Host, demand: Demand, masters_too: bool) -> list[Placement] | None:
        room = host.free + self._gained[host]
        if host.hold and host.hold.seat is not demand.seat:
            room -= host.hold.size
        found: list[Placement] = []
        lost: defaultdict[Seat, Resource] = defaultdict(Resource)
        candidates = [each for each in host.placements if each.seat is not demand.seat and self._can_spare(each.seat)]
        for victim in sorted(candidates, key=lambda each: (each.for_master, each.gang is not None, -each.serial)):
            if demand.size.fits_in(room) or (victim.for_master and not masters_too):
                break
            if not any(victim in together(each) for each in found) and self._may_take(victim, lost[victim.seat]):
                found.append(victim)
                for member in together(victim):
                    lost[victim.seat] += member.size
                    room += member.size if member.host is host else NOTHING
        return found if demand.size.fits_in(room) else None
