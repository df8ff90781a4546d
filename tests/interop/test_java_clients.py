"""Hadoop's own client and command line, on Mohair."""

import contextlib
import re

import pytest

from mohair.client import Launch
from mohair.config.properties import as_xml
from tests.interop.hadoop import PROBE_SETTINGS, java
from tests.support import Master, until

pytestmark = [pytest.mark.interop, pytest.mark.yarn_cluster(settings=PROBE_SETTINGS)]


def test_hadoops_commands(yarn_cluster):
    def yarn(tool, *words):
        return re.sub(
            r"[ \t]+", " ", java(yarn_cluster.conf_dir, f"org.apache.hadoop.yarn.client.cli.{tool}CLI", *words)
        )

    with yarn_cluster.client() as cluster, contextlib.closing(Master(cluster)) as master:
        app, attempt, container = master.application, master.manager.attempt, master.obtain()
        master.nodes.start(container, Launch("sleep 300"))
        assert f"{app} test YARN {cluster.application(app).user} root.default RUNNING" in yarn(
            "Application", "application", "-list"
        )
        assert "Unmanaged Application : true" in yarn("Application", "application", "-status", app)
        assert f"{attempt} RUNNING" in yarn("Application", "applicationattempt", "-list", app)
        assert "State : RUNNING" in yarn("Application", "applicationattempt", "-status", attempt)
        assert str(container.id) in yarn("Application", "container", "-list", attempt)
        assert f"Host : {container.node}" in yarn("Application", "container", "-status", container.id)
        assert f"{container.node} RUNNING" in yarn("Node", "-list", "-all", "-showDetails")
        assert "Memory-Used : 1024MB" in yarn("Node", "-status", container.node)
        assert "Current Capacity : 12.50%" in yarn("Queue", "-status", "default")
        assert "root.default" in yarn("Queue", "-list", "all")
        yarn("Application", "application", "-kill", app)
        assert f"{app} test" in yarn("Application", "application", "-list", "-appStates", "KILLED")


@pytest.mark.yarn_cluster(
    settings={
        "yarn.cluster.max-application-priority": 5,
        "yarn.scheduler.capacity.root.queues": "default,other",
        **{f"yarn.scheduler.capacity.root.{name}.capacity": 50 for name in ("default", "other")},
    }
)
def test_hadoops_commands_change_an_application(yarn_cluster):
    def yarn(*words):
        return java(yarn_cluster.conf_dir, "org.apache.hadoop.yarn.client.cli.ApplicationCLI", "application", *words)

    with yarn_cluster.client() as cluster, contextlib.closing(Master(cluster)) as master:
        app = master.application
        yarn("-movetoqueue", app, "-queue", "other")
        assert "to cluster max priority" in yarn("-appId", app, "-updatePriority", 9)
        expiry = re.search(r"New expiry time is (\S+)", yarn("-appId", app, "-updateLifetime", 3600))[1]
        status = yarn("-status", app)
        assert all(part in status for part in ("Queue : root.other", "Priority : 5", f"ExpiryTime : {expiry}"))


def test_rmadmin_refreshes_the_queues_from_their_files(own_mohair, tmp_path):
    def write(**capacities):
        keys = {f"yarn.scheduler.capacity.root.{name}.capacity": str(part) for name, part in capacities.items()}
        (tmp_path / "capacity-scheduler.xml").write_text(
            as_xml(keys | {"yarn.scheduler.capacity.root.queues": ",".join(capacities)})
        )

    def yarn(tool, *words):
        return java(tmp_path / "home" / "conf", f"org.apache.hadoop.yarn.client.cli.{tool}CLI", *words)

    write(a=100)
    own_mohair("up", "--detach", "--conf", tmp_path)
    write(a=25, b=75)
    yarn("RMAdmin", "-refreshQueues")
    write(a=25, b=5)
    with pytest.raises(RuntimeError, match=r"capacity-scheduler\.xml, line"):
        yarn("RMAdmin", "-refreshQueues")
    assert "Capacity : 75.00%" in yarn("Queue", "-status", "b")


def test_rmadmin_labels_and_drains_nodes(own_mohair, tmp_path):
    def rmadmin(*words):
        return java(tmp_path / "home" / "conf", "org.apache.hadoop.yarn.client.cli.RMAdminCLI", *words)

    def nodes():
        return {node["id"]: (node["state"], node["label"]) for node in own_mohair.json("nodes")}

    (excluded := tmp_path / "excluded").touch()
    settings = ("yarn.node-labels.enabled=true", f"yarn.resourcemanager.nodes.exclude-path={excluded}")
    own_mohair("up", "--detach", "--nodes", "2", *(f"--set={each}" for each in settings))
    first, second = nodes()
    rmadmin("-addToClusterNodeLabels", "red")
    rmadmin("-replaceLabelsOnNode", f"{first}=red")
    excluded.write_text(second)
    assert "Graceful decommissioning completed" in rmadmin("-refreshNodes", "-g", "60", "-client")
    assert nodes() == {first: ("RUNNING", "red"), second: ("DECOMMISSIONED", "")}
    excluded.write_text("")
    rmadmin("-refreshNodes")
    until(lambda: nodes()[second] == ("RUNNING", ""))
