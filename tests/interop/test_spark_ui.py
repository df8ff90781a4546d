"""Spark's own UI, through the proxy."""

import contextlib
import http.client
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.interop.browsers import chromium
from tests.support import until
from tests.web.support import APPS, Web

pytestmark = pytest.mark.interop

JOB = """
import sys
from pyspark import SparkContext

with SparkContext(appName="with a page") as spark:
    spark.range(10).count()
    print(spark.applicationId, spark.uiWebUrl, flush=True)
    sys.stdin.read()
"""


def followed(web, path):
    while (reply := web(path)).status == 302:
        path = reply.headers["location"]
    assert reply.status == 200, path
    return reply


@pytest.fixture(scope="module")
def spark(shared_cluster, tmp_path_factory):
    """A running application's id, and the address of its driver's own page."""
    pyspark = pytest.importorskip("pyspark") if not os.environ.get("CI") else __import__("pyspark")
    scripts, tmp_path = Path(sys.executable).parent, tmp_path_factory.mktemp("spark")
    env = os.environ | shared_cluster.env | {"PATH": f"{scripts}:{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {
        "spark.yarn.stagingDir": f"file://{tmp_path}",
        "spark.yarn.jars": f"local:{pyspark.__path__[0]}/jars/*",
        "spark.executor.instances": 1,
        "spark.driver.host": "127.0.0.1",
    }
    options = " ".join(f"--conf {key}={value}" for key, value in settings.items())
    env["PYSPARK_SUBMIT_ARGS"] = f"--master yarn {options} pyspark-shell"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", JOB], env=env, cwd=tmp_path, text=True, **pipes) as driver:
        yield driver.stdout.readline().split()


def test_its_pages_its_redirect_and_its_links_to_logs_all_lead_somewhere(shared_cluster, spark):
    web, (app, own_url) = Web.of(shared_cluster.conf_dir), spark
    tracking_url = web.json(f"{APPS}/{app}")["app"]["trackingUrl"]
    assert tracking_url == f"{web.url}/proxy/{app}/"
    page = followed(web, tracking_url).text
    assert "with a page - Spark Jobs" in page
    for asset in re.findall(r'(?:src|href)="(/[^"]+\.(?:js|css))"', page)[:3]:
        assert asset.startswith(f"/proxy/{app}/static/")
        followed(web, asset)

    executors = until(lambda: followed(web, f"{tracking_url}api/v1/applications/{app}/executors").json[1:])
    assert "Executor" in followed(web, executors[0]["executorLogs"]["stderr"]).text

    # Spark sends any caller but the proxy to the proxy.
    direct = http.client.HTTPConnection(urlsplit(own_url).netloc, source_address=("127.0.0.2", 0))
    with contextlib.closing(direct):
        direct.request("GET", "/stages/")
        location = direct.getresponse().headers["location"]
    assert location.startswith(f"{web.url}/proxy/")
    assert "Stages for All Jobs" in followed(web, location).text


def test_its_scripts_run_in_a_browser_and_its_links_lead_back(shared_cluster, spark):
    with chromium() as browser:
        from playwright.sync_api import expect

        page, failures = browser.new_page(), []
        page.on("pageerror", lambda error: failures.append(error))
        page.on("response", lambda reply: reply.status >= 400 and failures.append(reply.url))
        page.goto(f"{shared_cluster.web_url}/cluster/app/{spark[0]}")
        page.get_by_role("link", name="Its own page").click()
        page.locator("#completedJob-table a.name-link").click()
        page.wait_for_load_state()
        page.get_by_text("DAG Visualization").click()
        expect(page.locator("#dag-viz-graph svg")).to_be_visible()
        page.get_by_role("link", name="Executors", exact=True).click()
        expect(rows := page.locator("#active-executors-table tbody tr")).to_have_count(2)  # A script fills these in.
        assert urlsplit(page.url).hostname == "jobs.localhost"
        page.goto(rows.get_by_role("link", name="stderr").get_attribute("href"))
        expect(page.get_by_role("region", name="stderr")).to_contain_text("Executor")
    assert failures == []
