"""The command `top`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click

from mohair.cli import options, suggestions
from mohair.cli.target import chosen_user, pass_client
from mohair.cli.terminal import print_json, print_text

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient


@click.command()
@click.option("--mine", is_flag=True, help="Only your own jobs.")
@click.option("--user", metavar="USER", help="Only this user's jobs.")
@click.option("--queue", metavar="QUEUE", shell_complete=suggestions.queues, help="Only the jobs in or under it.")
@click.option(
    "--sort",
    type=click.Choice(["memory", "cpu", "gpu"], case_sensitive=False),
    default="memory",
    help="Put first what uses most of this. Default: memory.",
)
@click.option("--interval", "interval_ms", type=options.DURATION, default=2000, help="Between updates. Default: 2s.")
@click.option("--once", is_flag=True, help="Print it all once, as when the output is not a terminal.")
@options.conf
@options.as_json
@pass_client
async def top(
    cluster: AsyncClusterClient,
    mine: bool,
    user: str | None,
    queue: str | None,
    sort: str,
    interval_ms: int,
    once: bool,
    as_json: bool,
) -> None:
    """Watch what nodes, queues and jobs hold and use.

    The keys m, c and g sort by memory, CPU and GPUs, and q quits.

    \b
    Example:  mohair top --mine --sort gpu
    """
    from mohair.cli import top_screen, top_tables

    user = chosen_user(cluster, mine, user)

    async def read() -> top_tables.Snapshot:
        return await top_tables.read(cluster, user, queue, explain=as_json)

    first = await read()
    if as_json:
        print_json(first)
    elif once or not os.isatty(1) or os.environ.get("TERM") == "dumb":
        print_text("\n".join(top_tables.lines(first, sort)))
    else:
        await top_screen.Screen(first, sort).run(read, interval_ms / 1000)
