"""The geometry of the page's charts. The template draws them, each in a box of 1000 by 100."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from mohair.sim.report.words import span

WIDTH, HEIGHT = 1000, 100

_MAX_POINTS = 300
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, *(60 * n for n in (1, 2, 5, 10, 15, 30)), *(3600 * n for n in (1, 2, 3, 6, 12)))
_WAIT_TICKS_S = (0, 10, 60, 600, 3600, 6 * 3600, 2 * 86400, 30 * 86400)


class AxisTick(NamedTuple):
    percent: float
    label: str


class Timeline:
    """One axis of time for all the charts of a page."""

    def __init__(self, start_ms: int, end_ms: int) -> None:
        self._start_ms, self._length_ms = start_ms, max(end_ms - start_ms, 1000)
        length_s = self._length_ms / 1000
        days_s = 86400 * math.ceil(round_up(length_s / 86400 / 6))
        step_s = next((step for step in _TIME_STEPS_S if step * 6 >= length_s), days_s)
        first_s = -(-start_ms // (step_s * 1000)) * step_s
        seconds = range(first_s, math.ceil(start_ms / 1000 + length_s * 0.96), step_s)
        self.ticks = [AxisTick(round(self._x(at_s * 1000) / WIDTH * 100, 2), span(at_s)) for at_s in seconds]

    def area(self, values: Sequence[float], step_ms: int, top: float) -> str:
        """The SVG path of an area chart, from averages over equal steps."""
        group = math.ceil(len(values) / _MAX_POINTS) or 1
        starts = range(0, len(values), group)
        stairs = [(self._start_ms + (at + group) * step_ms, fmean(values[at : at + group])) for at in starts]
        return f"M0 {HEIGHT}{self._stairs(stairs, top)}V{HEIGHT}"

    def line(self, stairs: Sequence[tuple[int, float]], top: float) -> str:
        """The SVG path of a step line. Each value holds until its time, and the last to the end."""
        return f"M0 {_y(stairs[0][1], top):g}{self._stairs(stairs, top)}H{WIDTH}"

    def _stairs(self, stairs: Sequence[tuple[int, float]], top: float) -> str:
        corners = [(_y(value, top), self._x(until_ms)) for until_ms, value in stairs]
        return "".join(
            f"V{y:g}H{x:g}" for at, (y, x) in enumerate(corners) if at + 1 == len(corners) or corners[at + 1][0] != y
        )

    def _x(self, at_ms: int) -> float:
        return round(min((at_ms - self._start_ms) / self._length_ms, 1) * WIDTH, 1)


class WaitAxis:
    """An axis of waiting times, logarithmic but with room for zero."""

    def __init__(self, longest_s: float) -> None:
        self._extent = math.log1p(max(longest_s, 10)) * 1.04
        shown = (at_s for at_s in _WAIT_TICKS_S if math.log1p(at_s) <= self._extent)
        self.ticks = [AxisTick(round(math.log1p(at_s) / self._extent * 100, 2), span(at_s)) for at_s in shown]

    def curve(self, waits_s: Sequence[float]) -> str:
        """The SVG path of the fraction of the jobs that had started after each wait."""
        ordered, path, last = sorted(waits_s), "", None
        for x in range(0, WIDTH + 1, 4):
            y = _y(bisect_right(ordered, math.expm1(x / WIDTH * self._extent)), len(ordered))
            if y != last:
                path += f"H{x}V{y:g}" if path else f"M0 {y:g}"
            last = y
        return f"{path}H{WIDTH}"


def round_up(amount: float) -> float:
    """Round up to a figure that makes a good top for an axis."""
    power = 10.0 ** math.floor(math.log10(amount)) if amount > 0 else 1.0
    return next(step * power for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if step * power >= amount - 1e-9)


def axis_top(resource: str, amount: float) -> tuple[float, list[str]]:
    """The top of an axis that reaches the amount, and the labels of its top and its middle."""
    size, unit = 1, {"gpus": " GPUs", "vcores": " vcores"}.get(resource, "")
    if resource == "memory":
        size, unit = (1 << 20, " TiB") if amount >= 2 << 20 else (1024, " GiB")
    top = round_up(max(amount / size, 2)) * size
    return top, [f"{value / size:,.10g}{unit}" for value in (top, top / 2)]


def _y(value: float, top: float) -> float:
    return round(HEIGHT - value / (top or 1) * HEIGHT, 1)
