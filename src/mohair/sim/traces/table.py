"""A table with one job in each row, such as the traces of GPU clusters."""

import math
import re
from collections.abc import Mapping
from itertools import chain, islice

from mohair.model.errors import InputError
from mohair.model.resources import GPU, Resource
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces import fields
from mohair.sim.traces.builder import JOB_TASK_LIMIT, TraceBuilder
from mohair.sim.traces.columns import RESOURCE_ROLES, Column, Row, describe, find_columns
from mohair.sim.traces.rows import Rows, plain_name
from mohair.sim.traces.source import TextSource
from mohair.sim.workload import JobKind, Shape, Tasks, TraceJob

ROLES = {
    "job": "job jobid id jobname name",
    "user": "user username userid owner",
    "queue": "queuename vc virtualcluster queue partition account pool",
    "submit": "submit submittime submitted submittedtime submittedat submissiontime arrival arrivaltime "
    "creationtime createtime created createdat",
    "duration": "duration runtime elapsed elapsedraw elapsedtime executiontime",
    "start": "start starttime started startedat scheduledtime",
    "end": "end endtime finishtime finished finishedat deletiontime completiontime",
    **RESOURCE_ROLES,
    "instances": "instances numinstances instnum tasks numtasks workers numworkers replicas gangsize",
    "nodes": "nodes numnodes nodenum nnodes",
    "gang": "gang",
    "priority": "priority",
    "label": "label nodelabel",
}

_SAMPLE = 20
_SLURM_STEP = re.compile(r"([\d_+]+)\.(?:batch|extern|interactive|\d+)")
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "t"), True) | dict.fromkeys(("0", "false", "no", "n", "f"), False)


def find(source: TextSource, chosen: Mapping[str, str]) -> Rows | None:
    """The table, if a line near the top has two headings that mean something."""
    if unknown := [role for role in chosen if role not in ROLES]:
        raise InputError(f"--column {unknown[0]}=...: there is no such role; use one of {', '.join(ROLES)}")
    with_times = Rows.find(source, lambda cells: _has_times(find_columns(cells, ROLES, chosen)))
    return with_times or Rows.find(source, lambda cells: len(find_columns(cells, ROLES, chosen)) >= 2)


def read(source: TextSource, rows: Rows, builder: TraceBuilder) -> None:
    lines = iter(rows)
    line, headings = next(lines)
    columns = find_columns(headings, ROLES, builder.columns)
    sample = list(islice(lines, _SAMPLE))
    if "queue" not in builder.columns and _holds_waits([Row(rows, columns, cells) for _, cells in sample]):
        del columns["queue"]
    _check(columns, headings, source.at(line), builder)
    last_id, unstarted = None, 0
    for line, cells in chain(sample, lines):
        row = Row(rows, columns, cells)
        if (step := _SLURM_STEP.fullmatch(row.text("job"))) and step[1] == last_id:
            continue
        last_id = row.text("job")
        unstarted += "start" in columns and "start" not in row
        try:
            if len(cells) > len(headings):
                raise InputError(f"it has {len(cells)} cells under {len(headings)} headings")
            if cells != headings:  # Files that were joined repeat them.
                builder.add(_job(row, columns, builder))
        except InputError as error:
            builder.refuse(source.at(line), row.text("job"), error)
    if unstarted:
        builder.notes.add(f"{unstarted:,} never started. Each runs for its duration, or else for as long as it waited.")


def _holds_waits(sample: list[Row]) -> bool:
    """Whether the `queue` column holds the seconds spent queueing, as in some traces of GPU clusters."""
    rows = [row for row in sample if all(role in row for role in ("queue", "submit", "start"))]
    try:
        gaps_ms = (row.time_ms("start") - row.time_ms("submit") - 1000 * row.whole("queue", 0) for row in rows)
        return bool(rows) and all(abs(gap_ms) <= 1000 for gap_ms in gaps_ms)
    except InputError:
        return False


def _has_times(columns: Mapping[str, Column]) -> bool:
    return ("submit" in columns or "start" in columns) and ("duration" in columns or "end" in columns)


def _check(columns: Mapping[str, Column], headings: list[str], where: str, builder: TraceBuilder) -> None:
    listed = ", ".join(headings[:30])[:400]
    for role, choice in builder.columns.items():
        if role not in columns:
            raise InputError(f"{where}: there is no column {choice!r} for {role}; there are {listed}")
    if not _has_times(columns):
        role = "duration" if "submit" in columns or "start" in columns else "submit"
        raise InputError(f"{where}: no column gives each job's {role}; add --column {role}=NAME, from {listed}")
    builder.notes.add(f"Columns: {describe(columns, headings)}")
    if "gpumilli" in map(plain_name, headings) or ("gpus" in columns and columns["gpus"].unit < 1):
        builder.notes.add("A part of a GPU is counted as a whole one.")


def _job(row: Row, columns: Mapping[str, Column], builder: TraceBuilder) -> TraceJob:
    submit_ms = row.time_ms("submit" if "submit" in columns else "start")
    if "duration" in row or "end" not in columns:
        duration_ms = row.duration_ms("duration")
    elif (duration_ms := row.time_ms("end") - (row.time_ms("start") if "start" in row else submit_ms)) < 0:
        raise InputError(f"it ends at {row.text('end')}, before it starts")
    size, count = _members(row, columns, builder.defaults)
    gang = _FLAGS.get(row.text("gang").lower()) if "gang" in row else bool(size.named) or "nodes" in row
    if gang is None:
        raise InputError(f"{columns['gang'].heading} is {row.text('gang')!r}, and must be true or false")
    return TraceJob(
        id=row.text("job", str(len(builder.jobs))),
        kind=JobKind.GANG if gang and count > 1 else JobKind.DAG,
        user=row.text("user", "default"),
        queue=row.text("queue", "default"),
        label=row.text("label"),
        priority=row.whole("priority", 0, -fields.LARGEST) if "priority" in row else None,
        submit_ms=submit_ms,
        end_ms=row.time_ms("end") if "end" in row else 0,
        tasks=[Tasks(Shape(size)).add(max(duration_ms, 1), count)],
    )


def _members(row: Row, columns: Mapping[str, Column], defaults: SlsSettings) -> tuple[Resource, int]:
    """The size of one container, and how many there are."""
    default = defaults.container
    size = row.size(default)
    size = Resource(size.memory_mib or default.memory_mib, size.vcores or default.vcores, size.named)
    if "instances" in row:
        return size, row.whole("instances", 1, 1, JOB_TASK_LIMIT)
    gpus = row.whole("gpus", 0, 0, JOB_TASK_LIMIT)
    if "nodes" in row:
        count = max(row.whole("nodes", 1, 0, JOB_TASK_LIMIT), 1)
    else:
        count = max(math.ceil(gpus / defaults.node_gpus) if "memory" in columns or "vcores" in columns else gpus, 1)
    if count == 1:
        return size, 1
    part = size.scaled(1 / count, math.ceil)
    memory_mib = part.memory_mib if "memory" in row else default.memory_mib
    vcores = part.vcores if "vcores" in row else default.vcores
    return Resource(memory_mib, vcores, ((GPU, part.get(GPU)),) if size.named else ()), count
