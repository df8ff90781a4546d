"""The database's thread: what shares a transaction, and what one failure does to the rest."""

import asyncio
import threading

import pytest

from mohair.model.errors import StoreError
from mohair.store import writer
from mohair.store.database import Database
from mohair.store.writer import Store
from tests.store.test_database import report, submit_job


class Counting:
    """A mirror that counts commits, and holds the thread in each until it is `open`."""

    def __init__(self):
        self.commits, self.open, self.entered = 0, threading.Event(), threading.Event()

    def commit(self):
        self.commits += 1
        self.entered.set()
        self.open.wait()

    def __getattr__(self, name):
        return lambda *arguments: None


def with_store(path, play):
    async def main():
        database, mirror = Database(path / "state.db"), Counting()
        database.mirror_to(mirror)
        store = Store(database)
        try:
            await play(store, mirror)
        finally:
            mirror.open.set()
            await store.close()

    asyncio.run(main())


def refuse(database):
    database.put_value("half", 1)
    raise StoreError("it is too large")


def test_in_a_run_of_saves_other_writes_share_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_RUN_S", 1000)
    monkeypatch.setattr(writer, "_BATCH_S", 1000)

    async def play(store, mirror):
        mirror.open.set()
        for number in 1, 2:
            await store.save(lambda database, number=number: submit_job(database, number), overlaps=True)
        store.persist("a", lambda database: database.put_value("a", 1))
        store.when_saved((saved := asyncio.Event()).set)
        await asyncio.sleep(0)
        await store.save(lambda database: submit_job(database, 3))
        await saved.wait()
        assert mirror.commits == 3

    with_store(tmp_path, play)


def test_a_save_that_follows_finished_work_holds_no_write_up(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_RUN_S", 1000)
    monkeypatch.setattr(writer, "_BATCH_S", 1000)

    async def play(store, mirror):
        mirror.open.set()
        for number in 1, 2:
            await store.save(lambda database, number=number: submit_job(database, number))
        store.persist("a", lambda database: database.put_value("a", 1))
        await store.until_saved()
        assert mirror.commits == 3

    with_store(tmp_path, play)


def test_what_comes_during_one_transaction_shares_the_next(tmp_path):
    async def play(store, mirror):
        waits = [store.save(lambda database: submit_job(database, 1))]
        await asyncio.to_thread(mirror.entered.wait)
        for number in range(2, 12):
            waits.append(store.save(lambda database, number=number: submit_job(database, number)))
            store.persist(number, lambda database, number=number: database.put_value(str(number), number))
            waits.append(asyncio.create_task(store.flush()))
            await asyncio.sleep(0)
        assert not any(each.done() for each in waits)
        mirror.open.set()
        await asyncio.gather(*waits)
        await store.flush()
        assert mirror.commits == 2
        assert len(await store.run(Database.unfinished)) == 11

    with_store(tmp_path, play)


def test_a_refused_save_harms_nothing_else_in_its_transaction(tmp_path):
    async def play(store, mirror):
        mirror.open.set()
        store.persist("kept", lambda database: database.put_value("kept", 1))
        refused, saved = store.save(refuse), store.save(lambda database: submit_job(database, 1))
        await store.flush()
        await saved
        with pytest.raises(StoreError, match="too large"):
            await refused
        assert await store.run(lambda database: database.get_values("", int)) == {"kept": 1}
        assert await store.run(Database.unfinished) == [report(1).id]

    with_store(tmp_path, play)


def test_a_required_write_is_tried_until_it_succeeds(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_RETRY_S", 0.001)
    tries = [refuse, refuse, refuse, lambda database: database.put_value("whole", 1)]

    async def play(store, mirror):
        mirror.open.set()
        store.persist("subject", lambda database: tries.pop(0)(database))
        with pytest.raises(StoreError, match="too large"):
            await store.flush()
        await store.until_saved()
        assert (store.failure, await store.run(lambda database: database.get_values("", int))) == (None, {"whole": 1})

    with_store(tmp_path, play)


def test_each_launch_leaves_the_disk_soon_after_its_end_with_no_further_write(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_SCRUB_EVERY_S", 0.05)

    def on_disk():
        return any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir())

    async def play(store, mirror):
        mirror.open.set()
        for number in (1, 2):
            await store.save(lambda database, number=number: submit_job(database, number, launch=b"hunter2"))
            assert on_disk()
            await store.save(lambda database, number=number: database.end_job(report(number).id, {}))
            async with asyncio.timeout(30):
                while on_disk():  # noqa: ASYNC110
                    await asyncio.sleep(0.005)

    with_store(tmp_path, play)
