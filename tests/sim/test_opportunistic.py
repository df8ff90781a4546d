"""Opportunistic tasks in the simulator. A node has room for ten tasks, and each job's master takes one place."""

import random

import pytest

from mohair.manager.core.validate import validate
from mohair.sim import simulate
from mohair.sim.shell import Shell
from tests.sim.support import job, task
from tests.sim.test_replay import PREEMPTS, times

ENABLED = {"yarn.resourcemanager.opportunistic-container-allocation.enabled": "true"}
LIMIT = "yarn.nodemanager.opportunistic-containers-max-queue-length"


def spare(seconds=10, count=1, **keys):
    return task(seconds, count, execution_type="OPPORTUNISTIC", **keys)


def conf(files, settings=()):
    return files.site("conf/yarn-site.xml", ENABLED | dict(settings)).parent


def test_they_wait_on_the_node_and_count_as_used_only_while_they_run(files):
    trace = files.trace(job("sure", task(20, 8)), job("spare", spare(10, 9)))
    run = simulate(trace, nodes=1, conf=conf(files)).runs[0]
    assert times({each.job: each for each in run.jobs}) == {"sure": (0, 20), "spare": (20, 30)}
    assert (run.jobs[1].waited_s, run.jobs[1].restarts) == ({"queued on a node": 20}, 0)
    assert run.summary.utilisation["memory"] == pytest.approx(1)


def test_they_are_killed_for_guaranteed_tasks_and_run_again(files):
    jobs = job("spare", spare(100, 9)), job("sure", task(10, 2), at=5)
    results = files.play(*jobs, conf=conf(files))
    assert times(results) == {"spare": (0, 115), "sure": (5, 15)}
    assert (results["spare"].restarts, results["spare"].preempted) == (3, 0)


def test_where_they_are_not_enabled_they_are_guaranteed(files):
    simulation = simulate(files.trace(job("spare", spare(100, 9)), job("sure", task(10, 2), at=5)), nodes=1)
    assert [each.start_s for each in simulation.runs[0].jobs] == [0, 100]
    assert any("Opportunistic tasks are guaranteed" in note for note in simulation.notes)


def test_a_queues_maximum_does_not_hold_them_back(files):
    queues = files.capacity(root__a__capacity=20, root__b__capacity=80, root__a__maximum_capacity=20)
    assert times(files.play(job("j", spare(10, 3, **{"memory-mb": 3072})), conf=conf(files), queues=queues)) == {
        "j": (0, 10)
    }


@pytest.mark.parametrize(("limit", "mib", "why"), [(0, 1024, LIMIT), (1, 10_240, "queued on nodes that had no room")])
def test_a_job_whose_tasks_can_never_start_is_stuck(files, limit, mib, why):
    settings = {LIMIT: limit, "yarn.sls.nm.memory.mb": 10_240, "yarn.scheduler.maximum-allocation-mb": 10_240}
    (result,) = files.play(job("j", spare(**{"memory-mb": mib})), conf=conf(files, settings)).values()
    assert result.state == "STUCK"
    assert why in result.reason


@pytest.mark.parametrize("like", ["mohair", "hadoop"])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 12))])
def test_the_state_stays_valid_and_random_jobs_all_finish(files, monkeypatch, like, seed):
    def checked(shell, *args, **named):
        answer = step(shell, *args, **named)
        validate(shell.state)
        return answer

    step, rng, jobs = Shell.step, random.Random(seed), []
    monkeypatch.setattr(Shell, "step", checked)
    for number in range(8):
        kind, at = rng.choice(["mapreduce", "dag", "gang", "stream"]), rng.randrange(100)
        makers = [rng.choice([task, spare, spare]) for _ in range(2)]
        sizes = [{"memory-mb": rng.choice([1024, 3072])} for _ in makers]
        tasks = [
            make(rng.randint(20, 90), rng.randint(1, 3 if kind == "gang" else 8), **size)
            for make, size in zip(makers, sizes, strict=True)
        ]
        jobs.append(job(str(number), *tasks, at=at, queue=rng.choice("ab"), kind=kind, job_end_ms=(at + 400) * 1000))
    options = {"conf": conf(files, PREEMPTS | {LIMIT: 2}), "queues": files.capacity(), "lose_nodes": [(1, 60)]}
    simulation = simulate(files.trace(*jobs), nodes=5, like=like, seed=seed, **options)
    assert {each.state for each in simulation.runs[0].jobs} == {"FINISHED"}
    simulation.write(files.directory / "out")
