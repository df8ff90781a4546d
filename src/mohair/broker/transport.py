"""HTTP calls to a broker's service, from any thread, over connections that are kept."""

import http.client
import os
from collections import deque
from typing import Any
from urllib.parse import urlsplit

import msgspec

from mohair.broker import api
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.credentials import TOKEN, TOKEN_FORM
from mohair.model.errors import AccessDeniedError, InputError, ProtocolError, UnreachableError

_CALL_TIMEOUT_S = 60  # Longer than a queue's master usually has to start.
_CONNECTIONS: dict[str, type[http.client.HTTPConnection]] = {
    "http": http.client.HTTPConnection,
    "https": http.client.HTTPSConnection,
}

FAILURES = (OSError, http.client.HTTPException)


class Transport:
    def __init__(self, url: str | None, token: str | None) -> None:
        url = url or os.environ.get("MOHAIR_BROKER_URL") or f"127.0.0.1:{api.USUAL_PORT}"
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        try:
            parts = urlsplit(self.url)
            self._kind = _CONNECTIONS[parts.scheme]
            self._host, self._port, self._prefix = parts.hostname or "", parts.port, parts.path
            if not self._host or not self.url.isascii() or " " in self.url or not self.url.isprintable():
                raise ValueError
        except (KeyError, ValueError):
            raise InputError(
                f"{url!r} is not a broker's URL; one looks like http://127.0.0.1:{api.USUAL_PORT}"
            ) from None
        self._headers = {"Content-Type": "application/json"}
        if token := (token or os.environ.get("MOHAIR_BROKER_TOKEN", "")).strip():
            if not TOKEN.fullmatch(token):
                raise InputError(f"the broker's token is malformed; one has {TOKEN_FORM}")
            self._headers["Authorization"] = f"Bearer {token}"
        self._idle: deque[http.client.HTTPConnection] = deque()

    def call(self, method: str, path: str, body: object = None, gives: Any = bytes) -> Any:
        """Every call may be repeated, so one that fails on a kept connection is tried on a new one."""
        content = None if body is None else msgspec.json.encode(body)
        while True:
            try:
                connection, kept = self._idle.pop(), True
            except IndexError:
                connection, kept = self.connection(_CALL_TIMEOUT_S), False
            try:
                answer = self.request(connection, method, path, content).read()
                break
            except FAILURES as error:
                connection.close()
                if not kept or isinstance(error, TimeoutError):
                    why = getattr(error, "strerror", None) or error
                    raise UnreachableError(f"cannot reach the broker at {self.url}: {why}") from None
            except BaseException:
                connection.close()
                raise
        self._idle.append(connection)
        return answer if gives is bytes else self.decode(answer or b"null", gives)

    def connection(self, timeout: float) -> http.client.HTTPConnection:
        return self._kind(self._host, self._port, timeout=timeout)

    def request(
        self, connection: http.client.HTTPConnection, method: str, path: str, content: bytes | None = None
    ) -> http.client.HTTPResponse:
        connection.request(method, self._prefix + path, content, self._headers)
        response = connection.getresponse()
        if response.status < 300:
            return response
        refusal = response.read(1 << 16)
        if response.getheader("content-type") == "application/json":
            failure = self.decode(refusal, api.Failure)
            raise BrokerError(next((code for code in Code if code == failure.code), Code.INTERNAL), failure.message)
        line = refusal.decode(errors="replace").strip().partition("\n")[0][:200]
        if response.status in (401, 403):
            raise AccessDeniedError(f"{self.url} refuses this caller: {line}; see MOHAIR_BROKER_TOKEN")
        if response.status == 413:
            raise BrokerError(Code.ILLEGAL_ARGUMENT, line)
        raise ProtocolError(f"{self.url} does not answer as a broker does: {response.status} {line}")

    def decode(self, data: bytes, kind: Any) -> Any:
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError as error:
            raise ProtocolError(f"{self.url} does not answer as a broker does: {error}") from None

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
