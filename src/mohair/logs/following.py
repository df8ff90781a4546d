"""All of an application's output."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing

from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.logs.reader import LogReader
from mohair.model.capabilities import Capability
from mohair.model.errors import LogsMissingError, UnreachableError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import ContainerReport, ContainerState, LogChunk, NodeState
from mohair.model.units import count_of

_FOLLOW_S = 0.1
_REJOIN_S = 10.0


async def application_logs(
    cluster: AsyncClusterClient, application: ApplicationId, follow: bool
) -> AsyncIterator[LogChunk]:
    with closing(LogReader(cluster)) as reader:
        if await session_of(cluster).can(Capability.NODE_LOGS):
            chunks = _on_mohair(cluster, reader, application, follow)
        else:
            from mohair.logs.hadoop.application import HadoopLogs

            chunks = HadoopLogs(cluster, reader, application).chunks(follow)
        async for chunk in chunks:
            yield chunk


async def _on_mohair(
    cluster: AsyncClusterClient, reader: LogReader, application: ApplicationId, follow: bool
) -> AsyncIterator[LogChunk]:
    drained: set[ContainerId] = set()
    missing: dict[ContainerId, str] = {}  # A node that is down may be back before the end.
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _REJOIN_S
    while True:
        # Asked first: if all was over by then, what is read afterwards is whole.
        report, attempts = await cluster.application(application), await cluster.attempts(application)
        over = report.state.ended and all(attempt.state.ended for attempt in attempts)
        listed = await cluster.nodes([NodeState.RUNNING, NodeState.UNHEALTHY, NodeState.DECOMMISSIONING, NodeState.NEW])
        nodes = [node.id for node in listed if node.state is not NodeState.NEW]
        # A manager that has just started knows its nodes as NEW, until they next call.
        coming = {node.id.host for node in listed if node.state is NodeState.NEW and loop.time() < deadline}
        awaiting = False
        for attempt in attempts:
            for container in await cluster.containers(attempt.id):
                if container.id in drained:
                    continue
                ended = container.state is ContainerState.COMPLETE
                read = reader.to_the_end if ended else reader.catch_up
                try:
                    async for chunk in read(container.id, _holder_of_logs(container, nodes)):
                        yield chunk
                except UnreachableError as error:
                    missing[container.id] = str(error)
                    awaiting |= container.node.host in coming
                    continue
                missing.pop(container.id, None)
                if ended:
                    drained.add(container.id)
        if (over or not follow) and not awaiting:
            if missing:
                first = next(iter(missing.values()))
                raise LogsMissingError(f"the logs of {count_of(len(missing), 'container')} cannot be had: {first}")
            return
        await asyncio.sleep(_FOLLOW_S)


def _holder_of_logs(container: ContainerReport, nodes: list[NodeId]) -> NodeId:
    """A host's nodes share their logs, so one that came back on another port still has them."""
    if container.node in nodes:
        return container.node
    for node in nodes:
        if node.host == container.node.host:
            return node
    raise UnreachableError(f"those of {container.id} are on {container.node.host}, where no node is running")
