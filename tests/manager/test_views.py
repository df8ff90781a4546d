"""The frozen views that RPC, REST, the pages and the metrics read."""

from types import SimpleNamespace

import pytest

from mohair.manager.core import events
from mohair.manager.core.views import Views
from mohair.manager.links import Links
from mohair.manager.queries import Queries
from mohair.model.ids import Address, NodeId
from mohair.model.resources import Resource
from mohair.model.tracking import NodeRegistration
from mohair.scheduler import views
from tests.manager.world import NODE, World, ask
from tests.scheduler.policies import EVERY, capacity


@pytest.mark.parametrize(("settings", "first", "second"), EVERY.values(), ids=EVERY)
def test_a_view_adds_up_what_is_beneath_it_and_then_stays_as_it_was(settings, first, second):
    world = World(nodes=2, scheduler=settings)
    one, other = world.running(queue=first), world.running(queue=second, user="bob")
    world.allocate(one, ask(2, mib=5120))
    world.allocate(other, ask(mib=5120))
    root = Views(world.state).queue(with_limits=True)
    assert views.used(world.state.scheduler) == Resource(10240, 2)  # A node reservation is not use.
    world.step(events.Kill(one, ""))
    assert (root.load.used, root.load.pending) == (Resource(10240, 2), Resource(5120, 1))
    assert (root.load.containers, root.load.running_apps) == (2, 2)
    assert {user for queue in root.walk() for user in queue.users} == {"ann", "bob"}
    assert Views(world.state).loads()[""].used == Resource(5120, 1)
    with pytest.raises(AttributeError):
        root.load = views.Load()


def test_a_view_visits_only_the_applications_that_have_changed(monkeypatch):
    world = World(scheduler=capacity())
    world.running(queue="a")
    (cluster := Views(world.state)).queue()
    ours, visited, app_loads = world.running(queue="b"), [], views.app_loads
    monkeypatch.setattr(views, "app_loads", lambda app, *rest: visited.append(app.id) or app_loads(app, *rest))
    assert [queue.load.active_apps for queue in cluster.queue().walk()][:3] == [2, 1, 1]
    assert visited == [ours]


def test_an_application_that_a_running_limit_holds_back_counts_as_pending():
    world = World(scheduler=capacity({"root.a.max-parallel-apps": 1}))
    apps = [world.submit(queue="a"), world.submit(queue="a")]
    load = Views(world.state).queue("root.a").load
    assert (load.active_apps, load.inactive_apps, load.pending_apps) == (1, 1, 2)
    assert Views(world.state).applications_in("root") == apps


def test_logs_are_found_on_a_node_that_came_back_on_another_port():
    world = World(nodes=2)
    shell = SimpleNamespace(state=world.state, store=None, unsaved_outcomes={}, unused_ids=None, require_active=None)
    first, cluster = world.nodes[0], Queries(shell, Links(Address("localhost", 1)))
    assert cluster.node_with_logs(first) == first
    world.step(events.NodeLeft(first))
    assert cluster.node_with_logs(first) is None
    world.step(events.NodeJoined(NodeRegistration(again := NodeId(first.host, 3), 4, NODE)))
    assert cluster.node_with_logs(first) == again
