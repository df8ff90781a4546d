"""`why` and the diagnostics name the launches that nodes keep refusing."""

import pytest
from msgspec.structs import replace

from mohair.client import InvalidAuxServiceError, InvalidTokenError, Launch
from mohair.manager.core import events
from mohair.model.records import ContainerState, ContainerStatus, ExitStatus, FinalStatus
from mohair.model.tracking import Heartbeat, Refusal
from tests.manager.world import World, ask
from tests.support import until


def refuse(world, node, app, reason, **fields):
    refusals = (Refusal(world.attempt(app).id, reason, **fields),)
    response_id = world.state.nodes[node].last_response.response_id
    response = world.step(events.NodeHeartbeat(Heartbeat(node, response_id, refusals=refusals)))
    world._response_ids[node] = response.response_id


def test_refusals_are_grouped_by_reason_and_outlast_the_application():
    world = World(3)
    app = world.running()
    for node, reason in zip(world.nodes, ("No service.", "No image\nat all", "No service."), strict=True):
        refuse(world, node, app, reason, count=2)
    said = (
        "Nodes have refused to launch 6 of its containers. "
        "host2:1 and 1 other node last said: No service. host1:1 last said: No image."
    )
    assert world.why(app) == said
    world.step(events.Kill(app, "Killed by ann."))
    assert world.why(app) == f"Killed by ann. {said}"


def test_a_refusal_is_dropped_when_its_node_takes_a_worker_and_a_failed_start_brings_it_back():
    world = World()
    app = world.running()
    refuse(world, world.nodes[0], app, "No service")
    (grant,) = world.allocate(app, ask()).granted
    world.runs(grant.id)
    assert world.why(app) == ""
    world.heartbeat(world.nodes[0], ContainerStatus(grant.id, ContainerState.COMPLETE, ExitStatus.INVALID, "No file"))
    assert world.why(app) == "Nodes have refused to launch 2 of its containers. host0:1 last said: No file."


@pytest.mark.parametrize("has_worker", [False, True])
def test_an_old_refusal_counts_only_for_an_application_with_no_worker(has_worker):
    world = World(late_after_ms=0)
    app = world.running()
    if has_worker:
        world.runs(world.allocate(app, ask()).granted[0].id)
    refuse(world, world.nodes[0], app, "No service")
    assert "No service" in world.why(app)
    world.pass_ms(61_000)
    assert ("No service" in world.why(app)) is not has_worker


def test_only_refusals_that_nothing_could_change_fail_an_application():
    world = World()
    app, hopeless = world.running(), world.running()
    refuse(world, world.nodes[0], app, "No service", count=1000)
    for _ in range(3):
        assert world.report(hopeless).final_status is FinalStatus.UNDEFINED
        refuse(world, world.nodes[0], hopeless, "No secret", is_final=True)
    assert [world.report(each).final_status for each in (app, hopeless)] == [FinalStatus.UNDEFINED, FinalStatus.FAILED]
    assert world.why(hopeless).endswith("3 of its containers. host0:1 last said: No secret.")


def test_why_names_what_a_real_node_refuses_to_a_master_that_gives_the_container_back(master, mohair):
    container = master.obtain()
    with pytest.raises(InvalidTokenError):
        master.nodes.start(replace(container, token=replace(container.token, password=b"forged")), Launch("true"))
    assert "refused to launch 1 of" in until(lambda: master.cluster.why(master.application))
    image = {"YARN_CONTAINER_RUNTIME_TYPE": "docker", "YARN_CONTAINER_RUNTIME_DOCKER_IMAGE": "any"}
    assert master.run("true", env=image).exit_status == ExitStatus.INVALID
    assert "asks for an image" in master.cluster.why(master.application)
    with pytest.raises(InvalidAuxServiceError):
        master.nodes.start(container, Launch("true", service_data={"other_shuffle": b""}))
    master.manager.release(container.id)
    until(lambda: "refused to launch 3 of" in master.cluster.why(master.application))
    assert f"{container.node} last said: The auxService:other_shuffle does not exist." in (
        mohair("why", str(master.application)).stdout
    )
    assert {each.id: each.cause for each in master.cluster.waiting()}[master.application] == "launches refused"
