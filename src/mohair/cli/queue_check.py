"""The command `queues check`: what Hadoop would make of a file, with no cluster."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click
from msgspec import Struct

from mohair.cli import USAGE_ERROR, options, queue_sizes
from mohair.cli.terminal import branches, escaped, note, print_json, print_table, print_text, warn
from mohair.config.properties import Properties
from mohair.config.queue_files import QueueFile, read_any_file, read_configuration
from mohair.config.queues import read_scheduler
from mohair.config.yarn_site import read_cluster
from mohair.model.errors import InputError
from mohair.model.queues import QueueSpec
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from mohair.model.units import count_of, format_mib

_Row = Mapping[str, object]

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


class _Findings(Struct, frozen=True, kw_only=True):
    """What a file comes to: `fields` for JSON, and for people `tables`, each after its words.

    `remarks` are warnings of Hadoop's own ways and of what a reply lacks, which are no fault of the file.
    """

    fields: dict[str, object]
    tables: list[tuple[str, list[Sequence[object]]]]
    warnings: list[str]
    remarks: list[str] = []
    notes: list[str] | None = None


@click.command(short_help="Say whether Hadoop would load each FILE, and what each queue gets.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=options.PATH)
@queue_sizes.sizes
@click.option("--conf", type=options.PATH, metavar="DIR", help="Take the other settings from here.")
@options.pairs("--set", "given", help="A setting of yarn-site.xml.")
@click.option("--strict", is_flag=True, help="Exit 1 if there is a warning.")
@options.as_json
def check(
    files: tuple[Path, ...],
    sizes: queue_sizes.Sizes,
    conf: Path | None,
    given: dict[str, str],
    strict: bool,
    as_json: bool,
) -> None:
    """Say whether Hadoop would load each queue or site file, and what each queue gets.

    \b
    Examples:  mohair queues check capacity-scheduler.xml --nodes 20 --node-memory 64GiB
               mohair queues check --strict clusters/*/capacity-scheduler.xml
    """
    results: list[dict[str, object]] = []
    for file in files:
        if len(files) > 1 and not as_json:
            print_text(("\n" if results else "") + escaped(f"{file}:"))
        try:
            findings = _examine(file, sizes, conf, given)
        except InputError as error:
            results.append({"loads": False, "error": str(error)})
            note(str(error))
        else:
            results.append(_report(findings, file if len(files) > 1 else None, strict, as_json))
    if as_json:
        named = [{"file": str(file)} | result for file, result in zip(files, results, strict=True)]
        print_json(named if len(files) > 1 else results[0])
    refused, warned = (sum(bool(result.get(key)) for result in results) for key in ("error", "warnings"))
    if len(files) > 1:
        note(f"of {len(files)} files, {refused} refused and {warned} with warnings")
    if refused or (strict and warned):
        sys.exit(USAGE_ERROR if refused else 1)


def _report(findings: _Findings, name: Path | None, strict: bool, as_json: bool) -> dict[str, object]:
    """Print the findings, and return them for JSON. Each warning begins with `name`, if there is one."""
    warnings = list(dict.fromkeys(findings.warnings + ([] if strict else findings.remarks)))
    notes = (findings.remarks if strict else []) + (findings.notes or [])
    warn(each if not name or each.startswith(str(name)) else f"{name}: {each}" for each in warnings)
    if not as_json:
        for each in notes:
            note(f"note: {each}")
        for index, (words, table) in enumerate(findings.tables):
            if index:
                print_text(f"\n{escaped(words)}")
            else:
                note(words)
            if table:
                print_table(table)
    return {"loads": True, **findings.fields, "warnings": warnings} | (
        {} if findings.notes is None else {"notes": notes}
    )


def _examine(path: Path, sizes: queue_sizes.Sizes, conf: Path | None, given: dict[str, str]) -> _Findings:
    if isinstance(file := read_any_file(path), Properties):
        file.update(given, "--set")
        return _of_site(file)
    return _of_queues(file, read_configuration(conf, given, "--set")[0], sizes.totals(queue_sizes.said(file)))


def _of_queues(file: QueueFile, cluster: Properties, totals: dict[str, Resource]) -> _Findings:
    from mohair.config.queue_doubts import doubts
    from mohair.config.queues.figures import figures
    from mohair.config.queues.quirks import quirks, static_quirks

    properties, total = file.over(cluster), totals[""]
    settings = read_scheduler(properties, file.tree)
    for key in () if file.reply else file.settings:
        if key not in properties.consulted and not key.startswith("yarn.scheduler.capacity."):
            properties.warn(key, "is not a setting of the scheduler; check its spelling, or move it to yarn-site.xml")
    rows, by_label = figures(settings, total), _label_figures(settings, totals)
    if queues := settings.queues:
        tables = [(f"the file loads. On a cluster of {total}:", _table(queues.root, rows))]
        for label, own in by_label.items():
            tables.append((f"On {totals.get(label, total)} labelled {label}:", _table(queues.root, own)))
    else:
        tables = [(f"the file loads. It is FIFO, with one queue and containers of up to {settings.maximum}", [])]
    lacks = list(file.warnings) if file.reply else []
    warnings = [each for each in properties.warnings if each not in lacks]
    return _Findings(
        fields={"queues": rows, "by_label": by_label},
        tables=tables,
        warnings=warnings + doubts(settings, properties, file.tree, totals),
        remarks=lacks + quirks(settings, total),
        notes=static_quirks(settings),
    )


def _label_figures(settings: SchedulerSettings, totals: dict[str, Resource]) -> dict[str, dict[str, _Row]]:
    """The figures of the queues that may use each label."""
    from mohair.config.queue_partitions import partitions

    return {
        label: {
            path: {
                "guaranteed_mb": own.guarantee.memory_mib,
                "maximum_mb": own.maximum.memory_mib,
                "guaranteed_vcores": own.guarantee.vcores,
                "maximum_vcores": own.maximum.vcores,
            }
            for path, own in by_path.items()
        }
        for label, by_path in partitions(settings, totals).items()
        if label
    }


def _table(root: QueueSpec, rows: Mapping[str, _Row]) -> list[Sequence[object]]:
    columns = [key for key in _COLUMNS if any(key in row for row in rows.values())]
    table: list[Sequence[object]] = [["QUEUE", "GUARANTEE", "MAXIMUM", *(_COLUMNS[key] for key in columns), ""]]
    for queue, drawn in branches(root):
        row = rows.get(queue.path, {})
        amounts = [_amount(row, "guaranteed"), _amount(row, "maximum")] if row else ["no access", ""]
        table.append([drawn, *amounts, *(_cell(row, key) for key in columns), "stopped" if queue.stopped else ""])
    return table


def _of_site(properties: Properties) -> _Findings:
    from mohair.config.yarn_site_figures import site_figures

    found, warnings = site_figures(properties), list(properties.warnings)
    try:
        read = read_cluster(properties, 1)
        warnings += (*read.warnings, *read.for_other_queues)
    except InputError as error:
        if str(error) not in warnings:
            warnings.append(f"`mohair up` would refuse this file: {error}")
    table: list[Sequence[object]] = list(_flat(found, ""))
    words = "this is a site file, with no queues. Hadoop reads it as:"
    return _Findings(fields=dict(found), tables=[(words, table)], warnings=warnings)


def _amount(row: _Row, end: str) -> str:
    memory, vcores = _cell(row, f"{end}_mb"), row[f"{end}_vcores"]
    assert isinstance(vcores, int)
    return memory if vcores in _NO_LIMIT else f"{memory}, {count_of(vcores, 'vcore')}"


def _cell(row: _Row, key: str) -> str:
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
