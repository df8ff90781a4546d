"""The request context: what a route may see of the cluster, and do to it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import cached_property
from typing import Protocol, Self

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mohair.logs.sources import ContainerLogs, LocalLogs, RemoteLogs
from mohair.manager.actions import Actions
from mohair.manager.metrics import Metrics
from mohair.manager.queries import Queries
from mohair.manager.rank_index import RankIndex
from mohair.manager.refresh import Refresher
from mohair.manager.security.authorization import Permission, Principal
from mohair.manager.security.context import ManagerSecurity
from mohair.manager.web_backend import WebBackend
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.queues import MEMORY, VCORES
from mohair.model.records import NO_NODE, ApplicationDetail, ApplicationReport, ContainerReport, ContainerState
from mohair.model.resources import Resource
from mohair.net.timing import CallTimes
from mohair.node.agent import Agent
from mohair.scheduler.views import SchedulerView
from mohair.store.writer import Store
from mohair.web.sessions import Sessions


class NodeRequestContext(Protocol):
    """What the routes of a node need, which a node in a process of its own has too."""

    def agent_for(self, request: Request) -> Agent: ...

    def resource_units(self) -> dict[str, str]: ...

    async def logs_of(self, container: ContainerId) -> ContainerLogs: ...


class Indexes(Struct, frozen=True):
    """What the pages have learnt from an active manager's history, so that they need only read what is new."""

    ranks: RankIndex

    @staticmethod
    def of(store: Store, queries: Queries) -> "Indexes":
        return Indexes(RankIndex(store, queries))


class RequestContext(Struct, frozen=True, dict=True):
    """Made for one request. `agents` are the nodes in this process, and `principal` is who is asking."""

    queries: Queries
    actions: Actions
    metrics: Metrics
    security: ManagerSecurity
    refresher: Refresher
    call_times: CallTimes
    is_elected: bool
    agents: dict[NodeId, Agent]
    sessions: Sessions
    indexes: Indexes
    principal: Principal | None = None

    @classmethod
    def of(cls, backend: WebBackend, agents: Iterable[Agent], sessions: Sessions, indexes: Indexes) -> Self:
        shell, queries, by_id = backend.shell, backend.queries, {agent.id: agent for agent in agents}
        parts = backend.security, backend.refresher, backend.call_times, backend.is_elected
        return cls(queries, Actions(shell, queries), shell.metrics, *parts, by_id, sessions, indexes)

    @cached_property
    def scheduler(self) -> SchedulerView:
        return self.queries.scheduler()

    @cached_property
    def resource_documents(self) -> dict[Resource, dict[str, object]]:
        """Those made for this request, since a long list has the same few amounts over and over."""
        return {}

    @cached_property
    def _reports(self) -> dict[ApplicationId, ApplicationReport]:
        return {}

    async def report(self, app_id: ApplicationId) -> ApplicationReport:
        """An application's whole report, which is made once however often a page names it."""
        if app_id not in self._reports:
            self._reports[app_id] = (await self.queries.application(app_id)).report
        return self._reports[app_id]

    @property
    def is_admin(self) -> bool:
        return bool(self.principal and self.principal.is_admin)

    def may_view(self, report: ApplicationReport) -> bool:
        return bool(self.principal and self.principal.may(Permission.VIEW, report))

    def may_modify(self, report: ApplicationReport) -> bool:
        return bool(self.principal and self.principal.may(Permission.MODIFY, report))

    def shown(self, detail: ApplicationDetail) -> ApplicationDetail:
        """As much of an application as the caller may view."""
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
        return {MEMORY: "Mi", VCORES: "", **self.queries.scheduler_settings.resource_types}

    async def logs_of(self, container: ContainerId) -> ContainerLogs:
        return self.logs_by(await self.queries.container(container))

    def logs_by(self, report: ContainerReport) -> ContainerLogs:
        """Find a container's logs. The nodes in this process share a directory, with those of its earlier runs."""
        node, running = report.node, report.state is not ContainerState.COMPLETE
        if ours := next(iter(self.agents.values()), None):
            was_ours = node.host in (ours.id.host, NO_NODE.host) and not self.queries.is_present(node)
            if was_ours or node in self.agents:
                return LocalLogs(report.id, node, running, ours.workspace.logs)
        return RemoteLogs(report.id, node, running, self.security.nodes)


Handler = Callable[[RequestContext, Request], Awaitable[Response]]

# A method, a path, and what answers them.
Routes = list[tuple[str, str, Handler]]
NodeRoutes = list[tuple[str, str, Callable[[NodeRequestContext, Request], Awaitable[Response]]]]
