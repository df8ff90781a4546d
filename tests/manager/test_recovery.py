"""A second manager, given what the first one's effects would have saved. tests/faults tries it at random."""

import pytest

from mohair.manager.core import effects, events, reports
from mohair.model.errors import InputError, MasterNotRegisteredError, StandbyError
from mohair.model.records import ContainerState, ContainerStatus, ExitStatus
from mohair.model.resources import Resource
from mohair.model.saved import SavedApplication
from mohair.model.tracking import RunningContainer
from tests.manager.world import NODE, World, ask
from tests.scheduler.policies import capacity, fair

WAIT_MS, EXPIRY_MS = 10_000, 600_000


def successor(old, **settings):
    saved, nodes = {}, {}
    for effect in old.effects:
        match effect:
            case effects.SaveSubmission(report, submission, scheduling_state):
                saved[report.id] = SavedApplication(report, (), submission, scheduling_state)
            case effects.RecordApplication(report, _, None):
                saved.pop(report.id, None)
            case effects.RecordApplication(report, attempts, scheduling_state):
                saved[report.id] = SavedApplication(report, attempts, saved[report.id].submission, scheduling_state)
            case effects.RecordNode(node, registration):
                nodes[node] = registration
    new = World(nodes=0, **{"scheduler": old.state.settings.scheduler} | settings)
    new.now_ms = old.now_ms + 1000
    new.step(
        events.Recover(
            1, list(reversed(saved.values())), [registration for registration in nodes.values() if registration]
        )
    )
    return new


def rejoin(new, old, node, ended=None, without=()):
    """With all that the old manager had granted there, running unless it has `ended` with a code."""
    ended = ended or {}
    held = [reports.container(old.state, each) for each in old.state.nodes[node].containers.values()]
    running = [each for each in held if each.id not in ended and each.id not in without]
    statuses = [ContainerStatus(each.id, ContainerState.RUNNING) for each in running]
    statuses += [ContainerStatus(each, ContainerState.COMPLETE, code) for each, code in ended.items()]
    containers = tuple(RunningContainer(each.id, each.size, each.key, tags=each.tags) for each in running)
    new.join(node.host, NODE, tuple(statuses), running=containers)


def test_running_containers_go_on_and_exit_codes_arrive():
    old = World()
    app = old.running(managed=True)
    running, ended = old.allocate(app, ask(2)).granted
    new = successor(old)
    rejoin(new, old, old.nodes[0], {ended.id: 3})
    assert (new.report(app).state, new.held(app), new.heartbeat(running.node).acknowledged) == (
        "RUNNING",
        [running.id],
        (),
    )
    with pytest.raises(MasterNotRegisteredError):
        new.allocate(app)
    new.register(app)
    assert [(end.id, end.exit_status) for end in new.allocate(app, ask()).completed] == [(ended.id, 3)]
    (fresh,) = new.allocate(app).granted
    assert (str(fresh.id)[:14], new.heartbeat(running.node).acknowledged) == ("container_e01_", (ended.id,))


def test_waiting_applications_and_gangs_keep_their_places():
    old = World()
    first, second, third = (old.running() for _ in range(3))
    (blocker,) = old.allocate(first, ask(mib=8192)).granted
    new = successor(old)
    rejoin(new, old, old.nodes[0], {blocker.id: 0})
    for app in (third, second):
        new.register(app)
        assert not new.allocate(app, ask(8, gang="g")).granted
    assert "has restarted" in new.why(third)
    new.pass_ms(WAIT_MS)
    assert (len(new.allocate(second).granted), len(new.allocate(third).granted)) == (8, 0)


def test_a_gang_is_still_one_for_preemption():
    old = World(nodes=2)
    app = old.running()
    old.allocate(app, ask(2, mib=8192, gang="g"))
    new = successor(old)
    for node in old.nodes:
        rejoin(new, old, node)
    one, other = (each.assignment for each in new.state.applications[app].containers.values())
    assert list(one.gang) == list(other.gang) == [one, other]


def test_an_absent_node_counts_until_it_expires_and_then_takes_its_containers_along():
    old = World(nodes=2)
    app = old.running()
    here, away = old.allocate(app, ask(2, mib=8192)).granted
    new = successor(old)
    rejoin(new, old, here.node)
    new.step(events.RegisterMaster(new.attempt(app).id, held={here.id: here.node, away.id: away.node}))
    new.allocate(app, ask(2, mib=8192, gang="not refused"))
    new.pass_ms(EXPIRY_MS - 1000)
    new.runs(here.id)
    assert (new.allocate(app).completed, f"{away.node} has not come back" in new.why(app)) == ((), True)
    new.pass_ms(1000)
    assert [(end.id, end.exit_status) for end in new.allocate(app).completed] == [(away.id, ExitStatus.ABORTED)]


@pytest.mark.parametrize(("launched", "state"), [(False, "ACCEPTED"), (True, "FAILED")])
def test_a_master_with_one_attempt_gets_another_only_if_it_never_ran(launched, state):
    old = World()
    app = old.running(managed=True, max_attempts=1) if launched else old.submit(managed=True, max_attempts=1)
    new = successor(old)
    rejoin(new, old, old.nodes[0], without=[old.attempt(app).master_container])
    assert new.report(app).state == state


def test_a_release_that_crossed_the_change_is_answered_and_carried_out():
    old = World()
    app = old.running()
    (container,) = old.allocate(app, ask()).granted
    new = successor(old)
    new.register(app)
    assert [end.id for end in new.allocate(app, releases=(container.id,)).completed] == [container.id]
    rejoin(new, old, container.node)
    assert new.heartbeat(container.node).kill == (container.id,)


@pytest.mark.parametrize("went_unanswered", [False, True])
def test_a_later_attempt_registers_only_when_every_node_has_said_what_it_inherits(went_unanswered):
    old = World(nodes=2)
    app = old.running(managed=True, keep_containers=True)
    (worker,) = old.allocate(app, ask(mib=8192)).granted
    old.runs(worker.id)
    old.exits(old.attempt(app).master_container, 1)
    if went_unanswered:
        old.register(app)
    new = successor(old)
    rejoin(new, old, old.attempt(app).master_node)
    with pytest.raises(StandbyError):
        new.register(app)
    rejoin(new, old, worker.node)
    assert [each.id for each in new.register(app).inherited] == [worker.id]


def test_time_limits_and_failures_are_carried_over():
    old = World()
    timed, failing = old.running(timeout_ms=20_000, start_timeout_ms=5000), old.running(managed=True)
    old.runs(old.allocate(timed, ask()).granted[0].id)
    old.exits(old.attempt(failing).master_container, 1)
    new = successor(old)
    rejoin(new, old, old.nodes[0], {old.attempt(failing).master_container: 1})
    new.pass_ms(19_000)
    assert (new.report(timed).state, new.report(failing).state) == ("RUNNING", "FAILED")
    new.pass_ms(1000)
    assert "still running after 20s" in new.report(timed).diagnostics


def test_a_queue_that_a_rule_made_is_made_again_and_one_that_is_gone_stops_the_start():
    old = World(scheduler=fair())
    app = old.submit(queue="made.here", managed=True, master_size=Resource(1024, 1))
    assert successor(old).report(app).queue == "root.made.here"
    with pytest.raises(InputError, match=r"root\.made\.here, which is no longer a leaf queue"):
        successor(old, scheduler=capacity())


def test_a_container_that_nodes_list_twice_is_adopted_once():
    old = World(nodes=2)
    app = old.running(managed=True)
    (worker,) = old.allocate(app, ask()).granted
    master = RunningContainer(old.attempt(app).master_container, worker.size, tags=("odd",))
    new = successor(old)
    for node in old.nodes:
        new.join(node.host, running=(master, *[RunningContainer(worker.id, worker.size)] * 2))
    assert (new.held(app), new.report(app).used) == ([worker.id], worker.size * 2)


def test_nodes_have_their_whole_time_to_come_back_however_long_the_loading_took():
    old = World(late_after_ms=4000)
    old.submit()
    new = successor(old, late_after_ms=4000)
    new.now_ms += 60_000
    new.step(events.Loaded())
    new.pass_ms(3000)
    assert (new.state.recovering, new.state.quiet_nodes) == (True, {})
    new.pass_ms(7000)
    assert not new.state.recovering
