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
_ON_AN_EDGE = "(start_ms < :since OR end_ms > :until) AND end_ms > :since AND start_ms < :until"
_EMPTY = Totals()
_USED = AMOUNTS[3:]
_LARGEST_FIRST = "key ISNULL, gpu_ms DESC, memory_mib_ms DESC, key"


def _sum(column: str, of: str) -> str:
    return f"{'max' if column == MAXIMUM else 'sum'}({of}) AS {column}"


def _within_period(column: str) -> str:
    if column in AMOUNTS:
        return f"{column} * {_SHARE}"
    return f"{column} * (end_ms <= :until)" if column in OUTCOMES else column


_SUMS = ", ".join(_sum(each, each) for each in COLUMNS)
_SUMS_WITHIN_PERIOD = ", ".join(_sum(each, _within_period(each)) for each in COLUMNS)
_SHOWN = ", ".join(
    f"CASE WHEN is_viewable THEN {each} END" if each in _USED else f"ifnull({each}, 0)" for each in COLUMNS
)
_GIVEN = ", ".join(f"json_extract(value, '$[{at}]')" for at in range(3))
_GIVEN += "".join(f", json_extract(value, '$[3][{at}]')" for at in range(len(COLUMNS)))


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
            "user": user,
            "queues": json.encode(queues).decode(),
        }
        self._db.execute(f"CREATE TEMP TABLE sums AS {_sums(wanted.by)}", values)
        shown = "key NOTNULL"
        if wanted.by is Grouping.NAME:
            shown += f" AND rowid <= {MAX_NAMES}"
        rows = f"SELECT json_group_array(json_array(key, json_array({_SHOWN}))) FROM"
        rest = f"SELECT NULL AS key, min(is_viewable) AS is_viewable, {_SUMS} FROM sums WHERE NOT ({shown}) GROUP BY 1"
        parts = f"{rows} sums WHERE {shown}", f"{rows} ({rest})"
        return [row for part in parts for row in json.decode(self._value(part), type=list[tuple[str | None, Totals]])]

    def _value(self, query: str, *values: object) -> str:
        return str(self._db.execute(query, values).fetchone()[0])


def _sums(by: Grouping) -> str:
    """The query for each key's totals. Each tier is first summed in the order in which it is stored."""
    by_name = by is Grouping.NAME
    owner = "user, queue, name" if by_name else "user, queue"
    sources = ["usage_recent WHERE 1", *(f"usage_merged WHERE {tier.where}" for tier in TIERS[by_name])]
    parts = [
        f"SELECT user, queue, name, {sums} FROM {source} AND {place} GROUP BY {owner}"
        for source in sources
        for sums, place in ((_SUMS, _INSIDE), (_SUMS_WITHIN_PERIOD, _ON_AN_EDGE))
    ]
    parts.append(f"SELECT {_GIVEN} FROM json_each(:unfinished)")
    is_viewable = "(:user ISNULL OR user = :user OR queue IN (SELECT value FROM json_each(:queues)))"
    key = f"CASE WHEN {is_viewable} THEN nullif(name, {NO_NAME}) END" if by_name else by.value
    return f"""
        SELECT {key} AS key, min({is_viewable}) AS is_viewable, {_SUMS} FROM ({" UNION ALL ".join(parts)})
        GROUP BY 1 ORDER BY {_LARGEST_FIRST}"""
