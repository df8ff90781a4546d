"""What the nodes of one process must still know after a crash, in SQLite, as in Hadoop's NMStateStore."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct, json

from mohair.model.errors import ContainerAlreadyStartedError, StoreError, YarnError
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.records import ContainerState, ContainerStatus, ExitStatus, MasterKey
from mohair.model.requests import Retry
from mohair.model.tracking import NodeKeys, RunningContainer
from mohair.model.units import MIB
from mohair.store.opening import as_store_errors, open_or_create
from mohair.system import host
from mohair.system.accounts import Account
from mohair.system.cgroups import Cgroup
from mohair.system.common import now_ms
from mohair.system.image_root import Bind

if TYPE_CHECKING:
    from mohair.wire.spark.blocks import Executor

T = TypeVar("T")

# Raise it, and add a migration, when a table or a stored struct changes in any way but a new field with a default.
# It stands for the launches that `workspace` keeps too, since those are read only for a container that has a row here,
# and for the records of jobs' containers, which the supervisor keeps.
FORMAT_VERSION = 2
_EXECUTORS = "CREATE TABLE executors (app TEXT, id TEXT, node INTEGER, layout BLOB NOT NULL, PRIMARY KEY (app, id))"
# An agent that reads only format 1 knows no supervisor, and would start its containers again.
_MIGRATIONS = {1: _EXECUTORS}

# The names are the stored ones: `facts` has values by key, `tenants` has applications, and `executors` has Spark's.
# A container's row outlives its acknowledgement, until `forget_ms`: while it is there, the container cannot start.
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE tenants (node INTEGER, id TEXT, tenant BLOB NOT NULL, PRIMARY KEY (node, id));
CREATE TABLE containers (node INTEGER, id TEXT, record BLOB NOT NULL, forget_ms INTEGER, PRIMARY KEY (node, id));
CREATE INDEX containers_by_end ON containers (forget_ms);
{_EXECUTORS};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_PRAGMAS = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA cache_size = -512"
_PUT_CONTAINER = "INSERT OR REPLACE INTO containers VALUES (?, ?, ?, ?)"
_ADD_CONTAINER = "INSERT OR IGNORE INTO containers VALUES (?, ?, ?, ?)"
_MIN_KEPT_MS = 600_000
_WAIT_S = 0.02  # For other work to share a transaction with, where nothing is held up.
_MAX_EXECUTORS_MIB = 8  # For one application. An executor takes about 200 bytes for each local directory.
_IF_DAMAGED = "If it is moved away, the node starts afresh and ends the containers that it had"

log = logging.getLogger(__name__)


class LocalizationState(StrEnum):
    PENDING = "PENDING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"


class Localization(Struct, frozen=True, array_like=True):
    """The state of one of a container's files. `detail` is its path in the cache, or why it failed."""

    state: LocalizationState = LocalizationState.PENDING
    detail: str = ""


class ContainerImage(Struct, frozen=True, omit_defaults=True):
    """A container's image, with that one's own variables and entry point. Of its `binds`, so many are `empty`."""

    digest: str
    env: dict[str, str] = {}
    entrypoint: tuple[str, ...] = ()
    binds: tuple[Bind, ...] = ()
    empty: int = 0


class ContainerRecord(Struct, omit_defaults=True, rename={"container": "resident", "exit_reason": "verdict"}):
    """What is saved of a container.

    `exit_reason` is the first cause of its end, and is known before `ended` if it was told to stop. `boot` is the
    machine's boot id when it was admitted, and `token_ms` how long its token was then still good. `run` counts its
    runs, and `failures_ms` has the times of those `retries` that are within its retry window. `incarnation` is the
    node's from before that run could begin, and is empty if the run is under a `wrapper`. `more_roots` are the
    node's other local directories that it was given.
    """

    container: RunningContainer
    user: str = ""
    account: Account | None = None
    boot: str = ""
    token_ms: int = 0
    limit_memory: bool = True
    retry: Retry | None = None
    cgroup: Cgroup | None = None
    files: dict[str, Localization] = {}
    devices: list[int | str] = []
    grown: bool = False
    run: int = 0
    retries: int = 0
    failures_ms: list[int] = []
    exit_reason: tuple[int, str] | None = None
    ended: bool = False
    incarnation: str = ""
    is_sandboxed: bool = False
    image: ContainerImage | None = None
    more_roots: list[str] = []

    @property
    def id(self) -> ContainerId:
        return self.container.id

    @property
    def has_own_root(self) -> bool:
        """Whether it runs in a sandbox: because its user `is_sandboxed`, or for its image."""
        return self.is_sandboxed or bool(self.image)

    @property
    def lost_exit(self) -> tuple[int, str]:
        """The exit status and diagnostics of a run that may have begun, and of whose end nothing is known."""
        why = "its machine restarted" if self.boot != host.boot_id() else "it was killed while its agent was down"
        return ExitStatus.ABORTED, f"The container left no exit code: {why}"

    @property
    def status(self) -> ContainerStatus:
        size, execution_type = self.container.size, self.container.key.execution_type
        if self.ended and self.exit_reason:
            return ContainerStatus(self.id, ContainerState.COMPLETE, *self.exit_reason, size, execution_type)
        return ContainerStatus(self.id, ContainerState.RUNNING, size=size, execution_type=execution_type)


class NodeApplication(Struct, frozen=True, omit_defaults=True):
    """An application with files here. `node_key` signed its master's node token, which is good as long as it runs.

    `spark_secret` is None unless it uses Spark's shuffle service, and is empty if it does so without authentication.
    """

    id: ApplicationId
    user: str
    account: Account | None = None
    shuffle_data: bytes | None = None
    node_key: MasterKey | None = None
    spark_secret: str | None = None


class RecoveredNode(Struct):
    """What a node had saved. `records` has the containers that run, and those whose ends were not acknowledged."""

    keys: NodeKeys | None
    apps: list[NodeApplication]
    records: list[ContainerRecord]


class _Work(Struct, frozen=True):
    do: Callable[[], object]
    durable: bool
    outcome: asyncio.Future[Any]


class StateStore:
    """The nodes' database. Work is done on one thread, in the order it was asked for. Creating it blocks.

    All that is waiting shares a transaction, so containers that start together wait for the disk once.
    Every write survives the agent's crash. A `durable` one, and all before it, survives the machine's too.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread = ThreadPoolExecutor(1, "state-store")
        self._waiting: deque[_Work] = deque()
        self._timer: asyncio.TimerHandle | None = None
        with as_store_errors(path, _IF_DAMAGED, (TypeError, UnicodeDecodeError)):
            self._db = open_or_create(path, _SCHEMA, FORMAT_VERSION, _MIGRATIONS)
            self._db.executescript(_PRAGMAS)

    async def close(self) -> None:
        self._wake()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._db.close)
        self._thread.shutdown()

    def get_value(self, name: str, kind: type[T]) -> asyncio.Future[T | None]:
        return self._run(lambda: self._read_value(name, kind))

    def put_value(self, name: str, value: object) -> asyncio.Future[object]:
        row = name, json.encode(value)
        return self._run(lambda: self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", row), durable=True)

    def may_have_running(self) -> asyncio.Future[bool]:
        """Say whether any container that was admitted since the machine started is not known to have ended."""

        def read() -> bool:
            records = self._select(ContainerRecord, "SELECT record FROM containers WHERE forget_ms IS NULL")
            return any(not record.ended and record.boot == host.boot_id() for record in records)

        return self._run(read)

    def drop_nodes_from(self, first: int) -> asyncio.Future[object]:
        def write() -> None:
            for table in ("containers", "tenants", "executors"):
                self._db.execute(f"DELETE FROM {table} WHERE node >= ?", (first,))

        return self._run(write)

    def load(self, node: int) -> asyncio.Future[RecoveredNode]:
        def read() -> RecoveredNode:
            apps = self._select(NodeApplication, "SELECT tenant FROM tenants WHERE node = ?", node)
            query = "SELECT record FROM containers WHERE node = ? AND forget_ms IS NULL"
            records = self._select(ContainerRecord, query, node)
            return RecoveredNode(self._read_value(f"keys {node}", NodeKeys), apps, records)

        return self._run(read)

    def find(self, node: int, container: ContainerId) -> asyncio.Future[ContainerRecord | None]:
        query = "SELECT record FROM containers WHERE node = ? AND id = ?"
        return self._run(lambda: next(iter(self._select(ContainerRecord, query, node, str(container))), None))

    def put_keys(self, node: int, keys: NodeKeys) -> asyncio.Future[object]:
        return self.put_value(f"keys {node}", keys)

    def admit(
        self, node: int, record: ContainerRecord, app: NodeApplication | None, save_launch: Callable[[], None]
    ) -> asyncio.Future[None]:
        """Durably add a container, with its application if that has changed.

        It succeeds only once for a container, and only if `save_launch` does. That may block, and may be repeated.
        """
        row = _row(node, record, None)

        def write() -> None:
            if not self._db.execute(_ADD_CONTAINER, row).rowcount:
                raise already_started(record.id)
            save_launch()
            if app:
                self._db.execute("REPLACE INTO tenants VALUES (?, ?, ?)", (node, str(app.id), json.encode(app)))

        return self._run(write, durable=True)

    def block_start(self, node: int, record: ContainerRecord) -> asyncio.Future[object]:
        """Keep a container that has not started from ever starting."""
        row = _row(node, record, now_ms() + _MIN_KEPT_MS)
        return self._run(lambda: self._db.execute(_ADD_CONTAINER, row))

    def save(self, node: int, record: ContainerRecord, may_wait: bool = False) -> asyncio.Future[object]:
        row = _row(node, record, None)
        return self._run(lambda: self._db.execute(_PUT_CONTAINER, row), may_wait=may_wait)

    def retire(
        self, node: int, records: Iterable[ContainerRecord], app: ApplicationId | None = None
    ) -> asyncio.Future[None]:
        """Mark containers as acknowledged, drop an application that is over, and delete rows that have expired."""
        now = now_ms()
        rows = [_row(node, record, now + max(record.token_ms, _MIN_KEPT_MS)) for record in records]

        def write() -> None:
            self._db.execute("DELETE FROM containers WHERE forget_ms < ?", (now,))
            self._db.executemany(_PUT_CONTAINER, rows)
            if app:
                self._db.execute("DELETE FROM tenants WHERE node = ? AND id = ?", (node, str(app)))
                self._db.execute("DELETE FROM executors WHERE node = ? AND app = ?", (node, str(app)))

        return self._run(write, may_wait=True)

    def put_executor(self, node: int, app: ApplicationId, name: str, layout: "Executor") -> asyncio.Future[None]:
        """Durably save where a Spark executor keeps its blocks, unless its application has ended meanwhile."""
        put = "REPLACE INTO executors SELECT id, ?, node, ? FROM tenants WHERE node = ? AND id = ?"
        size = "SELECT total(length(CAST(id AS BLOB)) + length(layout)) FROM executors WHERE app = ?"

        def write() -> None:
            self._db.execute(put, (name, json.encode(layout), node, str(app)))
            if self._db.execute(size, (str(app),)).fetchone()[0] > _MAX_EXECUTORS_MIB * MIB:
                raise YarnError(f"The registrations of {app}'s executors here would pass {_MAX_EXECUTORS_MIB} MiB")

        return self._run(write, durable=True)

    def find_executor(self, app: ApplicationId, name: str) -> "asyncio.Future[tuple[int, Executor] | None]":
        """Return the index of a Spark executor's node, and where it keeps its blocks."""
        from mohair.wire.spark.blocks import Executor

        def read() -> tuple[int, Executor] | None:
            query = "SELECT node, layout FROM executors WHERE app = ? AND id = ?"
            row = self._db.execute(query, (str(app), name)).fetchone()
            return (row[0], json.decode(row[1], type=Executor)) if row else None

        return self._run(read)

    def has_executors(self) -> asyncio.Future[bool]:
        return self._run(lambda: bool(self._db.execute("SELECT 1 FROM executors LIMIT 1").fetchone()))

    def _read_value(self, name: str, kind: type[T]) -> T | None:
        return next(iter(self._select(kind, "SELECT value FROM facts WHERE name = ?", name)), None)

    def _select(self, kind: type[T], query: str, *values: object) -> list[T]:
        """Run a query for one column of JSON, and decode each row."""
        return [json.decode(data, type=kind) for (data,) in self._db.execute(query, values)]

    def _run(self, do: Callable[[], T], durable: bool = False, may_wait: bool = False) -> asyncio.Future[T]:
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Work(do, durable, outcome))
        if not may_wait:
            self._wake()
        elif not self._timer:
            self._timer = outcome.get_loop().call_later(_WAIT_S, self._wake)
        return outcome

    def _wake(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._thread.submit(self._do_waiting)

    def _do_waiting(self) -> None:
        if batch := [self._waiting.popleft() for _ in range(len(self._waiting))]:
            results = self._transact(batch)
            batch[0].outcome.get_loop().call_soon_threadsafe(_set_results, batch, results)

    def _transact(self, batch: list[_Work]) -> list[object]:
        """Do a batch, and return each result or exception. If one fails they are redone apart, so it fails alone."""
        try:
            with as_store_errors(self.path, _IF_DAMAGED, (TypeError, UnicodeDecodeError)):
                self._db.execute(f"PRAGMA synchronous = {'FULL' if any(w.durable for w in batch) else 'NORMAL'}")
                with self._db:
                    return [work.do() for work in batch]
        except Exception as error:
            return [error] if len(batch) == 1 else [self._transact([work])[0] for work in batch]


async def best_effort(write: asyncio.Future[T]) -> bool:
    """Await a write that the node can carry on without. Log its failure, and say whether it succeeded."""
    try:
        await write
    except StoreError as error:
        log.error("%s", error)
        return False
    return True


def already_started(container: ContainerId) -> ContainerAlreadyStartedError:
    return ContainerAlreadyStartedError(f"Attempt to relaunch the same container with id {container}.")


def _set_results(batch: list[_Work], results: list[object]) -> None:
    for work, result in zip(batch, results, strict=True):
        if work.outcome.cancelled():
            continue
        if isinstance(result, Exception):
            work.outcome.set_exception(result)
        else:
            work.outcome.set_result(result)


def _row(node: int, record: ContainerRecord, forget_ms: int | None) -> tuple[int, str, bytes, int | None]:
    return node, str(record.id), json.encode(record), forget_ms
