"""The changes that the search may make, and what the two schedulers' lists of them share."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from mohair.model.pending import PendingReason
from mohair.model.resources import Resource
from mohair.tune.goals import Load, Outcome

PERCENTS = (5, 10, 15, 20, 25, 30, 40, 50, 60, 70, 80, 90, 95, 100)
MASTER_SHARES = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)
MULTIPLES = (1.25, 1.5, 2, 3, 4, 6, 10, 20)
MAX_OTHERS = 3  # Of the queues to help, and of those to take from, at one step.


class Edit(NamedTuple):
    """A new value for one setting. Its `owner` is a queue's path, `user.NAME`, or empty for the whole scheduler."""

    owner: str
    name: str
    value: str


class Rank(IntEnum):
    """The order in which adjustments are tried, among those that change as many values."""

    LIMIT_MET = 0  # Lifts a limit that the queue's jobs were seen to wait for.
    ORDERING = 1
    SHARE = 2
    OTHERS_LIMIT = 3
    LIMIT = 4
    PREEMPTION = 5


class Adjustment(Struct, frozen=True):
    """One way to change a queue file. Its `levels` go from the smallest change to the largest."""

    rank: Rank
    levels: tuple[tuple[Edit, ...], ...]


class Situation(Struct, frozen=True, kw_only=True):
    """What a replay showed, and the cluster that it ran on. `capacity` is by label."""

    outcome: Outcome
    capacity: dict[str, Resource]
    has_conf: bool

    @property
    def needy(self) -> Sequence[str]:
        """The leaves to help."""
        return self.outcome.needy[:MAX_OTHERS]

    def load(self, leaf: str) -> Load:
        return self.outcome.loads.get(leaf, Load())

    def rivals(self, leaf: str) -> list[str]:
        """The other leaves that used the most."""
        others = (path for path, load in self.outcome.loads.items() if path != leaf and load.used)
        return sorted(others, key=lambda path: -self.load(path).used)[:MAX_OTHERS]

    def lifting(self, leaf: str, reason: PendingReason) -> Rank:
        """The rank of lifting a limit that makes jobs wait for that reason. One may also keep jobs from finishing."""
        return Rank.LIMIT_MET if reason in self.load(leaf).reasons or self.load(leaf).unfinished else Rank.LIMIT


def setting(rank: Rank, owner: str, name: str, values: Iterable[float | str]) -> Adjustment:
    """The adjustment that gives one setting each of some values."""
    texts = (value if isinstance(value, str) else number(value) for value in values)
    return Adjustment(rank, tuple((Edit(owner, name, text),) for text in dict.fromkeys(texts)))


def number(value: float) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".")


def above(present: float, values: Iterable[float]) -> list[float]:
    """The values over the present one, the nearest first. Hadoop keeps them in 32 bits, so one as near is left out."""
    return sorted(value for value in values if value > present * 1.0001)


def below(present: float, values: Iterable[float], floor: float = 0) -> list[float]:
    """The values under the present one and down to `floor`, the nearest first."""
    return sorted((value for value in values if floor <= value < present * 0.9999), reverse=True)


def larger_counts(present: int | None) -> list[int]:
    """Higher values for a limit on a number of jobs. There are none if there is no limit."""
    if present is None:
        return []
    return sorted({present + 1, *(round(max(present, 1) * each) for each in (*MULTIPLES, 100))} - {present})


def users_running_limits(
    limits: dict[str | None, int], users: Collection[str], rank: Rank, named: Callable[[str | None], tuple[str, str]]
) -> Iterator[Adjustment]:
    """Raise the limits on these users' running jobs. `named` gives the owner and name of a user's, or the default."""
    for user in list(dict.fromkeys(user if user in limits else None for user in sorted(users)))[:MAX_OTHERS]:
        yield setting(rank, *named(user), larger_counts(limits.get(user)))
