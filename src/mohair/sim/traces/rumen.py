"""Rumen, Hadoop's digest of MapReduce job history."""

from collections.abc import Iterable
from typing import Any

from mohair.model.errors import InputError
from mohair.model.resources import Resource
from mohair.sim.traces import fields
from mohair.sim.traces.builder import TraceBuilder, check_tasks
from mohair.sim.traces.fields import Record
from mohair.sim.traces.source import TextSource
from mohair.sim.workload import MAP_PRIORITY, REDUCE_PRIORITY, Shape, Tasks, TraceJob


def read(source: TextSource, values: Iterable[tuple[int, Any]], builder: TraceBuilder) -> None:
    for line, value in values:
        job = Record()
        try:
            job = fields.record(value, "a job")
            builder.add(_job(job, builder))
        except InputError as error:
            builder.refuse(source.at(line), job.get("jobid", ""), error)


def _job(job: Record, builder: TraceBuilder) -> TraceJob:
    settings, defaults = fields.record(job.get("jobproperties", {}), "jobProperties"), builder.defaults

    def size(memory_key: str, vcores_key: str, default: Resource) -> Resource:
        memory, vcores = (settings.whole(key, 0, -1) for key in (memory_key, vcores_key))
        return Resource(max(memory, 0) or default.memory_mib, max(vcores, 0) or default.vcores, default.named)

    phases = []
    for phase, priority in ("map", MAP_PRIORITY), ("reduce", REDUCE_PRIORITY):
        each = size(f"mapreduce.{phase}.memory.mb", f"mapreduce.{phase}.cpu.vcores", defaults.container)
        tasks = Tasks(Shape(each, priority, reduces=phase == "reduce"))
        for task in job.listed(f"{phase}Tasks"):
            if ran := _last_run(fields.record(task, "a task")):
                tasks.add(ran[0], 1, builder.host(ran[1]))
            else:
                builder.count("Tasks left out because they never ran")
        if tasks.durations_ms:
            phases.append(tasks)
    check_tasks(sum(len(tasks.durations_ms) for tasks in phases))
    master = "yarn.app.mapreduce.am.resource"
    return TraceJob(
        id=job.text("jobID", len(builder.jobs)),
        name=job.text("jobName"),
        user=job.text("user", "default"),
        queue=job.text("queue", "default"),
        submit_ms=fields.calendar_ms(job, "submitTime"),
        end_ms=max(job.whole("finishTime", 0, -1), 0),
        master_size=size(f"{master}.mb", f"{master}.cpu-vcores", defaults.master),
        tasks=phases,
    )


def _last_run(task: Record) -> tuple[int, str] | None:
    """The duration and host of the last attempt that both began and ended. Rumen writes -1 for "never"."""
    for each in reversed(task.listed("attempts")):
        attempt = fields.record(each or {}, "an attempt")
        start_ms, end_ms = attempt.whole("startTime", -1, -1), fields.calendar_ms(attempt, "finishTime", 0)
        if 0 <= start_ms < end_ms:
            return end_ms - start_ms, attempt.text("hostName")
    return None
