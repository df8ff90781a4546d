"""What the search does to save work changes none of its decisions."""

import random

import pytest

from mohair.model.ids import NodeId
from mohair.model.requests import Launch
from mohair.model.resources import GPU, Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.allocator import search
from mohair.scheduler.indexes import ranking
from mohair.scheduler.schedulable import Schedulable
from tests.manager.world import World, ask
from tests.scheduler.cluster import Cluster
from tests.scheduler.policies import DOMINANT, EVERY, capacity, fair

LIMITED = {
    "maximum": (capacity({"root.a.maximum-capacity": 60}), "a", "b"),
    "user": (capacity(DOMINANT | {"root.a.user-limit-factor": 0.7}), "a", "b"),
    "shared": (capacity({"root.a.minimum-user-limit-percent": 25}), "a", "b"),
    "maxResources": (fair("<maxResources>50000 mb, 14 vcores</maxResources>"), "a", "b"),
}


@pytest.mark.parametrize(("settings", "queue", "other"), (EVERY | LIMITED).values(), ids=EVERY | LIMITED)
@pytest.mark.parametrize(("mib", "vcores"), [(1024, 1), (3072, 1), (1024, 3)])
def test_an_unrivalled_ask_is_placed_as_it_would_be_one_container_at_a_time(settings, queue, other, mib, vcores):
    def hosts(has_rival):
        world = World(4, scheduler=settings)
        app, rival = world.running(queue=queue), world.running(queue=other, user="bob")
        if has_rival:  # It waits for a host that is not there, and so takes nothing.
            world.allocate(rival, ask(location="absent"), ask(relax=False))
        world.allocate(app, ask(50, mib, vcores))
        return [world.node_of(container).host for container in world.held(app)]

    assert hosts(has_rival=False) == hosts(has_rival=True) != []


def test_a_user_at_their_limit_is_passed_by_and_served_again_in_order():
    world = World(2, scheduler=capacity({"root.a.user-limit-factor": 0.25}))
    anns = [world.running(queue="a") for _ in range(20)]
    for app in anns:
        world.allocate(app, ask())
    bobs = world.running(queue="a", user="bob")
    assert len(world.allocate(bobs, ask()).granted) == 1
    assert [bool(world.held(app)) for app in anns] == [True] * 3 + [False] * 17
    world.exits(world.held(anns[1])[0], 0)
    assert [bool(world.held(app)) for app in anns[:5]] == [True, False, True, True, False]


def test_a_later_user_is_reached_from_behind_many_blocks_of_one_at_their_limit(monkeypatch):
    monkeypatch.setattr(ranking, "_MAX_BLOCK", 2)
    world = World(2, scheduler=capacity({"root.a.user-limit-factor": 0.25}))
    apps = [world.running(queue="a", user="bob" if number in (9, 15) else "ann") for number in range(18)]
    for app in apps:
        world.allocate(app, ask())
    assert [number for number, app in enumerate(apps) if world.held(app)] == [0, 1, 2, 9, 15]


@pytest.mark.parametrize("seed", range(2))
def test_beside_a_starvation_reservation_summaries_change_no_decision(seed, monkeypatch):
    monkeypatch.setattr(ranking, "_MAX_BLOCK", 2)

    def play(long_backlog):
        monkeypatch.setattr(search, "_LONG_BACKLOG", long_backlog)
        rng, world, states = random.Random(seed), World(2), []
        apps = [world.running(user=rng.choice("abcde"), timeout_ms=rng.choice([0, 0, 5000])) for _ in range(25)]
        for app in apps:
            world.allocate(app, ask(rng.choice([1, 1, 2]), rng.choice([1024, 3072, 7168])))
        while running := [container for app in apps for container in world.held(app)]:
            states.append([(container, world.node_of(container)) for container in running])
            world.allocate((ending := rng.choice(running)).application)
            world.exits(ending, 0)
        return states, world.state.scheduler.tree.cache.keeps_summaries

    states, kept_summaries = play(1)
    assert kept_summaries
    assert play(1000) == (states, False)


@pytest.mark.parametrize("count", [1, 8, 9, 40])
def test_a_gang_is_packed_on_the_first_nodes_that_have_room_however_many_it_takes(count):
    world = World(40)
    world.allocate(app := world.running(), ask(count, 8192, gang="all"))
    assert [world.node_of(container) for container in world.held(app)] == world.nodes[:count]


def test_fair_preemption_takes_what_several_starved_applications_lack_and_no_more():
    top = "<defaultFairSharePreemptionTimeout>0</defaultFairSharePreemptionTimeout>"
    top += "<defaultFairSharePreemptionThreshold>1</defaultFairSharePreemptionThreshold>"
    world = World(4, scheduler=fair(top=top, keys={"yarn.scheduler.fair.preemption": "true"}))
    world.allocate(hog := world.running(queue="a"), ask(32))
    starved = [world.running(queue="b") for _ in range(2)]
    for app in starved:
        world.allocate(app, ask(8, 2048))
    world.pass_ms(60_000)
    used = [world.report(app).used for app in (hog, *starved)]
    assert used == [Resource(16384, 16), Resource(8192, 4), Resource(8192, 4)]


@pytest.mark.parametrize("seed", range(5))
def test_a_ranking_keeps_its_order_and_skips_only_what_cannot_fit(seed, monkeypatch):
    monkeypatch.setattr(ranking, "_MAX_BLOCK", 4)
    rng, waiting, everyone, keys = random.Random(seed), ranking.Ranking(), [Schedulable() for _ in range(60)], {}
    skipped = 0
    for _ in range(500):
        member = rng.choice(everyone)
        if rng.random() < 0.3:
            waiting.discard(member)
            keys.pop(member, None)
        else:
            waiting.put(member)
            member.needs_mib, keys[member] = 0, rng.random()
        if rng.random() < 0.05:
            for each in everyone:
                each.needs_mib = 0
        ceiling, in_order = rng.randint(1, 4), sorted(keys, key=keys.get)
        may_fit = [each for each in in_order if each.needs_mib < ceiling]
        offered, tried = [], []
        for each in waiting.candidates(keys.get, ceiling, ranking.Filter(None)):
            offered.append(each)
            if each.needs_mib < ceiling:
                tried.append(each)
                each.needs_mib = rng.choice([0, *range(ceiling, 30)])
        assert tried == may_fit
        assert min((each.needs_mib for each in offered), default=0) == min((m.needs_mib for m in keys), default=0)
        assert list(waiting.ordered(keys.get)) == in_order
        skipped += len(in_order) - len(offered)
    assert skipped > 1000


def test_a_later_ask_passes_one_that_no_longer_fits_its_queue():
    cluster = Cluster(fair("<maxResources>14336 mb, 16 vcores</maxResources>"), nodes=2)
    cluster.ask(app := cluster.admit("a"), ask(2, 5120))
    other = cluster.admit("a")
    assert cluster.ask(app, ask(1, 4096, priority=1), ask(priority=2)) == []
    assert [each.app for each in cluster.ask(other, ask())] == [other, app]


def test_a_queue_at_its_maximum_withholds_nothing_from_the_others():
    cluster = Cluster(
        capacity(DOMINANT | {"root.a.capacity": 25, "root.b.capacity": 75, "root.a.maximum-capacity": 25})
    )
    cluster.ask(big := cluster.admit("b"), ask(1, 1024, 7))
    cluster.scheduler.add_node(NodeId("n1", 1), "/r", Resource(8192, 2))
    cluster.scheduler.update(big, cluster.scheduler.check(big, [ask(1, 1024, 2)]))
    assert [each.size for each in cluster.ask(cluster.admit("a"), ask(2, 4096))] == [
        Resource(4096, 1),
        Resource(1024, 2),
    ]


def test_a_long_backlog_hides_no_grant_in_a_queue_that_is_over_its_gpus():
    cluster = Cluster(fair("<maxResources>50%</maxResources>", keys={"yarn.resource-types": GPU}), nodes=0)
    for host in "mn":
        cluster.scheduler.add_node(NodeId(host, 1), "/r", Resource(8192, 8, ((GPU, 2),)))
    cluster.ask(cluster.admit("a"), ask(gpus=2))
    cluster.scheduler.remove_node(NodeId("n", 1))
    for _ in range(9):
        assert cluster.ask(cluster.admit("a"), ask(gpus=1)) == []
    assert len(cluster.ask(cluster.admit("a"), ask())) == 1


def test_a_gang_that_has_become_unlike_a_later_one_no_longer_speaks_for_it():
    cluster = Cluster(SchedulerSettings())
    cluster.ask(cluster.admit(), ask())
    for app in (first := cluster.admit(), second := cluster.admit()):
        cluster.ask(app, ask(8, gang="all"))
    cluster.scheduler.update_blacklist(first, ["n0"], [])
    assert cluster.ask(cluster.admit(), ask()) == []
    assert cluster.scheduler.tree.partitions[""].gang_reservation.gang.app_partition.app is second


def test_a_release_in_another_queue_lifts_a_limit_on_masters_that_goes_by_the_free_vcores():
    cluster = Cluster(fair())
    (worker,) = cluster.ask(cluster.admit("b"), ask(vcores=5))
    apps = [cluster.admit("a", master=Launch("true"), master_size=Resource(1024, 1)) for _ in range(2)]
    for app in apps:
        cluster.scheduler.ask_for_master(app)
    assert [each.app for each in cluster.scheduler.place()] == apps[:1]
    cluster.scheduler.release(worker)
    assert [each.app for each in cluster.scheduler.place()] == apps[1:]
