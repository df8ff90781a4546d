"""A port's limits, which docs/security.md states, the quota that enforces them, and the log of those who pass them."""

import logging
import math
import time
from collections.abc import Hashable
from typing import Generic, TypeVar

from msgspec import Struct

from mohair.model.units import MIB

Member = TypeVar("Member")


class ConnectionLimits(Struct, frozen=True, kw_only=True):
    """The limits of one port.

    handshakes: connections that have not finished theirs.
    buffered_bytes: of unfinished requests and unread replies.
    stall_s: for a request to arrive once it has begun, and for a reply to be read any further.
    slice_s: how long the port's calls may run before timers and other ports have a turn.
    """

    connections: int = 4096
    handshakes: int = 1024
    handshake_s: float = 10.0
    stall_s: float = 60.0
    buffered_bytes: int = 256 * MIB
    calls_per_connection: int = 1024
    calls_per_caller: int = 8192
    slice_s: float = 0.005


class PerPeerQuota(Generic[Member]):
    """A quota on something limited, such as connections or memory, under which the heaviest user loses first.

    The members together may weigh `limit`. Each belongs to a peer, as connections do to a machine or a user.
    Past the limit, the heaviest peer loses its oldest member, or with `evict_newest` its newest.
    """

    def __init__(self, limit: int, evict_newest: bool = False) -> None:
        self._limit = limit
        self._evict_newest = evict_newest
        self._total = 0
        self.peer_of: dict[Member, Hashable] = {}
        self._members: dict[Hashable, dict[Member, int]] = {}
        self._weights: dict[Hashable, int] = {}

    def enter(self, member: Member, peer: Hashable, weight: int = 1) -> list[Member]:
        """Add a member, or make it the newest, and return those evicted to make room. It may be one of them."""
        self.leave(member)
        self.peer_of[member] = peer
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
        if member in self.peer_of:
            peer = self.peer_of.pop(member)
            weight = self._members[peer].pop(member)
            self._total -= weight
            self._weights[peer] -= weight
            if not self._members[peer]:
                del self._members[peer], self._weights[peer]


class RateLimitedLog:
    """Logs a line a second at most, so that nobody can fill the log by being refused."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._last = -math.inf
        self._dropped = 0

    def add(self, what: str) -> None:
        if (now := time.monotonic()) < self._last + 1:
            self._dropped += 1
            return
        self._log.info("%s%s", " ".join(what.split())[:500], f" (after {self._dropped} more)" if self._dropped else "")
        self._last, self._dropped = now, 0
