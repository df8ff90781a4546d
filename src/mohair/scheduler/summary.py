"""What some neighbours in an order ask for, cut down to the demands that are easiest to meet.

A demand is a kind and some amounts. If one cannot be met, nor can another of its kind that has no less of any amount.
So only the Pareto front of each kind is kept, which is a few demands however many members there are.
"""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter, le
from typing import Any

from msgspec import Struct


class Demand(Struct, frozen=True, cache_hash=True):
    kind: Any
    amounts: tuple[int, ...]


class Summary:
    """The `demands` of the members from `first` to `last`, each with an ask or a gang that makes it.

    `oldest_gang` is the least serial number of their gangs.
    """

    __slots__ = ("demands", "first", "last", "oldest_gang")

    def __init__(self, demands: dict[Demand, Any], first: Any, last: Any, oldest_gang: int) -> None:
        self.demands = demands
        self.first = first
        self.last = last
        self.oldest_gang = oldest_gang


def merged(parts: Sequence[Summary]) -> Summary:
    """The summary of some neighbouring runs of members, which are given in order."""
    if len(parts) == 1:
        return parts[0]
    demands: dict[Demand, Any] = {}
    for part in parts:
        demands.update(part.demands)
    for demand in _dominated(frozenset(demands)):
        del demands[demand]
    return Summary(demands, parts[0].first, parts[-1].last, min([part.oldest_gang for part in parts]))


@lru_cache(256)
def _dominated(demands: frozenset[Demand]) -> list[Demand]:
    """The demands that are off the Pareto front of their kind."""
    fronts: dict[object, list[tuple[int, ...]]] = {}
    dominated = []
    for demand in sorted(demands, key=attrgetter("amounts")):  # Any that is easier comes earlier.
        front = fronts.setdefault(demand.kind, [])
        for easier in reversed(front):
            if all(map(le, easier, demand.amounts)):
                dominated.append(demand)
                break
        else:
            front.append(demand.amounts)
    return dominated
