"""Redraws `mohair top` in a terminal as figures and keys come."""

import asyncio
import os
import signal
import time
import unicodedata
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import accumulate

from mohair.cli import top_tables
from mohair.cli.terminal import escaped, print_text
from mohair.cli.top_tables import Snapshot
from mohair.jobs.own_terminal import RawMode, describe_terminal
from mohair.model.errors import MohairError
from mohair.model.units import format_ms
from mohair.net.tasks import first_of, wait_for_event

_SORT_KEYS = {"m": "memory", "c": "cpu", "g": "gpu"}
_QUIT_KEYS = "qQ\x03\x04"
_LATE_S = 3.0
_HOME, _CLEAR_LINE, _CLEAR_REST, _NO_WRAP, _WRAP = "\x1b[H", "\x1b[2K", "\x1b[J", "\x1b[?7l", "\x1b[?7h"


def cut(line: str, columns: int) -> str:
    """Cut a line to a terminal's width. Left to itself, a terminal would put the line's last character at the edge."""
    widths = accumulate(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in line)
    return line[: sum(width <= columns for width in widths)]


class Screen:
    """The latest snapshot, drawn in place. The last one stays on the terminal afterwards."""

    def __init__(self, first: Snapshot, sort: str) -> None:
        self._snapshot, self._read_at = first, time.monotonic()
        self._sort = sort
        self._trouble = ""
        self._changed, self._quit = asyncio.Event(), asyncio.Event()

    async def run(self, read: Callable[[], Awaitable[Snapshot]], interval_s: float) -> None:
        """Run until the user quits."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGWINCH, self._changed.set)
        async with RawMode().held():
            if os.isatty(0):
                loop.add_reader(0, self._on_keys)
            await first_of(self._quit.wait(), self._keep_reading(read, interval_s), self._keep_drawing(interval_s))

    def _on_keys(self) -> None:
        keys = "q"  # If the terminal has gone.
        with suppress(OSError):
            keys = os.read(0, 64).decode("latin-1") or keys
        for key in keys:
            self._sort = _SORT_KEYS.get(key, self._sort)
            (self._quit if key in _QUIT_KEYS else self._changed).set()

    async def _keep_reading(self, read: Callable[[], Awaitable[Snapshot]], interval_s: float) -> None:
        while True:
            await asyncio.sleep(interval_s)
            try:
                self._snapshot, self._read_at, self._trouble = await read(), time.monotonic(), ""
            except MohairError as error:
                self._trouble = " ".join(str(error).split())
            self._changed.set()

    async def _keep_drawing(self, interval_s: float) -> None:
        while True:
            self._changed.clear()
            age_s = time.monotonic() - self._read_at
            heading = f"mohair top, {time.strftime('%H:%M:%S')}, by {self._sort}. Keys: m, c, g to sort, q to quit"
            if self._trouble or age_s > interval_s + _LATE_S:
                why = escaped(self._trouble) or "the manager has not answered"
                heading = f"STALE: these figures are {format_ms(int(age_s) * 1000)} old, since {why}"
            size = describe_terminal()
            lines = [heading, *top_tables.lines(self._snapshot, self._sort, max(size.rows - 2, 0), size.columns)]
            drawn = "\r\n".join(_CLEAR_LINE + cut(line, size.columns) for line in lines)
            print_text(f"{_HOME}{_NO_WRAP}{drawn}{_WRAP}\r\n{_CLEAR_REST}\x1b[A")
            await wait_for_event(self._changed, 1)
