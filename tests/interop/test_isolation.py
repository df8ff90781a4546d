"""Spark and MapReduce on a rack with HDFS, under each way of keeping users apart."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.interop import hadoop
from tests.interop.frameworks import has_the_counts, job_jar, nodes_used, private_network, write_words
from tests.interop.reference.daemons import classpath
from tests.interop.test_hdfs import SHELL, hdfs_settings
from tests.node.separated import separated

LONG = pytest.mark.long


@pytest.fixture(scope="module")
def jars():
    """Hadoop's, where every account can read them."""
    with tempfile.TemporaryDirectory(prefix="mohair-jars-", dir="/tmp") as directory:
        shutil.copytree(classpath().removesuffix("/*"), directory, dirs_exist_ok=True)
        os.chmod(directory, 0o755)
        yield directory


@contextlib.contextmanager
def private_hdfs(home):
    """Yields the settings of an HDFS, in a network of the test's own."""
    classpath()  # Fetched while there is a network.
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(private_network())
        except OSError:
            pytest.skip("needs root and iproute2, for a network namespace")
        stack.enter_context(hadoop.real_hadoop(home, "--hdfs", "--nodes=0", "--set=dfs.permissions.enabled=false"))
        yield hdfs_settings(home / "conf")


@pytest.fixture(scope="module")
def hdfs(jars, tmp_path_factory):
    with private_hdfs(tmp_path_factory.mktemp("hadoop")) as settings:
        yield settings


@pytest.mark.parametrize(
    "way",
    [
        pytest.param("sandbox", marks=LONG),
        pytest.param("root's sandbox", marks=LONG),
        pytest.param("accounts", marks=LONG),
    ],
)
def test_mapreduce_and_spark_run_confined(hdfs, jars, probes, tmp_path, way):
    write_words(tmp_path / "in")
    job_jar(tmp_path / "job.jar", probes, "WordCount")
    settings = hdfs | {"yarn.application.classpath": f"$HADOOP_CONF_DIR,{jars}/*"}
    with separated(way, tmp_path, settings, {"mohair.node.read-only-dirs": jars}, nodes=2) as rack:
        ann, top = rack.ann.mohair, f"/{tmp_path.name}"
        env = ann.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
        env |= {"HADOOP_CLASSPATH": f"{rack.conf}:{jars}/*", "HADOOP_USER_NAME": rack.ann.name}
        for script in (
            f"{SHELL} -put in {top}",
            f'java -cp "job.jar:$HADOOP_CLASSPATH" WordCount {top} {top}-out',
            f"{SHELL} -get {top}-out out",
            f"spark-submit --master yarn --deploy-mode cluster {hadoop.ROOT}/examples/spark_shuffle.py",
        ):
            done = subprocess.run(["bash", "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-5000:]
        assert has_the_counts(tmp_path / "out")
        mapreduce, spark = sorted(app["id"] for app in ann.json("apps"))
        assert "sums: [(0, 166833), (1, 166167), (2, 166500)]" in ann("logs", "-f", spark).stdout
        assert len(nodes_used(ann, mapreduce)) == len(nodes_used(ann, spark)) == 2
        assert {app["user"] for app in ann.json("apps")} == {rack.ann.name}
