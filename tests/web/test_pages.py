import pytest

from mohair.manager.metrics import Slot
from mohair.model.resources import NOTHING, Resource
from mohair.web.ui import charts, rendering
from tests.web.support import attempt_of, first_container_of


def test_hadoops_addresses_lead_to_pages(web):
    app = web.submit("exit 1", **{"max-app-attempts": 2})
    web.wait(app, "FAILED")
    for path, words in {
        "/": "Memory",
        "/cluster/apps/FAILED": app,
        "/cluster/apps?show=failed": app,
        "/cluster/apps?q=no+such+thing": "No application matches",
        "/cluster/apps?request=odd": "request: odd",
        "/cluster/apps?user=ann&user=bob": "?user=ann&amp;user=bob&amp;show=failed",
        "/cluster/scheduler": "mohair queues apply",
        "/cluster/nodes": "In service",
        f"/cluster/app/{app}": "Attempt 2",
        f"/applicationhistory/app/{app}": "Why it failed",
        f"/cluster/appattempt/{attempt_of(app)}": f'<tr id="{first_container_of(app)}"',
        f"/cluster/container/{first_container_of(app)}": "Exit 1",
        f"/proxy/{app}/": app,
    }.items():
        reply = web(path)
        reply = web(reply.headers["location"]) if reply.status == 302 else reply
        assert (reply.status, words in reply.text) == (200, True), path


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/cluster/app/application_1_0001", 404, "older than the history"),
        ("/cluster/app/job", 400, "one looks like"),
        ("/cluster/nodes?after=x", 400, "is not an address"),
        ("/cluster/apps?q=" + "a+" * 17, 400, "at most 16 words"),
        ("/static/..", 404, "Not found"),
        ("/nothing", 404, "search the applications"),
    ],
)
def test_a_wrong_address_says_where_to_go(web, path, status, words):
    reply = web(path)
    assert (reply.status, words in reply.text) == (status, True)


def test_the_chart_keeps_a_brief_peak_and_carries_a_level_on():
    half, whole = Resource(512), Resource(1024)
    slots = [Slot(0, half, half), Slot(3_630_000, whole, NOTHING)]
    history = charts.UseOverTime(slots, started_ms=3_600_000, now_ms=3_659_000)
    assert history.line(charts.measures(whole)[0], whole) == "M0 50.0H50.0V0.0H53.33V100.0H100"


def test_a_duration_is_written_in_at_most_two_units():
    assert list(map(rendering.duration, (-1, 1250, 59_999, 60_000, 3_661_000, 90_000_000))) == [
        *("0.0s", "1.2s", "59s", "1m", "1h 1m", "1d 1h")
    ]
