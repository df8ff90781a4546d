"""Time for which the machine slept counts towards no deadline."""

import pytest

from mohair.manager.core import events
from mohair.model.records import ExitStatus
from tests.manager.world import World, ask
from tests.scheduler.policies import PREEMPTS, capacity

MONITOR = "yarn.resourcemanager.monitor.capacity.preemption"
AT_ONCE = {f"{MONITOR}.total_preemption_per_round": 1, f"{MONITOR}.natural_termination_factor": 1}
HOUR_MS = 3_600_000
jumps = pytest.mark.parametrize("by_ms", [HOUR_MS, -600_000], ids=["a sleep", "a clock set back"])


def jump(world, by_ms):
    world.now_ms, world.wake_ms = world.now_ms + by_ms, None
    world.step(events.ClockJumped(by_ms))


@jumps
def test_a_container_warned_of_preemption_keeps_its_15_seconds(by_ms):
    world = World(scheduler=capacity(PREEMPTS | AT_ONCE))
    borrower, owner = world.running(queue="a"), world.running(queue="b")
    world.allocate(borrower, ask(8))
    world.allocate(owner, ask(4))
    world.pass_ms(3000)
    assert world.allocate(borrower).warned
    jump(world, by_ms)
    world.pass_ms(14_999)
    assert len(world.held(borrower)) == 8
    world.pass_ms(3001)
    assert {each.exit_status for each in world.allocate(borrower).completed} == {ExitStatus.PREEMPTED}


@jumps
def test_a_drain_keeps_its_timeout(by_ms):
    world = World()
    world.allocate(world.running(), ask())
    (node,) = world.step(events.DrainNodes(("host0",), 10_000))
    jump(world, by_ms)
    world.pass_ms(9999)
    world.heartbeat(node)
    assert world.state.nodes[node].state == "DECOMMISSIONING"
    world.pass_ms(1)
    assert world.state.nodes[node].state == "DECOMMISSIONED"


@jumps
def test_a_lifetime_ends_when_its_report_says(by_ms):
    world = World()
    app = world.running(lifetime_ms=10_000)
    jump(world, by_ms)
    world.runs(world.allocate(app, ask()).granted[0].id)  # Its first worker has its deadlines set afresh.
    assert world.report(app).expires_ms == world.now_ms + 10_000
    world.pass_ms(9999)
    assert world.report(app).state == "RUNNING"
    world.pass_ms(1)
    assert world.report(app).state == "KILLED"


def test_asking_for_a_longer_life_after_a_sleep_does_not_end_it():
    world = World(scheduler=capacity({"root.maximum-application-lifetime": 50}))
    app = world.running(queue="a")
    jump(world, HOUR_MS)
    assert world.step(events.SetLifetime(app, world.now_ms + HOUR_MS)) == world.now_ms + 50_000


def test_a_failure_does_not_age_during_a_sleep():
    world = World()
    app = world.submit(managed=True, failure_window_ms=60_000)
    world.exits(world.attempt(app).master_container, 1)
    jump(world, HOUR_MS)
    world.exits(world.attempt(app).master_container, 1)
    assert world.report(app).state == "FAILED"


def test_nodes_masters_and_unstarted_containers_outlast_a_sleep():
    world = World()
    app = world.running(start_timeout_ms=5000, timeout_ms=5000)
    world.allocate(app, ask())
    jump(world, HOUR_MS)
    world.pass_ms(4000)
    assert (world.report(app).state, len(world.held(app))) == ("RUNNING", 1)
