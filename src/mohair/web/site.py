"""What a route may see of the cluster."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mohair.manager.state import State
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ContainerId, NodeId
from mohair.model.queues import MEMORY, VCORES
from mohair.model.records import NO_NODE, ContainerReport, ContainerState, Story
from mohair.net.timing import CallTimes
from mohair.node.agent import Agent
from mohair.server.lookup import Lookup
from mohair.server.rights import Person
from mohair.server.security import Security
from mohair.server.shell import Shell
from mohair.web.logs import ContainerLogs, LogsElsewhere, LogsHere


class QueueSettings(Protocol):
    @property
    def capacity_settings(self) -> dict[str, str]: ...

    async def vet(self, capacity_settings: dict[str, str]) -> None: ...


class NodeSite(Protocol):
    """What the routes of a node need, which a node in a process of its own has too."""

    def agent_for(self, request: Request) -> Agent: ...

    def resource_units(self) -> dict[str, str]: ...

    async def logs_of(self, container: ContainerId) -> ContainerLogs: ...


class Site(Struct, frozen=True):
    """`agents` are the nodes in this process, which keep their logs in one place. `person` is who is asking."""

    shell: Shell
    lookup: Lookup
    agents: dict[NodeId, Agent]
    security: Security
    queues: QueueSettings
    call_times: CallTimes
    is_elected: bool
    person: Person | None = None

    @property
    def state(self) -> State:
        return self.shell.state

    def shown(self, story: Story) -> Story:
        assert self.person
        return self.person.shown(story)

    async def applications(self, wanted: ApplicationFilter) -> AsyncIterator[list[Story]]:
        async for batch in self.lookup.applications(wanted):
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
        return self.logs_by(await self.lookup.container(container))

    def logs_by(self, report: ContainerReport) -> ContainerLogs:
        """A node that this machine had in an earlier run left its logs with those of the present ones."""
        node, running = report.node, report.state is not ContainerState.COMPLETE
        ours = next(iter(self.agents.values()), None)
        if ours and (
            node in self.agents or (node not in self.state.nodes and node.host in (ours.id.host, NO_NODE.host))
        ):
            return LogsHere(report.id, node, running, ours.workspace.logs)
        return LogsElsewhere(report.id, node, running, self.security.nodes)


Handler = Callable[[Site, Request], Awaitable[Response]]

# A method, a path, and what answers them.
Routes = list[tuple[str, str, Handler]]
NodeRoutes = list[tuple[str, str, Callable[[NodeSite, Request], Awaitable[Response]]]]
