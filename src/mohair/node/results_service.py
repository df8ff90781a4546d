"""Jobs' results over RPC, under the rules that containers' logs have."""

import asyncio
import logging
import time
from collections.abc import Generator
from typing import TypeVar

from mohair.model.errors import AccessDeniedError, FileSystemError, YarnError
from mohair.model.ids import ApplicationId
from mohair.model.job_reports import Empty
from mohair.model.results import DeleteResults, ListResults, ReadResults, ResultsRequest
from mohair.net.backoff import backoff
from mohair.net.server import Caller, RpcServer
from mohair.net.tasks import Background
from mohair.node.results import ResultsArea
from mohair.wire import calls, job_calls, pb, tokens
from mohair.wire.convert import basics

Request = TypeVar("Request", bound=ResultsRequest)

_MAX_STREAMS = 128  # Each holds two pieces, and some descriptors.
_STREAM_IDLE_S = 300.0
_FIRST_PRUNE_S = 2.0
_PRUNE_INTERVAL_S = 600.0

log = logging.getLogger(__name__)


class _Stream:
    """A tar that is being read. The next piece is made while the last is on its way."""

    def __init__(self, pieces: Generator[bytes, None, None]) -> None:
        self.used_s = time.monotonic()
        self._pieces = pieces
        self._number = -1
        self._latest = self._next = self._make_piece()

    async def read(self, number: int) -> bytes:
        self.used_s = time.monotonic()
        if number == self._number + 1:
            self._number, self._latest = number, self._next
        elif number != self._number:
            raise YarnError(f"piece {number} of these results was asked for after piece {self._number}")
        piece = await asyncio.shield(latest := self._latest)
        if isinstance(piece, OSError):
            raise FileSystemError(f"the node cannot read these results: {piece}")
        if piece and self._next is latest:
            self._next = self._make_piece()
        return piece

    async def close(self) -> None:
        await asyncio.wait([self._next])
        await asyncio.to_thread(self._pieces.close)

    def _make_piece(self) -> asyncio.Future[bytes | OSError]:
        def make() -> bytes | OSError:
            try:
                return next(self._pieces, b"")
            except OSError as error:
                return error

        return asyncio.get_running_loop().run_in_executor(None, make)


class ResultsService:
    """Serves a results area on the port of each node that shares it."""

    def __init__(self, area: ResultsArea) -> None:
        self._area = area
        self._streams: dict[tuple[ApplicationId, str], _Stream] = {}
        self._closing = Background()

    def route(self, server: RpcServer) -> None:
        server.route(calls.LIST_RESULTS, self._list)
        server.route(calls.READ_RESULTS, self._read)
        server.route(calls.DELETE_RESULTS, self._delete)

    async def prune(self) -> None:
        """Remove expired results, and streams that their readers have left, at intervals for ever."""
        await asyncio.sleep(_FIRST_PRUNE_S)
        while True:
            self._drop_streams(_STREAM_IDLE_S)
            try:
                await asyncio.to_thread(self._area.prune)
            except Exception:
                log.exception("cannot prune jobs' results, and will try again")
            await asyncio.sleep(_PRUNE_INTERVAL_S)

    async def close(self) -> None:
        self._drop_streams(0)
        await self._closing.drain()

    async def _list(self, message: pb.JobMessage, caller: Caller) -> pb.JobMessage:
        application, request = await self._allowed(message, ListResults, caller)
        deadline = time.monotonic() + min(request.wait_ms / 1000, calls.MAX_WAIT_S)
        for pause_s in backoff(0.002, 0.1):
            if not self._area.is_running(application) or time.monotonic() >= deadline or caller.hung_up.done():
                break
            await asyncio.sleep(pause_s)
        try:
            return job_calls.message(await asyncio.to_thread(self._area.summarize, application))
        except OSError as error:
            raise FileSystemError(f"the node cannot read these results: {error}") from None

    async def _read(self, message: pb.JobMessage, caller: Caller) -> pb.JobMessage:
        application, request = await self._allowed(message, ReadResults, caller)
        key = application, request.stream
        if key not in self._streams:
            if request.number:
                raise YarnError("the node has restarted, or gave up waiting, while these results were being read")
            if len(self._streams) >= _MAX_STREAMS:
                self._drop(min(self._streams, key=lambda each: self._streams[each].used_s))
            self._streams[key] = _Stream(self._area.pieces(application, request))
        if not (piece := await self._streams[key].read(request.number)):
            self._drop(key)
        return pb.JobMessage(body=piece)

    async def _delete(self, message: pb.JobMessage, caller: Caller) -> pb.JobMessage:
        if caller.token_identifier is not None:
            raise AccessDeniedError("Results are deleted through the manager, and not with a node token")
        application, request = await self._allowed(message, DeleteResults, caller)
        await asyncio.to_thread(self._area.delete, application, request.containers)
        return job_calls.message(Empty())

    async def _allowed(
        self, message: pb.JobMessage, kind: type[Request], caller: Caller
    ) -> tuple[ApplicationId, Request]:
        """Read a request, unless the caller's node token is another application's, or its `owner` is not the job's.

        A caller with no token has already met the port's rule: on a secured cluster, it has the secret.
        """
        application, request = basics.read_application_id(message.application), job_calls.read_body(message.body, kind)
        identifier = caller.token_identifier
        if identifier is not None and tokens.attempt_of(identifier).application != application:
            raise AccessDeniedError(f"This node token is not of {application}")
        if request.owner is not None:
            await asyncio.to_thread(self._area.require_owner, application, request.owner)
        return application, request

    def _drop_streams(self, idle_s: float) -> None:
        for key in [key for key, stream in self._streams.items() if time.monotonic() - stream.used_s >= idle_s]:
            self._drop(key)

    def _drop(self, key: tuple[ApplicationId, str]) -> None:
        if stream := self._streams.pop(key, None):
            self._closing.start(stream.close())
