"""What each queue held over time, in a bounded number of equal steps."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from mohair.model.resources import GPU, Resource

_FIRST_STEP_MS = 1000
_MAX_STEPS = 1024


class Levels(NamedTuple):
    """What a queue holds, and its jobs. `waiting_jobs` are those with no task started yet."""

    memory_mib: float = 0
    vcores: float = 0
    gpus: float = 0
    containers: float = 0
    running_jobs: float = 0
    waiting_jobs: float = 0


class Gauge:
    """One queue's `Levels`, as integers.

    The integral of one up to any time is its level times that time, less its offset.
    """

    __slots__ = ("_levels", "_offsets", "integrals")

    def __init__(self, past_steps: int) -> None:
        self._levels = [0] * len(Levels._fields)
        self._offsets = self._levels.copy()
        self.integrals = [self._levels.copy()] * past_steps

    def hold(self, memory_mib: int, vcores: int, gpus: int, containers: int, now_ms: int) -> None:
        """Add to what the queue holds, or take from it. It is written out, since it runs twice for every container."""
        levels, offsets = self._levels, self._offsets
        levels[0] += memory_mib
        offsets[0] += memory_mib * now_ms
        levels[1] += vcores
        offsets[1] += vcores * now_ms
        if gpus:
            levels[2] += gpus
            offsets[2] += gpus * now_ms
        levels[3] += containers
        offsets[3] += containers * now_ms

    def hold_all(self, sizes: Sequence[Resource], sign: int, now_ms: int) -> None:
        """Add containers to what the queue holds; with a `sign` of -1, take them away."""
        mib = vcores = gpus = 0
        for size in sizes:
            mib += size.memory_mib
            vcores += size.vcores
            if size.named:
                gpus += size.get(GPU)
        self.hold(sign * mib, sign * vcores, sign * gpus, sign * len(sizes), now_ms)

    def count_jobs(self, running: int, waiting: int, now_ms: int) -> None:
        for which, change in (4, running), (5, waiting):
            self._levels[which] += change
            self._offsets[which] += change * now_ms

    def integral(self, at_ms: int) -> list[int]:
        return [level * at_ms - offset for level, offset in zip(self._levels, self._offsets, strict=True)]


class Meter:
    """Every queue's gauge, averaged over equal steps. The averages are exact, and the steps double as the run grows."""

    def __init__(self, start_ms: int) -> None:
        self.start_ms = start_ms
        self.step_ms = _FIRST_STEP_MS
        self.next_ms = start_ms
        self._gauges: dict[str, Gauge] = {}
        self._marks = 0

    def gauge(self, queue: str) -> Gauge:
        if queue not in self._gauges:
            self._gauges[queue] = Gauge(self._marks)
        return self._gauges[queue]

    def advance(self, now_ms: int) -> None:
        """Close the steps up to now. Call it before any change at a time from `next_ms` on."""
        while now_ms - self.start_ms > self.step_ms * _MAX_STEPS:
            self.step_ms *= 2
            self._marks = (self._marks + 1) // 2
            for gauge in self._gauges.values():
                del gauge.integrals[1::2]
        while (at_ms := self.start_ms + self._marks * self.step_ms) <= now_ms:
            self._marks += 1
            for gauge in self._gauges.values():
                gauge.integrals.append(gauge.integral(at_ms))
        self.next_ms = at_ms

    def close(self, end_ms: int) -> dict[str, list[Levels]]:
        """Each queue's averages, for the steps that begin before the end."""
        self.advance(end_ms)
        if self.next_ms - self.step_ms < end_ms or self._marks == 1:
            for gauge in self._gauges.values():
                gauge.integrals.append(gauge.integral(end_ms))
        return {queue: self._averages(gauge.integrals) for queue, gauge in sorted(self._gauges.items())}

    def _averages(self, integrals: Sequence[list[int]]) -> list[Levels]:
        return [
            Levels(*((after - before) / self.step_ms for before, after in zip(*pair, strict=True)))
            for pair in pairwise(integrals)
        ]
