"""`simulate`, which replays a trace once for each queue file and size of cluster, and what it returns."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from mohair.model.queue_names import resolve
from mohair.model.units import count_of
from mohair.sim.accuracy import Accuracy
from mohair.sim.findings import Findings, RunFindings, findings_of
from mohair.sim.inputs import Nodes, StrPath, read_inputs
from mohair.sim.notes import Notes
from mohair.sim.replay import Replay
from mohair.sim.results import JobResult, ReplayResult
from mohair.sim.scenario import Scenario
from mohair.sim.summary import Change, Summary
from mohair.sim.workload import Trace

_MAX_NAMED = 8


class Run:
    """The trace under one queue file, on so many `nodes`.

    `jobs` are in the order of submission, and `changes` are from the first run.
    """

    name: str
    nodes: int
    jobs: Sequence[JobResult]
    summary: Summary
    changes: Sequence[Change]

    def __init__(self, findings: RunFindings) -> None:
        self.name = findings.name
        self.nodes = findings.nodes
        self.jobs = findings.result.jobs
        self.summary = findings.summary
        self.changes = findings.changes


class Simulation:
    """The runs of one trace.

    `notes` say what was assumed or left out, and `accuracy` how near the replay is to what really happened, if the
    trace says. As text, it is the summary that `mohair sim` prints.
    """

    runs: Sequence[Run]
    notes: Sequence[str]
    accuracy: Sequence[Accuracy]

    def __init__(self, findings: Findings) -> None:
        self.runs = [Run(run) for run in findings.runs]
        self.notes = findings.notes
        self.accuracy = findings.accuracy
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
    trace: StrPath | Sequence[StrPath],
    *,
    conf: StrPath | None = None,
    nodes: Nodes = None,
    queues: StrPath | Sequence[StrPath] = (),
    like: Literal["mohair", "hadoop"] = "mohair",
    seed: int = 0,
    arrival_rate: float = 1,
    lose_nodes: Sequence[tuple[int, float]] = (),
    columns: Mapping[str, str] | None = None,
    skip_invalid: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Simulation:
    """Replay a trace, or several together, under each queue file. The arguments are those of `mohair sim`.

    `nodes` is a file, a count, or a list of counts to compare, with or without a file. `lose_nodes` has pairs of a
    count and the second at which they go. `progress` is told the fraction done. Raises `InputError` for a bad argument
    or a bad file.
    """
    inputs = read_inputs(
        trace,
        conf=conf,
        nodes=nodes,
        queues=queues,
        like=like,
        seed=seed,
        arrival_rate=arrival_rate,
        lose_nodes=lose_nodes,
        columns=columns,
        skip_invalid=skip_invalid,
    )
    scenarios, recorded = inputs.scenarios(), inputs.as_recorded()
    if recorded and len(scenarios) == 1 and not scenarios[0].has_cluster_of(recorded):
        (only,) = scenarios  # It is compared with the cluster as it was.
        name = only.name if inputs.queues and only.name.lower() != recorded.name else "changed"
        scenarios = [replace(recorded, losses=only.losses), replace(only, name=name)]
    results: list[ReplayResult] = []

    def on_progress(ended: int) -> None:
        if progress:
            progress((len(results) + ended / len(inputs.trace.jobs)) / len(scenarios))

    for scenario in scenarios:
        results.append(replayed(inputs.trace, scenario, inputs.notes, on_progress))
    return Simulation(findings_of(inputs, scenarios, results))


def replayed(trace: Trace, scenario: Scenario, notes: Notes, on_progress: Callable[[int], None]) -> ReplayResult:
    """Replay a trace under one scenario, and note what was odd. `on_progress` is told how many jobs have ended."""
    replay = Replay(trace.jobs, scenario, on_progress)
    if refusals := replay.shell.refusals:
        notes.add(f"{count_of(len(refusals), 'node')} could not join. {refusals[0]}.")
    result = replay.run()
    if any(at_ms > result.end_ms for at_ms, _ in scenario.losses):
        notes.add("The last job ended before all the nodes that were to be lost had gone.")
    _note_missing_queues(scenario, replay, result, notes)
    _note_namesakes(scenario, replay, result, notes)
    return result


def _note_missing_queues(scenario: Scenario, replay: Replay, result: ReplayResult, notes: Notes) -> None:
    """Note the trace's queues that the scenario lacks, as when they come from different clusters."""
    leaves = [path for path, queue in replay.shell.scheduler.tree.queues.items() if queue.spec.leaf]
    unplaced = {job.queue for job, path in zip(result.jobs, result.paths, strict=True) if not path}
    if missing := sorted(name for name in unplaced - scenario.queue_paths.keys() if not resolve(name, leaves)):
        notes.add(
            f"The trace uses queues that {scenario.name} does not have: {_first_few(missing)}. "
            f"It has {_first_few(leaves)}. Add them, or a rule that places those jobs."
        )


def _note_namesakes(scenario: Scenario, replay: Replay, result: ReplayResult, notes: Notes) -> None:
    """Note the queues that were created for jobs whose queue name is the end of a declared queue's path."""
    declared = [path for path, queue in replay.shell.scheduler.tree.queues.items() if not queue.spec.dynamic]
    for path in sorted(set(filter(None, result.paths)).difference(declared)):
        if meant := [each for each in declared if each.endswith(path.removeprefix("root"))]:
            notes.add(
                f"Under {scenario.name}, jobs ran in the new queue {path}, as they would on Hadoop, and outside the "
                f"limits of {_first_few(meant)}. If that is the queue meant, give its full path in the trace."
            )


def _first_few(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MAX_NAMED], "..."] if len(names) > _MAX_NAMED else names)
