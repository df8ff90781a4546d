"""A node and managers that come and go."""

import signal
import time

import pytest

from mohair.client import InvalidTokenError
from mohair.model.tracking import NodeAction
from tests.node.rig import key
from tests.support import is_alive, is_frozen, pid_in, until


@pytest.mark.slow
def test_a_node_finds_the_active_manager_and_freezes_its_containers_while_there_is_none(own_node):
    node = own_node(standbys=1)
    app, (second, first) = node.application(), node.managers
    container, pid = app.hold()
    first.mode, second.mode, node.manager = "standby", "active", second
    assert [each.id for each in until(lambda: second.registrations)[0].running] == [container.id]
    assert is_alive(pid)

    second.expiry_ms = 1500
    second.restart()
    second.mode = "silent"
    until(lambda: is_frozen(pid))
    first.mode, node.manager = "active", first
    first.restart()
    until(lambda: not is_frozen(pid))
    app.release(container)
    assert (app.end(container).exit_status, first.registrations[-1].is_frozen) == (7, True)
    assert app.run("exit 3").exit_status == 3

    container, pid = app.hold()
    first.command(action=NodeAction.SHUTDOWN, reason="It is decommissioned")
    until(lambda: not is_alive(pid))
    assert "It is decommissioned" in app.end(container).diagnostics  # It has joined again by itself.


def test_a_node_that_is_stopped_while_it_joins_again_still_leaves(own_node):
    node = own_node()
    manager, (container, pid) = node.manager, node.application().hold()
    manager.mode, manager._knows_node = "closed to registrations", False
    until(lambda: manager.refused_registrations)
    node.process.terminate()
    until(lambda: not is_alive(pid))
    manager.mode = "active"
    node.process.wait(60)
    assert (container.id in manager.ends, manager.left) == (True, True)


def test_a_node_that_leaves_a_manager_which_has_forgotten_it_first_reports_its_ends(own_node):
    node = own_node()
    container, pid = node.application().hold()
    node.manager.mode = "standby"
    node.manager._knows_node = False
    node.process.terminate()
    until(lambda: not is_alive(pid))
    node.manager.mode = "active"
    node.process.wait(60)
    assert (node.manager.ends[container.id].diagnostics, node.manager.left) == ("The node shut down", True)


def test_the_supervisor_enforces_the_lease_of_a_dead_agent(own_node, tmp_path):
    node = own_node()
    app, job = node.application(), node.job(f"trap '' TERM; echo $$ >{tmp_path}/pid; exec sleep 300")
    container, pid = app.hold(before="trap '' TERM")
    start = job.send(job.first())
    pids = pid, pid_in(tmp_path / "pid")
    node.manager.expiry_ms = 1000
    node.manager.restart()
    node.manager.next_heartbeat()
    node.kill()
    until(lambda: all(map(is_frozen, pids)))
    node.manager.expiry_ms = 600_000
    node.manager._commands.append({"kill": (start.batch.container,)})
    node.start()
    assert job.end(start) == (-106, [(0, -106)])
    until(lambda: not is_frozen(pid))
    app.release(container)
    assert app.end(container).exit_status == 7
    assert app.run("exit 3").exit_status == 3


@pytest.mark.parametrize("agent_too", [False, True])
def test_containers_die_with_the_supervisor(own_node, tmp_path, agent_too):
    node = own_node()
    app, job = node.application(), node.job(f"trap '' TERM; echo $$ >{tmp_path}/pid; exec sleep 300")
    container, pid = app.hold(before="trap '' TERM")
    start = job.send(job.first())
    pids = pid, pid_in(tmp_path / "pid")
    if agent_too:
        node.kill()
    node.supervisor.kill()
    until(lambda: not any(map(is_alive, pids)))
    if agent_too:
        node.start()
    assert (app.end(container).exit_status, job.end(start)) == (-100, (-100, None))
    assert app.run("exit 3").exit_status == 3


@pytest.mark.long
@pytest.mark.parametrize("fault", ["partition", signal.SIGKILL, signal.SIGSTOP])
def test_containers_are_frozen_before_the_manager_could_declare_the_node_lost(own_node, fault):
    node = own_node()
    node.manager.expiry_ms = 8000
    node.manager.restart()
    app = node.application()
    container, pid = app.hold(before="trap '' TERM")
    node.manager.next_heartbeat()
    heard = time.monotonic()
    if isinstance(fault, str):
        node.manager.mode = "silent"
    else:
        node.process.send_signal(fault)
    until(lambda: is_frozen(pid))
    assert 6 < time.monotonic() - heard < 7.6
    node.manager.mode = "active"
    if fault == signal.SIGKILL:
        node.process.wait()
        node.start()
    node.process.send_signal(signal.SIGCONT)
    until(lambda: not is_frozen(pid))
    app.release(container)
    assert app.end(container).exit_status == 7


def test_under_hadoop_s_manager_containers_end_with_the_lease(own_node):
    node = own_node(settings={"yarn.nm.liveness-monitor.expiry-interval-ms": 1500})
    node.manager.expiry_ms = 0
    node.manager.restart()
    app = node.application()
    container, pid = app.hold()
    node.manager.mode = "silent"
    until(lambda: not is_alive(pid))
    node.manager.mode = "active"
    assert (app.end(container).exit_status, "lost touch" in app.end(container).diagnostics) == (-100, True)


def test_keys_roll_over_and_a_running_application_keeps_its_own(node):
    manager, lasting, idle = node.manager, node.application(), node.application()
    container, _ = lasting.hold()
    for number in (10, 20, 30):
        granted = lasting.grant()
        manager.keys = type(manager.keys)(manager.keys.manager_id, key(number), key(number + 1))
        until(lambda number=number: manager.known_key_ids == (number, number + 1))
        assert lasting.end(lasting.start("exit 3", granted)).exit_status == 3
    with pytest.raises(InvalidTokenError, match="not in use here"):
        idle.start("true")
    assert node.application().run("true").exit_status == 0
    lasting.release(container)
