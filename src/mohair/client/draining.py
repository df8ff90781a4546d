"""Draining the nodes of a Mohair cluster, through its port for operators."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from mohair.config.discovery import ADMIN_ADDRESS, USUAL_PORTS, find_endpoints, manager_addresses
from mohair.model.errors import UnsupportedCallError
from mohair.model.records import NodeReport, NodeState
from mohair.net.client import Channel
from mohair.net.failover import Failover
from mohair.net.session import Session
from mohair.wire import calls, errors, pb
from mohair.wire.convert import basics, reports

_POLL_S = 0.25


async def drain(conf: Path, nodes: Sequence[str], timeout_ms: int | None, reason: str, wait: bool) -> list[NodeReport]:
    """A timeout of None is the cluster's own, and one below zero is none."""
    request = pb.DrainRequest(
        nodes=map(errors.printable, nodes), timeout_ms=timeout_ms, reason=errors.printable(reason)
    )
    return await _send(conf, request, wait)


async def undo(conf: Path, nodes: Sequence[str]) -> list[NodeReport]:
    return await _send(conf, pb.DrainRequest(nodes=map(errors.printable, nodes), undo=True), wait=False)


async def _send(conf: Path, request: pb.DrainRequest, wait: bool) -> list[NodeReport]:
    with closing(Session(find_endpoints(conf))) as session, closing(admin_channel(session)) as line:
        try:
            named = set(map(basics.read_node_id, (await line.call(calls.DRAIN, request)).nodes))
        except UnsupportedCallError:
            raise UnsupportedCallError(
                "this cluster is Hadoop's; add the hosts to its exclude file, and run `yarn rmadmin -refreshNodes -g`"
            ) from None
        while True:
            listed = await session.manager.call(calls.NODES, pb.GetClusterNodesRequestProto())
            nodes = [node for node in map(reports.read_node, listed.nodeReports) if node.id in named]
            if not wait or all(node.state not in (NodeState.NEW, NodeState.DECOMMISSIONING) for node in nodes):
                return nodes
            await asyncio.sleep(_POLL_S)


def admin_channel(session: Session) -> Failover:
    addresses = manager_addresses(session.properties, ADMIN_ADDRESS, USUAL_PORTS[ADMIN_ADDRESS])
    channels = [Channel(at, calls.ADMIN, session.identity.manager_login(at)) for at in addresses]
    return Failover(channels, "the manager's port for operators")
