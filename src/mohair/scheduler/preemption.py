"""Taking room back: a victim is warned first, and killed only if it is still chosen when the warning ends."""

from collections import defaultdict
from collections.abc import Callable

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator.binpack import pack
from mohair.scheduler.state import AppPartition, Assignment, Gang, Partition, SchedulerNode


class Preemption:
    """`warned` has each victim, with the time when it was first chosen."""

    def __init__(self, accounting: Accounting) -> None:
        self.warned: dict[Assignment, int] = {}
        self._accounting = accounting

    def shift_time(self, by_ms: int) -> None:
        self.warned = {victim: since_ms + by_ms for victim, since_ms in self.warned.items()}

    def round(self) -> list[Assignment]:
        """The containers whose time is up. A gang is among them whole or not at all."""
        now_ms, policy = self._accounting.now_ms, self._accounting.policy
        chosen = [member for victim in policy.victims(now_ms) for member in together(victim)]
        self.warned = {victim: self.warned.get(victim, now_ms) for victim in chosen}
        due = [victim for victim, since_ms in self.warned.items() if now_ms - since_ms >= policy.preemption_warning_ms]
        holds = {victim: None for victim in due if victim.node.reservation is victim}
        for hold in holds:
            self._accounting.unhold(hold)
        return [victim for victim in due if victim not in holds]


def together(victim: Assignment) -> list[Assignment]:
    return list(victim.gang or [victim])


def size_together(victim: Assignment) -> Resource:
    return sum((member.size for member in together(victim)), NOTHING)


def for_gang(gang: Gang, may_take: Callable[[Assignment, list[Assignment]], bool]) -> list[Assignment]:
    """Victims whose going makes room for all of the gang, or none: room for a part of it is of no use.

    `may_take` is given a candidate and the victims so far. Masters are left alone.
    """
    hosts = gang.app_partition.leaf.partition.nodes
    candidates = {
        host: [
            p
            for p in host.assignments
            if p.app_partition is not gang.app_partition and not p.for_master and may_take(p, [])
        ]
        for host in sorted(hosts.by_id.values(), key=lambda host: -host.mib)
    }
    rooms = {host: sum((p.size for p in theirs), host.free) for host, theirs in candidates.items()}
    needs: defaultdict[SchedulerNode, Resource] = defaultdict(Resource)
    for demand, host in pack(gang.members, rooms.items(), hosts.sizing) or ():
        needs[host] += demand.size
    victims: list[Assignment] = []
    for host, needed in needs.items():
        room = sum((victim.size for victim in victims if victim.node is host), host.free)
        for candidate in sorted(candidates[host], key=lambda each: (each.gang is not None, -each.serial)):
            if not hosts.sizing.fits(needed, room) and candidate not in victims and may_take(candidate, victims):
                victims += together(candidate)
                room = sum((member.size for member in together(candidate) if member.node is host), room)
        if not hosts.sizing.fits(needed, room):
            return []
    return victims + [host.reservation for host in needs if host.reservation]


def placements_by_app_partition(partition: Partition) -> defaultdict[AppPartition, list[Assignment]]:
    by_app_partition: defaultdict[AppPartition, list[Assignment]] = defaultdict(list)
    for host in partition.nodes.by_id.values():
        for placement in (*host.assignments, *filter(None, [host.reservation])):
            by_app_partition[placement.app_partition].append(placement)
    return by_app_partition


def pending(app_partition: AppPartition, allowance: Resource) -> Resource:
    """What the seat is waiting for. A gang counts only if all of it is within the allowance."""
    if is_behind_a_gang(app_partition):
        return NOTHING
    wanted = sum((demand.size * demand.count for demand in app_partition.asks), NOTHING)
    sizing = app_partition.leaf.partition.nodes.sizing
    return sum((gang.total for gang in app_partition.gangs.values() if sizing.fits(gang.total, allowance)), wanted)


def is_behind_a_gang(app_partition: AppPartition) -> bool:
    """It is the turn of another in its queue, who would get any room that was taken back for this one."""
    turn = app_partition.leaf.partition.gang_reservation
    return bool(
        turn
        and not turn.gang.lone
        and turn.gang.app_partition is not app_partition
        and turn.gang.app_partition.leaf is app_partition.leaf
    )
