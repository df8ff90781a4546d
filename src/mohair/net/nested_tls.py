"""TLS to a server inside TLS to a forward proxy. `ssl` cannot wrap a socket twice: it would write past the first."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_RECEIVE_BYTES = 64 << 10


class NestedTls:
    """A TLS connection to `host` that `outer` carries. It has the methods of a socket that an HTTP client needs."""

    def __init__(self, context: ssl.SSLContext, outer: ssl.SSLSocket, host: str) -> None:
        self.gettimeout, self.settimeout = outer.gettimeout, outer.settimeout
        self.shutdown, self.close = outer.shutdown, outer.close
        self._outer = outer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self.getpeercert = self._tls.getpeercert
        self._carry_out(self._tls.do_handshake)

    def sendall(self, data: bytes) -> None:
        self._carry_out(lambda: self._tls.write(data))

    def recv(self, size_bytes: int) -> bytes:
        with suppress(ssl.SSLEOFError):  # As with a socket of `ssl`, it is for HTTP to see that something is missing.
            return self._carry_out(lambda: self._tls.read(size_bytes))
        return b""

    def _carry_out(self, operation: Callable[[], T]) -> T:
        while True:
            try:
                result = operation()
            except ssl.SSLWantReadError:
                self._outer.sendall(self._outgoing.read())
                if data := self._outer.recv(_RECEIVE_BYTES):
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()
            else:
                self._outer.sendall(self._outgoing.read())
                return result
