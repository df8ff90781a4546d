"""/proxy/APPLICATION/: a running master's own page, such as Spark's.

A request goes only to the address that the master registered. No redirect is followed, and no cookie or
credential is passed either way.
"""

import asyncio
import ssl
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import SplitResult, quote, unquote, urlsplit

import httptools
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response, StreamingResponse

from mohair.config.discovery import LOOPBACK
from mohair.manager.links import has_page
from mohair.model.errors import InputError
from mohair.model.records import ApplicationState
from mohair.net.http_middleware import CutShortError, host_name
from mohair.web import JOBS_HOST, RULES, query
from mohair.web.context import RequestContext, Routes

PREFIX = "/proxy/"
VIA = "1.1 mohair"

_SILENCE_S = 60.0
_HEAD_LIMIT_BYTES = 256 << 10
_URL_SAFE = "/:@!$&'()*+,;=%?~[]"
# A master's page that shares our origin may show itself, and do nothing.
_INERT = (
    "default-src 'none'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; font-src 'self'; form-action 'none'"
)
_SENT = (
    *("accept", "accept-encoding", "accept-language", "content-type", "if-modified-since", "if-none-match"),
    *("if-range", "range", "user-agent", "x-requested-with"),
)
_RETURNED = (
    *("accept-ranges", "cache-control", "content-disposition", "content-encoding", "content-length"),
    *("content-range", "content-security-policy", "content-type", "etag", "last-modified", "location", "vary"),
)


def under_name(request: Request, name: str) -> str:
    """The request's own address with another name for this machine. The port is the one the browser used."""
    host = request.headers["host"]
    return f"{request.url.scheme}://{name}{host[len(host_name(host)) :]}{_raw_target(request)}"


async def _proxy(site: RequestContext, request: Request) -> Response:
    report, _ = await site.queries.application(query.application_id(request))
    target = _address(report.tracking_url)
    if target and report.state is ApplicationState.FINISHED:
        return RedirectResponse(target.geturl(), 302)  # What a master names as it leaves is its history page.
    if not target or report.state is not ApplicationState.RUNNING:
        return RedirectResponse(f"/cluster/app/{report.id}", 302)
    base = f"{PREFIX}{report.id}"
    if "rest" not in request.path_params:
        return RedirectResponse(f"{base}/?{request.url.query}".removesuffix("?"), 302)
    name = host_name(request.headers.get("host", ""))
    # Only a browser on this machine knows the other name, and it would not send its cookie there.
    can_isolate = name in RULES.host_names and not site.security.demands_tokens
    isolated = can_isolate and name == JOBS_HOST
    if can_isolate and not isolated and request.headers.get("sec-fetch-dest") == "document":
        return RedirectResponse(under_name(request, JOBS_HOST))
    head = _head(request, target, report.user, len(body := await request.body()))
    answer = _Answer(bodiless=request.method == "HEAD")
    try:
        await answer.fetch(target, head + body)
    except (OSError, UnicodeError, httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
        why = str(error) or "it was silent for too long"
        raise HTTPException(502, f"The master's page at {target.geturl()} does not answer: {why}") from None
    headers = {name: value for name, value in answer.headers.items() if name in _RETURNED}
    if "location" in headers:
        headers["location"] = _relocated(headers["location"], target, base, site)
    if not can_isolate:
        headers |= {"content-security-policy": _INERT, "x-content-type-options": "nosniff"}
    elif not isolated:
        headers["content-security-policy"] = "sandbox"  # For a browser that does not say what it is fetching.
    return StreamingResponse(answer.body(), answer.status, headers)


async def _sent_here(site: RequestContext, request: Request) -> Response:
    """Where Hadoop's filter in a master sends a browser that came to it directly."""
    return RedirectResponse(PREFIX + _raw_target(request).split("/", 3)[-1], 302)


def _raw_target(request: Request) -> str:
    target: bytes = b"?".join(filter(None, (request.scope["raw_path"], request.scope["query_string"])))
    return target.decode("latin-1")


def _address(registered: str) -> SplitResult | None:
    """Masters may leave out the scheme."""
    with suppress(ValueError):
        url = urlsplit(registered if "://" in registered else f"http://{registered}")
        if has_page(registered) and url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url._replace(netloc=url.netloc.rpartition("@")[2])
    return None


def _head(request: Request, target: SplitResult, user: str, body_bytes: int) -> bytes:
    rest = "".join(request.scope["raw_path"].decode("latin-1").split("/", 3)[3:])
    if ".." in unquote(rest).replace("\\", "/").split("/"):
        raise InputError("a proxied path may not have .. in it")
    path = f"{target.path.rstrip('/')}/{rest}" if rest else target.path or "/"
    question = "&".join(filter(None, (target.query, request.scope["query_string"].decode("latin-1"))))
    headers = {name: request.headers[name] for name in _SENT if name in request.headers} | {
        "host": quote(target.netloc, _URL_SAFE),
        "cookie": f"proxy-user={quote(user, safe='')}",  # Hadoop's filter in a master looks for it.
        "via": VIA,
        "connection": "close",
    }
    if request.method not in ("GET", "HEAD"):
        headers["content-length"] = str(body_bytes)
    line = f"{request.method} {quote(path + '?' * bool(question) + question, _URL_SAFE)} HTTP/1.1"
    return "\r\n".join([line, *map(": ".join, headers.items()), "", ""]).encode("latin-1")


def _relocated(location: str, target: SplitResult, base: str, site: RequestContext) -> str:
    """A redirect within the master's site stays within the proxy."""
    try:
        url = urlsplit(location)
    except ValueError:
        return location
    if url.netloc not in ("", target.netloc, str(site.queries.links.web)) or not (
        url.netloc or url.path.startswith("/")
    ):
        return location
    path, root = url.path, target.path.rstrip("/")
    if not f"{path}/".startswith(f"{base}/"):
        path = base + (path[len(root) :] if f"{path}/".startswith(f"{root}/") else path)
    return url._replace(scheme="", netloc="", path=path).geturl()


async def _connect(target: SplitResult) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    secure = target.scheme == "https"
    context = await asyncio.to_thread(ssl.create_default_context) if secure else None
    port = target.port or (443 if secure else 80)
    # Hadoop's filter in a master sends every caller to the proxy but the proxy, which it knows by its address.
    with suppress(OSError):
        return await asyncio.open_connection(target.hostname, port, ssl=context, local_addr=(LOOPBACK, 0))
    return await asyncio.open_connection(target.hostname, port, ssl=context)


class _Answer:
    """One exchange with a master. The `on_` methods are the parser's to call."""

    def __init__(self, bodiless: bool) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._bodiless = bodiless
        self._complete = False
        self._pieces: deque[bytes] = deque()
        self._parser = httptools.HttpResponseParser(self)

    async def fetch(self, target: SplitResult, request: bytes) -> None:
        """Returns when the headers have come."""
        async with asyncio.timeout(_SILENCE_S):
            self._reader, self._writer = await _connect(target)
            try:
                self._writer.write(request)
                allowance = _HEAD_LIMIT_BYTES
                while not self.status:
                    if allowance < 0 or not (data := await self._reader.read(1 << 16)):
                        raise ConnectionError("its reply was cut short, or has too many headers")
                    allowance -= len(data)
                    self._parser.feed_data(data)
            except BaseException:
                self._writer.close()
                raise

    async def body(self) -> AsyncIterator[bytes]:
        try:
            while True:
                while self._pieces:
                    yield self._pieces.popleft()
                if self._complete:
                    return
                if data := await asyncio.wait_for(self._reader.read(1 << 16), _SILENCE_S):
                    self._parser.feed_data(data)
                elif self.headers.keys() & {"content-length", "transfer-encoding"}:
                    raise CutShortError
                else:
                    return  # It marks its end by closing.
        except (OSError, httptools.HttpParserError) as error:
            raise CutShortError from error
        finally:
            self._writer.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if 200 <= (status := self._parser.get_status_code()) < 600:
            self.status, self._complete = status, self._bodiless

    def on_body(self, body: bytes) -> None:
        self._pieces.append(body)

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)


ROUTES: Routes = [
    ("GET", f"{PREFIX}redirect/{{rest:path}}", _sent_here),
    *(
        (method, f"{PREFIX}{{application}}{rest}", _proxy)
        for method in ("GET", "POST", "PUT", "DELETE")
        for rest in ("", "/{rest:path}")
    ),
]
