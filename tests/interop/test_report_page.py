"""The simulator's page in Chromium."""

import pytest

from mohair.sim import simulate
from mohair.tune import report
from mohair.tune.goals import parse_goal
from mohair.tune.tuning import Tuner
from tests.interop.browsers import chromium
from tests.sim.support import Files, job, task

pytestmark = pytest.mark.interop

TOO_WIDE = "[...document.querySelectorAll('html, .scroll')].filter(e => e.scrollWidth > e.clientWidth).length"


def test_no_table_is_wider_than_the_page(tmp_path):
    files, name = Files(tmp_path), "application_1700000000000_0001"
    hog = job(name, task(1000, 9), job_user="pipeline/gateway.example.com@EXAMPLE.COM")
    trace = files.trace(hog, job("urgent", at=1, queue="b"), job("lost", queue="absent"))
    tuner = Tuner([parse_goal("b.wait.p95<5s")], {"trace": trace, "nodes": 1, "queues": files.capacity()}, 0, False)
    report.write(tuner.run(600_000, 1, lambda *_: None), tmp_path / "out")
    ended = files.write("jobs.csv", "queue,submit,duration,end\nmarketing_analytics_and_reporting,0,4000,1000\nb,0,1,9")
    simulate(ended, nodes=[2, 1]).write(tmp_path / "recorded")
    with chromium() as browser:
        page = browser.new_page()
        for directory in "out", "recorded":
            page.goto((tmp_path / directory / "report.html").as_uri())
            for width in 320, 375, 768, 880, 1200:
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate(TOO_WIDE) == 0, (directory, width)
