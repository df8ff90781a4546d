"""The commands `apps`, `status`, `kill` and `why`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import structs

from mohair.cli import options, suggestions
from mohair.cli.target import full_id, with_client
from mohair.cli.terminal import inert, moment, note, print_json, print_table, print_text
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport, AttemptReport, ContainerReport, FinalStatus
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
def apps(conf: Path | None, as_json: bool) -> None:
    """List applications, oldest first.

    `mohair why` explains one that is WAITING.

    \b
    Example:  mohair apps --json
    """
    reports = with_client(conf, lambda cluster: cluster.applications())
    if as_json:
        print_json(reports)
    elif not reports:
        note("there are no applications yet; `mohair run -- COMMAND` starts one")
    else:
        rows = [
            (r.id, _state(r), r.user, r.queue, moment(r.submitted_ms), _elapsed(r.submitted_ms, r.finished_ms), r.name)
            for r in reports
        ]
        print_table([("ID", "STATE", "USER", "QUEUE", "SUBMITTED", "TIME", "NAME"), *rows])


@click.command()
@options.application_id
@options.conf
@options.as_json
def status(application: ApplicationId | int, conf: Path | None, as_json: bool) -> None:
    """Show one application and its containers.

    ID is the whole id, or only its last number.

    \b
    Example:  mohair status application_1700000000000_0002
    """

    async def fetch(
        cluster: AsyncClusterClient,
    ) -> tuple[ApplicationReport, list[AttemptReport], list[ContainerReport]]:
        report = await cluster.application(await full_id(cluster, application))
        attempts = await cluster.attempts(report.id)
        return report, attempts, [c for attempt in attempts for c in await cluster.containers(attempt.id)]

    report, attempts, containers = with_client(conf, fetch)
    if as_json:
        print_json(structs.asdict(report) | {"attempts": attempts, "containers": containers})
        return
    ended = report.state.ended and report.state.name != report.final_status.name
    print_table(
        [
            ("Application", report.id),
            ("Name", report.name),
            ("State", f"{report.state}, {report.final_status}" if ended else report.state),
            *([] if report.state.ended else [("Progress", f"{report.progress:.0%}")]),
            ("User", report.user),
            ("Queue", report.queue),
            ("Submitted", moment(report.submitted_ms)),
            ("Time", _elapsed(report.submitted_ms, report.finished_ms)),
            ("Attempts", len(attempts)),
            *([("Tracking URL", report.tracking_url)] if report.tracking_url not in ("", "N/A") else []),
        ]
    )
    if report.diagnostics:
        print_text(f"\n{inert(report.diagnostics)}")
    if containers:
        rows = [
            (
                c.id,
                c.node,
                c.size,
                c.state,
                c.exit_status if c.finished_ms else "-",
                _elapsed(c.created_ms, c.finished_ms),
            )
            for c in containers[-_CONTAINERS_SHOWN:]
        ]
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
    shell_complete=suggestions.unfinished_applications,
)
@options.conf
@options.as_json
def kill(applications: tuple[ApplicationId | int, ...], conf: Path | None, as_json: bool) -> None:
    """Kill applications.

    ID is the whole id, or only its last number. If one is unknown, none is killed.

    \b
    Examples:  mohair kill application_1700000000000_0002
               mohair kill 2 3
    """

    async def kill_them(cluster: AsyncClusterClient) -> list[ApplicationReport]:
        reports = [await cluster.application(await full_id(cluster, each)) for each in applications]
        for report in reports:
            await cluster.kill(report.id)
            note(f"{report.id} had already ended: {_state(report)}" if report.state.ended else f"killed {report.id}")
        return [await cluster.application(report.id) for report in reports]

    killed = with_client(conf, kill_them)
    if as_json:
        print_json(killed)


@click.command()
@options.application_id
@options.conf
@options.as_json
def why(application: ApplicationId | int, conf: Path | None, as_json: bool) -> None:
    """Say what an application is waiting for, and what would start it.

    ID is the whole id, or only its last number.

    \b
    Example:  mohair why application_1700000000000_0002
    """

    async def fetch(cluster: AsyncClusterClient) -> tuple[str, ApplicationReport]:
        report = await cluster.application(await full_id(cluster, application))
        if report.diagnostics == "N/A":  # That is all that a caller sees who may not view it. This call says so.
            await cluster.attempts(report.id)
        return await cluster.why(report.id), report

    reason, report = with_client(conf, fetch)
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
        print_text(inert(reason))
