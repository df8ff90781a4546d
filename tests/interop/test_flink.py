"""Unmodified Flink on two nodes, by the manual's recipes."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.interop.frameworks import cluster_config, job_jar, nodes_used, up
from tests.interop.hadoop import JAVA_SOURCES
from tests.interop.reference.daemons import CACHE

pytestmark = pytest.mark.long

VERSION = "2.3.0"
COUNTS = [f"({remainder},250)" for remainder in range(4)]
SESSION = """
$FLINK_HOME/bin/yarn-session.sh --detached
id=$(mohair apps --json | grep -o 'application_[0-9_]*' | head -1)
for job in 1 2; do $FLINK_HOME/bin/flink run -t yarn-session -Dyarn.application.id=$id -p 2 $JAR; done
echo stop | $FLINK_HOME/bin/yarn-session.sh -id $id
"""


@pytest.fixture(scope="module")
def flink(tmp_path_factory):
    """Variables for a recipe. Maven does not have Flink's distribution, and its Python packages do."""
    if not (packages := CACHE / f"flink-{VERSION}").exists():
        pip = ["uv", "pip", "install", "--python", sys.executable] if shutil.which("uv") else ["pip", "install"]
        wanted = [f"{name}=={VERSION}" for name in ("apache-flink", "apache-flink-libraries")]
        subprocess.run([*pip, "--no-deps", "--target", partial := f"{packages}.partial", *wanted], check=True)
        shutil.move(partial, packages)
    home, scratch = packages / "pyflink", tmp_path_factory.mktemp("flink")
    source = JAVA_SOURCES / "flink" / "FlinkCount.java"
    subprocess.run(["javac", "-proc:none", "-cp", f"{home}/lib/*", "-d", scratch, source], check=True)
    return {
        "FLINK_HOME": home,
        "JAR": job_jar(scratch / "job.jar", scratch, "FlinkCount"),
        "FLINK_LOG_DIR": scratch,
        "JAVA_TOOL_OPTIONS": f"-Duser.home={scratch} -Djava.io.tmpdir={scratch}",  # Where it stages files.
    }


@pytest.mark.parametrize(
    ("script", "jobs"),
    [("$FLINK_HOME/bin/flink run -t yarn-application -p 2 $JAR", 1), (SESSION, 2)],
    ids=["application", "session"],
)
def test_a_count(flink, isolated, script, jobs):
    up(isolated, node_mib=4096)
    cluster_config(isolated, script, **flink)
    (app,) = isolated.json("apps")
    logs = isolated("logs", "-f", app["id"])  # `flink run` may return before the job has ended.
    assert sorted(re.findall(r"^(?:\d> )?(\(\d,\d+\))$", logs.stdout + logs.stderr, re.MULTILINE)) == sorted(
        COUNTS * jobs
    )
    assert isolated.json("status", app["id"])["final_status"] == "SUCCEEDED"
    assert len(nodes_used(isolated, app["id"])) == 2
