"""The main scenarios on real clusters of two nodes: Mohair, and Hadoop with each of its two schedulers."""

import contextlib
import re
import subprocess
import sys

import psutil
import pytest

from mohair.broker import Ask, Broker
from mohair.client import ApplicationState, ClusterClient, FinalStatus, Launch
from mohair.config.properties import as_xml
from mohair.testing import YarnCluster
from tests.broker.world import gib, refused
from tests.interop import hadoop
from tests.support import until

NODES = {"yarn.nodemanager.resource.memory-mb": 4096, "yarn.nodemanager.resource.cpu-vcores": 4}
HADOOP = NODES | {
    "yarn.scheduler.include-port-in-node-name": "true",
    "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
    "yarn.nodemanager.container-monitor.interval-ms": 500,
}
FAIR = {
    "yarn.scheduler.minimum-allocation-mb": 0,
    "yarn.scheduler.minimum-allocation-vcores": 0,
    "yarn.scheduler.increment-allocation-mb": 64,
    # A master's token is replaced every 31 s, and the old one is refused 15 s later.
    "yarn.am.liveness-monitor.expiry-interval-ms": 10_000,
    "yarn.resourcemanager.am-rm-tokens.master-key-rolling-interval-secs": 31,
}
ALLOCATIONS = """<allocations>
  <queue name="default"/><queue name="etl"/>
  <queuePlacementPolicy><rule name="specified" create="false"/><rule name="default"/></queuePlacementPolicy>
</allocations>"""
CAPACITY = {
    "yarn.scheduler.capacity.maximum-am-resource-percent": "1",
    "yarn.scheduler.capacity.root.queues": "default,etl",
    **{f"yarn.scheduler.capacity.root.{queue}.capacity": "50" for queue in ("default", "etl")},
    **{f"yarn.scheduler.capacity.root.{queue}.user-limit-factor": "2" for queue in ("default", "etl")},
}
ON_FAIR = pytest.param("fair", marks=pytest.mark.interop)
ON_CAPACITY = pytest.param("capacity", marks=[pytest.mark.interop, pytest.mark.long])


@pytest.fixture(scope="module", params=[ON_FAIR, ON_CAPACITY, "mohair"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def conf(kind, tmp_path_factory):
    if kind == "mohair":
        with YarnCluster(nodes=2, settings=NODES | CAPACITY) as cluster:
            yield cluster.conf_dir
        return
    home = tmp_path_factory.mktemp(kind)
    (file := home / f"{kind}-scheduler.xml").write_text(ALLOCATIONS if kind == "fair" else as_xml(CAPACITY))
    options = (f"--set={key}={value}" for key, value in (HADOOP | (FAIR if kind == "fair" else {})).items())
    with hadoop.real_hadoop(home, f"--scheduler={kind}", "--nodes=2", f"--file={file}", *options):
        yield home / "conf"


@pytest.fixture
def cluster(conf):
    with ClusterClient(conf) as cluster:
        yield cluster
        until(lambda: not in_use(cluster) and not unfinished(cluster))


@pytest.fixture
def start(conf, cluster):
    """Starts a broker with some settings, and gives it with a client and the two nodes."""
    with contextlib.ExitStack() as stack:

        def start(settings=None):
            broker = stack.enter_context(Broker(conf, settings=settings))
            return broker, broker.client(), *broker.nodes()

        yield start


def in_use(cluster):
    return sum(node.container_count for node in cluster.nodes())


def unfinished(cluster):
    return [report for report in cluster.applications() if not report.state.ended]


def placeholder(container):
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            if process.info["name"] == "sleep" and process.cwd().endswith(container):
                return process
    return None


def test_a_gang_is_granted_expanded_cached_and_returned(start, cluster):
    broker, me, left, right = start({"cache.eviction.timeout.policy.idle.timeout.ms": 3_600_000})
    asks = [Ask(left, "2 GiB", 1), Ask(right, vcores=1)]
    held = me.reserve(asks, gang=True).wait(60)
    assert [(event.status, event.parts) for event in me.events(0)] == [("PENDING", ()), ("ALLOCATED", ("0", "1"))]
    assert [(part.node, part.vcores > 0) for part in held.parts] == [(left, True), (right, True)]
    assert held.parts[0].memory_mib >= 2048
    more = held.expand(gib(right)).wait(60)
    containers = [name for part in (*held.parts, *more.parts) for name in part.containers]
    until(lambda: all(map(placeholder, containers)))
    held.release()
    again = me.reserve(asks, gang=True)
    assert (more.status, again.status) == ("RELEASED", "ALLOCATED")
    assert {name for part in again.parts for name in part.containers} < set(containers)
    again.release()
    assert broker.empty_cache() == len(containers)
    until(lambda: not in_use(cluster) and not any(map(placeholder, containers)))
    [application] = unfinished(cluster)
    broker.close()
    assert cluster.wait(application.id, 60).final_status is FinalStatus.SUCCEEDED


def test_impossible_asks_and_unknown_queues_are_refused(start, kind):
    _, me, left, _ = start()
    with refused(175):
        me.reserve([gib("elsewhere")])
    with refused(173):
        me.reserve([Ask(left, vcores=3), Ask(left, vcores=2)])
    if kind != "fair":  # Whose last rule takes anyone.
        with refused(401):
            me.reserve([gib(left)], queue="unheard-of")


def test_a_full_node_holds_up_only_those_who_must_have_it(start):
    _, me, left, right = start()
    filler = me.reserve([gib(left, 4)]).wait(60)
    strict = me.reserve([gib(left, 2)])
    for locality in ("PREFERRED", "DONT_CARE", "MUST"):
        with me.reserve([Ask(right if locality == "MUST" else left, "2 GiB", 2, locality)]) as held:
            assert held.wait(60).parts[0].node == right
    assert strict.status == "PENDING"
    filler.release()
    assert strict.status == "ALLOCATED"
    assert set(strict.parts[0].containers) < set(filler.parts[0].containers)


def test_gangs_that_want_the_same_room_both_get_it(start, kind):
    """On Hadoop each is handed one node by its own queue, and then waits for the other."""
    delays = {f"gang.anti.deadlock.{key}.ms": 3000 for key in ("no.allocation.limit", "backoff.max.delay")}
    _, me, left, right = start(delays | {"gang.anti.deadlock.backoff.min.delay.ms": 2000})
    fillers = [me.reserve([gib(node, 4)], queue=queue).wait(60) for node, queue in ((left, "default"), (right, "etl"))]
    gangs = [me.reserve([gib(left, 3), gib(right, 3)], queue=queue, gang=True) for queue in ("default", "etl")]
    for filler in fillers:
        filler.release()
    for _ in gangs:
        until(lambda: next((gang for gang in gangs if gang.status == "ALLOCATED"), None)).release()
    assert any(gang.report.was_backed_off for gang in gangs) == (kind != "mohair")


def test_a_killed_master_loses_its_queue_alone(start, cluster):
    _, me, left, right = start()
    killed, spared = me.reserve([gib(left)]).wait(60), me.reserve([gib(right)], queue="etl").wait(60)
    cluster.kill(unfinished(cluster)[0].id)
    until(lambda: killed.status == "LOST")
    assert "ApplicationMasterService" not in killed.report.reason
    assert (me.reserve([gib(left)]).wait(60).status, spared.status) == ("ALLOCATED", "ALLOCATED")


def test_a_placeholder_that_dies_loses_its_part(start, cluster):
    _, me, left, _ = start()
    held = me.reserve([gib(left, 2)]).wait(60)
    until(lambda: placeholder(held.parts[0].containers[0])).kill()
    until(lambda: held.status == "LOST" and not in_use(cluster))


def test_a_placeholder_that_cannot_start_loses_its_part(start, cluster, monkeypatch):
    monkeypatch.setattr("mohair.broker.yarn_master._PLACEHOLDER", Launch("true", service_data={"unheard-of": b""}))
    _, me, left, _ = start()
    held = me.reserve([gib(left)])
    until(lambda: held.status == "LOST" and not in_use(cluster))
    assert "did not start" in held.report.reason


def test_an_idle_master_leaves(start, cluster):
    _, me, left, _ = start({"queue.expire.ms": 1, "cache.eviction.run.interval.timeout.ms": 100, "core.queues": "etl"})
    me.reserve([gib(left)]).wait(60).release()
    until(lambda: [report.queue.removeprefix("root.") for report in unfinished(cluster)] == ["etl"])


def test_the_next_broker_clears_what_a_killed_one_left_and_spares_running_ones(start, conf, cluster):
    _, me, left, _ = start()
    alive = me.reserve([gib(left)], queue="etl").wait(60)
    script = (
        "import os, sys; from mohair.broker import Ask, Broker; broker = Broker(sys.argv[1]);"
        "broker.client().reserve([Ask(sys.argv[2], 1024)]).wait(60); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, conf, left], check=True)
    start()
    until(lambda: cluster.applications()[-1].state is ApplicationState.KILLED and in_use(cluster) == 1)
    assert (len(unfinished(cluster)), alive.status) == (1, "ALLOCATED")


def test_a_named_broker_replaces_only_one_of_the_same_name(start, cluster):
    held = {}
    for name in ("Ours", "theirs"):
        _, me, left, _ = start({"cluster.id": name})
        held[name] = me.reserve([gib(left)]).wait(60)
    start({"cluster.id": "Ours"})
    until(lambda: held["Ours"].status == "LOST")
    assert [report.name.split()[0] for report in unfinished(cluster)] == ["theirs"]


@pytest.mark.parametrize("kind", [ON_FAIR], indirect=True)
@pytest.mark.long
def test_a_reservation_outlives_its_masters_token(start, conf):
    """Meanwhile the node's memory check has many looks at a container that has no memory to speak of."""
    _, me, left, _ = start()
    held = me.reserve([Ask(left, vcores=1)]).wait(60)
    log = conf.parent / "logs" / "rm.log"
    seen = len(log.read_text())
    until(
        lambda: re.search(
            "(?s)Rolling master-key for amrm-tokens.*AMRMTokenSecretManager: Activating", log.read_text()[seen:]
        ),
        120,
    )
    assert (me.reserve([gib(left)]).wait(60).status, held.status) == ("ALLOCATED", "ALLOCATED")


def test_a_preempted_container_is_reported_as_such():
    monitor = "yarn.resourcemanager.monitor.capacity.preemption"
    settings = (
        {"yarn.resourcemanager.scheduler.monitor.enable": True}
        | {f"{monitor}.{key}": 1 for key in ("total_preemption_per_round", "natural_termination_factor")}
        | {f"{monitor}.{key}": 50 for key in ("monitoring_interval", "max_wait_before_kill")}
    )
    with YarnCluster(settings=NODES | CAPACITY | settings) as cluster, Broker(cluster.conf_dir) as broker:
        me, [node] = broker.client(), broker.nodes()
        greedy = me.reserve([gib(node, 4)]).wait(60)
        me.reserve([gib(node, 2)], queue="etl").wait(60)
        until(lambda: greedy.status == "PREEMPTED")
