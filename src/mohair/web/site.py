"""What a route may see of the cluster."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from mohair.manager.state import State
from mohair.model.ids import NodeId
from mohair.net.timing import CallTimes
from mohair.node.agent import Agent
from mohair.node.logs import LogFiles
from mohair.server.lookup import Lookup
from mohair.server.shell import Shell


class QueueSettings(Protocol):
    @property
    def capacity_settings(self) -> dict[str, str]: ...

    async def vet(self, capacity_settings: dict[str, str]) -> None: ...


class Site(Struct, frozen=True):
    """`agents` are the nodes in this process, and `logs` has the files of them all."""

    shell: Shell
    lookup: Lookup
    agents: dict[NodeId, Agent]
    logs: LogFiles
    queues: QueueSettings
    call_times: CallTimes

    @property
    def state(self) -> State:
        return self.shell.state

    def agent_for(self, request: Request) -> Agent:
        """The node whose port was called. The manager's port stands for the first."""
        port, agents = request.scope["server"][1], list(self.agents.values())
        return next((agent for agent in agents if agent.settings.http_port == port), agents[0])


Handler = Callable[[Site, Request], Awaitable[Response]]

# A method, a path, and what answers them.
Routes = list[tuple[str, str, Handler]]
