"""The HTTP service, as any client sees it, and the library's client on a bad network."""

import asyncio
import contextlib
import http.client
import json
import re
import time
from types import SimpleNamespace

import pytest

from mohair.broker import AsyncBroker, Broker
from mohair.broker.credentials import read_credentials
from mohair.client import AccessDeniedError, InputError, UnreachableError
from tests.broker.pretend import PretendCluster, on_a_thread, service
from tests.broker.world import gib, refused
from tests.support import until

TOKENS = {name: f"{name}-0123456789abcdef" for name in ("ann", "bob", "ops")}
LEASE_S = 600
ONE_GIB = {"node": "roomy", "memory": "1 GiB"}


@pytest.fixture
def cluster():
    return PretendCluster()


@pytest.fixture
def url(cluster):
    with service(cluster, {"admin.users": "ops", "client.events.kept": 6}, {v: k for k, v in TOKENS.items()}) as url:
        yield url


@pytest.fixture
def lasting(cluster, monkeypatch):
    """A service whose leases no slow machine can outlast, though its clients renew them twenty times a second."""
    monkeypatch.setattr("mohair.broker.http_backend._HEARTBEATS_PER_LEASE", LEASE_S * 20)
    with service(cluster, {"client.lease.ms": LEASE_S * 1000}) as url:
        yield url


@pytest.fixture
def skip_a_lease(monkeypatch):
    """Puts the clocks of the service and its clients forward."""
    skipped = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped))
    clock.monotonic_ns = lambda: int(clock.monotonic() * 1e9)
    for module in ("http_backend", "shell"):
        monkeypatch.setattr(f"mohair.broker.{module}.time", clock)
    return lambda: skipped.append(LEASE_S)


def send(url, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    content = body if isinstance(body, bytes | None) else json.dumps(body)
    connection.request(method, path, content, {"Connection": "close"} | (headers or {}))
    return connection.getresponse()


def ask(url, method, path, body=None, **headers):
    with send(url, method, path, body, headers) as response:
        text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader("content-type", "") else text


def register(url):
    return f"/v1/clients/{ask(url, 'POST', '/v1/clients', {'id': 'me'})[1]['handle']}"


def messages(stream):
    fields = {}
    for line in map(bytes.decode, stream):
        if match := re.match(r"(\w+): (.*)", line):
            fields[match[1]] = match[2]
        elif fields:
            yield fields.get("id") or fields["event"], json.loads(fields["data"])
            fields = {}


class Relay:
    """Passes bytes to the service while it is `open`. `cut` drops every connection."""

    def __init__(self, url):
        self.open, self._port, self._writers, self._tasks = True, int(url.rpartition(":")[2]), [], []

    async def __aenter__(self):
        self._loop, self._server = asyncio.get_running_loop(), await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        await self._drop()
        await asyncio.gather(*self._tasks)

    def cut(self):
        asyncio.run_coroutine_threadsafe(self._drop(), self._loop).result()

    async def _drop(self):
        self.open = False
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self, reader, writer):
        self._tasks.append(asyncio.current_task())
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [writer, inner_writer]
        await asyncio.gather(self._copy(reader, inner_writer), self._copy(inner_reader, writer))

    async def _copy(self, reader, writer):
        with contextlib.suppress(OSError):
            while self.open and (data := await reader.read(65536)):
                writer.write(data)
        writer.close()


def test_a_stream_resumes_where_it_was_dropped_and_is_flushed_before_it_ends(url):
    me = register(url)
    status, report = ask(url, "POST", f"{me}/reservations", {"id": "one", "asks": [ONE_GIB]})
    assert (status, report["status"], report["parts"][0]["memory_mib"]) == (200, "PENDING", -1)
    with send(url, "GET", f"{me}/events") as stream:
        number, event = next(messages(stream))
        assert (number, event["echo"], event["reservation"]["id"]) == ("1", True, "one")
    until(lambda: ask(url, "GET", f"{me}/reservations/one")[1]["status"] == "ALLOCATED")
    with send(url, "GET", f"{me}/events", headers={"Last-Event-ID": "1"}) as stream:
        ask(url, "POST", "/v1/admin/release", {"handles": [me.rpartition("/")[2]]})
        *events, last = messages(stream)
    assert [(number, e["reservation"]["status"]) for number, e in events] == [("2", "ALLOCATED"), ("3", "RELEASED")]
    assert last == ("end", {"reason": "an admin released it"})


def test_a_stream_cannot_resume_past_what_is_kept(url):
    me = register(url)
    for number in range(8):
        ask(url, "POST", f"{me}/reservations", {"id": f"r{number}", "asks": [ONE_GIB | {"node": "full"}]})
    assert ask(url, "GET", f"{me}/events?after=1") == (
        410,
        {"code": 103, "message": "the events from 2 to 2 are no longer kept"},
    )
    assert [ask(url, "GET", f"{me}/events?after={after}")[0] for after in ("9", "-1", "x")] == [400] * 3


@pytest.mark.parametrize(
    ("body", "status", "code", "words"),
    [
        (b"{", 400, 10, "the body is wrong"),
        (b'{"id": "\xff"}', 400, 10, "the body is wrong"),
        (b"[" * 100_000, 400, 10, "Expected `object`"),
        ({"asks": [ONE_GIB]}, 400, 177, "no id"),
        ({"id": "x", "asks": [ONE_GIB | {"cores": 1}]}, 400, 10, "unknown field `cores` - at `$.asks[0]`"),
        ({"id": "x", "asks": [ONE_GIB | {"node": "Roomier"}]}, 400, 175, "no node is named 'Roomier'"),
        ({"id": "x", "asks": [ONE_GIB | {"vcores": 9}]}, 400, 173, "it has 8 GiB, 8 vcores"),
        ({"id": "x", "asks": [ONE_GIB], "queue": "closed"}, 403, 400, "not for you"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_carry_a_code_and_a_line(url, body, status, code, words):
    answered, failure = ask(url, "POST", f"{register(url)}/reservations", body)
    assert (answered, failure["code"], set(failure)) == (status, code, {"code", "message"})
    assert words in failure["message"]


def test_a_fault_shows_the_caller_no_detail(url, monkeypatch):
    monkeypatch.setattr("mohair.broker.core.reports.overview", lambda state: 1 / 0)
    failure = {"code": 1, "message": "the broker has a fault; its log has the details"}
    assert ask(url, "GET", "/v1/admin/overview") == (500, failure)


def test_a_handle_is_bound_to_its_caller_and_admin_calls_to_admins(url):
    with Broker.connect(url, token=TOKENS["ann"]) as anns, Broker.connect(url, token=TOKENS["ops"]) as ops:
        me = anns.client()
        held = me.reserve([gib("full")])
        bob = {"Authorization": f"Bearer {TOKENS['bob']}"}
        for method, rest in (("DELETE", f"reservations/{held.id}"), ("GET", "events"), ("POST", "heartbeat")):
            assert ask(url, method, f"/v1/clients/{me.handle}/{rest}", **bob)[1]["code"] == 102
        ask(url, "DELETE", f"/v1/clients/{me.handle}", **bob)
        assert ask(url, "GET", "/", **bob)[0] == 403
        with refused(150):
            anns.empty_cache()
        with refused(400):
            me.reserve([gib("full")], user="bob")
        assert [(each.id, each.user) for each in ops.overview().reservations] == [(held.id, "ann")]
    with pytest.raises(AccessDeniedError, match="credential is wrong"):
        Broker.connect(url, token="x" * 16).nodes()


def test_the_status_page_and_its_filters(url):
    with Broker.connect(url) as broker, broker.client(address="<script>") as me:
        held = me.reserve([gib("roomy")], queue="Big&<b>").wait(60)
        other = me.reserve([gib("full")], gang=True)
        page = ask(url, "GET", "/")[1]
        assert all(text in page for text in (held.id, "1 GiB, 0 vcores", "root.Big&amp;&lt;b&gt;", "&lt;script&gt;"))
        assert "<script" not in page
        assert other.id not in ask(url, "GET", "/?queue=root.Big%26%3Cb%3E")[1]
        for query, ids in (("node=full", [other.id]), (f"handle={me.handle}", [held.id, other.id])):
            assert [r["id"] for r in ask(url, "GET", f"/v1/admin/overview?{query}")[1]["reservations"]] == ids
        paths = ("/v1/admin/overview?reservation=gone", "/v1/admin/overview?colour=red", "/v2")
        assert [ask(url, "GET", path)[0] for path in paths] == [404, 400, 404]
        assert 'mohair_broker_call_seconds_count{call="reserve"} 2.0' in broker.metrics()
        held.release()
        for query, expected in ((f"reservation={held.id}", 404), ("handle=%3Cscript", 404), ("colour=red", 400)):
            status, page = ask(url, "GET", f"/?{query}")
            assert (status, "Show all</a>" in page, "<script" in page) == (expected, True, False)


def test_the_description_is_whole_and_true(url):
    described = ask(url, "GET", "/openapi.json")[1]
    schemas = described["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(described))) == set(schemas)
    assert len([method for methods in described["paths"].values() for method in methods]) == 14
    report = ask(url, "POST", f"{register(url)}/reservations", {"id": "one", "asks": [ONE_GIB]})[1]
    assert set(report) == set(schemas["ReservationReport"]["properties"])


def test_a_client_that_is_cut_off_for_a_while_misses_nothing(cluster):
    with service(cluster) as url, on_a_thread(Relay(url)) as relay, Broker.connect(relay.url) as broker:
        me = broker.client()
        held = [me.reserve([gib("roomy")]).wait(60) for _ in range(3)]
        relay.cut()
        for each in held[:2]:
            cluster.preempt(each.parts[0].containers[0])
        until(lambda: len(Broker.connect(url).overview().reservations) == 1)
        relay.open = True
        until(lambda: held[1].status == "PREEMPTED")
        held[2].release()
        me.close()
        assert [event.number for event in me.events()] == list(range(1, 10))


def test_a_client_that_stays_cut_off_is_dropped_and_knows_it(skip_a_lease, lasting):
    with (
        on_a_thread(Relay(lasting)) as relay,
        Broker.connect(lasting) as watcher,
        Broker.connect(relay.url) as broker,
    ):
        held = broker.client().reserve([gib("full")])
        relay.cut()
        # More than once, since a last heartbeat may still be on its way.
        until(lambda: skip_a_lease() or (held.status == "LOST" and not watcher.overview().reservations))
        assert "mohair_broker_clients_lost_total 1.0" in watcher.metrics()


def test_what_a_failed_or_cancelled_call_may_have_left_is_released(lasting):
    async def cancelled(url):
        async with AsyncBroker.connect(url) as broker, broker.client() as me:
            call = asyncio.create_task(me.reserve([gib("full")]))
            await asyncio.sleep(0)
            call.cancel()
            return await anext(event.reservation async for event in me.events() if event.status.ended)

    assert asyncio.run(cancelled(lasting)).reason == ""
    with on_a_thread(Relay(lasting)) as relay, Broker.connect(relay.url) as broker, broker.client() as me:
        held = me.reserve([gib("full")])
        relay.cut()
        with pytest.raises(UnreachableError, match="cannot reach the broker"):
            held.release()
        relay.open = True
        until(lambda: held.status == "RELEASED")


def test_a_credentials_file_must_be_private_and_well_formed(tmp_path):
    (file := tmp_path / "tokens").write_bytes(f"\ufeff# who\r\n\r\nann\t{TOKENS['ann']}  # her\r\n".encode())
    file.chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        read_credentials(file)
    file.chmod(0o600)
    assert read_credentials(file) == {TOKENS["ann"]: "ann"}
    for text, message in (
        ("ann secret", "line 1: a token has 16 to"),
        ("\nann", "line 2: write a user"),
        ("", "no cred"),
    ):
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            read_credentials(file)
