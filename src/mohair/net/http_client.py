"""Mohair's one HTTP client: `HttpClient` for threads, and `fetch` for the event loop.

It follows no redirect, keeps no cookie and reads no proxy variable, so a request goes only where its caller sent it.
Every failure reads "cannot reach ORIGIN: REASON", and is one of:

- `UnreachableError`, if the server hung up or was silent. It is a `ConnectError` if nothing had been sent yet;
- `AuthenticationError`, if its certificate is not trusted;
- `ProtocolError`, if it does not speak HTTP.
"""

import asyncio
import functools
import hashlib
import os
import socket
import ssl
import time
import weakref
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from mohair.model.errors import AuthenticationError, MohairError, ProtocolError, UnreachableError
from mohair.net.client import CALL_TIMEOUT_S, CONNECT_TIMEOUT_S
from mohair.net.http_codec import Origin, Request, ResponseParser, split_url
from mohair.net.nested_tls import NestedTls

_RECEIVE_BYTES = 64 << 10
_MAX_IDLE = 32  # Over all servers, since a log reader may call every node of a cluster.
PINNED_NAME = "pinned.invalid"  # What a caller that has a fingerprint asks a server to be.

_MAX_IDLE_S = 20.0  # Less than our own servers allow.

_Peer = socket.socket | NestedTls
_Keep = Callable[["Connection"], None]  # Takes a connection that can be used again.


class ConnectError(UnreachableError):
    """No connection was made, so the server has not seen the request."""


class Connection:
    """A socket to one server, for one exchange at a time.

    `proxy_headers` is given when the socket leads to a forward proxy that is sent the requests themselves.
    """

    def __init__(self, origin: Origin, peer: _Peer, proxy_headers: dict[str, str] | None = None) -> None:
        self.origin = origin
        self._socket = peer
        self._proxy_headers = proxy_headers

    def send(self, request: Request, timeout: float, keep: _Keep | None = None) -> "Response":
        """Send a request, and return once the response's head has come. `timeout` bounds each silence.

        The connection ends with the response: it is given to `keep` if it can be used again, and otherwise closed.
        """
        if self._proxy_headers is not None:
            headers = {**request.headers, **self._proxy_headers}
            request = Request(self.origin, f"{self.origin}{request.target}", request.method, headers, request.body)
        try:
            if self._socket.gettimeout() != timeout:
                self._socket.settimeout(timeout)
            for data in request.encode():
                self._socket.sendall(data)
            return Response(self, ResponseParser(request.method), keep)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError) and not isinstance(error, MohairError):
                raise _failure(self.origin, error) from error
            raise

    def receive(self, parser: ResponseParser) -> bytes:
        """Feed the parser once, and return what that gave of the body."""
        try:
            return parser.feed(self._socket.recv(_RECEIVE_BYTES))
        except (OSError, ProtocolError) as error:
            raise _failure(self.origin, error) from error

    def interrupt(self) -> None:
        """Make a read that another thread is waiting in fail."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


class Response:
    """A response whose body is read on demand, by iterating or with `read`. Use it in a `with` block."""

    def __init__(self, connection: Connection, parser: ResponseParser, keep: _Keep | None) -> None:
        self._connection, self._parser, self._keep = connection, parser, keep
        self._unread = b""
        while not parser.status:
            self._unread = connection.receive(parser)
        self.status, self.reason, self.headers = parser.status, parser.reason, parser.headers

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *error: object) -> None:
        if self._keep and self._parser.done and self._parser.keep_alive:
            self._keep(self._connection)
        else:
            self._connection.close()

    def __iter__(self) -> Iterator[bytes]:
        """Yield the body's pieces as they arrive."""
        return iter(self._next_piece, b"")

    def read(self, limit: int = 1 << 62) -> bytes:
        """Read `limit` bytes, or fewer at the end of the body."""
        if self._parser.done and len(self._unread) <= limit:
            body, self._unread = self._unread, b""
            return body
        pieces = []
        while limit > 0 and (piece := self._next_piece()):
            pieces.append(piece[:limit])
            self._unread = piece[limit:]
            limit -= len(piece)
        return b"".join(pieces)

    def _next_piece(self) -> bytes:
        piece, self._unread = self._unread, b""
        while not piece and not self._parser.done:
            piece = self._connection.receive(self._parser)
        return piece


class HttpClient:
    """Makes blocking requests from any thread, over connections that it keeps.

    `make_tls` gives the certificates to trust, and is called once, if needed. `proxy_for` gives the URL of the
    forward proxy for a server, if it has one.
    """

    def __init__(
        self,
        make_tls: Callable[[], ssl.SSLContext] = ssl.create_default_context,
        proxy_for: Callable[[Origin], str | None] = lambda origin: None,
    ) -> None:
        self._tls = functools.cache(make_tls)
        self._proxy_for = proxy_for
        # Each with the time when it was kept, oldest first. Threads share it by atomic list operations.
        self._idle: list[tuple[Connection, float]] = []
        _clients.add(self)
        weakref.finalize(self, _close_oldest, self._idle, 0)

    def send(
        self,
        request: Request,
        timeout: float = CALL_TIMEOUT_S,
        connect_timeout: float = CONNECT_TIMEOUT_S,
        idempotent: bool = False,
    ) -> Response:
        """Send a request, and return once the response's head has come.

        A kept connection may prove to be closed, and the request is then sent again. So only GET, HEAD and what the
        caller declares `idempotent` use one. Any other request has a connection of its own, and is sent once.
        """
        if not isinstance(request.body, bytes) or not (idempotent or request.method in ("GET", "HEAD")):
            return self.connect(request.origin, connect_timeout).send(request, timeout)
        while connection := self._take(request.origin):
            try:
                return connection.send(request, timeout, self._keep)
            except UnreachableError as error:
                if isinstance(error.__cause__, TimeoutError):
                    raise
        return self.connect(request.origin, connect_timeout).send(request, timeout, self._keep)

    def connect(self, origin: Origin, timeout: float) -> Connection:
        """Open a new connection."""
        try:
            if not (proxy_url := self._proxy_for(origin)):
                return Connection(origin, self._secure(origin, _open_socket(origin, timeout)))
            proxy, headers = _parse_proxy(proxy_url)
            peer = self._secure(proxy, _open_socket(proxy, timeout))
            if origin.scheme == "http":
                return Connection(origin, peer, headers)
            _open_tunnel(Connection(origin, peer), headers, timeout)
            return Connection(origin, self._secure(origin, peer))
        except MohairError:
            raise
        except OSError as error:
            raise _failure(origin, error, ConnectError) from error

    def close(self) -> None:
        """Close the kept connections. A later request opens another."""
        _close_oldest(self._idle, 0)

    def _secure(self, origin: Origin, peer: _Peer) -> _Peer:
        if origin.scheme == "http":
            return peer
        assert isinstance(peer, socket.socket)
        try:
            context, host = (_unverified_tls(), PINNED_NAME) if origin.pin else (self._tls(), origin.host)
            secured = (
                NestedTls(context, peer, host)
                if isinstance(peer, ssl.SSLSocket)
                else context.wrap_socket(peer, server_hostname=host)
            )
        except BaseException:
            peer.close()
            raise
        if origin.pin and hashlib.sha256(secured.getpeercert(binary_form=True) or b"").hexdigest() != origin.pin:
            secured.close()
            raise AuthenticationError(f"cannot reach {origin}: its certificate is not this cluster's")
        return secured

    def _take(self, origin: Origin) -> Connection | None:
        for entry in self._idle[::-1]:
            connection, since = entry
            if connection.origin == origin:
                try:
                    self._idle.remove(entry)
                except ValueError:  # Another thread has taken it.
                    continue
                if time.monotonic() - since < _MAX_IDLE_S:
                    return connection
                connection.close()
        return None

    def _keep(self, connection: Connection) -> None:
        self._idle.append((connection, time.monotonic()))
        if len(self._idle) > _MAX_IDLE:
            _close_oldest(self._idle, _MAX_IDLE)


def _close_inherited() -> None:
    for client in _clients:
        client.close()


_clients: weakref.WeakSet[HttpClient] = weakref.WeakSet()
os.register_at_fork(after_in_child=_close_inherited)  # Or parent and child would read each other's responses.


async def fetch(request: Request, timeout: float, source: str) -> tuple[int, Mapping[str, str], AsyncIterator[bytes]]:
    """Send a request on a connection of its own, and return the response's status, headers and body.

    `timeout` bounds the wait for the head, and then each silence. It connects from the local address `source` if the
    server can be reached from there, and trusts the system's certificates.
    """
    parser = ResponseParser(request.method)
    body = _exchange(request, parser, timeout, source)
    await anext(body)
    return parser.status, parser.headers, body


def failure_reason(error: Exception) -> str:
    """The REASON of one of this module's failures, for a caller that has its own name for the server."""
    return str(error).partition(": ")[2] or str(error)


async def _exchange(request: Request, parser: ResponseParser, timeout: float, source: str) -> AsyncIterator[bytes]:
    """Yield an empty piece when the head has come, and then the body's."""
    origin, writer, piece = request.origin, None, b""
    try:
        async with asyncio.timeout(timeout):
            tls = await asyncio.to_thread(ssl.create_default_context) if origin.scheme == "https" else None
            connect = functools.partial(asyncio.open_connection, origin.host, origin.port, ssl=tls)
            try:
                reader, writer = await connect(local_addr=(source, 0))
            except OSError:
                reader, writer = await connect()
            writer.writelines(request.encode())
            while not parser.status:
                piece = parser.feed(await reader.read(_RECEIVE_BYTES))
        yield b""
        yield piece
        while not parser.done:
            async with asyncio.timeout(timeout):
                received = await reader.read(_RECEIVE_BYTES)
            yield parser.feed(received)
    except (OSError, ProtocolError) as error:
        raise _failure(origin, error, UnreachableError if writer else ConnectError) from error
    finally:
        if writer:
            writer.close()


def _failure(origin: Origin, error: Exception, kind: type[MohairError] = UnreachableError) -> MohairError:
    reason = getattr(error, "strerror", None) or str(error) or "timed out"  # asyncio's timeouts have no text.
    if isinstance(error, ProtocolError):
        kind = ProtocolError
    elif isinstance(error, ssl.SSLCertVerificationError):
        kind, reason = AuthenticationError, f"the server's certificate is not trusted ({error.verify_message})"
        reason += "; name a PEM file in SSL_CERT_FILE, or a cluster's trust store in its ssl-client.xml"
    return kind(f"cannot reach {origin}: {reason}")


@functools.cache
def _unverified_tls() -> ssl.SSLContext:
    """A context for a caller that checks the server's certificate itself, before it sends anything."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _open_socket(origin: Origin, timeout: float) -> socket.socket:
    peer = socket.create_connection((origin.host, origin.port), timeout)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return peer


def _parse_proxy(url: str) -> tuple[Origin, dict[str, str]]:
    """Return a forward proxy's address, and the header for any user and password in its URL."""
    url = url if "://" in url else f"http://{url}"
    origin, parts = split_url(url)[0], urlsplit(url)
    if not parts.password:
        return origin, {}
    login = b64encode(unquote(f"{parts.username}:{parts.password}").encode()).decode()
    return origin, {"proxy-authorization": f"Basic {login}"}


def _open_tunnel(connection: Connection, headers: dict[str, str], timeout: float) -> None:
    """Ask the forward proxy at the other end to relay the connection to its origin."""
    origin = connection.origin
    target = f"{origin.authority.removesuffix(f':{origin.port}')}:{origin.port}"
    response = connection.send(Request(origin, target, "CONNECT", headers), timeout)
    if response.status != 200:
        connection.close()
        raise ConnectionError(f"the proxy answers HTTP {response.status} {response.reason}")


def _close_oldest(idle: list[tuple[Connection, float]], leave: int) -> None:
    with suppress(IndexError):
        while len(idle) > leave:
            idle.pop(0)[0].close()
