"""The manager's own calls to nodes, for containers' logs."""

from mohair.manager.core.state import State
from mohair.manager.queries import Queries
from mohair.model.errors import UnreachableError
from mohair.model.ids import NodeId
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.pool import ChannelPool
from mohair.wire import calls
from mohair.wire.calls import Call, Request, Response

_CONNECTIONS = 1024


class NodeCalls:
    def __init__(self, queries: Queries | State, listener_policy: ListenerPolicy) -> None:
        self._state = queries if isinstance(queries, State) else queries._state
        self._login = listener_policy.login()
        self._pool = ChannelPool(calls.LOGS, _CONNECTIONS)

    async def call(self, node: NodeId, call: Call[Request, Response], request: Request) -> Response:
        async with self._pool.channel(self._holder(node), self._login) as channel:
            return await channel.call(call, request)

    def close(self) -> None:
        self._pool.close()

    def _holder(self, node_id: NodeId) -> NodeId:
        """A node may have come back on another port. One that has gone is not called: its port may be anyone's."""
        if (node := self._state.nodes.get(node_id)) and node.present:
            return node_id
        for node in self._state.nodes.values():
            if node.present and node.id.host == node_id.host:
                return node.id
        raise UnreachableError(f"the node {node_id}, which has these logs, is not in the cluster now")
