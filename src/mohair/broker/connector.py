"""What the broker needs of a cluster."""

from collections.abc import Callable, Sequence
from typing import Protocol

from mohair.broker.core.cluster import Limits, News, Order
from mohair.broker.core.records import Node


class Master(Protocol):
    """Holds one queue's containers."""

    limits: Limits

    async def run(self, tell: Callable[[Sequence[News]], None]) -> None:
        """Pass on the news until cancelled. Returning or raising means that all it held is lost."""

    def place(self, orders: Sequence[Order], gang: bool) -> None:
        """`gang` is set only if the limits say that the cluster has gangs."""

    def cancel(self, order: int) -> None:
        """The order may have been met or refused already."""

    def give_back(self, container: str) -> None:
        """The container may have ended already."""

    async def stop(self, failure: str) -> None:
        """Give everything back and leave. `failure` is empty unless the master was lost."""


class Connector(Protocol):
    """A cluster, as the broker sees it. Every method is called on its event loop, and must not block that."""

    async def open(self) -> None:
        """Clear away whatever an earlier broker left behind."""

    async def nodes(self) -> Sequence[Node]:
        """Those that are running. It is called every few seconds."""

    async def start_master(self, queue: str) -> Master:
        """A `BrokerError` reaches the callers who wait for it. If this is cancelled, it must leave nothing."""

    async def close(self) -> None:
        """The last call. Every master has been stopped."""
