"""`apps`, `status`, `logs`, `kill` and `nodes`."""

from __future__ import annotations

import codecs
import json
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import structs

from mohair.cli import options
from mohair.cli.target import with_client
from mohair.cli.terminal import inert, moment, note, print_json, print_table, print_text
from mohair.model.errors import LogsMissingError
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.records import ApplicationReport, AttemptReport, ContainerReport, FinalStatus, LogChunk
from mohair.model.resources import GPU
from mohair.model.units import format_mib, format_ms
from mohair.system.common import now_ms

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

_CONTAINERS_SHOWN = 50
# What Hadoop's node writes beside a container's own output. The script holds its whole environment.
_LAUNCH_RECORDS = ("directory.info", "launch_container.sh", "prelaunch.out")


def _state(report: ApplicationReport) -> str:
    """YARN calls a job FINISHED if its master said goodbye, even to say that it had failed."""
    return report.state if report.final_status is FinalStatus.UNDEFINED else report.final_status


def _took(began_ms: int, ended_ms: int) -> str:
    return format_ms(max((ended_ms or now_ms()) - began_ms, 0))


@click.command()
@options.conf
@options.as_json
def apps(conf: Path | None, as_json: bool) -> None:
    """List applications, oldest first."""
    reports = with_client(conf, lambda cluster: cluster.applications())
    if as_json:
        print_json(reports)
    elif not reports:
        note("there are no applications yet; `mohair run -- COMMAND` starts one")
    else:
        rows = [
            (r.id, _state(r), r.user, r.queue, moment(r.submitted_ms), _took(r.submitted_ms, r.finished_ms), r.name)
            for r in reports
        ]
        print_table([("ID", "STATE", "USER", "QUEUE", "SUBMITTED", "TIME", "NAME"), *rows])


@click.command()
@options.application_id
@options.conf
@options.as_json
def status(application: ApplicationId, conf: Path | None, as_json: bool) -> None:
    """Show one application and its containers."""

    async def fetch(
        cluster: AsyncClusterClient,
    ) -> tuple[ApplicationReport, list[AttemptReport], list[ContainerReport]]:
        report, attempts = await cluster.application(application), await cluster.attempts(application)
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
            ("Time", _took(report.submitted_ms, report.finished_ms)),
            ("Attempts", len(attempts)),
            *([("Tracking URL", report.tracking_url)] if report.tracking_url not in ("", "N/A") else []),
        ]
    )
    if report.diagnostics:
        print_text(f"\n{inert(report.diagnostics)}")
    if containers:
        rows = [
            (c.id, c.node, c.size, c.state, c.exit_status if c.finished_ms else "-", _took(c.created_ms, c.finished_ms))
            for c in containers[-_CONTAINERS_SHOWN:]
        ]
        click.echo()
        print_table([("CONTAINER", "NODE", "SIZE", "STATE", "EXIT", "TIME"), *rows])
        if len(containers) > len(rows):
            note(f"these are the last {len(rows)} of {len(containers)} containers; --json has them all")


class _TextLogs:
    """The bytes as they are, under a heading wherever the source changes, as tail(1) has it."""

    def __init__(self, headings: bool) -> None:
        self._headings = headings
        self._source: tuple[ContainerId, str] | None = None
        self._in_line = False

    def render(self, chunk: LogChunk) -> bytes:
        heading = ""
        if self._headings and self._source != (chunk.container, chunk.file):
            heading = "\n" * self._in_line + f"==> {chunk.container}/{inert(chunk.file)} <==\n"
        self._source, self._in_line = (chunk.container, chunk.file), not chunk.data.endswith(b"\n")
        return heading.encode(errors="backslashreplace") + chunk.data

    def ending(self) -> bytes:
        return b""


class _JsonLogs:
    """One array, with an element to a line, so that it can also be read as it comes."""

    def __init__(self) -> None:
        self._decoders: defaultdict[tuple[ContainerId, str], codecs.IncrementalDecoder] = defaultdict(
            lambda: codecs.getincrementaldecoder("utf-8")("replace")
        )

    def render(self, chunk: LogChunk) -> bytes:
        opening = "," if self._decoders else "["
        text = self._decoders[chunk.container, chunk.file].decode(chunk.data)
        element = {"container": str(chunk.container), "file": chunk.file, "offset": chunk.offset, "text": text}
        return f"{opening}{json.dumps(element)}\n".encode()

    def ending(self) -> bytes:
        return b"]\n" if self._decoders else b"[]\n"


@click.command()
@options.application_id
@click.option("-f", "--follow", is_flag=True, help="Go on until the application is over.")
@click.option("--only", metavar="FILE", help="Print only this file, such as stdout, with no headings.")
@options.conf
@options.as_json
def logs(application: ApplicationId, follow: bool, only: str | None, conf: Path | None, as_json: bool) -> None:
    """Print the output of an application's containers.

    \b
    Example:  mohair logs -f "$(mohair run --detach -- ./train.sh)"
    """
    form = _JsonLogs() if as_json else _TextLogs(headings=not only)

    async def show(cluster: AsyncClusterClient) -> bool:
        any_output = False
        async for chunk in cluster.logs(application, follow=follow):
            if chunk.file == only if only else chunk.file not in _LAUNCH_RECORDS:
                any_output = True
                click.echo(form.render(chunk), nl=False)
        return any_output

    try:
        if not with_client(conf, show):
            note(f"{application} has no {only or 'output'}: it has not written any yet, or its logs are no longer kept")
    except LogsMissingError:
        click.echo(form.ending(), nl=False)
        raise
    click.echo(form.ending(), nl=False)


@click.command()
@options.application_id
@options.conf
@options.as_json
def kill(application: ApplicationId, conf: Path | None, as_json: bool) -> None:
    """Kill an application."""

    async def kill_it(cluster: AsyncClusterClient) -> tuple[ApplicationReport, ApplicationReport]:
        before = await cluster.application(application)
        await cluster.kill(application)
        return before, await cluster.application(application)

    before, after = with_client(conf, kill_it)
    note(f"{application} had already ended: {_state(before)}" if before.state.ended else f"killed {application}")
    if as_json:
        print_json(after)


@click.command()
@options.conf
@options.as_json
def nodes(conf: Path | None, as_json: bool) -> None:
    """List nodes, and how much of each is in use."""
    reports = with_client(conf, lambda cluster: cluster.nodes())
    if as_json:
        print_json(reports)
        return
    rows = [
        (
            node.id,
            node.state,
            f"{format_mib(node.used.memory_mib)} of {format_mib(node.capacity.memory_mib)}",
            f"{node.used.vcores} of {node.capacity.vcores}",
            f"{node.used.get(GPU)} of {node.capacity.get(GPU)}",
            node.container_count,
            node.label,
            node.version,
            node.isolation,
            " ".join(node.health.split()),
        )
        for node in reports
    ]
    table = [
        ("NODE", "STATE", "MEMORY", "VCORES", "GPUS", "CONTAINERS", "LABEL", "VERSION", "ISOLATION", "HEALTH"),
        *rows,
    ]
    filled = [at for at in range(len(table[0])) if not rows or any(row[at] != "" for row in rows)]
    print_table([[row[at] for at in filled] for row in table])
