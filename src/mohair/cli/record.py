"""The command `record`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mohair.cli import options
from mohair.cli.target import with_client
from mohair.cli.terminal import escaped, note
from mohair.model.errors import InputError
from mohair.model.units import count_of, format_ms

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient

_LEAST_INTERVAL_MS = 100
_LAST_POLL_S = 10


@click.command()
@click.argument("directory", metavar="DIR", type=options.PATH)
@click.option("--for", "for_ms", type=options.DURATION, help="Stop after this long, such as 24h. Default: at Ctrl-C.")
@click.option("--every", "every_ms", type=options.DURATION, default="1s", help="How often to poll. Default: 1s.")
@click.option("--rate", type=options.between(1, 1000), default=20, help="The most calls in a second. Default: 20.")
@options.conf
def record(directory: Path, for_ms: int | None, every_ms: int, rate: int, conf: Path | None) -> None:
    """Record a cluster's nodes, queues and demand, for `mohair sim`.

    The cluster may be Hadoop or Mohair, and is only read. If DIR is a recording, it is resumed.

    \b
    Example:  mohair record monday --for 24h
              mohair sim monday --queues proposed.xml --out result
    """
    import asyncio
    import signal

    from mohair.net.tasks import first_of
    from mohair.recording.directory import writing
    from mohair.recording.recorder import Recorder
    from mohair.recording.source import Source

    if every_ms < _LEAST_INTERVAL_MS:
        raise InputError(f"--every is {format_ms(every_ms)}, and must be at least {format_ms(_LEAST_INTERVAL_MS)}")

    async def watch(cluster: AsyncClusterClient) -> Recorder:
        recorder = await Recorder.open(Source(cluster, rate), writer, lambda text: note(escaped(text)))
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            loop.add_signal_handler(number, stop.set)
        if for_ms is not None:
            loop.call_later(for_ms / 1000, stop.set)

        async def give_up() -> None:
            await stop.wait()
            await asyncio.sleep(_LAST_POLL_S)

        length = "until Ctrl-C" if for_ms is None else f"for {format_ms(for_ms)}"
        note(f"recording {length}, every {format_ms(every_ms)}, with at most {count_of(rate, 'call')} a second")
        await first_of(recorder.run(every_ms, stop), give_up())
        return recorder

    with writing(directory) as writer:
        recorder = with_client(conf, watch)
    for text in recorder.summary():
        note(escaped(text))
