"""/ws/v1/cluster/usage, which is Mohair's own: what `mohair usage` prints."""

from starlette.requests import Request
from starlette.responses import Response

from mohair.model.errors import InputError
from mohair.model.usage import Grouping, UsageQuery, fields_of, usage_query
from mohair.system.common import now_ms
from mohair.system.moments import parse_moment
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.rest.documents import document, reply


def wanted_usage(request: Request) -> UsageQuery:
    """Read the parameters `by`, `since` and `until`."""
    by = query.one_of(Grouping, request.query_params.get("by") or Grouping.USER, "grouping")
    return usage_query(by, _moment(request, "since"), _moment(request, "until"), now_ms())


def _moment(request: Request, name: str) -> int | None:
    try:
        return parse_moment(text) if (text := request.query_params.get(name)) else None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


async def _usage(context: RequestContext, request: Request) -> Response:
    assert context.principal
    usage = await context.queries.usage(wanted_usage(request), context.principal)
    rows = [fields_of(row, usage.by) for row in usage.rows]
    period = document(since_ms=usage.since_ms, until_ms=usage.until_ms, remembered_since_ms=usage.remembered_since_ms)
    return reply(request, "usage", {"by": usage.by, **period, "row": rows})


ROUTES: Routes = [("GET", "/ws/v1/cluster/usage", _usage)]
