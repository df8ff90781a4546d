"""Puts an active manager's tokens, ACLs and keys in front of its ports."""

from mohair.config.access import AccessSettings
from mohair.manager.node_calls import NodeCalls
from mohair.manager.queries import Queries
from mohair.manager.security.audit import AuditLog
from mohair.manager.security.authorization import Authorizer
from mohair.manager.security.delegation import Delegation
from mohair.manager.security.keys import KeyRoller
from mohair.manager.security.rpc_rules import RpcAccess
from mohair.manager.security.token_service import TokenService
from mohair.manager.shell import Shell
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.server import Caller, RpcServer
from mohair.wire import calls, pb
from mohair.wire.convert import basics
from mohair.wire.handshake import Access


class ManagerSecurity:
    """The security of an active manager, which RPC and the web share."""

    def __init__(
        self,
        shell: Shell,
        queries: Queries,
        tokens: Delegation,
        listener_policy: ListenerPolicy,
        settings: AccessSettings,
        audit: AuditLog,
    ) -> None:
        self.demands_tokens = listener_policy.secret is not None
        self.audit = audit
        self.authorizer = Authorizer(shell, queries)
        self.tokens = tokens
        self.keys = KeyRoller(shell, self.tokens, audit, settings.key_life_ms)
        self.nodes = NodeCalls(queries, listener_policy)
        self._queries = queries
        self._access = RpcAccess(self.authorizer, audit)
        self._token_service = TokenService(queries, self.tokens, self.authorizer, audit)

    def make_server(self) -> RpcServer:
        """A server for clients or operators, which takes delegation tokens. It has no routes yet."""
        return RpcServer(Access(without_token=True, password_for=self.tokens.password), owner_of=self.tokens.owner_of)

    def for_clients(self, server: RpcServer) -> RpcServer:
        """Add the calls for tokens and logs to the clients' port, and protect it."""
        self._token_service.add_routes(server)
        server.route(calls.READ_LOGS, self._relay_logs)
        return self.protect(server)

    def protect(self, server: RpcServer) -> RpcServer:
        """Put the authorizer and the audit log in front of every route that the server has."""
        return self._access.protect(server)

    async def _relay_logs(self, request: pb.ReadLogsRequest, caller: Caller) -> pb.ReadLogsResponse:
        """Read logs from a node on a user's behalf, since a node cannot tell whose token is whose."""
        container = await self._queries.container(basics.read_container_id(request.container))
        return await self.nodes.call(container.node, calls.READ_LOGS, request)
