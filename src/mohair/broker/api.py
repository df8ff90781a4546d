"""The bodies that the HTTP service takes and gives, beyond the core's own records."""

from msgspec import Struct

from mohair.broker.core.records import Ask

USUAL_PORT = 15000
KEEP_ALIVE_S = 10.0  # The longest that an event stream is silent.


class _Request(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Registration(_Request, frozen=True):
    """`address` names the place where the client runs. A new id there ends the last client's reservations."""

    id: str
    address: str = ""


class Welcome(Struct, frozen=True):
    """A client that makes no call for `lease_ms` loses its handle and its reservations."""

    handle: str
    lease_ms: int


class ReserveRequest(_Request, frozen=True):
    """The client chooses the `id`, and may repeat the call with it. With no `user`, it is for the caller."""

    id: str = ""
    asks: list[Ask] = []
    queue: str = "default"
    gang: bool = False
    user: str = ""


class ExpandRequest(_Request, frozen=True):
    parent: str
    ask: Ask
    id: str = ""


class ReleaseRequest(_Request, frozen=True):
    """Without `cache`, the containers go back to the cluster, and each queue's master is stopped."""

    queues: list[str] = []
    reservations: list[str] = []
    handles: list[str] = []
    cache: bool = True


class Released(Struct, frozen=True):
    """A line for each item that was not found. The others were released."""

    unknown: list[str]


class EmptyCacheRequest(_Request, frozen=True):
    """With no `queues`, every queue's."""

    queues: list[str] | None = None


class Emptied(Struct, frozen=True):
    containers: int


class Farewell(Struct, frozen=True):
    """The last message of an event stream."""

    reason: str


class Failure(Struct, frozen=True):
    code: int
    message: str
