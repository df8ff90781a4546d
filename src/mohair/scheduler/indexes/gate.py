"""The applications that wait at one of a leaf's gates, in order, filed so that whole users can be passed over."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Container
from operator import itemgetter
from typing import Any

_KEY = itemgetter(0)


class Gate:
    """Applications, each under its user and a key that no other has."""

    def __init__(self) -> None:
        self._all: list[tuple[Any, str, Any]] = []
        self._by_user: dict[str, list[tuple[Any, str, Any]]] = {}

    def __bool__(self) -> bool:
        return bool(self._all)

    def members(self) -> list[Any]:
        return [app for _, _, app in self._all]

    def add(self, key: Any, user: str, app: Any) -> None:
        for entries in self._all, self._by_user.setdefault(user, []):
            insort(entries, (key, user, app), key=_KEY)

    def remove(self, key: Any, user: str) -> None:
        for entries in self._all, self._by_user[user]:
            del entries[bisect_left(entries, key, key=_KEY)]
        if not self._by_user[user]:
            del self._by_user[user]

    def first_of(self, user: str) -> Any:
        """A user's first application, or None."""
        return self._by_user[user][0][2] if user in self._by_user else None

    def first_after(self, key: Any, passed: Container[str]) -> Any:
        """The first application after a key, whose user is not among those `passed`. None if there is none."""
        start = bisect_right(self._all, key, key=_KEY)
        # Looking at each user's next is earned by as many steps.
        for at in range(start, min(start + len(self._by_user), len(self._all))):
            if self._all[at][1] not in passed:
                return self._all[at][2]
        later = [entries for user, entries in self._by_user.items() if user not in passed and entries[-1][0] > key]
        nexts = [entries[bisect_right(entries, key, key=_KEY)] for entries in later]
        return min(nexts, key=_KEY)[2] if nexts else None
