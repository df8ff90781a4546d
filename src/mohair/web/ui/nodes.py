"""The nodes, with those of their containers that the caller may view."""

from msgspec import Struct
from msgspec.structs import astuple
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import ContainerReport, NodeReport
from mohair.system.common import now_ms
from mohair.web.context import RequestContext, Routes
from mohair.web.ui import charts
from mohair.web.ui.paging import Pager
from mohair.web.ui.rendering import page
from mohair.web.ui.statuses import Service

_PAGE_LENGTH = 50
_CONTAINERS_ON_CARD = 16
_CONTAINERS_ON_PAGE = 200
_CONTAINERS_SEARCHED = 1000


class Gpu(Struct, frozen=True):
    """A device. If it `is_held`, it has a `holder` and its application's `name` only for those who may view that."""

    device: str
    is_held: bool = False
    holder: ContainerId | None = None
    name: str = ""


class Card(Struct, frozen=True):
    """What is shown of one node. Each of its `containers` comes with its application's name."""

    report: NodeReport
    measures: list[charts.Measure]
    containers: list[tuple[ContainerReport, str]]
    gpus: list[Gpu]

    @classmethod
    async def of(cls, context: RequestContext, node: NodeId, max_containers: int) -> "Card":
        report, containers, gpus = context.queries.node(node), [], {}
        for each in context.queries.containers_on(node, max_containers if context.is_admin else _CONTAINERS_SEARCHED):
            if (name := await _name_if_viewable(context, each.id)) is not None:
                containers.append((each, name))
        if agent := context.agents.get(node):  # Only a node in this process says who has which.
            gpus = {device: Gpu(str(device)) for device in agent.settings.gpus or ()}
            for device, holder in [(device, each.id) for each in agent.running.values() for device in each.devices]:
                name = await _name_if_viewable(context, holder)
                gpus[device] = Gpu(str(device), True, None if name is None else holder, name or "")
        return cls(report, charts.measures(report.capacity), containers[:max_containers], list(gpus.values()))


async def _name_if_viewable(context: RequestContext, container: ContainerId) -> str | None:
    if not context.queries.in_memory(container.application):
        return None
    report = await context.report(container.application)
    return report.name if context.may_view(report) else None


async def _nodes(context: RequestContext, request: Request) -> Response:
    listed = Pager.of(request, _PAGE_LENGTH).cut(sorted(context.queries.node_ids(), key=astuple))
    cards = [await Card.of(context, each, _CONTAINERS_ON_CARD) for each in listed.items]
    return page(request, "nodes.html", service=Service.of(context.queries), listed=listed, cards=cards)


async def _node(context: RequestContext, request: Request) -> Response:
    if not context.queries.has_node(node := NodeId.parse(request.path_params["node"])):
        raise HTTPException(404, f"There is no node {node} here. It may have come back on another port.")
    card = await Card.of(context, node, _CONTAINERS_ON_PAGE)
    use = charts.UseAgainstSize(context.queries.node_series(node), now_ms(), card.report.capacity)
    return page(request, "node.html", card=card, use=use)


ROUTES: Routes = [("GET", "/cluster/nodes", _nodes), ("GET", "/cluster/nodes/{node}", _node)]
