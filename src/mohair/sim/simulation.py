"""Reads the inputs, and plays the trace once for each queue file."""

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
from mohair.model.resources import GPU
from mohair.model.units import count_of
from mohair.sim.configure import Configurer, read_site
from mohair.sim.findings import Findings, RunFindings, findings_of
from mohair.sim.machines import choose_machines
from mohair.sim.notes import Notes
from mohair.sim.outcome import Simulation
from mohair.sim.replay import Replay
from mohair.sim.results import Played
from mohair.sim.runner import read_runner
from mohair.sim.scenario import Scenario
from mohair.sim.timing import Heartbeats
from mohair.sim.traces import read_trace
from mohair.sim.traces.fields import LARGEST
from mohair.sim.traces.nodes import read_nodes
from mohair.sim.traces.reading import Reading
from mohair.sim.workload import Trace

StrPath = str | os.PathLike[str]

_MOST_EXACT_TASKS = 1_000_000
_MOST_NAMED = 8


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A run makes many objects and few cycles, and the collector would walk them again and again."""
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
    """The arguments are those of `mohair sim`. Raises `InputError` for a bad one, or a bad file.

    `lose_nodes` has pairs of a count and the second at which they go. `progress` is told the fraction done.
    """
    _check_types(nodes=nodes, queues=queues, seed=seed, arrival_rate=arrival_rate, lose_nodes=lose_nodes)
    _check(like, arrival_rate, lose_nodes)
    notes, source = Notes(), Path(trace)
    paths = [Path(queues)] if isinstance(queues, str | os.PathLike) else list(map(Path, queues))
    site, own_file = read_site(Path(conf) if conf else None)
    files = [read_queue_file(path) for path in paths]
    runner = read_runner(site)
    listed = None if nodes is None or isinstance(nodes, int) else read_nodes(Path(nodes), runner, notes)
    for size in {machine.capacity for machine in listed or ()}:
        runner = replace(runner, resource_types=runner.resource_types.union(dict(size.named)))
    if most_gpus := max((machine.capacity.get(GPU) for machine in listed or ()), default=0):
        runner = replace(runner, node_gpus=most_gpus)
    workload = read_trace(source, Reading(runner, notes, columns or {}, seed, skip_invalid))
    machines = listed or choose_machines(workload, nodes if isinstance(nodes, int) else None, runner, notes)
    _hasten(workload, arrival_rate)
    if (lost := sum(count for count, _ in lose_nodes)) > len(machines):
        raise InputError(f"cannot lose {lost} of {count_of(len(machines), 'node')}")

    configurer = Configurer(workload.jobs, machines, conf is not None, notes)
    beats = Heartbeats(runner.node_beat_ms, runner.master_beat_ms) if like == "hadoop" else None
    scenarios = [
        configurer.scenario(name, file.over(site), file, beats) for name, file in zip(_names(paths), files, strict=True)
    ] or [configurer.scenario("run", site, own_file, beats)]
    losses = [(round(at_s * 1000), count) for count, at_s in lose_nodes]
    if coarse := not beats and sum(job.task_count for job in workload.jobs) > _MOST_EXACT_TASKS:
        notes.add("The trace is large, so the end of a task is rounded up, by at most 1 s and 1% of its length.")
    scenarios = [replace(scenario, losses=losses, coarse=coarse, seed=seed) for scenario in scenarios]
    runs = _play(workload, scenarios, notes, progress or (lambda fraction: None))
    return Simulation(
        Findings(
            source=source,
            inputs=[source, *paths, *([] if nodes is None or isinstance(nodes, int) else [Path(nodes)])],
            trace=workload,
            scenario=scenarios[0],
            arrival_rate=arrival_rate,
            runs=runs,
            notes=notes.all(),
        )
    )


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


def _play(
    workload: Trace, scenarios: Sequence[Scenario], notes: Notes, progress: Callable[[float], None]
) -> list[RunFindings]:
    runs: list[RunFindings] = []

    def on_progress(ended: int) -> None:
        progress((len(runs) + ended / len(workload.jobs)) / len(scenarios))

    for scenario in scenarios:
        replay = Replay(workload.jobs, scenario, on_progress)
        if away := replay.shell.turned_away:
            notes.add(f"{count_of(len(away), 'node')} could not join. {away[0]}.")
        played = replay.run()
        if any(at_ms > played.end_ms for at_ms, _ in scenario.losses):
            notes.add("The last job ended before all the nodes that were to be lost had gone.")
        _note_missing_queues(scenario, replay, played, notes)
        runs.append(findings_of(scenario, played, runs[0] if runs else None))
    return runs


def _note_missing_queues(scenario: Scenario, replay: Replay, played: Played, notes: Notes) -> None:
    """A trace from one cluster is often tried with queues from another."""
    leaves = [path for path, queue in replay.shell.scheduler.tree.queues.items() if queue.spec.leaf]
    known = {name for path in leaves for name in (path, path.removeprefix("root."), path.rpartition(".")[2])}
    unplaced = {job.queue for job, path in zip(played.jobs, played.paths, strict=True) if not path}
    if missing := sorted(unplaced - known - scenario.queue_paths.keys()):
        notes.add(
            f"The trace uses queues that {scenario.name} does not have: {_some(missing)}. It has {_some(leaves)}. "
            "Add them, or a rule that places those jobs."
        )


def _some(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MOST_NAMED], *["..."] * (len(names) > _MOST_NAMED)])


def _hasten(workload: Trace, rate: float) -> None:
    """The gaps between submissions shrink, and the jobs stay as long as they were."""
    first_ms = workload.jobs[0].submit_ms
    for job in workload.jobs if rate != 1 else ():
        shift_ms = first_ms + math.floor((job.submit_ms - first_ms) / rate) - job.submit_ms
        job.submit_ms, job.end_ms = job.submit_ms + shift_ms, job.end_ms and job.end_ms + shift_ms


def _names(paths: Sequence[Path]) -> list[str]:
    """Each is also a directory's name. Files of one name are told apart by their directories, or by number."""
    for parts in [path.stem for path in paths], [path.resolve().parent.name for path in paths]:
        names = [re.sub(r"[^\w-]+", "-", part).strip("-")[:80] or "queues" for part in parts]
        if len({name.lower() for name in names}) == len(names):
            return names
    return [f"{name}-{number}" for number, name in enumerate(names, 1)]
