"""An unexpected exception never leaves a node that looks alive and has stopped reporting or enforcing."""

import asyncio

import psutil
import pytest

from mohair.model.settings import HealthScript, HealthSettings, RetentionSettings
from mohair.node import host
from tests.node.test_health import first_report
from tests.support import is_alive

INJECT_BUG = """
import os
from mohair.node import agent, gpus, lease, limits
from mohair.logs import files

def broken(*arguments, real={method}):
    if os.path.exists("bug"):
        os.remove("bug")
        raise ZeroDivisionError("injected")
    return real(*arguments)

{method} = broken
"""


@pytest.fixture
def node_with_bug(own_node, tmp_path):
    """Starts a node in which a method raises at its next call after the file `bug` has been made."""

    def start(method, settings=()):
        return own_node(settings, prelude=INJECT_BUG.format(method=method))

    yield start
    log = tmp_path / "node.log"
    assert "ZeroDivisionError: injected" in log.read_text()
    log.write_text("")  # The rig fails a test whose log has a traceback.


@pytest.mark.parametrize(
    "method",
    [
        pytest.param("agent.Agent.heartbeat", id="heartbeat loop"),
        pytest.param("lease.Lease.renew", id="lease renewal"),
        pytest.param("lease.Lease.tell_supervisor", id="lease enforcement"),
        pytest.param("limits.ResourceEnforcer._check_all", id="monitor"),
        pytest.param("gpus.GpuPool.release", id="end of a container"),
    ],
)
@pytest.mark.slow
def test_the_agent_exits_when_a_critical_task_dies_and_the_next_carries_on(node_with_bug, tmp_path, method):
    node = node_with_bug(method)
    app = node.application()
    (lasting, pid), (ending, _) = app.hold(), app.hold()
    (tmp_path / "bug").touch()
    app.release(ending)
    assert node.process.wait() == 1
    assert "the node stops after an internal error" in node.log
    assert (is_alive(pid), node.manager.left) == (True, False)
    node.start()
    app.release(lasting)
    assert [app.end(each).exit_status for each in (lasting, ending)] == [7, 7]


def test_a_container_that_cannot_be_checked_is_ended_and_the_others_are_still_checked(node_with_bug, tmp_path):
    monitor = "yarn.nodemanager.container-log-monitor."
    settings = {f"{monitor}interval-ms": 20, f"{monitor}total-size-limit-bytes": 1 << 20}
    app = node_with_bug("files.LogFiles.size_bytes", settings).application()
    container, pid = app.hold()
    (tmp_path / "bug").touch()
    status = app.end(container)
    assert (status.exit_status, "cannot check" in status.diagnostics, is_alive(pid)) == (-1000, True, False)
    assert app.run("head -c 2000000 /dev/zero; sleep 300").exit_status == -109


def test_a_container_whose_supervision_fails_leaves_no_process(node_with_bug, tmp_path):
    app = node_with_bug("limits.ResourceEnforcer.watch").application()
    (tmp_path / "bug").touch()
    container = app.start("sleep 300")
    status = app.end(container)
    assert (status.exit_status, "An internal error" in status.diagnostics) == (-1000, True)
    command_lines = [str(each.info["cmdline"]) for each in psutil.process_iter(["cmdline"])]
    assert not [line for line in command_lines if f"{tmp_path}/home/node/node-files/0/records" in line]


def test_a_health_check_that_breaks_is_a_fault():
    settings = HealthSettings(scripts=(HealthScript("/bin/true", ("\0",)),), scripts_first=True)
    assert first_report(settings).startswith("the check of /bin/true failed: ValueError")


def test_pruning_is_tried_again_after_it_fails(monkeypatch, caplog):
    class Logs:
        def prune(self, *arguments):
            raise asyncio.CancelledError if caplog.records else RecursionError

    monkeypatch.setattr(host, "_FIRST_PRUNE_S", 0)
    monkeypatch.setattr(host, "_PRUNE_INTERVAL_S", 0)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(host._prune_logs(Logs(), RetentionSettings(), []))
    assert caplog.messages == ["cannot prune containers' logs, and will try again"]
