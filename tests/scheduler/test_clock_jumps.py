"""A jump of the clock, as after a machine has slept, neither shortens nor lengthens any wait."""

import pytest

from mohair.model.settings import SchedulerSettings
from tests.manager.world import ask
from tests.scheduler.cluster import Cluster
from tests.scheduler.policies import PREEMPTS, capacity, fair

START = 10_000_000
jumps = pytest.mark.parametrize("jump_ms", [0, 3_600_000, -3_600_000])


def jump(cluster, from_ms, by_ms):
    cluster.scheduler.set_time(from_ms + by_ms)
    cluster.scheduler.shift_time(by_ms)


def contended(settings):
    cluster = Cluster(settings, nodes=2)
    cluster.ask(cluster.admit("a"), ask(16))
    cluster.ask(cluster.admit("b"), ask(4))
    return cluster


@jumps
def test_a_preemption_warning_lasts_its_whole_time(jump_ms):
    cluster = contended(capacity(PREEMPTS))
    assert cluster.preempt_at(START) == []
    jump(cluster, START + 3000, jump_ms)
    assert cluster.preempt_at(START + jump_ms + 14_999) == []
    assert cluster.preempt_at(START + jump_ms + 15_000) != []


@jumps
def test_a_starved_application_waits_out_its_timeout(jump_ms):
    timeout = "<defaultFairSharePreemptionTimeout>10</defaultFairSharePreemptionTimeout>"
    cluster = contended(fair(top=timeout, keys={"yarn.scheduler.fair.preemption": "true"}))
    cluster.preempt_at(START)
    jump(cluster, START + 3000, jump_ms)
    for after_ms, warned in ((9999, 0), (10_000, 4)):
        cluster.preempt_at(START + jump_ms + after_ms)
        assert len(cluster.scheduler.preemption.warned) == warned


@jumps
def test_an_ask_waits_for_its_host_as_long_as_it_would_have(jump_ms):
    cluster = Cluster(capacity(), nodes=2)
    cluster.place_at(START)
    cluster.ask(app := cluster.admit("a"), ask(1, 8192))
    assert cluster.ask(app, ask(location="n0"), ask()) == []
    jump(cluster, START + 300, jump_ms)
    assert cluster.place_at(START + jump_ms + 999) == []
    assert cluster.scheduler.wake_ms == START + jump_ms + 1000
    assert [each.node.id.host for each in cluster.place_at(START + jump_ms + 1000)] == ["n1"]


@jumps
def test_the_time_for_backfill_stays_as_long(jump_ms):
    cluster = Cluster(SchedulerSettings())
    cluster.place_at(START)
    cluster.ask(cluster.admit(timeout_ms=60_000), ask(4))
    cluster.ask(cluster.admit(), ask(8, gang="all"))
    assert cluster.ask(cluster.admit(timeout_ms=61_000), ask()) == []
    jump(cluster, START, jump_ms)
    assert cluster.scheduler.place() == []
    assert len(cluster.ask(cluster.admit(timeout_ms=59_000), ask())) == 1
