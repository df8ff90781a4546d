"""Applications that only the history knows."""

import contextlib
import random
import sqlite3
from collections import Counter

import psutil
import pytest
from msgspec.structs import replace

from mohair.manager.startup import load_state
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.records import (
    ApplicationReport,
    ApplicationState,
    AttemptReport,
    AttemptState,
    ContainerReport,
    ContainerState,
)
from mohair.model.requests import Submission
from mohair.model.resources import Resource
from mohair.model.saved import SavedSchedulingState
from mohair.store import database
from mohair.store.state_dir import StateDir
from mohair.system.common import now_ms
from tests.web.support import APPS, XML, Web, attempt_of


def random_reports(count):
    choose = random.Random(0).choice
    for number in range(1, count + 1):
        yield ApplicationReport(
            id=ApplicationId(1 + number // 100, number),
            name=choose(["Etl", "train\0ing", "ann", "100%_"]),
            user=choose(["ann", "Ann", "bob"]),
            queue=choose(["root.a", "root.b.a", "root.ab"]),
            type=choose(["SPARK", "Dask"]),
            tags=choose([(), ("X", "y"), ("xy",)]),
            state=ApplicationState(choose(["FAILED", "KILLED"])),
            submitted_ms=number,
            finished_ms=now_ms(),
        )


@pytest.mark.parametrize(
    "wanted",
    [
        {},
        {"users": {"Ann"}, "queues": {"a"}},
        {"name": "ann", "states": {ApplicationState.KILLED}},
        {"tags": {"x"}, "types": {"dask"}, "submitted_ms": (50, 250)},
        {"words": ("ING", "bob")},
        {"words": ("%_",), "after": ApplicationId(2, 150), "limit": 7},
        {"words": ("_0007",)},
        {"users": {"ann", "bob"}, "queues": {"root.ab", "gone"}},
        {"number": 150},
        {"submitted_ms": (1, 90)},
    ],
)
def test_the_store_finds_what_the_filter_admits(tmp_path, monkeypatch, wanted):
    monkeypatch.setattr("mohair.store.history._PAGE_SCAN", 20)
    monkeypatch.setattr(database, "_AT_ONCE", 7)
    reports, wanted = list(random_reports(300)), ApplicationFilter(**wanted)
    with contextlib.closing(database.Database(tmp_path / "state.db")) as store:
        for report in reports:
            store.put_application(report, ())
        expected = list(filter(wanted.matches, reversed(reports)))[: wanted.limit]
        assert store.ended_applications(wanted) == expected != []


def test_the_latest_are_found_by_their_ends_and_the_counts_follow_every_change(tmp_path, monkeypatch):
    monkeypatch.setattr("mohair.store.history._PAGE_SCAN", 20)
    monkeypatch.setattr(database, "_AT_ONCE", 7)
    reports = [replace(each, finished_ms=each.id.number + 1) for each in random_reports(100)]
    with contextlib.closing(database.Database(tmp_path / "state.db")) as store:
        for report in reports:
            store.put_application(replace(report, finished_ms=0), ())
            store.put_application(replace(report, queue="root.moved"), ())
            store.put_application(report, ())
        latest = ApplicationFilter(finished_ms=(reports[-10].finished_ms, 1000))
        assert store.history.range_of(latest).values == (latest.finished_ms[0],)
        assert store.ended_applications(latest) == reports[:-11:-1]
        while store.prune(0, keep=30):
            pass
        kept = reports[-30:]
        assert store.ended_applications(ApplicationFilter()) == kept[::-1]
        assert store.history.counts() == Counter((each.state, each.final_status, each.type.lower()) for each in kept)
        assert set(store.history.queues()) == {each.queue for each in kept}


def test_a_short_answer_takes_sqlite_no_more_steps_in_a_longer_history(tmp_path, monkeypatch):
    monkeypatch.setattr("mohair.store.history._PAGE_SCAN", 20)
    monkeypatch.setattr(database, "_AT_ONCE", 20)
    (first,) = random_reports(1)
    filters = [{"number": 1}, {"users": {"rare"}}, {"queues": {"rare"}}, {"submitted_ms": (5000, 9000)}, {"limit": 5}]

    def steps(count):
        with contextlib.closing(database.Database(tmp_path / f"{count}.db")) as store:
            for number in range(1, count + 1):
                names = {"user": "rare", "queue": "root.rare"} if number == 1 else {}
                report = replace(first, id=ApplicationId(1, number), submitted_ms=number, finished_ms=number, **names)
                store.put_application(report, ())
            store.history.counts()
            taken = []
            store._db._db.set_progress_handler(lambda: taken.append(1), 10)
            for fields in filters:
                store.ended_applications(ApplicationFilter(**fields))
            store.prune(0, keep=count), store.erase_definitions(5000, count - 5), store.history.counts()
            return len(taken)

    assert steps(600) < 1.2 * steps(60)


def test_an_application_that_is_not_recovered_is_charged_for_all_its_containers(tmp_path):
    report = replace(next(random_reports(1)), state=ApplicationState.RUNNING, finished_ms=0)
    attempt = AttemptId(report.id, 1)
    with contextlib.closing(database.Database(tmp_path / "state.db")) as store:
        scheduling_state = SavedSchedulingState(queue_path="root.default")
        store.put_submission(report, Submission(), scheduling_state)
        store.put_application(
            report, (AttemptReport(id=attempt, state=AttemptState.RUNNING, started_ms=0),), scheduling_state
        )
        for number, state, finished_ms in ((1, ContainerState.RUNNING, 0), (2, ContainerState.COMPLETE, 3000)):
            held = ContainerReport(id=ContainerId(attempt, number), state=state, created_ms=1000, size=Resource(512, 2))
            store.put_containers([replace(held, finished_ms=finished_ms)])
        load_state(store, now_ms=11_000, recovers=False)
        closed = store.application(report.id).report
    assert (closed.state, closed.memory_mib_seconds, closed.vcore_seconds) == ("FAILED", 512 * 12, 2 * 12)


@pytest.mark.slow
def test_after_a_restart_with_fewer_nodes_everything_still_answers(own_mohair, tmp_path):
    state_dir = StateDir(tmp_path / "home")
    any_port = "--set=yarn.resourcemanager.webapp.address=127.0.0.1:0"
    assert "its web pages are at http://127.0.0.1:" in own_mohair("up", "--detach", "--nodes=2", any_port).stderr
    mapped = psutil.Process(state_dir.running().pid).memory_maps() if psutil.LINUX else []
    assert not [each.path for each in mapped if "httptools" in each.path or "markupsafe" in each.path]
    own_mohair("run", "-n", "2", "--name=job", "--", "echo", "still here")
    (app,) = (each["id"] for each in own_mohair.json("apps"))
    own_mohair("down")
    with contextlib.closing(database.Database(state_dir.database)) as store, store.transaction():
        old = [replace(report, name="old") for report in random_reports(250)]
        for report in old:
            store.put_application(report, ())
    own_mohair("up", "--detach", any_port)

    web = Web.of(state_dir.conf)
    assert web.json(f"{APPS}/{app}")["app"]["finalStatus"] == "SUCCEEDED"
    containers = web.json(f"{APPS}/{app}/appattempts/{attempt_of(app)}/containers")["container"]
    assert len({each["assignedNodeId"] for each in containers}) == 2
    assert all("still here" in web(each["logUrl"]).text for each in containers)
    assert "still here" in web(web.json(f"/ws/v1/applicationhistory/apps/{app}")["trackingUrl"]).text

    # More are in memory than one batch holds, and they lie among those that are not.
    live = [ApplicationId(2, 1000 + number) for number in range(120)]
    for app_id in live:
        submission = {"application-id": str(app_id), "unmanaged-AM": True}
        assert web(APPS, "POST", submission).status == 202
    expected = [app, *map(str, sorted([*live, *(report.id for report in old)], reverse=True))]
    assert [each["id"] for each in web.json(APPS)["apps"]["app"]] == expected
    assert [each.text for each in web(APPS, Accept=XML).xml.findall("app/id")] == expected
    assert [each["id"] for each in web.json(f"{APPS}?limit=230&after={expected[3]}")["apps"]["app"]] == expected[4:234]
    assert f'<tr id="{expected[50]}"' in web("/cluster/apps?page=2").text

    assert web("/health").status == 200
    with contextlib.closing(sqlite3.connect(state_dir.database)) as damage:
        damage.execute("DROP TABLE applications")
    assert "not saved yet" in web(f"{APPS}/{live[0]}/state?user.name=ann", "PUT", {"state": "KILLED"}).text
    assert (web("/health").status, "history cannot be written" in web("/health").text) == (503, True)
    assert "no such table" in web(APPS).json["RemoteException"]["message"]
