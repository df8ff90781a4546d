"""A `mohair node` runs 200 containers, each a shell with one child, under a stand-in manager that asks for a
heartbeat each second. A figure is the CPU time of the whole agent in 30 seconds. For sampling its other monitors are
off, so that is sampling, saving and heartbeats. "With limits" has them on, as they are by default.
"""

import time
from collections.abc import Iterator
from contextlib import closing

import psutil

from bench.table import Row
from bench.workbench import Workbench
from mohair.model.resources import Resource
from mohair.system import cgroup_tree
from tests.node.rig import Node
from tests.support import until

DEFAULTS = {"yarn.nodemanager.container-monitor.interval-ms": 250}
NO_LIMITS = {
    "yarn.nodemanager.pmem-check-enabled": False,
    "yarn.nodemanager.container-log-monitor.enable": False,
    "mohair.node.disk-reserve-mb": 0,
}


def measure(bench: Workbench) -> Iterator[Row]:
    for isolation in ("cgroups", "polling") if has_cgroups() else ("polling",):
        settings = DEFAULTS | {"mohair.node.isolation": isolation}
        percent, interval_s = agents_load(bench, settings | NO_LIMITS)
        yield Row(f"Sampling 200 containers, under {isolation} (% of a core)", percent, goal_figure=2)
        yield Row("Between a container's samples (s)", interval_s)
        yield Row("With limits (% of a core)", agents_load(bench, settings)[0])


def has_cgroups() -> bool:
    try:
        return bool(cgroup_tree.claim())
    except OSError:
        return False


def agents_load(bench: Workbench, settings: dict[str, object]) -> tuple[float, float]:
    """The agent's percentage of a core, and the time between the figures that the manager gets of a container."""
    count, seconds = (4, 3) if bench.quick else (200, 30)
    with closing(Node(bench.directory("node"), settings)) as node:
        node.start()
        job, manager = node.job("sleep 600; :", limit_memory=True), node.manager
        first = job.send(*(job.first(Resource(64, 1)) for _ in range(count))).batch.container
        until(lambda: sum(bool(each.utilization) for each in list(manager.measurements.values())) == count)
        manager.interval_ms = 1000
        manager.next_heartbeat()
        agent, seen = psutil.Process(node.process.pid), set()
        began_s, before_s = time.monotonic(), sum(agent.cpu_times()[:2])
        while time.monotonic() < began_s + seconds:
            time.sleep(0.2)
            seen.add(manager.measurements[first].measured.held_ms)
        elapsed_s = time.monotonic() - began_s
        return 100 * (sum(agent.cpu_times()[:2]) - before_s) / elapsed_s, elapsed_s / max(len(seen) - 1, 1)
