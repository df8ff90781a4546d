"""Each end of the node protocol against Hadoop's other end."""

import contextlib

import pytest

from mohair.client import ClusterClient, Launch, Submission
from mohair.config.discovery import MANAGER_PORTS, RPC_PORTS, TRACKER_ADDRESS
from mohair.config.properties import read_directory
from tests.interop.hadoop import real_hadoop
from tests.interop.reference import cluster as reference
from tests.interop.reference.daemons import Daemons, addresses, listening
from tests.support import SMALL_NODE, Master, pid_in, tree, until

pytestmark = pytest.mark.interop


def exercise(conf):
    with ClusterClient(conf) as cluster, contextlib.closing(Master(cluster)) as master:
        assert master.run("exit 3").exit_status == 3
        released = master.obtain()
        master.nodes.start(released, Launch("sleep 300"))
        until(lambda: (now := cluster.nodes()[0].utilization) and now.memory_mib and now.virtual_mib)
        until(lambda: (now := cluster.nodes()[0].machine_utilization) and now.memory_mib > 100)
        master.manager.release(released.id)
        assert master.outcome(released).exit_status == -100
        until(lambda: not cluster.nodes()[0].container_count)
        report = cluster.wait(cluster.submit(Submission(master=Launch("exit 7"), max_attempts=1)), 60)
        assert "exitCode: 7" in report.diagnostics


def test_our_node_serves_hadoops_manager(own_mohair, tmp_path):
    conf = tmp_path / "hadoop" / "conf"
    with real_hadoop(tmp_path / "hadoop", "--nodes", "0"), open(tmp_path / "node.log", "w") as log:
        site = read_directory(conf, "yarn-site.xml")
        tracker = site.address(TRACKER_ADDRESS, 0)
        command = (
            "node",
            "--join",
            str(tracker),
            "--conf",
            str(conf),
            *(f"--set={k}={v}" for k, v in SMALL_NODE.items()),
        )
        node = own_mohair.start(*command, stdout=log, stderr=log)
        try:
            until(lambda: "is up at" in (tmp_path / "node.log").read_text())
            until(lambda: all(listening(str(site.address(key, 0))) for key in RPC_PORTS))
            with ClusterClient(conf) as cluster, contextlib.closing(Master(cluster)) as master:
                container = master.obtain()
                wait = f"echo \\$$ >{tmp_path}/pid; until [ -e {tmp_path}/go ]; do sleep 0.02; done; exit 9"
                master.nodes.start(container, Launch(wait))
                pid_in(tmp_path / "pid")
                node.kill()
                node.wait()
                (tmp_path / "go").touch()
                node = own_mohair.start(*command, stdout=log, stderr=log)
                assert master.outcome(container).exit_status == 9
                master.nodes.forget(container.id)
            exercise(conf)
            job = own_mohair("run", "--conf", str(conf), "-n", "2", "--", "echo", "hello")
            assert job.stdout.count("hello") == 2
        finally:
            node.terminate()
        assert node.wait() == 0
        with ClusterClient(conf) as cluster:
            until(lambda: [each.state for each in cluster.nodes()] in (["SHUTDOWN"], []))


@pytest.fixture
def manager_conf(own_mohair, tmp_path):
    ports = (f"--set={key}=127.0.0.1:0" for key in MANAGER_PORTS)
    with (
        open(tmp_path / "manager.log", "w") as log,
        own_mohair.start("manager", "--insecure", *ports, stderr=log) as manager,
    ):
        try:
            until(lambda: "is up at" in (tmp_path / "manager.log").read_text())
            yield tmp_path / "home" / "manager" / "conf"
        finally:
            manager.terminate()


def test_hadoops_node_serves_our_manager(manager_conf, own_mohair, tmp_path):
    daemons = Daemons(tmp_path)
    (tmp_path / "logs").mkdir()
    settings = read_directory(manager_conf, "yarn-site.xml").expanded() | {
        **addresses("yarn.nodemanager.", "address", "localizer.address", "webapp.address"),
        "yarn.nodemanager.hostname": "127.0.0.1",
        "yarn.nodemanager.resource.memory-mb": "8192",
        "yarn.nodemanager.local-dirs": str(tmp_path / "local"),
        "yarn.nodemanager.log-dirs": str(tmp_path / "containers"),
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.nodemanager.disk-health-checker.enable": "false",
    }
    reference.start_yarn_daemon(daemons, "nm0", f"{reference.NM}.NodeManager", settings)
    try:
        with ClusterClient(manager_conf) as cluster:
            daemons.wait("the node", lambda: len(cluster.nodes()) == 1)
        exercise(manager_conf)
        conf = ("--conf", str(manager_conf))
        assert own_mohair("run", *conf, "-n", "2", "--", "sh", "-c", "echo ran | tee left").stdout == "ran\n" * 2
        own_mohair("fetch", *conf, "3", "--to", "here")
        assert tree(tmp_path / "here") == {"main-0/left": "ran\n", "main-1/left": "ran\n"}
    finally:
        daemons.stop_all()
