"""Scheduling requests under Hadoop's placement processor, which rejects what it cannot place."""

import pytest
from msgspec.structs import replace

from mohair.manager.core import masters
from mohair.model.constraints import Cardinality
from mohair.model.errors import InvalidResourceRequestError
from mohair.model.requests import RejectionReason
from tests.manager.world import World, ask, tagged

APART = Cardinality(("db",), max_count=0)


def processor(nodes=3, **settings):
    return World(nodes, placement_handler="placement-processor", **settings)


def test_what_is_left_of_a_request_is_rejected_at_its_third_try():
    world = processor()
    app, request = world.running(), tagged(5, "db", APART)
    assert len(world.allocate(app, request).granted) == 3
    assert masters.has_updates(world.state, world.attempt(app).id)
    assert not world.answer(app).rejected
    assert world.answer(app).rejected == ((RejectionReason.COULD_NOT_PLACE_ON_NODE, replace(request, count=2)),)
    assert not masters.has_updates(world.state, world.attempt(app).id)
    world.join("late")
    answer = world.answer(app)
    assert not answer.allocation.granted
    assert not answer.rejected


def test_a_later_try_may_succeed():
    world = processor(nodes=1)
    app = world.running()
    (first,) = world.allocate(app, tagged(2, "db", APART)).granted
    assert len(world.allocate(app, releases=(first.id,)).granted) == 1
    assert not world.answer(app).rejected


def test_requests_with_one_key_each_stand_alone():
    world = processor()
    assert len(world.allocate(world.running(), tagged(1, "a"), tagged(2, "b", mib=2048)).granted) == 3


def test_an_ordinary_ask_still_waits():
    world = processor(nodes=0, placement_tries=1)
    app = world.running()
    assert len(world.answer(app, ask(), tagged(1, "db", priority=1)).rejected) == 1
    world.join("late")
    assert [each.tags for each in world.allocate(app).granted] == [()]


def test_room_that_is_kept_for_another_is_a_reason_of_its_own():
    world = processor(nodes=1, placement_tries=1)
    holder, gang, app = world.running(), world.running(), world.running()
    world.allocate(holder, ask(4))
    world.allocate(gang, ask(8, gang="g"))
    ((reason, _),) = world.answer(app, tagged(1, "db")).rejected
    assert reason is RejectionReason.COULD_NOT_SCHEDULE_ON_NODE


def test_only_so_many_requests_are_kept():
    world = processor(nodes=0, max_asks=3)
    app = world.running()
    world.allocate(app, *[tagged(1, "db")] * 2)
    with pytest.raises(InvalidResourceRequestError, match="4 scheduling requests"):
        world.allocate(app, *[tagged(1, "db")] * 2)


def test_under_the_scheduler_a_request_waits():
    world = World(1)
    app = world.running()
    world.allocate(app, tagged(2, "db", APART))
    assert not any(world.answer(app).rejected for _ in range(5))
    world.join("late")
    assert len(world.allocate(app).granted) == 1
