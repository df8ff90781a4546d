"""Starting a container on a node whose agent may be restarting."""

import asyncio
from collections.abc import Callable

from mohair.client.node import AsyncNodeClient
from mohair.model.errors import ContainerAlreadyStartedError, StandbyError, UnreachableError
from mohair.model.records import Container
from mohair.model.requests import Launch

AGENT_RESTART_MS = 15_000  # How long a start is worth trying, if the container could go elsewhere.

_RETRY_S = 0.25


async def start_patiently(
    nodes: AsyncNodeClient, container: Container, launch: Launch, is_worth_it: Callable[[], bool]
) -> None:
    """Trying again is safe, since a node starts a container only once. `nodes` must leave containers running."""
    is_repeat = False
    while True:
        try:
            await nodes.start(container, launch)
        except (UnreachableError, StandbyError):
            await asyncio.sleep(_RETRY_S)
            if not is_worth_it():
                raise
            is_repeat = True
            continue
        except ContainerAlreadyStartedError:
            if not is_repeat:
                raise
        return
