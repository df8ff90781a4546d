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


class _Reading(NamedTuple):
    levels: tuple[int, ...]
    offsets: tuple[int, ...]


class Gauge:
    """One queue's `Levels`, as integers.

    The integral of one up to any time is its level times that time, less its offset. `readings` has one for the start
    of each step, and it is the same object for as long as nothing changes, so that an idle queue costs little.
    """

    __slots__ = ("_levels", "_offsets", "_reading", "readings")

    def __init__(self, past_steps: int) -> None:
        self._levels = [0] * len(Levels._fields)
        self._offsets = self._levels.copy()
        self._reading: _Reading | None = None
        self.readings = [self.read()] * past_steps

    def hold(self, memory_mib: int, vcores: int, gpus: int, containers: int, now_ms: int) -> None:
        """Add to what the queue holds, or take from it. It is written out, since it runs twice for every container."""
        levels, offsets, self._reading = self._levels, self._offsets, None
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
        self._reading = None
        for which, change in (4, running), (5, waiting):
            self._levels[which] += change
            self._offsets[which] += change * now_ms

    def read(self) -> _Reading:
        self._reading = self._reading or _Reading(tuple(self._levels), tuple(self._offsets))
        return self._reading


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
                del gauge.readings[1::2]
        while (at_ms := self.start_ms + self._marks * self.step_ms) <= now_ms:
            self._marks += 1
            for gauge in self._gauges.values():
                gauge.readings.append(gauge.read())
        self.next_ms = at_ms

    def close(self, end_ms: int) -> dict[str, list[Levels]]:
        """Each queue's averages, for the steps that begin before the end."""
        self.advance(end_ms)
        if self.next_ms - self.step_ms < end_ms or self._marks == 1:
            for gauge in self._gauges.values():
                gauge.readings.append(gauge.read())
        return {queue: self._averages(gauge.readings, end_ms) for queue, gauge in sorted(self._gauges.items())}

    def _averages(self, readings: Sequence[_Reading], end_ms: int) -> list[Levels]:
        averages: list[Levels] = []
        steady: _Reading | None = None  # The reading that held all through the last step.
        for step, (before, after) in enumerate(pairwise(readings)):
            from_ms = self.start_ms + step * self.step_ms
            to_ms = from_ms + self.step_ms
            if after is steady and to_ms <= end_ms:
                averages.append(averages[-1])
                continue
            to_ms, steady = min(to_ms, end_ms), after if after is before else None
            areas = [
                new_level * to_ms - new_offset - (level * from_ms - offset)
                for level, offset, new_level, new_offset in zip(*before, *after, strict=True)
            ]
            averages.append(Levels(*[area / self.step_ms for area in areas]))
        return averages
