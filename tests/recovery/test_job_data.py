"""Hosted jobs' parts through a failover, on a real ZooKeeper."""

import asyncio
import contextlib
import itertools
import os

import pytest

from mohair.model.errors import LeadershipLostError
from mohair.store import job_log, replica, znodes
from mohair.store.database import Database
from tests.recovery.test_election import as_leader, candidate
from tests.store.test_database import ODD_KEYS, SCHEDULING_STATE, parts_of, report, submit_job

pytestmark = pytest.mark.interop

JOB = report(1).id
MIB = 1 << 20


def in_transactions(place, path, works):
    """Lead, do each piece of work in a transaction, and return job 1's parts and the segments that ZooKeeper has."""

    async def lead():
        async with candidate(place) as leadership:
            return await asyncio.to_thread(work, leadership)

    def work(leadership):
        with contextlib.closing(Database(path)) as database:
            for each in itertools.chain([lambda _: replica.Replica(leadership, database).synchronize()], works):
                with database.transaction():
                    each(database)
            return parts_of(database, 1), znodes.Znodes(leadership).read(["segments"])

    return asyncio.run(lead())


def putting(parts):
    return lambda database: database.put_job_data(JOB, parts)


def ending(number):
    def end(database):
        database.end_job(report(number).id, {"summary": b"ended"})
        database.put_application(report(number, finished_ms=number), ())

    return end


@pytest.mark.long
def test_a_job_at_every_limit_survives_and_its_end_erases_what_it_must(place, tmp_path):
    small_keys = {f"store/{number}": b"" for number in range(240_000)}
    works = [
        lambda database: submit_job(database, 1, launch=os.urandom(16 * MIB)),
        putting(small_keys),
        putting(dict.fromkeys(list(small_keys)[::2])),
        putting({f"store/{key}": os.urandom(MIB) for key in ODD_KEYS}),
        *(putting({"record": os.urandom(2 * MIB)}) for _ in range(3)),
        # A million instances, in batches of 250.
        *(putting({f"events/{n:09}": b"[%d,0,1700000000000,3]," % n * 250}) for n in range(4000)),
    ]
    written, _ = in_transactions(place, tmp_path / "one.db", works)
    assert len(written) == 3 + 120_000 + len(ODD_KEYS) + 4000
    assert in_transactions(place, tmp_path / "other.db", [])[0] == written

    kept = {name: value for name, value in written.items() if name.startswith(("spec", "events/"))}
    ended, segments = in_transactions(place, tmp_path / "other.db", [ending(1)])
    in_order = sorted(segments, key=lambda name: int(name.rpartition(".")[2]))
    assert list(job_log.replay(map(segments.get, in_order))) == list(ended.items())
    assert in_transactions(place, tmp_path / "one.db", [])[0] == ended == kept | {"summary": b"ended"}


def test_a_log_of_many_small_changes_stays_short(place, tmp_path):
    works = [lambda database: submit_job(database, 1), *(putting({"record": b"%d" % n}) for n in range(500))]
    written, segments = in_transactions(place, tmp_path / "one.db", works)
    assert len(segments) < 70
    assert in_transactions(place, tmp_path / "other.db", [])[0] == written


@pytest.mark.parametrize("ends", [False, True])
def test_a_transaction_that_is_cut_short_at_any_request_is_seen_whole_or_not_at_all(place, tmp_path, monkeypatch, ends):
    before = {"spec": b"{}", "launch": os.urandom(2 * MIB), "record": b"first"}
    change = {"record": os.urandom(2 * MIB), "events/000000001": os.urandom(2 * MIB)}
    after = {"spec": b"{}", "summary": b"ended", "events/000000001": change["events/000000001"]}
    after = after if ends else before | change
    send, seen = znodes.Znodes._send, []

    def make_change(database, requests):
        def send_some(self, request):
            if next(requests, None) is None:
                raise LeadershipLostError("it was killed")
            send(self, request)

        monkeypatch.setattr(znodes.Znodes, "_send", send_some)
        database.put_job_data(JOB, change)
        database.put_application(report(1), (), SCHEDULING_STATE)
        if ends:
            ending(1)(database)

    while not any(seen):
        own, cut = f"{place}-{len(seen)}", iter(range(len(seen)))
        first = tmp_path / f"{len(seen)}.db"
        with contextlib.suppress(LeadershipLostError):
            works = [lambda database: submit_job(database, 1, **before), lambda db, cut=cut: make_change(db, cut)]
            in_transactions(own, first, works)
        monkeypatch.undo()
        for path in (tmp_path / f"{len(seen)}-other.db", first):  # The first was ahead of ZooKeeper.
            found, segments = in_transactions(own, path, [])
            assert found in (before, after)
            assert as_leader(own, path, Database.unfinished) == ([] if ends and found == after else [JOB])
        assert sum(map(len, segments.values())) < sum(map(len, found.values())) + MIB // 2
        seen.append(found == after)
    assert len(seen) > 2


def test_jobs_move_in_with_their_database_and_leave_with_their_history(place, tmp_path, monkeypatch):
    monkeypatch.setattr(replica, "ENDED_BYTES_KEPT", 250_000)
    events = {"events/000000001": bytes(100_000)}
    with contextlib.closing(Database(tmp_path / "one.db")) as alone, alone.transaction():
        for number in (1, 2, 3, 4):
            submit_job(alone, number, **events, **{"store/key": b"value"})
        ending(2)(alone)
    written, _ = in_transactions(place, tmp_path / "one.db", [])
    assert as_leader(place, tmp_path / "other.db", lambda database: parts_of(database, 2))["summary"] == b"ended"
    found, segments = in_transactions(place, tmp_path / "other.db", [ending(3), ending(4)])
    assert found == written
    assert sorted(name.partition(".")[0][-1] for name in segments) == ["1", "3", "4"]
