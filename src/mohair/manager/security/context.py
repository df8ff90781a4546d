"""What the web needs of an active manager's security, and the calls that it makes to nodes on users' behalf."""

import asyncio

from msgspec import Struct

from mohair.manager.queries import Queries
from mohair.manager.security.audit import AuditLog
from mohair.manager.security.authorization import Authorizer
from mohair.manager.security.delegation import Delegation
from mohair.model.errors import UnreachableError
from mohair.model.ids import NodeId
from mohair.model.units import format_ms
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.pool import ChannelPool
from mohair.net.server import Caller
from mohair.wire import calls, pb
from mohair.wire.calls import Call, Request, Response
from mohair.wire.convert import basics

_MAX_CONNECTIONS = 1024
_PATIENCE_MS = 10_000  # A node that has been silent for so long is not waited for.
_LOOK_S = 1.0


class NodeCalls:
    """The manager's own calls to nodes, for containers' logs and jobs' results."""

    def __init__(self, queries: Queries, listener_policy: ListenerPolicy) -> None:
        self._queries = queries
        self._login = listener_policy.login()
        self._pool = ChannelPool(calls.LOGS, _MAX_CONNECTIONS)

    async def call(self, node: NodeId, call: Call[Request, Response], request: Request) -> Response:
        """Call the node that has the logs of `node`. One that has gone is not called: its port may be anyone's."""
        if not (holder := self._queries.node_with_logs(node)):
            raise UnreachableError(f"the node {node}, which has these logs, is not in the cluster now")
        answer = asyncio.ensure_future(self._call(holder, call, request))
        try:
            while (silent_ms := self._queries.node(holder).silent_ms) < _PATIENCE_MS:
                if (await asyncio.wait([answer], timeout=_LOOK_S))[0]:
                    return answer.result()
        finally:
            answer.cancel()
        raise UnreachableError(f"the node {holder} has been silent for {format_ms(silent_ms // 1000 * 1000)}")

    async def _call(self, node: NodeId, call: Call[Request, Response], request: Request) -> Response:
        async with self._pool.channel(node, self._login) as channel:
            return await channel.call(call, request)

    async def relay_logs(self, request: pb.ReadLogsRequest, caller: Caller) -> pb.ReadLogsResponse:
        """Read logs from a node on a user's behalf, since a node cannot tell whose token is whose."""
        container = await self._queries.container(basics.read_container_id(request.container))
        return await self.call(container.node, calls.READ_LOGS, request)

    async def relay_log_files(self, request: pb.LogFilesRequest, caller: Caller) -> pb.LogFilesResponse:
        container = await self._queries.container(basics.read_container_id(request.container))
        return await self.call(container.node, calls.LOG_FILES, request)

    def close(self) -> None:
        self._pool.close()


class ManagerSecurity(Struct, frozen=True):
    """The parts of an active manager's security that its web routes use."""

    demands_tokens: bool
    tokens: Delegation
    authorizer: Authorizer
    audit: AuditLog
    nodes: NodeCalls
