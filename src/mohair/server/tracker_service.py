"""The manager's port for nodes."""

from collections.abc import Callable

from msgspec.structs import replace

from mohair.manager import events, nodes
from mohair.net.server import Caller, RpcServer
from mohair.server.links import Links
from mohair.server.master_service import signed
from mohair.server.shell import Shell
from mohair.system.common import now_ms
from mohair.wire import calls, own_calls, pb
from mohair.wire.convert import basics, tracking
from mohair.wire.handshake import Access


class TrackerService:
    """Whoever joins is handed the keys, so this relies on the port's rule: the cluster's user, or its secret."""

    def __init__(self, shell: Shell, client_settings: Callable[[], dict[str, str]], links: Links) -> None:
        self._shell = shell
        self._client_settings = client_settings
        self._links = links
        self.server = RpcServer(Access(without_token=True))
        self.server.route(calls.JOIN, self._join)
        self.server.route(calls.HEARTBEAT, self._heartbeat)
        self.server.route(calls.AWAIT_ORDERS, self._await_orders)
        self.server.route(calls.LEAVE, self._leave)
        self.server.route(own_calls.CLIENT_SETTINGS, self._describe)

    def _describe(self, request: pb.ClientSettingsRequest, caller: Caller) -> pb.ClientSettingsResponse:
        settings = [pb.StringStringMapProto(key=key, value=value) for key, value in self._client_settings().items()]
        return pb.ClientSettingsResponse(settings=settings, web_url=self._links.root)

    def _join(self, request: pb.RegisterNodeManagerRequestProto, caller: Caller) -> pb.RegisterNodeManagerResponseProto:
        orders = self._shell.step(events.NodeJoined(tracking.read_hello(request)))
        return tracking.welcome(orders, self._shell.signer.node_keys, self._shell.state.settings.node_expiry_ms)

    def _heartbeat(self, request: pb.NodeHeartbeatRequestProto, caller: Caller) -> pb.NodeHeartbeatResponseProto:
        orders = self._shell.step(events.NodeHeartbeat(tracking.read_beat(request)))
        if orders.resized:  # A node takes a new size only from a token.
            orders = replace(orders, resized=tuple(signed(self._shell, each, now_ms()) for each in orders.resized))
        return tracking.orders(orders)

    async def _await_orders(self, request: pb.AwaitRequest, caller: Caller) -> pb.AwaitResponse:
        node = basics.read_node_id(request.node)
        return await self._shell.await_news(node, lambda: nodes.has_orders(self._shell.state, node), request.wait_ms)

    def _leave(
        self, request: pb.UnRegisterNodeManagerRequestProto, caller: Caller
    ) -> pb.UnRegisterNodeManagerResponseProto:
        self._shell.step(events.NodeLeft(basics.read_node_id(request.node_id)))
        return pb.UnRegisterNodeManagerResponseProto()
