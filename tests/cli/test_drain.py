import pytest

from mohair import __version__
from mohair.store.state_dir import StateDir
from tests.recovery.test_crashes import crash
from tests.support import until


@pytest.mark.slow
def test_a_drain_spares_running_work_outlasts_a_crash_and_a_restart_and_can_be_undone(own_mohair, tmp_path):
    def state():
        return own_mohair.json("nodes")[0]["state"]

    own_mohair("up", "--detach")
    script = "touch began; until [ -e go ]; do sleep 0.02; done"
    running = own_mohair("run", "--detach", "sh", "-c", script).stdout.strip()
    until((tmp_path / "began").exists)
    assert "has no node 'typo'" in own_mohair("drain", "typo", code=1).stderr
    assert (
        "is draining, with 1 container left, for at most 1h"
        in own_mohair("drain", "localhost", "--reason", "new disk").stderr
    )
    crash(StateDir(tmp_path / "home"))
    own_mohair("up", "--detach")
    assert all(part in own_mohair("nodes").stdout for part in ("new disk; at most 59m", __version__, "ISOLATION"))
    waiting = own_mohair("run", "--detach", "true").stdout.strip()
    until(lambda: "is draining (new disk" in own_mohair("why", waiting).stdout)
    assert own_mohair("why").stdout.startswith("no usable node")
    (tmp_path / "go").touch()
    assert own_mohair.json("drain", "localhost", "--forever", "--wait")[0]["state"] == "DECOMMISSIONED"
    assert own_mohair.json("status", running)["final_status"] == "SUCCEEDED"
    own_mohair("down")
    own_mohair("up", "--detach")
    assert state() == "DECOMMISSIONED"
    own_mohair("drain", "--undo", "localhost")
    until(lambda: state() == "RUNNING")
