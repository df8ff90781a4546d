"""report.html: one file, with no script and nothing fetched."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from mohair.model.pending import SCHEDULER_REASONS
from mohair.model.resources import NOTHING
from mohair.sim.findings import Findings, RunFindings
from mohair.sim.live_job import HEARTBEATS, NODE_QUEUE
from mohair.sim.report import words
from mohair.sim.report.charts import Timeline, WaitAxis, axis_top
from mohair.sim.results import JobResult
from mohair.sim.summary import RESOURCES, Change

_MAX_QUEUES = 12
_MAX_ROWS = 100
_MAX_CHANGES = 12
_MAX_JOBS = 10
# Added to each resource's utilisation in choosing the one to chart.
_BIAS = {"gpus": 0.2, "memory": 0.05, "vcores": 0}


class Section(NamedTuple):
    """A heading, a table whose first row names its columns, and some sentences. The table may be empty."""

    heading: str
    rows: Sequence[Sequence[str]]
    remarks: Sequence[str]


def as_page(findings: Findings, opening: Sequence[Section] = ()) -> str:
    """Render the page. The first of the `opening` sections, if there are any, takes the place of the verdict."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    runs = findings.runs
    timeline = Timeline(runs[0].result.start_ms, max(run.result.end_ms for run in runs))
    resource = _scarcest(runs)
    worst = words.worst_first(run.summary.queues for run in runs)
    placed = {name for run in runs for name in run.queue_names.values()}
    queues = [name for name in worst if name in placed][:_MAX_QUEUES]
    waits = filter(None, (run.summary.overall.wait_s for run in runs))
    wait_axis = WaitAxis(max((each.worst for each in waits), default=0))
    return environment.get_template("report.html").render(
        findings=findings,
        runs=runs,
        opening=opening,
        words=words,
        all_reasons=[*SCHEDULER_REASONS, HEARTBEATS, NODE_QUEUE],
        resource=words.RESOURCE_NAMES[resource],
        timeline=timeline,
        usage={queue: _usage(runs, queue, resource, timeline) for queue in queues},
        backlog=_backlog(runs, timeline),
        wait_axis=wait_axis,
        curves=_curves(runs, queues, wait_axis),
        more_queues=len(placed) - len(queues),
        tables={"queues": worst, "parents": words.worst_first(run.summary.parents for run in runs)},
        max_rows=_MAX_ROWS,
        largest_changes=_largest_changes,
        worst_served=_worst_served,
        max_jobs=_MAX_JOBS,
    )


def _scarcest(runs: Sequence[RunFindings]) -> str:
    """The resource to chart: GPUs if they were used about as much as any, or else memory.

    Fair does not share out vcores unless told to.
    """
    use = runs[0].summary.utilisation
    shared = [name for name in use if name != "vcores" or all(map(_shares_vcores, runs))]
    return max(shared, key=lambda name: use[name] + _BIAS[name], default="memory")


def _shares_vcores(run: RunFindings) -> bool:
    return any(amount.vcores for amount in run.result.intervals[0].guarantees.values())


def _usage(runs: Sequence[RunFindings], queue: str, resource: str, timeline: Timeline) -> list[dict[str, Any] | None]:
    """A chart for each run that has the queue, all to one scale."""
    level, amount = RESOURCES[resource]
    figures = []
    for run in runs:
        path = next((path for path, name in run.queue_names.items() if name == queue), "")
        guarantee = [(each.until_ms, amount(each.guarantees.get(path, NOTHING))) for each in run.result.intervals]
        figures.append((list(map(level, run.result.usage.get(path, ()))), guarantee, run.result.step_ms))
    top, labels = axis_top(resource, max(max(*used, *(each for _, each in owed), 0) for used, owed, _ in figures))
    return [
        {"area": timeline.area(used, step_ms, top), "line": timeline.line(owed, top), "labels": labels}
        if used
        else None
        for used, owed, step_ms in figures
    ]


def _backlog(runs: Sequence[RunFindings], timeline: Timeline) -> list[dict[str, Any]]:
    steps = (zip(*run.result.usage.values(), strict=True) for run in runs)
    series = [[sum(levels.waiting_jobs for levels in step) for step in each] for each in steps]
    top, labels = axis_top("jobs", max((value for values in series for value in values), default=0))
    return [
        {"area": timeline.area(values, run.result.step_ms, top), "line": "", "labels": labels}
        for run, values in zip(runs, series, strict=True)
    ]


def _curves(runs: Sequence[RunFindings], queues: Sequence[str], axis: WaitAxis) -> dict[str, list[str]]:
    curves: dict[str, list[str]] = {queue: [] for queue in queues}
    for run in runs:
        waits_s = defaultdict(list)
        for queue, job in zip(run.groups, run.result.jobs, strict=True):
            waits_s[queue].append(math.inf if job.end_s is None else job.wait_s or 0)
        for queue in queues:
            curves[queue].append(axis.curve(waits_s[queue]) if waits_s[queue] else "")
    return curves


def _rank(change: Change) -> int:
    return ("gains", "withheld", "same").index(change.verdict)


def _largest_changes(run: RunFindings, subject: str) -> tuple[list[tuple[Change, float | None]], int]:
    """The largest losses and then the largest gains, and how many are left out.

    Each has the change in its mean job as a fraction of what that was, or None if that would not tell the story.
    """
    changes = [change for change in run.changes if change.subject == subject]
    others = sorted((each for each in changes if each.verdict != "loses"), key=_rank)
    kept = words.losers(changes)[:_MAX_CHANGES] + others[:_MAX_CHANGES]

    def part(change: Change) -> float | None:
        if change.reason:
            return None
        if change.more_finished or change.no_longer_finished or not change.total_s or not change.total_s[0]:
            return None
        return change.slower_s / change.total_s[0]

    return [(each, part(each)) for each in kept], len(changes) - len(kept)


def _worst_served(run: RunFindings) -> list[JobResult]:
    waited = (job for job in run.result.jobs if job.end_s is not None and job.waited_s)
    return heapq.nlargest(_MAX_JOBS, waited, key=lambda job: (job.wait_s, sum(job.waited_s.values())))
