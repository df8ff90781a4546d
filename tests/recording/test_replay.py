"""What a recording predicts. One user may have 3 of the node's 12 GiB in queue a."""

import json
import shutil
from pathlib import Path

import pytest

from mohair.config.queues import DOMINANT
from mohair.model.errors import InputError
from mohair.model.resources import Resource
from mohair.model.usage import Grouping, UsageQuery
from mohair.recording.cluster import require_cluster
from mohair.recording.usage import recorded_usage
from mohair.sim import simulate
from tests.recording.support import Cluster
from tests.sim.support import Files

# Made on Hadoop 3.5.0. It must open in every later release.
FROZEN = Path(__file__).with_name("format_1")


@pytest.fixture
def roomy(tmp_path):
    return Files(tmp_path).capacity("roomy.xml", root__a__capacity=25, root__b__capacity=75)


def times(directory, queues):
    """The first job's time as it was recorded, and with other queues."""
    return [run.jobs[0].total_s for run in simulate(directory, queues=queues).runs]


def waves(app, wait, count, each, seconds):
    app.wants = count
    for _ in range(count // each):
        app.grant(each)
        wait(seconds)
        app.free()


def test_raising_a_user_limit_shortens_the_job_and_keeps_its_stages_and_its_idle_time(tmp_path, roomy):
    cluster = Cluster()
    with cluster.recording(tmp_path / "r") as wait:
        app = cluster.submit()
        wait(2)
        waves(app, wait, 12, 3, 4)
        wait(3)
        waves(app, wait, 2, 2, 5)
        wait(1)
        app.end()
        wait(1)
    assert times(tmp_path / "r", roomy) == [2 + 16 + 3 + 5 + 1, 2 + 4 + 3 + 5 + 1]


def test_a_master_takes_its_own_room(tmp_path, roomy):
    cluster = Cluster(**{"maximum-am-resource-percent": "1"})
    with cluster.recording(tmp_path / "r") as wait:
        app = cluster.submit(has_master=True)
        waves(app, wait, 11, 1, 2)
        app.end()
        wait(1)
    assert times(tmp_path / "r", roomy) == [pytest.approx(22, abs=1), pytest.approx(4, abs=0.2)]


def test_a_job_that_keeps_a_few_asks_open_gets_no_more_than_those(tmp_path, roomy):
    cluster = Cluster()
    with cluster.recording(tmp_path / "r") as wait:
        app = cluster.submit()
        for left in 3, 3, 3, 0:
            app.grant(3)
            app.wants = left
            wait(4)
            app.free()
        app.end()
        wait(1)
    assert times(tmp_path / "r", roomy) == [pytest.approx(16, abs=0.5), pytest.approx(8, abs=1.5)]


def test_the_work_of_reused_containers_divides_among_all_that_were_asked_for(tmp_path, roomy):
    cluster = Cluster()
    with cluster.recording(tmp_path / "r") as wait:
        app = cluster.submit()
        app.grant(3)
        for app.wants in 9, 6, 3, 0:
            wait(3)
        app.end()
        wait(1)
    assert times(tmp_path / "r", roomy) == pytest.approx([12, 3], abs=0.5)


@pytest.mark.parametrize(("later", "expected_s"), [(0, [40, 12]), (7, [40, 19])])
def test_executors_share_their_work_among_any_number(tmp_path, later, expected_s):
    cluster = Cluster(**{"root.a.user-limit-factor": "10", "maximum-am-resource-percent": "1"})
    with cluster.recording(tmp_path / "r") as wait:
        other = cluster.submit(queue="root.b")
        other.grant(7)
        wait(1)
        app = cluster.submit(has_master=True)
        app.wants = 10
        app.grant(3)
        wait(30)
        if later:
            other.end()
            app.grant(later)
        wait(10)
        app.end()
        wait(1)
    runs = simulate(tmp_path / "r", nodes=[1, 2]).runs
    assert [run.jobs[1].total_s for run in runs] == pytest.approx(expected_s, abs=1.5)


@pytest.mark.parametrize(("kind", "expected_s"), [("SPARK", 25), ("MAPREDUCE", 40)])
def test_under_a_lower_maximum_only_sparks_containers_take_on_the_work_of_the_missing(tmp_path, kind, expected_s):
    cluster = Cluster(**{"root.a.user-limit-factor": "10", "maximum-am-resource-percent": "1"})
    with cluster.recording(tmp_path / "r") as wait:
        (app := cluster.submit(has_master=True)).row["applicationType"] = kind
        waves(app, wait, 5, 5, 20)
        app.end()
        wait(1)
    tight = Files(tmp_path).capacity(root__a__maximum_capacity=50)
    assert times(tmp_path / "r", tight) == pytest.approx([20, expected_s], abs=0.6)


@pytest.mark.parametrize(("on_hadoop", "wait_s"), [(True, 7), (False, 3)])
def test_a_reused_container_is_kept_from_other_queues_as_long_as_it_was(tmp_path, on_hadoop, wait_s):
    cluster = Cluster(**{"root.a.user-limit-factor": "10"})
    with cluster.recording(tmp_path / "r") as wait:
        app = cluster.submit()
        for wants in 36, 12:  # Each container runs two tasks of 4 s.
            app.free()
            app.grant(12)
            for app.wants in wants, wants - 12:
                wait(4)
        app.end()
        wait(1)
    header = tmp_path / "r" / "cluster.jsonl"
    header.write_text(header.read_text().replace(',"is_mohair":true', "" if on_hadoop else ',"is_mohair":true'))
    later = Files(tmp_path).write("later.csv", "queue,submit,duration\nb,1,1")
    assert simulate([tmp_path / "r", later]).runs[0].jobs[1].wait_s == pytest.approx(wait_s, abs=0.6)


def test_a_job_that_ran_in_a_gap_holds_its_average_and_gets_no_verdict(tmp_path, roomy):
    cluster = Cluster()
    with cluster.recording(tmp_path / "r") as wait:
        wait(1)
        cluster.is_down, app = True, cluster.submit()
        waves(app, wait, 6, 3, 4)
        app.end()
        cluster.is_down = False
        wait(1)
    simulation = simulate(tmp_path / "r", queues=roomy)
    assert [(job.tasks, job.total_s) for job in simulation.runs[0].jobs] == [(3, 8)]
    assert {change.verdict for change in simulation.runs[1].changes} == {"withheld"}
    assert any("has 1 gap" in note for note in simulation.notes)


def test_of_a_job_that_outlasts_the_recording_only_the_recorded_part_counts(tmp_path):
    cluster = Cluster()
    cluster.submit().grant(2)
    cluster.at_ms += 3_600_000
    with cluster.recording(tmp_path) as wait:
        wait(4)
    simulation = simulate(tmp_path)
    assert ([job.total_s for job in simulation.runs[0].jobs], simulation.accuracy) == ([3.5], [])


@pytest.mark.parametrize(("is_mohair", "expected_s"), [(True, 4), (False, 9)])
def test_on_hadoop_fair_gives_a_node_one_container_at_each_heartbeat(tmp_path, is_mohair, expected_s):
    cluster = Cluster()
    with cluster.recording(tmp_path / "r") as wait:
        waves(app := cluster.submit(), wait, 6, 3, 4)
        app.end()
        wait(1)
    header = tmp_path / "r" / "cluster.jsonl"
    header.write_text(header.read_text().replace('"is_mohair":true', f'"is_mohair":{json.dumps(is_mohair)}'))
    fair = Files(tmp_path).write("fair.xml", '<allocations><queue name="a"/></allocations>')
    assert times(tmp_path / "r", fair) == pytest.approx([8, expected_s], abs=1)


def test_jobs_that_are_laid_over_a_recording_do_not_count_as_its_error(tmp_path):
    more = Files(tmp_path).write("more.csv", "submit,duration,queue,instances\n0,60,etl,12\n")
    assert simulate([FROZEN, more]).accuracy == simulate(FROZEN).accuracy


def test_a_job_with_no_master_waits_until_its_first_container(tmp_path):
    cluster = Cluster()
    with cluster.recording(tmp_path) as wait:
        app = cluster.submit()
        wait(3)
        waves(app, wait, 1, 1, 5)
        app.end()
        wait(1)
    assert recorded_usage(tmp_path, require_cluster(tmp_path), UsageQuery(Grouping.USER)).rows[0].max_wait_seconds == 3


def test_of_several_recordings_the_one_whose_cluster_is_used_is_named(tmp_path):
    notes = simulate([FROZEN, shutil.copytree(FROZEN, tmp_path / "later")]).notes
    assert "Of the recordings, only format_1 gives the nodes and queues." in notes


def test_the_frozen_recording_opens_and_replays_as_hadoop_ran_it(tmp_path):
    simulation = simulate(FROZEN)
    queues = [each for each in simulation.accuracy if each.subject == "queue"]
    assert {each.name: round(each.recorded_s, 1) for each in queues} == {"adhoc": 60.6, "etl": 36.4}
    assert all(abs(each.error_s) < 0.03 * each.recorded_s for each in queues)
    simulation.write(tmp_path)
    assert "RECORDED  SIMULATED  ERROR" in str(simulation)
    assert "Recorded beside simulated" in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "summary.json").read_text())["accuracy"][0]["error_s"] == round(queues[0].error_s, 3)
    usage = recorded_usage(FROZEN, require_cluster(FROZEN), UsageQuery(Grouping.QUEUE))
    assert [(row.key, row.succeeded) for row in usage.rows] == [("root.etl", 2), ("root.adhoc", 1)]
    assert usage.rows[1].memory_gib_hours * 3600 == pytest.approx(159.4, abs=0.1)


@pytest.mark.parametrize(
    ("name", "old", "new", "error"),
    [
        ("cluster.jsonl", '"format":1', '"format":2', "has format 2, and this release reads 1"),
        ("cluster.jsonl", '"joined":[', '"joined":[[', "cluster.jsonl, line 2 is damaged"),
        ("applications.jsonl", '"held":12', '"held":-1', "applications.jsonl, line 2 is damaged"),
        ("applications.jsonl", "_0002", "_0009", "lacks the first entry of application_"),
        ("applications.jsonl", "}},8]]", "}},2000000000]]", "more than 5,000,000 tasks"),
    ],
)
def test_a_damaged_or_newer_recording_is_refused(tmp_path, name, old, new, error):
    path = shutil.copytree(FROZEN, tmp_path / "r") / name
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=error):
        simulate(path.parent)


@pytest.mark.parametrize("has_queues", [True, False])
def test_on_mohair_a_queue_file_keeps_what_applying_it_would(tmp_path, roomy, has_queues):
    cluster = Cluster(**{"resource-calculator": DOMINANT})
    kept = {"yarn.resource-types": "yarn.io/gpu", "yarn.scheduler.minimum-allocation-mb": "1"}
    cluster.settings = cluster.settings | kept if has_queues else {}
    with cluster.recording(tmp_path / "r") as wait:
        (app := cluster.submit(queue="a")).grant(1, Resource(100, 1))
        wait(4)
        app.end()
        wait(1)
    run = simulate(tmp_path / "r", queues=roomy).runs[-1]
    assert run.summary.utilisation["memory"] == pytest.approx(100 / 12288, rel=0.1)
