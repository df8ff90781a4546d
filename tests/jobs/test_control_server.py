import asyncio

import pytest

from mohair.client import ApplicationId, InputError, UnreachableError
from mohair.jobs import control_server, terminal
from mohair.jobs.control_client import ControlClient
from mohair.jobs.control_protocol import ControlConnection, Request, Verb
from mohair.jobs.controller import JobController
from mohair.jobs.plan import Plan

APPLICATION, KEY = ApplicationId(1, 1), b"key"


def with_control_server(test, follower_is_due=None):
    async def run():
        controller, changed = JobController(Plan(roles={}), has_gangs=False), asyncio.Event()

        async def see_change():
            changed.set()

        served = control_server.ControlServer("127.0.0.1", APPLICATION, KEY, follower_is_due)
        await served.open(controller, {}, see_change)
        try:
            await test(served, changed)
        finally:
            await served.close()
        return controller

    return asyncio.run(run())


def test_a_job_is_killed_when_its_follower_has_gone(monkeypatch):
    monkeypatch.setattr(control_server, "_RETURN_S", 0)

    async def leave(served, changed):
        link = await ControlConnection.open(served.address, APPLICATION, KEY)
        await link.call(Request(Verb.FOLLOW))
        link.close()
        await changed.wait()

    assert "the command that ran it has gone" in with_control_server(leave).outcome.summary


@pytest.mark.parametrize("due", [True, False])
def test_a_job_is_killed_when_its_follower_never_comes_unless_that_is_kept_out(monkeypatch, due):
    monkeypatch.setattr(control_server, "_ARRIVAL_S", 0)
    asked = asyncio.Event()

    async def is_due():
        asked.set()
        return due

    assert bool(with_control_server(lambda served, changed: asked.wait(), is_due).outcome) == due


def test_a_message_out_of_its_place_in_the_conversation_is_not_obeyed():
    async def repeat(served, changed):
        link = await ControlConnection.open(served.address, APPLICATION, KEY)
        first = link._sending
        await link.call(Request(Verb.KEYS))
        link._sending = first
        with pytest.raises(UnreachableError):
            await link.call(Request(Verb.FINISH))

    assert with_control_server(repeat).outcome is None


def test_a_full_store_refuses_more_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(control_server, "STORE_LIMIT_MIB", 1)

    async def fill(served, changed):
        remote, value = ControlClient(None, APPLICATION, KEY, served.address), bytes(600_000)
        for _ in range(2):
            await remote.call(Request(Verb.PUT, "a", value))
        with pytest.raises(InputError, match="store is full"):
            await remote.call(Request(Verb.PUT, "b", value))
        assert served.store == {"a": value}
        remote.close()

    with_control_server(fill)


@pytest.mark.parametrize(
    ("watched", "shown"),
    [(True, "\rbig\\n [############------------]  50% of 4.0 MiB\r"), (False, "mohair: uploading big\\n (4.0 MiB)\n")],
)
def test_an_upload_has_a_bar_only_on_a_terminal(capsys, monkeypatch, watched, shown):
    monkeypatch.setattr("sys.stderr.isatty", lambda: watched)
    for sent_mib in (0, 2, 4):
        terminal.upload_progress("big\n", sent_mib << 20, 4 << 20)
    said = capsys.readouterr().err
    assert (shown in said, said.count("\n")) == (True, 1)
