import asyncio
import contextlib
import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mohair.client import ClusterClient, Launch, Resource
from mohair.model.resources import GPU
from mohair.net.http_server import HttpServer
from mohair.net.listening import listen
from mohair.testing import YarnCluster
from mohair.web import routes
from mohair.web.metrics import MAX_QUEUES
from tests.support import SMALL_NODE, Master, Mohair, until
from tests.web.support import APPS, XML, Web

CLUSTER = "/ws/v1/cluster"
WITH_A_GPU = Resource(2048, 1, ((GPU, 1),))


def samples(web):
    families = text_string_to_metric_families(web("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


@pytest.fixture
def busy(team_cluster):
    """One container with a GPU runs, and one more is wanted that cannot fit beside it."""
    with ClusterClient(team_cluster.conf_dir, user="ann") as cluster, contextlib.closing(Master(cluster)) as master:
        container = master.obtain(WITH_A_GPU)
        master.nodes.start(container, Launch("echo $NM_HTTP_PORT; exec sleep 600"))
        master.manager.ask(Resource(8192, 1))
        master.manager.allocate()
        yield container


def test_the_queue_tree_and_the_totals_show_use_and_asks(team, busy):
    root = team.json(f"{CLUSTER}/scheduler")["scheduler"]["schedulerInfo"]
    default, parent = root["queues"]["queue"]
    assert (default["usedCapacity"], default["absoluteUsedCapacity"], default["absoluteCapacity"]) == (100, 50, 50)
    assert (default["numContainers"], default["pendingContainers"], default["numApplications"]) == (1, 1, 1)
    assert [user["username"] for user in default["users"]["user"]] == ["ann"]
    assert [each["partitionName"] for each in default["capacities"]["queueCapacitiesByPartition"]] == ["", "fast"]
    assert (parent["queues"]["queue"][0]["queuePath"], "type" in parent) == ("root.team.other", False)
    info = team(f"{CLUSTER}/scheduler", Accept=XML).xml.find("schedulerInfo")
    assert info.get("{http://www.w3.org/2001/XMLSchema-instance}type") == "capacityScheduler"
    totals = team.json(f"{CLUSTER}/metrics")["clusterMetrics"]
    assert (totals["allocatedMB"], totals["pendingMB"], totals["totalMB"], totals["activeNodes"]) == (
        2048,
        8192,
        8192,
        2,
    )
    assert totals["totalClusterResourcesAcrossPartition"]["memory"] == 16384


def test_each_node_answers_for_itself(team, busy):
    nodes = team.json(f"{CLUSTER}/nodes")["nodes"]["node"]
    for node in nodes:
        own = f"http://{node['nodeHTTPAddress']}/ws/v1/node"
        assert team.json(f"{own}/info")["nodeInfo"]["id"] == node["id"]
        listed = [each["id"] for each in team.json(f"{own}/containers")["containers"].get("container", [])]
        assert (str(busy.id) in listed) == (node["id"] == str(busy.node)) == bool(node["numContainers"])
    assert team.json(f"{CLUSTER}/nodes?after={nodes[0]['id']}")["nodes"]["node"][0]["id"] == nodes[1]["id"]
    assert len(team.json(f"{CLUSTER}/nodes?limit=1&states=running")["nodes"]["node"]) == 1
    port = busy.http_address.rpartition(":")[2]
    until(lambda: team(f"/ws/v1/node/containers/{busy.id}/logs/prelaunch.out?format=raw").text == f"{port}\n")
    attempt = f"{CLUSTER}/apps/{busy.id.application}/appattempts/{busy.id.attempt}"
    assert team.json(f"{attempt}/containers/{busy.id}")["container"]["allocatedGCores"] == 1
    assert re.findall(r'"Applications" class="right">(\d)', team("/cluster/scheduler").text) == list("11000000")
    assert re.search(f'<b>GPU [01]</b><a href="/cluster/container/{busy.id}">', team("/cluster/nodes").text)


def test_the_label_routes_agree_on_a_labelled_node(team):
    (node,) = (each["id"] for each in team.json(f"{CLUSTER}/nodes")["nodes"]["node"] if "nodeLabels" in each)
    label = {"name": "fast", "exclusivity": True}
    assert team.json(f"{CLUSTER}/nodes/{node}/get-labels") == {"nodeLabelInfo": [label]}
    assert team.json(f"{CLUSTER}/get-node-to-labels") == {
        "nodeToLabels": {"entry": [{"key": node, "value": {"nodeLabelInfo": [label]}}]}
    }
    (mapping,) = team.json(f"{CLUSTER}/label-mappings?labels=fast")["labelsToNodes"]["entry"]
    assert (mapping["key"], mapping["value"]["nodes"]) == (label, [node])
    assert team.json(f"{CLUSTER}/label-mappings?labels=slow") == {}
    (listed,) = team.json(f"{CLUSTER}/get-node-labels")["nodeLabelInfo"]
    assert listed["partitionInfo"]["resourceAvailable"]["memory"] == 8192


def test_a_change_to_the_queues_is_validated_and_not_made(team, web, busy):
    def queue(name, capacity):
        return {"queue-name": name, "params": {"entry": [{"key": "capacity", "value": capacity}]}}

    def validate(change):
        return team(f"{CLUSTER}/scheduler-conf/validate", "POST", change)

    before = team.json(f"{CLUSTER}/scheduler-conf")
    reply = validate({"remove-queue": ["root.team"], "add-queue": [queue("root.new", 50)]})
    after = {row["name"].removeprefix("yarn.scheduler.capacity."): row["value"] for row in reply.json["property"]}
    assert (after["root.queues"], after["root.new.capacity"], "root.team.queues" in after) == (
        "default,new",
        "50",
        False,
    )
    assert "root" in validate({"update-queue": queue("root.team", "60")}).text.partition("validation failed:")[2]
    in_use = validate({"remove-queue": "root.default", "update-queue": queue("root.team", "100")})
    assert (in_use.status, "root.default" in in_use.text) == (400, True)
    assert team.json(f"{CLUSTER}/scheduler-conf") == before
    assert web(f"{CLUSTER}/scheduler-conf").status == 400


def test_metrics_follow_a_job(team, busy):
    now = samples(team)
    assert now["mohair_queue_memory_bytes", "used", "root"] == 2 << 30
    assert now["mohair_queue_gpus", "used", "root.default"] == now["mohair_queue_containers", "root", "pending"] == 1
    assert (now["mohair_nodes", "RUNNING"], now[("mohair_capacity_gpus",)]) == (2, 4)
    assert min(now[name] for name in [("mohair_wait_seconds_count",), ("mohair_scheduling_seconds_sum",)]) > 0
    assert now["mohair_rpc_seconds_count", "startContainers"] >= 1
    team.kill(busy.id.application)
    team.wait(team.submit("true", queue="nowhere"), "FAILED")
    later = samples(team)
    changed = {
        key: later[key] - now[key]
        for key in now
        if re.fullmatch("mohair_(applications|containers)_.*_total", key[0]) and later[key] != now[key]
    }
    assert changed == {
        ("mohair_applications_submitted_total",): 1,
        ("mohair_applications_ended_total", "KILLED"): 1,
        ("mohair_applications_ended_total", "FAILED"): 1,
        ("mohair_containers_ended_total", "stopped"): 1,
    }
    assert team.json("/health") == {"healthy": True, "problems": []}


def test_a_master_does_not_end_a_wait(team, team_cluster, tmp_path):
    waits, longest = ("mohair_wait_seconds_count",), ("mohair_longest_wait_seconds",)
    command = Mohair(tmp_path, MOHAIR_HOME=str(team_cluster.conf_dir.parent))
    with team_cluster.client() as cluster, contextlib.closing(Master(cluster)) as rival:
        rival.obtain(WITH_A_GPU)
        before = samples(team)
        silent = team.submit("exec sleep 600")
        until(lambda: "Why it is still starting" in team(f"/cluster/app/{silent}").text)
        assert samples(team)[longest] == 0  # It has asked for nothing.
        team.kill(silent)
        job = command("run", "--detach", "--gpus=2", "--", "true").stdout.strip()
        until(lambda: team.json(f"{APPS}/{job}")["app"]["diagnostics"].startswith("Waiting for 1 container"))
        waiting = samples(team)
        assert (waiting[waits], waiting[longest] > 0) == (before[waits], True)
    team.wait(job, "FINISHED")
    until(lambda: not team.json(f"{CLUSTER}/metrics")["clusterMetrics"]["containersAllocated"])  # For the next test.
    after = samples(team)
    assert (after[waits], after[longest]) == (before[waits] + 1, 0)


def test_many_queues_make_no_more_series():
    with YarnCluster(settings=SMALL_NODE | {"yarn.resourcemanager.scheduler.class": "FairScheduler"}) as cluster:
        web = Web.of(cluster.conf_dir)
        for number in range(MAX_QUEUES + 9):
            web.submit("", queue=f"q{number}", **{"unmanaged-AM": True})
        found = samples(web)
        assert len({key[1] for key in found if key[0] == "mohair_queue_applications"}) == MAX_QUEUES
        assert (found[("mohair_queues_not_shown",)], found["mohair_queue_applications", "root"]) == (
            10,
            MAX_QUEUES + 9,
        )
        root = web.json(f"{CLUSTER}/scheduler")["scheduler"]["schedulerInfo"]["rootQueue"]
        assert {each["steadyFairResources"]["memory"] for each in root["childQueues"]["queue"]} == {76}
        assert "<th>Fair share</th>" in web("/cluster/scheduler").text


def test_the_json_log_has_fields_for_a_change_of_state(team, team_cluster):
    app = team.submit("", **{"unmanaged-AM": True})
    team.kill(app)
    entries = map(json.loads, (team_cluster.conf_dir.parent / "cluster.log").read_text().splitlines())
    ours = [(each["level"], each["state"], each["user"]) for each in entries if each.get("application") == app]
    assert ours == [("INFO", "ACCEPTED", "ann"), ("INFO", "KILLED", "ann")]


def test_a_standby_refuses_in_the_form_that_each_routes_callers_read():
    async def replies(*paths):
        server = HttpServer(lambda: routes.application(lambda: None))
        with listen([0]) as listener:
            web = Web(f"127.0.0.1:{listener.getsockname()[1]}")
            await server.start(listener)
            try:
                return [await asyncio.to_thread(web, path) for path in paths]
            finally:
                await server.close()

    health, metrics, info = asyncio.run(replies("/health", "/metrics", f"{CLUSTER}/info"))
    why = "This manager is a standby, or is starting or stopping."
    assert (health.status, health.json) == (503, {"healthy": False, "problems": [why]})
    assert (metrics.status, metrics.text) == (503, why)
    assert (info.status, info.json["RemoteException"]["message"]) == (503, why)
