"""Random jobs on every policy. The world validates the state after each step; the rest is checked here."""

import contextlib
import random

import pytest

from mohair.manager.core import effects, events
from mohair.model.errors import InvalidResourceRequestError
from mohair.model.records import FinalStatus
from mohair.model.resources import GPU, NOTHING, Resource
from tests.manager.world import World, ask
from tests.scheduler.policies import DOMINANT, EVERY, PREEMPTS, capacity, fair

GPUS = {"yarn.resource-types": GPU}
DRF = "<defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>"
TIMEOUT = "<defaultFairSharePreemptionTimeout>1</defaultFairSharePreemptionTimeout>"
POLICIES = EVERY | {
    "limited": (capacity(DOMINANT | GPUS | {"root.a.maximum-capacity": 75, "root.b.user-limit-factor": 1.5}), "a", "b"),
    "preempting": (capacity(PREEMPTS | {"root.a.ordering-policy": "fair", "root.b.max-parallel-apps": 3}), "a", "b"),
    "drf": (
        fair("<maxResources>75%</maxResources>", DRF + TIMEOUT, GPUS | {"yarn.scheduler.fair.preemption": "true"}),
        "a",
        "b",
    ),
}
NEVER = {"master_expiry_ms": 1 << 40, "node_expiry_ms": 1 << 40, "grant_expiry_ms": 1 << 40}


class Load:
    """Masters that ask once, and finish when they have had all that they asked for."""

    def __init__(self, seed, settings, queues):
        self.rng, self.queues = random.Random(seed), queues
        self.has_gpus = GPU in settings.resource_types
        self.world = World(3, Resource(8192, 8, ((GPU, 2),) * self.has_gpus), scheduler=settings, **NEVER)
        self.jobs = {}

    def submit(self):
        rng = self.rng
        count, gang, managed = rng.choice([1, 1, 2, 5, 9]), rng.random() < 0.4, rng.random() < 0.4
        gpus = rng.choice([0, 0, 0, 1]) * self.has_gpus
        asked = ask(count, rng.choice([1024, 1024, 2048, 4096]), rng.choice([1, 1, 3]), gpus=gpus, gang="g" * gang)
        with contextlib.suppress(InvalidResourceRequestError):
            app = self.world.submit(
                managed,
                rng.choice(["ann", "bob"]),
                queue=rng.choice(self.queues),
                max_attempts=1,
                worker_size=asked.size,
                gang_size=count * gang,
                timeout_ms=rng.choice([0, 0, 3000, 30_000]),
            )
            self.jobs[app] = asked

    def advance(self, app_id):
        world, app = self.world, self.world.state.applications[app_id]
        if world.attempt(app_id).state.ended:
            del self.jobs[app_id]
        elif world.attempt(app_id).state == "LAUNCHED":
            world.register(app_id)
            world.allocate(app_id, self.jobs[app_id])
        elif held := world.held(app_id):
            world.allocate(app_id)
            world.exits(self.rng.choice(held), 0)
        elif app.state == "RUNNING" and not app.scheduler_app.asks:
            world.step(events.FinishMaster(world.attempt(app_id).id, FinalStatus.SUCCEEDED))
            if app.scheduler_app.master:
                world.exits(world.attempt(app_id).master_container, 0)
        else:
            assert world.why(app_id).startswith("Waiting")
        self.check()

    def drain(self):
        for _ in range(200):
            for app in list(self.jobs):
                self.advance(app)
        assert {str(app): self.world.why(app) for app in self.jobs} == {}

    def check(self):
        world, scheduler = self.world, self.world.state.scheduler
        for queue in scheduler.tree.queue_partitions(""):
            assert scheduler.tree.sizing.fits(
                sum((app_part.used for app_part in queue.all_apps()), NOTHING), queue.maximum
            )
        for app_id, asked in self.jobs.items():
            if asked.key.gang:
                made = world.attempt(app_id).containers_made - bool(world.attempt(app_id).master_container)
                assert made in (0, asked.count)
        # What a search has learnt must never hide a grant: forgetting it all finds nothing new.
        before = len(world.effects)
        scheduler.tree.cache.invalidate()
        world.step(events.Tick())
        assert all(isinstance(effect, effects.WakeAt) for effect in world.effects[before:])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 6))])
def test_limits_hold_throughout_and_all_finishes_once_the_load_stops(policy, seed):
    settings, *queues = POLICIES[policy]
    load = Load(seed, settings, queues)
    for _ in range(150):
        if load.rng.random() < 0.15 or not load.jobs:
            load.submit()
        elif load.rng.random() < 0.1:
            load.world.pass_ms(2000)
        else:
            load.advance(load.rng.choice(list(load.jobs)))
    load.drain()


def test_a_gang_with_the_nodes_and_one_with_its_users_limit_do_not_wait_for_each_other():
    test_limits_hold_throughout_and_all_finishes_once_the_load_stops("limited", 3)


def test_a_node_reservation_is_traded_as_soon_as_the_application_ahead_has_gone():
    test_limits_hold_throughout_and_all_finishes_once_the_load_stops("preempting", 49)


@pytest.mark.parametrize("policy", ["dominant", "fair", "preempting"])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in (1, 2))])
def test_the_state_stays_valid_while_applications_are_moved(policy, seed):
    settings, *queues = POLICIES[policy]
    load = Load(seed, settings, queues)
    for _ in range(100):
        if load.rng.random() < 0.2 or not load.jobs:
            load.submit()
        elif not (app := load.world.state.applications[load.rng.choice(list(load.jobs))]).state.ended:
            load.world.step(events.Move(app.id, load.rng.choice(queues), app.user))
            load.advance(app.id)
    load.drain()
