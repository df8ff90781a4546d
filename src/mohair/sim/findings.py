"""The results and figures from which the reports are made."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from mohair.model.queue_names import full_path, relative_path, resolve
from mohair.sim.inputs import Inputs
from mohair.sim.results import ReplayResult
from mohair.sim.scenario import Scenario
from mohair.sim.summary import Change, Summary, compare, summarise
from mohair.sim.workload import Trace


class RunFindings(Struct, frozen=True):
    """One run's results and figures.

    `queue_names` has how each queue's path is shown, and `groups` that name for each job.
    """

    name: str
    nodes: int
    result: ReplayResult
    queue_names: dict[str, str]
    groups: list[str]
    summary: Summary
    changes: list[Change]


class Findings(Struct, frozen=True):
    """The inputs and all the runs. `scenario` is the first run's. The others differ only in queues and nodes."""

    source_name: str
    inputs: Sequence[Path]
    trace: Trace
    scenario: Scenario
    arrival_rate: float
    runs: Sequence[RunFindings]
    notes: Sequence[str]


def findings_of(inputs: Inputs, scenarios: Sequence[Scenario], results: Sequence[ReplayResult]) -> Findings:
    """Work out each run's figures, and compare the later runs with the first."""
    runs: list[RunFindings] = []
    for scenario, result in zip(scenarios, results, strict=True):
        names, groups = _queue_names(scenario, result), queues_of_jobs(scenario, result)
        changes = compare(runs[0].result.jobs, result.jobs, runs[0].groups) if runs else []
        summary = summarise(result, groups)
        runs.append(RunFindings(scenario.name, len(scenario.machines), result, names, groups, summary, changes))
    notes = inputs.notes.all()
    return Findings(inputs.source_name, inputs.paths, inputs.trace, scenarios[0], inputs.arrival_rate, runs, notes)


def queues_of_jobs(scenario: Scenario, result: ReplayResult) -> list[str]:
    """The name that is shown for each job's queue. A job that no queue took counts in the one that it asked for."""
    names, queues = _queue_names(scenario, result), scenario.settings.scheduler.queues
    paths = {*result.usage, *(queue.path for queue in queues.root.walk())} if queues else set(result.usage)

    @cache
    def asked_for(name: str) -> str:
        found = [] if name in scenario.queue_paths else resolve(name, paths)
        return relative_path(found[0] if len(found) == 1 else name)

    return [names.get(path) or asked_for(job.queue) for path, job in zip(result.paths, result.jobs, strict=True)]


def _queue_names(scenario: Scenario, result: ReplayResult) -> dict[str, str]:
    made = {full_path(path): name for name, path in scenario.queue_paths.items()}
    return {path: relative_path(made.get(path, path)) for path in result.usage}
