"""An application as a list shows it to one user: its status, and why it waits or failed if they may know."""

import re
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from mohair.manager.queries import Queries
from mohair.model.errors import ApplicationNotFoundError, ContainerNotFoundError
from mohair.model.ids import ApplicationId
from mohair.model.pending import PendingReason
from mohair.model.records import ApplicationDetail, ApplicationReport, ApplicationState, FinalStatus
from mohair.web.context import RequestContext
from mohair.web.ui.statuses import in_plain_words

OUTCOMES = {FinalStatus.SUCCEEDED: "succeeded", FinalStatus.FAILED: "failed", FinalStatus.KILLED: "killed"}

_APPLICATION_ID = re.compile(r"(application_\d{1,18}_\d{1,9})", re.ASCII)
_MAX_MENTIONS = 16


class Mention(Struct, frozen=True):
    """An application that some text names by its id."""

    id: ApplicationId
    name: str
    may_view: bool


Pieces = list[str | Mention]


class Row(Struct, frozen=True):
    """An application in a list. `summary` is the first sentence of why it waits, and `details` are the rest."""

    report: ApplicationReport
    status: str
    may_view: bool
    summary: Pieces = []
    details: Pieces = []
    exit_code: int | None = None
    last_line: Pieces = []


async def rows_of(context: RequestContext, details: Iterable[ApplicationDetail]) -> list[Row]:
    return [await row_of(context, each) for each in details]


async def row_of(context: RequestContext, detail: ApplicationDetail) -> Row:
    report, queries, may_view = context.shown(detail).report, context.queries, context.may_view(detail.report)
    if report.state.ended:
        if (status := OUTCOMES.get(report.final_status, "finished")) != "failed" or not may_view:
            return Row(report, status, may_view)
        line = in_plain_words(report.diagnostics.strip().rpartition("\n")[2].rpartition("\r")[2][:300])
        code = await _exit_code(context, detail)
        return Row(report, status, may_view, exit_code=code, last_line=await named(context, line))
    status = "running" if report.state is ApplicationState.RUNNING else "starting"
    status = "waiting" if is_waiting(queries, report.id) else status
    is_held_up = status == "waiting" or report.cause not in ("", PendingReason.OWN_INSTANCES)
    reason = report.diagnostics if is_held_up or queries.wants_more(report.id) else ""
    if not may_view and status == "waiting":
        reason = f"Waiting: {report.cause}. " if report.cause else ""
        reason += f"Only {report.user} and admins may see the details."
    first, stop, rest = reason.partition(". ")
    return Row(report, status, may_view, await named(context, first + stop.strip()), await named(context, rest))


def is_waiting(queries: Queries, app_id: ApplicationId) -> bool:
    """Whether an application has no worker, and waits for the scheduler or, as a job may, for something else."""
    if queries.is_waiting(app_id):
        return True
    is_idle_job = queries.owner_of_job(app_id) and not queries.has_containers(app_id)
    return bool(is_idle_job and (report := queries.report(app_id)) and report.cause)


async def named(context: RequestContext, text: str, but: ApplicationId | None = None) -> Pieces:
    """Cut a text so that the applications which it names, `but` for one, can be shown by their names."""
    pieces: Pieces = list(_APPLICATION_ID.split(text, _MAX_MENTIONS))
    for at in range(1, len(pieces), 2):
        is_in_a_path = str(pieces[at - 1]).endswith("/")
        if (app_id := ApplicationId.parse(str(pieces[at]))) != but and not is_in_a_path:
            with suppress(ApplicationNotFoundError):
                pieces[at] = await mention(context, app_id)
    return list(filter(None, pieces))


async def mention(context: RequestContext, app_id: ApplicationId) -> Mention:
    report = await context.report(app_id)
    return Mention(app_id, report.name, context.may_view(report))


async def _exit_code(context: RequestContext, detail: ApplicationDetail) -> int | None:
    """A hosted job's exit code, or that of a master that failed by itself."""
    if (job := await context.queries.job_summary(detail.report.id)) and job.outcome:
        return job.outcome.exit_code
    if detail.attempts and (master := detail.attempts[-1].master_container):
        with suppress(ContainerNotFoundError):
            return code if (code := (await context.queries.container(master)).exit_status) > 0 else None
    return None
