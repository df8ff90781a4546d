"""Finds which of a master's containers did not outlive the Hadoop manager that granted them.

A new manager learns of containers from the nodes. It never hears of one that had not been started, or whose node is
gone, and so never reports its end. Only the nodes can tell.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

from mohair.model.errors import MohairError
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import Container
from mohair.net.pool import ChannelPool, NodeTokens, node_login
from mohair.wire import calls, pb
from mohair.wire.convert import basics, containers

_NODE_CONNECTIONS = 32
_NODE_RETRY_S = 5.0
_NODE_EXPIRY_S = 600.0  # After which Hadoop's manager, too, counts a silent node as lost.


async def find_lost(
    held: Mapping[ContainerId, Container], tokens: NodeTokens, on_lost: Callable[[ContainerId, str], None]
) -> None:
    """Ask the nodes about the `held` containers, which may change meanwhile. `on_lost` is given each, and why."""

    async def ask(node: NodeId, ids: list[ContainerId]) -> None:
        request = pb.GetContainerStatusesRequestProto(container_id=map(basics.container_id, ids))
        for _ in range(round(_NODE_EXPIRY_S / _NODE_RETRY_S)):
            with suppress(MohairError):
                async with pool.channel(node, node_login(tokens, node)) as channel:
                    response = await channel.call(calls.STATUSES, request)
                for failure in response.failed_requests:
                    if "is not handled by this NodeManager" in str(containers.read_failure(failure)):
                        on_lost(
                            basics.read_container_id(failure.container_id), "The manager changed before it started."
                        )
                return
            if not any(container in held for container in ids):
                return
            await asyncio.sleep(_NODE_RETRY_S)
        for container in ids:
            on_lost(container, f"Its node {node} has not answered since the manager changed.")

    by_node: defaultdict[NodeId, list[ContainerId]] = defaultdict(list)
    for each in held.values():
        by_node[each.node].append(each.id)
    with closing(ChannelPool(calls.NODE, _NODE_CONNECTIONS)) as pool:
        await asyncio.gather(*(ask(node, ids) for node, ids in by_node.items()))
