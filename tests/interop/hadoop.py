"""Real Hadoop on loopback, and Java programs to point at it or at Mohair. The benchmarks use this too."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.interop.reference.daemons import classpath

ROOT = Path(__file__).parents[2]
JAVA_SOURCES = Path(__file__).with_name("java")

# What the probes expect of a cluster, and what the reference cluster has.
PROBE_SETTINGS = {
    "yarn.nodemanager.resource.memory-mb": "8192",
    "yarn.nodemanager.resource.cpu-vcores": "8",
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": "100",
    "yarn.scheduler.capacity.maximum-am-resource-percent": "0.5",
}


def _cluster(*arguments):
    command = [sys.executable, "-m", "tests.interop.reference.cluster", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def real_hadoop(directory, *options):
    """Yields the line that says how long it took to start. The client files are in `directory`/conf."""
    try:
        yield _cluster("up", directory, *options)
    finally:
        _cluster("down", directory)


def java(conf_dir, main, *arguments, classes=".", options=()):
    """What a Java program prints, with Hadoop's jars and a cluster's client files on its class path."""
    with tempfile.TemporaryDirectory() as quiet:
        Path(quiet, "log4j.properties").write_text("log4j.rootLogger=OFF\n")
        command = ["java", *options, "-cp", f"{quiet}:{classes}:{conf_dir}:{classpath()}", main, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{main} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def compile_probes(classes):
    sources = sorted(JAVA_SOURCES.glob("*.java"))
    subprocess.run(["javac", "-nowarn", "-proc:none", "-d", classes, "-cp", classpath(), *sources], check=True)
    return classes
