"""What must hold whatever goes wrong. It sees what really happened, as no party to it does."""

from mohair.model.records import ContainerState, ExitStatus, NodeState

_BY_DESIGN = ("completed application", "preempted", "expired since it was unused")


class Checker:
    def __init__(self, run):
        self.exits = {}
        self.released = set()
        self._run = run
        self._granted = {}
        self._placed = {}
        self._given_up = set()
        self._outcomes = {}

    def was_granted(self, container_id):
        return container_id in self._granted

    def key_of(self, container_id):
        return self._granted[container_id].key

    def granted(self, containers):
        for container in containers:
            assert container.id not in self._granted, f"{container.id} was granted twice"
            self._granted[container.id] = container

    def gang_is_whole(self, key, left):
        assert not key.gang or left == 0, f"{key} came without {left} of its members"

    def promised(self, app_id, outcome):
        """An outcome that a caller has been told is final."""
        if outcome:
            assert self._outcomes.setdefault(app_id, outcome) == outcome, f"{app_id} has become {outcome}"

    def master_started(self, job):
        job.masters_started += 1
        assert job.submission.max_attempts > 1 or job.masters_started == 1, f"{job.id} ran twice"

    def node_given_up(self, node_id, state):
        self._given_up.update(each for each, node in self._placed.items() if node == node_id)
        running = self._run.nodes[node_id].running
        assert state is not NodeState.LOST or not running, f"{node_id} was declared lost while it ran {list(running)}"

    def recorded(self, report):
        self._placed[report.id] = report.node
        if report.state is ContainerState.COMPLETE and report.id in self._run.nodes[report.node].running:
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
        assert not run.manager.saved
        assert not state.unsaved_ends
        assert all(host.free == host.capacity for host in state.scheduler.tree.nodes.values())
        for node in run.nodes.values():
            assert (node.running, node.unacknowledged, node.applications) == ({}, {}, {}), node.id

    def _may_fail(self, job):
        """One that may be tried only once, if its master ran and died, or its node was lost."""
        masters = [each for each in self._granted if each.application == job.id and self._run.is_master(each)]
        return job.submission.max_attempts == 1 and any(self.exits.get(m) or m in self._given_up for m in masters)

    def _had_cause(self, end):
        by_design = any(words in end.diagnostics for words in _BY_DESIGN)
        return by_design or end.id in self.released or end.id in self._given_up
