"""Answers the call behind `mohair usage`."""

from msgspec import Struct

from mohair.manager.queries import Queries
from mohair.manager.security.authorization import Authorizer
from mohair.model.usage import UsageQuery
from mohair.net.server import Caller, RpcServer
from mohair.wire import calls, job_calls, pb


class UsageService(Struct, frozen=True):
    queries: Queries
    authorizer: Authorizer

    def add_routes(self, server: RpcServer) -> None:
        server.route(calls.USAGE, self._usage)

    async def _usage(self, request: pb.JobMessage, caller: Caller) -> pb.JobMessage:
        wanted = job_calls.read_body(request.body, UsageQuery)
        return job_calls.message(await self.queries.usage(wanted, await self.authorizer.principal(caller.user)))
