import pytest

from mohair.manager.core import events
from mohair.model.errors import InvalidResourceRequestError
from mohair.model.ids import NodeId
from mohair.model.records import FinalStatus
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from mohair.model.tracking import NodeRegistration
from tests.manager.world import NODE, World, ask
from tests.scheduler.policies import capacity

MASTER = Resource(256, 1)


def hosts(allocation):
    return [container.node.host for container in allocation.granted]


def test_by_default_sizes_are_granted_as_asked_and_vcores_count():
    world = World()
    granted = world.allocate(world.running(), ask(9, mib=100, vcores=3)).granted
    assert [container.size for container in granted] == [Resource(100, 3)] * 2


def test_with_hadoops_settings_sizes_are_rounded_and_only_memory_counts():
    world = World(scheduler=SchedulerSettings(minimum=Resource(768, 1), counts_vcores=False))
    app = world.running()
    granted = world.allocate(app, ask(99, mib=1, vcores=4)).granted
    assert [container.size for container in granted] == [Resource(768, 1)] * 10
    allocation = world.allocate(app, ask(1, mib=8000), releases=tuple(container.id for container in granted))
    assert [container.size.memory_mib for container in allocation.granted] == [8192]


def test_an_ask_is_a_total_under_its_whole_key():
    world = World(nodes=0)
    app = world.running()
    world.allocate(app, ask(5), ask(1, allocation_id=1), ask(1, priority=1))
    world.allocate(app, ask(2))
    world.join("late")
    assert len(world.allocate(app).granted) == 4


def test_freed_room_goes_to_the_earliest_application_and_its_lowest_priority():
    world = World()
    holder, first, second = world.running(), world.running(), world.running()
    held = world.allocate(holder, ask(8)).granted
    world.allocate(second, ask())
    world.allocate(first, ask(priority=5), ask(priority=1))
    world.exits(held[0].id, 0)
    assert [container.key.priority for container in world.allocate(first).granted] == [1]
    assert not world.allocate(second).granted


def test_a_job_is_spread_over_the_nodes():
    world = World(nodes=3)
    assert hosts(world.allocate(world.running(), ask(4))) == ["host0", "host1", "host2", "host0"]


def test_the_rows_of_one_ask_are_one_demand_that_prefers_its_host():
    world = World(nodes=3)
    rows = ask(2, location="host2"), ask(2, location="/default-rack"), ask(2)
    assert hosts(world.allocate(world.running(), *rows)) == ["host2", "host2"]


def test_a_strict_ask_waits_for_its_host():
    world = World(nodes=2)
    rows = (
        ask(3, 4096, location="host1"),
        ask(3, 4096, location="/default-rack", relax=False),
        ask(3, 4096, relax=False),
    )
    assert hosts(world.allocate(world.running(), *rows)) == ["host1", "host1"]


def test_a_blacklisted_host_is_avoided_until_it_is_taken_off():
    world = World(nodes=2)
    app = world.running()
    assert hosts(world.allocate(app, ask(2, 8192), blacklist_added=("host0",))) == ["host1"]
    assert hosts(world.allocate(app, blacklist_removed=("host0",))) == ["host0"]


def test_masters_hold_at_most_half_of_the_cluster():
    world = World()
    apps = [world.submit(managed=True, master_size=MASTER) for _ in range(6)]
    assert [world.attempt(app).state for app in apps] == ["LAUNCHED"] * 4 + ["SCHEDULED"] * 2
    assert "Waiting for its master" in world.why(apps[-1])


@pytest.mark.parametrize("worker", [Resource(1024, 1), Resource(1024, 7), Resource(7900, 1)])
def test_fifty_jobs_at_once_all_finish_however_large_their_workers(worker):
    world = World()
    apps = [world.submit(managed=True, master_size=MASTER, worker_size=worker) for _ in range(50)]
    for app in apps:
        world.register(app)
        (container,) = world.allocate(app, ask(1, worker.memory_mib, worker.vcores)).granted
        world.exits(container.id, 0)
        world.step(events.FinishMaster(world.attempt(app).id, FinalStatus.SUCCEEDED))
        world.exits(world.attempt(app).master_container, 0)
    assert {world.report(app).final_status for app in apps} == {"SUCCEEDED"}


def test_never_fitting_counts_the_master():
    job = {"managed": True, "master_size": MASTER, "worker_size": Resource(8192, 1)}
    with pytest.raises(InvalidResourceRequestError, match=r"need 8.25 GiB, 2 vcores, and the cluster has 8 GiB"):
        World().submit(**job)
    world = World(nodes=2)
    assert world.attempt(world.submit(**job)).state == "LAUNCHED"


def test_a_user_whose_next_master_is_kept_back_still_counts_towards_the_user_limit():
    keys = {"root.a.capacity": 100, "root.b.capacity": 0, "root.a.minimum-user-limit-percent": 50}
    world = World(nodes=2, scheduler=capacity(keys | {"maximum-am-resource-percent": 0.25}))
    world.running(managed=True, user="carol", queue="a", master_size=Resource(2048, 1))
    app = world.running(managed=True, user="alice", queue="a")
    world.submit(managed=True, user="carol", queue="a", master_size=Resource(2048, 1))
    world.allocate(app, ask(40))
    assert world.report(app).container_count < 14  # All that is free.


def test_an_ask_may_name_one_of_the_nodes_on_a_host():
    world = World(nodes=0)
    for port in (1, 2, 3):
        world.step(events.NodeJoined(NodeRegistration(NodeId("host", port), 9, NODE)))
    strict = ask(2, location="host:2"), ask(2, location="/default-rack", relax=False), ask(2, relax=False)
    assert [str(each.node) for each in world.allocate(world.running(), *strict).granted] == ["host:2"] * 2
