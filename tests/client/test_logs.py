import sys

import pytest
from msgspec.structs import replace

from mohair.client import AsyncClusterClient, ContainerId, Launch, NodeState
from mohair.logs.files import LogFiles
from mohair.model.settings import RetentionSettings
from tests.client.aids import TO_THE_LOG, output
from tests.log_files import make_log_directory
from tests.support import until


def test_logs_during_and_after_a_run(master):
    cluster, application = master.cluster, master.application
    for word in ("one", "two"):
        master.run(TO_THE_LOG + f"echo {word}")
    master.nodes.start(master.obtain(), Launch(TO_THE_LOG + "echo three; sleep 300"))
    until(lambda: output(cluster.logs(application)) == b"one\ntwo\nthree\n")
    cluster.kill(application)
    assert output(cluster.logs(application, follow=True)) == b"one\ntwo\nthree\n"


@pytest.mark.parametrize("either_conf", ["mohair"], indirect=True)
@pytest.mark.parametrize("states", [["NEW", "NEW", "RUNNING"], ["DECOMMISSIONING"]])
def test_logs_come_from_a_node_that_is_rejoining_or_draining(master, monkeypatch, states):
    master.run(TO_THE_LOG + "echo kept")
    (node,), coming = master.cluster.nodes(), iter(map(NodeState, states))

    async def nodes(self, wanted):
        return [replace(node, state=state)] if (state := next(coming)) in wanted else []

    monkeypatch.setattr(AsyncClusterClient, "nodes", nodes)
    assert output(master.cluster.logs(master.application)) == b"kept\n"


def test_a_log_directory_deeper_than_pythons_stack_is_measured_and_pruned(tmp_path):
    logs, container = LogFiles(tmp_path), ContainerId.parse("container_1_0001_01_000001")
    make_log_directory(logs, container)
    deepest = logs.directory(container)
    for _ in range(min(sys.getrecursionlimit() + 100, 1500)):
        deepest /= "a"
        deepest.mkdir()
    (deepest / "file").touch()
    before = logs.size_bytes(container)
    (deepest / "file").write_bytes(bytes(1000))
    assert logs.size_bytes(container) == before + 1000
    logs.prune(RetentionSettings(), sys.maxsize, in_use=())
    assert not any(tmp_path.iterdir())
