"""The port of Spark's shuffle service. Whatever goes wrong on a connection stays on it.

A connection's requests are answered in order. All that reads the disk, encrypts or sends is a generator whose steps
run in a thread. A step ends when the socket is full, so a slow reader holds no thread, and no more than two pieces.
"""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable, Generator, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import TypeVar, assert_never

from msgspec import Struct

from mohair.model.errors import AuthenticationError, MohairError, ProtocolError
from mohair.model.units import MIB
from mohair.net.limits import ConnectionLimits, PerPeerQuota, RateLimitedLog
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.listening import require_own_user
from mohair.net.tasks import Background
from mohair.node.spark.files import ExecutorFiles, Segment
from mohair.node.spark.service import SparkService
from mohair.wire.spark import blocks, frames, login
from mohair.wire.spark.frames import Call, ChunkRequest

T = TypeVar("T")
Work = Generator[bool | None, None, T]  # It yields True to wait for the socket, and None to let others have a turn.

# An executor may pause for as long as Spark's own network timeout.
LIMITS = ConnectionLimits(stall_s=120.0)

_THREADS = 8
_TURN_S = 0.02
_RECEIVED_BYTES = 16 << 10
_PIECE_BYTES = 32 << 10  # What is encrypted at once. Smaller blocks are gathered, and do not go by sendfile.
_SENDFILE_BYTES = 4 * MIB
_STREAM_BYTES = 2 << 10  # What an open stream is charged besides its call.
_REQUEST_BYTES = 100  # And a request for a chunk, until it is answered.
_ACCEPT_PAUSE_S = 0.1

log = logging.getLogger(__name__)


class SparkServer:
    """Serves a `SparkService` on one port."""

    def __init__(self, service: SparkService, policy: ListenerPolicy, limits: ConnectionLimits = LIMITS) -> None:
        self.service, self.policy, self.limits = service, policy, limits
        self.handshaking = PerPeerQuota[_Connection](limits.handshakes)
        self.admitted = PerPeerQuota[_Connection](limits.connections, evict_newest=True)
        self.buffered = PerPeerQuota[_Connection](limits.buffered_bytes)
        self.threads = ThreadPoolExecutor(_THREADS, "spark-shuffle")
        self.peer_log = RateLimitedLog(log)
        self.connections: set[_Connection] = set()
        self._accepting, self._serving = Background(), Background()

    def start(self, listener: socket.socket) -> None:
        self.policy.require_rule_for(listener.getsockname()[0])
        listener.setblocking(False)
        self._accepting.start(self._accept(listener))

    async def close(self) -> None:
        await self._accepting.cancel()
        for connection in self.connections:
            connection.shut_down()
        await self._serving.drain()  # Not cancelled, since a thread may be using its socket.
        self.threads.shutdown(wait=False)

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                endpoint, address = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                self.peer_log.add(f"Spark's shuffle service cannot accept a connection: {error.strerror}")
                await asyncio.sleep(_ACCEPT_PAUSE_S)
                continue
            self.connections.add(connection := _Connection(self, endpoint, address))
            self._serving.start(connection.serve())


class _Stream(Struct):
    """The blocks that one call has opened, which are fetched in order. `weight` is the memory that it holds."""

    files: ExecutorFiles
    blocks: Iterator[blocks.Block]
    count: int
    weight: int
    next_index: int = 0


class _Connection:
    """One executor's or driver's connection. `_peer` is whom the quotas charge: its machine, then its application."""

    def __init__(self, server: SparkServer, endpoint: socket.socket, address: tuple[str, int]) -> None:
        self._server, self._socket, self._address = server, endpoint, address
        self._loop = asyncio.get_running_loop()
        self._peer: Hashable = address[0]
        self._login = login.ServerLogin(server.service.secrets_of, os.urandom)
        self._proof: login.Proof | None = None
        self._cipher: login.Cipher | None = None
        self._encrypted, self._unsent = bytearray(), bytearray()
        self._reader = frames.RequestReader()
        self._streams: dict[int, _Stream] = {}
        self._streams_opened = self._streams_weight = 0
        self._is_shut_down = False
        self._timer = self._loop.call_later(server.limits.handshake_s, self.cut_off, "it did not log in")

    async def serve(self) -> None:
        server = self._server
        try:
            if not server.policy.is_shared:
                require_own_user(self._socket.getsockname(), self._address)
            for evicted in server.handshaking.enter(self, self._peer):
                evicted.cut_off("there are too many unfinished logins")
            if not server.service.demands_login:
                self._admit()
            while await self._receive():
                await self._answer_all()
        except TimeoutError:
            self.cut_off("it does not finish its request, or does not read its replies")
        except OSError as error:
            if not isinstance(error, ConnectionError):
                self.cut_off(str(error))
        except MohairError as error:
            self.cut_off(str(error))
        finally:
            self._timer.cancel()
            for quota in (server.handshaking, server.admitted, server.buffered):
                quota.leave(self)
            server.connections.discard(self)
            self._socket.close()

    def cut_off(self, why: str) -> None:
        if not self._is_shut_down:
            self._server.peer_log.add(f"Spark's shuffle service cut off {self._address[0]}: {why}")
            self.shut_down()

    def shut_down(self) -> None:
        """End whatever it waits for. Only `serve` closes the socket."""
        self._is_shut_down = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _admit(self) -> None:
        self._timer.cancel()
        self._server.handshaking.leave(self)
        self._reader.limit = frames.FRAME_LIMIT
        for evicted in self._server.admitted.enter(self, self._peer):
            evicted.cut_off("the port is full, and it had the most connections")

    def _charge(self, working_bytes: int = 0) -> None:
        """Charge the peer for all that is held for it."""
        if held := len(self._encrypted) + len(self._reader.buffer) + self._streams_weight + working_bytes:
            for evicted in self._server.buffered.enter(self, self._peer, held):
                evicted.cut_off("too much is held in unfinished requests and unread replies")
        else:
            self._server.buffered.leave(self)

    async def _receive(self) -> bool:
        """Wait for more bytes, and say whether the connection goes on."""
        self._charge()
        async with asyncio.timeout(self._server.limits.stall_s if self._encrypted or self._reader.buffer else None):
            data = await self._loop.sock_recv(self._socket, _RECEIVED_BYTES)
        if self._cipher:
            self._encrypted += data
            self._reader.buffer += self._cipher.decrypt(self._encrypted)
        else:
            self._reader.buffer += data
        return bool(data) and not self._is_shut_down

    async def _answer_all(self) -> None:
        chunks: list[ChunkRequest] = []  # They come by the hundred, and share a turn in a thread.
        while True:
            if isinstance(request := self._reader.take(), ChunkRequest):
                chunks.append(request)
                continue
            if chunks:
                self._charge(len(chunks) * _REQUEST_BYTES)
                await self._run(self._send_chunks(chunks))
                chunks.clear()
            if not request:
                return
            self._charge(len(request.body or b""))
            if request.body and not self._proof and login.is_login(request.body):
                await self._log_in(request, request.body)
                continue
            try:
                reply = request.reply(await self._answer(request))
            except MohairError as error:
                reply = request.refusal(str(error))
            self._charge(len(reply))
            await self._run(self._send(reply))

    async def _log_in(self, call: Call, body: bytes) -> None:
        if len(body) > frames.LOGIN_FRAME_LIMIT:
            raise ProtocolError("its login is too long")
        try:
            reply, proof = await self._in_thread(lambda: self._login.receive(body))
        except AuthenticationError as error:
            await self._run(self._send(call.refusal(str(error))))
            raise
        await self._run(self._send(call.reply(reply)))
        if proof:
            self._proof, self._cipher, self._peer = proof, proof.cipher, (proof.application,)
            if proof.cipher and self._reader.buffer:
                raise ProtocolError("it sent more before its login was answered")
            self._admit()

    async def _answer(self, request: Call) -> bytes:
        service, proof = self._server.service, self._proof
        match call := await self._in_thread(lambda: blocks.read_call(request.body)):
            case blocks.Register():
                await service.register(proof, call)
                return b""
            case blocks.GetDirectories():
                found = {name: await service.executor(proof, call.application, name) for name in call.executors}
                return blocks.directories(found)
        files = await service.files(proof, call.application, call.executor)
        match call:
            case blocks.Open():
                self._streams_opened += 1
                if call.count:
                    weight = len(request.body or b"") + files.held_bytes + _STREAM_BYTES
                    self._streams[self._streams_opened] = _Stream(files, call.blocks, call.count, weight)
                    self._streams_weight += weight
                return blocks.stream_handle(self._streams_opened, call.count)
            case blocks.Remove():
                return blocks.removed(await self._run(files.remove(call.files)))
            case blocks.Diagnose():
                return blocks.cause(await self._run(files.diagnose(call)))
            case _:
                assert_never(call)

    def _in_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return self._loop.run_in_executor(self._server.threads, work)

    async def _run(self, work: Work[T]) -> T:
        """Run a generator to its end, a turn at a time, and return its result."""
        result: list[T] = []

        def take_turn() -> bool:
            """Say whether it stopped because the socket is full."""
            ends_s = time.monotonic() + _TURN_S
            try:
                while time.monotonic() < ends_s:
                    if next(work):
                        return True
            except StopIteration as end:
                result.append(end.value)
            return False

        with closing(work):
            while not result:
                if self._is_shut_down:
                    raise ConnectionAbortedError
                if await self._in_thread(take_turn):
                    await self._until_writable()
        return result[0]

    async def _until_writable(self) -> None:
        self._loop.add_writer(self._socket, (writable := asyncio.Event()).set)
        try:
            async with asyncio.timeout(self._server.limits.stall_s):
                await writable.wait()
        finally:
            self._loop.remove_writer(self._socket)

    def _send_chunks(self, requests: list[ChunkRequest]) -> Work[None]:
        for request in requests:
            with ExitStack() as opened:
                try:
                    segment = self._open_next(request, opened)
                except ProtocolError as error:
                    yield from self._gather(request.refusal(str(error)))
                else:  # A failure from here on ends the connection, since the length has been sent.
                    yield from self._send_segment(request.header(segment.length), segment)
        yield from self._flush()

    def _open_next(self, request: ChunkRequest, opened: ExitStack) -> Segment:
        if not (stream := self._streams.get(request.stream)) or request.index != stream.next_index:
            raise ProtocolError(f"Chunk {request.index} is not the next of a stream that this connection has open")
        block = next(stream.blocks)
        stream.next_index += 1
        if stream.next_index == stream.count:
            self._streams_weight -= self._streams.pop(request.stream).weight
        try:
            return opened.enter_context(stream.files.opened(block))
        except (OSError, ProtocolError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            raise ProtocolError(f"Cannot serve {block}: {why}") from None

    def _send_segment(self, header: bytes, segment: Segment) -> Work[None]:
        if self._cipher or segment.length <= _PIECE_BYTES:
            pieces = segment.pieces(_PIECE_BYTES)
            yield from self._gather(header + next(pieces, b""))
            for piece in pieces:
                yield from self._gather(piece)
            return
        yield from self._send(header)
        offset, end = segment.offset, segment.offset + segment.length
        while offset < end:
            try:
                sent = os.sendfile(
                    self._socket.fileno(), segment.descriptor, offset, min(end - offset, _SENDFILE_BYTES)
                )
            except BlockingIOError:
                yield True
                continue
            if not sent:
                raise ProtocolError("a file was cut short while it was sent")
            offset += sent
            yield None

    def _send(self, data: bytes) -> Work[None]:
        yield from self._gather(data)
        yield from self._flush()

    def _gather(self, data: bytes) -> Work[None]:
        """Add to what is to be sent, and send that if it makes a piece."""
        self._unsent += self._cipher.encrypt(data) if self._cipher else data
        if len(self._unsent) >= _PIECE_BYTES:
            yield from self._flush()
        yield None

    def _flush(self) -> Work[None]:
        while self._unsent:
            try:
                del self._unsent[: self._socket.send(self._unsent)]
            except BlockingIOError:
                yield True
