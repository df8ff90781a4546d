"""`mohair record` on a live Mohair cluster."""

import shlex
import signal

import pytest

from mohair.sim import simulate
from tests.manual.pages import block
from tests.recording.support import watched_until
from tests.sim.support import Files
from tests.support import SMALL_NODE, until


@pytest.mark.slow
def test_the_manuals_commands_on_mohair_with_a_kill_between(own_mohair, tmp_path):
    record, sim, usage = (shlex.split(line)[1:] for line in block("recording", "mohair record").splitlines())
    files, directory = Files(tmp_path), tmp_path / "monday"
    files.capacity(
        "conf/capacity-scheduler.xml", root__a__capacity=10, root__b__capacity=90, root__a__maximum_capacity=25
    )
    files.site(
        "conf/yarn-site.xml", SMALL_NODE | {"yarn.nodemanager.resource.memory-mb": 8192, "my.password": "hunter2"}
    )
    files.capacity("proposed.xml")
    own_mohair("up", "--detach", "--conf", str(tmp_path / "conf"))
    for number in signal.SIGKILL, signal.SIGTERM:
        before_ms = watched_until(directory)
        recorder = own_mohair.start(*record, "--every", "100ms", "--rate", "100")
        until(lambda: watched_until(directory) > before_ms)  # noqa: B023
        if number == signal.SIGTERM:
            own_mohair("run", "-n", "6", "--queue", "a", "--memory", "1GiB", "sleep", "0.6")
        recorder.send_signal(number)
        said = recorder.communicate()[1]
    assert (recorder.returncode, "has 1 gap" in said) == (0, True), said
    assert not any(b"hunter2" in path.read_bytes() for path in directory.iterdir())
    assert "With proposed in place of recorded" in own_mohair(*sim).stdout
    assert [(row["queue"], row["succeeded"]) for row in own_mohair.json(*usage)] == [("root.a", 1)]
    before, after = (run.jobs[0].total_s for run in simulate(directory, queues=tmp_path / "proposed.xml").runs)
    assert after < before / 2
