import ctypes
import json
import os
import resource
import shutil
import signal
import socket
import stat
import subprocess
import sys

import pytest

from mohair.client import ClusterClient, UnreachableError
from mohair.config.cluster_config import ClusterConfig
from mohair.config.discovery import CLIENT_ADDRESS, WEB_ADDRESS
from mohair.config.properties import as_xml, read_directory
from mohair.local import control
from mohair.store.state_dir import RunningCluster, StateDir
from tests.support import is_alive, pid_in, until

MEMORY = "yarn.nodemanager.resource.memory-mb"


@pytest.fixture
def state_dir(tmp_path):
    return StateDir(tmp_path / "home")


def test_commands_that_race_share_one_private_cluster(own_mohair, state_dir):
    racers = [own_mohair.start("run", "echo", "hi") for _ in range(4)]
    outputs = [racer.communicate() for racer in racers]
    assert [out for out, _ in outputs] == ["hi\n"] * 4
    assert sum("started the local cluster" in err for _, err in outputs) == 1
    assert len(own_mohair.json("apps")) == 4
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (state_dir.path, *state_dir.path.iterdir()))


@pytest.mark.slow
def test_history_logs_and_settings_outlast_the_cluster(own_mohair):
    own_mohair("up", "--detach", "--nodes", "2", "--set", f"{MEMORY}=3000")
    own_mohair("run", "-n", "2", "echo", "kept")
    own_mohair("down")
    assert "not running" in own_mohair("down").stderr
    assert [node["capacity"]["memory_mib"] for node in own_mohair.json("nodes")] == [3000, 3000]
    own_mohair("down")
    own_mohair("up", "--detach")
    (app,) = own_mohair.json("apps")
    assert app["final_status"] == "SUCCEEDED"
    assert own_mohair("logs", "--only", "stdout", app["id"]).stdout == "kept\n" * 2
    assert own_mohair("run", "--detach", "true").stdout.endswith("_0002\n")


def test_a_cluster_of_another_machine_that_shares_the_home_is_left_alone(own_mohair, state_dir):
    state_dir.prepare()
    state_dir.database.touch()
    state_dir.write_client_files({}, addresses := dict.fromkeys((CLIENT_ADDRESS, WEB_ADDRESS), "127.0.0.1:1"))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander, state_dir.locked("cluster") as lock:
        os.write(lock, b"%d\n" % bystander.pid)
        (state_dir.path / "cluster.holder").write_text(f"1\n{bystander.pid}\nits pids\nits network\nfar")
        state_dir.set_running(RunningCluster(bystander.pid, "0", addresses, True, ClusterConfig()))
        for act in (control.stop, lambda at: control.using(at).__enter__(), lambda at: ClusterClient(at.conf)):
            with pytest.raises(UnreachableError, match="was started on far"):
                act(state_dir)
        assert bystander.poll() is None
    state_dir.database.unlink()


def test_bytes_that_are_not_text_are_named(mohair, tmp_path):
    assert "is not UTF-8" in mohair("up", env={"MOHAIR_HOME": f"{tmp_path}/caf\udce9"}, code=2).stderr
    assert "not text in this locale" in mohair("run", "--queue", "caf\udce9", "true", code=2).stderr


@pytest.mark.slow
def test_an_embedded_cluster_leaves_when_idle_unless_it_is_kept(own_mohair, state_dir, tmp_path):
    impatient = ("--set", "mohair.embedded.idle-seconds=0")
    own_mohair("up", "--detach", *impatient)
    own_mohair("down")
    own_mohair("run", "--detach", "sh", "-c", "echo $$ >pid; until [ -e go ]; do sleep 0.02; done")
    job, pid = pid_in(tmp_path / "pid"), state_dir.running().pid
    assert is_alive(job)
    (tmp_path / "go").touch()
    until(lambda: not is_alive(pid))
    assert own_mohair.json("apps")[0]["final_status"] == "SUCCEEDED"
    own_mohair("up", "--detach", *impatient)
    pid = state_dir.running().pid
    own_mohair("run", "true")
    assert "started" not in own_mohair("nodes").stderr
    assert state_dir.running().pid == pid


def test_up_refuses_other_settings_and_another_version(own_mohair, state_dir):
    own_mohair("up", "--detach", "--set", f"{MEMORY}=3000")
    assert "already up" in own_mohair("up", "--set", f"{MEMORY}=3000").stderr
    assert f"{MEMORY} is 3000, not unset" in own_mohair("up", code=1).stderr
    record = state_dir.path / "running.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": "0.0.1"}))
    assert "is Mohair 0.0.1" in own_mohair("up", "--set", f"{MEMORY}=3000", code=1).stderr


def test_the_commands_work_on_a_cluster_of_another_version(own_mohair, state_dir):
    app = own_mohair("run", "--detach", "sh", "-c", "echo working; exec sleep 300").stdout.strip()
    record = state_dir.path / "running.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": "99.0.1", "new_field": 1}))
    until(lambda: "working" in own_mohair("logs", app).stdout)
    assert own_mohair("run", "echo", "hi").stdout == "hi\n"
    assert own_mohair.json("kill", app)[0]["state"] == "KILLED"
    assert "has stopped" in own_mohair("down").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has CPU affinity")
def test_a_job_does_not_inherit_from_the_command_that_started_the_cluster(own_mohair, state_dir):
    def restrict():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        resource.setrlimit(resource.RLIMIT_CPU, (3000, resource.getrlimit(resource.RLIMIT_CPU)[1]))
        os.nice(5)

    own_mohair("up", "--detach", preexec_fn=restrict)
    pid = state_dir.running().pid
    assert os.sched_getaffinity(pid) >= os.sched_getaffinity(0)
    assert resource.prlimit(pid, resource.RLIMIT_CPU)[0] != 3000
    own = "nproc; ulimit -t"
    assert own_mohair("run", "sh", "-c", own).stdout == subprocess.check_output(["sh", "-c", own], text=True)
    assert own_mohair("run", "sh", "-c", own, preexec_fn=restrict).stdout == "1\n3000\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it drops root's rights as only Linux can")
@pytest.mark.slow
def test_a_cluster_that_cannot_shed_its_limits_is_replaced_if_idle_and_else_admits_them(own_mohair):
    def restrict():
        for capability in (23, 24):  # CAP_SYS_NICE and CAP_SYS_RESOURCE leave the bounding set, if this is root.
            ctypes.CDLL(None).prctl(24, *map(ctypes.c_ulong, (capability, 0, 0, 0)))
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        os.nice(5)

    own = ("sh", "-c", "ulimit -n; ulimit -Hn; nice")
    busy = own_mohair("run", "--detach", "sleep", "300", preexec_fn=restrict).stdout.strip()
    held = own_mohair("run", *own)
    assert held.stdout == f"200\n200\n{os.nice(0) + 5}\n"
    assert f"jobs get the niceness {os.nice(0) + 5}, RLIMIT_NOFILE 200 of the command" in held.stderr
    own_mohair("kill", busy)
    assert own_mohair("run", *own).stdout == subprocess.check_output(own, text=True)


def test_what_clients_leave_in_a_home_does_not_make_it_someone_elses(state_dir):
    for name in ("staging/v1", "packed/v1", "digests/v1", "manager", "node"):
        (state_dir.path / name).mkdir(parents=True)
    (state_dir.path / "jobs.key").touch()
    state_dir.path.chmod(0o777)
    state_dir.prepare()
    assert stat.S_IMODE(state_dir.path.stat().st_mode) == 0o700


def test_up_in_the_foreground_stops_on_ctrl_c_and_takes_its_jobs_along(own_mohair, tmp_path):
    with own_mohair.start("up") as cluster:
        assert "is up at" in cluster.stderr.readline()
        with own_mohair.start("run", "sh", "-c", "echo $$ >pid; exec sleep 300") as job:
            pid = pid_in(tmp_path / "pid")
            cluster.send_signal(signal.SIGINT)
            assert "the cluster was stopped" in job.stderr.read()
    assert (cluster.returncode, job.returncode, is_alive(pid)) == (0, 143, False)


@pytest.mark.slow
def test_without_recovery_the_next_cluster_clears_up_and_says_what_happened(own_mohair, state_dir, tmp_path):
    app = own_mohair("run", "--detach", "sh", "-c", "echo said; echo $$ >pid; exec sleep 300").stdout.strip()
    pid, before = pid_in(tmp_path / "pid"), state_dir.running()
    until(lambda: "said" in own_mohair("logs", app).stdout)
    os.kill(before.pid, signal.SIGKILL)
    until(lambda: not state_dir.is_held())
    assert is_alive(pid)
    own_mohair("up", "--detach", "--set=yarn.resourcemanager.recovery.enabled=false")
    status = own_mohair.json("status", app)
    assert (status["state"], status["diagnostics"]) == (
        "FAILED",
        "The cluster stopped unexpectedly before this had ended.",
    )
    until(lambda: not is_alive(pid))
    assert "said" in own_mohair("logs", app).stdout


@pytest.mark.parametrize("detach", [False, True])
def test_the_callers_environment_reaches_no_other_job_and_no_file(own_mohair, state_dir, detach):
    secret = {"API_KEY": "hunter2hunter2", "TZ": "Asia/Tokyo"}
    own_mohair("run", *["--detach"] * detach, "true", env=secret)
    own_mohair("logs", "-f", own_mohair.json("apps")[0]["id"])
    own_mohair.env.pop("TZ", None)
    assert not any(value in own_mohair("run", "env").stdout for value in secret.values())
    own_mohair("down")
    assert not [path for path in state_dir.path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_settings_reach_the_client_files_which_still_mean_the_local_cluster(own_mohair, state_dir, tmp_path):
    (tmp_path / "yarn-site.xml").write_text(as_xml({MEMORY: "3000", "yarn.nodemanager.resource.memory": "1"}))
    errors = own_mohair("up", "--detach", "--conf", tmp_path, "--set", "fs.custom=<&>").stderr
    assert "yarn-site.xml, line 3: yarn.nodemanager.resource.memory has no effect" in errors
    assert own_mohair("env").stdout.splitlines()[0] == f"export HADOOP_CONF_DIR={state_dir.conf}"
    core_site = read_directory(state_dir.conf, "core-site.xml").expanded()
    assert int(core_site.pop("spark.shuffle.service.port"))
    assert core_site == {"fs.custom": "<&>"}
    own_mohair("down")
    pointed = {"HADOOP_CONF_DIR": str(state_dir.conf), "MOHAIR_HOME": str(tmp_path / "elsewhere")}
    assert own_mohair("run", "pwd", env=pointed).stdout == f"{tmp_path.resolve()}\n"


def test_a_port_that_is_taken_is_named(own_mohair):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        errors = own_mohair("up", "--detach", "--set", f"yarn.resourcemanager.address={address}", code=1).stderr
    assert f"cannot listen on {address}" in errors


def test_a_state_directory_with_an_awkward_name_works(own_mohair, tmp_path):
    own_mohair.env["MOHAIR_HOME"] = str(tmp_path / "it's a $HOME, {{too}}")
    assert own_mohair("run", "echo", "hi").stdout == "hi\n"


@pytest.mark.parametrize("name", ["conf", "node-files", "logs"])
def test_someones_own_files_are_never_overwritten(own_mohair, state_dir, name):
    (state_dir.path / name).mkdir(parents=True)
    for command in ("up", "apps"):
        assert "is not Mohair's" in own_mohair(command, code=2).stderr


def test_a_cluster_whose_directory_is_replaced_leaves_without_harming_the_next(own_mohair, state_dir):
    own_mohair("up", "--detach")
    old = state_dir.running().pid
    os.kill(old, signal.SIGSTOP)
    shutil.rmtree(state_dir.path)
    own_mohair("up", "--detach")
    os.kill(old, signal.SIGCONT)
    until(lambda: not is_alive(old))
    assert own_mohair("run", "echo", "hi").stdout == "hi\n"
    assert state_dir.running().pid != old


@pytest.mark.slow
def test_down_works_whatever_has_become_of_the_cluster(own_mohair, state_dir, tmp_path):
    own_mohair("run", "--detach", "sh", "-c", "echo $$ >pid; exec sleep 300")
    job = pid_in(tmp_path / "pid")
    os.kill(state_dir.running().pid, signal.SIGKILL)
    until(lambda: not state_dir.is_held())
    own_mohair("down")
    assert not is_alive(job)
    own_mohair("up", "--detach")
    shutil.rmtree(state_dir.conf)
    own_mohair("nodes")
    (state_dir.path / "running.json").write_text("{")
    assert "has stopped" in own_mohair("down").stderr
    with pytest.raises(UnreachableError, match="is not running"):
        ClusterClient(state_dir.conf)


@pytest.mark.slow
def test_fifty_detached_jobs_submitted_at_once_all_finish(own_mohair, state_dir):
    submitters = [own_mohair.start("run", "--detach", "-n", "2", "--vcores", "3", "true") for _ in range(50)]
    apps = [submitter.communicate()[0].strip() for submitter in submitters]
    with ClusterClient(state_dir.conf) as cluster:
        assert [cluster.wait(app, 300).final_status for app in apps] == ["SUCCEEDED"] * 50


def test_containers_do_not_inherit_the_signals_that_their_cluster_ignores(own_mohair):
    def ignore():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)

    own_mohair("up", "--detach", preexec_fn=ignore)
    script = 'trap "echo caught" HUP INT QUIT; for name in HUP INT QUIT; do kill -$name $$; done'
    assert own_mohair("run", "--", "bash", "-c", script).stdout.split() == ["caught"] * 3
