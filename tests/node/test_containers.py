import contextlib
import shlex
import sys

import pytest

from mohair.client import Launch, Resource
from tests.support import Master, is_alive, pid_in, until

PYTHON = shlex.quote(sys.executable)


def python(tmp_path, source):
    (tmp_path / "program.py").write_text(source)
    return f"{PYTHON} {tmp_path}/program.py"


@pytest.mark.parametrize(("command", "code"), [("exit 24", 24), ("exit 255", 255), ("kill -9 0", 137), ("(", 2)])
def test_an_exit_code_is_reported_and_never_harms_the_node(master, command, code):
    assert master.run(command).exit_status == code
    assert master.run("true").exit_status == 0
    assert master.cluster.nodes()[0].state == "RUNNING"


def test_a_failure_comes_with_the_end_of_its_errors(master):
    diagnostics = master.run("(seq 5000; echo the cause) ><LOG_DIR>/stderr; exit 3").diagnostics
    assert diagnostics.startswith("Container exited with a non-zero exit code 3.")
    assert diagnostics.endswith("5000\nthe cause")
    assert len(diagnostics) < 4300


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can follow a process that sheds everything")
@pytest.mark.parametrize("stopped", [False, True])
def test_no_process_outlives_its_container(master, tmp_path, stopped):
    (tmp_path / "escape").write_text(f"trap '' TERM; echo $$ >{tmp_path}/pid; exec sleep 300")
    wait = "sleep 300" if stopped else f"until [ -s {tmp_path}/pid ]; do sleep 0.01; done"
    container = master.obtain()
    master.nodes.start(container, Launch(f"env -i setsid -f sh {tmp_path}/escape; {wait}"))
    escaped = pid_in(tmp_path / "pid")
    if stopped:
        master.nodes.stop(container.id, container.node)
    assert master.outcome(container).exit_status == (-105 if stopped else 0)
    assert not is_alive(escaped)


def test_a_container_over_its_memory_is_killed_with_an_explanation(master, tmp_path):
    status = master.run(python(tmp_path, "import time; x = b'x' * (200 << 20); time.sleep(300)"), Resource(100, 1))
    assert status.exit_status == -104
    for part in ("Peak use: ", " MB of 100 MB physical memory used", "--memory"):
        assert part in status.diagnostics


@pytest.mark.yarn_cluster(
    settings={"yarn.nodemanager.container-monitor.interval-ms": 10, "mohair.node.isolation": "polling"}
)
def test_polling_counts_shared_pages_once_and_names_the_largest_process(yarn_cluster, tmp_path):
    forks = f"""
import os, time
shared = b"x" * (100 << 20)
for _ in range(6):
    if not os.fork():
        break
else:
    print(os.getpid(), file=open("{tmp_path}/pid", "w"), flush=True)
time.sleep(300)
"""
    with yarn_cluster.client() as cluster, contextlib.closing(Master(cluster)) as master:
        sharing = master.obtain(Resource(200, 1))
        master.nodes.start(sharing, Launch(python(tmp_path, forks)))
        pid_in(tmp_path / "pid")
        hog = f"{PYTHON} -c 'import time; time.sleep(300)'"
        # Each of these is killed by a check that has looked at the forked processes too.
        for status in [master.run(hog, Resource(1, 1)) for _ in range(2)]:
            assert status.exit_status == -104
            assert "The largest process had" in status.diagnostics
        assert master.nodes.status(sharing.id, sharing.node).state == "RUNNING"


def test_an_applications_files_go_when_it_ends_and_its_logs_stay(shared_cluster):
    with shared_cluster.client() as cluster:
        with contextlib.closing(Master(cluster)) as master:
            master.run("touch \\$LOCAL_DIRS/shuffle; echo kept")
            assert master.run("test -f \\$LOCAL_DIRS/shuffle").exit_status == 0
        until(lambda: not list(shared_cluster.conf_dir.parent.glob(f"node-files/*/*/*/*/{master.application}")))
        assert [chunk.data for chunk in cluster.logs(master.application)] == [b"kept\n"]
