"""Two users' jobs on one node, under each way that it has of keeping them apart."""

import asyncio
import contextlib
import ctypes
import errno
import json
import os
import signal
import socket
import sys
import tarfile
from pathlib import Path
from unittest import mock

import psutil
import pytest
from msgspec.structs import replace

import mohair
from mohair.client import FileKind, InputError, Launch, Submission, local_file
from mohair.model.settings import SubmitterSettings
from mohair.node.separation import Separation
from mohair.node.users import own_user
from mohair.testing import YarnCluster
from tests.access.support import Secured, new_secret
from tests.node.separated import separated
from tests.node.test_localization import make_zip
from tests.support import ONE_GIB, SMALL_NODE, is_alive, until

SLOW = pytest.mark.slow
EACH_WAY = ["sandbox", pytest.param("root's sandbox", marks=SLOW), pytest.param("accounts", marks=SLOW)]

# It leaves something wherever a job would, says where, and waits.
KEEPER = """
import json, os, sys, time
name, home = sys.argv[1], os.environ["HOME"]
places = {"result": "result", "TMPDIR": os.environ["TMPDIR"] + "/t", "/tmp": f"/tmp/{name}", "shm": f"/dev/shm/{name}"}
if os.access(home, os.W_OK):
    places["home"] = home + "/kept"
for path in places.values():
    open(path, "w").write("bob's")
places |= {"input": "input", "log": os.environ["LOG_DIRS"] + "/stdout"}
places["token"] = os.environ["HADOOP_TOKEN_FILE_LOCATION"]
print(json.dumps({key: os.path.abspath(path) for key, path in places.items()}))
time.sleep(600)
"""
# It prints which of the things that it is given it can reach.
LOOKER = """
import json, os, resource, sys
paths, pids, supervisor = json.loads(sys.argv[1])
def connect():
    os.chdir(os.path.dirname(supervisor))
    assert os.access("socket", os.W_OK)
tries = {key: lambda path=path: open(path, "rb").read(1) for key, path in paths.items()}
tries["the secret's mode"] = lambda: os.chmod(paths["secret"], 0o600)
tries["the supervisor's socket"] = connect
for key, pid in pids.items():
    tries[f"{key}'s environment"] = lambda pid=pid: open(f"/proc/{pid}/environ", "rb").read(1)
    tries[f"{key}'s signals"] = lambda pid=pid: os.kill(pid, 0)
    tries[f"{key}'s limits"] = lambda pid=pid: resource.prlimit(pid, resource.RLIMIT_CPU)
found = []
for key, attempt in tries.items():
    try:
        attempt()
        found.append(key)
    except (OSError, AssertionError):
        pass
print(json.dumps(found))
"""


@pytest.fixture(scope="module", params=EACH_WAY)
def rack(request, tmp_path_factory):
    with separated(request.param, tmp_path_factory.mktemp("rack")) as rack:
        rack.way = request.param
        yield rack


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MOHAIR_HOME", str(tmp_path / "client"))


@contextlib.contextmanager
def connected(user):
    with mock.patch.dict(os.environ, user.env), mohair.connect() as cluster:
        yield cluster


def run(user, *command, **fields):
    with connected(user) as cluster:
        app = cluster.submit(mohair.Job(command, **fields))
        app.wait(60)
        return app.logs("stdout")


def as_master(user, command, **launch):
    """Return what a master's container printed, or why it could not run."""
    with user.client() as client:
        launch = Launch(f"exec >$LOG_DIRS/stdout 2>&1; {command}", **launch)
        app = client.submit(Submission(master=launch, master_size=ONE_GIB, max_attempts=1))
        diagnostics = client.wait(app, 60).diagnostics
        return b"".join(chunk.data for chunk in client.logs(app) if chunk.file == "stdout").decode() or diagnostics


def processes_of(node):
    return psutil.Process(node.process.pid).children(recursive=True)


def test_a_job_with_no_limit_is_the_kernels_first_choice_and_the_machines_init_is_left_alone(rack):
    init, own = Path("/proc/1/oom_score_adj"), int(Path("/proc/self/oom_score_adj").read_text())
    before = init.read_text()
    assert int(run(rack.ann, "cat", "/proc/self/oom_score_adj")) >= (max(own, 0) + 1000) // 2
    assert init.read_text() == before


def test_nothing_of_one_user_is_visible_to_another(rack, tmp_path):
    (tmp_path / "input").write_text("bob's")
    (node,), name = rack.nodes, f"mohair-test-{os.urandom(8).hex()}"
    with (
        connected(rack.bob) as cluster,
        cluster.submit(
            mohair.Job([sys.executable, "-c", KEEPER, name], files=["input"], env={"PASSWORD": "bob's"})
        ) as bobs,
    ):
        kept = json.loads(until(lambda: bobs.logs("stdout")))
        (keeper,) = (each for each in processes_of(node) if name in each.cmdline())
        pids = {"bob": keeper.pid, "bob's runner": keeper.ppid(), "agent": node.process.pid}
        files = node.directory / "node" / "node-files"
        ours = {
            "secret": rack.secret,
            "manager's state": rack.managers[0].directory / "manager" / "state.db",
            "agent's state": files / "nodes.db",
            "journal": files / "supervisors" / "0" / "journal",
            "cached input": next(files.glob("cache/**/input")),
        }
        paths = kept | {key: str(path) for key, path in ours.items()}
        look = sys.executable, "-c", LOOKER, json.dumps([paths, pids, str(files / "supervisors" / "0" / "socket")])
        try:
            unconfined = json.loads(run(rack.own, *look))
            assert set(unconfined) >= {*paths, "bob's signals", "the supervisor's socket"} - {"/tmp", "shm", "TMPDIR"}
            assert run(rack.ann, *look) == "[]\n"
            (rack.shared / "look.py").write_text(f"import sys; sys.argv[1:] = [{look[3]!r}]\n{LOOKER}")
            assert as_master(rack.ann, f"{sys.executable} {rack.shared}/look.py") == "[]\n"
            with connected(rack.ann) as hers, hers.submit(mohair.Job(["sleep", "600"])) as app:
                assert app.exec(look).stdout == b"[]\n"
        finally:
            for path in (kept["/tmp"], kept["shm"]):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
    until(lambda: not is_alive(keeper.pid))


def test_the_agent_fetches_nothing_for_a_job_that_the_job_could_not_read(rack):
    (rack.shared / "link").symlink_to(rack.secret)
    (tree := rack.shared / "tree").mkdir()
    (tree / "data").write_text("public\n")
    (tree / "same").symlink_to("data")
    (tree / "out").symlink_to(rack.secret)
    with tarfile.open(rack.shared / "links.tar", "w") as archive:
        archive.add(tree / "out", "unpacked")
    for source in (rack.secret, rack.shared / "link"):
        assert "-1000" in as_master(rack.ann, "cat taken", files={"taken": local_file(source)}), source
    files = {"tree": local_file(tree), "*": local_file(rack.shared / "links.tar", FileKind.ARCHIVE)}
    files["jar"] = replace(local_file(make_zip(rack.shared / "job.jar", entry=""), FileKind.PATTERN), pattern=".*")
    said = as_master(rack.ann, "cat jar/entry tree/same tree/out unpacked", files=files)
    assert (said.splitlines()[0], len(said.splitlines())) == ("public", 3)
    assert rack.secret.read_text() not in said


def test_a_job_has_its_own_name_home_results_and_command(rack, tmp_path):
    with connected(rack.ann) as cluster:
        script = "mohair kv put key value && mohair kv get key >result; id -u >uid; chmod 0 result; echo $HOME"
        app = cluster.submit(mohair.Job(["sh", "-ec", script]))
        app.wait(60)
        fetched, home = app.fetch().directory, app.logs("stdout")
    (fetched / "result").chmod(0o600)
    assert (fetched / "result").read_text().strip() == "value"
    assert int((fetched / "uid").read_text()) != 0
    assert home != run(rack.bob, "sh", "-c", "echo $HOME")
    if rack.way != "accounts":
        run(rack.bob, "sh", "-c", "echo lasts >$HOME/note")
        assert run(rack.bob, "sh", "-c", "cat ~/note; whoami") == "lasts\nbob.x\n"


@pytest.mark.parametrize("rack", EACH_WAY[:2], indirect=True)
def test_a_sandbox_writes_only_where_it_is_meant_to(rack, tmp_path):
    run(rack.ann, "sh", "-c", "echo hers >made", chdir=str(rack.shared))
    assert (rack.shared / "made").read_text() == "hers\n"
    with pytest.raises(mohair.JobFailedError, match=r"operator lists in mohair.node.shared-dirs"):
        run(rack.ann, "true", chdir=str(tmp_path))
    tops = f"/ /etc /usr /dev {sys.prefix} {mohair.__path__[0]} $HADOOP_CONF_DIR $(find /sys/fs/cgroup -maxdepth 3)"
    assert run(
        rack.ann, "sh", "-c", f"for p in {tops}; do test -w $p && echo $p; done; grep CapEff /proc/1/status"
    ).split() == [
        "CapEff:",
        "0" * 16,
    ]


@pytest.mark.parametrize("rack", EACH_WAY[:2], indirect=True)
def test_a_sandbox_reaches_no_abstract_socket_outside_it(rack):
    if ctypes.CDLL(None).syscall(444, None, 0, 1) < 6:
        pytest.skip("needs version 6 of Landlock")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("")  # The kernel chooses an abstract name.
        listener.listen()
        script = f"import socket; print(socket.socket(socket.AF_UNIX).connect_ex({listener.getsockname()!r}))"
        assert [int(run(user, sys.executable, "-c", script)) for user in (rack.own, rack.ann)] == [0, errno.EPERM]


@SLOW
def test_root_can_be_told_to_use_no_accounts(tmp_path):
    with separated("accounts", tmp_path, node_settings={"mohair.node.run-as-submitter": "false"}) as rack:
        uid, name = run(rack.ann, "sh", "-c", "id -u; id -un").split()
        assert (int(uid) >= 0x7000_0000, name) == (True, rack.ann.name)


@SLOW
def test_a_confined_job_is_measured_and_outlives_its_agent_but_not_its_supervisor(tmp_path):
    with separated("sandbox", tmp_path, node_settings={"mohair.node.isolation": "polling"}) as rack:
        (node,) = rack.nodes
        with pytest.raises(mohair.JobFailedError, match="beyond its physical memory"):
            run(rack.ann, sys.executable, "-c", "import time; x = b'x' * (300 << 20); time.sleep(600)", memory=100)
        with connected(rack.ann) as cluster:
            app = cluster.submit(mohair.Job(["sh", "-c", "setsid -f sleep 601; echo up; sleep 600"]))
            until(lambda: app.logs("stdout"))
            supervisor, *inside = processes_of(node)
            node.stop(signal.SIGKILL)
            node.start()
            assert rack.ann.mohair("exec", app.id, "--pty", "--", "tty").stdout.split() == ["/dev/pts/0"]
            supervisor.kill()
            until(lambda: not any(is_alive(each.pid) for each in inside))


@pytest.mark.parametrize(
    ("way", "remedy"),
    [
        pytest.param("nothing", "allow user namespaces", marks=SLOW),
        pytest.param("root with nothing", "local-dirs", marks=SLOW),
    ],
)
def test_a_node_that_can_do_neither_takes_only_its_own_users_jobs(tmp_path, way, remedy):
    with separated(way, tmp_path) as rack:
        with rack.client() as cluster:
            (node,) = cluster.nodes()
        assert (node.traits.separation, node.traits.only_user) == ("", rack.own.name)
        assert remedy in node.traits.remedy
        with connected(rack.ann) as cluster, cluster.submit(mohair.Job(["true"])) as hers:
            assert run(rack.own, "echo", "ran") == "ran\n"
            assert remedy in " ".join(rack.ann.mohair("why", hers.id).stdout.split())


def test_such_a_node_refuses_others_whatever_its_manager_sends():
    separation = Separation(None, SubmitterSettings(), is_on=True, remedy="do this")
    assert asyncio.run(separation.admit(own_user())) == (None, False)
    with pytest.raises(InputError, match=r"runs only .*'s jobs: do this"):
        asyncio.run(separation.admit("ann.x"))


@SLOW
def test_a_local_cluster_with_a_secret_keeps_users_apart_too(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (tmp_path / "input").write_text("shipped\n")
    settings = {"mohair.security.secret-file": new_secret(tmp_path / "secret"), "mohair.node.shared-dirs": shared}
    with YarnCluster(settings=SMALL_NODE | settings) as cluster:
        ann = Secured(cluster.conf_dir, tmp_path).user("ann")
        script = f"cat input; mohair kv put k v; mohair kv get k; echo; ls {tmp_path}/secret {cluster.conf_dir} ~ 2>&-"
        said = run(ann, "sh", "-c", f"{script}; true", files=["input"])
        assert said.split()[:2] == ["shipped", "v"]
        assert "secret" not in said
        assert "yarn-site.xml" not in said
        assert run(ann, "pwd", chdir=str(shared)) == f"{shared}\n"


@pytest.mark.long
def test_a_sandbox_is_frozen_when_its_lease_ends_and_then_goes_on(tmp_path):
    with separated("sandbox", tmp_path, {"yarn.nm.liveness-monitor.expiry-interval-ms": 6000}) as rack:
        (manager,), (node,) = rack.managers, rack.nodes
        script = f"setsid -f sleep 600; echo up; until [ -e {rack.shared}/go ]; do sleep 0.1; done"
        with connected(rack.ann) as cluster:
            app = cluster.submit(mohair.Job(["sh", "-c", script], retries=1))
            until(lambda: app.logs("stdout"))
            inside = [each for each in processes_of(node)[1:] if each.cmdline()[-1:] != ["0.1"]]
            manager.stop()
            until(lambda: {each.status() for each in inside} == {psutil.STATUS_STOPPED})
            manager.start()
            (rack.shared / "go").touch()
            app.wait(60)
            assert app.logs("stdout") == "up\n"
