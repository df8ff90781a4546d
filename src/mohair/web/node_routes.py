"""The web port of a node in a process of its own.

A node cannot tell whose token is whose, so on a secured cluster it serves nothing, and sends those who want
logs to the manager.
"""

from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from mohair.logs.sources import ContainerLogs, LocalLogs
from mohair.model.errors import AccessDeniedError
from mohair.model.ids import ContainerId
from mohair.model.queues import MEMORY, VCORES
from mohair.net.http_middleware import AsgiApp
from mohair.node.agent import Agent
from mohair.web import query
from mohair.web.rest import logs, node
from mohair.web.routes import assemble


class _NodeOnlyContext(Struct, frozen=True):
    agent: Agent
    secured: bool
    manager_web: Callable[[], str]

    def agent_for(self, request: Request) -> Agent:
        return self.agent

    def resource_units(self) -> dict[str, str]:
        return {MEMORY: "Mi", VCORES: ""} | {name: "" for name, _ in self.agent.settings.capacity.named}

    async def logs_of(self, container: ContainerId) -> ContainerLogs:
        return LocalLogs(container, self.agent.id, container in self.agent.running, self.agent.workspace.logs)


async def _to_manager(context: _NodeOnlyContext, request: Request) -> Response:
    """Redirect to the manager's page. Hadoop's manager has none for logs, so there the list of files stands in."""
    if manager := context.manager_web():
        return RedirectResponse(f"{manager}{quote(request.scope['path'])}?{request.url.query}".removesuffix("?"))
    if context.secured:
        return await _refuse(context, request)
    named = "container" in request.path_params
    return RedirectResponse("/ws/v1/node" + (f"/containers/{query.container_id(request)}/logs" if named else ""))


async def _refuse(context: _NodeOnlyContext, request: Request) -> Response:
    raise AccessDeniedError("On a cluster with a secret, only the manager's web port answers")


def application(agent: Agent, secured: bool, manager_web: Callable[[], str]) -> AsgiApp:
    context = _NodeOnlyContext(agent, secured, manager_web)
    pages = ("/", "/node", "/node/containerlogs/{container}", "/node/containerlogs/{container}/{rest:path}")
    table = [
        *((method, path, _refuse if secured else handler) for method, path, handler in node.ROUTES),
        *((method, path, _to_manager if secured else handler) for method, path, handler in logs.ROUTES),
        *(("GET", path, _to_manager) for path in pages),
    ]
    return assemble([(method, path, partial(handler, context)) for method, path, handler in table])
