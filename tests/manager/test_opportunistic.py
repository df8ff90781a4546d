"""Opportunistic containers in the manager's core: granting them, promotion and demotion."""

import pytest

from mohair.manager.core import events, reports
from mohair.manager.core.views import Views
from mohair.model.constraints import Cardinality
from mohair.model.errors import InvalidResourceRequestError
from mohair.model.records import ContainerState, ContainerStatus, NodeQueueStatus
from mohair.model.requests import ExecutionType, Resize, ResizeKind
from mohair.model.resources import NOTHING, Resource
from tests.manager.world import World, ask, tagged

GUARANTEED, OPPORTUNISTIC = ExecutionType
PROMOTE, DEMOTE = ResizeKind.PROMOTE_EXECUTION_TYPE, ResizeKind.DEMOTE_EXECUTION_TYPE


def cluster(nodes=1, limit=2, **settings):
    world = World(0, **{"grants_opportunistic": True} | settings)
    world.queue = NodeQueueStatus(limit)
    world.nodes = [world.join(f"host{number}", incarnation="ours") for number in range(nodes)]
    for node in world.nodes:
        world.heartbeat(node)
    return world


def spare(count=1, **fields):
    return ask(count, execution_type=OPPORTUNISTIC, **fields)


def promotion(container):
    return Resize(container.id, container.version, PROMOTE, None, GUARANTEED)


def demotion(container):
    return Resize(container.id, container.version, DEMOTE, None, OPPORTUNISTIC)


def running(container):
    return ContainerStatus(
        container.id, ContainerState.RUNNING, size=container.size, execution_type=container.key.execution_type
    )


def test_they_fill_the_idle_room_and_the_queues_and_are_charged_to_nothing():
    world = cluster(nodes=2)
    app, other = world.running(), world.running()
    granted = world.allocate(app, spare(25)).granted
    assert [each.key.execution_type for each in granted] == [OPPORTUNISTIC] * 20
    assert [each.node.host for each in granted[:16]] == ["host0"] * 8 + ["host1"] * 8
    assert world.report(app).used == NOTHING
    assert Views(world.state).queue().load.containers == 0
    assert reports.node(world.state, world.state.nodes[world.nodes[0]]).container_count == 0
    assert world.why(app).startswith("Waiting for 5 opportunistic containers of 1 GiB, 1 vcore: the queue of every")
    world.exits(granted[0].id, 0)
    assert [each.node for each in world.allocate(app).granted] == [granted[0].node]
    assert len(world.allocate(other, ask(16)).granted) == 16


def test_the_shortest_queue_is_chosen_and_one_that_shortens_is_filled_again():
    world = cluster(nodes=3, limit=5)
    holder, app = world.running(), world.running()
    held = world.allocate(holder, ask(24)).granted
    assert sorted(each.node for each in world.allocate(app, spare(6)).granted) == sorted(world.nodes * 2)
    assert len(world.allocate(app, spare(10)).granted) == 9
    world.exits(held[0].id, 0)
    assert [each.node for each in world.allocate(app).granted] == [held[0].node]


def test_a_node_that_says_its_queue_is_full_is_believed():
    world = cluster()
    app, world.queue = world.running(), NodeQueueStatus(2, queued=2)
    world.heartbeat(world.nodes[0])
    assert not world.allocate(app, spare()).granted
    world.queue = NodeQueueStatus(2, queued=1)
    world.heartbeat(world.nodes[0])
    assert len(world.allocate(app).granted) == 1


def test_applications_take_turns():
    world = cluster(limit=1)
    first, second = world.running(), world.running()
    granted = world.allocate(first, spare(99)).granted
    world.allocate(second, spare(99))
    for container in granted[:6]:
        world.exits(container.id, 0)
    assert [len(world.allocate(app).granted) for app in (first, second)] == [3, 3]


def test_locality_the_blacklist_labels_and_drains_hold():
    world = cluster(nodes=3)
    world.heartbeat(labelled := world.join("special", label="gpu"))
    app = world.running()
    assert [each.node.host for each in world.allocate(app, spare(location="host2"), spare(2)).granted] == [
        "host2",
        "host0",
    ]
    strict = spare(99, location="host1", priority=1), spare(99, relax=False, priority=1)
    assert not world.allocate(app, *strict, blacklist_added=("host1",)).granted
    assert "among those that it asks for" in world.why(app)
    assert {each.node.host for each in world.allocate(app, blacklist_removed=("host1",)).granted} == {"host1"}
    assert {each.node for each in world.allocate(app, spare(99, label="gpu", priority=2)).granted} == {labelled}
    world.step(events.DrainNodes(("host0",), None))
    assert {each.node.host for each in world.allocate(app, spare(99, priority=3)).granted} == {"host2"}


def test_a_node_that_queues_none_gets_none_until_it_does():
    world = cluster(limit=0)
    app = world.running()
    assert not world.allocate(app, spare()).granted
    assert "opportunistic-containers-max-queue-length" in world.why(app)
    world.queue = NodeQueueStatus(1)
    world.heartbeat(world.nodes[0])
    assert len(world.allocate(app).granted) == 1


@pytest.mark.parametrize(("is_enabled", "gang"), [(False, ""), (True, "g")])
def test_an_ask_is_guaranteed_where_they_are_not_enabled_and_in_a_gang(is_enabled, gang):
    world = cluster(grants_opportunistic=is_enabled)
    app = world.running()
    assert [each.key.execution_type for each in world.allocate(app, spare(2, gang=gang)).granted] == [GUARANTEED] * 2
    assert world.report(app).used == Resource(2048, 2)


def test_their_asks_count_towards_the_limit_on_rows():
    world = cluster(limit=0, max_asks=3)
    app = world.running()
    world.allocate(app, *(spare(allocation_id=n) for n in range(3)))
    with pytest.raises(InvalidResourceRequestError, match="would have 4 asks"):
        world.allocate(app, spare(allocation_id=3))


@pytest.mark.parametrize("auto_updates", [False, True])
def test_a_promotion_waits_for_room_on_its_node_and_is_then_charged(auto_updates):
    world = cluster(auto_updates=auto_updates)
    holder, app = world.running(), world.running()
    held = world.allocate(holder, ask(8)).granted
    (container,) = world.allocate(app, spare()).granted
    assert not world.answer(app, resizes=(promotion(container),)).resized
    assert world.why(app) == "Waiting for a container to be promoted: host0:1 has only 0 MiB, 0 vcores free."
    world.exits(held[0].id, 0)
    ((kind, promoted),) = world.answer(app).resized
    assert (kind, promoted.id, promoted.version, promoted.key.execution_type) == (PROMOTE, container.id, 1, GUARANTEED)
    assert world.report(app).used == container.size
    assert world.heartbeat(container.node, running(container)).resized == ((promoted,) if auto_updates else ())
    assert not world.heartbeat(container.node, running(promoted)).resized


def test_a_demotion_frees_the_room_and_the_node_is_told_until_it_knows():
    world = cluster()
    app, other = world.running(), world.running()
    container, sibling = world.allocate(app, ask(2, mib=4096)).granted
    world.allocate(other, ask(mib=4096))
    ((kind, demoted),) = world.answer(app, resizes=(demotion(container),)).resized
    assert (kind, demoted.version, demoted.key.execution_type) == (DEMOTE, 1, OPPORTUNISTIC)
    assert len(world.allocate(other).granted) == 1
    assert world.heartbeat(container.node).resized == (demoted,)
    assert world.heartbeat(container.node, running(container)).resized == (demoted,)  # Started with its old token.
    assert not world.heartbeat(container.node, running(demoted)).resized
    ended = world.allocate(app, releases=(container.id, sibling.id)).completed
    assert [status.execution_type for status in ended] == [OPPORTUNISTIC, GUARANTEED]


def test_a_demoted_container_keeps_its_tags_until_it_ends():
    world = cluster()
    app = world.running()
    (container,) = world.allocate(app, tagged(2, "db", Cardinality(("db",), max_count=0))).granted
    assert not world.allocate(app, resizes=(demotion(container),)).granted
    world.exits(container.id, 0)
    assert len(world.allocate(app).granted) == 1


def test_a_master_is_not_demoted_nor_a_container_on_a_node_that_queues_none():
    world = cluster()
    app = world.running(managed=True)
    own = Resize(world.attempt(app).master_container, 0, DEMOTE, None, OPPORTUNISTIC)
    assert [each.reason for each in world.answer(app, resizes=(own,)).refused_resizes] == [
        "A_MASTER_CANNOT_BE_OPPORTUNISTIC"
    ]
    (container,) = world.allocate(app, ask()).granted
    world.queue = None
    world.heartbeat(container.node)
    (refusal,) = world.answer(app, resizes=(demotion(container),)).refused_resizes
    assert refusal.reason == "OPPORTUNISTIC_CONTAINERS_NOT_SUPPORTED"


def test_one_changes_size_at_once_and_is_promoted_at_its_new_size():
    world = cluster()
    app = world.running()
    (container,) = world.allocate(app, spare()).granted
    for kind, mib in (ResizeKind.INCREASE_RESOURCE, 4096), (ResizeKind.DECREASE_RESOURCE, 2048):
        change = Resize(container.id, container.version, kind, Resource(mib, 1))
        ((_, container),) = world.answer(app, resizes=(change,)).resized
        assert (container.size.memory_mib, world.report(app).used) == (mib, NOTHING)
    world.answer(app, resizes=(promotion(container),))
    assert world.report(app).used == Resource(2048, 1)


def test_they_go_with_their_node_and_with_their_application():
    world = cluster(nodes=2)
    app = world.running()
    world.allocate(app, spare(99))
    world.step(events.NodeLeft(world.nodes[0]))
    assert len(world.allocate(app).completed) == 10
    world.step(events.Kill(app, ""))
    assert len(world.heartbeat(world.nodes[1]).kill) == 10
    assert not world.state.scheduler.opportunistic.asking
