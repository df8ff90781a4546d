"""HTTP calls to Hadoop's daemons, with SPNEGO and HTTPS. They block."""

import functools
import html
import ipaddress
import json
import re
import ssl
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from mohair.auth.identity import Identity, canonical_name
from mohair.auth.trust import tls_context
from mohair.model.errors import AuthenticationError, ProtocolError, UnreachableError
from mohair.net.client import CALL_TIMEOUT_S, CONNECT_TIMEOUT_S

_JSON_LIMIT_BYTES = 64 << 20


class HttpClient:
    """A daemon's web port may ask for Kerberos or not, whatever its RPC does, so a ticket is shown on demand."""

    def __init__(self, identity: Identity, conf: Path) -> None:
        self._identity = identity
        self._conf = conf
        self._cookies: dict[str, str] = {}

    def url(self, base: str, query: Mapping[str, object] = {}, named: bool = True) -> str:
        """With the parameters that say who is calling. A server that wants Kerberos ignores the name."""
        identity = self._identity
        who = {"user.name": identity.real_user} if named else {}
        acting = {"doAs": identity.acting_for} if identity.acting_for and "delegation" not in query else {}
        return f"{base}?{urlencode({**query, **who, **acting})}"

    def json(self, url: str) -> tuple[int, Any]:
        """The status, and what came with it: JSON, or else a line of text."""
        with self.open(url) as reply:
            return reply.status, content(reply)

    @contextmanager
    def open(self, url: str, method: str = "GET", body: Iterable[bytes] | None = None) -> Iterator[HTTPResponse]:
        """Redirects are the caller's to follow. Only a request with no body can answer a challenge."""
        parts = urlsplit(url)
        origin, host = f"{parts.scheme}://{parts.netloc}", parts.hostname or ""
        headers = {"Accept": "application/json, */*;q=0.5", "X-XSRF-HEADER": "1"}
        headers |= {"Cookie": self._cookies[origin]} if origin in self._cookies else {}
        headers |= {"Content-Type": "application/octet-stream"} if body is not None else {}
        while True:
            with _explained(origin), closing(self._connect(url)) as connection:
                connection.request(method, f"{parts.path}?{parts.query}", body, headers)
                with connection.getresponse() as reply:
                    if reply.status != 401:
                        if cookie := re.search(r'hadoop\.auth="?[^";]+"?', reply.getheader("Set-Cookie", "")):
                            self._cookies[origin] = cookie[0]
                        yield reply
                        return
                    negotiates = "negotiate" in reply.getheader("WWW-Authenticate", "").lower()
            if not negotiates or body is not None or "Authorization" in headers:
                advice = "run kinit again" if negotiates else "it wants a kind of login that Mohair does not have"
                raise AuthenticationError(f"{origin} does not accept who you are (HTTP 401); {advice}")
            headers.pop("Cookie", None)
            headers["Authorization"] = _negotiation(host)

    def _connect(self, url: str) -> HTTPConnection:
        parts = urlsplit(url)
        if parts.scheme == "https":
            connection: HTTPConnection = HTTPSConnection(parts.netloc, timeout=CONNECT_TIMEOUT_S, context=self._tls)
        else:
            connection = HTTPConnection(parts.netloc, timeout=CONNECT_TIMEOUT_S)
        connection.connect()
        connection.sock.settimeout(CALL_TIMEOUT_S)
        return connection

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return tls_context(self._conf)


def content(reply: HTTPResponse) -> Any:
    data = reply.read(_JSON_LIMIT_BYTES)
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        text = html.unescape(re.sub(r"<[^<>]*>", " ", data[:4096].decode(errors="replace")))
        return " ".join(text.split())[:300]


def error_message(status: int, body: Any) -> str:
    """Why a daemon refused, from what `content` gave."""
    remote = body.get("RemoteException", body) if isinstance(body, dict) else {"message": body}
    message = str(remote.get("message") or "").partition("\n")[0]
    return f"{message} (HTTP {status})".strip()


def _negotiation(host: str) -> str:
    from mohair.auth.kerberos import GssContext

    with suppress(ValueError):  # Kerberos knows a host by its name.
        host = canonical_name(str(ipaddress.ip_address(host)))
    context = GssContext(f"HTTP@{host}", by_host=True)
    return "Negotiate " + b64encode(context.step(b"")).decode()


@contextmanager
def _explained(origin: str) -> Iterator[None]:
    try:
        yield
    except UnreachableError:
        raise
    except ssl.SSLCertVerificationError as error:
        raise AuthenticationError(
            f"the certificate of {origin} is not trusted ({error.verify_message}); name the cluster's trust store "
            "in ssl-client.xml, or a PEM file in SSL_CERT_FILE"
        ) from None
    except OSError as error:
        raise UnreachableError(f"cannot reach {origin}: {error.strerror or error}") from None
    except (HTTPException, UnicodeError) as error:
        raise ProtocolError(
            f"{origin} did not answer in HTTP ({type(error).__name__}); check yarn.http.policy and dfs.http.policy"
        ) from None
