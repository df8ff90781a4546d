"""What some neighbours in an order ask for, cut down to the demands that are easiest to meet.

A demand is a kind and some amounts. If one cannot be met, nor can another of its kind that has no less of any amount.
So only the Pareto front of each kind is kept, which is a few demands however many members there are.
"""

from collections.abc import Sequence
from operator import itemgetter, le
from typing import Any

Demand = tuple[Any, tuple[int, ...]]

_AMOUNTS = itemgetter(1)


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
    fronts: dict[object, list[tuple[int, ...]]] = {}
    for demand in sorted(demands, key=_AMOUNTS):  # Any that is easier comes earlier.
        kind, amounts = demand
        front = fronts.setdefault(kind, [])
        for easier in reversed(front):
            if all(map(le, easier, amounts)):
                del demands[demand]
                break
        else:
            front.append(amounts)
    return Summary(demands, parts[0].first, parts[-1].last, min([part.oldest_gang for part in parts]))
