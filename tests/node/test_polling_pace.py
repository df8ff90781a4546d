"""Many containers are checked less often, and at once when the machine's memory is being taken."""

import asyncio
import itertools

from mohair.model.resources import Resource
from mohair.model.settings import NodeSettings
from mohair.model.units import MIB
from mohair.node import limits
from mohair.node.watching import Watchlist


def test_a_costly_round_is_repeated_early_only_if_memory_has_gone(tmp_path, monkeypatch):
    available = [1000 * MIB]
    monkeypatch.setattr(limits.host, "available_bytes", lambda: available[0])
    monkeypatch.setattr(limits.time, "thread_time", itertools.count().__next__)
    monkeypatch.setattr(limits, "_LONGEST_PAUSE_S", 3600)
    monkeypatch.setattr(limits, "_FEW", -1)
    enforcer = limits.ResourceEnforcer(NodeSettings(capacity=Resource(1, 1)), None, tmp_path, None, Watchlist())
    enforcer._check_all([], with_logs=False)
    due = []
    for mib in (990, 2000, 1900):
        available[0] = mib * MIB
        due.append(asyncio.run(enforcer._is_due()))
    assert due == [False, False, True]
