"""Amounts of memory, vcores and any named resource."""

import operator
from collections.abc import Callable

from msgspec import Struct

from mohair.model.units import count_of, format_mib

GPU = "yarn.io/gpu"

Named = tuple[tuple[str, int], ...]


class Resource(Struct, frozen=True, gc=False, omit_defaults=True):
    """`named` holds other types, such as `yarn.io/gpu`: sorted by name, with no zeros."""

    memory_mib: int = 0
    vcores: int = 0
    named: Named = ()

    def __add__(self, other: "Resource") -> "Resource":
        named = _merge(self.named, other.named, operator.add) if other.named else self.named
        return Resource(self.memory_mib + other.memory_mib, self.vcores + other.vcores, named)

    def __sub__(self, other: "Resource") -> "Resource":
        named = _merge(self.named, other.named, operator.sub) if other.named else self.named
        return Resource(self.memory_mib - other.memory_mib, self.vcores - other.vcores, named)

    def __str__(self) -> str:
        others = (f"{amount} {name}" for name, amount in self.named)
        return ", ".join([format_mib(self.memory_mib), count_of(self.vcores, "vcore"), *others])

    def fits_in(self, room: "Resource") -> bool:
        if self.memory_mib > room.memory_mib or self.vcores > room.vcores:
            return False
        return not self.named or all(amount <= dict(room.named).get(name, 0) for name, amount in self.named)

    def combine(self, other: "Resource", pick: Callable[[int, int], int]) -> "Resource":
        """Apply `pick`, such as `min` or `max`, to each type of resource."""
        named = _merge(self.named, other.named, pick)
        return Resource(pick(self.memory_mib, other.memory_mib), pick(self.vcores, other.vcores), named)


NOTHING = Resource()


def _merge(left: Named, right: Named, pick: Callable[[int, int], int]) -> Named:
    ours, theirs = dict(left), dict(right)
    merged = ((name, pick(ours.get(name, 0), theirs.get(name, 0))) for name in sorted(ours | theirs))
    return tuple(pair for pair in merged if pair[1])
