"""Counts that the core keeps as it goes, cheaply enough for the warm path."""

from bisect import bisect_left
from collections import deque

# The upper ends of the buckets, in seconds.
BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0)

_WINDOW_S = 300


class Timer:
    """A histogram. The last bucket is for what is over every bound."""

    def __init__(self) -> None:
        self.buckets = [0] * (len(BOUNDS) + 1)
        self.total_s = 0.0

    def observe(self, seconds: float) -> None:
        self.buckets[bisect_left(BOUNDS, seconds)] += 1
        self.total_s += seconds


class QueueMeters:
    """They outlive a queue's master, so the next one carries on with them."""

    def __init__(self) -> None:
        self.reservation_latency = Timer()
        self.part_latency = Timer()
        self._seconds: deque[list[int]] = deque(maxlen=_WINDOW_S)  # The second, its hits, and all it needed.

    def count_containers(self, now_ms: int, hits: int, needed: int) -> None:
        if not self._seconds or self._seconds[-1][0] != now_ms // 1000:
            self._seconds.append([now_ms // 1000, 0, 0])
        self._seconds[-1][1] += hits
        self._seconds[-1][2] += needed

    def hit_ratio(self, now_ms: int, window_s: int) -> float:
        recent = [row for row in self._seconds if row[0] > now_ms // 1000 - window_s]
        return sum(row[1] for row in recent) / (sum(row[2] for row in recent) or 1)


class Meters:
    def __init__(self) -> None:
        self.clients_lost = 0
        self.events = 0
        self.backed_off_reservations = 0
        self.backed_off_parts = 0
        self.queues: dict[str, QueueMeters] = {}
