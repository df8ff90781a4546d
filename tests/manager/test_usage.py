"""The use chart, the counters and resource-seconds stay true across resizes, restarts and lost nodes."""

import asyncio
import contextlib

import pytest

from mohair.config.access import AccessSettings
from mohair.manager.core import effects, events
from mohair.manager.startup import load_state, start_shell
from mohair.model.ids import AttemptId, NodeId
from mohair.model.records import ExitStatus
from mohair.model.requests import Resize, ResizeKind, Submission
from mohair.model.resources import NOTHING, Resource
from mohair.model.settings import ManagerSettings
from mohair.model.tracking import NodeRegistration, RunningContainer
from mohair.store.database import Database
from mohair.store.writer import Store
from tests.manager.world import NODE, World, ask

GROW, SHRINK = ResizeKind.INCREASE_RESOURCE, ResizeKind.DECREASE_RESOURCE
RESIZES = [(GROW, 1024, 4096), (SHRINK, 4096, 1024)]


def resize(world, container, kind, mib):
    world.answer(container.id.application, resizes=(Resize(container.id, 0, kind, Resource(mib, 1)),))
    world.runs(container.id, Resource(mib, 1))


def restarted(old, path, after_ms):
    """The next manager, started from a real store that holds what the old one's effects would have written."""
    with contextlib.closing(Database(path)) as database:
        for effect in old.effects:
            match effect:
                case effects.SaveSubmission(report, submission, scheduling):
                    database.put_submission(report, submission, scheduling)
                case effects.RecordApplication(report, attempts, scheduling):
                    database.put_application(report, attempts, scheduling)
                case effects.RecordContainers(reports):
                    database.put_containers(reports)
        new = World(nodes=0)
        new.now_ms = old.now_ms + after_ms
        new.step(load_state(database, new.now_ms).first_event)
    return new


@pytest.mark.parametrize(("kind", "before", "after"), RESIZES)
@pytest.mark.parametrize("node_leaves", [False, True])
def test_the_chart_follows_a_resized_container_back_to_zero(tmp_path, kind, before, after, node_leaves):
    async def run():
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback((store := Store(Database(tmp_path / "state.db"))).close)
            shell, _ = await start_shell(ManagerSettings(), store, AccessSettings())
            stack.push_async_callback(shell.close)
            shell.step(events.NodeJoined(NodeRegistration(node := NodeId("127.0.0.1", 1), 2, NODE)))
            shell.step(events.Submit(app := shell.step(events.NewApplication()), "ann", Submission()))
            assert await shell.notifier.until(app, lambda: bool(shell.state.applications[app].attempts), 30)
            shell.step(events.RegisterMaster(attempt := AttemptId(app, 1)))
            answer = shell.step(events.Allocate(attempt, 0, asks=(ask(mib=before),)))
            (container,) = answer.allocation.granted
            assert shell.metrics.use[-1].last == Resource(before, 1)
            change = Resize(container.id, 0, kind, Resource(after, 1))
            shell.step(events.Allocate(attempt, answer.response_id, resizes=(change,)))
            assert shell.metrics.use[-1].last == Resource(after, 1)
            assert (await store.run(lambda database: database.container(container.id))).size == Resource(after, 1)
            shell.step(events.NodeLeft(node) if node_leaves else events.Kill(app, ""))
            return shell.metrics

    metrics = asyncio.run(run())
    assert (metrics.use[-1].last, max(slot.peak.memory_mib for slot in metrics.use)) == (NOTHING, 4096)
    assert metrics.granted == metrics.container_ends.total() == 1


@pytest.mark.parametrize(("kind", "before", "after"), RESIZES)
@pytest.mark.parametrize("fate", ["ends first", "is adopted", "is lost"])
def test_resource_seconds_outlast_a_resize_and_a_restart(tmp_path, kind, before, after, fate):
    old = World()
    app = old.running()
    (container,) = old.allocate(app, ask(mib=before)).granted
    created_ms = old.now_ms
    old.runs(container.id)
    old.pass_ms(10_000)
    resize(old, container, kind, after)
    old.pass_ms(5000)
    if fate == "ends first":
        old.exits(container.id, 0)
    assert old.report(app).memory_mib_seconds == 10 * before + 5 * after

    new = restarted(old, tmp_path / "state.db", after_ms=2000)
    running = RunningContainer(container.id, Resource(after, 1), container.key, version=1, created_ms=created_ms)
    new.join("host0", running=(running,) if fate == "is adopted" else ())
    new.pass_ms(1000)
    seconds_after = {"ends first": 5, "is lost": 7, "is adopted": 8}[fate]
    assert new.report(app).memory_mib_seconds == 10 * before + seconds_after * after


def test_a_preempted_container_is_counted_at_each_size_that_it_had():
    world = World()
    app = world.running()
    (container,) = world.allocate(app, ask(mib=1024)).granted
    world.runs(container.id)
    world.pass_ms(10_000)
    resize(world, container, GROW, 4096)
    world.pass_ms(1000)
    world.exits(container.id, ExitStatus.PREEMPTED)
    assert world.report(app).preempted.memory_mib_ms == 10_000 * 1024 + 1000 * 4096
