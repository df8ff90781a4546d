"""Geometry for the SVG in the pages. Positions are in hundredths of the width and the height."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from operator import attrgetter, methodcaller
from statistics import median_low
from typing import Any

from msgspec import Struct

from mohair.manager.metrics import SLOT_MS, USE_HISTORY_MS, Slot
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.model.series import FIRST_STEP_MS
from mohair.model.utilization import Measured, Sample, Utilization, higher
from mohair.web.ui.rendering import memory, number

_COLUMNS = 300
_LATE_MS = 10_000
_SPANS_MS = (60_000, 120_000, 300_000, 600_000, 1_800_000, USE_HISTORY_MS)


class Measure(Struct, frozen=True):
    """One kind of resource: its name, how to read it from an amount, how to write it, and how much is used."""

    name: str
    of: Callable[[Resource], int]
    written: Callable[[Any], str]
    used: Callable[[Utilization], float | None] = lambda _: None


_MEMORY = Measure("Memory", attrgetter("memory_mib"), memory, attrgetter("memory_mib"))
_VCORES = Measure("Vcores", attrgetter("vcores"), number, attrgetter("cores"))
_GPUS = Measure("GPUs", methodcaller("get", GPU), number, attrgetter("gpus"))
_GPU_MEMORY = Measure("GPU memory", lambda _: 0, memory, attrgetter("gpu_memory_mib"))


def measures(capacity: Resource) -> list[Measure]:
    """The kinds of resource that a cluster or a node has."""
    named = (_GPUS if name == GPU else Measure(name, methodcaller("get", name), number) for name, _ in capacity.named)
    return [_MEMORY, _VCORES, *named]


def hundredths(part: float, whole: float) -> float:
    return round(min(max(100 * part / whole, 0), 100), 2) if whole else 0


class UseOverTime:
    """The chart of peak use in each column of time. It spans the cluster's life so far, up to `USE_HISTORY_MS`."""

    def __init__(self, slots: Iterable[Slot], started_ms: int, now_ms: int) -> None:
        self.span_ms = next((span for span in _SPANS_MS if span >= now_ms - started_ms), USE_HISTORY_MS)
        width_ms = max(self.span_ms // _COLUMNS, SLOT_MS)
        count = self.span_ms // width_ms
        start_ms = now_ms - now_ms % width_ms - (count - 1) * width_ms
        self._first = min(max((started_ms - start_ms) // width_ms, 0), count - 1)
        self.left = hundredths(self._first, count)  # Of the time before the manager started, nothing is known.
        self._columns: list[Resource] = []
        level = NOTHING
        for slot in slots:
            at = min((slot.start_ms - start_ms) // width_ms, count - 1)
            if at >= 0:
                self._columns += [level] * (at + 1 - len(self._columns))
                self._columns[at] = self._columns[at].combine(slot.peak, max)
            level = slot.last
        self._columns += [level] * (count - len(self._columns))

    def peak(self, measure: Measure) -> int:
        return max(map(measure.of, self._columns))

    def line(self, measure: Measure, capacity: Resource) -> str:
        """The chart's line, as an SVG path in steps."""
        top = max(measure.of(capacity), self.peak(measure))
        heights = [round(100 - hundredths(measure.of(column), top), 2) for column in self._columns]
        steps = (at for at in range(self._first + 1, len(heights)) if heights[at] != heights[at - 1])
        path = "".join(f"H{hundredths(at, len(heights))}V{heights[at]}" for at in steps)
        return f"M{self.left:g} {heights[self._first]}{path}H100"


class UseChart(Struct, frozen=True):
    """One resource's use against what was held, as SVG paths. The figures are written out, and "" if unknown."""

    name: str
    peak: str
    held_at_peak: str
    top: str
    held_path: str
    used_path: str


class UseAgainstSize:
    """The charts of a series, up to some time. Where no sample was taken they have a gap, and not a 0.

    A peak that was `measured` between two samples counts in the figures, though it is not drawn.
    """

    def __init__(
        self, samples: Sequence[Sample], end_ms: int, capacity: Resource = NOTHING, measured: Measured | None = None
    ) -> None:
        peaks = measured or Measured()
        between = Utilization(peaks.peak_memory_mib, peaks.peak_cores, None, peaks.peak_gpu_memory_mib)
        starts = [each.at_ms for each in samples]
        usual_ms = median_low([later - one for one, later in pairwise(starts)] or [FIRST_STEP_MS])
        self.start_ms = starts[0] if starts else end_ms
        self.end_ms = max([end_ms, *(each + 1 for each in starts[-1:])])
        # A sample stands until the next, unless that is so late that some must be missing.
        self._spans = [
            (start, end if end - start <= max(3 * usual_ms, _LATE_MS) else start + usual_ms)
            for start, end in pairwise([*starts, self.end_ms])
        ]
        self.charts: list[UseChart] = []
        for measure in (_MEMORY, _VCORES, _GPUS, _GPU_MEMORY) if samples else ():
            held = [measure.of(each.held) for each in samples]
            used = [measure.used(each.utilization) for each in samples]
            known = [(one, size) for one, size in zip(used, held, strict=True) if one is not None]
            if top := max([measure.of(capacity), *held, *(one for one, _ in known)]):
                peak, size = max(known) if known else (None, max(held))
                peak = higher(peak, measure.used(between))
                figures = ["" if each is None else measure.written(each) for each in (peak, size or None, top)]
                paths = self._path([each or None for each in held], top), self._path(used, top)
                self.charts.append(UseChart(measure.name, figures[0], figures[1], figures[2], *paths))

    def _path(self, figures: Sequence[float | None], top: float) -> str:
        """The outline of the area under some figures, in steps."""
        path, open_at = "", None
        for (start, end), figure in zip(self._spans, figures, strict=True):
            if figure is not None:
                left, right = (hundredths(each - self.start_ms, self.end_ms - self.start_ms) for each in (start, end))
                if open_at != start:
                    path += f"{'V100' if path else ''}M{left:g} 100"
                path += f"V{100 - hundredths(figure, top):g}H{right:g}"
                open_at = end
        return f"{path}V100" if path else ""
