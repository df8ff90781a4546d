"""The yarn-api-client package, unmodified. It finds the cluster through HADOOP_CONF_DIR as it is imported."""

import importlib.util
import os
import subprocess
import sys

import pytest

from mohair.testing import YarnCluster
from tests.interop.hadoop import ROOT
from tests.support import SMALL_NODE
from tests.web.support import QUEUES

pytestmark = pytest.mark.interop

PROGRAM = """
from yarn_api_client import NodeManager, ResourceManager
from yarn_api_client.errors import APIError
from tests.support import until

rm = ResourceManager()
assert rm.cluster_information().data["clusterInfo"]["haState"] == "ACTIVE"
assert rm.cluster_applications().data == {"apps": {}}
app = rm.cluster_new_application().data["application-id"]
rm.cluster_submit_application({
    "application-id": app,
    "application-type": "Shell",
    "am-container-spec": {"commands": {"command": "exec sleep 600"}},
    "resource": {"memory": 1024, "vCores": 1},
})
until(lambda: rm.cluster_application(app).data["app"]["launchTime"])
found = rm.cluster_applications(states=["ACCEPTED"], application_types=["shell"]).data["apps"]["app"]
assert [each["id"] for each in found] == [app]
assert rm.cluster_application_statistics(states=["ACCEPTED"]).data["appStatInfo"]["statItem"][0]["count"] == 1
assert rm.cluster_metrics().data["clusterMetrics"]["allocatedMB"] == 1024

attempt = rm.cluster_application_attempts(app).data["appAttempts"]["appAttempt"][0]["appAttemptId"]
assert rm.cluster_application_attempt_info(app, attempt).data["appAttempt"]["appAttemptState"] == "LAUNCHED"
container = rm.cluster_application_attempt_containers(app, attempt).data["container"][0]["containerId"]
assert rm.cluster_application_attempt_container_info(app, attempt, container).data["container"]["allocatedMB"] == 1024

assert rm.cluster_change_application_queue(app, "other").data == rm.cluster_get_application_queue(app).data
rm.cluster_change_application_priority(app, 2)
assert rm.cluster_get_application_priority(app).data == {"priority": 2}
rm.cluster_update_application_timeout(app, "LIFETIME", "2999-01-01T00:00:00.000+0000")
assert rm.cluster_application_timeout(app, "LIFETIME").data["timeout"]["expiryTime"].startswith("2999")
assert len(rm.cluster_application_timeouts(app).data["timeouts"]["timeout"]) == 1
partition = rm.cluster_queue_partition(rm.cluster_scheduler_queue("other"), "")
assert partition["usedCapacity"] == 25 and rm.cluster_scheduler_queue_availability(partition, 50)
assert rm.cluster_scheduler_conf_mutation().data["property"]

(node,) = rm.cluster_nodes(states=["RUNNING"]).data["nodes"]["node"]
nm = NodeManager(rm.cluster_node(node["id"]).data["node"]["nodeHTTPAddress"])
assert nm.node_information().data["nodeInfo"]["id"] == node["id"]
assert nm.node_applications(state="RUNNING").data["apps"]["app"] == [nm.node_application(app).data["app"]]
(listed,) = nm.node_containers().data["containers"]["container"]
assert listed["id"] == nm.node_container(container).data["container"]["id"]

rm.cluster_application_kill(app)
print(rm.cluster_application_state(app).data["state"])
try:
    rm.cluster_application("application_1_0001")
except APIError as error:
    print("NotFoundException" in str(error))
"""


def test_it_submits_watches_changes_and_kills():
    if not importlib.util.find_spec("yarn_api_client"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs yarn-api-client: uv run --group interop pytest")
    with YarnCluster(settings=SMALL_NODE | QUEUES | {"yarn.cluster.max-application-priority": 9}) as cluster:
        env = os.environ | cluster.env | {"no_proxy": "*"}
        said = subprocess.check_output([sys.executable, "-c", PROGRAM], env=env, cwd=ROOT, text=True)
    assert said.split() == ["KILLED", "True"]
