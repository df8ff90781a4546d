"""Puts a term's tokens, ACLs and keys round the manager's ports."""

from msgspec.structs import replace

from mohair.config.access import AccessSettings
from mohair.manager.core.effects import LaunchMaster
from mohair.manager.node_calls import NodeCalls
from mohair.manager.queries import Queries
from mohair.manager.rpc.token_service import TokenService
from mohair.manager.security.audit import AuditLog
from mohair.manager.security.authorization import Authorizer
from mohair.manager.security.delegation import Delegation
from mohair.manager.security.keys import KeyKeeper
from mohair.manager.security.rpc_rules import Guard
from mohair.manager.shell import Shell
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.server import Caller, RpcServer
from mohair.wire import calls, pb
from mohair.wire.convert import basics


class ManagerSecurity:
    """Nothing here works until `tokens` have been loaded."""

    def __init__(
        self,
        shell: Shell,
        queries: Queries,
        listener_policy: ListenerPolicy,
        settings: AccessSettings,
        audit: AuditLog,
        service: str,
    ) -> None:
        self.demands_tokens = listener_policy.secret is not None
        self.audit = audit
        self.authorizer = Authorizer(shell, queries)
        self.tokens = Delegation(shell, settings, service)
        self.keys = KeyKeeper(shell, self.tokens, audit, settings.key_life_ms)
        self.nodes = NodeCalls(shell.state, listener_policy)
        self._queries = queries
        self._guard = Guard(self.authorizer, audit)
        self._token_service = TokenService(shell, self.tokens, self.authorizer, audit)

    def for_clients(self, server: RpcServer) -> RpcServer:
        self._token_service.route(server)
        server.route(calls.READ_LOGS, self._relay_logs)
        return self.for_operators(server)

    def for_operators(self, server: RpcServer) -> RpcServer:
        self._token_service.admit_to(server)
        return self._guard.protect(server)

    def add_tokens(self, order: LaunchMaster) -> LaunchMaster:
        if not self.demands_tokens:
            return order
        tokens = self.tokens.add_tokens(order.container.id.application, order.launch.tokens)
        return replace(order, launch=replace(order.launch, tokens=tokens))

    async def _relay_logs(self, request: pb.ReadLogsRequest, caller: Caller) -> pb.ReadLogsResponse:
        """A node cannot tell whose token is whose, so users read through the manager."""
        container = await self._queries.container(basics.read_container_id(request.container))
        return await self.nodes.call(container.node, calls.READ_LOGS, request)
