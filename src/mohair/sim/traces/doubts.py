"""Checks that stop a table from being misread: sizes in columns that are not used, and units that are not credible."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import median

from mohair.model.errors import InputError
from mohair.sim.traces.columns import RESOURCE_ROLES, Column, Row, unused
from mohair.sim.traces.rows import plain_name

SAMPLE_ROWS = 1000

_SIZE_WORDS = {
    "gpus": re.compile(r"gpu|accelerator|\bgres\b"),
    "memory": re.compile(r"mem(?!ber|o\b)|\bram\b"),
    "vcores": re.compile(r"cpu|\b[nv]?cores?\b|processor|\bn?procs?\b|\bslots\b"),
    "nodes": re.compile(r"\b(?:n|num)?(?:nodes?|hosts|machines|servers)\b"),
    "instances": re.compile(r"worker|\b(?:n|num)?(?:inst|tasks\b)|replica|executor|containers|\bpods\b|parallelism"),
    "count": re.compile(r"\b(?:count|qty|number|nodes|hosts|machines|servers|instances)\b"),
}
_NO_SIZE = re.compile(
    r"\b(?:id|sn|name|type|model|spec|index|list|load|free|util\w*|freq\w*|[gm]hz|hours?|sec\w*|serial)\b|time|gpu mem"
    # What sacct measures of a job, and is no size.
    r"|^(?:ave|min|total|user|system|planned|resv) cpu\b|^(?:max|min|failed) .*\bnode$|vmsize|tresusage"
)
_COMPACT_DATE = re.compile(r"(?:19[89]|20\d)\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-3])?(?:\.0)?")
# A spreadsheet's days from 2000 to 2040.
_SERIAL_DAYS = range(36_526, 51_136)
_UNIT_RATIO = 30


def unread_sizes(
    columns: Mapping[str, Column], headings: Sequence[str], sample: Sequence[Sequence[str]], roles: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Each of `roles` that has no column, with an unused heading over numbers that seems to give it."""
    for at, heading in unused(columns, headings).items():
        words = " ".join(re.findall(r"[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower()))
        meant = [role for role, pattern in _SIZE_WORDS.items() if pattern.search(words)]
        # `gpus_per_node` gives GPUs, and no count of nodes.
        meant = meant[:1] if meant and meant[0] in RESOURCE_ROLES else meant
        role = next((role for role in meant if role in roles and role not in columns), "")
        cells = (cells[at] for cells in sample if at < len(cells))
        if role and not _NO_SIZE.search(words) and any(re.match(r"[\d.]|gpu[:=]", cell) for cell in cells):
            yield role, heading


def check_repeats(columns: Mapping[str, Column], headings: Sequence[str], roles: Sequence[str]) -> None:
    names = list(map(plain_name, headings))
    for role in roles:
        if role in columns and names.count(names[columns[role].position]) > 1:
            raise InputError(f"two columns are headed {columns[role].heading}; rename the one that is not the {role}")


def has_small_memory(columns: Mapping[str, Column], rows: Sequence[Row], least_mib: int) -> bool:
    """Whether the memory has no unit, and is mostly too small to be in MiB."""
    if "memory" not in columns or columns["memory"].is_stated:
        return False
    amounts = []
    for row in rows:
        with suppress(InputError):
            if row.text("memory")[-1:].isdigit() and (amount := row.whole("memory", 0)):
                amounts.append(amount)
    return bool(amounts) and median(amounts) < least_mib


def check_times(columns: Mapping[str, Column], rows: Sequence[Row]) -> None:
    """Refuse times with no unit that seem to be dates, and durations that the starts and ends contradict."""
    role = "submit" if "submit" in columns else "start"
    heading, cells = columns[role].heading, [row.text(role) for row in rows if role in row]
    if cells and not columns[role].is_stated:
        seconds = f"If they are seconds, add --column {role}={heading}:s"
        if all(map(_COMPACT_DATE.fullmatch, cells)):
            raise InputError(f"{heading} seems to hold dates, such as {cells[0]}; write them as 2024-01-31. {seconds}")
        if all(re.fullmatch(r"\d{5}(?:[.,]\d+)?", cell) and int(cell[:5]) in _SERIAL_DAYS for cell in cells):
            raise InputError(
                f"{heading} seems to hold a spreadsheet's dates, such as {cells[0]}; save them as 2024-01-31 09:30:00. "
                + seconds
            )
    if all(role in columns for role in ("start", "end", "duration")) and not columns["duration"].is_stated:
        ratios = []
        for row in rows:
            with suppress(InputError, ZeroDivisionError):
                if ":" not in row.text("duration") and (span_ms := row.time_ms("end") - row.time_ms("start")) > 0:
                    ratios.append(span_ms / row.duration_ms("duration"))
        if ratios and not 1 / _UNIT_RATIO < (ratio := median(ratios)) < _UNIT_RATIO:
            heading = columns["duration"].heading
            raise InputError(
                f"{heading} does not seem to be in seconds: the time from start to end is {ratio:.3g} times as long. "
                f"Give its unit, as --column duration={heading}:min does"
            )
