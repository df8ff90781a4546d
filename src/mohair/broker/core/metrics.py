"""Counts that the core keeps as it goes, cheaply enough for the warm path."""

from collections import deque

from mohair.net.timing import Histogram

# The upper ends of the buckets.
BOUNDS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0)

_WINDOW_S = 300


class QueueMetrics:
    """One queue's latencies and cache hits. They outlive its master, so the next one carries on with them."""

    def __init__(self) -> None:
        self.reservation_latency = Histogram(BOUNDS_S)
        self.part_latency = Histogram(BOUNDS_S)
        self._seconds: deque[list[int]] = deque(maxlen=_WINDOW_S)  # The second, its hits, and all it needed.

    def count_containers(self, now_ms: int, hits: int, needed: int) -> None:
        if not self._seconds or self._seconds[-1][0] != now_ms // 1000:
            self._seconds.append([now_ms // 1000, 0, 0])
        self._seconds[-1][1] += hits
        self._seconds[-1][2] += needed

    def hit_ratio(self, now_ms: int, window_s: int) -> float:
        recent = [row for row in self._seconds if row[0] > now_ms // 1000 - window_s]
        return sum(row[1] for row in recent) / (sum(row[2] for row in recent) or 1)


class BrokerMetrics:
    def __init__(self) -> None:
        self.clients_lost = 0
        self.events = 0
        self.backed_off_reservations = 0
        self.backed_off_parts = 0
        self.queues: dict[str, QueueMetrics] = {}
