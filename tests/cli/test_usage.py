"""`mohair usage`, its route and its method, against a recount of the containers."""

import csv
import json
import os
import signal

import pytest

from mohair.client import ApplicationState, ClusterClient, InputError, Launch, Resource, Submission
from mohair.model.ids import AttemptId
from mohair.store.state_dir import StateDir
from mohair.system.common import now_ms
from tests.support import is_alive, until
from tests.web.support import XML, Web

HOUR_MS = 3_600_000
USAGE = "/ws/v1/cluster/usage"


def containers_of(cluster, applications):
    return [each for app in applications for each in cluster.containers(AttemptId(app, 1))]


def recount(containers, since_ms, until_ms):
    """The GiB hours and the vcore hours."""
    lives = [
        (c.size, max(min(c.finished_ms or until_ms, until_ms) - max(c.created_ms, since_ms), 0)) for c in containers
    ]
    mib_ms, vcore_ms = sum(size.memory_mib * ms for size, ms in lives), sum(size.vcores * ms for size, ms in lives)
    return pytest.approx((mib_ms / 1024 / HOUR_MS, vcore_ms / HOUR_MS))


def row_of(usage, key):
    return next(row for row in usage.rows if row.key == key)


def hours(row):
    return row.memory_gib_hours, row.vcore_hours


def test_ended_and_running_containers_count_within_any_period(master):
    master.run("true", Resource(2048, 2))
    master.nodes.start(master.obtain(), Launch("sleep 600"))
    cluster = master.cluster
    ended, running = containers = containers_of(cluster, [master.application])
    until(lambda: now_ms() > running.created_ms + 2)
    middle_ms = (ended.created_ms + ended.finished_ms) // 2
    for since_ms, until_ms in [(ended.created_ms, middle_ms), (middle_ms, running.created_ms + 1), (middle_ms, None)]:
        usage = cluster.usage("name", since_ms=since_ms, until_ms=until_ms)
        row = row_of(usage, "test")
        assert hours(row) == recount(containers, since_ms, usage.until_ms)
        assert (row.jobs, row.succeeded, row.gpu_hours, row.gpu_hours_used) == (1, 0, 0, None)


def test_a_job_that_waits_counts_its_wait_so_far(master):
    master.obtain(Resource(8192, 1))
    app = master.cluster.submit(Submission(name="waits", master=Launch("true")))
    submitted_ms = master.cluster.wait(app, 60, state=ApplicationState.ACCEPTED).submitted_ms
    until(lambda: now_ms() > submitted_ms + 2)
    row = row_of(usage := master.cluster.usage("name"), "waits")
    assert (row.jobs, row.vcore_hours, row.max_wait_seconds) == (1, 0, (usage.until_ms - submitted_ms) / 1000)
    master.cluster.kill(app)
    row, finished_ms = row_of(master.cluster.usage("name"), "waits"), master.cluster.application(app).finished_ms
    assert (row.jobs, row.killed, row.mean_wait_seconds) == (1, 1, (finished_ms - submitted_ms) / 1000)


def test_each_form_has_the_same_row_and_a_name_stays_text(mohair, shared_cluster):
    name, began_ms = '=cmd|" /C x";+1\x1b[2J\n\u202e', now_ms()
    mohair("run", "--name", name, "--", "false", code=1)
    period = "--by", "name", "--since", str(began_ms)
    (row,) = (each for each in mohair.json("usage", *period) if each["name"] == name)
    assert (row["jobs"], row["failed"], row["gpu_hours"], row["gpu_hours_used"]) == (1, 1, 0, None)
    assert min(row["memory_gib_hours"], row["vcore_hours"]) > 0

    cells = {**row, "name": "'=cmd|\" /C x\";'+1\\x1b[2J\\n\\u202e"}
    as_text = {field: "" if value is None else str(value) for field, value in cells.items()}
    assert as_text in csv.DictReader(mohair("usage", *period, "--csv").stdout.splitlines())
    assert mohair("usage", *period).stdout.count('=cmd|" /C x";+1\\x1b[2J\\n\\u202e\n') == 1

    web = Web.of(shared_cluster.conf_dir)
    assert row in web.json(f"{USAGE}?by=name&since={began_ms}")["usage"]["row"]
    assert web(f"{USAGE}?since={began_ms}", Accept=XML).xml.find("row/gpu_hours_used") is None


def test_bad_input_is_named(own_mohair, shared_cluster):
    assert "'--until': 'soon' is not a time" in own_mohair("usage", "--until", "soon", code=2).stderr
    assert "--since is later than --until" in own_mohair("usage", "--since", "1h", "--until", "2h", code=2).stderr
    assert "not both" in own_mohair("usage", "--json", "--csv", code=2).stderr
    assert not os.path.exists(own_mohair.env["MOHAIR_HOME"])
    web = Web.of(shared_cluster.conf_dir)
    for query, error in {"since=x": "since: 'x' is not", "by=x": "grouping x", "since=2999-01": "future"}.items():
        assert (reply := web(f"{USAGE}?{query}")).status == 400
        assert error in reply.json["RemoteException"]["message"]
    with shared_cluster.client() as cluster:
        for wrong in ({"by": "node"}, {"since_ms": "7d"}):
            with pytest.raises(InputError, match=f"usage: {next(iter(wrong))} must be"):
                cluster.usage(**wrong)
        assert cluster.usage(since_ms=-(10**30), until_ms=10**30).since_ms == 0


@pytest.mark.slow
def test_what_was_used_is_what_was_measured(mohair, shared_cluster):
    burn = "import time\nheld = b'x' * (100 << 20)\nwhile time.process_time() < 1: pass"
    mohair("run", "--name", "burns", "--vcores", "2", "--", "python3", "-c", burn)
    (row,) = (each for each in mohair.json("usage", "--by", "name") if each["name"] == "burns")
    with shared_cluster.client() as cluster:
        measured = cluster.applications(name="burns")[0].measured
    assert row["vcore_hours_used"] * HOUR_MS == pytest.approx(measured.cpu_ms) == pytest.approx(1000, rel=0.3)
    assert row["memory_gib_hours_used"] * 1024 * HOUR_MS == pytest.approx(measured.memory_mib_ms)
    assert row["measured_fraction"] == 1


@pytest.mark.slow
def test_a_local_clusters_totals_outlast_a_crash_and_its_history(own_mohair):
    home = StateDir(own_mohair.directory / "home")
    own_mohair("run", "-n", "3", "--", "true")
    own_mohair("run", "--detach", "--memory", "300", "--", "sleep", "600")
    with ClusterClient(home.conf) as cluster:
        applications = [each.id for each in cluster.applications()]
        until(lambda: cluster.containers(AttemptId(applications[1], 1)))
    os.kill(pid := home.running().pid, signal.SIGKILL)
    until(lambda: not is_alive(pid))
    own_mohair("up", "--detach")
    with ClusterClient(home.conf) as cluster:
        cluster.kill(applications[1])
        (row,) = cluster.usage().rows
        assert (hours(row), row.jobs) == (recount(containers_of(cluster, applications), 0, now_ms()), 2)
    before = own_mohair.json("usage")
    own_mohair("down")
    own_mohair("up", "--detach", "--set=yarn.resourcemanager.max-completed-applications=0")
    until(lambda: not own_mohair.json("apps"))
    assert own_mohair.json("usage") == before


@pytest.mark.interop
def test_on_hadoop_each_application_has_its_own_hours(hadoop_conf, own_mohair):
    own_mohair.env["HADOOP_CONF_DIR"] = str(hadoop_conf)
    with ClusterClient(hadoop_conf) as cluster:
        submissions = (
            Submission(name=f"usage {mib}", master=Launch("sleep 1"), master_size=Resource(mib, 1), max_attempts=1)
            for mib in (1024, 3072)
        )
        applications = [cluster.wait(cluster.submit(each), 120).id for each in submissions]
        web = Web.of(hadoop_conf)
        theirs = [web.json(f"/ws/v1/cluster/apps/{app}")["app"] for app in applications]
    said = own_mohair("usage", "--by", "name", "--json")
    rows = {row["name"]: row for row in json.loads(said.stdout)}
    for app in theirs:
        row = rows[app["name"]]
        assert row["memory_gib_hours"] * 1024 * 3600 == pytest.approx(app["memorySeconds"])
        assert (row["memory_gib_hours_used"], row["jobs"], row["failed"]) == (None, 1, 1)
    assert "remembers applications back to" in said.stderr
    assert "remembers applications back to" in own_mohair("usage").stdout
    assert [each["memory_mib_seconds"] for each in own_mohair.json("apps", "--name", "usage *")] == [None, None]
