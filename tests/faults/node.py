"""A node that keeps the agent's promises: its records outlive a crash, and what is leased stops with the lease."""

from msgspec.structs import replace

from mohair.manager.core import events
from mohair.model.errors import ContainerAlreadyStartedError, InvalidContainerError, StandbyError, UnreachableError
from mohair.model.jobs import UNLIMITED
from mohair.model.records import ContainerState, ContainerStatus, ExitStatus
from mohair.model.requests import ExecutionType
from mohair.model.tracking import Heartbeat, NodeAction, NodeRegistration, RunningContainer
from mohair.scheduler.node_queue import MADE_ROOM, QUEUE_IS_FULL, NodeQueue
from tests.faults.network import Alarm, Process
from tests.faults.supervisor import USUAL_GRACE_MS, Runner, Supervisor

_HEARTBEAT_MS = 2000


def _is_opportunistic(container):
    return container.key.execution_type is ExecutionType.OPPORTUNISTIC


class Node:
    """`running` and `unacknowledged` have the containers that were started by a call, and `supervisor` the others.

    A node that does not `take_batches` has no incarnation, as Hadoop's has none. An opportunistic container is
    among the `running` while it waits, too.
    """

    def __init__(self, run, node_id, capacity, expiry_ms, takes_batches):
        self.id, self.name = node_id, node_id.host
        self.started_ms = None
        self.healthy, self.is_full = True, False
        self.running, self.unacknowledged, self.applications = {}, {}, {}
        self.supervisor = Supervisor(self.name)
        self.updates = Alarm(run.clock)
        self._run = run
        self._capacity = capacity
        self._takes_batches = takes_batches
        self._expiry_ms = expiry_ms
        self._lease_from_ms = 0
        self._started = set()
        self._on_end, self._waiting = {}, {}
        self._unreported, self._reports = [], {}
        self.start()

    def start(self):
        self.started_ms, self._manager_id = self._run.clock.now_ms, None
        self._gone = {}  # Containers that are not to begin, and whether each has ended here.
        self._queue, self._queued = NodeQueue(self._capacity, self._run.queue_limit), {}
        self._settle()
        self._agent = Process(self._run.clock, self._report())

    def crash(self, for_ms, whole_machine):
        if self.started_ms is not None:
            self.started_ms, self._agent.alive = None, False
            if whole_machine:
                self._run.job_checker.node_restarted(self.id)
                self.supervisor.lose_journal(self._run.rng)
                self._end_all()
            self._run.clock.after(for_ms, self.start)

    def shut_down(self, for_ms, comes_back_as):
        """End all that runs and leave the cluster, which may hear of those ends first. Come back with this capacity."""
        if self.started_ms is not None:
            self._end_all()
            self._capacity, run = comes_back_as, self._run
            run.clock.after(run.rng.choice([0, 100]), lambda: self._leave(for_ms))

    def _leave(self, for_ms):
        if self.started_ms is not None:
            self._end_all()
            self.crash(for_ms, whole_machine=False)
            if self._run.manager.started_ms is not None and self._run.rng.random() < 0.7:
                self._run.manager.step(events.NodeLeft(self.id))

    def alive(self):
        """The ids of all that run here."""
        return [*self.running, *(runner.container.id for runner in self.supervisor.live())]

    def starting(self, container, manager_id, batch=None):
        def serve(reply):
            if self._manager_id is None or self._has_lapsed():
                raise StandbyError
            if container.id in self._started:
                raise ContainerAlreadyStartedError
            if manager_id != self._manager_id:
                raise InvalidContainerError
            self._started.add(container.id)
            self._run.checker.started(container, self)
            self.running[container.id] = container
            self.applications[container.id.application] = None
            if not _is_opportunistic(container):
                self._on_end[container.id] = self._run.begin(container, self, batch)
            elif self._queue.is_full:
                self.end(container.id, QUEUE_IS_FULL[0])
            else:
                self._waiting[container.id] = None
            self._settle()
            reply()

        return serve

    def resize(self, changed):
        if (container := self.running.get(changed.id)) and changed.version > container.version:
            self.running[changed.id] = replace(container, size=changed.size, version=changed.version, key=changed.key)
            self._settle()

    def end(self, container_id, code):
        if self.running.pop(container_id, None):
            self._waiting.pop(container_id, None)
            if on_end := self._on_end.pop(container_id, None):
                on_end(code)
            status = self.unacknowledged[container_id] = ContainerStatus(container_id, ContainerState.COMPLETE, code)
            self._unreported.append(status)
            self._run.checker.exits[container_id] = code
            self.updates.ring()

    def reported(self, report):
        self._reports[report.container] = report
        if report.number > 1 or not report.running:
            self.updates.ring()

    def runner_ended(self, runner):
        self._unreported.append(runner.status)
        self._reports.pop(runner.container.id, None)
        if runner.report:
            self._reports[runner.container.id] = runner.report
        self.updates.ring()

    def _settle(self):
        """Bring the agent's queue up to date, and do what it decides. The heartbeat after each end does this."""
        if not self._queue.limit or self.started_ms is None:
            return
        present = {each.id: each for each in self._containers()}
        for container_id in [each for each in self._queued if each not in present]:
            self._queue.remove(container_id)
        for each in present.values():
            if each.id in self._queued:
                self._queue.change(each.id, each.size, _is_opportunistic(each))
            else:
                self._queue.add(each.id, each.size, _is_opportunistic(each), each.id not in self._waiting)
        self._queued = present
        start, kill = self._queue.decide()
        for container_id in start:
            del self._waiting[container_id]
            self._on_end[container_id] = self._run.begin(present[container_id], self, None)
        for container_id in kill:
            self.end(container_id, MADE_ROOM[0])
        if kill:
            self._settle()
        begun = [each for each in self._containers() if each.id not in self._waiting]
        self._run.checker.shares_room(self.id, begun, self._capacity)

    def _end_all(self):
        self._run.job_checker.harmed.update(self.alive())
        for container_id in list(self.running):
            self.end(container_id, ExitStatus.ABORTED)
        for runner in self.supervisor.live():
            runner.stop(ExitStatus.ABORTED)

    def _containers(self):
        return [*self.running.values(), *(runner.container for runner in self.supervisor.live())]

    def _statuses(self, ended):
        state, containers = ContainerState.RUNNING, self._containers()
        live = [ContainerStatus(c.id, state, size=c.size, execution_type=c.key.execution_type) for c in containers]
        return (*live, *ended)

    def _registration(self):
        runners = self.supervisor.runners.values()
        self._unreported, self._reports = [], {}
        return NodeRegistration(
            self.id,
            0,
            self._capacity,
            self._statuses([*self.unacknowledged.values(), *(each.status for each in runners if each.status)]),
            tuple(self.applications),
            running=tuple(RunningContainer(c.id, c.size, c.key, 0, c.version, c.tags) for c in self._containers()),
            incarnation=self.supervisor.incarnation if self._takes_batches else "",
            reports=tuple(runner.report for runner in runners if runner.report),
        )

    def _heartbeat(self, response_id):
        self._settle()
        queue = self._queue.status if self._queue.limit else None
        statuses, reports = self._statuses(self._unreported), tuple(self._reports.values())
        self._unreported, self._reports = [], {}
        return Heartbeat(self.id, response_id, statuses, self.healthy, full=self.is_full, reports=reports, queue=queue)

    def _report(self):
        while True:
            self._manager_id, manager_id = None, self._run.manager.started_ms
            sent_ms = self._run.clock.now_ms
            try:
                response = yield self._call(events.NodeJoined(self._registration()))
            except UnreachableError:
                continue
            if response.action is NodeAction.NORMAL:
                self._manager_id = manager_id
                if not self.supervisor.live():
                    self._renew_lease(sent_ms)
            while response.action is NodeAction.NORMAL:
                self.updates.clear()
                heartbeat, response = events.NodeHeartbeat(self._heartbeat(response.response_id)), None
                sent_ms = self._run.clock.now_ms
                while not response:
                    try:
                        response = yield self._call(heartbeat)
                    except UnreachableError:
                        yield 300
                if response.action is NodeAction.NORMAL:
                    self._apply(response)
                    self._settle()
                    batches = response.jobs.batches if response.jobs else ()
                    if batches and batches[-1].incarnation != self.supervisor.incarnation:
                        break  # The manager has taken an old registration for the last.
                    self._renew_lease(sent_ms)
                    yield self.updates.wait(_HEARTBEAT_MS)
            if response.action is NodeAction.SHUTDOWN:
                self._manager_id = None
                self._end_all()
                yield _HEARTBEAT_MS

    def _call(self, event):
        manager = self._run.manager
        return self._run.network.call(self.name, manager, manager.answering_node(event))

    def _has_lapsed(self, expiry_ms=0):
        ends_ms = self._lease_from_ms + (expiry_ms or self._expiry_ms) * 9 // 10
        return expiry_ms != UNLIMITED and self._run.clock.now_ms >= ends_ms

    def _renew_lease(self, sent_ms):
        self._lease_from_ms, clock = sent_ms, self._run.clock
        self._enforce_lease()
        for expiry_ms in {self._expiry_ms, *(each.expiry_ms for each in self.supervisor.live() if each.expiry_ms > 0)}:
            left_ms = max(sent_ms + expiry_ms * 9 // 10 - clock.now_ms, 0)
            clock.after(left_ms, lambda: self._lease_from_ms == sent_ms and self._enforce_lease())

    def _enforce_lease(self):
        """Masters' containers are ended, as on a node of 0.1. To their manager that is one thing they might do."""
        if self._has_lapsed():
            self._run.job_checker.harmed.update(self.running)
            for container_id in list(self.running):
                self.end(container_id, ExitStatus.ABORTED)
        for runner in self.supervisor.live():
            if self._has_lapsed(runner.expiry_ms):
                runner.is_frozen = True
            elif runner.is_frozen:
                runner.thaw()

    def _apply(self, response):
        runners, rng = self.supervisor.runners, self._run.rng
        for start in response.jobs.batches if response.jobs else ():
            self._take(start, response.jobs.launches)
        for container_id in response.acknowledged:
            self.unacknowledged.pop(container_id, None)
            if container_id in runners and runners[container_id].status:
                del runners[container_id]
                self._gone[container_id] = True
        stops = [*(response.jobs.stops if response.jobs else ()), *((each, USUAL_GRACE_MS) for each in response.kill)]
        for container_id, grace_ms in stops:
            if runner := runners.get(container_id):
                runner.stop(ExitStatus.KILLED_BY_MANAGER, min(rng.choice([0, 0, 30, grace_ms]), grace_ms))
            else:
                self._gone.setdefault(container_id, False)
                self._started.add(container_id)
                self.end(container_id, ExitStatus.KILLED_BY_MANAGER)
        for container in response.resized:
            self.resize(container)
        for application in response.ended_applications:
            for container_id in [each for each in self.running if each.application == application]:
                self.end(container_id, ExitStatus.KILLED_AFTER_APPLICATION)
            for container_id in [each for each in runners if each.application == application]:
                runners[container_id].stop(ExitStatus.KILLED_AFTER_APPLICATION)
                del runners[container_id]
            self.unacknowledged = {c: end for c, end in self.unacknowledged.items() if c.application != application}
            self.applications.pop(application, None)

    def _take(self, start, launches):
        batch, runners = start.batch, self.supervisor.runners
        if start.incarnation != self.supervisor.incarnation or self._gone.get(batch.container):
            return
        if runner := runners.get(batch.container):
            runner.take(batch)
            if runner.status and runner.report and batch.container in self._reports:
                self._reports[batch.container] = runner.report
        elif start.container and str(batch.container.application) in launches:
            runner = runners[batch.container] = Runner(self._run, self, start.container, start.expiry_ms)
            runner.is_frozen = self._has_lapsed(start.expiry_ms)
            self.applications[batch.container.application] = None
            runner.take(batch, after_ms=self._run.rng.choice([1, 1, 1, 700]))  # Its files may take a while.
            if batch.container in self._gone:
                runner.stop(ExitStatus.KILLED_BY_MANAGER)
