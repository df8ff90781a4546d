"""Lists and counts the ended applications in the manager's database."""

from collections import Counter
from typing import NamedTuple

from msgspec import json

from mohair.model.filters import FOREVER_MS, ApplicationFilter
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationDetail, ApplicationReport, ApplicationState, AttemptReport, FinalStatus
from mohair.store.batching import BatchingConnection
from mohair.store.schema import QUEUE, USER

# One page of a listing passes over at most this many applications, so that a write never waits long behind it.
_PAGE_SCAN = 5000
_MAX_TERMS = 32

# Every start time that is in an id, found without reading more than one id of each.
_CLUSTERS = """
    WITH RECURSIVE clusters (id) AS (
        SELECT min(cluster) FROM applications
        UNION ALL SELECT (SELECT min(cluster) FROM applications WHERE cluster > id) FROM clusters WHERE id NOTNULL)
    SELECT id FROM clusters"""

# Of two lower bounds, SQLite seeks to the first. The second lets it use the index.
_ENDED_SINCE = "SELECT rowid FROM applications WHERE finished_ms >= ? AND finished_ms > 0"

_read_report = json.Decoder(ApplicationReport).decode
_read_attempts = json.Decoder(tuple[AttemptReport, ...]).decode


class ApplicationCategory(NamedTuple):
    """What applications are counted by. `type` is in lower case."""

    state: ApplicationState
    final_status: FinalStatus
    type: str


class Range(NamedTuple):
    """The part of an index that has all the applications which a filter admits, in SQL."""

    indexed_by: str = "INDEXED BY applications_in_brief"
    condition: str = "1"
    values: tuple[object, ...] = ()


def read_detail(report: bytes, attempts: bytes) -> ApplicationDetail:
    return ApplicationDetail(_read_report(report), _read_attempts(attempts))


class History:
    def __init__(self, db: BatchingConnection) -> None:
        self._db = db

    def range_of(self, wanted: ApplicationFilter) -> Range:
        """Choose the index by which to list. It holds for one listing, since more applications will end."""
        if wanted.number is not None:
            return Range(condition=f"cluster IN ({_CLUSTERS}) AND number = ?", values=(wanted.number,))
        since_ms = max(wanted.submitted_ms[0], wanted.finished_ms[0])
        if since_ms and not self._db.execute(f"{_ENDED_SINCE} LIMIT 1 OFFSET {_PAGE_SCAN}", (since_ms,)).fetchone():
            return Range("NOT INDEXED", f"rowid IN ({_ENDED_SINCE})", (since_ms,))
        if len(wanted.users) == 1:
            return _equal_to("applications_by_user", USER, *wanted.users)
        if wanted.queues:
            queues = [name for name in self.queues() if not wanted.queues.isdisjoint((name, name.rpartition(".")[2]))]
            if len(queues) <= 1:
                return _equal_to("applications_by_queue", QUEUE, *(queues or [min(wanted.queues)]))
        return Range()

    def page(
        self, wanted: ApplicationFilter, within: Range, limit: int, down_to: ApplicationId | None = None
    ) -> tuple[list[ApplicationDetail], ApplicationId | None]:
        """Return a page of ended applications, newest first, and the id to go on `after` unless there are no more.

        The page has no id that is less than `down_to`.
        """
        top = wanted.after or ApplicationId(FOREVER_MS, 0)
        bottom = down_to or ApplicationId(-FOREVER_MS, 0)
        rows = f"""
            FROM applications {within.indexed_by} WHERE {within.condition} AND finished_ms > 0
            AND (cluster, number) < (?, ?) AND (cluster, number) >= (?, ?)"""
        newest_first = "ORDER BY cluster DESC, number DESC"

        def bounds() -> tuple[object, ...]:
            return *within.values, top.cluster_timestamp, top.number, bottom.cluster_timestamp, bottom.number

        query = f"SELECT cluster, number {rows} {newest_first} LIMIT 1 OFFSET {_PAGE_SCAN - 1}"
        if floor := self._db.execute(query, bounds()).fetchone():
            bottom = down_to = ApplicationId(*floor)
        condition, values = _prefilter(wanted)
        query = f"SELECT report, attempts {rows} AND {condition} {newest_first} LIMIT ?"
        details = [read_detail(*row) for row in self._db.execute(query, (*bounds(), *values, limit))]
        last = details[-1].report.id if len(details) == limit else down_to
        return [detail for detail in details if wanted.matches(detail.report)], last

    def counts(self) -> Counter[ApplicationCategory]:
        query = "SELECT state, final_status, type, sum(count) FROM ended_counts WHERE count > 0 GROUP BY 1, 2, 3"
        rows = self._db.execute(query)
        return Counter({ApplicationCategory(ApplicationState(of), FinalStatus(end), by): n for of, end, by, n in rows})

    def queues(self) -> list[str]:
        """The queues of the ended applications, some of which the cluster may no longer have."""
        query = "SELECT json_group_array(queue) FROM (SELECT DISTINCT queue FROM ended_counts WHERE count > 0)"
        return json.decode(self._db.execute(query).fetchone()[0], type=list[str])


def _equal_to(index_name: str, indexed: str, text: str) -> Range:
    """The text is read from JSON as the indexed one was, since SQLite may cut both at a NUL."""
    return Range(f"INDEXED BY {index_name}", f"{indexed} = json_extract(?, '$')", (json.encode(text).decode(),))


def _prefilter(wanted: ApplicationFilter) -> tuple[str, list[object]]:
    """Return an SQL condition, on indexed columns only, that passes all that the filter admits and little else."""
    conditions = ["submitted_ms BETWEEN ? AND ?", "finished_ms BETWEEN ? AND ?"]
    values: list[object] = [*wanted.submitted_ms, *wanted.finished_ms]
    for column, choices in {"state": wanted.states, "final_status": wanted.final_statuses or wanted.phases}.items():
        if choices:
            conditions.append(f"{column} IN ({', '.join('?' * len(choices))})")
            values += choices
    # A name, a user and a queue are each a whole line of the searched text. Otherwise `root` would be in every row.
    pieces = [] if wanted.name_pattern is None else f"\n{wanted.name_pattern}\n".split("*")
    users, queues = [f"\n{user}\n" for user in wanted.users], [f"{queue}\n" for queue in wanted.queues]
    each_needed = [[text] for text in (*wanted.words[:_MAX_TERMS], wanted.name, *pieces[:_MAX_TERMS]) if text]
    for texts in (wanted.types, users, queues, wanted.tags, *each_needed):
        if 0 < len(texts) <= _MAX_TERMS:
            conditions.append(f"({' OR '.join(['instr(searched, ?)'] * len(texts))})")
            values += (text.casefold().encode() for text in texts)
    return " AND ".join(conditions), values
