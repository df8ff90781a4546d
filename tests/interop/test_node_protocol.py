"""Each end of the node protocol against Hadoop's other end."""

import asyncio
import contextlib

import pytest

from mohair.client import ClusterClient, Launch, Resource, Submission
from mohair.config.discovery import TRACKER_ADDRESS
from mohair.config.properties import read_directory
from mohair.model.ids import Address
from mohair.model.settings import NodeSettings
from mohair.net.listening import listen
from mohair.node.agent import Agent
from mohair.node.cache import FileCache
from mohair.node.link import ManagerLink
from mohair.node.logs import LogFiles
from mohair.node.service import NodeService
from mohair.node.workspace import Workspace
from tests.interop.hadoop import real_hadoop
from tests.interop.reference import cluster as reference
from tests.interop.reference.daemons import Daemons, addresses, listening
from tests.support import Master, until

pytestmark = pytest.mark.interop


def exercise(conf):
    """Needs a cluster in which only the node under test has 1 GiB."""
    with ClusterClient(conf) as cluster, contextlib.closing(Master(cluster)) as master:
        assert master.run("exit 3").exit_status == 3
        released = master.obtain()
        master.nodes.start(released, Launch("sleep 300"))
        master.manager.release(released.id)
        assert master.outcome(released).exit_status == -100
        until(lambda: not cluster.nodes()[0].container_count)
        report = cluster.wait(cluster.submit(Submission(master=Launch("exit 7"), max_attempts=1)), 60)
        assert "exitCode: 7" in report.diagnostics


def test_our_node_serves_hadoops_manager(tmp_path):
    async def with_node(conf):
        listener = listen([0])
        node, settings = Address(*listener.getsockname()), NodeSettings(capacity=Resource(8192, 8))
        workspace = Workspace(tmp_path / "node", node, settings, conf, FileCache(tmp_path, 1), LogFiles(tmp_path))
        agent = Agent(node, settings, workspace)
        server = NodeService(agent).server
        tracker = read_directory(conf, "yarn-site.xml").address(TRACKER_ADDRESS, 0)
        await asyncio.to_thread(until, lambda: listening(str(tracker)))
        link = ManagerLink(agent, tracker)
        await server.start(listener)
        await link.start()
        try:
            await asyncio.to_thread(exercise, conf)
        finally:
            await agent.close()
            await link.close()
            await server.close()

    with real_hadoop(tmp_path / "hadoop", "--nodes", "0"):
        asyncio.run(with_node(tmp_path / "hadoop" / "conf"))


@pytest.mark.yarn_cluster(settings={"yarn.nodemanager.resource.memory-mb": 1})
def test_hadoops_node_serves_our_manager(yarn_cluster, tmp_path):
    daemons = Daemons(tmp_path)
    (tmp_path / "logs").mkdir()
    settings = read_directory(yarn_cluster.conf_dir, "yarn-site.xml").expanded() | {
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
        with yarn_cluster.client() as cluster:
            daemons.wait("the node", lambda: len(cluster.nodes()) == 2)
        exercise(yarn_cluster.conf_dir)
    finally:
        daemons.stop_all()
