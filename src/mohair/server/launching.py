"""The manager starts a master just as a master starts a worker."""

from collections.abc import Callable

from msgspec.structs import replace

from mohair.client.node import AsyncNodeClient
from mohair.client.pool import NodeTokens
from mohair.client.starting import start_patiently
from mohair.manager.effects import LaunchMaster
from mohair.system.common import now_ms
from mohair.wire import credentials
from mohair.wire.protection import Protection
from mohair.wire.tokens import MASTER_TOKEN, Signer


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
        await start_patiently(node, replace(container, token=token), replace(order.launch, tokens=tokens), is_worth_it)
