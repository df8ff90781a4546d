import random

import pytest

from mohair.manager.core.validate import validate
from mohair.sim import simulate
from mohair.sim.shell import Shell
from tests.sim.support import job, task

PREEMPTS = {"yarn.resourcemanager.scheduler.monitor.enable": "true"}


def times(results):
    return {name: (each.start_s, each.end_s) for name, each in results.items()}


def test_reduces_follow_the_last_map_and_no_type_is_dropped(files):
    tasks = task(5, type="reduce"), task(10, 9), task(7, type="setup")
    assert times(files.play(job("j", *tasks, at=3))) == {"j": (3, 25)}


def test_tasks_of_one_phase_keep_their_own_sizes(files):
    big = {"container.memory-mb": 9216, "container.duration.ms": 1000}
    assert files.play(job("j", task(10), big))["j"].end_s == 11


def test_a_dag_asks_after_each_delay_and_priorities_order_its_tasks(files):
    late = job("late", task(1, request_delay=30_000), task(1), kind="dag")
    ordered = job("ordered", task(1, vcores=9, priority=9), task(50, vcores=9, priority=1), task(5, priority=5), at=100)
    assert times(files.play(late, ordered)) == {"late": (0, 31), "ordered": (100, 156)}


def test_a_stream_asks_again_until_its_end(files):
    run = simulate(files.trace(job("j", task(10, 2), kind="stream", job_end_ms=35_000)), nodes=1).runs[0]
    assert (run.jobs[0].end_s, run.summary.containers) == (35, 8)


def test_a_gang_starts_whole_and_is_not_starved(files):
    trace = files.write("jobs.csv", "job,submit,duration,gpus\nfirst,0,10,4\ngang,1,10,8\nsmall,2,100,1\n")
    results = {each.job: each for each in simulate(trace, nodes=1).runs[0].jobs}
    assert times(results) == {"first": (0, 10), "gang": (10, 20), "small": (20, 120)}
    assert sum(results["small"].waited_s.values()) == 18
    assert list(results["small"].waited_s) == ["room kept for another job", "cluster full"]


def test_with_hadoops_heartbeats_a_task_of_5s_takes_10s(files):
    assert {files.play(job("j", task(5)), like="hadoop", seed=seed)["j"].total_s for seed in range(5)} == {10}


@pytest.mark.parametrize(("site", "end_s"), [({}, 15), ({"yarn.scheduler.fair.assignmultiple": "true"}, 8)])
def test_hadoops_fair_scheduler_fills_a_node_over_several_heartbeats(files, site, end_s):
    files.write("conf/fair-scheduler.xml", "<allocations/>")
    conf = files.site("conf/yarn-site.xml", site).parent
    assert files.play(job("j", task(1, 9)), conf=conf, like="hadoop")["j"].end_s == pytest.approx(end_s, abs=1)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"root__a__maximum_capacity": 50}, "queue maximum"),
        ({"root__a__user_limit_factor": 0.5}, "user limit"),
        ({"root__a__max_parallel_apps": 1}, "limit on running jobs"),
        ({"maximum_am_resource_percent": 0.01}, "limit on masters"),
        ({}, "cluster full"),
    ],
)
def test_a_wait_is_put_down_to_its_cause(files, keys, cause):
    second = files.play(job("first", task(60, 9)), job("second", at=1), queues=files.capacity(**keys))["second"]
    assert second.waited_s == {cause: second.wait_s}


def test_a_preempted_task_runs_again_in_full(files):
    jobs = job("borrower", task(1000, 19)), job("owner", task(100, 4), at=10, queue="b")
    results = files.play(*jobs, nodes=2, queues=files.capacity(site=PREEMPTS))
    assert results["owner"].end_s < 300
    assert results["borrower"].preempted == results["borrower"].restarts > 0
    assert results["borrower"].end_s > 1100


def test_lost_nodes_take_their_tasks_and_masters_along(files):
    runs = [files.play(job("j", task(100, 19)), nodes=2, lose_nodes=[(1, 50)], seed=seed)["j"] for seed in range(6)]
    assert {(each.restarts, each.end_s) for each in runs} == {(10, 300), (19, 350)}


def test_a_gang_that_loses_a_member_starts_again_or_says_that_it_cannot(files):
    trace = files.write("jobs.csv", "submit,duration,gpus\n0,100,9\n")
    runs = [simulate(trace, nodes=3, lose_nodes=[(1, 50)], seed=seed).runs[0].jobs[0] for seed in range(8)]
    assert {(each.restarts, each.end_s) for each in runs} == {(0, 100), (9, 150)}
    (stuck,) = simulate(trace, nodes=2, lose_nodes=[(1, 50)]).runs[0].jobs
    assert (stuck.state, stuck.end_s) == ("STUCK", None)
    assert "the cluster has 10 GiB, 10 vcores, 8 GPUs" in stuck.reason


def test_a_faster_arrival_rate_shrinks_only_the_gaps(files):
    assert times(files.play(job("a", at=10), job("b", at=110), arrival_rate=4)) == {"a": (10, 20), "b": (35, 45)}


def test_a_job_that_can_never_run_has_its_reason_and_holds_up_no_other(files):
    wide = {"container.memory-mb": 6144, "container.duration.ms": 1}
    jobs = job("nowhere", queue="c"), job("wide", wide), job("gpu", task(gpus=1)), job("fine", at=1)
    nodes = files.write("nodes.csv", "node,memory\nn,10240\n")
    results = files.play(*jobs, nodes=nodes, queues=files.capacity(root__a__maximum_capacity=50))
    assert [each.state for each in results.values()] == ["REJECTED", "REJECTED", "REJECTED", "FINISHED"]
    assert "unknown queue: c" in results["nowhere"].reason
    assert "root.a.maximum-capacity" in results["wide"].reason
    assert "no GPUs" in results["gpu"].reason
    assert results["fine"].wait_s == 0


def test_a_job_that_waits_for_ever_is_given_up_and_the_run_ends(files):
    allocations = "<allocations><queue name='a'><maxRunningApps>0</maxRunningApps></queue></allocations>"
    results = files.play(job("never"), job("other", queue="b", at=10**6), queues=files.write("f.xml", allocations))
    assert [each.state for each in results.values()] == ["STUCK", "FINISHED"]
    assert "maxRunningApps of root.a is 0" in results["never"].reason


def test_the_queues_that_a_trace_names_are_made_whatever_they_are_called(files):
    names = ["root.a", "root.a.b", "a_b", "é <b>", "root", "a"]
    results = files.play(*(job(name, queue=name) for name in names), nodes=2)
    assert [(each.queue, each.end_s) for each in results.values()] == [(name, 10) for name in names]


def test_a_made_queue_may_fill_the_cluster(files):
    jobs = [job(str(n), at=0) for n in range(30)] + [job(f"q{n}", queue=f"q{n}", at=99) for n in range(19)]
    assert {each.wait_s for each in files.play(*jobs, nodes=10).values()} == {0}


def test_the_chosen_cluster_has_every_label_and_priorities_count(files):
    trace = files.write("jobs.csv", "job,submit,duration,label,priority\nx,0,9,fast,1\ny,0,9,,2")
    assert {each.state for each in simulate(trace).runs[0].jobs} == {"FINISHED"}
    trace = files.write("jobs.csv", "submit,duration,cpus,priority\n0,10,10,0\n1,10,10,1\n2,10,10,5")
    assert [each.start_s for each in simulate(trace, nodes=1).runs[0].jobs] == [0, 20, 10]


def test_nothing_is_preempted_for_a_job_that_is_behind_its_own_queues_gang(files):
    queues = files.capacity(site=PREEMPTS)
    small = "small,20,100,4,b"
    for rows, preempted in (small, 16), (f"large,10,999,16,b\n{small}", 0):
        trace = files.write("jobs.csv", f"job,submit,duration,gpus,queue\nholder,0,999,16,a\n{rows}")
        assert simulate(trace, nodes=2, queues=queues).runs[0].jobs[0].preempted == preempted


def test_labelled_jobs_keep_to_their_nodes(files):
    nodes = files.write("nodes.csv", "node,memory,label\nplain,10240,\nsmall,2048,fast\n")
    results = files.play(
        job("labelled", task(10, 3), job_label_expression="fast"), job("plain", task(10, 3)), nodes=nodes
    )
    assert times(results) == {"labelled": (0, 30), "plain": (0, 10)}


def test_use_is_averaged_exactly_however_long_the_idle_time(files):
    trace = files.trace(job("a", task(10, 4)), job("b", task(10, 4), at=9990))
    summary = simulate(trace, nodes=1).runs[0].summary
    assert (summary.makespan_s, summary.utilisation["memory"]) == (10_000, 0.001)


def test_idle_time_takes_no_steps(files, monkeypatch):
    steps, step = [], Shell.step
    monkeypatch.setattr(Shell, "step", lambda *args, **named: steps.append(1) or step(*args, **named))
    counts = []
    for length_s in 1000, 10**8:
        jobs = job("long", task(length_s, 9)), job("waits"), job("late", at=3 * length_s)
        files.play(*jobs, queues=files.capacity(site=PREEMPTS), like="hadoop")
        counts.append(len(steps))
        steps.clear()
    assert counts[0] == counts[1]


FAIR = "<allocations><defaultFairSharePreemptionTimeout>5</defaultFairSharePreemptionTimeout></allocations>"


@pytest.mark.parametrize("like", ["mohair", "hadoop"])
@pytest.mark.parametrize("policy", ["default", "capacity", "fair"])
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_the_state_stays_valid_and_random_jobs_all_finish(files, monkeypatch, like, policy, seed):
    def checked(shell, *args, **named):
        answer = step(shell, *args, **named)
        validate(shell.state)
        return answer

    step, rng = Shell.step, random.Random(seed)
    monkeypatch.setattr(Shell, "step", checked)
    jobs = []
    for number in range(10):
        kind, at = rng.choice(["mapreduce", "dag", "gang", "stream"]), rng.randrange(100)
        keys = [{"type": phase, "request_delay": rng.randrange(9000)} for phase in ("map", "reduce")]
        tasks = [task(rng.randint(1, 90), rng.randint(1, 6), host=f"/r/h{rng.randrange(4)}", **each) for each in keys]
        queue = "a" if policy == "default" else rng.choice("ab")
        jobs.append(job(str(number), *tasks, at=at, queue=queue, kind=kind, job_end_ms=(at + 400) * 1000))
    conf = files.site("conf/yarn-site.xml", PREEMPTS | {"yarn.scheduler.fair.preemption": "true"}).parent
    queues = {
        "default": [],
        "capacity": [files.capacity(maximum_am_resource_percent=0.2)],
        "fair": [files.write("f.xml", FAIR)],
    }
    results = files.play(*jobs, nodes=5, conf=conf, queues=queues[policy], like=like, seed=seed, lose_nodes=[(2, 70)])
    assert {each.reason for each in results.values()} == {""}


def test_a_queues_limit_on_lifetime_is_noted_and_kills_nothing(files):
    trace, queues = files.trace(job("long", task(100))), files.capacity(root__a__maximum_application_lifetime=20)
    simulation = simulate(trace, nodes=1, queues=queues)
    assert simulation.runs[0].jobs[0].end_s == 100
    assert "Queues' limits on a job's lifetime are not simulated." in simulation.notes
