"""Which sizes may be asked for, how they are rounded, and how two amounts compare."""

from typing import Final

from mohair.model.errors import InvalidResourceRequestError
from mohair.model.queues import QueueSpec
from mohair.model.resources import Resource, component_min, format_against
from mohair.model.settings import SchedulerSettings

UNLIMITED: Final = (1 << 63) - 1  # Hadoop's, as reports show it.
AMPLE: Final = 1 << 60  # More than any cluster has, and small enough that sums with it stay machine integers.


def round_up(amount: int, step: int) -> int:
    return -(-amount // step) * step


def measure(amount: Resource, total: Resource, dominant: bool) -> list[float]:
    """A key that orders amounts as Hadoop's calculators do: by memory, or by their dominant shares of the total."""
    if not dominant:
        return [float(amount.memory_mib)]
    return _fractions(amount, total) if total.memory_mib else [0.0]


def _fractions(amount: Resource, total: Resource) -> list[float]:
    memory, vcores = amount.memory_mib / (total.memory_mib or 1), amount.vcores / (total.vcores or 1)
    if not total.named:
        return [memory, vcores] if memory >= vcores else [vcores, memory]
    return sorted([memory, vcores, *[amount.get(name) / whole for name, whole in total.named]], reverse=True)


class Sizing:
    """Rounds and compares sizes. Named resources always count, even where Hadoop would count only memory."""

    def __init__(self, settings: SchedulerSettings) -> None:
        # Fair allows a minimum of zero, but no container is smaller than this.
        self.minimum = Resource(max(settings.minimum.memory_mib, 1), settings.minimum.vcores)
        self.min_mib, self.min_vcores = self.minimum.memory_mib, self.minimum.vcores
        self.counts_vcores = settings.counts_vcores
        self.largest_node: Resource | None = None
        self._settings = settings
        self._step = settings.increment or settings.minimum
        self.smallest_mib = round_up(self.min_mib, self._step.memory_mib or 1)  # That an ask is rounded to.
        self._normalized: dict[object, Resource] = {}

    def maximum(self, queue: QueueSpec | None = None) -> Resource:
        """The largest size that may be asked for, which is no more than the largest node."""
        limit = (queue and queue.maximum_allocation) or self._settings.maximum
        named = dict.fromkeys(self._settings.resource_types, UNLIMITED) | dict(limit.named)
        named = {name: amount for name, amount in named.items() if not queue or name not in queue.barred_resources}
        limit = Resource(limit.memory_mib, limit.vcores, tuple(sorted(named.items())))
        return component_min(limit, self.largest_node) if self.largest_node else limit

    def fits(self, size: Resource, room: Resource) -> bool:
        return size.fits_in(room if self.counts_vcores else Resource(room.memory_mib, UNLIMITED, room.named))

    def how_many(self, size: Resource, room: Resource) -> int:
        count = room.memory_mib // size.memory_mib
        for name, each in size.named:
            count = min(count, room.get(name) // each)
        if self.counts_vcores and size.vcores:
            count = min(count, room.vcores // size.vcores)
        return max(count, 0)

    def shares(self, amount: Resource, total: Resource) -> list[float]:
        """An amount's fraction of each resource that counts, largest first."""
        if not self.counts_vcores:
            return [amount.memory_mib / (total.memory_mib or 1)]
        return _fractions(amount, total)

    def normalize(self, size: Resource, queue: QueueSpec | None = None, round_past_queue: bool = False) -> Resource:
        """The size that an ask is granted as. Like Hadoop, this checks the size before it rounds.

        Churn at load 0.9 needs the answers to be remembered.
        """
        key = size, queue and (queue.maximum_allocation, queue.barred_resources), round_past_queue, self.largest_node
        if not (known := self._normalized.get(key)):
            if len(self._normalized) > 1000:
                self._normalized.clear()
            maximum = self.maximum(queue)
            rounded = self._round(size, maximum)
            known = self._normalized[key] = component_min(rounded, self.maximum() if round_past_queue else maximum)
        return known

    def _round(self, size: Resource, maximum: Resource) -> Resource:
        if min(size.memory_mib, size.vcores, *(amount for _, amount in size.named)) < 0:
            raise _refusal(f"less than 0! Requested: {size}")
        if not size.fits_in(maximum):
            raise _refusal(
                f"greater than maximum allowed allocation. Requested: {size}; maximum: {format_against(maximum, size)}"
            )
        least, step = self.minimum, self._step
        memory_mib = round_up(max(size.memory_mib, least.memory_mib, 1), step.memory_mib or 1)
        vcores = round_up(max(size.vcores, least.vcores), step.vcores or 1) if self.counts_vcores else 1
        named = tuple((name, round_up(amount, step.get(name) or 1)) for name, amount in size.named)
        return Resource(memory_mib, vcores, named)


def _refusal(why: str) -> InvalidResourceRequestError:
    # Callers match on how Hadoop's message starts.
    return InvalidResourceRequestError(
        f"Invalid resource request! Cannot allocate containers as requested resource is {why}"
    )
