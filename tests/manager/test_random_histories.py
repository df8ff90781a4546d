"""Whatever happens in whatever order, the state validates, and in the end nothing is held."""

import contextlib
import random

import pytest

from mohair.manager.core import effects, events
from mohair.model.constraints import Cardinality
from mohair.model.errors import YarnError
from mohair.model.records import FinalStatus
from mohair.model.requests import Resize, ResizeKind
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.avoidance import AVOID_MS
from tests.manager.world import World, ask, tagged
from tests.scheduler.policies import DOMINANT, PREEMPTS, capacity, fair


class NothingToChooseError(Exception):
    pass


LABELLED = {"yarn.node-labels.enabled": True, "root.queues": "default", "root.default.capacity": 100}
POLICIES = [SchedulerSettings(labels_enabled=True), capacity(LABELLED | PREEMPTS | DOMINANT), fair()]


def play(seed):
    rng = random.Random(seed)
    world = World(
        nodes=3,
        scheduler=POLICIES[seed % 3],
        master_expiry_ms=9000,
        node_expiry_ms=12_000,
        grant_expiry_ms=5000,
        max_attempts=3,
    )
    world.completes_effects = seed % 2 == 0
    answered = []

    def one_of(things):
        if not things:
            raise NothingToChooseError
        return rng.choice(things)

    def app():
        return one_of([each.id for each in list(world.state.applications.values())[-5:] if each.attempts])

    def unsaved():
        return one_of([each.id for each in world.state.applications.values() if not each.attempts])

    def container():
        return one_of([grant for each in world.state.applications.values() for grant in each.containers])

    def answer_a_launch():
        launches = [] if world.completes_effects else [e for e in world.effects if isinstance(e, effects.LaunchMaster)]
        answered.append(one_of([launch for launch in launches if launch not in answered]))
        world.step(events.MasterLaunched(answered[-1].container.id.attempt, rng.choice([None] * 4 + ["no"])))

    def submit():
        fields = {"keep_containers": rng.random() < 0.5, "start_timeout_ms": rng.choice([0, 0, 4000])}
        worker = rng.choice([None, Resource(4096, 4)])
        world.submit(rng.random() < 0.6, max_attempts=3, worker_size=worker, **fields)

    def resize():
        held, size = container(), Resource(rng.choice([1024, 2048, 6144]), rng.randint(1, 2))
        version = world.state.applications[held.application].containers[held].version
        world.allocate(held.application, resizes=(Resize(held, version, rng.choice(list(ResizeKind)), size),))

    def constrained():
        constraint = Cardinality((rng.choice("ab"),), *rng.choice([(0, 0), (0, 1), (1, 9)]), owners="all")
        world.allocate(app(), tagged(rng.randrange(3), rng.choice("ab"), constraint, allocation_id=rng.randint(1, 3)))

    def label():
        world.step(events.AddLabels({"red": False}))
        world.step(events.AssignLabels({host(): rng.choice(["red", "", ""])}))

    def host():
        return rng.choice(world.nodes).host

    moves = [
        (5, resize),
        (4, constrained),
        (1, label),
        (1, lambda: world.step(events.DrainNodes((host(),), rng.choice([0, 3000, None])))),
        (3, lambda: world.step(events.UndrainNodes((host(),)))),
        (1, lambda: world.step(events.FailAttempt(world.attempt(app()).id))),
        (3, submit),
        (4, lambda: world.step(events.SubmissionSaved(unsaved(), rng.choice([None] * 9 + ["no"])))),
        (4, answer_a_launch),
        (8, lambda: world.register(app())),
        (
            10,
            lambda: world.allocate(app(), ask(rng.randrange(4), rng.choice([512, 4096]), priority=rng.randrange(2))),
        ),
        (3, lambda: world.allocate((held := container()).application, releases=(held,))),
        (6, lambda: world.runs(container())),
        (4, lambda: world.exits(container(), rng.choice([0, 1, -102]))),
        (1, lambda: world.step(events.FinishMaster(world.attempt(app()).id, FinalStatus.SUCCEEDED))),
        (1, lambda: world.step(events.Kill(app(), ""))),
        (3, lambda: world.heartbeat(rng.choice(world.nodes), healthy=rng.random() < 0.8)),
        (1, lambda: world.step(events.NodeLeft(rng.choice(world.nodes)))),
        (3, lambda: world.join(rng.choice(world.nodes).host, Resource(rng.choice([8192, 8192, 4096]), 8))),
        (3, lambda: world.pass_ms(rng.randrange(2000))),
    ]
    for move in rng.choices([move for _, move in moves], [weight for weight, _ in moves], k=400):
        with contextlib.suppress(YarnError, NothingToChooseError):
            move()
    for each in list(world.state.applications):
        world.step(events.Kill(each, ""))
    return world


@pytest.mark.parametrize("seed", [*range(20), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(20, 40))])
def test_the_state_is_always_valid(seed):
    world = play(seed)
    assert len(world.state.recently_ended) == len(world.state.applications) > 0
    assert all(host.free == host.capacity for host in world.state.scheduler.tree.nodes.values())
    world.pass_ms(AVOID_MS)
    assert world.state.timers.next_ms() is None


def test_a_history_replays_exactly():
    assert play(2).effects == play(2).effects
