"""The results and figures from which the reports are made."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from mohair.model.queue_names import full_path, relative_path
from mohair.sim.results import ReplayResult
from mohair.sim.scenario import Scenario
from mohair.sim.summary import Change, Summary, compare, summarise
from mohair.sim.workload import Trace


class RunFindings(Struct, frozen=True):
    """One run's results and figures.

    `queue_names` has how each queue's path is shown, and `groups` that name for each job.
    """

    name: str
    result: ReplayResult
    queue_names: dict[str, str]
    groups: list[str]
    summary: Summary
    changes: list[Change]


class Findings(Struct, frozen=True):
    """The inputs and all the runs. `scenario` is the first run's. The others differ from it only in their queues."""

    source: Path
    inputs: Sequence[Path]
    trace: Trace
    scenario: Scenario
    arrival_rate: float
    runs: Sequence[RunFindings]
    notes: Sequence[str]


def findings_of(scenario: Scenario, result: ReplayResult, first: RunFindings | None) -> RunFindings:
    made = {full_path(path): name for name, path in scenario.queue_paths.items()}
    names = {path: relative_path(made.get(path, path)) for path in result.usage}
    groups = [names.get(path) or relative_path(job.queue) for path, job in zip(result.paths, result.jobs, strict=True)]
    changes = compare(first.result.jobs, result.jobs, first.groups) if first else []
    return RunFindings(scenario.name, result, names, groups, summarise(result, groups), changes)
