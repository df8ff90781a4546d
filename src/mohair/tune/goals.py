"""Goals such as `analysts.wait.p95<2m`, and how near a replay comes to them."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import Struct

from mohair.config.hints import hint
from mohair.model.errors import InputError
from mohair.model.queue_names import full_path, parent_path, relative_path, resolve, short_name
from mohair.model.units import parse_ms
from mohair.sim.results import JobResult, JobState
from mohair.sim.summary import spread_of

# By this part a figure may pass `<=now` on another seed. Nearly any change moves every queue's figures a little.
NOW_TOLERANCE = 0.005

_TIMES = ("wait", "total")
_FIGURES = ("mean", "median", "p95", "worst")
_FORM = "write QUEUE.wait|total.mean|median|p95|worst, then < or <=, then a time or now, as in 'analysts.wait.p95<2m'"
_MAX_NAMED = 8
# A miss is the logarithm of a ratio of times, so these are beyond any that jobs which finish can come to.
_ENDLESS_MISS, _LOST_MISS = 30, 1000
_LEAST_MISS = 0.01


class Goal(Struct, frozen=True, kw_only=True):
    """A bound on one figure of the jobs in and beneath a queue. A `limit_s` of None is `now`."""

    text: str
    queue: str
    time: str
    figure: str
    allows_equal: bool
    limit_s: float | None


class Reading(Struct, frozen=True):
    """A goal's figure in one replay, and with the given file and nodes.

    A figure is infinite if it depends on a job that never finishes, and None if the queue has no job to measure.
    """

    value_s: float | None
    now_s: float | None
    miss: float


class Fates(Struct, frozen=True):
    """What became of each job in one replay, and the path of its queue."""

    jobs: Sequence[JobResult]
    paths: Sequence[str]


class Load(Struct):
    """What one leaf's jobs did. `used` is its mean memory, and `reasons` are what they waited for."""

    used: float = 0
    total_s: float = 0
    unfinished: int = 0
    preempted: int = 0
    users: set[str] = set()
    reasons: set[str] = set()


class Outcome(Struct, frozen=True):
    """One replay as the search sees it.

    `lost` counts the jobs of any queue that finish now and did not here. `needy` are the leaves of the missed goals.
    """

    readings: Sequence[Reading]
    lost: int = 0
    needy: Sequence[str] = ()
    loads: dict[str, Load] = {}

    @property
    def miss(self) -> float:
        """How far it is from meeting every goal, which is zero only if it does."""
        return sum(reading.miss for reading in self.readings) + (_LOST_MISS + self.lost if self.lost else 0)


def parse_goal(text: str) -> Goal:
    """Read a goal. Its queue stays as it was written, until `resolve_queue`."""

    def refuse(why: str) -> InputError:
        return InputError(f"--goal {text!r}: {why}")

    match = re.fullmatch(r"([^<]+)\.([^.<]*)\.([^.<]*)<(=?)([^<]+)", text.strip())
    if not match:
        raise refuse(_FORM)
    queue, (time, figure, equal, limit) = match[1], (part.strip().lower() for part in match.groups()[1:])
    if time not in _TIMES:
        raise refuse(f"{time!r} is not wait or total; {_FORM}")
    if figure not in _FIGURES:
        raise refuse(f"{figure!r} is not mean, median, p95 or worst")
    try:
        limit_s = None if limit == "now" else 0 if re.fullmatch("0+[smh]?", limit) else parse_ms(limit) / 1000
    except InputError:
        raise refuse(f"{limit!r} is not now, or a time such as 30s, 2m or 1h30m") from None
    if limit_s == 0 and not equal:
        raise refuse("no time is below zero; write <=0")
    return Goal(text=text.strip(), queue=queue, time=time, figure=figure, allows_equal=bool(equal), limit_s=limit_s)


def resolve_queue(goal: Goal, paths: Collection[str]) -> str:
    """The full path of a goal's queue, among `paths` and their parents."""
    known = sorted({above for path in paths for above in lineage(path)})
    if len(found := resolve(goal.queue, known)) > 1:
        raise InputError(f"--goal {goal.text!r}: {goal.queue} may be {' or '.join(found)}; write its path")
    if not found:
        names = list(map(relative_path, known))
        listed = ", ".join(names[:_MAX_NAMED]) + (", ..." if len(names) > _MAX_NAMED else "")
        advice = hint(goal.queue, {*names, *map(short_name, names)}) or f"; there are {listed}"
        raise InputError(f"--goal {goal.text!r}: there is no queue {goal.queue}{advice}")
    return found[0]


def check_measurable(goal: Goal, now: Fates) -> None:
    """Refuse a goal that would be met only because nothing counts towards it."""
    jobs = [now.jobs[place] for place in _beneath(goal, now)]
    if not jobs:
        raise InputError(f"--goal {goal.text!r}: the trace has no job in {relative_path(goal.queue)}")
    if goal.limit_s is None and not any(map(_finishes, jobs)):
        raise InputError(f"--goal {goal.text!r}: none of its jobs finishes now, so give a time. {jobs[0].reason}")


def lineage(path: str) -> list[str]:
    """A queue's full path, and then those of all the queues above it."""
    paths = [full_path(path)]
    while above := parent_path(paths[-1]):
        paths.append(above)
    return paths


def judge(goals: Sequence[Goal], now: Fates, then: Fates, used: dict[str, float], is_check: bool) -> Outcome:
    """Set a replay against the goals. `now` is the replay with the given file and nodes, on the same seed.

    In a check on another seed, `<=now` allows `NOW_TOLERANCE` more.
    """
    readings = [_reading(goal, now, then, is_check) for goal in goals]
    loads = {path: Load(used.get(path, 0)) for path in then.paths}
    for path, job in zip(then.paths, then.jobs, strict=True):
        load = loads[path]
        load.total_s += job.total_s or 0
        load.unfinished += not _finishes(job)
        load.preempted += job.preempted
        load.users.add(job.user)
        load.reasons.update(job.waited_s)
    lost = Counter(
        path for path, old, new in zip(now.paths, now.jobs, then.jobs, strict=True) if _finishes(old) > _finishes(new)
    )
    worst = sorted(loads, key=lambda path: (-loads[path].unfinished, not loads[path].reasons, -loads[path].total_s))
    missed = [goal.queue for goal, reading in zip(goals, readings, strict=True) if reading.miss]
    by_goal = [[path for path in worst if queue in lineage(path)] for queue in missed]
    needy = sorted(((rank, path) for paths in by_goal for rank, path in enumerate(paths)), key=lambda pair: pair[0])
    return Outcome(readings, lost.total(), list(dict.fromkeys([*lost, *(path for _, path in needy)])), loads)


def _reading(goal: Goal, now: Fates, then: Fates, is_check: bool) -> Reading:
    # Against `now` the same jobs count on both sides, so that one which begins to finish is not held against a change.
    places = [at for at in _beneath(goal, now) if goal.limit_s is not None or _finishes(now.jobs[at])]
    now_s, value_s = (_figure(goal, [fates.jobs[at] for at in places]) for fates in (now, then))
    if now_s is None or value_s is None:
        return Reading(None, None, 0)
    limit_s = goal.limit_s
    if limit_s is None:
        limit_s = now_s * (1 + NOW_TOLERANCE) if is_check and goal.allows_equal else now_s
    if value_s < limit_s or (goal.allows_equal and value_s == limit_s):
        return Reading(value_s, now_s, 0)
    if value_s == math.inf:
        endless = sum(not _finishes(then.jobs[at]) for at in places)
        return Reading(value_s, now_s, _ENDLESS_MISS * (1 + endless / len(places)))
    return Reading(value_s, now_s, _LEAST_MISS + math.log((value_s + 1) / (limit_s + 1)))


def _figure(goal: Goal, jobs: Sequence[JobResult]) -> float | None:
    """A job that is rejected or never ends counts as taking for ever."""
    spread = spread_of([getattr(job, f"{goal.time}_s") or 0 if _finishes(job) else math.inf for job in jobs])
    return float(getattr(spread, goal.figure)) if spread else None


def _beneath(goal: Goal, fates: Fates) -> list[int]:
    return [place for place, path in enumerate(fates.paths) if f"{path}.".startswith(f"{goal.queue}.")]


def _finishes(job: JobResult) -> bool:
    return job.state is JobState.FINISHED
