"""Orders that the broker's own idle containers, or its half-gathered parts, would keep waiting."""

import pytest

from mohair.broker import Limits
from mohair.model.resources import Resource
from tests.broker.world import CAPACITY, FAIR, MOHAIR, World, gib


def half_granted(world, *asks, chunks, **options):
    name = world.reserve(*asks, **options)
    assert world.grant(*world.orders_of(name)[:chunks])
    return name


def ordered_mib(world):
    return [order.size.memory_mib for _, order in world.orders.values()]


@pytest.mark.parametrize("limits", [FAIR, CAPACITY, MOHAIR])
def test_parts_that_are_sure_to_block_each_other_are_ordered_whole_at_once(limits):
    world = World({}, limits)
    names = [half_granted(world, gib("a", 6), chunks=4, queue=queue) for queue in ("default", "etl")]
    world.wait(1)
    assert (world.containers, ordered_mib(world)) == ({}, [6144, 6144])
    for name in names:
        world.schedule()
        assert world.release(name).parts[0].memory_mib == 6144


@pytest.mark.parametrize(("node", "queue"), [("a", "etl"), ("b", "default")])
def test_a_stalled_part_keeps_its_chunks_only_while_nobody_else_could_need_them(node, queue):
    world = World({}, MOHAIR)
    name = half_granted(world, gib("a", 6), chunks=4)
    world.wait(60)
    assert len(world.containers_of(name)) == 4
    world.reserve(gib(node, 2), gang=True, queue=queue)
    world.wait(1)
    assert (world.containers, ordered_mib(world)) == ({}, [1024, 1024, 6144])


def test_of_parts_too_large_to_be_whole_the_oldest_keeps_its_chunks():
    world = World({}, Limits(maximum=Resource(1024, 1)))
    older = half_granted(world, gib("a", 6), chunks=4)
    younger = half_granted(world, gib("a", 6), chunks=4, queue="etl")
    world.wait(30)
    world.schedule()
    assert (world.status(older), world.status(younger)) == ("ALLOCATED", "PENDING")


@pytest.mark.parametrize("gang", [False, True])
def test_a_queue_that_may_be_full_of_its_own_cache_gives_back_what_an_order_lacks(gang):
    world = World({}, MOHAIR)
    world.release(world.obtain(gib("a", 5)))
    world.release(world.obtain(gib("a"), queue="etl"))
    world.reserve(gib("b", 2), gang=gang)
    counts = []
    for _ in range(4):
        world.wait(3)
        counts.append(len(world.containers))
    assert counts == [4, 2, 1, 1]


def test_on_a_node_that_others_have_filled_only_its_own_idle_containers_go_back():
    world = World()
    world.foreign["a"] = Resource(6144, 0)
    world.release(world.obtain(gib("a", 2), queue="etl"))
    world.release(world.obtain(gib("b", 2)))
    world.list_nodes("a", "b")
    name = world.reserve(gib("a", 2))
    world.wait(3)
    world.schedule()
    assert (world.status(name), world.room("b").memory_mib) == ("ALLOCATED", 6144)


def test_an_ask_that_may_go_anywhere_is_not_kept_off_every_node_by_another_queues_cache():
    world = World()
    world.obtain(gib("a", 8))
    world.release(world.obtain(gib("b", 8), queue="etl"))
    name = world.reserve(gib("a", 2, locality="PREFERRED"))
    world.wait(3)
    world.schedule()
    assert (world.report(name).parts[0].node, len(world.containers)) == ("b", 8 + 6 + 1)


def test_a_gang_that_waits_for_a_full_node_leaves_the_cache_elsewhere_alone():
    world = World({}, MOHAIR)
    world.obtain(gib("a", 8))
    world.release(world.obtain(gib("b", 3, locality="PREFERRED")))
    world.reserve(gib("a"), gib("b"), gang=True)
    world.wait(20)
    assert len(world.containers) == 9
