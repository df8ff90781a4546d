"""Runs JUnit tests, Hadoop's own among them, on our MiniYARNCluster or on the real one. The benchmarks use this too."""

import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.interop.hadoop import JAVA_SOURCES, ROOT
from tests.interop.reference.daemons import fetched

MOHAIR = Path(sys.executable).with_name("mohair")
AMRM_CLIENT = "org.apache.hadoop.yarn.client.api.impl.TestAMRMClient"
DISTRIBUTED_SHELL = "org.apache.hadoop.yarn.applications.distributedshell.TestDSTimelineV10"
# The methods that cannot pass, and why.
UNSUPPORTED = {
    AMRM_CLIENT: {
        "testAMRMClientOnAMRMTokenRollOver": "It signs tokens with the manager's own keys",
        "testGetMatchingFitWithProfiles": "It needs resource profiles",
    },
    DISTRIBUTED_SHELL: {
        "testDistributedShellResourceProfiles": "It needs resource profiles",
        "testDSShellWithCustomLogPropertyFile": "It needs an unset $CLASSPATH not to expand to nothing",
    },
}

_JAVA_OPTIONS = ("--add-opens=java.base/java.lang=ALL-UNNAMED", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


@dataclass(frozen=True)
class Case:
    method: str
    outcome: str  # SUCCESSFUL, FAILED, or ABORTED by one of its own assumptions.
    seconds: float
    why: str


class Suites:
    """Builds what is needed in `directory`, when it is first needed. `class_path` fetches all that is needed."""

    def __init__(self, directory, version="3.5.0"):
        self.directory, self.version = directory, version

    @cached_property
    def jar(self):
        """Ours, built from a copy of java/."""
        project = shutil.copytree(ROOT / "java", self.directory / "java", ignore=shutil.ignore_patterns("target"))
        subprocess.run(["mvn", "-B", "-q", "package"], cwd=project, check=True, stdout=sys.stderr)
        return project / "target" / "mohair-minicluster.jar"

    @cached_property
    def jars(self):
        """Hadoop's, with that of the real class first: its tests expect its queues and its logging."""
        every = sorted(fetched(f"suites-{self.version}", "suites.xml", self.version).glob("*.jar"))
        return sorted(every, key=lambda jar: not jar.name.startswith("hadoop-yarn-server-tests"))

    def class_path(self, test, on_mohair=True):
        """The class path for a test's class, which is compiled unchanged if it is published only as source."""
        jars = [jar for jar in self.jars if not jar.name.endswith("-sources.jar")]
        classes, source = self.directory / "classes" / test, f"{test.replace('.', '/')}.java"
        if not classes.exists():
            classes.mkdir(parents=True)
            for jar in set(self.jars) - set(jars):
                with zipfile.ZipFile(jar) as sources:
                    if source in sources.namelist():
                        sources.extractall(classes)  # With its resources.
            roots = classes, JAVA_SOURCES / "suites"
            wanted = [roots[1] / "RunTests.java", *(root / source for root in roots if (root / source).exists())]
            options = ["-nowarn", "-proc:none", "-d", classes, "-sourcepath", classes, "-cp", ":".join(map(str, jars))]
            subprocess.run(["javac", "-J-XX:TieredStopAtLevel=1", *options, *wanted], check=True)
        return ":".join(map(str, (*([self.jar] if on_mohair else []), classes, *jars)))

    def java(self, test, work, on_mohair=True):
        """The start of a command that has a test on its class path, and keeps its files in `work`."""
        properties = {
            "mohair.command": MOHAIR,
            "test.build.data": work / "target",
            "hadoop.tmp.dir": work / "tmp",
            "hadoop.log.dir": work / "log",
        }
        options = [f"-D{name}={value}" for name, value in properties.items()]
        return ["java", *_JAVA_OPTIONS, *options, "-cp", self.class_path(test, on_mohair)]

    def methods(self, test):
        """The names of a class's test methods that are not disabled, in order."""
        command = [*self.java(test, self.directory), "RunTests", test]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()

    def run(self, test, work, methods=".*", on_mohair=True):
        """The cases of a class whose methods match a pattern. The JVM's output is in `work`/log.txt."""
        (work / "target").mkdir(parents=True, exist_ok=True)
        (work / "src" / "test").mkdir(parents=True)  # Some read their resources as if in Hadoop's checkout.
        (work / "src" / "test" / "resources").symlink_to(self.directory / "classes" / test)
        java_home = Path(shutil.which("java")).resolve().parents[1]
        # Fair would put a user named root in the queue root.
        env = os.environ | {"HADOOP_USER_NAME": "tester", "JAVA_HOME": str(java_home)}
        with open(work / "log.txt", "wb") as log:
            command = [*self.java(test, work, on_mohair), "RunTests", test, methods]
            subprocess.run(command, cwd=work, env=env, stdout=log, stderr=log, check=True)
        rows = (line.split("\t") for line in (work / "results.tsv").read_text().splitlines())
        return [Case(method, outcome, float(seconds), why) for method, outcome, seconds, why in rows]
