"""Holds containers back, and kills opportunistic ones, as the node's `NodeQueue` decides."""

import asyncio
from collections.abc import Iterable, Mapping

from mohair.model.ids import ContainerId
from mohair.model.records import NodeQueueStatus
from mohair.model.requests import ExecutionType
from mohair.model.settings import NodeSettings
from mohair.node.container import NodeContainer
from mohair.scheduler.node_queue import MADE_ROOM, QUEUE_IS_FULL, NodeQueue


class Queueing:
    """`running` is the node's own table, which has the containers that wait too.

    Nothing of this is saved: a later agent sees which containers have begun, and queues the rest again.
    """

    def __init__(self, settings: NodeSettings, running: Mapping[ContainerId, NodeContainer]) -> None:
        self._queue = NodeQueue(settings.capacity, settings.queue_limit)
        self._running = running
        self._turns: dict[ContainerId, asyncio.Event] = {}

    @property
    def status(self) -> NodeQueueStatus | None:
        return self._queue.status if self._queue.limit else None

    def recover(self, containers: Iterable[NodeContainer]) -> None:
        """Take an earlier agent's containers, in the order in which they were granted."""
        for container in sorted(containers, key=lambda each: (each.record.container.created_ms, each.id)):
            self._enter(container)
        self._decide()

    def add(self, container: NodeContainer) -> None:
        if _is_opportunistic(container) and self._queue.is_full:
            container.stop(*QUEUE_IS_FULL)
        self._enter(container)
        self._decide()

    async def wait_for_turn(self, container: NodeContainer) -> None:
        """Wait until the container may begin, or has been stopped."""
        if turn := self._turns.get(container.id):
            await turn.wait()

    def changed(self, container: NodeContainer) -> None:
        self._queue.change(container.id, container.record.container.size, _is_opportunistic(container))
        self._decide()

    def ended(self, container: NodeContainer) -> None:
        container.on_stop = None
        self._queue.remove(container.id)
        self._decide()

    def _enter(self, container: NodeContainer) -> None:
        self._queue.add(
            container.id, container.record.container.size, _is_opportunistic(container), container.has_begun
        )
        container.on_stop = self._stopped
        if container.record.exit_reason:
            self._queue.stop(container.id)
        elif not container.has_begun:
            self._turns[container.id] = asyncio.Event()

    def _stopped(self, container: NodeContainer) -> None:
        """Let one that waits go on to its end. What is behind it moves up when it has ended."""
        self._queue.stop(container.id)
        self._let_go(container.id)

    def _decide(self) -> None:
        start, kill = self._queue.decide()
        for container_id in kill:
            self._running[container_id].stop(*MADE_ROOM)
        for container_id in start:
            self._let_go(container_id)

    def _let_go(self, container_id: ContainerId) -> None:
        if turn := self._turns.pop(container_id, None):
            turn.set()


def _is_opportunistic(container: NodeContainer) -> bool:
    return container.record.container.key.execution_type is ExecutionType.OPPORTUNISTIC
