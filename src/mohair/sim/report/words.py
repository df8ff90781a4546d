"""The phrases and tables that the terminal and the page share."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from mohair.model.resources import NOTHING
from mohair.model.units import count_of
from mohair.sim.accuracy import Accuracy, together
from mohair.sim.findings import Findings, RunFindings
from mohair.sim.results import JobResult, JobState
from mohair.sim.summary import Change, QueueSummary, Spread, Summary

RESOURCE_NAMES = {"memory": "memory", "vcores": "vcores", "gpus": "GPUs"}
FIGURE_NAMES = ("Mean", "Median", "p95", "Worst")
ACCURACY_HEADINGS = ("Queue", "Jobs", "Recorded", "Simulated", "Error")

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
    parts = [f"{jobs} from {findings.source_name} ({trace.format}) on {nodes} ({total})"]
    if others := list(dict.fromkeys(run.nodes for run in findings.runs))[1:]:
        parts.append(f"and on {' and '.join(map(str, others))}")
    if findings.arrival_rate != 1:
        parts.append(f"arriving {findings.arrival_rate:g} times as fast")
    parts += [f"losing {count} at {span(at_ms / 1000)}" for at_ms, count in scenario.losses]
    if scenario.heartbeats:
        parts.append("with Hadoop's heartbeats")
    return ", ".join(parts) + "."


def percent(fraction: float) -> str:
    """Format a fraction, so that only none at all is 0%."""
    return "<1%" if 0 < fraction <= 0.005 else f"{fraction:.0%}"


def headline_rows(runs: Sequence[RunFindings]) -> list[list[str]]:
    """The rows of the main table: a label, and then a cell for each run."""
    summaries = [run.summary for run in runs]
    rows = [["Scheduler", *(run.result.scheduler.removesuffix("Scheduler") for run in runs)]]
    if len({run.nodes for run in runs}) > 1:
        rows.append(["Nodes", *(f"{run.nodes:,}" for run in runs)])
    rows.append(["Jobs finished", *(f"{each.overall.finished:,} of {each.overall.jobs:,}" for each in summaries)])
    rows.append(["Makespan", *(span(each.makespan_s) for each in summaries)])
    for key, name in RESOURCE_NAMES.items():
        if any(key in each.utilisation for each in summaries):
            rows.append([f"Use of {name}", *(_use(each, key) for each in summaries)])
    for what, figures in (
        ("wait", [each.overall.wait_s for each in summaries]),
        ("time to finish", [each.overall.total_s for each in summaries]),
    ):
        by_figure = zip(FIGURE_NAMES, zip(*map(spread, figures), strict=True), strict=True)
        rows += [[f"{name} {what}", *cells] for name, cells in by_figure]
    rows.append(["Containers preempted", *(f"{each.overall.preempted:,}" for each in summaries)])
    return rows


def _use(summary: Summary, resource: str) -> str:
    if resource in summary.utilisation:
        return percent(summary.utilisation[resource])
    return "not counted" if summary.overall.finished else "-"


def spread(figures: Spread | None) -> list[str]:
    """The figures that FIGURE_NAMES lists."""
    return list(map(span, (figures.mean, figures.median, figures.p95, figures.worst))) if figures else ["-"] * 4


def job_count(queue: QueueSummary) -> str:
    """A queue's jobs, with how many finished if that is not all."""
    return f"{queue.jobs:,}" if queue.finished == queue.jobs else f"{queue.finished:,} of {queue.jobs:,}"


def worst_first(queues: Iterable[Mapping[str, QueueSummary]]) -> list[str]:
    """The names of some runs' queues, each where it fared worst.

    Those with the largest part of their jobs unfinished come first, and then those with the longest waits.
    """
    harm: dict[str, tuple[float, ...]] = {}
    for name, queue in (pair for run in queues for pair in run.items()):
        times = (queue.wait_s.p95, queue.total_s.p95) if queue.wait_s and queue.total_s else ()
        harm[name] = max(harm.get(name, ()), (1 - queue.finished / queue.jobs, *times))
    return sorted(sorted(harm), key=harm.__getitem__, reverse=True)


def queue_reason(queue: QueueSummary) -> str:
    """What a queue's jobs mostly waited for."""
    return next(iter(queue.waited_s), "-") if queue.finished else "none finished"


def waiting(queue: QueueSummary) -> str:
    """One sentence on how long the jobs waited in all, which speaks only for those that finished."""
    left = queue.jobs - queue.finished
    if not queue.finished:
        return "No job finished."
    if queue.waited_s:
        said = f"{span(sum(queue.waited_s.values()))} of waiting, added up over the jobs"
        return f"{said} that finished. {left:,} did not." if left else f"{said}."
    if left:
        return f"{left:,} of {queue.jobs:,} jobs did not finish. The others did not wait."
    return "Every job had what it asked for at once."


def reasons(queue: QueueSummary) -> list[tuple[str, float]]:
    """The reasons for waiting, each with its fraction of all the waiting, largest first."""
    total = sum(queue.waited_s.values())
    return [(cause, seconds / total) for cause, seconds in queue.waited_s.items() if seconds >= total / 200]


def main_reason(job: JobResult) -> str:
    return max(job.waited_s, key=job.waited_s.__getitem__, default="")


def unfinished(run: RunFindings) -> list[JobResult]:
    return [job for job in run.result.jobs if job.state is not JobState.FINISHED]


def verdict(run: RunFindings, first: RunFindings) -> str:
    """Who gains and loses: by queue, and then the users who lose. With only one queue, it is by user."""
    queues, users = ([each for each in run.changes if each.subject == subject] for subject in ("queue", "user"))
    opening = f"With {run.name} in place of {first.name}"
    if not run.summary.overall.finished and not first.summary.overall.finished:
        return f"No job finishes with {first.name} or with {run.name}, so there is nothing to compare."
    if withheld := [change for change in run.changes if change.verdict == "withheld"]:
        return _partial_verdict(opening, queues if len(queues) > 1 else users, run.changes, withheld)
    if all(change.verdict == "same" for change in run.changes):
        return f"{opening}, no queue's or user's jobs change by as much as 5%."
    # A queue's mean can hide that one of its users loses, and a user's that one of their queues does.
    by_user = (len(queues) == 1 or not _gainers(queues) + losers(queues)) and _gainers(users) + losers(users)
    named, others = (users, queues) if by_user else (queues, users)
    gains = _who(_gainers(named), "gain") or f"{f'no {named[0].subject}' if _gainers(others) else 'nobody'} gains"
    losses = _who(losers(named), "lose") or f"{f'no {named[0].subject}' if losers(others) else 'nobody'} loses"
    said = f"{opening}, {gains}, and {losses}."
    if losers(others) and not (by_user and losers(named)):
        said += f" Among {others[0].subject}s, {_who(losers(others), 'lose')}."
    return said


def _partial_verdict(
    opening: str, named: Sequence[Change], changes: Sequence[Change], withheld: Sequence[Change]
) -> str:
    """The verdicts that stand, and for whom there is none. It cannot say that nobody gains, or that nobody loses."""
    others = [change for change in losers(changes) if change.subject != named[0].subject]
    stand = ", and ".join(filter(None, (_who(_gainers(named), "gain"), _who(losers(named), "lose"))))
    said = [f"{opening}, {stand}."] if stand else []
    if others:
        said.append(f"{'A' if stand else f'{opening}, a'}mong {others[0].subject}s, {_who(others, 'lose')}.")
    for reason in dict.fromkeys(change.reason for change in withheld):
        names = [f"{change.subject} {change.name}" for change in withheld if change.reason == reason]
        whom = ", ".join(names[:_MAX_NAMED]) + f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
        whom = "" if len(names) == len(changes) else f" on {whom}"
        said.append(f"{'The' if said else f'{opening}, the'} verdict{whom} is withheld: {reason}.")
    return " ".join(said)


def accuracy_rows(findings: Findings, limit: int) -> tuple[list[list[str]], int]:
    """Rows of jobs, their real and replayed mean times, and the error; and how many queues are over the limit.

    All the queues together come first, and then the least accurate.
    """
    queues, rows = [each for each in findings.accuracy if each.subject == "queue"], []
    overall = together("(all)", queues) if len(queues) > 1 else None
    for each in filter(None, (overall, *queues[:limit])):
        jobs = f"{each.jobs:,} of {each.jobs + each.unfinished:,}" if each.unfinished else f"{each.jobs:,}"
        rows.append([each.name[:60], jobs, span(each.recorded_s), span(each.simulated_s), _error(each)])
    return rows, max(len(queues) - limit, 0)


def _error(accuracy: Accuracy) -> str:
    if not accuracy.recorded_s:
        return "-"
    if (size := span(abs(accuracy.error_s))) == "0s":
        return size
    sign = "-" if accuracy.error_s < 0 else "+"
    return f"{sign}{size} ({percent(abs(accuracy.error_s) / accuracy.recorded_s)})"


def accuracy_caption(findings: Findings) -> str:
    run = findings.as_it_was
    said = f"The mean time to finish, as it really was and as it is simulated{f' with {run}' if run else ''}."
    if any(job.is_averaged for job in findings.trace.jobs):
        said += " Jobs whose containers are not known are given their real run times, so a small error proves little."
    return said


def losers(changes: Sequence[Change]) -> list[Change]:
    """Those that lose, the worst first."""
    found = (change for change in changes if change.verdict == "loses")
    return sorted(found, key=lambda change: (change.more_finished, -change.no_longer_finished, -change.slower_s))


def _gainers(changes: Sequence[Change]) -> list[Change]:
    return [change for change in changes if change.verdict == "gains"]


def headline(run: RunFindings) -> str:
    overall = run.summary.overall
    if not overall.finished:
        return f"0 of {overall.jobs:,} jobs finish."
    finished = f"{overall.finished:,} of {overall.jobs:,} jobs finish, in {span(run.summary.makespan_s)}."
    waits = {name: queue.wait_s.p95 for name, queue in run.summary.queues.items() if queue.wait_s and queue.waited_s}
    if not any(waits.values()):
        return finished
    name = max(waits, key=waits.__getitem__)
    reason = next(iter(run.summary.queues[name].waited_s))
    return f"{finished} The longest waits are in {name}: {span(waits[name])} at the 95th percentile ({reason})."


def effect(change: Change) -> str:
    if change.reason:
        return "withheld"
    if more := change.more_finished:
        return f"{abs(more):,} {'more' if more > 0 else 'fewer'} of its jobs finish"
    if lost := change.no_longer_finished:
        return f"{lost:,} of its jobs no longer finish, though others now do"
    if not change.total_s:
        return "none of its jobs finishes"
    return f"its mean job takes {span(change.total_s[1])}, not {span(change.total_s[0])}"


def _briefly(change: Change) -> str:
    return effect(change).removeprefix("its mean job takes ")


def _who(changes: Sequence[Change], verb: str) -> str:
    if not changes:
        return ""
    if len(changes) == 1:
        return f"{changes[0].name} {verb}s ({effect(changes[0])})"
    names = [f"{each.name} ({_briefly(each)})" for each in changes[:_MAX_NAMED]]
    if len(changes) > _MAX_NAMED:
        names.append(f"{len(changes) - _MAX_NAMED} more")
    return f"{', '.join(names[:-1])} and {names[-1]} {verb}"
