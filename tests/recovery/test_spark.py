"""Unmodified Spark, while the manager and the agent under it are killed."""

import os
import signal
import subprocess
import sys

import pytest

from mohair.store.state_dir import StateDir
from tests.recovery.rack import Rack, loopback_addresses
from tests.recovery.test_crashes import crash
from tests.support import until

pytestmark = pytest.mark.long

# After the gate it asks for one more executor, which only a master that has found the new manager can get.
JOB = """
import os, sys, time
from pyspark import SparkContext

def wait(number, gate=sys.argv[1]):
    open(gate + ".reached", "w").close()
    while not os.path.exists(gate):
        time.sleep(0.1)
    return number

with SparkContext() as spark:
    assert spark.parallelize(range(10), 1).map(wait).sum() == 45
    spark._jsc.sc().requestExecutors(2)  # It counts from none.
    while spark._jsc.sc().getExecutorMemoryStatus().size() < 3:
        time.sleep(0.1)
"""


def run_spark(mohair, directory, env, disturb):
    home = pytest.importorskip("pyspark").__path__[0]
    (directory / "job.py").write_text(JOB)
    settings = {"yarn.stagingDir": directory.as_uri(), "yarn.jars": f"local:{home}/jars/*", "ui.enabled": "false"}
    options = [word for key, value in settings.items() for word in ("--conf", f"spark.{key}={value}")]
    command = [f"{home}/bin/spark-submit", "--master=yarn", "--deploy-mode=cluster", "--num-executors=1", *options]
    env = os.environ | {"SPARK_HOME": home, "PYSPARK_PYTHON": sys.executable} | env
    with subprocess.Popen([*command, "job.py", directory / "gate"], cwd=directory, env=env) as submitter:
        try:
            until(lambda: (directory / "gate.reached").exists() or submitter.poll() is not None, 300)
            disturb()
            (directory / "gate").touch()
            assert submitter.wait(200) == 0
        finally:
            submitter.kill()
    (app,) = mohair.json("apps")
    assert (app["final_status"], len(mohair.json("status", app["id"])["attempts"])) == ("SUCCEEDED", 1)


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")


def test_spark_carries_on_when_a_local_cluster_is_killed(own_mohair, tmp_path):
    home = StateDir(tmp_path / "home")
    own_mohair("up", "--detach")

    def restart():
        crash(home)
        own_mohair("up", "--detach")

    run_spark(own_mohair, tmp_path, {"HADOOP_CONF_DIR": str(home.conf)}, restart)


def test_spark_fails_over_by_hadoops_own_settings(place, tmp_path):
    *hosts, node = loopback_addresses(3)
    with Rack(tmp_path, hosts, [node], place) as rack:
        rack.mohair("token", "issue", "root", "--out", "token")

        def fail_over():
            rack.active().stop(signal.SIGKILL)
            rack.nodes[0].stop(signal.SIGKILL)
            rack.nodes[0].start()

        env = {"HADOOP_CONF_DIR": str(rack.conf), "HADOOP_TOKEN_FILE_LOCATION": str(tmp_path / "token")}
        run_spark(rack.mohair, tmp_path, env, fail_over)
