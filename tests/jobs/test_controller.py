"""The master's decisions, with the test as its cluster."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json

from mohair.client import (
    ApplicationId,
    AttemptId,
    Container,
    ContainerId,
    ContainerState,
    ContainerStatus,
    ExitStatus,
    InputError,
    Launch,
    NodeId,
    Resource,
)
from mohair.jobs.controller import Checkpoint, JobController
from mohair.jobs.effects import AskFor, Note, Release, Start, Stop, Withdraw
from mohair.jobs.plan import Plan, RolePlan
from mohair.model.resources import GPU

ATTEMPT = AttemptId(ApplicationId(1, 1), 1)
SIZE = Resource(512, 1)


def role(instances=1, size=SIZE, **options):
    return RolePlan(launch=Launch("true"), size=size, instances=instances, **options)


class World:
    def __init__(self, roles, has_gangs=False, **options):
        self.plan = Plan(roles=roles, submitted_ms=1, **options)
        self.controller = JobController(self.plan, has_gangs)
        self.now_ms = 1
        self.asked, self.together = dict.fromkeys(roles, 0), False
        self.running, self.stopping, self.released, self.notes, self.waves = {}, set(), [], [], []
        self._numbers = itertools.count(1)
        self.settle()

    def settle(self, after_ms=0):
        self.now_ms += after_ms
        while effects := self.controller.decide(self.now_ms):
            for effect in effects:
                match effect:
                    case AskFor(counts, together):
                        self.together = together
                        self.asked |= {name: self.asked[name] + count for name, count in counts.items()}
                    case Withdraw(name):
                        self.asked[name] = 0
                    case Start(waves):
                        self.waves += [[name for _, name, _ in wave] for wave in waves]
                        self.running |= {container.id: env for wave in waves for container, _, env in wave}
                    case Stop(instance):
                        self.stopping.add(instance.container)
                    case Release(container):
                        self.released.append(container)
                    case Note(text):
                        self.notes.append(text)

    def grant(self, *names, host="a", size=SIZE):
        for name in names:
            self.asked[name] = max(self.asked[name] - 1, 0)
            container = Container(ContainerId(ATTEMPT, next(self._numbers)), NodeId(host, 1), size)
            self.controller.granted(name, container, self.now_ms)
        self.settle()
        return container.id

    def end(self, container, code=0, diagnostics=""):
        self.running.pop(container, None)
        self.stopping.discard(container)
        self.controller.completed(ContainerStatus(container, ContainerState.COMPLETE, code, diagnostics), self.now_ms)
        self.settle()

    def scale(self, count):
        self.controller.scale(None, count)
        self.settle()

    def restart(self, alive):
        checkpoint = json.decode(json.encode(self.controller.checkpoint()), type=Checkpoint)
        self.controller, self.asked = JobController(self.plan, False), dict.fromkeys(self.asked, 0)
        self.controller.resume(checkpoint, alive, self.now_ms)
        self.settle()

    def seen(self, variable="MOHAIR_RANK"):
        return [env[variable] for env in self.running.values()]

    @property
    def code(self):
        return self.controller.outcome and self.controller.outcome.exit_code


def test_a_role_is_asked_for_once_all_that_it_depends_on_have_started():
    world = World({"worker": role(3, depends=("ps",)), "ps": role(2)})
    world.grant("ps")
    assert world.asked == {"worker": 0, "ps": 1}
    world.grant("ps")
    assert world.asked == {"worker": 3, "ps": 0}


def test_daemons_do_not_keep_a_job_alive_and_alone_they_never_end_it():
    world = World({"ps": role(daemon=True), "worker": role()})
    world.grant("ps")
    world.end(world.grant("worker"))
    assert world.code == 0
    world = World({"ps": role(daemon=True)})
    world.end(world.grant("ps"))
    assert world.code is None


def test_a_surplus_grant_is_given_back_and_an_unseen_one_is_asked_for_again():
    world = World({"main": role(2)})
    world.grant("main")
    world.asked["main"] = 0  # The manager granted it, and took it away before it was fetched.
    world.end(ContainerId(ATTEMPT, 99), ExitStatus.ABORTED)
    assert world.asked == {"main": 1}
    surplus = world.grant("main", "main")
    assert (world.released, world.seen()) == ([surplus], ["0", "1"])


@pytest.mark.parametrize(("budget", "tries"), [({"retries": 1}, 3), ({"max_restarts": 1}, 2)])
def test_retries_are_each_instances_and_restarts_are_the_roles(budget, tries):
    world = World({"main": role(2, **budget)})
    world.grant("main", "main")
    for _ in range(tries):
        assert world.code is None
        world.end(next(iter(world.running)), 3)
        world.grant("main")
    assert world.code == 3


@pytest.mark.parametrize("status", [ExitStatus.PREEMPTED, ExitStatus.ABORTED])
def test_being_preempted_or_lost_uses_a_try(status):
    world = World({"main": role(retries=1)})
    for _ in range(2):
        world.end(world.grant("main"), status, "[2026-01-01 10:00:00.000]Taken away")
    assert world.controller.outcome.summary == f"Instance 0 failed with exit status {status}. Taken away."


def test_a_container_that_never_ran_uses_no_try_until_it_keeps_happening():
    world = World({"main": role()})
    for _ in range(4):
        assert (world.code, world.asked) == (None, {"main": 1})
        world.controller.not_started(container := world.grant("main"), "its node is gone", world.now_ms)
        world.end(container, ExitStatus.ABORTED)
    assert "its node is gone" in world.controller.outcome.summary


def test_endless_restarts_slow_down():
    world = World({"main": role(retries=-1)})
    for _ in range(4):
        world.end(world.grant("main"), 1)
    assert world.asked == {"main": 0}
    world.settle(world.controller.next_decision_ms(world.now_ms) - world.now_ms)
    assert world.asked == {"main": 1}


def test_an_allowed_failure_does_not_fail_the_job():
    world = World({"main": role(2, allow_failures=True)})
    world.end(world.grant("main"), 9)
    world.end(world.grant("main"))
    assert world.code == 0


def test_scaling_drops_the_waiting_first_and_never_runs_a_rank_twice_at_once():
    world = World({"main": role(4)})
    last = world.grant("main", "main", "main")
    world.scale(2)
    assert (world.asked, world.stopping) == ({"main": 0}, {last})
    world.scale(3)
    assert world.asked == {"main": 0}
    world.end(last, ExitStatus.KILLED_BY_MASTER)
    world.grant("main")
    assert (world.seen(), world.seen("MOHAIR_SIZE")[-1], world.code) == (["0", "1", "2"], "3", None)


def test_a_gang_cannot_be_scaled_and_a_role_must_be_named():
    with pytest.raises(InputError, match="a gang cannot"):
        World({"main": role()}, gang=True).scale(2)
    with pytest.raises(InputError, match="one of a, b"):
        World({"a": role(), "b": role()}).scale(2)


def test_a_gang_is_numbered_across_roles_and_started_in_the_order_of_its_dependencies():
    world = World({"worker": role(3, depends=("ps",)), "ps": role()}, gang=True)
    world.grant("worker", "ps", host="b")
    world.grant("worker")
    assert not world.running
    world.grant("worker", host="b")
    assert world.waves == [["ps"], ["worker"] * 3]
    assert (world.seen("RANK"), world.seen("LOCAL_RANK")) == (list("3012"), list("2001"))
    assert {*world.seen("MASTER_ADDR"), *world.seen("WORLD_SIZE")} == {"a", "4"}


def test_an_instance_with_gpus_of_its_own_has_local_rank_zero():
    world = World({"main": role(2, Resource(512, 1, ((GPU, 1),)))}, gang=True)
    world.grant("main", "main")
    assert world.seen("LOCAL_RANK") == ["0", "0"]


def test_a_held_gang_backs_off_after_a_wait_without_progress_and_for_longer_each_time():
    world, pauses = World({"main": role(3)}, gang=True, gang_patience_ms=1000), []
    for _ in range(3):
        first = world.grant("main")
        world.settle(999)
        second = world.grant("main")
        world.settle(999)
        assert first not in world.released
        world.settle(1)
        assert ({first, second}, world.asked) == (set(world.released[-2:]), {"main": 0})
        pauses.append(world.controller.next_decision_ms(world.now_ms) - world.now_ms)
        world.settle(pauses[-1])
        assert world.asked == {"main": 3}
    assert pauses == sorted(pauses)
    assert not world.running


def test_a_held_grant_that_is_lost_is_replaced():
    world = World({"main": role(2)}, gang=True)
    world.end(world.grant("main"), ExitStatus.PREEMPTED)
    assert (world.asked, world.code) == ({"main": 2}, None)


def test_a_gang_that_rounding_makes_too_large_fails_at_its_first_grant():
    world = World({"main": role(9)}, gang=True, room_mib=8192)
    world.grant("main", size=Resource(1024, 1))
    assert "needs 9 GiB, and the cluster has 8 GiB" in world.controller.outcome.summary


def test_where_the_manager_has_gangs_part_of_one_is_given_back_at_once():
    world = World({"a": role(), "b": role(2)}, has_gangs=True, gang=True)
    assert world.together
    world.grant("a", "b")
    assert (len(world.released), world.asked) == (2, {"a": 1, "b": 2})


def test_a_gang_starts_again_only_when_all_of_it_has_gone():
    world = World({"main": role(2, retries=1)}, gang=True)
    world.end(world.grant("main", "main"), 1)
    assert world.asked == {"main": 0}
    world.end(*world.stopping, ExitStatus.KILLED_BY_MASTER)
    world.grant("main", "main")
    assert world.seen("RANK") == ["0", "1"]


def test_held_grants_do_not_count_as_a_start():
    world = World({"main": role(2)}, gang=True, start_timeout_ms=500)
    world.grant("main")
    world.settle(500)
    assert world.controller.outcome.summary == "Killed because it had not started within 0.5s."


def test_a_new_master_runs_again_only_what_it_never_hears_of():
    world = World({"main": role(4)})
    done, alive, ended, vanished = (world.grant("main") for _ in range(4))
    world.end(done)
    world.restart({alive, stray := ContainerId(ATTEMPT, 99)})
    world.end(ended)
    assert (world.asked, world.released) == ({"main": 0}, [stray])
    world.settle(10_000)
    world.running.pop(vanished)
    again = world.grant("main")
    assert world.seen() == ["1", "3"]
    world.end(alive)
    world.end(again)
    assert world.code == 0


@settings(max_examples=60)
@given(st.booleans(), st.booleans(), st.lists(st.sampled_from("ggggsflrut"), max_size=30))
def test_whatever_happens_no_rank_runs_twice_at_once_and_the_job_can_finish(gang, has_gangs, steps):
    roles = {"a": role(2, retries=-1), "b": role(2, retries=-1, depends=("a",))}
    world = World(roles, has_gangs, gang=gang)
    for step in [*steps, *"tgssss" * 8]:
        victim = next(iter(world.running), None)
        if step == "g" and (names := [name for name, count in world.asked.items() for _ in range(count)]):
            world.grant(*names[: 4 if world.together or world.now_ms > 1 else 1])
        elif step in "sfl" and victim:
            world.end(victim, {"s": 0, "f": 1, "l": ExitStatus.ABORTED}[step])
        elif step == "r":
            world.restart(set(world.running))
        elif step == "u":
            world.end(ContainerId(ATTEMPT, 999), ExitStatus.ABORTED)
        elif step == "t":
            world.settle(600_000)
        ranks = list(zip(world.seen("MOHAIR_ROLE"), world.seen(), strict=True))
        assert len(ranks) == len(set(ranks))
    assert world.code == 0
