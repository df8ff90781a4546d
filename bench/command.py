"""Each command is a fresh process on a cluster that is already running, and each time is the median of nine.
Hadoop's is `application -list`, with logging off. At its best it has a class archive, only the quick compiler
and the serial collector. `mohair run` submits a job, runs it in a container, and reads its output.
"""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from zipfile import ZipFile

from bench.table import Row
from bench.workbench import Workbench
from mohair.client import ClusterClient, Submission
from mohair.testing import YarnCluster
from tests.interop.hadoop import real_hadoop
from tests.interop.reference.daemons import classpath
from tests.support import Mohair

APPLICATIONS = 50
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")


def seconds(runs: int, command: Callable[[], object]) -> float:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        command()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def require_all(listing: str) -> None:
    assert sum(line.startswith("application_") for line in listing.splitlines()) == APPLICATIONS, listing


def hadoops_listing(conf: Path, scratch: Path) -> Callable[..., None]:
    """The client files go in a jar, since a class archive allows no directory on the class path."""
    with ZipFile(scratch / "conf.jar", "w") as jar:
        jar.writestr("log4j.properties", "log4j.rootLogger=OFF\n")
        for path in conf.glob("*.xml"):
            jar.write(path, path.name)
    program = ("-cp", f"{scratch / 'conf.jar'}:{classpath()}", "org.apache.hadoop.yarn.client.cli.ApplicationCLI")

    def listing(*options: str) -> None:
        command = ["java", *options, *program, "application", "-list", "-appStates", "ALL"]
        require_all(subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL))

    return listing


def measure(bench: Workbench) -> Iterator[Row]:
    scratch, runs = bench.directory("command"), 1 if bench.quick else 9
    conf, archive = scratch / "hadoop" / "conf", scratch / "classes.jsa"
    mohair = Mohair(scratch, MOHAIR_HOME=str(scratch / "home"))
    with real_hadoop(conf.parent):
        with ClusterClient(conf) as cluster:
            for number in range(APPLICATIONS):
                cluster.kill(cluster.submit(Submission(name=f"job {number}")))
        listing = hadoops_listing(conf, scratch)
        listing(*QUICK_JVM, f"-XX:ArchiveClassesAtExit={archive}")
        hadoop = {
            "stock": seconds(runs, listing),
            "tuned": seconds(runs, lambda: listing(*QUICK_JVM, "-Xshare:on", f"-XX:SharedArchiveFile={archive}")),
        }
        apps_s = seconds(runs, lambda: require_all(mohair("apps", "--conf", str(conf)).stdout))
    with YarnCluster() as cluster:
        run_s = seconds(runs, lambda: mohair("run", "--conf", str(cluster.conf_dir), "--", "true"))
    yield Row("`mohair run -- true`, beside `application -list` (s)", run_s, goal_times=5, **hadoop)
    yield Row(f"List {APPLICATIONS} applications on Hadoop (s)", apps_s, goal_times=4, **hadoop)
