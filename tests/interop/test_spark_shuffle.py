"""Spark's shuffle service and its GPUs, with Spark's own client and with unmodified PySpark."""

import importlib.util
import os
import re
import secrets
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from tests.interop.frameworks import cluster_config, nodes_used, up
from tests.interop.test_isolation import private_hdfs
from tests.manual.pages import block
from tests.node.separated import separated
from tests.node.spark_client import Executor
from tests.node.test_spark_shuffle import PARTS
from tests.support import until

JOBS = Path(__file__).with_name("spark")
CRYPTO = "spark.network.crypto.enabled=true,spark.network.crypto.saslFallback=false,spark.network.crypto"
LOGINS = [
    "spark.shuffle.useOldFetchProtocol=false",
    "spark.shuffle.useOldFetchProtocol=true",
    "spark.authenticate.enableSaslEncryption=true",
    *(
        f"{CRYPTO}.cipher=AES/{mode}/NoPadding,spark.network.crypto.authEngineVersion={version}"
        for mode in ("CTR", "GCM")
        for version in (1, 2)
    ),
]
# Executors on one machine would otherwise read each other's files, and fetch nothing.
DYNAMIC = (
    "--conf spark.shuffle.readHostLocalDisk=false --conf spark.dynamicAllocation.maxExecutors=2 "
    "--conf spark.dynamicAllocation.executorIdleTimeout=2s --conf spark.dynamicAllocation.shuffleTracking.enabled=false"
)


@pytest.fixture
def jars():
    if not (found := importlib.util.find_spec("pyspark")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PySpark: uv run --group interop pytest")
    return Path(found.origin).with_name("jars")


@pytest.fixture
def hdfs(tmp_path_factory):
    with private_hdfs(tmp_path_factory.mktemp("hadoop")) as settings:
        yield settings


def recipe(marker, jars, staging, job, options=""):
    """The manual's command, for a job of ours, and with no jars to copy."""
    ours = f'--conf "spark.yarn.jars=local:{jars}/*" --conf spark.yarn.stagingDir={staging} {options}'
    return block("frameworks", marker).replace("job.py", f"{ours} {JOBS}/{job}")


def results(said):
    return re.findall(r"^RESULT (.*)", said, re.MULTILINE)


@pytest.mark.interop
def test_sparks_client_makes_every_call_under_every_login(jars, master, tmp_path):
    secret = secrets.token_hex(32)  # As long as Spark's own.
    executor = Executor(master, master.application, tmp_path, secret)
    executor.write(7, PARTS)
    executor.write(9, small := [secrets.token_bytes(size) for size in range(0, 1000, 5)])
    executor.path("rdd_3_4").write_bytes(b"cached")
    executor.path("rdd_9_9999").touch()
    arguments = map(str, (executor.app, executor.port, secret, *executor.directories, *LOGINS))
    command = "java", "-cp", f"{jars}/*", JOBS / "Fetching.java", *arguments
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    sums = ", ".join(str(zlib.adler32(b"".join(parts))) for parts in (small, PARTS[:3], PARTS[1:], [b"cached"]))
    expected = [f"[{sums}, refused, true, NETWORK_ISSUE, refused, {int(not at)}]" for at in range(len(LOGINS))]
    assert results(done.stdout) == expected, done.stderr[-5000:]


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_a_gigabyte_is_fetched_after_its_executors_were_given_back(jars, own_mohair, tmp_path):
    up(own_mohair)
    pid = int((Path(own_mohair.env["MOHAIR_HOME"]) / "cluster.lock").read_text())
    before_mib = peak_mib(pid)
    script = recipe("spark.dynamicAllocation.enabled", jars, tmp_path.as_uri(), f"dynamic.py {10**9}", DYNAMIC)
    assert results(cluster_config(own_mohair, script)) == ["10000 of 10000 intact, 10000 mapped"]
    print(f"the cluster's process peaked at {peak_mib(pid):.0f} MiB, from {before_mib:.0f}")
    assert peak_mib(pid) < before_mib + 50
    (app,) = own_mohair.json("apps")
    ends = [container["diagnostics"] for container in own_mohair.json("status", app["id"])["containers"]]
    assert "Container released by application" in ends


@pytest.mark.long
@pytest.mark.timeout(600)
def test_executors_of_two_nodes_on_one_host_find_each_others_files(jars, own_mohair, tmp_path):
    up(own_mohair, node_mib=3072)  # Each has room for one executor.
    dynamic = "initialExecutors=2", "executorIdleTimeout=2s", "shuffleTracking.enabled=false"
    options = "--executor-memory 1500m " + " ".join(f"--conf spark.dynamicAllocation.{each}" for each in dynamic)
    script = recipe("spark.dynamicAllocation.enabled", jars, tmp_path.as_uri(), f"dynamic.py {10**7}", options)
    assert results(cluster_config(own_mohair, script)) == ["100 of 100 intact, 100 mapped"]
    (app,) = own_mohair.json("apps")
    assert len(nodes_used(own_mohair, app["id"])) == 2


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("way", ["sandbox", "root's sandbox", "accounts"])
def test_a_cluster_with_a_secret_demands_a_login_and_serves_confined_jobs_across_a_restart(jars, hdfs, tmp_path, way):
    with separated(way, tmp_path, hdfs, {"spark.shuffle.service.port": 0}) as rack:  # Only the node knows the port.
        env = rack.ann.mohair.env | {"SPARK_LOCAL_IP": "127.0.0.1", "HADOOP_USER_NAME": rack.ann.name}
        env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

        def submit(options):
            job = f"dynamic.py {10**7} {tmp_path}/idle"
            staging = f"{hdfs['fs.defaultFS']}/staging"
            script = recipe("spark.dynamicAllocation.enabled", jars, staging, job, f"{options} {DYNAMIC}")
            with open(tmp_path / "said", "w") as said:
                return subprocess.Popen(["bash", "-c", script], env=env, stdout=said, stderr=said)

        assert submit("").wait()
        assert "submit with --conf spark.authenticate=true" in (tmp_path / "said").read_text()
        with submit("--conf spark.authenticate=true --conf spark.network.crypto.enabled=true") as job:
            until(lambda: (tmp_path / "idle").exists() or job.poll() is not None, 600)
            rack.nodes[0].stop(signal.SIGKILL)
            rack.nodes[0].start()
            (tmp_path / "idle").unlink(missing_ok=True)
        said = (tmp_path / "said").read_text()
        assert results(said) == ["100 of 100 intact, 100 mapped"], said[-5000:]


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("addresses", ["devices", "ordinals"])
def test_each_executor_finds_only_its_own_gpus(jars, own_mohair, tmp_path, addresses):
    own_mohair("up", "--detach", "--set=yarn.nodemanager.resource-type.yarn.io/gpu=4")
    options = "--num-executors 2 --conf spark.executor.resource.gpu.amount=2 --conf spark.task.resource.gpu.amount=2"
    expected = [("0,1", ["0", "1"]), ("2,3", ["2", "3"])]
    if addresses == "ordinals":
        options += " --conf spark.executorEnv.MOHAIR_GPU_ADDRESSES=ordinals"
        expected = [("0,1", ["0", "1"]), ("2,3", ["0", "1"])]
    said = cluster_config(own_mohair, recipe("MOHAIR_GPU_DISCOVERY", jars, tmp_path.as_uri(), "gpus.py", options))
    assert results(said) == [str(expected)]
