"""The figures of one run, and what changed between two."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Literal

from msgspec import Struct

from mohair.model.resources import GPU, Resource
from mohair.sim.meter import Levels
from mohair.sim.results import JobResult, JobState, ReplayResult

# A smaller change is within what another seed or another week would bring.
_NOTABLE_PART, _NOTABLE_S = 0.05, 1.0

RESOURCES: dict[str, tuple[Callable[[Levels], float], Callable[[Resource], int]]] = {
    "memory": (lambda levels: levels.memory_mib, lambda amount: amount.memory_mib),
    "vcores": (lambda levels: levels.vcores, lambda amount: amount.vcores),
    "gpus": (lambda levels: levels.gpus, lambda amount: amount.get(GPU)),
}


class Spread(Struct, frozen=True):
    """A distribution of times, in seconds. The 95th percentile is by nearest rank."""

    mean: float
    median: float
    p95: float
    worst: float


class QueueSummary(Struct, frozen=True, kw_only=True):
    """The figures of one queue's jobs.

    `wait_s` is from submission to the first task, and `total_s` to the end. Both are of the finished jobs.
    """

    jobs: int
    finished: int
    wait_s: Spread | None
    total_s: Spread | None
    preempted: int
    waited_s: dict[str, float]


class Summary(Struct, frozen=True, kw_only=True):
    """The figures of one run.

    `utilisation` has a fraction for each resource, over the makespan: the first submission to the last end.
    """

    makespan_s: float
    utilisation: dict[str, float]
    containers: int
    overall: QueueSummary
    queues: dict[str, QueueSummary]


class Change(Struct, frozen=True, kw_only=True):
    """How one queue's or user's jobs fared against the first run. The means are of those that finished in both."""

    subject: Literal["queue", "user"]
    name: str
    verdict: Literal["gains", "loses", "same"]
    jobs: int
    more_finished: int
    wait_s: tuple[float, float]
    total_s: tuple[float, float]


def summarise(result: ReplayResult, groups: Sequence[str]) -> Summary:
    """Work out a run's figures. `groups` names the queue of each job."""
    by_queue = _grouped(groups, result.jobs)
    end_ms = max((round(job.end_s * 1000) for job in result.jobs if job.end_s is not None), default=result.start_ms)
    utilisation = {}
    for name, (level, amount) in RESOURCES.items():
        offered, since_ms = 0, result.start_ms
        for interval in result.intervals:
            offered += amount(interval.capacity) * max(min(interval.until_ms, end_ms) - since_ms, 0)
            since_ms = interval.until_ms
        steps = math.ceil((end_ms - result.start_ms) / result.step_ms)
        if offered and (name != "vcores" or result.counts_vcores):
            used = sum(level(each) for series in result.usage.values() for each in series[:steps]) * result.step_ms
            utilisation[name] = round(used / offered, 4)
    return Summary(
        makespan_s=(end_ms - result.start_ms) / 1000,
        utilisation=utilisation,
        containers=result.containers,
        overall=_queue_summary(result.jobs),
        queues={name: _queue_summary(by_queue[name]) for name in sorted(by_queue)},
    )


def compare(before: Sequence[JobResult], after: Sequence[JobResult], groups: Sequence[str]) -> list[Change]:
    """Compare two runs, by the queues that the jobs had before and then by user. Those that gain most come first."""
    changes: list[Change] = []
    subjects: dict[Literal["queue", "user"], Sequence[str]] = {"queue": groups, "user": [job.user for job in before]}
    for subject, names in subjects.items():
        old, new = _grouped(names, before), _grouped(names, after)
        found = (_change(subject, name, old[name], new[name]) for name in sorted(old))
        changes += sorted(found, key=lambda change: (-change.more_finished, change.total_s[1] - change.total_s[0]))
    return changes


def _change(subject: Literal["queue", "user"], name: str, before: list[JobResult], after: list[JobResult]) -> Change:
    both = [pair for pair in zip(before, after, strict=True) if all(job.state is JobState.FINISHED for job in pair)]

    def means(figure: Callable[[JobResult], float | None]) -> tuple[float, float]:
        old, new = (round(fmean([figure(pair[side]) or 0 for pair in both] or [0]), 3) for side in (0, 1))
        return old, new

    old_s, new_s = means(lambda job: job.total_s)
    more = len(_finished(after)) - len(_finished(before))
    gain = more or (old_s - new_s if abs(new_s - old_s) >= max(old_s * _NOTABLE_PART, _NOTABLE_S) else 0)
    return Change(
        subject=subject,
        name=name,
        verdict="gains" if gain > 0 else "loses" if gain < 0 else "same",
        jobs=len(before),
        more_finished=more,
        wait_s=means(lambda job: job.wait_s),
        total_s=(old_s, new_s),
    )


def _grouped(names: Sequence[str], jobs: Sequence[JobResult]) -> dict[str, list[JobResult]]:
    grouped = defaultdict(list)
    for name, job in zip(names, jobs, strict=True):
        grouped[name].append(job)
    return grouped


def _finished(jobs: Iterable[JobResult]) -> list[JobResult]:
    return [job for job in jobs if job.state is JobState.FINISHED]


def _queue_summary(jobs: Sequence[JobResult]) -> QueueSummary:
    finished = _finished(jobs)
    waited_ms: Counter[str] = Counter()
    for job in finished:
        for cause, seconds in job.waited_s.items():
            waited_ms[cause] += round(seconds * 1000)
    return QueueSummary(
        jobs=len(jobs),
        finished=len(finished),
        wait_s=_spread([job.wait_s or 0 for job in finished]),
        total_s=_spread([job.total_s or 0 for job in finished]),
        preempted=sum(job.preempted for job in jobs),
        waited_s={cause: ms / 1000 for cause, ms in waited_ms.most_common()},
    )


def _spread(seconds: list[float]) -> Spread | None:
    if not seconds:
        return None
    seconds.sort()
    p95 = seconds[-(-len(seconds) * 95 // 100) - 1]
    return Spread(round(fmean(seconds), 3), round(median(seconds), 3), p95, seconds[-1])
