"""Draws scheduling scenarios from seeds. Each has a small queue tree, a few users, and asks that contend.

Its name lists the features that it has beyond that, so that differences can be counted by kind.
"""

import random
from itertools import pairwise
from typing import Any

Json = dict[str, Any]

CAPACITY = "yarn.scheduler.capacity."
PREEMPTION = "yarn.resourcemanager.monitor.capacity.preemption."
DOMINANT = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"
NODE_MIB = 8192

# How often each feature is drawn.
_COMMON = {"preempting": 0.35, "locality": 0.15, "gpus": 0.15, "placement": 0.2, "leaving": 0.15}
_ODDS = {"capacity": _COMMON | {"labels": 0.2, "priorities": 0.2, "absolute": 0.15}, "fair": _COMMON}
_ODDS_IF_PREEMPTING = {"balancing": 0.2, "inside": 0.3}


class _Drawing:
    """One scenario, while it is being drawn."""

    def __init__(self, seed: int) -> None:
        self.draw = draw = random.Random(seed)
        self.scheduler = draw.choice(["capacity", "capacity", "fair"])
        self.features = [name for name, odds in _ODDS[self.scheduler].items() if self.chance(odds)]
        if self.scheduler == "capacity" and "preempting" in self.features:
            self.features += [name for name, odds in _ODDS_IF_PREEMPTING.items() if self.chance(odds)]
        self.parents = {"root": ["a", "b", "c"][: draw.randint(2, 3)]}
        if self.chance(0.4):
            self.parents["root.a"] = ["a1", "a2"]
        paths = [f"{parent}.{child}" for parent, children in self.parents.items() for child in children]
        self.leaves = [path for path in paths if path not in self.parents]
        self.nodes = [self.node(number) for number in range(draw.randint(3, 6))]
        self.plain_count = len(self.nodes)
        if "labels" in self.features:
            self.nodes += [self.node(self.plain_count + n) | {"label": "red"} for n in range(draw.randint(1, 2))]

    def chance(self, odds: float) -> bool:
        return self.draw.random() < odds

    def node(self, number: int) -> Json:
        node: Json = {"host": f"n{number}", "mb": NODE_MIB, "vcores": 8}
        if "locality" in self.features:
            node["rack"] = f"/r{number % 2}"
        if "gpus" in self.features:
            node["gpus"] = 4
        return node

    def percentages(self, count: int) -> list[int]:
        cuts = sorted(self.draw.sample(range(10, 100, 10), count - 1))
        return [high - low for low, high in pairwise([0, *cuts, 100])]

    def capacity(self) -> Json:
        keys: Json = {"maximum-am-resource-percent": self.draw.choice([0.1, 0.3, 0.5])}
        if "gpus" in self.features or self.chance(0.3):
            keys["resource-calculator"] = DOMINANT
        keys |= self.capacities("root", self.plain_count) | self.leaf_settings()
        scenario: Json = {}
        if "labels" in self.features:
            keys |= self.label_settings()
            scenario["labels"] = {"red": self.draw.choice(["exclusive", "exclusive", "shared"])}
        if "placement" in self.features:
            subjects = self.draw.sample(["u:user1", "u:user2", "g:staff", "u:%user"], 2)
            targets = [*self.leaves, *(leaf.rpartition(".")[2] for leaf in self.leaves)]
            rules = [f"{each}:{'%primary_group' if '%' in each else self.draw.choice(targets)}" for each in subjects]
            keys |= {"queue-mappings": ",".join(rules), "queue-mappings-override.enable": self.chance(0.4)}
        return scenario | {"config": {CAPACITY + key: value for key, value in keys.items()} | self.capacity_site()}

    def amount(self, node_count: float, percent: int) -> str:
        """A part of so many nodes, in the form that the scenario's capacities have."""
        if "absolute" not in self.features:
            return str(percent)
        part = node_count * percent / 100
        gpus = f",yarn.io/gpu={int(4 * part)}" if "gpus" in self.features else ""
        return f"[memory={int(NODE_MIB * part)},vcores={int(8 * part)}{gpus}]"

    def capacities(self, parent: str, node_count: float) -> Json:
        """The guarantees and maximums under a parent that has this many nodes' worth."""
        children = self.parents.get(parent)
        if not children:
            return {}
        keys: Json = {f"{parent}.queues": ",".join(children)}
        for child, share in zip(children, self.percentages(len(children)), strict=True):
            path = f"{parent}.{child}"
            keys[f"{path}.capacity"] = self.amount(node_count, share)
            if self.chance(0.3):
                keys[f"{path}.maximum-capacity"] = self.amount(node_count, self.draw.randrange(share, 101, 10))
            if "priorities" in self.features and self.chance(0.3):
                keys |= {f"{parent}.ordering-policy": "priority-utilization", f"{path}.priority": 1}
            keys |= self.capacities(path, node_count * share / 100)
        return keys

    def leaf_settings(self) -> Json:
        keys: Json = {}
        for leaf in self.leaves:
            keys[f"{leaf}.user-limit-factor"] = self.draw.choice([1, 2, 10, -1])
            if self.chance(0.6 if "inside" in self.features else 0.3):
                keys[f"{leaf}.minimum-user-limit-percent"] = self.draw.choice([25, 50])
            if self.chance(0.3):
                keys[f"{leaf}.ordering-policy"] = "fair"
            if "preempting" in self.features and self.chance(0.05):
                keys[f"{leaf}.disable_preemption"] = True
        return keys

    def label_settings(self) -> Json:
        keys: Json = {"root.accessible-node-labels.red.capacity": 100}
        node_counts: dict[str, float] = {"root": len(self.nodes) - self.plain_count}
        for parent, children in self.parents.items():
            for child, share in zip(children, self.percentages(len(children)), strict=True):
                node_counts[f"{parent}.{child}"] = node_counts[parent] * share / 100
                keys[f"{parent}.{child}.accessible-node-labels"] = "red"
                keys[f"{parent}.{child}.accessible-node-labels.red.capacity"] = self.amount(node_counts[parent], share)
        return keys | {f"{leaf}.default-node-label-expression": "red" for leaf in self.leaves if self.chance(0.25)}

    def capacity_site(self) -> Json:
        switches: dict[str, Json] = {
            "preempting": {"yarn.resourcemanager.scheduler.monitor.enable": True},
            "labels": {"yarn.node-labels.enabled": True},
            "priorities": {"yarn.cluster.max-application-priority": 5},
            "balancing": {f"{PREEMPTION}preemption-to-balance-queue-after-satisfied.enabled": True},
            "inside": {
                f"{PREEMPTION}intra-queue-preemption.enabled": True,
                f"{PREEMPTION}intra-queue-preemption.preemption-order-policy": self.draw.choice(
                    ["userlimit_first", "priority_first"]
                ),
            },
        }
        return {key: value for name in self.features for key, value in switches.get(name, {}).items()}

    def fair(self) -> Json:
        parts = [self.fair_queue(f"root.{child}") for child in self.parents["root"]]
        if preempts := "preempting" in self.features:
            parts.append("<defaultFairSharePreemptionTimeout>1</defaultFairSharePreemptionTimeout>")
        if "gpus" in self.features:
            parts.append("<defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>")
        if "placement" in self.features:
            rules = [
                "<rule name='specified' create='false'/>",
                "<rule name='primaryGroup' create='false'/>",
                "<rule name='secondaryGroupExistingQueue' create='false'/>",
            ]
            last = ["<rule name='user'/>", "<rule name='reject'/>", f"<rule name='default' queue='{self.leaves[0]}'/>"]
            chosen = "".join([*self.draw.sample(rules, 2), self.draw.choice(last)])
            parts.append(f"<queuePlacementPolicy>{chosen}</queuePlacementPolicy>")
        config = {"yarn.scheduler.fair.preemption": True} if preempts else {}
        return {"config": config, "allocations": f"<allocations>{''.join(parts)}</allocations>"}

    def fair_queue(self, path: str) -> str:
        draw = self.draw
        body = f"<weight>{draw.choice([1, 1, 2, 3])}</weight>"
        if self.chance(0.25):
            body += f"<minResources>{draw.choice([2, 4, 6]) * 1024} mb,0 vcores</minResources>"
        if self.chance(0.25):
            body += f"<maxResources>{draw.choice([8, 12, 16]) * 1024} mb,100 vcores</maxResources>"
        if path in self.leaves and self.chance(0.2):
            body += "<schedulingPolicy>fifo</schedulingPolicy>"
        if self.chance(0.15):
            body += f"<maxRunningApps>{draw.randint(1, 2)}</maxRunningApps>"
        body += "".join(self.fair_queue(f"{path}.{child}") for child in self.parents.get(path, ()))
        return f"<queue name='{path.rpartition('.')[2]}'>{body}</queue>"

    def steps(self) -> list[Json]:
        draw = self.draw
        apps = [f"app{number}" for number in range(draw.randint(2, 4))]
        queues = self.leaves[-1:] * 4 + self.leaves if "inside" in self.features else self.leaves
        if "placement" in self.features:
            queues = [*queues, "default", "default", self.leaves[0].rpartition(".")[2]]
        steps: list[Json] = [
            {"submit": app, "user": f"user{draw.randint(1, 3)}", "queue": draw.choice(queues)} for app in apps
        ]
        if "priorities" in self.features:
            steps = [step | {"priority": draw.randint(0, 6)} for step in steps]
        sizes = draw.choice([[1024], [1024], [1024, 2048, 3072]])
        steps += [self.ask(app, draw.choice(sizes)) for app in draw.sample(apps, len(apps))]
        if "leaving" in self.features:
            steps.insert(draw.randint(len(apps), len(steps)), {"leave": draw.choice(self.nodes[1:-1])["host"]})
            if self.chance(0.5):
                steps.append({"join": self.node(len(self.nodes))})
        return [*steps, {"preempt": True} if "preempting" in self.features else {"finish": draw.choice(apps)}]

    def ask(self, app: str, mib: int) -> Json:
        draw = self.draw
        ask: Json = {"ask": app, "count": draw.choice([3, 10, 40]), "mb": mib, "vcores": draw.choice([1, 1, 2])}
        if "gpus" in self.features and self.chance(0.6):
            ask["gpus"] = draw.choice([1, 1, 2])
        if "labels" in self.features and self.chance(0.4):
            ask["label"] = "red"
        elif "locality" in self.features and self.chance(0.6):
            hosts = [node["host"] for node in draw.sample(self.nodes[: self.plain_count], 2)]
            ask |= {"hosts": hosts[: draw.randint(1, 2)], "relax": self.chance(0.6)}
        return ask


def scenario(seed: int) -> Json:
    drawing = _Drawing(seed)
    settings = drawing.capacity() if drawing.scheduler == "capacity" else drawing.fair()
    if "gpus" in drawing.features:
        settings["config"]["yarn.resource-types"] = "yarn.io/gpu"
    if "placement" in drawing.features:
        settings["groups"] = {"user1": ["b", "staff"], "user2": ["user2", "c"], "user3": ["staff"]}
    return {
        "name": "-".join([drawing.scheduler, *drawing.features, str(seed)]),
        "scheduler": drawing.scheduler,
        **settings,
        "nodes": drawing.nodes,
        "steps": drawing.steps(),
    }
