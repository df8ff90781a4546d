"""Launches masters, just as a master starts a worker."""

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

_CHECK_EVERY_S = 0.25


async def launch(effect: LaunchMaster, signer: Signer, valid_ms: int, is_wanted: Callable[[], bool]) -> None:
    """Start a master's container with its tokens. A node that does not answer is tried while the launch `is_wanted`."""
    container, attempt = effect.container, effect.container.id.attempt
    token = signer.container_token(container, effect.user, now_ms(), valid_ms, for_master=True)
    # With privacy where the node offers it, since the launch holds the master's tokens.
    node_tokens = NodeTokens((Protection.PRIVACY, Protection.INTEGRITY, Protection.AUTHENTICATION), b"")
    node_tokens[container.node] = signer.node_token(attempt, container.node, effect.user)
    held = credentials.load(effect.launch.tokens)
    # A submitter that is itself a master passes its own token on, and Java would pick that one.
    kept = {alias: each for alias, each in held.tokens.items() if each.kind != MASTER_TOKEN}
    tokens = credentials.dump(replace(held, tokens=kept | {"": signer.master_token(attempt)}))
    async with AsyncNodeClient(node_tokens, leave_running=True) as node:
        watching = asyncio.create_task(_close_unless(is_wanted, node))
        try:
            await node.start(replace(container, token=token), replace(effect.launch, tokens=tokens), timeout=math.inf)
        finally:
            watching.cancel()


async def _close_unless(is_wanted: Callable[[], bool], node: AsyncNodeClient) -> None:
    """Close the client once the launch is unwanted, which makes it stop trying."""
    while True:
        await asyncio.sleep(_CHECK_EVERY_S)
        if not is_wanted():
            await node.close()
