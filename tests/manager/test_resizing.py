import pytest

from mohair.manager.core.events import Kill
from mohair.model.requests import Resize, ResizeKind
from mohair.model.resources import GPU, Resource
from tests.manager.world import World, ask
from tests.scheduler.policies import EVERY, capacity

GROW, SHRINK = ResizeKind.INCREASE_RESOURCE, ResizeKind.DECREASE_RESOURCE


def holding(world, mib=2048, gpus=0, **fields):
    app = world.running(**fields)
    (container,) = world.allocate(app, ask(mib=mib, gpus=gpus)).granted
    world.runs(container.id, container.size)
    return app, container.id


def resize(world, container, version, kind, *size):
    return world.answer(container.application, resizes=(Resize(container, version, kind, Resource(*size)),))


def updates(answer):
    return [(kind, container.size.memory_mib, container.version) for kind, container in answer.resized]


@pytest.mark.parametrize(("settings", "queue", "_"), EVERY.values(), ids=EVERY)
def test_growth_waits_for_room_on_its_own_node(settings, queue, _):
    world = World(scheduler=settings)
    app, container = holding(world, queue=queue)
    neighbour, _ = holding(world, 6144, queue=queue)
    world.join("elsewhere")
    assert not resize(world, container, 0, GROW, 4096, 1).resized
    assert "to grow from 2 GiB, 1 vcore to 4 GiB, 1 vcore: host0:1 has only 0 MiB" in world.why(app)
    world.step(Kill(neighbour, ""))
    assert updates(world.answer(app)) == [(GROW, 4096, 1)]
    assert not world.why(app)


def test_growth_keeps_within_its_queues_maximum():
    world = World(scheduler=capacity({"root.a.maximum-capacity": 50}))
    app, container = holding(world, queue="a")
    assert not resize(world, container, 0, GROW, 5120, 1).resized
    assert "the queue root.a may have only 4 GiB" in world.why(app)
    assert updates(resize(world, container, 0, GROW, 4096, 1)) == [(GROW, 4096, 1)]


def test_vcores_alone_can_grow_and_gpus_stay():
    world = World(node=Resource(2048, 8, ((GPU, 2),)))
    _, container = holding(world, gpus=1)
    ((_, grown),) = resize(world, container, 0, GROW, 2048, 3).resized
    assert grown.size == Resource(2048, 3, ((GPU, 1),))
    (refusal,) = resize(world, container, 1, GROW, 2048, 3, ((GPU, 2),)).refused_resizes
    assert refusal.reason == "ONLY_MEMORY_AND_VCORES_CAN_CHANGE"


@pytest.mark.parametrize(("at_node", "after"), [(2048, [(SHRINK, 2048, 2)]), (4096, [])])
def test_growth_that_never_reaches_the_node_is_taken_back(at_node, after):
    world = World(grant_expiry_ms=5000)
    app, container = holding(world)
    resize(world, container, 0, GROW, 4096, 1)
    world.runs(container, Resource(at_node, 1))
    world.pass_ms(6000)
    assert updates(world.answer(app)) == after
    assert world.report(app).used.memory_mib == at_node


def test_a_decrease_frees_room_at_once_and_the_node_is_told_until_it_obeys():
    world = World()
    _, container = holding(world, 8192)
    waiting = world.running()
    world.allocate(waiting, ask(mib=4096))
    assert updates(resize(world, container, 0, SHRINK, 4096, 1)) == [(SHRINK, 4096, 1)]
    assert len(world.allocate(waiting).granted) == 1
    for _ in range(2):
        assert [(c.size.memory_mib, c.version) for c in world.runs(container, Resource(8192, 1)).resized] == [(4096, 1)]
    assert not world.runs(container, Resource(4096, 1)).resized


def test_use_is_counted_at_the_size_of_the_time():
    world = World()
    app, container = holding(world, 4096)
    world.pass_ms(10_000)
    resize(world, container, 0, SHRINK, 1024, 1)
    world.pass_ms(10_000)
    assert world.report(app).memory_mib_seconds == 4096 * 10 + 1024 * 10


def test_a_master_cannot_resize_anothers_container():
    world = World()
    app, container = holding(world)
    answer = world.answer(world.running(), resizes=(Resize(container, 0, SHRINK, Resource(1024, 1)),))
    assert [(each.reason, each.version) for each in answer.refused_resizes] == [("INVALID_CONTAINER_ID", -1)]
    assert world.report(app).used.memory_mib == 2048
