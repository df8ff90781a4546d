"""The JSON of Hadoop's Scheduler Load Simulator."""

from collections.abc import Iterable
from itertools import cycle, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from mohair.config.queues.values import INT_MAX
from mohair.model.errors import InputError
from mohair.model.requests import ExecutionType
from mohair.sim.traces import fields
from mohair.sim.traces.builder import JOB_LIMIT, JOB_TASK_LIMIT, NODE_LIMIT, TraceBuilder, check_tasks, task_count
from mohair.sim.traces.fields import Record
from mohair.sim.traces.source import TextSource
from mohair.sim.workload import MAP_PRIORITY, REDUCE_PRIORITY, JobKind, Shape, Tasks, TraceJob

_TASK = "container."
_START, _END, _HOST = "container.start.ms", "container.end.ms", "container.host"
_DURATIONS = ("container.duration.ms", "duration.ms")
_SHAPING = tuple(_TASK + key for key in ("type", "priority", "request.delay", "allocation.id", "execution.type"))
_JOB_KEYS = {f"job.{key}" for key in ("id", "user", "queue.name", "start.ms", "end.ms", "count", "tasks")}
_JOB_KEYS |= {"job.label.expression", "am.type", "yarn.sls.am.type", "num.nodes", "num.racks"}
_MAX_CACHED = 10_000


class _Layout(NamedTuple):
    """How the keys of a task are spelt. Most tasks have the same keys, so this is worked out once."""

    durations: tuple[str, ...]
    start: str
    end: str
    copies: str
    host: str
    shaping: tuple[str, ...]
    shapes: dict[tuple[Any, ...], Shape]


def read(source: TextSource, values: Iterable[tuple[int, Any]], builder: TraceBuilder) -> None:
    reader = _Reader(builder)
    for line, value in values:
        job = Record()
        try:
            job = fields.record(value, "a job")
            if "num.nodes" in job:
                racks = job.whole("num.racks", 1, 1, NODE_LIMIT)
                builder.name_hosts(job.whole("num.nodes", None, 1, NODE_LIMIT), cycle(range(racks)))
            if job and ("num.nodes" not in job or "job.tasks" in job):
                reader.add(job)
        except InputError as error:
            builder.refuse(source.at(line), job.get("job.id", len(builder.jobs)), error)
    if reader.ignored:
        listed = ", ".join(sorted(reader.ignored)[:8])
        builder.notes.add(f"Ignored {listed}. To count a resource, declare it in yarn.resource-types.")


def kind_of(job: Record, key: str) -> JobKind:
    try:
        return JobKind(job.text(key, JobKind.MAPREDUCE).lower())
    except ValueError:
        raise InputError(f"{key} is {fields.shown(job[key])}, and must be one of {', '.join(JobKind)}") from None


def execution_type(task: Record, key: str) -> ExecutionType:
    try:
        return ExecutionType(task.text(key, ExecutionType.GUARANTEED).upper())
    except ValueError:
        raise InputError(f"{key} is {fields.shown(task[key])}, and must be {' or '.join(ExecutionType)}") from None


class _Reader:
    def __init__(self, builder: TraceBuilder) -> None:
        self.ignored: set[str] = set()
        self._builder = builder
        self._defaults = builder.defaults
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._hosts: dict[str, str] = {}

    def add(self, job: Record) -> None:
        builder, type_key = self._builder, "yarn.sls.am.type" if "yarn.sls.am.type" in job else "am.type"
        for key in job.keys() - _JOB_KEYS:
            if not key.startswith("am.") or not fields.resource_name(key[3:], self._defaults.resource_types):
                self._ignore(key)
        made = TraceJob(
            id=job.text("job.id", len(builder.jobs)),
            kind=kind_of(job, type_key),
            user=job.text("job.user", "default"),
            queue=job.text("job.queue.name", "default"),
            submit_ms=job.whole("job.start.ms", 0),
            end_ms=job.whole("job.end.ms", 0),
            label=job.text("job.label.expression"),
            master_size=fields.resource(job, "am.", self._defaults.master, self._defaults.resource_types),
            tasks=self._tasks(job.listed("job.tasks")),
        )
        if made.kind is JobKind.STREAM and made.end_ms <= made.submit_ms:
            raise InputError("a stream runs until its job.end.ms, which must be after its job.start.ms")
        if made.kind is not JobKind.DAG and any(tasks.shape.delay_ms for tasks in made.tasks):
            builder.notes.add("Only dag jobs heed container.request.delay.")
        copies = job.whole("job.count", 1, -fields.LARGEST, JOB_LIMIT)
        if copies <= 1:
            builder.add(made)
            return
        for copy in range(copies):
            builder.add(replace(made, id=f"{made.id}_{copy}" if "job.id" in job else str(len(builder.jobs))))

    def _tasks(self, listed: list[Any]) -> list[Tasks]:
        by_shape: dict[Shape, Tasks] = {}
        if self._add_alike(listed, by_shape):
            return list(by_shape.values())
        by_shape.clear()
        total = 0
        for index, task in enumerate(listed, 1):
            try:
                if type(task) is not dict:
                    fields.record(task, "it")
                layout = self._layouts.get(tuple(task)) or self._lay_out(task)
                shape = self._shape(task, layout)
                count = task_count(task[layout.copies] or 1, layout.copies) if layout.copies else 1
                check_tasks(total := total + count)
                if not (tasks := by_shape.get(shape)):
                    tasks = by_shape[shape] = Tasks(shape)
                tasks.add(_duration_ms(task, layout), count, self._host(task[layout.host]) if layout.host else "")
            except InputError as error:
                raise type(error)(f"task {index}: {error}") from None
        check_tasks(total)
        return list(by_shape.values())

    def _add_alike(self, listed: list[Any], by_shape: dict[Shape, Tasks]) -> bool:
        """Add tasks in bulk, if all have the same keys and are plain and right. Otherwise each needs looking at."""
        if not 0 < len(listed) <= JOB_TASK_LIMIT or {*map(type, listed)} != {dict} or len({*map(len, listed)}) > 1:
            return False
        layout = self._layouts.get(tuple(listed[0])) or self._lay_out(listed[0])
        if layout.copies or layout.host or len(layout.durations) != 1 or len(layout.shaping) != len(listed[0]) - 1:
            return False
        try:
            durations_ms, at = list(map(itemgetter(*layout.durations), listed)), 0
            if {*map(type, durations_ms)} != {int} or min(durations_ms) <= 0 or max(durations_ms) > fields.LARGEST:
                return False
            for _, alike in groupby(listed, itemgetter(*layout.shaping) if layout.shaping else len):
                shape, count = self._shape(listed[at], layout), len(list(alike))
                by_shape.setdefault(shape, Tasks(shape)).durations_ms.fromlist(durations_ms[at : at + count])
                at += count
        except (KeyError, InputError):
            return False
        return True

    def _lay_out(self, task: dict[str, Any]) -> _Layout:
        spelt = {key.strip().lower(): key for key in task}
        shaping = []
        for key, own in spelt.items():
            name = key.removeprefix(_TASK)
            if key in _SHAPING or (name != key and fields.resource_name(name, self._defaults.resource_types)):
                shaping.append(own)
            elif key not in (*_DURATIONS, _START, _END, _HOST, "count"):
                self._ignore(own)
        if len(self._layouts) > _MAX_CACHED:
            self._layouts.clear()
        start, end, count, host = (spelt.get(key, "") for key in (_START, _END, "count", _HOST))
        durations = tuple(spelt[key] for key in _DURATIONS if key in spelt)
        return self._layouts.setdefault(tuple(task), _Layout(durations, start, end, count, host, tuple(shaping), {}))

    def _ignore(self, key: str) -> None:
        if len(self.ignored) < _MAX_CACHED:
            self.ignored.add(fields.text(key, "a key")[:60])

    def _shape(self, task: dict[str, Any], layout: _Layout) -> Shape:
        values = tuple([task[key] for key in layout.shaping])
        try:
            return layout.shapes[values]
        except (KeyError, TypeError):  # A list among the values cannot be looked up, and is refused below.
            given = fields.record(dict(zip(layout.shaping, values, strict=True)), "it")
        kind, priority, delay, allocation, execution = _SHAPING
        reduces = given.text(kind).lower() == "reduce"
        usual_priority = REDUCE_PRIORITY if reduces else MAP_PRIORITY
        shape = Shape(
            size=fields.resource(given, _TASK, self._defaults.container, self._defaults.resource_types),
            priority=given.whole(priority, usual_priority, -INT_MAX, INT_MAX),
            reduces=reduces,
            delay_ms=given.whole(delay, 0),
            allocation_id=given.whole(allocation, -1, -1, 1 << 63),
            execution_type=execution_type(given, execution),
        )
        if len(layout.shapes) < _MAX_CACHED:
            layout.shapes[values] = shape
        return shape

    def _host(self, value: object) -> str:
        if type(value) is not str:
            return "" if value is None else self._builder.host(fields.text(value, _HOST))
        if value not in self._hosts:
            self._hosts[value] = self._builder.host(fields.text(value, _HOST))
        return self._hosts[value]


def _duration_ms(task: dict[str, Any], layout: _Layout) -> int:
    for key in layout.durations:
        if (value := task[key]) is not None and value != "":
            if (duration_ms := fields.whole(value, key, -fields.LARGEST)) <= 0:
                raise InputError(f"{key} is {fields.shown(value)}, and a task needs a positive duration")
            return duration_ms
    if not (layout.start and layout.end):
        raise InputError(f"it has no duration: give {_DURATIONS[0]}, or {_START} and {_END}")
    start_ms, end_ms = fields.whole(task[layout.start], _START), fields.whole(task[layout.end], _END)
    if end_ms <= start_ms:
        raise InputError(f"it starts at {start_ms} and ends at {end_ms}, and a task needs a positive duration")
    return end_ms - start_ms
