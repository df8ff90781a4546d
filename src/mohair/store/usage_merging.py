"""Keeps the tables of usage small, by merging their oldest entries into ever longer steps of time.

Entries are merged if they have the same user, queue and name, and begin and end in the same steps. Amounts are first
cut where their whole steps begin and end, so a period whose edges are those of steps still gets them exactly.

Each recent entry goes two ways: with its name, and without. So however many names there are, they cost the totals of
users and queues no precision. A tier that has too many names keeps the largest, and merges the rest under `NO_NAME`.
"""

from typing import NamedTuple

from mohair.model.usage import MAX_NAMES
from mohair.store.batching import BatchingConnection
from mohair.store.usage_tables import AMOUNTS, COLUMNS, COUNTS, MAXIMUM, NO_NAME

RECENT_KEPT = 20_000
AT_ONCE = 2000  # About this many entries are moved in one transaction, since other writes wait for it.
_MAX_AGE_STEPS = 1500  # A recent entry that is older than so many of a tier's steps passes that by.

_MINUTE_MS, _HOUR_MS, _DAY_MS = 60_000, 3_600_000, 86_400_000
FINEST_STEP_MS = _MINUTE_MS


class Tier(NamedTuple):
    """A part of `usage_merged`. When it has more than `kept` entries, the oldest go to the next, if there is one."""

    has_names: bool
    step_ms: int
    kept: int

    @property
    def where(self) -> str:
        return f"has_names = {self.has_names:d} AND step_ms = {self.step_ms}"


# By whether they have names, finest first. Each step is a multiple of the one before.
TIERS = {
    has_names: [Tier(has_names, step_ms, kept) for step_ms, kept in steps.items()]
    for has_names, steps in {
        False: {_MINUTE_MS: 10_000, _HOUR_MS: 50_000, _DAY_MS: 50_000, 30 * _DAY_MS: 10_000, 360 * _DAY_MS: 10_000},
        True: {_HOUR_MS: 12_000, _DAY_MS: 15_000, 30 * _DAY_MS: 12_000, 360 * _DAY_MS: 8000},
    }.items()
}

_INSERT = "INSERT INTO usage_merged"
_MERGED = "ON CONFLICT (has_names, step_ms, user, queue, name, first_step, last_step) DO UPDATE SET " + ", ".join(
    [
        "start_ms = min(start_ms, excluded.start_ms), end_ms = max(end_ms, excluded.end_ms)",
        f"{MAXIMUM} = max(ifnull({MAXIMUM}, 0), ifnull(excluded.{MAXIMUM}, 0))",
        *(
            f"{each} = coalesce({each} + excluded.{each}, {each}, excluded.{each})"
            for each in COLUMNS
            if each != MAXIMUM
        ),
    ]
)


class UsageMerger:
    """Merges a little at a time, for as long as it `is_due`."""

    def __init__(self, db: BatchingConnection) -> None:
        self._db = db
        self._excess = len(self._recent()) - RECENT_KEPT  # At most.
        self._grown: list[Tier] = []
        self._shrinking: set[Tier] = set()

    @property
    def is_due(self) -> bool:
        return bool(self._grown) or self._excess >= AT_ONCE

    def note_added(self, at_most: int) -> None:
        self._excess += at_most

    def merge(self) -> None:
        """Do one transaction's worth. The tiers come first, so that none grows far past its size."""
        if self._grown:
            self._shrink(self._grown.pop())
            return
        recent = self._recent()
        self._excess = len(recent) - RECENT_KEPT
        if self._excess >= AT_ONCE // 2:
            moved = min(self._excess, AT_ONCE)
            self._excess -= moved
            entries = f"usage_recent WHERE rowid < {recent.start + moved}"
            latest = f"SELECT end_ms FROM usage_recent WHERE rowid = {recent[-1]}"
            age_ms = self._db.execute(f"SELECT ({latest}) - max(end_ms) FROM {entries}").fetchone()[0]
            self._move(entries, *(_finest_for(age_ms, tiers) for tiers in TIERS.values()))

    def _recent(self) -> range:
        """The rowids of the recent entries, among which there are no gaps."""
        ends = "SELECT (SELECT min(rowid) FROM usage_recent), (SELECT max(rowid) FROM usage_recent)"
        first, last = self._db.execute(ends).fetchone()
        return range(first, last + 1) if last else range(0)

    def _shrink(self, tier: Tier) -> None:
        """Go on making room in a tier. One that is full loses a quarter, so that its names are seldom counted."""
        entries, tiers = f"usage_merged WHERE {tier.where}", TIERS[tier.has_names]
        count = self._db.execute(f"SELECT count(*) FROM {entries}").fetchone()[0]
        if tier not in self._shrinking:
            if count > tier.kept:
                self._shrinking.add(tier)
                self._grown.append(tier)
                if tier.has_names:
                    self._drop_names(tier)
        elif (excess := count - tier.kept * 3 // 4) > 0 and tier is not tiers[-1]:
            query = f"SELECT last_step FROM {entries} ORDER BY last_step LIMIT 1 OFFSET {min(excess, 2 * AT_ONCE) - 1}"
            last_step = self._db.execute(query).fetchone()[0]
            self._grown.append(tier)
            self._move(f"{entries} AND last_step <= {last_step}", tiers[tiers.index(tier) + 1])
        else:
            self._shrinking.remove(tier)

    def _drop_names(self, tier: Tier) -> None:
        """Merge a tier's names beyond the largest `MAX_NAMES`."""
        names = f"SELECT user, queue, name FROM usage_merged WHERE {tier.where} AND name != {NO_NAME} GROUP BY 1, 2, 3"
        smallest = f"{names} ORDER BY total(gpu_ms) DESC, total(memory_mib_ms) DESC LIMIT -1 OFFSET {MAX_NAMES}"
        self._db.write(f"CREATE TEMP TABLE dropped AS {smallest}")
        entries = f"usage_merged WHERE {tier.where} AND (user, queue, name) IN (SELECT * FROM dropped)"
        kept = f"has_names, step_ms, user, queue, {NO_NAME}, first_step, last_step, start_ms, end_ms"
        self._db.write(f"{_INSERT} SELECT {kept}, {', '.join(COLUMNS)} FROM {entries} {_MERGED}")
        self._db.write(f"DELETE FROM {entries}")
        self._db.write("DROP TABLE dropped")

    def _move(self, entries: str, *tiers: Tier) -> None:
        for tier in tiers:
            self._db.write(_copy(entries, tier))
            if tier not in self._grown:
                self._grown.append(tier)
        self._db.write(f"DELETE FROM {entries}")


def _finest_for(age_ms: int, tiers: list[Tier]) -> Tier:
    return next((tier for tier in tiers if age_ms <= _MAX_AGE_STEPS * tier.step_ms), tiers[-1])


def _copy(entries: str, tier: Tier) -> str:
    """The statement that adds entries to a tier: their counts whole, and their amounts in up to three pieces."""
    step = tier.step_ms
    key = f"{tier.has_names:d}, {step}, user, queue, {'name' if tier.has_names else NO_NAME}"

    def piece(start: str, end: str, values: list[str], column: str) -> str:
        span = f"({start}) / {step}, ({end} - 1) / {step}, {start}, {end}"
        return f"SELECT {key}, {span}, {', '.join(values)} FROM {entries} AND {column} NOTNULL AND {end} > {start}"

    first = f"min((start_ms + {step - 1}) / {step} * {step}, end_ms)"
    last = f"max(end_ms / {step} * {step}, {first})"
    pieces = [piece("start_ms", "end_ms", [*["NULL"] * len(AMOUNTS), *COUNTS], COUNTS[0])]
    for start, end in (("start_ms", first), (first, last), (last, "end_ms")):
        amounts = [f"{each} * ({end} - {start}) / (end_ms - start_ms)" for each in AMOUNTS]
        pieces.append(piece(start, end, [*amounts, *["NULL"] * len(COUNTS)], AMOUNTS[0]))
    return f"{_INSERT} {' UNION ALL '.join(pieces)} {_MERGED}"
