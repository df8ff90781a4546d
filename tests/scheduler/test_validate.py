import subprocess
import sys

import pytest

from mohair.model.ids import NodeId
from mohair.model.resources import GPU, Resource
from mohair.model.tracking import RunningContainer
from mohair.scheduler.validate import validate
from tests.manager.world import ask
from tests.scheduler.cluster import Cluster
from tests.scheduler.policies import capacity

LEAF = r"the queue root\.a in the partition ''"
DAMAGE = {
    "the node n0:1: free room: .* 2 GiB.* 3 GiB": lambda node, app: setattr(node, "mib", 2048),
    "the node n1:1: availability in the free index": lambda node, app: cordon(app.leaf.partition.nodes),
    f"{LEAF}: use: .* 1 GiB.* 15 GiB": lambda node, app: setattr(app.leaf, "mib", 1024),
    f"the user ann of {LEAF}: pending MiB: .* 0, .* 14336": lambda node, app: setattr(app.user, "pending_mib", 0),
    "application_1_0001.*: use": lambda node, app: setattr(app, "vcores", 7),
    f"{LEAF}: waiting: .* 1, .* 2": lambda node, app: app.leaf.waiting.discard(app),
    f"{LEAF}: holders": lambda node, app: app.leaf.holders.clear(),
    f"{LEAF}: ranks": lambda node, app: setattr(app.app, "priority", 5),
    f"{LEAF}: cached needs": lambda node, app: setattr(next(reversed(app.leaf.apps)), "needs_mib", 1),
    r"the queue root\.a: running applications: .* 0, .* 2": lambda node, app: setattr(app.app.queue, "running", 0),
}


def cordon(index):
    index.by_id[NodeId("n1", 1)].cordoned = True


def busy():
    cluster = Cluster(capacity(), nodes=2)
    cluster.ask(app := cluster.admit("a"), ask(3, 5120), ask(priority=1))
    cluster.ask(cluster.admit("a"), ask(1, 8192))
    return cluster.scheduler, app.partitions[""]


@pytest.mark.parametrize(("message", "damage"), DAMAGE.items(), ids=range(len(DAMAGE)))
def test_a_wrong_figure_is_named_with_both_values(message, damage):
    scheduler, app = busy()
    validate(scheduler)
    damage(scheduler.tree.nodes[NodeId("n0", 1)], app)
    with pytest.raises(AssertionError, match=message):
        validate(scheduler)


def test_it_works_with_assertions_switched_off():
    code = f"from {__name__} import *; scheduler, app = busy(); app.mib += 1; validate(scheduler)"
    assert "a recount gives" in subprocess.run([sys.executable, "-Oc", code], capture_output=True, text=True).stderr


def test_a_node_whose_rack_has_its_own_name_can_come_and_go():
    scheduler, _ = busy()
    scheduler.add_node(node := NodeId("odd", 1), "odd", Resource(1024, 1))
    scheduler.remove_node(node)
    validate(scheduler)
    assert "odd" not in scheduler.tree.partitions[""].nodes.by_location


def test_a_node_that_comes_back_with_less_than_runs_on_it_is_valid():
    cluster, size = Cluster(capacity()), Resource(9216, 9, ((GPU, 1),))
    container = RunningContainer(id=None, size=size, key=ask().key, tags=("db",))
    for for_master in (True, False):
        cluster.scheduler.adopt(cluster.admit("a"), NodeId("n0", 1), container, for_master, None)
    validate(cluster.scheduler)
