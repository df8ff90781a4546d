"""Decides which of a live or simulated node's containers run now, as Hadoop's ContainerScheduler does.

The manager grants opportunistic containers beyond a node's capacity. They wait here, and start in turn as there is
room. When guaranteed ones need that room, the opportunistic ones that started last are killed.

The manager has found room for every guaranteed container, so one never waits for another, as it can on Hadoop. It waits
only for the opportunistic ones that are in its way to exit.
"""

from collections.abc import Iterable
from typing import NamedTuple

from mohair.model.ids import ContainerId
from mohair.model.records import ExitStatus, NodeQueueStatus
from mohair.model.resources import NOTHING, Resource

# Exit statuses with Hadoop's diagnostics.
QUEUE_IS_FULL = ExitStatus.KILLED_BY_NODE, "Opportunistic container queue is full."
MADE_ROOM = ExitStatus.KILLED_BY_NODE, "Container Killed to make room for Guaranteed Container."


class Decisions(NamedTuple):
    start: list[ContainerId]
    kill: list[ContainerId]


class NodeQueue:
    """The containers of one node. Tell it what has changed, and then do what `decide` returns.

    At most `limit` opportunistic containers wait. Each dictionary is in the order of arrival in it.
    """

    def __init__(self, capacity: Resource, limit: int) -> None:
        self.limit = limit
        self._capacity = capacity
        self._sizes: dict[ContainerId, Resource] = {}
        self._used = NOTHING  # By all that have started.
        self._held_up: dict[ContainerId, None] = {}  # Guaranteed, and not started.
        self._queued: dict[ContainerId, None] = {}  # Opportunistic, and not started.
        self._opportunistic: dict[ContainerId, None] = {}  # Started.
        self._stopping: dict[ContainerId, None] = {}  # Started, of either type.

    @property
    def is_full(self) -> bool:
        """Whether another opportunistic container is to be refused, with `QUEUE_IS_FULL`."""
        return len(self._queued) >= self.limit

    @property
    def status(self) -> NodeQueueStatus:
        used = self._total(self._opportunistic)
        running, queued = len(self._opportunistic), len(self._queued)
        return NodeQueueStatus(self.limit, queued, running, used.memory_mib // 1024, used.vcores)

    def add(self, container: ContainerId, size: Resource, is_opportunistic: bool, has_started: bool = False) -> None:
        self._sizes[container] = size
        if not has_started:
            (self._queued if is_opportunistic else self._held_up)[container] = None
            return
        self._used += size
        if is_opportunistic:
            self._opportunistic[container] = None

    def change(self, container: ContainerId, size: Resource, is_opportunistic: bool) -> None:
        """Take in a container's new size or type. While its type stays, so does its place."""
        if container not in self._sizes:
            return
        has_started = self._has_started(container)
        if is_opportunistic == (container in self._queued or container in self._opportunistic):
            if has_started:
                self._used += size - self._sizes[container]
            self._sizes[container] = size
        elif container not in self._stopping:
            self.remove(container)
            self.add(container, size, is_opportunistic, has_started)

    def stop(self, container: ContainerId) -> None:
        """Note that a container has been told to end. Nothing is killed for the room that it is about to free."""
        if self._has_started(container):
            self._stopping[container] = None
        else:
            self.remove(container)

    def remove(self, container: ContainerId) -> None:
        if self._has_started(container):
            self._used -= self._sizes[container]
        for table in (self._sizes, self._held_up, self._queued, self._opportunistic, self._stopping):
            table.pop(container, None)

    def decide(self) -> Decisions:
        """Return the containers to start now, and those to kill with `MADE_ROOM`."""
        decisions = Decisions([], self._choose_victims() if self._opportunistic else [])
        is_clearing = bool(self._opportunistic) and any(each in self._opportunistic for each in self._stopping)
        for container in list(self._held_up):
            if not is_clearing or self._fits(container):
                del self._held_up[container]
                self._used += self._sizes[container]
                decisions.start.append(container)
        while self._queued and not self._held_up and self._fits(container := next(iter(self._queued))):
            self._opportunistic[container] = self._queued.pop(container)
            self._used += self._sizes[container]
            decisions.start.append(container)
        return decisions

    def _choose_victims(self) -> list[ContainerId]:
        """Mark as stopping the newest opportunistic containers that hold any of what the node is short of."""
        victims = []
        short = self._used + self._total(self._held_up) - self._total(self._stopping) - self._capacity
        for container in reversed(self._opportunistic):
            if short.fits_in(NOTHING):
                break
            size = self._sizes[container]
            if container not in self._stopping and not size.combine(short, min).fits_in(NOTHING):
                self._stopping[container] = None
                victims.append(container)
                short -= size
        return victims

    def _has_started(self, container: ContainerId) -> bool:
        return container in self._sizes and container not in self._held_up and container not in self._queued

    def _fits(self, container: ContainerId) -> bool:
        return (self._used + self._sizes[container]).fits_in(self._capacity)

    def _total(self, containers: Iterable[ContainerId]) -> Resource:
        return sum([self._sizes[each] for each in containers], NOTHING)
