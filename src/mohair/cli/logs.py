"""`mohair logs`: prints an application's output, as text or as JSON."""

from __future__ import annotations

import codecs
import json
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import click

from mohair.cli import options
from mohair.cli.target import full_id, pass_client
from mohair.cli.terminal import escaped, note
from mohair.model.errors import LogsMissingError
from mohair.model.ids import ApplicationId
from mohair.model.records import LogChunk

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

# What Hadoop's node writes beside a container's own output. The script holds its whole environment.
_LAUNCH_RECORDS = ("directory.info", "launch_container.sh", "prelaunch.out")
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


@click.command()
@options.application_id
@click.option("-f", "--follow", is_flag=True, help="Go on until the application is over.")
@click.option("--only", metavar="FILE", help="Print only this file, such as stdout, with no headings.")
@options.conf
@options.as_json
@pass_client
async def logs(
    cluster: AsyncClusterClient, application: ApplicationId | int, follow: bool, only: str | None, as_json: bool
) -> None:
    """Print the output of an application's containers.

    ID is the whole id, or only its last number.

    \b
    Example:  mohair logs -f "$(mohair run --detach -- ./train.sh)"
    """
    app_id = await full_id(cluster, application)
    chunks = (chunk async for chunk in cluster.logs(app_id, follow=follow) if _is_wanted(chunk.file, only))
    any_output = await (_print_json(chunks) if as_json else _print_text(chunks, headings=not only))
    if not any_output:
        note(f"{app_id} has no {only or 'output'}: it has not written any yet, or its logs are no longer kept")


def _is_wanted(file: str, only: str | None) -> bool:
    return file == only if only else file not in _LAUNCH_RECORDS


async def _print_text(chunks: AsyncIterator[LogChunk], headings: bool) -> bool:
    """Print the bytes as they are, under a heading wherever the source changes, and say whether there were any."""
    source, line_end = None, ""
    async for chunk in chunks:
        heading = ""
        if headings and source != (chunk.container, chunk.file):
            heading = f"{line_end}==> {chunk.container}/{escaped(chunk.file)} <==\n"
        click.echo(heading.encode(errors="backslashreplace") + chunk.data, nl=False)
        source = chunk.container, chunk.file
        line_end = "" if chunk.data.endswith(b"\n") else "\n"
    return source is not None


async def _print_json(chunks: AsyncIterator[LogChunk]) -> bool:
    """Print one JSON array, and say whether it has elements. Each has a line, so that it can be read as it comes."""
    decoders: dict[object, codecs.IncrementalDecoder] = defaultdict(lambda: _Utf8Decoder("replace"))
    try:
        async for chunk in chunks:
            opening = "," if decoders else "["
            text = decoders[chunk.container, chunk.file].decode(chunk.data)
            element = {"container": str(chunk.container), "file": chunk.file, "offset": chunk.offset, "text": text}
            click.echo(opening + json.dumps(element))
    except LogsMissingError:
        click.echo("]" if decoders else "[]")
        raise
    click.echo("]" if decoders else "[]")
    return bool(decoders)
