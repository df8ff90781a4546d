"""`mohair record` on a secured Hadoop with a standby."""

import signal

import pytest

from mohair.recording.applications import read_applications
from mohair.sim import simulate
from tests.recording.support import watched_until
from tests.support import Mohair, until


def ended(directory):
    return [app for app in read_applications(directory) if app.ended]


@pytest.mark.long
def test_under_kerberos_and_through_a_failover(as_alice, tmp_path):
    mohair, directory = Mohair(tmp_path, MOHAIR_HOME=str(tmp_path / "home"), **as_alice.env), tmp_path / "recording"
    recorder = mohair.start("record", "recording")
    try:
        until(lambda: watched_until(directory), 120)
        script = f"until [ -e {tmp_path}/go ]; do sleep 0.5; done"
        job = mohair.start("run", "-n", "2", "--memory", "1GiB", "sh", "-c", script)
        until(lambda: any(len(app.live) == 3 for app in read_applications(directory)), 240)
        as_alice.failover()
        (tmp_path / "go").touch()
        job.communicate()
        until(lambda: ended(directory), 120)
    finally:
        (tmp_path / "go").touch()
        recorder.send_signal(signal.SIGINT)
        said = recorder.communicate()[1]
    assert (recorder.returncode, "The recording has" in said) == (0, True), said
    ((masters, status),) = (
        ([each.container.is_master for each in app.lifetimes(0)], app.ended.status) for app in ended(directory)
    )
    assert (masters, status) == ([True, False, False], "SUCCEEDED")
    accuracy = simulate(directory).accuracy[0]
    assert accuracy.simulated_s == pytest.approx(accuracy.recorded_s, rel=0.15)
