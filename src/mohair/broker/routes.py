"""The service's routes. The router and the OpenAPI description are both made from `ROUTES`."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from mohair.broker import api, status_page
from mohair.broker.core import checks, inputs, reports
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import Caller, Event, Overview, ReservationReport
from mohair.broker.feed import Feed
from mohair.broker.metrics import ServiceMetrics, exposition
from mohair.broker.shell import Shell
from mohair.net.http_middleware import Scope

# After a write, a stream pauses this long for each event in it, so that a busy one makes few large writes.
_BATCH_PAUSE_S = 0.001
_MAX_BATCH_PAUSE_S = 0.02

log = logging.getLogger(__name__)


class NotFoundError(BrokerError):
    """What a path or a filter names does not exist."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.ILLEGAL_ARGUMENT, message)


class ApiRequest(msgspec.Struct):
    """What a route's handler is given: the decoded `body`, and the `handle` and `id` from the path."""

    shell: Shell
    metrics: ServiceMetrics
    scope: Scope
    caller: Caller
    body: Any
    handle: str = ""
    id: str = ""

    @property
    def http(self) -> Request:
        return Request(self.scope)


class Route(msgspec.Struct, frozen=True):
    """One route of the service.

    `answer` returns a value for JSON, None for 204, or a response. Its docstring is the route's description.
    """

    method: str
    path: str
    answer: Callable[[ApiRequest], Awaitable[object]]
    takes: type | None = None
    gives: Any = None
    media_type: str = "application/json"
    query: tuple[str, ...] = ()
    for_admins: bool = False


async def register(call: ApiRequest) -> api.Welcome:
    """Register a client. The same id and address give the same handle."""
    registration = inputs.Register(call.caller, call.body.id, call.body.address, api.new_id(), leased=True)
    return api.Welcome(call.shell.step(registration), call.shell.settings.lease_ms)


async def unregister(call: ApiRequest) -> None:
    """Release all that the client has, and end its stream. An unknown handle is no error."""
    call.shell.step(inputs.Unregister(call.caller, call.handle))


async def heartbeat(call: ApiRequest) -> None:
    """Renew the client's lease, as every call with its handle does. An open stream does not."""
    call.shell.step(inputs.Renew(call.caller, call.handle))


async def reserve(call: ApiRequest) -> ReservationReport:
    """Reserve. The answer says that it is accepted; it is ALLOCATED already if the cache had the room."""
    body = call.body
    given = inputs.Reserve(call.caller, call.handle, body.id, body.user, body.queue, body.asks, body.gang)
    return call.shell.try_reserve(given) or await call.shell.reserve(given)


async def expand(call: ApiRequest) -> ReservationReport:
    """Add to an ALLOCATED reservation. The expansion is a reservation too, and ends when its parent does."""
    return call.shell.step(inputs.Expand(call.caller, call.handle, call.body.id, call.body.parent, call.body.ask))


async def look_up(call: ApiRequest) -> ReservationReport:
    """One of the client's live reservations. One that has ended is forgotten."""
    if not (report := call.shell.step(inputs.LookUp(call.caller, call.handle, call.id))):
        raise NotFoundError(f"there is no reservation {checks.shown(call.id)}; it may have ended")
    return report


async def release(call: ApiRequest) -> ReservationReport | None:
    """Release a reservation. If it has ended already, the answer is 204."""
    return call.shell.step(inputs.Release(call.caller, call.handle, call.id))


async def events(call: ApiRequest) -> Response:
    """The client's events, as server-sent events whose ids are their numbers.

    It resumes after `Last-Event-ID` or `after`, and otherwise starts at the oldest that is kept. The last
    message has the type `end` and a `reason`.
    """
    call.shell.step(inputs.Renew(call.caller, call.handle))
    feed, request = call.shell.feed(call.handle), call.http
    after = request.headers.get("last-event-id") or request.query_params.get("after") or str(feed.forgotten)
    if not re.fullmatch("[0-9]{1,18}", after) or int(after) > feed.last:
        raise checks.illegal(f"the last event seen is {checks.shown(after)}; use a number from 0 to {feed.last}")
    feed.after(int(after))  # Refuses now, while there can still be a status.
    stream = _stream(feed, int(after), call.metrics)
    return StreamingResponse(stream, media_type="text/event-stream", headers={"cache-control": "no-store"})


async def nodes(call: ApiRequest) -> list[str]:
    """The names of the running nodes."""
    return call.shell.step(inputs.ListNodes())


async def overview(call: ApiRequest) -> Overview:
    """The nodes, queues, clients and live reservations. Each filter keeps only the reservations that match it."""
    whole = call.shell.step(inputs.GetOverview())
    for name, value in call.http.query_params.items():
        if name not in reports.FILTERS:
            raise checks.illegal(f"{checks.shown(name)} is not a filter; use {', '.join(reports.FILTERS)}")
        if not (matching := reports.filtered(whole, name, value)):
            raise NotFoundError(f"there is no {name} {checks.shown(value)} now")
        whole = matching
    return whole


async def admin_release(call: ApiRequest) -> api.Released:
    """Release by queue, by id and by handle, in that order. A client whose handle is named is unregistered."""
    body = call.body
    named = body.queues, body.reservations, body.handles
    if not any(named):
        raise checks.illegal("name at least one queue, reservation or handle")
    log.info("%s releases queues %.300r, reservations %.300r and clients %.300r", call.caller.name, *named)
    return api.Released(call.shell.step(inputs.AdminRelease(*named, body.cache)))


async def empty_cache(call: ApiRequest) -> api.Emptied:
    """Give idle containers back to the cluster."""
    return api.Emptied(call.shell.step(inputs.EmptyCache(call.body.queues)))


async def metrics(call: ApiRequest) -> Response:
    """Metrics, for Prometheus."""
    return Response(exposition(call.shell, call.metrics), media_type="text/plain; version=0.0.4")


async def page(call: ApiRequest) -> Response:
    """The status page."""
    return await asyncio.to_thread(status_page.render, await overview(call), bool(call.http.query_params))


async def _stream(feed: Feed, sent: int, metrics: ServiceMetrics) -> AsyncIterator[bytes]:
    """Yield a feed's events after the number `sent`, as server-sent events, until it closes."""

    def has_more() -> bool:
        return feed.last > sent or feed.closed is not None

    metrics.streams += 1
    ended = False
    try:
        yield b": open\n\n"
        while not ended:
            if not await feed.until(None, has_more, api.KEEP_ALIVE_S):
                yield b": alive\n\n"
                continue
            reason, began = feed.closed, time.perf_counter()
            if batch := feed.after(sent):
                yield b"".join([b"id: %d\ndata: %b\n\n" % (each.number, msgspec.json.encode(each)) for each in batch])
                sent = batch[-1].number
                metrics.deliveries.add(time.perf_counter() - began)
            if reason is None:
                await asyncio.sleep(min(_BATCH_PAUSE_S * len(batch), _MAX_BATCH_PAUSE_S))
            else:
                ended = True
                yield b"event: end\ndata: %b\n\n" % msgspec.json.encode(api.Farewell(reason))
    except BrokerError:
        pass  # Its reader is too slow, and will be told so when it tries to resume.
    finally:
        metrics.streams -= 1
        if not ended:
            metrics.broken_streams += 1


_CLIENT = "/v1/clients/{handle}"

ROUTES = (
    Route("POST", f"{_CLIENT}/reservations", reserve, api.ReserveRequest, ReservationReport),
    Route("DELETE", f"{_CLIENT}/reservations/{{id}}", release, gives=ReservationReport),
    Route("GET", f"{_CLIENT}/reservations/{{id}}", look_up, gives=ReservationReport),
    Route("POST", f"{_CLIENT}/expansions", expand, api.ExpandRequest, ReservationReport),
    Route("POST", f"{_CLIENT}/heartbeat", heartbeat),
    Route("GET", f"{_CLIENT}/events", events, gives=Event, media_type="text/event-stream", query=("after",)),
    Route("POST", "/v1/clients", register, api.Registration, api.Welcome),
    Route("DELETE", _CLIENT, unregister),
    Route("GET", "/v1/nodes", nodes, gives=list[str]),
    Route("GET", "/v1/admin/overview", overview, gives=Overview, query=reports.FILTERS, for_admins=True),
    Route("POST", "/v1/admin/release", admin_release, api.ReleaseRequest, api.Released, for_admins=True),
    Route("POST", "/v1/admin/empty-cache", empty_cache, api.EmptyCacheRequest, api.Emptied, for_admins=True),
    Route("GET", "/metrics", metrics, gives=str, media_type="text/plain"),
    Route("GET", "/", page, gives=str, media_type="text/html", query=reports.FILTERS, for_admins=True),
)
