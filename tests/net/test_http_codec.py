import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mohair.model.errors import InputError, ProtocolError
from mohair.net.http_codec import HEAD_LIMIT_BYTES, Request, ResponseParser, split_url

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
ORIGIN = split_url("http://127.0.0.1:1")[0]


def parse(data, step=None, method="GET"):
    """Feed `data` in steps of that size, and then the end of the stream if the parser wants more."""
    parser, step = ResponseParser(method), step or len(data) or 1
    body = b"".join(parser.feed(data[at : at + step]) for at in range(0, len(data), step))
    return parser, body if parser.done else body + parser.feed(b"")


@pytest.mark.parametrize("step", [1, 7, None])
@pytest.mark.parametrize(
    ("data", "method", "status", "body", "keep_alive"),
    [
        (OK + b"Content-Length: 3\r\n\r\na\nc", "GET", 200, b"a\nc", True),
        (OK + b"Content-Length: 0\r\n\r\n", "GET", 200, b"", True),
        (OK + b"Content-Length: 3\r\n\r\n", "HEAD", 200, b"", True),
        (OK + b"Content-Length: 1\r\nConnection: Close\r\n\r\na", "GET", 200, b"a", False),
        (OK + b"Content-Length: 1\r\n\r\naHTTP/1.1 200 unasked", "GET", 200, b"a", False),
        (OK + b"\r\nuntil the end", "GET", 200, b"until the end", False),
        (CHUNKED + b"2;x=y\r\nab\r\nA\r\n0123456789\r\n0\r\nT: 1\r\n\r\n", "GET", 200, b"ab0123456789", True),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204\r\n\r\n", "PUT", 204, b"", True),
        (b"HTTP/1.0 404 Gone\nContent-Length: 1\n\na", "GET", 404, b"a", False),
    ],
)
def test_a_response_is_the_same_however_it_arrives(data, method, status, body, keep_alive, step):
    parser, received = parse(data, step, method)
    assert (parser.status, received, parser.done, parser.keep_alive) == (status, body, True, keep_alive)


def test_repeated_and_folded_headers_are_joined():
    parser, _ = parse(OK + b"A: 1\r\na:2 \r\nB: x\r\n\ty\r\n\r\n")
    assert parser.headers == {"a": "1, 2", "b": "x y"}


@pytest.mark.parametrize(
    "data",
    [
        b"\x15\x03\x03\x00\x02",
        b"HTTP/1.1 999 Odd\r\n\r\n",
        OK + b"A: b\rc\r\n\r\n",
        OK + b"A : b\r\n\r\n",
        OK + b"Content-Length: -1\r\n\r\n",
        OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        OK + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        CHUNKED + b"-1\r\n",
        CHUNKED + b"1\r\nab\r\n",
        OK + b"A: " + b"x" * HEAD_LIMIT_BYTES,
        b"HTTP/1.1 100 Continue\r\n\r\n" * 20_000,
        CHUNKED + b"0\r\n" + b"T: 1\r\n" * 50_000,
    ],
    ids=lambda data: str(data[17:60]),
)
def test_a_malformed_or_endless_head_is_refused(data):
    with pytest.raises(ProtocolError):
        parse(data, 4096)


@pytest.mark.parametrize(
    "data", [b"", OK, OK + b"Content-Length: 2\r\n\r\na", CHUNKED + b"1\r\na\r\n", CHUNKED + b"fffffffffffffff\r\na"]
)
def test_a_part_is_never_taken_for_the_whole(data):
    with pytest.raises(ConnectionError, match="hung up"):
        parse(data)


@given(st.sampled_from([b"", OK, CHUNKED]), st.binary())
def test_any_bytes_are_a_response_or_a_known_error(start, rest):
    with contextlib.suppress(ProtocolError, ConnectionError):
        assert parse(start + rest)[0].done


def test_a_body_is_always_framed():
    head = b"GET / HTTP/1.1\r\nhost: 127.0.0.1:1\r\n"
    assert list(Request(ORIGIN, "/").encode()) == [head + b"\r\n"]
    assert list(Request(ORIGIN, "/", body=b"a").encode()) == [head + b"content-length: 1\r\n\r\na"]
    streamed = b"".join(Request(ORIGIN, "/", body=[b"a", b"", b"bc"]).encode())
    assert streamed == head + b"transfer-encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n"


@pytest.mark.parametrize(("target", "value"), [("/a b", ""), ("/\xe9", ""), ("/\r\n", ""), ("/", "a\nb: c")])
def test_a_path_or_a_header_cannot_add_lines(target, value):
    with pytest.raises(InputError):
        Request(ORIGIN, target, headers={"x": value}).encode()


def test_a_url_is_split_without_its_password_and_refused_without_its_token():
    origin, target = split_url("https://ann:secret@[::1]?a=1#b")
    assert (str(origin), origin.host, origin.port, target) == ("https://[::1]", "::1", 443, "/?a=1")
    for url in ("ftp://127.0.0.1/token", "http:///token", "http://127.0.0.1:99999/token", "http://a b/token"):
        with pytest.raises(InputError) as refusal:
            split_url(url)
        assert "token" not in str(refusal.value)
