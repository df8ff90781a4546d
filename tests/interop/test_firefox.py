"""The main pages in real Firefox."""

import pytest

import mohair
from mohair import Job
from tests.interop.browsers import firefox
from tests.support import until
from tests.web.support import HOSTILE, HOSTILE_AS_SHOWN, Web

pytestmark = pytest.mark.interop


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as tab:
        yield tab
        assert tab.errors == []


@pytest.fixture
def sweep(shared_cluster):
    """Its rank 1 has failed, and its rank 2 runs."""
    script = "echo rank $MOHAIR_RANK; case $MOHAIR_RANK in 1) exit 3;; 2) exec sleep 600;; esac"
    job = Job(name="needle", script=script, instances=3, keep_going=True, grace="1ms")
    with mohair.connect(shared_cluster.conf_dir) as connection, connection.submit(job) as handle:
        yield handle


def test_each_page_fits_wide_and_narrow(tab, shared_cluster, sweep):
    web = Web.of(shared_cluster.conf_dir)
    named = web.submit("", **{"application-name": HOSTILE, "unmanaged-AM": True})
    for path in ("", "/apps", "/scheduler", "/nodes", "/usage", f"/app/{sweep.id}", f"/app/{named}"):
        tab.open(f"{web.url}/cluster{path}")
        for width in (1280, 360):
            tab.resize(width)
            assert tab.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0, (
                path
            )
        assert tab.evaluate("[getComputedStyle(document.body).color, window.ran]") == ["rgb(32, 30, 38)", None]
    assert tab.text("h1").startswith(HOSTILE_AS_SHOWN)
    web.kill(named)


def test_searching_choosing_a_rank_and_killing(tab, shared_cluster, sweep):
    tab.resize(1280)
    tab.open(f"{shared_cluster.web_url}/cluster/apps")
    tab.type(f"/needle {int(sweep.id.rpartition('_')[2])}")
    until(lambda: tab.evaluate("document.querySelectorAll('tbody tr').length") == 1)
    tab.open(tab.evaluate("document.querySelector('tbody a.name').href"))
    until(lambda: "rank 1" in tab.text("#logs") and tab.evaluate("document.querySelector('.ranks .running') !== null"))
    tab.click(".ranks a:nth-child(3)")
    until(lambda: "rank 2" in tab.text("#logs"))
    assert (tab.evaluate("location.search"), tab.text("#live")) == ("?instance=main-2", "Live")
    tab.click("#kill")
    tab.click("#confirm .solid")
    until(lambda: sweep.status().outcome)
