"""What the nodes of one process must still know after a crash, in SQLite."""

import asyncio
import logging
import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, json

from mohair.model.errors import ContainerAlreadyStartedError, StoreError
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.records import ContainerState, ContainerStatus, MasterKey
from mohair.model.requests import Retry
from mohair.model.tracking import NodeKeys, RunningContainer
from mohair.store.opening import open_or_create
from mohair.system import host
from mohair.system.accounts import Account
from mohair.system.cgroups import Cgroup
from mohair.system.common import now_ms

T = TypeVar("T")

# Raise it, and add a migration, when a table or a stored struct changes in any way but a new field with a default.
# It stands for the launches that `workspace` keeps too, since those are read only for a container that is on record.
FORMAT_VERSION = 1

# A container's row outlives its acknowledgement, until `forget_ms`: while it is there, the container cannot start.
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE tenants (node INTEGER, id TEXT, tenant BLOB NOT NULL, PRIMARY KEY (node, id));
CREATE TABLE containers (node INTEGER, id TEXT, record BLOB NOT NULL, forget_ms INTEGER, PRIMARY KEY (node, id));
CREATE INDEX containers_by_end ON containers (forget_ms);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_PUT_CONTAINER = "INSERT OR REPLACE INTO containers VALUES (?, ?, ?, ?)"
_ADD_CONTAINER = "INSERT OR IGNORE INTO containers VALUES (?, ?, ?, ?)"
_LEAST_KEPT_MS = 600_000

log = logging.getLogger(__name__)


class FetchState(StrEnum):
    PENDING = "PENDING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"


class Fetch(Struct, frozen=True, array_like=True):
    """One of a container's files. `detail` is its path in the cache, or why it failed."""

    state: FetchState = FetchState.PENDING
    detail: str = ""


class Record(Struct, omit_defaults=True):
    """A container. `verdict` is the first cause of its end, and is known before `ended` if it was told to stop.

    `boot` is the machine's when it was admitted, and `token_ms` how long its token was then still good. `run`
    counts its wrappers, and `failures_ms` has the times of those `retries` that are within its retry window.
    """

    resident: RunningContainer
    user: str = ""
    account: Account | None = None
    boot: str = ""
    token_ms: int = 0
    limit_memory: bool = True
    retry: Retry | None = None
    cgroup: Cgroup | None = None
    files: dict[str, Fetch] = {}
    devices: list[int] = []
    grown: bool = False
    run: int = 0
    retries: int = 0
    failures_ms: list[int] = []
    verdict: tuple[int, str] | None = None
    ended: bool = False

    @property
    def status(self) -> ContainerStatus:
        if self.ended and self.verdict:
            return ContainerStatus(self.resident.id, ContainerState.COMPLETE, *self.verdict, self.resident.size)
        return ContainerStatus(self.resident.id, ContainerState.RUNNING, size=self.resident.size)


class NodeApplication(Struct, frozen=True, omit_defaults=True):
    """An application with files here. `node_key` signed its master's node token, which is good as long as it runs."""

    id: ApplicationId
    user: str
    account: Account | None = None
    shuffle_data: bytes | None = None
    node_key: MasterKey | None = None


class Saved(Struct):
    """`records` are the containers that run, and those whose ends have not been acknowledged."""

    keys: NodeKeys | None
    tenants: list[NodeApplication]
    records: list[Record]


class _Work(Struct, frozen=True):
    do: Callable[[], object]
    durable: bool
    outcome: asyncio.Future[Any]


class StateStore:
    """Work is done on one thread, in the order it was asked for. Creating it blocks.

    All that is waiting shares a transaction, so containers that start together wait for the disk once.
    Every write survives the agent's crash. A `durable` one, and all before it, survives the machine's too.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._waiting: deque[_Work] = deque()
        with self._explained():
            self._db = open_or_create(path, _SCHEMA, FORMAT_VERSION)
            self._db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA cache_size = -512"
            )

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._db.close)
        self._thread.shutdown()

    def get_value(self, name: str, kind: type[T]) -> asyncio.Future[T | None]:
        return self._run(lambda: self._fact(name, kind))

    def put_value(self, name: str, value: object) -> asyncio.Future[object]:
        row = name, json.encode(value)
        return self._run(lambda: self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", row), durable=True)

    def may_have_running(self) -> asyncio.Future[bool]:
        def look() -> bool:
            rows = self._db.execute("SELECT record FROM containers WHERE forget_ms IS NULL").fetchall()
            records = (json.decode(data, type=Record) for (data,) in rows)
            return any(not record.ended and record.boot == host.boot_id() for record in records)

        return self._run(look)

    def drop_nodes_from(self, first: int) -> asyncio.Future[object]:
        tables = "containers", "tenants"
        return self._run(lambda: [self._db.execute(f"DELETE FROM {t} WHERE node >= ?", (first,)) for t in tables])

    def load(self, node: int) -> asyncio.Future[Saved]:
        def read(query: str, kind: type[T]) -> list[T]:
            return [json.decode(data, type=kind) for (data,) in self._db.execute(query, (node,))]

        return self._run(
            lambda: Saved(
                self._fact(f"keys {node}", NodeKeys),
                read("SELECT tenant FROM tenants WHERE node = ?", NodeApplication),
                read("SELECT record FROM containers WHERE node = ? AND forget_ms IS NULL", Record),
            )
        )

    def find(self, node: int, container: ContainerId) -> asyncio.Future[Record | None]:
        def read() -> Record | None:
            query = "SELECT record FROM containers WHERE node = ? AND id = ?"
            row = self._db.execute(query, (node, str(container))).fetchone()
            return json.decode(row[0], type=Record) if row else None

        return self._run(read)

    def put_keys(self, node: int, keys: NodeKeys) -> asyncio.Future[object]:
        return self.put_value(f"keys {node}", keys)

    def admit(
        self, node: int, record: Record, tenant: NodeApplication | None, first: Callable[[], None]
    ) -> asyncio.Future[None]:
        """It succeeds only once for a container, and only if `first` does. That may block, and may be repeated."""
        row = _row(node, record, None)

        def write() -> None:
            if not self._db.execute(_ADD_CONTAINER, row).rowcount:
                raise already_started(record.resident.id)
            first()
            if tenant:
                self._db.execute("REPLACE INTO tenants VALUES (?, ?, ?)", (node, str(tenant.id), json.encode(tenant)))

        return self._run(write, durable=True)

    def bar(self, node: int, record: Record) -> asyncio.Future[object]:
        """Keeps one that has not started from ever starting."""
        row = _row(node, record, now_ms() + _LEAST_KEPT_MS)
        return self._run(lambda: self._db.execute(_ADD_CONTAINER, row))

    def save(self, node: int, record: Record) -> asyncio.Future[object]:
        row = _row(node, record, None)
        return self._run(lambda: self._db.execute(_PUT_CONTAINER, row))

    def retire(self, node: int, records: Iterable[Record], tenant: ApplicationId | None = None) -> asyncio.Future[None]:
        """For ends that are acknowledged, and an application that is over."""
        now = now_ms()
        rows = [_row(node, record, now + max(record.token_ms, _LEAST_KEPT_MS)) for record in records]

        def write() -> None:
            self._db.execute("DELETE FROM containers WHERE forget_ms < ?", (now,))
            self._db.executemany(_PUT_CONTAINER, rows)
            if tenant:
                self._db.execute("DELETE FROM tenants WHERE node = ? AND id = ?", (node, str(tenant)))

        return self._run(write)

    def _fact(self, name: str, kind: type[T]) -> T | None:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.decode(row[0], type=kind) if row else None

    def _run(self, do: Callable[[], T], durable: bool = False) -> asyncio.Future[T]:
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Work(do, durable, outcome))
        self._thread.submit(self._do_waiting)
        return outcome

    def _do_waiting(self) -> None:
        if batch := [self._waiting.popleft() for _ in range(len(self._waiting))]:
            results = self._transact(batch)
            batch[0].outcome.get_loop().call_soon_threadsafe(_settle, batch, results)

    def _transact(self, batch: list[_Work]) -> list[object]:
        """The result of each, or its exception. If one fails they are done apart, so that it fails alone."""
        try:
            with self._explained():
                self._db.execute(f"PRAGMA synchronous = {'FULL' if any(w.durable for w in batch) else 'NORMAL'}")
                with self._db:
                    return [work.do() for work in batch]
        except Exception as error:
            return [error] if len(batch) == 1 else [self._transact([work])[0] for work in batch]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise StoreError(f"cannot use {self.path}: {getattr(error, 'strerror', None) or error}") from None
        except (sqlite3.DatabaseError, msgspec.DecodeError, TypeError, UnicodeDecodeError) as error:
            raise StoreError(
                f"{self.path} is damaged ({error}), and has been left as it is. "
                "If it is moved away, the node starts afresh and ends the containers that it had"
            ) from None


async def kept(write: asyncio.Future[T]) -> bool:
    """For a write that the node carries on without."""
    try:
        await write
    except StoreError as error:
        log.error("%s", error)
        return False
    return True


def already_started(container: ContainerId) -> ContainerAlreadyStartedError:
    return ContainerAlreadyStartedError(f"Attempt to relaunch the same container with id {container}.")


def _settle(batch: list[_Work], results: list[object]) -> None:
    for work, result in zip(batch, results, strict=True):
        if work.outcome.cancelled():
            continue
        if isinstance(result, Exception):
            work.outcome.set_exception(result)
        else:
            work.outcome.set_result(result)


def _row(node: int, record: Record, forget_ms: int | None) -> tuple[int, str, bytes, int | None]:
    return node, str(record.resident.id), json.encode(record), forget_ms
