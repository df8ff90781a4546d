"""Play scheduling scenarios on Mohair's core, and compare each step with what Hadoop did.

    python tools/replay_scenarios.py FILE [NAME]...

The file is JSON with a list of `scenarios`, or has one on each line; docs/scheduling.md describes it. The last line
printed is `N of M agree`, and the exit code is 1 unless every scenario that is not marked `quirk` agrees.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mohair.config.properties import Properties
from mohair.config.queues import CLASS, CLASSES, read_scheduler
from mohair.manager.core import effects, events, reports
from mohair.manager.core.engine import Manager
from mohair.manager.core.state import Application
from mohair.model.errors import MohairError, YarnError
from mohair.model.ids import NodeId
from mohair.model.queues import CAPACITY_PREEMPTION
from mohair.model.records import AttemptState, ContainerState, ContainerStatus, ExitStatus, FinalStatus
from mohair.model.requests import ANYWHERE, Ask, AskKey, Launch, Submission
from mohair.model.resources import GPU, Resource
from mohair.model.settings import ManagerSettings
from mohair.model.tracking import DEFAULT_RACK, Heartbeat, NodeRegistration
from mohair.wire.errors import to_java

Step = dict[str, Any]

# Hadoop's headroom and the wording of its diagnostics are a guide only, and are not compared.
FIELDS = ("state", "queue", "containers", "mb", "vcores", "preempted", "reserved_mb", "hosts")
QUIET_ROUNDS = 12
NEVER_MS = 1 << 50
# As when Hadoop was recorded, Fair kills a victim at once, and Capacity in the round after its warning.
SHORTEST_WARNINGS = {
    "yarn.scheduler.fair.waitTimeBeforeKill": "0",
    f"{CAPACITY_PREEMPTION}max_wait_before_kill": "1",
    f"{CAPACITY_PREEMPTION}preemption-to-balance-queue-after-satisfied.max-wait-before-kill": "1",
}


class Player:
    """A shell around the manager's core in which saves and launches succeed, and masters call each second."""

    def __init__(self, scenario: Step) -> None:
        properties = Properties()
        shared = ",".join(name for name, kind in scenario.get("labels", {}).items() if kind == "shared")
        config = {key: _text(value) for key, value in scenario.get("config", {}).items()}
        own = {CLASS: CLASSES[scenario["scheduler"]], "mohair.node-labels.shared": shared}
        properties.update(own | config | SHORTEST_WARNINGS, "config")
        self.settings = read_scheduler(properties, scenario.get("allocations"))
        patient = dict.fromkeys(("master_expiry_ms", "node_expiry_ms", "grant_expiry_ms"), NEVER_MS)
        self.now_ms = 1_000_000_000_000
        self.core = Manager(ManagerSettings(scheduler=self.settings, **patient), self.now_ms)
        self.scheduler = self.core.state.scheduler
        self.scenario = scenario
        self.apps: dict[str, Application] = {}
        self.asks_made: Counter[str] = Counter()
        self.preempted: Counter[str] = Counter()
        self.racks: dict[str, str] = {}
        self.interval_ms = self.scheduler.policy.preemption_interval_ms
        self.scheduler.policy.preemption_interval_ms = None
        for label in scenario.get("labels", {}):
            self.scheduler.tree.partition(label)
        for node in scenario["nodes"]:
            self.join(node)

    def join(self, node: Step) -> None:
        rack = self.racks[node["host"]] = node.get("rack", DEFAULT_RACK)
        node_id, label = NodeId(node["host"], 1), node.get("label", "")
        self.step(events.NodeJoined(NodeRegistration(node_id, 2, _size(node), rack=rack, label=label)))

    def step(self, event: events.Event[Any]) -> Any:
        answer, made = self.core.step(self.now_ms, event)
        for effect in made:
            if isinstance(effect, effects.SaveSubmission):
                self.step(events.SubmissionSaved(effect.report.id))
            elif isinstance(effect, effects.LaunchMaster):
                self.step(events.MasterLaunched(effect.container.id.attempt))
        return answer

    def play(self, step: Step) -> Step:
        """What came of one step, in the form of its `expect`."""
        outcome: Step = {}
        self.scheduler.paused = True
        try:
            self.act(step)
        except YarnError as error:
            outcome = {"error_class": to_java(error, fatal=False)[0], "error": str(error)}
        if not step.get("hold"):
            self.scheduler.paused = False
            self.settle(preempting="preempt" in step)
            outcome["apps"] = self.figures()
        return outcome

    def act(self, step: Step) -> None:
        size = _size(step)
        if name := step.get("submit"):
            self.submit(name, size, step)
        elif name := step.get("ask"):
            self.asks_made[name] += 1
            key, relax = AskKey(step.get("priority", self.asks_made[name])), step.get("relax", True)
            places = dict.fromkeys(step.get("hosts", ()), True)
            places |= {self.racks.get(host, DEFAULT_RACK): relax for host in places}
            places |= dict.fromkeys(step.get("racks", ()), True)
            rows = [Ask(key, size, step["count"], place, relaxed) for place, relaxed in places.items()]
            self.allocate(name, asks=(*rows, Ask(key, size, step["count"], ANYWHERE, relax, step.get("label", ""))))
        elif name := step.get("blacklist"):
            self.allocate(
                name, blacklist_added=tuple(step.get("add", ())), blacklist_removed=tuple(step.get("remove", ()))
            )
        elif host := step.get("leave"):
            self.step(events.NodeLeft(NodeId(host, 1)))
        elif node := step.get("join"):
            self.join(node)
        elif name := step.get("finish"):
            attempt = self.apps[name].attempts[-1]
            self.step(events.FinishMaster(attempt.id, FinalStatus.SUCCEEDED))
            if container := self.apps[name].containers.get(attempt.master_container):
                node = self.core.state.nodes[container.assignment.node.id]
                status = ContainerStatus(container.id, ContainerState.COMPLETE, 0)
                self.step(events.NodeHeartbeat(Heartbeat(node.id, node.last_response.response_id, (status,))))

    def submit(self, name: str, size: Resource, step: Step) -> None:
        app_id, user = self.step(events.NewApplication()), step.get("user", "alice")
        submission = Submission(
            name=name,
            queue=step.get("queue", "default"),
            master=Launch("true"),
            master_size=size,
            max_attempts=1,
            priority=step.get("priority"),
            label=step.get("label", ""),
        )
        self.step(events.Submit(app_id, user, submission, tuple(self.scenario.get("groups", {}).get(user, [user]))))
        self.apps[name] = self.core.state.applications[app_id]

    def allocate(self, name: str, **fields: Any) -> None:
        attempt = self.apps[name].attempts[-1]
        response_id = attempt.last_answer.response_id if attempt.last_answer else 0
        updates = self.step(events.Allocate(attempt.id, response_id, **fields)).allocation
        self.preempted[name] += sum(status.exit_status == ExitStatus.PREEMPTED for status in updates.completed)

    def settle(self, preempting: bool) -> None:
        """Pass seconds until nothing changes. Only a preempt step has rounds of preemption."""
        self.scheduler.policy.preemption_interval_ms = self.interval_ms if preempting else None
        before, quiet = None, 0
        for _ in range(2000):
            self.now_ms += 1000
            self.step(events.Tick())
            for name, app in self.apps.items():
                state = app.attempts[-1].state if app.attempts else None
                if state is AttemptState.LAUNCHED:
                    self.step(events.RegisterMaster(app.attempts[-1].id))
                elif state is AttemptState.RUNNING:
                    self.allocate(name)
            after = {name: figures | {"reserved_mb": 0} for name, figures in self.figures().items()}
            before, quiet = after, quiet + 1 if after == before else 0
            if quiet >= QUIET_ROUNDS:
                return
        raise MohairError("it never settles")

    def figures(self) -> dict[str, Step]:
        return {name: self.figures_of(name, app) for name, app in self.apps.items()}

    def figures_of(self, name: str, app: Application) -> Step:
        report = reports.application(app, self.now_ms)
        workers = (container.assignment for container in app.containers.values() if not container.assignment.for_master)
        return {
            "state": report.state,
            "queue": report.queue,
            "containers": report.container_count,
            "mb": report.used.memory_mib,
            "vcores": report.used.vcores,
            "preempted": self.preempted[name],
            "reserved_mb": sum(app_part.reserved.memory_mib for app_part in app.scheduler_app.partitions.values())
            if app.scheduler_app
            else 0,
            "hosts": dict(Counter(assignment.node.id.host for assignment in workers)),
        }


def _size(source: Step) -> Resource:
    gpus = ((GPU, source["gpus"]),) if source.get("gpus") else ()
    return Resource(source.get("mb", 1024), source.get("vcores", 1), gpus)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def differences(scenario: Step) -> Iterator[str]:
    """The differences from Hadoop at the first step that has any. After that the two clusters are not comparable."""
    player = Player(scenario)
    for number, step in enumerate(scenario["steps"], 1):
        ours, theirs = player.play(step), step.get("expect", {})
        found = []
        if "expect" in step and ours.get("error_class") != theirs.get("error_class"):
            found.append(
                f"the call gave {ours.get('error', 'no error')}, and on Hadoop {theirs.get('error', 'no error')}"
            )
        for name, expected in theirs.get("apps", {}).items():
            actual = ours["apps"].get(name, {})
            found += [
                f"{name} has {field} {actual.get(field)}, and on Hadoop {expected[field]}"
                for field in FIELDS
                if field in expected and actual.get(field) != expected[field]
            ]
        if found:
            yield from (f"step {number}: {difference}" for difference in found)
            return


def read(path: Path) -> list[Step]:
    text = path.read_text("utf-8-sig").strip()
    first, end = json.JSONDecoder().raw_decode(text)
    if isinstance(first, dict) and "steps" in first:
        return [first, *map(json.loads, filter(str.strip, text[end:].splitlines()))]
    return first["scenarios"] if isinstance(first, dict) else first


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        scenarios = [each for each in read(Path(sys.argv[1])) if not sys.argv[2:] or each["name"] in sys.argv[2:]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"{sys.argv[1]} is not a file of scenarios: {error}")
    agreeing, failed = 0, False
    for scenario in scenarios:
        try:
            found = list(differences(scenario))
        except (MohairError, KeyError) as error:
            found = [f"it cannot be played: {error!r}"]
        agreeing += not found
        failed |= bool(found) and not scenario.get("quirk")
        if found:
            note = " (a quirk of Hadoop)" if scenario.get("quirk") else ""
            print(f"{scenario['name']} differs{note}", *found, sep="\n  ")
    print(f"{agreeing} of {len(scenarios)} agree")
    sys.exit(failed)


if __name__ == "__main__":
    main()
