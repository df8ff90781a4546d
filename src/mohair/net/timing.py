"""Counting how long things take, cheaply enough to do it always, and without a metrics library loaded."""

from bisect import bisect_left
from collections import Counter, defaultdict

_DEFAULT_BOUNDS_S = (0.0001, 0.001, 0.01, 0.1, 1.0, 10.0)


class Histogram:
    """Durations in buckets. `counts` has one for each bound, and a last one for all that is over them."""

    def __init__(self, bounds_s: tuple[float, ...] = _DEFAULT_BOUNDS_S) -> None:
        self.bounds_s = bounds_s
        self.counts = [0] * (len(bounds_s) + 1)
        self.total_s = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds_s, seconds)] += 1
        self.total_s += seconds


class CallTimes:
    """RPC durations and failures by method. Only served methods are counted, so a caller cannot make it grow."""

    def __init__(self) -> None:
        self.durations: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.failures: Counter[str] = Counter()
