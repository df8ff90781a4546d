"""Ten times the backlog, or the nodes, makes a decision little more work. Work is counted in calls of functions."""

import cProfile

import pytest

from bench.churning import Churn
from bench.growth import on_every_node
from tests.scheduler.backlog import KINDS, POLICIES, Backlog

QUICK = [("default", "many sizes")]
SLOW = [("Capacity with preemption", "gangs"), ("Fair with preemption", "gangs"), ("FIFO", "gangs")]
# In these a job costs from 2.1 to 3.1 times as much. docs/limits.md says so.
STEEPER = [
    ("Capacity with preemption", "many users"),
    ("Capacity with limits", "gangs"),
    ("Capacity with limits", "many sizes"),
    ("Capacity with limits", "declared lengths and priorities"),
    ("Fair", "masters and several asks"),
]


def calls(work):
    profile = cProfile.Profile(builtins=False)
    profile.runcall(work)
    return sum(entry.callcount for entry in profile.getstats())


def cases():
    for case in ((policy, kind) for policy in POLICIES for kind in KINDS):
        yield pytest.param(*case, marks=[] if case in QUICK else pytest.mark.slow if case in SLOW else pytest.mark.long)


@pytest.mark.parametrize(("policy", "kind"), list(cases()))
def test_a_job_costs_little_more_behind_ten_times_the_backlog(policy, kind):
    def work(total):
        backlog = Backlog(policy, KINDS[kind], total)
        backlog.submit_all()
        backlog.run(until_left=total - 20)  # The first rounds of preemption see every job for the first time.
        return calls(lambda: backlog.run(until_left=total - 60))

    assert work(1500) < (3.5 if (policy, kind) in STEEPER else 2) * work(150)


def test_an_application_on_every_node_reserves_room_without_going_through_them():
    def work(nodes):
        decide = on_every_node(nodes)
        decide()
        return calls(lambda: [decide() for _ in range(10)])

    assert work(600) < 1.2 * work(60)


@pytest.mark.slow
def test_a_cluster_that_is_short_of_memory_alone_is_searched_by_remembered_needs():
    def work(policy):
        churn = Churn(policy, nodes=200, load=1.2)
        churn.play(9)
        return calls(lambda: churn.play(1))

    assert work("fair") < 2 * work("capacity")
