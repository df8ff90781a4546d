"""Hadoop's DistributedShell, unmodified, with opportunistic containers that it promotes."""

import contextlib
import json
import subprocess
from urllib.request import urlopen

import pytest

from mohair.client import ClusterClient, ExecutionType, Resource
from tests.interop.suites import Suites
from tests.support import SMALL_NODE, Master, until

CLIENT = "org.apache.hadoop.yarn.applications.distributedshell.Client"
QUICK = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@pytest.fixture(scope="module")
def jars(tmp_path_factory):
    every = Suites(tmp_path_factory.mktemp("suites")).jars
    return [jar for jar in every if not jar.name.endswith(("-sources.jar", "-tests.jar"))]


def types_on(node):
    with urlopen(f"http://{node.http_address}/ws/v1/node/containers") as reply:
        return [each["executionType"] for each in json.load(reply)["containers"]["container"]]


@pytest.mark.interop
def test_its_containers_are_granted_on_a_full_node_and_promoted_when_it_has_room(jars, own_mohair, tmp_path):
    (tmp_path / "lib").mkdir()
    for jar in jars:
        (tmp_path / "lib" / jar.name).symlink_to(jar)
    conf = tmp_path / "home" / "conf"
    settings = SMALL_NODE | {
        "yarn.application.classpath": f"{conf},{tmp_path}/lib/*",
        "yarn.resourcemanager.opportunistic-container-allocation.enabled": "true",
    }
    own_mohair("up", "--detach", *(f"--set={key}={value}" for key, value in settings.items()))
    (tmp_path / "work.sh").write_text(
        f"touch {tmp_path}/$CONTAINER_ID.ran; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    )
    options = {
        "jar": next(jar for jar in jars if "distributedshell" in jar.name),
        "master_memory": 512,
        "container_memory": 128,
        "num_containers": 2,
        "container_type": "OPPORTUNISTIC",
        "shell_command": f"sh {tmp_path}/work.sh",
    }
    command = ["java", *QUICK.split(), f"-Duser.home={tmp_path}", "-cp", f"{conf}:{tmp_path}/lib/*", CLIENT]
    command += ["-promote_opportunistic_after_start", *(word for k, v in options.items() for word in (f"-{k}", str(v)))]

    with ClusterClient(conf) as cluster, contextlib.closing(Master(cluster)) as holder:
        held = holder.obtain(Resource(8192 - 512, 1))  # All but its master's room.
        with subprocess.Popen(command, cwd=tmp_path, env=own_mohair.env) as shell:

            def workers_types():
                assert shell.poll() is None
                attempts = [app.attempt for app in cluster.applications(name="DistributedShell") if app.attempt]
                return [each.execution_type for attempt in attempts for each in cluster.containers(attempt)[1:]]

            try:
                until(lambda: workers_types() == [ExecutionType.OPPORTUNISTIC] * 2, timeout=300)
                (app,) = cluster.applications(name="DistributedShell")
                until(lambda: "Waiting for a container to be promoted" in cluster.why(app.id))
                holder.manager.release(held.id)
                holder.manager.allocate()
                until(lambda: workers_types() == [ExecutionType.GUARANTEED] * 2)
                until(lambda: types_on(cluster.nodes()[0]) == [ExecutionType.GUARANTEED] * 3)
                (tmp_path / "go").touch()
                assert shell.wait(300) == 0
            finally:
                shell.kill()
        assert cluster.application(app.id).final_status == "SUCCEEDED"
    assert len(list(tmp_path.glob("*.ran"))) == 2
