import pytest

from mohair.manager.core import applications, effects, events
from mohair.model.errors import ApplicationNotFoundError, InvalidResourceRequestError
from mohair.model.records import FinalStatus
from mohair.model.requests import Submission
from mohair.model.resources import GPU, Resource
from mohair.wire import pb
from mohair.wire.convert import reports as messages
from tests.manager.world import World, ask


def test_nothing_is_scheduled_until_the_submission_is_saved():
    world = World()
    world.completes_effects = False
    app = world.submit(managed=True)
    assert world.report(app).state == "NEW_SAVING"
    assert not any(isinstance(effect, effects.LaunchMaster) for effect in world.effects)
    world.step(events.SubmissionSaved(app))
    assert world.attempt(app).state == "ALLOCATED"


def test_a_submission_that_cannot_be_saved_is_forgotten_and_can_be_sent_again():
    world = World()
    world.completes_effects = False
    app = world.submit()
    world.step(events.SubmissionSaved(app, "disk full"))
    assert not world.state.applications
    world.completes_effects = True
    world.step(events.Submit(app, "ann", Submission()))
    assert world.report(app).state == "ACCEPTED"


def test_a_kill_while_saving_is_final():
    world = World()
    world.completes_effects = False
    app = world.submit(managed=True)
    world.step(events.Kill(app, "no"))
    world.step(events.SubmissionSaved(app))
    assert (world.report(app).state, world.report(app).attempt) == ("KILLED", None)


def test_an_unknown_queue_fails_the_application_but_a_bad_size_fails_the_call():
    world = World()
    assert "unknown queue: nowhere" in world.report(world.submit(queue="nowhere")).diagnostics
    with pytest.raises(InvalidResourceRequestError, match=r"Requested: 9000 MiB.*maximum: 8 GiB"):
        world.submit(managed=True, master_size=Resource(9000, 1))
    assert len(world.state.applications) == 1


def test_a_master_is_retried_up_to_its_maximum():
    world = World()
    app = world.submit(managed=True, max_attempts=5)
    for _ in range(2):  # The cluster's maximum.
        world.exits(world.attempt(app).master_container, 7)
    report = world.report(app)
    assert (report.state, report.attempt.number) == ("FAILED", 2)
    assert "failed 2 times" in report.diagnostics
    assert "exitCode: 7" in report.diagnostics


@pytest.mark.parametrize(("allowed", "outcome"), [(2, ("ACCEPTED", 3)), (1, ("FAILED", 1))])
def test_a_lost_node_does_not_use_up_an_attempt_unless_there_is_only_one(allowed, outcome):
    world = World(nodes=3)
    app = world.running(managed=True, max_attempts=allowed)
    for _ in range(allowed):
        world.step(events.NodeLeft(world.node_of(world.attempt(app).master_container)))
    assert (world.report(app).state, world.attempt(app).id.number) == outcome


def test_failures_outside_the_window_are_forgotten():
    world = World()
    app = world.submit(managed=True, failure_window_ms=1000)
    for _ in range(4):
        world.exits(world.attempt(app).master_container, 1)
        world.pass_ms(1001)
    assert world.report(app).state == "ACCEPTED"


def test_a_failed_launch_fails_the_attempt_and_frees_its_room():
    world = World()
    world.completes_effects = False
    app = world.submit(managed=True, max_attempts=1)
    world.step(events.SubmissionSaved(app))
    world.step(events.MasterLaunched(world.attempt(app).id, "refused"))
    assert (world.report(app).state, world.report(app).container_count) == ("FAILED", 0)


def test_a_finished_master_keeps_its_containers_until_it_exits():
    world = World()
    app = world.running(managed=True)
    (worker,) = world.allocate(app, ask()).granted
    world.step(events.FinishMaster(world.attempt(app).id, FinalStatus.SUCCEEDED, "bye"))
    assert (world.report(app).state, world.attempt(app).state) == ("FINISHED", "FINISHING")
    assert world.report(app).container_count == 2
    response = world.exits(world.attempt(app).master_container, 1)
    once_saved = world.heartbeat(worker.node)
    assert (world.report(app).final_status, world.attempt(app).state) == ("SUCCEEDED", "FINISHED")
    assert (response.kill, response.ended_applications, once_saved.ended_applications) == ((worker.id,), (), (app,))


@pytest.mark.parametrize("keep", [False, True])
def test_running_containers_outlive_their_attempt_only_if_asked(keep):
    world = World()
    app = world.running(managed=True, keep_containers=keep)
    started, _unstarted = world.allocate(app, ask(2)).granted
    world.runs(started.id)
    world.exits(world.attempt(app).master_container, 1)
    assert [container.id for container in world.register(app).inherited] == [started.id] * keep
    if keep:
        world.allocate(app)
        assert [status.id for status in world.allocate(app, releases=(started.id,)).completed] == [started.id]


def test_a_silent_master_expires_and_one_that_calls_does_not():
    world = World(master_expiry_ms=1000)
    silent, lively = world.running(), world.running()
    for _ in range(3):
        world.pass_ms(600)
        world.allocate(lively)
    assert (world.report(silent).state, world.report(lively).state) == ("FAILED", "RUNNING")
    assert "timed out" in world.report(silent).diagnostics


def test_a_machine_that_slept_expires_nobody():
    world = World(master_expiry_ms=1000)
    app = world.running()
    world.now_ms += 3_600_000
    world.step(events.ClockJumped(3_600_000))
    world.pass_ms(999)
    assert world.report(app).state == "RUNNING"
    world.pass_ms(1)
    assert world.report(app).state == "FAILED"


def test_the_start_timeout_spares_an_application_that_has_a_worker():
    world = World()
    started, stuck = (world.running(start_timeout_ms=500) for _ in range(2))
    world.allocate(started, ask(mib=8192))
    world.allocate(stuck, ask())
    world.pass_ms(500)
    assert (world.report(started).state, world.report(stuck).state) == ("RUNNING", "KILLED")


def test_the_lifetime_is_enforced():
    world = World()
    app = world.running(lifetime_ms=500)
    world.pass_ms(500)
    assert "exceeded the lifetime" in world.report(app).diagnostics


def test_use_is_accounted_in_seconds():
    world = World()
    app = world.running()
    first, _ = world.allocate(app, ask(2, vcores=2)).granted
    world.pass_ms(2000)
    world.exits(first.id, 0)
    world.pass_ms(1000)
    assert (world.report(app).memory_mib_seconds, world.report(app).vcore_seconds) == (5 * 1024, 10)


def test_named_resources_are_accounted_too_and_reach_the_client():
    world = World(node=Resource(8192, 8, ((GPU, 4),)))
    app = world.running()
    first, _ = world.allocate(app, ask(2, gpus=2)).granted
    world.pass_ms(2000)
    world.exits(first.id, 0)
    world.pass_ms(1000)
    messages.put_application(message := pb.ApplicationReportProto(), world.report(app))
    seconds = {each.key: each.value for each in message.app_resource_Usage.application_resource_usage_map}
    assert seconds == {GPU: 10}
    assert messages.read_application(message).named_seconds == ((GPU, 10),)


def test_ended_applications_leave_memory(monkeypatch):
    monkeypatch.setattr(applications, "RECENTLY_ENDED", 2)
    world = World()
    apps = [world.submit() for _ in range(4)]
    for app in apps:
        world.step(events.Kill(app, ""))
    assert list(world.state.applications) == apps[2:]
    with pytest.raises(ApplicationNotFoundError):
        world.step(events.Kill(apps[0], ""))
