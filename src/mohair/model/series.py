"""A series of samples that stays short, however long it runs."""

from array import array
from collections.abc import Iterable

from mohair.model.resources import GPU, Resource
from mohair.model.utilization import Sample, Utilization

MAX_SAMPLES = 120
FIRST_STEP_MS = 1000

_WIDTH = 8
_UNKNOWN = -1  # Below any figure, so that `max` prefers one that is known.


class Series:
    """At most one sample for each `step_ms`, which has the highest of each figure within that step.

    When there are too many the step doubles, or once that has reached `max_step_ms`, the oldest sample goes. They are
    kept as rows of numbers, since a manager has thousands of series. Of named resources, only GPUs are kept.
    """

    __slots__ = ("_last", "_max_step_ms", "_rows", "step_ms")

    def __init__(self, samples: Iterable[Sample] = (), step_ms: int = FIRST_STEP_MS, max_step_ms: int = 0) -> None:
        self.step_ms = step_ms
        self._max_step_ms = max_step_ms
        self._rows = array("d")
        self._last: tuple[int, Resource, Utilization] | None = None
        for sample in samples:
            self.add(sample.at_ms, sample.held, sample.utilization)

    def add(self, at_ms: int, held: Resource, used: Utilization) -> None:
        if (added := (at_ms // self.step_ms, held, used)) == self._last:  # As it mostly is for an idle node.
            return
        self._last = added
        figures = used.memory_mib, used.cores, used.gpus, used.gpu_memory_mib
        known = [_UNKNOWN if each is None else each for each in figures]
        self._put(array("d", [at_ms, held.memory_mib, held.vcores, held.get(GPU), *known]))
        while len(self._rows) > MAX_SAMPLES * _WIDTH:
            if self.step_ms >= self._max_step_ms > 0:
                del self._rows[:_WIDTH]
                return
            rows, self._rows, self.step_ms = self._split(), array("d"), self.step_ms * 2
            for row in rows:
                self._put(row)

    def samples(self) -> list[Sample]:
        return [_sample(*row) for row in self._split()]

    def _put(self, row: "array[float]") -> None:
        rows = self._rows
        if rows and row[0] // self.step_ms <= rows[-_WIDTH] // self.step_ms:  # Or the clock has been set back.
            rows[1 - _WIDTH :] = array("d", map(max, rows[1 - _WIDTH :], row[1:]))
        else:
            rows += row

    def _split(self) -> "list[array[float]]":
        return [self._rows[start : start + _WIDTH] for start in range(0, len(self._rows), _WIDTH)]


def _sample(at_ms: float, memory_mib: float, vcores: float, gpus: float, *figures: float) -> Sample:
    held = Resource(int(memory_mib), int(vcores), ((GPU, int(gpus)),) if gpus else ())
    memory, cores, busy, gpu_memory = (None if each == _UNKNOWN else each for each in figures)
    return Sample(int(at_ms), held, Utilization(_whole(memory), cores, busy, _whole(gpu_memory)))


def _whole(figure: float | None) -> int | None:
    return None if figure is None else int(figure)
