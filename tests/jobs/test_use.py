"""A job's owner is told what it really used."""

import sys

import pytest

import mohair
from mohair import Job
from mohair.system import cgroup_tree
from mohair.testing import YarnCluster
from tests.node.test_measuring import near
from tests.support import SMALL_NODE, until

TOUCH_AND_BURN = "import time\nkept = b'x' * (300 << 20)\nwhile time.process_time() < 2: pass"


def figures(measured):
    return measured.peak_memory_mib, measured.cpu_ms


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["cgroups", "polling"])
def test_300_mib_and_2_seconds_are_reported_within_15_percent(isolation, tmp_path, monkeypatch):
    if isolation == "cgroups":
        try:
            cgroup_tree.claim()
        except OSError as error:
            pytest.skip(f"needs cgroups: {error}")
    monkeypatch.chdir(tmp_path)
    settings = SMALL_NODE | {"mohair.node.isolation": isolation}
    with YarnCluster(settings=settings) as yarn, yarn.client() as client, mohair.connect(yarn.conf_dir) as cluster:
        job = cluster.submit(Job([sys.executable, "-c", TOUCH_AND_BURN], memory="1GiB"))
        job.wait()
        report = client.application(job.id)
        (container,) = client.containers(report.attempt)
        for measured in (report.measured, container.measured, job.status().roles["main"].measured):
            assert figures(measured) == (near(300), near(2000))
        assert (report.utilization, container.utilization) == (None, None)


def test_a_running_job_and_its_node_show_their_use(shared_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with shared_cluster.client() as client, mohair.connect(shared_cluster.conf_dir) as cluster:
        job = cluster.submit(Job([sys.executable, "-c", "import time; kept = b'x' * (80 << 20); time.sleep(600)"]))
        until(lambda: (now := client.application(job.id).utilization) and now.memory_mib >= 80)
        (container,), (node,) = client.containers(client.application(job.id).attempt), client.nodes()
        job.kill()
        assert container.utilization.memory_mib == near(86)
        assert min(node.utilization.memory_mib, node.machine_utilization.memory_mib) >= 80


@pytest.mark.long
def test_on_hadoop_a_role_has_its_runners_figures(hadoop_conf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mohair.connect(hadoop_conf) as cluster:
        job = cluster.submit(Job([sys.executable, "-c", TOUCH_AND_BURN], memory="1GiB"))
        job.wait()
        assert figures(job.status().roles["main"].measured) == (near(300), near(2000))
