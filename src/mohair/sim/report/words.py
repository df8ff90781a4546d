"""The phrases and tables that the terminal and the page share."""

from collections import Counter
from collections.abc import Sequence

from mohair.model.resources import NOTHING
from mohair.model.units import count_of
from mohair.sim.findings import Findings, RunFindings
from mohair.sim.results import JobResult, JobState
from mohair.sim.summary import Change, QueueSummary, Spread

RESOURCE_NAMES = {"memory": "memory", "vcores": "vcores", "gpus": "GPUs"}

_MAX_NAMED = 3
# Two units, the seconds in the smaller, and how many of those make the larger.
_MINUTES, _HOURS, _DAYS = ("m", "s", 1, 60), ("h", "m", 60, 60), ("d", "h", 3600, 24)


def span(seconds: float | None) -> str:
    """Format a duration, to two units at most."""
    if seconds is None:
        return "-"
    if seconds < 59.5:
        return f"{round(seconds, 1 if seconds < 10 else 0):g}s"
    large, small, size, parts = _MINUTES if seconds < 3599.5 else _HOURS if seconds < 48 * 3600 else _DAYS
    many, few = divmod(round(seconds / size), parts)
    return f"{many}{large} {few}{small}" if few else f"{many}{large}"


def setting(findings: Findings) -> str:
    """One sentence on the trace and the cluster that were simulated."""
    scenario, trace = findings.scenario, findings.trace
    total = sum((size * count for size, count in Counter(m.capacity for m in scenario.machines).items()), NOTHING)
    jobs = "1 job" if len(trace.jobs) == 1 else f"{len(trace.jobs):,} jobs"
    nodes = count_of(len(scenario.machines), "node")
    parts = [f"{jobs} from {findings.source.name} ({trace.format}) on {nodes} ({total})"]
    if findings.arrival_rate != 1:
        parts.append(f"arriving {findings.arrival_rate:g} times as fast")
    parts += [f"losing {count} at {span(at_ms / 1000)}" for at_ms, count in scenario.losses]
    if scenario.heartbeats:
        parts.append("with Hadoop's heartbeats")
    return ", ".join(parts) + "."


def headline_rows(runs: Sequence[RunFindings]) -> list[list[str]]:
    """The rows of the main table: a label, and then a cell for each run."""
    summaries = [run.summary for run in runs]
    rows = [
        ["Scheduler", *(run.result.scheduler.removesuffix("Scheduler") for run in runs)],
        ["Jobs finished", *(f"{each.overall.finished:,} of {each.overall.jobs:,}" for each in summaries)],
        ["Makespan", *(span(each.makespan_s) for each in summaries)],
    ]
    for key, name in RESOURCE_NAMES.items():
        if any(key in each.utilisation for each in summaries):
            rows.append([f"Use of {name}", *(f"{each.utilisation.get(key, 0):.0%}" for each in summaries)])
    waits = zip(*(spread(each.overall.wait_s) for each in summaries), strict=True)
    rows += [[f"{name} wait", *cells] for name, cells in zip(("Median", "p95", "Worst"), waits, strict=True)]
    rows.append(["Containers preempted", *(f"{each.overall.preempted:,}" for each in summaries)])
    return rows


def spread(figures: Spread | None) -> list[str]:
    return list(map(span, (figures.median, figures.p95, figures.worst))) if figures else ["-"] * 3


def reasons(queue: QueueSummary) -> list[tuple[str, float]]:
    """The reasons for waiting, each with its fraction of all the waiting, largest first."""
    total = sum(queue.waited_s.values())
    return [(cause, seconds / total) for cause, seconds in queue.waited_s.items() if seconds >= total / 200]


def main_reason(job: JobResult) -> str:
    return max(job.waited_s, key=job.waited_s.__getitem__, default="")


def unfinished(run: RunFindings) -> list[JobResult]:
    return [job for job in run.result.jobs if job.state is not JobState.FINISHED]


def verdict(run: RunFindings, first: RunFindings) -> str:
    """One sentence on who gains and loses: by queue, or by user if there is only one queue."""
    by_queue = [change for change in run.changes if change.subject == "queue"]
    changes = by_queue if len(by_queue) > 1 else [change for change in run.changes if change.subject == "user"]
    gainers = [change for change in changes if change.verdict == "gains"]
    losers = [change for change in reversed(changes) if change.verdict == "loses"]
    if not run.summary.overall.finished and not first.summary.overall.finished:
        return f"No job finishes with {first.name} or with {run.name}, so there is nothing to compare."
    if not gainers and not losers:
        return f"With {run.name} in place of {first.name}, no {changes[0].subject}'s jobs change by as much as 5%."
    return f"With {run.name} in place of {first.name}, {_who(gainers, 'gain')}, and {_who(losers, 'lose')}."


def headline(run: RunFindings) -> str:
    overall = run.summary.overall
    finished = f"{overall.finished:,} of {overall.jobs:,} jobs finish, in {span(run.summary.makespan_s)}."
    waits = {name: queue.wait_s.p95 for name, queue in run.summary.queues.items() if queue.wait_s and queue.waited_s}
    if not any(waits.values()):
        return finished
    name = max(waits, key=waits.__getitem__)
    reason = next(iter(run.summary.queues[name].waited_s))
    return f"{finished} The longest waits are in {name}: {span(waits[name])} at the 95th percentile ({reason})."


def effect(change: Change) -> str:
    if more := change.more_finished:
        return f"{abs(more):,} {'more' if more > 0 else 'fewer'} of its jobs finish"
    return f"its mean job takes {span(change.total_s[1])}, not {span(change.total_s[0])}"


def _briefly(change: Change) -> str:
    return effect(change) if change.more_finished else f"{span(change.total_s[1])}, not {span(change.total_s[0])}"


def _who(changes: Sequence[Change], verb: str) -> str:
    if not changes:
        return f"nobody {verb}s"
    if len(changes) == 1:
        return f"{changes[0].name} {verb}s ({effect(changes[0])})"
    names = [f"{each.name} ({_briefly(each)})" for each in changes[:_MAX_NAMED]]
    if len(changes) > _MAX_NAMED:
        names.append(f"{len(changes) - _MAX_NAMED} more")
    return f"{', '.join(names[:-1])} and {names[-1]} {verb}"
