"""What each queue held over time, in a bounded number of equal steps."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_FIRST_STEP_MS = 1000
_MOST_STEPS = 1024


class Levels(NamedTuple):
    """`waiting_jobs` are those with no task started yet."""

    memory_mib: float = 0
    vcores: float = 0
    gpus: float = 0
    containers: float = 0
    running_jobs: float = 0
    waiting_jobs: float = 0


MEMORY_MIB, VCORES, GPUS, CONTAINERS, RUNNING_JOBS, WAITING_JOBS = range(len(Levels._fields))


class Gauge:
    """The integral of a level up to any time is the level times that time, less `offsets`."""

    __slots__ = ("integrals", "levels", "offsets")

    def __init__(self, past_steps: int) -> None:
        self.levels = [0] * len(Levels._fields)
        self.offsets = self.levels.copy()
        self.integrals = [self.levels.copy()] * past_steps

    def add(self, which: int, amount: int, now_ms: int) -> None:
        self.levels[which] += amount
        self.offsets[which] += amount * now_ms

    def integral(self, at_ms: int) -> list[int]:
        return [level * at_ms - offset for level, offset in zip(self.levels, self.offsets, strict=True)]


class Meter:
    """Steps hold exact averages, so nothing falls between them. They double in length as the run grows."""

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
        """Call it before any change at a time from `next_ms` on."""
        while now_ms - self.start_ms > self.step_ms * _MOST_STEPS:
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
                gauge.integrals.append(gauge.integral(self.next_ms))
        return {queue: self._averages(gauge.integrals) for queue, gauge in sorted(self._gauges.items())}

    def _averages(self, integrals: Sequence[list[int]]) -> list[Levels]:
        return [
            Levels(*((after - before) / self.step_ms for before, after in zip(*pair, strict=True)))
            for pair in pairwise(integrals)
        ]
