"""The manager's core on a virtual clock, with nodes that send a heartbeat only when something has changed."""

from collections.abc import Callable, Iterable
from random import Random
from typing import TypeVar

from msgspec.structs import replace

from mohair.manager.core import events
from mohair.manager.core.effects import Effect, WakeAt
from mohair.manager.core.engine import Manager
from mohair.manager.core.state import NEVER_MS
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import ContainerState, ContainerStatus, NodeQueueStatus
from mohair.model.resources import NOTHING
from mohair.model.tracking import Heartbeat, NodeAction, NodeRegistration
from mohair.scheduler.state import Assignment
from mohair.sim.event_queue import EventQueue
from mohair.sim.results import CapacityInterval
from mohair.sim.scenario import Scenario
from mohair.sim.timing import (
    AssignmentLimit,
    AssignmentTiming,
    CoarseTiming,
    HadoopTiming,
    HeartbeatAssignments,
    Timing,
)

Answer = TypeVar("Answer")

# Nodes still send a heartbeat after this many containers each, to collect the manager's commands for them.
_HEARTBEAT_EVERY = 100


class Shell:
    """Steps the core, and stands in for its nodes.

    `on_effects` gets the effects of each step, and whether the step may have taken containers away. A node's port is
    its place among the scenario's machines.
    """

    def __init__(self, scenario: Scenario, clock: EventQueue, on_effects: Callable[[list[Effect], bool], None]) -> None:
        # Nothing expires here, so idle time has no events.
        never = dict.fromkeys(("master_expiry_ms", "node_expiry_ms", "grant_expiry_ms"), NEVER_MS)
        # A trace has no failures, so a master is lost only through the cluster, and always gets another try.
        settings = replace(scenario.settings, default_attempts=2, max_attempts=2, **never)
        self._manager = Manager(settings, 0, durable=False)
        self.state = self._manager.state
        self.scheduler = self.state.scheduler
        self.wake_ms: int | None = None
        self.cordoned = 0
        self._since_heartbeats = 0
        self._clock = clock
        self._on_effects = on_effects
        self.queues: dict[NodeId, NodeQueueStatus] = {}  # What each node's heartbeats say, if it has a queue.
        self._rng = Random(scenario.seed)
        self._assigned: dict[NodeId, HeartbeatAssignments] = {}
        self._limit = scenario.heartbeats.limit if scenario.heartbeats else AssignmentLimit()
        self.timing = CoarseTiming() if scenario.coarse else Timing()
        if scenario.heartbeats:
            timing = AssignmentTiming if scenario.heartbeats.only_assigns else HadoopTiming
            self.timing = timing(scenario.heartbeats, len(scenario.machines), scenario.seed)
        if self._limit != AssignmentLimit():
            self.scheduler.set_assignment_limit(self._must_cordon)
        self.refusals: list[str] = []
        for number, machine in enumerate(scenario.machines):
            node = NodeId(machine.name, number)
            registration = NodeRegistration(node, 0, machine.capacity, rack=machine.rack, label=machine.label)
            if (response := self.step(events.NodeJoined(registration))).action is NodeAction.SHUTDOWN:
                self.refusals.append(response.reason)
        self.racks = {each.id.host: each.rack for each in self.scheduler.tree.nodes.values()}

    def step(self, event: events.Event[Answer], revokes: bool = False) -> Answer:
        answer, effects = self._manager.step(self._clock.now_ms, event)
        if effects:
            if type(last := effects[-1]) is WakeAt:
                self.wake_ms = last.at_ms
                self._clock.at(last.at_ms, self._wake, last.at_ms)
            self._on_effects(effects, revokes)
        return answer

    def end_workers(self, containers: list[ContainerId]) -> None:
        self.step(events.WorkersDone(containers))
        self._since_heartbeats += len(containers)
        if self._since_heartbeats > _HEARTBEAT_EVERY * len(self.state.nodes):
            self._since_heartbeats = 0
            for node in list(self.scheduler.tree.nodes):
                self.heartbeat(node)

    def end_bare_workers(self, workers: list[Assignment]) -> None:
        self.step(events.BareWorkersDone(workers))

    def record_bare_workers(self, workers: list[Assignment]) -> None:
        """Give the manager workers whose job is about to end. Meanwhile it may not grant that job any more."""
        was_paused, self.scheduler.paused = self.scheduler.paused, True
        self.step(events.RecordBareWorkers(workers))
        self.scheduler.paused = was_paused

    def catch_up(self) -> None:
        """Let the manager see the time and finish placing, as it would at any call."""
        if self.state.now_ms != self._clock.now_ms or not self.scheduler.tree.cache.search_done:
            self.end_bare_workers([])

    def heartbeat(self, node: NodeId, *exited: ContainerId) -> None:
        statuses = tuple(ContainerStatus(container, ContainerState.COMPLETE, 0) for container in exited)
        self._report(node, statuses)

    def kill(self, node: NodeId, container: ContainerId, exit_status: int, why: str) -> None:
        """Report that a node has ended a container of its own accord."""
        self._report(node, (ContainerStatus(container, ContainerState.COMPLETE, exit_status, why),), revokes=True)

    def lose_nodes(self, count: int) -> None:
        """Remove nodes that are drawn at random. The manager learns of it at once."""
        present = list(self.scheduler.tree.nodes)
        self.scheduler.paused = True
        for node in self._rng.sample(present, min(count, len(present))):
            self.step(events.NodeLeft(node), revokes=True)
        self.place()

    def interval(self, queues: Iterable[str]) -> CapacityInterval:
        """The capacity interval that ends now."""
        capacity = sum((each.nodes.capacity for each in self.scheduler.tree.partitions.values()), NOTHING)
        guarantees = {path: self.scheduler.steady_share(path) for path in queues}
        return CapacityInterval(self._clock.now_ms, capacity, guarantees)

    def place(self) -> None:
        self.scheduler.paused = False
        self.step(events.Tick(), revokes=self.wake_ms is not None and self.wake_ms <= self._clock.now_ms)

    def _report(self, node: NodeId, statuses: tuple[ContainerStatus, ...], revokes: bool = False) -> None:
        response_id = self.state.nodes[node].last_response.response_id
        self.step(events.NodeHeartbeat(Heartbeat(node, response_id, statuses, queue=self.queues.get(node))), revokes)

    def _wake(self, at_ms: int) -> None:
        if at_ms == self.wake_ms:
            self.wake_ms = None
            self.step(events.Tick(), revokes=True)

    def _must_cordon(self, assignment: Assignment) -> bool:
        """Count a grant, which is made at once, towards its node's next heartbeat, and say if that is now full."""
        node = assignment.node.id
        heartbeat_ms = self.timing.node_reports(node.port, self._clock.now_ms)
        if not (assigned := self._assigned.get(node)) or assigned.at_ms != heartbeat_ms:
            assigned = self._assigned[node] = HeartbeatAssignments(heartbeat_ms, assignment.node.free)
        if used_up := assigned.is_used_up_by(assignment, self._limit):
            self.cordoned += 1
            self._clock.at(self.timing.node_reports(node.port, heartbeat_ms + 1), self._uncordon, node)
        return used_up

    def _uncordon(self, node: NodeId) -> None:
        self.cordoned -= 1
        self.scheduler.uncordon(node)
        if self.scheduler.is_anyone_waiting():
            self.place()
