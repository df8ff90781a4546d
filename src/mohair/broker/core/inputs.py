"""What can happen to the broker: its clients' calls, its masters' updates and time. Masters are known by number."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from mohair.broker.core.cluster import Limits, MasterUpdate
from mohair.broker.core.records import Ask, Caller, Node, Overview, ReservationReport

Answer = TypeVar("Answer")


class BrokerInput(Struct, Generic[Answer], frozen=True):
    """An input to the core. A `BrokerInput[T]` is answered with a `T`."""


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


class Unregister(BrokerInput[None], frozen=True):
    caller: Caller
    handle: str


class Renew(BrokerInput[None], frozen=True):
    caller: Caller
    handle: str


class Reserve(BrokerInput[ReservationReport | Starting], frozen=True):
    """Make a reservation. With no `user`, it is for the caller."""

    caller: Caller
    handle: str
    id: str
    user: str
    queue: str
    asks: Sequence[Ask]
    gang: bool


class Precheck(BrokerInput[None], frozen=True):
    """Make the checks on a reservation that come before its user's queue is chosen."""

    call: Reserve


class Expand(BrokerInput[ReservationReport], frozen=True):
    caller: Caller
    handle: str
    id: str
    parent: str
    ask: Ask


class Release(BrokerInput[ReservationReport | None], frozen=True):
    """Release a reservation. The answer is None if it had already ended."""

    caller: Caller
    handle: str
    id: str


class LookUp(BrokerInput[ReservationReport | None], frozen=True):
    caller: Caller
    handle: str
    id: str


class ListNodes(BrokerInput[list[str]], frozen=True):
    pass


class GetOverview(BrokerInput[Overview], frozen=True):
    pass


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
    pass


class Stop(BrokerInput[None], frozen=True):
    pass


READ_ONLY = ListNodes, GetOverview, LookUp  # A step for one of these is never half applied.
