"""What Capacity's switches add to preemption. The recorded scenarios hold the amounts."""

import pytest

from mohair.model.queues import CAPACITY_PREEMPTION
from mohair.scheduler.reports import queue_report
from tests.manager.world import ask
from tests.scheduler.cluster import Cluster
from tests.scheduler.policies import PREEMPTS, capacity

BALANCES = {f"{CAPACITY_PREEMPTION}preemption-to-balance-queue-after-satisfied.enabled": "true"}
INSIDE = {f"{CAPACITY_PREEMPTION}intra-queue-preemption.enabled": "true"}
ROOT = "yarn.scheduler.capacity.root."


def both_satisfied(keys):
    shares = {f"{ROOT}queues": "a,b,c", f"{ROOT}a.capacity": "30", f"{ROOT}b.capacity": "30", f"{ROOT}c.capacity": "40"}
    factors = {f"{ROOT}{name}.user-limit-factor": "10" for name in "ab"}
    cluster = Cluster(capacity(PREEMPTS | shares | factors | keys), nodes=5)
    small, large = cluster.admit("a"), cluster.admit("b")
    cluster.ask(small, ask(12))
    cluster.ask(large, ask(40))
    cluster.ask(small, ask(40))
    return cluster, large


def test_nothing_is_taken_for_a_queue_that_has_its_guarantee():
    cluster, _ = both_satisfied({})
    assert cluster.preempt_at(0) == cluster.preempt_at(600_000) == []


def test_balancing_has_its_own_warning():
    cluster, large = both_satisfied(BALANCES)
    assert cluster.preempt_at(0) == cluster.preempt_at(299_999) == []
    assert {victim.app for victim in cluster.preempt_at(300_000)} == {large}


@pytest.mark.parametrize(
    ("keys", "preempts"),
    [
        ({}, False),
        (INSIDE, True),
        (INSIDE | {f"{ROOT}intra-queue-preemption.disable_preemption": "true"}, False),
        (INSIDE | {f"{ROOT}a.disable_preemption": "true"}, False),
    ],
)
def test_a_user_over_their_limit_loses_to_another_only_if_that_is_on(keys, preempts):
    limits = {f"{ROOT}a.minimum-user-limit-percent": "50", f"{ROOT}a.user-limit-factor": "10"}
    cluster = Cluster(capacity(PREEMPTS | limits | keys), nodes=5)
    first = cluster.admit("a", "ann")
    cluster.ask(first, ask(40))
    cluster.ask(cluster.admit("a", "bob"), ask(10))
    cluster.preempt_at(0)
    assert {victim.app for victim in cluster.preempt_at(15_000)} == ({first} if preempts else set())
    assert queue_report(cluster.scheduler.policy, first.partitions[""].leaf).preempts_inside is preempts
