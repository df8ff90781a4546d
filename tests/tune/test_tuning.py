"""Whole searches, on traces of a few jobs."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from mohair import InputError, MohairError
from mohair.sim import simulate
from mohair.tune import report
from mohair.tune.goals import Outcome, Reading, parse_goal
from mohair.tune.tuning import Tuner
from tests.manual.pages import block
from tests.sim.support import job, task
from tests.support import Mohair, until

EXAMPLE = Path(__file__).parents[2] / "examples" / "simulator"
HOG = job("hog", task(100, 9), job_user="batch"), job("urgent", task(10), at=1, queue="b", job_user="ann")
BUSY = job("x", task(10, 45)), job("y", task(10, 45), queue="b")


def tune(trace, *goals, nodes=1, workers=2, of_nodes=False, budget_ms=600_000, **given):
    tuner = Tuner(list(map(parse_goal, goals)), {"trace": trace, "nodes": nodes, **given}, 2, of_nodes)
    return tuner.run(budget_ms, workers, lambda *_: None)


def changes(answer):
    assert answer.candidate.is_met
    return {each.setting.removeprefix("yarn.scheduler.capacity."): each.after for each in answer.changes}


def fair(files, text):
    return files.write("fair.xml", f"<allocations>{text}</allocations>")


def test_a_user_limit_is_raised_no_further_than_needed(files):
    queues = files.capacity(root__a__user_limit_factor=1)
    answer = tune(files.trace(job("j", task(10, 6))), "a.total.worst<=10s", queues=queues)
    assert changes(answer) == {"root.a.user-limit-factor": "1.25"}
    assert answer.file == queues.read_bytes().replace(b"factor</name><value>1<", b"factor</name><value>1.25<")


def test_the_command_writes_a_file_that_meets_the_goals_and_says_who_pays(files, tmp_path):
    files.trace(*HOG), files.capacity()
    arguments = "tune", "trace.json", "--nodes=1", "--queues=queues.xml", "--out=out"
    shown = Mohair(tmp_path)(*arguments, "--goal=b.wait.p95<5s").stdout
    queues = simulate(tmp_path / "trace.json", nodes=1, queues=tmp_path / "out" / "tuned.xml").runs[0].summary.queues
    assert queues["b"].wait_s.p95 < 5
    for text in shown, (tmp_path / "out" / "report.html").read_text():
        assert all(each in text for each in ("met with 1 change", "root.a.maximum-capacity", "queue a", "user batch"))
    figures = json.loads((tmp_path / "out" / "tuning.json").read_text())
    assert (figures["format"], figures["met"]) == (1, True)
    assert figures["goals"][0]["seeds"] == [{"seed": 0, "now_s": 99, "after_s": 0, "met": True}]


@pytest.mark.slow
def test_a_miss_exits_with_1_and_leaves_no_tuned_file(files, tmp_path):
    files.trace(*HOG), files.capacity()
    arguments = "tune", "trace.json", "--nodes=1", "--queues=queues.xml", "--out=out"
    Mohair(tmp_path)(*arguments, "--goal=b.wait.p95<1h")
    assert (tmp_path / "out" / "tuned.xml").read_bytes() == (tmp_path / "queues.xml").read_bytes()
    assert (
        "would be overwritten"
        in Mohair(tmp_path)(
            *arguments[:3], "--queues=out/tuned.xml", "--out=out", "--goal=b.wait.p95<1h", code=2
        ).stderr
    )
    assert "nearest miss is with 1 change" in Mohair(tmp_path)(*arguments, "--goal=b.total.mean<5s", code=1).stdout
    assert [path.name for path in (tmp_path / "out").glob("*.xml")] == ["nearest.xml"]
    Mohair(tmp_path)(*arguments, "--goal=b.wait.p95<1h")
    assert not (tmp_path / "out" / "nearest").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("share", "larger", "workers"),
    [("50", "70", 1), ("1w", "2w", 2), ("[memory=5Gi,vcores=5]", "[memory=7168,vcores=7]", 5)],
)
def test_shares_keep_their_form(files, share, larger, workers):
    queues = files.capacity(root__a__capacity=share, root__b__capacity=share)
    goals = "a.total.mean<=80s", "b.total.mean<=now"
    trace = files.trace(*BUSY, job("later", task(10, 9), queue="b", at=500))
    assert changes(tune(trace, *goals, queues=queues, workers=workers))["root.a.capacity"] == larger


@pytest.mark.slow
def test_preemption_is_proposed_with_where_to_set_it(files):
    trace = files.trace(
        job("hog", task(1000, 9)), job("urgent", task(10), at=900, queue="b"), job("hog2", task(1000, 9), at=5000)
    )
    answer = tune(trace, "b.wait.worst<90s", "a.total.mean<1600s", queues=files.capacity())
    assert changes(answer) == {"yarn.resourcemanager.scheduler.monitor.enable": "true"}
    assert "only from yarn-site.xml" in report.as_text(answer)


def test_a_fair_file(files):
    queues = fair(files, '<queue name="a"><maxRunningApps>1</maxRunningApps></queue>')
    answer = tune(files.trace(job("x"), job("y"), job("z")), "root.wait.worst<=0", queues=queues)
    assert changes(answer) == {"root.a <maxRunningApps>": "3"}


@pytest.mark.slow
def test_a_fair_queue_that_is_not_declared_and_the_sites_own_file(files, tmp_path):
    files.write("conf/fair-scheduler.xml", '<allocations>\n  <queue name="b"/>\n</allocations>\n')
    answer = tune(files.trace(*HOG), "b.wait.worst<5s", conf=tmp_path / "conf")
    assert list(changes(answer)) == ["root.a <maxResources>"]


@pytest.mark.slow
def test_the_sites_other_settings_hold_for_every_file_that_is_tried(files, tmp_path):
    files.site("conf/yarn-site.xml", {"yarn.scheduler.capacity.root.a.maximum-capacity": 70})
    files.capacity("conf/capacity-scheduler.xml", root__a__user_limit_factor=1)
    answer = tune(files.trace(job("j", task(10, 9))), "a.total.worst<=10s", conf=tmp_path / "conf")
    assert changes(answer).keys() == {"root.a.maximum-capacity", "root.a.user-limit-factor"}


@pytest.mark.slow
def test_queues_that_are_created_on_demand_are_tuned_by_their_template(files):
    template = "root.a.auto-queue-creation-v2.leaf-template.user-limit-factor"
    keys = {"root.a.auto-queue-creation-v2.enabled": "true", template: 1}
    queues = files.capacity(site={f"yarn.scheduler.capacity.{key}": value for key, value in keys.items()})
    answer = tune(files.trace(job("j", task(10, 8), queue="root.a.new")), "new.total.worst<=10s", queues=queues)
    assert list(changes(answer)) == [template]


@pytest.mark.slow
def test_jobs_that_never_finish_are_named_as_the_obstacle(files):
    trace = files.trace(job("fine"), job("huge", task(memory_mb=99999)))
    answer = tune(trace, "a.wait.mean<1h", nodes=files.write("nodes", "node,memory\nn,10240"), queues=files.capacity())
    assert not answer.candidate.is_met
    assert "jobs that never finish (1) keep it from being met. Job huge is REJECTED" in report.as_text(answer)


@pytest.mark.parametrize(("given", "goal", "fewest"), [(8, "a.total.worst<=now", 3), (1, "a.total.worst<=20s", 2)])
def test_the_fewest_nodes(files, given, goal, fewest):
    answer = tune(files.trace(job("j", task(10, 25))), goal, nodes=given, of_nodes=True)
    assert f"The smallest cluster that meets the goals has {fewest} nodes" in report.as_text(answer)
    assert answer.file is None


@pytest.mark.slow
def test_an_answer_is_checked_on_jobs_that_other_seeds_draw(files):
    day = files.write("day.json", json.dumps(json.loads((EXAMPLE / "day.json").read_text()) | {"num_jobs": 4}))
    answer = tune(day, "root.total.mean<1d", nodes=EXAMPLE / "nodes.csv", queues=EXAMPLE / "current.xml", seed=5)
    assert list(answer.seeds) == [5, 6, 7]
    assert len({outcome.readings[0].value_s for outcome in answer.candidate.outcomes}) == 3


@pytest.mark.slow
def test_a_recording_needs_no_queue_file():
    answer = tune(Path(__file__).parents[1] / "recording" / "format_1", "root.total.mean<now", nodes=None)
    assert len(changes(answer)) == 1
    assert all(each in report.as_text(answer) for each in ("Make the changes in the real one", "RECORDED"))


def test_an_answer_from_a_list_of_applications_is_not_handed_over(files, tmp_path):
    times = {"startedTime": 1000, "launchTime": 1000, "finishedTime": 11000, "memorySeconds": 20480, "vcoreSeconds": 20}
    app = {"id": "application_1_0001", "user": "u", "queue": "a", "state": "FINISHED", **times}
    files.write("apps.json", json.dumps({"apps": {"app": [app]}})), files.capacity()
    shown = Mohair(tmp_path)("tune", "apps.json", "--queues=queues.xml", "--goal=a.total.mean<1m", "--out=out", code=3)
    assert "Not proven." in shown.stdout
    assert "a.total.mean<1m is withheld: the trace does not hold the demand" in shown.stdout
    assert [path.name for path in (tmp_path / "out").glob("*.xml")] == ["unproven.xml"]
    assert json.loads((tmp_path / "out" / "tuning.json").read_text())["met"] is False


@pytest.mark.parametrize(
    ("goal", "doubt"),
    [
        ("a.total.mean<20s", "met with 10s to spare, but the mean job really took 1m 30s longer"),
        ("root.total.mean<50s", "really took 45s longer"),
        ("a.total.mean<101s", ""),
        ("a.total.mean<=now", ""),
        ("b.total.mean<11s", ""),
    ],
)
def test_a_goal_that_the_cluster_really_missed_is_not_met_already(files, goal, doubt):
    trace = files.write("jobs.csv", "queue,submit,start,end\na,0,90,100\nb,0,0,10")
    answer = tune(trace, goal, queues=files.capacity())
    assert (answer.candidate.is_met, answer.is_proven) == (True, not doubt)
    assert doubt in "".join(answer.doubts)


@pytest.mark.slow
@pytest.mark.parametrize(("guard", "end", "is_proven"), [("b", 920, False), ("root", 920, True), ("b", 911.5, True)])
def test_a_change_is_set_against_the_error_of_all_of_a_goals_jobs(files, guard, end, is_proven):
    trace = files.write("jobs.csv", f"queue,submit,duration,end,instances\na,0,100,200,8\nb,900,10,{end},1")
    answer = tune(
        trace, "a.total.mean<=100s", f"{guard}.total.mean<=now", queues=files.capacity(root__a__user_limit_factor=1)
    )
    assert (len(changes(answer)), answer.is_proven) == (1, is_proven)


def test_a_goal_that_is_met_only_by_the_tolerance_says_so(files, tmp_path):
    answer = tune(files.trace(job("j")), "a.total.mean<=now", queues=files.capacity())
    answer.candidate.outcomes.append(Outcome([Reading(100.2, 100, 0)]))
    report.write(answer := replace(answer, seeds=[0, 1]), tmp_path / "out")
    assert "met only within the 0.5% that other seeds allow: +0.20% on seed 1." in report.as_text(answer)
    seeds = json.loads((tmp_path / "out" / "tuning.json").read_text())["goals"][0]["seeds"]
    assert [each.get("by_tolerance") for each in seeds] == [None, True]


def test_what_cannot_be_tuned_is_named(files):
    trace, queues = files.trace(job("j")), files.capacity()
    for goal, given, message in (
        ("a.wait.mean<1s", {}, "no queue file to tune"),
        ("a.wait.mean<1s", {"queues": queues, "nodes": [1, 2]}, "one size of cluster"),
        ("c.wait.mean<1s", {"queues": queues}, "there is no queue c; there are root, a, b"),
        ("b.wait.mean<1s", {"queues": queues}, "the trace has no job in b"),
    ):
        with pytest.raises(InputError, match=message):
            tune(trace, goal, **given)
    with pytest.raises(MohairError, match="give a larger --budget"):
        tune(trace, "a.wait.mean<1s", queues=queues, budget_ms=1e-9)


@pytest.mark.slow
def test_ctrl_c_ends_every_replay_and_leaves_nothing(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    arguments = EXAMPLE / "day.json", f"--queues={EXAMPLE / 'current.xml'}", "--goal=etl.total.mean<1s", "--out=out"
    process = Mohair(tmp_path, TMPDIR=str(scratch)).start("tune", *arguments, start_new_session=True)
    replays = until(psutil.Process(process.pid).children)
    os.killpg(process.pid, signal.SIGINT)
    assert ("Traceback" in process.communicate()[1], process.returncode) == (False, 130)
    assert not any(each.is_running() for each in replays)
    assert not list(scratch.iterdir())


@pytest.mark.long
@pytest.mark.timeout(400)
def test_the_manuals_example_takes_one_line(tmp_path):
    copy = shutil.copytree(EXAMPLE, tmp_path / "examples" / "simulator")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", block("tuning", "mohair tune")], cwd=tmp_path, env=env, check=True)
    before, after = ((copy / name).read_text().splitlines() for name in ("current.xml", "result/tuned.xml"))
    after.remove(next(line for line in after if "root.analysts.ordering-policy</name><value>fair<" in line))
    assert after == before
