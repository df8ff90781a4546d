"""The commands `apps` and `kill`."""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from mohair.cli import options, suggestions
from mohair.cli.target import chosen_user, each_of, job_client, pass_client, reports_of
from mohair.cli.terminal import date_of, elapsed, note, print_json, print_table
from mohair.model.ids import ApplicationId
from mohair.model.jobs import APPLICATION_TYPE
from mohair.model.records import ApplicationReport, Phase

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient


@click.command()
@click.option("--mine", is_flag=True, help="Only your own.")
@click.option("--user", metavar="USER", help="Only this user's.")
@click.option("--queue", metavar="QUEUE", shell_complete=suggestions.queues, help="Only in this queue, or under it.")
@click.option(
    "--state",
    "phases",
    multiple=True,
    type=click.Choice([phase.lower() for phase in Phase], case_sensitive=False),
    callback=lambda ctx, param, words: tuple(Phase(word.upper()) for word in words),
    help="Only in this state. Repeatable.",
)
@click.option("--name", metavar="NAME", help="Only with this name, in which * is any text.")
@click.option("--since", "since_ms", type=options.MOMENT, help="Only those submitted since, such as 2h or 2027-01-31.")
@click.option("--limit", type=options.between(1, 1_000_000), help="Only the newest so many.")
@options.conf
@options.as_json
@pass_client
async def apps(cluster: AsyncClusterClient, mine: bool, as_json: bool, **filters: Any) -> None:
    """List applications, oldest first.

    `mohair why` explains those that are WAITING.

    \b
    Examples:  mohair apps --mine --state waiting --state running
               mohair apps --name 'sweep-*' --since 2d --limit 20 --json
    """
    filters["user"] = chosen_user(cluster, mine, filters["user"])
    filters = {name: value for name, value in filters.items() if value not in (None, ())}
    reports = await cluster.applications(**filters, explain=as_json)
    if as_json:
        print_json(reports)
    elif not reports:
        note(
            "no application matches" if filters else "there are no applications yet; `mohair run -- COMMAND` starts one"
        )
    else:
        rows = [
            (r.id, r.phase, r.user, r.queue, date_of(r.submitted_ms), elapsed(r.submitted_ms, r.finished_ms), r.name)
            for r in reports
        ]
        print_table([("ID", "STATE", "USER", "QUEUE", "SUBMITTED", "TIME", "NAME"), *rows])


@click.command()
@options.unfinished_ids
@click.option("--now", is_flag=True, help="Give your job's instances no grace.")
@options.conf
@options.as_json
@pass_client
async def kill(
    cluster: AsyncClusterClient, applications: tuple[ApplicationId | int, ...], now: bool, as_json: bool
) -> None:
    """Kill applications.

    ID is the whole id, or only its last number. If one is unknown, none is killed.

    \b
    Examples:  mohair kill application_1700000000000_0002
               mohair kill 2 3
    """

    async def kill_one(report: ApplicationReport) -> ApplicationReport:
        if report.type == APPLICATION_TYPE and not report.state.ended:
            with closing(job_client(cluster, report.id)) as job:
                await job.kill("", now)
        else:
            await cluster.kill(report.id)
        return report

    reports = await reports_of(cluster, applications)
    async for report in each_of(kill_one, reports):
        note(f"{report.id} had already ended: {report.phase}" if report.state.ended else f"killed {report.id}")
    if as_json:
        print_json(await reports_of(cluster, [report.id for report in reports]))
