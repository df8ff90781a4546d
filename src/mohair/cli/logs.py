"""`mohair logs`: prints an application's output, as text or as JSON."""

from __future__ import annotations

import codecs
import json
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mohair.cli import options
from mohair.cli.target import full_id, with_client
from mohair.cli.terminal import inert, note
from mohair.model.errors import LogsMissingError
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.records import LogChunk

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

# What Hadoop's node writes beside a container's own output. The script holds its whole environment.
_LAUNCH_RECORDS = ("directory.info", "launch_container.sh", "prelaunch.out")


class _TextLogs:
    """Renders the bytes as they are, under a heading wherever the source changes, as tail(1) has it."""

    def __init__(self, headings: bool) -> None:
        self._headings = headings
        self._source: tuple[ContainerId, str] | None = None
        self._in_line = False

    def render(self, chunk: LogChunk) -> bytes:
        heading = ""
        if self._headings and self._source != (chunk.container, chunk.file):
            line_end = "\n" if self._in_line else ""
            heading = f"{line_end}==> {chunk.container}/{inert(chunk.file)} <==\n"
        self._source, self._in_line = (chunk.container, chunk.file), not chunk.data.endswith(b"\n")
        return heading.encode(errors="backslashreplace") + chunk.data

    def ending(self) -> bytes:
        return b""


class _JsonLogs:
    """Renders one JSON array, with an element to a line, so that it can also be read as it comes."""

    def __init__(self) -> None:
        self._decoders: defaultdict[tuple[ContainerId, str], codecs.IncrementalDecoder] = defaultdict(
            lambda: codecs.getincrementaldecoder("utf-8")("replace")
        )

    def render(self, chunk: LogChunk) -> bytes:
        opening = "," if self._decoders else "["
        text = self._decoders[chunk.container, chunk.file].decode(chunk.data)
        element = {"container": str(chunk.container), "file": chunk.file, "offset": chunk.offset, "text": text}
        return f"{opening}{json.dumps(element)}\n".encode()

    def ending(self) -> bytes:
        return b"]\n" if self._decoders else b"[]\n"


@click.command()
@options.application_id
@click.option("-f", "--follow", is_flag=True, help="Go on until the application is over.")
@click.option("--only", metavar="FILE", help="Print only this file, such as stdout, with no headings.")
@options.conf
@options.as_json
def logs(application: ApplicationId | int, follow: bool, only: str | None, conf: Path | None, as_json: bool) -> None:
    """Print the output of an application's containers.

    ID is the whole id, or only its last number.

    \b
    Example:  mohair logs -f "$(mohair run --detach -- ./train.sh)"
    """
    renderer = _JsonLogs() if as_json else _TextLogs(headings=not only)

    async def show(cluster: AsyncClusterClient) -> None:
        app_id, any_output = await full_id(cluster, application), False
        async for chunk in cluster.logs(app_id, follow=follow):
            if chunk.file == only or (not only and chunk.file not in _LAUNCH_RECORDS):
                any_output = True
                click.echo(renderer.render(chunk), nl=False)
        if not any_output:
            note(f"{app_id} has no {only or 'output'}: it has not written any yet, or its logs are no longer kept")

    try:
        with_client(conf, show)
    except LogsMissingError:
        click.echo(renderer.ending(), nl=False)
        raise
    click.echo(renderer.ending(), nl=False)
