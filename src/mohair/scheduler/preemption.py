"""Taking room back: a victim is warned first, and killed only if it is still chosen when the warning ends."""

from collections import defaultdict
from collections.abc import Callable

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.books import Gang, Host, Partition, Placement, Seat
from mohair.scheduler.ledger import Ledger
from mohair.scheduler.packing import pack


class Preemption:
    """`warned` has each victim, with the time when it was first chosen."""

    def __init__(self, ledger: Ledger) -> None:
        self.warned: dict[Placement, int] = {}
        self._ledger = ledger

    def round(self) -> list[Placement]:
        """The containers whose time is up. A gang is among them whole or not at all."""
        now_ms, policy = self._ledger.now_ms, self._ledger.policy
        chosen = [member for victim in policy.victims(now_ms) for member in together(victim)]
        self.warned = {victim: self.warned.get(victim, now_ms) for victim in chosen}
        due = [victim for victim, since_ms in self.warned.items() if now_ms - since_ms >= policy.preemption_warning_ms]
        holds = {victim: None for victim in due if victim.host.hold is victim}
        for hold in holds:
            self._ledger.unhold(hold)
        return [victim for victim in due if victim not in holds]


def together(victim: Placement) -> list[Placement]:
    return list(victim.gang or [victim])


def size_together(victim: Placement) -> Resource:
    return sum((member.size for member in together(victim)), NOTHING)


def for_gang(gang: Gang, may_take: Callable[[Placement, list[Placement]], bool]) -> list[Placement]:
    """Victims whose going makes room for all of the gang, or none: room for a part of it is of no use.

    `may_take` is given a candidate and the victims so far. Masters are left alone.
    """
    hosts = gang.seat.share.partition.hosts
    candidates = {
        host: [p for p in host.placements if p.seat is not gang.seat and not p.for_master and may_take(p, [])]
        for host in sorted(hosts.by_id.values(), key=lambda host: -host.mib)
    }
    rooms = {host: sum((p.size for p in theirs), host.free) for host, theirs in candidates.items()}
    needs: defaultdict[Host, Resource] = defaultdict(Resource)
    for demand, host in pack(gang.members, rooms.items(), hosts.sizing) or ():
        needs[host] += demand.size
    victims: list[Placement] = []
    for host, needed in needs.items():
        room = sum((victim.size for victim in victims if victim.host is host), host.free)
        for candidate in sorted(candidates[host], key=lambda each: (each.gang is not None, -each.serial)):
            if not hosts.sizing.fits(needed, room) and candidate not in victims and may_take(candidate, victims):
                victims += together(candidate)
                room = sum((member.size for member in together(candidate) if member.host is host), room)
        if not hosts.sizing.fits(needed, room):
            return []
    return victims + [host.hold for host in needs if host.hold]


def placements_by_seat(partition: Partition) -> defaultdict[Seat, list[Placement]]:
    by_seat: defaultdict[Seat, list[Placement]] = defaultdict(list)
    for host in partition.hosts.by_id.values():
        for placement in (*host.placements, *filter(None, [host.hold])):
            by_seat[placement.seat].append(placement)
    return by_seat


def pending(seat: Seat, allowance: Resource) -> Resource:
    """What the seat is waiting for. A gang counts only if all of it is within the allowance."""
    if is_behind_a_gang(seat):
        return NOTHING
    wanted = sum((demand.size * demand.count for demand in seat.demands), NOTHING)
    sizing = seat.share.partition.hosts.sizing
    return sum((gang.total for gang in seat.gangs.values() if sizing.fits(gang.total, allowance)), wanted)


def is_behind_a_gang(seat: Seat) -> bool:
    """It is the turn of another in its queue, who would get any room that was taken back for this one."""
    turn = seat.share.partition.turn
    return bool(turn and not turn.gang.lone and turn.gang.seat is not seat and turn.gang.seat.share is seat.share)
