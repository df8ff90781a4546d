"""The one HTTP client and what is built on it, against scripted servers on loopback."""

import asyncio
import contextlib
import http.server
import os
import socket
import ssl
import threading
from types import SimpleNamespace

import pytest
import trustme

from mohair.broker.transport import Transport
from mohair.model.errors import AuthenticationError, FileSystemError, InputError, ProtocolError, UnreachableError
from mohair.model.requests import LocalFile
from mohair.net import hadoop_web
from mohair.net.http_client import ConnectError, HttpClient, fetch
from mohair.net.http_codec import Request, split_url
from mohair.node.localizer import fetcher
from mohair.storage.webhdfs import WebHdfs


def reply(status=200, body=b"ok", *headers):
    return "\r\n".join([f"HTTP/1.1 {status} X", *headers, f"Content-Length: {len(body)}", "", ""]).encode() + body


@contextlib.contextmanager
def serving(*script, tls=None, tunnel_tls=None):
    """Answer with each of `script`, and then with 200. None hangs up, and an event is silence until it is set.

    As a forward proxy, it is itself the far end of any tunnel.
    """
    script, seen = list(script), []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            request = SimpleNamespace(line=f"{self.command} {self.path}", headers=self.headers)
            request.port, request.body = (
                self.client_address[1],
                self.rfile.read(int(self.headers["content-length"] or 0)),
            )
            seen.append(request)
            answer = script.pop(0) if script else reply()
            if isinstance(answer, threading.Event):
                answer.wait()
            self.close_connection = not isinstance(answer, bytes)
            if not self.close_connection:
                self.wfile.write(answer)

        do_POST = do_PUT = do_GET  # noqa: N815

        def do_CONNECT(self):
            self.do_GET()
            with tunnel_tls.wrap_socket(self.connection.dup(), server_side=True) as inner:
                Handler(inner, self.client_address, self.server)
            self.close_connection = True

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


@pytest.fixture
def client():
    with contextlib.closing(HttpClient()) as client:
        yield client


@pytest.fixture
def refusing():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture(scope="module")
def tls():
    authority, server, client = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    return SimpleNamespace(server=server, client=client)


def call(client, url, method="GET", **options):
    with client.send(Request(*split_url(url), method), **options) as response:
        return response.read()


def test_a_connection_is_kept_only_if_its_response_was_read_whole(client):
    with serving(reply(), reply(200, bytes(1 << 17))) as (url, seen):
        call(client, url)
        with client.send(Request(*split_url(url))) as response:
            assert response.read(3) == bytes(3)
        assert call(client, url) == b"ok"
    assert seen[0].port == seen[1].port != seen[2].port


@pytest.mark.parametrize(("method", "options"), [("GET", {}), ("POST", {"idempotent": True})])
def test_an_idempotent_request_survives_the_loss_of_a_kept_connection(client, method, options):
    with serving(reply(), None) as (url, seen):
        assert [call(client, url, method, **options) for _ in range(2)] == [b"ok"] * 2
    assert len(seen) == 3


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_any_other_request_is_sent_once_on_a_new_connection(client, method):
    with serving(reply(), None) as (url, seen):
        call(client, url)
        with pytest.raises(UnreachableError, match="hung up"):
            call(client, url, method)
    assert len(seen) == len({each.port for each in seen}) == 2


def test_a_silent_server_is_not_asked_again(client):
    with serving(reply(), silence := threading.Event()) as (url, _):
        call(client, url)
        with pytest.raises(UnreachableError, match="timed out"):
            call(client, url, timeout=0.05)
        silence.set()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_use_its_parents_connection(client):
    with serving() as (url, seen):
        call(client, url)
        if not (child := os.fork()):
            try:
                call(client, url)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        call(client, url)
    assert seen[0].port == seen[2].port != seen[1].port


def test_few_connections_are_kept(client, monkeypatch):
    monkeypatch.setattr("mohair.net.http_client._MAX_IDLE", 1)
    with serving() as (first, seen), serving() as (second, _):
        for url in (first, second, first):
            call(client, url)
    assert seen[0].port != seen[1].port


def fetched(url):
    async def run():
        *_, body = await fetch(Request(*split_url(url)), 60, "127.0.0.1")
        return b"".join([piece async for piece in body])

    return asyncio.run(run())


@pytest.mark.parametrize("blocking", [True, False])
def test_each_failure_has_one_kind_in_both_forms(client, refusing, tls, blocking):
    get = (lambda url: call(client, url)) if blocking else fetched
    with pytest.raises(ConnectError, match=f"cannot reach http://{refusing}: "):
        get(f"http://{refusing}/")
    with serving(b"SSH-2.0\r\n", None) as (url, _):
        with pytest.raises(ProtocolError, match="does not answer in HTTP"):
            get(url)
        with pytest.raises(UnreachableError, match="hung up"):
            get(url)
        assert get(url) == b"ok"
    with serving(tls=tls.server) as (url, _), pytest.raises(AuthenticationError, match="certificate is not trusted"):
        get(url)


def test_redirects_and_proxy_variables_are_ignored(client, monkeypatch):
    with serving() as (other, strays), serving(reply(307, b"moved", f"Location: {other}/")) as (url, _):
        monkeypatch.setenv("http_proxy", other)
        monkeypatch.setenv("no_proxy", "")
        assert call(client, url) == b"moved"
    assert not strays


def test_https_is_tunnelled_through_a_proxy_whose_password_goes_no_further(tls, refusing):
    with serving(tunnel_tls=tls.server) as (proxy, seen):
        with contextlib.closing(HttpClient(lambda: tls.client, lambda _: proxy.replace("//", "//a:%40@"))) as client:
            assert call(client, f"https://{refusing}/file") == b"ok"
        requests = [(each.line, each.headers["proxy-authorization"]) for each in seen]
    assert requests == [(f"CONNECT {refusing}", "Basic YTpA"), ("GET /file", None)]


@pytest.fixture
def relaying(tls):
    """A forward proxy that speaks only TLS. It gives its URL, and the heads of the requests that it has read."""
    heads = []

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def serve(reader, writer):
        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(head.split()[1].partition(b":")[2]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async def through(work):
        async with await asyncio.start_server(serve, "127.0.0.1", ssl=tls.server) as server:
            return await asyncio.to_thread(work, f"https://a:%40@127.0.0.1:{server.sockets[0].getsockname()[1]}")

    return lambda work: asyncio.run(through(work)), heads


def test_an_https_proxy_is_asked_for_a_tunnel_inside_tls_and_the_server_has_its_own_inside_that(tls, relaying):
    (through, heads), large = relaying, os.urandom(1 << 18)

    def work(proxy):
        with contextlib.closing(HttpClient(lambda: tls.client, lambda _: proxy)) as client:
            assert [call(client, url), call(client, url)] == [large, b"ok"]
            with client.send(Request(*split_url(url), "PUT", body=large)) as response:
                assert (response.read(), seen[-1].body) == (b"ok", large)
            with pytest.raises(UnreachableError, match="hung up"):
                call(client, url, "POST")
            with pytest.raises(AuthenticationError, match="not trusted"):
                call(client, url.replace("127.0.0.1", "localhost"))

    with serving(reply(200, large), reply(), reply(), None, tls=tls.server) as (url, seen):
        through(work)
    assert [head.startswith(b"CONNECT ") and b"Basic YTpA" in head for head in heads] == [True] * 4
    assert not any(each.headers["proxy-authorization"] for each in seen)


def test_an_https_proxy_that_is_not_trusted_is_told_nothing(relaying, refusing):
    through, heads = relaying
    with pytest.raises(AuthenticationError, match="not trusted"):
        through(lambda proxy: call(HttpClient(proxy_for=lambda _: proxy), f"https://{refusing}"))
    assert not heads


@pytest.mark.parametrize(
    "body",
    [
        b"{}",
        b'{"FileStatus": 1, "FileStatuses": [], "Location": 1}',
        b'{"FileStatus": {"type": "FILE"}, "FileStatuses": {"FileStatus": ""}}',
        b'{"FileStatus": {"type": "FILE", "length": "1", "modificationTime": 1}, "FileStatuses": {"FileStatus": [{}]}}',
        b"[1]",
    ],
)
def test_webhdfs_explains_json_of_another_form(body, tmp_path):
    identity = SimpleNamespace(real_user="ann", acting_for="")
    with (
        serving(*[reply(200, body)] * 4) as (url, _),
        contextlib.closing(hadoop_web.HadoopWeb(identity, tmp_path)) as web,
    ):
        files = WebHdfs("name", [url], web, None, named=True)
        for use in (files.stat, files.entries, lambda at: files.read(at, 0, 1), lambda at: files.write(at, [b""])):
            with pytest.raises(FileSystemError, match="hdfs://name/a: "):
                use("/a")


def test_a_spnego_ticket_is_shown_on_demand_and_its_cookie_goes_only_to_that_server(tmp_path, monkeypatch):
    monkeypatch.setattr(hadoop_web, "_spnego_header", lambda host: f"Negotiate {host}")
    challenge = reply(401, b"", "WWW-Authenticate: Basic", "WWW-Authenticate: Negotiate")
    accepted = reply(200, b"1", "Set-Cookie: other=1", 'Set-Cookie: hadoop.auth="u=ann"; Path=/')
    with (
        serving(challenge, accepted, reply(), challenge, challenge) as (url, seen),
        serving() as (other, seen_by_other),
        contextlib.closing(hadoop_web.HadoopWeb(None, tmp_path)) as web,
    ):
        assert [web.json(each) for each in (url, url, other)] == [(200, 1), (200, "ok"), (200, "ok")]
        with pytest.raises(AuthenticationError, match="run kinit again"):
            web.json(url)
    shown = [each.headers["authorization"] or each.headers["cookie"] for each in seen + seen_by_other]
    ticket, cookie = "Negotiate 127.0.0.1", 'hadoop.auth="u=ann"'
    assert shown == [None, ticket, cookie, cookie, ticket, None]


@pytest.mark.parametrize(
    "body",
    ["full", {"message": "full"}, {"RemoteException": {"message": "full\n\tat Java"}}, {"RemoteException": "full"}],
)
def test_a_daemons_refusal_is_explained_whatever_its_shape(body):
    assert hadoop_web.error_message(403, body) == "full (HTTP 403)"


def test_a_brokers_call_goes_to_the_first_that_listens(refusing):
    with serving() as (url, seen), contextlib.closing(Transport(f"{refusing},{url}/base/", None)) as transport:
        assert transport.call("POST", "/v1", {"a": 1}) == transport.call("GET", "/v1") == b"ok"
    assert (seen[0].line, seen[0].body, seen[0].port) == ("POST /base/v1", b'{"a":1}', seen[1].port)


@pytest.fixture
def download(monkeypatch):
    """Reads a URL as a node's fetcher does."""

    def download(url):
        origin, path = split_url(url)
        file = LocalFile(path, 0, scheme=origin.scheme, host=origin.host, port=origin.port)
        return b"".join(data for _, data in fetcher._from_web(file))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield download
    fetcher._http.cache_clear()


def test_a_download_follows_a_few_redirects_and_only_to_http(download, refusing):
    script = [reply(302, b"", "Location: a b"), reply(), reply(302, b"", f"Location: ftp://{refusing}/")]
    with serving(*script, *[reply(307, b"", "Location: /")] * 11) as (url, seen):
        assert (download(f"{url}/d/f"), seen[1].line) == (b"ok", "GET /d/a%20b")
        with pytest.raises(InputError, match="not an http"):
            download(url)
        with pytest.raises(FileSystemError, match="redirected more than 10 times"):
            download(url)


def test_a_download_uses_the_proxy_variables_but_not_for_a_staging_store(download, monkeypatch):
    with serving() as (proxy, proxied), serving() as (url, direct):
        monkeypatch.setenv("http_proxy", proxy)
        download(f"{url}/exempt")
        fetcher._http.cache_clear()
        monkeypatch.setenv("no_proxy", "")
        download(f"{url}/public")
        list(fetcher._download(f"{url}/shipped", use_proxies=False))
    assert [each.line for each in proxied] == [f"GET {url}/public"]
    assert [each.line for each in direct] == ["GET /exempt", "GET /shipped"]
