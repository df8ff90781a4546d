"""The follower beside a manager that has just taken over."""

import asyncio
from types import SimpleNamespace

import pytest

from mohair.client import ContainerId, ContainerNotFoundError, LogChunk, NodeId, UnreachableError
from mohair.jobs import output

CONTAINER, NODE = ContainerId.parse("container_1_0001_01_000001"), NodeId("node", 1)


class NewManager:
    """As cluster and as log reader. It knows no container, and fails so many reads before the node is back."""

    def __init__(self, error, failures, awaited):
        self.error, self.failures, self.awaited = error, failures, awaited

    async def is_mohair(self):
        return True

    async def nodes(self, states):
        return [SimpleNamespace(id=NODE)] * self.awaited

    async def containers(self, attempt):
        return []

    async def read(self, container, node, wait=0):
        self.failures -= 1
        if self.failures >= 0:
            raise self.error("not yet")
        return [LogChunk(container, "stdout", 0, b"all of it")], True

    def forget(self, container):
        pass


@pytest.mark.parametrize("error", [UnreachableError, ContainerNotFoundError])
@pytest.mark.parametrize("awaited", [True, False])
def test_output_is_waited_for_only_while_its_node_is(monkeypatch, error, awaited):
    monkeypatch.setattr(output, "LogReader", lambda cluster: cluster)
    monkeypatch.setattr(output, "_QUIET_S", 0)
    written, notes = [], []

    async def write(stream, data):
        written.append(data)

    async def follow():
        follower = output.Follower(NewManager(error, 5, awaited), write, notes.append, whole_lines=False)
        follower.follow(CONTAINER, NODE)
        await follower.drain()

    asyncio.run(follow())
    assert written == [b"all of it"] * awaited
    assert any("cut short" in note for note in notes) is not awaited
