"""`mohair up --temporary`."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from mohair.store.state_dir import StateDir
from tests.support import is_alive, pid_in, until


def test_it_is_apart_from_the_local_cluster_and_leaves_when_its_input_ends(own_mohair):
    command = own_mohair.start("up", "--temporary", "--nodes=2", stdin=subprocess.PIPE)
    conf = Path(command.stdout.readline().strip())
    print("a line is not the end", file=command.stdin, flush=True)

    assert len(own_mohair.json("nodes", "--conf", str(conf))) == 2

    _, notes = command.communicate()
    assert command.returncode == 0
    assert "INFO stopping" in notes
    assert not conf.parent.exists()
    assert not Path(own_mohair.env["MOHAIR_HOME"]).exists()


@pytest.mark.parametrize("killed", ["the command", "the cluster"])
@pytest.mark.slow
def test_no_container_or_file_is_left_after_a_kill(own_mohair, tmp_path, killed):
    command = own_mohair.start("up", "--temporary", stdin=subprocess.PIPE)
    conf = Path(command.stdout.readline().strip())
    own_mohair("run", "--conf", str(conf), "--detach", "sh", "-c", f"echo $$ > {tmp_path}/pid; exec sleep 600")
    instance = pid_in(tmp_path / "pid")

    os.kill(command.pid if killed == "the command" else StateDir(conf.parent).running().pid, signal.SIGKILL)
    command.wait()  # With its input still open.

    assert ("ended while it was still wanted" in command.communicate()[1]) == (killed == "the cluster")
    until(lambda: not is_alive(instance) and not conf.parent.exists())


def test_it_cannot_be_detached(own_mohair):
    assert "cannot be used with --detach" in own_mohair("up", "--temporary", "--detach", code=2).stderr
