"""A quota on something limited, such as connections or memory, under which the heaviest user loses first."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Member = TypeVar("Member")


class PerPeerQuota(Generic[Member]):
    """Members that together may weigh `limit`. Each belongs to a peer, as connections do to a machine or a user.

    Past the limit, the heaviest peer loses its oldest member, or with `evict_newest` its newest.
    """

    def __init__(self, limit: int, evict_newest: bool = False) -> None:
        self._limit = limit
        self._evict_newest = evict_newest
        self._total = 0
        self._peer_of: dict[Member, Hashable] = {}
        self._members: dict[Hashable, dict[Member, int]] = {}
        self._weights: dict[Hashable, int] = {}

    def enter(self, member: Member, peer: Hashable, weight: int = 1) -> list[Member]:
        """Add a member, or make it the newest, and return those evicted to make room. It may be one of them."""
        self.leave(member)
        self._peer_of[member] = peer
        self._members.setdefault(peer, {})[member] = weight
        self._weights[peer] = self._weights.get(peer, 0) + weight
        self._total += weight
        evicted = []
        while self._total > self._limit:
            members = self._members[max(self._weights, key=self._weights.__getitem__)]
            evicted.append(next(reversed(members) if self._evict_newest else iter(members)))
            self.leave(evicted[-1])
        return evicted

    def leave(self, member: Member) -> None:
        if member in self._peer_of:
            peer = self._peer_of.pop(member)
            weight = self._members[peer].pop(member)
            self._total -= weight
            self._weights[peer] -= weight
            if not self._members[peer]:
                del self._members[peer], self._weights[peer]
