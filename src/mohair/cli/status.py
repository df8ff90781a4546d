"""The command `status`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from mohair.cli import figures, options
from mohair.cli.target import full_id, pass_client
from mohair.cli.terminal import date_of, elapsed, escaped, json_fields, note, print_json, print_table, print_text
from mohair.model.advice import advice
from mohair.model.ids import ApplicationId
from mohair.model.records import ContainerReport
from mohair.model.requests import ExecutionType
from mohair.model.resources import NOTHING
from mohair.model.utilization import Measured, Utilization, total_of
from mohair.system.common import now_ms

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

_SHOWN = 50
_IN_JSON = 10_000
_MEASURED = ("MEMORY", "PEAK", "CPU", "GPUS BUSY", "GPU PEAK")


@click.command()
@options.application_id
@click.option("--all", "shows_all", is_flag=True, help="List every instance and container, however many.")
@options.conf
@options.as_json
@pass_client
async def status(cluster: AsyncClusterClient, application: ApplicationId | int, shows_all: bool, as_json: bool) -> None:
    """Show one application, with its command, instances and containers, and what they use.

    ID is the whole id, or only its last number. Of many instances it gives a summary, and lists the failures first.

    \b
    Example:  mohair status application_1700000000000_0002
    """
    from mohair.cli.job_status import read_job

    report = await cluster.application(await full_id(cluster, application))
    attempts = await cluster.attempts(report.id)
    most = sys.maxsize if shows_all else _IN_JSON if as_json else _SHOWN
    job = await read_job(cluster, report, most)
    containers = [each for attempt in attempts for each in await cluster.containers(attempt.id)]
    roles = list(job.summary.roles.values())
    measured = report.measured or total_of(role.measured for role in roles)  # On Hadoop, only a job's master knows.
    advised = advice(report, job.summary.roles, containers, now_ms())
    if as_json:
        details = {"attempts": attempts, "containers": list(map(_container_fields, containers)), "advice": advised}
        print_json(json_fields(report) | _measured_fields(measured) | details | job.fields())
        return
    has_other_status = report.state.ended and report.state.name != report.final_status.name
    # An application's `used` is what its queue is charged, and its utilization is that of all its containers.
    held = sum((each.size for each in containers if _is_opportunistic(each) and not each.finished_ms), report.used)
    summary = {
        "Application": report.id,
        "Name": report.name,
        **job.command_lines(is_whole=shows_all),
        "State": f"{report.state}, {report.final_status}" if has_other_status else report.state,
        "Exit code": job.exit_code,
        "Progress": None if report.state.ended else f"{report.progress:.0%}",
        "User": report.user,
        "Queue": report.queue,
        "Submitted": date_of(report.submitted_ms),
        "Time": elapsed(report.submitted_ms, report.finished_ms),
        "Size": roles[0].size if len(roles) == 1 and roles[0].size != NOTHING else None,
        "Using": report.utilization and figures.use_of(report.utilization, held),
        "Used": measured and figures.totals_of(measured),
        "Attempts": len(attempts),
        "Tracking URL": None if report.tracking_url in ("", "N/A") else report.tracking_url,
        "Results": job.results.describe(report.id) if job.results else None,
    }
    print_table((name, value) for name, value in summary.items() if value not in (None, ""))
    if report.diagnostics:
        print_text(f"\n{escaped(report.diagnostics)}")
    if advised:
        print_text(escaped("\n".join(["", *advised])))
    job.print_tables()
    if containers:
        rows = list(map(_container_row, containers[-most:]))
        headings = ("CONTAINER", "NODE", "SIZE", *_MEASURED, "STATE", "EXIT", "TIME")
        click.echo()
        print_table(figures.without_unknown_columns([headings, *rows], _MEASURED))
        if len(containers) > len(rows):
            note(f"these are the last {len(rows)} of {len(containers)} containers; --all has the rest")


def _container_row(container: ContainerReport) -> tuple[object, ...]:
    now, measured = container.utilization or Utilization(), container.measured or Measured()
    return (
        *(container.id, container.node, container.size),
        *(figures.memory(now.memory_mib), figures.memory(measured.peak_memory_mib), figures.duration(measured.cpu_ms)),
        *(figures.gpu_share(measured), figures.memory(measured.peak_gpu_memory_mib)),
        f"{container.state}, opportunistic" if _is_opportunistic(container) else container.state,
        container.exit_status if container.finished_ms else "-",
        elapsed(container.created_ms, container.finished_ms),
    )


def _is_opportunistic(container: ContainerReport) -> bool:
    return container.execution_type is ExecutionType.OPPORTUNISTIC


def _container_fields(container: ContainerReport) -> dict[str, object]:
    return json_fields(container) | _measured_fields(container.measured)


def _measured_fields(measured: Measured | None) -> dict[str, object]:
    measured = measured or Measured()
    return {
        "peak_memory_mib": measured.peak_memory_mib,
        "cpu_seconds": None if measured.cpu_ms is None else measured.cpu_ms / 1000,
        "gpu_seconds": None if measured.gpu_ms is None else measured.gpu_ms / 1000,
        "peak_gpu_memory_mib": measured.peak_gpu_memory_mib,
    }
