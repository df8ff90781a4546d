"""What was held and used in a period, summed by user, queue or name. A figure that is unknown or hidden is None."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Annotated, Protocol

from msgspec import Meta, Struct, structs

from mohair.model.errors import InputError
from mohair.model.filters import FOREVER_MS
from mohair.model.records import FinalStatus
from mohair.model.resources import GPU, Resource
from mohair.model.utilization import Measured

DEFAULT_PERIOD_MS = 7 * 86_400_000
MAX_NAMES = 5000  # More names than this are summed in one row.
MAX_NAME_LENGTH = 200

_HOUR_MS = 3_600_000
_MOSTLY_MEASURED = 0.95


class Grouping(StrEnum):
    """What usage is summed by."""

    USER = auto()
    QUEUE = auto()
    NAME = auto()


class UsageQuery(Struct, frozen=True):
    """A grouping, and a period in milliseconds since 1970."""

    by: Grouping = Grouping.USER
    since_ms: Annotated[int, Meta(ge=0, le=FOREVER_MS)] = 0
    until_ms: Annotated[int, Meta(ge=0, le=FOREVER_MS)] = FOREVER_MS

    def answer(self, rows: Iterable["UsageRow"], now_ms: int, remembered_since_ms: int | None) -> "Usage":
        until_ms = max(min(self.until_ms, now_ms), self.since_ms)
        return Usage(self.by, self.since_ms, until_ms, tuple(rows), remembered_since_ms)


class UsageRow(Struct, frozen=True, kw_only=True, gc=False):
    """The usage of the user, queue or name that is its `key`. The row with no key sums the names that are not shown.

    The hours are what containers held, and those that end in `_used` are what was measured, which covers
    `measured_fraction` of the memory hours. `jobs` were waiting or running in the period, and the outcomes are of
    those that ended in it. A job's wait is from its submission to its launch.
    """

    key: str | None
    memory_gib_hours: float | None
    vcore_hours: float | None
    gpu_hours: float | None
    memory_gib_hours_used: float | None
    vcore_hours_used: float | None
    gpu_hours_used: float | None
    measured_fraction: float | None
    jobs: int
    succeeded: int
    failed: int
    killed: int
    mean_wait_seconds: float | None
    max_wait_seconds: float | None


class Usage(Struct, frozen=True):
    """A period's usage, with the most GPU hours first, and then the most memory hours.

    If there is a `remembered_since_ms`, applications from before then may be missing, as they are on Hadoop.
    """

    by: Grouping
    since_ms: int
    until_ms: int
    rows: tuple[UsageRow, ...]
    remembered_since_ms: int | None = None


class Viewer(Protocol):
    """Who asks for usage: the authorizer's `Principal`."""

    @property
    def name(self) -> str: ...
    @property
    def is_admin(self) -> bool: ...
    def owns_or_administers(self, owner: str, queue: str) -> bool: ...


class Totals(Struct, array_like=True, gc=False):
    """The sums from which a row is made. The store has a column for each, and applies the same rules in SQL.

    `measured_mib_ms` is the part of `memory_mib_ms` that was held by containers which were measured.
    """

    memory_mib_ms: float = 0
    vcore_ms: float = 0
    gpu_ms: float = 0
    used_memory_mib_ms: float | None = None
    used_vcore_ms: float | None = None
    used_gpu_ms: float | None = None
    measured_mib_ms: float | None = None
    jobs: int = 0
    succeeded: int = 0
    failed: int = 0
    killed: int = 0
    wait_ms: float = 0
    max_wait_ms: float = 0

    def add_container(
        self, period: UsageQuery, start_ms: int, end_ms: int, size: Resource, measured: Measured | None = None
    ) -> None:
        """Add what a container held within the period. What it used is spread evenly over its life."""
        if not (ms := overlap_ms(period, start_ms, end_ms)):
            return
        self.add_held(size, ms)
        if measured:
            share = ms / (end_ms - start_ms)
            self.used_memory_mib_ms = _plus(self.used_memory_mib_ms, measured.memory_mib_ms, share)
            self.used_vcore_ms = _plus(self.used_vcore_ms, measured.cpu_ms, share)
            self.used_gpu_ms = _plus(self.used_gpu_ms, measured.gpu_ms, share)
            self.measured_mib_ms = _plus(self.measured_mib_ms, size.memory_mib, ms)

    def add_held(self, size: Resource, ms: float) -> None:
        self.memory_mib_ms += size.memory_mib * ms
        self.vcore_ms += size.vcores * ms
        self.gpu_ms += size.get(GPU) * ms

    def add_job(
        self, period: UsageQuery, submitted_ms: int, launched_ms: int, end_ms: int, status: FinalStatus
    ) -> None:
        """Count a job if it was there in the period, and its outcome if it ended in it. `end_ms` may be now."""
        end_ms = max(end_ms, submitted_ms + 1)
        if not overlap_ms(period, submitted_ms, end_ms):
            return
        wait_ms = max((launched_ms or end_ms) - submitted_ms, 0)
        self.jobs += 1
        self.wait_ms += wait_ms
        self.max_wait_ms = max(self.max_wait_ms, wait_ms)
        if end_ms <= period.until_ms:
            self.succeeded += status is FinalStatus.SUCCEEDED
            self.failed += status is FinalStatus.FAILED
            self.killed += status is FinalStatus.KILLED

    def row(self, key: str | None) -> UsageRow:
        is_measured = self.measured_mib_ms is not None and self.memory_mib_ms > 0
        return UsageRow(
            key=key,
            memory_gib_hours=_ratio(self.memory_mib_ms, 1024 * _HOUR_MS),
            vcore_hours=_ratio(self.vcore_ms, _HOUR_MS),
            gpu_hours=_ratio(self.gpu_ms, _HOUR_MS),
            memory_gib_hours_used=_ratio(self.used_memory_mib_ms, 1024 * _HOUR_MS),
            vcore_hours_used=_ratio(self.used_vcore_ms, _HOUR_MS),
            gpu_hours_used=_ratio(self.used_gpu_ms, _HOUR_MS),
            measured_fraction=min(round((self.measured_mib_ms or 0) / self.memory_mib_ms, 6), 1.0)
            if is_measured
            else None,
            jobs=self.jobs,
            succeeded=self.succeeded,
            failed=self.failed,
            killed=self.killed,
            mean_wait_seconds=round(self.wait_ms / self.jobs / 1000, 3) if self.jobs > 0 else None,
            max_wait_seconds=self.max_wait_ms / 1000 if self.jobs > 0 else None,
        )


def usage_query(by: Grouping, since_ms: int | None, until_ms: int | None, now_ms: int, prefix: str = "") -> UsageQuery:
    """Make a query whose period is by default the week before its end. An error puts `prefix` before each edge."""
    end_ms = now_ms if until_ms is None else min(until_ms, now_ms)
    if since_ms is None:
        since_ms = end_ms - DEFAULT_PERIOD_MS
    elif since_ms > now_ms:
        raise InputError(f"{prefix}since is in the future")
    elif since_ms > end_ms:
        raise InputError(f"{prefix}since is later than {prefix}until")
    return UsageQuery(by, max(since_ms, 0), FOREVER_MS if until_ms is None else min(max(until_ms, 0), FOREVER_MS))


def overlap_ms(period: UsageQuery, start_ms: int, end_ms: int) -> int:
    """How much of the time from `start_ms` to `end_ms` is within the period."""
    return max(min(end_ms, period.until_ms) - max(start_ms, period.since_ms), 0)


def is_partly_measured(row: UsageRow) -> bool:
    """Whether a row's use leaves out containers that matter, since they were not measured."""
    return row.measured_fraction is not None and row.measured_fraction < _MOSTLY_MEASURED


def counted_name(name: str) -> str:
    """The name under which a job is counted. SQLite's text ends at a NUL."""
    return name[:MAX_NAME_LENGTH].partition("\0")[0]


def fields_of(row: UsageRow, by: Grouping) -> dict[str, object]:
    """A row as JSON and CSV have it, with its key under the grouping's name."""
    return dict(zip(field_names(by), structs.astuple(row), strict=True))


def field_names(by: Grouping) -> tuple[str, ...]:
    return by.value, *UsageRow.__struct_fields__[1:]


def _plus(total: float | None, amount: int | None, factor: float) -> float | None:
    return total if amount is None else (total or 0) + amount * factor


def _ratio(amount: float | None, unit: int) -> float | None:
    """An amount in a larger unit. A sum that corrections cancel may be a rounding error below zero."""
    return None if amount is None else max(amount, 0) / unit
