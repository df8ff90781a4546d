"""The connection between a job's master and those who hold the job's key: its owner and its instances.

The master greets with the protocol's version, its application and a challenge. Each end then proves that it
has the key, without sending it. Every later message is JSON, signed with its place in that one conversation.
"""

import asyncio
import hmac
import os
from contextlib import suppress
from enum import StrEnum, auto
from typing import Self, TypeVar

from msgspec import DecodeError, Struct, json

from mohair.jobs.plan import Outcome, RoleStatus
from mohair.model.errors import AccessDeniedError, UnreachableError
from mohair.model.ids import Address, ApplicationId, ContainerId, NodeId
from mohair.model.units import MIB

T = TypeVar("T")

MAX_WAIT_S = 5.0

_ANSWER_S = 10.0
_MESSAGE_LIMIT_BYTES = 64 * MIB
_SIGNATURE_BYTES = 32
_CHALLENGE_BYTES = 16
_REFUSED = bytes(_SIGNATURE_BYTES)


class Verb(StrEnum):
    """What a request asks the master to do."""

    STATUS = auto()
    SCALE = auto()
    DISMISS = auto()
    FINISH = auto()
    GET = auto()
    PUT = auto()  # With no value, it deletes.
    KEYS = auto()
    FOLLOW = auto()  # `count` is how many events this master has given so far.
    GOODBYE = auto()  # The follower has all the output.


class Request(Struct, frozen=True):
    """A request to a job's master.

    `name` is a key or a role. The answer to GET or FOLLOW is held back up to `wait_s`, until there is one.
    """

    verb: Verb
    name: str | None = None
    value: bytes | None = None
    count: int = 0
    containers: tuple[ContainerId, ...] = ()
    outcome: Outcome | None = None
    wait_s: float = 0.0


class Event(Struct, frozen=True):
    """A job event. Exactly one field is set."""

    started: tuple[ContainerId, NodeId] | None = None
    note: str = ""
    outcome: Outcome | None = None


class Reply(Struct, frozen=True):
    """A master's answer. It has a `refusal`, or else the fields that the request's verb calls for."""

    refusal: str = ""
    value: bytes | None = None
    keys: tuple[str, ...] = ()
    roles: dict[str, RoleStatus] = {}
    counts_vcores: bool = False
    events: tuple[Event, ...] = ()


class ControlConnection:
    """An authenticated connection between a master and one caller.

    Any failure after the greeting is an UnreachableError, and leaves it closed.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._sending = self._receiving = b""

    @classmethod
    async def open(cls, address: Address, application: ApplicationId, key: bytes) -> Self:
        """Connect to a master, and check that both ends have the key."""
        connection = None
        try:
            async with asyncio.timeout(_ANSWER_S):
                connection = cls(*await asyncio.open_connection(address.host, address.port))
                if await connection._reader.readexactly(len(_greeting(application))) != _greeting(application):
                    raise OSError("something else answers there")
                theirs, ours = await connection._reader.readexactly(_CHALLENGE_BYTES), os.urandom(_CHALLENGE_BYTES)
                connection._sending, connection._receiving = _chains(key, theirs + ours)
                connection._writer.write(ours + _sign(connection._sending, b""))
                proof = await connection._reader.readexactly(_SIGNATURE_BYTES)
        except BaseException as error:
            if connection:
                connection.close()
            if not isinstance(error, OSError | EOFError | UnicodeError):
                raise
            raise UnreachableError(f"cannot reach the master of {application} at {address}: {_why(error)}") from None
        if not hmac.compare_digest(proof, _sign(connection._receiving, b"")):
            connection.close()
            raise AccessDeniedError(f"the master of {application} answers only to the key that it was submitted with")
        return connection

    async def admit(self, application: ApplicationId, key: bytes) -> bool:
        """Do the master's side of the handshake, and return whether the caller has the key."""
        ours = os.urandom(_CHALLENGE_BYTES)
        self._writer.write(_greeting(application) + ours)
        with suppress(OSError, EOFError):
            async with asyncio.timeout(_ANSWER_S):
                theirs = await self._reader.readexactly(_CHALLENGE_BYTES)
                proof = await self._reader.readexactly(_SIGNATURE_BYTES)
            self._receiving, self._sending = _chains(key, ours + theirs)
            admitted = hmac.compare_digest(proof, _sign(self._receiving, b""))
            self._writer.write(_sign(self._sending, b"") if admitted else _REFUSED)
            return admitted
        return False

    async def call(self, request: Request) -> Reply:
        self.send(request)
        return await self.receive(Reply, request.wait_s + 6 * _ANSWER_S)

    def send(self, message: Request | Reply) -> None:
        body = json.encode(message)
        self._writer.write(len(body).to_bytes(4) + _sign(self._sending, body) + body)
        self._sending = _next(self._sending)

    async def receive(self, kind: type[T], timeout: float | None = None) -> T:
        try:
            async with asyncio.timeout(timeout):
                length = int.from_bytes(await self._reader.readexactly(4))
                if length > _MESSAGE_LIMIT_BYTES:
                    raise OSError("a message is too long")
                signature = await self._reader.readexactly(_SIGNATURE_BYTES)
                body = await self._reader.readexactly(length)
            if not hmac.compare_digest(signature, _sign(self._receiving, body)):
                raise OSError("a message was changed on its way")
            self._receiving = _next(self._receiving)
            return json.decode(body, type=kind)
        except BaseException as error:
            self.close()
            if not isinstance(error, OSError | EOFError | DecodeError):
                raise
            raise UnreachableError(f"lost the job's master: {_why(error)}") from None

    def close(self) -> None:
        self._writer.close()


def _greeting(application: ApplicationId) -> bytes:
    return f"mohair-job 1 {application}\n".encode()


def _chains(key: bytes, challenges: bytes) -> tuple[bytes, bytes]:
    """Derive the first signing keys of the caller and of the master."""
    return hmac.digest(key, b"caller" + challenges, "sha256"), hmac.digest(key, b"master" + challenges, "sha256")


def _sign(chain: bytes, body: bytes) -> bytes:
    return hmac.digest(chain, b"s" + body, "sha256")


def _next(chain: bytes) -> bytes:
    return hmac.digest(chain, b"n", "sha256")


def _why(error: BaseException) -> str:
    if isinstance(error, OSError) and (error.errno or 0) > 0:
        return os.strerror(error.errno or 0)
    return "it hung up" if isinstance(error, EOFError) else str(error) or "it did not answer in time"
