"""Chunks, the cache, locality and deadlocks."""

import pytest
from msgspec.structs import replace

from mohair.broker import Ask, Granted, Limits, Warned
from mohair.broker.core import inputs
from mohair.model.resources import Resource
from tests.broker.world import CAPACITY, FAIR, MOHAIR, NODE, UNCUT, World, gib, refused


@pytest.fixture
def world():
    return World()


def sizes(orders):
    return sorted((order.size.memory_mib, order.size.vcores) for order in orders)


def test_a_part_is_cut_into_chunks():
    world = World({"resource.normalizing.standard.vcores": 2, "resource.normalizing.standard.mbs": 512})
    name = world.reserve(Ask("a", memory=3000, vcores=3))
    assert sizes(world.sent) == [(0, 2)] * 2 + [(512, 0)] * 6
    *others, last = world.orders
    world.grant(*others)
    assert not world.updates()
    world.grant(last)
    [part] = world.report(name).parts
    assert world.updates() == [(name, "ALLOCATED", ("0",))]
    assert (part.node, part.vcores, part.memory_mib, set(part.containers)) == ("a", 4, 3072, set(world.containers))


def test_a_preempted_chunk_takes_its_part_with_it(world):
    name = world.obtain(Ask("a", "2 GiB", 2))
    world.updates()
    world.take(world.containers_of(name)[1], preempted=True)
    assert (world.updates(), world.containers) == ([(name, "PREEMPTED", ())], {})


@pytest.mark.parametrize("limits", [FAIR, CAPACITY, MOHAIR], ids=["fair", "capacity", "mohair"])
@pytest.mark.parametrize("gang", [False, True])
def test_what_was_released_is_reused_on_its_node_and_in_its_queue(limits, gang):
    world, ask = World({}, limits), Ask("a", "2 GiB", 1)
    first = world.obtain(ask, gang=gang)
    containers, asked = world.report(first).parts[0].containers, len(world.sent)
    world.release(first)
    world.wait(29)
    assert world.status(world.reserve(ask, queue="etl", gang=gang)) == "PENDING"
    assert world.status(world.reserve(replace(ask, node="b"), gang=gang)) == "PENDING"
    again = world.reserve(ask, gang=gang)
    assert (world.report(again).parts[0].containers, len(world.sent)) == (containers, 3 * asked)
    assert [(e.status, e.echo) for e in world.events[world.me][-2:]] == [("PENDING", True), ("ALLOCATED", False)]


@pytest.mark.parametrize("limits", [FAIR, MOHAIR], ids=["one by one", "as a gang of the cluster's"])
def test_a_release_goes_straight_to_whoever_has_waited_longest(limits):
    world = World({}, limits)
    first = world.obtain(gib("a", 8), gang=True)
    second, third = world.reserve(gib("a", 8), gang=True), world.reserve(gib("a", 8), gang=True)
    containers = set(world.containers)
    world.release(first)
    assert (world.status(second), set(world.containers_of(second))) == ("ALLOCATED", containers)
    assert list(world.orders) == world.orders_of(third)


def test_idle_containers_go_back(world):
    world.wait(1)
    world.release(world.obtain(gib("a", 2)))
    world.wait(29)
    assert len(world.containers) == 2
    world.wait(6)
    assert not world.containers

    kept = world.obtain(gib("b"))
    world.release(world.obtain(gib("a", 2)))
    assert world.step(inputs.EmptyCache(["unknown"])) == 0
    assert world.step(inputs.EmptyCache()) == 2
    assert list(world.containers) == world.containers_of(kept)

    world.release(kept)
    world.updates()
    world.take(*world.containers, preempted=True)
    assert (world.status(world.reserve(gib("b"))), world.updates()) == ("PENDING", [])


def test_caching_needs_normalizing():
    world = World({"resource.normalizing.enabled.root.raw": False})
    assert world.warnings == ["caching is off for root.raw, because it needs resource.normalizing.enabled"]
    for queue, status in (("raw", "PENDING"), ("default", "ALLOCATED")):
        world.release(world.obtain(gib("a"), queue=queue))
        assert world.status(world.reserve(gib("a"), queue=queue)) == status


@pytest.mark.parametrize("locality", ["PREFERRED", "DONT_CARE"])
@pytest.mark.parametrize("maximum", [NODE, Resource(2048, 2)], ids=["in one container", "in several"])
def test_only_must_waits_for_a_full_node(locality, maximum):
    world = World({}, Limits(maximum=maximum))
    world.foreign["a"] = Resource(6144, 6)  # Since the nodes were listed.
    relaxed = world.reserve(Ask("a", "3 GiB", 3, locality))
    world.schedule()
    world.wait(5)
    world.list_nodes("a", "b")
    strict = world.reserve(Ask("a", "3 GiB", 3))
    world.schedule()
    assert (world.status(strict), world.status(relaxed)) == ("PENDING", "ALLOCATED")
    assert {world.containers[each][1] for each in world.containers_of(relaxed)} == {"b"}
    assert world.report(relaxed).parts[0].node == "b"


def deadlocked(world):
    gangs = [world.reserve(gib("a", 8), gib("b", 8), gang=True) for _ in range(2)]
    world.grant(*world.orders_of(gangs[0], 0))
    world.grant(*world.orders_of(gangs[1], 1))
    world.wait(29)
    assert [world.status(gang) for gang in gangs] == ["PARTIAL", "PARTIAL"]
    world.wait(1)
    return sorted(gangs, key=lambda gang: world.status(gang) != "BACKED_OFF")


def test_one_of_two_deadlocked_gangs_backs_off_and_returns(world):
    victim, winner = deadlocked(world)
    assert (world.status(victim), world.updates()) == ("BACKED_OFF", [])
    world.schedule()
    assert world.updates() == [(winner, "ALLOCATED", ("0", "1"))]
    world.wait(9)
    assert world.status(victim) == "BACKED_OFF"
    world.wait(21)
    report = world.report(victim)
    assert (report.status, report.placed_ms, report.was_backed_off) == ("PENDING", 0, True)
    world.release(winner)
    assert world.status(victim) == "ALLOCATED"
    assert (world.state.metrics.backed_off_reservations, world.state.metrics.backed_off_parts) == (1, 2)


def test_new_gangs_wait_during_a_back_off():
    world = World(UNCUT | {"gang.anti.deadlock.backoff.max.delay.ms": 10_000})
    victim, winner = deadlocked(world)
    world.release(winner)
    newcomer, single = world.reserve(gib("a"), gib("a"), gang=True), world.obtain(gib("a"))
    assert world.status(newcomer) == "BACKED_OFF"
    world.list_nodes("a")
    world.updates()
    world.wait(10)
    assert world.updates() == [(victim, "REJECTED", ())]
    assert world.report(victim).reason == "the node b is no longer running (code 306)"
    assert (world.status(newcomer), world.status(single)) == ("PENDING", "ALLOCATED")


def test_a_released_victim_holds_nobody_back(world):
    victim, _ = deadlocked(world)
    world.release(victim)
    assert world.status(world.reserve(gib("a"), gib("b"), gang=True)) == "PENDING"


def test_a_cluster_with_gangs_gets_them_whole_and_none_backs_off():
    world = World({}, MOHAIR)
    world.release(world.obtain(gib("a")))
    name = world.reserve(gib("a"), gib("b"), gang=True)
    assert (len(world.together_with(*world.orders_of(name))), world.containers) == (2, {})
    world.wait(60)
    assert world.status(name) == "PENDING"


@pytest.mark.parametrize(
    ("limits", "ask", "expected"),
    [
        (CAPACITY, Ask("a", 2048, 1), [(1024, 1)] * 2),
        (CAPACITY, Ask("a", 0, 3), [(1024, 1)] * 3),
        (MOHAIR, Ask("a", 1024, 3), [(1, 1), (1, 1), (1024, 1)]),
        (MOHAIR, Ask("a", 8000, 8), [(1024, 1)] * 8),
        (
            replace(FAIR, minimum=Resource(64, 0), increment=Resource(1024, 1)),
            Ask("a", 2048, 1),
            [(1024, 0), (1024, 1)],
        ),
        # Chunks would add up to more than the node.
        (replace(FAIR, minimum=Resource(64, 0)), Ask("a", 8192, 2), [(8192, 2)]),
    ],
)
def test_chunks_suit_the_clusters_minimum(limits, ask, expected):
    world = World({}, limits)
    world.obtain(ask)
    assert sizes(world.sent) == expected


def test_sizes_are_checked_once_rounded():
    with refused(174):
        World({}, CAPACITY).reserve(*[Ask("a", 100)] * 9)


def test_a_minimum_that_was_not_known_is_learnt_from_a_grant(world):
    world.release(world.reserve(gib("a")))
    world.limits = replace(FAIR, minimum=Resource(2048, 1))
    world.release(world.obtain(Ask("a", 1024, 1)))
    assert world.status(world.reserve(Ask("a", 4096, 2))) == "ALLOCATED"


def test_idle_containers_make_way_for_an_order_that_they_would_block(world):
    world.release(world.obtain(gib("a", 8)))
    world.obtain(gib("a", 3), queue="etl")
    assert world.status(world.reserve(gib("a", 5))) == "ALLOCATED"


def test_a_relaxed_ask_takes_from_another_nodes_cache_only_if_it_does_not_care_or_must(world):
    world.release(world.obtain(gib("b", 4)))
    assert world.report(world.reserve(gib("a", 2, locality="DONT_CARE"))).parts[0].node == "b"
    assert world.status(world.reserve(gib("a", 2, locality="PREFERRED"))) == "PENDING"
    world.obtain(gib("a", 6))
    assert world.report(world.reserve(gib("a", 2, locality="PREFERRED"))).parts[0].node == "b"


def test_an_ask_that_finds_its_preferred_node_full_after_all_turns_to_the_cache(world):
    world.release(world.obtain(gib("b", 8)))
    world.foreign["a"] = NODE
    name = world.reserve(gib("a", 2, locality="PREFERRED"))
    world.wait(5)
    world.list_nodes("a", "b")
    assert (world.status(name), world.orders) == ("ALLOCATED", {})


def test_a_container_marked_for_preemption_is_not_cached(world):
    name = world.obtain(gib("a", 2))
    world.step(inputs.MasterUpdates(world.master_of("default"), [Warned(world.containers_of(name)[0])]))
    world.release(name)
    assert len(world.containers) == 1


def test_a_grant_that_crosses_its_cancellation_is_cached(world):
    world.release(world.reserve(gib("a")))
    [order], master = world.sent, world.master_of("default")
    world.containers["late"] = master, "a", order.size
    world.step(inputs.MasterUpdates(master, [Granted(order.number, "late", "a", order.size)]))
    assert world.containers_of(world.reserve(gib("a"))) == ["late"]


def test_the_eviction_policy_can_be_replaced():
    world = World(evicts=lambda queue, node, size, idle_ms: node == "b")
    world.release(world.obtain(gib("a"), gib("b")))
    world.wait(60)
    assert [node for _, node, _ in world.containers.values()] == ["a"]


def test_a_client_is_told_once_of_a_preemption_when_the_warning_comes(world):
    name = world.reserve(Ask("a", memory=2048, vcores=1), Ask("b", memory=1024, vcores=1))
    world.grant(*world.orders)
    world.updates()
    for container in world.report(name).parts[0].containers:
        world.step(inputs.MasterUpdates(world.containers[container][0], [Warned(container)]))
    assert world.updates() == [(name, None, ("0",))]
    assert [(part.status, part.warned) for part in world.report(name).parts] == [
        ("ALLOCATED", True),
        ("ALLOCATED", False),
    ]


def test_a_warning_that_comes_before_the_grant_is_told_with_it(world):
    name = world.reserve(Ask("a", memory=2048, vcores=1), gang=True)
    *others, last = world.orders
    world.grant(*others)
    for container, (master, _, _) in list(world.containers.items()):
        world.step(inputs.MasterUpdates(master, [Warned(container)]))
    assert not world.updates()
    world.grant(last)
    assert world.report(name).parts[0].warned
