"""What the core does to notice its own bugs, and to say what led to them."""

import pytest

from mohair.manager.core import applications, engine, events
from mohair.manager.core.effects import Notify
from mohair.manager.core.event_log import EventLog, describe
from mohair.manager.core.index import ApplicationIndex
from mohair.manager.core.state import Deadline
from mohair.manager.core.validate import validate, validate_in_parts
from mohair.model.errors import YarnError
from mohair.model.ids import ApplicationId, AttemptId
from mohair.model.invariants import InvariantError
from mohair.model.records import FinalStatus
from mohair.model.requests import Launch, LocalFile, Submission
from mohair.model.resources import Resource
from tests.manager.world import World, ask

APP = ApplicationId(1, 1)


def refuse(*_):
    raise YarnError("no")


def test_a_refusal_from_a_timer_is_a_bug(monkeypatch):
    world = World()
    world.running(lifetime_ms=1000)
    monkeypatch.setitem(engine._ON_DEADLINE, Deadline.LIFETIME, refuse)
    with pytest.raises(InvariantError, match="Tick"):
        world.pass_ms(1000)


def test_a_refusal_after_an_effect_is_a_bug(monkeypatch):
    def refuse_late(state, event):
        state.effects.append(Notify(event.application))
        refuse()

    monkeypatch.setitem(engine._ON_EVENT, events.Kill, refuse_late)
    with pytest.raises(InvariantError, match="Kill"):
        World().step(events.Kill(APP, ""))


def test_a_refusal_while_placing_is_a_bug(monkeypatch):
    world = World()
    monkeypatch.setattr(applications, "place", refuse)
    with pytest.raises(InvariantError, match="Submit"):
        world.step(events.Submit(APP, "ann", Submission()))


def test_a_barred_application_cannot_be_submitted_again():
    world = World(nodes=0)
    world.step(events.Recover(1, [], [], frozenset([APP])))
    with pytest.raises(YarnError, match="internal error"):
        world.step(events.Submit(APP, "ann", Submission()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda app, node: node.containers.clear(),
            r"host0:1: containers: extra \[\], missing \['1 GiB, 1 vcore of app",
        ),
        (lambda app, node: app.containers.clear(), "container_.*: being in its application: found False"),
        (
            lambda app, node: setattr(node, "capacity", Resource(2048, 2)),
            "free room: found 7 GiB.* recount gives 1 GiB",
        ),
        (lambda app, node: setattr(node, "label", "red"), "host0:1: label: .* recount gives red"),
    ],
)
def test_validation_names_what_differs(damage, message):
    world = World()
    world.allocate(app := world.running(), ask())
    damage(world.state.applications[app], world.state.nodes[world.nodes[0]])
    with pytest.raises(InvariantError, match=message):
        validate(world.state)


def test_a_large_cluster_is_validated_a_part_at_a_time():
    world = World(nodes=30)
    world.state.nodes[world.nodes[-1]].label = "red"
    parts = validate_in_parts(world.state, ApplicationIndex(world.state), budget=10)
    for _ in range(3):
        next(parts)
    with pytest.raises(InvariantError, match="host29:1: label"):
        next(parts)


@pytest.mark.parametrize(
    ("whose", "field", "message"),
    [
        (lambda part: part.leaf, "mib", "the queue root.default: use: found 1033 MiB"),
        (lambda part: part.leaf.ancestry[-1], "pending_mib", "the queue root: pending MiB: found 9"),
        (lambda part: part.user, "vcores", "the user ann of the queue root.default: use"),
        (lambda part: part.leaf.queue, "applications", "applications: found 10"),
    ],
)
def test_the_totals_of_queues_and_users_are_among_the_parts(whose, field, message):
    world = World()
    index = ApplicationIndex(world.state)
    world.allocate(app := world.running(), ask())
    damaged = whose(world.state.applications[app].scheduler_app.partitions[""])
    setattr(damaged, field, getattr(damaged, field) + 9)
    with pytest.raises(InvariantError, match=message):
        list(validate_in_parts(world.state, index, budget=10))


def test_an_index_that_has_missed_a_change_is_repaired_and_stops_nothing():
    world = World()
    index = ApplicationIndex(world.state)
    world.allocate(world.running(), ask())
    world.state.scheduler.tree.cache.changed_apps.clear()
    list(validate_in_parts(world.state, index, budget=10))
    assert index.queue("root").loads[""].containers == 1


def test_the_event_log_is_bounded_and_has_no_secrets():
    launch = Launch("SECRET", {"SECRET": "SECRET"}, {"SECRET": LocalFile("SECRET", 1)}, b"SECRET", {"a": b"SECRET"})
    log, attempt = EventLog(), AttemptId(APP, 1)
    for now_ms in range(1000):
        log.add(now_ms, events.Allocate(attempt, 0, asks=(ask(),) * 1000))
    log.add(1, events.Submit(APP, "ann", Submission(name="SECRET", queue="etl", tags=("SECRET",), master=launch)))
    log.add(2, events.FinishMaster(attempt, FinalStatus.FAILED, "SECRET", "http://SECRET"))
    log.add(3, events.MasterLaunched(attempt, "SECRET"))
    text = "\n".join(log.lines())
    assert (len(log.lines()), "SECRET" in text) == (100, False)
    assert max(map(len, log.lines())) < 1000
    assert "1 Submit(application=application_1_0001, user='ann', submission=Submission(name=..., queue='etl'" in text
    assert describe(events.ClockJumped(5)) == "ClockJumped(by_ms=5)"
