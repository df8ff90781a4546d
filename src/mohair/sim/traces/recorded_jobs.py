"""Turns a recorded application into a job whose master asks as the real one did, however it was served.

Each container is matched with the moment at which it was first asked for. That ask is then tied to how many of the
job's tasks had ended, so that a later stage follows an earlier one under any queues.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct

from mohair.recording.applications import Lifetime, RecordedApplication
from mohair.recording.entries import Kind, Pending
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces.builder import check_tasks
from mohair.sim.workload import RecordedJob, Shape, Tasks

# Less than this part of a job's containers, or of its work, is put down to the polls' timing.
_NOTABLE_PART = 0.1
_SAME_ASK_MS = 100


class _Task(Struct, gc=False):
    """A task, when it was asked for, and the earliest and likeliest time of its end."""

    kind: Kind
    asked_ms: int
    duration_ms: int
    earliest_end_ms: int
    end_ms: int


class Conversion(Struct, frozen=True):
    """A job, and whether its work was divided among containers that it asked for and never got."""

    job: RecordedJob
    is_divided: bool


def job_of(app: RecordedApplication, began_ms: int, until_ms: int, defaults: SlsSettings) -> Conversion | None:
    """Convert the part of an application that was between two times. One that held nothing then gives None."""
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
        if len(asked) - len(own) > len(own) * _NOTABLE_PART:
            own, unseen, is_divided = _divided(own, asked, unseen), 0, True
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


def _divided(tasks: Sequence[_Task], asked: Sequence[int], unseen_mib_ms: float) -> list[_Task]:
    """Share the work of the containers that were granted equally among all that were asked for."""
    kind, count = tasks[0].kind, len(asked)
    work_ms = sum(max(task.duration_ms, 0) for task in tasks) + unseen_mib_ms / max(kind.size.memory_mib, 1)
    first_ms, last_ms = min(task.end_ms - task.duration_ms for task in tasks), max(task.end_ms for task in tasks)
    ends_ms = (first_ms + (last_ms - first_ms) * (number + 1) // count for number in range(count))
    return [_Task(kind, at_ms, round(work_ms / count), end, end) for at_ms, end in zip(asked, ends_ms, strict=True)]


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
            shape = Shape(kind.size, kind.priority, False, delay_ms, -1, kind.execution_type, after)
            groups.setdefault(shape, Tasks(shape)).add(max(task.duration_ms, 1))
            earlier += 1
    return list(groups.values())
