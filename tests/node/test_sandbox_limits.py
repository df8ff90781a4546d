"""What a sandbox has of its own, its /dev/shm, HOME and /tmp, counts against the job that writes there and no other."""

import contextlib
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from mohair.client import Launch, Submission
from mohair.system.files import remove_tree
from tests.node.separated import separated
from tests.support import ONE_GIB, until

pytestmark = pytest.mark.slow

MIB = 1 << 20
FILLED = "Killed for filling the node's disk"


@pytest.fixture(scope="module", params=["sandbox", pytest.param("root's sandbox", marks=pytest.mark.long)])
def whole_rack(request, tmp_path_factory):
    """A node that polls, with a disk of 64 MiB whose reserve is 8. Only a cause makes it check that disk."""
    directory = tmp_path_factory.mktemp("rack")
    (disk := directory / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m,mode=755", "-", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    settings = {
        "yarn.nodemanager.local-dirs": disk,
        "mohair.node.isolation": "polling",
        "yarn.nodemanager.disk-health-checker.interval-ms": 3_600_000,
    }
    try:
        with separated(request.param, directory, node_settings=settings) as rack:
            rack.disk = disk
            yield rack
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture
def rack(whole_rack):
    yield whole_rack
    for path in (*whole_rack.disk.glob("*-homes/*"), *whole_rack.disk.glob("*-results/v1/application_*")):
        remove_tree(path)
    for path in (*whole_rack.disk.glob("filler"), *whole_rack.shared.iterdir()):
        path.unlink()


def run(user, script, *options, code=0):
    done = user.mohair("run", *options, "--", "sh", "-c", script, code=code)
    return done.stdout + done.stderr


def leave_free(rack, size_bytes):
    (rack.disk / "filler").write_bytes(bytes(shutil.disk_usage(rack.disk).free - size_bytes))


@contextlib.contextmanager
def beside(rack, user):
    """A job that prints all the while, and must succeed."""
    script = f"touch {rack.shared}/ready; until [ -e {rack.shared}/go ]; do echo; sleep 0.02; done"
    with ThreadPoolExecutor() as pool:
        job = pool.submit(run, user, script)
        try:
            until((rack.shared / "ready").exists)
            yield
        finally:
            (rack.shared / "go").touch()
        job.result()


def test_dev_shm_counts_as_memory_and_holds_no_more_than_the_limit(rack):
    said = run(rack.ann, "head -c 300M /dev/zero >/dev/shm/x; sleep 30", "--memory=50MiB", code=137)
    assert "Its files in /dev/shm or another tmpfs count as memory, and took 51 MB" in said


def test_what_an_instance_leaves_in_dev_shm_is_not_held_against_the_next(rack):
    run(rack.ann, "head -c 30M /dev/zero >/dev/shm/$$", "--memory=50MiB", "-n", "4", "--max-running=1")


@pytest.mark.parametrize(
    ("script", "lost"),
    [
        (
            "for i in $(seq 400); do head -c 1M /dev/zero >$HOME/f$i || exit 9; touch -d 2001-01-01 $HOME/f$i; done",
            True,
        ),
        ("for i in $(seq 400); do head -c 1M /dev/zero >$HOME/f$i; sleep 0.005; done; sleep 30", True),
        ("mkdir $HOME/.cache; cat /dev/zero >$HOME/.cache/large", True),
        ("cat /dev/zero >/var/tmp/large", False),
    ],
    ids=["many files", "slowly", "one file", "tmp"],
)
def test_the_job_that_fills_its_home_or_tmp_fails_and_gives_room_back(rack, script, lost):
    outside = rack.shared / "outside"
    run(rack.ann, f"head -c 2M /dev/zero | tee {outside} >$HOME/earlier; ln -s {rack.shared} $HOME/link")
    with beside(rack, rack.ann):
        said = run(rack.ann, f"touch {outside}; {script}", code=1)
    assert (FILLED in said, "from its HOME" in said) == (True, lost), said
    assert shutil.disk_usage(rack.disk).free > 56 * MIB
    assert outside.exists()
    assert list(rack.disk.glob("*-homes/*/earlier"))


def test_a_master_that_fills_its_home_gives_room_back(rack):
    (rack.shared / "fill").write_text("for i in $(seq 99); do head -c 1M /dev/zero >$HOME/f$i; done; sleep 30")
    with beside(rack, rack.ann), rack.ann.client() as client:
        app = client.submit(Submission(master=Launch(f"sh {rack.shared}/fill"), master_size=ONE_GIB, max_attempts=1))
        assert "of its latest files from its HOME" in client.wait(app, 60).diagnostics
    assert shutil.disk_usage(rack.disk).free > 56 * MIB


def test_a_directory_of_the_jobs_own_choosing_loses_nothing(rack):
    said = run(rack.ann, "head -c 2M /dev/zero >kept; cat /dev/zero >$HOME/large", f"--chdir={rack.shared}", code=1)
    assert "removed 'large' from its HOME" in said
    assert (rack.shared / "kept").exists()


def test_a_job_may_use_what_others_have_left_of_the_reserve(rack):
    leave_free(rack, 7 * MIB)
    run(rack.bob, "head -c 5M /dev/zero >checkpoint; sleep 0.6")
    assert [path.stat().st_size for path in rack.disk.glob("*-results/**/checkpoint")] == [5 * MIB]


@pytest.mark.parametrize("free_bytes", [0, 8192])
def test_a_job_waits_for_a_node_that_has_no_room_to_start_it(rack, free_bytes):
    leave_free(rack, free_bytes)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(run, rack.bob, "true")
        try:
            until(lambda: job.done() or str(rack.disk) in rack.ann.mohair("nodes").stdout)
        finally:
            (rack.disk / "filler").unlink()
        job.result()
