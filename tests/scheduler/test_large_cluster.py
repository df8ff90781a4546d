"""On a large cluster, the limits and the explanations may lag for a moment, and then catch up."""

import pytest

from mohair.manager.core import events, reports
from mohair.model.filters import Explanation
from mohair.model.resources import Resource
from mohair.scheduler import limit_pacing
from mohair.scheduler.explain import obstacles, recent
from tests.manager.world import NODE, World, ask
from tests.scheduler.policies import capacity


@pytest.fixture
def paced(monkeypatch):
    """A full cluster of eight nodes, that counts as large."""
    monkeypatch.setattr(limit_pacing, "_APPS_IN_A_QUEUE", 25_000)
    world = World(nodes=8, scheduler=capacity({"root.a.user-limit-factor": -1}))
    world.allocate(world.running(queue="a"), ask(100, mib=8192))
    world.pass_ms(60_000)
    world.join("first", NODE)
    return world


def limit_in_nodes(world):
    return world.state.scheduler.tree.root.partitions[""].maximum.memory_mib // NODE.memory_mib


def test_a_few_more_nodes_share_one_recomputing_of_the_limits(paced):
    paced.join("second", NODE), paced.join("third", NODE)
    assert limit_in_nodes(paced) == 9
    paced.pass_ms(paced.wake_ms - paced.now_ms + 10_000)
    assert limit_in_nodes(paced) == 11
    assert all(node.containers for node in paced.state.nodes.values())


def test_many_more_nodes_or_a_larger_one_or_new_queues_count_at_once(paced):
    for host in "abc":
        paced.join(host, NODE)
    assert limit_in_nodes(paced) == 12
    paced.join("large", Resource(2 * NODE.memory_mib, NODE.vcores))
    assert limit_in_nodes(paced) == 14
    paced.join("d", NODE)
    paced.step(events.Reconfigure(capacity()))
    assert limit_in_nodes(paced) == 15


def test_applications_that_are_alike_share_one_survey_of_the_nodes(monkeypatch):
    monkeypatch.setattr(recent, "LARGE", 1)
    world, surveys, survey = World(nodes=2), [], obstacles.survey
    monkeypatch.setattr(obstacles, "survey", lambda *given: surveys.append(given) or survey(*given))
    world.allocate(world.running(), ask(2, mib=8192))
    waiting = [world.running(user=user) for user in ("bob", "bob", "bob", "cat")]
    for each in waiting:
        world.allocate(each, ask(mib=8192))

    def words(app_id):
        app = world.state.applications[app_id]
        plain = reports.application(app, world.now_ms)
        return reports.explained_in_list(world.state, app, plain, world.now_ms, Explanation.WORDS).diagnostics

    said = {each: words(each) for each in reversed(waiting)}
    assert len(surveys) <= 2  # One for the application that room is kept for, and one for the rest.
    assert all("the cluster has 0" in text and str(each) not in text for each, text in said.items()), said
    before = len(surveys)
    world.pass_ms(recent.KEPT_MS)
    world.heartbeat(world.nodes[0])
    words(waiting[-1])
    assert len(surveys) == before + 1
