"""The scheduler alone under steady churn, beside Hadoop's. tests/interop/java/Churn.java gives the workload.

Run it as `uv run python -m bench.churn`, on an idle machine with a JDK and Maven. Mohair is driven as its
manager drives it: it places after every application's call and every node's report.
"""

import re
import tempfile
import time
from pathlib import Path

from mohair.config.properties import Properties
from mohair.config.queues import CAPACITY_PREFIX, CLASS, CLASSES, read_scheduler
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.requests import Ask, AskKey, Submission
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.books import Placement
from mohair.scheduler.engine import Scheduler
from tests.interop.hadoop import compile_probes, java

# Nodes, load, and the rounds that warm up and that are timed.
CASES = [(1000, 0.9, 100, 100), (10_000, 0.9, 20, 15), (1000, 1.2, 60, 60)]
APPLICATIONS = 1000
LONGEST_LIFE = 15
KEY = AskKey(priority=1)
JAVA_OPTIONS = ("-XX:+UseParallelGC", "-Xmx4g", "-Xmn512m", "-Djdk.net.hosts.file=/dev/null")


def settings(policy: str) -> SchedulerSettings:
    tree = {f"p{parent}": [f"q{leaf}" for leaf in range(10 * parent, 10 * parent + 10)] for parent in range(10)}
    keys = {
        "resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
        "maximum-applications": "10000000",
        "maximum-am-resource-percent": "1",
        "root.queues": ",".join(tree),
    }
    xml = "<allocations><defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>"
    for parent, leaves in tree.items():
        keys |= {f"root.{parent}.capacity": "10", f"root.{parent}.queues": ",".join(leaves)}
        for leaf in leaves:
            keys |= {f"root.{parent}.{leaf}.capacity": "10", f"root.{parent}.{leaf}.user-limit-factor": "100"}
        xml += f"<queue name='{parent}'>" + "".join(f"<queue name='{leaf}'/>" for leaf in leaves) + "</queue>"
    properties = Properties()
    properties.update({CLASS: CLASSES[policy]}, "bench")
    if policy == "fair":
        return read_scheduler(properties, xml + "</allocations>")
    properties.update({CAPACITY_PREFIX + key: value for key, value in keys.items()}, "bench")
    return read_scheduler(properties)


class Churn:
    def __init__(self, policy: str, nodes: int, load: float) -> None:
        self.scheduler = Scheduler(settings(policy))
        self.round = self.released = 0
        for number in range(nodes):
            self.scheduler.add_node(NodeId(f"node{number}", 1), f"/rack{number // 40}", Resource(128 * 1024, 32))
        self.claimants, self.sizes = [], []
        for number in range(APPLICATIONS):
            mixed, leaf = number + number // 100, number % 100
            submission = Submission(queue=f"root.p{leaf // 10}.q{leaf}")
            self.claimants.append(self.scheduler.admit(ApplicationId(1, number), f"user{mixed % 100}", (), submission))
            self.sizes.append(Resource((1 + mixed % 8) * 1024, 1))
        self.to_ask = [round(load * nodes * 128 / (4.5 * APPLICATIONS))] * APPLICATIONS
        self.collected = [0] * APPLICATIONS
        self.granted: list[list[Placement]] = [[] for _ in range(APPLICATIONS)]
        # A ring by round, of the containers that end on each node.
        self.ending: list[list[list[Placement]]] = [[[] for _ in range(nodes)] for _ in range(LONGEST_LIFE + 1)]

    def play(self, rounds: int) -> float:
        """Returns the mean share of the memory in use."""
        used = 0.0
        for _ in range(rounds):
            self.scheduler.set_time(self.round * 1000)
            for number in range(APPLICATIONS):
                self.call(number)
            for due in self.ending[self.round % len(self.ending)]:
                self.report(due)
            root = self.scheduler.tree.root.shares[""]
            hosts = root.partition.hosts
            used += 1 - sum(host.mib for host in hosts.by_id.values()) / hosts.capacity.memory_mib
            self.round += 1
        return used / rounds

    def call(self, number: int) -> None:
        claimant, collected = self.claimants[number], self.granted[number]
        self.granted[number] = []
        for placement in collected:
            life = 5 + (number + 7 * self.collected[number]) % 11
            self.collected[number] += 1
            self.ending[(self.round + life) % len(self.ending)][placement.host.slot].append(placement)
        if self.to_ask[number]:
            demand = claimant.demands.get(KEY)
            ask = Ask(KEY, self.sizes[number], self.to_ask[number] + (demand.count if demand else 0))
            self.to_ask[number] = 0
            self.scheduler.update(claimant, self.scheduler.check(claimant, [ask]))
            self.place()

    def report(self, due: list[Placement]) -> None:
        for placement in due:
            self.scheduler.release(placement)
            self.to_ask[placement.claimant.id.number] += 1
        self.released += len(due)
        due.clear()
        self.place()

    def place(self) -> None:
        for placement in self.scheduler.place():
            self.granted[placement.claimant.id.number].append(placement)


def ours(policy: str, nodes: int, load: float, warmup: int, rounds: int) -> tuple[float, float]:
    churn = Churn(policy, nodes, load)
    churn.play(warmup)
    before, began = churn.released, time.perf_counter()
    used = churn.play(rounds)
    return (churn.released - before) / (time.perf_counter() - began), used


def hadoops(classes: Path, policy: str, nodes: int, load: float, warmup: int, rounds: int) -> tuple[float, float]:
    flags = ("--scheduler", policy, "--nodes", nodes, "--load", load, "--warmup", warmup, "--rounds", rounds)
    figures = dict(re.findall(r"(\w+)=(\S+)", java(".", "Churn", *flags, classes=classes, options=JAVA_OPTIONS)))
    return float(figures["per_s"]), float(figures["used"])


def main() -> None:
    print("| Nodes | Load | Hadoop Capacity | Mohair Capacity | Mohair Fair |\n|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        classes = compile_probes(Path(scratch))
        for case in CASES:
            theirs, their_use = hadoops(classes, "capacity", *case)
            cells = [f"{round(theirs, -2):,.0f} ({their_use:.0%} used)"]
            for rate, use in (ours(policy, *case) for policy in ("capacity", "fair")):
                cells.append(f"{round(rate, -2):,.0f}, {rate / theirs:.1f} times ({use:.0%} used)")
            print(f"| {case[0]:,} | {case[1]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
