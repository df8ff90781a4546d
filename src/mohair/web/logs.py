"""Containers' log files, for the routes and the pages."""

import asyncio
from collections.abc import AsyncIterator

from mohair.model.ids import ContainerId
from mohair.node.logs import LogFile
from mohair.web.site import Site
from mohair.web.text import visible

_PIECE_BYTES = 256 << 10


async def files(site: Site, container: ContainerId) -> dict[str, LogFile]:
    """By the name that is shown. A request only ever picks one of these, so no text of its becomes a path."""
    found = await asyncio.to_thread(site.logs.files, container)
    return {" ".join(visible(name).splitlines()): found[name] for name in sorted(found)}


async def pieces(site: Site, container: ContainerId, file: LogFile, start: int, end: int) -> AsyncIterator[bytes]:
    while start < end:
        length = min(end - start, _PIECE_BYTES)
        if not (data := await asyncio.to_thread(site.logs.read_file, container, file.name, start, length)):
            return  # It has been truncated or removed meanwhile.
        yield data
        start += len(data)
