"""Geometry for the SVG in the pages. Positions are in hundredths of the width and the height."""

from collections.abc import Callable, Iterable
from operator import methodcaller

from msgspec import Struct

from mohair.manager.metrics import SLOT_MS, USE_HISTORY_MS, Slot
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.web.ui.rendering import memory

_COLUMNS = 300
_SPANS_MS = (60_000, 120_000, 300_000, 600_000, 1_800_000, USE_HISTORY_MS)


class Measure(Struct, frozen=True):
    """One kind of resource: its name, how to read it from an amount, and how to write it."""

    name: str
    of: Callable[[Resource], int]
    written: Callable[[int], str] = "{:,}".format


def measures(capacity: Resource) -> list[Measure]:
    """The kinds of resource that a cluster or a node has."""
    named = [Measure("GPUs" if name == GPU else name, methodcaller("get", name)) for name, _ in capacity.named]
    return [Measure("Memory", lambda r: r.memory_mib, memory), Measure("Vcores", lambda r: r.vcores), *named]


def hundredths(part: float, whole: float) -> float:
    return round(min(max(100 * part / whole, 0), 100), 2) if whole else 0


class UseOverTime:
    """The chart of peak use in each column of time. It spans the cluster's life so far, up to `USE_HISTORY_MS`."""

    def __init__(self, slots: Iterable[Slot], started_ms: int, now_ms: int) -> None:
        self.span_ms = next((span for span in _SPANS_MS if span >= now_ms - started_ms), USE_HISTORY_MS)
        width_ms = max(self.span_ms // _COLUMNS, SLOT_MS)
        count = self.span_ms // width_ms
        start_ms = now_ms - now_ms % width_ms - (count - 1) * width_ms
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
        steps = (at for at in range(1, len(heights)) if heights[at] != heights[at - 1])
        return f"M0 {heights[0]}{''.join(f'H{hundredths(at, len(heights))}V{heights[at]}' for at in steps)}H100"
