"""The reader that tests/interop/test_secure_clients.py uses, until it moves to `LogFollower`."""

from collections.abc import AsyncIterator

from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.logs.follower import LogFollower
from mohair.logs.hadoop.reader import PollingLogReader
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import LogChunk


class LogReader(LogFollower):
    def __init__(self, cluster: AsyncClusterClient) -> None:
        super().__init__(cluster, PollingLogReader(cluster, session_of(cluster)))

    async def to_the_end(self, container: ContainerId, node: NodeId) -> AsyncIterator[LogChunk]:
        async for chunks, _ in self.follow(container, node):
            for chunk in chunks:
                yield chunk
