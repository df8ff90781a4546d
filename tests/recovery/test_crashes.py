"""kill -9 of a `mohair up`, which is manager and nodes at once, and a disk that fills."""

import os
import shutil
import signal
import subprocess

import pytest

from mohair.client import ClusterClient, Launch, Submission, YarnError
from mohair.config.discovery import MANAGER_PORTS
from mohair.store.state_dir import StateDir
from tests.support import is_alive, pid_in, until

NODE = ("--set=yarn.nodemanager.resource.memory-mb=4096", "--set=yarn.nodemanager.resource.cpu-vcores=8")


def waits(name, code=0):
    """It notes each start, and ends when the file of that name appears."""
    return "sh", "-c", f"echo $$ >>{name}$MOHAIR_RANK.pid; until [ -e {name} ]; do sleep 0.02; done; exit {code}"


def crash(state_dir):
    os.kill(state_dir.running().pid, signal.SIGKILL)
    until(lambda: not state_dir.is_held())


def test_jobs_go_on_exit_codes_arrive_and_those_that_wait_keep_their_places(own_mohair, tmp_path):
    state_dir = StateDir(tmp_path / "home")
    own_mohair("up", "--detach", *NODE)

    def run(name, *options, code=0):
        return own_mohair("run", "--detach", "--name", name, *options, "--", *waits(name, code)).stdout.strip()

    run("gang", "-n", "2", "--gang", "--memory=1GiB")
    run("ends", "--memory=64MiB", code=7)
    pids = [pid_in(tmp_path / f"{name}.pid") for name in ("gang0", "gang1", "ends0")]
    waiting = [run(name, "--memory=2GiB") for name in ("first", "second")]
    until(lambda: all("Waiting" in own_mohair.json("status", app)["diagnostics"] for app in waiting))

    crash(state_dir)
    (tmp_path / "ends").touch()
    until(lambda: not is_alive(pids[2]))
    own_mohair("up", "--detach", *NODE)

    def report(name):
        return next(app for app in own_mohair.json("apps") if app["name"] == name)

    assert "7" in until(lambda: report("ends")["final_status"] == "FAILED" and report("ends"))["diagnostics"]
    assert 7 in [each["exit_status"] for each in own_mohair.json("status", report("ends")["id"])["containers"]]
    assert [is_alive(pid) for pid in pids] == [True, True, False]
    (tmp_path / "gang").touch()
    pid_in(tmp_path / "first0.pid")
    assert not (tmp_path / "second0.pid").exists()
    for name in ("first", "second"):
        (tmp_path / name).touch()
    until(lambda: {report(name)["final_status"] for name in ("gang", "first", "second")} == {"SUCCEEDED"})
    assert [len(path.read_text().split()) for path in tmp_path.glob("*.pid")] == [1] * 5
    assert [node["container_count"] for node in until(lambda: _idle(own_mohair.json("nodes")))] == [0]


def _idle(nodes):
    return nodes if not any(node["container_count"] for node in nodes) else None


@pytest.mark.slow
def test_an_attached_command_waits_for_the_cluster_to_come_back(own_mohair, tmp_path):
    own_mohair("up", "--detach")
    with own_mohair.start("run", "--", *waits("gate", 3)) as job:
        pid_in(tmp_path / "gate0.pid")
        crash(StateDir(tmp_path / "home"))
        own_mohair("up", "--detach")
        (tmp_path / "gate").touch()
        assert job.wait() == 3, job.stderr.read()
    assert len((tmp_path / "gate0.pid").read_text().split()) == 1


@pytest.fixture
def small_disk(tmp_path):
    (path := tmp_path / "home").mkdir(0o700)
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m,mode=700", "none", path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


@pytest.mark.slow
def test_a_full_disk_refuses_submissions_and_loses_nothing(small_disk, own_mohair, tmp_path):
    elsewhere = [f"--set=yarn.nodemanager.{kind}-dirs={tmp_path / kind}" for kind in ("local", "log")]
    own_mohair("up", "--detach", *elsewhere)
    app = own_mohair("run", "--detach", "--", *waits("gate")).stdout.strip()
    pid = pid_in(tmp_path / "gate0.pid")
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(33 << 20))
    large = Submission(master=Launch("true", env={"PADDING": "x" * 100_000}))
    with ClusterClient(small_disk / "conf") as cluster:
        with pytest.raises(YarnError, match=r"could not be saved.*state\.db.*full"):
            [cluster.submit(large) for _ in range(200)]
        assert is_alive(pid)
        (tmp_path / "gate").touch()
        until(lambda: not is_alive(pid))
        assert cluster.wait(app, 60).final_status == "SUCCEEDED"
    crash(StateDir(small_disk))
    (small_disk / "filler").unlink()
    assert own_mohair.json("status", app)["final_status"] == "SUCCEEDED"


@pytest.mark.slow
@pytest.mark.parametrize(("command", "says"), [("manager", "manager is up"), ("up", "is up")])
def test_a_manager_starts_on_a_full_disk_time_after_time(small_disk, own_mohair, command, says):
    ports = [f"--set={key}=127.0.0.1:0" for key in MANAGER_PORTS]
    for _ in range(3):
        with own_mohair.start(command, *ports, stderr=subprocess.STDOUT) as process:
            said = []
            assert any(said.append(line) or says in line for line in process.stdout), said
            until(lambda: list(small_disk.glob("**/state.db-reserve")))
            process.terminate()
        with pytest.raises(OSError, match="No space"), (small_disk / "filler").open("ab") as filler:
            filler.write(bytes(33 << 20))
