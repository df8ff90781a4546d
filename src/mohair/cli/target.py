"""Which cluster a command talks to, and starting the local one if that is meant."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mohair.cli.terminal import note
from mohair.cluster import control
from mohair.cluster.home import Home, Recipe
from mohair.config import discovery

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

T = TypeVar("T")


@contextmanager
def local_cluster(home: Home) -> Iterator[None]:
    with control.using(home) as (running, started):
        if started:
            own = " with the settings of the last `mohair up`" * (running.recipe != Recipe())
            note(f"started the local cluster at {running.address}{own}; it leaves once it has been idle for a while")
            for warning in running.warnings:
                note(f"warning: {warning}")
        yield


@contextmanager
def target(conf: Path | None) -> Iterator[tuple[Path, bool]]:
    """The directory of the cluster's client files, and whether it is a local cluster."""
    home = Home(discovery.default_home())
    named = discovery.named_directory(conf)
    if named and named != home.conf:
        endpoints = discovery.read_endpoints(named)
        if endpoints.home:
            home = Home(endpoints.home)
        elif not (running := home.running()) or running.address != str(endpoints.client).replace(
            "localhost", discovery.LOOPBACK
        ):
            yield named, False
            return
    with local_cluster(home):
        yield home.conf, True


def with_client(conf: Path | None, work: "Callable[[AsyncClusterClient], Awaitable[T]]") -> T:
    with target(conf) as (directory, _):
        import asyncio

        from mohair.client.cluster import AsyncClusterClient

        async def connected(cluster: AsyncClusterClient) -> T:
            async with cluster:
                return await work(cluster)

        return asyncio.run(connected(AsyncClusterClient(directory)))
