import math

import pytest
from msgspec.structs import replace

from mohair import InputError
from mohair.sim import JobState
from mohair.sim.live_job import unstarted_result
from mohair.sim.workload import TraceJob
from mohair.tune.goals import Fates, judge, parse_goal, resolve_queue

PATHS = ["root.a.x", "root.a.y", "root.ab", "root.b.x"]
REJECTED = unstarted_result(TraceJob(id="j", submit_ms=0, tasks=[]), "q", JobState.REJECTED, "no")


def judged(text, now, then, is_check=False):
    """`now` and `then` have the seconds of one job in each of PATHS, or None if it is rejected."""
    goal = replace(goal := parse_goal(text), queue=resolve_queue(goal, PATHS))
    finished = replace(REJECTED, start_s=0, state=JobState.FINISHED)
    fates = (Fates([replace(finished, end_s=s) if s else REJECTED for s in each], PATHS) for each in (now, then))
    return judge([goal], *fates, {}, is_check)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.wait<2m", "write QUEUE.wait|total"),
        ("a.wait.p95>2m", "then < or <="),
        ("a.run.p95<2m", "'run' is not wait or total"),
        ("a.wait.p99<2m", "'p99' is not mean, median, p95 or worst"),
        ("a.wait.p95<soon", "'soon' is not now, or a time"),
        ("a.wait.p95<0", "write <=0"),
        ("abb.wait.p95<2m", "there is no queue abb; did you mean ab"),
        ("x.wait.p95<2m", "may be root.a.x or root.b.x"),
    ],
)
def test_a_bad_goal_is_named(text, message):
    with pytest.raises(InputError, match=f"--goal '{text}': .*{message}"):
        resolve_queue(parse_goal(text), PATHS)


def test_a_parent_covers_what_is_beneath_it_and_nothing_else():
    times = [10, 30, 500, 900]
    assert [judged(f"{q}.total.mean<1h", times, times).readings[0].value_s for q in ("a", "y", "root")] == [20, 30, 360]
    assert judged("a.total.mean<20s", times, times).miss
    assert not judged("a.total.mean <= 20", times, times).miss


def test_a_job_that_never_finishes_helps_no_goal():
    assert judged("a.wait.worst<1h", [10, None, 1, 1], [10, None, 1, 1]).readings[0].value_s == math.inf
    assert judged("a.total.mean<=now", [10, 30, 1, 1], [10, None, 1, 1]).miss
    elsewhere = judged("a.total.mean<=now", [10, 30, 1, 1], [5, 5, 1, None])
    assert (elsewhere.readings[0].miss, elsewhere.lost, bool(elsewhere.miss)) == (0, 1, True)
    assert not judged("a.total.mean<=now", [10, None, 1, 1], [10, 900, 1, 1]).miss


def test_now_is_exact_on_the_given_seed_and_allows_a_little_on_the_others():
    now = [100] * 4
    assert judged("a.total.mean<=now", now, [100.1] * 4).miss
    assert not judged("a.total.mean<=now", now, [100.4] * 4, is_check=True).miss
    assert judged("a.total.mean<=now", now, [100.6] * 4, is_check=True).miss
    assert judged("a.total.mean<=now", [1] * 4, [1.5] * 4, is_check=True).miss
    assert judged("a.total.mean<=100s", now, [101] * 4, is_check=True).miss
