"""Listing, waiting, holding, priorities and the store from the command line. tests/interop has them on Hadoop too."""

import json
import subprocess
import time

import pytest

from mohair.cli import options
from mohair.client import Submission
from tests.support import until


def detached(mohair, *arguments):
    return mohair("run", "--detach", *arguments).stdout.strip()


@pytest.mark.slow
def test_why_lists_the_waiting_by_cause_and_a_priority_reorders_them(mohair, shared_cluster, tmp_path):
    assert mohair("why").stderr == "mohair: no application is waiting\n"
    holder = detached(mohair, "--vcores", "8", "sleep", "300")
    first, second = (
        detached(mohair, "--vcores", "8", "--name", "a\x1bb", "sh", "-c", f"echo {name} >>order") for name in "12"
    )
    assert mohair("priority", first, "-3").stderr == f"mohair: {first} has the priority -3\n"
    heading, _, *rows, example = mohair("why").stdout.splitlines()
    assert heading == "cluster full: 2 applications"
    assert [(row.split()[0], row.split()[3], row.split()[-1]) for row in rows] == [
        (first, "-3", "a\\x1bb"),
        (second, "0", "a\\x1bb"),
    ]
    assert example.startswith(f"  {first}: Waiting for 1 container")
    assert [each["id"] for each in mohair.json("apps", "--state", "waiting", "--mine")] == [first, second]
    late = mohair("wait", "--timeout", "1ms", "--json", first, code=124)
    assert (json.loads(late.stdout), "has not ended" in late.stderr) == ([{"id": first, "outcome": None}], True)
    with mohair.start("wait", first, holder, second) as waiter, shared_cluster.client() as cluster:
        cluster.kill(holder)
        assert waiter.wait() == 143
    assert (tmp_path / "order").read_text() == "2\n1\n"
    assert "has ended" in mohair("priority", first, "1", code=2).stderr


def test_why_lists_a_running_job_that_waits_for_more(mohair):
    sweep = detached(mohair, "-n", "3", "--vcores", "8", "sleep", "300")
    (group,) = until(lambda: [each for each in mohair.json("why") if each["applications"][0]["container_count"]])
    mohair("kill", sweep)
    assert (group["cause"], [each["id"] for each in group["applications"]]) == ("cluster full", [sweep])


def test_another_kind_of_application_can_be_waited_for_but_not_held(mohair, shared_cluster):
    with shared_cluster.client() as cluster:
        other = str(cluster.submit(Submission(type="SPARK")))
        assert "is not a Mohair job: its type is SPARK" in mohair("hold", other, code=2).stderr
        assert "is not a Mohair job: its type is SPARK" in mohair("kv", "get", "--job", other, "k", code=2).stderr
        mohair("wait", "--timeout", "1ms", other, code=124)
        cluster.kill(other)
    mohair("wait", other, code=143)
    assert "--job ID" in mohair("kv", "get", "k", code=2).stderr


def test_values_pass_byte_for_byte_from_outside(mohair):
    job = detached(mohair, "sleep", "300")
    data = bytes(range(256)) + b"\n"
    mohair.start("kv", "put", "--job", job, "k", stdin=subprocess.PIPE, text=False).communicate(data)
    assert mohair("kv", "get", "--raw", "--job", job, "k", text=False).stdout == data
    with mohair.start("kv", "wait", "--job", job, "never") as waiter:
        mohair("kill", job)
        assert (waiter.wait(), "was killed" in waiter.stderr.read()) == (1, True)


def test_a_moment_is_a_date_or_a_time_ago():
    assert options.MOMENT("2027-01-31 09:00") == time.mktime((2027, 1, 31, 9, 0, 0, 0, 0, -1)) * 1000
    assert options.MOMENT("2027-01-31T00:00Z") == 1801353600000
    before = time.time() * 1000
    assert before - 7_200_001 <= options.MOMENT("2h") <= time.time() * 1000 - 7_200_000


@pytest.mark.parametrize(
    ("arguments", "words"),
    [("apps --since 2027-13-01", "is not a time"), ("apps --mine --user ann", "not both"), ("priority 1 x", "'N'")],
)
def test_wrong_calls_are_named(mohair, arguments, words):
    assert words in mohair(*arguments.split(), code=2).stderr
