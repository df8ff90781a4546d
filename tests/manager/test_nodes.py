import pytest

from mohair.manager.core import events
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.records import ContainerState, ContainerStatus
from mohair.model.resources import GPU, Resource
from mohair.model.tracking import Heartbeat, NodeRegistration
from tests.manager.world import World, ask


def test_a_silent_node_is_lost_with_its_containers_and_must_join_again():
    world = World(node_expiry_ms=1000)
    app = world.running()
    (container,) = world.allocate(app, ask()).granted
    world.pass_ms(1000)
    assert world.state.nodes[container.node].state == "LOST"
    assert [status.exit_status for status in world.allocate(app, ask()).completed] == [-100]
    assert world.heartbeat(container.node).action == "RESYNC"
    world.join("host0", statuses=(ContainerStatus(container.id, ContainerState.RUNNING),))
    assert world.heartbeat(container.node).kill == (container.id,)
    assert len(world.allocate(app).granted) == 1


def test_an_unhealthy_node_gets_nothing_until_it_recovers():
    world = World()
    app = world.running()
    world.heartbeat(world.nodes[0], healthy=False)
    assert not world.allocate(app, ask()).granted
    world.heartbeat(world.nodes[0])
    assert len(world.allocate(app).granted) == 1


def test_a_repeated_heartbeat_gets_the_same_commands_and_a_gap_only_makes_the_node_join_again():
    world = World()
    app = world.running()
    (container,) = world.allocate(app, ask()).granted
    world.allocate(app, releases=(container.id,))
    heartbeat = events.NodeHeartbeat(Heartbeat(container.node, 0))
    assert world.step(heartbeat).kill == world.step(heartbeat).kill == (container.id,)
    assert world.step(events.NodeHeartbeat(Heartbeat(container.node, 7))).action == "RESYNC"
    assert world.state.nodes[container.node].state == "RUNNING"


def test_a_node_that_joins_again_keeps_the_containers_it_still_has():
    world = World()
    app = world.running()
    kept, gone = world.allocate(app, ask(2)).granted
    world.runs(kept.id)
    world.runs(gone.id)
    world.join("host0", statuses=(ContainerStatus(kept.id, ContainerState.RUNNING),))
    world.runs(kept.id)
    assert not world.allocate(app).completed  # The registration and that heartbeat may both be old ones.
    world.runs(kept.id)
    assert [status.id for status in world.allocate(app).completed] == [gone.id]


def test_an_unknown_container_is_killed_and_its_files_go():
    world = World()
    unknown = ContainerId(AttemptId(ApplicationId(1, 1), 1), 1)
    response = world.heartbeat(world.nodes[0], ContainerStatus(unknown, ContainerState.RUNNING))
    assert (response.kill, response.ended_applications) == ((unknown,), (unknown.application,))


def test_a_node_below_the_minimum_is_turned_away():
    registration = NodeRegistration(NodeId("tiny", 1), 2, Resource(1024, 0))
    assert World().step(events.NodeJoined(registration)).action == "SHUTDOWN"


@pytest.mark.parametrize(
    ("capacity", "reason"),
    [
        (Resource(2**63 - 1, 8), "more than a node may have"),
        (Resource(2**27 + 1, 8), "more than a node may have"),
        (Resource(8192, 2**31 - 1), "more than a node may have"),
        (Resource(8192, 8, ((GPU, 2**63 - 1),)), "a named resource must be from 0 to"),
        (Resource(8192, 8, ((GPU, -1),)), "a named resource must be from 0 to"),
        (Resource(-8192, 8), "less than the minimum allocation"),
        (Resource(8192, -8), "less than the minimum allocation"),
    ],
)
def test_a_node_with_an_impossible_capacity_is_told_why_and_changes_nothing(capacity, reason):
    world = World()
    before = {node.id: node.capacity for node in world.state.nodes.values()}
    for node in (NodeId("new", 1), world.nodes[0]):
        response = world.step(events.NodeJoined(NodeRegistration(node, 2, capacity)))
        assert response.action == "SHUTDOWN"
        assert reason in response.reason
    assert {node.id: node.capacity for node in world.state.nodes.values() if node.present} == before


def test_the_largest_node_that_may_join_gets_work():
    world = World(nodes=0)
    node = world.join("huge", Resource(2**27, 2**23, ((GPU, 2**54),)))
    assert [each.node for each in world.allocate(world.running(), ask(2)).granted] == [node, node]


def test_a_node_that_has_missed_its_heartbeats_gets_no_grants_and_expires_on_time():
    world = World(nodes=2, late_after_ms=4000, node_expiry_ms=10_000)
    app, (back, gone) = world.running(), world.nodes
    world.pass_ms(4000)
    assert not world.allocate(app, ask(2, mib=8192)).granted
    assert "has not been heard from for 4s" in world.why(app)
    world.heartbeat(back)
    assert [container.node for container in world.allocate(app).granted] == [back]
    world.pass_ms(5999)
    assert world.state.nodes[gone].state == "RUNNING"
    world.pass_ms(1)
    assert world.state.nodes[gone].state == "LOST"


def test_a_node_whose_disk_is_full_keeps_its_containers_and_gets_no_more_until_there_is_room():
    world = World()
    app, (node,) = world.running(), world.nodes
    (running,) = world.allocate(app, ask()).granted
    world.step(events.NodeHeartbeat(Heartbeat(node, 0, health="no space on /data", full=True)))
    assert (world.allocate(app, ask()).granted, world.held(app)) == ((), [running.id])
    assert f"The node {node} is unhealthy (no space on /data)." in world.why(app)
    world.step(events.NodeHeartbeat(Heartbeat(node, 1)))
    assert len(world.allocate(app).granted) == 1
