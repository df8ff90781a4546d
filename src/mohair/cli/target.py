"""Which cluster a command talks to, and starting the local one if that is meant."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mohair.cli.terminal import note
from mohair.cluster import finding

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

T = TypeVar("T")


def target(conf: Path | None) -> AbstractContextManager[tuple[Path, bool]]:
    """The directory of the cluster's client files, and whether it is a local cluster."""
    return finding.found(conf, note)


def with_client(conf: Path | None, work: "Callable[[AsyncClusterClient], Awaitable[T]]") -> T:
    with target(conf) as (directory, _):
        import asyncio
        import logging

        from mohair.client.cluster import AsyncClusterClient

        async def connected(cluster: AsyncClusterClient) -> T:
            async with cluster:
                return await work(cluster)

        logging.basicConfig(format="mohair: %(message)s")  # A client warns while it waits for a manager.
        return asyncio.run(connected(AsyncClusterClient(directory)))
