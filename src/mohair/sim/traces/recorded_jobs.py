"""Turns a recorded application into a job whose master asks as the real one did, however it was served.

Each container is matched with the moment at which it was first asked for. That ask is then tied to how many of the
job's tasks had ended, so that a later stage follows an earlier one under any queues.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from mohair.recording.applications import Lifetime, RecordedApplication
from mohair.recording.entries import Header, Kind, Pending
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces.builder import check_tasks
from mohair.sim.traces.fields import LARGEST
from mohair.sim.workload import RecordedJob, Shape, Tasks

# Less than this part of a job's containers, or of its work, is put down to the polls' timing.
_NOTABLE_PART = 0.1
_SAME_ASK_MS = 100
# Containers that end within this time, or a tenth of the longest's life, end together.
_TOGETHER_MS = 1000
# The work of each container of a pool is cut into so many tasks, so that any number of containers can share it evenly.
_POOL_SLICES = 20


class _Task(Struct, gc=False):
    """A task, when it was asked for, and the earliest and likeliest time of its end. The rest is as in `Shape`."""

    kind: Kind
    asked_ms: int
    duration_ms: int
    earliest_end_ms: int
    end_ms: int
    reuse_ms: int = 0
    repeats: int = 0


class Conversion(Struct, frozen=True):
    """A job, and whether its work was divided among all the containers that it asked for."""

    job: RecordedJob
    is_divided: bool


def job_of(app: RecordedApplication, header: Header, until_ms: int, defaults: SlsSettings) -> Conversion | None:
    """Convert the part of an application that was recorded. One that held nothing then gives None."""
    began_ms = header.at_ms
    details, end_ms = app.details, app.ended.at_ms if app.ended else until_ms
    is_whole = bool(app.ended and app.ended.status) and details.submitted_ms >= began_ms
    submit_ms, lifetimes = max(details.submitted_ms, began_ms), app.lifetimes(until_ms)
    masters = [each for each in lifetimes if each.container.is_master]
    workers = [each for each in lifetimes if not each.container.is_master]
    master = masters[-1].container.kind.size if masters else None if details.unmanaged else defaults.master
    launch_ms = masters[0].container.created_ms if masters else details.launched_ms if master else 0
    start_ms = max(launch_ms, submit_ms)

    def held(each: Lifetime, fraction: float) -> int:
        return each.container.kind.size.memory_mib * max(each.end_ms(fraction) - each.container.created_ms, 0)

    # The manager's own total says where between two polls the containers ended, and how much no poll saw.
    fraction, unseen, total = 0.5, 0.0, app.ended.seconds.memory_mib * 1000 if app.ended and is_whole else 0
    if total:
        least, most = (sum(held(each, edge) for each in lifetimes) for edge in (0, 1))
        of_workers = total - (master.memory_mib * (end_ms - start_ms) if master and not masters else 0)
        fraction = min(max((of_workers - least) / (most - least), 0), 1) if most > least else 1
        unseen = of_workers - most if of_workers - most > total * _NOTABLE_PART else 0
    is_averaged = unseen > total / 2

    tasks: list[_Task] = []
    is_divided, by_kind = False, defaultdict[Kind, list[Lifetime]](list)
    for each in workers:
        by_kind[each.container.kind].append(each)
    demands = _demands(app, by_kind, lifetimes)
    for kind, containers in by_kind.items():
        asked = _ask_times(demands[kind], [each.container.created_ms for each in containers])
        own = [
            _Task(kind, at_ms, it.end_ms(fraction) - max(it.container.created_ms, began_ms), *_ends(it, fraction))
            for at_ms, it in zip(asked, containers, strict=False)
        ]
        # Mohair's manager hosts its own jobs, whose containers yield after every batch.
        yields, wanted_ms = header.is_mohair and details.unmanaged, _wanted_until_ms(app, kind, end_ms)
        if not yields and _is_pool(own, len(asked), wanted_ms, details.type.upper() == "SPARK"):
            own, unseen, is_divided = _pooled(own, asked, unseen), 0, True
        elif _went_without(own, len(asked)):
            kept_ms = 0 if yields else _kept_ms(own, wanted_ms, app.ended.preempted if app.ended else 0)
            own, unseen, is_divided = _divided(own, asked, unseen, kept_ms), 0, True
        tasks += own
    if app.ended and not is_divided:  # The replay preempts for itself. Which ones were lost is not recorded.
        tasks = sorted(tasks, key=lambda task: task.duration_ms)[min(app.ended.preempted, max(len(tasks) - 1, 0)) :]
    if unseen and end_ms > start_ms:
        kind = max(by_kind, key=lambda kind: len(by_kind[kind]), default=Kind(defaults.container))
        tasks += _averaged(kind, unseen, start_ms, end_ms)
    if not tasks and master and (masters or total):  # It had only its master, and one task stands for that.
        tasks, master = [_Task(Kind(master), start_ms, end_ms - start_ms, end_ms, end_ms)], None
    if not tasks:
        return None
    check_tasks(len(tasks))
    job = RecordedJob(
        id=app.first.id,
        name=details.name,
        user=details.user,
        queue=details.queue,
        priority=details.priority,
        label=details.label,
        submit_ms=submit_ms,
        end_ms=end_ms if is_whole else 0,
        master_size=master,
        tasks=_groups(tasks, start_ms),
        linger_ms=max(end_ms - max(task.end_ms for task in tasks), 0),
        is_averaged=is_averaged,
    )
    return Conversion(job, is_divided)


def _ends(lifetime: Lifetime, fraction: float) -> tuple[int, int]:
    return lifetime.earliest_end_ms, lifetime.end_ms(fraction)


def _demands(
    app: RecordedApplication, by_kind: dict[Kind, list[Lifetime]], lifetimes: Sequence[Lifetime]
) -> dict[Kind, list[tuple[Pending, int]]]:
    """For each kind, polls and how many containers the application had asked for by then, granted or not."""
    created = {kind: [each.container.created_ms for each in found] for kind, found in by_kind.items()}
    all_created = [each.container.created_ms for each in lifetimes]
    all_ended = sorted(each.end_ms() for each in lifetimes)
    demands = defaultdict(list)
    for poll in app.pending:
        # A container is dated a moment before it is taken off the asks, so one that is not yet held counts twice.
        twice = max(bisect_right(all_created, poll.at_ms) - bisect_right(all_ended, poll.at_ms) - poll.held, 0)
        for kind, count in poll.asks:
            granted = bisect_right(created.get(kind, ()), poll.at_ms)
            demands[kind].append((poll, granted + count - min(twice, granted)))
    return demands


def _ask_times(demand: Sequence[tuple[Pending, int]], created_ms: Sequence[int]) -> list[int]:
    """When each container was asked for, in the order of the grants, and then each that was never granted."""
    asked: list[int] = []
    for poll, count in demand:
        asked += created_ms[len(asked) : bisect_right(created_ms, poll.since_ms)]  # These never had to wait.
        # What one poll first saw was one ask, which came before the first of its grants.
        at_ms = min([(poll.since_ms + poll.at_ms) // 2, *created_ms[len(asked) : len(asked) + 1]])
        check_tasks(max(count, 1))
        asked += [at_ms] * (count - len(asked))
    return asked + list(created_ms[len(asked) :])


def _wanted_until_ms(app: RecordedApplication, kind: Kind, end_ms: int) -> int:
    """When an application was last seen to ask for a kind of container, or 0."""
    until_ms = [*(poll.since_ms for poll in app.pending[1:]), end_ms]
    return max(
        (at_ms for poll, at_ms in zip(app.pending, until_ms, strict=False) if kind in dict(poll.asks)), default=0
    )


def _went_without(containers: Sequence[_Task], asked: int) -> bool:
    return asked - len(containers) > len(containers) * _NOTABLE_PART


def _is_pool(containers: Sequence[_Task], asked: int, wanted_until_ms: int, is_spark: bool) -> bool:
    """Whether containers shared their work, as Spark's executors do.

    They ended together. Unless they are Spark's, some also waited much longer than others, or more were wanted until
    then.
    """
    first_end_ms = min(each.earliest_end_ms for each in containers)
    slack_ms = max(max(each.duration_ms for each in containers) * _NOTABLE_PART, _TOGETHER_MS)
    if max(each.earliest_end_ms for each in containers) - first_end_ms > slack_ms:
        return False
    if is_spark:
        return True
    if _went_without(containers, asked):
        return wanted_until_ms >= first_end_ms - slack_ms
    waits_ms = [each.end_ms - each.duration_ms - each.asked_ms for each in containers]
    return max(waits_ms) - min(waits_ms) > 3 * slack_ms


def _kept_ms(containers: Sequence[_Task], wanted_until_ms: int, preempted: int) -> int:
    """How long an application keeps a container while it has more work. That is for ever if it gave none back."""
    lengths_ms = sorted(each.duration_ms for each in containers if each.earliest_end_ms < wanted_until_ms)[preempted:]
    return round(median(lengths_ms)) if lengths_ms else LARGEST


def _work_ms(containers: Sequence[_Task], unseen_mib_ms: float) -> float:
    size = containers[0].kind.size
    return sum(max(each.duration_ms, 0) for each in containers) + unseen_mib_ms / max(size.memory_mib, 1)


def _pooled(containers: Sequence[_Task], asked: Sequence[int], unseen_mib_ms: float) -> list[_Task]:
    """Cut the containers' work into slices, which as many containers as were asked for may share."""
    last = max(containers, key=lambda each: each.end_ms)
    slice_ms = round(_work_ms(containers, unseen_mib_ms) / len(asked) / _POOL_SLICES)
    return [
        replace(last, asked_ms=at_ms, duration_ms=slice_ms, reuse_ms=LARGEST, repeats=_POOL_SLICES - 1)
        for at_ms in asked
    ]


def _divided(tasks: Sequence[_Task], asked: Sequence[int], unseen_mib_ms: float, kept_ms: int) -> list[_Task]:
    """Share the work of the containers that were granted equally among all that were asked for.

    A container runs as many of those tasks as come nearest to `kept_ms`.
    """
    kind, count = tasks[0].kind, len(asked)
    first_ms, last_ms = min(task.end_ms - task.duration_ms for task in tasks), max(task.end_ms for task in tasks)
    ends_ms = (first_ms + (last_ms - first_ms) * (number + 1) // count for number in range(count))
    each_ms = round(_work_ms(tasks, unseen_mib_ms) / count)
    reuse_ms = max(kept_ms - each_ms // 2, 0)
    return [_Task(kind, at_ms, each_ms, end, end, reuse_ms) for at_ms, end in zip(asked, ends_ms, strict=True)]


def _averaged(kind: Kind, mib_ms: float, start_ms: int, end_ms: int) -> list[_Task]:
    """As few tasks as do this much work between two times."""
    work_ms = mib_ms / max(kind.size.memory_mib, 1)
    check_tasks(count := math.ceil(work_ms / (end_ms - start_ms)))
    duration_ms = round(work_ms / count)
    return [_Task(kind, start_ms, duration_ms, start_ms + duration_ms, start_ms + duration_ms)] * count


def _groups(tasks: list[_Task], start_ms: int) -> list[Tasks]:
    """Gather the tasks that were asked for together, each group with the number of tasks that it follows."""
    earliest_ends, ends = sorted(task.earliest_end_ms for task in tasks), sorted(task.end_ms for task in tasks)
    tasks = sorted(tasks, key=lambda task: (task.asked_ms, task.end_ms - task.duration_ms))
    groups: dict[Shape, Tasks] = {}
    earlier = 0
    for asked_ms, together in groupby(tasks, key=lambda task: task.asked_ms):
        after = min(bisect_left(earliest_ends, asked_ms), earlier)
        delay_ms = max(asked_ms - (ends[after - 1] if after else start_ms), 0) // _SAME_ASK_MS * _SAME_ASK_MS
        for task in together:
            kind = task.kind
            shape = Shape(
                kind.size, kind.priority, False, delay_ms, -1, kind.execution_type, after, task.reuse_ms, task.repeats
            )
            groups.setdefault(shape, Tasks(shape)).add(max(task.duration_ms, 1))
            earlier += 1
    return list(groups.values())
