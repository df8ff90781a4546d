"""Which ranks of one role are waiting, and how its instances have fared."""

from msgspec import Struct

from mohair.model.jobs import RoleSpec
from mohair.model.utilization import Measured

_RANGES_AT_ONCE = 64


class Ranks(Struct, omit_defaults=True):
    """The ranks and counts of one role. Nothing here grows with the number of instances that wait or have finished.

    Ranks run from 0 to `issued`. Three kinds wait: those from `fresh` on, the `returned` ranges (each a first rank and
    a count) that a container did not get to, and those that are to run `again`. Those in `freed` were scaled away, and
    are used first when the role grows. `target` is a smaller size that the role has yet to reach.

    A role that runs `only` some ranks has `omitted` the others. Its ranges are moved to `returned` a few at a time: the
    next is number `next_range`, and from there on they have `unlisted` ranks.
    """

    issued: int
    fresh: int = 0
    returned: list[tuple[int, int]] = []
    again: list[int] = []
    freed: list[int] = []
    target: int | None = None
    opened: bool = False  # What it depends on has started.
    skipped: bool = False  # What it comes after has failed.
    omitted: int = 0
    unlisted: int = 0
    next_range: int = 0
    finished: int = 0
    succeeded: int = 0
    failures: int = 0
    allowed: int = 0  # The instances that have failed for good, which the role allows.
    failed: list[int] = []  # The first of those, if the role is to keep going.
    in_doubt: int = 0
    requeues: int = 0  # The failures that have cost no retry.
    requeues_by_rank: dict[int, int] = {}
    failures_by_rank: dict[int, int] = {}
    false_starts_by_rank: dict[int, int] = {}
    last_failure: str = ""
    paused_until_ms: int = 0
    measured: Measured | None = None  # By its runners. A manager has its nodes' figures instead.

    @classmethod
    def of(cls, role: RoleSpec) -> "Ranks":
        if role.only is None:
            return cls(role.instances)
        count = sum([count for _, count in role.only])
        return cls(role.instances, fresh=role.instances, omitted=role.instances - count, unlisted=count)

    @property
    def size(self) -> int:
        return self.issued - len(self.freed) - self.omitted

    @property
    def waiting(self) -> int:
        returned = sum([count for _, count in self.returned]) if self.returned else 0
        return self.issued - self.fresh + returned + self.unlisted + len(self.again)

    def take(self, role: RoleSpec, most: int, with_again: bool) -> tuple[int, int]:
        """Take up to `most` waiting ranks in a row, and return the first and their count. A retry comes alone."""
        if self.again and with_again:
            return self.again.pop(0), 1
        if role.only and self.unlisted and not self.returned:
            self.returned = list(role.only[self.next_range : self.next_range + _RANGES_AT_ONCE])
            self.next_range += len(self.returned)
            self.unlisted -= sum([count for _, count in self.returned])
        if self.returned:
            first, count = self.returned.pop(0)
            if count > most:
                self.returned.insert(0, (first + most, count - most))
            return first, min(count, most)
        first = self.fresh
        self.fresh = min(first + most, self.issued)
        return first, self.fresh - first

    def give_back(self, first: int, count: int) -> None:
        """Have ranks that were taken, and have not run, wait again."""
        if first in self.failures_by_rank or first in self.false_starts_by_rank:
            self.again.append(first)
            first, count = first + 1, count - 1
        if count:
            self.returned.append((first, count))
            self.returned.sort()

    def grow(self, count: int) -> None:
        self.freed.sort()
        reused, self.freed = self.freed[:count], self.freed[count:]
        self.again += reused
        self.issued += count - len(reused)

    def shrink(self, count: int) -> int:
        """Drop up to `count` waiting ranks, and return how many running ones have to go too."""
        never_started = min(count, self.issued - self.fresh)
        self.issued -= never_started
        count -= never_started
        while count and self.returned:
            first, length = self.returned.pop()
            kept = max(length - count, 0)
            self.freed += range(first + kept, first + length)
            count -= length - kept
            if kept:
                self.returned.append((first, kept))
        while count and self.again:
            self.free(self.again.pop())
            count -= 1
        return count

    def retire(self, rank: int, is_daemon: bool) -> None:
        """Count a rank that is not to run again. A daemon's leaves its role instead."""
        if is_daemon:
            self.freed.append(rank)
        else:
            self.finished += 1
        self._forget(rank)

    def free(self, rank: int) -> None:
        self.freed.append(rank)
        self._forget(rank)

    def start_over(self) -> None:
        self.fresh = self.finished = self.succeeded = self.allowed = 0
        self.returned, self.again, self.freed = [], [], []

    def _forget(self, rank: int) -> None:
        self.failures_by_rank.pop(rank, None)
        self.false_starts_by_rank.pop(rank, None)
        self.requeues_by_rank.pop(rank, None)
