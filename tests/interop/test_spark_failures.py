"""Unmodified PySpark on two nodes, while its executors and its master are killed."""

import pytest

from tests.interop.frameworks import cluster_config, nodes_used, up

pytestmark = pytest.mark.long

SUMS = "sums: [(0, 166833), (1, 166167), (2, 166500)]"
SUBMIT = """spark-submit --master yarn --deploy-mode cluster --num-executors 2 \
  --conf spark.yarn.stagingDir=file://$PWD --conf "spark.yarn.jars=local:$JARS/*" job.py $PWD/killed"""

# The victim is the JVM above whichever Python first comes by. An executor takes its shuffle files with it.
JOB = """
import os, sys
from operator import add
import psutil
from pyspark import SparkContext

def kill_once(value, mark=sys.argv[1]):
    try:
        with open(mark, "x") as file:
            file.write(os.environ["CONTAINER_ID"])
    except FileExistsError:
        return value
    next(each for each in psutil.Process().parents() if each.name() == "java").kill()
    os._exit(1)

with SparkContext() as spark:
    sums = spark.parallelize(range(1000), 4).map(lambda n: (n % 3, n)).reduceByKey(add)
    sums.count()
    print("sums:", sorted({ending}))
"""


@pytest.mark.parametrize(
    ("ending", "attempts"),
    [("sums.map(kill_once).collect()", 1), ("kill_once(sums).collect()", 2)],
    ids=["executor", "master"],
)
def test_a_job_outlives_the_killing_of_its(isolated, tmp_path, ending, attempts):
    pyspark = pytest.importorskip("pyspark")
    (tmp_path / "job.py").write_text(JOB.format(ending=ending))
    up(isolated)
    cluster_config(isolated, f"export PYSPARK_PYTHON=$(which python)\n{SUBMIT}", JARS=f"{pyspark.__path__[0]}/jars")
    (app,) = isolated.json("apps")
    assert SUMS in isolated("logs", "-f", app["id"]).stdout
    status = isolated.json("status", app["id"])
    assert (status["final_status"], len(status["attempts"])) == ("SUCCEEDED", attempts)
    exits = {container["id"]: container["exit_status"] for container in status["containers"]}
    assert exits[(tmp_path / "killed").read_text()] == 137
    assert len(nodes_used(isolated, app["id"])) == 2
