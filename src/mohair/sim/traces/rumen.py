"""Rumen, Hadoop's digest of MapReduce job history."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from mohair.model.errors import InputError
from mohair.model.resources import Resource
from mohair.sim.traces import fields
from mohair.sim.traces.builder import TraceBuilder, check_tasks
from mohair.sim.traces.source import TextSource
from mohair.sim.workload import MAP_PRIORITY, REDUCE_PRIORITY, Shape, Tasks, TraceJob


def read(source: TextSource, values: Iterable[tuple[int, Any]], builder: TraceBuilder) -> None:
    for line, value in values:
        job: dict[str, Any] = {}
        try:
            job = fields.record(value, "a job")
            builder.add(_job(job, builder))
        except InputError as error:
            builder.refuse(source.at(line), job.get("jobid", ""), error)


def _job(job: dict[str, Any], builder: TraceBuilder) -> TraceJob:
    settings, sls_settings = fields.record(job.get("jobproperties", {}), "jobProperties"), builder.sls_settings

    def size(memory_key: str, vcores_key: str, default: Resource) -> Resource:
        memory, vcores = (fields.whole(settings.get(key, 0), key, -1) for key in (memory_key, vcores_key))
        return replace(
            default, memory_mib=max(memory, 0) or default.memory_mib, vcores=max(vcores, 0) or default.vcores
        )

    phases = []
    for phase, priority in ("map", MAP_PRIORITY), ("reduce", REDUCE_PRIORITY):
        each = size(f"mapreduce.{phase}.memory.mb", f"mapreduce.{phase}.cpu.vcores", sls_settings.container)
        tasks = Tasks(Shape(each, priority, reduces=phase == "reduce"))
        for task in fields.items(job.get(f"{phase}tasks", []), f"{phase}Tasks"):
            if ran := _last_run(fields.record(task, "a task")):
                tasks.add(ran[0], 1, builder.host(ran[1]))
            else:
                builder.notes.add("Tasks that never ran were left out.")
        phases += [tasks] if tasks.durations_ms else []
    check_tasks(sum(len(tasks.durations_ms) for tasks in phases))
    master = "yarn.app.mapreduce.am.resource"
    return TraceJob(
        id=fields.text(job.get("jobid", len(builder.jobs)), "jobID"),
        name=fields.text(job.get("jobname", ""), "jobName"),
        user=fields.text(job.get("user", "default"), "user"),
        queue=fields.text(job.get("queue", "default"), "queue"),
        submit_ms=fields.whole(job.get("submittime"), "submitTime"),
        end_ms=max(fields.whole(job.get("finishtime", 0), "finishTime", -1), 0),
        master_size=size(f"{master}.mb", f"{master}.cpu-vcores", sls_settings.master),
        tasks=phases,
    )


def _last_run(task: dict[str, Any]) -> tuple[int, str] | None:
    """The duration and host of the last attempt that both began and ended. Rumen writes -1 for "never"."""
    for each in reversed(fields.items(task.get("attempts", []), "attempts")):
        attempt = fields.record(each or {}, "an attempt")
        start_ms, end_ms = (fields.whole(attempt.get(key.lower(), -1), key, -1) for key in ("startTime", "finishTime"))
        if 0 <= start_ms < end_ms:
            return end_ms - start_ms, fields.text(attempt.get("hostname", ""), "hostName")
    return None
