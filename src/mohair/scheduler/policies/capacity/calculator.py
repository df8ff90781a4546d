"""Compares and scales amounts as Hadoop's two resource calculators do, for preemption."""

import math

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.floats import f32
from mohair.scheduler.sizing import measure


class Calculator:
    """Orders amounts by memory, or else by their dominant shares of a `total`."""

    def __init__(self, total: Resource, dominant: bool) -> None:
        self.total = total
        self.dominant = dominant

    def counted(self, amount: Resource) -> Resource:
        """The amount without the resources that do not count."""
        return amount if self.dominant else Resource(amount.memory_mib)

    def measure(self, amount: Resource) -> list[float]:
        return measure(amount, self.total, self.dominant)

    def is_less(self, one: Resource, other: Resource) -> bool:
        return self.measure(one) < self.measure(other) if self.dominant else one.memory_mib < other.memory_mib

    def is_positive(self, amount: Resource) -> bool:
        return self.is_less(NOTHING, amount)

    def lesser(self, one: Resource, other: Resource) -> Resource:
        return other if self.is_less(other, one) else one

    def greater(self, one: Resource, other: Resource) -> Resource:
        return other if self.is_less(one, other) else one

    def ratio(self, part: Resource, whole: Resource) -> float:
        below = self.measure(whole)[0]
        return f32(self.measure(part)[0] / below) if below else math.inf

    def round_up(self, amount: float) -> int:
        """Round a product up. The default calculator takes the nearest whole number instead."""
        return math.ceil(f32(amount)) if self.dominant else int(amount + 0.5)

    def has_each(self, amount: Resource) -> bool:
        """Whether there is some of every resource that counts."""
        others = [amount.vcores, *(amount.get(name) for name, _ in self.total.named)] if self.dominant else []
        return amount.memory_mib > 0 and all(each > 0 for each in others)
