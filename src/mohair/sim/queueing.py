"""Gives each simulated node a queue, for a trace that has opportunistic tasks on a cluster that has enabled them."""

from collections.abc import Callable, Sequence

from mohair.manager.core.effects import Effect, LaunchMaster, Notify
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import Container
from mohair.model.requests import ExecutionType
from mohair.model.resources import Resource
from mohair.scheduler.node_queue import MADE_ROOM, QUEUE_IS_FULL, NodeQueue
from mohair.sim.event_queue import EventQueue
from mohair.sim.live_job import LiveJob
from mohair.sim.master_driver import MasterDriver
from mohair.sim.results import JobState
from mohair.sim.scenario import Scenario
from mohair.sim.workload import TraceJob


class QueueingDriver(MasterDriver):
    """Starts each task when its node's `NodeQueue` says so, and not as it is granted. A killed one goes at once.

    A task that waits is among its job's `running` and `queued`, and is not `busy`.
    """

    def __init__(
        self, jobs: Sequence[TraceJob], scenario: Scenario, clock: EventQueue, on_progress: Callable[[int], None]
    ) -> None:
        self._queues: dict[NodeId, NodeQueue] = {}
        self._present: dict[NodeId, dict[ContainerId, LiveJob]] = {}
        self._uncharged: dict[ContainerId, Resource] = {}  # The opportunistic ones that run.
        super().__init__(jobs, scenario, clock, on_progress)
        for node in self.shell.state.nodes.values():
            self._queues[node.id], self._present[node.id] = NodeQueue(node.capacity, scenario.queue_limit), {}
            self._report_queue(node.id)

    def _on_effects(self, effects: list[Effect], revokes: bool) -> None:
        super()._on_effects(effects, revokes)
        for effect in effects:
            if type(effect) is LaunchMaster:
                self._add(self._by_subject[effect.container.id.application], effect.container)
                self._plan_settling(effect.container.node)
            elif type(effect) is Notify and isinstance(effect.subject, NodeId):  # A container there was taken back.
                self._plan_settling(effect.subject)

    def _start_tasks(self, live: LiveJob, granted: Sequence[Container]) -> None:
        self.containers += len(granted)
        self.progress_ms = self._clock.now_ms
        for container in granted:
            group = live.plan.groups[container.key.allocation_id]
            live.running[container.id] = group, group.take()
            live.queued[container.id] = container, self._clock.now_ms + self._timing.master_lag_ms
        for container in granted:
            self._settle(container.node)
            if _is_opportunistic(container) and self._queues[container.node].is_full:
                self.shell.kill(container.node, container.id, *QUEUE_IS_FULL)
            else:
                self._add(live, container)
                self._settle(container.node)
        if live.queued:
            self.table.plan_sample(live)

    def _report_exits(self, now_ms: int) -> None:
        held = (live.app.containers.get(container) for live, container in self._exits[now_ms])
        nodes = {container.assignment.node.id: None for container in held if container}
        super()._report_exits(now_ms)
        for node in nodes:
            self._settle(node)

    def _master_exits(self, live: LiveJob) -> None:
        super()._master_exits(live)
        if node := live.app.attempts[-1].master_node:
            self._settle(node)

    def _lose_tasks(self, live: LiveJob, containers: Sequence[ContainerId]) -> None:
        for container in containers:
            self._unqueue(live, container)
        super()._lose_tasks(live, containers)

    def _close(self, live: LiveJob, state: JobState, reason: str) -> None:
        for container in list(live.queued):
            self._unqueue(live, container)
        super()._close(live, state, reason)

    def _add(self, live: LiveJob, container: Container) -> None:
        self._present[container.node][container.id] = live
        self._queues[container.node].add(container.id, container.size, _is_opportunistic(container))

    def _plan_settling(self, node: NodeId) -> None:
        """Have a node settled once the core's step is over."""
        self.busy += 1
        self._clock.at(self._clock.now_ms, self._settle_as_planned, node)

    def _settle_as_planned(self, node: NodeId) -> None:
        self.busy -= 1
        self._settle(node)

    def _settle(self, node: NodeId) -> None:
        """Drop a node's containers that have ended, and do what its queue then decides."""
        queue, present, live_ones = self._queues[node], self._present[node], self.shell.state.nodes[node].containers
        for container in [each for each in present if each not in live_ones]:
            queue.remove(container)
            live = present.pop(container)
            if size := self._uncharged.pop(container, None):
                live.hold_uncharged(size * -1, self._clock.now_ms)
        start, kill = queue.decide()
        for container in start:
            self._begin(present[container], container)
        for container in kill:
            self.shell.kill(node, container, *MADE_ROOM)
        if kill:
            self._settle(node)
        elif queue.is_full != (self.shell.queues[node].queued >= queue.limit):
            self._report_queue(node)

    def _report_queue(self, node: NodeId) -> None:
        self.shell.queues[node] = self._queues[node].status
        self.shell.heartbeat(node)

    def _begin(self, live: LiveJob, container_id: ContainerId) -> None:
        if not (waited := self._unqueue(live, container_id)):  # It is a master, or its job has given it up.
            return
        now_ms, (container, sent_ms), (group, task) = self._clock.now_ms, waited, live.running[container_id]
        start_ms, self.progress_ms = max(sent_ms, now_ms), now_ms
        if live.start_ms is None:
            live.note_start(start_ms, now_ms)
        if _is_opportunistic(container):
            self._uncharged[container_id] = container.size
            live.hold_uncharged(container.size, now_ms)
        (end_ms,) = self._timing.tasks_reported([container.node.port], start_ms, [group.tasks.durations_ms[task]])
        (self._exits.get(end_ms) or self._plan_exits(end_ms)).append((live, container_id))
        if not live.plan.unstarted:
            live.note_reason(None, now_ms)

    def _unqueue(self, live: LiveJob, container_id: ContainerId) -> tuple[Container, int] | None:
        """Count a task as started, as the plain driver does at its grant."""
        if waited := live.queued.pop(container_id, None):
            self.busy += 1
            live.plan.unstarted -= 1
        return waited


def _is_opportunistic(container: Container) -> bool:
    return container.key.execution_type is ExecutionType.OPPORTUNISTIC
