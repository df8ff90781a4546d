"""Which ranks of one role are waiting, and how its instances have fared."""

from msgspec import Struct


class RoleState(Struct):
    """The ranks and counts of one role.

    Ranks run from 0 to `issued`. Those from `fresh` on, and those in `again`, wait for a container. Those in `freed`
    were scaled away, and are used first when the role grows. Nothing here grows with the number of instances that
    wait or have finished.
    """

    issued: int
    fresh: int = 0
    again: list[int] = []
    freed: list[int] = []
    opened: bool = False  # What it depends on has started.
    finished: int = 0
    succeeded: int = 0
    failures: int = 0
    failures_by_rank: dict[int, int] = {}
    false_starts_by_rank: dict[int, int] = {}
    last_failure: str = ""
    paused_until_ms: int = 0

    @property
    def size(self) -> int:
        return self.issued - len(self.freed)

    @property
    def waiting(self) -> int:
        return self.issued - self.fresh + len(self.again)

    def take(self) -> int:
        """Take the next rank that waits."""
        if self.again:
            return self.again.pop(0)
        self.fresh += 1
        return self.fresh - 1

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
        while count and self.again:
            self.free(self.again.pop())
            count -= 1
        return count

    def free(self, rank: int) -> None:
        self.freed.append(rank)
        self.forget(rank)

    def forget(self, rank: int) -> None:
        self.failures_by_rank.pop(rank, None)
        self.false_starts_by_rank.pop(rank, None)

    def start_over(self) -> None:
        self.fresh = self.finished = self.succeeded = 0
        self.again, self.freed = [], []
