"""Sharing out a limited thing, such as connections or memory, so that whoever has the most is the one to lose."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Member = TypeVar("Member")


class PerPeerQuota(Generic[Member]):
    """Members come in parties: the connections from one machine, say. Together they may weigh `limit`.

    Past that, the heaviest party loses its oldest member, or its newest if the old are `worth_more`.
    """

    def __init__(self, limit: int, old_worth_more: bool = False) -> None:
        self._limit = limit
        self._old_worth_more = old_worth_more
        self._total = 0
        self._party_of: dict[Member, Hashable] = {}
        self._members: dict[Hashable, dict[Member, int]] = {}
        self._weights: dict[Hashable, int] = {}

    def __contains__(self, member: Member) -> bool:
        return member in self._party_of

    def enter(self, member: Member, party: Hashable, weight: int = 1) -> list[Member]:
        """Those who have been put out to make room, perhaps this one. Entering again makes a member the newest."""
        self.leave(member)
        self._party_of[member] = party
        self._members.setdefault(party, {})[member] = weight
        self._weights[party] = self._weights.get(party, 0) + weight
        self._total += weight
        losers = []
        while self._total > self._limit:
            members = self._members[max(self._weights, key=self._weights.__getitem__)]
            losers.append(next(reversed(members) if self._old_worth_more else iter(members)))
            self.leave(losers[-1])
        return losers

    def leave(self, member: Member) -> None:
        if member in self._party_of:
            party = self._party_of.pop(member)
            weight = self._members[party].pop(member)
            self._total -= weight
            self._weights[party] -= weight
            if not self._members[party]:
                del self._members[party], self._weights[party]
