"""A cluster's list of applications, which gives each one's memory-seconds, and sometimes its containers."""

from collections.abc import Iterable, Iterator
from typing import Any
from xml.parsers import expat

from mohair.model.errors import InputError
from mohair.model.resources import GPU, Resource
from mohair.sim.traces import containers, fields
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
    "label": "appnodelabelexpression",
}


def is_one(value: Record) -> bool:
    """Whether this is an application, or a reply that has some, or none."""
    return any(key in value for key in ("startedtime", "submitted_ms", "apps", "app"))


def read(source: TextSource, values: Iterable[tuple[int, Any]], builder: TraceBuilder) -> None:
    for line, value in values:
        for each in _applications(value, source.at(line)):
            app = Record()
            try:
                given = fields.record(each, "an application")
                app = Record({_OUR_NAMES.get(key, key): each for key, each in given.items()})
                _add(app, builder)
            except InputError as error:
                builder.refuse(source.at(line), app.get("id", ""), error)


def _applications(value: object, where: str) -> list[Any]:
    """The applications of a whole reply, or else the value itself."""
    if not isinstance(value, dict) or (value and not {"apps", "app"} & set(map(str.lower, value))):
        return [value]
    reply = fields.record(value, f"{where}: this")
    inner = fields.record(reply.get("apps", reply), f"{where}: apps").get("app", [])
    return inner if isinstance(inner, list) else [inner]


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


def _add(app: Record, builder: TraceBuilder) -> None:
    submit_ms = fields.calendar_ms(app, "startedTime")
    finished_ms = fields.calendar_ms(app, "finishedTime", 0)
    end_ms = finished_ms or submit_ms + _amount(app, "elapsedTime")
    if end_ms == submit_ms and not finished_ms:
        builder.count("Applications left out because they had not ended")
        return
    is_unmanaged = str(app.get("unmanagedapplication")).strip().lower() == "true"
    if ran := _last_attempt(app, end_ms):
        builder.notes.add(containers.MODEL)
        master, tasks = containers.master_and_tasks(ran, is_unmanaged)
    else:
        builder.notes.add(_MODEL)
        run_ms = min(end_ms - max(fields.calendar_ms(app, "launchTime", 0), submit_ms), fields.LARGEST)
        master, tasks = _averaged(app, run_ms, None if is_unmanaged else builder.defaults.master)
    if not tasks:
        builder.count("Applications left out because they used nothing, or their use is not known")
        return
    job = TraceJob(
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
        tasks=tasks,
        is_averaged=not ran,
    )
    builder.add_once(job, is_exact=bool(ran))


def _amount(app: Record, key: str) -> int:
    return max(app.whole(key, 0, -1, 1 << 62), 0)


def _last_attempt(app: Record, end_ms: int) -> list[containers.Ran]:
    """The containers that `mohair status --json` lists for the last attempt, unless the cluster has forgotten most."""
    attempts: dict[str, list[containers.Ran]] = {}
    held = 0
    for each in sorted((fields.record(each, "a container") for each in app.listed("containers")), key=_id):
        size = fields.our_size(each.get("size"), "size")
        times_ms = fields.calendar_ms(each, "created_ms"), fields.calendar_ms(each, "finished_ms", 0) or end_ms
        ran = containers.Ran(size, each.whole("priority", 0, -(1 << 31), 1 << 31), *times_ms)
        attempts.setdefault("".join(_id(each)[:1]), []).append(ran)
        held += size.memory_mib * (ran.finished_ms - ran.created_ms)
    return attempts[max(attempts)] if attempts and held >= _amount(app, "memorySeconds") * 1000 / 2 else []


def _id(container: Record) -> list[str]:
    """A container's attempt and number, padded so that they sort."""
    return [part.zfill(12) for part in container.text("id").split("_")[-2:]]


def _averaged(app: Record, run_ms: int, master: Resource | None) -> tuple[Resource | None, list[Tasks]]:
    """A master and tasks that hold what the application held on average."""
    if run_ms <= 0:
        return None, []
    # Hadoop before 2.6 counts no seconds, and says only what a running application holds.
    memory_mib = _amount(app, "memorySeconds") * 1000 / run_ms or _amount(app, "allocatedMB")
    vcores = _amount(app, "vcoreSeconds") * 1000 / run_ms or _amount(app, "allocatedVCores")
    if not memory_mib:
        return None, []
    if master and memory_mib < master.memory_mib + _STEP_MIB / 2:
        master = None  # It had no more than a master, and one container stands for that.
    if master:
        memory_mib, vcores = memory_mib - master.memory_mib, vcores - master.vcores
    named = (fields.items(pair, "named_seconds") for pair in app.listed("named_seconds"))
    if gpu_s := sum(fields.whole(pair[-1], "named_seconds") for pair in named if pair[:1] == [GPU]):
        gpus = gpu_s * 1000 / run_ms
        count = fields.whole(max(round(gpus), 1), "its GPUs", 1, JOB_TASK_LIMIT)
        size = Resource(max(round(memory_mib / gpus), 1), max(round(vcores / gpus), 1), ((GPU, 1),))
        return master, [Tasks(Shape(size)).add(round(gpu_s * 1000 / count), count)]
    return master, [_containers(memory_mib, vcores, run_ms)]


def _containers(memory_mib: float, vcores: float, run_ms: int) -> Tasks:
    """Containers that come to this much memory on average. All but one last for the whole run."""
    if memory_mib < _STEP_MIB:
        return Tasks(Shape(Resource(max(round(memory_mib), 1), 1))).add(run_ms)
    each_mib = round(memory_mib / max(vcores, 1) / _STEP_MIB) * _STEP_MIB
    each_mib = max(min(each_mib, _LARGEST_MIB, int(memory_mib) // _STEP_MIB * _STEP_MIB), _STEP_MIB)
    count, rest_mib = divmod(memory_mib, each_mib)
    tasks = Tasks(Shape(Resource(each_mib, 1))).add(run_ms, fields.whole(count, "its containers", 1, JOB_TASK_LIMIT))
    return tasks.add(rest_ms) if (rest_ms := round(run_ms * rest_mib / each_mib)) else tasks
