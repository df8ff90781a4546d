"""Calls Hadoop RPC. Many calls share one connection, and each has a time limit."""

import asyncio
import os
from itertools import count
from typing import cast

from mohair.model.errors import MohairError, ProtocolError, UnreachableError, UnsupportedCallError
from mohair.model.ids import Address
from mohair.model.records import Token
from mohair.wire import errors, frames, pb
from mohair.wire.calls import LONGEST_WAIT_S, Call, Request, Response
from mohair.wire.handshake import ClientHandshake

CONNECT_TIMEOUT_S = 10.0
CALL_TIMEOUT_S = 60.0

_POLL_S = 0.1
_Reply = pb.RpcResponseHeaderProto


class Channel:
    """One protocol at one address, as a named user or the holder of a token. It connects when needed."""

    def __init__(self, address: Address, protocol: str, caller: str | Token) -> None:
        self.address = address
        self.caller = caller
        self._protocol = protocol
        self._connection: _Connection | None = None
        self._connecting = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._can_wait = True

    async def call(self, call: Call[Request, Response], request: Request) -> Response:
        connection = await self._connect()
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S):
                return (await connection.call(call, request)).read(call.response)
        except TimeoutError:
            raise UnreachableError(f"{self.address} did not answer {call.name} in {CALL_TIMEOUT_S:g}s") from None

    async def await_news(
        self, call: Call[pb.AwaitRequest, pb.AwaitResponse], request: pb.AwaitRequest, timeout: float
    ) -> bool:
        """Wait for news, `timeout` at most, and say if there is any. Hadoop cannot say: there it is a pause."""
        timeout = max(min(timeout, LONGEST_WAIT_S), 0)
        if not self._can_wait:
            return await asyncio.sleep(min(timeout, _POLL_S), False)
        request.wait_ms = round(timeout * 1000) + 1
        try:
            return (await self.call(call, request)).news
        except UnsupportedCallError:
            self._can_wait = False
            return False

    def close(self) -> None:
        if self._connection and self._loop is asyncio.get_running_loop():
            self._connection.fail(UnreachableError(f"the connection to {self.address} was closed"))

    async def _connect(self) -> "_Connection":
        if self._loop is not (loop := asyncio.get_running_loop()):
            # After a fork or in a second `asyncio.run`, nothing would ever read the old connection.
            self._loop, self._connection, self._connecting = loop, None, asyncio.Lock()
        async with self._connecting:
            if not self._connection or self._connection.failure:
                self._connection = connection = _Connection(self.address, self._protocol, self.caller)
                try:
                    await self._shake_hands(connection)
                except BaseException:
                    self.close()
                    raise
            return self._connection

    async def _shake_hands(self, connection: "_Connection") -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                loop = asyncio.get_running_loop()
                await loop.create_connection(lambda: connection, self.address.host, self.address.port)
                await connection.settled.wait()
        except TimeoutError:
            raise UnreachableError(f"{self.address} did not answer in {CONNECT_TIMEOUT_S:g}s") from None
        except (OSError, UnicodeError) as error:
            errno = getattr(error, "errno", None) or 0
            why = os.strerror(errno) if errno > 0 else error
            raise UnreachableError(f"cannot connect to {self.address}: {why}") from None
        if connection.failure:
            raise connection.failure


class _Connection(asyncio.Protocol):
    """`settled` is set once the handshake is over, for better or worse."""

    def __init__(self, address: Address, protocol: str, caller: str | Token) -> None:
        self.settled = asyncio.Event()
        self.failure: MohairError | None = None
        self._address = address
        self._client_id = os.urandom(16)
        self._handshake = ClientHandshake(protocol, caller, self._client_id, os.urandom(16).hex())
        self._reader = frames.FrameReader(frames.FRAME_LIMIT * 2)
        self._call_ids = count()
        self._waiting: dict[int, asyncio.Future[frames.Frame]] = {}
        self._transport: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._continue_handshake(self._handshake.open())

    def connection_lost(self, error: Exception | None) -> None:
        self.fail(UnreachableError(f"{self._address} hung up"))

    def data_received(self, data: bytes) -> None:
        self._reader.buffer += data
        try:
            for frame in self._reader.frames():
                self._receive(frame)
        except ProtocolError as error:
            self.fail(ProtocolError(f"{self._address} does not speak Hadoop RPC: {error}"))
        except MohairError as error:
            self.fail(error)

    async def call(self, call: Call[Request, Response], request: Request) -> frames.Frame:
        assert self._transport
        if self.failure:
            raise self.failure
        call_id = next(self._call_ids) & 0x7FFFFFFF
        header = pb.RequestHeaderProto(
            methodName=call.name, declaringClassProtocolName=call.protocol, clientProtocolVersion=1
        )
        self._transport.write(frames.request(call_id, self._client_id, header, request))
        self._waiting[call_id] = asyncio.get_running_loop().create_future()
        try:
            return await self._waiting[call_id]
        finally:
            del self._waiting[call_id]

    def fail(self, error: MohairError) -> None:
        self.failure = self.failure or error
        self.settled.set()
        for waiter in self._waiting.values():
            if not waiter.done():
                waiter.set_exception(self.failure)
        if self._transport:
            self._transport.abort()

    def _continue_handshake(self, data: bytes) -> None:
        assert self._transport
        self._transport.write(data)
        if self._handshake.done:
            self.settled.set()

    def _receive(self, frame: frames.Frame) -> None:
        header = frame.read(_Reply)
        failed = header.status != _Reply.SUCCESS
        error = errors.from_java(header.exceptionClassName, header.errorMsg) if failed else None
        if error and (header.status == _Reply.FATAL or not self._handshake.done):
            raise error
        if not self._handshake.done:
            self._continue_handshake(self._handshake.receive(frame))
        elif (waiter := self._waiting.get(header.callId)) and not waiter.done():
            if error:
                waiter.set_exception(error)
            else:
                waiter.set_result(frame)
