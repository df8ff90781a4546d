"""A cluster's list of applications, which gives each one's memory-seconds but not its containers."""

from collections.abc import Iterable, Iterator
from typing import Any
from xml.parsers import expat

from mohair.model.errors import InputError
from mohair.model.resources import Resource
from mohair.sim.traces import fields
from mohair.sim.traces.builder import JOB_TASK_LIMIT, TraceBuilder
from mohair.sim.traces.fields import Record
from mohair.sim.traces.source import LINE_LIMIT_MIB, TextSource
from mohair.sim.workload import JobKind, Shape, Tasks, TraceJob

_STEP_MIB = 1024
_LARGEST_MIB = 8192
_MODEL = (
    "The list gives memory-seconds, not containers. Each application holds its average memory for its whole run: a "
    "master, and containers of one vcore and 1 to 8 GiB, sized by its memory-seconds for each vcore-second. Time that "
    "it spent waiting for containers is replayed as running time."
)
# What `mohair apps --json` calls the fields of Hadoop's reply.
_OUR_NAMES = {
    "submitted_ms": "startedtime",
    "launched_ms": "launchtime",
    "finished_ms": "finishedtime",
    "memory_mib_seconds": "memoryseconds",
    "vcore_seconds": "vcoreseconds",
    "unmanaged": "unmanagedapplication",
}


def is_one(value: Record) -> bool:
    return "startedtime" in value or "submitted_ms" in value


def read(source: TextSource, values: Iterable[tuple[int, Any]], builder: TraceBuilder) -> None:
    builder.notes.add(_MODEL)
    idle = 0
    for line, value in values:
        app = Record()
        try:
            given = fields.record(value, "an application")
            app = Record({_OUR_NAMES.get(key, key): each for key, each in given.items()})
            if job := _job(app, builder):
                builder.add(job)
            else:
                idle += 1
        except InputError as error:
            builder.refuse(source.at(line), app.get("id", ""), error)
    if idle:
        builder.notes.add(f"Left out {idle} that used nothing, or whose use is not known.")


def in_xml(source: TextSource) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each `<app>` of an XML reply, with the text of its own children."""
    parser = expat.ParserCreate()
    path: list[str] = []
    apps: list[tuple[int, dict[str, str]]] = []

    def start(tag: str, attributes: object) -> None:
        path.append(tag.lower())
        if path[0] not in ("apps", "app") or len(path) > 16:
            raise InputError(f"{source.at(parser.CurrentLineNumber)}: <{tag}> is not part of a list of applications")
        if path[-1] == "app" and len(path) <= 2:
            apps.append((parser.CurrentLineNumber, {}))

    def take(text: str) -> None:
        if path[-2:-1] == ["app"] and len(path) <= 3:
            _, app = apps[-1]
            if len(so_far := app.get(path[-1], "")) < LINE_LIMIT_MIB << 10:
                app[path[-1]] = so_far + text

    def refuse(*_: object) -> None:
        raise InputError(f"{source.at(parser.CurrentLineNumber)}: entities are not expanded")

    parser.StartElementHandler, parser.EndElementHandler = start, lambda tag: path.pop()
    parser.CharacterDataHandler, parser.EntityDeclHandler = take, refuse
    try:
        for chunk in source.chunks():
            parser.Parse(chunk.lstrip() if chunk is source.head else chunk)
            yield from apps[:-1]
            del apps[:-1]
        parser.Parse("", True)
    except expat.ExpatError as error:
        raise InputError(f"{source.at(error.lineno)}: not valid XML: {expat.ErrorString(error.code)}") from None
    yield from apps


def _job(app: Record, builder: TraceBuilder) -> TraceJob | None:
    def amount(key: str) -> int:
        return max(app.whole(key, 0, -1, 1 << 62), 0)

    submit_ms, end_ms = app.whole("startedTime"), amount("finishedTime")
    end_ms = end_ms or submit_ms + amount("elapsedTime")
    run_ms = min(end_ms - max(amount("launchTime"), submit_ms), fields.LARGEST)
    if run_ms <= 0:
        return None
    # Hadoop before 2.6 counts no seconds, and says only what a running application holds.
    memory_mib = amount("memorySeconds") * 1000 / run_ms or amount("allocatedMB")
    vcores = amount("vcoreSeconds") * 1000 / run_ms or amount("allocatedVCores")
    if not memory_mib:
        return None
    master = None if str(app.get("unmanagedapplication")).strip().lower() == "true" else builder.defaults.master
    if master and memory_mib < master.memory_mib + _STEP_MIB / 2:
        master = None  # It had no more than a master, and one container stands for that.
    if master:
        memory_mib, vcores = memory_mib - master.memory_mib, vcores - master.vcores
    return TraceJob(
        id=app.text("id", len(builder.jobs)),
        name=app.text("name"),
        kind=JobKind.DAG,
        user=app.text("user", "default"),
        queue=app.text("queue", "default"),
        priority=app.whole("priority", 0, -(1 << 31), 1 << 31),
        label=app.text("appNodeLabelExpression"),
        submit_ms=submit_ms,
        end_ms=end_ms,
        master_size=master,
        tasks=[_containers(memory_mib, vcores, run_ms)],
    )


def _containers(memory_mib: float, vcores: float, run_ms: int) -> Tasks:
    """Containers that come to this much memory on average. All but one last for the whole run."""
    if memory_mib < _STEP_MIB:
        return Tasks(Shape(Resource(max(round(memory_mib), 1), 1))).add(run_ms)
    each_mib = round(memory_mib / max(vcores, 1) / _STEP_MIB) * _STEP_MIB
    each_mib = max(min(each_mib, _LARGEST_MIB, int(memory_mib) // _STEP_MIB * _STEP_MIB), _STEP_MIB)
    count, rest_mib = divmod(memory_mib, each_mib)
    tasks = Tasks(Shape(Resource(each_mib, 1))).add(run_ms, fields.whole(count, "its containers", 1, JOB_TASK_LIMIT))
    return tasks.add(rest_ms) if (rest_ms := round(run_ms * rest_mib / each_mib)) else tasks
