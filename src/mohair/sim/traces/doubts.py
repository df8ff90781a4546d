"""Checks that stop a table from being misread: sizes in columns that are not used, and units that are not credible."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import median

from mohair.model.errors import InputError
from mohair.sim.traces.columns import RESOURCE_ROLES, Column, Row, unused
from mohair.sim.traces.rows import plain_name

SAMPLE_ROWS = 1000

# What may come before a word such as `size` that is a job's, as `batch_size` is not.
_OF_A_JOB = r"(?:(?:job|task|container|world|gang|req|requested|total|n|nb|num|number|of) )*"
_SIZE_WORDS = {
    "gpus": re.compile(r"gpu|accelerator|\bgres\b"),
    "memory": re.compile(rf"mem(?!ber|o\b)|\bram\b|^{_OF_A_JOB}(?:size )?[mg]i?b$"),
    "vcores": re.compile(r"cpu|\b[nv]?cores?\b|processor|\bn?procs?\b|\bslots\b"),
    "nodes": re.compile(r"\b(?:n|num)?(?:nodes?|hosts|machines|servers)\b"),
    "instances": re.compile(
        r"worker|\b(?:n|num)?(?:inst|tasks\b)|replica|executor|containers|\bpods\b|parallelism"
        rf"|^{_OF_A_JOB}(?:size|width|count|np?|res|resources|maps|mappers|ranks|processes|threads)$"
    ),
    "count": re.compile(r"\b(?:count|qty|number|nodes|hosts|machines|servers|instances)\b"),
}
_NO_SIZE = re.compile(
    r"\b(?:id|sn|name|type|model|spec|index|list|load|free|util\w*|freq\w*|[gm]hz|hours?|sec\w*|serial)\b|time|gpu mem"
    # What sacct measures of a job, and is no size.
    r"|^(?:ave|min|total|user|system|planned|resv) cpu\b|^(?:max|min|failed) .*\bnode$|vmsize|tresusage"
)
_TIME_WORDS = {
    "start": re.compile(r"\b(?:start|launch|beg[iau]n|dispatch|scheduled|admi[st])"),
    "duration": re.compile(r"\b(?:wall|run|exec|dur|elapsed|took|length|service time)"),
}
_WAIT_WORDS = re.compile(r"\b(?:wait|pending|delay|queue(?:d|ing)? (?:time|s|sec|ms))")
_NO_TIME = re.compile(r"\b(?:id|name|limit|max|req\w*|est\w*|executors?)\b")
_COMPACT_DATE = re.compile(r"(?:19[89]|20\d)\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-3])?(?:\.0)?")
_FINE_TIMESTAMP = re.compile(r"\d{13}(?:\d{3}){0,2}")
# A spreadsheet's days from 2000 to 2040.
_SERIAL_DAYS = range(36_526, 51_136)
_UNIT_RATIO = 30


def unread_sizes(
    columns: Mapping[str, Column], headings: Sequence[str], sample: Sequence[Sequence[str]], roles: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Each of `roles` that has no column, with an unused heading over numbers that seems to give it."""
    for heading, words in _unused_numbers(columns, headings, sample):
        meant = [role for role, pattern in _SIZE_WORDS.items() if pattern.search(words)]
        # `gpus_per_node` gives GPUs, and no count of nodes.
        meant = meant[:1] if meant and meant[0] in RESOURCE_ROLES else meant
        role = next((role for role in meant if role in roles and role not in columns), "")
        if role and not _NO_SIZE.search(words):
            yield role, heading


def check_unread_times(columns: Mapping[str, Column], headings: Sequence[str], sample: Sequence[Sequence[str]]) -> None:
    """Refuse to run each job from its submission to its end, if an unused column seems to say that it ran for less."""
    if "start" in columns or "duration" in columns:
        return
    for heading, words in _unused_numbers(columns, headings, sample):
        if _NO_TIME.search(words):
            continue
        if _WAIT_WORDS.search(words):
            raise InputError(
                f"{heading} seems to say that jobs waited, and no column gives their start or their duration; add one, "
                "or --column start= to run them from their submission"
            )
        for role in (role for role, pattern in _TIME_WORDS.items() if pattern.search(words)):
            raise InputError(seems_to_give(heading, role))


def seems_to_give(heading: str, role: str) -> str:
    """The message for an unused column of a table of jobs that may have a role."""
    remedy = f"add --column {role}={heading}, or --column {role}= if no column does"
    return f"{heading} seems to give each job's {role}; {remedy}"


def _unused_numbers(
    columns: Mapping[str, Column], headings: Sequence[str], sample: Sequence[Sequence[str]]
) -> Iterator[tuple[str, str]]:
    """Each unused heading over numbers or dates, with its words in lower case."""
    for at, heading in unused(columns, headings).items():
        if any(re.match(r"[\d.]|gpu[:=]", cells[at]) for cells in sample if at < len(cells)):
            yield heading, " ".join(re.findall(r"[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower()))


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
    if "duration" not in columns or columns["duration"].is_stated:
        return
    duration = columns["duration"].heading
    if "start" in columns and "end" in columns:
        ratios = []
        for row in rows:
            with suppress(InputError, ZeroDivisionError):
                if ":" not in row.text("duration") and (span_ms := row.time_ms("end") - row.time_ms("start")) > 0:
                    ratios.append(span_ms / row.duration_ms("duration"))
        if ratios and not 1 / _UNIT_RATIO < (ratio := median(ratios)) < _UNIT_RATIO:
            raise InputError(
                f"{duration} does not seem to be in seconds: the time from start to end is {ratio:.3g} times as long. "
                f"Give its unit, as --column duration={duration}:min does"
            )
    elif any(map(_FINE_TIMESTAMP.fullmatch, cells)) and all(row.text("duration").isdecimal() for row in rows):
        raise InputError(
            f"{heading} is in a smaller unit than seconds, so {duration} may be too; add "
            f"--column duration={duration}:ms, or :s"
        )
