"""The list of applications, with its tabs, filters and search."""

from collections.abc import AsyncIterator, Iterable, Iterator

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from mohair.model.filters import ENDED_STATES, ApplicationFilter, Explanation
from mohair.model.queue_names import ROOT, full_path, parent_path, short_name
from mohair.model.records import ApplicationDetail, ApplicationState, FinalStatus
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.ui.paging import Pager
from mohair.web.ui.rendering import link, page
from mohair.web.ui.rows import OUTCOMES, rows_of

_PAGE_LENGTH = 50
_MAX_QUEUES = 500
_MAX_DEPTH = 16
_EVERY_STATE, _EVERY_STATUS = frozenset(ApplicationState), frozenset(FinalStatus)
# The states and the final statuses that each tab shows.
_TABS = {
    "": (_EVERY_STATE, _EVERY_STATUS),
    "unfinished": (_EVERY_STATE - ENDED_STATES, _EVERY_STATUS),
    **{name: (ENDED_STATES, frozenset({status})) for status, name in OUTCOMES.items()},
}


async def _applications(context: RequestContext, request: Request) -> Response:
    given, tab = query.application_filter(request), request.query_params.get("show", "")
    tab, narrowed = tab if tab in _TABS else "", given != ApplicationFilter()
    kinds, counts = await context.queries.counts(), {}
    for name, (states, statuses) in _TABS.items():
        counts[name] = sum(
            count for kind, count in kinds.items() if kind.state in states and kind.final_status in statuses
        )
    known = dict.fromkeys([*context.queries.queue_paths, *await context.queries.past_queues()])
    states = (given.states or _EVERY_STATE) & _TABS[tab][0]
    statuses = (given.final_statuses or _EVERY_STATUS) & _TABS[tab][1]
    wanted = replace(given, states=states, final_statuses=statuses) if tab else given
    wanted = replace(wanted, queues=given.queues | _beneath(given.queues, known))

    async def batches(limit: int) -> AsyncIterator[list[ApplicationDetail]]:
        if states and statuses:  # Or the tab and the filter have nothing in common.
            cut = replace(wanted, limit=min(limit, given.limit or limit))
            async for batch in context.queries.applications(cut, Explanation.PHASE):
                yield batch

    listed = await Pager.of(request, _PAGE_LENGTH).read(batches, None if narrowed else counts[tab])
    details = [await _explained(context, each) for each in listed.items]
    paths: dict[str, None] = {}
    for path in (path for name in known for path in _paths_up(name) if path != ROOT):
        if len(paths) == _MAX_QUEUES:
            break
        paths[path] = None
    return page(
        request,
        "applications.html",
        listed=listed,
        rows=await rows_of(context, details),
        tab=tab,
        counts=counts,
        queues=sorted({*paths, *given.queues}, key=lambda path: path.split(".")),
        narrowed=narrowed,
        chips=list(_chips(request)),
    )


async def _explained(context: RequestContext, listed: ApplicationDetail) -> ApplicationDetail:
    """Say why an application waits. That is not done for those of earlier pages, or those that are only counted."""
    return listed if listed.report.state.ended else await context.queries.application(listed.report.id)


def _paths_up(name: str) -> Iterator[str]:
    """The path of a queue, and those of the queues above it."""
    path = full_path(name)
    for _ in range(_MAX_DEPTH):
        yield path
        if not (path := parent_path(path)):
            return


def _beneath(wanted: frozenset[str], names: Iterable[str]) -> set[str]:
    """The queues that are wanted or are under one that is. Hadoop's filter finds only unfinished applications there."""
    paths = set(map(full_path, wanted))
    return {name for name in names if paths and any(up in paths or short_name(up) in wanted for up in _paths_up(name))}


def _chips(request: Request) -> Iterator[tuple[str, str]]:
    """Yield each filter that has no control of its own, with the address that lacks it."""
    for name in query.FILTER_PARAMETERS:
        values = list(dict.fromkeys(filter(str.strip, request.query_params.getlist(name))))
        if name not in query.SETS_OF_VALUES:
            values = list(filter(str.strip, [request.query_params.get(name, "")]))
        if name != "q" and (name != "queue" or len(values) > 1):
            for value in values:
                yield f"{name}: {value}", link(request, page=None, **{name: [each for each in values if each != value]})


ROUTES: Routes = [("GET", "/cluster/apps", _applications)]
