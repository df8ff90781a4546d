"""The cluster that the Conduct probe expects, and the answers that it should give.

`python -m tests.interop.conduct` asks real Hadoop, and records its answers.
"""

import tempfile
from pathlib import Path

from mohair.config.properties import as_xml
from tests.interop.hadoop import JAVA_SOURCES, compile_probes, java, real_hadoop

RECORDED = JAVA_SOURCES / "conduct.txt"
DIFFERENCES = JAVA_SOURCES / "conduct-differences.txt"
NODES = 2

_QUEUES = {
    "maximum-am-resource-percent": "1",
    "root.queues": "default,other,brief,closed,private",
    "root.acl_submit_applications": " ",
    "root.acl_administer_queue": " ",
    "root.accessible-node-labels.red.capacity": "100",
    "root.default.accessible-node-labels": "red",
    "root.default.accessible-node-labels.red.capacity": "100",
    "root.default.capacity": "60",
    "root.default.user-limit-factor": "10",
    **{f"root.{name}.capacity": "10" for name in ("other", "brief", "closed", "private")},
    **{f"root.{name}.acl_submit_applications": "*" for name in ("default", "other", "brief", "closed")},
    "root.other.accessible-node-labels": " ",
    "root.other.maximum-allocation-mb": "2048",
    "root.other.default-application-priority": "2",
    "root.brief.default-application-lifetime": "600",
    "root.brief.maximum-application-lifetime": "3600",
    "root.closed.state": "STOPPED",
    "root.private.acl_submit_applications": "bob",
    "root.private.acl_administer_queue": "carol",
}
QUEUES = {f"yarn.scheduler.capacity.{key}": value for key, value in _QUEUES.items()}


def site_settings(scratch):
    (scratch / "excluded").write_text("")
    return {
        "hadoop.user.group.static.mapping.overrides": "alice=;bob=;carol=;keeper=staff",
        "yarn.acl.enable": "true",
        "yarn.admin.acl": "keeper",
        "yarn.cluster.max-application-priority": "5",
        "yarn.node-labels.enabled": "true",
        "yarn.nodemanager.resource.memory-mb": "8192",
        "yarn.nodemanager.resource.cpu-vcores": "8",
        "yarn.nodemanager.sleep-delay-before-sigkill.ms": "250",
        "yarn.resourcemanager.am.max-attempts": "3",
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": "50",
        "yarn.resourcemanager.nodes.exclude-path": str(scratch / "excluded"),
        "yarn.resourcemanager.scheduler.monitor.enable": "true",
        "yarn.resourcemanager.monitor.capacity.preemption.monitoring_interval": "100",
        "yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill": "5000",
        "yarn.resourcemanager.monitor.capacity.preemption.natural_termination_factor": "1",
        "yarn.resourcemanager.placement-constraints.handler": "scheduler",
    }


def hadoop_options(scratch):
    (queues := scratch / "capacity-scheduler.xml").write_text(as_xml(QUEUES))
    own = {"yarn.node-labels.fs-store.root-dir": f"file://{scratch}/labels"}  # Or all clusters share one.
    settings = (f"--set={key}={value}" for key, value in (site_settings(scratch) | own).items())
    return [f"--nodes={NODES}", f"--file={queues}", *settings]


def ask_hadoop(scratch, classes):
    with real_hadoop(scratch / "hadoop", *hadoop_options(scratch)):
        return java(scratch / "hadoop" / "conf", "Conduct", classes=classes)


def answers(text):
    pairs = [line.split(": ", 1) for line in text.splitlines() if line and not line.startswith("#")]
    assert len(dict(pairs)) == len(pairs), "a question is asked twice"
    return dict(pairs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        RECORDED.write_text(ask_hadoop(Path(directory), compile_probes(Path(directory))))
