"""A client's side of HTTP/1.1 as bytes, with no I/O: requests are encoded and responses parsed.

It is our own because a managed master's bundle can carry nothing compiled, and because `http.client` cannot run on
the event loop and spends longer on a response's headers than the broker does on the whole call.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from mohair.model.errors import InputError, ProtocolError

HEAD_LIMIT_BYTES = 256 << 10

_PORTS = {"http": 80, "https": 443}
_UNTIL_CLOSED = 1 << 62  # The length of a body whose end is marked by closing the connection.
_VISIBLE = re.compile(r"[!-~]+")
_STATUS_LINE = re.compile(r"HTTP/1\.([01]) ([1-5]\d\d)(?: (.*))?", re.ASCII)
_HEADER_LINE = re.compile(r"(?:([\w!#$%&'*+.^`|~-]+):|[ \t])([\t -~\x80-\xff]*)", re.ASCII)
_CHUNK_LINE = re.compile(r"([0-9a-fA-F]{1,15})[ \t]*(?:;.*)?")
_LENGTH = re.compile(r"[0-9]{1,18}")


class Origin(NamedTuple):
    """A server. `authority` is its host, and its port if the URL named one."""

    scheme: str
    host: str
    port: int
    authority: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


def split_url(url: str) -> tuple[Origin, str]:
    """Return a URL's server, and its path and query. An error never quotes the URL, which may hold a token."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        if parts.scheme in _PORTS and _VISIBLE.fullmatch(host):
            name = f"[{host}]" if ":" in host else host
            authority = f"{name}:{parts.port}" if parts.port else name
            origin = Origin(parts.scheme, host, _PORTS[parts.scheme] if parts.port is None else parts.port, authority)
            return origin, (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    raise InputError("the address is not an http: or https: URL with a valid host and port")


class Request(NamedTuple):
    """A request. Header names are in lower case. A body that is not `bytes` is streamed, and can be sent only once."""

    origin: Origin
    target: str
    method: str = "GET"
    headers: Mapping[str, str] = {}
    body: bytes | Iterable[bytes] = b""

    def encode(self) -> Iterator[bytes]:
        """Yield the bytes to send, in one piece unless the body is streamed."""
        origin, target, method, headers, body = self
        lines = [f"{method} {target} HTTP/1.1", f"host: {origin.authority}", *map(": ".join, headers.items())]
        if not isinstance(body, bytes):
            lines.append("transfer-encoding: chunked")
        elif body or method not in ("GET", "HEAD", "CONNECT"):
            lines.append(f"content-length: {len(body)}")
        text = "".join(lines)
        if "\r" in text or "\n" in text or not _VISIBLE.fullmatch(target):
            raise InputError(f"a request to {origin} has a character that HTTP does not allow in its path or headers")
        head = "\r\n".join(lines).encode("latin-1") + b"\r\n\r\n"
        if isinstance(body, bytes):
            yield head + body
        else:
            yield head
            yield from (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in body if chunk)
            yield b"0\r\n\r\n"


class ResponseParser:
    """Parses the response to one request, as it arrives.

    `status` is 0 until the head is whole. `headers` has lower-case names, with repeated values joined by commas.
    Once `done`, `keep_alive` says whether the connection can take another request.
    """

    def __init__(self, method: str) -> None:
        self.status = 0
        self.reason = ""
        self.headers: dict[str, str] = {}
        self.done = self.keep_alive = False
        self._method = method
        self._expecting = "status"  # The kind of the next line.
        self._code = 0
        self._header_name = ""
        self._chunked = False
        self._body_left = 0  # Of the body, or of its present chunk.
        self._partial_line = b""
        self._line_bytes = 0  # Since the last byte of the body.

    def feed(self, data: bytes) -> bytes:
        """Take what was received, which is empty at the end of the stream, and return the body's bytes among it.

        Raises `ProtocolError` for what is not HTTP, and `ConnectionError` for a response that is cut short.
        """
        if not data:
            self._end_of_stream()
        data, at, body = self._partial_line + data, 0, []
        while at < len(data) and not self.done:
            if self._body_left:
                body.append(piece := data[at : at + self._body_left])
                at += len(piece)
                self._body_left -= len(piece)
                self._line_bytes = 0
                self.done = not self._body_left and not self._chunked
            elif (end := data.find(b"\n", at)) >= 0:
                self._line_bytes += end + 1 - at
                self._take_line(data[at:end].decode("latin-1").removesuffix("\r"))
                at = end + 1
            else:
                break
        self._partial_line = rest = data[at:]
        if self._line_bytes + len(rest) > HEAD_LIMIT_BYTES:
            raise ProtocolError("the server sent too many headers")
        if self._expecting == "status" and not b"HTTP/".startswith(rest[:5]):
            raise _not_http()
        if self.done and rest:
            self.keep_alive = False
        return b"".join(body)

    def _end_of_stream(self) -> None:
        if self._body_left > _UNTIL_CLOSED // 2:
            self.done = True
        elif self._body_left and not self._chunked:
            raise ConnectionError(f"the server hung up {self._body_left} bytes before its end")
        else:
            raise ConnectionError("the server hung up")

    def _take_line(self, line: str) -> None:
        match self._expecting:
            case "status" if found := _STATUS_LINE.fullmatch(line):
                self.keep_alive, self._code, self.reason = found[1] == "1", int(found[2]), found[3] or ""
                self.headers, self._header_name, self._expecting = {}, "", "header"
            case "header" if not line:
                self._end_head()
            case "header" if found := _HEADER_LINE.fullmatch(line):
                # A line with no name continues the one before it.
                self._header_name = name = (found[1] or self._header_name).lower()
                value = found[2].strip(" \t")
                if name in self.headers:
                    value = (", " if found[1] else " ").join((self.headers[name], value))
                self.headers[name] = value
            case "chunk size" if found := _CHUNK_LINE.fullmatch(line):
                self._body_left = int(found[1], 16)
                self._expecting = "chunk end" if self._body_left else "trailer"
            case "chunk end" if not line:
                self._expecting = "chunk size"
            case "trailer":
                self.done = not line
            case _:
                raise _not_http()

    def _end_head(self) -> None:
        if self._code < 200:  # An interim response: the real one follows.
            self._expecting = "status"
            return
        headers, self.status, self._expecting = self.headers, self._code, "chunk size"
        if "close" in headers.get("connection", "").lower():
            self.keep_alive = False
        if self._method in ("HEAD", "CONNECT") or self.status in (204, 304):
            self.done = True
        elif coding := headers.get("transfer-encoding"):
            if coding.lower() != "chunked" or "content-length" in headers:
                raise _not_http()
            self._chunked = True
        elif "content-length" not in headers:
            self._body_left, self.keep_alive = _UNTIL_CLOSED, False
        elif _LENGTH.fullmatch(length := headers["content-length"]):
            self._body_left = int(length)
            self.done = not self._body_left
        else:
            raise _not_http()


def _not_http() -> ProtocolError:
    return ProtocolError("the server does not answer in HTTP")
