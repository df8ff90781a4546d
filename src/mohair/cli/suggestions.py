"""What Tab offers for an argument. It starts no cluster, and offers nothing if one is slow or refuses."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from mohair.cli.terminal import branches, inert
from mohair.model.errors import MohairError

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

Fetch = Callable[["AsyncClusterClient"], Awaitable[dict[str, str]]]  # Each word, and what it is.
Suggest = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

_PATIENCE_S = 1.5
_MOST = 100
# A shell puts the word on its command line unquoted, and other people chose these names.
_PLAIN_WORD = re.compile(r"\w[\w.:@-]*")


def files(context: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    return [CompletionItem(begun, type="file")]


def _from_the_cluster(fetch: Fetch) -> Suggest:
    def suggest(context: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
        try:
            words = _ask(context.params.get("conf"), fetch)
        except (MohairError, OSError):  # A timeout too.
            return []
        fitting = [word for word in words if word.startswith(begun) and _PLAIN_WORD.fullmatch(word)]
        return [CompletionItem(word, help=" ".join(inert(words[word]).split())) for word in fitting[-_MOST:]]

    return suggest


def _ask(conf: str | None, fetch: Fetch) -> dict[str, str]:
    import asyncio
    import logging

    from mohair.client.cluster import AsyncClusterClient
    from mohair.cluster.finding import locate
    from mohair.cluster.home import Home

    async def ask(cluster: AsyncClusterClient) -> dict[str, str]:
        async with asyncio.timeout(_PATIENCE_S), cluster:
            return await fetch(cluster)

    place = locate(conf)
    if isinstance(place, Home) and not place.running():
        return {}
    logging.disable()  # A warning would land in the middle of the user's line.
    return asyncio.run(ask(AsyncClusterClient(place.conf if isinstance(place, Home) else place)))


@_from_the_cluster
async def applications(cluster: AsyncClusterClient) -> dict[str, str]:
    return {str(each.id): f"{each.state} {each.name}" for each in await cluster.applications()}


@_from_the_cluster
async def queues(cluster: AsyncClusterClient) -> dict[str, str]:
    leaves = [queue for queue, _ in branches(await cluster.queue()) if not queue.children]
    names = [leaf.name for leaf in leaves]
    return {leaf.name if names.count(leaf.name) == 1 else leaf.path: leaf.path for leaf in leaves}


@_from_the_cluster
async def nodes(cluster: AsyncClusterClient) -> dict[str, str]:
    return {node.id.host: node.state for node in await cluster.nodes()}
