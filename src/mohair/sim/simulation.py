"""`simulate`, which reads the inputs and replays the trace once for each queue file, and what it returns."""

import gc
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct, ValidationError, convert, to_builtins
from msgspec.structs import replace

from mohair.config.queue_files import read_queue_file
from mohair.model.errors import InputError
from mohair.model.queue_names import resolve
from mohair.model.resources import GPU
from mohair.model.units import count_of
from mohair.sim.configure import Configurer, read_site
from mohair.sim.findings import Findings, RunFindings, findings_of
from mohair.sim.machines import choose_machines
from mohair.sim.notes import Notes
from mohair.sim.replay import Replay
from mohair.sim.results import JobResult, ReplayResult
from mohair.sim.scenario import Scenario
from mohair.sim.sls_settings import read_sls_settings
from mohair.sim.summary import Change, Summary
from mohair.sim.timing import Heartbeats
from mohair.sim.traces import read_trace
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.traces.fields import LARGEST
from mohair.sim.traces.nodes import read_nodes
from mohair.sim.workload import Trace

StrPath = str | os.PathLike[str]

_MAX_EXACT_TASKS = 1_000_000
_MAX_NAMED = 8


class Run:
    """The trace under one queue file. `jobs` are in the order of submission, and `changes` are from the first run."""

    name: str
    jobs: Sequence[JobResult]
    summary: Summary
    changes: Sequence[Change]

    def __init__(self, findings: RunFindings) -> None:
        self.name = findings.name
        self.jobs = findings.result.jobs
        self.summary = findings.summary
        self.changes = findings.changes


class Simulation:
    """The runs of one trace.

    `notes` say what was assumed or left out. As text, it is the summary that `mohair sim` prints.
    """

    runs: Sequence[Run]
    notes: Sequence[str]

    def __init__(self, findings: Findings) -> None:
        self.runs = [Run(run) for run in findings.runs]
        self.notes = findings.notes
        self._findings = findings

    def __str__(self) -> str:
        from mohair.sim.report.text import as_text

        return as_text(self._findings)

    def write(self, directory: StrPath) -> None:
        """Write the report, the summary and each run's tables. With several runs, those go in a directory for each."""
        from mohair.sim.report.files import write_all

        write_all(self._findings, Path(directory))


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Run the garbage collector rarely: a run makes many objects and few cycles."""
    thresholds = gc.get_threshold()
    gc.set_threshold(max(thresholds[0], 100_000), *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_collecting_rarely()
def simulate(
    trace: StrPath,
    *,
    conf: StrPath | None = None,
    nodes: StrPath | int | None = None,
    queues: StrPath | Sequence[StrPath] = (),
    like: Literal["mohair", "hadoop"] = "mohair",
    seed: int = 0,
    arrival_rate: float = 1,
    lose_nodes: Sequence[tuple[int, float]] = (),
    columns: Mapping[str, str] | None = None,
    skip_invalid: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Simulation:
    """Replay a trace under each queue file. The arguments are those of `mohair sim`.

    `lose_nodes` has pairs of a count and the second at which they go. `progress` is told the fraction done. Raises
    `InputError` for a bad argument or a bad file.
    """
    _check_types(nodes=nodes, queues=queues, seed=seed, arrival_rate=arrival_rate, lose_nodes=lose_nodes)
    _check(like, arrival_rate, lose_nodes)
    notes, source = Notes(), Path(trace)
    paths = [Path(queues)] if isinstance(queues, str | os.PathLike) else list(map(Path, queues))
    properties, own_file = read_site(Path(conf) if conf else None)
    files = [read_queue_file(path) for path in paths]
    defaults = read_sls_settings(properties)
    inputs, listed = [source, *paths], []
    if nodes is not None and not isinstance(nodes, int):
        inputs.append(Path(nodes))
        listed = read_nodes(Path(nodes), defaults, notes)
    for size in {machine.capacity for machine in listed}:
        defaults = replace(defaults, resource_types=defaults.resource_types.union(dict(size.named)))
    if max_gpus := max((machine.capacity.get(GPU) for machine in listed), default=0):
        defaults = replace(defaults, node_gpus=max_gpus)
    workload = read_trace(source, TraceBuilder(defaults, notes, columns or {}, seed, skip_invalid))
    machines = listed or choose_machines(workload, nodes if isinstance(nodes, int) else None, defaults, notes)
    _scale_arrivals(workload, arrival_rate)
    if (lost := sum(count for count, _ in lose_nodes)) > len(machines):
        raise InputError(f"cannot lose {lost} of {count_of(len(machines), 'node')}")

    configurer = Configurer(workload.jobs, machines, conf is not None, notes)
    heartbeats = Heartbeats(defaults.node_heartbeat_ms, defaults.master_heartbeat_ms) if like == "hadoop" else None
    scenarios = [
        configurer.scenario(name, file.over(properties), file, heartbeats)
        for name, file in zip(_names(paths), files, strict=True)
    ] or [configurer.scenario("run", properties, own_file, heartbeats)]
    losses = [(round(at_s * 1000), count) for count, at_s in lose_nodes]
    if coarse := not heartbeats and sum(job.task_count for job in workload.jobs) > _MAX_EXACT_TASKS:
        notes.add("The trace is large, so the end of a task is rounded up, by at most 1 s and 1% of its length.")
    scenarios = [replace(scenario, losses=losses, coarse=coarse, seed=seed) for scenario in scenarios]
    runs = _replay_all(workload, scenarios, notes, progress or (lambda fraction: None))
    return Simulation(Findings(source, inputs, workload, scenarios[0], arrival_rate, runs, notes.all()))


class _Arguments(Struct):
    nodes: str | int | None
    queues: str | list[str]
    seed: int
    arrival_rate: float
    lose_nodes: list[tuple[int, float]]


def _check_types(**arguments: object) -> None:
    try:
        convert(to_builtins(arguments, enc_hook=os.fspath), _Arguments)
    except (ValidationError, TypeError) as error:
        raise InputError(f"simulate: {str(error).replace('`$.', '`')}") from None


def _check(like: str, arrival_rate: float, lose_nodes: Sequence[tuple[int, float]]) -> None:
    if like not in ("mohair", "hadoop"):
        raise InputError(f"like is {like!r}, and must be mohair or hadoop")
    if not 0.001 <= arrival_rate <= 1e6:
        raise InputError(f"the arrival rate is {arrival_rate}, and must be from 0.001 to 1,000,000")
    for count, at_s in lose_nodes:
        if count < 1 or not 0 <= at_s * 1000 <= LARGEST:
            raise InputError(f"cannot lose {count} nodes at {at_s} s; give a count from 1 and a time from 0")


def _replay_all(
    workload: Trace, scenarios: Sequence[Scenario], notes: Notes, progress: Callable[[float], None]
) -> list[RunFindings]:
    runs: list[RunFindings] = []

    def on_progress(ended: int) -> None:
        progress((len(runs) + ended / len(workload.jobs)) / len(scenarios))

    for scenario in scenarios:
        replay = Replay(workload.jobs, scenario, on_progress)
        if refusals := replay.shell.refusals:
            notes.add(f"{count_of(len(refusals), 'node')} could not join. {refusals[0]}.")
        result = replay.run()
        if any(at_ms > result.end_ms for at_ms, _ in scenario.losses):
            notes.add("The last job ended before all the nodes that were to be lost had gone.")
        _note_missing_queues(scenario, replay, result, notes)
        runs.append(findings_of(scenario, result, runs[0] if runs else None))
    return runs


def _note_missing_queues(scenario: Scenario, replay: Replay, result: ReplayResult, notes: Notes) -> None:
    """Note the trace's queues that the scenario lacks, as when they come from different clusters."""
    leaves = [path for path, queue in replay.shell.scheduler.tree.queues.items() if queue.spec.leaf]
    unplaced = {job.queue for job, path in zip(result.jobs, result.paths, strict=True) if not path}
    if missing := sorted(name for name in unplaced - scenario.queue_paths.keys() if not resolve(name, leaves)):
        notes.add(
            f"The trace uses queues that {scenario.name} does not have: {_first_few(missing)}. "
            f"It has {_first_few(leaves)}. Add them, or a rule that places those jobs."
        )


def _first_few(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MAX_NAMED], "..."] if len(names) > _MAX_NAMED else names)


def _scale_arrivals(workload: Trace, rate: float) -> None:
    """Divide the gaps between submissions by `rate`. The jobs stay as long as they were."""
    first_ms = workload.jobs[0].submit_ms
    for job in workload.jobs:
        shift_ms = first_ms + math.floor((job.submit_ms - first_ms) / rate) - job.submit_ms
        job.submit_ms, job.end_ms = job.submit_ms + shift_ms, job.end_ms and job.end_ms + shift_ms


def _names(paths: Sequence[Path]) -> list[str]:
    """A name for each run and its directory. Files of one name are told apart by their directories, or by number."""
    for parts in [path.stem for path in paths], [path.resolve().parent.name for path in paths]:
        names = [re.sub(r"[^\w-]+", "-", part).strip("-")[:80] or "queues" for part in parts]
        if len({name.lower() for name in names}) == len(names):
            return names
    return [f"{name}-{number}" for number, name in enumerate(names, 1)]
