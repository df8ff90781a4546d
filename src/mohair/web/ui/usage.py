"""What each user and queue held and used in a period."""

from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from mohair.model.usage import Grouping, UsageRow, is_partly_measured
from mohair.web.context import RequestContext, Routes
from mohair.web.rest.usage import wanted_usage
from mohair.web.ui.paging import Page, Pager
from mohair.web.ui.rendering import page

_PAGE_LENGTH = 50
_COLUMNS = {"memory_gib_hours": "Memory, GiB hours", "vcore_hours": "Vcore hours", "gpu_hours": "GPU hours"}


class Table(Struct, frozen=True):
    """The rows of one grouping. `columns` has the heading and the largest figure of each field that any has."""

    by: Grouping
    listed: Page[UsageRow]
    columns: dict[str, tuple[str, float]]


async def _usage(context: RequestContext, request: Request) -> Response:
    assert context.principal
    wanted, tables = wanted_usage(request), []
    for by in (wanted.by,) if request.query_params.get("by") else (Grouping.USER, Grouping.QUEUE):
        usage = await context.queries.usage(replace(wanted, by=by), context.principal)
        largest = {name: max((getattr(row, name) or 0 for row in usage.rows), default=0) for name in _COLUMNS}
        columns = {name: (_COLUMNS[name], hours) for name, hours in largest.items() if hours}
        tables.append(Table(by, Pager.of(request, _PAGE_LENGTH, f"{by}s").cut(usage.rows), columns))
    return page(request, "usage.html", usage=usage, tables=tables, is_partly_measured=is_partly_measured)


ROUTES: Routes = [("GET", "/cluster/usage", _usage)]
