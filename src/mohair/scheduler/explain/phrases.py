"""Naming who holds room, and where an ask wants to go."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from mohair.model.resources import Resource
from mohair.scheduler.state import AppPartition, PendingAsk, SchedulerApp, SchedulerNode

_NAMED = 3


def listed(names: list[str], count: int, separator: str = ", ") -> str:
    """The first few of `count`."""
    more = [f"and {count - _NAMED} more"] if count > _NAMED else []
    return separator.join([*names[:_NAMED], *more])


def holders(holdings: Iterable[tuple[SchedulerApp, Resource]]) -> str:
    """The largest, GPUs before memory, in brackets and with a space before them. Empty if there are none."""
    sizes: defaultdict[SchedulerApp, Resource] = defaultdict(Resource)
    for app, size in holdings:
        sizes[app] += size

    def weight(app: SchedulerApp) -> tuple[int, int]:
        return sum(amount for _, amount in sizes[app].named), sizes[app].memory_mib

    names = [f"{each.id} of {each.user} holds {sizes[each]}" for each in heapq.nlargest(_NAMED, sizes, key=weight)]
    return f" ({listed(names, len(sizes), '; ')})" if names else ""


def holders_on(hosts: Iterable[SchedulerNode], asking: AppPartition, scarce: set[str]) -> str:
    """Only of those types that are `scarce`, unless one is the empty name."""
    placements = (p for host in hosts for p in host.assignments if not (p.for_master and p.app_partition is asking))
    return holders((p.app, p.size) for p in placements if "" in scarce or any(map(p.size.get, scarce)))


def scarce_type(size: Resource, room: Resource) -> str:
    """The named resource that the room lacks. Empty if it lacks memory or vcores, which every container holds."""
    if size.memory_mib > room.memory_mib or size.vcores > room.vcores:
        return ""
    return next((name for name, amount in size.named if amount > room.get(name)), "")


def places(demand: PendingAsk) -> str:
    allowed = [place for place in demand.preferred if place not in demand.closed]
    narrowest = [place for place in allowed if not place.startswith("/")] or allowed
    return listed(narrowest, len(narrowest)) or "no place at all"
