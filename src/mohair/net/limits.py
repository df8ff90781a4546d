"""A port's limits, which docs/security.md states, and the log of those who pass them."""

import logging
import math
import time

from msgspec import Struct

from mohair.model.units import MIB


class ConnectionLimits(Struct, frozen=True, kw_only=True):
    """The limits of one port.

    handshakes: connections that have not finished theirs.
    buffered_bytes: of unfinished requests and unread replies.
    stall_s: for a request to arrive once it has begun, and for a reply to be read any further.
    """

    connections: int = 4096
    handshakes: int = 1024
    handshake_s: float = 10.0
    stall_s: float = 60.0
    buffered_bytes: int = 256 * MIB
    calls_per_connection: int = 1024
    calls_per_caller: int = 8192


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
