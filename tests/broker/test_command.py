"""`mohair broker` and the example, on a local cluster with no scheduler file."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mohair.broker import Ask, Broker, daemon
from mohair.client import InputError
from tests.support import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "query_service.py"


@pytest.fixture
def served(mohair):
    with mohair.start("broker", "--port", "0") as process:
        mohair.env["MOHAIR_BROKER_URL"] = url = process.stdout.readline().strip()
        yield process, url
        process.terminate()


def test_the_service_and_its_admin_commands(mohair, served):
    process, url = served
    with Broker.connect(url) as broker, broker.client() as me:
        first, second = (me.reserve([Ask(broker.nodes()[0], vcores=1)]).wait(60) for _ in range(2))
        assert first.parts[0].memory_mib == 1
        assert first.id in mohair("broker", "status").stdout
        assert "no reservation typo" in mohair("broker", "release", "--reservation", f"typo,{first.id}", code=1).stderr
        until(lambda: first.status == "RELEASED")
        assert "gave back 1 container" in mohair("broker", "empty-cache", "--queue", "default,unknown").stderr
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        until(lambda: second.status == "RELEASED")
        assert second.report.reason == "the broker has stopped"
        assert "releases" in (log := process.stderr.read())
        assert "Traceback" not in log


def test_serving_beyond_loopback_needs_credentials(monkeypatch):
    monkeypatch.setattr(daemon, "is_loopback", lambda address: False)
    with pytest.raises(InputError, match="needs --credentials"):
        daemon.serve(None, "127.0.0.1", 0, None, None, {}, print, print)


def test_the_example_answers_its_queries(mohair):
    done = subprocess.run([sys.executable, EXAMPLE], env=mohair.env, capture_output=True, text=True, check=True)
    assert sum(json.loads(line)["total"] for line in done.stdout.splitlines()) == sum(
        row % 97 for row in range(100_000)
    )
