"""The part of the database that a standby needs, kept in ZooKeeper. A `Replica` blocks, on the store's thread.

ZooKeeper has the truth, and a manager's own database is made to agree with it whenever it is elected. It has the stored
values, the unfinished applications and the last that ended, each with its first containers and a hosted job's parts.

A tree that was written in the clear, by 0.1 or with no secret, is encrypted by the first leader that has one. A manager
that has seen it encrypted takes nothing in the clear from then on, since an onlooker could write that.
"""

import asyncio
import zlib
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from urllib.parse import quote, unquote

from kazoo.exceptions import KazooException
from msgspec import Raw, Struct, json
from msgspec.structs import replace

from mohair.model.errors import LeadershipLostError, StoreError
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationDetail, ApplicationReport, AttemptReport, ContainerReport
from mohair.model.requests import Submission
from mohair.model.saved import JobData, SavedSchedulingState
from mohair.store import job_log
from mohair.store.database import MIRRORED_CONTAINERS, PRUNED_KEY, REPLICA_KEY, Database
from mohair.store.election import CONNECTION_ERRORS, Leadership
from mohair.store.encryption import is_encrypted
from mohair.store.usage_tables import COMPLETE_SINCE_KEY
from mohair.store.writer import Store
from mohair.store.znodes import MAX_BYTES, Changes, Znodes

ENDED_KEPT = 1000
ENDED_BYTES_KEPT = 256 << 20  # Of the jobs' events, before compression.

_LOCAL = ("local/", "ports")  # Keys that are each manager's own.
# An application's znodes, in the order in which they are written. The first is a job's head, and is small enough to be
# always in one request with the second.
_OF_APPLICATION = ("jobs", "applications", "submissions", "containers")
_FOLDERS = ("facts", "segments", *_OF_APPLICATION)
_COMPLETE = "whole"  # This fact is written last, when a database is first copied in or a tree is encrypted.
_COMPLETE_MARK = f"facts/{_COMPLETE}"
_ENCRYPTED_KEY = "local/encrypted"  # The path of a tree that has been seen encrypted.
_DIAGNOSTICS_KEPT = 4000


class _Application(Struct, frozen=True, rename={"scheduling_state": "standing"}):  # The stored key.
    report: ApplicationReport
    attempts: tuple[AttemptReport, ...]
    scheduling_state: SavedSchedulingState | None


class _Transaction(Struct):
    """What has changed. `applications` has their znodes by folder, and the jobs in `afresh` get a new log."""

    values: dict[str, bytes | None] = {}
    applications: dict[ApplicationId, dict[str, bytes | None]] = {}
    parts: dict[ApplicationId, dict[str, bytes | None]] = {}
    afresh: set[ApplicationId] = set()
    ended: list[ApplicationId] = []


class Replica:
    """The database's `Mirror` in ZooKeeper. It sends a transaction's changes once the database has committed them."""

    def __init__(self, leadership: Leadership, database: Database) -> None:
        self._leadership = leadership
        self._database = database
        self._znodes = Znodes(leadership)
        self._heads: dict[ApplicationId, job_log.Head] = {}
        self._ended: dict[ApplicationId, int] = {}  # The bytes of each one's parts, oldest first.
        self._next = _Transaction()

    def synchronize(self) -> list[ApplicationDetail]:
        """Make the database and ZooKeeper agree, and start mirroring. Returns the applications that ended elsewhere."""
        try:
            with self._leadership.as_store_errors():
                stored = self._znodes.read(_FOLDERS)
                ended = self._restore(stored) if _COMPLETE_MARK in stored else self._initialize()
        except CONNECTION_ERRORS:
            raise LeadershipLostError("ZooKeeper did not answer") from None
        except zlib.error as error:
            raise StoreError(f"{self._leadership.ensemble} in ZooKeeper is damaged: {error}") from None
        self._database.put_value(REPLICA_KEY, self._leadership.ensemble.path)
        self._database.put_value(_ENCRYPTED_KEY, self._leadership.ensemble.path if self._leadership.cipher else None)
        self._database.mirror_to(self)
        return ended

    def put_value(self, name: str, value: object) -> None:
        if not name.startswith(_LOCAL):
            self._next.values[f"facts/{quote(name, safe='')}"] = _encode(value)

    def put_submission(self, application: ApplicationId, submission: Submission) -> None:
        self._put(application, "submissions", submission)

    def put_application(
        self, report: ApplicationReport, attempts: tuple[AttemptReport, ...], scheduling: SavedSchedulingState | None
    ) -> None:
        shortened = tuple(replace(each, diagnostics=each.diagnostics[-_DIAGNOSTICS_KEPT:]) for each in attempts)
        self._put(report.id, "applications", _Application(report, shortened, scheduling))
        if not scheduling:
            self._put(report.id, "submissions", None)
            self._next.ended.append(report.id)
            self.end_job(report.id)

    def put_containers(self, application: ApplicationId, reports: list[Raw]) -> None:
        if self._has(application):
            with suppress(StoreError):  # It is only history, and their diagnostics may be long.
                self._put(application, "containers", reports)

    def put_job_data(self, application: ApplicationId, parts: Mapping[str, bytes | None]) -> None:
        self._next.parts.setdefault(application, {}).update(parts)

    def end_job(self, application: ApplicationId) -> None:
        if application in self._heads or application in self._next.parts:
            self.put_job_data(application, {})
            self._next.afresh.add(application)

    def roll_back(self) -> None:
        self._next = _Transaction()

    def commit(self) -> None:
        """Send the changes. If that fails the database is ahead of ZooKeeper, so this manager no longer leads."""
        try:
            self._znodes.write(self._in_order())
        except BaseException:
            self._leadership.expire()
            raise
        finally:
            self._next = _Transaction()

    def _put(self, application: ApplicationId, folder: str, value: object) -> None:
        self._next.applications.setdefault(application, {})[folder] = _encode(value)

    def _has(self, application: ApplicationId) -> bool:
        changed = self._next.applications.get(application, {})
        return bool(changed.get("applications", f"applications/{application}" in self._znodes.present))

    def _in_order(self) -> list[Changes]:
        """Return the transaction as units of which any first few make sense alone."""
        added: list[Changes] = []
        unused: list[str] = []
        for app_id in filter(self._has, self._next.parts):
            before = self._heads.get(app_id, job_log.Head())
            afresh = app_id in self._next.afresh or before.is_due_a_rewrite
            parts = self._database.all_job_data(app_id) if afresh else self._next.parts[app_id].items()
            self._heads[app_id], segments = job_log.extended(before, parts, afresh)
            self._put(app_id, "jobs", self._heads[app_id])
            added += ({_segment(app_id, number): data} for number, data in segments.items())
            unused += _segments(app_id, before) if afresh else ()
        for app_id in self._next.ended:
            self._ended[app_id] = self._heads.get(app_id, job_log.Head()).base_bytes
        while self._next.ended and self._keeps_too_many():
            del self._ended[oldest := next(iter(self._ended))]
            self._next.applications[oldest] = dict.fromkeys(_OF_APPLICATION)
            unused += _segments(oldest, self._heads.pop(oldest, job_log.Head()))
        applications = [
            {f"{folder}/{app_id}": changed[folder] for folder in _OF_APPLICATION if folder in changed}
            for app_id, changed in self._next.applications.items()
        ]
        return [*added, self._next.values, *applications, *({name: None} for name in unused)]

    def _keeps_too_many(self) -> bool:
        count = len(self._ended)
        return count > ENDED_KEPT or (count > 1 and sum(self._ended.values()) > ENDED_BYTES_KEPT)

    def _restore(self, stored: dict[str, bytes]) -> list[ApplicationDetail]:
        """Make the database agree with ZooKeeper, and return the applications that ended under another manager."""
        self._require_encryption()
        database, folders = self._database, _by_folder(stored)
        unfinished = set(database.unfinished())
        if unfinished and not database.get_value(REPLICA_KEY, str):
            raise StoreError(
                f"{database.path} has unfinished applications of its own, and {self._leadership.ensemble} in ZooKeeper "
                "has another cluster's. Name another path, or let them finish without ZooKeeper"
            )
        values = {unquote(name): Raw(data) for name, data in folders["facts"].items()}
        for name in database.get_values("", Raw) | values:
            if not name.startswith(_LOCAL):
                database.put_value(name, values.get(name))
        found = [json.decode(data, type=_Application) for data in folders["applications"].values()]
        ended_elsewhere, pruned_ms = [], database.get_value(PRUNED_KEY, int) or 0
        self._note_gap([each.report for each in found if not each.scheduling_state], pruned_ms)
        used = {name for name in stored if name.startswith("facts/")}
        for each in sorted(found, key=lambda each: each.report.finished_ms):
            app_id = each.report.id
            own = {folder: data for folder in _OF_APPLICATION if (data := folders[folder].get(str(app_id)))}
            if each.scheduling_state and "submissions" not in own:  # Half of one that was never acknowledged.
                continue
            head = json.decode(own.get("jobs", b"{}"), type=job_log.Head)
            if "jobs" in own:
                self._heads[app_id] = head
            if not each.scheduling_state:
                own.pop("submissions", None)
                self._ended[app_id] = head.base_bytes
                if app_id in unfinished:
                    ended_elsewhere.append(ApplicationDetail(each.report, each.attempts))
            used.update([f"{folder}/{app_id}" for folder in own], segments := _segments(app_id, head))
            if missing := [name for name in segments if name not in stored]:
                raise StoreError(f"{self._leadership.ensemble} in ZooKeeper is damaged: it lacks {missing[0]}")
            local = None if each.scheduling_state or app_id in unfinished else database.application(app_id)
            is_new = not local and not each.scheduling_state
            was_pruned = is_new and app_id not in unfinished and each.report.finished_ms <= pruned_ms
            if not was_pruned and (not local or local.report != each.report):  # Or it would count twice in usage.
                self._restore_application(each, own, [stored[name] for name in segments], is_new)
            unfinished.discard(app_id)
        for application in unfinished:  # They ended so long ago that nobody knows how.
            database.forget(application)
        self._znodes.write({name: None} for name in stored.keys() - used)  # A leader stopped in mid-transaction.
        if self._leadership.cipher:
            to_encrypt = sorted(used & self._znodes.in_the_clear, key=lambda name: name == _COMPLETE_MARK)
            self._znodes.write({name: stored[name]} for name in to_encrypt)
        return ended_elsewhere

    def _note_gap(self, ended: list[ApplicationReport], pruned_ms: int) -> None:
        """Note from when usage is complete, if applications may have come and gone while this was a standby."""
        if len(ended) >= ENDED_KEPT:
            oldest = min(ended, key=lambda report: report.finished_ms)
            local = self._database.application(oldest.id)
            if oldest.finished_ms > pruned_ms and not (local and local.report.finished_ms):
                self._database.put_value(COMPLETE_SINCE_KEY, oldest.finished_ms)

    def _require_encryption(self) -> None:
        """Refuse a znode in the clear, unless the tree has yet to be encrypted."""
        ensemble, clear = self._leadership.ensemble, self._znodes.in_the_clear
        if clear and (_COMPLETE_MARK not in clear or self._database.get_value(_ENCRYPTED_KEY, str) == ensemble.path):
            raise StoreError(f"{ensemble} in ZooKeeper is damaged: {min(clear)} is not encrypted, as it once was")

    def _restore_application(
        self, found: _Application, own: dict[str, bytes], segments: list[bytes], has_newly_ended: bool
    ) -> None:
        database, report = self._database, found.report
        if found.scheduling_state:
            database.put_submission(report, json.decode(own["submissions"], type=Submission), found.scheduling_state)
        database.delete_job_data(report.id)
        for name, value in job_log.replay(segments):
            database.put_job_data(report.id, {name: value})
        database.put_application(report, found.attempts, found.scheduling_state)
        containers = json.decode(own.get("containers", b"[]"), type=list[ContainerReport])
        database.put_containers(containers)
        if has_newly_ended and report.memory_mib_seconds and not 0 < len(containers) < MIRRORED_CONTAINERS:
            database.count_unlisted(report.id)

    def _initialize(self) -> list[ApplicationDetail]:
        """Copy the database into a path that holds no cluster yet."""
        database = self._database
        if database.get_value(REPLICA_KEY, str) == self._leadership.ensemble.path:
            raise StoreError(
                f"ZooKeeper has nothing at {self._leadership.ensemble}, where this manager has kept its state. If that "
                "is lost, name a new path, and start the manager that was active last first: it has a whole copy"
            )
        self._znodes.write([{name: None} for name in self._znodes.present])
        for name, value in database.get_values("", Raw).items():
            if name != _COMPLETE:
                self.put_value(name, value)
        for report in reversed(database.ended_applications(ApplicationFilter(limit=ENDED_KEPT))):
            self.put_application(report, detail.attempts if (detail := database.application(report.id)) else (), None)
        for saved in database.saved():
            self.put_application(saved.report, saved.attempts, saved.scheduling_state)
            self.put_submission(saved.report.id, saved.submission)
        for app_id in self._next.applications:
            if database.job_data(app_id, JobData.SPEC):
                self.put_job_data(app_id, {})
                self._next.afresh.add(app_id)
        self.commit()
        self._znodes.write([{_COMPLETE_MARK: _encode(True)}])
        return []


async def stand_by(store: Store, candidate: Leadership) -> None:
    """Do what a manager's own store needs while another is active."""
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_erase_what_ends_elsewhere(store, candidate))
            tasks.create_task(_note_encryption(store, candidate))
    except* StoreError:
        pass  # It is met again, and reported, if this manager is elected.


async def _note_encryption(store: Store, candidate: Leadership) -> None:
    """Wait until the tree is encrypted, and remember that."""
    while candidate.cipher:
        with suppress(KazooException, *CONNECTION_ERRORS):
            if is_encrypted(await candidate.data(_COMPLETE_MARK)):
                await store.run(lambda database: database.put_value(_ENCRYPTED_KEY, candidate.ensemble.path))
                return
        await asyncio.sleep(candidate.ensemble.timeout_ms / 1000)


async def _erase_what_ends_elsewhere(store: Store, candidate: Leadership) -> None:
    """Erase the environments in this store as their applications end under another manager."""

    def followed(database: Database) -> list[ApplicationId]:
        return database.unfinished() if database.get_value(REPLICA_KEY, str) == candidate.ensemble.path else []

    def erase(ended: set[ApplicationId], database: Database) -> None:
        for app_id in ended:
            database.erase_secrets(app_id)

    left = set(await store.run(followed))
    while left:
        with suppress(KazooException, *CONNECTION_ERRORS):
            # A tree that has been lost says nothing, and this store may then be the only copy.
            if _COMPLETE in await candidate.children("facts"):
                unfinished = await candidate.children("submissions")
                ended = {app_id for app_id in left if str(app_id) not in unfinished}
                await store.run(partial(erase, ended))
                left -= ended
        await asyncio.sleep(candidate.ensemble.timeout_ms / 1000)


def _encode(value: object) -> bytes | None:
    data = None if value is None else zlib.compress(json.encode(value), 1)
    if data and len(data) > MAX_BYTES:
        raise StoreError(f"it takes {len(data):,} bytes when compressed, and ZooKeeper takes {MAX_BYTES:,}")
    return data


def _by_folder(stored: dict[str, bytes]) -> dict[str, dict[str, bytes]]:
    """Return the znodes' JSON, by their folders and their names there. Segments are not JSON, and are left out."""
    folders: dict[str, dict[str, bytes]] = defaultdict(dict)
    for path, data in stored.items():
        folder, _, name = path.partition("/")
        if folder != "segments":
            folders[folder][name] = zlib.decompress(data)
    return folders


def _segment(application: ApplicationId, number: int) -> str:
    return f"segments/{application}.{number}"


def _segments(application: ApplicationId, head: job_log.Head) -> list[str]:
    return [_segment(application, number) for number in head.numbers]
