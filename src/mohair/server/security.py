"""Puts a term's tokens, ACLs and keys round the manager's ports."""

from msgspec.structs import replace

from mohair.config.access import AccessSettings
from mohair.manager.effects import LaunchMaster
from mohair.net.door import Door
from mohair.net.server import Caller, RpcServer
from mohair.server.audit import AuditLog
from mohair.server.delegation import Delegation
from mohair.server.guard import Guard
from mohair.server.keys import KeyKeeper
from mohair.server.lookup import Lookup
from mohair.server.node_calls import NodeCalls
from mohair.server.rights import Rights
from mohair.server.shell import Shell
from mohair.server.token_service import TokenService
from mohair.wire import calls, pb
from mohair.wire.convert import basics


class Security:
    """Nothing here works until `tokens` have been loaded."""

    def __init__(
        self, shell: Shell, lookup: Lookup, door: Door, settings: AccessSettings, audit: AuditLog, service: str
    ) -> None:
        self.demands_tokens = door.secret is not None
        self.audit = audit
        self.rights = Rights(shell, lookup)
        self.tokens = Delegation(shell, settings, service)
        self.keys = KeyKeeper(shell, self.tokens, audit, settings.key_life_ms)
        self.nodes = NodeCalls(shell.state, door)
        self._lookup = lookup
        self._guard = Guard(self.rights, audit)
        self._token_service = TokenService(shell, self.tokens, self.rights, audit)

    def for_clients(self, server: RpcServer) -> RpcServer:
        self._token_service.route(server)
        server.route(calls.READ_LOGS, self._relay_logs)
        return self.for_operators(server)

    def for_operators(self, server: RpcServer) -> RpcServer:
        self._token_service.admit_to(server)
        return self._guard.protect(server)

    def equip(self, order: LaunchMaster) -> LaunchMaster:
        if not self.demands_tokens:
            return order
        tokens = self.tokens.equip(order.container.id.application, order.launch.tokens)
        return replace(order, launch=replace(order.launch, tokens=tokens))

    async def _relay_logs(self, request: pb.ReadLogsRequest, caller: Caller) -> pb.ReadLogsResponse:
        """A node cannot tell whose token is whose, so users read through the manager."""
        container = await self._lookup.container(basics.read_container_id(request.container))
        return await self.nodes.call(container.node, calls.READ_LOGS, request)
