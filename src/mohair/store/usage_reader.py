"""Sums the tables of usage, on a connection of its own, so that no write waits for it.

Each answer leaves SQLite as one value, since Python gives up the GIL for every row that it fetches.
"""

import sqlite3
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec import json

from mohair.model.ids import ContainerId
from mohair.model.records import ContainerReport
from mohair.model.usage import MAX_NAMES, Grouping, Totals, UsageQuery
from mohair.store.usage_merging import TIERS
from mohair.store.usage_tables import AMOUNTS, COLUMNS, COMPLETE_SINCE_KEY, MAXIMUM, NO_NAME, OUTCOMES

Owner = tuple[str, str, str]  # A user, a queue and a name.

_SHARE = "(min(end_ms, :until) - max(start_ms, :since)) / (end_ms - start_ms)"
_INSIDE = "start_ms >= :since AND end_ms <= :until"
_IN_PERIOD = "end_ms > :since AND start_ms < :until"
_ON_AN_EDGE = f"(start_ms < :since OR end_ms > :until) AND {_IN_PERIOD}"
_EMPTY = Totals()
_USED = AMOUNTS[3:]


def _sum(column: str, of: str) -> str:
    return f"{'max' if column == MAXIMUM else 'sum'}({of}) AS {column}"


def _within_period(column: str) -> str:
    if column in AMOUNTS:
        return f"{column} * {_SHARE}"
    return f"{column} * (end_ms <= :until)" if column in OUTCOMES else column


def _tables(has_names: bool) -> list[str]:
    return ["usage_recent WHERE 1", *(f"usage_merged WHERE {tier.where}" for tier in TIERS[has_names])]


_SUMS = ", ".join(_sum(each, each) for each in COLUMNS)
_SUMS_WITHIN_PERIOD = ", ".join(_sum(each, _within_period(each)) for each in COLUMNS)
_SHOWN = ", ".join(
    f"CASE WHEN is_viewable THEN {each} END" if each in _USED else f"ifnull({each}, 0)" for each in COLUMNS
)
_GIVEN = ", ".join(
    [
        *(f"json_extract(value, '$[{at}]') AS {name}" for at, name in enumerate(("user", "queue", "name"))),
        *(f"json_extract(value, '$[3][{at}]') AS {name}" for at, name in enumerate(COLUMNS)),
    ]
)
_IS_VIEWABLE = "(:user ISNULL OR user = :user OR queue IN (SELECT value FROM json_each(:queues)))"
_SIZES = " UNION ALL ".join(
    [
        *(
            f"SELECT user, queue, name, gpu_ms * {_SHARE} AS gpu_ms, memory_mib_ms * {_SHARE} AS memory_mib_ms "
            f"FROM {table} AND {_IN_PERIOD}"
            for table in _tables(True)
        ),
        "SELECT user, queue, name, gpu_ms, memory_mib_ms FROM unfinished",
    ]
)
_LARGEST_NAMES = f"""
    SELECT name FROM ({_SIZES}) WHERE name != {NO_NAME} AND {_IS_VIEWABLE}
    GROUP BY name ORDER BY total(gpu_ms) DESC, total(memory_mib_ms) DESC LIMIT :most"""


class UsageReader:
    """The totals as they stood when it was made. Use it from one thread at a time, and close it soon."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, check_same_thread=False)
        self._db.executescript("PRAGMA temp_store = MEMORY; BEGIN; SELECT 1 FROM usage_recent LIMIT 1")

    def close(self) -> None:
        self._db.close()

    def complete_since_ms(self) -> int:
        """The time before which applications may be missing, or 0."""
        return int(
            self._value("SELECT ifnull(max(CAST(value AS TEXT)), 0) FROM facts WHERE name = ?", COMPLETE_SINCE_KEY)
        )

    def queues(self) -> list[str]:
        """Every queue that has an entry."""
        found = "SELECT queue FROM usage_recent UNION SELECT queue FROM usage_merged WHERE has_names = 0"
        return json.decode(self._value(f"SELECT json_group_array(queue) FROM ({found})"), type=list[str])

    def running(self, containers: list[ContainerId]) -> list[ContainerReport]:
        """Those of the containers whose ends are not in the history."""
        key = ", ".join(f"json_extract(value, '${path}')" for path in ("[0][0][0]", "[0][0][1]", "[0][1]", "[1]"))
        query = f"""
            SELECT json_group_array(json(CAST(report AS TEXT))) FROM json_each(?)
            CROSS JOIN containers ON (cluster, number, attempt, serial) = ({key})"""
        reports = json.decode(self._value(query, json.encode(containers).decode()), type=list[ContainerReport])
        return [report for report in reports if not report.finished_ms]

    def totals(
        self,
        wanted: UsageQuery,
        unfinished: Mapping[Owner, Totals],
        viewable: tuple[str, Collection[str]] | None = None,
    ) -> list[tuple[str | None, Totals]]:
        """Sum a period, largest first, with what is `unfinished`. Call it once.

        If only one user's jobs and some queues' are `viewable`, the other jobs' names and measurements are left out.
        """
        user, queues = viewable or (None, ())
        values = {
            "since": wanted.since_ms,
            "until": wanted.until_ms,
            "unfinished": json.encode(
                [(*key, totals) for key, totals in unfinished.items() if totals != _EMPTY]
            ).decode(),
            "most": MAX_NAMES,
            "user": user,
            "queues": json.encode(queues).decode(),
        }
        self._db.execute(f"CREATE TEMP TABLE unfinished AS SELECT {_GIVEN} FROM json_each(:unfinished)", values)
        if wanted.by is Grouping.NAME:
            self._db.execute("CREATE TEMP TABLE shown (name PRIMARY KEY) WITHOUT ROWID")
            self._db.execute(f"INSERT INTO shown {_LARGEST_NAMES}", values)
        rows = f"SELECT json_group_array(json_array(key, json_array({_SHOWN}))) FROM ({_sums(wanted.by)})"
        found = json.decode(self._db.execute(rows, values).fetchone()[0], type=list[tuple[str | None, Totals]])
        return sorted(found, key=lambda row: (row[0] is None, -row[1].gpu_ms, -row[1].memory_mib_ms, row[0]))

    def _value(self, query: str, *values: object) -> str:
        return str(self._db.execute(query, values).fetchone()[0])


def _sums(by: Grouping) -> str:
    """The query for each key's totals. It spares SQLite most sorting, which is most of the cost."""
    if by is Grouping.NAME:
        is_shown = f"name IN shown AND {_IS_VIEWABLE}"
        parts = [
            *(
                f"SELECT name AS key, 1 AS is_viewable, {sums} FROM {entries} AND {is_shown} GROUP BY user, queue, name"
                for sums, entries in _sources(True)
            ),
            *(
                f"SELECT NULL, min({_IS_VIEWABLE}), {sums} FROM {entries} AND NOT ({is_shown})"
                for sums, entries in _sources(True)
            ),
        ]
    else:
        parts = [
            f"SELECT {by} AS key, {_IS_VIEWABLE} AS is_viewable, {sums} FROM {entries} GROUP BY user, queue"
            for sums, entries in _sources(False)
        ]
    found = f"({' UNION ALL '.join(parts)}) WHERE is_viewable NOTNULL"
    return f"SELECT key, min(is_viewable) AS is_viewable, {_SUMS} FROM {found} GROUP BY key"


def _sources(has_names: bool) -> list[tuple[str, str]]:
    """The entries in the period, in parts, each after the way to sum it. A tier is stored by user, queue and name."""
    places = (_SUMS, _INSIDE), (_SUMS_WITHIN_PERIOD, _ON_AN_EDGE)
    stored = [(sums, f"{table} AND {place}") for table in _tables(has_names) for sums, place in places]
    return [*stored, (_SUMS, "unfinished WHERE 1")]
