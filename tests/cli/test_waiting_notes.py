"""What an attached `mohair run` says while its job waits."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

from mohair.cli import attached
from mohair.model.errors import UnreachableError
from mohair.model.units import format_ms


def test_a_reason_is_printed_again_only_if_more_than_the_clock_has_changed_it(monkeypatch, capsys):
    def draining(host, left_ms):
        return f"The node {host}:1 is draining (at most {format_ms(left_ms)} left)."

    reasons = [draining("gpu-1s", ms) for ms in (3_600_000, 3_570_000, 1500)] + ["", draining("gpu-2s", 1500)]
    monkeypatch.setattr(attached, "session_of", lambda _: AsyncMock())
    monkeypatch.setattr(attached, "wait_for_event", AsyncMock())
    cluster = SimpleNamespace(why=AsyncMock(side_effect=[*reasons, UnreachableError("gone")]))
    follower = SimpleNamespace(_cluster=cluster, _id=7, _stop_explaining=asyncio.Event())
    asyncio.run(attached._Follower._explain_wait(follower))
    assert capsys.readouterr().err.splitlines() == [f"mohair: 7: {each}" for each in (reasons[0], reasons[-1])]
