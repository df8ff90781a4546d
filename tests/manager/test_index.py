"""The index of applications follows every change, and agrees with the scheduler's own totals."""

import pytest

from mohair.manager.core import events, validate
from mohair.manager.core.engine import Manager
from mohair.manager.core.index import ApplicationIndex
from mohair.manager.core.views import Views
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState
from mohair.scheduler import reports
from tests.faults.run import Run
from tests.manager.test_random_histories import play
from tests.manager.world import World, ask
from tests.scheduler.policies import capacity


def contents(index):
    index.update()
    return index._entries, index._lists, index._queues, index._counts


@pytest.fixture
def checked_steps(monkeypatch):
    """After each step of any core, compare an index that has followed it with a new one."""
    step, indexes, steps = Manager.step, {}, []

    def checked(core, now_ms, event):
        state, cache = core.state, core.state.scheduler.tree.cache
        index = indexes[core] = indexes.get(core) or ApplicationIndex(state)
        outcome = step(core, now_ms, event)
        if cache.changed_apps or not len(steps) % 5:
            changed = cache.changed_apps
            assert contents(index) == contents(ApplicationIndex(state)), event
            cache.changed_apps = changed
            for queue in state.scheduler.tree.queues.values():
                validate._compare_queue(state, index, queue)
        steps.append(event)
        return outcome

    monkeypatch.setattr(Manager, "step", checked)
    return steps


@pytest.mark.parametrize("seed", range(3))
def test_it_follows_random_histories(checked_steps, seed):
    play(seed)
    assert len(checked_steps) > 100


@pytest.mark.parametrize("seed", range(3))
def test_it_follows_jobs_through_faults(checked_steps, seed):
    Run(seed, validate_every=1000).play()
    assert checked_steps


def test_it_follows_moves_and_limits(checked_steps):
    world = World(scheduler=capacity({"root.a.max-parallel-apps": 1}))
    first, second, third = (world.submit(queue="a") for _ in range(3))
    world.step(events.Move(third, "b", "ann"))
    world.step(events.Kill(first, ""))
    index = ApplicationIndex(world.state)
    assert (index.listed("queue", "a"), index.listed("queue", "root")) == ([second], [second, third])


def test_a_queue_reports_what_a_recount_gives():
    world = World(scheduler=capacity())
    world.allocate(world.running(queue="a"), ask(20))
    recount = reports.pending_in(world.state.scheduler.tree.root.partitions[""])
    assert Views(world.state).queue_report("root", "", 0).pending == recount
    assert recount.memory_mib


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [3, 2, 1]),
        ({"users": frozenset(["bob"])}, [2]),
        ({"queues": frozenset(["a", "nowhere"])}, [2, 1]),
        ({"tags": frozenset(["rare"])}, [3]),
        ({"states": frozenset([ApplicationState.RUNNING])}, [1]),
        ({"number": 2}, [2]),
        ({"number": 9}, []),
    ],
)
def test_it_offers_a_listing_only_what_may_match(fields, expected):
    world = World(scheduler=capacity())
    world.running(queue="a"), world.submit(queue="a", user="bob"), world.submit(queue="b", tags=("Rare",))
    index = ApplicationIndex(world.state)
    assert [each.number for each in index.newest(ApplicationFilter(**fields), 10)] == expected
    after = ApplicationId(world.state.started_ms, 3)
    assert [each.number for each in index.newest(ApplicationFilter(after=after), 1)] == [2]
