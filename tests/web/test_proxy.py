import contextlib
import http.client
import http.server
import json
import socket
import threading

import pytest

from mohair.client import Submission
from mohair.model.records import FinalStatus

BROKEN = {"/short": ("Content-Length", "99"), "/unfinished": ("Transfer-Encoding", "chunked")}


class Page(http.server.BaseHTTPRequestHandler):
    """Says what it was asked, or redirects to its `to`."""

    def do_GET(self):
        _, redirects, location = self.path.partition("?to=")
        self.send_response(302 if redirects else 200)
        self.send_header("Set-Cookie", "theirs=1")
        if redirects:
            self.send_header("Location", location)
        if self.path in BROKEN:
            self.send_header(*BROKEN[self.path])
            self.end_headers()
            self.wfile.write(b"3\r\nabc\r\n")
            return
        self.end_headers()
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.wfile.write(json.dumps({"path": self.path, "headers": dict(self.headers), "body": body}).encode())

    def do_POST(self):
        self.do_GET()

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", "5")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def address():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def register(shared_cluster):
    """Makes an application whose master has this page, and gives its path on the proxy."""
    with shared_cluster.client() as cluster, contextlib.ExitStack() as stack:

        def register(url):
            app = cluster.submit(Submission())
            stack.callback(cluster.kill, app)
            register.master = stack.enter_context(cluster.master(app))
            register.master.register(tracking_url=url)
            return f"/proxy/{app}"

        yield register


def test_a_request_reaches_the_registered_page_without_our_cookies(web, register, address):
    base = register(f"{address}/ui")
    reply = web(
        f"{base}/a%20b/%2F?x=1", "POST", b"data", Cookie="ours=1", Authorization="Basic eDp5", Accept="text/css"
    )
    seen = reply.json
    assert (seen["path"], seen["body"], seen["headers"]["accept"]) == ("/ui/a%20b/%2F?x=1", "data", "text/css")
    assert (seen["headers"]["host"], seen["headers"]["cookie"].partition("=")[0]) == (address, "proxy-user")
    assert "authorization" not in seen["headers"]
    assert (reply.headers["set-cookie"], reply.headers["content-security-policy"]) == (None, "sandbox")
    assert web(base).headers["location"] == f"{base}/"
    assert web(base.replace("/proxy/", "/proxy/redirect/") + "/jobs/?id=1").headers["location"] == f"{base}/jobs/?id=1"
    assert web(f"{base}/", "HEAD").status == 200


def test_no_path_leads_to_another_address(web, register, address):
    base = register(f"http://{address}")
    for rest in ("/127.0.0.1:1/", "@127.0.0.1:1/", "http://127.0.0.1:1/"):
        assert web(f"{base}/{rest}").json["headers"]["host"] == address
    assert web(f"{base}/%2e%2e/x").status == 400


def test_redirects_are_kept_within_the_proxy_and_never_followed(web, register, address):
    base = register(f"http://{address}/ui/")
    for given, passed_on in {
        f"http://{address}/ui/jobs/?a=1": f"{base}/jobs/?a=1",
        "/ui/jobs": f"{base}/jobs",
        f"{web.url}{base}/jobs": f"{base}/jobs",
        "jobs/": "jobs/",
        "http://127.0.0.1:1/": "http://127.0.0.1:1/",
    }.items():
        assert web(f"{base}/?to={given}").headers["location"] == passed_on


def test_a_browser_sees_a_masters_page_under_a_name_that_serves_nothing_else(web, register, address):
    base, jobs = register(address), web.address.replace("127.0.0.1", "jobs.localhost")
    assert web(f"{base}/a?b", Sec_Fetch_Dest="document").headers["location"] == f"http://{jobs}{base}/a?b"
    assert web(f"{base}/a?b", Host=jobs, Sec_Fetch_Dest="document").json["path"] == "/a?b"
    assert web("/ws/v1/cluster/apps/new-application", "POST", Host=jobs).status == 403
    assert web("/cluster", Host=jobs, Sec_Fetch_Dest="document").headers["location"] == f"{web.url}/cluster"
    assert web(f"{register(web.url)}/ws/v1/cluster/info", Host=jobs).status == 403


@pytest.mark.parametrize("url", ["", "file:///nothing", "javascript:alert(1)", "http://[", "http://127.0.0.1:99999"])
def test_without_a_page_of_its_own_it_leads_to_ours(web, register, url):
    base = register(url)
    assert web(f"{base}/").headers["location"] == base.replace("/proxy/", "/cluster/app/")


@pytest.mark.parametrize("path", BROKEN)
def test_a_reply_that_breaks_off_is_not_passed_on_as_whole(web, register, address, shared_cluster, path):
    log = shared_cluster.conf_dir.parent / "cluster.log"
    before = log.read_text().count("Exception in ASGI application")
    with pytest.raises(http.client.IncompleteRead):
        web(register(address) + path)
    assert log.read_text().count("Exception in ASGI application") == before


def test_a_page_that_has_gone(web, register):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # It keeps the port, and refuses.
        base = register(f"127.0.0.1:{deaf.getsockname()[1]}")
        reply = web(f"{base}/")
    assert (reply.status, "does not answer" in reply.text) == (502, True)
    register.master.finish(FinalStatus.SUCCEEDED)
    assert web(f"{base}/jobs").headers["location"] == base.replace("/proxy/", "/cluster/app/")
