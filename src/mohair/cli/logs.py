"""`mohair logs`: prints an application's output, as text or as JSON."""

from __future__ import annotations

import codecs
import json
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import closing
from typing import TYPE_CHECKING

import click

from mohair.cli import options
from mohair.cli.target import full_id, job_client, pass_client
from mohair.cli.terminal import escaped, note
from mohair.model.errors import LogsMissingError
from mohair.model.ids import ApplicationId

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient
    from mohair.logs.index import Piece

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


@click.command()
@options.application_id
@click.option("-f", "--follow", is_flag=True, help="Print it as it comes, until the application is over.")
@click.option("--only", metavar="FILE", help="Print only this file, such as stdout, with no headings.")
@click.option("--rank", type=options.between(0, 1 << 31), help="Print only the output of a job's instance.")
@click.option("--role", metavar="ROLE", help="Print only the output of a job's role.")
@click.option("--tail", type=options.between(0, 1 << 31), help="Print only the last N lines so far, of each file.")
@options.conf
@options.as_json
@pass_client
async def logs(
    cluster: AsyncClusterClient,
    application: ApplicationId | int,
    follow: bool,
    only: str | None,
    rank: int | None,
    role: str | None,
    tail: int | None,
    as_json: bool,
) -> None:
    """Print the output of a job's instances, or of an application's containers.

    ID is the whole id, or only its last number.

    \b
    Examples:  mohair logs -f "$(mohair run --detach -- ./train.sh)"
               mohair logs --rank 3 --only stderr 2
               mohair logs -f --tail 20 2
    """
    from mohair.client.cluster import session_of
    from mohair.logs.instances import Selection
    from mohair.logs.selected import selected_output

    app_id = await full_id(cluster, application)
    if rank is not None or role is not None:
        from mohair.jobs.instances import require_instance

        with closing(job_client(cluster, app_id)) as job:
            await require_instance(job, role, rank)
    pieces = selected_output(cluster, session_of(cluster), app_id, Selection(only, role, rank), tail, follow)
    if not await (_print_json(pieces) if as_json else _print_text(pieces, with_headings=not only)) and tail != 0:
        whose = ("" if rank is None else f" of rank {rank}") + ("" if role is None else f" of the role {role}")
        note(f"{app_id} has no {only or 'output'}{whose}: it has not written any yet, or its logs are no longer kept")


async def _print_text(batches: AsyncIterator[list[Piece]], with_headings: bool) -> bool:
    """Print the bytes as they are, and say whether there were any."""
    from mohair.logs.instances import Headings

    headings, any_output = Headings(), False
    async for pieces in batches:
        parts = []
        for piece in pieces:
            if with_headings:
                parts.append(escaped(headings.before(piece)).encode(errors="backslashreplace"))
            parts.append(piece.data)
        await _write(b"".join(parts))
        any_output = True
    return any_output


async def _print_json(batches: AsyncIterator[list[Piece]]) -> bool:
    """Print one JSON array, and say whether it has elements. Each has a line, so that it can be read as it comes."""
    decoders: dict[object, codecs.IncrementalDecoder] = defaultdict(lambda: _Utf8Decoder("replace"))

    def element(piece: Piece) -> str:
        opening, text = "," if decoders else "[", decoders[piece.container, piece.file].decode(piece.data)
        fields = {"container": str(piece.container), "file": piece.file, "offset": piece.offset, "text": text}
        if writer := piece.writer:
            fields |= {"role": writer.role, "rank": writer.rank, "try": writer.tries + 1}
        return f"{opening}{json.dumps(fields)}\n"

    try:
        async for pieces in batches:
            await _write("".join(map(element, pieces)).encode())
    except LogsMissingError:
        click.echo("]" if decoders else "[]")
        raise
    click.echo("]" if decoders else "[]")
    return bool(decoders)


async def _write(data: bytes) -> None:
    """Write on another thread, so that reading goes on, and so that nodes have their replies read during a pager."""
    from mohair.net.threads import in_thread
    from mohair.system.common import write_output

    await in_thread(write_output, 1, data)
