"""The tables, and the queries on them. Records are stored as the JSON of `model`'s structs."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import json

from mohair.model.errors import StoreError
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ApplicationId, AttemptId
from mohair.model.records import ApplicationReport, AttemptReport, ContainerReport
from mohair.model.requests import Submission

T = TypeVar("T")

# Raise it, and add a migration, when a table or a stored struct changes in any way but a new default.
FORMAT_VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE applications (
    cluster INTEGER, number INTEGER, finished_ms INTEGER NOT NULL, report BLOB NOT NULL, attempts BLOB NOT NULL,
    PRIMARY KEY (cluster, number));
CREATE INDEX applications_by_end ON applications (finished_ms);
CREATE TABLE submissions (cluster INTEGER, number INTEGER, submission BLOB NOT NULL, PRIMARY KEY (cluster, number));
CREATE TABLE containers (
    cluster INTEGER, number INTEGER, attempt INTEGER, serial INTEGER, report BLOB NOT NULL,
    PRIMARY KEY (cluster, number, attempt, serial));
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_THE_APPLICATION = "cluster = ? AND number = ?"


def _key(app_id: ApplicationId) -> tuple[int, int]:
    return app_id.cluster_timestamp, app_id.number


class Database:
    """Use it from one thread at a time, and inside `transaction`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._erased = False
        with self._explained():
            path.touch(0o600)
            self._db = sqlite3.connect(path, check_same_thread=False)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise StoreError(f"{path} has format {version}, and this Mohair reads {FORMAT_VERSION}: upgrade it")
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
            if not version:
                self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._explained():
            with self._db:
                yield
            if self._erased:
                # A submission holds its user's environment, which must not linger in the log either.
                self._erased = False
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def fact(self, name: str, kind: type[T]) -> T | None:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.decode(row[0], type=kind) if row else None

    def put_fact(self, name: str, value: object) -> None:
        self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.encode(value)))

    def put_submission(self, report: ApplicationReport, submission: Submission) -> None:
        self.put_application(report, ())
        self._db.execute("REPLACE INTO submissions VALUES (?, ?, ?)", (*_key(report.id), json.encode(submission)))

    def put_application(self, report: ApplicationReport, attempts: tuple[AttemptReport, ...]) -> None:
        key = _key(report.id)
        row = (*key, report.finished_ms, json.encode(report), json.encode(attempts))
        self._db.execute("REPLACE INTO applications VALUES (?, ?, ?, ?, ?)", row)
        if attempts[-1].state.ended if attempts else report.state.ended:
            self._erased |= self._db.execute(f"DELETE FROM submissions WHERE {_THE_APPLICATION}", key).rowcount > 0

    def put_container(self, report: ContainerReport) -> None:
        row = (*_key(report.id.application), report.id.attempt.number, report.id.number, json.encode(report))
        self._db.execute("REPLACE INTO containers VALUES (?, ?, ?, ?, ?)", row)

    def application(self, app_id: ApplicationId) -> tuple[ApplicationReport, tuple[AttemptReport, ...]] | None:
        query = f"SELECT report, attempts FROM applications WHERE {_THE_APPLICATION}"
        if not (row := self._db.execute(query, _key(app_id)).fetchone()):
            return None
        return json.decode(row[0], type=ApplicationReport), json.decode(row[1], type=tuple[AttemptReport, ...])

    def ended_applications(self, wanted: ApplicationFilter) -> list[ApplicationReport]:
        """Newest first."""
        query = "SELECT report FROM applications WHERE finished_ms > 0 ORDER BY cluster DESC, number DESC"
        reports = (json.decode(report, type=ApplicationReport) for (report,) in self._db.execute(query))
        return list(islice(filter(wanted.admits, reports), wanted.limit))

    def unfinished(self) -> list[ApplicationId]:
        """Those whose last attempt had not ended when the manager last wrote."""
        return [ApplicationId(*row) for row in self._db.execute("SELECT cluster, number FROM submissions")]

    def containers(self, attempt: AttemptId) -> list[ContainerReport]:
        query = f"SELECT report FROM containers WHERE {_THE_APPLICATION} AND attempt = ? ORDER BY serial"
        rows = self._db.execute(query, (*_key(attempt.application), attempt.number))
        return [json.decode(report, type=ContainerReport) for (report,) in rows]

    def prune(self, ended_before_ms: int, keep: int) -> None:
        """Forget the applications that ended before then, and all but the last `keep` of the rest."""
        query = """
            SELECT cluster, number FROM applications WHERE finished_ms > 0 AND (finished_ms < ? OR rowid IN (
                SELECT rowid FROM applications WHERE finished_ms > 0 ORDER BY finished_ms DESC LIMIT -1 OFFSET ?))"""
        old = self._db.execute(query, (ended_before_ms, keep)).fetchall()
        for table in ("applications", "containers", "submissions"):
            self._db.executemany(f"DELETE FROM {table} WHERE {_THE_APPLICATION}", old)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise StoreError(f"cannot use {self._path}: {error}") from error
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise StoreError(f"{self._path} is damaged ({error}); move it aside to start a new history") from error
