"""The manager's own calls to nodes, for containers' logs."""

from mohair.manager.queries import Queries
from mohair.model.errors import UnreachableError
from mohair.model.ids import NodeId
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.pool import ChannelPool
from mohair.wire import calls
from mohair.wire.calls import Call, Request, Response

_MAX_CONNECTIONS = 1024


class NodeCalls:
    def __init__(self, queries: Queries, listener_policy: ListenerPolicy) -> None:
        self._queries = queries
        self._login = listener_policy.login()
        self._pool = ChannelPool(calls.LOGS, _MAX_CONNECTIONS)

    async def call(self, node: NodeId, call: Call[Request, Response], request: Request) -> Response:
        """Call the node that has the logs of `node`. One that has gone is not called: its port may be anyone's."""
        if not (holder := self._queries.node_with_logs(node)):
            raise UnreachableError(f"the node {node}, which has these logs, is not in the cluster now")
        async with self._pool.channel(holder, self._login) as channel:
            return await channel.call(call, request)

    def close(self) -> None:
        self._pool.close()
