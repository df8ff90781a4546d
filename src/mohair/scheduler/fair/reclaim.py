"""Fair's choice of victims: for each starved application, enough on one node for each container it lacks."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from mohair.model.queues import NO_LABEL, FairPreemption, FairQueue
from mohair.model.resources import NOTHING, Resource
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
                due = self._policy.share_of_seat(seat).scaled(spec.fair_share_threshold).combine(seat.used + asked, min)
                if self._policy.is_below(leaf.queue, seat.used, due) and overdue(seat, spec.fair_share_timeout_ms):
                    lacking[seat] = _less(due, seat.used)
            short = _less(leaf.guarantee.combine(sum(wanted.values(), leaf.used), min), leaf.used)
            if short != NOTHING and overdue(leaf, spec.min_share_timeout_ms):
                short = _less(short, sum((lacking.get(seat, NOTHING) for seat in wanted), NOTHING))
                for seat, asked in wanted.items():
                    part = _less(asked, lacking.get(seat, NOTHING)).combine(short, min)
                    lacking[seat], short = lacking.get(seat, NOTHING) + part, short - part
        if (
            self._policy.tree.sizing.shares(root.used, root.partition.hosts.capacity)[0]
            > self._settings.utilization_threshold
        ):
            choice = _Choice(self._policy, root)
            for seat, amount in lacking.items():
                if amount != NOTHING:
                    for gang in [gang for gang in seat.gangs.values() if self._policy.is_owed(seat.share, gang.total)][
                        :1
                    ]:
                        choice.make_room_for_gang(gang)
                for demand in _to_cover(seat, amount):
                    if not choice.make_room(demand):
                        break
            yield from choice.victims


def _less(amount: Resource, other: Resource) -> Resource:
    return (amount - other).combine(NOTHING, max)


def _to_cover(seat: Seat, amount: Resource) -> Iterator[Demand]:
    """A demand for each container that the amount is good for."""
    for demand in seat.demands:
        count = min(amount.memory_mib // demand.size.memory_mib, demand.count)
        yield from [demand] * count
        amount = _less(amount, demand.size * count)


class _Choice:
    """No victim is taken from below its own fair share, and masters only where nothing else will do."""

    def __init__(self, policy: "Fair", root: Share) -> None:
        self.victims: dict[Placement, None] = {}
        self._policy = policy
        self._rooms = {host: host.free for host in root.partition.hosts.by_id.values()}
        self._lost: defaultdict[Seat, Resource] = defaultdict(Resource)

    def make_room(self, demand: Demand) -> bool:
        for masters_too in (False, True):
            for host in self._rooms:
                theirs = host.hold and host.hold.seat is not demand.seat
                if demand.permits(host) and (found := self._on(host, demand, masters_too, bool(theirs))) is not None:
                    self._take([member for each in found for member in together(each)])
                    self._rooms[host] -= demand.size
                    return True
        return False

    def make_room_for_gang(self, gang: Gang) -> None:
        def may_take(candidate: Placement, victims: list[Placement]) -> bool:
            return self._may_take(candidate, sum((v.size for v in victims if v.seat is candidate.seat), NOTHING))

        self.victims.update(dict.fromkeys(found := for_gang(gang, may_take)))
        for victim in found:
            self._lost[victim.seat] += victim.size

    def _take(self, victims: list[Placement]) -> None:
        for victim in victims:
            self.victims[victim] = None
            self._rooms[victim.host] += victim.size
            self._lost[victim.seat] += victim.size

    def _may_take(self, victim: Placement, also_lost: Resource) -> bool:
        seat = victim.seat
        left = seat.used - self._lost[seat] - also_lost - victim.size
        return (
            victim not in self.victims
            and _spec(seat.share).preemptable
            and not self._policy.is_below(seat.share.queue, left, self._policy.share_of_seat(seat))
        )

    def _on(self, host: Host, demand: Demand, masters_too: bool, held: bool) -> list[Placement] | None:
        room = self._rooms[host] - (host.hold.size if held and host.hold else NOTHING)
        found: list[Placement] = []
        lost: defaultdict[Seat, Resource] = defaultdict(Resource)
        for victim in sorted(host.placements, key=lambda each: (each.for_master, each.gang is not None, -each.serial)):
            if demand.size.fits_in(room):
                break
            seat = victim.seat
            if (
                seat is demand.seat
                or (victim.for_master and not masters_too)
                or any(victim in together(each) for each in found)
            ):
                continue
            if self._may_take(victim, lost[seat]):
                found.append(victim)
                for member in together(victim):
                    lost[seat] += member.size
                    room += member.size if member.host is host else NOTHING
        return found if demand.size.fits_in(room) else None
