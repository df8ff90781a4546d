"""Asks for usage. From a manager that keeps no totals, such as Hadoop's, it is worked out from the applications."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import cast

from msgspec.structs import replace

from mohair.client.arguments import checked
from mohair.client.listing import listed
from mohair.model.capabilities import Capability
from mohair.model.errors import ApplicationNotFoundError
from mohair.model.filters import FOREVER_MS, ApplicationFilter, ListRequest
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport
from mohair.model.resources import Resource
from mohair.model.usage import Grouping, Totals, Usage, UsageQuery, counted_name, overlap_ms, usage_query
from mohair.net.session import Session
from mohair.system.common import now_ms
from mohair.wire import calls, job_calls

_SECONDS = "memory_mib_seconds"


@checked
def _usage(by: Grouping, since_ms: int | None, until_ms: int | None) -> UsageQuery:
    return usage_query(by, since_ms, until_ms, now_ms())


async def usage(
    session: Session,
    report_of: Callable[[ApplicationId], Awaitable[ApplicationReport]],
    by: str,
    since_ms: int | None,
    until_ms: int | None,
) -> Usage:
    wanted = _usage(cast(Grouping, by), since_ms, until_ms)
    if await session.can(Capability.USAGE):
        reply = await session.manager.call(calls.USAGE, job_calls.message(wanted))
        return job_calls.read_body(reply.body, Usage)
    reports = await listed(session, ListRequest(ApplicationFilter()))
    for at, report in enumerate(reports):  # One at a time, or Hadoop would mix these up as it does in its list.
        is_in_period = overlap_ms(wanted, report.submitted_ms, (report.finished_ms or FOREVER_MS - 1) + 1)
        if is_in_period and _SECONDS in report.unknown and "used" not in report.unknown:
            with suppress(ApplicationNotFoundError):
                reports[at] = await report_of(report.id)
    return from_reports(reports, wanted, now_ms())


def from_reports(reports: Sequence[ApplicationReport], wanted: UsageQuery, at_ms: int) -> Usage:
    """Sum applications' resource-seconds, each spread evenly from its launch to its end.

    A row has no hours if those of any of its applications are hidden from the caller.
    """
    sums: dict[str, Totals] = defaultdict(Totals)
    hidden = set()
    for report in reports:
        end_ms = max(report.finished_ms or at_ms, report.submitted_ms + 1)
        if not overlap_ms(wanted, report.submitted_ms, end_ms):
            continue
        key = counted_name(report.name) if wanted.by is Grouping.NAME else getattr(report, wanted.by)
        sums[key].add_job(wanted, report.submitted_ms, report.launched_ms, end_ms, report.final_status)
        start_ms = min(max(report.launched_ms, report.submitted_ms), end_ms - 1)
        seconds = Resource(report.memory_mib_seconds, report.vcore_seconds, report.named_seconds)
        if _SECONDS in report.unknown:
            hidden.add(key)
        else:
            sums[key].add_held(seconds, 1000 * overlap_ms(wanted, start_ms, end_ms) / (end_ms - start_ms))
    rows = [
        replace(row, memory_gib_hours=None, vcore_hours=None, gpu_hours=None) if row.key in hidden else row
        for row in (totals.row(key) for key, totals in sums.items())
    ]
    rows.sort(key=lambda row: (-(row.gpu_hours or 0), -(row.memory_gib_hours or 0), row.key))
    return wanted.answer(rows, at_ms, min((report.submitted_ms for report in reports), default=at_ms))
