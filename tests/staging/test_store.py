"""The managers' staging stores, over HTTP, with real clients and a real node's cache. The manager is a stand-in."""

import asyncio
import contextlib
import io
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mohair.auth.certificates import SelfSigned
from mohair.client import FileKind, InputError
from mohair.config.discovery import read_endpoints
from mohair.config.properties import as_xml
from mohair.config.storage import StagingSettings
from mohair.model.errors import ApplicationNotFoundError, FileSystemError, InvalidTokenError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState
from mohair.net import listening
from mohair.net.http_middleware import HttpRules
from mohair.net.http_server import HttpServer
from mohair.net.session import Session
from mohair.node.localizer.cache import FileCache
from mohair.node.localizer.downloads import Requester
from mohair.staging import tickets
from mohair.staging.client import without_ticket
from mohair.staging.content import Content, Packing
from mohair.staging.manager_stores import ManagerStores
from mohair.staging.service import StagingService
from mohair.wire import pb
from mohair.wire.convert import basics
from tests.support import until

APP, NEXT, NEVER = (ApplicationId(1, number) for number in (1, 2, 3))
CONTENT = os.urandom(1_200_000)
OWN = SelfSigned("staging")
RULES = HttpRules(tls=OWN.context(None, server_side=True), tls_is_optional=True)


class Managers:
    """Two, of which the first is active. Each has room for five files of CONTENT's size, and one user for two."""

    def __init__(self, root):
        self.root = root
        self.states = {APP: ApplicationState.RUNNING, NEXT: ApplicationState.RUNNING}
        self.uploads = 0
        (root / "yarn-site.xml").write_text(as_xml({}))
        self.web = Session(read_endpoints(root)).web
        self._listeners = [listening.listen([0]) for _ in range(2)]
        self._ports = [listener.getsockname()[1] for listener in self._listeners]
        self.services, self._servers = {}, {}
        self._active = contextlib.ExitStack()

    async def __aenter__(self):
        for index in range(2):
            await self.start(index)
        return self

    async def __aexit__(self, *_):
        for index in list(self._servers):
            await self.stop(index)

    async def start(self, index):
        own, peer = (f"http://127.0.0.1:{self._ports[each]}" for each in (index, 1 - index))
        service = StagingService(
            self.root / str(index), StagingSettings(limit_mib=6), b"key", own, [peer], self.root, OWN.fingerprint
        )
        if not index:
            self._active.enter_context(service.active(self, self))
        if self._listeners[index].fileno() < 0:
            self._listeners[index] = listening.listen([self._ports[index]])
        self.services[index], self._servers[index] = service, HttpServer(service.http, RULES, {"/": service.http})
        await self._servers[index].start(self._listeners[index])

    async def stop(self, index):
        await self._servers.pop(index).close()
        self._listeners[index].close()

    def route(self, call, handler):
        self._tickets = handler

    async def application(self, application):
        if application not in self.states:
            raise ApplicationNotFoundError
        return SimpleNamespace(report=SimpleNamespace(state=self.states[application], user="ann"))

    def client(self, application, user="ann"):
        given = self._tickets(
            pb.StagingRequest(application=basics.application_id(application)), SimpleNamespace(user=user)
        )
        return ManagerStores(self.web, given.fetch_ticket, given.write_ticket)

    async def ship(self, application, content=CONTENT, user="ann"):
        def report(sent, size):
            self.uploads += sent == size

        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "data")).write_bytes(content)
            with closing(Content(str(path), FileKind.FILE, Packing(), lambda: None)) as source:
                source.identify()
                return await self.client(application, user).ship(source, report)

    async def fetch(self, file):
        """As a node that has never seen it."""
        cache = FileCache(self.root / "nodes" / os.urandom(4).hex(), 100)
        try:
            async with cache.use(file, APP, Requester("ann")) as path:
                return path.read_bytes()
        finally:
            await cache.close()

    def applications(self, index):
        return sorted(path.name for path in (self.root / str(index)).glob("v1/users/*/application_*"))


@pytest.fixture
def play(tmp_path):
    async def with_managers(scenario):
        async with Managers(tmp_path) as managers:
            await scenario(managers)

    return lambda scenario: asyncio.run(with_managers(scenario))


def test_a_file_outlives_either_manager_and_one_that_missed_it_catches_up(play):
    async def scenario(managers):
        await managers.stop(1)
        file = await managers.ship(APP)
        await managers.start(1)
        await managers.services[1].sweep()
        await managers.stop(0)
        assert await managers.fetch(file) == CONTENT
        await managers.stop(1)
        waiting = asyncio.create_task(managers.fetch(file))
        await asyncio.to_thread(until, lambda: any(managers.root.glob("nodes/*/*/arriving/data")))
        await managers.start(0)
        assert await waiting == CONTENT

    play(scenario)


def test_a_job_does_not_fail_with_another_that_was_fetching_the_same_content(play, tmp_path):
    async def scenario(managers):
        async def use(file, application):
            async with cache.use(file, application, Requester("ann")) as path:
                return path

        cache = FileCache(tmp_path / "cache", 100)
        ended, live = await managers.ship(APP), await managers.ship(NEXT)
        await managers.client(APP).remove()
        failure, path = await asyncio.gather(use(ended, APP), use(live, NEXT), return_exceptions=True)
        assert (type(failure), path.read_bytes(), await use(ended, APP)) == (InputError, CONTENT, path)
        await cache.close()

    play(scenario)


def test_a_damaged_copy_is_passed_over(play, tmp_path):
    async def scenario(managers):
        file = await managers.ship(APP)
        next(tmp_path.glob("0/v1/users/*/cache/*")).write_bytes(b"rot")
        assert await managers.fetch(file) == CONTENT

    play(scenario)


def test_the_latest_version_of_a_small_file_is_read_though_a_store_missed_it(play):
    async def scenario(managers):
        master = managers.client(APP)
        assert await master.read("state") is None
        await master.write("state", b"zz old")
        await managers.stop(0)
        file = await master.write("state", b"new")
        await managers.start(0)
        assert (await managers.client(APP).read("state"), await managers.fetch(file)) == (b"new", b"new")
        assert await managers.client(APP, "bob").read("state") is None

    play(scenario)


def test_content_is_sent_once_for_each_user_and_what_is_unused_makes_room(play):
    async def scenario(managers):
        await managers.ship(APP)
        await managers.ship(NEXT)
        assert managers.uploads == 1
        bobs = await managers.ship(NEXT, user="bob")
        assert managers.uploads == 2
        await managers.client(NEXT, "bob").remove()
        for number in range(4):
            await managers.ship(NEVER, CONTENT + bytes([number]))
            await managers.client(NEVER).remove()
        assert len(list(managers.root.glob("0/v1/users/*/cache/*"))) == 5
        assert await managers.client(NEXT, "bob").take_cached(without_ticket(bobs))

    play(scenario)


def test_one_user_cannot_take_the_room_of_the_rest(play):
    async def scenario(managers):
        earlier = await managers.ship(NEVER)
        await managers.client(NEVER).remove()
        for last in (b"1", b"2"):
            await managers.ship(APP, CONTENT + last)
        with pytest.raises(InputError, match=r"no room for 2 MiB more: mohair.staging.limit-mb.*half of the 6 MiB"):
            await managers.ship(NEXT, CONTENT + b"3")
        with pytest.raises(InputError, match="no room"):
            await managers.client(NEXT).take_cached(without_ticket(earlier))
        await managers.ship(NEXT, user="bob")

    play(scenario)


def test_an_old_ticket_is_good_only_while_its_users_application_is_unfinished(play, monkeypatch):
    async def scenario(managers):
        async def answers(application, user="ann"):
            """The statuses from the active manager and from the standby."""
            path = files[application, user].path
            return [await asyncio.to_thread(status, f"http://127.0.0.1:{port}{path}") for port in managers._ports]

        def status(url):
            with managers.web.open(url) as reply:
                return reply.status

        files = {key: await managers.ship(key[0], b"x", key[1]) for key in ((APP, "ann"), (NEVER, "ann"), (APP, "eve"))}
        assert await answers(NEVER) == [200, 200]
        later = time.time() + tickets.LIFE_S + 1
        monkeypatch.setattr("mohair.staging.service.time", SimpleNamespace(time=lambda: later))
        await managers.services[1].sweep()
        assert (await answers(APP), await answers(NEVER)) == ([200, 200], [403, 403])
        assert (await answers(APP, "eve"))[0] == 403
        managers.states[APP] = ApplicationState.FINISHED
        await managers.services[1].sweep()
        assert await answers(APP) == [403, 403]
        again = await managers.client(NEXT).take_cached(without_ticket(files[APP, "ann"]))
        assert await managers.fetch(again) == b"x"

    play(scenario)


def test_nothing_is_sent_to_a_store_that_has_another_certificate(play):
    async def scenario(managers):
        ticket = tickets.sign(replace(tickets.parse(managers.client(APP).tickets[1]), pin="0" * 64), b"key")
        with pytest.raises(FileSystemError, match="certificate is not this cluster's"):
            await ManagerStores(managers.web, ticket, ticket).write("state", b"private")
        assert managers.applications(0) == []

    play(scenario)
    assert SelfSigned("staging", b"s" * 32).fingerprint == SelfSigned("staging", b"s" * 32).fingerprint


def test_files_go_when_their_application_ends_or_is_never_submitted(play, tmp_path):
    async def scenario(managers):
        async def left():
            for index in (1, 0):
                await managers.services[index].sweep()
            assert managers.applications(0) == managers.applications(1)
            return managers.applications(0)

        for application in (APP, NEXT, NEVER):
            await managers.ship(application)
        managers.states[APP] = ApplicationState.KILLED
        assert await left() == [str(NEXT), str(NEVER)]
        for path in tmp_path.glob("*/v1/users/*/application_*"):
            os.utime(path, (0, 0))
        assert await left() == [str(NEXT)]

    play(scenario)


def test_a_ticket_opens_only_what_it_is_for(play, tmp_path):
    async def scenario(managers):
        file, (fetch, write) = await managers.ship(APP), managers.client(APP).tickets
        with pytest.raises(InputError, match=r"the shipped file data: .*HTTP 404") as failure:
            await managers.fetch(
                replace(file, path=file.path.replace(file.path.split("/")[3], managers.client(NEXT).tickets[0]))
            )
        assert tickets.HTTP_PREFIX not in str(failure.value)
        for ticket, why in ((fetch, "only for fetching"), (tickets.sign(tickets.parse(write), b"?"), "not from this")):
            with pytest.raises(FileSystemError, match=why):
                await ManagerStores(managers.web, fetch, ticket).remove()
        for query, why in (("size=2", b"grew"), ("size=9", b"cut short"), ("size=3", b"changed"), ("", b"its size")):

            def put(url=f"http://127.0.0.1:{file.port}{tickets.PREFIX}{write}/cache/{'0' * 32}/f?{query}"):
                with managers.web.open(url, "PUT", io.BytesIO(b"abc")) as reply:
                    return reply.status, reply.read()

            status, answer = await asyncio.to_thread(put)
            assert (status, why in answer) == (400, True)
        assert (list(tmp_path.glob("0/v1/arriving/*")), len(list(tmp_path.glob("0/v1/users/*/cache/*")))) == ([], 1)

    play(scenario)


@given(st.binary().map(lambda data: data.decode("latin-1")))
def test_no_text_is_a_ticket(text):
    with pytest.raises(InvalidTokenError):
        tickets.verify(text, b"key")
    with pytest.raises(InvalidTokenError):
        tickets.parse(text)
