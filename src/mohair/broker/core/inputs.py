"""What can happen to the broker. `Input[T]` is answered with a `T`. Masters are known by number."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from mohair.broker.core.cluster import Limits, News
from mohair.broker.core.records import Ask, Caller, Node, Overview, ReservationReport

Answer = TypeVar("Answer")


class Input(Struct, Generic[Answer], frozen=True):
    pass


class Starting(Struct, frozen=True):
    """Nothing was done. Call again once this master has started."""

    master: int


class Register(Input[str], frozen=True):
    """Answered with the client's handle, which is `fresh_handle` if it is new. A `leased` one must keep calling."""

    caller: Caller
    client_id: str
    address: str
    fresh_handle: str
    leased: bool


class Unregister(Input[None], frozen=True):
    caller: Caller
    handle: str


class Renew(Input[None], frozen=True):
    caller: Caller
    handle: str


class Vet(Input[None], frozen=True):
    """The checks on a reservation that come before its user's queue is worked out."""

    caller: Caller
    handle: str
    id: str
    user: str
    queue: str


class Reserve(Input[ReservationReport | Starting], frozen=True):
    """With no `user`, it is for the caller."""

    caller: Caller
    handle: str
    id: str
    user: str
    queue: str
    asks: Sequence[Ask]
    gang: bool


class Expand(Input[ReservationReport], frozen=True):
    caller: Caller
    handle: str
    id: str
    parent: str
    ask: Ask


class Release(Input[ReservationReport | None], frozen=True):
    """Answered with None if it had already ended."""

    caller: Caller
    handle: str
    id: str


class LookUp(Input[ReservationReport | None], frozen=True):
    caller: Caller
    handle: str
    id: str


class ListNodes(Input[list[str]], frozen=True):
    pass


class Survey(Input[Overview], frozen=True):
    pass


class AdminRelease(Input[list[str]], frozen=True):
    """Answered with a line for each item that is unknown."""

    queues: Sequence[str] = ()
    reservations: Sequence[str] = ()
    handles: Sequence[str] = ()
    cache: bool = True


class EmptyCache(Input[int], frozen=True):
    """Of these queues, or of all. Answered with the number of containers that went back."""

    queues: Sequence[str] | None = None


class OpenQueue(Input[Starting], frozen=True):
    queue: str


class MasterStarted(Input[None], frozen=True):
    master: int
    limits: Limits


class MasterLost(Input[None], frozen=True):
    master: int
    reason: str


class Heard(Input[None], frozen=True):
    master: int
    news: Sequence[News]


class NodesListed(Input[None], frozen=True):
    nodes: Sequence[Node]


class Tick(Input[None], frozen=True):
    pass


class Stop(Input[None], frozen=True):
    pass
