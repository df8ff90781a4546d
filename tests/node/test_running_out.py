"""When the machine's memory or a disk runs out, the container that is to blame ends, and no other."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mohair.client import AskKey, Resource
from mohair.system import cgroup_tree
from mohair.system.files import remove_tree
from tests.node.rig import Node
from tests.node.separated import WAYS, separated
from tests.node.test_container_protocol import resize
from tests.node.test_queueing import SPARE, TWO_PLACES
from tests.support import is_alive, pid_in, until

MIB = 1 << 20


def holding(mib, name):
    """A command that takes memory, writes its pid to NAME.pid, and waits for NAME.go."""
    program = f"import os, time; b = b'x' * ({mib} << 20); print(os.getpid(), file=open('{name}.pid', 'w'), flush=True)"
    return f"{sys.executable} -Sc \"{program}\nwhile not os.path.exists('{name}.go'): time.sleep(0.02)\""


def last_end(job, start):
    return job.end(start)[0], job.report(start).ends[-1].why


def start_job(node, script, mib=1024, **program):
    job = node.job(script, **program)
    return job, job.send(job.first(Resource(mib, 1)))


def with_available_mib_in(path):
    """The prelude for an agent that reads from a file how much memory is available, which is 2000 MiB at first."""
    path.write_text("2000")
    return f"from mohair.system import host; host.available_bytes = lambda: int(open('{path}').read() or 2000) << 20"


@pytest.mark.parametrize("isolation", [pytest.param("auto", marks=pytest.mark.slow), "polling"])
def test_idle_memory_may_be_used_until_it_runs_out(own_node, tmp_path, isolation):
    prelude = with_available_mib_in(available := tmp_path / "available")
    node = own_node({"mohair.node.isolation": isolation}, prelude=prelude)
    large = start_job(node, holding(80, tmp_path / "large"), 200)
    greedy = start_job(node, holding(50, tmp_path / "greedy"), 40)
    pids = [pid_in(tmp_path / f"{name}.pid") for name in ("large", "greedy")]
    if sys.platform == "linux":
        until(lambda: Path(f"/proc/{pids[1]}/oom_score_adj").read_text() == "1000\n")
        own, unlimited = (int(Path(f"/proc/{pid}/oom_score_adj").read_text()) for pid in ("self", pids[0]))
        assert own < unlimited < 1000 or own >= 999
    assert all(map(is_alive, pids))
    available.write_text("1")
    status, why = last_end(*greedy)
    assert (status, "of 40 MB physical memory used. The node ran out of memory" in why) == (-104, True)
    node.manager.next_heartbeat()
    (tmp_path / "large.go").touch()
    assert last_end(*large) == (0, "")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scores")
@pytest.mark.parametrize("isolation", ["auto", pytest.param("polling", marks=pytest.mark.long)])
def test_opportunistic_containers_go_first_and_a_promoted_one_stays(own_node, tmp_path, isolation):
    def score(pid):
        return int(Path(f"/proc/{pid}/oom_score_adj").read_text())

    prelude = with_available_mib_in(available := tmp_path / "available")
    node = own_node(TWO_PLACES | {"mohair.node.isolation": isolation}, prelude=prelude)
    app = node.application()
    (older, _), (newer, _), (promoted, pid) = (app.hold(app.grant(Resource(100, 1), key=SPARE)) for _ in range(3))
    greedy = start_job(node, holding(50, tmp_path / "greedy"), 40)
    until(lambda: score(pid) == score(pid_in(tmp_path / "greedy.pid")) == 1000)
    assert not resize(app, promoted, version=1, key=AskKey())
    until(lambda: score(pid) == score("self"))

    available.write_text("1")

    assert last_end(*greedy)[0] == -104
    for end in map(app.end, (older, newer)):
        assert (end.exit_status, "ran out of memory, and it was opportunistic" in end.diagnostics) == (-108, True)
    assert list(node.manager.ends)[:2] == [newer.id, older.id]
    app.release(promoted)
    assert app.end(promoted).exit_status == 7


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's tmpfs")
def test_polling_counts_files_in_memory_once_and_only_a_jobs_own(own_node, tmp_path):
    older = Path(f"/dev/shm/mohair-test-{os.getpid()}")
    older.write_bytes(bytes(48 * MIB))
    try:
        node = own_node({"mohair.node.isolation": "polling"})
        (tmp_path / "mapping.py").write_text(
            f"import mmap, os, time; older = open('{older}', 'r+'); own = os.memfd_create('own')\n"
            "os.ftruncate(own, 32 << 20); pages = mmap.mmap(own, 0)\n"
            "while pages.tell() < 32 << 20: pages.write(bytes(4096))\n"
            f"print(os.getpid(), file=open('{tmp_path}/good.pid', 'w'), flush=True)\n"
            f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.02)"
        )
        good = start_job(node, f"{sys.executable} -S {tmp_path}/mapping.py", 56, limit_memory=True)
        pid_in(tmp_path / "good.pid")
        script = f"exec >{older}.new; rm {older}.new; head -c 12M /dev/zero; sleep 300"
        status, why = last_end(*start_job(node, script, 10, limit_memory=True))
        assert (status, "another tmpfs count as memory" in why) == (-104, True)
        (tmp_path / "go").touch()
        assert last_end(*good) == (0, "")
    finally:
        older.unlink()


@pytest.fixture
def in_400_mib():
    """The prelude for an agent in a cgroup of 400 MiB, with a score of 0 whatever the tests inherited."""
    with contextlib.suppress(OSError):
        may_lower = not subprocess.run("echo 0 >/proc/self/oom_score_adj", shell=True, capture_output=True).returncode
        if may_lower and "memory" in Path("/proc/self/cgroup").read_text():
            (group := cgroup_tree.claim().child(f"mohair-machine-{os.getpid()}")).create()
            group.limit_memory(400)
            score = "from mohair.system import host; host.set_oom_score(0)"
            yield f"{score}; from mohair.system.cgroups import Cgroup; {group!r}.join()"
            until(lambda: group.remove() or not os.path.exists(group.memory))
            return
    pytest.skip("needs version 1 of cgroups, and the rights to make them and to lower a score")


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["cgroups", "polling"])
@pytest.mark.parametrize(("count", "mib"), [(8, 50), (1, 500)])
def test_the_job_that_is_over_its_size_dies_and_not_the_largest(in_400_mib, own_node, tmp_path, isolation, count, mib):
    node = own_node({"mohair.node.isolation": isolation}, prelude=in_400_mib)
    good = start_job(node, holding(120, tmp_path / "good"), 150, limit_memory=True)
    pid_in(tmp_path / "good.pid")
    hog = start_job(node, f"for i in $(seq {count}); do {holding(mib, tmp_path / 'hog')} & done; wait $!", 50)
    status, why = last_end(*hog)
    assert (status, "raise --memory" in why) == (-104, True)
    (tmp_path / "good.go").touch()
    assert last_end(*good) == (0, "")


@pytest.mark.slow
def test_a_sandbox_with_no_limit_is_ended_when_its_dev_shm_takes_the_last_memory(in_400_mib, tmp_path, monkeypatch):
    joining = sys.executable, "-c", f"{in_400_mib}; import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
    monkeypatch.setitem(WAYS, "sandbox", (*joining, *WAYS["sandbox"]))
    settings = {"mohair.node.isolation": "polling", "yarn.nodemanager.resource.memory-mb": 100}
    with separated("sandbox", tmp_path, node_settings=settings) as rack:
        script = "for i in $(seq 500); do head -c 2M /dev/zero >/dev/shm/$i; done"
        said = rack.ann.mohair("run", "--", "sh", "-c", script, code=137).stderr
        assert "furthest over the size that it was counted as. Its files in /dev/shm" in said


def test_a_kill_ends_the_whole_container_and_names_files_in_memory(node, tmp_path):
    if not node.manager.registrations[0].isolation.startswith("cgroups"):
        pytest.skip("needs the right to make cgroups")
    shared = Path(f"/dev/shm/mohair-test-{os.getpid()}")
    try:
        for first, is_named in ((":", False), (f"head -c 30M /dev/zero >{shared}", True)):
            (tmp_path / "script").write_text(f"{first}; {holding(90, tmp_path / 'x')}; sleep 300")
            status = node.application().run(f". {tmp_path}/script", Resource(64, 1))
            assert (status.exit_status, "/dev/shm" in status.diagnostics) == (-104, is_named)
    finally:
        shared.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """The home of a node, on a disk of 64 MiB whose reserve is 8."""
    (path := tmp_path_factory.mktemp("small") / "home").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "none", path]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


@pytest.fixture(scope="module")
def small_node(disk):
    with contextlib.closing(Node(disk.parent, {"yarn.nodemanager.disk-health-checker.interval-ms": 3_600_000})) as node:
        node.start()
        yield node


@pytest.fixture
def neighbour(small_node, disk, tmp_path):
    """A job that has a large file and keeps printing, and that must lose nothing."""
    script = f"head -c 20M /dev/zero >model; echo $$ >{tmp_path}/ready; i=0; until [ -e {tmp_path}/go ]; do "
    script += f"printf '%4095s\\n' $((i += 1)); sleep 0.01; done; echo $i >{tmp_path}/count"
    job, start = start_job(small_node, script)
    pid_in(tmp_path / "ready")
    until(lambda: [path for path in disk.glob(f"**/{start.batch.container}/stdout") if path.stat().st_size > 50_000])
    yield
    (tmp_path / "go").touch()
    assert last_end(job, start) == (0, "")
    (stdout,) = disk.glob(f"**/{start.batch.container}/stdout")
    assert stdout.read_text().split() == [str(each + 1) for each in range(pid_in(tmp_path / "count"))]
    assert [path.stat().st_size for path in disk.glob(f"**/{start.batch.container}/*/model")] == [20 * MIB]
    for path in (*disk.glob("node/logs/*"), *disk.glob("node/*results/v1/application_*")):
        remove_tree(path)


slow = pytest.mark.slow


@pytest.mark.usefixtures("neighbour")
@pytest.mark.parametrize(
    ("script", "lost"),
    [
        ("yes", "of its stdout"),
        ("echo 1 >small; cat /dev/zero >large; true", "removed 'large'"),
        pytest.param("cat /dev/zero >$TMPDIR/large; sleep 300", "", marks=slow),
        pytest.param("while :; do head -c 100K /dev/zero >$((i += 1)); done", "more of its latest files", marks=slow),
        pytest.param("exec >$TMPDIR/x; rm $TMPDIR/x; while :; do head -c 500K /dev/zero; done", "", marks=slow),
    ],
)
def test_the_job_that_fills_a_disk_fails_and_gives_room_back(small_node, disk, script, lost):
    job, start = start_job(small_node, script)
    status, why = last_end(job, start)
    assert (status, why.startswith("Killed for filling the node's disk"), lost in why) == (-109, True, True), why
    assert shutil.disk_usage(disk).free > 8 * MIB
    assert "small" not in script or list(disk.glob(f"**/{start.batch.container}/*/small"))


@slow
@pytest.mark.usefixtures("neighbour")
def test_several_instances_that_flood_at_once_are_all_ended(small_node, disk):
    job = small_node.job("yes >&2")
    job.send(*(starts := [job.first() for _ in range(4)]))
    assert [job.end(start)[0] for start in starts] == [-109] * 4
    assert shutil.disk_usage(disk).free > 32 * MIB


@slow
@pytest.mark.usefixtures("neighbour")
def test_a_masters_container_and_a_job_in_its_own_directory_are_ended_too(small_node, disk):
    status = small_node.application().run("yes >$LOG_DIRS/stdout; sleep 300")
    assert (status.exit_status, "of its stdout" in status.diagnostics) == (-109, True)
    script = "exec >own; while :; do head -c 500K /dev/zero; sleep 0.01; done"
    status, why = last_end(*start_job(small_node, script, directory=bytes(disk)))
    assert (status, f"in {disk}/own" in why) == (-109, True)
    (disk / "own").unlink()


@slow
@pytest.mark.usefixtures("neighbour")
def test_no_job_is_blamed_for_what_others_have_written(small_node, disk):
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(64 * MIB))
    until(lambda: small_node.manager.next_heartbeat().full)
    (disk / "filler").unlink()
    until(lambda: not small_node.manager.next_heartbeat().full)


@slow
@pytest.mark.parametrize("way", ["sandbox", "root's sandbox"])
def test_a_sandbox_hides_neither_its_memory_nor_its_files(tmp_path, disk, way):
    with separated(way, tmp_path, node_settings={"yarn.nodemanager.local-dirs": disk / way[0]}) as rack:
        said = rack.ann.mohair("run", "--", "sh", "-c", "cat /dev/zero >/tmp/large; sleep 300", code=1).stderr
        assert "Killed for filling the node's disk" in said
        if "cgroups" in rack.ann.mohair("nodes").stdout:
            script = "cat /dev/zero >/dev/shm/large; sleep 300"
            assert "/dev/shm" in rack.ann.mohair("run", "--memory=64MiB", "--", "sh", "-c", script, code=137).stderr
