"""Who is next among a queue's waiting children, kept in order rather than sorted for each grant."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any


class Ranking:
    """Members whose use has changed are set aside, and ranked again only when the order is next wanted.

    A member's `rank` is its key while it is in the order, and None otherwise. No two keys may be equal.
    """

    __slots__ = ("_members", "_ranks", "_unranked")

    def __init__(self) -> None:
        self._ranks: list[Any] = []
        self._members: list[Any] = []
        self._unranked: dict[Any, None] = {}

    def members(self) -> list[Any]:
        return [*self._members, *self._unranked]

    def put(self, member: Any) -> None:
        """Add it, or note that its place may have changed."""
        if member.rank is not None:
            at = bisect_left(self._ranks, member.rank)
            del self._ranks[at], self._members[at]
            member.rank = None
        self._unranked[member] = None

    def discard(self, member: Any) -> None:
        self.put(member)
        del self._unranked[member]

    def ordered(self, rank: Callable[[Any], Any]) -> Sequence[Any]:
        """Good until the next change."""
        if unranked := self._unranked:
            if len(unranked) == 1 and not self._members:
                return [*unranked]
            for member in unranked:
                member.rank = key = rank(member)
                at = bisect_left(self._ranks, key)
                self._ranks.insert(at, key)
                self._members.insert(at, member)
            unranked.clear()
        return self._members
