import asyncio
import stat
from types import SimpleNamespace

import pytest

from mohair.config.scheduler_only import scheduler_only
from mohair.model.errors import AuthenticationError, InputError, ProtocolError, YarnError
from mohair.model.resources import GPU, Resource
from mohair.recording import source
from mohair.recording.applications import read_applications
from mohair.recording.cluster import require_cluster
from mohair.recording.directory import writing
from mohair.recording.entries import Kind
from mohair.recording.replies import read_rows
from tests.recording.support import CAPACITY, ZERO_MS, Cluster


def size(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def test_it_grows_with_change_and_not_with_time(tmp_path):
    cluster = Cluster()
    with cluster.recording(tmp_path) as wait:
        app = cluster.submit()
        app.wants = 9
        app.grant(3)
        wait(2)
        steady = size(tmp_path)
        wait(31)
        assert size(tmp_path) == steady
        cluster.machines.clear()
        cluster.settings[f"{CAPACITY}root.a.user-limit-factor"] = "2"
        wait(15)
    recorded = require_cluster(tmp_path)
    assert (recorded.until_ms - ZERO_MS, recorded.gaps, len(recorded.queues)) == (47_500, [], 2)
    assert [each.left for each in recorded.nodes] == [(), ("n:1",)]


def test_an_outage_is_one_gap_and_what_ended_in_it_is_recorded(tmp_path):
    cluster = Cluster()
    with cluster.recording(tmp_path) as wait:
        forgotten = cluster.submit("forgotten")
        wait(2)
        cluster.is_down = True
        cluster.submit("unseen").end()
        del cluster.apps[forgotten.row["id"]]
        wait(5)
        cluster.is_down = False
        wait(3)
    assert require_cluster(tmp_path).omissions() == [
        "The recording has 1 gap, 6s of its 10s: 6s from 2s in (rm is down)."
    ]
    assert len(cluster.told) == 2
    ends = [(app.details.name, app.ended.status) for app in read_applications(tmp_path)]
    assert ends == [("unseen", "SUCCEEDED"), ("forgotten", None)]


def test_a_recording_that_ends_in_an_outage_or_has_nothing_says_so(tmp_path):
    cluster = Cluster()
    with cluster.recording(tmp_path) as wait:
        wait(2)
        cluster.is_down = True
        wait(30)
    assert cluster.summary == [
        "the last 30s are missing: rm is down",
        f"{tmp_path} covers 2s, in which nothing ran at rm:8032",
    ]


def test_it_resumes_after_a_kill_in_the_middle_of_a_line_and_repeats_nothing(tmp_path):
    cluster = Cluster()
    with cluster.recording(tmp_path) as wait:
        early, late = cluster.submit("early"), cluster.submit("late")
        late.grant(2)
        wait(1)
        early.end()
        wait(1)
    for name in "cluster.jsonl", "applications.jsonl":
        with (tmp_path / name).open("a") as file:
            file.write('{"is":"he')
    (tmp_path / "until").write_text("")
    assert len(list(read_applications(tmp_path))) == 2
    cluster.at_ms += 20_000
    with cluster.recording(tmp_path) as wait:
        wait(1)
        late.end()
        wait(1)
    found = [(app.details.name, len(app.lifetimes(0)), bool(app.ended)) for app in read_applications(tmp_path)]
    assert found == [("early", 0, True), ("late", 2, True)]
    recorded = require_cluster(tmp_path)
    assert [(gap.why, gap.at_ms - ZERO_MS) for gap in recorded.gaps] == [("the recorder was not running", 22_500)]
    assert (len(recorded.nodes), len(recorded.queues)) == (1, 1)


def test_more_applications_than_the_rate_allows_take_turns(tmp_path):
    cluster = Cluster()
    with cluster.recording(tmp_path) as wait:
        for _ in range(40):
            cluster.submit().grant(1)
        wait(3)
    assert cluster.listings == 3 * 18
    assert {len(app.live) for app in read_applications(tmp_path)} == {1}


def test_a_flood_of_short_jobs_is_all_recorded_with_a_bounded_number_of_calls(tmp_path):
    cluster = Cluster()
    with cluster.recording(tmp_path) as wait:
        for _ in range(100):
            cluster.submit().end()
        wait(2)
    assert (sum(bool(app.ended) for app in read_applications(tmp_path)), cluster.listings) == (100, 18)


def test_a_refusal_about_one_application_is_no_outage_but_a_lapsed_ticket_is():
    def attempt(error):
        async def refuse(application):
            raise error

        return asyncio.run(source.Source(SimpleNamespace(_session=None, attempts=refuse), 10).attempt("x"))

    assert attempt(YarnError("User carol does not have privilege to see this application")) is None
    with pytest.raises(AuthenticationError):
        attempt(AuthenticationError("run kinit again"))


def test_applications_that_may_not_be_viewed_are_left_out_and_that_is_said(tmp_path):
    cluster = Cluster()
    with cluster.recording(tmp_path) as wait:
        cluster.submit().row["startedTime"] = 0
        wait(2)
    assert list(read_applications(tmp_path)) == []
    assert require_cluster(tmp_path).omissions() == ["The recording lacks the applications that carol may not view."]


def test_calls_keep_to_the_rate_and_pause_for_as_long_as_a_slow_one_took(monkeypatch):
    clock, began = SimpleNamespace(s=100.0), []

    async def sleep(seconds):
        clock.s += max(seconds, 0)

    async def call():
        began.append(round(clock.s - 100, 3))
        clock.s += 2 if len(began) == 3 else 0.001

    loop = SimpleNamespace(time=lambda: clock.s)
    monkeypatch.setattr(
        source, "asyncio", SimpleNamespace(sleep=sleep, timeout=asyncio.timeout, get_running_loop=lambda: loop)
    )
    paced = source.Source(SimpleNamespace(_session=None, is_mohair=call), 10)
    for _ in range(5):
        asyncio.run(paced.is_mohair())
    assert began == [0, 0.1, 0.2, 4.2, 4.3]


def test_the_directory_is_private_and_for_one_recorder_and_one_cluster(tmp_path):
    (directory := tmp_path / "empty").mkdir(0o755)
    with Cluster().recording(directory):
        modes = {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()}
        assert (stat.S_IMODE(directory.stat().st_mode), modes) == (0o700, {0o600})
        with pytest.raises(InputError, match="another `mohair record` is writing"), writing(directory):
            pass
    with pytest.raises(InputError, match="the cluster at rm:8032"), Cluster("other:8032").recording(directory):
        pass
    with pytest.raises(InputError, match="exists, and is not a recording"), writing(tmp_path):
        pass


def test_only_the_schedulers_settings_are_kept():
    kept = [f"{CAPACITY}root.secret.capacity", "yarn.scheduler.minimum-allocation-mb", "yarn.resource-types"]
    others = ["root.a.acl_submit_applications", "queue-mappings", "mapping-rule-json", "store.password"]
    dropped = [*(CAPACITY + key for key in others), "hadoop.zk.auth", "fs.s3a.secret.key", "yarn.admin.acl"]
    fair = (
        '<queue name="a"><!-- pw --><weight>2</weight><aclSubmitApps>x</aclSubmitApps></queue><queuePlacementPolicy/>'
    )
    file = scheduler_only(
        dict.fromkeys([*kept, *dropped], "1"), f'<?xml version="1.0"?><allocations>{fair}</allocations>'
    )
    assert set(file.settings) == set(kept)
    assert file.allocations == '<allocations><queue name="a"><weight>2</weight></queue></allocations>'


def test_asks_are_read_in_each_of_hadoops_forms():
    gpu = {"memory": 2048, "vCores": 1, "resourceInformations": {"resourceInformation": [{"name": GPU, "value": 1}]}}
    asks = [
        {"resourceName": "*", "numContainers": 2, "capability": gpu, "priority": {"priority": 20}},
        {"resourceSizing": {"numAllocations": 3, "resources": gpu}, "priority": 20},
    ]
    row = {
        "id": "x",
        "user": "u",
        "queue": "q",
        "state": "RUNNING",
        "finalStatus": "UNDEFINED",
        "resourceRequests": asks,
    }
    (running,), (accepted,) = read_rows({"app": row}), read_rows({"apps": {"app": row | {"state": "ACCEPTED"}}})
    assert (running.asks, accepted.asks) == (((Kind(Resource(2048, 1, ((GPU, 1),)), 20), 5),), ())
    assert read_rows({"app": row | {"state": "ACCEPTED", "unmanagedApplication": True}})[0].asks == running.asks
    assert read_rows({"apps": None}) == read_rows({"apps": {}}) == []
    with pytest.raises(ProtocolError, match="missing required field `user`"):
        read_rows({"app": {"id": "x"}})
