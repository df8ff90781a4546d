"""Unmodified PySpark, by the guide's recipe."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.interop.frameworks import cluster_config
from tests.interop.hadoop import ROOT
from tests.manual.pages import block

pytestmark = pytest.mark.interop

SUMS = "sums: [(0, 166833), (1, 166167), (2, 166500)]"
CLUSTER_CONFIG = 'mohair up --detach; eval "$(mohair env)"; spark-submit --master yarn "$@"'


@pytest.fixture(autouse=True)
def scripts():
    scripts = Path(sys.executable).parent
    if not (scripts / "spark-submit").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs PySpark: uv run --group interop pytest -m interop"
        )
    return scripts


@pytest.fixture
def spark_submit(own_mohair, scripts, tmp_path):
    env = own_mohair.env | {"PATH": f"{scripts}:{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}

    def submit(*options, job=ROOT / "examples" / "spark_shuffle.py"):
        staging = ("--conf", f"spark.yarn.stagingDir=file://{tmp_path}")
        done = subprocess.run(
            ["bash", "-ec", CLUSTER_CONFIG, "-", *staging, *options, job],
            env=env,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[-5000:]
        (app,) = own_mohair.json("apps")
        logs = own_mohair("logs", "-f", app["id"]).stdout
        return done.stdout + logs, own_mohair.json("status", app["id"])

    return submit


@pytest.fixture
def in_a_clone(own_mohair, tmp_path):
    """Runs a script beside the examples. Spark stages its jars in the user's home, so that is the test's own."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return lambda script: cluster_config(own_mohair, script, JAVA_TOOL_OPTIONS=f"-Duser.home={tmp_path}")


def test_client_mode_as_the_guide_has_it(in_a_clone):
    said = in_a_clone(block("guide-testing", "examples/spark_shuffle.py"))
    assert SUMS in said
    assert "SUCCEEDED" in said


def test_cluster_mode_as_the_manual_has_it_with_a_gang_of_executors(in_a_clone, own_mohair):
    in_a_clone(block("local-cluster", "spark-submit").replace(" yarn ", " yarn --conf spark.yarn.tags=mohair.gang=2 "))
    (app,) = own_mohair.json("apps")
    assert SUMS in own_mohair("logs", "-f", app["id"]).stdout
    status = own_mohair.json("status", app["id"])
    assert (status["final_status"], len(status["containers"])) == ("SUCCEEDED", 3)


@pytest.mark.long
def test_the_fixture_as_the_guide_has_it(in_a_clone, tmp_path):
    (tmp_path / "job.py").symlink_to(ROOT / "examples" / "spark_shuffle.py")
    (tmp_path / "test_job.py").write_text(block("guide-testing", "def test_my_job"))
    assert SUMS in in_a_clone("pytest -s test_job.py")


@pytest.mark.long
def test_dynamic_allocation_gives_idle_executors_back(spark_submit, tmp_path):
    job = tmp_path / "job.py"
    source = (ROOT / "examples" / "spark_shuffle.py").read_text()
    job.write_text(f"{source}    import time\n    while spark._jsc.sc().getExecutorIds().size(): time.sleep(0.1)\n")
    settings = ("enabled=true", "maxExecutors=2", "executorIdleTimeout=1s", "shuffleTracking.timeout=5s")
    output, status = spark_submit(*(f"--conf=spark.dynamicAllocation.{each}" for each in settings), job=job)
    assert SUMS in output
    assert "Container released by application" in [container["diagnostics"] for container in status["containers"]]
