"""The real search and a naive one make the same decisions, event by event, on seeded histories."""

import contextlib
import random
from itertools import count

import pytest
from msgspec.structs import replace

from mohair.model.constraints import OWN, Cardinality, PlacementConstraint
from mohair.model.errors import YarnError
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.records import NodeTraits
from mohair.model.requests import ANYWHERE, Ask, AskKey, Launch, Submission
from mohair.model.resources import GPU, Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler import search_cache
from mohair.scheduler.allocator import planning, search
from mohair.scheduler.engine import Scheduler
from mohair.scheduler.indexes import ranking
from mohair.scheduler.search_cache import SearchCache
from mohair.scheduler.validate import validate
from tests.scheduler import naive
from tests.scheduler.policies import DOMINANT, PREEMPTS, capacity, fair, fifo

GPUS = {"yarn.resource-types": GPU}
LABELS = {"yarn.node-labels.enabled": "true", "root.accessible-node-labels.red.capacity": 100}
LABELS |= {f"root.{name}.accessible-node-labels.red.capacity": 50 for name in "ab"}
NESTED = {"root.b.queues": "x,y", "root.b.x.capacity": 70, "root.b.y.capacity": 30, "root.b.x.user-limit-factor": 3}
USER_LIMITS = {"root.a.user-limit-factor": 1.2, "root.a.minimum-user-limit-percent": 40}
DRF = "<defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>"
PARENT = "<queue name='p'><maxResources>14000 mb, 12 vcores</maxResources><queue name='x'/><queue name='y'/></queue>"
STARVES = "<defaultFairSharePreemptionTimeout>0</defaultFairSharePreemptionTimeout>"
LOCALITY = {f"yarn.scheduler.fair.locality.threshold.{place}": 0.5 for place in ("node", "rack")}

# The leaves to submit to, and the settings that a history switches between.
POLICIES = {
    "default": (["default"], [SchedulerSettings()]),
    "default users": (["default"], [SchedulerSettings()]),
    "default labels": (["default"], [SchedulerSettings(), SchedulerSettings(shared_labels=frozenset({"red"}))]),
    "default priorities": (["default"], [SchedulerSettings()]),
    "capacity priorities": (["a", "a", "b"], [capacity(USER_LIMITS), capacity({"root.a.maximum-capacity": 55})]),
    "fifo": (["default"], [fifo()]),
    "capacity": (
        ["a", "a", "x", "y"],
        [
            capacity(NESTED | USER_LIMITS | {"root.b.maximum-capacity": 60}),
            capacity(NESTED | PREEMPTS | {"root.a.maximum-capacity": 55, "maximum-am-resource-percent": 0.3}),
        ],
    ),
    "dominant": (
        ["a", "a", "b"],
        [
            capacity(DOMINANT | GPUS | USER_LIMITS | {"root.a.ordering-policy": "fair"}),
            capacity(DOMINANT | GPUS | {"root.a.maximum-capacity": 50, "root.b.max-parallel-apps": 3}),
        ],
    ),
    "labels": (["a", "b"], [capacity(LABELS | USER_LIMITS), capacity(LABELS | {"mohair.node-labels.shared": "red"})]),
    "fair": (
        ["a", "b", "p.x", "p.y", "new"],
        [
            fair("<minResources>8192 mb, 4 vcores</minResources>", PARENT, LOCALITY),
            fair("<schedulingPolicy>fifo</schedulingPolicy><maxRunningApps>3</maxRunningApps>", PARENT),
        ],
    ),
    "masters": (
        ["a", "b", "c", "d", "p.x", "p.y"],
        [fair(top=f"{PARENT}<queueMaxAMShareDefault>{share}</queueMaxAMShareDefault>") for share in (0.2, 0.6)],
    ),
    "drf": (
        ["a", "a", "b"],
        [
            fair("<maxResources>50%</maxResources>", DRF, GPUS),
            fair("<weight>3</weight>", DRF + STARVES, GPUS | {"yarn.scheduler.fair.preemption": "true"}),
        ],
    ),
}


class History:
    """Random events on one scheduler. Two with one seed see the same events for as long as they decide alike."""

    def __init__(self, policy, seed, place, is_busy=False):
        self.rng, self.place, self.numbers = random.Random(seed), place, count(1)
        self.is_busy = is_busy  # Its asks are larger, and its workers end together.
        self.queues, self.settings = POLICIES[policy]
        self.scheduler = Scheduler(self.rng.choice(self.settings))
        self.labels = ["", "", "red"] if policy.endswith("labels") else [""]
        self.has_gpus = GPU in self.settings[0].resource_types
        self.all_managed = policy == "masters"
        self.has_priorities = policy.endswith("priorities")
        self.users = ["ann", "bob", "cat", "dan", "eve"] if policy.endswith("users") else ["ann", "bob"]
        self.apps, self.running, self.now_ms = [], [], 1000
        # Histories differ in kind, since one rare feature can switch a shortcut off for everybody.
        self.features = {name for name in ("gang", "master", "place", "timeout", "rule") if self.rng.random() < 0.5}
        self.features |= {
            name for name in ("one user", "model", "job") if random.Random(f"{name}{seed}").random() < 0.4
        }
        for _ in range(4):
            self.add_node()

    def step(self):
        """Play an event or two, and return their names with all that has been decided."""
        weights = {self.submit: 5, self.ask: 9, self.release: 12, self.finish: 2, self.wait: 2, self.preempt: 1}
        weights |= dict.fromkeys([self.blacklist, self.resize, self.move, self.reprioritize, self.cordon], 0.5)
        weights |= dict.fromkeys([self.add_node, self.remove_node, self.drain, self.relabel, self.reconfigure], 0.2)
        weights |= {self.reprioritize: 4} if self.has_priorities else {}
        weights |= {self.release_many: 6} if self.is_busy else {}
        events = self.rng.choices([*weights], [*weights.values()], k=self.rng.choice([1, 1, 2]))
        for event in events:
            with contextlib.suppress(YarnError):
                event() if self.apps else self.submit()
        self.running += (granted := self.place(self.scheduler))
        tree = self.scheduler.tree
        return {
            "events": [event.__name__ for event in events],
            "granted": [described(each) for each in granted],
            "grown": [described(each) for each, _ in self.scheduler.grown],
            "node reservations": [described(node.reservation) for node in tree.nodes.values() if node.reservation],
            "gang reservations": [
                (each.gang.app_partition.app.id.number, each.gang.total, [node.id.host for node in each.room])
                for partition in tree.partitions.values()
                for each in partition.gang_reservations
            ],
        }

    def uses(self, feature, chance):
        return feature in self.features and self.rng.random() < chance

    def size(self):
        gpus = self.rng.choice([0, 0, 0, 1, 2]) if self.has_gpus else 0
        mib, vcores = self.rng.choice([1024, 1024, 2048, 3072, 6144]), self.rng.choice([1, 1, 1, 3])
        return Resource(mib, vcores, ((GPU, gpus),) if gpus else ())

    def node(self):
        return self.rng.choice(list(self.scheduler.tree.nodes.values()))

    def submit(self):
        rng, managed = self.rng, self.all_managed or self.uses("master", 0.5)
        submission = Submission(
            queue=rng.choice(self.queues),
            master=Launch("true") if managed else None,
            master_size=Resource(rng.choice([1024, 2048]), rng.choice([1, 3])),
            worker_size=self.size() if managed and rng.random() < 0.5 else None,
            gang_size=rng.choice([0, 3]),
            tags=("mohair.gang=2",) if self.uses("gang", 0.05) else (),
            timeout_ms=rng.choice([2000, 20_000]) if self.uses("timeout", 0.6) else 0,
        )
        app = self.scheduler.admit(ApplicationId(1, next(self.numbers)), rng.choice(self.users), (), submission)
        if not managed and self.uses("job", 0.5):
            self.scheduler.set_daemons(app, rng.choice([(), (0,), (1,)]))
        self.apps.append(app)
        self.scheduler.ask_for_master(app) if managed else self.ask(app)

    def ask(self, app=None):
        rng, app = self.rng, app or self.rng.choice(self.apps)
        if app.master_size and not app.master:
            return
        key, size, wanted = AskKey(rng.choice([0, 0, 0, 1])), self.size(), rng.choice([0, 1, 1, 1, 2, 5])
        wanted *= 4 if self.is_busy else 1
        if app.daemons is not None:
            key = AskKey(allocation_id=key.priority)
        if self.uses("gang", 0.3):
            size = rng.choice([size, Resource(4096, 1)])
            rows = [Ask(AskKey(key.priority, gang="g"), size, rng.choice([2, 2, 3]), label=rng.choice(self.labels))]
        elif self.uses("place", 0.3):
            node, relax = self.node(), rng.random() < 0.7
            places = (node.id.host, True), (node.rack, relax), (ANYWHERE, relax)
            rows = [Ask(key, size, wanted, place, relaxed) for place, relaxed in places]
        elif self.uses("rule", 0.15) and app.daemons is None:
            apart = Cardinality(tags=("db",), min_count=0, max_count=0, owners=OWN, per_rack=False)
            rows = [Ask(AskKey(0, 7), Resource(1024, 1), wanted, rule=PlacementConstraint(("db",), apart))]
        else:
            rows = [Ask(key, size, wanted, label=rng.choice(self.labels))]
        if rows[0].size.named and self.uses("model", 0.6):
            rows = [replace(row, gpu_model="a100") for row in rows]
        if self.uses("image", 0.3):
            rows = [replace(row, has_image=True) for row in rows]
        self.scheduler.update(app, self.scheduler.check(app, rows))

    def release(self):
        """A container ends, which is now and then a master."""
        masters_too = self.rng.random() < 0.3
        if running := [each for each in self.running if masters_too or not each.for_master]:
            self.end([self.rng.choice(running)])

    def release_many(self):
        """Workers end together, which the naive one takes one by one."""
        workers = [each for each in self.running if not each.for_master and self.rng.random() < 0.6]
        if self.place is naive.place:
            self.end(workers)
        else:
            self.running = [each for each in self.running if each not in workers]
            self.scheduler.release_finished(workers)

    def end(self, assignments):
        """A master that ends is asked for again, as for a new attempt."""
        for each in assignments:
            self.running.remove(each)
            self.scheduler.release(each)
            if each.for_master and each.app in self.apps:
                self.scheduler.withdraw(each.app)
                self.scheduler.ask_for_master(each.app)

    def finish(self):
        self.apps.remove(app := self.rng.choice(self.apps))
        self.end([each for each in self.running if each.app is app])
        self.scheduler.remove(app)

    def wait(self):
        self.now_ms += self.rng.choice([300, 700, 400_000 if "job" in self.features else 16_000])
        self.scheduler.set_time(self.now_ms)

    def preempt(self):
        self.end(self.scheduler.preempt())

    def blacklist(self):
        if "place" in self.features:
            self.scheduler.update_blacklist(self.rng.choice(self.apps), [self.node().id.host], [self.node().id.host])
        if "job" in self.features:
            self.scheduler.avoidance.add(self.rng.choice(self.apps), self.node().id)

    def resize(self):
        if workers := [each for each in self.running if not each.for_master]:
            worker, mib = self.rng.choice(workers), self.rng.choice([1024, 4096])
            change = self.scheduler.grow if mib > worker.size.memory_mib else self.scheduler.resize
            change(worker, Resource(mib, worker.size.vcores, worker.size.named))

    def move(self):
        app = self.rng.choice(self.apps)
        held = [each for each in self.running if each.app is app]
        self.scheduler.move(app, held, self.rng.choice(self.queues), app.user, ())

    def reprioritize(self):
        self.scheduler.set_priority(self.rng.choice(self.apps), self.rng.choice([-1, 0]))

    def cordon(self):
        cordoned = [node for node in self.scheduler.tree.nodes.values() if node.cordoned]
        self.scheduler.uncordon(cordoned[0].id) if cordoned else self.scheduler.cordon(self.node().id)

    def add_node(self):
        rng, node_id = self.rng, NodeId(f"n{next(self.numbers)}", 1)
        size = Resource(rng.choice([8192, 8192, 6656]), rng.choice([8, 4]), ((GPU, 2),) if self.has_gpus else ())
        self.scheduler.add_node(node_id, rng.choice(["/r1", "/r2"]), size, rng.choice(self.labels), self.traits())

    def traits(self):
        only_user = self.rng.choice(["ann", "bob"]) if self.uses("one user", 0.4) else ""
        model, engine = "A100" if self.uses("model", 0.5) else "", "podman" if self.uses("image", 0.6) else ""
        return NodeTraits(only_user=only_user, gpu_model=model, image_engine=engine)

    def remove_node(self):
        if len(self.scheduler.tree.nodes) > 2:
            self.end(list((node := self.node()).assignments))
            self.scheduler.remove_node(node.id)

    def drain(self):
        draining = [node for node in self.scheduler.tree.nodes.values() if node.full_capacity]
        self.scheduler.reopen_node(draining[0].id) if draining else self.scheduler.drain_node(self.node().id)

    def relabel(self):
        self.scheduler.relabel_node(self.node().id, self.rng.choice(self.labels))
        if "one user" in self.features:
            self.scheduler.set_traits(self.node().id, self.traits())

    def reconfigure(self):
        self.scheduler.reconfigure(self.rng.choice(self.settings))


def described(assignment):
    return assignment.app.id.number, assignment.node.id.host, assignment.size, assignment.key.priority


def compare(policy, seeds, steps=150, is_busy=False):
    for seed in seeds:
        real, oracle = (History(policy, seed, place, is_busy) for place in (Scheduler.place, naive.place))
        for step in range(steps):
            assert real.step() == oracle.step(), f"they differ at step {step} of seed {seed}"
        validate(real.scheduler)


@pytest.fixture(autouse=True)
def _shortcuts_for_few_applications(monkeypatch):
    monkeypatch.setattr(ranking, "_MAX_BLOCK", 2)
    monkeypatch.setattr(ranking, "_MAX_BRANCHES", 2)
    monkeypatch.setattr(search, "_LONG_BACKLOG", 1)
    monkeypatch.setattr(planning, "_MANY_NODES", 1)
    monkeypatch.setattr(search_cache, "_FEW_APPS", 1)
    monkeypatch.setattr(search, "_WALKS_BEFORE_STREAKS", 0)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_search_decides_as_a_naive_one_does(policy):
    compare(policy, range(1))


@pytest.mark.parametrize("policy", ["capacity", "dominant", "fifo", "fair"])
def test_it_does_so_where_many_containers_end_and_are_granted_at_once(policy):
    compare(policy, range(3), steps=60, is_busy=True)


@pytest.mark.parametrize(("policy", "seed"), [("capacity", 10), ("labels", 42)])
def test_it_does_so_where_one_gangs_reservation_changes_what_another_may_have(policy, seed):
    compare(policy, [seed])


def test_it_does_so_where_an_ask_under_one_label_changes_a_users_limit_under_another():
    compare("labels", [85])


def test_it_does_so_where_a_grant_under_one_label_raises_a_users_limit_under_an_earlier_one():
    compare("labels", [32], steps=20, is_busy=True)


def test_it_does_so_once_it_is_too_late_to_backfill_for_one_that_held_up_its_queue():
    compare("dominant", [96])


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("policy", POLICIES)
def test_it_does_so_on_many_longer_histories(policy):
    compare(policy, range(1, 40 if policy.startswith("default") else 80), steps=200)


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("policy", POLICIES)
def test_it_does_so_on_many_busy_histories(policy):
    compare(policy, range(4, 50), steps=100, is_busy=True)


@pytest.mark.skipif(not search.__file__.endswith(".py"), reason="compiled classes cannot be patched")
@pytest.mark.parametrize(
    ("invalidation", "policy"),
    [
        ("invalidate", "fair"),
        ("invalidate_on_release", "masters"),
        ("note_release", "masters"),
        ("invalidate_app", "default"),
        ("request_search", "fair"),
    ],
)
@pytest.mark.slow
def test_a_missing_invalidation_is_noticed(invalidation, policy, monkeypatch):
    monkeypatch.setattr(SearchCache, invalidation, lambda *_: None)
    with pytest.raises(AssertionError, match="they differ"):
        compare(policy, range(10))
