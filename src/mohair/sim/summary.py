"""The figures of one run, and what changed between two."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Literal

from msgspec import Struct

from mohair.model.queue_names import parent_path
from mohair.model.resources import GPU, Resource
from mohair.sim.meter import Levels
from mohair.sim.results import JobResult, JobState, ReplayResult

# A smaller change is within what another seed or another week would bring.
NOTABLE_PART, _NOTABLE_S = 0.05, 1.0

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

    `utilisation` has a fraction for each resource, over the makespan: the first submission to the last end. That
    is None if no job finished. `parents` has the totals of all the jobs beneath each parent queue but the root.
    """

    makespan_s: float | None
    utilisation: dict[str, float]
    containers: int
    overall: QueueSummary
    queues: dict[str, QueueSummary]
    parents: dict[str, QueueSummary] = {}


class Change(Struct, frozen=True, kw_only=True):
    """How one queue's or user's jobs fared against the first run.

    The means are of those that finished in both, and None if there are none. `no_longer_finished` counts those that
    finished only in the first. A verdict that cannot be trusted is withheld, for a `reason`.
    """

    subject: Literal["queue", "user"]
    name: str
    verdict: Literal["gains", "loses", "same", "withheld"]
    jobs: int
    more_finished: int
    no_longer_finished: int = 0
    wait_s: tuple[float, float] | None
    total_s: tuple[float, float] | None
    reason: str = ""

    @property
    def slower_s(self) -> float:
        """By how many seconds the mean job takes longer. A gain is negative."""
        return self.total_s[1] - self.total_s[0] if self.total_s else 0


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
        makespan_s=(end_ms - result.start_ms) / 1000 if _finished(result.jobs) else None,
        utilisation=utilisation,
        containers=result.containers,
        overall=_queue_summary(result.jobs),
        queues={name: _queue_summary(by_queue[name]) for name in sorted(by_queue)},
        parents={name: _queue_summary(jobs) for name, jobs in sorted(_by_parent(result.jobs, groups).items())},
    )


def compare(before: Sequence[JobResult], after: Sequence[JobResult], groups: Sequence[str]) -> list[Change]:
    """Compare two runs, by the queues that the jobs had before and then by user. Those that gain most come first."""
    changes: list[Change] = []
    subjects: dict[Literal["queue", "user"], Sequence[str]] = {"queue": groups, "user": [job.user for job in before]}
    for subject, names in subjects.items():
        old, new = _grouped(names, before), _grouped(names, after)
        found = (_change(subject, name, old[name], new[name]) for name in sorted(old))
        changes += sorted(found, key=lambda change: (-change.more_finished, change.slower_s))
    return changes


def is_notable(difference_s: float, of_s: float) -> bool:
    return abs(difference_s) >= max(of_s * NOTABLE_PART, _NOTABLE_S)


def _change(subject: Literal["queue", "user"], name: str, before: list[JobResult], after: list[JobResult]) -> Change:
    both = [pair for pair in zip(before, after, strict=True) if all(job.state is JobState.FINISHED for job in pair)]

    def means(figure: Callable[[JobResult], float | None]) -> tuple[float, float] | None:
        if not both:
            return None
        old, new = (round(fmean([figure(pair[side]) or 0 for pair in both]), 3) for side in (0, 1))
        return old, new

    total_s = means(lambda job: job.total_s)
    old_s, new_s = total_s or (0, 0)
    more, lost = len(_finished(after)) - len(_finished(before)), len(_finished(before)) - len(both)
    gain = more or -lost or (old_s - new_s if is_notable(new_s - old_s, old_s) else 0)
    return Change(
        subject=subject,
        name=name,
        verdict="gains" if gain > 0 else "loses" if gain < 0 else "same",
        jobs=len(before),
        more_finished=more,
        no_longer_finished=lost,
        wait_s=means(lambda job: job.wait_s),
        total_s=total_s,
    )


def _grouped(names: Sequence[str], jobs: Sequence[JobResult]) -> dict[str, list[JobResult]]:
    grouped = defaultdict(list)
    for name, job in zip(names, jobs, strict=True):
        grouped[name].append(job)
    return grouped


def _by_parent(jobs: Sequence[JobResult], groups: Sequence[str]) -> dict[str, list[JobResult]]:
    beneath = defaultdict(list)
    for name, job in zip(groups, jobs, strict=True):
        while name := parent_path(name):
            beneath[name].append(job)
    return beneath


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
        wait_s=spread_of([job.wait_s or 0 for job in finished]),
        total_s=spread_of([job.total_s or 0 for job in finished]),
        preempted=sum(job.preempted for job in jobs),
        waited_s={cause: ms / 1000 for cause, ms in waited_ms.most_common()},
    )


def spread_of(seconds: list[float]) -> Spread | None:
    """The figures of some times, or None if there are none."""
    if not seconds:
        return None
    seconds.sort()
    p95 = seconds[-(-len(seconds) * 95 // 100) - 1]
    return Spread(round(fmean(seconds), 3), round(median(seconds), 3), p95, seconds[-1])
