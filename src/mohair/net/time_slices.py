"""Keeps one busy port from holding up the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable


class TimeSlices:
    """Gives a port `slice_s` of work in each iteration of the loop. The rest waits, in the order of its coming.

    The loop would otherwise serve every connection that has a request, before any timer and in no order of urgency.
    """

    def __init__(self, slice_s: float) -> None:
        self.is_spent = False
        self._slice_s = self._left_s = slice_s
        self._waiting: deque[Callable[[], None]] = deque()

    def charge(self, taken_s: float) -> None:
        self._left_s -= taken_s
        if self._left_s <= 0 and not self.is_spent:
            self.is_spent = True
            asyncio.get_running_loop().call_soon(self._begin_slice)

    def defer(self, work: Callable[[], None]) -> None:
        """Have work done in a later slice. Call it only while this one `is_spent`."""
        self._waiting.append(work)

    def _begin_slice(self) -> None:
        self.is_spent, self._left_s = False, self._slice_s
        while self._waiting and not self.is_spent:
            self._waiting.popleft()()
