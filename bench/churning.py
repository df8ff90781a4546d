"""The workload of tests/interop/java/Churn.java on Mohair's scheduler, which is driven as its manager drives it.

`python -m bench.churning POLICY NODES LOAD WARMUP ROUNDS` prints the containers a second and the share in use.
"""

import sys
import time

from mohair.config.properties import Properties
from mohair.config.queues import CAPACITY_PREFIX, CLASS, CLASSES, read_scheduler
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.requests import Ask, AskKey, Submission
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.engine import Scheduler
from mohair.scheduler.state import Assignment

APPLICATIONS = 1000
NODE = Resource(128 * 1024, 32)
MAX_LIFE = 15
KEY = AskKey(priority=1)


def leaves(*widths: int) -> list[str]:
    """The paths of a tree's leaves. Each width is how many children a queue has at that depth."""
    paths = ["root"]
    for width in widths:
        paths = [f"{path}.q{number}" for path in paths for number in range(width)]
    return paths


def settings(
    policy: str, widths: tuple[int, ...] = (10, 10), preempts: bool = False, user_part: float = 1
) -> SchedulerSettings:
    """Siblings are equal, are ordered by dominant share, and may grow to the whole cluster.

    Under Capacity, a user may have `user_part` of the cluster in each leaf.
    """
    properties = Properties()
    properties.update({CLASS: CLASSES[policy]}, "bench")
    if policy == "fair":
        properties.update({"yarn.scheduler.fair.preemption": str(preempts)}, "bench")
        queues = ""
        for width in reversed(widths):
            queues = "".join(f"<queue name='q{number}'>{queues}</queue>" for number in range(width))
        defaults = "<defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>"
        defaults += "<defaultFairSharePreemptionTimeout>0</defaultFairSharePreemptionTimeout>" if preempts else ""
        return read_scheduler(properties, f"<allocations>{defaults}{queues}</allocations>")
    keys = {
        "resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
        "maximum-applications": "10000000",
        "maximum-am-resource-percent": "1",
    }
    for depth, width in enumerate(widths):
        keys |= {f"{path}.queues": ",".join(f"q{n}" for n in range(width)) for path in leaves(*widths[:depth])}
        keys |= {f"{path}.capacity": str(100 / width) for path in leaves(*widths[: depth + 1])}
    paths = leaves(*widths)
    keys |= {f"{path}.user-limit-factor": str(user_part * len(paths)) for path in paths}
    properties.update({CAPACITY_PREFIX + key: value for key, value in keys.items()}, "bench")
    properties.update({"yarn.resourcemanager.scheduler.monitor.enable": str(preempts)}, "bench")
    return read_scheduler(properties)


def traits(number: int) -> tuple[str, Resource]:
    """An application's user, and the size of its containers."""
    mixed = number + number // 100
    return f"user{mixed % 100}", Resource((1 + mixed % 8) * 1024, 1)


def width(nodes: int, load: float) -> int:
    """How many containers each application keeps running or asked for."""
    return round(load * nodes * 128 / (4.5 * APPLICATIONS))


class Churn:
    def __init__(self, policy: str, nodes: int, load: float) -> None:
        self.scheduler = Scheduler(settings(policy))
        self.round = self.released = 0
        for number in range(nodes):
            self.scheduler.add_node(NodeId(f"node{number}", 1), f"/rack{number // 40}", NODE)
        self.apps, self.sizes, paths = [], [], leaves(10, 10)
        for number in range(APPLICATIONS):
            user, size = traits(number)
            submission = Submission(queue=paths[number % 100])
            self.apps.append(self.scheduler.admit(ApplicationId(1, number), user, (), submission))
            self.sizes.append(size)
        self.to_ask = [width(nodes, load)] * APPLICATIONS
        self.collected = [0] * APPLICATIONS
        self.granted: list[list[Assignment]] = [[] for _ in range(APPLICATIONS)]
        # A ring by round, of the containers that end on each node.
        self.ending: list[list[list[Assignment]]] = [[[] for _ in range(nodes)] for _ in range(MAX_LIFE + 1)]

    def play(self, rounds: int) -> float:
        """Play so many rounds, and return the mean share of the memory in use."""
        used, nodes = 0.0, self.scheduler.tree.nodes.values()
        for _ in range(rounds):
            self.scheduler.set_time(self.round * 1000)
            for number in range(APPLICATIONS):
                self.call(number)
            for due in self.ending[self.round % len(self.ending)]:
                self.report(due)
            used += 1 - sum([node.mib for node in nodes]) / len(nodes) / NODE.memory_mib
            self.round += 1
        return used / rounds

    def call(self, number: int) -> None:
        app, collected = self.apps[number], self.granted[number]
        for count, assignment in enumerate(collected, self.collected[number]):
            life = 5 + (number + 7 * count) % 11
            self.ending[(self.round + life) % len(self.ending)][assignment.node.slot].append(assignment)
        self.collected[number] += len(collected)
        collected.clear()
        if self.to_ask[number]:
            pending = app.asks.get(KEY)
            ask = Ask(KEY, self.sizes[number], self.to_ask[number] + (pending.count if pending else 0))
            self.to_ask[number] = 0
            self.scheduler.update(app, self.scheduler.check(app, [ask]))
            self.place()

    def report(self, due: list[Assignment]) -> None:
        for assignment in due:
            self.scheduler.release(assignment)
            self.to_ask[assignment.app_partition.app.id.number] += 1
        self.released += len(due)
        due.clear()
        self.place()

    def place(self) -> None:
        for assignment in self.scheduler.place():
            self.granted[assignment.app_partition.app.id.number].append(assignment)


def main(policy: str, nodes: str, load: str, warmup: str, rounds: str) -> None:
    churn = Churn(policy, int(nodes), float(load))
    churn.play(int(warmup))
    before, began = churn.released, time.perf_counter()
    used = churn.play(int(rounds))
    print(f"per_s={(churn.released - before) / (time.perf_counter() - began):.0f} used={used:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
