"""Containers that come by the thousand are logged first, and must read and count as if they had not been."""

import asyncio
import contextlib
import random

import pytest
from msgspec.structs import replace

from mohair.model.ids import AttemptId
from mohair.model.usage import Grouping, UsageQuery
from mohair.store import container_log, writer
from mohair.store.database import Database
from mohair.store.writer import Store
from tests.store.test_usage_totals import START, assert_agree, container, counted, entries, job

MINUTE = 60_000


@pytest.fixture(autouse=True)
def small(monkeypatch):
    sizes = {"LARGE_BATCH": 8, "AT_ONCE": 10, "_ROW_RECORDS": 4, "_ROWS_AT_ONCE": 3, "_MERGED_FROM": 3, "_QUIET_S": 0}
    for name, size in sizes.items():
        monkeypatch.setattr(container_log, name, size)
    monkeypatch.setattr(writer, "AT_ONCE", 10)


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        yield database


def logged(database):
    return entries(database, "SELECT total(count) FROM container_log")[0][0]


@pytest.mark.parametrize("seed", range(3))
def test_the_latest_record_is_read_and_counted_through_moves_failures_and_restarts(tmp_path, seed):
    chance, database = random.Random(seed), Database(tmp_path / "state.db")
    apps = [job(number, START, START + 9 * MINUTE, user=f"user{number}") for number in range(3)]
    latest = {}

    def some_record():
        created_ms = START + chance.randrange(3 * MINUTE)
        finished_ms = chance.choice([0, created_ms + 5, created_ms + MINUTE])
        return container(chance.choice(apps), chance.randrange(1, 40, 2), created_ms, finished_ms)

    with database.transaction():
        for app in apps:
            database.put_application(app, ())
    for _ in range(30):
        batch = [some_record() for _ in range(chance.choice([1, 30]))]
        with contextlib.suppress(ZeroDivisionError):
            with database.transaction():
                database.put_containers(batch)
                if chance.random() < 0.5:
                    database.container_log.move_oldest()
                assert 1 / chance.randrange(5)
            latest |= {each.id: each for each in batch}
        if chance.random() < 0.1:
            database.close()
            database = Database(tmp_path / "state.db")
        attempt = AttemptId(chance.choice(apps).id, 1)
        expected = [latest[each] for each in sorted(latest) if each.attempt == attempt]
        assert database.containers(attempt) == expected
        for at, each in enumerate(expected):
            assert database.container(each.id) == each
            assert database.containers(attempt, each.id, 3) == expected[at + 1 : at + 4]
    with contextlib.closing(database):
        jobs = [(app, [c for c in latest.values() if c.id.application == app.id and c.finished_ms]) for app in apps]
        assert_agree(database, jobs, Grouping.USER)
        assert_agree(database, jobs, Grouping.USER, START + MINUTE, START + 2 * MINUTE)
        assert not logged(database)


def test_logged_containers_count_for_the_queue_that_they_ended_in(database):
    app = job(1, 1000, 0)
    with database.transaction():
        database.put_application(app, ())
        database.put_containers([container(app, number, 1000, 2000) for number in range(10)])
        database.put_application(replace(app, queue="root.b"), ())
    assert {queue: each.vcore_ms for queue, each in counted(database, Grouping.QUEUE).items()} == {"root.a": 10_000}


def test_a_forgotten_application_leaves_nothing_logged_and_still_counts(database):
    app = job(1, 1000, 3000)
    with database.transaction():
        database.put_application(app, ())
        database.put_containers([container(app, number, 1000, 2000) for number in range(10)])
    assert logged(database) == 10
    with database.transaction():
        database.prune(4000, 0)
    assert (logged(database), database.containers(AttemptId(app.id, 1))) == (0, [])
    assert counted(database, Grouping.USER)["ann"].vcore_ms == 10_000


def test_a_store_moves_what_is_logged_and_usage_has_it_at_once(tmp_path):
    app = job(1, 1000, 3000)

    async def play(store):
        store.write_soon(lambda database: database.put_application(app, ()))
        store.add_containers([container(app, number, 1000, 2000) for number in range(50)])
        while await store.run(logged):
            pass
        store.add_containers([container(app, number, 1000, 2000) for number in range(50, 100)])
        await store.catch_up()
        async with store.reading_usage() as read:
            assert (await read(lambda reader: reader.totals(UsageQuery(), {})))[0][1].vcore_ms == 100_000
        await store.close()

    asyncio.run(play(Store(Database(tmp_path / "state.db"))))
