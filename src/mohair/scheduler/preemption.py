"""Taking room back: a victim is warned first, and killed only if it is still chosen when the warning ends."""

from collections import defaultdict

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.books import Partition, Placement, Seat, Share
from mohair.scheduler.ledger import Ledger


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
        holds = [victim for victim in due if victim.host.hold is victim]
        for hold in holds:
            self._ledger.unhold(hold)
        return [victim for victim in due if victim not in holds]


def together(victim: Placement) -> list[Placement]:
    return list(victim.gang or [victim])


def size_together(victim: Placement) -> Resource:
    return sum((member.size for member in together(victim)), NOTHING)


def placements_by_seat(partition: Partition) -> defaultdict[Seat, list[Placement]]:
    by_seat: defaultdict[Seat, list[Placement]] = defaultdict(list)
    for host in partition.hosts.by_id.values():
        for placement in (*host.placements, *filter(None, [host.hold])):
            by_seat[placement.seat].append(placement)
    return by_seat


def pending(seat: Seat, allowance: Resource) -> Resource:
    """What the seat is waiting for. A gang counts only if all of it is within the allowance."""
    wanted = sum((demand.size * demand.count for demand in seat.demands), NOTHING)
    sizing = seat.share.partition.hosts.sizing
    return sum((gang.total for gang in seat.gangs.values() if sizing.fits(gang.total, allowance)), wanted)


def leaves(share: Share) -> list[Share]:
    return [share] if share.queue.spec.leaf else [leaf for child in share.children for leaf in leaves(child)]
