import pytest

from mohair.manager.core import events
from mohair.model.errors import InvalidResourceRequestError
from mohair.model.records import FinalStatus
from mohair.model.resources import GPU, Resource
from tests.manager.world import World, ask
from tests.scheduler.policies import DOMINANT, EVERY, PREEMPTS, capacity, fair

every_policy = pytest.mark.parametrize(("settings", "a", "b"), EVERY.values(), ids=EVERY)
MASTER = Resource(256, 1)
TIMEOUT = "<defaultFairSharePreemptionTimeout>1</defaultFairSharePreemptionTimeout>"
PREEMPTING = [capacity(PREEMPTS), fair(top=TIMEOUT, keys={"yarn.scheduler.fair.preemption": "true"})]


def asking(world, *asks, **submission):
    app = world.running(**submission)
    world.allocate(app, *asks)
    return app


def end(world, app):
    world.step(events.Kill(app, ""))


@every_policy
def test_two_gangs_that_each_need_most_of_the_cluster_run_one_after_the_other(settings, a, b):
    world = World(scheduler=settings)
    first, second = (asking(world, ask(6, gang="g"), queue=queue) for queue in (a, b))
    assert [len(world.held(app)) for app in (first, second)] == [6, 0]
    for container in world.held(first)[:3]:
        world.exits(container, 0)
        assert not world.held(second)
    world.exits(world.held(first)[0], 0)
    assert len(world.held(second)) == 6


@every_policy
def test_two_gangs_of_one_a_node_on_a_hundred_nodes_get_a_hundred_and_none(settings, a, b):
    world = World(nodes=100, scheduler=settings)
    first, second = (asking(world, ask(100, 5120, gang="g", spread=True), queue=queue) for queue in (a, b))
    assert (len({world.node_of(container) for container in world.held(first)}), world.held(second)) == (100, [])


def test_one_a_node_holds_even_where_more_would_fit():
    world = World(nodes=3)
    app = asking(world, ask(2, gang="g", spread=True), ask(1, 2048, gang="g", spread=True, priority=1))
    assert len({world.node_of(container) for container in world.held(app)}) == 3


def test_roles_of_different_sizes_are_packed_where_the_greedy_way_fails():
    world = World(nodes=2, node=Resource(7000, 8))
    app = asking(world, ask(2, 3000, gang="g"), ask(4, 2000, gang="g", priority=1))
    assert len(world.held(app)) == 6


def test_one_master_may_have_many_gangs():
    world = World()
    app = asking(world, ask(5, gang="x"), ask(5, gang="y"), ask(3, gang="z"))
    assert len(world.held(app)) in (5, 8)
    for container in world.held(app):
        world.exits(container, 0)
    assert len(world.held(app)) in (5, 8)


@every_policy
@pytest.mark.parametrize("one_master", [False, True])
def test_a_gang_waits_only_for_what_ran_when_room_was_reserved_for_it(settings, a, b, one_master):
    world = World(scheduler=settings)
    stream = asking(world, ask(100 if one_master else 8), queue=b)
    before = world.held(stream)
    gang = asking(world, ask(8, gang="g"), queue=a)
    for container in before:
        assert not world.held(gang)
        asking(world, ask(), queue=b, user="bob")
        world.exits(container, 0)
    assert len(world.held(gang)) == 8


def test_masters_in_a_gangs_way_are_let_finish_and_no_new_one_starts():
    world = World()
    job = {"managed": True, "master_size": MASTER, "worker_size": Resource(1024, 1)}
    early = world.running(**job)
    gang = asking(world, ask(8, gang="g"))
    late = world.submit(**job)
    (worker,) = world.allocate(early, ask()).granted
    assert world.attempt(late).state == "SCHEDULED"
    world.exits(worker.id, 0)
    world.step(events.FinishMaster(world.attempt(early).id, FinalStatus.SUCCEEDED))
    world.exits(world.attempt(early).master_container, 0)
    assert len(world.held(gang)) == 8


def test_detached_gangs_do_not_block_each_other_with_their_masters():
    world = World()
    job = {"managed": True, "master_size": MASTER, "worker_size": Resource(1024, 1), "gang_size": 7}
    for app in [world.submit(**job) for _ in range(3)]:
        world.register(app)
        assert len(world.allocate(app, ask(7, gang="g")).granted) == 7
        end(world, app)


@every_policy
def test_a_small_job_backfills_only_if_it_will_be_gone_in_time(settings, a, b):
    world = World(scheduler=settings)
    asking(world, ask(4), queue=a, timeout_ms=60_000)
    world.pass_ms(20_000)
    gang = asking(world, ask(8, gang="g"), queue=a)
    small = [asking(world, ask(), queue=b, timeout_ms=ms) for ms in (0, 41_000, 39_000)]
    assert [len(world.held(app)) for app in small] == [0, 0, 1]
    assert "or now if its --timeout were under 40s" in world.why(small[1])
    world.pass_ms(41_000)  # The manager holds both to their word.
    assert len(world.held(gang)) == 8


def test_nothing_is_backfilled_while_the_jobs_in_the_way_might_end_at_any_moment():
    world = World()
    asking(world, ask(4))
    asking(world, ask(8, gang="g"))
    assert not world.held(asking(world, ask(), timeout_ms=1))


def test_what_the_gang_does_not_need_stays_open_to_others():
    world = World(node=Resource(8192, 8, ((GPU, 4),)))
    asking(world, ask(1, gpus=3))
    asking(world, ask(2, gang="g", gpus=2))
    assert [len(world.held(asking(world, each))) for each in (ask(1, gpus=1), ask(9))] == [0, 5]


@pytest.mark.parametrize(
    "settings", [capacity({"root.a.maximum-capacity": 50}), fair("<maxResources>50%</maxResources>")]
)
def test_a_gang_reserves_room_under_its_queues_maximum_and_other_queues_go_on(settings):
    world = World(scheduler=settings)
    stream = asking(world, ask(100), queue="a")
    gang = asking(world, ask(4, gang="g"), queue="a")
    assert len(world.held(asking(world, ask(3), queue="b"))) == 3
    for container in world.held(stream):
        world.exits(container, 0)
    assert (len(world.held(gang)), world.held(stream)) == (4, [])


@pytest.mark.parametrize(
    ("settings", "asked", "message"),
    [
        (capacity(), ask(17, gang="g"), r"17 x \(1 GiB, 1 vcore\) needs 17 GiB.*the cluster has 16 GiB"),
        (capacity(), ask(3, 5120, gang="g"), "cannot be divided among the nodes: the cluster has 2 nodes"),
        (capacity(), ask(3, gang="g", spread=True), "one to a node"),
        (capacity({"root.a.maximum-capacity": 50}), ask(9, gang="g"), r"root.a may have 8 GiB.*maximum-capacity"),
        (
            capacity({"root.a.user-limit-factor": 1}),
            ask(10, gang="g"),
            r"one user may have 8 GiB.*user-limit-factor is 1",
        ),
        (capacity(), ask(1, gpus=1), r"Requested: 1 GiB, 1 vcore, 1 GPU; maximum: .*no GPUs"),
    ],
)
def test_what_can_never_fit_is_refused_with_what_there_is(settings, asked, message):
    with pytest.raises(InvalidResourceRequestError, match=message):
        asking(World(nodes=2, scheduler=settings), asked, queue="a")


def test_a_tag_makes_the_first_workers_a_gang():
    world = World()
    blocker = asking(world, ask(5))
    app = asking(world, ask(2), tags=("mohair.gang=4",))
    assert "it has asked for only 2" in world.why(app)
    assert not world.allocate(app, ask(6)).granted
    world.exits(world.held(blocker)[0], 0)
    assert len(world.held(app)) == 4
    world.exits(world.held(blocker)[0], 0)
    assert len(world.held(app)) == 5
    for tag, message in (("mohair.gang=many", "must give the size"), ("mohair.gang=100", "can never fit")):
        with pytest.raises(InvalidResourceRequestError, match=message):
            world.submit(tags=(tag,))


@pytest.mark.parametrize("settings", PREEMPTING)
def test_preemption_warns_and_then_takes_a_gang_whole(settings):
    world = World(nodes=2, scheduler=settings)
    gang = asking(world, ask(16, gang="g"), queue="a")
    owed = asking(world, ask(2), queue="b")
    world.pass_ms(5000)
    assert sorted(world.allocate(gang).warned) == sorted(world.held(gang)) != []
    world.pass_ms(15_000)
    assert [status.exit_status for status in world.allocate(gang).completed] == [-102] * 16
    assert len(world.held(owed)) == 2


def test_a_warning_lapses_when_the_need_passes():
    world = World(nodes=2, scheduler=capacity(PREEMPTS))
    borrower = asking(world, ask(16), queue="a")
    owed = asking(world, ask(8), queue="b")
    world.pass_ms(5000)
    assert world.allocate(borrower).warned
    end(world, owed)
    world.pass_ms(30_000)
    assert (world.allocate(borrower).warned, len(world.held(borrower))) == ((), 16)


def test_gpu_jobs_are_packed():
    world = World(nodes=2, node=Resource(8192, 8, ((GPU, 4),)))
    asking(world, ask(2))
    assert [len(world.held(asking(world, ask(1, gpus=gpus)))) for gpus in (2, 1, 4)] == [1, 1, 1]


@pytest.mark.parametrize("kind", ["vcores", "gpus"])
def test_by_default_newcomers_cannot_starve_a_large_ask(kind):
    world = World(1, Resource(8192, 8, ((GPU, 8),)))
    early = asking(world, ask(4, **{kind: 1}))
    large = asking(world, ask(1, **{kind: 8}))
    for container in world.held(early):
        assert not world.held(asking(world, ask(**{kind: 1})))
        world.exits(container, 0)
    assert world.held(large)


def test_two_users_gangs_do_not_wait_for_each_other_under_a_shared_user_limit():
    world = World(scheduler=capacity({"root.a.minimum-user-limit-percent": 25}))
    blocker = asking(world, ask(8), queue="b")
    gangs = [asking(world, ask(8, gang="g"), queue="a", user=user) for user in ("ann", "bob")]
    for ending, starting in zip([blocker, *gangs], gangs, strict=False):
        end(world, ending)
        assert len(world.held(starting)) == 8


def test_a_gang_that_waits_for_its_own_containers_keeps_nobody_else_waiting():
    world = World()
    app = asking(world, ask(1))
    world.allocate(app, ask(8, gang="g"))
    assert "beside its application's other containers" in world.why(app)
    assert len(world.held(asking(world, ask(7)))) == 7


@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize("settings", PREEMPTING)
def test_preemption_for_a_gang_clears_the_nodes_it_needs_and_no_more(settings, spread):
    world = World(nodes=4, scheduler=settings)
    borrower = asking(world, ask(999), queue="a")
    gang = asking(world, ask(2, 4096 if spread else 8192, gang="g", spread=spread), queue="b")
    world.pass_ms(120_000)
    assert (len(world.held(gang)), len(world.allocate(borrower).completed)) == (2, 8 if spread else 16)


def test_a_gang_that_preemption_would_undo_says_whom_it_lets_pass():
    world = World(scheduler=capacity(PREEMPTS))
    asking(world, ask(), queue="b")
    gang = asking(world, ask(8, gang="g"), queue="a")
    assert world.held(asking(world, ask(), queue="b"))
    assert "no queue under its share wants that room" in world.why(gang)
    # Without a timeout Fair preempts nothing, so nobody passes.
    world = World(scheduler=fair(keys={"yarn.scheduler.fair.preemption": "true"}))
    asking(world, ask(), queue="b")
    asking(world, ask(8, gang="g"), queue="a")
    assert not world.held(asking(world, ask(), queue="b"))


def test_a_few_gpus_are_reclaimed_although_a_round_allows_less_than_one():
    settings = capacity(PREEMPTS | DOMINANT | {"yarn.resource-types": GPU})
    world = World(node=Resource(65_536, 32, ((GPU, 8),)), scheduler=settings)
    asking(world, ask(8, gpus=1), queue="a")
    owed = asking(world, ask(1, gpus=1), queue="b")
    world.pass_ms(30_000)
    assert world.held(owed)
