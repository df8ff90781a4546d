"""A replay whose workers have no records in the manager has the results of one whose workers do."""

import random

import pytest

from mohair.model.errors import InvalidResourceRequestError
from mohair.scheduler.engine import Scheduler
from mohair.sim import inputs, replay
from mohair.sim.bare_driver import BareDriver
from mohair.sim.master_driver import MasterDriver
from tests.sim.support import job, task

KINDS = ["mapreduce", "mapreduce", "dag", "stream", "gang"]


def drawn_jobs(seed):
    rng = random.Random(seed)
    for number in range(14):
        kind, at = rng.choice(KINDS), rng.randrange(40)
        tasks = [
            task(
                rng.choice([2, 5, 11]),
                rng.choice([1, 2] if kind == "gang" else [1, 4, 12]),
                type=rng.choice(["map", "reduce"]),
            )
            | {"container.memory-mb": rng.choice([1024, 2048, 5120])}
            | ({"container.request.delay": rng.choice([0, 4000])} if kind == "dag" else {})
            | ({"container.host": f"/rack/host{rng.randrange(2)}"} if rng.random() < 0.2 else {})
            for _ in range(rng.choice([1, 2]))
        ]
        keys = {"job_user": rng.choice(["ann", "bob"]), "job_end_ms": (at + 30) * 1000}
        yield job(f"j{number}", *tasks, at=at, queue=rng.choice("ab") if seed % 3 else "a", kind=kind, **keys)


def compare(files, monkeypatch, seed, like):
    fair = files.write("fair.xml", "<allocations><queue name='a'/><queue name='b'/></allocations>")
    queues = [(), files.capacity(root__a__maximum_capacity=70), fair][seed % 3]
    given = inputs.read_inputs(files.trace(*drawn_jobs(seed)), nodes=4, queues=queues, like=like)
    (scenario,) = given.scenarios()
    results = []
    for driver in BareDriver, MasterDriver:
        monkeypatch.setattr(replay, "BareDriver", driver)
        results.append(replay.Replay(given.trace.jobs, scenario, lambda ended: None).run())
    assert results[0] == results[1], f"they differ with seed {seed}"
    assert results[0].containers > 14


@pytest.mark.parametrize("like", ["mohair", "hadoop"])
@pytest.mark.parametrize("seed", range(3))
def test_the_results_are_the_same(files, monkeypatch, seed, like):
    compare(files, monkeypatch, seed, like)


def test_a_job_that_is_refused_while_its_tasks_run_gives_back_their_room(files, monkeypatch):
    def refuse_later(scheduler, app, asks, *_):
        if app.id.number == 1 and asks[0].key.allocation_id:
            raise InvalidResourceRequestError("too many")

    monkeypatch.setattr(Scheduler, "check_volume", refuse_later)
    refused = job("refused", task(5), task(100, 8), task(1, request_delay=10_000), kind="dag")
    results = files.play(refused, job("next", task(10, 9), at=1))
    assert (results["refused"].reason, results["next"].end_s) == ("too many", 20)


@pytest.mark.long
@pytest.mark.parametrize("like", ["mohair", "hadoop"])
def test_they_are_on_many_traces(files, monkeypatch, like):
    for seed in range(3, 120):
        compare(files, monkeypatch, seed, like)
