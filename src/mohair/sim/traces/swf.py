"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers for each job, with -1 for unknown."""

import math
import re
from functools import lru_cache

from mohair.model.errors import InputError
from mohair.model.resources import Resource
from mohair.sim.traces import fields
from mohair.sim.traces.builder import JOB_TASK_LIMIT, NEVER_RAN, TraceBuilder
from mohair.sim.traces.source import TextSource
from mohair.sim.workload import JobKind, Shape, Tasks, TraceJob

_FIELDS = 18
_SUBMIT, _WAIT, _RUN, _ALLOCATED, _USED_KIB, _REQUESTED, _REQUESTED_KIB, _STATUS = 1, 2, 3, 4, 6, 7, 9, 10
_USER, _QUEUE, _PREDECESSOR = 11, 14, 16
_NAMES = {_SUBMIT: "submit time", _WAIT: "wait time", _RUN: "run time", _ALLOCATED: "allocated processors"}
_NAMES |= {_USED_KIB: "used memory", _REQUESTED: "requested processors", _REQUESTED_KIB: "requested memory"}
_NAMES |= {_STATUS: "status", _USER: "user", _QUEUE: "queue", _PREDECESSOR: "preceding job"}
_KEYS = {at: f"field {at + 1} ({name})" for at, name in _NAMES.items()}
_PARTS, _CANCELLED = (2, 3, 4), 5
_FIRST_ROW = re.compile(r"(?m)^[ \t]*[^;#\s].*")
_HEADER = re.compile(r"(?m)^\s*;\s*(?:Version|MaxJobs|MaxProcs|MaxNodes|UnixStartTime):")
_PROCESSORS = re.compile(r"(?m)^\s*;\s*MaxProcs:\s*(\d{1,9})")
_MODEL = (
    "Each job is a gang with a container of one vcore for each processor. Each has the memory that was requested for a "
    "processor, or else that was used, or else the default."
)


def is_its(source: TextSource) -> bool:
    cells = first[0].split() if (first := _FIRST_ROW.search(source.head)) else []
    is_row = len(cells) >= _FIELDS and all(re.fullmatch(r"-?[\d.]+(?:[eE]\+?\d+)?", cell) for cell in cells[:_FIELDS])
    return is_row or bool(_HEADER.search(source.head, 0, first.start() if first else len(source.head)))


def read(source: TextSource, builder: TraceBuilder) -> None:
    builder.notes.add(_MODEL)
    if processors := _PROCESSORS.search(source.head):
        builder.notes.add(f"The log's machine had {int(processors[1]):,} processors.")
    first, in_parts = len(builder.jobs), dict[str, TraceJob]()
    for line, text in enumerate(source.lines(), 1):
        if not (cells := text.removeprefix("\ufeff").partition(";")[0].split()) or cells[0].startswith("#"):
            continue
        try:
            if len(cells) < _FIELDS or len(cells) >= 2 * _FIELDS:
                raise InputError(f"it has {len(cells)} fields, and the Standard Workload Format has {_FIELDS}")
            if len(cells) > _FIELDS:
                builder.notes.add(f"Fields after the {_FIELDS}th are no part of the format, and are not used.")
            is_part = _field(cells, _STATUS) in _PARTS
            if is_part and cells[0] in in_parts:
                _lengthen(in_parts[cells[0]], round(max(_field(cells, _RUN), 0) * 1000))
            elif not (job := _job(cells, builder)):
                builder.count(NEVER_RAN)
            elif is_part:
                in_parts[job.id] = job
            else:
                builder.add(job)
        except InputError as error:
            builder.refuse(source.at(line), cells[0], error)
    # A preempted job has a line for each part of its run, and may have one for the whole as well.
    whole = {job.id for job in builder.jobs[first:]} if in_parts else set()
    for job in in_parts.values():
        builder.count("Jobs that ran in parts, and run here in one")
        if job.id not in whole:
            builder.add(job)


def _field(cells: list[str], at: int) -> float:
    return -1 if cells[at] == "-1" else fields.number(cells[at], _KEYS[at], -1, fields.LARGEST / 1000)


def _job(cells: list[str], builder: TraceBuilder) -> TraceJob | None:
    run_s, allocated = _field(cells, _RUN), _field(cells, _ALLOCATED)
    count = allocated if allocated > 0 else _field(cells, _REQUESTED)
    if run_s < 0 or (not run_s and (count <= 0 or _field(cells, _STATUS) == _CANCELLED)):
        return None
    if count % 1 or not 0 < count <= JOB_TASK_LIMIT:
        raise InputError(f"neither {_KEYS[_ALLOCATED]} nor {_KEYS[_REQUESTED]} is from 1 to {JOB_TASK_LIMIT:,}")
    if (submit_s := _field(cells, _SUBMIT)) < 0:
        raise InputError(f"{_KEYS[_SUBMIT]} is not known")
    if _field(cells, _PREDECESSOR) > 0:
        builder.count("Jobs that followed another, and are submitted at their own times")
    memory_kib = kib if (kib := _field(cells, _REQUESTED_KIB)) > 0 else max(_field(cells, _USED_KIB), 0)
    shape = _shape(math.ceil(memory_kib / 1024) or builder.defaults.container.memory_mib)
    user, queue = (str(int(number)) if (number := _field(cells, at)) >= 0 else "default" for at in (_USER, _QUEUE))
    wait_s = _field(cells, _WAIT)
    return TraceJob(
        id=cells[0],
        kind=JobKind.GANG if count > 1 else JobKind.DAG,
        user=user,
        queue=queue,
        submit_ms=round(submit_s * 1000),
        end_ms=round((submit_s + wait_s + run_s) * 1000) if wait_s >= 0 else 0,
        tasks=[Tasks(shape).add(max(round(run_s * 1000), 1), int(count))],
    )


@lru_cache(4096)
def _shape(memory_mib: int) -> Shape:
    return Shape(Resource(memory_mib, 1))


def _lengthen(job: TraceJob, more_ms: int) -> None:
    (tasks,) = job.tasks
    job.tasks = [Tasks(tasks.shape).add(min(tasks.durations_ms[0] + more_ms, fields.LARGEST), job.task_count)]
    job.end_ms = 0
