import contextlib
import sqlite3
from pathlib import Path

import pytest
from msgspec.structs import replace

from mohair.manager.startup import load_state
from mohair.model.errors import StoreError
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.records import ApplicationReport, ApplicationState, ContainerReport, ContainerState
from mohair.model.requests import Launch, Submission
from mohair.model.saved import SavedSchedulingState
from mohair.store.database import Database


def report(number, finished_ms=0):
    state = ApplicationState.KILLED if finished_ms else ApplicationState.ACCEPTED
    fields = {"name": "n", "user": "ann", "queue": "root.default", "type": "YARN"}
    return ApplicationReport(id=ApplicationId(1, number), state=state, finished_ms=finished_ms, **fields)


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        yield database


def test_format_one_opens_whole(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as old:
        old.executescript(Path(__file__).with_name("format_1.sql").read_text())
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


def test_a_submission_is_erased_from_the_disk_when_its_application_ends(database, tmp_path):
    def on_disk():
        return any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir())

    with database.transaction():
        database.put_submission(
            report(1),
            Submission(master=Launch("true", env={"SECRET": "hunter2" * 2000})),
            SavedSchedulingState(queue_path="root.default"),
        )
    assert on_disk()
    with database.transaction():
        database.put_application(report(1, finished_ms=5), ())
    assert not on_disk()


def test_pruning_goes_by_age_and_count_and_spares_the_unfinished(database):
    for number in range(6):
        database.put_application(report(number, finished_ms=number * 10), ())
    database.prune(ended_before_ms=15, keep=9)
    assert [each.id.number for each in database.ended_applications(ApplicationFilter())] == [5, 4, 3, 2]
    database.prune(ended_before_ms=0, keep=2)
    assert [each.id.number for each in database.ended_applications(ApplicationFilter())] == [5, 4]
    assert database.application(ApplicationId(1, 0))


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
