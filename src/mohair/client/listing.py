"""Lists applications. A Mohair manager applies the whole filter. Hadoop applies some, and the rest is applied here."""

from collections.abc import Iterator

from msgspec.structs import replace

from mohair.model.capabilities import Capability
from mohair.model.filters import ListPage, ListRequest
from mohair.model.queue_names import ROOT, names_beneath
from mohair.model.records import ApplicationReport
from mohair.net.session import Session
from mohair.wire import calls, job_calls, pb
from mohair.wire.convert import reports, requests


async def listed(session: Session, request: ListRequest) -> list[ApplicationReport]:
    """Return the applications that the filter admits, oldest first. A limit keeps the newest."""
    if await session.can(Capability.LISTING):
        return await _in_pages(session, request)
    wanted = request.wanted
    if request.queue is not None:
        tree = pb.GetQueueInfoRequestProto(queueName=ROOT, includeChildQueues=True, recursive=True)
        paths = list(_paths((await session.manager.call(calls.QUEUE, tree)).queueInfo))
        wanted = replace(wanted, queues=names_beneath(request.queue, paths))
    response = await session.manager.call(calls.APPLICATIONS, requests.application_filter(wanted))
    rest = replace(wanted, queues=frozenset())  # Only the manager knows which queues are above an application's.
    given = (reports.read_application(each, is_listed=True) for each in response.applications)
    found = sorted(filter(rest.matches, given), key=lambda each: each.id)
    return found if wanted.limit is None else found[max(len(found) - wanted.limit, 0) :]


async def _in_pages(session: Session, request: ListRequest) -> list[ApplicationReport]:
    found: list[ApplicationReport] = []
    while True:
        reply = await session.manager.call(job_calls.LIST.method, job_calls.message(request))
        found += (page := job_calls.read_body(reply.body, ListPage)).reports
        if not page.has_more:
            return found[::-1]
        limit = request.wanted.limit and request.wanted.limit - len(page.reports)
        request = replace(request, wanted=replace(request.wanted, after=found[-1].id, limit=limit))


def _paths(queue: pb.QueueInfoProto) -> Iterator[str]:
    yield queue.queuePath or queue.queueName
    for child in queue.childQueues:
        yield from _paths(child)
