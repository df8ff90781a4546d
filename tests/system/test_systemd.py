"""The manual's unit for a node, under a real systemd and cgroups v2."""

import contextlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.manual.pages import block
from tests.node.test_measuring import PROGRAM, near
from tests.system.guest import NEEDS, Guest

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

MOHAIR = Path(sys.executable).with_name("mohair")
RUN = f"MOHAIR_HOME=/run/manager {MOHAIR} run"
GROUP = "/sys/fs/cgroup/system.slice/mohair-node.service"
OWN_GROUP = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"


def until_up(times):
    return f'until [ "$(grep -c "node is up" /share/node.log)" = {times} ]; do sleep 1; done'


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """A machine with a manager, and a node in a slice of 2000 MiB."""
    if not all(map(shutil.which, NEEDS)):
        pytest.skip("needs Debian, with qemu-system-x86, systemd and dbus")
    with contextlib.closing(Guest(tmp_path_factory.mktemp("guest"))) as guest:
        unit = block("nodes", "[Service]").replace("/opt/mohair/bin/mohair", str(MOHAIR))
        unit = re.sub(r"(?m)^(Wants|After)=.*", "DefaultDependencies=no", unit.replace("head.example.org", "127.0.0.1"))
        (guest.share / "unit").write_text(f"{unit}[Service]\nStandardOutput=append:/share/node.log\n")
        guest(f"""
            echo mohair:x:777:777::/var/lib/mohair:/bin/sh >>/etc/passwd; echo mohair:x:777: >>/etc/group
            mkdir -p /etc/mohair; head -c 32 /dev/urandom | base64 >/etc/mohair/secret
            chown mohair /etc/mohair/secret; chmod 600 /etc/mohair/secret
            cp /share/unit /etc/systemd/system/mohair-node.service
            mkdir /etc/systemd/system/system.slice.d
            printf '[Slice]\\nMemoryMax=2000M\\n' >/etc/systemd/system/system.slice.d/size.conf
            systemctl daemon-reload
            MOHAIR_HOME=/run/manager {MOHAIR} manager --secret-file /etc/mohair/secret >/share/manager.log 2>&1 &
            systemctl start mohair-node; {until_up(1)}
        """)
        yield guest


def test_the_node_has_its_slices_size_and_no_limit_on_tasks(guest):
    assert "with 1.5 GiB" in (guest.share / "node.log").read_text()
    assert guest(f"cat {GROUP}/pids.max {GROUP}/cgroup.subtree_control") == "max\ncpu memory"


def test_a_container_keeps_running_within_its_limit_through_a_restart_and_a_crash(guest):
    script = f"echo {OWN_GROUP} >$TMPDIR/group; head -c 20M /dev/zero >/dev/shm/held; echo began; "
    script += "until [ -e $TMPDIR/go ]; do sleep 1; done; cat $(cat $TMPDIR/group)/memory.max"
    output = guest(f"""
        {RUN} --memory 64MiB -- sh -c '{script}' >/share/job.log 2>&1 & job=$!
        until grep -q began /share/job.log; do sleep 1; done
        systemctl restart mohair-node; {until_up(2)}
        kill -9 $(systemctl show --value -p MainPID mohair-node); {until_up(3)}
        systemctl daemon-reload
        grep '^shmem ' {GROUP}/mohair-*/memory.stat
        touch $(echo /var/lib/mohair/node/node-files/0/scratch/*/tmp)/go; wait $job; rm -f /dev/shm/held
    """)
    assert int(output.split()[-1]) > 19 << 20
    assert str(64 << 20) in (guest.share / "job.log").read_text()


@pytest.mark.parametrize(
    ("script", "cause"),
    [("head -c 200M /dev/zero | tail", "its cgroup allows no more"), ("cat /dev/zero >/dev/shm/large", "/dev/shm")],
)
def test_a_kill_for_memory_takes_every_process_at_once(guest, script, cause):
    output = guest(f"trap 'rm -f /dev/shm/large' EXIT; {RUN} --memory 64MiB -- sh -c '{script}; echo survived'", 137)
    assert (cause in output, "survived" in output) == (True, False)


def test_a_job_is_measured_through_its_cgroup_without_the_files_that_it_caches(guest):
    work = "in_children(3, lambda: (touch(100), meet(3), burn(2))); wait_all(); print(sum(os.times()[:4]))"
    (guest.share / "use.py").write_text(f"{PROGRAM}\n{work}")
    script = "cp /share/use.py $TMPDIR; cat /usr/lib/*/*.so* 2>/dev/null | head -c 150M >/dev/null; "
    script += f"exec {sys.executable} -S $TMPDIR/use.py"
    cpu_s, status = guest(f"""
        job=$({RUN} --detach --memory 800MiB -- sh -c '{script}' 2>/dev/null); export MOHAIR_HOME=/run/manager
        {MOHAIR} wait $job >/dev/null 2>&1; {MOHAIR} logs $job 2>/dev/null | tail -1; {MOHAIR} status $job --json
    """).split("\n", 1)
    (container,) = json.loads(status)["containers"]
    assert (container["peak_memory_mib"], container["cpu_seconds"]) == (near(310), near(float(cpu_s)))


def test_the_job_that_is_over_its_size_dies_when_the_slice_is_full(guest):
    def holding(mib, seconds):
        return f"{sys.executable} -Sc 'import time; b = bytes([1]) * ({mib} << 20); print(1); time.sleep({seconds})'"

    output = guest(f"""
        {RUN} --memory 450MiB -- {holding(380, 900)} >/share/good.log 2>&1 & good=$!
        until grep -q 1 /share/good.log; do sleep 1; done
        {RUN} -- bash -c "for i in \\$(seq 8); do {holding(250, 900)} & done; wait" 2>&1 || echo exit $?
        kill $good; wait $good || echo exit $?
    """)
    assert "node ran out of memory" in output
    assert re.findall(r"(?m)^exit (\d+)", output) == ["137", "143"]


@pytest.mark.parametrize(("delegate", "said"), [("no", "has not delegated probe-no.service"), ("yes", "version=2")])
def test_root_makes_cgroups_only_where_systemd_has_delegated_them(guest, delegate, said):
    claim = f"{sys.executable} -c 'from mohair.system import cgroup_tree; print(cgroup_tree.claim())'"
    options = f"--wait -u probe-{delegate} -p DefaultDependencies=no -p StandardOutput=truncate:/share/probe.log"
    assert said in guest(f"systemd-run {options} -p Delegate={delegate} {claim} || true; cat /share/probe.log")


def test_a_users_job_has_a_sandbox_from_which_it_cannot_raise_its_limit(guest):
    script = f"whoami; ls -A /etc/mohair; ls /var/lib/mohair/node; echo max >{OWN_GROUP}/memory.max || echo refused; "
    script += f"unshare -Ur true || echo alone; cat {OWN_GROUP}/memory.max"
    output = guest(f"""
        MOHAIR_HOME=/run/manager {MOHAIR} token issue ann --out /run/ann.token 2>/dev/null >&2
        HADOOP_TOKEN_FILE_LOCATION=/run/ann.token {RUN} --memory 64MiB -- sh -c '{script}' 2>/dev/null
    """)
    assert output.split() == [
        "ann",
        "job-results",
        "logs",
        "node-files",
        "node-homes",
        "refused",
        "alone",
        str(64 << 20),
    ]
