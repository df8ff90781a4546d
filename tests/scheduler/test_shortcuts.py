"""What the search does to save work changes none of its decisions."""

import random

import pytest

from mohair.model.resources import Resource
from mohair.scheduler.indexes import ranking
from mohair.scheduler.state import Schedulable
from tests.manager.world import World, ask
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


def test_a_later_user_is_reached_from_behind_many_stretches_of_one_at_their_limit(monkeypatch):
    monkeypatch.setattr(ranking, "_LONGEST_STRETCH", 2)
    world = World(2, scheduler=capacity({"root.a.user-limit-factor": 0.25}))
    apps = [world.running(queue="a", user="bob" if number in (9, 15) else "ann") for number in range(18)]
    for app in apps:
        world.allocate(app, ask())
    assert [number for number, app in enumerate(apps) if world.held(app)] == [0, 1, 2, 9, 15]
    assert len(world.state.scheduler.tree.queues["root.a"].partitions[""].waiting.groups.ranks) == 1


@pytest.mark.parametrize("seed", range(2))
def test_while_a_large_ask_has_a_turn_one_application_speaks_for_those_like_it(seed, monkeypatch):
    monkeypatch.setattr(ranking, "_LONGEST_STRETCH", 2)

    def play(blacklist):
        dice, world, states, likenesses = random.Random(seed), World(2), [], set()
        apps = [world.running(timeout_ms=dice.choice([0, 0, 5000])) for _ in range(25)]
        for app in apps:
            asked = ask(dice.choice([1, 1, 2]), dice.choice([1024, 3072, 7168]))
            world.allocate(app, asked, blacklist_added=blacklist)
        while running := [container for app in apps for container in world.held(app)]:
            states.append([(container, world.node_of(container)) for container in running])
            if groups := world.state.scheduler.tree.queues["root.default"].partitions[""].waiting.groups:
                likenesses |= groups.ranks.keys()
            world.allocate((ending := dice.choice(running)).application)
            world.exits(ending, 0)
        return states, likenesses

    states, likenesses = play(())
    assert len(likenesses) >= 6
    # One that refuses a host, even one that is not there, is like no other.
    assert play(("absent",)) == (states, set())


@pytest.mark.parametrize("count", [1, 8, 9, 40])
def test_a_gang_is_packed_on_the_first_hosts_that_have_room_however_many_it_takes(count):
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
def test_a_ranking_keeps_its_order_and_skips_only_the_hopeless(seed, monkeypatch):
    monkeypatch.setattr(ranking, "_LONGEST_STRETCH", 4)
    dice, waiting, everyone, keys = random.Random(seed), ranking.Ranking(), [Schedulable() for _ in range(60)], {}
    epoch = skipped = 0
    for _ in range(500):
        member = dice.choice(everyone)
        if dice.random() < 0.3:
            waiting.discard(member)
            keys.pop(member, None)
        else:
            waiting.put(member)
            member.needs_mib, keys[member] = 0, dice.random()
        epoch += dice.random() < 0.05
        ceiling, in_order = dice.randint(1, 4), sorted(keys, key=keys.get)
        hopeful = [each for each in in_order if each.needs_mib < ceiling or each.epoch != epoch]
        offered, tried = [], []
        for each in waiting.hopefuls(keys.get, ceiling, epoch, set()):
            offered.append(each)
            if each.needs_mib < ceiling or each.epoch != epoch:
                tried.append(each)
                each.needs_mib, each.epoch = dice.choice([0, *range(ceiling, 30)]), epoch
        assert tried == hopeful
        assert min((each.needs_mib for each in offered), default=0) == min((m.needs_mib for m in keys), default=0)
        assert list(waiting.ordered(keys.get)) == in_order
        skipped += len(in_order) - len(offered)
    assert skipped > 1000
