"""Jobs that keep their containers do all their work, whatever is taken from them."""

from random import Random

import pytest
from msgspec.structs import replace

from mohair.model.resources import Resource
from mohair.sim.inputs import read_inputs
from mohair.sim.replay import Replay
from mohair.sim.results import JobState
from mohair.sim.workload import RecordedJob, Shape, Tasks
from tests.sim.support import job

GIB = Resource(1024, 1)


def drawn(rng, number):
    reuse_ms, repeats = rng.choice([(0, 0), (9000, 0), (10**9, 0), (10**9, 3)])
    shapes = [
        Shape(GIB, delay_ms=stage * 2000, reuse_ms=reuse_ms, repeats=repeats) for stage in range(rng.randint(1, 2))
    ]
    duration_ms = rng.choice([2000, 20_000])
    tasks = [Tasks(shape).add(duration_ms, rng.randint(1, 25)) for shape in shapes]
    master = rng.choice([None, GIB])
    return RecordedJob(id=str(number), submit_ms=number * 4000, queue=rng.choice("ab"), master_size=master, tasks=tasks)


@pytest.mark.parametrize("seed", range(4))
def test_every_task_runs_through_preemption_and_a_lost_node(files, seed):
    rng = Random(seed)
    queues = files.capacity(site={"yarn.resourcemanager.scheduler.monitor.enable": "true"})
    inputs = read_inputs(files.trace(job("j")), nodes=2, queues=queues, like=("mohair", "hadoop")[seed % 2])
    jobs = [drawn(rng, number) for number in range(5)]
    result = Replay(jobs, replace(inputs.scenarios()[0], losses=[(30_000, 1)]), lambda ended: None).run()
    assert {each.state for each in result.jobs} == {JobState.FINISHED}
    work_ms = sum(sum(tasks.durations_ms) * (1 + tasks.shape.repeats) for each in jobs for tasks in each.tasks)
    held_ms = sum(levels.containers for series in result.usage.values() for levels in series) * result.step_ms
    assert held_ms >= work_ms * 0.999
