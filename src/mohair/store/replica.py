"""The part of the database that a standby needs, kept in ZooKeeper. All of this blocks, on the store's thread.

ZooKeeper has the truth, and a manager's own database is made to agree with it whenever it is elected. It has
the stored values, the unfinished applications and the last that ended, each with its first containers.
"""

import time
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from urllib.parse import quote, unquote

from kazoo import exceptions
from kazoo.client import TransactionRequest
from msgspec import Raw, Struct, json
from msgspec.structs import replace

from mohair.model.errors import LeadershipLostError, StoreError
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationDetail, ApplicationReport, AttemptReport, ContainerReport
from mohair.model.requests import Submission
from mohair.model.saved import SavedSchedulingState
from mohair.store.database import REPLICA_KEY, Database
from mohair.store.election import CONNECTION_ERRORS, Leadership

ENDED_KEPT = 1000

_LOCAL = ("local/", "ports")  # Keys that are each manager's own.
_FOLDERS = ("facts", "applications", "submissions", "containers")
_COMPLETE_MARK = "facts/whole"  # Written last, when a database is first copied in.
_MAX_BYTES = 900_000  # ZooKeeper hangs up on a request of more than a megabyte.
_DIAGNOSTICS_KEPT = 4000
_RETRY_S = 0.1


class _Application(Struct, frozen=True, rename={"scheduling_state": "standing"}):  # The stored key.
    report: ApplicationReport
    attempts: tuple[AttemptReport, ...]
    scheduling_state: SavedSchedulingState | None


class Replica:
    """The database's `Mirror` in ZooKeeper. It sends a transaction's changes once the database has committed them."""

    def __init__(self, leadership: Leadership) -> None:
        self._leadership = leadership
        self._present: set[str] = set()
        self._ended: deque[ApplicationId] = deque()
        self._changes: dict[str, bytes | None] = {}

    def synchronize(self, database: Database) -> list[ApplicationDetail]:
        """Make the database and ZooKeeper agree, and start mirroring. Returns the applications that ended elsewhere."""
        try:
            with self._leadership.as_store_errors():
                stored = self._read()
                ended = self._restore(database, stored) if _COMPLETE_MARK in stored else self._initialize(database)
        except CONNECTION_ERRORS:
            raise LeadershipLostError("ZooKeeper did not answer") from None
        except zlib.error as error:
            raise StoreError(f"{self._leadership.ensemble} in ZooKeeper is damaged: {error}") from None
        database.put_value(REPLICA_KEY, self._leadership.ensemble.path)
        database.mirror_to(self)
        return ended

    def put_value(self, name: str, value: object) -> None:
        if not name.startswith(_LOCAL):
            self._put(f"facts/{quote(name, safe='')}", value)

    def put_submission(self, application: ApplicationId, submission: Submission) -> None:
        self._put(f"submissions/{application}", submission)

    def put_application(
        self, report: ApplicationReport, attempts: tuple[AttemptReport, ...], scheduling: SavedSchedulingState | None
    ) -> None:
        shortened = tuple(replace(each, diagnostics=each.diagnostics[-_DIAGNOSTICS_KEPT:]) for each in attempts)
        self._put(f"applications/{report.id}", _Application(report, shortened, scheduling))
        if not scheduling:
            self._put(f"submissions/{report.id}", None)
            self._ended.append(report.id)
            while len(self._ended) > ENDED_KEPT:
                oldest = self._ended.popleft()
                self._put(f"containers/{oldest}", None)
                self._put(f"applications/{oldest}", None)

    def put_containers(self, application: ApplicationId, reports: list[Raw]) -> None:
        name = f"applications/{application}"
        if self._changes.get(name, name in self._present):
            with suppress(StoreError):  # It is only history, and their diagnostics may be long.
                self._put(f"containers/{application}", reports)

    def roll_back(self) -> None:
        self._changes = {}

    def commit(self) -> None:
        """Send the changes. Raises `LeadershipLostError` if it cannot, for then the database is ahead of ZooKeeper."""
        changes, self._changes = self._changes, {}
        try:
            for batch in _batches(changes):
                self._send(batch)
        except exceptions.KazooException as error:
            self._leadership.expire()
            raise LeadershipLostError(f"ZooKeeper refused a write: {error!r}") from error

    def _put(self, name: str, value: object) -> None:
        data = None if value is None else zlib.compress(json.encode(value), 1)
        if data and len(data) > _MAX_BYTES:
            raise StoreError(f"it takes {len(data):,} bytes when compressed, and ZooKeeper takes {_MAX_BYTES:,}")
        self._changes[name] = data

    def _send(self, batch: Mapping[str, bytes | None]) -> None:
        unsure = False  # A try that went unanswered may have got through.
        while True:
            with suppress(*CONNECTION_ERRORS, exceptions.NodeExistsError, exceptions.NoNodeError):
                if unsure:
                    self._present.difference_update(batch)
                    self._present.update(filter(self._exists, batch))
                self._leadership.commit(partial(self._fill, batch))
                break
            if not self._leadership.holds():
                raise LeadershipLostError("ZooKeeper did not answer")
            unsure = True
            time.sleep(_RETRY_S)
        self._present.difference_update(batch)
        self._present.update(name for name, data in batch.items() if data is not None)

    def _fill(self, batch: Mapping[str, bytes | None], transaction: TransactionRequest) -> None:
        for name, data in batch.items():
            path = self._leadership.path(name)
            if name not in self._present:
                if data is not None:
                    transaction.create(path, data)
            elif data is None:
                transaction.delete(path)
            else:
                transaction.set_data(path, data)

    def _exists(self, name: str) -> bool:
        return bool(self._leadership.client.exists_async(self._leadership.path(name)).get(timeout=1))

    def _read(self) -> dict[str, bytes]:
        client, timeout_s = self._leadership.client, self._leadership.ensemble.timeout_ms / 1000
        for folder in _FOLDERS:
            client.ensure_path_async(self._leadership.path(folder)).get(timeout=timeout_s)
            children = client.get_children_async(self._leadership.path(folder)).get(timeout=timeout_s)
            self._present.update(f"{folder}/{child}" for child in children)
        reads = {name: client.get_async(self._leadership.path(name)) for name in self._present}
        return {name: zlib.decompress(read.get(timeout=timeout_s)[0]) for name, read in reads.items()}

    def _restore(self, database: Database, stored: dict[str, bytes]) -> list[ApplicationDetail]:
        """Make the database agree with ZooKeeper, and return the applications that ended under another manager."""
        unfinished = set(database.unfinished())
        if unfinished and not database.get_value(REPLICA_KEY, str):
            raise StoreError(
                f"{database.path} has unfinished applications of its own, and {self._leadership.ensemble} in ZooKeeper "
                "has another cluster's. Name another path, or let them finish without ZooKeeper"
            )
        values = {unquote(name): Raw(data) for name, data in _in_folder(stored, "facts/").items()}
        for name in database.get_values("", Raw) | values:
            if not name.startswith(_LOCAL):
                database.put_value(name, values.get(name))
        found = [json.decode(data, type=_Application) for data in _in_folder(stored, "applications/").values()]
        ended_elsewhere = []
        for each in sorted(found, key=lambda each: each.report.finished_ms):
            submission = stored.get(f"submissions/{each.report.id}")
            if each.scheduling_state and not submission:  # Half of one that was never acknowledged.
                self._put(f"applications/{each.report.id}", None)
                continue
            if each.scheduling_state and submission:
                database.put_submission(each.report, json.decode(submission, type=Submission), each.scheduling_state)
            else:
                self._put(f"submissions/{each.report.id}", None)
                self._ended.append(each.report.id)
                if each.report.id in unfinished:
                    ended_elsewhere.append(ApplicationDetail(each.report, each.attempts))
            if each.scheduling_state or each.report.id in unfinished or not database.application(each.report.id):
                kept = stored.get(f"containers/{each.report.id}", b"[]")
                database.put_containers(json.decode(kept, type=list[ContainerReport]))
            database.put_application(each.report, each.attempts, each.scheduling_state)
            unfinished.discard(each.report.id)
        for application in unfinished:  # They ended so long ago that nobody knows how.
            database.forget(application)
        return ended_elsewhere

    def _initialize(self, database: Database) -> list[ApplicationDetail]:
        """Copy the database into a path that holds no cluster yet."""
        if database.get_value(REPLICA_KEY, str) == self._leadership.ensemble.path:
            raise StoreError(
                f"ZooKeeper has nothing at {self._leadership.ensemble}, where this manager has kept its state. If that "
                "is lost, name a new path, and start the manager that was active last first: it has a whole copy"
            )
        self._changes = dict.fromkeys(self._present)
        for name, value in database.get_values("", Raw).items():
            if name != "whole":
                self.put_value(name, value)
        for report in reversed(database.ended_applications(ApplicationFilter(limit=ENDED_KEPT))):
            self.put_application(report, detail.attempts if (detail := database.application(report.id)) else (), None)
        for saved in database.saved():
            self.put_application(saved.report, saved.attempts, saved.scheduling_state)
            self.put_submission(saved.report.id, saved.submission)
        self.commit()
        self._put(_COMPLETE_MARK, True)
        self.commit()
        return []


def _in_folder(stored: dict[str, bytes], prefix: str) -> dict[str, bytes]:
    return {name.removeprefix(prefix): data for name, data in stored.items() if name.startswith(prefix)}


def _batches(changes: Mapping[str, bytes | None]) -> Iterator[dict[str, bytes | None]]:
    """Split changes into requests that ZooKeeper takes, in their order, so that any first few make sense alone."""
    batch: dict[str, bytes | None] = {}
    size = 0
    for name, data in changes.items():
        weight = len(data or b"") + 300
        if batch and size + weight > _MAX_BYTES:
            yield batch
            batch, size = {}, 0
        batch[name], size = data, size + weight
    if batch:
        yield batch
