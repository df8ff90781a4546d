"""A table of jobs: finding it, choosing its columns, and going through its rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice

from mohair.model.errors import InputError
from mohair.sim.traces import doubts
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.traces.cells import Notation
from mohair.sim.traces.columns import RESOURCE_ROLES, Column, Roles, Row, describe, find_columns
from mohair.sim.traces.rows import Numbered, Rows, check_width, plain_name
from mohair.sim.traces.source import TextSource

ROLES = {
    "job": "job jobid id jobname name instancesn",
    "user": "user username userid owner",
    "queue": "queuename vc virtualcluster queue partition account pool organization",
    "submit": "submit submittime submitted submittedtime submittedat submissiontime arrival arrivaltime "
    "creationtime createtime created createdat",
    "duration": "duration runtime elapsed elapsedraw elapsedtime executiontime",
    "start": "start starttime startingtime started startedat startedtime scheduledtime launchtime begin begintime",
    "end": "end endtime finishtime finished finishedat deletiontime completiontime",
    **RESOURCE_ROLES,
    "instances": "instances numinstances instancenum instnum numinst tasks numtasks workers numworkers workernum "
    "replicas gangsize",
    "nodes": "nodes numnodes nodenum nnodes",
    "gang": "gang",
    "priority": "priority",
    "label": "label nodelabel",
    "tres": "",
}

SIZES = (*RESOURCE_ROLES, "instances", "nodes")
_LEAST_MIB = 128


def find(source: TextSource, chosen: Mapping[str, str]) -> Rows | None:
    """The table, if a line near the top has two headings that mean something, or its columns are chosen by number."""
    if unknown := [role for role in chosen if role not in ROLES]:
        raise InputError(f"--column {unknown[0]}=...: there is no such role; use one of {', '.join(ROLES)}")
    numbers = [choice.partition(":")[0] for choice in chosen.values() if choice]
    if numbers and all(number.isdecimal() and len(number) < 5 for number in numbers):
        last = max(map(int, numbers))
        return Rows.find(source, lambda cells: len(cells) >= last and any(c[:1].isdigit() for c in cells), headed=False)
    with_times = Rows.find(source, lambda cells: _has_times(find_columns(cells, ROLES, chosen)))
    return with_times or Rows.find(source, lambda cells: len(find_columns(cells, ROLES, chosen)) >= 2)


class Table:
    """The checked columns of a table of jobs, and its rows. Without headings, columns are numbered."""

    def __init__(self, rows: Rows, lines: Iterable[Numbered], builder: TraceBuilder, notation: Notation) -> None:
        self.rows, self.builder, self.notation = rows, builder, notation
        builder.has_table, lines = True, iter(lines)
        self.headings = rows.headings
        if rows.has_headings:
            next(lines)
        self._sample = list(islice(lines, doubts.SAMPLE_ROWS))
        if not self.headings:
            self.headings = [str(at + 1) for at in range(max((len(cells) for _, cells in self._sample), default=0))]
        self._lines = chain(self._sample, lines)
        self.columns: dict[str, Column] = {}

    def choose_columns(self, roles: Roles, given: Sequence[str] = ()) -> None:
        """Find each role's column, and stop if any is in doubt. The reader gets the `given` sizes otherwise."""
        chosen = self.builder.columns
        self.columns = find_columns(self.headings, roles, chosen)
        sample = [Row(self.notation, self.columns, cells) for _, cells in self._sample]
        if "queue" not in chosen and _holds_waits(sample):
            del self.columns["queue"]
        try:
            self._check_columns([role for role in SIZES if role not in (*chosen, *given)])
            doubts.check_times(self.columns, sample)
            if doubts.has_small_memory(self.columns, sample, _LEAST_MIB):
                heading = self.columns["memory"].heading
                raise InputError(
                    f"{heading} is too small for MiB; give its unit, as --column memory={heading}:gib does"
                )
        except InputError as error:
            raise InputError(f"{self.rows.source.at(self.rows.skipped + 1)}: {error}") from None
        self.builder.notes.add(f"Columns: {describe(self.columns, self.headings)}")
        if "gpumilli" in map(plain_name, self.headings) or any(
            self.columns[role].unit < 1 for role in ("gpus", "vcores") if role in self.columns
        ):
            self.builder.notes.add("A part of a GPU or of a core is counted as a whole one.")

    def _check_columns(self, sizes: list[str]) -> None:
        columns, listed = self.columns, ", ".join(self.headings[:30])[:400]
        for role, choice in self.builder.columns.items():
            if choice and role not in columns:
                raise InputError(f"there is no column {choice!r} for {role}; there are {listed}")
        if not _has_times(columns):
            role = "duration" if "submit" in columns or "start" in columns else "submit"
            also = "add Submit and Elapsed to sacct's --format, or " if self.notation.is_slurm else ""
            raise InputError(f"no column gives each job's {role}; {also}add --column {role}=NAME, from {listed}")
        if "instances" in columns and "nodes" in columns:
            raise InputError(
                f"the sizes might be for each of {columns['instances'].heading}, or be divided among "
                f"{columns['nodes'].heading}; leave one out, with --column instances= or --column nodes="
            )
        doubts.check_repeats(columns, self.headings, (*SIZES, "submit", "duration", "start", "end"))
        if "instances" in columns or "nodes" in columns:
            sizes = [role for role in sizes if role in RESOURCE_ROLES]
        sample = [cells for _, cells in self._sample]
        for role, heading in doubts.unread_sizes(columns, self.headings, sample, sizes):
            raise InputError(doubts.seems_to_give(heading, role))
        if not {"start", "duration"} & self.builder.columns.keys():
            doubts.check_unread_times(columns, self.headings, sample)

    def for_each(self, take: Callable[[Row], object]) -> None:
        """Give each row to `take`, and refuse those for which it raises `InputError`."""
        notation, columns, width = self.notation, self.columns, len(self.headings)
        is_spaced = self.rows.delimiter == " " and not self.rows.spans
        for line, cells in self._lines:
            row = Row(notation, columns, cells)
            try:
                check_width(cells, width)
                if is_spaced and len(cells) < width:
                    raise InputError(f"it has {len(cells)} cells under {width} headings, and spaces cannot show a gap")
                take(row)
            except InputError as error:
                self.builder.refuse(self.rows.source.at(line), row.text("job"), error)


def _holds_waits(sample: list[Row]) -> bool:
    """Whether the `queue` column holds the seconds spent queueing, as in some traces of GPU clusters."""
    rows = [row for row in sample[:20] if all(role in row for role in ("queue", "submit", "start"))]
    try:
        gaps_ms = (row.time_ms("start") - row.time_ms("submit") - 1000 * row.whole("queue", 0) for row in rows)
        return bool(rows) and all(abs(gap_ms) <= 1000 for gap_ms in gaps_ms)
    except InputError:
        return False


def _has_times(columns: Mapping[str, Column]) -> bool:
    return ("submit" in columns or "start" in columns) and ("duration" in columns or "end" in columns)
