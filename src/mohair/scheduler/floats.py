"""Java's 32-bit floats. Hadoop keeps fractions and weights in them, and their rounding shows in its decisions."""

import math
import struct
from collections.abc import Iterable

_FLOAT = struct.Struct("f")


def f32(x: float) -> float:
    """The nearest 32-bit float."""
    try:
        rounded: float = _FLOAT.unpack(_FLOAT.pack(x))[0]
    except OverflowError:
        return math.copysign(math.inf, x)
    return rounded


def fraction(percent: float) -> float:
    return f32(f32(percent) / 100)


def float_sum(values: Iterable[float]) -> float:
    total = 0.0
    for value in values:
        total = f32(total + f32(value))
    return total
