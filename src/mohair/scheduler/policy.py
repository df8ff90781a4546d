"""What a scheduling policy supplies: admission, order and limits."""

from collections.abc import Iterator
from typing import Protocol

from mohair.model.errors import YarnError
from mohair.model.records import QueueReport
from mohair.model.resources import Resource
from mohair.scheduler.books import Claimant, Placement


class QueueRefusedError(YarnError):
    """No queue takes the application. As in Hadoop, the submission succeeds and the application fails."""


class Policy(Protocol):
    """The engine reports every change, so that a policy can keep its order and never sort or scan."""

    def queue_for(self, requested: str, user: str) -> str:
        """The full path of the queue that takes the application, or `QueueRefusedError`."""

    def set_waiting(self, claimant: Claimant, waiting: bool) -> None:
        """The claimant has come to want a container, or no longer wants any."""

    def charge(self, placement: Placement) -> None: ...

    def discharge(self, placement: Placement) -> None: ...

    def waiting(self) -> Iterator[Claimant]:
        """Who is to be served, first to last. The engine stops iterating at each placement."""

    def allows(self, claimant: Claimant, size: Resource, for_master: bool) -> bool:
        """Whether the claimant's limits leave room for one more container."""

    def headroom(self, claimant: Claimant) -> Resource: ...

    def root(self) -> QueueReport: ...
