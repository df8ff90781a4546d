"""Lists applications. A manager applies as much of the filter as it can, and the rest is applied here."""

from collections.abc import Iterator

from msgspec.structs import replace

from mohair.model.capabilities import Capability
from mohair.model.filters import ApplicationFilter
from mohair.model.queue_names import full_path, resolve
from mohair.model.records import ApplicationReport, QueueReport
from mohair.net.session import Session
from mohair.wire import calls
from mohair.wire.convert import reports, requests


async def listed(session: Session, wanted: ApplicationFilter) -> list[ApplicationReport]:
    """Return the applications that the filter admits, oldest first. A limit keeps the newest."""
    # Hadoop would cut the list before it is matched here, and keep any of it.
    may_cut = wanted.limit is not None and await session.can(Capability.FILTERS)
    request = requests.application_filter(wanted if may_cut else replace(wanted, limit=None))
    response = await session.manager.call(calls.APPLICATIONS, request)
    rest = replace(wanted, queues=frozenset())  # Only the manager knows which queues are above an application's.
    given = (reports.read_application(each, is_listed=True) for each in response.applications)
    found = sorted(filter(rest.matches, given), key=lambda each: each.id)
    return found if wanted.limit is None else found[max(len(found) - wanted.limit, 0) :]


def queue_names(root: QueueReport, name: str) -> frozenset[str]:
    """Return the names that the applications of a queue, and of those under it, may have for their queue.

    The history outlasts a queue, so the name need not be in the tree.
    """
    by_path = {queue.path: queue for queue in _tree(root)}
    return frozenset(
        [name, full_path(name), *(q.path for path in resolve(name, by_path) for q in _tree(by_path[path]))]
    )


def _tree(queue: QueueReport) -> Iterator[QueueReport]:
    yield queue
    for child in queue.children:
        yield from _tree(child)
