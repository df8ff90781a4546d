"""Writes containers to the history, by way of an append-only log when they come by the thousand.

A batch that is written straight to `containers` changes a few pages for every application in it, and writes each
container twice. So a large one is appended to `container_log`, which is as durable, and moved later, one application at
a time. By then most starts have been replaced by their ends. Readers put what is logged over what is in the table.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Raw, json

from mohair.model.ids import ApplicationId, AttemptId
from mohair.model.records import ContainerReport
from mohair.store.batching import BatchingConnection
from mohair.store.schema import Change
from mohair.store.usage_merging import FINEST_STEP_MS, UsageMerger

LARGE_BATCH = 500
KEPT = 300_000  # While large batches keep coming, records are moved only beyond so many.
AT_ONCE = 5000  # About this many are moved in one transaction, since other writes wait for it.
_QUIET_S = 1.0
_ROW_RECORDS, _ROWS_AT_ONCE = 100, 128
_MERGED_FROM = 100  # So many records that are moved together share their entries of usage.

_OF_APPLICATION = "SELECT rowid, * FROM container_log WHERE cluster = ? AND number = ?"
_Row = tuple[int, int, dict[int, Raw]]  # Its rowid, its attempt, and its records by serial.
_decode_rows = json.Decoder(list[_Row]).decode


class ContainerLog:
    """Writes containers' records, and moves logged ones a little at a time, for as long as it `is_due`."""

    def __init__(self, db: BatchingConnection, usage: UsageMerger) -> None:
        self._db = db
        self._usage = usage
        # Every application that may have logged records, oldest first, with about how many.
        query = "SELECT cluster, number, sum(count) FROM container_log GROUP BY 1, 2"
        self._logged = Counter({ApplicationId(*key): count for *key, count in db.execute(query)})
        self._moved: set[ApplicationId] = set()  # In the present transaction.
        self._busy_until_s = 0.0
        self.count = self._logged.total()

    @property
    def is_due(self) -> bool:
        return self.count > (KEPT if time.monotonic() < self._busy_until_s else 0)

    def put(self, reports: Sequence[ContainerReport]) -> None:
        by_attempt: dict[AttemptId, dict[int, ContainerReport]] = defaultdict(dict)
        for report in reports:
            by_attempt[report.id.attempt][report.id.number] = report
        if is_large := len(reports) >= LARGE_BATCH:
            self._busy_until_s = time.monotonic() + _QUIET_S
        for attempt, records in by_attempt.items():
            if is_large or attempt.application in self._logged:
                self._append(attempt, records)
            else:
                self._write(attempt, records, 0)

    def read(self, attempt: AttemptId, first: int, last: int) -> dict[int, Raw]:
        """Return the latest logged record of each container whose serial is from `first` to `last`."""
        if attempt.application not in self._logged:
            return {}
        where = "AND attempt = ? AND last >= ? AND first <= ?"
        rows = self._rows(attempt.application, where, attempt.number, first, last)
        return {serial: record for *_, records in rows for serial, record in records.items() if first <= serial <= last}

    def move(self, app_id: ApplicationId) -> None:
        """Move all that is logged of an application."""
        while app_id in self._logged:
            self._move_rows(app_id)

    def move_oldest(self) -> None:
        """Do one transaction's worth."""
        left = self.count - AT_ONCE
        while self._logged and self.count > left:
            self._move_rows(next(iter(self._logged)))

    def move_all(self) -> None:
        while self._logged:
            self.move_oldest()

    def commit(self) -> None:
        self._moved.clear()

    def roll_back(self) -> None:
        self._logged.update(self._moved)
        self.count += len(self._moved)
        self._moved.clear()

    def _append(self, attempt: AttemptId, records: dict[int, ContainerReport]) -> None:
        if len(records) > _ROW_RECORDS:
            items = list(records.items())
            for at in range(0, len(items), _ROW_RECORDS):
                self._append(attempt, dict(items[at : at + _ROW_RECORDS]))
            return
        app_id, count = attempt.application, len(records)
        self._db.change(Change.LOG_CONTAINERS, *_key(attempt), min(records), max(records), count, json.encode(records))
        self._logged[app_id] += count
        self.count += count

    def _move_rows(self, app_id: ApplicationId) -> None:
        rows = self._rows(app_id, f"ORDER BY rowid LIMIT {_ROWS_AT_ONCE}")
        by_attempt: dict[int, dict[int, Raw]] = defaultdict(dict)
        for _, number, records in rows:
            by_attempt[number] |= records
        for number, records in by_attempt.items():
            step_ms = FINEST_STEP_MS if len(records) >= _MERGED_FROM else 0
            self._write(AttemptId(app_id, number), records, step_ms)
        if rows:
            self._db.change(Change.UNLOG_CONTAINERS, app_id.cluster_timestamp, app_id.number, rows[-1][0])
        self._moved.add(app_id)
        self.count -= (before := self._logged.pop(app_id))
        if len(rows) == _ROWS_AT_ONCE:
            self._logged[app_id] = left = max(before - sum(len(records) for *_, records in rows), 1)
            self.count += left

    def _write(self, attempt: AttemptId, records: Mapping[int, ContainerReport | Raw], step_ms: int) -> None:
        self._db.change(Change.PUT_CONTAINERS, *_key(attempt), json.encode(records), step_ms)
        self._usage.note_added(len(records))

    def _rows(self, app_id: ApplicationId, clause: str, *values: int) -> list[_Row]:
        """Some of an application's rows, oldest first. They leave SQLite as one value, as `batching` explains."""
        row = "'[' || rowid || ',' || attempt || ',' || records || ']'"
        query = f"SELECT CAST('[' || ifnull(group_concat({row}), '') || ']' AS BLOB) FROM ({_OF_APPLICATION} {clause})"
        found = self._db.execute(query, (app_id.cluster_timestamp, app_id.number, *values)).fetchone()[0]
        return sorted(_decode_rows(found))


def _key(attempt: AttemptId) -> tuple[int, int, int]:
    return attempt.application.cluster_timestamp, attempt.application.number, attempt.number
