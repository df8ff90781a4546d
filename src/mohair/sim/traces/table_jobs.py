"""The jobs that the rows of a table become."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

from mohair.model.errors import InputError
from mohair.model.resources import GPU, Resource
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces import fields
from mohair.sim.traces.builder import CALENDAR_MS, JOB_TASK_LIMIT, TraceBuilder
from mohair.sim.traces.cells import Notation
from mohair.sim.traces.columns import Column, Row
from mohair.sim.traces.rows import Rows, plain_name
from mohair.sim.traces.table import ROLES, SIZES, Table
from mohair.sim.workload import JobKind, Shape, Tasks, TraceJob

# A job's containers: how many there are of each shape.
Members = Sequence[tuple[Shape, int]]

STEPS = "Steps left out, as they run inside their jobs"

_MAX_CACHED = 100_000
_SLURM_STEP = re.compile(r"([\d_+]+)\.(?:batch|extern|interactive|(\d+))")
# An amount whose heading has one of these is for each of another role.
_FOR_EACH = {
    "nodes": re.compile("per(?:node|host|machine|server|pod|task|worker|instance)"),
    "gpus": re.compile("pergpu"),
    "vcores": re.compile("per(?:cpu|v?core|proc)"),
}
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "t"), True) | dict.fromkeys(("0", "false", "no", "n", "f"), False)


class JobMaker:
    """Makes the jobs of a table's rows. Few rows differ in their sizes, so `members` is asked once for each kind."""

    def __init__(self, table: Table, members: Callable[[Row], Members], roles: Iterable[str]) -> None:
        self._builder, self._members = table.builder, members
        self._roles = [role for role in roles if role in table.columns]
        self._known: dict[tuple[str, ...], Members] = {}
        self._on_calendar: bool | None = None
        self._submit = "submit" if "submit" in table.columns else "start"

    def submit_ms(self, row: Row) -> int:
        """When a job was submitted, which must be a date in every row or in none."""
        submit_ms = row.time_ms(self._submit)
        if self._on_calendar is None:
            self._on_calendar = submit_ms >= CALENDAR_MS
        elif submit_ms < CALENDAR_MS / 10 if self._on_calendar else submit_ms > CALENDAR_MS * 10:
            first = "is a date" if self._on_calendar else "counts from zero"
            raise InputError(f"{row.heading(self._submit)} is {row.text(self._submit)!r}, but the first row's {first}")
        return submit_ms

    def job(self, row: Row, submit_ms: int, duration_ms: int, is_gang: bool | None = None) -> TraceJob:
        if (members := self._known.get(key := tuple(map(row.text, self._roles)))) is None:
            members = self._members(row)
            if len(self._known) < _MAX_CACHED:
                self._known[key] = members
        if "gang" in row:
            if (is_gang := _FLAGS.get(row.text("gang").lower())) is None:
                raise InputError(f"{row.heading('gang')} is {row.text('gang')!r}, and must be true or false")
        elif is_gang is None:
            is_gang = bool(members[0][0].size.named) or "nodes" in row
        return TraceJob(
            id=row.text("job") or str(len(self._builder.jobs)),
            kind=JobKind.GANG if is_gang and (len(members) > 1 or members[0][1] > 1) else JobKind.DAG,
            user=row.text("user", "default"),
            queue=row.text("queue", "default"),
            label=row.text("label"),
            priority=row.whole("priority", 0, -fields.LARGEST) if "priority" in row else None,
            submit_ms=submit_ms,
            end_ms=row.time_ms("end") if "end" in row else 0,
            tasks=[Tasks(shape).add(max(duration_ms, 1), count) for shape, count in members],
        )


def maker_for(table: Table) -> JobMaker:
    """A maker of jobs whose sizes are in the usual columns."""
    defaults = table.builder.defaults
    if missing := [role for role in ("memory", "vcores") if role not in table.columns]:
        table.builder.notes.add(f"No column gives {' or '.join(missing)}. The default is {defaults.container}.")
    return JobMaker(table, lambda row: _members(row, table.columns, table.builder), SIZES)


def read(rows: Rows, builder: TraceBuilder) -> None:
    table = Table(rows, rows.read(builder.notes), builder, Notation(rows.delimiter))
    table.choose_columns(ROLES)
    maker, columns, last_id = maker_for(table), table.columns, ""

    def take(row: Row) -> None:
        nonlocal last_id
        job_id = row.text("job")
        if "." in job_id and (step := _SLURM_STEP.fullmatch(job_id)) and (not step[2] or step[1] == last_id):
            builder.count(STEPS)
            return
        last_id, submit_ms = job_id, maker.submit_ms(row)
        builder.add(maker.job(row, submit_ms, run_ms(row, columns, submit_ms)))
        if "start" in columns and "start" not in row:
            builder.count("Jobs that never started, and run for their duration, or else as long as they waited")

    table.for_each(take)


def run_ms(row: Row, columns: Mapping[str, Column], submit_ms: int) -> int:
    if "duration" in row or "end" not in columns:
        return row.duration_ms("duration")
    start_ms = row.time_ms("start") if "start" in row else submit_ms
    if start_ms < submit_ms - CALENDAR_MS:
        raise InputError(f"{row.heading('start')} is {row.text('start')!r}, years before it was submitted")
    if (duration_ms := row.time_ms("end") - start_ms) < 0:
        raise InputError(f"{row.heading('end')} is {row.text('end')!r}, which is before it starts")
    if duration_ms > CALENDAR_MS * 10:
        raise InputError(f"{row.heading('end')} is {row.text('end')!r}, a date, but its start counts from zero")
    return duration_ms


def divided(memory_mib: int, vcores: int, gpus: int, count: int, defaults: SlsSettings) -> Members:
    """Divide a job's amounts among `count` containers, as evenly as can be. Zero stands for the default size."""
    each_mib = -(-memory_mib // count) or defaults.container.memory_mib
    members = []
    for first, end in pairwise(sorted({0, vcores % count, gpus % count, count})):
        own_vcores, own_gpus = (total // count + (first < total % count) for total in (vcores, gpus))
        size = Resource(each_mib, own_vcores or defaults.container.vcores, ((GPU, own_gpus),) if own_gpus else ())
        members.append((Shape(size), end - first))
    return members


def _members(row: Row, columns: Mapping[str, Column], builder: TraceBuilder) -> Members:
    defaults = builder.defaults
    amounts = {
        "nodes": max(row.whole("nodes", 1, 0, JOB_TASK_LIMIT), 1),
        "gpus": row.whole("gpus", 0 if "gpus" in columns else defaults.container.get(GPU), 0, JOB_TASK_LIMIT),
        "vcores": row.whole("vcores", 0),
        "memory": row.whole("memory", 0),
    }
    for role in filter(columns.__contains__, ("gpus", "vcores", "memory")):
        for each, pattern in _FOR_EACH.items():
            if each != role and pattern.search(plain_name(row.heading(role))):
                amounts[role] *= max(amounts[each], 1)
    count, gpus, vcores, memory_mib = amounts.values()
    for role, amount in ("memory", memory_mib), ("vcores", vcores):
        if role in columns and not amount:
            builder.notes.add(f"Where {row.heading(role)} is empty or 0, the default is {defaults.container}.")
    for role in "instances", "nodes":
        if role in columns and role not in row:
            builder.notes.add(f"Where {row.heading(role)} is empty, a job is read as if there were no such column.")
    if "instances" in row:
        ((shape, _),) = divided(memory_mib, vcores, gpus, 1, defaults)
        return [(shape, row.whole("instances", 1, 1, JOB_TASK_LIMIT))]
    if "nodes" not in row:
        count = math.ceil(gpus / defaults.node_gpus) if "memory" in columns or "vcores" in columns else gpus
    return divided(memory_mib, vcores, gpus, max(count, 1), defaults)
