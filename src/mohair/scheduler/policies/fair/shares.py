"""A queue's bounds, and the division of one resource among siblings."""

from collections import Counter
from collections.abc import Sequence

from mohair.model.queues import VCORES, FairQueue, as_amounts, as_resource
from mohair.model.resources import Resource
from mohair.scheduler.floats import f32
from mohair.scheduler.sizing import UNLIMITED

NO_VCORE_LIMIT = (1 << 31) - 1

_HALVINGS = 25  # Hadoop's, which is why a share can be a few MiB off.

Claim = tuple[float, int, int]


def bounds(queue: FairQueue, total: Resource) -> tuple[Resource, Resource]:
    """The minimum and the maximum on a cluster of this size. A minimum above the maximum raises it."""
    ceiling, most = queue.maximum, {}
    for name, amount in as_amounts(total).items():
        limit = NO_VCORE_LIMIT if name == VCORES else UNLIMITED
        value = ceiling.values.get(name, ceiling.others)
        most[name] = limit if value is None else int(min(amount * value if ceiling.relative else value, limit))
    return queue.minimum, as_resource(most).combine(queue.minimum, max)


def divide(amount: int, claims: Sequence[Claim]) -> list[int]:
    """Divide an amount among claims of (weight, minimum, maximum). Each gets its weight times one ratio, bounded."""
    shares: dict[Claim, int] = {}
    flexible: dict[Claim, tuple[float, int]] = {}
    for claim, count in Counter(claims).items():
        weight, least, most = claim
        weight = f32(weight)
        if most > 0 and weight > 0:
            flexible[claim] = weight, count
        else:
            shares[claim] = max(least, 0) if most > 0 else 0
            amount -= shares[claim] * count
    rows = [(weight, least, most, count) for (_, least, most), (weight, count) in flexible.items()]
    ratio = _ratio(min(max(amount, 0), sum(most * count for _, _, most, count in rows)), rows)
    for claim, (weight, least, most, _) in zip(flexible, rows, strict=True):
        shares[claim] = int(min(max(weight * ratio, least), most))
    return [shares[claim] for claim in claims]


def _ratio(amount: int, rows: list[tuple[float, int, int, int]]) -> float:
    """The ratio at which the claims come to the amount, found by halving."""

    def used(ratio: float) -> int:
        return sum([int(min(max(weight * ratio, least), most)) * count for weight, least, most, count in rows])

    low, high = 0.0, 1.0
    while used(high) < amount:
        high *= 2
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        planned = used(middle)
        if planned == amount:
            return middle
        low, high = (middle, high) if planned < amount else (low, middle)
    return high
