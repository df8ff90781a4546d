"""One seed: a small cluster and some jobs, a spell of faults, and then calm until all is done."""

import random

from mohair.model.ids import NodeId
from mohair.model.requests import Launch, Submission
from mohair.model.resources import Resource
from mohair.model.settings import ManagerSettings
from tests.faults.checker import Checker
from tests.faults.jobs import Job, Master, submitter
from tests.faults.manager import Server
from tests.faults.network import Clock, Network, Process
from tests.faults.node import Node
from tests.scheduler.policies import EVERY, PREEMPTS, capacity

POLICIES = [*EVERY.values(), (capacity(PREEMPTS), "a", "b")]
NODE_EXPIRY_MS = 15_000
FAULTS_MS = 25_000
CALM_MS = 600_000


class Run:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.clock = Clock(1_000_000)
        self.network = Network(self.clock, rng)
        self.checker = Checker(self)
        scheduler, *self._queues = rng.choice(POLICIES)
        settings = ManagerSettings(
            scheduler=scheduler,
            max_attempts=100,
            master_expiry_ms=60_000,
            node_expiry_ms=NODE_EXPIRY_MS,
            late_after_ms=rng.choice([None, 4500]),
            grant_expiry_ms=40_000,
            recovery_wait_ms=rng.choice([1, 4000, 4000]),
        )
        self.manager = Server(self, settings)
        ids = [NodeId(f"host{number}", 1) for number in range(3)]
        self.nodes = {each: Node(self, each, Resource(6144, 6), NODE_EXPIRY_MS * 4 // 5) for each in ids}
        self.jobs = [self._job() for _ in range(rng.randint(2, 6))]
        self.jobs_by_id = {}
        self._faulty = True

    def play(self):
        rng, network = self.rng, self.network
        for job in self.jobs:
            self.clock.after(rng.randrange(FAULTS_MS // 2), lambda job=job: Process(self.clock, submitter(self, job)))
        network.loss, network.lateness, network.repetition = (rng.choice([0, 0.02, 0.15]) for _ in range(3))
        self.manager.crash_rate = rng.choice([0, 0.002, 0.01])
        for _ in range(rng.randrange(6)):
            self.clock.after(rng.randrange(FAULTS_MS), self._inject_fault)
        self.clock.run(FAULTS_MS)
        network.loss = network.lateness = network.repetition = self.manager.crash_rate = 0
        self._faulty = False
        self.clock.run(CALM_MS, until=self._is_over)
        self.checker.check_outcome()
        return self

    def is_master(self, container_id):
        """Mohair's masters number their asks, and so their workers have other keys."""
        return self.checker.key_of(container_id).allocation_id < 0

    def begin(self, container, node):
        """Runs a container that its node has started, and returns the master that it is, if it is one."""
        job, rng = self.jobs_by_id[container.id.application], self.rng
        fails = self._faulty and rng.random() < 0.15
        if not self.is_master(container.id):
            self.clock.after(rng.choice([5, 500, 4000, 12_000]), lambda: node.end(container.id, int(fails)))
            return None
        self.checker.master_started(job)
        if fails:
            self.clock.after(rng.randrange(6000), lambda: node.end(container.id, 137))
        return Master(self, job, container.id.attempt, node.name, lambda code: node.end(container.id, code))

    def _job(self):
        rng, size = self.rng, Resource(self.rng.choice([1024, 2048]), 1)
        managed = rng.random() < 0.75
        submission = Submission(
            queue=rng.choice(self._queues),
            master=Launch("true") if managed else None,
            max_attempts=rng.choice([1, 100, 100]),
            keep_containers=managed and rng.random() < 0.5,
            worker_size=size,
        )
        killed_after_ms = rng.randrange(10_000) if rng.random() < 0.15 else None
        return Job(submission, rng.randint(1, 4), size, rng.random() < 0.4, killed_after_ms)

    def _inject_fault(self):
        rng, cut_off = self.rng, self.network.cut_off
        node, for_ms = rng.choice(list(self.nodes.values())), rng.choice([500, 3000, 8000, 25_000])
        kind = rng.randrange(5)
        if kind == 0:
            self.manager.crash()
        elif kind == 1:  # One process that is both.
            self.manager.crash()
            node.crash(300, whole_machine=False)
        elif kind == 2:
            name = rng.choice([node.name, node.name, self.manager.name])
            cut_off.add(name)
            self.clock.after(for_ms, lambda: cut_off.discard(name))
        else:
            node.crash(for_ms, whole_machine=kind == 3)

    def _is_over(self):
        manager = self.manager
        return (
            not manager.saved
            and manager.started_ms is not None
            and not manager.state.unsaved_ends
            and all(job.acknowledged and job.id in manager.ended for job in self.jobs)
            and not any(node.running or node.applications for node in self.nodes.values())
        )
