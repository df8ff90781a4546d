"""Slurm's accounting, as `sacct` prints it."""

import math
import re
from collections.abc import Iterable, Mapping

from mohair.model.errors import InputError
from mohair.sim.traces import fields, slurm
from mohair.sim.traces.builder import JOB_TASK_LIMIT, NEVER_RAN, TraceBuilder
from mohair.sim.traces.cells import Notation
from mohair.sim.traces.columns import Column, Row, find_columns
from mohair.sim.traces.rows import Numbered, Rows, plain_name
from mohair.sim.traces.sacct_rows import Realigner
from mohair.sim.traces.table import ROLES, SIZES, Table
from mohair.sim.traces.table_jobs import STEPS, JobMaker, Members, divided, run_ms

STILL_RUNNING = "Jobs that were still running, and end when they have run as long"

_SIZE_ROLES = {
    "tres": "alloctres tresalloc tres",
    "reqtres": "reqtres tresreq",
    "allocgres": "allocgres",
    "reqgres": "reqgres gres trespernode",
    "reqcpus": "reqcpus",
    "reqnodes": "reqnodes",
}
_ROLES = _SIZE_ROLES | {role: usual for role, usual in ROLES.items() if role not in ("tres", "instances")}
_ROLES |= {
    "job": "jobid jobidraw job id",
    "user": f"{ROLES['user']} uid",
    "vcores": f"alloccpus {ROLES['vcores']}",
    "nodes": f"allocnodes {ROLES['nodes']}",
    "nodelist": "nodelist",
    "state": "state",
    "eligible": "eligible",
    "cluster": "cluster",
}
_TRES = f"{_SIZE_ROLES['tres']} {_SIZE_ROLES['reqtres']}".split()
_SIGNS = {*_TRES, "jobidraw", "allocgres", "reqgres", "alloccpus", "reqmem", "allocnodes"}
_STANDS_FOR = {"allocgres": "gpus", "reqgres": "gpus", "reqcpus": "vcores", "reqnodes": "nodes"}
_STEP = re.compile(r"^[\d_+]+\.|\.(?:batch|extern|interactive)$")
_NOT_STARTED = ("PENDING", "CANCELLED", "DEADLINE", "REVOKED")


def is_its(rows: Rows, chosen: Mapping[str, str]) -> bool:
    if "instances" in (columns := find_columns(rows.headings, ROLES, chosen)):
        return False
    names = set(map(plain_name, rows.headings))
    if not rows.has_headings:
        return "tres" in chosen or rows.delimiter == "|"
    has_its_times = bool({"Elapsed", "ElapsedRaw", "End"} & set(rows.headings)) or rows.delimiter == "|"
    is_plain = "jobid" in map(str.lower, rows.headings) and has_its_times and "gpus" not in columns
    return "tres" in chosen or bool(names & _SIGNS) or is_plain


def read(rows: Rows, builder: TraceBuilder) -> None:
    has_quotes = rows.delimiter in ",;\t " or '"' in rows.source.head.split("\n", rows.skipped + 1)[rows.skipped]
    lines: Iterable[Numbered] = rows.read(builder.notes, has_quotes)
    if rows.has_headings and rows.delimiter != " ":
        needed = [column.position for column in find_columns(rows.headings, _ROLES, builder.columns).values()]
        lines = Realigner(rows, needed, builder).rows(lines)
    table = Table(rows, lines, builder, Notation(rows.delimiter, is_slurm=True))
    has_tres = "tres" in builder.columns or any(plain_name(heading) in _TRES for heading in rows.headings)
    asked = find_columns(rows.headings, _SIZE_ROLES, {})
    given = {"instances", *(role for own, role in _STANDS_FOR.items() if own in asked)}
    table.choose_columns(_ROLES, [role for role in SIZES if has_tres or role in given])
    columns = table.columns
    counted = has_tres or "nodes" in columns
    roles = (*SIZES, *_SIZE_ROLES, *(() if counted else ("nodelist",)))
    maker = JobMaker(table, lambda row: _members(row, not counted, builder), roles)
    name_at = next((at for at, heading in enumerate(rows.headings) if plain_name(heading) == "jobname"), None)
    if name_at is not None:
        columns["name"] = Column(name_at, rows.headings[name_at], 1)

    def take(row: Row) -> None:
        if _is_step(row, columns):
            builder.count(STEPS)
            return
        is_running = "end" in columns and "end" not in row
        if _never_ran(row, columns):
            builder.count(NEVER_RAN)
        elif "duration" not in row and is_running:
            builder.count("Jobs left out because they were still running, for a time that no Elapsed column gives")
        else:
            submit_ms = maker.submit_ms(row)
            job = maker.job(row, submit_ms, run_ms(row, columns, submit_ms), is_gang=True)
            job.name = row.text("name")
            builder.add_once(job, f"{row.text('cluster')}{row.text('start')}")
            _remark_on(row, is_running, builder)

    table.for_each(take)


def _is_step(row: Row, columns: Mapping[str, Column]) -> bool:
    if "job" not in columns:  # A step has no user or partition of its own.
        return row.text("name") in ("batch", "extern") or any(
            role in columns and not row.text(role) for role in ("user", "queue")
        )
    if "." not in (job_id := row.text("job")) and "[" not in job_id:
        slurm.check_whole(job_id, row.heading("job"))
    return "." in job_id and bool(_STEP.search(job_id))


def _never_ran(row: Row, columns: Mapping[str, Column]) -> bool:
    """Whether a job took no time, and shows some sign of not having started."""
    if "duration" in row:
        if row.text("duration").strip("0:-."):
            return False
    elif "start" in row and row.text("start") != row.text("end"):
        return False
    elif "start" not in columns and "duration" not in columns:
        raise InputError("with neither Start nor Elapsed, its run cannot be told from its wait")
    return (
        row.text("state").startswith(_NOT_STARTED)
        or "[" in row.text("job")
        or row.text("nodelist").startswith("None assig")
        or "0" in (row.text("vcores"), row.text("nodes"))
        or any(role in columns and role not in row for role in ("start", "tres"))
    )


def _remark_on(row: Row, is_running: bool, builder: TraceBuilder) -> None:
    if is_running or row.text("state") == "RUNNING":
        builder.count(STILL_RUNNING)
    if "+" in row.text("job"):
        builder.count("Parts of heterogeneous jobs, each of which is a job of its own")
    if "eligible" in row and row.text("eligible") > row.text("submit", "~"):
        builder.count("Jobs that were held after their submission (--column submit=Eligible delays them)")
    if row.text("user").endswith("+") or row.text("queue").endswith("+"):
        builder.count("Jobs whose user or partition was cut short, so that several may be one (sacct -P prints all)")


def _members(row: Row, counts_hosts: bool, builder: TraceBuilder) -> Members:
    """A container for each node. What was allocated counts before what was requested."""

    def listed(role: str) -> slurm.Amounts:
        parse = slurm.tres if role.endswith("tres") else slurm.gres
        amounts = parse(row.text(role), row.heading(role)) if role in row else slurm.Amounts()
        for name in amounts.others:
            builder.notes.add(f"{name} in {row.heading(role)} is not simulated.")
        return amounts

    def count(role: str) -> int:
        return slurm.count(row.text(role), row.heading(role)) if role in row else 0

    def hosts() -> int:
        return len(slurm.hosts(row.text("nodelist"), row.heading("nodelist"))) if "nodelist" in row else 0

    held, asked = listed("tres"), listed("reqtres")
    nodes = held.nodes or count("nodes") or (counts_hosts and hosts()) or asked.nodes or count("reqnodes")
    vcores = held.vcores or count("vcores") or asked.vcores or count("reqcpus")
    gpus = held.gpus or row.whole("gpus", 0) or listed("allocgres").gpus or asked.gpus
    gpus = gpus or listed("reqgres").gpus * max(nodes, 1)
    memory_mib = held.memory_mib or _memory_mib(row, vcores, nodes) or asked.memory_mib
    if not (memory_mib and vcores):
        builder.notes.add(f"Where sacct gives no memory or no CPUs, the default is {builder.defaults.container}.")
    if not nodes:
        builder.notes.add("Where sacct gives no count of nodes, a job has one, or as many as its GPUs need.")
        nodes = max(math.ceil(gpus / builder.defaults.node_gpus), 1)
    return divided(memory_mib, vcores, gpus, fields.whole(nodes, "its nodes", 1, JOB_TASK_LIMIT), builder.defaults)


def _memory_mib(row: Row, vcores: int, nodes: int) -> int:
    """The whole job's memory. Before Slurm 21.08, it ended in `c` if it was for each CPU, or `n` for each node."""
    if "memory" not in row or (cell := row.text("memory")).rstrip("?cn") == "0":
        return 0
    if not cell[-1].isalpha() and cell[-1] != "+":
        return row.whole("memory", 0)
    if cell.endswith("c") and not vcores:
        raise InputError(f"{row.heading('memory')} is {cell!r} for each CPU, and no column gives the CPUs")
    each_mib = slurm.memory_mib(cell[:-1] if cell[-1] in "cn" else cell, row.heading("memory"))
    return each_mib * {"c": vcores, "n": max(nodes, 1)}.get(cell[-1], 1)
