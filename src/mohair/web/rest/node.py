"""/ws/v1/node: one node, as it sees itself."""

import asyncio
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response

from mohair.logs.sources import LocalLogs
from mohair.manager.links import log_url
from mohair.manager.queries import in_batches
from mohair.model.errors import ApplicationNotFoundError, ContainerNotFoundError
from mohair.model.ids import ApplicationId
from mohair.model.records import ContainerState, ContainerStatus
from mohair.node.agent import Agent
from mohair.web import query
from mohair.web.context import NodeRequestContext, NodeRoutes
from mohair.web.rest import records
from mohair.web.rest.documents import Document, document, listing, reply

_NODE = "/ws/v1/node"
# The states of an application on Hadoop's node. A Mohair node lists an application only while it is RUNNING.
_STATES = ("NEW", "INITING", "RUNNING", "FINISHING_CONTAINERS_WAIT", "APPLICATION_RESOURCES_CLEANINGUP", "FINISHED")


async def _info(context: NodeRequestContext, request: Request) -> Response:
    agent = context.agent_for(request)
    settings = agent.settings
    types = (f"{name} (unit={unit})" if unit else name for name, unit in context.resource_units().items())
    fields = document(
        healthReport=agent.health.report,
        totalVmemAllocatedContainersMB=int(settings.capacity.memory_mib * settings.vmem_pmem_ratio),
        totalPmemAllocatedContainersMB=settings.capacity.memory_mib,
        totalVCoresAllocatedContainers=settings.capacity.vcores,
        vmemCheckEnabled=settings.virtual_memory_ratio is not None,
        pmemCheckEnabled=settings.check_memory,
        lastNodeUpdateTime=agent.health.checked_ms,
        resourceTypes=", ".join(types),
        nodeHealthy=agent.health.is_good,
        **records.versions("nodeManager"),
        id=str(agent.id),
        nodeHostName=agent.id.host,
        nmStartupTime=agent.started_ms,
    )
    return reply(request, "nodeInfo", fields)


async def _applications(context: NodeRequestContext, request: Request) -> Response:
    agent, user = context.agent_for(request), request.query_params.get("user")
    asked = request.query_params.get("state") or "RUNNING"
    state = query.one_of(_STATES, asked, "state", query.IllegalArgumentError)
    wanted = [each for each, owner in agent.applications.items() if state == "RUNNING" and user in (None, "", owner)]
    return reply(request, "apps", document(app=[_application(agent, each) for each in wanted]))


async def _one_application(context: NodeRequestContext, request: Request) -> Response:
    agent, app_id = context.agent_for(request), query.application_id(request)
    if app_id not in agent.applications:
        raise ApplicationNotFoundError(f"app with id {app_id} not found")
    return reply(request, "app", _application(agent, app_id))


async def _containers(context: NodeRequestContext, request: Request) -> Response:
    agent, after = context.agent_for(request), query.container_after(request)
    running = [each for key, each in sorted(agent.running.items()) if not after or key > after][: query.limit(request)]

    async def batches() -> AsyncIterator[list[Document]]:
        async for batch in in_batches(running):
            yield await asyncio.gather(*(_container(request, agent, each.status, each.user) for each in batch))

    return await listing(request, "container", batches(), dict)


async def _one_container(context: NodeRequestContext, request: Request) -> Response:
    agent, container = context.agent_for(request), query.container_id(request)
    if container.application not in agent.applications:
        raise ContainerNotFoundError(f"container with id, {container}, not found")
    status, user = agent.status(container), agent.applications[container.application]
    return reply(request, "container", await _container(request, agent, status, user))


def _application(agent: Agent, app_id: ApplicationId) -> Document:
    containers = [str(each) for each in agent.running if each.application == app_id]
    return document(id=str(app_id), state="RUNNING", user=agent.applications[app_id], containerids=containers)


async def _container(request: Request, agent: Agent, status: ContainerStatus, user: str) -> Document:
    return document(
        id=str(status.id),
        state="DONE" if status.state is ContainerState.COMPLETE else "RUNNING",
        exitCode=status.exit_status,
        diagnostics=status.diagnostics,
        user=user,
        totalMemoryNeededMB=status.size.memory_mib,
        totalVCoresNeeded=status.size.vcores,
        executionType=status.execution_type,
        containerLogsLink=log_url(f"{agent.id.host}:{agent.settings.http_port}", status.id, user, request.url.scheme),
        nodeId=str(agent.id),
        containerLogFiles=list(await LocalLogs(status.id, agent.id, False, agent.workspace.logs).files()),
    )


ROUTES: NodeRoutes = [
    ("GET", _NODE, _info),
    ("GET", f"{_NODE}/info", _info),
    ("GET", f"{_NODE}/apps", _applications),
    ("GET", f"{_NODE}/apps/{{application}}", _one_application),
    ("GET", f"{_NODE}/containers", _containers),
    ("GET", f"{_NODE}/containers/{{container}}", _one_container),
]
