"""Where Capacity and Fair follow Hadoop's heartbeats, and where they stop short. drawn.jsonl has its own answers."""

import pytest

from mohair.model.ids import NodeId
from mohair.model.jobs import APPLICATION_TYPE
from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import GPU, Resource
from mohair.model.settings import SchedulerSettings
from tests.manager.world import ask
from tests.scheduler.cluster import Cluster
from tests.scheduler.policies import DOMINANT, capacity, fair

GPUS = {"yarn.resource-types": GPU}


def hosts(granted):
    return [each.node.id.host for each in granted]


def rows(count, gib, places=(ANYWHERE,)):
    return [Ask(AskKey(), Resource(1024 * gib, 1), count, place) for place in places]


@pytest.mark.parametrize(
    ("settings", "queue", "kind", "expected"),
    [
        (SchedulerSettings(), "default", "SPARK", ["n0", "n0"]),
        (capacity(DOMINANT | GPUS), "a", "SPARK", ["n0", "n1"]),
        (capacity(DOMINANT | GPUS), "a", APPLICATION_TYPE, ["n0", "n0"]),
        (fair(keys=GPUS), "a", "SPARK", ["n0", "n1"]),
        (fair(keys=GPUS), "a", APPLICATION_TYPE, ["n0", "n0"]),
    ],
)
def test_gpus_are_spread_only_for_other_masters_under_hadoops_schedulers(settings, queue, kind, expected):
    cluster = Cluster(settings, nodes=0)
    for host in "n0", "n1":
        cluster.scheduler.add_node(NodeId(host, 1), "/r", Resource(8192, 8, ((GPU, 4),)))
    assert hosts(cluster.ask(cluster.admit(queue, type=kind), ask(2, gpus=1))) == expected


def test_fair_gives_a_preferred_host_one_container_and_then_goes_round():
    cluster = Cluster(fair(), nodes=3)
    assert hosts(cluster.ask(cluster.admit("a"), *rows(3, 1, ("n1", "/r1", ANYWHERE)))) == ["n1", "n2", "n0"]


@pytest.mark.parametrize(("count", "granted", "reserved"), [(1, 1, False), (2, 2, False), (9, 2, True)])
def test_a_node_that_is_passed_stays_reserved_only_while_more_is_wanted(count, granted, reserved):
    cluster = Cluster(capacity(), nodes=2)
    cluster.ask(cluster.admit("a"), *rows(1, 6))
    assert hosts(cluster.ask(cluster.admit("b"), *rows(count, 3))) == ["n1"] * granted
    assert cluster.scheduler.tree.nodes[NodeId("n0", 1)].is_reserved is reserved


def test_a_last_container_leaves_its_reservation_for_room_although_an_earlier_application_has_none():
    cluster = Cluster(capacity(), nodes=2)
    *_, on_second = cluster.ask(cluster.admit("a"), *rows(4, 3))
    assert cluster.ask(cluster.admit("a"), *rows(1, 4)) == []
    cluster.scheduler.release(on_second)
    assert hosts(cluster.scheduler.place()) == ["n1"]
