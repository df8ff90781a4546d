"""What queues and applications have in common: they use resources, and compete for more."""

from typing import Any

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.summary import Summary


class Usage:
    """Resources in use. Where the policy says so, those of queues and users include their node reservations."""

    def __init__(self) -> None:
        self.mib = 0
        self.vcores = 0
        self.named = NOTHING  # That very object whenever it has none, which is quick to test.

    @property
    def used(self) -> Resource:
        return Resource(self.mib, self.vcores, self.named.named)


class Schedulable(Usage):
    """What waits in a `Ranking`. A queue or an application with anything pending is in its parent's `waiting`."""

    def __init__(self) -> None:
        super().__init__()
        self.pending_mib = 0
        self.needs_mib = 0  # Only `SearchCache` writes it.
        self.rank: Any = None  # Only `Ranking` writes this and the next.
        self.summary: Summary | None = None
