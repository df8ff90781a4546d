"""How many workers a cluster could hold if every other job left."""

from msgspec.structs import replace

from mohair.client.cluster import AsyncClusterClient
from mohair.dask.options import WORKER
from mohair.jobs.control_protocol import Reply
from mohair.model.ids import ApplicationId
from mohair.model.records import NodeState
from mohair.model.resources import NOTHING, Resource


async def most_workers(
    cluster: AsyncClusterClient, application: ApplicationId, size: Resource, status: Reply
) -> tuple[int, Resource] | None:
    """How many workers fit, with the size of one as the cluster rounds it. None if that cannot be told."""
    report, nodes = await cluster.application(application), await cluster.nodes([NodeState.RUNNING])
    if not nodes or not report.attempt:
        return None
    rooms = {node.id: node.capacity for node in nodes}
    roles = {instance.container: name for name, role in status.roles.items() for instance in role.running}
    master = (await cluster.attempts(application))[-1].master_container
    own = NOTHING
    for container in await cluster.containers(report.attempt):
        if roles.get(container.id) == WORKER:
            size = size.combine(container.size, max)
        elif (container.id in roles or container.id == master) and container.node in rooms:
            rooms[container.node] -= container.size
            own += container.size
    counted = size if status.counts_vcores else replace(size, vcores=0)
    most = sum(_times(counted, room) for room in rooms.values())
    if limit_mib := (await cluster.queue(report.queue)).maximum.memory_mib:
        most = min(most, (limit_mib - own.memory_mib) // size.memory_mib)
    return max(most, 0), size


def _times(size: Resource, room: Resource) -> int:
    pairs = [(size.memory_mib, room.memory_mib), (size.vcores, room.vcores)]
    pairs += [(amount, room.get(name)) for name, amount in size.named]
    return max(min(free // amount for amount, free in pairs if amount), 0)
