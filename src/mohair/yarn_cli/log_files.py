"""Finds an application's log files for `yarn logs`: in the aggregated files, or on the nodes."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from mohair.config import storage
from mohair.logs.files import LogFile
from mohair.logs.hadoop import formats, framing
from mohair.logs.hadoop.aggregated import AggregatedLogs
from mohair.logs.hadoop.node_web import WebNode
from mohair.logs.own_disk import OwnDisk
from mohair.logs.sources import RemoteLogs
from mohair.model.capabilities import Capability
from mohair.model.errors import AuthenticationError, UnsupportedCallError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import ContainerReport, ContainerState
from mohair.net.session import Session
from mohair.net.threads import in_thread
from mohair.storage.base import Entry
from mohair.wire.calls import Call, Request, Response


class Found(NamedTuple):
    """One log file. `text` yields it with Hadoop's lines around it, given `-size`, until the next file is asked for."""

    container: ContainerId
    node: str
    name: str
    size_bytes: int
    modified: str
    kind: str
    text: Callable[[int | None], AsyncIterator[bytes]]


def file_name(node: object) -> str:
    """Return a node's id as it is in the names of files."""
    return str(node).replace(":", "_")


async def in_aggregated(
    logs: AggregatedLogs, application: ApplicationId, location: storage.Location, entry: Entry
) -> AsyncIterator[Found]:
    modified = framing.date(entry.modified_ms, None)

    async def text(file: formats.AggregatedFile, size: int | None) -> AsyncIterator[bytes]:
        yield framing.heading(file.container, entry.name, "AGGREGATED", file.name, modified, file.size_bytes).encode()
        (start, end), at = framing.span(file.size_bytes, size), 0
        async for piece in _in_threads(iter(file.pieces)):
            yield piece[max(start - at, 0) : end - at]
            if (at := at + len(piece)) >= end:
                break
        yield framing.aggregated_ending(file.name).encode()

    files = formats.files(await logs.reader(location), entry.size_bytes, application)
    while file := await in_thread(lambda: next(files, None)):
        yield Found(file.container, entry.name, file.name, file.size_bytes, modified, "AGGREGATED", partial(text, file))


async def on_node(session: Session, container: ContainerReport, has_ended: bool) -> list[Found]:
    """List a container's files on its node. Those of an application that `has_ended` are framed as if aggregated."""
    if await session.can(Capability.NODE_LOGS):
        with suppress(UnsupportedCallError, AuthenticationError):  # The manager is older, or the node is Hadoop's.
            return await _through_manager(session, container, has_ended)
    scheme = storage.web_scheme(session.properties, "yarn")
    node = WebNode(session.web, f"{scheme}://{container.http_address.rpartition('://')[2]}")

    async def text(name: str, size: int | None) -> AsyncIterator[bytes]:
        async for piece in _in_threads(node.framed(container.id, name, size)):
            yield piece
        yield b"\n"

    return [
        Found(container.id, str(container.node), name, size_bytes, modified, "LOCAL", partial(text, name))
        for name, (size_bytes, modified) in (await in_thread(node.files, container.id) or {}).items()
    ]


async def _through_manager(session: Session, container: ContainerReport, has_ended: bool) -> list[Found]:
    is_running = container.state is not ContainerState.COMPLETE
    logs = RemoteLogs(container.id, container.node, is_running, _Relay(session), OwnDisk(session))
    node = file_name(container.node) if has_ended else str(container.node)

    async def text(name: str, file: LogFile, size: int | None) -> AsyncIterator[bytes]:
        modified = framing.date(file.modified_ms)
        yield framing.heading(container.id, node, "LOCAL", name, modified, file.size_bytes).encode()
        async for piece in logs.pieces(file, *framing.span(file.size_bytes, size)):
            yield piece
        live_ending = framing.local_ending(container.id, name, logs.running) + "\n"
        yield (framing.aggregated_ending(name) if has_ended else live_ending).encode()

    return [
        Found(
            container.id,
            node,
            name,
            file.size_bytes,
            framing.date(file.modified_ms),
            "LOCAL",
            partial(text, name, file),
        )
        for name, file in (await logs.files()).items()
    ]


class _Relay(NamedTuple):
    """Calls a node through the manager, which knows where its logs are now, and who may see them."""

    session: Session

    async def call(self, node: NodeId, call: Call[Request, Response], request: Request, /) -> Response:
        return await self.session.manager.call(call, request)


async def _in_threads(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    while piece := await in_thread(lambda: next(pieces, b"")):
        yield piece
