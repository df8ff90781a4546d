"""What the core tells its shell to do, in order."""

from collections.abc import Sequence

from msgspec import Struct

from mohair.broker.core.cluster import Order
from mohair.broker.core.records import Event


class StartMaster(Struct, frozen=True):
    master: int
    queue: str


class StopMaster(Struct, frozen=True):
    """Stop a master, so that the cluster takes back all that it holds. `failure` is empty for an orderly stop."""

    master: int
    failure: str = ""


class PlaceOrders(Struct, frozen=True):
    master: int
    orders: Sequence[Order]
    gang: bool


class Cancel(Struct, frozen=True):
    master: int
    order: int


class GiveBack(Struct, frozen=True):
    master: int
    container: str


class Notify(Struct, frozen=True, gc=False):
    """Add an event to a client's stream."""

    handle: str
    event: Event


class OpenStream(Struct, frozen=True):
    handle: str


class CloseStream(Struct, frozen=True):
    handle: str
    reason: str


ClusterEffect = StartMaster | StopMaster | PlaceOrders | Cancel | GiveBack
Effect = ClusterEffect | Notify | OpenStream | CloseStream
