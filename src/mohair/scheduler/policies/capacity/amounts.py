"""What each queue is guaranteed and may reach, on a cluster of a given size.

Hadoop keeps fractions in 32-bit floats and truncates their products, so 70% of 40960 MiB is 28671. That
decides whether a last container fits, so each rounding here is where Hadoop 3.5.0 has it.
"""

import math
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from mohair.model.queues import (
    ANY_LABEL,
    MEMORY,
    NO_LABEL,
    CapacityEntry,
    CapacityQueue,
    CapacitySettings,
    Quota,
    as_amounts,
    as_resource,
)
from mohair.model.resources import NOTHING, Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.floats import f32, float_sum, fraction
from mohair.scheduler.sizing import measure, round_up

_NO_PORTION = CapacityEntry("absolute", 0)


class Amounts(Struct, frozen=True, kw_only=True):
    """A queue's part of a partition. The capacities are fractions of its parent, the absolute ones of the whole."""

    guarantee: Resource = NOTHING
    maximum: Resource = NOTHING
    capacity: float = 0
    maximum_capacity: float = 0
    absolute_capacity: float = 0
    absolute_maximum_capacity: float = 0
    master_share: float = 0


def divide(settings: SchedulerSettings, root: CapacityQueue, label: str, total: Resource) -> dict[str, Amounts]:
    """Every queue's part of the partition `label`, which holds `total`."""
    assert isinstance(settings.queues, CapacitySettings)
    divider = _Divider(label, total, settings.counts_vcores)
    share_out = divider.by_one_form if settings.queues.legacy_mode else divider.by_vectors
    most = fraction(root.quotas[label].maximum_percent) if label in root.quotas else 1
    top = Amounts(guarantee=total, maximum=total, capacity=1, absolute_capacity=1)
    found = {root.path: replace(top, maximum_capacity=most, absolute_maximum_capacity=max(most, 0))}
    for queue in root.walk():
        own = found[queue.path]
        if queue.children:
            found |= {child.path: Amounts() for child in queue.children}
            found |= share_out(queue, own)
        quota = queue.quotas.get(label) or queue.quotas.get(NO_LABEL) or Quota()
        if label != NO_LABEL and queue.labels.isdisjoint((label, ANY_LABEL)):
            own = replace(own, guarantee=NOTHING, maximum=NOTHING)
        found[queue.path] = replace(own, master_share=f32(quota.master_share))
    return found


def application_limits(settings: SchedulerSettings, leaf: CapacityQueue, amounts: Iterable[Amounts]) -> tuple[int, int]:
    """How many applications the leaf holds, running or waiting, and how many of them one user may own."""
    assert isinstance(settings.queues, CapacitySettings)
    cluster, each = settings.queues.max_applications, settings.queues.queue_max_applications
    if (most := leaf.max_applications) is None:
        base = min(each, cluster) if each else cluster
        if each and all(quota.min_resources is None for quota in leaf.quotas.values()):
            most = base
        else:
            most = max((int(f32(f32(base) * own.absolute_capacity)) for own in amounts), default=0)
    if leaf.user_limit_factor == -1:
        return most, most
    for_user = f32(f32(f32(most) * fraction(leaf.user_limit_percent)) * f32(leaf.user_limit_factor))
    return most, int(min(most, max(for_user, 0)))


def master_limit(settings: SchedulerSettings, amounts: Amounts, current_limit: Resource) -> Resource:
    """What a leaf's masters may hold. Hadoop's `current_limit` is NOTHING under a label."""
    guarantee, queue, steps = amounts.guarantee, min(max(amounts.master_share, -1e6), 1e6), as_amounts(settings.minimum)
    dominant = settings.counts_vcores
    borrows = guarantee.fits_in(current_limit) if dominant else guarantee.memory_mib <= current_limit.memory_mib
    limit = {}
    for name, amount in as_amounts(current_limit if borrows else guarantee).items():
        whole = math.ceil(f32(amount * queue)) if dominant else int(amount * queue + 0.5)
        limit[name] = round_up(whole, steps.get(name) or 1)
    return as_resource(limit)


def _scaled(amount: Resource, scale: Callable[[str, int], float]) -> Resource:
    return as_resource({name: int(scale(name, value)) for name, value in as_amounts(amount).items()})


class _Divider:
    """Divides a parent's amounts. Each way of doing so yields the children that have a capacity under the label."""

    def __init__(self, label: str, total: Resource, dominant: bool) -> None:
        self._label = label
        self._total = total
        self._dominant = dominant

    def by_one_form(self, parent: CapacityQueue, above: Amounts) -> Iterator[tuple[str, Amounts]]:
        """Divide as in Hadoop's legacy mode, in which siblings all have percentages, all weights or all amounts."""
        quotas = self._quotas(parent)
        if parent.auto_creation and not parent.auto_creation.flexible:
            quotas = dict(self._while_room_lasts(quotas, above))
        weights = float_sum(quota.weight or 0 for quota in quotas.values())
        wanted = sum((quota.min_resources for quota in quotas.values() if quota.min_resources), NOTHING)
        short = self._size(above.guarantee) < self._size(wanted)
        there, asked = as_amounts(above.guarantee), as_amounts(wanted)
        ratios = {name: f32(f32(there.get(name, 0)) / f32(asked[name])) for name in asked if short and asked[name]}
        own = parent.quotas.get(self._label)
        ceiling = own.max_resources if own and own.max_resources else above.maximum
        for path, quota in quotas.items():
            if (minimum := quota.min_resources) is not None:
                least = _scaled(minimum, lambda name, n: f32(f32(n) * ratios[name]) if name in ratios else n)
                most = min(quota.max_resources or ceiling, ceiling, key=self._size)
                yield path, self._from_amounts(least, most, above)
            else:
                by_weight = f32(f32(quota.weight or 0) / weights) if weights > 1e-6 else 0
                capacity = max(fraction(quota.percent), by_weight)
                yield path, self._from_fractions(capacity, fraction(quota.maximum_percent), above)

    def by_vectors(self, parent: CapacityQueue, above: Amounts) -> Iterator[tuple[str, Amounts]]:
        """Divide each resource by itself, where a queue may have an amount of one and a weight of another."""
        quotas = {path: quota for path, quota in self._quotas(parent).items() if quota.vector}
        least: dict[str, dict[str, int]] = {path: {} for path in quotas}
        most: dict[str, dict[str, int]] = {path: {} for path in quotas}
        whole_or_nothing = bool(parent.auto_creation and not parent.auto_creation.flexible)
        for name, total in as_amounts(self._total).items():
            room, ceiling = (as_amounts(amount).get(name, 0) for amount in (above.guarantee, above.maximum))
            portions = {path: quota.vector.get(name, _NO_PORTION) for path, quota in quotas.items()}
            pool = _Pool(total, room, portions.values(), shrinks=not whole_or_nothing)
            for kind in ("absolute", "percent", "weight"):
                before = pool.left
                for path in (path for path, portion in portions.items() if portion.kind == kind):
                    limit = pool.limit(quotas[path].maximum_vector.get(name, _NO_PORTION), ceiling)
                    amount = min(pool.due(portions[path], before), limit)
                    if (name != MEMORY and not least[path][MEMORY]) or (whole_or_nothing and amount > pool.left):
                        amount = 0
                    least[path][name], most[path][name] = min(amount, pool.left), limit
                    pool.left -= least[path][name]
        return ((path, self._from_amounts(as_resource(least[path]), as_resource(most[path]), above)) for path in quotas)

    def _quotas(self, parent: CapacityQueue) -> dict[str, Quota]:
        return {child.path: child.quotas[self._label] for child in parent.children if self._label in child.quotas}

    def _while_room_lasts(self, quotas: dict[str, Quota], above: Amounts) -> Iterator[tuple[str, Quota]]:
        """The quotas of leaves from the older kind of template, which have all that it says or no guarantee."""
        taken = 0.0
        for path, quota in quotas.items():
            part = self._ratio(quota.min_resources, above.guarantee) if quota.min_resources else quota.percent / 100
            if taken + part > 1.0001:
                yield path, replace(quota, percent=0, min_resources=NOTHING if quota.min_resources else None)
            else:
                taken += part
                yield path, quota

    def _size(self, amount: Resource) -> list[float]:
        return measure(amount, self._total, self._dominant)

    def _ratio(self, part: Resource, whole: Resource) -> float:
        over, under = (self._size(amount)[0] for amount in (part, whole))
        if not self._dominant:
            over, under = f32(over), f32(under)
        return f32(over / under) if under else 0

    def _from_fractions(self, capacity: float, maximum: float, above: Amounts) -> Amounts:
        least, most = f32(capacity * above.absolute_capacity), f32(max(maximum, 0) * above.absolute_maximum_capacity)
        most = min(most, 1e9)  # Hadoop does not bound a maximum, and a product of them could reach infinity.
        return Amounts(
            guarantee=_scaled(self._total, lambda _, amount: amount * least),
            maximum=_scaled(self._total, lambda _, amount: amount * most),
            capacity=capacity,
            maximum_capacity=maximum,
            absolute_capacity=least,
            absolute_maximum_capacity=most,
        )

    def _from_amounts(self, least: Resource, most: Resource, above: Amounts) -> Amounts:
        fractions = self._from_fractions(self._ratio(least, above.guarantee), self._ratio(most, above.maximum), above)
        return replace(fractions, guarantee=least, maximum=most)


class _Pool:
    """One resource of a parent's guarantee. Amounts are taken first, then percentages, then weights."""

    def __init__(self, total: int, room: int, portions: Iterable[CapacityEntry], shrinks: bool) -> None:
        sums = dict.fromkeys(("absolute", "percent", "weight"), 0.0)
        for portion in portions:
            sums[portion.kind] += f32(portion.value)
        self._total = total
        self._room = self.left = room
        self._weights = sums["weight"]
        self._shrink = f32(f32(room) / f32(sums["absolute"])) if shrinks and room < sums["absolute"] else 1

    def due(self, portion: CapacityEntry, available: int) -> int:
        value = f32(portion.value)
        if not (value and self._room and self._total):
            return 0
        if portion.kind == "absolute":
            return int(self._shrink * value)
        part = self._room / self._total * (available / self._room)
        if portion.kind == "percent":
            return int(self._total * (part * value / 100))
        return available if value == self._weights else int(self._total * (part * (value / self._weights)) + 0.5)

    def limit(self, portion: CapacityEntry, ceiling: int) -> int:
        value = f32(portion.value)
        if portion.kind == "percent":
            value = self._total * (ceiling / self._total * value / 100) if self._total else 0
        return min(int(value), ceiling) or ceiling
