"""Whatever happens, nothing leaks, no gang is seen in part, and each reservation ends once.

`World.validate` checks the state, and compares it with the cluster's, after every step.
"""

import contextlib
from collections import defaultdict

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from mohair.broker import Ask, BrokerError, Limits, Locality, Warned
from mohair.broker.core import inputs
from mohair.model.resources import Resource
from tests.broker.world import ANN, CAPACITY, FAIR, MOHAIR, World

SETTINGS = {
    "throttling.maximum.placed.reservations.tight": 2,
    "throttling.maximum.queued.reservations.tight": 3,
    "resource.normalizing.enabled.raw": False,
    "gang.anti.deadlock.no.allocation.limit.ms": 3000,
    "gang.anti.deadlock.backoff.min.delay.ms": 1000,
    "gang.anti.deadlock.backoff.max.delay.ms": 4000,
    "cache.eviction.timeout.policy.idle.timeout.ms": 6000,
    "queue.expire.ms": 8000,
}
QUEUES = st.sampled_from(["default", "default", "tight", "raw"])
ASKS = st.builds(
    Ask, st.sampled_from("ab"), st.sampled_from([0, 512, 1024, 3000]), st.integers(0, 3), st.sampled_from(Locality)
)
PICK = st.integers(0, 100)


def pick(among, number):
    return list(among)[number % len(among)]


class Histories(RuleBasedStateMachine):
    @initialize(limits=st.sampled_from([FAIR, CAPACITY, MOHAIR, Limits(maximum=Resource(2048, 2), gangs=True)]))
    def start(self, limits):
        self.world = World(SETTINGS, limits)
        self.handles = [self.world.me, self.world.register("other")]
        self.accepted = []

    @rule(calls=st.lists(st.tuples(st.lists(ASKS, min_size=1, max_size=3), QUEUES, st.booleans(), PICK), max_size=3))
    def reserve(self, calls):
        for asks, queue, gang, client in calls:
            with contextlib.suppress(BrokerError):
                self.accepted.append(self.world.reserve(*asks, by=pick(self.handles, client), queue=queue, gang=gang))

    @precondition(lambda self: self.world.state.reservations)
    @rule(parent=PICK, ask=ASKS, client=PICK)
    def expand(self, parent, ask, client):
        with contextlib.suppress(BrokerError):
            name = pick(self.world.state.reservations, parent)
            self.accepted.append(self.world.expand(name, ask, by=pick(self.handles, client)))

    @precondition(lambda self: self.world.state.reservations)
    @rule(which=PICK)
    def release(self, which):
        reservation = pick(self.world.state.reservations.values(), which)
        self.world.release(reservation.id, by=reservation.client.handle)

    @precondition(lambda self: self.world.orders)
    @rule(picks=st.lists(PICK, min_size=1, max_size=8))
    def grant_some(self, picks):
        for which in picks:
            if self.world.orders:
                self.world.grant(*self.world.together_with(pick(self.world.orders, which)))

    @precondition(lambda self: self.world.orders)
    @rule()
    def grant_all(self):
        self.world.schedule()

    @rule(seconds=st.integers(1, 6))
    def wait(self, seconds):
        self.world.wait(seconds)
        self.world.list_nodes("a", "b")

    @precondition(lambda self: self.world.orders)
    @rule(which=PICK)
    def refuse(self, which):
        self.world.refuse(pick(self.world.orders, which))

    @precondition(lambda self: self.world.containers)
    @rule(which=PICK, how=st.sampled_from(["warn", "preempt", "lose", "lose its node", "lose its master"]))
    def fail(self, which, how):
        world = self.world
        container, (master, node, _) = pick(world.containers.items(), which)
        if how == "warn":
            world.step(inputs.MasterUpdates(master, [Warned(container)]))
        elif how == "lose its master":
            world.step(inputs.MasterLost(master, "killed"))
        elif how == "lose its node":
            world.list_nodes(*(name for name in world.nodes if name != node))
            while stranded := [name for name, (_, where, _) in world.containers.items() if where == node]:
                world.take(stranded[0])
        else:
            world.take(container, preempted=how == "preempt")

    @precondition(lambda self: len(self.world.state.reservations) > 3)
    @rule(queue=QUEUES, cache=st.booleans(), client=st.none() | PICK)
    def clear(self, queue, cache, client):
        if client is None:
            self.world.step(inputs.AdminRelease(queues=[queue], cache=cache))
        else:
            self.world.step(inputs.Unregister(ANN, self.handles.pop(client % 2)))
            self.handles.append(self.world.register(f"client-{len(self.world.closed)}"))

    def teardown(self):
        if not (world := getattr(self, "world", None)):
            return
        for handle in self.handles:
            world.step(inputs.Unregister(ANN, handle))
        world.wait(15)
        assert not any((world.containers, world.orders, world.masters, world.state.claimed))
        histories = defaultdict(list)
        for event in (event for told in world.events.values() for event in told):
            histories[event.reservation.id].append(event.reservation)
        assert sorted(histories) == sorted(self.accepted)
        for history in histories.values():
            assert [report.status.ended for report in history] == [False] * (len(history) - 1) + [True]
            assert all(part.status.ended for part in history[-1].parts)
            for report in history:
                if report.gang:
                    assert report.status != "PARTIAL"
                    assert len({bool(part.containers) for part in report.parts}) == 1


TestHistories = Histories.TestCase
TestHistories.settings = settings(
    max_examples=40, stateful_step_count=40, phases=[Phase.generate]
)  # Shrinking one takes minutes.
