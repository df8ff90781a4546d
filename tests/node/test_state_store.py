import asyncio
import threading

from mohair.client import ContainerAlreadyStartedError, Resource
from mohair.model.errors import StoreError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.tracking import RunningContainer
from mohair.node.state_store import ContainerRecord
from tests.node.test_formats import with_state_store


def record(number):
    return ContainerRecord(RunningContainer(ContainerId(AttemptId(ApplicationId(1, 1), 1), number), Resource()))


def admit_together(path, *admissions):
    """Admit containers that all arrive while the store is busy with container 0. Returns outcomes and statements."""

    async def admit(state_store):
        busy, free, statements = threading.Event(), threading.Event(), []
        earlier = state_store.admit(0, record(0), None, lambda: (busy.set(), free.wait()))
        busy.wait()
        waiting = [state_store.admit(0, record(number), None, save_launch) for number, save_launch in admissions]
        state_store._db.set_trace_callback(statements.append)
        free.set()
        return (await asyncio.gather(earlier, *waiting, return_exceptions=True))[1:], statements

    return with_state_store(path, admit)


def test_containers_that_start_together_share_one_synced_transaction(tmp_path):
    outcomes, statements = admit_together(tmp_path / "nodes.db", *((number, lambda: None) for number in (1, 2, 3)))
    assert outcomes == [None] * 3
    assert [each for each in statements if each.startswith("PRAGMA")] == ["PRAGMA synchronous = FULL"]


def test_a_write_that_may_wait_goes_with_the_next_and_is_not_lost_at_the_close(tmp_path, monkeypatch):
    monkeypatch.setattr("mohair.node.state_store._WAIT_S", 1000)

    async def write(state_store):
        state_store._db.set_trace_callback((statements := []).append)
        await asyncio.gather(state_store.save(0, record(1), may_wait=True), state_store.save(0, record(2)))
        state_store.save(0, record(3), may_wait=True)
        return statements.count("COMMIT")

    assert with_state_store(tmp_path / "nodes.db", write) == 1
    saved = with_state_store(tmp_path / "nodes.db", lambda state_store: state_store.load(0))
    assert saved.records == [record(1), record(2), record(3)]


def test_an_admission_that_fails_among_others_fails_alone_and_is_not_saved(tmp_path):
    def no_room():
        raise StoreError("no room")

    admissions = (1, lambda: None), (2, no_room), (0, lambda: None), (3, lambda: None)
    outcomes, _ = admit_together(tmp_path / "nodes.db", *admissions)
    assert [outcome and type(outcome) for outcome in outcomes] == [None, StoreError, ContainerAlreadyStartedError, None]
    saved = with_state_store(tmp_path / "nodes.db", lambda state_store: state_store.load(0))
    assert saved.records == [record(0), record(1), record(3)]
