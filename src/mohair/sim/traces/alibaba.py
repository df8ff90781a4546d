"""The tables of Alibaba's cluster traces that are more than a job in each row, or that come without headings."""

import re
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from mohair.sim.traces.builder import TraceBuilder, check_limits
from mohair.sim.traces.cells import Notation
from mohair.sim.traces.columns import Row
from mohair.sim.traces.rows import Rows, plain_name
from mohair.sim.traces.source import TextSource
from mohair.sim.traces.table import ROLES, Table
from mohair.sim.traces.table_jobs import maker_for, run_ms
from mohair.sim.workload import JobKind, Shape, Tasks, TraceJob

_NUMBER = r"(?:-?[\d.]+(?:[eE][-+]?\d+)?)?"
_STATUS = "(?:Terminated|Running|Waiting|Failed|Ready|Cancelled|Interrupted)"

# The headings of each table that has none, and what its rows look like without the empty cells at their end.
TASK_TABLES = {
    "task_name,instance_num,job_name,task_type,status,start_time,end_time,plan_cpu,plan_mem": (
        rf"[^,]+,{_NUMBER},j_\w+,[\w.]+,{_STATUS}(?:,{_NUMBER}){{2,4}}"
    ),
    "job_name,task_name,inst_num,status,start_time,end_time,plan_cpu,plan_mem,plan_gpu,gpu_type": (
        rf"\w+,[A-Za-z][^,]*,{_NUMBER},{_STATUS}(?:,{_NUMBER}){{1,5}}(?:,\w+)?"
    ),
    "start_time,end_time,job_id,task_id,instance_num,status,plan_cpu,plan_mem": (
        rf"(?:-?\d+,){{5}}{_STATUS}(?:,{_NUMBER}){{0,2}}"
    ),
}
MACHINE_TABLES = {
    "machine_id,time_stamp,failure_domain_1,failure_domain_2,cpu_num,mem_size,status": (
        rf"m_\d+,\d+,\w*,\w*,\d+,{_NUMBER},[A-Z_]+"
    ),
    "machine,gpu_type,cap_cpu,cap_mem,cap_gpu": r"[0-9a-f]{24},\w+,\d+,\d+,\d+",
    "time_stamp,machine_id,status,detail,cpu_num,mem_fraction,disk": rf"\d+,\d+,add,[^,]*,\d+(?:,{_NUMBER}){{2}}",
}
SCALED_MEMORY = (
    "Alibaba gives this memory only as a part of its largest machine's. That is taken to be 100 GiB, for its tasks and "
    "its machines alike, so other nodes should have 100 GiB too."
)
_TASKS = "A job's tasks are asked for as long after its first as they began. If they have GPUs, they are one gang."
_LEFT_OUT = "Tasks left out because the trace lacks their start, their end or their instances"


def find_unheaded(source: TextSource, tables: Mapping[str, str]) -> Rows | None:
    """One of `tables`, with the headings that it lacks."""
    for headings, pattern in tables.items():
        if rows := Rows.find(source, partial(_fits, pattern), headed=False):
            return replace(rows, headings=headings.split(","))
    return None


def _fits(pattern: str, cells: list[str]) -> bool:
    return bool(re.fullmatch(pattern, ",".join(cells)))


def holds_tasks(rows: Rows) -> bool:
    names = set(map(plain_name, rows.headings))
    is_in_a_job = {"jobname", "taskname"} <= names or {"jobid", "taskid"} <= names
    return is_in_a_job and {"starttime", "endtime", "plancpu"} <= names


def has_scaled_memory(rows: Rows) -> bool:
    """Whether a table of tasks gives memory as a part of a machine's. Only that of 2020, which has GPUs, gives GB."""
    names = set(map(plain_name, rows.headings))
    return "planmem" in names and not names & {"plangpu", "gputype"}


def holds_services(rows: Rows) -> bool:
    return {"instancesn", "creationtime", "deletiontime"} <= set(map(plain_name, rows.headings))


def read_tasks(rows: Rows, builder: TraceBuilder) -> None:
    """Read `batch_task` of 2017 and 2018, or `pai_task_table` of 2020, in which a job has a row for each task."""
    table = Table(rows, rows.read(builder.notes), builder, Notation(rows.delimiter))
    # The table of 2017, whose tasks have ids and no names, gives a fraction where that of 2018 gives a percentage.
    is_fraction = has_scaled_memory(rows) and "taskname" not in map(plain_name, rows.headings)
    table.choose_columns(ROLES | ({"memory": "planmem:100gib"} if is_fraction else {}))
    maker, jobs = maker_for(table), dict[str, list[TraceJob]]()
    task_count = 0
    builder.notes.add(_TASKS)
    if has_scaled_memory(rows):
        builder.notes.add(SCALED_MEMORY)

    def take(row: Row) -> None:
        nonlocal task_count
        start_ms, end_ms = _seen_ms(row, "start"), _seen_ms(row, "end")
        if not 0 <= start_ms <= end_ms or not end_ms or not row.whole("instances", 1):
            builder.count(_LEFT_OUT)
            return
        submit_ms = maker.submit_ms(row) if "submit" in table.columns else start_ms
        part = maker.job(row, submit_ms, end_ms - start_ms)
        jobs.setdefault(part.id, []).append(part)
        task_count += part.task_count
        check_limits(len(jobs), task_count)

    table.for_each(take)
    for parts in jobs.values():
        builder.add(_joined(parts))


def _seen_ms(row: Row, role: str) -> int:
    """A time, or -1 if the trace did not see it."""
    return row.time_ms(role) if role in row and not row.text(role).startswith("-") else -1


def _joined(parts: list[TraceJob]) -> TraceJob:
    job = min(parts, key=lambda part: part.submit_ms)
    if len(parts) > 1:
        is_gang = any(tasks.shape.size.named for part in parts for tasks in part.tasks)
        job.kind, job.end_ms = JobKind.GANG if is_gang else JobKind.DAG, max(part.end_ms for part in parts)
        job.tasks = [
            Tasks(
                Shape(tasks.shape.size, delay_ms=0 if is_gang else part.submit_ms - job.submit_ms), tasks.durations_ms
            )
            for part in parts
            for tasks in part.tasks
        ]
    return job


def read_services(rows: Rows, builder: TraceBuilder) -> None:
    """Read the serving instances of 2025, which have no time for what happened before or after the trace."""
    table = Table(rows, rows.read(builder.notes), builder, Notation(rows.delimiter))
    table.choose_columns(ROLES | {"memory": f"memoryrequest:gib {ROLES['memory']}"}, ["instances", "nodes"])
    maker, last_ms = maker_for(table), 0
    unended: list[tuple[TraceJob, int]] = []

    def take(row: Row) -> None:
        nonlocal last_ms
        submit_ms = row.time_ms("submit") if "submit" in row else 0
        start_ms = row.time_ms("start") if "start" in row else submit_ms
        last_ms = max(last_ms, start_ms, row.time_ms("end") if "end" in row else 0)
        if "submit" not in row or "end" not in row:
            builder.count("Instances that began before the trace or outlasted it, and run from its start or to its end")
        job = maker.job(row, submit_ms, run_ms(row, table.columns, submit_ms) if "end" in row else 0)
        builder.add(job)
        if "end" not in row:
            unended.append((job, start_ms))

    table.for_each(take)
    for job, start_ms in unended:
        job.end_ms = last_ms
        job.tasks = [Tasks(each.shape).add(max(last_ms - start_ms, 1), len(each.durations_ms)) for each in job.tasks]
