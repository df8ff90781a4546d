import pytest

from mohair.manager.core import events
from mohair.model.errors import InputError
from mohair.model.ids import NodeId
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from tests.manager.world import World, ask
from tests.scheduler.cluster import Cluster
from tests.scheduler.policies import capacity, fair


def test_a_raised_limit_takes_effect_at_once_and_a_lowered_one_takes_nothing_back():
    world = World(scheduler=capacity({"root.a.maximum-capacity": 50}))
    app = world.running(queue="a")
    world.allocate(app, ask(6))
    for maximum, held in ((100, 6), (50, 6)):
        world.step(events.Reconfigure(capacity({"root.a.maximum-capacity": maximum})))
        assert len(world.held(app)) == held


def test_a_queue_with_applications_cannot_go_and_nothing_changes():
    world = World(scheduler=capacity())
    app = world.running(queue="a")
    only_b = capacity({"root.queues": "b", "root.b.capacity": 100})
    for settings, message in ((only_b, r"root\.a has 1 unfinished"), (fair(), "only while no application")):
        with pytest.raises(InputError, match=message):
            world.step(events.Reconfigure(settings))
    assert len(world.allocate(app, ask()).granted) == 1
    world.step(events.Kill(app, ""))
    for settings, paths in ((only_b, ["root.b"]), (fair(), ["root.a", "root.b"])):
        world.step(events.Reconfigure(settings))
        assert [queue.path for queue in world.state.scheduler.report().children] == paths
    assert len(world.allocate(world.running(queue="a"), ask(9)).granted) == 8


def test_a_queue_that_a_rule_made_outlives_a_new_file():
    world = World(scheduler=fair())
    app = world.running(user="carol")
    world.step(events.Reconfigure(fair("<weight>2</weight>")))
    assert (world.report(app).queue, len(world.allocate(app, ask()).granted)) == ("root.carol", 1)


def test_the_limits_of_the_last_scheduler_do_not_outlive_it():
    world = World(scheduler=capacity())
    world.state.scheduler.refresh_limits()
    world.step(events.Reconfigure(SchedulerSettings()))
    world.join("second")
    assert len(world.allocate(world.running(), ask(16)).granted) == 16


def test_fair_divides_the_whole_cluster_after_a_scheduler_that_had_labels():
    cluster = Cluster(capacity({"yarn.node-labels.enabled": "true"}))
    cluster.scheduler.add_node(NodeId("red", 1), "/r", Resource(8192, 8), "red")
    cluster.scheduler.reconfigure(fair())
    assert cluster.scheduler.headroom(cluster.admit("a")).memory_mib == 16384
