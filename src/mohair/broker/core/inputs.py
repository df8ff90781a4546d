"""What can happen to the broker: its clients' calls, its masters' updates and time. Masters are known by number."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from mohair.broker.core.cluster import Limits, MasterUpdate
from mohair.broker.core.records import Ask, Caller, Node, Overview, ReservationReport

Answer = TypeVar("Answer")


class BrokerInput(Struct, Generic[Answer], frozen=True):
    """An input to the core. A `BrokerInput[T]` is answered with a `T`."""


class ClientCall(BrokerInput[Answer], frozen=True):
    """A call by a registered client."""

    caller: Caller
    handle: str


class Starting(Struct, frozen=True):
    """The answer when a queue has no master yet. Nothing was done; call again once this one has started."""

    master: int


class Register(BrokerInput[str], frozen=True):
    """Register a client. The answer is its handle, `fresh_handle` if it is new. A `leased` one must keep calling."""

    caller: Caller
    client_id: str
    address: str
    fresh_handle: str
    leased: bool


class Unregister(ClientCall[None], frozen=True):
    """Release all that a client has, and forget it."""


class Renew(ClientCall[object], frozen=True):
    """Renew a client's lease, as each of its calls does."""


class Reserve(ClientCall[ReservationReport | Starting], frozen=True):
    """Make a reservation. With no `user`, it is for the caller."""

    id: str
    user: str
    queue: str
    asks: Sequence[Ask]
    gang: bool


class Precheck(BrokerInput[object], frozen=True):
    """Make the checks on a reservation that come before its user's queue is chosen."""

    call: Reserve


class Expand(ClientCall[ReservationReport], frozen=True):
    id: str
    parent: str
    ask: Ask


class Release(ClientCall[ReservationReport | None], frozen=True):
    """Release a reservation. The answer is None if it had already ended."""

    id: str


class LookUp(ClientCall[ReservationReport | None], frozen=True):
    id: str


class ListNodes(BrokerInput[list[str]], frozen=True):
    """Name the nodes that were last listed."""


class GetOverview(BrokerInput[Overview], frozen=True):
    """Report all that the broker holds."""


class AdminRelease(BrokerInput[list[str]], frozen=True):
    """Release for an admin. The answer has a line for each item that is unknown."""

    queues: Sequence[str] = ()
    reservations: Sequence[str] = ()
    handles: Sequence[str] = ()
    cache: bool = True


class EmptyCache(BrokerInput[int], frozen=True):
    """Empty the caches of these queues, or of all. The answer is the number of containers that went back."""

    queues: Sequence[str] | None = None


class OpenQueue(BrokerInput[Starting], frozen=True):
    queue: str


class MasterStarted(BrokerInput[None], frozen=True):
    master: int
    limits: Limits


class MasterLost(BrokerInput[None], frozen=True):
    master: int
    reason: str


class MasterUpdates(BrokerInput[None], frozen=True):
    master: int
    updates: Sequence[MasterUpdate]


class NodesListed(BrokerInput[None], frozen=True):
    nodes: Sequence[Node]


class Tick(BrokerInput[None], frozen=True):
    """Do whatever has come due."""


class Stop(BrokerInput[None], frozen=True):
    """Release everything, and stop every master."""


READ_ONLY = ListNodes, GetOverview, LookUp  # A step for one of these is never half applied.
