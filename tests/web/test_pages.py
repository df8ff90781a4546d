import re
import sys
from types import SimpleNamespace

import pytest

from mohair import Job
from mohair.client import Launch, Submission
from mohair.manager.metrics import Slot
from mohair.model.filters import ApplicationFilter
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.model.units import format_hours
from mohair.model.utilization import Measured, Sample, Utilization
from mohair.system.common import user_name
from mohair.testing import YarnCluster
from mohair.web.ui import charts, rendering
from tests.support import Mohair, until
from tests.web.support import Web, attempt_of, first_container_of, links, output, section, words


def test_hadoops_addresses_lead_to_pages(web):
    app = web.submit("exit 1", **{"max-app-attempts": 2})
    web.wait(app, "FAILED")
    for path, text in {
        "/": "Memory",
        "/cluster/apps/FAILED": app,
        "/cluster/apps?show=failed": app,
        "/cluster/apps?q=no+such+thing": "No application matches",
        f"/cluster/apps?q={app}+" + "+".join(str(app)[:length] for length in range(14, 31)): f'<tr id="{app}"',
        "/cluster/apps?states=FAILED&show=killed": "No application matches",
        "/cluster/apps?user=ann&user=bob": "?user=ann&amp;user=bob&amp;show=failed",
        "/cluster/scheduler": "mohair queues apply",
        "/cluster/nodes": "In service",
        "/cluster": "Exit 1",
        "/cluster/usage?by=name": "by REST",
        "/cluster/usage?until=2001-01-01": "Nothing waited or ran",
        f"/cluster/app/{app}": "Attempt 2",
        f"/applicationhistory/app/{app}": "Why it failed",
        f"/cluster/appattempt/{attempt_of(app)}": f'<tr id="{first_container_of(app)}"',
        f"/cluster/container/{first_container_of(app)}": "Exit 1",
        f"/proxy/{app}/": app,
    }.items():
        reply = web(path)
        reply = web(reply.headers["location"]) if reply.status == 302 else reply
        assert (reply.status, text in reply.text) == (200, True), path


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/cluster/app/application_1_0001", 404, "older than the history"),
        ("/cluster/app/job", 400, "one looks like"),
        ("/cluster/nodes/x", 400, "is not an address"),
        ("/cluster/nodes/localhost:1", 404, "no node"),
        ("/cluster/nodes?page=0", 400, "at least 1"),
        ("/cluster/usage?since=whenever", 400, "since: "),
        ("/static/..", 404, "Not found"),
        ("/nothing", 404, "search the applications"),
    ],
)
def test_a_wrong_address_says_where_to_go(web, path, status, text):
    reply = web(path)
    assert (reply.status, text in reply.text) == (status, True)


def listed(page):
    return re.findall(r'<tr id="(application_\w+)"', page)


@pytest.mark.parametrize(
    ("search", "numbers"),
    [
        ("backup 79", [79]),
        ("0079", [79]),
        ("_0079", [79]),
        ("APPLICATION_1790000000000_0179", [179]),
        ("1790000000000", [1, 79, 179]),
        ("cat", []),
        ("0", []),
    ],
)
def test_a_word_finds_an_id_only_by_what_tells_it_from_others(search, numbers):
    wanted, fields = (
        ApplicationFilter(words=tuple(search.split())),
        {"user": "u", "queue": "q", "type": "", "state": "NEW"},
    )
    reports = [ApplicationReport(id=ApplicationId(1790000000000, n), name="backup", **fields) for n in (1, 79, 179)]
    assert [each.id.number for each in filter(wanted.matches, reports)] == numbers


def test_the_list_has_a_count_a_way_back_and_a_chip_for_each_filter_that_acts(web, shared_cluster):
    with shared_cluster.client() as client:
        apps = [client.submit(Submission(name="paged", queue="default")) for _ in range(53)][::-1]
        first = web("/cluster/apps?name=paged&limit=&states=&colour=red").text
        second = web(links(first, ">Next")[0]).text
        for app in apps:
            client.kill(app)
    assert listed(first) + listed(second) == list(map(str, apps))
    assert "51\N{EN DASH}53 of 53" in words(second)
    assert links(second, ">Previous") == ["/cluster/apps?name=paged&colour=red"]
    assert re.findall(r'Remove this filter">(.*?) \N{MULTIPLICATION SIGN}', first) == ["name: paged"]
    cut = web("/cluster/apps?name=paged&limit=2&states=KILLED&states=FAILED").text
    assert listed(cut) == list(map(str, apps[:2]))
    assert links(cut, ' title="Remove[^>]*>states: KILLED') == ["/cluster/apps?name=paged&limit=2&states=FAILED"]


def test_a_parent_queue_has_what_ended_beneath_it_and_the_menu_has_queues_that_have_gone(team):
    ended, gone = (team.submit("", queue=queue, **{"unmanaged-AM": True}) for queue in ("other", "root.team.gone"))
    team.kill(ended)
    for queue, expected in {"root": 2, "team": 2, "root.team": 2, "team.other": 1, "default": 0}.items():
        assert len({ended, gone} & set(listed(team(f"/cluster/apps?queue={queue}").text))) == expected, queue
    assert {"root.team", "root.team.gone"} <= set(re.findall(r'<option value="(.*?)"', team("/cluster/apps").text))


def test_the_log_is_that_of_the_container_that_failed_however_late_it_came(web, master):
    for _ in range(21):
        master.manager.release(master.obtain().id)
    master.run("echo the culprit; exit 3")
    assert output(web(f"/cluster/app/{master.application}").text) == ["the culprit\n"]
    master.nodes.start(master.obtain(), Launch("echo its successor; exec sleep 600"))
    until(lambda: output(web(f"/cluster/app/{master.application}").text) == ["its successor\n"])


@pytest.mark.slow
def test_a_draining_node_is_not_in_service_and_what_it_stops_is_not_called_lost():
    with YarnCluster(settings={"yarn.nodemanager.resource-type.yarn.io/gpu": 1}) as cluster:
        web, command = (
            Web.of(cluster.conf_dir),
            Mohair(cluster.conf_dir.parent, MOHAIR_HOME=str(cluster.conf_dir.parent)),
        )
        (cluster.conf_dir / "input").touch()
        job = command("run", "--detach", "--file", str(cluster.conf_dir / "input"), "touch", "left").stdout.strip()
        command("wait", job)
        assert web(f"/cluster/app/{job}/results.tar").status == 200
        app = web.submit("echo begun >> <LOG_DIR>/out; exec sleep 600")
        until(lambda: output(web(f"/cluster/app/{app}").text))
        assert "GPU 0 free" in words(web("/cluster/nodes").text)
        command("drain", "localhost")
        assert (web("/health").status, web("/health").json["problems"]) == (503, ["there is no usable node"])
        assert re.search("0 nodes in service , 1 draining .* Memory 1 GiB of 1 GiB held", words(web("/cluster").text))
        page = until(lambda: "At most 59m" in (page := words(web("/cluster/nodes").text)) and page)
        assert all(text in page for text in ("0 in service · 1 draining", "GPU 0 out of service"))
        command("drain", "localhost", "--now", "--wait")
        page = web(f"/cluster/appattempt/{attempt_of(app)}").headers["location"]
        assert "Its node was drained" in section(web(page).text, "logs")
        assert "lost" not in web(page).text
        assert web(f"/cluster/app/{job}/results.tar").status == 502
        assert "is not in the cluster now" in section(web(f"/cluster/app/{job}/results").text, "missing")


@pytest.mark.parametrize("mib", [512, 1100, 1280, 1536, 1 << 21])
def test_an_amount_is_written_as_in_the_reasons(mib):
    assert f"{rendering.memory(mib)}, 1 vcore" == str(Resource(mib, 1))


def test_the_chart_keeps_a_brief_peak_and_carries_a_level_on():
    half, whole = Resource(512), Resource(1024)
    slots = [Slot(0, half, half), Slot(3_630_000, whole, NOTHING)]
    history = charts.UseOverTime(slots, started_ms=3_600_000, now_ms=3_659_000)
    assert history.line(charts.measures(whole)[0], whole) == "M0 50.0H50.0V0.0H53.33V100.0H100"


def test_the_chart_is_blank_before_the_manager_started():
    whole = Resource(1024)
    history = charts.UseOverTime([Slot(3_630_000, whole, whole)], started_ms=3_630_000, now_ms=3_659_000)
    assert history.line(charts.measures(whole)[0], whole) == "M50 0.0H100"


def test_what_has_been_held_is_in_hours_and_counts_gpus():
    held = SimpleNamespace(memory_mib_seconds=512 * 3600, vcore_seconds=7200, named_seconds=((GPU, 36),))
    assert rendering._held_so_far(held) == "0.500 GiB hours, 2.00 vcore hours, 0.0100 GPU hours"
    assert format_hours(1e-9) == "<0.000001"


def test_a_name_cannot_reverse_the_words_after_it():
    assert rendering._finalize("שלום \u202eevil\u2069") == r"שלום \u202eevil\u2069"


def test_use_is_drawn_under_size_with_a_gap_where_it_is_not_known():
    held = Resource(1000, 2, ((GPU, 1),))
    figures = {0: 250, 1000: 500, 2000: None, 3000: 500, 19_000: 100}
    samples = [Sample(at_ms, held, Utilization(mib)) for at_ms, mib in figures.items()]
    memory, vcores, _ = charts.UseAgainstSize(samples, 20_000, measured=Measured(peak_memory_mib=600)).charts
    assert (memory.peak, memory.held_at_peak, vcores.peak, vcores.used_path) == ("600 MiB", "1000 MiB", "", "")
    assert memory.used_path == "M0 100V75H5V50H10V100M15 100V50H20V100M95 100V90H100V100"
    assert memory.held_path == "M0 100V0H5V0H10V0H15V0H20V100M95 100V0H100V100"
    assert charts.UseAgainstSize([], 0, held).charts == []


@pytest.mark.slow
def test_a_job_its_node_and_its_user_show_what_it_used(connection, web, tmp_path):
    program = f"import os, time\nheld = b'x' * (200 << 20)\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.02)"
    job, peak = connection.submit(Job(command=[sys.executable, "-c", program], memory="4GiB")), r"2\d\d MiB at the peak"
    page = until(
        lambda: re.search(f"{peak}, of 4 GiB held", words(page := web(f"/cluster/app/{job.id}").text)) and page
    )
    assert "MiB at the peak" in words(section(web(links(page, ">127")[0]).text, "use"))
    (tmp_path / "go").touch()
    job.wait(60)
    assert "Ask for --memory" in section(web(f"/cluster/app/{job.id}").text, "advice")
    (row,) = [each for each in web.json("/ws/v1/cluster/usage")["usage"]["row"] if each["user"] == user_name()]
    usage = web("/cluster/usage").text
    assert re.search(
        rf"{user_name()} [\d.]+ · (at least )?[\d.]+ used .* {row['jobs']} ", words(section(usage, "by-user"))
    )
    assert "default" in words(section(usage, "by-queue"))


def test_a_duration_is_written_in_at_most_two_units():
    assert list(map(rendering.duration, (-1, 1250, 59_999, 60_000, 3_661_000, 90_000_000))) == [
        *("0.0s", "1.2s", "59s", "1m", "1h 1m", "1d 1h")
    ]
