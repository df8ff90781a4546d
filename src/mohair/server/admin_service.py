"""The manager's port for operators."""

from collections.abc import Awaitable, Callable

from mohair.net.server import Caller, RpcServer
from mohair.wire import calls, pb
from mohair.wire.handshake import Access


class AdminService:
    """`refresh` is given the settings that came with the call, or nothing if the files are to be read again."""

    def __init__(self, refresh: Callable[[bytes], Awaitable[None]]) -> None:
        self._refresh = refresh
        self.server = RpcServer(Access(without_token=True))
        self.server.route(calls.REFRESH_QUEUES, self._refresh_queues)

    async def _refresh_queues(
        self, request: pb.RefreshQueuesRequestProto, caller: Caller
    ) -> pb.RefreshQueuesResponseProto:
        await self._refresh(request.recipe)
        return pb.RefreshQueuesResponseProto()
