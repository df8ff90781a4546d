"""Jobs that the manager hosts, in its core alone."""

import pytest
from msgspec import json

from mohair.controller.engine import JobController
from mohair.controller.gang import Gang
from mohair.manager.core import effects, events
from mohair.manager.core.validate import validate
from mohair.model.batches import BatchReport
from mohair.model.errors import AttemptNotFoundError, InvalidResourceRequestError
from mohair.model.invariants import InvariantError
from mohair.model.job_reports import JobChange, JobSummary, Outcome
from mohair.model.records import ApplicationState, ContainerState, ContainerStatus, ExitStatus, FinalStatus
from mohair.model.resources import NOTHING
from tests.controller.host import report, role, spec
from tests.manager.job_world import ONE_SLOT, JobWorld


def test_a_job_runs_with_no_master_and_its_container_exits_with_its_instance():
    world = JobWorld()
    app = world.host(spec())
    (batch,) = world.batches()
    assert (world.report(app).state, world.report(app).container_count) == (ApplicationState.RUNNING, 1)
    world.finish(batch)
    assert (world.report(app).state, world.report(app).final_status) == ("FINISHED", "SUCCEEDED")
    assert json.decode(world.data(app)["summary"], type=JobSummary).roles["main"].succeeded == 1


def test_a_waiting_job_holds_nothing_and_says_why():
    world = JobWorld(node=ONE_SLOT)
    world.host(spec())
    app = world.host(spec())
    assert (world.report(app).state, world.report(app).used) == (ApplicationState.ACCEPTED, NOTHING)
    assert world.why(app).startswith("Waiting for")


def test_nobody_can_register_as_a_hosted_job_s_master():
    world = JobWorld()
    with pytest.raises(AttemptNotFoundError):
        world.register(world.host(spec()))


def test_a_gang_can_have_the_whole_cluster_and_one_that_is_larger_is_refused():
    world = JobWorld(nodes=2)
    with pytest.raises(InvalidResourceRequestError, match="never fit"):
        world.host(spec(role(17), gang=True))
    assert not world.state.applications
    world.host(spec(role(16), gang=True))
    assert [len(world.batches(node)) for node in world.nodes] == [8, 8]


def test_a_waiting_gang_survives_the_loss_of_a_node():
    world = JobWorld(nodes=3, node=ONE_SLOT)
    world.host(spec(role(2), gang=True))
    busy = [batch for node in world.nodes for batch in world.batches(node)]
    waiting = world.host(spec(role(2), gang=True))
    world.step(events.NodeLeft(next(node for node in world.nodes if node not in [batch.node for batch in busy])))
    for batch in busy:
        world.finish(batch)
    assert world.report(waiting).container_count == 2


def test_no_batch_is_sent_and_no_end_is_forgotten_before_it_is_saved():
    world = JobWorld(node=ONE_SLOT)
    world.saves_jobs = False
    app = world.host(spec(role(2, retries=1)))
    assert world.batches() == []
    world.step(events.JobSaved(app, 1))
    (batch,) = world.batches()
    assert world.finish(batch, 1) == []
    assert world.beat(batch.node).acknowledged == ()
    world.step(events.JobSaved(app, 2))
    assert world.beat(batch.node).acknowledged == (batch.container,)


def test_a_container_runs_batch_after_batch():
    world = JobWorld(node=ONE_SLOT)
    app, seen = world.host(spec(role(500))), []
    running = world.batches()
    while running:
        seen += running
        running = world.finish(*running)
    assert world.report(app).final_status is FinalStatus.SUCCEEDED
    assert (len({batch.container for batch in seen}), sum(batch.count for batch in seen)) == (1, 500)


def test_a_container_yields_between_batches_when_another_job_is_due_the_room():
    world = JobWorld(node=ONE_SLOT)
    earlier = world.host(spec(role(0)))
    array = world.host(spec(role(500)))
    (batch,) = world.batches()
    world.step(events.ChangeJob(earlier, JobChange(instances=1)))
    world.beat(batch.node, (report(batch),), (ContainerStatus(batch.container, ContainerState.RUNNING),))
    (theirs,) = world.batches()
    assert theirs.container.application == earlier
    assert world.state.nodes[batch.node].last_response.kill == (batch.container,)
    (resumed,) = world.finish(theirs)
    assert (resumed.container.application, resumed.first) == (array, 1)


def test_a_batch_that_reaches_a_container_too_late_goes_to_another():
    world = JobWorld(node=ONE_SLOT)
    world.host(spec(role(100)))
    (first,) = world.batches()
    (missed,) = world.finish(first)
    world.beat(first.node, (report(first),), (ContainerStatus(first.container, ContainerState.COMPLETE, -100),))
    assert [(batch.first, batch.number) for batch in world.batches()] == [(missed.first, 1)]


def test_a_draining_node_gets_no_further_batch():
    world = JobWorld(nodes=2, node=ONE_SLOT)
    world.host(spec(role(500)))
    (batch,) = world.batches()
    world.step(events.DrainNodes((batch.node.host,), None))
    assert world.finish(batch) == []


def test_what_a_silent_node_was_never_sent_starts_elsewhere_at_no_charge():
    world = JobWorld(node=ONE_SLOT, late_after_ms=5000)
    app = world.host(spec())
    other = world.join("other", ONE_SLOT)
    for _ in range(30):
        world.pass_ms(1000)
        if batches := world.batches(other):
            break
    world.finish(*batches)
    assert world.report(app).final_status is FinalStatus.SUCCEEDED


def test_what_a_lost_node_was_sent_is_in_doubt_and_not_run_again():
    world = JobWorld(nodes=2, node=ONE_SLOT)
    app = world.host(spec())
    (batch,) = [batch for node in world.nodes for batch in world.batches(node)]
    world.step(events.NodeLeft(batch.node))
    assert world.report(app).final_status is FinalStatus.FAILED
    assert "in doubt" in world.report(app).diagnostics


@pytest.mark.parametrize("incarnation", ["first", "second"])
def test_a_node_that_registers_again_is_sent_its_batch_again_only_if_it_cannot_have_forgotten_it(incarnation):
    world = JobWorld()
    app = world.host(spec())
    sent = world.batches()
    world.join("host0", incarnation=incarnation)
    assert world.batches() + world.batches() == (sent if incarnation == "first" else [])
    assert world.report(app).state.ended == (incarnation == "second")


@pytest.mark.parametrize("incarnation", ["first", "second"])
def test_a_new_manager_starts_again_only_what_certainly_never_began(incarnation):
    before = JobWorld()
    app = before.host(spec())
    world = before.successor()
    world.join("host0", incarnation=incarnation)
    batches = [batch for _ in range(3) for batch in world.batches()]
    assert [batch.first for batch in batches] == ([0] if incarnation == "first" else [])
    assert world.report(app).state.ended == (incarnation == "second")


def test_a_new_manager_carries_on_with_a_container_that_finished_its_batch_meanwhile():
    before = JobWorld(node=ONE_SLOT)
    before.host(spec(role(100)))
    (start,) = before.starts()
    world = before.successor()
    status = ContainerStatus(start.batch.container, ContainerState.RUNNING)
    world.join("host0", ONE_SLOT, (status,), running=(start.container,), reports=(report(start.batch),))
    (batch,) = world.batches()
    assert (batch.container, batch.number, batch.first) == (start.batch.container, 2, 1)


def test_waiting_jobs_keep_their_places_through_a_restart():
    before = JobWorld(nodes=0)
    apps = [before.host(spec()) for _ in range(3)]
    world = before.successor()
    order, running = [], world.batches(world.join("host0", ONE_SLOT))
    while running:
        order.append(running[0].container.application)
        running = world.finish(*running)
    assert order == apps


def test_a_node_with_no_incarnation_gets_a_script_for_each_instance():
    world = JobWorld(nodes=0)
    node = world.join("old", ONE_SLOT, incarnation="")
    app = world.host(spec(role(2)))
    for rank in range(2):
        launch = [effect for effect in world.effects if isinstance(effect, effects.LaunchInstance)][-1]
        assert (launch.batch.first, launch.batch.count) == (rank, 1)
        assert world.exits(launch.container.id, 0).jobs is None
    assert world.report(app).final_status is FinalStatus.SUCCEEDED
    assert not world.state.nodes[node].containers


def test_an_exception_in_a_controller_fails_only_its_job(monkeypatch):
    world = JobWorld()
    broken, sound = world.host(spec()), world.host(spec())
    first, second = world.batches()
    with monkeypatch.context() as patch:
        patch.setattr(JobController, "reported", lambda *_: 1 / 0)
        world.finish(first)
    world.finish(second)
    assert "internal error" in world.report(broken).diagnostics
    assert [world.report(app).final_status for app in (broken, sound)] == ["FAILED", "SUCCEEDED"]
    assert [type(e.error) for e in world.effects if isinstance(e, effects.JobCrashed)] == [ZeroDivisionError]


@pytest.mark.parametrize(
    "damage", [{"record": b"{"}, {"record": b'{"roles":{}}'}, {"spec": b'{"version":9,"roles":{}}'}]
)
def test_a_job_that_cannot_be_recovered_fails_alone(damage):
    before = JobWorld(node=ONE_SLOT)
    broken, sound = before.host(spec()), before.host(spec())
    world = before.successor(**damage)
    world.join("host0", ONE_SLOT)
    world.finish(*world.batches())
    assert [world.report(app).final_status for app in (broken, sound)] == ["FAILED", "SUCCEEDED"]


def test_a_killed_job_s_summary_has_its_exit_code():
    world = JobWorld()
    app = world.host(spec())
    (batch,) = world.batches()
    world.step(events.Kill(app, "enough"))
    assert world.beat(batch.node).jobs.stops == ((batch.container, 30_000),)
    world.finish(batch, ExitStatus.KILLED_BY_MANAGER)
    assert world.report(app).state == "KILLED"
    outcome = json.decode(world.data(app)["summary"], type=JobSummary).outcome
    assert (outcome.status, outcome.exit_code, outcome.summary) == (FinalStatus.KILLED, 143, "enough")


@pytest.mark.parametrize("restarts", [False, True])
def test_time_that_the_machine_slept_does_not_count_against_a_timeout(restarts):
    world = JobWorld(node_expiry_ms=1 << 40)
    app = world.host(spec(timeout_ms=1000), timeout_ms=1000)
    world.batches()
    world.now_ms += 60_000
    world.step(events.ClockJumped(60_000))
    world = world.successor() if restarts else world
    world.pass_ms(999)
    controller = world.state.applications[app].job.controller
    assert not controller.state.record.ending
    world.pass_ms(1)
    assert "still running after 1s" in controller.state.record.ending.summary


def test_the_ranks_of_a_batch_on_a_lost_node_are_in_doubt_and_counted_as_allowed_failures():
    world = JobWorld(nodes=2, node=ONE_SLOT)
    app = world.host(spec(role(100, allow_failures=True)))
    first, other = world.all_batches()
    (lost,) = world.finish(first)
    world.step(events.NodeLeft(world.nodes.pop(0)))
    world.run_all([other], lambda running: not running)
    ends = [end for each in world.events(app) for group in each.ends for end in group.instances]
    assert sorted(end.rank for end in ends) == list(range(100))
    assert [end.rank for end in ends if end.in_doubt] == list(range(2, 18)) == [lost.first + n for n in range(16)]
    status = world.summary(app).roles["main"]
    assert (status.succeeded, status.failures, status.in_doubt) == (84, 16, 16)
    assert world.report(app).diagnostics.startswith(
        "16 of 100 instances failed, which allow_failures permits. The last: Each of instances 2 to 17 failed"
    )
    assert "The outcome is in doubt" in world.report(app).diagnostics


def test_a_container_that_could_not_begin_is_reported_in_its_node_s_words():
    world = JobWorld()
    app = world.host(spec())
    while batches := world.batches():
        status = ContainerStatus(batches[0].container, ContainerState.COMPLETE, -1000, "Cannot write /logs: No space")
        world.beat(batches[0].node, (BatchReport(status.id, 1),), (status,))
    assert world.report(app).diagnostics.endswith("It could not be started: Cannot write /logs: No space.")


@pytest.mark.parametrize("method", ["decide", "granted", "completed", "take_record", "change", "next_decision_ms"])
@pytest.mark.parametrize("in_recovery", [False, True])
def test_whichever_call_of_a_controller_fails_its_containers_are_freed_for_the_next_job(
    monkeypatch, method, in_recovery
):
    world = JobWorld(node=ONE_SLOT)
    broken, sound = world.host(spec(role(9, retries=1))), world.host(spec())
    (start,) = world.starts()
    real = getattr(JobController, method)

    def failing(controller, *given):
        return 1 / 0 if controller.spec.roles["main"].retries else real(controller, *given)

    monkeypatch.setattr(JobController, method, failing)
    if in_recovery:
        world = world.successor()
        running = ContainerStatus(start.container.id, ContainerState.RUNNING)
        world.join("host0", ONE_SLOT, (running,), running=(start.container,))
    world.step(events.ChangeJob(broken, JobChange(instances=8)))
    early = world.beat(world.nodes[0], statuses=(ContainerStatus(start.container.id, ContainerState.COMPLETE, 1),)).jobs
    world.finish(early.batches[0].batch if early else world.batches()[0])
    assert [world.report(app).final_status for app in (broken, sound)] == ["FAILED", "SUCCEEDED"]
    assert world.summary(broken).outcome.exit_code == 1
    assert not world.state.applications[broken].containers


def test_a_controller_that_gives_back_all_that_it_asks_for_fails_instead_of_hanging_the_manager(monkeypatch):
    world = JobWorld()
    monkeypatch.setattr(Gang, "missing", lambda _: {"main": 2})
    app = world.host(spec(role(2), gang=True))
    assert "internal error" in world.report(app).diagnostics


def test_a_role_with_fewer_than_no_instances_is_refused():
    with pytest.raises(InvalidResourceRequestError, match="the role b cannot have -1 instances"):
        JobWorld().host(spec(roles={"a": role(2), "b": role(-1)}, gang=True))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda app, node: node.to_start.clear(), "its unsent batch being on its way"),
        (lambda app, node: setattr(app.job, "is_dirty", True), "a change with no save under way"),
        (lambda app, node: app.job.commands.extend(node.to_start.values()), "commands that wait for no save"),
        (lambda app, node: setattr(app.job, "controller", None), "having a controller"),
    ],
)
def test_validation_notices_a_job_that_the_manager_has_lost_track_of(damage, words):
    world = JobWorld()
    app = world.host(spec())
    damage(world.state.applications[app], world.state.nodes[world.nodes[0]])
    with pytest.raises(InvariantError, match=words):
        validate(world.state)


def test_a_node_that_registers_again_is_told_again_of_a_job_s_end():
    world = JobWorld()
    app = world.host(spec())
    (batch,) = world.batches()
    world.step(events.ChangeJob(app, JobChange(outcome=Outcome(FinalStatus.SUCCEEDED, 0))))
    assert world.beat(batch.node).ended_applications == (app,)
    assert world.beat(world.join(batch.node.host)).ended_applications == (app,)


def test_an_old_heartbeat_does_not_vouch_for_a_container_that_its_node_has_lost():
    world = JobWorld()
    app = world.host(spec())
    (batch,) = world.batches()
    running = (ContainerStatus(batch.container, ContainerState.RUNNING),)
    world.beat(batch.node, statuses=running)
    world.join(batch.node.host)
    world.beat(batch.node, statuses=running)
    world.beat(batch.node)
    assert "in doubt" in world.summary(app).outcome.summary
