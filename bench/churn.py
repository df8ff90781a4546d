"""A thousand applications in a hundred leaf queues keep containers of 1 to 8 GiB running, ordered by dominant
share. The load is their demand over the cluster's memory, and above 1 the backlog never drains.
`tests/interop/java/Churn.java` gives the workload in full. Its rows are containers a second, with the share of memory
in use. Both sides run on one thread, after a warm-up, with no RPC or tokens. Hadoop places at each node's heartbeat;
Mohair places after each application's call and each node's report, as its manager does.

Hadoop's figure is always its Capacity scheduler's, which is several times as fast as its Fair one here, with no
limit on grants for each heartbeat, no wait for locality, and a large young heap. *Plain* is Mohair as it installs
by default, and *compiled* is with `MOHAIR_COMPILE=1`: the same source and the same decisions, so the gap between
them is the interpreter's.

Memory is the growth of the live heap as 1,000 nodes, 1,000 applications and then their containers are added. On
both sides it includes the manager's own record of each, as well as the scheduler's.
"""

import gc
import os
import re
import subprocess
import sys
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

from bench import churning
from bench.compiled import compiled_copy
from bench.table import Row
from bench.workbench import Workbench
from mohair.manager.core import events
from mohair.manager.core.engine import Manager
from mohair.model.ids import AttemptId, NodeId
from mohair.model.requests import Ask, Submission
from mohair.model.settings import ManagerSettings
from mohair.model.tracking import NodeRegistration
from tests.interop.hadoop import ROOT, java

# Nodes, load, the rounds that warm Hadoop up, and those that are timed.
CASES = [(1000, 0.9, 170, 80), (10_000, 0.9, 20, 10), (1000, 1.2, 140, 70)]
QUICK_CASE = (100, 1.2, 16, 4)
OUR_WARMUP = 20  # Past the longest life of a container.
FOR_SPEED = ("-XX:+UseParallelGC", "-Xms4g", "-Xmx4g", "-Xmn2g", "-XX:+UseTransparentHugePages", "-XX:+AlwaysPreTouch")
FOR_WEIGHING = ("-XX:+UseSerialGC", "-XX:-UseTLAB", "-XX:MarkSweepDeadRatio=0")  # So that no slack counts as live.


def figures_in(line: str) -> dict[str, float]:
    return {name: float(figure) for name, figure in re.findall(r"(\w+)=([\d.]+)", line)}


def hadoops(
    classes: Path, options: tuple[str, ...], nodes: int, load: float, warmup: int, rounds: int
) -> dict[str, float]:
    flags = ("--nodes", nodes, "--load", load, "--warmup", warmup, "--rounds", rounds)
    options += ("-Djdk.net.hosts.file=/dev/null",)
    return figures_in(java(".", "Churn", *flags, classes=classes, options=options))


def ours(copy: Path | None, policy: str, nodes: int, load: float, rounds: int) -> dict[str, float]:
    command = [sys.executable, "-m", "bench.churning", *map(str, (policy, nodes, load, OUR_WARMUP, rounds))]
    environment = os.environ | ({"PYTHONPATH": str(copy)} if copy else {})
    return figures_in(subprocess.check_output(command, cwd=ROOT, env=environment, text=True))


def our_bytes(nodes: int, load: float) -> dict[str, float]:
    def live_bytes() -> int:
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    def step(event: events.Event) -> object:
        return manager.step(1, event)[0]

    manager, paths = Manager(ManagerSettings(scheduler=churning.settings("capacity")), 1), churning.leaves(10, 10)
    tracemalloc.start()
    for number in range(nodes):
        step(
            events.NodeJoined(
                NodeRegistration(NodeId(f"node{number}", 1), 2, churning.NODE, rack=f"/rack{number // 40}")
            )
        )
    with_nodes = live_bytes()
    attempts = [AttemptId(step(events.NewApplication()), 1) for _ in range(churning.APPLICATIONS)]
    for number, attempt in enumerate(attempts):
        step(events.Submit(attempt.application, churning.traits(number)[0], Submission(queue=paths[number % 100])))
        step(events.SubmissionSaved(attempt.application))
        step(events.RegisterMaster(attempt))
    with_applications = live_bytes()
    for number, attempt in enumerate(attempts):
        ask = Ask(churning.KEY, churning.traits(number)[1], churning.width(nodes, load))
        step(events.Allocate(attempt, 0, asks=(ask,)))
    full = live_bytes()
    tracemalloc.stop()
    running = sum(len(node.assignments) for node in manager.state.scheduler.tree.nodes.values())
    return {
        "container_bytes": (full - with_applications) / running,
        "app_bytes": (with_applications - with_nodes) / len(attempts),
        "node_bytes": with_nodes / nodes,
    }


def measure(bench: Workbench) -> Iterator[Row]:
    cases = [QUICK_CASE] if bench.quick else CASES
    copies = {"plain": None} if bench.quick else {"plain": None, "compiled": compiled_copy(bench.scratch)}
    theirs = [hadoops(bench.classes, FOR_SPEED, *case) for case in cases]
    for (nodes, load, _, rounds), hadoop in zip(cases, theirs, strict=True):
        for build, copy in copies.items():
            for policy in ("capacity", "fair"):
                mohair = ours(copy, policy, nodes, load, rounds)
                what = f"{nodes:,} nodes at load {load}, {policy.title()}, {build}"
                what += f" ({mohair['used']:.0%} used; Hadoop {hadoop['used']:.0%})"
                yield Row(what, mohair["per_s"], tuned=hadoop["per_s"], more_is_better=True, goal_times=4)
    nodes, load, *_ = cases[0]
    mohair, hadoop = our_bytes(nodes, load), hadoops(bench.classes, FOR_WEIGHING, nodes, load, OUR_WARMUP, 1)
    for what, key in (("container", "container_bytes"), ("application", "app_bytes"), ("node", "node_bytes")):
        yield Row(f"Memory for each {what} (bytes)", mohair[key], tuned=hadoop[key], goal_times=1)
