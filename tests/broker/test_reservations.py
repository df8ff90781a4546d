"""Clients, admission and the status table."""

import pytest

from mohair.broker import Ask, Ended, Granted, Limits
from mohair.broker.core import inputs
from mohair.model.resources import Resource
from tests.broker.world import ANN, BOB, UNCUT, World, gib, refused

ONE_AND_ONE = {"throttling.maximum.placed.reservations": 1, "throttling.maximum.queued.reservations": 1}


@pytest.fixture
def world():
    return World(UNCUT)


def backed_off(world, **options):
    name = world.reserve(gib("a"), gib("b"), gang=True, **options)
    world.wait(30)
    assert world.status(name) == "BACKED_OFF"
    return name


def test_registering_again_gives_the_same_handle_or_a_conflict(world):
    first = world.register("one", "Host:1")
    world.register("two", "host:2")
    assert world.register("one", "host:1") == first
    with refused(100):
        world.register("one", "host:3")
    with refused(101):
        world.register("one", "host:2")


def test_a_new_client_at_a_used_address_is_a_restart(world):
    old = world.register("one", "host:1")
    held = world.obtain(gib("a"), by=old)
    assert world.register("other", "host:1", caller=BOB) != old
    assert world.status(held) == "ALLOCATED"  # Another caller displaces nobody.
    assert world.register("two", "host:1") != old
    assert world.status(held) == "RELEASED"
    assert not world.containers
    with refused(102):
        world.reserve(gib("a"), by=old)


@pytest.mark.parametrize(
    "asks",
    [
        [],
        [Ask("a")],
        [Ask("a", -1, 1)],
        [Ask("a", "lots")],
        [Ask("a", 1.5)],
        [Ask("a", vcores=True)],
        [Ask("a", 1 << 70)],
        [Ask(None, 1)],
        [Ask("a", 1, locality="near")],
        [Ask("a", 1, id="x"), Ask("b", 1, id="x")],
        ["a"],
    ],
)
def test_a_malformed_reservation_is_refused(world, asks):
    """QueuePlacement and the ACL, 401 and 400, are in test_placement.py."""
    with refused(177):
        world.reserve(*asks, name="", by="nobody")
    with refused(102):
        world.reserve(*asks, by="nobody")
    with refused(10):
        world.reserve(*asks)


def test_what_no_node_could_hold_leaves_no_trace(world):
    with refused(175):
        world.reserve(gib("a"), gib("nowhere"))
    with refused(173):
        world.reserve(Ask("a", vcores=5), Ask("a", vcores=4))
    with refused(174):
        world.reserve(gib("a", 5), gib("a", 4))
    assert not any((world.events[world.me], world.state.reservations, world.sent, world.masters))


def test_only_chunks_can_exceed_the_clusters_maximum():
    limits = Limits(maximum=Resource(4096, 4))
    uncut, cut = World(UNCUT, limits), World({}, limits)
    with refused(308):
        uncut.reserve(gib("a"), gib("a", 6))
    with refused(307):
        uncut.reserve(Ask("a", vcores=5))
    assert not uncut.sent
    cut.reserve(gib("a", 6))
    assert [order.size for order in cut.sent] == [Resource(1024, 0)] * 6


def test_a_non_gang_is_announced_part_by_part(world):
    name = world.reserve(gib("a", id="left"), gib("b", id="right"))
    world.grant(*world.orders_of(name, 0))
    assert world.updates() == [(name, "PARTIAL", ("left",))]
    world.grant(*world.orders_of(name, 1))
    assert world.updates() == [(name, "ALLOCATED", ("right",))]


def test_a_gang_is_announced_whole(world):
    name = world.reserve(gib("a"), gib("b"), gang=True)
    world.grant(*world.orders_of(name, 0))
    seen = world.step(inputs.LookUp(ANN, world.me, name))
    assert (world.status(name), seen.status, seen.parts[0].node) == ("PARTIAL", "PENDING", None)
    assert len(world.events[world.me]) == 1
    world.grant(*world.orders_of(name, 1))
    assert world.updates() == [(name, "ALLOCATED", ("0", "1"))]


def test_a_rejected_part_ends_its_gang(world):
    name = world.reserve(gib("a"), gib("b"), gang=True)
    world.grant(*world.orders_of(name, 0))
    world.refuse(*world.orders_of(name, 1))
    assert world.updates() == [(name, "REJECTED", ("1",))]
    assert [part.status for part in world.report(name).parts] == ["RELEASED", "REJECTED"]
    assert not world.containers
    assert world.step(inputs.LookUp(ANN, world.me, name)) is None


@pytest.mark.parametrize("status", ["PREEMPTED", "LOST"])
def test_a_gang_that_loses_a_part_before_it_is_whole_ends(world, status):
    name = world.reserve(gib("a"), gib("b"), gang=True)
    world.grant(*world.orders_of(name, 0))
    world.take(*world.containers, preempted=status == "PREEMPTED")
    assert world.updates() == [(name, status, ())]
    assert not world.orders


def test_a_non_gang_ends_with_its_last_live_part(world):
    name = world.reserve(gib("a"), gib("b"))
    world.grant(*world.orders_of(name, 0))
    world.refuse(*world.orders_of(name, 1))
    assert world.updates()[1:] == [(name, None, ("1",))]
    assert world.status(name) == "PARTIAL"
    world.take(*world.containers)
    assert world.updates() == [(name, "LOST", ())]


@pytest.mark.parametrize(("gang", "status"), [(True, "PREEMPTED"), (False, "LOST")], ids=["11", "12"])
def test_an_allocated_pair_outlives_one_part(world, gang, status):
    name = world.obtain(gib("a"), gib("b"), gang=gang)
    world.take(*world.containers_of(name, 0), preempted=gang)
    assert world.updates()[-1] == (name, None, ("0",))
    assert (world.status(name), world.report(name).parts[0].status) == ("ALLOCATED", status)
    world.take(*world.containers_of(name, 1), preempted=gang)
    assert world.updates() == [(name, status, ())]


def test_releasing_is_idempotent(world):
    name = world.obtain(gib("a"))
    [container] = world.containers
    world.updates()
    assert world.release(name).parts[0].status == "RELEASED"
    assert world.release(name) is None
    world.step(inputs.MasterUpdates(world.master_of("default"), [Ended(container, preempted=True)]))
    told = [(event.status, event.echo) for event in world.events[world.me]]
    assert told == [("PENDING", True), ("ALLOCATED", False), ("RELEASED", True)]
    assert not world.updates()


def test_only_the_owner_may_release():
    world = World(UNCUT | {f"{key}.tight": value for key, value in ONE_AND_ONE.items()})
    stranger = world.register("stranger")
    allocated = world.obtain(gib("a"))
    expansion = world.expand(allocated, gib("a"))
    held_back, queued = backed_off(world, queue="tight"), world.reserve(gib("a"), queue="tight")
    for name in (allocated, queued, held_back):
        with refused(150):
            world.release(name, by=stranger)
        with refused(102):
            world.release(name, caller=BOB)  # With the owner's handle.
    assert world.status(expansion) == "PENDING"
    assert [world.release(name).status for name in (allocated, queued, held_back)] == ["RELEASED"] * 3


def test_an_admin_releases_by_id_and_by_handle(world):
    other = world.register("other")
    mine, kept = world.reserve(gib("a")), world.reserve(gib("a"))
    theirs = [world.reserve(gib("a"), by=other, queue=queue) for queue in ("default", "etl")]
    unknown = world.step(inputs.AdminRelease(reservations=["never", mine], handles=[other]))
    assert unknown == ["there is no reservation never"]
    assert world.updates() == [(mine, "RELEASED", ())]
    assert world.events[world.me][-1].cause == "ADMIN"
    assert sorted(world.updates(other)) == [(name, "RELEASED", ()) for name in theirs]
    assert list(world.state.reservations) == [kept]
    with refused(102):
        world.reserve(gib("a"), by=other)


def test_an_admin_releases_a_queue_uncached():
    world = World(ONE_AND_ONE | {"throttling.maximum.placed.reservations": 2, "core.queues": "default"})
    names = [world.obtain(gib("a")), backed_off(world), world.reserve(gib("a"))]
    assert world.report(names[2]).queued
    world.updates()
    world.step(inputs.AdminRelease(queues=["root.default"], cache=False))
    assert sorted(world.updates()) == [(name, "RELEASED", ()) for name in names]
    assert (world.stopped, world.containers) == ([("default", False)], {})
    world.obtain(gib("a"))


def test_only_an_allocated_reservation_can_be_expanded(world):
    parent = world.reserve(gib("a"), queue="etl")
    with refused(172):
        world.expand(parent, gib("a"))
    with refused(170):
        world.expand("never", gib("a"))
    with refused(178):
        world.expand(parent, gib("a"), name="")
    world.schedule()
    expansion = world.expand(parent, gib("b"))
    world.schedule()
    with refused(171):
        world.expand(expansion, gib("a"))
    report = world.report(expansion)
    assert (report.status, report.queue, report.parent) == ("ALLOCATED", "root.etl", parent)


def test_an_expansion_ends_with_its_parent_and_its_owner_is_told(world):
    parent, other = world.obtain(gib("a")), world.register("other")
    expansion = world.expand(parent, gib("a"), by=other)
    with refused(150):
        world.expand(parent, gib("a"), by=world.register("bobs", caller=BOB), caller=BOB)
    world.release(parent)
    assert world.updates(other) == [(expansion, "RELEASED", ())]
    assert world.events[other][-1].cause == "PARENT"


def test_only_live_expansions_count_against_the_node(world):
    parent = world.obtain(gib("a", 2))
    expansion = world.expand(parent, gib("a", 6))
    with refused(174):
        world.expand(parent, gib("a"))
    world.release(expansion)
    assert (world.status(world.expand(parent, gib("a", 6))), world.status(parent)) == ("PENDING", "ALLOCATED")


@pytest.mark.parametrize("ending", ["release", "loss"])
def test_the_throttle_is_first_in_first_out(ending):
    world = World(ONE_AND_ONE)
    first, second = world.obtain(gib("a")), world.reserve(gib("a"))
    assert (world.report(second).status, world.report(second).queued, world.orders) == ("PENDING", True, {})
    with refused(160):
        world.reserve(gib("a"))
    world.release(first) if ending == "release" else world.take(*world.containers)
    newcomer = world.reserve(gib("a"))
    world.schedule()
    assert (world.status(second), world.report(newcomer).queued) == ("ALLOCATED", True)


@pytest.mark.parametrize("ending", ["release", "loss"])
def test_an_idle_master_leaves_unless_its_queue_is_core(ending):
    world = World({"core.queues": "root.core"})
    world.release(world.obtain(gib("b"), queue="core"))
    name = world.obtain(gib("a"))
    world.wait(400)
    world.release(name) if ending == "release" else world.take(*world.containers)
    world.wait(300)
    assert not world.stopped
    world.wait(5)
    assert (world.stopped, list(world.masters.values())) == ([("default", False)], ["core"])


@pytest.mark.parametrize("throttles", [True, False])
def test_a_lost_master_loses_its_queue_and_no_other(throttles):
    world = World(ONE_AND_ONE | {"throttling.enabled": throttles, "throttling.maximum.placed.reservations": 3})
    apart, parent = world.obtain(gib("b"), queue="etl"), world.obtain(gib("a"))
    names = [parent, world.expand(parent, gib("a")), backed_off(world), world.reserve(gib("a"))]
    dead = world.master_of("default")
    world.updates()
    world.step(inputs.MasterLost(dead, "killed"))
    assert sorted(world.updates()) == sorted((name, "LOST", ()) for name in names)
    assert {part.status for name in names for part in world.report(name).parts} == {"LOST"}
    assert (world.stopped, world.status(apart)) == ([("default", True)], "ALLOCATED")
    fresh = world.obtain(gib("a"))
    world.step(inputs.MasterLost(dead, "again"))
    world.step(inputs.MasterUpdates(dead, [Granted(1, "late", "a", Resource(1024, 0))]))
    assert world.status(fresh) == "ALLOCATED"


def test_a_client_whose_lease_expires_loses_its_reservations(world):
    """A stream that drops and resumes is in test_service.py."""
    handle = world.register("remote", leased=True)
    name = world.obtain(gib("a"), by=handle)
    world.wait(30)
    world.step(inputs.Renew(ANN, handle))
    world.wait(30)
    assert world.status(name) == "ALLOCATED"
    world.wait(1)
    assert (world.status(name), world.containers, world.state.metrics.clients_lost) == ("RELEASED", {}, 1)
    assert world.closed == {handle: "the client was silent for 30s"}


def test_a_repeated_call_is_answered_alike_and_a_conflicting_one_refused(world):
    assert world.reserve(gib("a"), name="one") == world.reserve(Ask("a:22000", "1 GiB"), name="one")
    assert (len(world.sent), len(world.events[world.me])) == (1, 1)
    with refused(10):
        world.reserve(gib("b"), name="one")
    with refused(10):
        world.reserve(gib("a"), name="one", by=world.register("other"))


def test_only_a_proxy_may_reserve_for_another_user():
    with refused(400):
        World().reserve(gib("a"), user="bob")
    world = World({"proxy.users": "ann"})
    assert world.report(world.reserve(gib("a"), user="bob")).user == "bob"
