"""The manager starts a master just as a master starts a worker."""

import asyncio
import math
from collections.abc import Callable

from msgspec.structs import replace

from mohair.client.node import AsyncNodeClient
from mohair.manager.core.effects import LaunchMaster
from mohair.model.protection import Protection
from mohair.net.pool import NodeTokens
from mohair.system.common import now_ms
from mohair.wire import credentials
from mohair.wire.tokens import MASTER_TOKEN, Signer

_RECONSIDER_S = 0.25


async def launch(order: LaunchMaster, signer: Signer, valid_ms: int, is_worth_it: Callable[[], bool]) -> None:
    container, attempt = order.container, order.container.id.attempt
    token = signer.container_token(container, order.user, now_ms(), valid_ms, for_master=True)
    # With privacy where the node offers it, since the launch holds the master's tokens.
    node_tokens = NodeTokens((Protection.PRIVACY, Protection.INTEGRITY, Protection.AUTHENTICATION), b"")
    node_tokens[container.node] = signer.node_token(attempt, container.node, order.user)
    held = credentials.load(order.launch.tokens)
    # A submitter that is itself a master passes its own token on, and Java would pick that one.
    kept = {alias: each for alias, each in held.tokens.items() if each.kind != MASTER_TOKEN}
    tokens = credentials.dump(replace(held, tokens=kept | {"": signer.master_token(attempt)}))
    async with AsyncNodeClient(node_tokens, leave_running=True) as node:
        watching = asyncio.create_task(_close_unless(is_worth_it, node))
        try:
            await node.start(replace(container, token=token), replace(order.launch, tokens=tokens), timeout=math.inf)
        finally:
            watching.cancel()


async def _close_unless(is_worth_it: Callable[[], bool], node: AsyncNodeClient) -> None:
    """A client that is closed stops trying a node that does not answer."""
    while await asyncio.sleep(_RECONSIDER_S, True):
        if not is_worth_it():
            await node.close()
