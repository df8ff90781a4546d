"""A node and managers that come and go."""

import os
import signal
import time

import psutil
import pytest

from mohair.client import InvalidTokenError
from mohair.model.tracking import NodeAction
from mohair.node.lease import FILE
from tests.node.rig import key
from tests.support import is_alive, until


def watchdogs(node):
    return [
        each.pid for each in psutil.Process(node.process.pid).children() if "mohair.node.watchdog" in each.cmdline()
    ]


def test_a_node_finds_the_active_manager_and_ends_its_containers_when_there_is_none(own_node):
    node = own_node(standbys=1)
    app, (second, first) = node.application(), node.managers
    container, pid = app.hold()
    first.mode, second.mode, node.manager = "standby", "active", second
    assert [each.id for each in until(lambda: second.registrations)[0].running] == [container.id]
    assert is_alive(pid)

    second.expiry_ms = 1500
    second.restart()
    second.mode = "silent"
    until(lambda: not is_alive(pid))
    first.mode, node.manager = "active", first
    first.restart()
    assert (app.end(container).exit_status, "lost touch" in app.end(container).diagnostics) == (-100, True)
    assert app.run("exit 3").exit_status == 3

    container, pid = app.hold()
    first.command(action=NodeAction.SHUTDOWN, reason="It is decommissioned")
    until(lambda: not is_alive(pid))
    assert "It is decommissioned" in app.end(container).diagnostics  # It has joined again by itself.


def test_the_watchdog_enforces_the_lease_of_a_dead_agent(own_node):
    node = own_node()
    app = node.application()
    container, pid = app.hold(before="trap '' TERM")
    (watchdog,) = watchdogs(node)
    node.kill()
    lease = node.files / "0" / FILE
    *start, from_s, expiry_s = lease.read_text().split()
    with lease.open("r+") as file:
        file.write(" ".join([*start, str(float(from_s) - float(expiry_s)), expiry_s]).ljust(255))
    until(lambda: not is_alive(pid) and not is_alive(watchdog))
    node.start()
    assert (app.end(container).exit_status, "lost touch" in app.end(container).diagnostics) == (-100, True)
    assert app.run("exit 3").exit_status == 3


@pytest.mark.long
@pytest.mark.parametrize("fault", ["partition", signal.SIGKILL, signal.SIGSTOP, "partition and no watchdog"])
def test_containers_end_before_the_manager_could_declare_the_node_lost(own_node, fault):
    node = own_node()
    node.manager.expiry_ms = 8000
    node.manager.restart()
    app = node.application()
    container, pid = app.hold(before="trap '' TERM")
    if fault == "partition and no watchdog":
        os.kill(*watchdogs(node), signal.SIGKILL)
    node.manager.next_heartbeat()
    heard = time.monotonic()
    if isinstance(fault, str):
        node.manager.mode = "silent"
    else:
        node.process.send_signal(fault)
    until(lambda: not is_alive(pid))
    assert 6 < time.monotonic() - heard < 7.6
    node.manager.mode = "active"
    if fault == signal.SIGKILL:
        node.process.wait()
        node.start()
    node.process.send_signal(signal.SIGCONT)
    assert app.end(container).exit_status == -100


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
