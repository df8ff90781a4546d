"""A backlog on a small cluster, from its first submission until it has drained. The benchmarks run it too."""

from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from random import Random

from mohair.model.ids import ApplicationId, NodeId
from mohair.model.requests import Ask, AskKey, Launch, Submission
from mohair.model.resources import GPU, Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.engine import Scheduler
from tests.scheduler.policies import DOMINANT, PREEMPTS, read

QUEUES = "abcd"
NODE = Resource(64 * 1024, 32, ((GPU, 8),))
ROUND_MS = 60_000
SITE = {"yarn.resource-types": GPU, "yarn.scheduler.maximum-allocation-mb": NODE.memory_mib}
INSIDE = {"yarn.resourcemanager.monitor.capacity.preemption.intra-queue-preemption.enabled": "true"}


def capacity(keys=None, **each):
    each = {"capacity": 100 / len(QUEUES), "user_limit_factor": -1} | each
    queues = {f"root.{name}.{key.replace('_', '-')}": value for name in QUEUES for key, value in each.items()}
    top = {"root.queues": ",".join(QUEUES), "maximum-applications": 10**7, "maximum-am-resource-percent": 0.1}
    return read("capacity", SITE | DOMINANT | top | queues | (keys or {}))


def fair(each="", preempts=False):
    top = "<defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>"
    top += "<defaultFairSharePreemptionTimeout>60</defaultFairSharePreemptionTimeout>"
    queues = "".join(f"<queue name='{name}'>{each}</queue>" for name in QUEUES)
    keys = SITE | {"yarn.scheduler.fair.preemption": str(preempts).lower()}
    return read("fair", keys, f"<allocations>{top}{queues}</allocations>")


POLICIES = {
    "default": lambda: SchedulerSettings(resource_types={GPU: ""}, maximum=NODE),
    "FIFO": lambda: read("fifo", SITE),
    "Capacity": capacity,
    "Capacity with preemption": lambda: capacity(PREEMPTS | INSIDE),
    "Capacity with limits": lambda: capacity(maximum_capacity=50, minimum_user_limit_percent=25, user_limit_factor=2),
    "Capacity with few running": lambda: capacity(max_parallel_apps=10),
    "Fair": fair,
    "Fair with preemption": lambda: fair(preempts=True),
    "Fair with limits": lambda: fair("<maxResources>50%</maxResources><schedulingPolicy>fifo</schedulingPolicy>"),
}


@dataclass(frozen=True)
class Jobs:
    """What the jobs are like. Otherwise three users ask for one GPU, or for gangs of 2 to 16."""

    many_sizes: bool = False
    many_users: bool = False  # One for every five jobs.
    lengths: bool = False
    priorities: bool = False
    several_asks: bool = False
    masters: bool = False


KINDS = {
    "gangs": Jobs(),
    "many sizes": Jobs(many_sizes=True),
    "many users": Jobs(many_users=True),
    "declared lengths and priorities": Jobs(lengths=True, priorities=True),
    "masters and several asks": Jobs(masters=True, several_asks=True),
}


class Backlog:
    def __init__(self, policy, jobs, total):
        self.scheduler, self.jobs, self.total, self.rng = Scheduler(POLICIES[policy]()), jobs, total, Random(0)
        for number in range(8):
            self.scheduler.add_node(NodeId(f"n{number}", 1), "/r", NODE)
        self.now_ms, self.round_ms, self.ends, self.order = 0, ROUND_MS, [], count()
        self.asks, self.lengths_ms, self.left, self.apps = {}, {}, {}, []

    def submit_all(self):
        for number in range(self.total):
            self._submit(number)

    def run(self, until_left=0):
        """Run until so few jobs are left. At each step, it asks why some job waits."""
        while len(self.left) > until_left:
            assert self.ends, "the backlog is stuck"
            self.now_ms = min(self.ends[0][0], self.round_ms)
            self.scheduler.set_time(self.now_ms)
            if self.now_ms == self.round_ms:
                self.round_ms += ROUND_MS
                self._preempt()
            elif (ended := heappop(self.ends)[2]) in ended.node.assignments:
                self._end(ended)
            self._place()
            if (app := self.rng.choice(self.apps)) in self.left:
                self.scheduler.cause(app)

    def _submit(self, number):
        rng, jobs, scheduler = self.rng, self.jobs, self.scheduler
        length_ms = rng.randrange(10_000, 600_000)
        submission = Submission(
            queue=rng.choice(QUEUES) if scheduler.settings.queues else "default",
            timeout_ms=length_ms if jobs.lengths else 0,
            priority=rng.randrange(-2, 1) if jobs.priorities else None,
            master=Launch("true") if jobs.masters else None,
            master_size=Resource(rng.choice([2048, 3072]), 1),
        )
        user = f"user{rng.randrange(self.total // 5 if jobs.many_users else 3)}"
        app = scheduler.admit(ApplicationId(1, number + 1), user, (), submission)
        self.asks[app] = {priority: self._ask(priority) for priority in range(1 + jobs.several_asks)}
        self.left[app], self.lengths_ms[app] = sum(ask.count for ask in self.asks[app].values()), length_ms
        self.apps.append(app)
        scheduler.ask_for_master(app) if jobs.masters else self._ask_for(app, self.asks[app].values())
        self._place()

    def _ask(self, priority):
        rng, members = self.rng, self.rng.choice([1] * 8 + [2, 4, 8, 16])
        mib, vcores = (1024 * rng.randint(1, 8), rng.randint(1, 4)) if self.jobs.many_sizes else (2048, 1)
        key = AskKey(priority, gang=f"g{priority}" if members > 1 else "")
        return Ask(key, Resource(mib, vcores, ((GPU, 1),)), members)

    def _ask_for(self, app, asks):
        self.scheduler.update(app, self.scheduler.check(app, list(asks)))

    def _place(self):
        while granted := self.scheduler.place():
            for each in granted:
                if each.for_master:
                    self._ask_for(each.app, self.asks[each.app].values())
                else:
                    heappush(self.ends, (self.now_ms + self.lengths_ms[each.app], next(self.order), each))

    def _end(self, worker):
        app = worker.app
        self.scheduler.release(worker)
        self.left[app] -= 1
        if not self.left[app]:
            del self.left[app]
            if app.master:
                self.scheduler.release(app.master)
            self.scheduler.remove(app)

    def _preempt(self):
        """A worker that is preempted counts as done, so that the work does not depend on how many are."""
        for victim in self.scheduler.preempt() if self.scheduler.policy.preemption_interval_ms else ():
            if not victim.for_master:
                self._end(victim)
