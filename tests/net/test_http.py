import asyncio
import contextlib
import http.client
import os
import socket
import subprocess
import sys
import threading

import pytest
import uvloop

from mohair.model.errors import InputError
from mohair.net.http_middleware import HttpRules
from mohair.net.http_server import HttpServer
from mohair.net.listening import listen

needs_root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root, to be another user")


async def echo(scope, receive, send):
    body = (await receive())["body"]
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body})


@contextlib.contextmanager
def serving(load=lambda: echo, **rules):
    loop, server = uvloop.new_event_loop(), HttpServer(load, HttpRules(**rules))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    with listen([0]) as listener:
        try:
            asyncio.run_coroutine_threadsafe(server.start(listener), loop).result()
            yield listener.getsockname()[1]
        finally:
            asyncio.run_coroutine_threadsafe(server.close(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


@pytest.fixture(scope="module")
def port():
    with serving(body_limit_bytes=100) as port:
        yield port


def ask(port, method="POST", body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, "/", body, {name.replace("_", "-"): value for name, value in headers.items()})
        reply = connection.getresponse()
        return reply.status, reply.read()


def as_another_user(port, header):
    program = """
import os, socket, sys, encodings.idna
os.setuid(65534)
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
    connection.sendall(f"GET / HTTP/1.1\\r\\nHost: localhost\\r\\n{sys.argv[2]}\\r\\n\\r\\n".encode())
    print(connection.recv(12).decode()[-3:])
"""
    return int(subprocess.check_output([sys.executable, "-c", program, str(port), header]))


def test_the_application_is_loaded_once_and_only_when_wanted():
    loads = []
    with serving(lambda: loads.append(1) or echo) as port:
        assert not loads
        assert [ask(port, body=b"hi"), ask(port)] == [(200, b"hi"), (200, b"")]
    assert loads == [1]


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("POST", {"Host": "LOCALHOST:9", "Origin": "http://localhost:9", "Sec_Fetch_Site": "same-origin"}, 200),
        ("GET", {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}, 200),
        ("GET", {"Host": "rebound.example"}, 403),
        ("GET", {"Host": "localhost.example:80"}, 403),
        ("GET", {"Host": ""}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("POST", {"Host": "localhost:9", "Origin": "http://localhost:10"}, 403),
        ("POST", {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}, 403),
        ("GET", {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "script"}, 403),
        ("GET", {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "iframe"}, 403),
    ],
)
def test_hosts_and_origins(port, method, headers, status):
    assert ask(port, method, **headers)[0] == status


def test_a_body_has_a_limit_however_it_is_sent(port):
    assert ask(port, body=b"x" * 100) == ask(port, body=iter([b"x" * 50] * 2)) == (200, b"x" * 100)
    refusal = 413, b"a request's body may have at most 100 bytes\n"
    assert ask(port, body=b"x" * 101) == ask(port, body=iter([b"x" * 60] * 2)) == refusal
    assert ask(port, Content_Length=str(1 << 40)) == refusal


def test_headers_have_a_limit(port):
    def answer(head):
        with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as reply:
            connection.sendall(head)
            return reply.read()

    start = b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nCookie: "
    assert answer(start.ljust(65_532, b"x") + b"\r\n\r\n").startswith(b"HTTP/1.1 200")
    assert b"at most 65,536 bytes" in answer(start.ljust(65_533, b"x") + b"\r\n\r\n")
    assert b"at most 65,536 bytes" in answer(b"GET /".ljust(65_537, b"x"))


def test_a_small_response_leaves_in_one_write_and_a_head_alone_is_not_held_back(port):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\nhi")
        assert connection.recv(4096).endswith(b"hi\r\n0\r\n\r\n")
    assert ask(port, "HEAD") == ask(port, "HEAD", Connection="close") == (200, b"")


def test_a_credential_stands_in_for_the_host_check():
    with serving(credential=("barley", "sesame")) as port:
        assert ask(port)[0] == ask(port, Host="broker.example", Authorization="Bearer sesame")[0] == 200
        assert ask(port, Authorization="Bearer s\xe9same")[0] == 401
        assert ask(port, Host="broker.example")[0] == 403


@needs_root
def test_another_user_needs_a_credential(port):
    assert as_another_user(port, "Authorization: Bearer ") == 403
    with serving(credential="sesame") as port:
        assert as_another_user(port, "Accept: */*") == 401
        assert as_another_user(port, "Authorization: Bearer sesame") == 200


def test_listening_wider_needs_a_credential():
    with socket.socket() as unbound, pytest.raises(InputError, match="needs a credential"):
        asyncio.run(HttpServer(lambda: echo).start(unbound))
