import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mohair.client import ClusterClient, InputError, Launch, Resource
from mohair.store.state_dir import StateDir
from mohair.testing import YarnCluster
from tests.support import Master, is_alive, pid_in, until


@pytest.mark.yarn_cluster(
    nodes=3,
    settings={
        "yarn.nodemanager.resource.memory-mb": 2048,
        "yarn.nodemanager.resource.cpu-vcores": 3,
        "yarn.scheduler.minimum-allocation-mb": 512,
        "yarn.resourcemanager.rm.container-allocation.expiry-interval-ms": 50,
    },
)
def test_the_fixture_is_ready_and_honours_its_settings(yarn_cluster):
    assert os.environ["HADOOP_CONF_DIR"] == str(yarn_cluster.conf_dir)
    with ClusterClient() as cluster, contextlib.closing(Master(cluster)) as master:
        assert [node.capacity for node in cluster.nodes()] == [Resource(2048, 3)] * 3
        container = master.obtain(Resource(1, 1))
        assert container.size.memory_mib == 512
        assert "expired" in master.outcome(container).diagnostics


def test_nothing_is_left_behind(tmp_path):
    elsewhere = {"yarn.nodemanager.local-dirs": str(tmp_path / "local")}
    with YarnCluster(settings=elsewhere) as cluster, cluster.client() as client:
        home = StateDir(cluster.conf_dir.parent)
        master = Master(client, leave_running=True)
        master.nodes.start(master.obtain(), Launch(f"echo \\$\\$ >{tmp_path}/pid; sleep 300"))
        pids = [pid_in(tmp_path / "pid"), home.running().pid]
        assert any((tmp_path / "local").iterdir())
    assert not any(map(is_alive, pids))
    assert not home.path.exists()
    assert not any((tmp_path / "local").iterdir())


def test_the_cluster_goes_when_its_owner_is_killed():
    program = (
        "from mohair.testing import YarnCluster; c = YarnCluster().start(); print(c.conf_dir, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        home = StateDir(Path(os.fsdecode(owner.stdout.readline().strip())).parent)
        pid = home.running().pid
        owner.kill()
    until(lambda: not is_alive(pid))
    assert not home.path.exists()


def test_a_bad_setting_is_refused_and_one_without_effect_warns():
    with pytest.raises(InputError, match="not a whole number"):
        YarnCluster(settings={"yarn.nodemanager.resource.memory-mb": "lots"})
    with pytest.warns(UserWarning, match="did you mean"):
        YarnCluster(settings={"yarn.nodemanager.resource.memory": 1}).start().stop()


@pytest.mark.long
def test_a_hundred_starts_in_a_row_each_run_a_job():
    for _ in range(100):
        with YarnCluster() as cluster, cluster.client() as client, contextlib.closing(Master(client)) as master:
            assert master.run("true").exit_status == 0


@pytest.mark.parametrize("nodes", [0, "2"])
def test_a_cluster_needs_a_whole_number_of_nodes(nodes):
    with pytest.raises(InputError, match="a whole number from 1"):
        YarnCluster(nodes=nodes)
