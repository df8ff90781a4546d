"""The command `queues check`: what Hadoop would make of a file, with no cluster."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from mohair.cli import options
from mohair.cli.terminal import branches, note, print_json, print_table, warn
from mohair.config.properties import Properties
from mohair.config.queue_files import QueueFile, read_any_file, read_configuration
from mohair.config.queues import read_scheduler
from mohair.config.yarn_site import read_cluster
from mohair.model.errors import InputError
from mohair.model.resources import Resource
from mohair.model.units import count_of, format_mib

_NO_LIMIT = ((1 << 31) - 1, (1 << 63) - 1)
_COLUMNS = {
    "max_applications": "APPLICATIONS",
    "am_limit_mb": "MASTERS",
    "user_limit_factor": "USER FACTOR",
    "weight": "WEIGHT",
    "steady_share_mb": "STEADY SHARE",
    "max_running_apps": "RUNNING",
    "policy": "POLICY",
}


@click.command(short_help="Say whether Hadoop would load FILE, and what each queue gets.")
@click.argument("file", type=options.PATH)
@click.option("--nodes", type=options.between(1, 1_000_000), default=100, show_default=True, help="The cluster's size.")
@click.option("--node-memory", type=options.SIZE, default="100GiB", show_default=True, help="Each node's memory.")
@click.option("--node-vcores", type=options.between(1, 2000), default=32, show_default=True, help="Each node's vcores.")
@click.option("--conf", type=options.PATH, metavar="DIR", help="Take the other settings from here.")
@options.pairs("--set", "given", help="A setting of yarn-site.xml.")
@options.as_json
def check(
    file: Path, nodes: int, node_memory: int, node_vcores: int, conf: Path | None, given: dict[str, str], as_json: bool
) -> None:
    """Say whether Hadoop would load a queue or site file, and what each queue gets.

    \b
    Example:  mohair queues check capacity-scheduler.xml --nodes 20 --node-memory 64GiB
    """
    total = Resource(nodes * node_memory, nodes * node_vcores)
    try:
        found = read_any_file(file)
        if isinstance(found, Properties):
            found.update(given, "--set")
            _report_site(found, as_json)
        else:
            _report_queues(found, read_configuration(conf, given, "--set")[0], total, as_json)
    except InputError as error:
        if as_json:
            print_json({"loads": False, "error": str(error)})
        raise


def _report_queues(file: QueueFile, cluster: Properties, total: Resource, as_json: bool) -> None:
    from mohair.config.queues.figures import figures
    from mohair.config.queues.quirks import quirks, static_quirks

    properties = file.over(cluster)
    settings = read_scheduler(properties, file.tree)
    for key in () if file.reply else file.settings:
        if key not in properties.consulted and not key.startswith("yarn.scheduler.capacity."):
            properties.warn(key, "is not a setting of the scheduler; check its spelling, or move it to yarn-site.xml")
    rows, notes = figures(settings, total), static_quirks(settings)
    warnings = _warn_once([*properties.warnings, *quirks(settings, total)])
    if as_json:
        print_json({"loads": True, "queues": rows, "warnings": warnings, "notes": notes})
        return
    for each in notes:
        note(f"note: {each}")
    if not settings.queues:
        note(f"the file loads. It is FIFO, with one queue and containers of up to {settings.maximum}")
        return
    note(f"the file loads. On a cluster of {total}:")
    columns = [key for key in _COLUMNS if any(key in row for row in rows.values())]
    table = [["QUEUE", "GUARANTEE", "MAXIMUM", *(_COLUMNS[key] for key in columns), ""]]
    for queue, drawn in branches(settings.queues.root):
        row = rows[queue.path]
        amounts = [_amount(row, "guaranteed"), _amount(row, "maximum")]
        table.append([drawn, *amounts, *(_cell(row, key) for key in columns), "stopped" if queue.stopped else ""])
    print_table(table)


def _report_site(properties: Properties, as_json: bool) -> None:
    from mohair.config.yarn_site_figures import site_figures

    found, warnings = site_figures(properties), list(properties.warnings)
    try:
        read = read_cluster(properties, 1)
        warnings += (*read.warnings, *read.for_other_queues)
    except InputError as error:
        if str(error) not in warnings:
            warnings.append(f"`mohair up` would refuse this file: {error}")
    warnings = _warn_once(warnings)
    if as_json:
        print_json({"loads": True, **found, "warnings": warnings})
    else:
        note("this is a site file, with no queues. Hadoop reads it as:")
        print_table(_flat(found, ""))


def _warn_once(warnings: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(warnings))
    warn(distinct)
    return distinct


def _amount(row: Mapping[str, object], end: str) -> str:
    memory, vcores = _cell(row, f"{end}_mb"), row[f"{end}_vcores"]
    assert isinstance(vcores, int)
    return memory if vcores in _NO_LIMIT else f"{memory}, {count_of(vcores, 'vcore')}"


def _cell(row: Mapping[str, object], key: str) -> str:
    value = row.get(key, "")
    if value in _NO_LIMIT or (key, value) == ("user_limit_factor", -1):
        return "no limit"
    if isinstance(value, int) and key.endswith("_mb"):
        return format_mib(value)
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def _flat(values: Mapping[str, object], above: str) -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        name = f"{above} {key}".strip()
        if isinstance(value, bool):
            yield name, str(value).lower()
        elif not isinstance(value, dict):
            yield name, "unset" if value == -1 else value
        elif "error" in value:
            yield name, "cannot be read"
        else:
            yield from _flat(value, name)
