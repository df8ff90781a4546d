"""A container's log files, on this machine's disk or on a node in another process."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Protocol

from mohair.logs.files import LogFile, LogFiles
from mohair.logs.own_disk import OwnDisk
from mohair.model.ids import ContainerId, NodeId
from mohair.model.text import visible
from mohair.net.tasks import read_ahead
from mohair.wire import calls, pb
from mohair.wire.calls import Call, Request, Response
from mohair.wire.convert import basics

_PIECE_BYTES = calls.LOG_READ_BYTES
_PIECES_AHEAD = 3


class NodeCaller(Protocol):
    """A means to call the node that has some logs."""

    async def call(self, node: NodeId, call: Call[Request, Response], request: Request, /) -> Response: ...


@dataclass
class ContainerLogs(ABC):
    """One container's log files, as the web pages and REST routes read them."""

    container: ContainerId
    node: NodeId
    running: bool

    async def files(self) -> dict[str, LogFile]:
        """The files, by the names that are shown. A request only picks one of these, so it never names a path."""
        found = sorted(await self._list(), key=lambda file: file.name)
        return {" ".join(visible(file.name).splitlines()): file for file in found}

    async def pieces(self, file: LogFile, start: int, end: int) -> AsyncIterator[bytes]:
        """Read a range of a file, a piece at a time. The next few are on their way meanwhile."""
        reads = (self.read(file.name, at, min(end - at, _PIECE_BYTES)) for at in range(start, end, _PIECE_BYTES))
        async with aclosing(read_ahead(reads, _PIECES_AHEAD)) as pieces:
            async for data in pieces:
                if data:
                    yield data
                if len(data) < _PIECE_BYTES:  # It may have been truncated or removed meanwhile.
                    return

    @abstractmethod
    async def _list(self) -> list[LogFile]: ...

    @abstractmethod
    async def read(self, name: str, offset: int, length: int) -> bytes:
        """Read up to `LOG_READ_BYTES` of a file, by its own name. There are fewer at its end, or if it has gone."""


@dataclass
class LocalLogs(ContainerLogs):
    """Logs on this machine's disk."""

    disk: LogFiles

    async def _list(self) -> list[LogFile]:
        return list((await asyncio.to_thread(self.disk.files, self.container)).values())

    async def read(self, name: str, offset: int, length: int) -> bytes:
        return await asyncio.to_thread(self.disk.read_file, self.container, name, offset, length)


@dataclass
class RemoteLogs(ContainerLogs):
    """Logs that a node in another process serves over RPC."""

    nodes: NodeCaller
    disk: OwnDisk | None = None

    async def _list(self) -> list[LogFile]:
        files = (await self._ask(pb.LogFilesRequest())).files
        return [LogFile(os.fsdecode(file.name), file.size_bytes, file.modified_ms) for file in files]

    async def read(self, name: str, offset: int, length: int) -> bytes:
        async def by_node() -> bytes:
            return (await self._ask(pb.LogFilesRequest(file=os.fsencode(name), offset=offset, length=length))).data

        if not self.disk:
            return await by_node()
        return await self.disk.read(
            lambda files: files.read_file(self.container, name, offset, length), by_node, lambda got: len(got) == length
        )

    async def _ask(self, request: pb.LogFilesRequest) -> pb.LogFilesResponse:
        request.container.CopyFrom(basics.container_id(self.container))
        return await self.nodes.call(self.node, calls.LOG_FILES, request)
