"""A node that keeps the agent's promises: its records outlive a crash, and it runs nothing past its lease."""

from mohair.manager.core import events
from mohair.model.errors import ContainerAlreadyStartedError, InvalidContainerError, StandbyError, UnreachableError
from mohair.model.records import ContainerState, ContainerStatus, ExitStatus
from mohair.model.tracking import Heartbeat, NodeAction, NodeRegistration, RunningContainer
from tests.faults.network import Process


class Node:
    def __init__(self, run, node_id, capacity, lease_ms):
        self.id, self.name = node_id, node_id.host
        self.started_ms = None
        self.running, self.unacknowledged, self.applications = {}, {}, {}
        self._run = run
        self._capacity = capacity
        self._lease_ms = lease_ms
        self._lease_ends_ms = 0
        self._started = set()
        self._masters = {}
        self._unreported = []
        self.start()

    def start(self):
        self.started_ms, self._manager_id = self._run.clock.now_ms, None
        self._agent = Process(self._run.clock, self._report())

    def crash(self, for_ms, whole_machine):
        if self.started_ms is not None:
            self.started_ms, self._agent.alive = None, False
            if whole_machine:
                self._end_all()
            self._run.clock.after(for_ms, self.start)

    def starting(self, container, manager_id):
        def serve(reply):
            if self._manager_id is None or self._run.clock.now_ms >= self._lease_ends_ms:
                raise StandbyError
            if container.id in self._started:
                raise ContainerAlreadyStartedError
            if manager_id != self._manager_id:
                raise InvalidContainerError
            self._started.add(container.id)
            self.running[container.id] = container
            self.applications[container.id.application] = None
            self._masters[container.id] = self._run.begin(container, self)
            reply()

        return serve

    def end(self, container_id, code):
        if self.running.pop(container_id, None):
            if master := self._masters.pop(container_id):
                master.die()
            status = self.unacknowledged[container_id] = ContainerStatus(container_id, ContainerState.COMPLETE, code)
            self._unreported.append(status)
            self._run.checker.exits[container_id] = code

    def _end_all(self):
        for container_id in list(self.running):
            self.end(container_id, ExitStatus.ABORTED)

    def _statuses(self, ended):
        return (*(ContainerStatus(each, ContainerState.RUNNING) for each in self.running), *ended)

    def _report(self):
        while True:
            self._manager_id, self._unreported = None, []
            residents = tuple(RunningContainer(c.id, c.size, c.key, tags=c.tags) for c in self.running.values())
            statuses = self._statuses(self.unacknowledged.values())
            registration = NodeRegistration(
                self.id, 0, self._capacity, statuses, tuple(self.applications), running=residents
            )
            manager_id = self._run.manager.started_ms
            try:
                response = yield from self._call(events.NodeJoined(registration))
            except UnreachableError:
                continue
            self._manager_id = manager_id
            while response.action is NodeAction.NORMAL:
                self._apply(response)
                yield 100 if self._unreported else 1500
                heartbeat, self._unreported = (
                    Heartbeat(self.id, response.response_id, self._statuses(self._unreported)),
                    [],
                )
                response = None
                while not response:
                    try:
                        response = yield from self._call(events.NodeHeartbeat(heartbeat))
                    except UnreachableError:
                        yield 300

    def _call(self, event):
        manager, clock = self._run.manager, self._run.clock
        ends_ms = clock.now_ms + self._lease_ms
        response = yield self._run.network.call(self.name, manager, manager.answering(event))
        if response.action is NodeAction.NORMAL:
            self._lease_ends_ms = ends_ms
            clock.after(ends_ms - clock.now_ms, lambda: self._lease_ends_ms == ends_ms and self._end_all())
        return response

    def _apply(self, response):
        for container_id in response.acknowledged:
            self.unacknowledged.pop(container_id, None)
        for container_id in response.kill:
            self._started.add(container_id)
            self.end(container_id, ExitStatus.KILLED_BY_MANAGER)
        for application in response.ended_applications:
            for container_id in [each for each in self.running if each.application == application]:
                self.end(container_id, ExitStatus.KILLED_AFTER_APPLICATION)
            self.unacknowledged = {c: end for c, end in self.unacknowledged.items() if c.application != application}
            self.applications.pop(application, None)
