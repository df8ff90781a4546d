"""A manager runs alone. `tests/interop/java/Load.java` plays 5,000 nodes of 128 GiB and 500 unmanaged masters, each on
its own connection, the masters with real tokens. A master calls `allocate` once a second. A container has 1 GiB and
ends a second after its grant, which its node says at its next heartbeat. The rate is the mean of the grants and the
ends that masters hear of. The generator shares the machine, and looks for answers once a millisecond.

For the rate, the masters keep up to 400,000 containers asked for or running, which is more than either manager can
turn over. For latency they ask at a fixed rate, and a call is timed from when it was due. So a manager that cannot
keep that rate shows seconds. Hadoop's latency is that of its run at the same rate. Heartbeats are timed in the run for
the rate, which is an overload. A node or a container that is lost ends the run.

Capacity has 20 equal queues. FIFO has no queues or limits, and is Hadoop's fastest scheduler here; Fair is its
slowest. At its best Hadoop has 35 s to warm up, no logging, the parallel collector with 8 GiB, two handlers a port,
and under Capacity 100 grants at a heartbeat in place of its scheduling thread. Its nodes then report every 3 s, and so
do Mohair's. Mohair also saves each container's start and end in its history, which Hadoop does not.

Hadoop spreads its work over the cores. Mohair decides on one thread, and its rate is what that thread can do.
"""

import contextlib
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from bench.compiled import compiled_copy
from bench.table import Row
from bench.workbench import Workbench
from mohair.config.discovery import MANAGER_PORTS
from tests.interop.hadoop import real_hadoop
from tests.interop.reference.cluster import SCHEDULERS
from tests.interop.reference.daemons import Daemons, Settings, classpath, write_xml

_MANAGER, _CAPACITY = "yarn.resourcemanager.", "yarn.scheduler.capacity."
_QUEUES = [f"q{number}" for number in range(20)]
_LAYOUT = {
    f"{_CAPACITY}root.queues": ",".join(_QUEUES),
    f"{_CAPACITY}maximum-am-resource-percent": "1",
    **{f"{_CAPACITY}root.{queue}.capacity": str(100 / len(_QUEUES)) for queue in _QUEUES},
}
_TUNED = {
    f"{_MANAGER}resource-tracker.client.thread-count": "2",
    f"{_MANAGER}scheduler.client.thread-count": "2",
    f"{_CAPACITY}schedule-asynchronously.enable": "false",
    f"{_CAPACITY}per-node-heartbeat.maximum-offswitch-assignments": "100",
}
_TUNED_JAVA = ("-Dlevel=OFF", "-XX:+UseParallelGC", "-Xms8g", "-Xmx8g", "-Xmn4g", "-XX:+UseTransparentHugePages")

_IN_FLIGHT = 400_000  # A container takes four seconds from its ask until its master asks again.
_FLAT_OUT = 100_000  # Containers a second. To ask for all at once would make waves.


@dataclass(frozen=True)
class Stretch:
    containers_per_s: float
    heartbeats_per_s: float
    allocate_p99_ms: float
    heartbeat_p99_ms: float
    manager_cores: float
    busiest_thread_cores: float
    generator_cores: float

    @property
    def containers_per_core(self) -> float:
        return self.containers_per_s / self.manager_cores


class Generator:
    def __init__(self, java: subprocess.Popen[str], manager: int, quick: bool) -> None:
        self._java = java
        self._manager = psutil.Process(manager)
        self._quick = quick

    def drive(self, per_second: float, warm_s: float, seconds: float) -> Stretch:
        self._run(2 if self._quick else warm_s, per_second)
        began, before = time.monotonic(), self._cpu_s()
        figures = self._run(2 if self._quick else seconds, per_second)
        taken_s = time.monotonic() - began
        cores = {name: (cpu_s - before.get(name, 0)) / taken_s for name, cpu_s in self._cpu_s().items()}
        manager, generator = cores.pop("manager"), cores.pop("generator")
        return Stretch(
            **figures, manager_cores=manager, generator_cores=generator, busiest_thread_cores=max(cores.values())
        )

    def _run(self, seconds: float, per_second: float) -> dict[str, float]:
        assert self._java.stdout
        print(seconds, 200 if self._quick else _IN_FLIGHT, per_second, file=self._java.stdin, flush=True)
        if not (line := self._java.stdout.readline()):
            raise RuntimeError("the load generator has failed")
        return {name: float(value) for name, value in (pair.split("=") for pair in line.split())}

    def _cpu_s(self) -> dict[str, float]:
        """Of both processes, and of each of the manager's threads."""
        processes = {"manager": self._manager, "generator": psutil.Process(self._java.pid)}
        threads = {str(each.id): each.user_time + each.system_time for each in self._manager.threads()}
        return threads | {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}


@contextlib.contextmanager
def generating(bench: Workbench, conf: Path, manager: int) -> Iterator[Generator]:
    (quiet := bench.directory("quiet")).joinpath("log4j.properties").write_text("log4j.rootLogger=OFF\n")
    command = ["java", "-XX:+UseSerialGC", "-cp", f"{quiet}:{bench.classes}:{conf}:{classpath()}", "Load"]
    counts = (200, 20, len(_QUEUES)) if bench.quick else (5000, 500, len(_QUEUES))
    with subprocess.Popen(
        [*command, *map(str, counts)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as java:
        try:
            yield Generator(java, manager, bench.quick)
        finally:
            java.kill()


@contextlib.contextmanager
def hadoop(bench: Workbench, settings: Settings, java_options: Sequence[str] = ()) -> Iterator[Generator]:
    home = bench.directory("hadoop")
    write_xml(queues := home / "capacity-scheduler.xml", _LAYOUT)
    (hosts := home / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")  # No name server is asked.
    settings = settings | {"ipc.client.idlethreshold": "10000"}  # Or it hangs up on nodes while the rest join.
    options = [f"--set={key}={value}" for key, value in settings.items()]
    options += [f"--java-option={each}" for each in (*java_options, f"-Djdk.net.hosts.file={hosts}")]
    with (
        real_hadoop(home, "--nodes=0", f"--file={queues}", *options),
        generating(bench, home / "conf", int((home / "rm.pid").read_text())) as generator,
    ):
        yield generator


@contextlib.contextmanager
def mohair(bench: Workbench, settings: Settings, **env: str) -> Iterator[Generator]:
    daemons = Daemons(home := bench.directory("mohair"))
    (home / "logs").mkdir()
    settings = settings | dict.fromkeys(MANAGER_PORTS, "127.0.0.1:0")
    settings |= {"mohair.manager.check-node-addresses": "false"}  # The generator's nodes have no ports.
    command = [sys.executable, "-m", "mohair", "manager", *(f"--set={key}={value}" for key, value in settings.items())]
    daemons.start("manager", command, MOHAIR_HOME=str(home), HADOOP_CONF_DIR="", **env)
    with daemons.started["manager"] as manager:
        try:
            daemons.wait("the manager", lambda: "is up at" in daemons.log("manager").read_text())
            with generating(bench, home / "manager" / "conf", manager.pid) as generator:
                yield generator
        finally:
            manager.kill()


def measure(bench: Workbench) -> Iterator[Row]:
    yield from _compare(bench, "FIFO", {}, None, goal_times=1.5)
    if not bench.quick:
        with hadoop(bench, {}) as generator:
            stock = generator.drive(_FLAT_OUT, 18, 10)
        yield from _compare(bench, "Capacity", _LAYOUT, stock, goal_times=2)


def _compare(
    bench: Workbench, scheduler: str, queues: Settings, stock: Stretch | None, goal_times: float
) -> Iterator[Row]:
    shared = {
        f"{_MANAGER}scheduler.class": SCHEDULERS[scheduler.lower()],
        f"{_MANAGER}nodemanagers.heartbeat-interval-ms": "200" if bench.quick else "3000",
    }
    with hadoop(bench, shared | _TUNED, _TUNED_JAVA) as generator:
        tuned = generator.drive(_FLAT_OUT, 35, 15)
    with mohair(bench, shared | queues) as generator:
        gentle = generator.drive(stock.containers_per_s, 4, 6) if stock else None
        paced = generator.drive(tuned.containers_per_s, 5, 8)
        ours = generator.drive(_FLAT_OUT, 9, 15)

    rate = Row(
        f"{scheduler}: containers a second",
        ours.containers_per_s,
        stock=stock.containers_per_s if stock else None,
        tuned=tuned.containers_per_s,
        more_is_better=True,
        goal_times=goal_times,
    )
    yield rate
    yield Row(
        "- for each core that the manager uses",
        ours.containers_per_core,
        stock=stock.containers_per_core if stock else None,
        tuned=tuned.containers_per_core,
        more_is_better=True,
    )
    yield Row(
        "- heartbeats answered a second", ours.heartbeats_per_s, tuned=tuned.heartbeats_per_s, more_is_better=True
    )
    yield Row("- p99 of a heartbeat meanwhile (ms)", ours.heartbeat_p99_ms, tuned=tuned.heartbeat_p99_ms)
    yield Row("- Mohair's deciding thread (% of a core)", 100 * ours.busiest_thread_cores)
    yield Row("- the generator, at most (% of a core)", 100 * max(ours.generator_cores, tuned.generator_cores))
    name = "- p99 of `allocate` at"
    latency = Row(f"{name} Hadoop's best rate (ms)", paced.allocate_p99_ms, tuned=tuned.allocate_p99_ms, goal_figure=50)
    yield latency
    if stock and gentle:
        yield Row(f"{name} its rate as it ships (ms)", gentle.allocate_p99_ms, stock=stock.allocate_p99_ms)
    if bench.quick:
        return

    with mohair(bench, shared | queues, PYTHONPATH=str(compiled_copy(bench.scratch))) as generator:
        paced = generator.drive(tuned.containers_per_s, 5, 8)
        ours = generator.drive(_FLAT_OUT, 9, 15)
    yield replace(rate, measure=f"{scheduler}, compiled: containers a second", mohair=ours.containers_per_s)
    yield replace(latency, mohair=paced.allocate_p99_ms)
