"""The same jobs on Hadoop and on Mohair, and each REST reply compared by its status, keys and types.

`DIFFERENCES` must be exactly what differs. docs/rest.md explains each.
"""

import re

import pytest

from mohair.testing import YarnCluster
from tests.interop import hadoop
from tests.interop.reference.daemons import HOST, Daemons, addresses, get_json, write_xml
from tests.interop.rest_tour import HISTORY, Tour
from tests.web.support import QUEUES

pytestmark = pytest.mark.interop

SCHEDULER = "org.apache.hadoop.yarn.server.resourcemanager.scheduler"
HISTORY_SERVER = "org.apache.hadoop.yarn.server.applicationhistoryservice.ApplicationHistoryServer"
NODE = {"yarn.nodemanager.resource.memory-mb": "8192", "yarn.nodemanager.resource.cpu-vcores": "8"}
BOTH = {"yarn.cluster.max-application-priority": "9", "yarn.node-labels.enabled": "true"}

# Patterns for a reply's name and for a path within it. The path of its status is empty.
LOAD_FIGURES = (".*", r".*/(rmSchedulerBusyPercent|containerAssignedPerSecond)")
DIFFERENCES = [
    LOAD_FIGURES,
    (".*scheduler.*", "/scheduler/schedulerInfo/health"),
    (".*container.*", ".*/(allocatedGCores|diagnosticsInfo)"),
    ("failed containers?.*", "|(/containers)?/container"),
    ("(running|accepted|failed) attempt", ""),
    ("(move to nowhere|set a malformed lifetime).*", ""),
    ("past attempt.*", ".*/host"),
    ("unknown route.*", ".+"),
]


def json_shape(value, path=""):
    """Each path with its type. A list stands for its items, and is marked at its own path."""
    if isinstance(value, list):
        return {(path, "list")}.union(*(json_shape(each, path) for each in value))
    if isinstance(value, dict):
        return {(path, "object")}.union(*(json_shape(each, f"{path}/{key}") for key, each in value.items()))
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def xml_shape(element, path=""):
    path = f"{path}/{element.tag}"
    return {(path, str(sorted(element.attrib.items())))}.union(*(xml_shape(child, path) for child in element))


def shape(reply):
    if reply.body.startswith(b"{"):
        refusal = reply.json.get("RemoteException")
        return json_shape(reply.json) | ({("/RemoteException", refusal["javaClassName"])} if refusal else set())
    if reply.body.startswith(b"<"):
        return xml_shape(reply.xml)
    # Plain text, less what depends on the cluster or is in our own words.
    varying = r"Container: .*|=+|LogLastModifiedTime:.*|container_\w+|(?<=failed:).*"
    return {("/", "" if reply.status == 404 else re.sub(varying, "", reply.text))}


def differences(theirs, ours):
    """The outermost paths at which two tours differ."""
    assert list(theirs) == list(ours)
    found = set()
    for name, reply in theirs.items():
        if reply.status != ours[name].status:
            paths = {""}
        else:
            paths = {path or "/" for path, _ in shape(reply) ^ shape(ours[name])}
        outermost = (path for path in paths if not any(path.startswith(f"{each}/") for each in paths if each))
        found |= {(name, path) for path in outermost}
    return found


def assert_differ_only_by(expected, found):
    def covers(difference, name, path):
        return re.fullmatch(difference[0], name) and re.fullmatch(difference[1], path)

    assert sorted(each for each in found if not any(covers(known, *each) for known in expected)) == []
    assert [known for known in expected if not any(covers(known, *each) for each in found)] == []


@pytest.mark.long
def test_every_route_under_the_capacity_scheduler(tmp_path):
    history = addresses("yarn.timeline-service.", "address", "webapp.address")
    settings = {
        **BOTH,
        **history,
        "yarn.scheduler.configuration.store.class": "memory",
        "yarn.node-labels.fs-store.root-dir": f"file://{tmp_path}/labels",
        "yarn.system-metrics-publisher.enabled": "true",
        "yarn.rm.system-metrics-publisher.emit-container-events": "true",
        "yarn.timeline-service.enabled": "true",
        "yarn.timeline-service.hostname": HOST,
        "yarn.timeline-service.store-class": "org.apache.hadoop.yarn.server.timeline.MemoryTimelineStore",
    }
    write_xml(queues := tmp_path / "capacity-scheduler.xml", QUEUES)
    with hadoop.real_hadoop(tmp_path, f"--file={queues}", *(f"--set={k}={v}" for k, v in settings.items())):
        daemons, address = Daemons(tmp_path), history["yarn.timeline-service.webapp.address"]
        daemons.start("history", daemons.java(HISTORY_SERVER))
        try:
            daemons.wait("the history server", lambda: get_json(address, f"{HISTORY}/apps"))
            theirs = Tour(tmp_path / "conf", address).everything()
        finally:
            daemons.stop("history")
    with YarnCluster(settings=NODE | QUEUES | BOTH) as cluster:
        assert_differ_only_by(DIFFERENCES, differences(theirs, Tour(cluster.conf_dir).everything()))


@pytest.mark.parametrize("scheduler", ["fair", "fifo"])
@pytest.mark.long
def test_the_other_schedulers(scheduler, tmp_path):
    with hadoop.real_hadoop(tmp_path, f"--scheduler={scheduler}"):
        theirs = Tour(tmp_path / "conf").scheduler()
    named = {"yarn.resourcemanager.scheduler.class": f"{SCHEDULER}.{scheduler}.{scheduler.title()}Scheduler"}
    with YarnCluster(settings=NODE | named) as cluster:
        assert_differ_only_by([LOAD_FIGURES], differences(theirs, Tour(cluster.conf_dir).scheduler()))
