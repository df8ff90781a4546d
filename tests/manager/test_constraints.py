from collections import Counter

import pytest

from mohair.manager.core.events import Kill, RegisterMaster
from mohair.model.constraints import AllOf, AnyOf, Cardinality
from mohair.model.errors import InvalidResourceRequestError, YarnError
from tests.manager.test_recovery import rejoin, successor
from tests.manager.world import World, ask, tagged
from tests.scheduler.policies import EVERY

APART, BESIDE = Cardinality(("a",), max_count=0), Cardinality(("a",), min_count=1)


def spread(granted):
    return sorted(Counter(container.node for container in granted).values())


@pytest.mark.parametrize(("settings", "queue", "_"), EVERY.values(), ids=EVERY)
@pytest.mark.parametrize(
    ("asks", "expected"),
    [
        ([tagged(5, "a", APART)], [1, 1, 1]),
        ([tagged(9, "a", Cardinality(("a",), max_count=1))], [2, 2, 2]),
        ([tagged(3, "b", BESIDE), tagged(1, "a", priority=1)], [4]),
        ([tagged(1, "a"), tagged(3, "b", AllOf((BESIDE, Cardinality(("b",), max_count=0))), priority=1)], [2]),
        ([tagged(5, "a", AnyOf((Cardinality(("absent",), min_count=1), APART)))], [1, 1, 1]),
    ],
    ids=["apart", "cardinality", "beside what comes later", "and", "or"],
)
def test_constraints_hold_under_every_policy(settings, queue, _, asks, expected):
    world = World(nodes=3, scheduler=settings)
    assert spread(world.allocate(world.running(queue=queue), *asks).granted) == expected


def test_a_rack_is_one_place():
    world = World(nodes=0)
    racks = {world.join(f"host{number}", rack=f"/rack{number // 2}"): number // 2 for number in range(4)}
    granted = world.allocate(world.running(), tagged(4, "a", Cardinality(("a",), max_count=0, per_rack=True))).granted
    assert sorted((racks[container.node], container.tags) for container in granted) == [(0, ("a",)), (1, ("a",))]


def test_why_names_the_constraint_and_anothers_end_lifts_it():
    world = World()
    holder, app = world.running(), world.running()
    world.allocate(holder, tagged(1, "a"))
    assert not world.allocate(app, tagged(1, "b", Cardinality(("a",), max_count=0, owners="not-self"))).granted
    assert "needs a node with none of other applications' containers tagged a, and it may use none" in world.why(app)
    assert len(world.allocate(holder, ask(7, priority=1)).granted) == 7, "it must keep no room while it waits"
    world.step(Kill(holder, ""))
    assert len(world.allocate(app).granted) == 1


def test_a_registered_constraint_holds_for_its_tag():
    world = World(nodes=2)
    app = world.submit()
    world.step(RegisterMaster(world.attempt(app).id, constraints={"a": APART}))
    assert spread(world.allocate(app, tagged(3, "a")).granted) == [1, 1]


@pytest.mark.parametrize("revision", [tagged(1, "b", APART), tagged(1, "b", BESIDE, mib=2048), ask()])
def test_only_the_count_of_a_pending_request_may_change(revision):
    world = World()
    app = world.running()
    world.allocate(app, tagged(1, "b", BESIDE))
    world.allocate(app, tagged(2, "b", BESIDE))
    with pytest.raises(YarnError, match="only its count may change"):
        world.allocate(app, revision)


def test_pending_asks_have_a_limit_that_grants_and_cancellations_do_not_use_up():
    world = World(nodes=0, max_asks=10)
    app = world.running()
    for count in (1, 0) * 20:
        world.allocate(app, *(ask(count, allocation_id=number) for number in range(10)))
    world.allocate(app, *(ask(allocation_id=number) for number in range(9)), blacklist_added=("bad",))
    for more in ([ask(allocation_id=99)], [ask(location="host")]):
        with pytest.raises(InvalidResourceRequestError, match=r"11 asks .* limit is 10 \(mohair.application.max-asks"):
            world.allocate(app, *more)
    world.join("host")
    assert len(world.allocate(app, ask(allocation_id=99)).granted) == 8


def test_a_new_manager_still_counts_the_tags_of_what_runs():
    old = World(nodes=2)
    app = old.running()
    (first,) = old.allocate(app, tagged(1, "a")).granted
    new = successor(old)
    for node in old.nodes:
        rejoin(new, old, node)
    new.register(app)
    granted = new.allocate(app, tagged(2, "a", APART)).granted + new.allocate(app).granted
    assert [container.node for container in granted] == [node for node in old.nodes if node != first.node]
