"""Amounts of memory, vcores and any named resource."""

import operator
from collections.abc import Callable

from msgspec import Struct

from mohair.model.units import count_of, format_mib

GPU = "yarn.io/gpu"

Named = tuple[tuple[str, int], ...]


class Resource(Struct, frozen=True, gc=False, omit_defaults=True):
    """An amount of memory, vcores and named resources.

    `named` holds the other types, such as `yarn.io/gpu`: sorted by name, with no zeros.
    """

    memory_mib: int = 0
    vcores: int = 0
    named: Named = ()

    def __add__(self, other: "Resource") -> "Resource":
        named = _merge(self.named, other.named, operator.add) if other.named else self.named
        return Resource(self.memory_mib + other.memory_mib, self.vcores + other.vcores, named)

    def __sub__(self, other: "Resource") -> "Resource":
        named = _merge(self.named, other.named, operator.sub) if other.named else self.named
        return Resource(self.memory_mib - other.memory_mib, self.vcores - other.vcores, named)

    def __mul__(self, times: int) -> "Resource":
        named = tuple([(name, amount * times) for name, amount in self.named]) if self.named and times else ()
        return Resource(self.memory_mib * times, self.vcores * times, named)

    def __str__(self) -> str:
        others = (count_of(amount, "GPU") if name == GPU else f"{amount} {name}" for name, amount in self.named)
        return ", ".join([format_mib(self.memory_mib), count_of(self.vcores, "vcore"), *others])

    def get(self, name: str) -> int:
        """The amount of a named resource, or 0."""
        for known, amount in self.named:
            if known == name:
                return amount
        return 0

    def scaled(self, factor: float, whole: Callable[[float], int] = int) -> "Resource":
        """Multiply each amount by `factor`. `whole` rounds each product, by default down."""
        named = [(name, part) for name, amount in self.named if (part := whole(round(amount * factor, 9)))]
        return Resource(whole(round(self.memory_mib * factor, 9)), whole(round(self.vcores * factor, 9)), tuple(named))

    def fits_in(self, room: "Resource") -> bool:
        """Whether it has no more of any type than `room`."""
        if self.memory_mib > room.memory_mib or self.vcores > room.vcores:
            return False
        for name, amount in self.named:  # noqa: SIM110  # `all` takes three times as long.
            if amount > room.get(name):
                return False
        return True

    def combine(self, other: "Resource", pick: Callable[[int, int], int]) -> "Resource":
        """Apply `pick`, such as `min` or `max`, to each type of resource."""
        named = _merge(self.named, other.named, pick)
        return Resource(pick(self.memory_mib, other.memory_mib), pick(self.vcores, other.vcores), named)


NOTHING = Resource()


def add_multiple(total: Resource, size: Resource, times: int) -> Resource:
    """`total + size * times`, in a third of the time."""
    if size.named:
        return total + size * times
    return Resource(total.memory_mib + size.memory_mib * times, total.vcores + size.vcores * times, total.named)


def component_min(one: Resource, other: Resource) -> Resource:
    """The component-wise minimum."""
    if one.named or other.named:
        return one.combine(other, min)
    memory_mib = one.memory_mib if one.memory_mib < other.memory_mib else other.memory_mib
    return Resource(memory_mib, one.vcores if one.vcores < other.vcores else other.vcores)


def excess(amount: Resource, other: Resource) -> Resource:
    """The component-wise difference, never below zero."""
    left = amount - other
    return left if left.memory_mib >= 0 and left.vcores >= 0 and not left.named else left.combine(NOTHING, max)


def format_against(amount: Resource, other: Resource) -> str:
    """Format `amount` for a comparison with `other`, naming too the resources that only `other` has."""
    lacking = (f", no {'GPUs' if name == GPU else name}" for name, _ in other.named if not amount.get(name))
    return f"{amount}{''.join(lacking)}"


def _merge(left: Named, right: Named, pick: Callable[[int, int], int]) -> Named:
    if len(right) == 1 and (not left or (len(left) == 1 and left[0][0] == right[0][0])):  # Mostly, GPUs alone.
        amount = pick(left[0][1] if left else 0, right[0][1])
        return ((right[0][0], amount),) if amount else ()
    if not right:
        return tuple([(name, picked) for name, amount in left if (picked := pick(amount, 0))]) if left else ()
    ours, theirs = dict(left), dict(right)
    merged = ((name, pick(ours.get(name, 0), theirs.get(name, 0))) for name in sorted(ours | theirs))
    return tuple(pair for pair in merged if pair[1])
