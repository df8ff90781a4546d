"""The manager's core on a virtual clock, with nodes that speak only when they have news."""

from collections.abc import Callable, Iterable
from random import Random
from typing import TypeVar

from msgspec.structs import replace

from mohair.manager.core import events
from mohair.manager.core.effects import Effect, WakeAt
from mohair.manager.core.engine import Manager
from mohair.manager.core.state import NEVER_MS
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import ContainerState, ContainerStatus
from mohair.model.resources import NOTHING
from mohair.model.tracking import Heartbeat, NodeAction, NodeRegistration
from mohair.scheduler.state import Assignment
from mohair.sim.event_queue import EventQueue
from mohair.sim.results import CapacityInterval
from mohair.sim.scenario import Scenario
from mohair.sim.timing import Allowance, CoarseTiming, HadoopTiming, Pace, Timing

Answer = TypeVar("Answer")

# Nodes beat now and then all the same, to collect the manager's notes for them. This is in containers for each node.
_BEAT_EVERY = 100


class Shell:
    """`on_effects` gets those of each step, and whether the step may have taken containers away.

    A node's port is its place among the scenario's machines.
    """

    def __init__(self, scenario: Scenario, event_queue: EventQueue) -> None:
        # Nobody falls silent here, so nothing expires and idle time has no events.
        never = dict.fromkeys(("master_expiry_ms", "node_expiry_ms", "grant_expiry_ms"), NEVER_MS)
        # A trace has no failures, so a master is lost only through the cluster, and always gets another try.
        settings = replace(scenario.settings, default_attempts=2, most_attempts=2, **never)
        self._manager = Manager(settings, 0, durable=False)
        self.state = self._manager.state
        self.scheduler = self.state.scheduler
        self.wake_ms: int | None = None
        self.resting = 0
        self._since_beats = 0
        self._event_queue = event_queue
        self.on_effects: Callable[[list[Effect], bool], None] = lambda effects, revokes: None
        self._dice = Random(scenario.seed)
        self._allowances: dict[NodeId, Allowance] = {}
        self._pace = scenario.heartbeats.pace if scenario.heartbeats else Pace()
        beats, count = scenario.heartbeats, len(scenario.machines)
        self.timing = (
            HadoopTiming(beats, count, scenario.seed) if beats else CoarseTiming() if scenario.coarse else Timing()
        )
        if self._pace != Pace():
            self.scheduler.set_assignment_limit(self._must_rest)
        self.turned_away: list[str] = []
        for number, machine in enumerate(scenario.machines):
            registration = NodeRegistration(
                NodeId(machine.name, number), 0, machine.capacity, rack=machine.rack, label=machine.label
            )
            if (orders := self.step(events.NodeJoined(registration))).action is NodeAction.SHUTDOWN:
                self.turned_away.append(orders.reason)
        self.racks = {host.id.host: host.rack for host in self.scheduler.tree.nodes.values()}

    def step(self, event: events.Event[Answer], revokes: bool = False) -> Answer:
        answer, effects = self._manager.step(self._event_queue.now_ms, event)
        if effects:
            if type(last := effects[-1]) is WakeAt:
                self.wake_ms = last.at_ms
                self._event_queue.at(last.at_ms, self._wake, last.at_ms)
            self.on_effects(effects, revokes)
        return answer

    def end_workers(self, containers: list[ContainerId]) -> None:
        self.step(events.WorkersDone(containers))
        self._since_beats += len(containers)
        if self._since_beats > _BEAT_EVERY * len(self.state.nodes):
            self._since_beats = 0
            for node in list(self.scheduler.tree.nodes):
                self.beat(node)

    def beat(self, node: NodeId, *exited: ContainerId) -> None:
        statuses = tuple(ContainerStatus(container, ContainerState.COMPLETE, 0) for container in exited)
        self.step(events.NodeHeartbeat(Heartbeat(node, self.state.nodes[node].last_response.response_id, statuses)))

    def lose_nodes(self, count: int) -> None:
        """They are drawn at random, and the manager learns of it at once."""
        present = list(self.scheduler.tree.nodes)
        self.scheduler.paused = True
        for node in self._dice.sample(present, min(count, len(present))):
            self.step(events.NodeLeft(node), revokes=True)
        self.place()

    def era(self, queues: Iterable[str]) -> CapacityInterval:
        """The one that ends now."""
        capacity = sum((each.nodes.capacity for each in self.scheduler.tree.partitions.values()), NOTHING)
        return CapacityInterval(
            self._event_queue.now_ms, capacity, {path: self.scheduler.steady_share(path) for path in queues}
        )

    def place(self) -> None:
        self.scheduler.paused = False
        self.step(events.Tick(), revokes=self.wake_ms is not None and self.wake_ms <= self._event_queue.now_ms)

    def _wake(self, at_ms: int) -> None:
        if at_ms == self.wake_ms:
            self.wake_ms = None
            self.step(events.Tick(), revokes=True)

    def _must_rest(self, placement: Assignment) -> bool:
        """A grant is made at once, and counted towards the node's next heartbeat."""
        node = placement.node.id
        beat_ms = self.timing.node_reports(node.port, self._event_queue.now_ms)
        if not (allowance := self._allowances.get(node)) or allowance.at_ms != beat_ms:
            allowance = self._allowances[node] = Allowance(beat_ms, placement.node.free)
        if used_up := allowance.is_used_up_by(placement, self._pace):
            self.resting += 1
            self._event_queue.at(self.timing.node_reports(node.port, beat_ms + 1), self._resume, node)
        return used_up

    def _resume(self, node: NodeId) -> None:
        self.resting -= 1
        self.scheduler.uncordon(node)
        if self.scheduler.is_anyone_waiting():
            self.place()
