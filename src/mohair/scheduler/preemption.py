"""Takes room back: a victim is warned first, and killed only if it is still chosen when the warning ends."""

from collections import defaultdict
from collections.abc import Callable

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.binpack import pack, room_taken
from mohair.scheduler.state import AppPartition, Assignment, Gang, Partition, QueuePartition, total_asked, total_size


class Preemption:
    """Times the warnings. `warned` has each victim that the policy chooses, with when it was first chosen."""

    def __init__(self, accounting: Accounting) -> None:
        self.warned: dict[Assignment, int] = {}
        self._accounting = accounting

    def shift_time(self, by_ms: int) -> None:
        self.warned = {victim: since_ms + by_ms for victim, since_ms in self.warned.items()}

    def round(self) -> list[Assignment]:
        """Choose victims afresh, and return those whose time is up. A gang is among them whole or not at all."""
        now_ms, policy = self._accounting.now_ms, self._accounting.policy
        chosen = [member for victim in policy.victims(now_ms) for member in together(victim)]
        self.warned = {victim: self.warned.get(victim, now_ms) for victim in chosen}
        due = [victim for victim, since_ms in self.warned.items() if now_ms - since_ms >= policy.warning_ms(victim)]
        reservations = {victim: None for victim in due if victim.node.reservation is victim}
        for reservation in reservations:
            self._accounting.unreserve(reservation.node)
        return [victim for victim in due if victim not in reservations]


def together(victim: Assignment) -> list[Assignment]:
    """All that must go if a victim does: its gang, or itself alone."""
    return list(victim.gang or [victim])


def for_gang(gang: Gang, may_take: Callable[[Assignment, list[Assignment]], bool]) -> list[Assignment]:
    """Victims whose going makes room for all of a gang, or none: room for a part of it is of no use.

    `may_take` is given a candidate and the victims so far. Masters are left alone.
    """
    nodes = gang.app_partition.partition.nodes

    def is_candidate(each: Assignment) -> bool:
        return each.app_partition is not gang.app_partition and not each.for_master and may_take(each, [])

    emptiest_first = sorted(nodes.by_id.values(), key=lambda node: -node.mib)
    candidates = {node: list(filter(is_candidate, node.assignments)) for node in emptiest_first}
    rooms = {node: node.free + total_size(theirs) for node, theirs in candidates.items()}
    needs = room_taken(pack(gang.members, rooms.items(), nodes.sizing) or [])
    victims: list[Assignment] = []
    for node, needed in needs.items():
        room = node.free + total_size(victim for victim in victims if victim.node is node)
        for candidate in sorted(candidates[node], key=lambda each: (each.gang is not None, -each.serial)):
            if not nodes.sizing.fits(needed, room) and candidate not in victims and may_take(candidate, victims):
                victims += together(candidate)
                room += total_size(member for member in together(candidate) if member.node is node)
        if not nodes.sizing.fits(needed, room):
            return []
    return victims + [node.reservation for node in needs if node.reservation]


def assignments_by_app(partition: Partition) -> defaultdict[AppPartition, list[Assignment]]:
    """Each application's containers and node reservations in a partition."""
    by_app: defaultdict[AppPartition, list[Assignment]] = defaultdict(list)
    for node in partition.nodes.by_id.values():
        for assignment in [*node.assignments, node.reservation] if node.reservation else node.assignments:
            by_app[assignment.app_partition].append(assignment)
    return by_app


def pending(app_part: AppPartition, allowance: Resource) -> Resource:
    """What an application is waiting for. A gang counts only if all of it is within the allowance."""
    if is_behind_gang(app_part):
        return NOTHING
    wanted = total_asked(app_part.asks)
    sizing = app_part.partition.nodes.sizing
    return sum((gang.total for gang in app_part.gangs.values() if sizing.fits(gang.total, allowance)), wanted)


def is_behind_gang(app_part: AppPartition) -> bool:
    """Whether room is reserved for another's gang in its queue, which would get any that was taken back."""
    return reserving_in(app_part.leaf) not in (None, app_part)


def reserving_in(leaf: QueuePartition) -> AppPartition | None:
    """The application for whose gang nodes are reserved, if it is in this leaf."""
    reservation = leaf.partition.gang_reservation
    if not reservation or reservation.gang.is_single:
        return None
    return reservation.gang.app_partition if reservation.gang.app_partition.leaf is leaf else None
