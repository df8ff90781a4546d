"""What hosted jobs cost the manager's core grows no faster than they do. These count work, and take no times."""

import tracemalloc

import pytest
from msgspec import json

from mohair.manager.core import effects, job_saving
from mohair.model.jobs import JobSpec
from mohair.model.resources import Resource
from mohair.scheduler.allocator import planning
from mohair.scheduler.allocator.app_search import AppSearch
from tests.controller.host import role, spec
from tests.manager import job_world, world
from tests.manager.job_world import ONE_SLOT, JobWorld, saved_job
from tests.scheduler.policies import EVERY


@pytest.fixture(autouse=True)
def _no_validation(monkeypatch):
    monkeypatch.setattr(world, "validate", lambda _: None)
    monkeypatch.setattr(job_world, "validate_controllers", lambda _: None)


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(None) or real(*given))
    return calls


def test_a_waiting_job_takes_under_8_kb():
    world, job = JobWorld(node=ONE_SLOT), json.encode(spec())
    tracemalloc.start()
    for _ in range(200):
        world.host(json.decode(job, type=JobSpec))
        world.effects.clear()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size / 200 < 8000


@pytest.mark.parametrize(("settings", "queue", "_"), EVERY.values(), ids=EVERY)
def test_a_new_job_does_not_have_all_the_waiting_ones_tried(monkeypatch, settings, queue, _):
    world = JobWorld(node=ONE_SLOT, scheduler=settings)
    for _ in range(100):
        world.host(spec(), queue=queue)
    tries = counted(monkeypatch, AppSearch, "try_app")
    world.host(spec(), queue=queue)
    world.finish(*world.batches())
    assert len(tries) < 40


@pytest.mark.skipif(not planning.__file__.endswith(".py"), reason="compiled functions cannot be patched")
def test_an_array_that_fills_every_node_does_not_have_them_all_searched(monkeypatch):
    world = JobWorld(nodes=40, node=Resource(4096, 4))
    world.host(spec(role(10_000, Resource(3072, 1))))
    running = world.all_batches()
    looks = counted(monkeypatch, planning, "_beside_own")
    for batch in running[:10]:
        assert world.finish(batch)
    assert len(looks) == 10


def test_a_wide_job_saves_little_more_than_what_has_changed_and_is_read_back_whole():
    world = JobWorld(nodes=20)
    app = world.host(spec(role(100_000), keeps_results=True))
    running = world.all_batches()
    whole, before = len(world.data(app)["record"]), len(world.effects)
    for batch in running[:100]:
        world.beat(batch.node, (job_world.report(batch),))
    saves = [each.parts for each in world.effects[before:] if isinstance(each, effects.SaveJob)]
    assert sum(len(part or b"") for parts in saves for part in parts.values()) < 100 * whole / 10
    saved, live = saved_job(world.data(app)), world.state.applications[app].job.controller
    assert 0 < len(saved.changes) < 40
    loaded = job_saving.load(saved)[0].controller
    assert (loaded.workers, loaded.summary()) == (live.workers, live.summary())


def test_a_million_instances_leave_the_record_small():
    world = JobWorld(node=ONE_SLOT)
    app, running, largest = world.host(spec(role(1_000_000))), world.batches(), 0
    for _ in range(100):
        running = world.finish(*running)
        largest = max(largest, len(world.data(app)["record"]))
    assert running[0].first > 20_000
    assert largest < 500
