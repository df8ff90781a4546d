"""Calls Hadoop RPC. Many calls share one connection, and each has a time limit."""

import asyncio
import os
import weakref
from itertools import count
from typing import cast

from mohair.model.errors import AuthenticationError, MohairError, ProtocolError, UnreachableError, UnsupportedCallError
from mohair.model.ids import Address
from mohair.net.threads import in_thread
from mohair.system.common import reuse_large_blocks
from mohair.wire import errors, frames, pb
from mohair.wire.calls import MAX_WAIT_S, Call, Request, Response
from mohair.wire.handshake import AnyLogin, ClientHandshake, wrapped
from mohair.wire.protection import Layer

CONNECT_TIMEOUT_S = 10.0
CALL_TIMEOUT_S = 60.0

_POLL_S = 0.1
_LAST_CHANCE = 0.05  # The share of a call's time limit that is timed apart.
_Reply = pb.RpcResponseHeaderProto


class Channel:
    """Calls one protocol at one address, as one caller. It connects when needed.

    With `idle_s`, it hangs up once it has had no call for that long.
    """

    def __init__(self, address: Address, protocol: str, caller: AnyLogin, idle_s: float | None = None) -> None:
        self.idle_s = idle_s
        self.address = address
        self.caller = caller
        self._protocol = protocol
        self._connection: _Connection | None = None
        self._connecting = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._can_long_poll = True

    async def call(self, call: Call[Request, Response], request: Request) -> Response:
        connection = await self.connect()
        try:
            return (await connection.call(call, request)).read(call.response)
        finally:
            connection.close_when_idle(self.idle_s)

    async def long_poll(
        self, call: Call[pb.AwaitRequest, pb.AwaitResponse], request: pb.AwaitRequest, timeout: float
    ) -> bool:
        """Wait up to `timeout` for updates, and say if there are any. Hadoop has no such call: there it is a pause."""
        timeout = max(min(timeout, MAX_WAIT_S), 0)
        if not self._can_long_poll:
            return await asyncio.sleep(min(timeout, _POLL_S), False)
        request.wait_ms = round(timeout * 1000) + 1
        try:
            return (await self.call(call, request)).has_updates
        except UnsupportedCallError:
            self._can_long_poll = False
            return False

    def close(self) -> None:
        if self._connection and self._loop is asyncio.get_running_loop():
            self._connection.fail(UnreachableError(f"the connection to {self.address} was closed"))

    async def connect(self) -> "_Connection":
        if self._loop is not (loop := asyncio.get_running_loop()):
            # After a fork or in a second `asyncio.run`, nothing would ever read the old connection.
            self._loop, self._connection, self._connecting = loop, None, asyncio.Lock()
        if self._connection and not self._connection.failure and not self._connecting.locked():
            return self._connection
        async with self._connecting:
            if not self._connection or self._connection.failure:
                self._connection = connection = _Connection(self.address, self._protocol, self.caller)
                try:
                    await connection.open()
                except BaseException:
                    self.close()
                    raise
            return self._connection


class _Connection(asyncio.Protocol):
    """One TCP connection of a `Channel`. Once it has a `failure`, every call on it raises that."""

    def __init__(self, address: Address, protocol: str, caller: AnyLogin) -> None:
        self._awaits_kerberos = False
        self.failure: MohairError | None = None
        self._address = address
        self._client_id = os.urandom(16)
        self._handshake = ClientHandshake(protocol, caller, self._client_id, os.urandom(16).hex())
        self._reader = frames.FrameReader(frames.FRAME_LIMIT * 2)
        self._unwrapped = frames.FrameReader(frames.FRAME_LIMIT * 2)
        self._handshake_replies: asyncio.Queue[frames.Frame | MohairError] = asyncio.Queue()
        self._unsent = b""
        self._call_ids = count()
        self._waiting: dict[int, asyncio.Future[frames.Frame]] = {}
        self._deadlines: dict[int, asyncio.TimerHandle] = {}
        self._closing: asyncio.TimerHandle | None = None
        self._transport: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        _connections.add(self)
        reuse_large_blocks()

    def connection_lost(self, error: Exception | None) -> None:
        self.fail(UnreachableError(f"{self._address} hung up"))

    def disown(self) -> None:
        """In a forked child, let go of the socket, or the server would not see the parent go.

        To close it would disturb the parent's selector, and free a number that the transport still holds.
        """
        if self._transport and not self._transport.is_closing():
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self._transport.get_extra_info("socket").fileno(), inheritable=False)

    def data_received(self, data: bytes) -> None:
        self._reader.buffer += data
        try:
            for frame in self._reader.frames():
                if self._handshake.layer:
                    self._unwrap(self._handshake.layer, frame)
                else:
                    self._receive(frame)
        except ProtocolError as error:
            self.fail(ProtocolError(f"{self._address} does not speak Hadoop RPC: {error}"))
        except MohairError as error:
            self.fail(error)

    async def open(self) -> None:
        """Connect, and go through the handshake."""
        address = self._address
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await asyncio.get_running_loop().create_connection(lambda: self, address.host, address.port)
                await self._run_handshake()
        except MohairError:
            raise
        except TimeoutError:
            if self._awaits_kerberos:
                raise AuthenticationError(
                    f"Kerberos gave no ticket for {address} in {CONNECT_TIMEOUT_S:g}s; "
                    "check that the KDC named in krb5.conf can be reached"
                ) from None
            raise UnreachableError(f"{address} did not answer in {CONNECT_TIMEOUT_S:g}s") from None
        except (OSError, UnicodeError) as error:
            errno = getattr(error, "errno", None) or 0
            why = os.strerror(errno) if errno > 0 else error
            raise UnreachableError(f"cannot connect to {address}: {why}") from None

    async def _run_handshake(self) -> None:
        assert self._transport
        opening = self._handshake.open()
        if self._handshake.done:
            # It goes with the first call. A server that refuses it hangs up, and a second write would fail
            # before we had read why.
            self._unsent = opening
        else:
            self._transport.write(opening)
        while not self._handshake.done:
            if isinstance(frame := await self._handshake_replies.get(), MohairError):
                raise frame
            self._awaits_kerberos = bool(self._handshake.login.kerberos)
            receive = self._handshake.receive
            answer = await in_thread(receive, frame) if self._awaits_kerberos else receive(frame)
            self._awaits_kerberos = False
            if self.failure:
                raise self.failure
            self._transport.write(answer)

    async def call(self, call: Call[Request, Response], request: Request) -> frames.Frame:
        assert self._transport
        if self.failure:
            raise self.failure
        call_id = next(self._call_ids) & 0x7FFFFFFF
        header = pb.RequestHeaderProto(
            methodName=call.name, declaringClassProtocolName=call.protocol, clientProtocolVersion=1
        )
        frame = wrapped(self._handshake.layer, frames.request(call_id, self._client_id, header, request))
        self._transport.write(self._unsent + frame)
        self._unsent = b""
        self.close_when_idle(None)
        loop = asyncio.get_running_loop()
        self._waiting[call_id] = loop.create_future()
        self._deadlines[call_id] = loop.call_later(
            CALL_TIMEOUT_S * (1 - _LAST_CHANCE), self._on_late, call_id, call.name
        )
        try:
            return await self._waiting[call_id]
        finally:
            del self._waiting[call_id]
            self._deadlines.pop(call_id).cancel()

    def close_when_idle(self, idle_s: float | None) -> None:
        """Hang up after this long unless a call comes, or with None, do not."""
        if self._closing:
            self._closing.cancel()
            self._closing = None
        if idle_s is not None and not self._waiting and not self.failure:
            closed = UnreachableError(f"the connection to {self._address} was closed")
            self._closing = asyncio.get_running_loop().call_later(idle_s, self.fail, closed)

    def fail(self, error: MohairError) -> None:
        self.failure = self.failure or error
        self._handshake_replies.put_nowait(self.failure)
        for waiter in self._waiting.values():
            if not waiter.done():
                waiter.set_exception(self.failure)
        if self._transport:
            self._transport.abort()

    def _on_late(self, call_id: int, method: str) -> None:
        """Give a late call its last moments, and then fail the connection, whose host may be gone without a word.

        A process that was suspended finds its timers due before it has read the answers that came meanwhile.
        """
        timeout = UnreachableError(f"{self._address} did not answer {method} in {CALL_TIMEOUT_S:g}s")
        last_s = CALL_TIMEOUT_S * _LAST_CHANCE
        self._deadlines[call_id] = asyncio.get_running_loop().call_later(last_s, self.fail, timeout)

    def _unwrap(self, layer: Layer, outer: frames.Frame) -> None:
        header = outer.read(_Reply)
        if header.status == _Reply.FATAL:
            raise errors.from_java(header.exceptionClassName, header.errorMsg)
        self._unwrapped.buffer += layer.unwrap(outer.read(pb.RpcSaslProto).token)
        for frame in self._unwrapped.frames():
            self._receive(frame)

    def _receive(self, frame: frames.Frame) -> None:
        header = frame.read(_Reply)
        failed = header.status != _Reply.SUCCESS
        error = errors.from_java(header.exceptionClassName, header.errorMsg) if failed else None
        if error and (header.status == _Reply.FATAL or not self._handshake.done):
            raise self._handshake.explained(error, self._address)
        if not self._handshake.done:
            self._handshake_replies.put_nowait(frame)
        elif (waiter := self._waiting.get(header.callId)) and not waiter.done():
            if error:
                waiter.set_exception(error)
            else:
                waiter.set_result(frame)


def _disown_inherited() -> None:
    for connection in _connections:
        connection.disown()


_connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_inherited)
