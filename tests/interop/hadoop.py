"""Real Hadoop on loopback, and Java programs to point at it or at Mohair. The benchmarks use this too."""

import contextlib
import os
import shutil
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


# Privacy is what clients choose. The weaker levels are on offer too, so that one cluster tests all three.
_SECURE_SETTINGS = {
    "hadoop.rpc.protection": "privacy,integrity,authentication",
    "hadoop.proxyuser.alice.hosts": "*",
    "hadoop.proxyuser.alice.users": "bob",
}
SECURE_OPTIONS = (
    "--hdfs",
    "--kerberos",
    "--https",
    "--ha",
    *(f"--set={key}={value}" for key, value in _SECURE_SETTINGS.items()),
)

_ENVIRONMENT = dict(os.environ)  # Before any test takes java off the PATH.


def _cluster(*arguments):
    command = [sys.executable, "-m", "tests.interop.reference.cluster", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=_ENVIRONMENT, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def real_hadoop(directory, *options):
    """Yields the line that says how long it took to start. The client files are in `directory`/conf."""
    try:
        yield _cluster("up", directory, *options)
    finally:
        _cluster("down", directory)


def yarn(directory, *arguments):
    """Runs Hadoop's own command line against a cluster."""
    return _cluster("yarn", directory, *arguments)


def has_kerberos():
    return all(
        shutil.which(tool, path=f"{os.environ['PATH']}:/usr/sbin") for tool in ("kinit", "krb5kdc", "kadmin.local")
    )


class SecureHadoop:
    """`env` is what a client needs: the files, alice's ticket, and a PATH with everything but java."""

    def __init__(self, home, scratch):
        self.home, self.conf = home, home / "conf"
        self.env = {
            "HADOOP_CONF_DIR": str(self.conf),
            "KRB5_CONFIG": str(self.conf / "krb5.conf"),
            "KRB5CCNAME": str(scratch / "tickets"),
            "PATH": _path_without_java(scratch / "bin"),
        }
        subprocess.run(["kinit", "-kt", self.keytab("alice"), "alice"], env=_ENVIRONMENT | self.env, check=True)

    def keytab(self, user):
        return self.home / "kerberos" / f"{user}.keytab"

    def failover(self):
        """Crashes the active manager, and returns when the other has taken over."""
        _cluster("failover", self.home)


def _path_without_java(links):
    links.mkdir()
    for directory in map(Path, _ENVIRONMENT["PATH"].split(":")):
        for program in directory.iterdir() if (directory / "java").exists() else ():
            if program.name != "java" and not (links / program.name).is_symlink():
                (links / program.name).symlink_to(program)
    return ":".join(str(links) if Path(each, "java").exists() else each for each in _ENVIRONMENT["PATH"].split(":"))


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


if __name__ == "__main__":
    print(_cluster("up", Path(sys.argv[1]).resolve(), *SECURE_OPTIONS), end="")
