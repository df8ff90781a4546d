"""Serves a job's key-value store, its owner's controls, and events for a `mohair run` that follows it."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from mohair.config.discovery import LOOPBACK
from mohair.jobs.control_protocol import MAX_WAIT_S, ControlConnection, Event, Reply, Request, Verb
from mohair.jobs.controller import JobController
from mohair.jobs.plan import Outcome
from mohair.model.errors import InputError, UnreachableError
from mohair.model.ids import Address, ApplicationId
from mohair.model.records import FinalStatus, NodeReport
from mohair.model.units import MIB
from mohair.net.addresses import own_address_towards
from mohair.net.tasks import Background, Notifier

KEY_LIMIT = 1024
VALUE_LIMIT_MIB = 1
STORE_LIMIT_MIB = 16

_ENTRY_BYTES = 64  # What an entry costs beyond its text.
_ARRIVAL_S = 60.0  # Longer than a follower takes to find that a firewall keeps it out.
_RETURN_S = 20.0  # How long a follower that has lost its connection has to make another.
_EVENTS = None  # A subject that no key can be.


class ControlServer:
    """The server through which a job's owner and instances reach its master.

    It listens at once, and answers once it is open. With `follower_is_due`, the job is killed if no follower comes,
    unless that function then says that none is due.
    """

    def __init__(
        self,
        host: str,
        application: ApplicationId,
        key: bytes,
        follower_is_due: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        self._listener = socket.create_server((host, 0), backlog=1024)
        self.address = Address(host, self._listener.getsockname()[1])
        self.store: dict[str, bytes] = {}
        self.store_version = 0
        self.counts_vcores = False
        self._application = application
        self._key = key
        self._stored_bytes = 0
        self._events: list[Event] = []
        self._followers: set[ControlConnection] = set()
        self._follower_is_due = follower_is_due
        self._follower_left = False
        self._notifier = Notifier()
        self._serving = Background()
        self._server: asyncio.Server | None = None

    async def open(
        self, controller: JobController, store: dict[str, bytes], changed: Callable[[], Awaitable[None]]
    ) -> None:
        """Start answering calls.

        `changed` returns once the master has seen, and saved, a change to the controller or the store.
        """
        self._controller, self._changed = controller, changed
        for name, value in store.items():
            self._put(name, value)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._serving.start(self._serve(ControlConnection(reader, writer)))

        self._server = await asyncio.start_server(accept, sock=self._listener, backlog=1024)
        if self._follower_is_due:
            self._serving.start(self._expect_follower(self._follower_is_due))

    async def close(self) -> None:
        (self._server or self._listener).close()
        await self._serving.cancel()

    def publish(self, event: Event) -> None:
        self._events.append(event)
        self._notifier.notify(_EVENTS)

    async def wait_for_follower(self, timeout: float) -> None:
        """Wait until the follower has read the last of the output, or is not coming."""
        if await self._notifier.until(_EVENTS, lambda: self._follower_left or bool(self._followers), _RETURN_S):
            await self._notifier.until(_EVENTS, lambda: self._follower_left, timeout)

    async def _serve(self, connection: ControlConnection) -> None:
        with closing(connection), suppress(UnreachableError):
            admitted = await connection.admit(self._application, self._key)
            while admitted:
                request = await connection.receive(Request)
                try:
                    connection.send(await self._answer(request, connection))
                except InputError as error:
                    connection.send(Reply(refusal=str(error)))
        if connection in self._followers:
            self._followers.remove(connection)
            if not await self._notifier.until(_EVENTS, lambda: bool(self._followers), _RETURN_S):
                await self._give_up_on_follower()

    async def _expect_follower(self, is_due: Callable[[], Awaitable[bool]]) -> None:
        """Kill the job if no follower connects, since it may have died while this master waited for a container."""
        came = await self._notifier.until(_EVENTS, lambda: bool(self._followers), _ARRIVAL_S)
        if not came and await is_due() and not self._followers:
            await self._give_up_on_follower()

    async def _give_up_on_follower(self) -> None:
        self._controller.end(Outcome(FinalStatus.KILLED, 1, "Killed because the command that ran it has gone."))
        self._mark_follower_gone()
        await self._changed()

    async def _answer(self, request: Request, connection: ControlConnection) -> Reply:
        name, wait_s, previous = request.name or "", min(request.wait_s, MAX_WAIT_S), None
        match request.verb:
            case Verb.GET:
                await self._notifier.until(name, lambda: name in self.store, wait_s)
                return Reply(value=self.store.get(name))
            case Verb.KEYS:
                return Reply(keys=tuple(sorted(self.store)))
            case Verb.STATUS:
                return Reply(roles=self._controller.status(), counts_vcores=self.counts_vcores)
            case Verb.FOLLOW:
                self._followers.add(connection)
                self._notifier.notify(_EVENTS)
                await self._notifier.until(_EVENTS, lambda: len(self._events) > request.count, wait_s)
                return Reply(events=tuple(self._events[request.count : request.count + 10_000]))
            case Verb.GOODBYE:
                self._mark_follower_gone()
                return Reply()
            case Verb.PUT:
                previous = b"" if name in self.store else None
                self._put(name, request.value)
            case Verb.SCALE:
                self._controller.scale(request.name, request.count)
            case Verb.DISMISS:
                for container in request.containers:
                    self._controller.dismiss(container)
            case Verb.FINISH:
                self._controller.end(request.outcome or Outcome(FinalStatus.SUCCEEDED, 0))
        await self._changed()
        return Reply(value=previous)

    def _mark_follower_gone(self) -> None:
        self._follower_left = True
        self._notifier.notify(_EVENTS)

    def _put(self, name: str, value: bytes | None) -> None:
        check_entry(name, value or b"")
        growth = _cost(name, value) - _cost(name, self.store.get(name))
        if self._stored_bytes + growth > STORE_LIMIT_MIB * MIB:
            raise InputError(f"the job's store is full: it holds {STORE_LIMIT_MIB} MiB")
        self._stored_bytes += growth
        self.store_version += 1
        if value is None:
            self.store.pop(name, None)
        else:
            self.store[name] = value
            self._notifier.notify(name)


def address_towards(nodes: list[NodeReport]) -> str:
    """Return this machine's address as the nodes would see it. It may block, and sends nothing."""
    return own_address_towards(node.id for node in nodes[:3]) or LOOPBACK


def check_entry(name: str, value: bytes) -> None:
    """Refuse a key or a value that is too large for the store."""
    if len(name) > KEY_LIMIT:
        raise InputError(f"a key may have {KEY_LIMIT} characters, and {name[:40]!r}... has {len(name)}")
    if len(value) > VALUE_LIMIT_MIB * MIB:
        raise InputError(f"a value may have {VALUE_LIMIT_MIB} MiB, and that of {name!r} has {len(value)} bytes")


def _cost(name: str, value: bytes | None) -> int:
    return 0 if value is None else _ENTRY_BYTES + len(name) + len(value)
