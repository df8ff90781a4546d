import math

import pytest

from mohair.manager.core import events
from mohair.model import errors
from mohair.model.records import FinalStatus
from tests.manager.world import World, ask


def test_finishing_before_registering_is_refused_and_harmless():
    world = World()
    app = world.submit(managed=True)
    finish = events.FinishMaster(world.attempt(app).id, FinalStatus.SUCCEEDED)
    with pytest.raises(errors.MasterNotRegisteredError, match="unregister before registering"):
        world.step(finish)
    world.register(app)
    world.step(finish)
    world.step(finish)
    assert world.attempt(app).state == "FINISHING"


@pytest.mark.parametrize(("sent", "kept"), [(math.inf, 1), (math.nan, 0), (9, 1), (-1, 0), (0.5, 0.5)])
def test_progress_is_clamped(sent, kept):
    world = World()
    app = world.running()
    world.allocate(app, progress=sent)
    assert world.report(app).progress == kept


def test_a_repeated_allocate_is_replayed_and_changes_nothing():
    world = World()
    app = world.running()
    call = events.Allocate(world.attempt(app).id, 0, asks=(ask(2),))
    first = world.step(call)
    assert world.step(call) == first
    assert (len(first.allocation.granted), len(first.new_nodes), world.report(app).container_count) == (2, 1, 2)
    with pytest.raises(errors.InvalidMasterRequestError, match="expect responseId to be 1, but get 5"):
        world.step(events.Allocate(world.attempt(app).id, 5))


def test_another_attempts_container_cannot_be_released():
    world = World()
    owner, other = world.running(), world.running()
    (container,) = world.allocate(owner, ask()).granted
    with pytest.raises(errors.InvalidContainerReleaseError) as refusal:
        world.allocate(other, ask(), releases=(container.id,))
    attempt = world.attempt(other).id
    assert str(refusal.value) == (
        f"Cannot release container : {container.id} not belonging to this application attempt : {attempt}"
    )
    assert not world.allocate(other).granted  # The call was refused whole.


def test_a_released_container_is_killed_and_reported():
    world = World()
    app = world.running()
    (container,) = world.allocate(app, ask()).granted
    (status,) = world.allocate(app, releases=(container.id,)).completed
    assert (status.exit_status, status.diagnostics) == (-100, "Container released by application")
    assert world.heartbeat(container.node).kill == (container.id,)


def test_a_grant_that_is_never_started_expires():
    world = World(grant_expiry_ms=1000)
    app = world.running()
    started, idle = world.allocate(app, ask(2)).granted
    world.runs(started.id)
    world.pass_ms(1000)
    assert [(s.id, s.diagnostics) for s in world.allocate(app).completed] == [
        (idle.id, "Container expired since it was unused")
    ]


def test_a_node_may_forget_an_end_only_once_the_master_has_surely_heard():
    world = World()
    app = world.running()
    (container,) = world.allocate(app, ask()).granted
    world.exits(container.id, 0)
    world.allocate(app)
    assert not world.heartbeat(container.node).acknowledged
    world.allocate(app)
    assert world.heartbeat(container.node).acknowledged == (container.id,)


def test_a_killed_applications_master_is_told_to_go():
    world = World()
    app = world.running()
    world.step(events.Kill(app, ""))
    with pytest.raises(errors.AttemptNotFoundError):
        world.allocate(app)
