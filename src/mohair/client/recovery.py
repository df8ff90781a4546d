"""Finds which of a master's containers did not outlive the manager that granted them.

A new manager learns of containers from the nodes. It never hears of one that had not been started, or whose
node is gone, and so never reports its end. Only the nodes can tell.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

from mohair.model.errors import MohairError
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import ContainerState, ContainerStatus, ExitStatus
from mohair.net.pool import ChannelPool, NodeTokens, node_login
from mohair.wire import calls, pb
from mohair.wire.convert import basics, containers

_CONNECTIONS = 32
_RETRY_S = 5.0
_NODE_EXPIRY_S = 600.0  # After which Hadoop's manager, too, counts a silent node as lost.


async def find_lost(
    held: Mapping[ContainerId, NodeId], tokens: NodeTokens, on_lost: Callable[[ContainerStatus], None]
) -> None:
    """Ask the nodes about each held container, and report the lost ones. `held` may shrink meanwhile."""
    by_node: defaultdict[NodeId, list[ContainerId]] = defaultdict(list)
    for container, node in held.items():
        by_node[node].append(container)

    def lose(container: ContainerId, why: str) -> None:
        on_lost(ContainerStatus(container, ContainerState.COMPLETE, ExitStatus.ABORTED, why))

    async def ask(pool: ChannelPool, node: NodeId, ids: list[ContainerId]) -> None:
        request = pb.GetContainerStatusesRequestProto(container_id=map(basics.container_id, ids))
        for _ in range(round(_NODE_EXPIRY_S / _RETRY_S)):
            with suppress(MohairError):
                async with pool.channel(node, node_login(tokens, node)) as channel:
                    response = await channel.call(calls.STATUSES, request)
                for failure in response.failed_requests:
                    if "is not handled by this NodeManager" in str(containers.read_failure(failure)):
                        lose(basics.read_container_id(failure.container_id), "The manager changed before it started.")
                return
            if not any(container in held for container in ids):
                return
            await asyncio.sleep(_RETRY_S)
        for container in ids:
            lose(container, f"Its node {node} has not answered since the manager changed.")

    with closing(ChannelPool(calls.NODE, _CONNECTIONS)) as pool:
        await asyncio.gather(*(ask(pool, node, ids) for node, ids in by_node.items()))
