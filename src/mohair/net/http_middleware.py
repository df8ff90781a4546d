"""The filter that decides which HTTP requests reach an application.

On loopback the caller is known by the owner of its socket. That user's browser also runs other people's
pages, so a request must name this machine as its host, which defeats a name that was pointed here, and
must not come from a page of another origin.
"""

import hmac
import ssl
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from msgspec import Struct

from mohair.model.units import MIB
from mohair.net.limits import ConnectionLimits

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
AsgiApp = Callable[[Scope, Receive, Send], Awaitable[None]]

# In a request's `state`: why its connection is not trusted, or None if it is the server's own user's.
PEER_REJECTION = "mohair.peer_rejection"

LOCAL_NAMES = ("127.0.0.1", "localhost", "[::1]")


class HttpRules(Struct, frozen=True):
    """Whom a web port admits, and its limits.

    Whoever shows a `credential` as a bearer token gets in, from any user or machine and under any host name.
    So does `anyone`, if that is set, and then it is for the application to ask who they are.
    If `tls_is_optional`, a client that begins with plain HTTP is served so. With `plain_paths`, another machine has
    only those in that way.
    """

    body_limit_bytes: int = MIB
    credential: str | tuple[str, ...] | None = None
    host_names: tuple[str, ...] = LOCAL_NAMES
    anyone: bool = False
    tls: ssl.SSLContext | None = None
    tls_is_optional: bool = False
    plain_paths: tuple[str, ...] | None = None
    limits: ConnectionLimits = ConnectionLimits(connections=1024, handshake_s=30.0)


class CutShortError(Exception):
    """Ends a reply that has begun by closing its connection, so that the caller cannot take a part for the whole."""


class _RefusedError(Exception):
    """A refused request. Its arguments are the status, the reason, and perhaps where to go instead."""


class RequestFilter:
    """ASGI middleware that checks a request's caller, origin and size.

    The application behind it gets each body whole, in one message. Refusals are a line of plain text.
    """

    def __init__(self, application: AsgiApp, rules: HttpRules) -> None:
        self._application = application
        self._rules = rules

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        try:
            if (plain_paths := self._rules.plain_paths) is not None and scope["path"] not in plain_paths:
                _require_tls(scope, headers)
            if not self._rules.anyone:
                self._check_caller(scope, headers)
            _check_origin(scope["method"], headers)
            unread = [await self._read_body(headers, receive)]
        except _RefusedError as refusal:
            await _refuse(send, *refusal.args)
            return

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        if unread[0]["type"] == "http.request":
            await self._application(scope, replay, send)

    def _check_caller(self, scope: Scope, headers: dict[str, str]) -> None:
        credential = self._rules.credential
        scheme, _, shown = headers.get("authorization", "").partition(" ")
        if credential and scheme.lower() == "bearer":
            accepted = (credential,) if isinstance(credential, str) else credential
            token = shown.strip().encode("latin-1")
            if not any(each and hmac.compare_digest(token, each.encode()) for each in accepted):
                raise _RefusedError(401, "the bearer credential is wrong")
        elif rejection := scope["state"][PEER_REJECTION]:
            if credential:
                raise _RefusedError(401, "send this service's credential as `Authorization: Bearer ...`")
            raise _RefusedError(403, rejection)
        elif host_name(headers.get("host", "")) not in (*self._rules.host_names, scope["server"][0]):
            raise _RefusedError(403, "the Host header must be 127.0.0.1 or localhost")

    async def _read_body(self, headers: dict[str, str], receive: Receive) -> Message:
        limit = self._rules.body_limit_bytes
        body = bytearray()
        while max(len(body), int(headers.get("content-length", 0))) <= limit:
            message = await receive()
            body += message.get("body", b"")
            if not message.get("more_body") and len(body) <= limit:
                return {**message, "body": bytes(body)}
        raise _RefusedError(413, f"a request's body may have at most {limit:,} bytes")


def host_name(header: str) -> str:
    """The name in a Host header, without the port, which differs at the far end of a tunnel."""
    name, colon, port = header.lower().rpartition(":")
    return name if colon and port.isdigit() else header.lower()


def is_from_this_machine(scope: Scope) -> bool:
    peer: str = scope["client"][0] if scope["client"] else ""
    return peer == scope["server"][0] or peer.startswith("127.")


def _require_tls(scope: Scope, headers: dict[str, str]) -> None:
    """Refuse plain HTTP from another machine. A caller that has shown no token yet is sent on to HTTPS."""
    if scope["scheme"] == "https" or is_from_this_machine(scope):
        return
    why = "use https, or your token crosses the network in the clear"
    has_token = any(name == "authorization" or name.endswith("-token") for name in headers)
    if has_token or scope["method"] != "GET" or "host" not in headers:
        raise _RefusedError(403, why)
    target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    raise _RefusedError(307, why, b"https://" + headers["host"].encode("latin-1") + target)


def _check_origin(method: str, headers: dict[str, str]) -> None:
    """Refuse a cross-origin request. Another site may link here, but may not post, fetch, frame or embed."""
    origin = headers.get("origin")
    foreign = origin is not None and origin.lower().partition("://")[2] != headers.get("host", "").lower()
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        foreign |= method != "GET" or headers.get("sec-fetch-dest") != "document"
    if foreign:
        raise _RefusedError(403, "a page from another origin may not use this service")


async def _refuse(send: Send, status: int, reason: str, location: bytes = b"") -> None:
    body = f"{reason}\n".encode()
    headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    if location:
        headers.append((b"location", location))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
