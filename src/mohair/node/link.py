"""A node's conversation with the manager: join, then report and obey."""

import asyncio
import logging
from contextlib import suppress

from mohair.model.errors import MohairError, UnreachableError
from mohair.model.ids import Address
from mohair.model.tracking import NodeAction, NodeBeat, NodeOrders
from mohair.net.client import Channel
from mohair.net.tasks import Background, wait_for_event
from mohair.node.agent import Agent
from mohair.system.common import user_name
from mohair.wire import calls, pb
from mohair.wire.convert import basics, tracking

_RETRY_S = 1.0

log = logging.getLogger(__name__)


class ManagerLink:
    """Beats go out at the manager's interval, and at once when either side has news for the other."""

    def __init__(self, agent: Agent, manager: Address) -> None:
        self._agent = agent
        self._channel = Channel(manager, calls.TRACKER, user_name())
        self._beating = Background()
        self._listening = Background()

    async def start(self) -> None:
        """Returns when the node has joined."""
        await self._join()
        self._beating.start(self._beat_forever())

    async def close(self) -> None:
        await self._beating.cancel()
        await self._listening.cancel()
        with suppress(MohairError):
            await self._channel.call(
                calls.LEAVE, pb.UnRegisterNodeManagerRequestProto(node_id=basics.node_id(self._agent.id))
            )
        self._channel.close()

    async def _join(self) -> None:
        orders, keys = tracking.read_welcome(await self._channel.call(calls.JOIN, tracking.hello(self._agent.hello())))
        if orders.action is NodeAction.SHUTDOWN:
            raise MohairError(f"the manager refuses this node: {orders.reason}")
        self._agent.keys = keys

    async def _beat_forever(self) -> None:
        orders = NodeOrders()
        while orders.action is not NodeAction.SHUTDOWN:
            self._agent.news.clear()
            orders = await self._deliver(NodeBeat(self._agent.id, orders.response_id, self._agent.take_statuses()))
            if orders.action is NodeAction.NORMAL:
                self._agent.obey(orders)
                if not self._listening:
                    self._listening.start(self._listen())
                await wait_for_event(self._agent.news, orders.interval_ms / 1000)
        log.error("the manager has shut this node down: %s", orders.reason)
        await self._agent.close()

    async def _deliver(self, beat: NodeBeat) -> NodeOrders:
        """The same beat is sent until it is answered: the manager drops the statuses of a repeat."""
        while True:
            try:
                orders = tracking.read_orders(await self._channel.call(calls.HEARTBEAT, tracking.beat(beat)))
                if orders.action is not NodeAction.RESYNC:
                    return orders
                log.warning("joining again: %s", orders.reason)
                await self._join()
                return NodeOrders(action=NodeAction.RESYNC)
            except MohairError as error:
                log.warning("cannot report to the manager: %s", error)
                await asyncio.sleep(_RETRY_S)

    async def _listen(self) -> None:
        request = pb.AwaitRequest(node=basics.node_id(self._agent.id))
        with suppress(UnreachableError):
            while not await self._channel.await_news(calls.AWAIT_ORDERS, request, timeout=30):
                pass
            self._agent.news.set()
