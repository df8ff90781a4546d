import contextlib
import random
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from mohair.manager.startup import load_state
from mohair.model.errors import StoreError
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.records import (
    ApplicationReport,
    ApplicationState,
    ContainerReport,
    ContainerState,
    FinalStatus,
    Phase,
)
from mohair.model.requests import Launch, Submission
from mohair.model.saved import SavedJob, SavedSchedulingState
from mohair.store import schema
from mohair.store.database import Database

SCHEDULING_STATE = SavedSchedulingState(queue_path="root.default")
ODD_KEYS = ["", "\0", "a\0b", "/", "../x", "%_", "\x7f", "\x7fz", "é", "\U0010ffff" * 1024, "launch"]


def report(number, finished_ms=0):
    state = ApplicationState.KILLED if finished_ms else ApplicationState.ACCEPTED
    fields = {"name": "n", "user": "ann", "queue": "root.default", "type": "YARN"}
    return ApplicationReport(id=ApplicationId(1, number), state=state, finished_ms=finished_ms, **fields)


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        yield database


def submit_job(database, number, **parts):
    database.put_submission(report(number), Submission(type="MOHAIR"), SCHEDULING_STATE)
    database.put_job_data(report(number).id, {"spec": b"{}", "launch": b"{}", **parts})


def parts_of(database, number):
    return dict(database.all_job_data(report(number).id))


def lay_out(sample, path):
    with contextlib.closing(sqlite3.connect(path)) as old:
        old.executescript(Path(__file__).with_name(sample).read_text())
        old.execute("PRAGMA journal_mode = WAL")


def layout(path):
    """The format and the tables, as a release that does not read the write-ahead log sees them."""
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        tables = db.execute("SELECT name, sql FROM sqlite_schema ORDER BY name").fetchall()
        return db.execute("PRAGMA user_version").fetchone()[0], tables


@pytest.mark.parametrize(
    ("fields", "numbers"),
    [
        ({"users": frozenset(["root"])}, [1]),
        ({"queues": frozenset(["etl"])}, [2]),
        ({"name_pattern": "Sweep*"}, [3, 2]),
        ({"name_pattern": "*%*"}, [3]),
        ({"phases": frozenset([Phase.FAILED])}, [3]),
        ({"number": 2}, [2]),
    ],
)
def test_the_database_itself_passes_over_what_a_listing_does_not_want(database, fields, numbers):
    changes = {
        1: {"user": "root"},
        2: {"name": "Sweep", "queue": "root.etl"},
        3: {"name": "Sweep 5%", "state": ApplicationState.FINISHED, "final_status": FinalStatus.FAILED},
    }
    with database.transaction():
        for number in range(1, 20):
            database.put_application(replace(report(number, 5), **changes.get(number, {})), ())
    wanted = ApplicationFilter(**fields)
    page, _ = database.history.page(wanted, database.history.range_of(wanted), limit=len(numbers))
    assert [detail.report.id.number for detail in page] == numbers


def test_a_migrated_store_is_laid_out_as_a_new_one_and_says_so_at_once(tmp_path):
    lay_out("format_1.sql", tmp_path / "old.db")
    with contextlib.closing(Database(tmp_path / "old.db")), contextlib.closing(Database(tmp_path / "new.db")):
        assert layout(tmp_path / "old.db") == layout(tmp_path / "new.db")
        assert layout(tmp_path / "old.db")[0] == schema.FORMAT_VERSION


@pytest.mark.parametrize(("sample", "count"), [("format_1.sql", 1), ("format_4.sql", 3)])
def test_a_stored_history_is_counted_and_found_by_its_indexes(tmp_path, sample, count):
    lay_out(sample, tmp_path / "state.db")
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        ended = database.ended_applications(ApplicationFilter())
        assert database.history.counts().total() == len(ended) == count
        assert set(database.history.queues()) == {each.queue for each in ended}
        found = database.ended_applications(ApplicationFilter(users=frozenset([ended[0].user])))
        assert found == [each for each in ended if each.user == ended[0].user]


def test_a_migration_that_fails_changes_nothing(tmp_path, monkeypatch):
    lay_out("format_1.sql", tmp_path / "state.db")
    before = layout(tmp_path / "state.db")
    with monkeypatch.context() as patch:
        patch.setitem(schema.MIGRATIONS, 1, schema.MIGRATIONS[1] + "DELETE FROM facts; SELECT no_such_function()")
        with pytest.raises(StoreError, match="no_such_function"):
            Database(tmp_path / "state.db")
    assert layout(tmp_path / "state.db") == before
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        assert database.get_value("ports", dict) == {"node 0": 4000}


def test_format_one_opens_whole(tmp_path):
    lay_out("format_1.sql", tmp_path / "state.db")
    with contextlib.closing(Database(tmp_path / "state.db")) as database, database.transaction():
        inheritance = load_state(database, now_ms=4000).first_event
        [unfinished], [node] = inheritance.applications, inheritance.nodes
        assert (unfinished.submission.master.command, unfinished.scheduling_state.admitted) == ("true", True)
        assert (inheritance.epoch, node.capacity.vcores) == (1, 8)
        assert load_state(database, now_ms=5000, recovers=False).signer.node_keys.manager_id == 5000
        crashed, finished = database.ended_applications(ApplicationFilter())
        assert (finished.name, finished.final_status, finished.memory_mib_seconds) == ("done", "SUCCEEDED", 2048)
        assert [c.exit_status for c in database.containers(finished.attempt)] == [0, 3]
        assert (crashed.state, crashed.finished_ms, database.unfinished()) == ("FAILED", 5000, [])


def test_a_store_opens_after_a_kill_in_the_middle_of_a_checkpoint(database, tmp_path):
    """The first page has been copied from the log, and counts pages that are not in the file yet."""
    with database.transaction():
        database.put_value("large", "x" * 100_000)
    before, log = database.path.read_bytes(), Path(f"{database.path}-wal").read_bytes()
    database.scrub()
    torn = database.path.read_bytes()[:4096] + before[4096:]
    (tmp_path / "killed.db").write_bytes(torn)
    (tmp_path / "killed.db-wal").write_bytes(log)
    with contextlib.closing(Database(tmp_path / "killed.db")) as reopened:
        assert reopened.get_value("large", str) == "x" * 100_000

    (tmp_path / "cut.db").write_bytes(torn)
    with pytest.raises(StoreError, match="is damaged"):
        Database(tmp_path / "cut.db")
    assert (tmp_path / "cut.db").read_bytes() == torn


def test_a_newer_format_and_a_damaged_file_are_refused_and_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "newer.db")) as newer:
        newer.execute("PRAGMA user_version = 99")
    (tmp_path / "damaged.db").write_bytes(b"not a database" * 100)
    (tmp_path / "empty.db").touch()
    for name, message in (("newer.db", "has format 99"), ("damaged.db", "is damaged"), ("empty.db", "been emptied")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(StoreError, match=message):
            Database(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("hosted", [False, True])
def test_no_trace_of_an_environment_outlives_its_application(database, tmp_path, hosted):
    """Among so many, some rows move from page to page before they are erased."""
    rng, live = random.Random(0), []
    with database.transaction():
        for number in range(1, 3000):
            secret = f"<{number:06}>" * rng.choice([5, 30, 100, 200, 500, 900])
            if hosted:
                submit_job(database, number, spec=bytes(rng.randrange(100, 300)), launch=secret.encode())
                database.put_job_data(report(number).id, {"record": bytes(rng.randrange(100, 900))})
            else:
                database.put_submission(report(number), Submission(master=Launch("", {"A": secret})), SCHEDULING_STATE)
            live.append(number)
            if rng.random() < 0.8:
                database.put_application(report(live.pop(rng.randrange(len(live))), finished_ms=5), ())
    database.scrub()
    on_disk = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert {int(number) for number in re.findall(rb"<(\d{6})>", on_disk)} == set(live)


def test_what_is_committed_around_a_scrub_survives_a_crash(database, tmp_path):
    for number in range(1, 9):
        with database.transaction():
            submit_job(database, number, launch=bytes(number * 100_000))
        if number % 3:
            database.scrub()
            assert not database.needs_scrubbing
        (copy := tmp_path / str(number)).mkdir()
        for name in database.path.name, f"{database.path.name}-wal":
            shutil.copy(tmp_path / name, copy)
        with closing(Database(copy / database.path.name)) as reopened:
            assert len(reopened.unfinished()) == number


def test_a_store_takes_any_key_and_ends_with_its_job_alone(database):
    store = {key: key.encode() for key in ODD_KEYS}
    for number in (1, 2):
        submit_job(database, number, record=b"1", **{f"store/{key}": value for key, value in store.items()})
    database.put_job_data(report(1).id, {"events/000000001": b"a", "events/000000002": b"b"})
    assert database.job_data_under(report(1).id, "store/") == store
    assert database.job_data_under(report(1).id, "events/", limit=1) == {"000000001": b"a"}
    assert database.job_data_under(report(1).id, "events/", after="000000001") == {"000000002": b"b"}
    database.put_job_data(report(2).id, {"store/a\0b": None, "store/a": None})
    database.end_job(report(1).id, {"summary": b"s"})
    assert list(parts_of(database, 1)) == ["events/000000001", "events/000000002", "spec", "summary"]
    assert database.job_data_under(report(2).id, "store/").keys() == store.keys() - {"a\0b"}


def test_a_transaction_that_fails_leaves_nothing_however_much_it_had_written(database):
    def submit_and_fail():
        with database.transaction():
            for number in range(1, 100):
                submit_job(database, number)
            assert len(database.unfinished()) == 99
            submit_job(database, 100)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        submit_and_fail()
    with database.transaction():
        assert (database.unfinished(), parts_of(database, 1)) == ([], {})


def test_pruning_goes_by_age_and_count_and_spares_the_unfinished(database):
    for number in range(6):
        submit_job(database, number)
        if number:
            database.put_application(report(number, finished_ms=number * 10), ())
    database.prune(ended_before_ms=15, keep=9)
    assert [each.id.number for each in database.ended_applications(ApplicationFilter())] == [5, 4, 3, 2]
    database.prune(ended_before_ms=0, keep=2)
    assert [each.id.number for each in database.ended_applications(ApplicationFilter())] == [5, 4]
    assert [number for number in range(6) if parts_of(database, number)] == [0, 4, 5]
    assert database.application(ApplicationId(1, 0))
    database.forget(ApplicationId(1, 0))
    assert (parts_of(database, 0), database.saved()) == ({}, [])


def test_keys_are_kept_and_a_start_time_is_never_reused(database):
    first, second = load_state(database, now_ms=1000).signer, load_state(database, now_ms=900).signer
    assert (second.master_key, second.node_keys.manager_id) == (first.master_key, 1001)


def test_containers_keep_their_text_and_their_last_record(database):
    attempt = AttemptId(ApplicationId(1_700_000_000_000, 7), 2)
    first, second = (
        ContainerReport(id=ContainerId(attempt, number), state=ContainerState.RUNNING, created_ms=1)
        for number in (3, 999 << 40 | 1)
    )
    ended = replace(first, state=ContainerState.COMPLETE, diagnostics='a "b"\\ \'\0\n\x7f é 🐐 \\u0041')
    with database.transaction():
        database.put_containers([first, second, ended])
    assert database.containers(attempt) == [ended, second]
    assert database.container(second.id) == second


def test_the_changes_to_a_job_s_record_come_back_in_order_and_are_erased_with_it(tmp_path):
    with contextlib.closing(Database(tmp_path / "state.db")) as database, database.transaction():
        submit_job(database, 1, **{"record": b"whole", "record/000000010": b"second", "record/000000009": b"first"})
        assert database.saved()[0].job == SavedJob(b"{}", b"whole", (b"first", b"second"))
        database.end_job(report(1).id, {})
        assert parts_of(database, 1) == {"spec": b"{}"}


def test_a_definition_outlasts_its_job_until_it_is_old(database):
    with database.transaction():
        for number, finished_ms in enumerate((0, 10, 30)):
            submit_job(database, number, definition=b"kept")
            if finished_ms:
                database.put_application(report(number, finished_ms), ())
        database.erase_definitions(20)
        assert [parts_of(database, number).get("definition") for number in range(3)] == [b"kept", None, b"kept"]
        assert parts_of(database, 1) == {"spec": b"{}"}
