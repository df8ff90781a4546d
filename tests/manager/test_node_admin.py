"""Draining and labels."""

import pytest

from mohair.manager.core import events, reports
from mohair.model.errors import InvalidLabelError, YarnError
from mohair.model.ids import NodeId
from mohair.model.node_overrides import HostLists
from mohair.model.resources import Resource
from mohair.model.tracking import NodeRegistration
from tests.manager.world import NODE, World, ask
from tests.scheduler.policies import EVERY, capacity

RED = {f"root{queue}.accessible-node-labels.red.capacity": 100 for queue in ("", ".a")}
LABELLED = capacity({"yarn.node-labels.enabled": True} | RED)


def states(world):
    return [node.state for node in world.state.nodes.values()]


def join(world, host):
    return world.step(events.NodeJoined(NodeRegistration(NodeId(host, 1), 2, NODE)))


@pytest.mark.parametrize(("settings", "queue", "_"), EVERY.values(), ids=EVERY)
def test_a_draining_node_finishes_its_work_and_gets_no_more(settings, queue, _):
    world = World(scheduler=settings)
    app = world.running(queue=queue)
    first, second = world.allocate(app, ask(2)).granted
    assert world.step(events.DrainNodes(("HOST0",), None, "new disk")) == (first.node,)
    assert [(n.state, n.health) for n in world.answer(app, ask(9, 4096)).changed_nodes] == [
        ("DECOMMISSIONING", "new disk")
    ]
    assert "every node that it could use is draining" in world.why(app)
    assert "The node host0:1 is draining (new disk)." in world.why(app)
    world.exits(first.id, 0)
    world.join("host1")
    assert [container.node.host for container in world.allocate(app).granted] == ["host1"] * 2
    assert world.exits(second.id, 0).action == "NORMAL", "the application may still need its files"
    world.step(events.Kill(app, ""))
    response = world.heartbeat(first.node)
    assert (response.action, response.reason) == ("SHUTDOWN", "Node host0:1 is decommissioned: new disk")
    assert join(world, "host0").action == "SHUTDOWN"


def test_a_timeout_ends_what_still_runs_and_does_not_use_up_an_attempt():
    world = World(nodes=2)
    app = world.running(managed=True, max_attempts=2)
    world.step(events.DrainNodes(("host0:1",), 60_000))
    world.pass_ms(59_000)
    assert reports.node(world.state, world.state.nodes[world.nodes[0]]).drain_timeout_s == 60
    world.heartbeat(world.nodes[0])
    assert reports.node(world.state, world.state.nodes[world.nodes[0]]).health == "at most 1s left"
    world.pass_ms(1000)
    assert states(world) == ["DECOMMISSIONED", "RUNNING"]
    assert (world.attempt(app).id.number, world.attempt(app).master_node.host) == (2, "host1")
    assert not world.state.applications[app].attempts[0].counts_as_failure
    assert "Its node was drained" in world.state.applications[app].attempts[0].diagnostics


def test_undoing_a_drain_gives_the_room_back_unless_the_node_has_sickened():
    world = World(nodes=2)
    app = world.running()
    world.allocate(app, ask(2))
    world.step(events.DrainNodes(("host0", "host1"), 1000))
    world.allocate(app, ask(99))
    world.heartbeat(world.nodes[1], healthy=False, health="disk full")
    world.step(events.UndrainNodes(("host0", "host1")))
    world.pass_ms(2000)
    assert states(world) == ["RUNNING", "UNHEALTHY"]
    assert len(world.allocate(app).granted) == 7
    assert "The node host1:1 is unhealthy (disk full)." in world.why(app)


def test_why_says_that_a_lost_node_expired():
    world = World(node_expiry_ms=5000)
    app = world.running()
    world.pass_ms(5000)
    assert [node.state for node in world.answer(app, ask()).changed_nodes] == ["LOST"]
    assert not world.answer(app).changed_nodes
    assert "The node host0:1 is lost (silent for over 5s)." in world.why(app)


def test_a_wrong_name_changes_nothing():
    world = World()
    for event in (
        events.DrainNodes(("host0", "typo"), 0),
        events.DrainNodes(("",), 0),
        events.UndrainNodes(("host0",)),
    ):
        with pytest.raises(YarnError, match="`mohair nodes` lists them"):
            world.step(event)
    assert states(world) == ["RUNNING"]


def test_a_new_manager_keeps_drains_and_labels():
    before = World(nodes=2, scheduler=LABELLED)
    before.step(events.AddLabels({"red": True}))
    before.step(events.AssignLabels({"host1": "red"}))
    before.step(events.DrainNodes(("host0",), None))
    world = World(nodes=0, scheduler=LABELLED)
    world.step(events.RestoreNodeOverrides(before.state.node_overrides))
    assert [join(world, host).action for host in ("host0", "host1")] == ["SHUTDOWN", "NORMAL"]
    assert len(world.allocate(world.running(queue="a"), ask(label="red")).granted) == 1
    world.step(events.UndrainNodes(("host0",)))
    assert join(world, "host0").action == "NORMAL"


def test_the_files_of_hosts_govern_only_their_own_drains():
    world = World(nodes=4)
    world.allocate(world.running(), ask(4))
    world.step(events.DrainNodes(("host0",), None))
    lists = HostLists(frozenset({"host0", "host1", "host2"}), {"host1": 5})
    world.step(events.HostsListed(lists, 60_000, gracefully=True))
    world.pass_ms(5000)
    assert states(world) == ["DECOMMISSIONING", "DECOMMISSIONED", "RUNNING", "DECOMMISSIONING"]
    assert "included hosts" in join(world, "unknown").reason
    with pytest.raises(YarnError, match="the files of hosts keep host3 out"):
        world.step(events.UndrainNodes(("host3",)))
    world.step(events.HostsListed(lists, starting=True))
    assert states(world)[3] == "DECOMMISSIONING"
    world.step(events.HostsListed(HostLists()))
    assert [join(world, host).action for host in ("host1", "unknown")] == ["NORMAL"] * 2
    assert states(world) == ["DECOMMISSIONING", *["RUNNING"] * 4]


def test_a_relabelled_node_keeps_its_containers_and_moves_their_charge():
    world = World(nodes=2, scheduler=LABELLED)
    app = world.running(queue="a")
    world.allocate(app, ask(2))
    world.step(events.AddLabels({"red": True}))
    assert not world.allocate(app, ask(9, label="red")).granted
    world.step(events.AssignLabels({"host1:1": "red"}))
    assert len(world.allocate(app).granted) == 7
    assert [world.state.scheduler.report(label).used for label in ("", "red")] == [Resource(1024, 1), Resource(8192, 8)]
    world.step(events.RemoveLabels(("red",)))
    assert world.state.scheduler.report().used == Resource(9216, 9)
    with pytest.raises(InvalidLabelError):
        world.allocate(app, ask(label="red"))


def test_a_shared_label_lends_its_nodes():
    world = World(scheduler=LABELLED)
    world.step(events.AddLabels({"red": False}))
    world.step(events.AssignLabels({"host0": "red"}))
    assert len(world.allocate(world.running(queue="a"), ask(2)).granted) == 2


def test_the_node_overrides_have_a_limit():
    world = World(scheduler=LABELLED)
    with pytest.raises(YarnError, match="100 kB"):
        world.step(events.AddLabels({f"{number:0200}": True for number in range(500)}))
    assert not world.state.node_overrides.labels
    world.step(events.HostsListed(HostLists(excluded={f"gone{number}": None for number in range(5000)})))
    assert join(world, "gone4999").action == "SHUTDOWN"
