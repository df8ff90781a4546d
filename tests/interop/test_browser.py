"""The web pages in real Chromium."""

import contextlib
import http.server
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mohair
from mohair import Job
from mohair.client import Launch, Resource, Submission
from mohair.config.access import SECRET_FILE
from mohair.testing import YarnCluster
from tests.access.support import Secured, new_secret
from tests.interop.browsers import PATIENCE_MS, chromium
from tests.support import until
from tests.web.support import APPS, HOSTILE, HOSTILE_AS_SHOWN, Web

pytestmark = pytest.mark.interop


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def web(shared_cluster):
    return Web.of(shared_cluster.conf_dir)


@pytest.fixture
def page(browser, web):
    """No script may fail on it."""
    with contextlib.closing(browser.new_context(base_url=web.url)) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert errors == []


@pytest.fixture
def elsewhere():
    """The address of an empty page of another origin."""

    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<title>elsewhere</title>")

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_every_page_fits_in_each_scheme_and_width_and_loads_nothing_from_outside(page, web, master):
    named = web.submit("", **{"application-name": HOSTILE + "x" * 300, "unmanaged-AM": True})
    container = master.obtain()
    master.nodes.start(container, Launch("echo '<img src=x onerror=window.ran=1>'; printf %0999d 0; exec sleep 600"))
    master.manager.ask(Resource(8192, 1))
    master.manager.allocate()
    until(lambda: "onerror" in web(f"/cluster/container/{container.id}").text)
    asked, complaints, backgrounds = [], [], set()
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    for scheme, width in (("light", 1280), ("dark", 320)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 700})
        for path in (
            "",
            "/apps",
            "/scheduler",
            "/nodes",
            f"/nodes/{container.node}",
            "/usage?by=name",
            f"/container/{container.id}",
            f"/app/{master.application}",
            f"/app/{named}",
        ):
            page.goto(f"/cluster{path}")
            assert page.evaluate("[document.documentElement.scrollWidth, window.ran]") == [width, None], path
            backgrounds.add(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
    assert page.locator("h1").text_content().startswith(HOSTILE_AS_SHOWN)
    assert (len(backgrounds), complaints) == (2, [])
    assert all(url.startswith(f"{web.url}/") for url in asked)
    web.kill(named)


def test_finding_and_killing_an_application_by_keyboard_alone(page, web, expect):
    wanted, other = (web.submit("", **{"application-name": name, "unmanaged-AM": True}) for name in ("needle", "hay"))
    page.goto("/cluster")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.wait_for_load_state()  # The script that listens to the box must have run.
    page.keyboard.type("NEEDLE")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page).to_have_url(f"{web.url}/cluster/apps?q=NEEDLE")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{web.url}/cluster/app/{wanted}")
    page.wait_for_load_state()
    for key in ("Tab", "Enter", "Tab", "Enter"):  # The skip link, then the button.
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Leave it")).to_be_focused()
    web(f"{APPS}/{wanted}/timeout", "PUT", {"type": "LIFETIME", "expiryTime": "2999-01-01T00:00:00Z"})
    expect(page.get_by_text("Time left")).to_be_visible()  # An update leaves the question open.
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("Killed")
    assert [web.json(f"{APPS}/{app}/state")["state"] for app in (wanted, other)] == ["KILLED", "ACCEPTED"]
    web.kill(other)


def test_logs_follow_the_job_until_somebody_scrolls_back(page, master, expect, tmp_path):
    page.goto(f"/cluster/app/{master.application}")
    expect(page.get_by_text("None has been granted yet")).to_be_visible()
    (feed := tmp_path / "feed").write_text("".join(f"line {number}\n" for number in range(200)))
    master.nodes.start(master.obtain(), Launch(f"exec tail -n+1 -f {feed}"))
    log = page.get_by_role("region", name="prelaunch.out")
    expect(log).to_contain_text("line 199")
    assert log.evaluate("log => log.scrollTop") > 0
    log.evaluate("log => log.scrollTop = 0")
    with feed.open("a") as file:
        file.write("news".ljust(9000) + "\n")
    expect(page.locator(".log header")).to_contain_text("10.4 KiB")
    expect(log).not_to_contain_text("news")
    log.evaluate("log => log.scrollTop = log.scrollHeight")
    expect(log).to_contain_text("news")
    master.run("echo second; exit 0")
    page.get_by_role("link", name="#2").click()
    expect(log).to_have_text("second")


def test_one_slow_reply_makes_the_page_stale_and_it_catches_up_at_once(page, web, expect):
    held = []
    page.clock.install()
    page.goto("/cluster/apps")
    page.route("**/cluster/apps", lambda route: held.append(route))
    with page.expect_request("**/cluster/apps"):
        page.clock.run_for(1000)
    with page.expect_request("**/cluster/apps"):
        page.clock.run_for(4000)
    expect(page.locator("#live")).to_have_text("Stale")
    expect(page.get_by_role("alert")).to_contain_text("how things stood at")
    app = web.submit("", **{"application-name": "meanwhile", "unmanaged-AM": True})
    page.unroute("**/cluster/apps")
    expect(page.get_by_role("link", name="meanwhile")).to_be_visible()
    expect(page.locator("#live")).to_have_text("Live")
    page.route("**/cluster/apps", lambda route: route.fulfill(status=503, body="<main data-still>standby</main>"))
    page.clock.run_for(1000)
    expect(page.locator("#live")).to_have_text("Stale")
    expect(page.get_by_role("link", name="meanwhile")).to_be_visible()
    web.kill(app)


def test_a_square_leads_to_its_ranks_log_and_results_are_saved_and_not_shown(page, shared_cluster, expect, tmp_path):
    (tmp_path / "input").touch()
    script = "echo rank $MOHAIR_RANK; [ $MOHAIR_RANK != 500 ] || ! echo '<script>ran = 1</script>' > page.html"
    with mohair.connect(shared_cluster.conf_dir) as connection:
        job = connection.submit(Job(script=script, instances=502, keep_going=True, files=[str(tmp_path / "input")]))
        until(lambda: job.status().outcome)
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(f"/cluster/app/{job.id}")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(log := page.get_by_role("region", name="stdout")).to_have_text("rank 500")
    page.get_by_title("500 to 501: 1 failed, 1 succeeded").click()
    page.get_by_title("501: succeeded").click()
    expect(log).to_have_text("rank 501")
    page.go_back()
    expect(log).to_have_text("rank 500")
    page.get_by_label("Ranks").fill("77")
    expect(log).to_have_text("rank 77")
    page.get_by_role("link", name="List the files").click()
    saved = []
    for name in ("page.html", "Download all"):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        saved.append(download.value)
    assert [each.suggested_filename for each in saved] == ["page.html", f"{job.id}.tar"]
    with tarfile.open(saved[1].path()) as tar:
        assert tar.extractfile(f"{job.id}/main-500/page.html").read() == saved[0].path().read_bytes()
    assert page.evaluate("[document.documentElement.scrollWidth, window.ran]") == [320, None]


def test_an_empty_cluster_says_what_to_do_and_so_does_one_that_has_gone(page, expect):
    with YarnCluster() as cluster:
        page.goto(cluster.web_url)
        expect(page.get_by_text("mohair run -n 4")).to_be_visible()
        with cluster.client() as client:
            client.submit(Submission(name="the first", master=Launch("exec sleep 600")))
        expect(page.get_by_role("link", name="the first")).to_be_visible()
        expect(page.get_by_text("mohair run -n 4")).to_be_hidden()
    expect(page.get_by_role("alert")).to_contain_text("mohair up")
    expect(page.get_by_role("link", name="the first")).to_be_visible()


@pytest.mark.parametrize("whose", ["another site's", "a master's"])
def test_another_page_can_link_here_and_do_no_more(page, web, shared_cluster, elsewhere, expect, whose):
    attempts = """async ([url, app]) => {
        await fetch(`${url}/cluster/app/${app}/kill`, {method: "POST", mode: "no-cors"}).catch(() => {});
        await fetch(`/cluster/app/${app}/kill`, {method: "POST"});
        return fetch(`${url}/ws/v1/cluster/apps`).then(() => "read", () => "refused");
    }"""
    with shared_cluster.client() as cluster, cluster.master(app := cluster.submit(Submission())) as master:
        master.register(tracking_url=elsewhere)
        page.goto(f"/proxy/{app}/" if whose == "a master's" else elsewhere)
        expect(page).to_have_title("elsewhere")
        assert page.evaluate(attempts, [web.url, str(app)]) == "refused"
        page.evaluate("url => { location.href = url; }", f"{web.url}/cluster/app/{app}")
        expect(page.locator("h1")).to_contain_text("Running")
        cluster.kill(app)


def test_signing_in_keeps_the_token_out_of_every_address_and_signing_out_ends_other_tabs(browser, expect, tmp_path):
    with (
        YarnCluster(settings={SECRET_FILE: new_secret(tmp_path / "secret")}) as cluster,
        browser.new_context() as context,
    ):
        with ThreadPoolExecutor() as elsewhere:  # Playwright has this thread's event loop.
            ann = elsewhere.submit(Secured(cluster.conf_dir, tmp_path).user, "ann").result()
        with ann.client() as client:
            first, second = (f"{cluster.web_url}/cluster/app/{client.submit(Submission())}" for _ in range(2))
        page, asked = context.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.clock.install()
        page.goto(f"{cluster.web_url}/cluster/apps")
        page.get_by_label("Token").fill(ann.text)
        page.clock.run_for(2000)
        page.get_by_role("button", name="Sign in").click()
        expect(page).to_have_url(f"{cluster.web_url}/cluster/apps")
        page.goto(first)
        page.locator("#kill").click()
        page.get_by_role("button", name="Kill it").click()
        expect(page.locator("h1")).to_contain_text("Killed")
        assert context.request.post(f"{second}/kill").status == 401  # It has the cookie, and not the storage.
        page.goto(second)
        page.get_by_label("Token").fill(ann.text)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#kill")).to_be_visible()
        (other := context.new_page()).goto(f"{cluster.web_url}/cluster/nodes")
        page.get_by_role("button", name="Sign out ann").click()
        expect(page.get_by_label("Token")).to_be_visible()
        expect(other).to_have_url(f"{cluster.web_url}/login?then=/cluster/nodes")
        expect(other.locator("#live")).to_be_hidden()
    assert not any(ann.text in url for url in asked)
