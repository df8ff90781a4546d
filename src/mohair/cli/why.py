"""The command `why`."""

from __future__ import annotations

from collections import defaultdict
from contextlib import closing
from typing import TYPE_CHECKING

import click
from msgspec.structs import astuple

from mohair.cli import options, suggestions
from mohair.cli.target import full_id, job_client, pass_client
from mohair.cli.terminal import elapsed, escaped, note, print_json, print_table, print_text
from mohair.model.capabilities import Capability
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport, ApplicationState
from mohair.model.units import count_of

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

_HIDDEN = "N/A"  # The diagnostics of an application that the caller may not view.
_ASKED = 10  # How many of one cause are tried for its words.


@click.command()
@click.argument(
    "application", metavar="[ID]", required=False, type=options.APPLICATION, shell_complete=suggestions.applications
)
@options.conf
@options.as_json
@pass_client
async def why(cluster: AsyncClusterClient, application: ApplicationId | int | None, as_json: bool) -> None:
    """Say what an application is waiting for, and what would start it.

    ID is the whole id, or only its last number. With none, list by cause every application that waits, to start
    or for more containers.

    \b
    Examples:  mohair why application_1700000000000_0002
               mohair why
    """
    if application is None:
        await _list_by_cause(cluster, await _waiting(cluster, explain=as_json), as_json)
    else:
        await _explain(cluster, await cluster.application(await full_id(cluster, application)), as_json)


async def _waiting(cluster: AsyncClusterClient, explain: bool) -> list[ApplicationReport]:
    """List what the manager knows to be waiting, and the caller's jobs of which only their masters know that."""
    from mohair.client.cluster import session_of

    found = {report.id: report for report in await cluster.waiting(explain=explain)}
    if not await session_of(cluster).can(Capability.JOBS):
        for report in await cluster.applications([ApplicationState.RUNNING], user=cluster.user):
            if (
                not (report.id in found or report.has_workers)
                and (said := await _asked_of_master(cluster, report)).cause
            ):
                found[report.id] = said
    return sorted(found.values(), key=lambda report: astuple(report.id))


async def _asked_of_master(cluster: AsyncClusterClient, report: ApplicationReport) -> ApplicationReport:
    with closing(job_client(cluster, report.id)) as job:
        return await job.explained(report)


async def _explain(cluster: AsyncClusterClient, report: ApplicationReport, as_json: bool) -> None:
    if report.diagnostics == _HIDDEN:
        await cluster.attempts(report.id)  # This call says that the caller may not.
    if not (reason := await cluster.why(report.id)) and (said := await _asked_of_master(cluster, report)).cause:
        reason = said.diagnostics
    waiting = bool(reason) and not report.state.ended
    if report.state.ended:
        reason = f"It is not waiting: it has ended, {report.final_status}. {report.diagnostics}".strip()
    elif not waiting:
        held = count_of(report.container_count, "container")
        if report.container_count and not report.unmanaged:
            held += ", counting its master's"
        reason = f"It is not waiting for the cluster: it is {report.state} with {held}, and has asked for no more."
    if as_json:
        print_json({"id": report.id, "state": report.state, "waiting": waiting, "reason": reason})
    else:
        print_text(escaped(reason))


async def _list_by_cause(cluster: AsyncClusterClient, waiting: list[ApplicationReport], as_json: bool) -> None:
    """Print the applications under their causes, the commonest first, each with what is said of its oldest."""
    by_cause: defaultdict[str, list[ApplicationReport]] = defaultdict(list)
    for report in waiting:
        by_cause[report.cause].append(report)
    groups = sorted(by_cause.items(), key=lambda group: -len(group[1]))
    if as_json:
        print_json([{"cause": cause, "applications": reports} for cause, reports in groups])
        return
    if not groups:
        note("no application is waiting")
    for at, (cause, reports) in enumerate(groups):
        print_text(("\n" if at else "") + escaped(f"{cause}: {count_of(len(reports), 'application')}"))
        rows = [
            ("", r.id, r.user, r.queue, r.priority, held, elapsed(r.submitted_ms, 0), r.name)
            for r in reports
            for held in ["-" if "container_count" in r.unknown else r.container_count]
        ]
        print_table([("", "ID", "USER", "QUEUE", "PRIORITY", "CONTAINERS", "TIME", "NAME"), *rows])
        for report in [each for each in reports if each.diagnostics != _HIDDEN][:_ASKED]:
            if words := (report.diagnostics or (await cluster.application(report.id)).diagnostics).split():
                print_text(escaped(f"  {report.id}: {' '.join(words)}"))
                break
