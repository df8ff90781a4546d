"""What a real node says that its containers have used."""

import sys

import pytest

from mohair.model.resources import GPU, Resource
from mohair.system import cgroup_tree
from tests.support import until

ISOLATION = "mohair.node.isolation"
PORTABLE = """\
from mohair.system import host, portable
for name in ("process_use", "proportional_use", "machine_use"):
    setattr(host, name, getattr(portable, name))
"""
NEVER_SAMPLED = {"yarn.nodemanager.container-monitor.interval-ms": 600_000}
PROGRAM = """\
import mmap, os, signal, subprocess, sys, time

def touch(mib):
    return b"x" * (mib << 20)

def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass

def in_children(count, work):
    for _ in range(count):
        if not os.fork():
            work()
            os._exit(0)

def wait_all():
    while True:
        try:
            os.wait()
        except ChildProcessError:
            return

def meet(count):
    open(f"{sys.argv[0]}.{os.getpid()}.met", "w").close()
    while sum(each.endswith(".met") for each in os.listdir(os.path.dirname(sys.argv[0]))) < count:
        time.sleep(0.005)

def hold():
    open(sys.argv[0] + ".ready", "w").close()
    while not os.path.exists(sys.argv[0] + ".go"):
        time.sleep(0.02)

def read_mapped(mib):
    with open(sys.argv[0] + ".data", "w+b") as file:
        for _ in range(mib):
            file.write(bytes(1 << 20))
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    sum(mapped[::4096])
    return mapped
"""


def near(figure):
    return pytest.approx(figure, rel=0.15)


class Run:
    """A Python program in a container of a hosted job, or of a master's."""

    def __init__(self, node, code, is_job=True, size=Resource(1024, 1), **program):  # noqa: B008
        self._node, self._path = node, node.directory / f"program{len(list(node.directory.glob('*.py')))}.py"
        self._path.write_text(f"{PROGRAM}\n{code}\n")
        command = f"{sys.executable} -S {self._path}"
        if is_job:
            job = node.job(f"exec {command}", **program)
            self.id = job.send(job.first(size)).batch.container
        else:
            app = node.application()
            self.id = app.start(command, app.grant(size)).id

    def sampled(self, condition=bool):
        """Wait until the program holds, and then for a measurement of it that meets a condition."""
        until(self._path.with_suffix(".py.ready").exists)
        measurements = self._node.manager.measurements
        for _ in range(2):  # The first may be of a sample from before.
            measurements.pop(self.id, None)
            until(lambda: (each := measurements.get(self.id)) and each.utilization and condition(each))
        return measurements[self.id]

    def release(self):
        self._path.with_suffix(".py.go").touch()

    def end(self, exit_status=0):
        self.release()
        status = until(lambda: self._node.manager.ends.get(self.id))
        assert status.exit_status == exit_status, status.diagnostics
        assert self._node.manager.measurements[self.id].utilization is None
        return self._node.manager.measurements[self.id].measured


@pytest.fixture
def start(own_node):
    def start(mode, settings=()):
        if mode == "cgroups":
            try:
                cgroup_tree.claim()
            except OSError as error:
                pytest.skip(f"needs cgroups: {error}")
        settings = {ISOLATION: "cgroups" if mode == "cgroups" else "polling", **dict(settings)}
        return own_node(settings, prelude=PORTABLE if mode == "portable" else "")

    return start


@pytest.mark.parametrize("is_job", [True, False])
def test_a_container_has_its_own_figures_though_its_runner_has_had_a_larger_one(node, is_job):
    large = Run(node, "touch(150); burn(0.15)", is_job, limit_memory=False).end()
    small = Run(node, "", is_job, limit_memory=False).end()
    assert (large.peak_memory_mib, large.cpu_ms >= 150) == (near(155), True)
    assert 0 < small.peak_memory_mib < 20
    assert 0 < small.cpu_ms < 150
    assert (small.gpu_ms, small.peak_gpu_memory_mib) == (None, None)
    assert small.held_ms.memory_mib == 1024 * small.held_ms.vcores > 0


def test_a_container_that_goes_on_is_measured_with_each_report(node):
    job = node.job(f"exec {sys.executable} -S -c 'b\"x\" * (100 << 20)'")
    first = job.send(job.first(last=False))
    assert job.report(first).rusage is None
    assert node.manager.measurements[first.batch.container].measured.peak_memory_mib == near(104)
    assert job.end(job.send(job.following(first, last=True)))[0] == 0


def test_the_heartbeat_that_tells_of_an_end_no_longer_counts_its_use(own_node):
    node = own_node()
    run, heartbeats = Run(node, "hold()", is_job=False), []
    run.sampled()
    assert node.manager.next_heartbeat().utilization.memory_mib > 0
    record = node.manager._record
    node.manager._record = lambda heartbeat: (heartbeats.append(heartbeat), record(heartbeat))
    run.end()
    last = next(each for each in heartbeats if any(status.state == "COMPLETE" for status in each.statuses))
    assert last.utilization.memory_mib == 0


def test_gpus_are_read_through_nvml_and_what_it_cannot_tell_is_unknown(own_node):
    prelude = f"import sys, pynvml; sys.path.append({__file__.rsplit('/', 3)[0]!r})\n"
    prelude += "from tests.node.test_gpus import *; vars(pynvml).update(stand_in(A100, A100, SPLIT))"
    node = own_node(prelude=prelude)
    until(lambda: node.manager.next_heartbeat().utilization)
    assert node.manager.last_heartbeat.utilization.gpus == 0
    whole = Run(node, "hold()", size=Resource(1024, 1, ((GPU, 2),)))
    part = Run(node, "hold()", size=Resource(1024, 1, ((GPU, 1),)))
    used = [(each.gpus, each.gpu_memory_mib) for each in (whole.sampled().utilization, part.sampled().utilization)]
    assert used == [(0.75, 2048), (None, 1024)]
    assert node.manager.next_heartbeat().utilization.gpu_memory_mib == 3072
    measured = whole.end()
    assert (measured.gpu_ms, measured.peak_gpu_memory_mib) == (near(0.375 * measured.held_ms.get(GPU)), 2048)
    assert part.end().gpu_ms is None


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["cgroups", "polling", "portable"])
def test_samples_count_shared_memory_once_and_cached_files_never(start, mode):
    node = start(mode)
    forks = Run(node, "kept = touch(120); in_children(3, hold); wait_all()", is_job=False)
    apart = Run(node, "in_children(3, lambda: (touch(60), meet(3), hold())); wait_all()")
    files = Run(node, "mapped = read_mapped(150); hold()")
    orphan = "signal.signal(signal.SIGCHLD, signal.SIG_IGN); in_children(1, lambda: (burn(0.3), hold())); wait_all()"
    unwaited = Run(node, orphan)
    apart.sampled(lambda each: each.utilization.memory_mib > 170)
    unwaited.sampled(lambda each: each.measured.cpu_ms >= 290)
    assert forks.sampled().utilization.memory_mib == near(130)
    assert files.sampled().utilization.memory_mib < 20
    heartbeat = node.manager.next_heartbeat()
    assert 300 < heartbeat.utilization.memory_mib < heartbeat.machine_utilization.virtual_mib + 500
    assert (forks.end().peak_memory_mib, apart.end().peak_memory_mib) == (near(130), near(190))
    assert files.end().peak_memory_mib < 30
    assert unwaited.end().cpu_ms >= 290


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["cgroups", "polling"])
def test_the_kernel_knows_what_no_sample_saw(start, mode):
    node = start(mode, NEVER_SAMPLED)
    for limit_memory in (True, False, False):  # The last has the cgroup of the one before.
        children = Run(
            node, "in_children(2, lambda: burn(0.1)); wait_all(); touch(90)", limit_memory=limit_memory
        ).end()
        assert (children.peak_memory_mib, 200 <= children.cpu_ms < 500) == (near(95), True)
    if mode == "cgroups":
        together = Run(node, "in_children(3, lambda: (touch(60), meet(3))); wait_all()", limit_memory=False)
        assert together.end().peak_memory_mib == near(190)
        assert Run(node, "touch(200)", size=Resource(100, 1), limit_memory=True).end(-104).peak_memory_mib == near(100)
    written = "file = open(sys.argv[0] + '.data', 'wb'); [file.write(bytes(1 << 16)) for _ in range(2400)]"
    assert Run(node, f"{written}; os.unlink(file.name)").end().peak_memory_mib < 30


@pytest.mark.slow
def test_figures_outlast_the_agent(start):
    node = start("polling")
    code = "in_children(3, lambda: (touch(60), meet(3), hold())); wait_all(); burn(0.2)"
    run = Run(node, code, is_job=False)
    before = run.sampled(lambda each: each.measured.peak_memory_mib > 170).measured
    meters = node.files / "supervisors" / "0" / "meters"
    until(lambda: meters.exists() and f'"peak_memory_mib":{before.peak_memory_mib}' in meters.read_text())
    node.kill()
    run.release()
    until(lambda: not node.supervisor)
    node.start()
    after = run.end()
    assert (after.peak_memory_mib, after.cpu_ms >= 200) == (near(190), True)
    assert after.held_ms.memory_mib > before.held_ms.memory_mib
    node.kill()
    meters.write_text("{")
    node.start()
    assert "sampled afresh" in node.log
