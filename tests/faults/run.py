"""One seed: a small cluster and some jobs, a spell of faults, and then calm until all is done."""

import random
from contextlib import suppress
from itertools import count

from mohair.manager.core import events
from mohair.model.errors import YarnError
from mohair.model.ids import NodeId
from mohair.model.resources import Resource
from mohair.model.settings import PLACEMENT_PROCESSOR, ManagerSettings
from tests.faults import hosted, masters
from tests.faults.checker import Checker
from tests.faults.job_checker import JobChecker
from tests.faults.manager import Server
from tests.faults.network import CALL_TIMEOUT_MS, Clock, Network, Process, persist
from tests.faults.node import Node
from tests.manager.job_world import validate_with_jobs
from tests.scheduler.policies import EVERY, PREEMPTS, capacity, fair

_PREEMPTION = "yarn.resourcemanager.monitor.capacity.preemption."
_HASTY = {"monitoring_interval": 500, "max_wait_before_kill": 1000, "total_preemption_per_round": 1}
_HASTY_CAPACITY = capacity(PREEMPTS | {_PREEMPTION + key: value for key, value in _HASTY.items()})
_HASTY_FAIR = fair(
    "<maxRunningApps>2</maxRunningApps>",
    top="<defaultFairSharePreemptionTimeout>1</defaultFairSharePreemptionTimeout>",
    keys={
        "yarn.scheduler.fair.preemption": "true",
        "yarn.scheduler.fair.waitTimeBeforeKill": 1000,
        "yarn.scheduler.fair.preemption.cluster-utilization-threshold": 0.1,
    },
)
POLICIES = [*EVERY.values(), (_HASTY_CAPACITY, "a", "b"), (_HASTY_FAIR, "a", "b")]
_FAULTS = ["manager", "both", "network", "agent", "machine", "supervisor", "shutdown", "drain", "health", "disk"]
NODE_EXPIRY_MS = 15_000
FAULTS_MS = 16_000
CALM_MS = 600_000


class Run:
    """`jobs` have masters, and `hosted` have none. `validate_every` changes only how soon a bad state is noticed.

    Every fifth seed has opportunistic containers, and half of those the placement processor.
    """

    def __init__(self, seed, validate_every=1):
        self.rng = rng = random.Random(seed)
        self.max_grants = 2 if seed % 3 == 2 else 1000
        self.clock = Clock(1_000_000)
        self.network = Network(self.clock, rng)
        self.checker, self.job_checker = Checker(self), JobChecker(self)
        self.is_faulty, self.queue_limit = True, 2 if seed % 5 == 1 else 0
        self.ports = count(1)
        scheduler, *queues = rng.choice(POLICIES)
        settings = ManagerSettings(
            scheduler=scheduler,
            max_attempts=100,
            master_expiry_ms=60_000,
            node_expiry_ms=NODE_EXPIRY_MS,
            gang_expiry_ms=rng.choice([7000, 45_000]),
            lost_node_wait_ms=rng.choice([None, None, 0, 2000]),
            late_after_ms=rng.choice([None, 4500]),
            grant_expiry_ms=40_000,
            recovery_wait_ms=rng.choice([1, 4000, 4000]),
            grants_opportunistic=bool(self.queue_limit),
            auto_updates=seed % 15 == 1,
            placement_handler=PLACEMENT_PROCESSOR if seed % 10 == 1 else "scheduler",
        )
        ids = [NodeId(f"host{number}", 1) for number in range(3)]
        with_masters, without = rng.choice([(0, 3), (0, 5), (1, 3), (2, 2), (4, 0)])
        with_masters = max(with_masters, 2) if self.queue_limit else with_masters
        self.jobs = [masters.random_job(rng, rng.choice(queues)) for _ in range(with_masters)]
        for job in self.jobs if self.queue_limit else ():
            masters.make_opportunistic(rng, job)
        self.hosted = [hosted.random_job(rng, queues, ids) for _ in range(without)]
        self.jobs_by_id, self.nodes = {}, {}
        self.manager = Server(self, settings, validate_every)
        scripts, size = rng.choice([0, 0, 0, 1, 3]), Resource(6144, 6) if self.jobs else Resource(4096, 4)
        for number, node_id in enumerate(ids):
            self.nodes[node_id] = Node(self, node_id, size, NODE_EXPIRY_MS, takes_batches=number >= scripts)

    def play(self):
        rng, network = self.rng, self.network
        for job in self.jobs:
            self._at_some_time(FAULTS_MS // 2, masters.submitter(self, job))
        for job in self.hosted:
            self._at_some_time(FAULTS_MS // 2, hosted.owner(self, job))
        network.loss, network.lateness, network.repetition = (rng.choice([0, 0.02, 0.15]) for _ in range(3))
        self.manager.crash_rate = rng.choice([0, 0.002, 0.01])
        for _ in range(rng.randrange(8)):
            self.clock.after(rng.randrange(FAULTS_MS), self._inject_fault)
        self.clock.run(FAULTS_MS)
        network.loss = network.lateness = network.repetition = self.manager.crash_rate = 0
        self.is_faulty = False
        self.clock.run(CALM_MS, until=self._is_over)
        validate_with_jobs(self.manager.state)
        self.checker.check_outcome()
        return self

    def is_master(self, container_id):
        """Mohair's masters number their asks, and so their workers have other keys."""
        return self.checker.key_of(container_id).allocation_id < 0

    def begin(self, container, node, batch):
        """Run a container that was started by a call, and return what to call with its exit code, if anything."""
        job, rng = self.jobs_by_id[container.id.application], self.rng
        if batch:
            instance = self.begin_instance(batch, batch.first, node)
            self.clock.after(instance.takes_ms, lambda: node.end(container.id, instance.code))
            return instance.finish
        fails = self.is_faulty and rng.random() < 0.15
        if not self.is_master(container.id):
            self.clock.after(rng.choice([5, 500, 4000, 9000]), lambda: node.end(container.id, int(fails)))
            return None
        self.checker.master_started(job)
        if fails:
            self.clock.after(rng.randrange(6000), lambda: node.end(container.id, 137))
        return masters.Master(self, job, container.id.attempt, node.name, lambda code: node.end(container.id, code)).die

    def begin_instance(self, batch, rank, node):
        job = self.jobs_by_id[batch.container.application]
        assert batch.node == node.id
        instance = hosted.Instance(self, job, batch, rank)
        self.job_checker.began(job, instance)
        return instance

    def _at_some_time(self, within_ms, steps):
        self.clock.after(self.rng.randrange(within_ms), lambda: Process(self.clock, steps))

    def _inject_fault(self):
        rng, cut_off = self.rng, self.network.cut_off
        node, for_ms = rng.choice(list(self.nodes.values())), rng.choice([500, 3000, 8000, 18_000])
        match rng.choice(_FAULTS):
            case "manager":
                self.manager.crash()
            case "both":  # One process that is a manager and an agent.
                self.manager.crash()
                node.crash(300, whole_machine=False)
            case "network":
                name = rng.choice([node.name, node.name, self.manager.name])
                cut_off.add(name)
                self.clock.after(for_ms, lambda: cut_off.discard(name))
            case "agent" | "machine" as kind:
                node.crash(for_ms, whole_machine=kind == "machine")
            case "supervisor":
                node.supervisor.die()
            case "shutdown":
                node.shut_down(for_ms, comes_back_as=Resource(6144, 6))
            case "disk":
                node.is_full = True
                self.clock.after(for_ms, lambda: setattr(node, "is_full", False))
            case "drain":
                Process(self.clock, self._drain(node, for_ms))
            case "health":
                node.healthy = False
                self.clock.after(min(for_ms, 3000), lambda: setattr(node, "healthy", True))

    def _drain(self, node, for_ms):
        """Drain a node, and undo that once no repeat of the order can still be on its way."""
        drain = events.DrainNodes((node.name,), self.rng.choice([None, 0, 2000]))
        for event in (drain, events.UndrainNodes((node.name,))):
            with suppress(YarnError):
                yield from persist(self, "client", self.manager, self.manager.changing_nodes(event))
            yield max(for_ms, 3 * CALL_TIMEOUT_MS) if event is drain else 0

    def _is_over(self):
        manager = self.manager
        return (
            not manager.saved
            and manager.started_ms is not None
            and not manager.state.unsaved_ends
            and all(job.acknowledged and job.id in manager.ended for job in (*self.jobs, *self.hosted))
            and not any(node.running or node.applications for node in self.nodes.values())
        )
