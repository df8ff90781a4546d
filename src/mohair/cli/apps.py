"""The commands `apps`, `status`, `kill` and `why`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click
from msgspec import structs

from mohair.cli import options, suggestions
from mohair.cli.target import full_id, pass_client
from mohair.cli.terminal import date_of, escaped, note, print_json, print_table, print_text
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport, FinalStatus
from mohair.model.units import count_of, format_ms
from mohair.system.common import now_ms

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

_CONTAINERS_SHOWN = 50


def _state(report: ApplicationReport) -> str:
    """The state to list: the final status once there is one, since YARN calls even a failed job FINISHED."""
    if _is_waiting(report):
        return "WAITING"
    return report.state if report.final_status is FinalStatus.UNDEFINED else report.final_status


def _is_waiting(report: ApplicationReport) -> bool:
    """Whether no worker has a container yet. YARN calls such a job RUNNING once its master is."""
    masters = 0 if report.unmanaged else 1
    return not report.state.ended and report.container_count <= masters and report.diagnostics.startswith("Waiting for")


def _elapsed(began_ms: int, ended_ms: int) -> str:
    return format_ms(max((ended_ms or now_ms()) - began_ms, 0))


@click.command()
@options.conf
@options.as_json
@pass_client
async def apps(cluster: AsyncClusterClient, as_json: bool) -> None:
    """List applications, oldest first.

    `mohair why` explains one that is WAITING.

    \b
    Example:  mohair apps --json
    """
    reports = await cluster.applications()
    if as_json:
        print_json(reports)
    elif not reports:
        note("there are no applications yet; `mohair run -- COMMAND` starts one")
    else:
        rows = [
            (r.id, _state(r), r.user, r.queue, date_of(r.submitted_ms), _elapsed(r.submitted_ms, r.finished_ms), r.name)
            for r in reports
        ]
        print_table([("ID", "STATE", "USER", "QUEUE", "SUBMITTED", "TIME", "NAME"), *rows])


@click.command()
@options.application_id
@options.conf
@options.as_json
@pass_client
async def status(cluster: AsyncClusterClient, application: ApplicationId | int, as_json: bool) -> None:
    """Show one application and its containers.

    ID is the whole id, or only its last number.

    \b
    Example:  mohair status application_1700000000000_0002
    """
    report = await cluster.application(await full_id(cluster, application))
    attempts = await cluster.attempts(report.id)
    containers = [each for attempt in attempts for each in await cluster.containers(attempt.id)]
    if as_json:
        print_json(structs.asdict(report) | {"attempts": attempts, "containers": containers})
        return
    has_other_status = report.state.ended and report.state.name != report.final_status.name
    summary = {
        "Application": report.id,
        "Name": report.name,
        "State": f"{report.state}, {report.final_status}" if has_other_status else report.state,
        "Progress": None if report.state.ended else f"{report.progress:.0%}",
        "User": report.user,
        "Queue": report.queue,
        "Submitted": date_of(report.submitted_ms),
        "Time": _elapsed(report.submitted_ms, report.finished_ms),
        "Attempts": len(attempts),
        "Tracking URL": None if report.tracking_url in ("", "N/A") else report.tracking_url,
    }
    print_table((name, value) for name, value in summary.items() if value is not None)
    if report.diagnostics:
        print_text(f"\n{escaped(report.diagnostics)}")
    if containers:
        rows = []
        for c in containers[-_CONTAINERS_SHOWN:]:
            exit_status = c.exit_status if c.finished_ms else "-"
            rows.append((c.id, c.node, c.size, c.state, exit_status, _elapsed(c.created_ms, c.finished_ms)))
        click.echo()
        print_table([("CONTAINER", "NODE", "SIZE", "STATE", "EXIT", "TIME"), *rows])
        if len(containers) > len(rows):
            note(f"these are the last {len(rows)} of {len(containers)} containers; --json has them all")


@click.command()
@click.argument(
    "applications",
    metavar="ID...",
    nargs=-1,
    required=True,
    type=options.APPLICATION,
    shell_complete=suggestions.unfinished,
)
@options.conf
@options.as_json
@pass_client
async def kill(cluster: AsyncClusterClient, applications: tuple[ApplicationId | int, ...], as_json: bool) -> None:
    """Kill applications.

    ID is the whole id, or only its last number. If one is unknown, none is killed.

    \b
    Examples:  mohair kill application_1700000000000_0002
               mohair kill 2 3
    """
    reports = [await cluster.application(await full_id(cluster, each)) for each in applications]
    for report in reports:
        await cluster.kill(report.id)
        note(f"{report.id} had already ended: {_state(report)}" if report.state.ended else f"killed {report.id}")
    if as_json:
        print_json([await cluster.application(report.id) for report in reports])


@click.command()
@options.application_id
@options.conf
@options.as_json
@pass_client
async def why(cluster: AsyncClusterClient, application: ApplicationId | int, as_json: bool) -> None:
    """Say what an application is waiting for, and what would start it.

    ID is the whole id, or only its last number.

    \b
    Example:  mohair why application_1700000000000_0002
    """
    report = await cluster.application(await full_id(cluster, application))
    if report.diagnostics == "N/A":  # That is all that a caller sees who may not view it. This call says so.
        await cluster.attempts(report.id)
    reason = await cluster.why(report.id)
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
