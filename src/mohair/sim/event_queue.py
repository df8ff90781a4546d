"""The virtual clock, and what is to happen on it."""

from collections.abc import Callable
from heapq import heappush
from itertools import count
from typing import Any, TypeVar

T = TypeVar("T")


class EventQueue:
    """The planned events, in order of time. Those that are due together run in the order in which they were added."""

    def __init__(self, now_ms: int) -> None:
        self.now_ms = now_ms
        self.heap: list[tuple[int, int, Callable[[Any], None], Any]] = []
        self._order = count()

    def at(self, at_ms: int, action: Callable[[T], None], subject: T) -> None:
        heappush(self.heap, (at_ms, next(self._order), action, subject))
