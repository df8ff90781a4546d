"""Leader election by ZooKeeper: one active process among several.

kazoo's lock elects. Two more things make sure that two are never active, even if the last leader is only frozen or
cut off, or its lock was deleted by hand:

- The winner raises the version of `term`, and every write checks that version. So the last leader can write no more.
- The leader may serve only under a lease, which it renews by such a write and counts from when it sent that.
  The winner waits until the last renewal that it saw has run out. Clocks need not agree, only run at one rate.

A server that leaves a renewal unanswered for a third of the lease is hung up on, and the session moves to the next.
ZooKeeper refuses whatever the first may still pass on for that session.

A winner that finds an older format raises it, and in the same transaction deletes that format's `term`. So an older
release that is still standing by can begin no term: it stands again, sees the new format, and stops.
"""

import asyncio
import hmac
import logging
import socket
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import msgspec
from kazoo import exceptions, security
from kazoo.client import KazooClient, TransactionRequest
from kazoo.handlers.threading import KazooTimeoutError, SequentialThreadingHandler
from kazoo.recipe.watchers import DataWatch
from kazoo.retry import KazooRetry
from msgspec import Struct, json

from mohair.model.errors import LeadershipLostError, StoreError
from mohair.model.settings import ZooKeeperSettings
from mohair.store.encryption import Cipher
from mohair.system.common import uptime_s

# Raise a service's, and add a migration, when a znode or a stored struct changes in any way but a new default.
FORMAT_VERSIONS = {"manager": 2, "broker": 1}

CONNECTION_ERRORS = (
    *(exceptions.ConnectionLoss, exceptions.SessionExpiredError, exceptions.SessionMovedError),
    *(exceptions.OperationTimeoutError, exceptions.ConnectionClosedError, KazooTimeoutError),
)

Meanwhile = Callable[["Leadership"], Coroutine[None, None, None]]

_RENEWALS_PER_LEASE = 6
_PATIENCE = 1 / 3  # The share of the lease for which one server is waited for.
_CLOCK_SLACK = 1.02
_RETRY_S = 0.2

log = logging.getLogger(__name__)


class _RootData(Struct, frozen=True):
    format: int
    service: str = ""


class _Handler(SequentialThreadingHandler):  # type: ignore[misc]
    """kazoo's threads and sockets, with a way to leave a server and keep the session."""

    def __init__(self, connect_timeout_s: float) -> None:
        super().__init__()
        self._connect_timeout_s = connect_timeout_s
        self._socket: socket.socket | None = None

    def create_connection(self, **options: Any) -> Any:
        self._socket = super().create_connection(**options | {"timeout": self._connect_timeout_s})
        return self._socket

    def hang_up(self) -> None:
        if self._socket:
            with suppress(OSError):  # It is closed already.
                self._socket.shutdown(socket.SHUT_RDWR)


@asynccontextmanager
async def elected(
    ensemble: ZooKeeperSettings, service: str, name: str, secret: bytes | None, meanwhile: Meanwhile | None = None
) -> AsyncIterator["Leadership"]:
    """Wait, for as long as it takes, to be the leader. The body must have stopped serving when it ends.

    With a `secret`, only those who have it can read or change what is stored. `meanwhile` runs in each session
    until that has the lock.
    """
    logging.getLogger("kazoo").setLevel(logging.ERROR)  # It warns of each failed try.
    while True:
        leadership = Leadership(ensemble, secret)
        try:
            with suppress(*CONNECTION_ERRORS, LeadershipLostError):
                await leadership.win(service, name, meanwhile)
            if leadership.holds():
                yield leadership
                return
        finally:
            await leadership.resign()
        await asyncio.sleep(_RETRY_S)


class Leadership:
    """One candidacy for leader, in a ZooKeeper session of its own. `holds` and `commit` are for any thread."""

    def __init__(self, ensemble: ZooKeeperSettings, secret: bytes | None) -> None:
        self.ensemble = ensemble
        self.ended = asyncio.Event()
        # ZooKeeper takes this in the clear. Neither the secret nor the cipher's key follows from it.
        password = hmac.digest(secret, b"zookeeper", "sha256").hex() if secret else None
        self.cipher = Cipher(secret) if secret else None
        self._lease_s = ensemble.timeout_ms / 1000
        self._handler = _Handler(self._lease_s * _PATIENCE)
        self.client = KazooClient(
            ",".join(map(str, ensemble.servers)),
            timeout=self._lease_s,
            handler=self._handler,
            randomize_hosts=False,  # So that a server that has failed is tried again only after all the others.
            auth_data=[("digest", f"mohair:{password}")] if password else None,
            default_acl=[security.make_digest_acl("mohair", password, all=True)] if password else None,
            connection_retry=KazooRetry(max_tries=-1, delay=0.1, max_delay=1),
        )
        self._ends_s = 0.0
        self._lock: Any = None
        self._root = _RootData(0)
        self._term = -1
        self._last_renewal = (-1, 0.0)  # The version of `lease`, and when that was first seen.
        self._renewing: asyncio.Task[None] | None = None

    def path(self, name: str) -> str:
        return f"{self.ensemble.path}/{name}"

    async def children(self, folder: str) -> set[str]:
        """Return the names in a folder, or raise one of kazoo's errors. One need not lead to ask."""
        return set(await _result_of(self.client.get_children_async(self.path(folder))))

    async def data(self, name: str) -> bytes:
        """Return a znode's data as it is stored, or raise one of kazoo's errors. One need not lead to ask."""
        return bytes((await _result_of(self.client.get_async(self.path(name))))[0])

    def holds(self) -> bool:
        return uptime_s() < self._ends_s

    def expire(self) -> None:
        self._ends_s = 0.0

    def commit(self, fill: Callable[[TransactionRequest], object]) -> None:
        """Write a transaction that goes through only if we still lead. Blocks.

        Raises `LeadershipLostError`, or the error of the operation that failed, or one of `CONNECTION_ERRORS`.
        """
        if not self.holds():
            raise LeadershipLostError("its lease has run out")
        self._check(self._fenced(fill).get(timeout=max(self._ends_s - uptime_s(), 0)))

    async def win(self, service: str, name: str, meanwhile: Meanwhile | None) -> None:
        """Wait to be elected and for the last leader's lease to run out, and then keep renewing our own."""
        await self._connect()
        with self.as_store_errors():
            await asyncio.to_thread(self._prepare, service, name)
            log.info("standing by, in the election at %s", self.ensemble)
            waiting = asyncio.create_task(meanwhile(self)) if meanwhile else None
            try:
                await asyncio.to_thread(self._lock.acquire)
            finally:
                if waiting:
                    waiting.cancel()
            await asyncio.sleep(await asyncio.to_thread(self._begin_term))
            await self._renew()
        self._renewing = asyncio.create_task(self._keep_renewing())

    async def resign(self) -> None:
        """Leave the election, and record that our lease is over, so that the next leader need not wait."""
        held, self._ends_s = self.holds(), 0.0
        if self._renewing:
            self._renewing.cancel()
        if self._lock:
            self._lock.cancel()
        if held:
            with suppress(TimeoutError, *CONNECTION_ERRORS):
                async with asyncio.timeout(self._lease_s / _RENEWALS_PER_LEASE):
                    await _result_of(self._write_lease(0))
        await asyncio.to_thread(self._disconnect)

    def resign_now(self) -> None:
        """Resign without the event loop, for a process that is about to exit. It blocks."""
        held, self._ends_s = self.holds(), 0.0
        if held:
            with suppress(*CONNECTION_ERRORS):
                self._write_lease(0).get(timeout=self._lease_s / _RENEWALS_PER_LEASE)
        self._disconnect()

    @contextmanager
    def as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except CONNECTION_ERRORS:
            raise
        except (exceptions.NoAuthError, exceptions.AuthFailedError):
            raise StoreError(
                f"ZooKeeper keeps {self.ensemble} for those with another secret. If you have changed the secret, "
                "name a new path, and start the manager that was active last first: it has a whole copy"
            ) from None
        except (exceptions.KazooException, msgspec.DecodeError) as error:
            raise StoreError(f"{self.ensemble} in ZooKeeper is damaged, or is not Mohair's: {error!r}") from error

    async def _connect(self) -> None:
        connected = self.client.start_async()
        began = uptime_s()
        warned = False
        while not connected.is_set():
            await asyncio.sleep(0.01 if uptime_s() - began < 1 else _RETRY_S)
            if not warned and uptime_s() - began > self._lease_s:
                warned = True
                log.warning("cannot reach ZooKeeper at %s, and will keep trying", self.ensemble)

    def _prepare(self, service: str, name: str) -> None:
        self._root = _RootData(FORMAT_VERSIONS[service], service)
        client, root, ours = self.client, self.ensemble.path, json.encode(self._root)
        if parent := root.rpartition("/")[0]:
            client.ensure_path(parent, security.OPEN_ACL_UNSAFE)  # Other clusters may be beside this one.
        with suppress(exceptions.NodeExistsError):
            client.create(root, ours)
        if not client.get(root)[0]:  # An administrator has made it for us.
            client.set(root, ours)
        found = self._read_root()
        if found.service != service:
            raise StoreError(f"{self.ensemble} in ZooKeeper is a {found.service}'s; give the {service} its own path")
        for each in (self._term_path(self._root.format), self.path("lease")):
            with suppress(exceptions.NodeExistsError):
                client.create(each, b"0")
        DataWatch(client, self.path("lease"), self._note_renewal)
        self._lock = client.Lock(self.path("candidates"), name)

    def _read_root(self) -> _RootData:
        found = json.decode(self.client.get(self.ensemble.path)[0], type=_RootData)
        if found.format > self._root.format and found.service in ("", self._root.service):
            versions = f"has format {found.format}, and this Mohair reads {self._root.format}"
            raise StoreError(f"{self.ensemble} in ZooKeeper {versions}: upgrade it")
        return found

    def _term_path(self, version: int) -> str:
        return self.path("term" if version == 1 else f"term-{version}")

    def _note_renewal(self, data: bytes | None, stat: Any) -> bool:
        if stat and stat.version != self._last_renewal[0]:
            self._last_renewal = stat.version, uptime_s()
        return self._term < 0

    def _begin_term(self) -> float:
        """Fence off the last leader's writes, and return how long it may still be serving."""
        transaction = self.client.transaction()
        transaction.check(f"{self._lock.path}/{self._lock.node}", -1)
        transaction.set_data(self._term_path(self._root.format), self._lock.data)
        if self._read_root() != self._root:
            transaction.set_data(self.ensemble.path, json.encode(self._root))
        for older in filter(self.client.exists, map(self._term_path, range(1, self._root.format))):
            transaction.delete(older)
        outcomes = transaction.commit()
        if any(isinstance(outcome, Exception) for outcome in outcomes):
            raise LeadershipLostError("its session ended")
        self._term = outcomes[1].version
        lease_ms, stat = self.client.get(self.path("lease"))
        version, seen_s = self._last_renewal
        waited_s = uptime_s() - seen_s if version == stat.version else 0
        return max(json.decode(lease_ms, type=int) / 1000 * _CLOCK_SLACK - waited_s, 0)

    async def _keep_renewing(self) -> None:
        try:
            while self.holds():
                due_s = self._ends_s - self._lease_s * (1 - 1 / _RENEWALS_PER_LEASE)
                await asyncio.sleep(max(due_s - uptime_s(), self._lease_s / 100))
                with suppress(TimeoutError, *CONNECTION_ERRORS):
                    async with asyncio.timeout(self._ends_s - uptime_s()):
                        await self._renew()
            log.warning("no longer active: its lease of %gs from ZooKeeper has ended", self._lease_s)
        except (LeadershipLostError, exceptions.KazooException) as error:
            log.warning("no longer active: %s", str(error) or repr(error))
        self.expire()
        self.ended.set()

    async def _renew(self) -> None:
        sent_s, result = uptime_s(), self._write_lease(self.ensemble.timeout_ms)
        late = asyncio.get_running_loop().call_later(self._lease_s * _PATIENCE, self._leave_unless_answered, result)
        try:
            self._check(await _result_of(result))
        finally:
            late.cancel()
        if self.holds() or not self._renewing:  # A lease that has been seen to expire is not revived.
            self._ends_s = sent_s + self._lease_s

    def _leave_unless_answered(self, result: Any) -> None:
        if not result.ready():
            log.warning("a server of ZooKeeper has not answered in %.1fs; trying the next", self._lease_s * _PATIENCE)
            self._handler.hang_up()

    def _write_lease(self, lease_ms: int) -> Any:
        return self._fenced(lambda transaction: transaction.set_data(self.path("lease"), b"%d" % lease_ms))

    def _fenced(self, fill: Callable[[TransactionRequest], object]) -> Any:
        """Send a transaction that first checks the term and our lock."""
        transaction = self.client.transaction()
        transaction.check(self._term_path(self._root.format), self._term)
        transaction.check(f"{self._lock.path}/{self._lock.node}", -1)
        fill(transaction)
        return transaction.commit_async()

    def _check(self, outcomes: list[object]) -> None:
        """Raise the error of a fenced transaction, if it has one."""
        for at, outcome in enumerate(outcomes):
            if isinstance(outcome, Exception) and not isinstance(outcome, exceptions.RolledBackError):
                if at < 2:
                    self.expire()
                    why = "another has been elected" if at == 0 else "its ZooKeeper session has ended"
                    raise LeadershipLostError(why)
                raise outcome

    def _disconnect(self) -> None:
        self.client.stop()
        self.client.close()


async def _result_of(result: Any) -> Any:
    """Await one of kazoo's calls, without taking up a thread that a busy process may not have."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    result.rawlink(lambda _: None if loop.is_closed() else loop.call_soon_threadsafe(done.set))
    await done.wait()
    return result.get_nowait()
