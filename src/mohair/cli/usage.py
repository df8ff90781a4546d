"""The command `usage`."""

from __future__ import annotations

import csv
import io
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from mohair.cli import options
from mohair.cli.target import with_client
from mohair.cli.terminal import date_of, escaped, note, print_table, print_text
from mohair.model.errors import InputError
from mohair.model.units import format_hours, format_ms
from mohair.system.common import now_ms

if TYPE_CHECKING:
    from mohair.model.usage import Usage, UsageQuery, UsageRow

_HEADINGS = ("JOBS", "SUCCEEDED", "FAILED", "KILLED", "MEAN WAIT", "MAX WAIT")
_HOURS = ("GiB HOURS", "USED", "VCORE HOURS", "USED", "GPU HOURS", "USED")


@click.command()
@click.argument("recording", metavar="[DIR]", type=options.PATH, required=False)
@click.option("--since", "since_ms", type=options.MOMENT, help="From when, such as 2h or 2027-01-31. Default: 7d.")
@click.option("--until", "until_ms", type=options.MOMENT, help="Up to when. Default: now.")
@click.option(
    "--by",
    type=click.Choice(["user", "queue", "name"], case_sensitive=False),
    default="user",
    help="What to sum by. Default: user.",
)
@options.conf
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def usage(
    recording: Path | None,
    since_ms: int | None,
    until_ms: int | None,
    by: str,
    conf: Path | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Sum what was held and used in a period, with waits and outcomes.

    Running jobs count so far, and one that spans the period's edge counts in part. With DIR, the sums are
    of what `mohair record` wrote there, and by default of all of it.

    \b
    Examples:  mohair usage --since 30d --by queue
               mohair usage --since 2027-01-01 --until 2027-02-01 --csv
    """
    from mohair.model.usage import Grouping, UsageQuery, fields_of, usage_query

    if as_json and as_csv:
        raise InputError("give --json or --csv, but not both")
    wanted = usage_query(Grouping(by), since_ms, until_ms, now_ms(), "--")
    if not recording:
        found = with_client(conf, lambda cluster: cluster.usage(wanted.by, since_ms=wanted.since_ms, until_ms=until_ms))
    elif conf:
        raise InputError("give a recording or --conf, but not both")
    else:
        found = _recorded(recording, UsageQuery(wanted.by, max(since_ms or 0, 0), wanted.until_ms))
    if as_json:
        compact = json.dumps([fields_of(row, found.by) for row in found.rows])
        print_text(msgspec.json.format(compact, indent=2))  # Python's own indenting is five times as slow.
    elif as_csv:
        _print_csv(found)
    else:
        _print_for_people(found)
    if found.remembered_since_ms is not None:
        age = format_ms(max(now_ms() - found.remembered_since_ms, 0) // 1000 * 1000)
        reach = f"{date_of(found.remembered_since_ms)} ({age} ago)"
        text = f"the manager remembers applications back to {reach}, so earlier ones may be missing"
        (note if as_json or as_csv else _print_sentence)(text)


def _recorded(directory: Path, wanted: UsageQuery) -> Usage:
    from mohair.recording.cluster import require_cluster
    from mohair.recording.usage import recorded_usage

    cluster = require_cluster(directory)
    for text in cluster.omissions():
        note(escaped(text))
    return recorded_usage(directory, cluster, wanted)


def _print_sentence(text: str) -> None:
    print_text(f"{text[0].upper()}{text[1:]}.")


def _print_for_people(found: Usage) -> None:
    from mohair.model.usage import is_partly_measured

    period = f"from {date_of(found.since_ms or 1)} to {date_of(found.until_ms)}"
    if not found.rows:
        note(f"nothing waited or ran {period}")
        return
    columns = 6 if any(row.gpu_hours for row in found.rows) else 4
    cells = [(*_hours(row)[:columns], *_jobs(row), "(others)" if row.key is None else row.key) for row in found.rows]
    table = [(*_HOURS[:columns], *_HEADINGS, found.by.upper()), *cells]
    # A name may be long, so it comes last, as in `mohair apps`.
    print_table(table if found.by == "name" else [(row[-1], *row[:-1]) for row in table])
    print_text("")
    _print_sentence(period)
    if any(map(is_partly_measured, found.rows)):
        _print_sentence("a + marks use that is of only some containers, since the others were not measured")


def _hours(row: UsageRow) -> list[str]:
    from mohair.model.usage import is_partly_measured

    held = row.memory_gib_hours, row.vcore_hours, row.gpu_hours
    used = row.memory_gib_hours_used, row.vcore_hours_used, row.gpu_hours_used
    mark = "+" * is_partly_measured(row)
    return [cell for each in zip(held, used, strict=True) for cell in (_number(each[0]), _number(each[1], mark))]


def _jobs(row: UsageRow) -> list[object]:
    waits = ("-" if s is None else format_ms(round(s * 1000)) for s in (row.mean_wait_seconds, row.max_wait_seconds))
    return [row.jobs, row.succeeded, row.failed, row.killed, *waits]


def _number(hours: float | None, mark: str = "") -> str:
    return "-" if hours is None else f"{format_hours(hours)}{mark}"


def _print_csv(found: Usage) -> None:
    from mohair.model.usage import field_names, fields_of

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(field_names(found.by))
    for row in found.rows:
        writer.writerow(_as_text(each) if isinstance(each, str) else each for each in fields_of(row, found.by).values())
    print_text(text.getvalue().removesuffix("\n"))


def _as_text(cell: str) -> str:
    """Make a cell that no spreadsheet runs as a formula, even one that splits cells at semicolons."""
    shown = escaped(cell).replace("\n", "\\n").replace("\t", "\\t")
    return re.sub(r"(^|;)(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])", r"\1'", shown)
