"""From no cluster to a finished MapReduce job, as the median of three. It needs root, to keep Hadoop's shuffle
server in a network namespace.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.table import Row
from bench.workbench import Workbench
from tests.interop.frameworks import has_the_counts, job_jar, private_network, write_words
from tests.interop.hadoop import PROBE_SETTINGS, java, real_hadoop
from tests.interop.reference.daemons import classpath, write_xml
from tests.support import Mohair

# Takes a cluster's client files, and returns when the job has finished.
Count = Callable[[Path], None]


def on_hadoop(home: Path, count: Count) -> None:
    staging = {"mapreduce.framework.name": "yarn", "yarn.app.mapreduce.am.staging-dir": str(home / "staging")}
    write_xml(home / "conf" / "mapred-site.xml", staging)
    with real_hadoop(home, "--set=yarn.nodemanager.aux-services=mapreduce_shuffle"):
        count(home / "conf")


def on_mohair(home: Path, count: Count) -> None:
    mohair = Mohair(home.parent, MOHAIR_HOME=str(home))
    settings = PROBE_SETTINGS | {"yarn.application.classpath": f"$HADOOP_CONF_DIR,{classpath()}"}
    mohair("up", "--detach", *(f"--set={key}={value}" for key, value in settings.items()))
    try:
        count(home / "conf")
    finally:
        mohair("down")


def seconds(on: Callable[[Path, Count], None], scratch: Path, run: int) -> float:
    """Stopping the cluster is not counted."""
    out, times = scratch / f"out-{on.__name__}-{run}", [time.perf_counter()]

    def count(conf: Path) -> None:
        java(conf, "WordCount", scratch / "in", out, classes=scratch / "job.jar")
        times.append(time.perf_counter())

    on(scratch / f"{on.__name__}-{run}", count)
    if not has_the_counts(out):
        raise RuntimeError(f"the counts {on.__name__} are wrong")
    return times[1] - times[0]


def measure(bench: Workbench) -> Iterator[Row]:
    scratch, runs = bench.directory("wordcount"), range(1 if bench.quick else 3)
    job_jar(scratch / "job.jar", bench.classes, "WordCount")
    write_words(scratch / "in")
    with private_network():
        times = [(seconds(on_hadoop, scratch, run), seconds(on_mohair, scratch, run)) for run in runs]
    theirs, ours = map(statistics.median, zip(*times, strict=True))
    yield Row("From no cluster to a finished word count (s)", ours, stock=theirs, goal_times=1.5)
