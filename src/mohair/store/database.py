"""The manager's database, and the queries on it. Records are stored as the JSON of `model`'s structs."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from msgspec import Raw, json
from msgspec.structs import replace

from mohair.model.filters import ApplicationFilter, searched_text
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, first_of_epoch
from mohair.model.records import (
    ApplicationDetail,
    ApplicationReport,
    AttemptReport,
    ContainerReport,
)
from mohair.model.requests import Submission
from mohair.model.resources import GPU
from mohair.model.saved import JobData, SavedApplication, SavedJob, SavedSchedulingState
from mohair.store.batching import BatchingConnection
from mohair.store.container_log import ContainerLog
from mohair.store.history import History, read_detail
from mohair.store.opening import as_store_errors, open_or_create
from mohair.store.reserve import Reserve
from mohair.store.schema import CHANGES, FORMAT_VERSION, MIGRATIONS, SCHEMA, Change, padding_for
from mohair.store.usage_merging import UsageMerger
from mohair.store.usage_reader import UsageReader
from mohair.store.usage_tables import TRIGGERS
from mohair.store.wal import LOG_BYTES, clear_log

T = TypeVar("T")

REPLICA_KEY = "local/replica"  # The path in ZooKeeper that this database follows.
PRUNED_KEY = "local/pruned"  # The latest end of an application that has been pruned.

_IF_DAMAGED = "Restore it from a copy, or move it aside to start with no applications and no history"
_THE_APPLICATION = "cluster = ? AND number = ?"

# One query reads, prunes or erases at most this many applications, so that a write never waits long behind it.
_AT_ONCE = 1000

# Of each application, a mirror is told of this many containers, so that a standby can find their logs.
MIRRORED_CONTAINERS = 200


def _key(app_id: ApplicationId) -> tuple[int, int]:
    return app_id.cluster_timestamp, app_id.number


class Mirror(Protocol):
    """A copy of what must outlive this machine. It is told of each change, and then whether that was committed."""

    def put_value(self, name: str, value: object) -> None: ...
    def put_submission(self, application: ApplicationId, submission: Submission) -> None: ...
    def put_application(
        self, report: ApplicationReport, attempts: tuple[AttemptReport, ...], scheduling: SavedSchedulingState | None
    ) -> None: ...
    def put_containers(self, application: ApplicationId, reports: list[Raw]) -> None: ...
    def put_job_data(self, application: ApplicationId, parts: Mapping[str, bytes | None]) -> None: ...
    def end_job(self, application: ApplicationId) -> None: ...
    def commit(self) -> None: ...
    def roll_back(self) -> None: ...


class Database:
    """The manager's SQLite file. Use it from one thread at a time, and inside `transaction`.

    While it `needs_scrubbing`, the disk may still hold something that has been erased. Its `reserve` is spent on
    opening it, if the disk is full.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.needs_scrubbing = True  # The last manager may have been killed.
        self._mirror: Mirror | None = None
        self._with_new_containers: set[ApplicationId] = set()
        self.reserve = Reserve(path)
        self.reserve.spend()
        with as_store_errors(self.path, _IF_DAMAGED):
            db = open_or_create(path, SCHEMA, FORMAT_VERSION, MIGRATIONS)
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
            db.execute(f"PRAGMA journal_size_limit = {2 * LOG_BYTES}")
            self._db = BatchingConnection(db, CHANGES)
            db.executescript(TRIGGERS)
            self.usage = UsageMerger(self._db)
            self.container_log = ContainerLog(self._db, self.usage)
        self.history = History(self._db)

    def close(self) -> None:
        self._db.close()

    def mirror_to(self, mirror: Mirror) -> None:
        """From now on, tell the mirror of each change. The two must agree when this is called."""
        self._mirror = mirror

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with as_store_errors(self.path, _IF_DAMAGED):
            try:
                yield
                self._mirror_containers()
                self._db.commit()
                self.container_log.commit()
            except BaseException:
                self.container_log.roll_back()
                self._with_new_containers.clear()
                if self._mirror:
                    self._mirror.roll_back()
                self._db.roll_back()
                raise
            if self._mirror:
                self._mirror.commit()

    def checked(self, work: Callable[[UsageReader], T], reader: UsageReader) -> T:
        """Do work with a reader, on any thread, and raise its failures as `StoreError`."""
        with as_store_errors(self.path, _IF_DAMAGED):
            return work(reader)

    def scrub(self) -> None:
        """Empty the write-ahead log, where an erased environment would linger, and make up the reserve.

        Call it between transactions.
        """
        has_room = self.reserve.fill()
        with as_store_errors(self.path, _IF_DAMAGED):
            self.needs_scrubbing = not clear_log(self._db, self.path, may_grow=has_room)

    def get_value(self, name: str, kind: type[T]) -> T | None:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.decode(row[0], type=kind) if row else None

    def get_values(self, prefix: str, kind: type[T]) -> dict[str, T]:
        rows = self._db.execute("SELECT name, value FROM facts WHERE substr(name, 1, ?) = ?", (len(prefix), prefix))
        return {name: json.decode(value, type=kind) for name, value in rows}

    def put_value(self, name: str, value: object) -> None:
        """Store a value under a key. None removes the key."""
        if self._mirror:
            self._mirror.put_value(name, value)
        if value is None:
            self._db.change(Change.DELETE_VALUE, name)
        else:
            self._db.change(Change.PUT_VALUE, name, json.encode(value))

    def put_submission(self, report: ApplicationReport, submission: Submission, state: SavedSchedulingState) -> None:
        self.put_application(report, (), state)
        if self._mirror:
            self._mirror.put_submission(report.id, submission)
        data = json.encode(submission)
        padding = b" " * padding_for(data) if submission.master else b""
        self._db.change(Change.PUT_SUBMISSION, *_key(report.id), padding + data)

    def put_application(
        self,
        report: ApplicationReport,
        attempts: tuple[AttemptReport, ...],
        scheduling_state: SavedSchedulingState | None = None,
    ) -> None:
        """Store an application. With no `scheduling_state` it is over: its submission is erased, as in `end_job`."""
        if self._mirror:
            self._mirror.put_application(report, attempts, scheduling_state)
        self.container_log.move(report.id)  # They count for the queue that it has had.
        key = _key(report.id)
        columns = report.submitted_ms, report.finished_ms, report.state, report.final_status, report.type.lower()
        texts = searched_text(report).encode(), json.encode(report), json.encode(attempts)
        self._db.change(Change.PUT_APPLICATION, *key, *columns, *texts)
        if scheduling_state:
            self._db.change(Change.PUT_SCHEDULING_STATE, *key, json.encode(scheduling_state))
        else:
            self._db.change(Change.END_APPLICATION, *key)
            self.needs_scrubbing = True
            self.usage.note_added(1)

    def put_containers(self, reports: Sequence[ContainerReport]) -> None:
        self.container_log.put(reports)
        if self._mirror:
            for report in reports:
                if report.id.number - first_of_epoch(report.id.epoch) <= MIRRORED_CONTAINERS:
                    self._with_new_containers.add(report.id.application)

    def count_resize(self, report: ContainerReport, at_ms: int) -> None:
        """Count a container at its old size until now. Call it before its new report is stored."""
        container, size = report.id, report.size
        self.container_log.move(container.application)
        key = *_key(container.application), container.attempt.number, container.number
        self._db.change(Change.COUNT_RESIZE, *key, at_ms, size.memory_mib, size.vcores, size.get(GPU))

    def count_unlisted(self, app_id: ApplicationId) -> None:
        """Count what an ended application's report says that it held, beyond its containers in the history."""
        self.container_log.move(app_id)
        self._db.change(Change.COUNT_UNLISTED, *_key(app_id))

    def read_usage(self) -> UsageReader:
        """Open the totals of usage as they now stand. Call it in a transaction of its own."""
        self.container_log.move_all()
        self._db.commit()
        return UsageReader(self.path)

    def put_job_data(self, app_id: ApplicationId, parts: Mapping[str, bytes | None]) -> None:
        """Store parts of a hosted job, by their `JobData` names. None removes one."""
        if self._mirror:
            self._mirror.put_job_data(app_id, parts)
        key = _key(app_id)
        for name, value in parts.items():
            if value is None:
                self._db.change(Change.DELETE_JOB_DATA, *key, name.encode())
            else:
                padding = padding_for(value) if name == JobData.LAUNCH else 0
                self._db.change(Change.PUT_JOB_DATA, *key, name.encode(), padding, value)

    def end_job(self, app_id: ApplicationId, parts: Mapping[str, bytes | None]) -> None:
        """Store a hosted job's last parts, and erase those that must not outlive it."""
        self.put_job_data(app_id, parts)
        if self._mirror:
            self._mirror.end_job(app_id)
        self._db.change(Change.END_JOB, *_key(app_id))
        self.needs_scrubbing = True

    def delete_job_data(self, app_id: ApplicationId) -> None:
        """Remove all of a job's parts, so that a mirror's can take their place. The mirror is not told."""
        self._db.change(Change.DELETE_JOB, *_key(app_id))
        self.needs_scrubbing = True

    def erase_secrets(self, app_id: ApplicationId) -> None:
        """Erase the submission and parts of an application that has ended under another manager.

        It stays unfinished here, so that how it ended is taken from the mirror, which is not told.
        """
        self._db.change(Change.PUT_SUBMISSION, *_key(app_id), json.encode(Submission()))
        self.delete_job_data(app_id)

    def job_data(self, app_id: ApplicationId, name: str) -> bytes | None:
        query = f"SELECT value FROM job_data WHERE {_THE_APPLICATION} AND name = ?"
        row = self._db.execute(query, (*_key(app_id), name.encode())).fetchone()
        return row[0] if row else None

    def job_data_under(self, app_id: ApplicationId, prefix: str, after: str = "", limit: int = -1) -> dict[str, bytes]:
        """Return in order the parts whose names begin with a prefix, by the rest of their names."""
        query = f"SELECT name, value FROM job_data WHERE {_THE_APPLICATION} AND name >= ? AND name < ? ORDER BY name"
        start = prefix.encode()
        bounds = start + after.encode() + b"\0" * bool(after), start + b"\xff"
        rows = self._db.execute(f"{query} LIMIT ?", (*_key(app_id), *bounds, limit))
        return {name[len(start) :].decode(): value for name, value in rows}

    def all_job_data(self, app_id: ApplicationId) -> Iterator[tuple[str, bytes]]:
        """Yield each of a job's parts, with its name. Change nothing meanwhile."""
        for name, value in self._db.execute(f"SELECT name, value FROM job_data WHERE {_THE_APPLICATION}", _key(app_id)):
            yield name.decode(), value

    def application(self, app_id: ApplicationId) -> ApplicationDetail | None:
        query = f"SELECT report, attempts FROM applications WHERE {_THE_APPLICATION}"
        row = self._db.execute(query, _key(app_id)).fetchone()
        return read_detail(*row) if row else None

    def ended_applications(self, wanted: ApplicationFilter) -> list[ApplicationReport]:
        """Return every ended application that the filter admits, newest first."""
        found: list[ApplicationReport] = []
        within = self.history.range_of(wanted)
        while True:
            details, last = self.history.page(wanted, within, _AT_ONCE)
            found += (detail.report for detail in details)
            if not last or (wanted.limit is not None and len(found) >= wanted.limit):
                return found[: wanted.limit]
            wanted = replace(wanted, after=last)

    def unfinished(self) -> list[ApplicationId]:
        """List the applications whose last attempt had not ended when the manager last wrote."""
        return [ApplicationId(*row) for row in self._db.execute("SELECT cluster, number FROM submissions")]

    def saved(self) -> list[SavedApplication]:
        """Return the unfinished applications, with all that is needed to carry on with them."""
        query = """
            SELECT cluster, number, report, attempts, submission, standing,
                (SELECT value FROM job_data WHERE (cluster, number, name) = (s.cluster, s.number, ?)),
                (SELECT value FROM job_data WHERE (cluster, number, name) = (s.cluster, s.number, ?))
            FROM submissions AS s JOIN applications USING (cluster, number) JOIN standings USING (cluster, number)"""
        rows = self._db.execute(query, (JobData.SPEC.encode(), JobData.RECORD.encode()))
        return [
            SavedApplication(
                *read_detail(report, attempts),
                json.decode(submission, type=Submission),
                json.decode(scheduling_state, type=SavedSchedulingState),
                self._saved_job(ApplicationId(*key), spec, record) if spec else None,
            )
            for *key, report, attempts, submission, scheduling_state, spec, record in rows
        ]

    def _saved_job(self, app_id: ApplicationId, spec: bytes, record: bytes | None) -> SavedJob:
        changes = self.job_data_under(app_id, JobData.RECORD_CHANGE) if record else {}
        return SavedJob(spec, record, tuple(changes.values()))

    def containers(
        self, attempt: AttemptId, after: ContainerId | None = None, limit: int = -1
    ) -> list[ContainerReport]:
        query = f"""
            SELECT serial, report FROM containers WHERE {_THE_APPLICATION} AND attempt = ? AND serial >= ?
            ORDER BY serial LIMIT ?"""
        first = after.number + 1 if after else 0
        found = dict(self._db.execute(query, (*_key(attempt.application), attempt.number, first, limit)))
        found |= self.container_log.read(attempt, first, max(found) if 0 < len(found) == limit else sys.maxsize)
        serials = sorted(found)[: limit if limit >= 0 else None]
        return [json.decode(found[serial], type=ContainerReport) for serial in serials]

    def container(self, container: ContainerId) -> ContainerReport | None:
        found = self.containers(container.attempt, replace(container, number=container.number - 1), 1)
        return found[0] if found and found[0].id == container else None

    def forget(self, app_id: ApplicationId) -> None:
        self.container_log.move(app_id)
        self._db.change(Change.FORGET, *_key(app_id))
        self.needs_scrubbing = True

    def prune(self, ended_before_ms: int, keep: int) -> bool:
        """Forget some of the applications that ended before then, or are not among the last `keep` to have ended.

        Returns whether there may be more to forget.
        """
        query = f"""
            SELECT cluster, number, finished_ms,
                EXISTS (SELECT 1 FROM submissions AS s WHERE (s.cluster, s.number) = (a.cluster, a.number))
            FROM applications AS a WHERE finished_ms > 0 ORDER BY finished_ms LIMIT {_AT_ONCE}"""
        excess, oldest = self.history.counts().total() - keep, enumerate(self._db.execute(query))
        pruned = [row for at, (*row, is_live) in oldest if not is_live and (at < excess or row[2] < ended_before_ms)]
        for *key, _ in pruned:
            self.container_log.move(ApplicationId(*key))
            self._db.change(Change.FORGET, *key)
        if pruned:
            self.put_value(PRUNED_KEY, max(self.get_value(PRUNED_KEY, int) or 0, pruned[-1][2]))
            self._db.write("DELETE FROM ended_counts WHERE count = 0")
        return len(pruned) > _AT_ONCE // 2

    def erase_definitions(self, ended_before_ms: float, since_ms: float = 0) -> float:
        """Erase the definitions of some of the jobs that ended between two times, and return the time to go on from."""
        between = "finished_ms >= ? AND finished_ms < ? AND finished_ms > 0"
        query = f"SELECT finished_ms FROM applications WHERE {between} ORDER BY 1 LIMIT 1 OFFSET {_AT_ONCE}"
        if last := self._db.execute(query, (since_ms, ended_before_ms)).fetchone():
            ended_before_ms = last[0] + 1
        query = f"""
            SELECT cluster, number FROM applications CROSS JOIN job_data USING (cluster, number)
            WHERE {between} AND name = ?"""
        for key in self._db.execute(query, (since_ms, ended_before_ms, JobData.DEFINITION.encode())).fetchall():
            self.end_job(ApplicationId(*key), {JobData.DEFINITION: None})
        return ended_before_ms

    def _mirror_containers(self) -> None:
        while self._mirror and self._with_new_containers:
            self.container_log.move(app_id := self._with_new_containers.pop())
            query = f"SELECT report FROM containers WHERE {_THE_APPLICATION} ORDER BY attempt DESC, serial LIMIT ?"
            rows = self._db.execute(query, (*_key(app_id), MIRRORED_CONTAINERS))
            self._mirror.put_containers(app_id, [Raw(report) for (report,) in rows])
