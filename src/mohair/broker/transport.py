"""HTTP calls to a broker's service, from any thread, over connections that are kept.

The standard library's client spends longer on a reply's headers than the broker does on the call, so this
writes to a socket and has httptools read the reply.
"""

import functools
import os
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

import httptools
import msgspec

from mohair.broker import api
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.credentials import TOKEN, TOKEN_FORM
from mohair.model.errors import AccessDeniedError, InputError, ProtocolError, UnreachableError

CALL_TIMEOUT_S = 60  # Longer than a queue's master usually has to start.

_CONNECT_TIMEOUT_S = 2
_PORTS = {"http": 80, "https": 443}

_decoder = functools.cache(msgspec.json.Decoder)


class Connection:
    """One exchange at a time. It fails with `OSError`. The `on_` methods are for the parser."""

    def __init__(self, peer: socket.socket, url: SplitResult) -> None:
        self.url = url
        self._socket = peer
        self._parser = httptools.HttpResponseParser(self)
        self._status = 0
        self._pieces: list[bytes] = []
        self._whole = False

    def send(self, request: bytes, timeout: float) -> int:
        """Returns the reply's status."""
        self._status, self._whole = 0, False
        if self._socket.gettimeout() != timeout:
            self._socket.settimeout(timeout)
        self._socket.sendall(request)
        while not self._status:
            self._receive()
        return self._status

    def body(self) -> Iterator[bytes]:
        while self._pieces or not self._whole:
            if not self._pieces:
                self._receive()
            pieces, self._pieces = self._pieces, []
            yield b"".join(pieces)

    def interrupt(self) -> None:
        """From another thread."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self._whole = True

    def _receive(self) -> None:
        if not (data := self._socket.recv(1 << 16)):
            raise ConnectionError("it hung up")
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise ConnectionError("it does not speak HTTP") from None


class _Place(NamedTuple):
    url: str
    parts: SplitResult
    address: tuple[str, int]


def _place(given: str) -> _Place:
    url = (given if "://" in given else f"http://{given}").rstrip("/")
    try:
        parts = urlsplit(url)
        address = (parts.hostname or "").encode("idna").decode(), parts.port or _PORTS[parts.scheme]
        if parts.scheme not in _PORTS or not parts.hostname or not all("!" <= each <= "~" for each in url):
            raise ValueError
    except (KeyError, ValueError):
        raise InputError(f"{given!r} is not a broker's URL; one looks like http://127.0.0.1:{api.USUAL_PORT}") from None
    return _Place(url, parts, address)


class Transport:
    """Paths are the library's own, made of ids that have been checked.

    Of several brokers only the active one listens, so each connection goes to the first that takes it.
    """

    def __init__(self, url: str | None, token: str | None) -> None:
        self.url = url or os.environ.get("MOHAIR_BROKER_URL") or f"127.0.0.1:{api.USUAL_PORT}"
        self._places = [_place(each.strip()) for each in self.url.split(",")]
        self.url = ",".join(place.url for place in self._places)
        self._headers = "Content-Type: application/json\r\n"
        if token := (token or os.environ.get("MOHAIR_BROKER_TOKEN", "")).strip():
            if not TOKEN.fullmatch(token):
                raise InputError(f"the broker's token is malformed; one has {TOKEN_FORM}")
            self._headers += f"Authorization: Bearer {token}\r\n"
        self._idle: deque[Connection] = deque()

    def call(
        self, method: str, path: str, body: object = None, gives: Any = bytes, timeout: float = CALL_TIMEOUT_S
    ) -> Any:
        """Every call may be repeated, so one that fails on a kept connection is tried on another."""
        content = b"" if body is None else msgspec.json.encode(body)
        while True:
            try:
                connection, kept = self._idle.pop(), True
            except IndexError:
                connection, kept = self.connect(timeout), False
            try:
                status = connection.send(self._request(connection, method, path, content), timeout)
                answer = b"".join(connection.body())
                break
            except BaseException as error:
                connection.close()
                if not isinstance(error, OSError):
                    raise
                if not kept or isinstance(error, TimeoutError):
                    raise self._unreachable(error) from None
        self._idle.append(connection)
        if status >= 300:
            raise self._refusal(status, answer)
        return answer if gives is bytes else self.decode(answer or b"null", gives)

    def stream(self, connection: Connection, path: str) -> Iterator[bytes]:
        """It closes the connection."""
        with closing(connection):
            try:
                if (
                    status := connection.send(self._request(connection, "GET", path, b""), api.KEEP_ALIVE_S * 2)
                ) >= 300:
                    raise self._refusal(status, b"".join(connection.body()))
                yield from connection.body()
            except OSError as error:
                raise self._unreachable(error) from None

    def connect(self, timeout: float) -> Connection:
        *others, last = self._places
        for place in others:
            with suppress(OSError):
                return self._connect_to(place, min(timeout, _CONNECT_TIMEOUT_S))
        try:
            return self._connect_to(last, timeout)
        except OSError as error:
            raise self._unreachable(error) from None

    def decode(self, data: bytes, kind: Any) -> Any:
        try:
            return _decoder(kind).decode(data)
        except msgspec.DecodeError as error:
            raise ProtocolError(f"{self.url} does not answer as a broker does: {error}") from None

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connect_to(self, place: _Place, timeout: float) -> Connection:
        peer = socket.create_connection(place.address, timeout)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if place.parts.scheme == "https":
            import ssl

            peer = ssl.create_default_context().wrap_socket(peer, server_hostname=place.address[0])
        self._places = sorted(self._places, key=lambda each: each is not place)
        return Connection(peer, place.parts)

    def _request(self, connection: Connection, method: str, path: str, content: bytes) -> bytes:
        head = f"{method} {connection.url.path}{path} HTTP/1.1\r\nHost: {connection.url.netloc}\r\n"
        return f"{head}{self._headers}Content-Length: {len(content)}\r\n\r\n".encode() + content

    def _unreachable(self, error: OSError) -> UnreachableError:
        return UnreachableError(f"cannot reach the broker at {self.url}: {error.strerror or error}")

    def _refusal(self, status: int, body: bytes) -> Exception:
        """The service refuses in JSON, and the guard at its door in a line of text."""
        with suppress(ProtocolError):
            failure = self.decode(body, api.Failure)
            return BrokerError(next((code for code in Code if code == failure.code), Code.INTERNAL), failure.message)
        line = body[:200].decode(errors="replace").strip().partition("\n")[0]
        if status in (401, 403):
            return AccessDeniedError(f"{self.url} refuses this caller: {line}; see MOHAIR_BROKER_TOKEN")
        if status == 413:
            return BrokerError(Code.ILLEGAL_ARGUMENT, line)
        return ProtocolError(f"{self.url} does not answer as a broker does: {status} {line}")
