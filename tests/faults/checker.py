"""What must hold for applications and containers, judged by what really happened, which no party to it sees."""

from collections import Counter

from mohair.manager.core.state import Deadline
from mohair.model.jobs import UNLIMITED
from mohair.model.records import ContainerState, ExitStatus, NodeState
from mohair.model.requests import ExecutionType
from mohair.model.resources import NOTHING

_BY_DESIGN = ("completed application", "preempted", "expired since it was unused", "was silent for")


class Checker:
    def __init__(self, run):
        self.exits = {}
        self.changes = Counter()
        self.released = set()
        self.sizes_asked = set()
        self.given_up = set()
        self._run = run
        self._granted = {}
        self._placed = {}
        self._ended = set()
        self._preempted = set()
        self._outcomes = {}

    def was_granted(self, container_id):
        return container_id in self._granted

    def was_taken(self, container_id):
        """Whether a manager has written it off, so that it may run on for a moment beside its replacement."""
        return container_id in self._ended or container_id in self.given_up or container_id in self.released

    def key_of(self, container_id):
        return self._granted[container_id].key

    def granted(self, containers):
        for container in containers:
            assert container.id not in self._granted, f"{container.id} was granted twice"
            self._granted[container.id] = container
            self.sizes_asked.add((container.id, container.size))

    def never_told(self, attempt):
        """A master that has not heard what it inherits disowns that when it registers again."""
        earlier = [
            each for each in self._granted if each.application == attempt.application and each.attempt != attempt
        ]
        self.released.update(earlier)

    def resized(self, kind, container):
        self.changes[kind] += 1
        assert (container.id, container.size) in self.sizes_asked, f"{container.id} never asked for {container.size}"

    def started(self, container, node):
        if "apart" in container.tags:
            beside = [each.id for each in node.running.values() if "apart" in each.tags]
            rivals = [each for each in beside if each.attempt == container.id.attempt and not self.was_taken(each)]
            assert not rivals or self.was_taken(container.id), f"{container.id} runs beside {rivals}"

    def shares_room(self, node_id, begun, capacity):
        """Opportunistic containers run only in room that is spare."""
        used = sum((each.size for each in begun), NOTHING)
        has_any = any(each.key.execution_type is ExecutionType.OPPORTUNISTIC for each in begun)
        assert used.fits_in(capacity) or not has_any, f"{node_id} runs opportunistic containers with no room for them"

    def gang_is_whole(self, key, left, completed):
        """Any member that a master is not given was lost with its node on the way, and the master hears of that."""
        lost = sum(status.id not in self._granted for status in completed)
        assert not key.gang or left <= lost, f"{key} came without {left} of its members"

    def promised(self, app_id, outcome):
        """An outcome that a caller has been told is final."""
        if outcome:
            assert self._outcomes.setdefault(app_id, outcome) == outcome, f"{app_id} has become {outcome}"

    def master_started(self, job):
        job.masters_started += 1
        assert job.submission.max_attempts > 1 or job.masters_started == 1, f"{job.id} ran twice"

    def node_given_up(self, node):
        self.forgotten(node.id)
        truth = self._run.nodes[node.id]
        leased = [each for each in truth.supervisor.live() if each.expiry_ms != UNLIMITED and not each.is_frozen]
        running = [*truth.running, *(each.container.id for each in leased)]
        assert node.state is not NodeState.LOST or not running, f"{node.id} was declared lost while it ran {running}"

    def forgotten(self, node_id):
        self.given_up.update(each for each, where in self._placed.items() if where == node_id)

    def placed(self, container_id, node_id):
        self._placed[container_id] = node_id

    def recorded(self, report, node):
        is_new, self._placed[report.id] = report.id not in self._placed, report.node
        if report.state is not ContainerState.COMPLETE:
            is_adopted = report.id.epoch < self._run.manager.epoch
            is_late = is_new and not is_adopted and node.drain and report.created_ms > node.drain.began_ms
            assert not is_late, f"{report.id} was granted on {node.id}, which drains"
            return
        is_expired = "was silent for" in report.diagnostics
        assert not is_expired or report.id not in self._run.nodes[report.node].running, f"{report.id} still runs"
        if node.state is NodeState.UNHEALTHY or node.has_left or is_expired:
            self.given_up.add(report.id)
        if report.id in self._ended:  # Its kill was lost in a crash, and the next manager adopted it.
            return
        self._ended.add(report.id)
        if report.exit_status == ExitStatus.PREEMPTED:
            self._preempted.add(report.id)
        if report.id in self._run.nodes[report.node].running and report.id in self._granted:
            assert self._had_cause(report), f"{report.id} was ended for no cause: {report.diagnostics}"

    def told(self, status):
        """A master hears the true exit code, unless the container was taken from it."""
        truth = self.exits.get(status.id)
        has_started = truth is not None or status.id in self._run.nodes[self._granted[status.id].node].running
        if status.exit_status != truth and (has_started or status.exit_status != ExitStatus.ABORTED):
            assert self._had_cause(status), f"{status.id} ended with {truth}, and its master heard {status}"

    def check_outcome(self):
        run, state = self._run, self._run.manager.state
        for job in run.jobs:
            assert job.acknowledged, f"{job.id} was never taken"
            assert job.id in run.manager.ended, f"{job.id} did not end"
            report = run.manager.ended[job.id]
            allowed = {"SUCCEEDED"}
            allowed |= {"KILLED"} if job.killed_after_ms is not None else set()
            allowed |= {"FAILED"} if self._may_fail(job) else set()
            self.promised(job.id, report.final_status)
            assert report.final_status in allowed, f"{job.id} is {report.final_status}: {report.diagnostics}"
            assert report.final_status != "SUCCEEDED" or len(job.done) >= job.tasks
        for job in run.hosted:
            assert job.id in run.manager.ended, f"{job.id} did not end"
            self.promised(job.id, run.manager.ended[job.id].final_status)
            run.job_checker.check_outcome(job)
        assert not run.manager.saved
        assert not state.unsaved_ends
        assert not any((Deadline.CONTAINER_EXPIRY, app) in state.timers for app in state.applications)
        assert not state.scheduler.tree.cache.roomy
        assert not state.scheduler.opportunistic.asking
        assert not any(host.opportunistic for host in state.scheduler.tree.nodes.values())
        assert all(host.free == host.capacity for host in state.scheduler.tree.nodes.values())
        for node in run.nodes.values():
            left = [*node.running, *node.unacknowledged, *node.applications, *node.supervisor.runners]
            assert not left, f"{left} is left on {node.id}"
        for node in state.nodes.values():
            assert (node.containers, node.to_start) == ({}, {}), node.id

    def _may_fail(self, job):
        """One that may be tried only once, if its master ran and died, or was preempted, or its node was lost."""
        masters = [each for each in self._granted if each.application == job.id and self._run.is_master(each)]
        is_lost = any(self.exits.get(m) or m in self.given_up or m in self._preempted for m in masters)
        return job.submission.max_attempts == 1 and is_lost

    def _had_cause(self, end):
        by_design = any(words in end.diagnostics for words in _BY_DESIGN)
        return by_design or end.id in self.released or end.id in self.given_up
