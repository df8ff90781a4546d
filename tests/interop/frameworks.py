"""What the tests of MapReduce, Tez, Flink and Spark share. The benchmarks use this too."""

import contextlib
import ctypes
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.interop.reference.daemons import classpath
from tests.support import SMALL_NODE

WORDS = [f"word{number % 101}" for number in range(30_000)]

_NEW_NETWORK = 0x40000000


@contextlib.contextmanager
def private_network():
    """Gives this thread, and all that it starts, a network with only loopback. Without root, PermissionError.

    The frameworks' own servers listen on every interface.
    """
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as usual:
        if libc.unshare(_NEW_NETWORK):
            raise PermissionError("a network namespace needs root")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            libc.setns(usual.fileno(), _NEW_NETWORK)


def up(mohair, settings=(), node_mib=8192):
    """Two nodes that know where Hadoop's jars are."""
    ours = {
        "yarn.application.classpath": f"$HADOOP_CONF_DIR,{classpath()}",
        "yarn.nodemanager.resource.memory-mb": node_mib,
    }
    mohair(
        "up", "--detach", "--nodes", "2", *(f"--set={k}={v}" for k, v in (SMALL_NODE | ours | dict(settings)).items())
    )


def cluster_config(mohair, script, **variables):
    """What a script prints in a shell that `mohair env` has prepared."""
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
    env = mohair.env | path | {name: str(value) for name, value in variables.items()}
    command = ["bash", "-ec", f'eval "$(mohair env)"\n{script}']
    done = subprocess.run(command, env=env, cwd=mohair.directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done.stdout + done.stderr


def nodes_used(mohair, application):
    return {container["node"] for container in mohair.json("status", application)["containers"]}


def write_words(directory):
    directory.mkdir()
    for part in range(2):
        (directory / str(part)).write_text("\n".join(WORDS[part::2]))
    return directory


def has_the_counts(directory):
    rows = [line.split() for part in directory.glob("part-*") for line in part.read_text().splitlines()]
    return sorted((word, int(count)) for word, count in rows) == sorted(Counter(WORDS).items())


def job_jar(path, classes, main):
    inner = [word for file in classes.glob(f"{main}*.class") for word in ("-C", classes, file.name)]
    subprocess.run(["jar", "cfe", path, main, *inner], check=True)
    return path
