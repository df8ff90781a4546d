"""All that the reports are made from."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from mohair.sim.results import Played
from mohair.sim.scenario import Scenario
from mohair.sim.summary import Change, Summary, compare, summarise
from mohair.sim.workload import Trace


class RunFindings(Struct, frozen=True):
    """`queue_names` has how each queue's path is shown, and `groups` that name for each job."""

    name: str
    played: Played
    queue_names: dict[str, str]
    groups: list[str]
    summary: Summary
    changes: list[Change]


class Findings(Struct, frozen=True, kw_only=True):
    """`scenario` is the first run's. The others differ from it only in their queues."""

    source: Path
    inputs: Sequence[Path]
    trace: Trace
    scenario: Scenario
    arrival_rate: float
    runs: Sequence[RunFindings]
    notes: Sequence[str]


def findings_of(scenario: Scenario, played: Played, first: RunFindings | None) -> RunFindings:
    made = {path if "." in path else f"root.{path}": name for name, path in scenario.queue_paths.items()}
    names = {path: made.get(path, path).removeprefix("root.") for path in played.usage}
    groups = [
        names.get(path) or job.queue.removeprefix("root.") for path, job in zip(played.paths, played.jobs, strict=True)
    ]
    changes = compare(first.played.jobs, played.jobs, first.groups) if first else []
    return RunFindings(scenario.name, played, names, groups, summarise(played, groups), changes)
