"""Unmodified PySpark, by the README's recipe."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.interop.hadoop import ROOT

pytestmark = pytest.mark.interop

SUMS = "sums: [(0, 166833), (1, 166167), (2, 166500)]"
RECIPE = 'mohair up --detach; eval "$(mohair env)"; spark-submit --master yarn "$@"'


@pytest.fixture
def spark_submit(own_mohair, tmp_path):
    scripts = Path(sys.executable).parent
    if not (scripts / "spark-submit").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs PySpark: uv run --group interop pytest -m interop"
        )
    env = own_mohair.env | {"PATH": f"{scripts}:{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}

    def submit(*options, job=ROOT / "examples" / "spark_shuffle.py"):
        staging = ("--conf", f"spark.yarn.stagingDir=file://{tmp_path}")
        done = subprocess.run(
            ["bash", "-ec", RECIPE, "-", *staging, *options, job], env=env, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-5000:]
        (app,) = own_mohair.json("apps")
        logs = own_mohair("logs", "-f", app["id"]).stdout
        return done.stdout + logs, own_mohair.json("status", app["id"])

    return submit


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_a_shuffle(spark_submit, mode):
    # In cluster mode its two executors are a gang as well.
    output, status = spark_submit(
        "--deploy-mode", mode, *["--conf=spark.yarn.tags=mohair.gang=2"] * (mode == "cluster")
    )
    assert SUMS in output
    assert (status["final_status"], len(status["containers"])) == ("SUCCEEDED", 3)


@pytest.mark.long
def test_dynamic_allocation_gives_idle_executors_back(spark_submit, tmp_path):
    job = tmp_path / "job.py"
    source = (ROOT / "examples" / "spark_shuffle.py").read_text()
    job.write_text(f"{source}    import time\n    while spark._jsc.sc().getExecutorIds().size(): time.sleep(0.1)\n")
    settings = ("enabled=true", "maxExecutors=2", "executorIdleTimeout=1s", "shuffleTracking.timeout=5s")
    output, status = spark_submit(*(f"--conf=spark.dynamicAllocation.{each}" for each in settings), job=job)
    assert SUMS in output
    assert "Container released by application" in [container["diagnostics"] for container in status["containers"]]
