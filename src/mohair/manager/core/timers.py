"""Deadlines that are mostly put off or cancelled before they are due."""

import heapq
from collections.abc import Hashable, Iterator
from itertools import count
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

_CORRECTED_AT_ONCE = 200


class Timers(Generic[Key]):
    """Deadlines by key.

    Putting off and cancelling touch only the dictionary; the heap is corrected as entries surface.
    """

    def __init__(self) -> None:
        self._due_ms: dict[Key, int] = {}
        self._heap: list[tuple[int, int, Key]] = []
        self._order = count()  # Breaks ties, so that a run replays exactly.

    def __contains__(self, key: Key) -> bool:
        return key in self._due_ms

    def set(self, key: Key, due_ms: int) -> None:
        earlier_ms = self._due_ms.get(key)
        self._due_ms[key] = due_ms
        if earlier_ms is None or due_ms < earlier_ms:
            heapq.heappush(self._heap, (due_ms, next(self._order), key))

    def cancel(self, key: Key) -> None:
        self._due_ms.pop(key, None)
        if len(self._heap) > 2 * len(self._due_ms) + 64:
            self._rebuild()

    def shift(self, by_ms: int) -> None:
        self._due_ms = {key: due_ms + by_ms for key, due_ms in self._due_ms.items()}
        self._rebuild()

    def next_ms(self) -> int | None:
        """A time before which no deadline is due, if there is any."""
        return self._heap[0][0] if self._heap else None

    def pop_due(self, now_ms: int) -> Iterator[Key]:
        """Yield and forget each key that is due. The caller may set and cancel meanwhile."""
        while self._heap and self._heap[0][0] <= now_ms:
            key = heapq.heappop(self._heap)[2]
            due_ms = self._due_ms.pop(key, None)
            if due_ms is not None and due_ms > now_ms:
                self.set(key, due_ms)
            elif due_ms is not None:
                yield key
        self._correct_next()

    def _correct_next(self) -> None:
        """Correct the next few entries too. Or each node's deadline, put off since, would cost a wake-up of its own."""
        for _ in range(_CORRECTED_AT_ONCE):
            if not self._heap or (due_ms := self._due_ms.get(key := self._heap[0][2])) == self._heap[0][0]:
                return
            if due_ms is None:
                heapq.heappop(self._heap)
            else:
                heapq.heapreplace(self._heap, (due_ms, next(self._order), key))

    def _rebuild(self) -> None:
        self._heap = [(due_ms, next(self._order), key) for key, due_ms in self._due_ms.items()]
        heapq.heapify(self._heap)
