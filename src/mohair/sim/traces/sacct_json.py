"""Slurm's accounting, as `sacct --json` prints it. Times are in seconds, and memory is in MiB."""

from collections.abc import Iterable
from typing import Any

from mohair.model.errors import InputError
from mohair.sim.traces import fields, slurm
from mohair.sim.traces.builder import JOB_TASK_LIMIT, NEVER_RAN, TraceBuilder
from mohair.sim.traces.fields import Record
from mohair.sim.traces.sacct import STILL_RUNNING
from mohair.sim.traces.source import TextSource
from mohair.sim.traces.table_jobs import divided
from mohair.sim.workload import JobKind, Tasks, TraceJob


def is_its(value: Record) -> bool:
    jobs = value.get("jobs")
    return isinstance(jobs, list) and all(isinstance(job, dict) and "tres" in job for job in jobs[:1])


def read(source: TextSource, values: Iterable[tuple[int, Any]], builder: TraceBuilder) -> None:
    for line, value in values:
        where = source.at(line)
        for each in fields.items(fields.record(value, f"{where}: this").get("jobs"), f"{where}: jobs"):
            job = Record()
            try:
                _add(job := fields.record(each, "a job"), builder)
            except InputError as error:
                builder.refuse(where, job.get("job_id", ""), error)


def _add(job: Record, builder: TraceBuilder) -> None:
    time = fields.record(job.get("time"), "time")
    submit_ms, start_ms, end_ms, run_ms = (
        time.whole(key, default, 0, fields.LARGEST // 1000) * 1000
        for key, default in (("submission", None), ("start", 0), ("end", 0), ("elapsed", None))
    )
    tres = fields.record(job.get("tres"), "tres")
    if not run_ms and not (start_ms and tres.listed("allocated")):
        builder.count(NEVER_RAN)
        return
    held = slurm.tres(",".join(map(_as_text, tres.listed("allocated"))), "tres.allocated")
    if not held.vcores:
        raise InputError("tres.allocated has no cpu")
    for name in held.others:
        builder.notes.add(f"{name} in tres.allocated is not simulated.")
    if not held.memory_mib:
        builder.notes.add(f"Where sacct gives no memory, the default is {builder.defaults.container}.")
    if not end_ms:
        builder.count(STILL_RUNNING)
    nodes = fields.whole(held.nodes or job.get("allocation_nodes"), "allocation_nodes", 1, JOB_TASK_LIMIT)
    members = divided(held.memory_mib, held.vcores, held.gpus, nodes, builder.defaults)
    made = TraceJob(
        id=job.text("job_id", len(builder.jobs)),
        name=job.text("name"),
        kind=JobKind.GANG if nodes > 1 else JobKind.DAG,
        user=job.text("user", "default"),
        queue=job.text("partition", "default"),
        submit_ms=submit_ms,
        end_ms=end_ms,
        tasks=[Tasks(shape).add(max(run_ms, 1), count) for shape, count in members],
    )
    builder.add_once(made, f"{job.text('cluster')} {start_ms}")


def _as_text(value: object) -> str:
    """One trackable resource, as `AllocTRES` has it. A count that was not measured is negative."""
    each = fields.record(value, "an entry of tres.allocated")
    name = "/".join(filter(None, (each.text("type"), each.text("name"))))
    return f"{name}={max(each.whole('count', None, -(1 << 63), 1 << 64), 0)}"
