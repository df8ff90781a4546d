import re

import mohair.scheduler
from tests.manager.world import ask
from tests.scheduler.cluster import Cluster
from tests.scheduler.policies import capacity


def test_the_example_in_the_packages_docstring_is_what_happens():
    cluster, rows = Cluster(capacity(), nodes=2), []
    scheduler, names = cluster.scheduler, {cluster.admit("a"): "A", cluster.admit("b"): "B"}
    (a, b), (queue_a, queue_b) = names, scheduler.tree.root.partitions[""].children
    free, charged = {"n0": 8, "n1": 8}, {"A": 0, "B": 0}

    def record(result, assignments, on_node=1, on_queue=1):
        for each in assignments:
            app, node, gib = names[each.app], each.node.id.host, each.size.memory_mib // 1024
            free[node] -= on_node * gib
            charged[app] += on_queue * gib
            rows.append([str(cell) for cell in (len(rows) + 1, result, app, node, *free.values(), *charged.values())])

    def agrees():
        nodes = scheduler.tree.nodes.values()
        return [each.mib // 1024 for each in (*nodes, queue_a, queue_b)] == [*free.values(), *charged.values()]

    scheduler.update(a, scheduler.check(a, [ask(3, 4096)]))
    record("grant", granted := cluster.ask(b, ask(2)))
    record("reserve", a.asks[ask().key].reservations, on_node=0)
    assert agrees()
    assert (len(granted), a.partitions[""].needs_mib, queue_a.needs_mib) == (4, 4096, 4096)
    record("grant", cluster.ask(b, ask()))
    assert scheduler.tree.partitions[""].nodes.ceiling_mib() == queue_a.needs_mib
    scheduler.release(granted[2])
    record("release", [granted[2]], on_node=-1, on_queue=-1)
    assert agrees()
    record("grant", scheduler.place(), on_queue=0)
    assert agrees()
    assert rows == [line.split() for line in re.findall(r"^ *\d +[a-z]+ +[AB] .*", mohair.scheduler.__doc__, re.M)]
