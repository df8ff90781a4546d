"""Measured figures in REST and for Prometheus."""

from mohair.client import Launch
from mohair.model.ids import NodeId
from mohair.model.records import NodeReport, NodeState
from mohair.model.resources import NOTHING, Resource
from mohair.model.utilization import Utilization
from mohair.web.rest import cluster
from tests.support import until
from tests.web.test_cluster import CLUSTER, samples


def test_a_containers_memory_reaches_its_node_the_cluster_and_its_queue(web, master):
    master.nodes.start(
        master.obtain(), Launch("exec python3 -c 'import time; x = chr(1) * 60 * 2**20; time.sleep(600)'")
    )

    def measured_node():
        (node,) = web.json(f"{CLUSTER}/nodes")["nodes"]["node"]
        use = node["resourceUtilization"]
        return None not in use.values() and use["aggregatedContainersPhysicalMemoryMB"] >= 60 and node

    use = (node := until(measured_node))["resourceUtilization"]
    assert 60 <= use["aggregatedContainersPhysicalMemoryMB"] < min(use["nodePhysicalMemoryMB"], 200)
    assert abs(node["memUtilization"] - use["nodePhysicalMemoryMB"] / 81.92) < 0.001
    assert 60 <= web.json(f"{CLUSTER}/metrics")["clusterMetrics"]["utilizedMB"] < 200
    now = samples(web)
    assert now["mohair_utilization_memory_bytes", "machines"] > now["mohair_utilization_memory_bytes", "containers"]
    assert 60 << 20 <= now["mohair_queue_utilization_memory_bytes", "root"] < 200 << 20
    assert (now[("mohair_nodes_measured",)], ("mohair_utilization_gpus", "containers") in now) == (1, False)


def test_what_a_node_has_not_said_is_null():
    fields = {"id": NodeId("a", 1), "state": NodeState.RUNNING, "rack": "", "container_count": 1, "http_address": ""}
    silent = cluster._utilization(NodeReport(capacity=Resource(1000, 4), used=NOTHING, **fields))
    assert {*silent.pop("resourceUtilization").values(), *silent.values(), *cluster._utilized([]).values()} == {None}
    partly = cluster._utilized([cluster.NodeUtilization(Resource(1000, 4), Utilization(250), None)])
    assert list(partly.values()) == [250, None, 25, None]
