"""A manager that meets a bug in itself stops as in a crash, and the next one carries on."""

import contextlib
import os
import signal
import time

import pytest

from mohair.client import ClusterClient, Launch, Resource, Submission
from mohair.config import discovery
from mohair.model.errors import UnreachableError
from mohair.model.ids import Address
from mohair.store.state_dir import StateDir
from mohair.system.common import user_name
from mohair.wire import calls, pb
from mohair.wire.convert import basics
from tests.access.support import Secured, call_at
from tests.recovery import bugs
from tests.recovery.rack import Rack, loopback_addresses
from tests.support import is_alive, pid_in, until

WAITS = ("sh", "-c", "echo $$ >>pid; until [ -e gate ]; do sleep 0.02; done")


class BuggyCluster:
    """A local cluster with planted bugs, and a job that runs until `finish_job`."""

    def __init__(self, mohair):
        self.mohair, self.state_dir = mohair, StateDir(mohair.directory / "home")
        mohair.env |= bugs.environment(mohair.directory)
        mohair("up", "--detach")
        self.job = mohair("run", "--detach", "--", *WAITS).stdout.strip()
        self.pid = pid_in(mohair.directory / "pid")

    def submit(self, **fields):
        with ClusterClient(self.state_dir.conf) as client:
            return client.submit(Submission(**fields))

    def kill(self, app, diagnostics=""):
        request = pb.KillApplicationRequestProto(application_id=basics.application_id(app), diagnostics=diagnostics)
        with pytest.raises(UnreachableError):
            call_at(discovery.read_endpoints(self.state_dir.conf).client, user_name(), calls.KILL, request)

    def await_crash(self):
        until(self.state_dir.crashed)
        return self.state_dir.log.read_text()

    def status(self, app):
        return self.mohair.json("status", str(app))

    def finish_job(self):
        assert is_alive(self.pid)
        (self.mohair.directory / "gate").touch()
        until(lambda: self.status(self.job)["final_status"] == "SUCCEEDED")
        assert (self.mohair.directory / "pid").read_text().split() == [str(self.pid)]


@pytest.fixture
def cluster(own_mohair):
    return BuggyCluster(own_mohair)


@pytest.mark.parametrize("where", ["in a call", "in an effect"])
@pytest.mark.slow
def test_a_half_applied_step_is_neither_answered_nor_saved(cluster, where):
    launch = Launch("sleep 600 # SECRET", {"KEY": "SECRET"})
    app = cluster.submit(name=where, master=launch, master_size=Resource(64, 1))
    cluster.kill(app, where)
    log = cluster.await_crash()
    assert f"an internal error at Kill(application={app}" in log
    assert f"Submit(application={app}" in log
    assert ("planted" in log, "SECRET" in log) == (True, False)
    assert cluster.status(app)["state"] == "ACCEPTED"
    cluster.finish_job()


@pytest.mark.slow
def test_a_command_that_meets_an_internal_error_restarts_the_cluster_and_ends(cluster):
    app = cluster.submit(name="in an effect", master=Launch("sleep 600"), master_size=Resource(64, 1))
    assert "has crashed, and is being started again" in cluster.mohair("kill", str(app)).stderr
    assert cluster.status(app)["state"] == "FAILED"
    cluster.finish_job()


@pytest.mark.slow
def test_an_internal_error_while_stopping_leaves_no_container_running(cluster):
    cluster.submit(name="in an effect", master=Launch("sleep 600"), master_size=Resource(64, 1))
    cluster.mohair("down")
    assert "stopping after an internal error" in cluster.state_dir.log.read_text()
    assert (is_alive(cluster.pid), cluster.state_dir.crashed()) == (False, False)


@pytest.mark.slow
def test_an_application_whose_timer_keeps_failing_is_given_up(cluster):
    app = cluster.submit(lifetime_ms=1000)
    assert "an internal error at Tick()" in cluster.await_crash()
    cluster.mohair.start("apps").communicate()  # It fails once more, as it starts or just after.
    until(lambda: cluster.state_dir.log.read_text().count("stopping after an internal error") == 2)
    until(lambda: cluster.state_dir.running() or not cluster.state_dir.is_held())
    assert "internal error" in cluster.status(app)["diagnostics"]
    cluster.finish_job()


@pytest.mark.parametrize("name", ["in recovery", "unnoticed"])
@pytest.mark.slow
def test_a_poisoned_application_is_failed_and_the_others_are_recovered(cluster, name):
    app = cluster.submit(name=name)
    os.kill(cluster.state_dir.running().pid, signal.SIGKILL)
    cluster.await_crash()
    while "failing application" not in cluster.state_dir.log.read_text():
        cluster.mohair("env")
        until(lambda: cluster.state_dir.crashed() or "failing application" in cluster.state_dir.log.read_text())
    assert cluster.state_dir.log.read_text().count("stopping after an internal error") == 2
    status = cluster.status(app)
    assert (status["state"], "internal error" in status["diagnostics"]) == ("FAILED", True)
    cluster.finish_job()


@pytest.mark.slow
def test_crashes_with_no_suspect_end_by_failing_every_application(cluster):
    app = cluster.submit(name="unexplained")
    os.kill(cluster.state_dir.running().pid, signal.SIGKILL)
    cluster.await_crash()
    assert [cluster.status(each)["state"] for each in (app, cluster.job)] == ["FAILED"] * 2
    until(lambda: not is_alive(cluster.pid))
    cluster.mohair("run", "true")


@pytest.mark.interop
def test_a_standby_takes_over_without_waiting_for_the_lease(place, tmp_path, monkeypatch):
    for name, value in bugs.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    rack = Rack(tmp_path, loopback_addresses(2), [], place, {"hadoop.zk.timeout-ms": 60_000})
    with rack, rack.client() as client:
        first, app = rack.active(), client.submit(Submission(name="in an effect"))
        until(lambda: all("standing by" in each.log for each in rack.managers))
        secured, began = Secured(rack.conf, tmp_path), time.monotonic()
        request = pb.KillApplicationRequestProto(application_id=basics.application_id(app))
        with contextlib.suppress(UnreachableError):
            call_at(Address(first.host, 8032), secured.root, calls.KILL, request)
        assert first.process.wait(60) == os.EX_SOFTWARE
        assert client.application(app).state == "ACCEPTED"
        assert time.monotonic() - began < 30
