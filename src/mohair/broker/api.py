"""The bodies that the HTTP service takes and gives, beyond the core's own records."""

import os

from msgspec import Struct

from mohair.broker.core.records import Ask

DEFAULT_PORT = 15000
KEEP_ALIVE_S = 10.0  # The longest that an event stream is silent.


def new_id() -> str:
    """A random id, for a client, a handle or a reservation."""
    return os.urandom(16).hex(":", 8)


class _RequestBody(Struct, frozen=True, forbid_unknown_fields=True):
    """The body of a request, in which an unknown field is refused."""


class Registration(_RequestBody, frozen=True):
    """A request to register a client.

    `address` names the place where it runs. A new id there ends the last client's reservations.
    """

    id: str
    address: str = ""


class Welcome(Struct, frozen=True):
    """The answer to a registration. A client that makes no call for `lease_ms` loses its handle and reservations."""

    handle: str
    lease_ms: int


class ReserveRequest(_RequestBody, frozen=True):
    """A request for a reservation.

    The client chooses the `id`, and may repeat the call with it. With no `user`, it is for the caller.
    """

    id: str = ""
    asks: list[Ask] = []
    queue: str = "default"
    gang: bool = False
    user: str = ""


class ExpandRequest(_RequestBody, frozen=True):
    """A request to add one ask to the reservation `parent`."""

    parent: str
    ask: Ask
    id: str = ""


class ReleaseRequest(_RequestBody, frozen=True):
    """An admin's request to release reservations.

    Without `cache`, the containers go back to the cluster, and each queue's master is stopped.
    """

    queues: list[str] = []
    reservations: list[str] = []
    handles: list[str] = []
    cache: bool = True


class Released(Struct, frozen=True):
    """The answer to an admin's release: a line for each item that was not found. The others were released."""

    unknown: list[str]


class EmptyCacheRequest(_RequestBody, frozen=True):
    """An admin's request to empty the caches of these `queues`, or else of all."""

    queues: list[str] | None = None


class Emptied(Struct, frozen=True):
    """The number of idle containers that went back to the cluster."""

    containers: int


class Farewell(Struct, frozen=True):
    """The last message of an event stream."""

    reason: str


class Failure(Struct, frozen=True):
    """The body of a refusal."""

    code: int
    message: str
