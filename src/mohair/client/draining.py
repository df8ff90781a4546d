"""Drains the nodes of a Mohair cluster, through its manager's admin port."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from mohair.config.discovery import ADMIN_ADDRESS, RPC_PORTS, find_endpoints, manager_addresses
from mohair.model.capabilities import Capability
from mohair.model.errors import UnsupportedCallError
from mohair.model.records import NodeReport, NodeState
from mohair.net.client import Channel
from mohair.net.failover import Failover
from mohair.net.session import Session
from mohair.wire import calls, pb
from mohair.wire.convert import basics, reports
from mohair.wire.errors import printable

_POLL_S = 0.25


async def drain(conf: Path, nodes: Sequence[str], timeout_ms: int | None, reason: str, wait: bool) -> list[NodeReport]:
    """Start to drain nodes, and with `wait`, return only once they are drained.

    A timeout of None is the cluster's default, and one below zero means no timeout.
    """
    request = pb.DrainRequest(nodes=map(printable, nodes), timeout_ms=timeout_ms, reason=printable(reason))
    return await _send(conf, request, wait)


async def undo(conf: Path, nodes: Sequence[str]) -> list[NodeReport]:
    """Put drained or draining nodes back in service."""
    return await _send(conf, pb.DrainRequest(nodes=map(printable, nodes), undo=True), wait=False)


async def _send(conf: Path, request: pb.DrainRequest, wait: bool) -> list[NodeReport]:
    with closing(Session(find_endpoints(conf))) as session, closing(admin_channel(session)) as admin:
        if not await session.can(Capability.DRAINING):
            raise UnsupportedCallError(
                "this cluster is Hadoop's; add the hosts to its exclude file, and run `yarn rmadmin -refreshNodes -g`"
            )
        named = set(map(basics.read_node_id, (await admin.call(calls.DRAIN, request)).nodes))
        while True:
            listed = await session.manager.call(calls.NODES, pb.GetClusterNodesRequestProto())
            nodes = [node for node in map(reports.read_node, listed.nodeReports) if node.id in named]
            if not wait or all(node.state not in (NodeState.NEW, NodeState.DECOMMISSIONING) for node in nodes):
                return nodes
            await asyncio.sleep(_POLL_S)


def admin_channel(session: Session) -> Failover:
    """A channel to the active manager's admin port."""
    addresses = manager_addresses(session.properties, ADMIN_ADDRESS, RPC_PORTS[ADMIN_ADDRESS])
    channels = [Channel(at, calls.ADMIN, session.identity.manager_login(at)) for at in addresses]
    return Failover(channels, "the manager's admin port")
