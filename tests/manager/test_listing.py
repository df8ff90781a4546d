"""A listing joins what is in memory with the history, a page at a time, and says what Hadoop's call says."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from mohair.client.listing import listed
from mohair.config.access import AccessSettings
from mohair.manager.actions import Actions
from mohair.manager.links import Links
from mohair.manager.queries import Queries
from mohair.manager.rpc.client_service import ClientService
from mohair.manager.security.authorization import Authorizer
from mohair.manager.startup import start_shell
from mohair.model.filters import ApplicationFilter, Explanation, ListRequest
from mohair.model.ids import Address
from mohair.model.queues import Acl
from mohair.model.records import ApplicationState, Phase
from mohair.model.requests import Launch, Submission
from mohair.model.settings import ManagerSettings, SchedulerSettings
from mohair.store.database import Database
from mohair.store.writer import Store


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("mohair.manager.core.applications.RECENTLY_ENDED", 2)
    monkeypatch.setattr("mohair.manager.queries.BATCH", 2)
    monkeypatch.setattr("mohair.manager.queries._READ_AT_ONCE", 3)
    monkeypatch.setattr("mohair.manager.rpc.client_service._PAGE", 4)


@contextlib.asynccontextmanager
async def manager(path):
    """One with no node, and twelve applications of two users. Every third has been killed."""
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((store := Store(Database(path / "state.db"))).close)
        settings = ManagerSettings(scheduler=SchedulerSettings(acls_enabled=True, admin_acl=Acl()))
        shell, _ = await start_shell(settings, store, AccessSettings())
        stack.push_async_callback(shell.close)
        queries = Queries(shell, Links(Address("localhost", 1)))
        actions, routes = Actions(shell, queries), {}
        service = ClientService(shell, queries, actions, Authorizer(shell, queries))
        service.add_routes(SimpleNamespace(route=lambda call, handler: routes.update({call.name: handler})))
        ids = [actions.new_id() for _ in range(12)]
        for app in ids:
            submission = Submission(name=f"job {app.number}", master=Launch("true"))
            await actions.submit(app, "ann" if app.number % 2 else "bob", submission)
        for app in ids[2::3]:
            await actions.kill(app, "ann")

        def session(is_mohair):
            def call(method, request):
                return routes[method.name](request, SimpleNamespace(user="ann"))

            return SimpleNamespace(can=lambda _: asyncio.sleep(0, is_mohair), manager=SimpleNamespace(call=call))

        yield SimpleNamespace(ids=ids, queries=queries, actions=actions, session=session)


def test_the_pages_have_what_hadoops_one_answer_has(tmp_path):
    cases = [
        ({}, None, list(range(1, 13))),
        ({"limit": 8}, None, list(range(5, 13))),
        ({"limit": 0}, None, []),
        ({"users": frozenset(["ann"]), "limit": 5}, None, [3, 5, 7, 9, 11]),
        ({"phases": frozenset([Phase.KILLED])}, "default", [3, 6, 9, 12]),
        ({"states": frozenset([ApplicationState.ACCEPTED]), "name_pattern": "job 1*"}, "root", [1, 10, 11]),
        ({"number": 3}, None, [3]),
        ({}, "elsewhere", []),
    ]

    async def run():
        async with manager(tmp_path) as it:
            for fields, queue, numbers in cases:
                request = ListRequest(ApplicationFilter(**fields), queue)
                ours = await listed(it.session(True), request)
                assert [each.id.number for each in ours] == numbers, fields
                assert ours == await listed(it.session(False), request), fields
                assert all((each.diagnostics == "N/A") is (each.user == "bob") for each in ours)

    asyncio.run(run())


def test_only_the_words_are_left_out_of_a_brief_listing(tmp_path):
    async def run():
        async with manager(tmp_path) as it:
            wanted = ApplicationFilter(number=1)
            return [(await listed(it.session(True), ListRequest(wanted, None, each)))[0] for each in Explanation]

    brief, with_cause, in_words = asyncio.run(run())
    assert (brief.phase, brief.diagnostics, with_cause.cause) == (Phase.WAITING, "", in_words.cause)
    assert in_words.diagnostics.startswith("Waiting for a node")


def test_applications_that_end_during_a_listing_are_listed_once(tmp_path):
    async def run():
        async with manager(tmp_path) as it:
            seen = []
            async for batch in it.queries.applications(ApplicationFilter()):
                seen += [each.report.id for each in batch]
                for app in it.ids[-len(seen) - 2 : -len(seen)]:
                    await it.actions.kill(app, "ann")
            assert seen == it.ids[::-1]
            assert (await it.queries.counts()).total() == 12

    asyncio.run(run())
