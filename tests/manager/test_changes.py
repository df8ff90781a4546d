import pytest

from mohair.manager.core.events import FailAttempt, Move, SetLifetime, SetPriority, SignalContainer
from mohair.model.errors import YarnError
from mohair.model.records import Signal
from tests.manager.world import World, ask
from tests.scheduler.policies import capacity, fair, fifo


@pytest.mark.parametrize(
    "settings",
    [capacity({"root.a.maximum-capacity": 50}), fair("<maxResources>4096 mb, 8 vcores</maxResources>")],
    ids=["capacity", "fair"],
)
def test_a_moved_application_is_charged_and_served_in_its_new_queue(settings):
    world = World(scheduler=settings)
    app = world.running(managed=True, queue="a")
    assert len(world.allocate(app, ask(6)).granted) == 3
    assert world.step(Move(app, "b", "ann")) == world.report(app).queue == "root.b"
    assert len(world.allocate(app).granted) == 3
    assert [queue.used.memory_mib for queue in world.state.scheduler.report().children[:2]] == [0, 7168]


def test_a_move_makes_way_for_one_that_was_held_back():
    world = World(scheduler=fair("<maxRunningApps>1</maxRunningApps>"))
    first, second = (world.submit(managed=True, queue="a") for _ in range(2))
    world.step(Move(first, "root.b", "ann"))
    assert world.attempt(second).state == "LAUNCHED"
    with pytest.raises(YarnError, match=r"maxRunningApps constraints on queue root\.a"):
        world.step(Move(first, "a", "ann"))


@pytest.mark.parametrize(
    ("settings", "queue", "message"),
    [
        (capacity(), "root", "not found or is not a leaf"),
        (capacity({"root.b.state": "STOPPED"}), "b", "is STOPPED"),
        (fair(), "new", "not found or is not a leaf"),
        (fifo(), "b", "does not support moving"),
    ],
)
def test_a_refused_move_changes_nothing(settings, queue, message):
    world = World(scheduler=settings)
    app = world.running(queue="a")
    before = world.report(app)
    with pytest.raises(YarnError, match=message):
        world.step(Move(app, queue, "ann"))
    assert world.report(app) == before


def test_a_raised_priority_goes_first_and_is_cut_to_the_maximum():
    world = World(scheduler=capacity({"yarn.cluster.max-application-priority": 5}))
    full, early, late = (world.running(queue="a") for _ in range(3))
    for app, count in (full, 8), (early, 1), (late, 1):
        world.allocate(app, ask(count))
    assert world.step(SetPriority(late, 9)) == 5
    world.exits(world.held(full)[0], 0)
    assert (len(world.held(early)), len(world.held(late))) == (0, 1)


def test_a_new_lifetime_replaces_the_old():
    world = World()
    app = world.running(lifetime_ms=1000)
    assert world.step(SetLifetime(app, world.now_ms + 5000)) == world.report(app).expires_ms
    world.pass_ms(4999)
    assert world.report(app).state == "RUNNING"
    world.pass_ms(1)
    assert world.report(app).state == "KILLED"


@pytest.mark.parametrize(
    ("keys", "asked_s", "given_s"),
    [
        ({}, 0, 0),
        ({"root.maximum-application-lifetime": 50}, 0, 50),
        ({"root.maximum-application-lifetime": 50}, 99, 50),
        ({"root.maximum-application-lifetime": 50, "root.a.maximum-application-lifetime": 0}, 99, 99),
        ({"root.default-application-lifetime": 40, "root.a.maximum-application-lifetime": 30}, 0, 30),
        ({"root.a.default-application-lifetime": 20}, 0, 20),
        ({"root.a.default-application-lifetime": 20}, 99, 99),
    ],
)
def test_a_queue_gives_and_limits_lifetimes(keys, asked_s, given_s):
    world = World(scheduler=capacity(keys))
    app = world.running(queue="a", lifetime_ms=asked_s * 1000)
    world.pass_ms(100_000)
    report = world.report(app)
    assert report.finished_ms == (given_s and report.submitted_ms + given_s * 1000)


def test_a_new_lifetime_is_held_to_the_limit_of_the_queue_that_it_has_moved_to():
    world = World(scheduler=capacity({"root.b.maximum-application-lifetime": 50}))
    app = world.running(queue="a", lifetime_ms=500_000)
    world.step(Move(app, "b", "ann"))
    assert world.step(SetLifetime(app, world.now_ms + 900_000)) == world.now_ms + 50_000


def test_an_attempt_that_still_waits_for_its_master_can_be_failed():
    world = World(nodes=0)
    app = world.submit(managed=True)
    for _ in range(2):
        world.step(FailAttempt(world.attempt(app).id))
    assert "failed 2 times due to Attempt failed by user" in world.report(app).diagnostics


def test_a_signal_goes_to_the_containers_node():
    world = World()
    (container,) = world.allocate(world.running(), ask()).granted
    world.step(SignalContainer(container.id, Signal.OUTPUT_THREAD_DUMP))
    assert world.heartbeat(container.node).signals == ((container.id, Signal.OUTPUT_THREAD_DUMP),)


def test_a_master_goes_where_its_own_ask_insists():
    world = World(nodes=3)
    app = world.running(managed=True, master_places=(("*", False), ("/default-rack", False), ("host2", True)))
    assert world.attempt(app).master_node.host == "host2"
