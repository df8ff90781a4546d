"""What Tab offers for an argument. It starts no cluster, and offers nothing if one is slow or refuses."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from mohair.cli.terminal import branches, escaped
from mohair.model.errors import MohairError
from mohair.model.records import ApplicationState

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

FetchWords = Callable[["AsyncClusterClient"], Awaitable[dict[str, str]]]  # Each word, and what it is.
Suggest = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

_TIMEOUT_S = 1.5
_MAX_SUGGESTIONS = 100
_NEWEST = 1000  # A whole history would not arrive in time.
# A shell puts the word on its command line unquoted, and other people chose these names.
_PLAIN_WORD = re.compile(r"\w[\w.:@-]*")


def command_words(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    """Complete the job's command: with programs where no file here matches, since a shell offers one or the other."""
    if not context.params.get("command") and _PLAIN_WORD.fullmatch(prefix) and not _names_in(".", prefix):
        programs = {name for directory in os.get_exec_path() for name in _names_in(directory, prefix)}
        return [CompletionItem(name) for name in sorted(programs) if _PLAIN_WORD.fullmatch(name)]
    return [CompletionItem(prefix, type="file")]


def _names_in(directory: str, prefix: str) -> list[str]:
    try:
        return [name for name in os.listdir(directory) if name.startswith(prefix)]
    except OSError:
        return []


def _from_the_cluster(fetch: FetchWords) -> Suggest:
    def suggest(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
        try:
            words = _ask(context.params.get("conf"), fetch)
        except (MohairError, OSError):  # A timeout too.
            return []
        typed = set(map(str, context.params.get(parameter.name or "") or ())) if parameter.nargs == -1 else ()
        fitting = [w for w in words if w.startswith(prefix) and w not in typed and _PLAIN_WORD.fullmatch(w)]
        return [
            CompletionItem(word, help=" ".join(escaped(words[word]).split())) for word in fitting[-_MAX_SUGGESTIONS:]
        ]

    return suggest


def _ask(conf: str | None, fetch: FetchWords) -> dict[str, str]:
    import asyncio
    import logging

    from mohair.client.cluster import AsyncClusterClient
    from mohair.local.finding import locate
    from mohair.store.state_dir import StateDir

    async def ask(cluster: AsyncClusterClient) -> dict[str, str]:
        async with asyncio.timeout(_TIMEOUT_S), cluster:
            return await fetch(cluster)

    place = locate(conf)
    if isinstance(place, StateDir) and not place.running():
        return {}
    logging.disable()  # A warning would land in the middle of the user's line.
    return asyncio.run(ask(AsyncClusterClient(place.conf if isinstance(place, StateDir) else place)))


@_from_the_cluster
async def applications(cluster: AsyncClusterClient) -> dict[str, str]:
    newest = await cluster.applications(limit=_NEWEST, explain=False)
    return {str(each.id): f"{each.state} {each.name}" for each in newest}


@_from_the_cluster
async def unfinished(cluster: AsyncClusterClient) -> dict[str, str]:
    states = [state for state in ApplicationState if not state.ended]
    return {str(each.id): each.name for each in await cluster.applications(states, limit=_NEWEST, explain=False)}


@_from_the_cluster
async def queues(cluster: AsyncClusterClient) -> dict[str, str]:
    leaves = [queue for queue, _ in branches(await cluster.queue()) if not queue.children]
    names = Counter(leaf.name for leaf in leaves)
    return {leaf.name if names[leaf.name] == 1 else leaf.path: leaf.path for leaf in leaves}


@_from_the_cluster
async def nodes(cluster: AsyncClusterClient) -> dict[str, str]:
    return {node.id.host: node.state for node in await cluster.nodes()}
