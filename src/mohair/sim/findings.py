"""The results and figures from which the reports are made."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mohair.model.queue_names import full_path, relative_path, resolve
from mohair.sim.accuracy import Accuracy, accuracy_of, withholding
from mohair.sim.inputs import Inputs
from mohair.sim.replay import Replay
from mohair.sim.results import ReplayResult
from mohair.sim.scenario import Scenario
from mohair.sim.summary import Change, Summary, compare, summarise
from mohair.sim.workload import RecordedJob, Trace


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
    accuracy: Sequence[Accuracy] = ()
    as_it_was: str = ""  # What the replay had that `accuracy` is of, if there are several.


def findings_of(inputs: Inputs, scenarios: Sequence[Scenario], results: Sequence[ReplayResult]) -> Findings:
    """Work out each run's figures, and compare the later runs with the first, as far as the trace can be trusted."""
    runs: list[RunFindings] = []
    trace, queues, recorded = inputs.trace, queues_of_jobs(scenarios[0], results[0]), inputs.as_recorded()
    accuracy = _accuracy(inputs, recorded, scenarios[0], results[0])
    for scenario, result in zip(scenarios, results, strict=True):
        names, groups = _queue_names(scenario, result), queues_of_jobs(scenario, result)
        # A job whose queue this run lacks counts in the one that it had in the first, and so under the same parent.
        groups = [
            own if path in names else first for own, first, path in zip(groups, queues, result.paths, strict=True)
        ]
        changes = (
            withholding(compare(results[0].jobs, result.jobs, queues), trace.jobs, queues, accuracy) if runs else []
        )
        summary = summarise(result, groups)
        runs.append(RunFindings(scenario.name, len(scenario.machines), result, names, groups, summary, changes))
    notes = inputs.notes.all()
    basis = "the recorded queues and nodes" if recorded else runs[0].name * (len(runs) > 1)
    return Findings(
        inputs.source_name, inputs.paths, trace, scenarios[0], inputs.arrival_rate, runs, notes, accuracy, basis
    )


def _accuracy(inputs: Inputs, recorded: Scenario | None, first: Scenario, result: ReplayResult) -> list[Accuracy]:
    """Set reality beside a recording's own jobs on its own cluster, or for another trace, beside the first run."""
    trace, queues = inputs.trace, queues_of_jobs(first, result)
    if inputs.arrival_rate != 1 or (first.losses and not recorded):
        return []
    own = [at for at, job in enumerate(trace.jobs) if isinstance(job, RecordedJob)]
    if recorded and own and (first.losses or len(own) < len(trace.jobs) or not first.has_cluster_of(recorded)):
        trace, queues = replace(trace, jobs=[trace.jobs[at] for at in own]), [queues[at] for at in own]
        result = Replay(trace.jobs, recorded, lambda ended: None).run()
    return accuracy_of(trace, result.jobs, queues)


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
