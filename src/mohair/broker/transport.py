"""JSON calls to a broker's service over HTTP. They block, and may be made from any thread."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from mohair.broker import api
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.credentials import TOKEN, TOKEN_FORM
from mohair.model.errors import AccessDeniedError, AuthenticationError, InputError, ProtocolError, UnreachableError
from mohair.net.http_client import ConnectError, Connection, HttpClient, failure_reason
from mohair.net.http_codec import Origin, Request, split_url

T = TypeVar("T")

CALL_TIMEOUT_S = 60  # Longer than a queue's master usually has to start.

_CONNECT_TIMEOUT_S = 2
_FAILURES = (UnreachableError, AuthenticationError, ProtocolError)

_decoder = functools.cache(msgspec.json.Decoder)


class Transport:
    """The HTTP end of a remote broker. Paths are the library's own, made of ids that have been checked.

    `url` may list several brokers. Only the active one listens, so a call goes to the first that takes a connection.
    """

    def __init__(self, url: str | None, token: str | None) -> None:
        given = url or os.environ.get("MOHAIR_BROKER_URL") or f"127.0.0.1:{api.DEFAULT_PORT}"
        urls = [_parse(each.strip()) for each in given.split(",")]
        self.url = ",".join(f"{origin}{prefix}" for origin, prefix in urls)
        self._prefixes = dict(urls)
        self._origins = list(self._prefixes)  # The one that last answered is first.
        self._headers = {"content-type": "application/json"}
        if token := (token or os.environ.get("MOHAIR_BROKER_TOKEN", "")).strip():
            if not TOKEN.fullmatch(token):
                raise InputError(f"the broker's token is malformed; one has {TOKEN_FORM}")
            self._headers["authorization"] = f"Bearer {token}"
        self._http = HttpClient()

    def call(
        self, method: str, path: str, body: object = None, gives: Any = bytes, timeout: float = CALL_TIMEOUT_S
    ) -> Any:
        """Make a call, and decode its answer as the type `gives`. Each of the broker's calls is safe to repeat."""
        content = b"" if body is None else msgspec.json.encode(body)

        def exchange(origin: Origin, connect_timeout: float) -> tuple[int, bytes]:
            request = Request(origin, self._prefixes[origin] + path, method, self._headers, content)
            with self._http.send(request, timeout, connect_timeout, idempotent=True) as response:
                return response.status, response.read()

        status, answer = self._at_active(exchange, timeout)
        if status >= 300:
            raise self._refusal(status, answer)
        return answer if gives is bytes else self.decode(answer or b"null", gives)

    def connect(self, timeout: float) -> Connection:
        """Open a connection for `stream`. Another thread may `interrupt` it."""
        return self._at_active(self._http.connect, timeout)

    def stream(self, connection: Connection, path: str) -> Iterator[bytes]:
        """Yield the body of a GET as it arrives, and then close the connection."""
        request = Request(connection.origin, self._prefixes[connection.origin] + path, headers=self._headers)
        try:
            with connection.send(request, api.KEEP_ALIVE_S * 2) as response:
                if response.status < 300:
                    yield from response
                    return
                answer = response.read()
        except _FAILURES as error:
            raise self._unreachable(error) from None
        raise self._refusal(response.status, answer)

    def decode(self, data: bytes, kind: Any) -> Any:
        try:
            return _decoder(kind).decode(data)
        except msgspec.DecodeError as error:
            raise ProtocolError(f"{self.url} does not answer as a broker does: {error}") from None

    def close(self) -> None:
        self._http.close()

    def _at_active(self, attempt: Callable[[Origin, float], T], timeout: float) -> T:
        """Call `attempt` with each broker and the time it has to connect, until one takes the connection."""
        origins = self._origins
        for origin in origins:
            is_last = origin is origins[-1]
            try:
                result = attempt(origin, timeout if is_last else min(timeout, _CONNECT_TIMEOUT_S))
                break
            except _FAILURES as error:
                if is_last or not isinstance(error, ConnectError | AuthenticationError):
                    raise self._unreachable(error) from None
        if origin is not origins[0]:
            self._origins = sorted(origins, key=lambda each: each is not origin)
        return result

    def _unreachable(self, error: Exception) -> UnreachableError:
        return UnreachableError(f"cannot reach the broker at {self.url}: {failure_reason(error)}")

    def _refusal(self, status: int, body: bytes) -> Exception:
        """The error for a refusal, which is JSON from the service and a line of text from its request filter."""
        with suppress(ProtocolError):
            failure = self.decode(body, api.Failure)
            return BrokerError(next((code for code in Code if code == failure.code), Code.INTERNAL), failure.message)
        line = body[:200].decode(errors="replace").strip().partition("\n")[0]
        if status in (401, 403):
            return AccessDeniedError(f"{self.url} refuses this caller: {line}; see MOHAIR_BROKER_TOKEN")
        if status == 413:
            return BrokerError(Code.ILLEGAL_ARGUMENT, line)
        return ProtocolError(f"{self.url} does not answer as a broker does: {status} {line}")


def _parse(given: str) -> tuple[Origin, str]:
    """Split a broker's URL into its server and the prefix of its paths."""
    with suppress(InputError):
        origin, target = split_url(given if "://" in given else f"http://{given}")
        if all("!" <= each <= "~" for each in given):
            return origin, target.partition("?")[0].rstrip("/")
    raise InputError(f"{given!r} is not a broker's URL; one looks like http://127.0.0.1:{api.DEFAULT_PORT}")
