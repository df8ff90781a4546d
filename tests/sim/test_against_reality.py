"""Beside what SLS recorded, and beside a live cluster."""

import csv
from statistics import mean, median

import pytest

from mohair.sim import simulate
from tests.config.queue_support import CORPUS, needs_corpus
from tests.support import SMALL_NODE, until

NOT_TRACES = ("nodes", "openb-nodes")
LARGE = ("swim", "philly", "openb")


def traces():
    for pattern in "sls/*.json", "rest/apps*", "traces/*":
        for path in sorted(CORPUS.glob(pattern)):
            if not path.name.startswith(NOT_TRACES):
                yield pytest.param(path, id=path.name, marks=[pytest.mark.slow] if path.name.startswith(LARGE) else [])


@needs_corpus
@pytest.mark.parametrize("trace", list(traces()))
def test_every_trace_in_the_corpus_runs(trace, tmp_path):
    simulation = simulate(trace)
    simulation.write(tmp_path)
    assert {job.state for job in simulation.runs[0].jobs} == {"FINISHED"}


@needs_corpus
@pytest.mark.parametrize("run", sorted(CORPUS.glob("sls-runs/*")), ids=lambda path: path.name)
@pytest.mark.parametrize("seed", range(3))
def test_like_hadoop_it_agrees_with_sls(run, seed):
    with (run / "times.csv").open() as file:
        recorded = list(csv.DictReader(file))[1:]  # The first job only warmed Java up.
    theirs = [int(job["mean_runtime_ms"]) / 1000 for job in recorded]
    their_end = mean(max(int(job[f"end_ms_{number}"]) for job in recorded) for number in (1, 2, 3)) / 1000
    jobs = simulate(run / "jobs.json", conf=run, nodes=run / "nodes.json", like="hadoop", seed=seed).runs[0].jobs[1:]
    ours = [job.total_s for job in jobs]
    assert (mean(ours), max(job.end_s for job in jobs)) == pytest.approx((mean(theirs), their_end), rel=0.07)
    assert median(ours) == pytest.approx(median(theirs), rel=0.1)
    assert median(abs(own / other - 1) for own, other in zip(ours, theirs, strict=True)) < 0.1


# Each takes over half of the node, so they run one at a time, and the order depends on no timing.
JOBS = [("blocker", "a"), ("a1", "a"), ("a2", "a"), ("b1", "b"), ("a3", "a"), ("b2", "b")]


@pytest.mark.slow
def test_jobs_start_in_the_same_order_live_and_simulated_and_history_replays(own_mohair, files, tmp_path):
    queues = files.capacity("conf/capacity-scheduler.xml", root__a__capacity=30, root__b__capacity=70)
    files.site("conf/yarn-site.xml", SMALL_NODE)
    own_mohair("up", "--detach", "--conf", str(queues.parent))
    running = []
    for name, queue in JOBS:
        script = f"echo {name} >>order; until [ -e go ]; do sleep 0.02; done"
        running.append(
            own_mohair.start("run", "--queue", queue, "--memory", "8GiB", "--name", name, "sh", "-c", script)
        )
        if name == "blocker":
            until((tmp_path / "order").exists)
        else:
            assert "Waiting for 1 container" in running[-1].stderr.readline()
    (tmp_path / "go").touch()
    assert [process.communicate() and process.returncode for process in running] == [0] * len(JOBS)

    table = "".join(f"{name},{queue},{at},100,8192\n" for at, (name, queue) in enumerate(JOBS))
    trace = files.write("jobs.csv", f"job,queue,submit,duration,memory\n{table}")
    simulated = simulate(trace, conf=queues.parent, nodes=1).runs[0].jobs
    live = (tmp_path / "order").read_text().split()
    assert [job.job for job in sorted(simulated, key=lambda job: job.start_s)] == live != [name for name, _ in JOBS]
    replayed = simulate(tmp_path / "home", conf=queues.parent, nodes=1).runs[0].jobs
    assert [(job.name, job.queue, job.state) for job in replayed] == [(n, f"root.{q}", "FINISHED") for n, q in JOBS]
