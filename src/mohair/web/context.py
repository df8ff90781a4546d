"""What a route may see of the cluster."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mohair.logs.sources import ContainerLogs, LogsElsewhere, LogsHere
from mohair.manager.core.state import State
from mohair.manager.queries import Queries
from mohair.manager.security.authorization import Principal
from mohair.manager.security.context import ManagerSecurity
from mohair.manager.shell import Shell
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ContainerId, NodeId
from mohair.model.queues import MEMORY, VCORES
from mohair.model.records import NO_NODE, ApplicationDetail, ContainerReport, ContainerState
from mohair.net.timing import CallTimes
from mohair.node.agent import Agent


class QueueSettings(Protocol):
    @property
    def capacity_settings(self) -> dict[str, str]: ...

    async def vet(self, capacity_settings: dict[str, str]) -> None: ...


class NodeRequestContext(Protocol):
    """What the routes of a node need, which a node in a process of its own has too."""

    def agent_for(self, request: Request) -> Agent: ...

    def resource_units(self) -> dict[str, str]: ...

    async def logs_of(self, container: ContainerId) -> ContainerLogs: ...


class RequestContext(Struct, frozen=True):
    """`agents` are the nodes in this process, which keep their logs in one place. `person` is who is asking."""

    shell: Shell
    queries: Queries
    agents: dict[NodeId, Agent]
    security: ManagerSecurity
    queues: QueueSettings
    call_times: CallTimes
    is_elected: bool
    principal: Principal | None = None

    @property
    def state(self) -> State:
        return self.shell.state

    def shown(self, detail: ApplicationDetail) -> ApplicationDetail:
        assert self.principal
        return self.principal.shown(detail)

    async def applications(self, wanted: ApplicationFilter) -> AsyncIterator[list[ApplicationDetail]]:
        async for batch in self.queries.applications(wanted):
            yield list(map(self.shown, batch))

    def agent_for(self, request: Request) -> Agent:
        """The node whose port was called. The manager's port stands for the first."""
        port, agents = request.scope["server"][1], list(self.agents.values())
        if not agents:
            raise HTTPException(404, "This is a manager's port; /ws/v1/cluster/nodes lists the nodes and their ports")
        return next((agent for agent in agents if agent.settings.http_port == port), agents[0])

    def resource_units(self) -> dict[str, str]:
        return {MEMORY: "Mi", VCORES: "", **self.state.scheduler.policy.settings.resource_types}

    async def logs_of(self, container: ContainerId) -> ContainerLogs:
        return self.logs_by(await self.queries.container(container))

    def logs_by(self, report: ContainerReport) -> ContainerLogs:
        """A node that this machine had in an earlier run left its logs with those of the present ones."""
        node, running = report.node, report.state is not ContainerState.COMPLETE
        ours = next(iter(self.agents.values()), None)
        if ours and (
            node in self.agents or (node not in self.state.nodes and node.host in (ours.id.host, NO_NODE.host))
        ):
            return LogsHere(report.id, node, running, ours.workspace.logs)
        return LogsElsewhere(report.id, node, running, self.security.nodes)


Handler = Callable[[RequestContext, Request], Awaitable[Response]]

# A method, a path, and what answers them.
Routes = list[tuple[str, str, Handler]]
NodeRoutes = list[tuple[str, str, Callable[[NodeRequestContext, Request], Awaitable[Response]]]]
