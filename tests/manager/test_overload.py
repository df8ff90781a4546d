"""A large ask is granted and handed over in parts, between which heartbeats and timers are served."""

import pytest

from mohair.manager.core.timers import Timers
from mohair.model.records import ContainerState, ContainerStatus, NodeState
from mohair.model.resources import Resource
from mohair.model.settings import PLACEMENT_PROCESSOR
from tests.manager.world import NODE, World, ask, tagged
from tests.scheduler.policies import EVERY


def places(world, app):
    return [world.node_of(each) for each in world.held(app)]


def test_a_pass_in_parts_decides_as_a_whole_one_does():
    whole, in_parts = World(nodes=5), World(nodes=5, max_grants=3)
    found = []
    for world in (whole, in_parts):
        first, second = world.running(), world.running(user="bob")
        world.state.scheduler.paused = True
        world.allocate(first, ask(20))
        world.allocate(second, ask(4, 2048))
        world.state.scheduler.paused = False
        world.heartbeat(world.nodes[0])
        assert len(world.held(first) + world.held(second)) == (24 if world is whole else 3)
        world.pass_ms(20)
        found.append((places(world, first), places(world, second)))
    assert found[0] == found[1]


def test_heartbeats_do_none_of_a_long_pass_and_only_the_silent_node_is_lost():
    world = World(nodes=3, node=Resource(1024 * 50, 50), max_grants=2, node_expiry_ms=20)
    app, (*healthy, silent) = world.running(), world.nodes
    assert len(world.allocate(app, ask(90)).granted) == 2
    while (held := len(world.held(app))) < 60:
        for node in healthy:
            world.heartbeat(node)
        assert len(world.held(app)) == held
        world.pass_ms(1)
        assert len(world.held(app)) <= held + 2
    assert world.state.is_placing
    assert [world.state.nodes[node].state for node in world.nodes] == [NodeState.RUNNING] * 2 + [NodeState.LOST]
    assert silent not in places(world, app)


def test_an_answer_carries_a_bounded_number_of_grants_and_divides_no_gang():
    world = World(nodes=4, max_grants=1)
    app = world.running()
    for wanted in (ask(4), ask(3, priority=1, gang="g"), ask(7, priority=2)):
        world.state.scheduler.update(world.state.applications[app].scheduler_app, [wanted])
        world.heartbeat(world.nodes[0])
        world.pass_ms(50)
    answers = [[each.key.priority for each in world.allocate(app).granted] for _ in range(4)]
    assert answers == [[0] * 4 + [1] * 3, [2] * 5, [2] * 2, []]


def test_a_scheduling_request_is_not_rejected_for_coming_during_a_long_pass():
    world = World(nodes=4, max_grants=2, placement_handler=PLACEMENT_PROCESSOR)
    world.allocate(world.running(), ask(20))
    app = world.running(user="bob")
    for _ in range(world.state.settings.placement_tries + 1):
        assert not world.answer(app, *([] if world.attempt(app).unplaced else [tagged(1, "web")])).rejected
    world.pass_ms(50)
    assert len(world.allocate(app).granted) == 1


@pytest.mark.parametrize("scheduler", EVERY)
def test_exits_that_come_together_free_what_they_would_one_by_one(scheduler):
    found = []
    for at_once in (1, 100):
        settings, *queues = EVERY[scheduler]
        world = World(nodes=2, scheduler=settings)
        apps = [world.running(queue=queues[0]), world.running(queue=queues[1], user="bob")]
        for app in apps:
            world.allocate(app, ask(5), ask(6, 2048, priority=1))
        ended = [each for app in apps for each in world.held(app) if world.node_of(each) == world.nodes[0]]
        statuses = [ContainerStatus(each, ContainerState.COMPLETE, int(at == 2)) for at, each in enumerate(ended)]
        world.state.scheduler.paused = True
        for at in range(0, len(statuses), at_once):
            world.heartbeat(world.nodes[0], *statuses[at : at + at_once])
        assert world.state.scheduler.tree.nodes[world.nodes[0]].free == NODE
        world.state.scheduler.paused = False
        world.heartbeat(world.nodes[0])
        found.append([places(world, app) for app in apps])
    assert found[0] == found[1]


def test_deadlines_that_heartbeats_have_put_off_cost_few_wake_ups():
    timers = Timers()
    for key in range(1000):
        timers.set(key, key)
        timers.set(key, 5000 + key)
    timers.cancel(7)
    fired, wake_ups = [], 0
    while (now_ms := timers.next_ms()) < 5000:
        fired += timers.pop_due(now_ms)
        wake_ups += 1
    assert (fired, wake_ups) == ([], 5)
    assert list(timers.pop_due(9000)) == [key for key in range(1000) if key != 7]
