"""SYNTH, a description from which jobs are drawn at random."""

import math
from collections.abc import Callable, Iterable
from random import Random
from typing import Any, TypeVar

from mohair.model.errors import InputError
from mohair.model.resources import Resource
from mohair.sim.traces import fields
from mohair.sim.traces.builder import JOB_LIMIT, JOB_TASK_LIMIT, NODE_LIMIT, TraceBuilder, check_tasks
from mohair.sim.traces.fields import Record
from mohair.sim.traces.sls import execution_type, kind_of
from mohair.sim.traces.source import TextSource
from mohair.sim.workload import MAP_PRIORITY, REDUCE_PRIORITY, JobKind, Shape, Tasks, TraceJob

T = TypeVar("T")

_MIN_MIB = 1024


def read(source: TextSource, values: Iterable[tuple[int, Any]], builder: TraceBuilder) -> None:
    for line, value in values:
        try:
            _Generator(fields.record(value, "the description"), builder).run()
        except InputError as error:
            raise InputError(f"{source.at(line)}: {error}") from None


class _Generator:
    def __init__(self, description: Record, builder: TraceBuilder) -> None:
        self._description = description
        self._builder = builder
        seed = description.whole("rand_seed", 0, -(1 << 63), 1 << 63)
        self._rng = Random(f"{seed}/{builder.seed}")
        nodes = description.whole("num_nodes", 0, 0, NODE_LIMIT)
        per_rack = description.whole("nodes_per_rack", nodes or 1, 1)
        self._hosts = builder.name_hosts(nodes, (number // per_rack for number in range(nodes))) or [""]

    def run(self) -> None:
        workloads = _records(self._description, "workloads")
        for _ in range(self._description.whole("num_jobs", None, 1, JOB_LIMIT)):
            workload = self._pick(workloads, [each.get("workload_weight", 1) for each in workloads], "workload_weight")
            classes = _records(workload, "job_classes")
            chosen = self._pick(classes, [each.get("class_weight", 1) for each in classes], "class_weight")
            self._builder.add(self._job(workload, chosen if "tasks" in chosen else _from_older_form(chosen)))

    def _job(self, workload: Record, job_class: Record) -> TraceJob:
        kind, submit_ms = kind_of(job_class, "type"), self._start_ms(workload)
        tasks = [made for group in _records(job_class, "tasks") if (made := self._tasks(group)).durations_ms]
        check_tasks(sum(len(each.durations_ms) for each in tasks))
        if "reservation" in job_class:
            self._builder.notes.add("Reservations and their deadlines are not simulated.")
        duration_s = self._sampler(job_class, "duration", None if kind is JobKind.STREAM else 0)()
        return TraceJob(
            id=f"job_{len(self._builder.jobs)}",
            name=job_class.text("class_name"),
            kind=kind,
            user=job_class.text("user_name", "default"),
            queue=workload.text("queue_name", "default"),
            submit_ms=submit_ms,
            end_ms=submit_ms + _ms(duration_s),
            master_size=self._builder.defaults.master,
            tasks=tasks,
        )

    def _tasks(self, group: Record) -> Tasks:
        """Draw a job's tasks.

        Every job has at least one task of each group, unless the group's count is a plain zero.
        """
        reduces = group.text("type").lower() == "reduce"
        memory, vcores = self._sampler(group, "max_memory", _MIN_MIB)(), self._sampler(group, "max_vcores", 1)()
        shape = Shape(
            size=Resource(max(round(memory), _MIN_MIB), max(round(vcores), 1)),
            priority=group.whole("priority", REDUCE_PRIORITY if reduces else MAP_PRIORITY),
            reduces=reduces,
            execution_type=execution_type(group, "execution_type"),
        )
        tasks, draw_time, count = Tasks(shape), self._sampler(group, "time"), self._sampler(group, "count", 1)()
        for _ in range(max(fields.whole(max(count, 0), "count", 0, JOB_TASK_LIMIT), count > 0)):
            tasks.add(_ms(draw_time()), 1, self._rng.choice(self._hosts))
        return tasks

    def _start_ms(self, workload: Record) -> int:
        steps = _records(workload, "time_distribution")
        times = [step.whole("time", None, 0, fields.LARGEST // 1000) for step in steps]
        at = self._pick(list(range(len(steps))), [step.get("weight", 0) for step in steps], "weight")
        return 1000 * self._rng.randrange(times[at], max([times[at] + 1, *times[at + 1 : at + 2]]))

    def _pick(self, choices: list[T], weights: list[Any], key: str) -> T:
        amounts = [fields.number(weight, key) for weight in weights]
        if len(amounts) != len(choices) or not any(amounts):
            raise InputError(f"each choice needs a {key}, and one must be above zero")
        return self._rng.choices(choices, amounts)[0]

    def _sampler(self, owner: Record, key: str, default: float | None = None) -> Callable[[], float]:
        given = owner.get(key, default)
        spec = fields.record(given, key) if isinstance(given, dict) else Record(val=given)
        if "discrete" in spec:
            choices = [fields.number(choice, key) for choice in fields.items(spec["discrete"], "discrete")]
            weights = fields.items(spec.get("weights", [1] * len(choices)), "weights")
            return lambda: self._pick(choices, weights, f"weight for {key}")
        mean = fields.number(spec.get("val"), key)
        if "std" not in spec or not mean:
            return lambda: mean
        deviation = fields.number(spec["std"], f"std of {key}") or mean / 6
        distribution = spec.text("dist", "LOGNORM").upper()
        if distribution == "NORM":
            return lambda: max(self._rng.normalvariate(mean, deviation), mean / 1000)
        if distribution != "LOGNORM":
            raise InputError(f"dist of {key} is {fields.shown(spec['dist'])}, and must be LOGNORM or NORM")
        variance = math.log1p(min(deviation / mean, 1e6) ** 2)
        return lambda: self._rng.lognormvariate(math.log(mean) - variance / 2, math.sqrt(variance))


def _records(owner: Record, key: str) -> list[Record]:
    if not (listed := fields.items(owner.get(key), key)):
        raise InputError(f"{key} is empty")
    return [fields.record(each, f"an entry of {key}") for each in listed]


def _ms(seconds: float) -> int:
    return min(max(round(seconds * 1000), 1), fields.LARGEST)


def _from_older_form(job_class: Record) -> Record:
    def drawn(stem: str) -> dict[str, Any] | None:
        mean = job_class.get(f"{stem}_avg")
        return None if mean is None else {"val": mean, "std": job_class.get(f"{stem}_stddev")}

    tasks = [
        {
            "type": phase,
            "count": drawn(f"{phase[0]}tasks") or 0,
            "time": drawn(f"{phase[0]}time") or (None if drawn(f"{phase[0]}tasks") else 0),
            "max_memory": drawn(f"{phase}_max_memory"),
            "max_vcores": drawn(f"{phase}_max_vcores"),
            "execution_type": job_class.get(f"{phase}_execution_type"),
        }
        for phase in ("map", "reduce")
    ]
    newer = {"tasks": tasks, "duration": drawn("dur"), "reservation": job_class.get("chance_of_reservation")}
    return Record(job_class | fields.record(newer, "a class"))
