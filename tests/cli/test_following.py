import asyncio
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from mohair.cli import command_without_options
from mohair.cli.run import run
from mohair.jobs import output
from mohair.logs.follower import LogFollower
from mohair.model.batches import InstanceEnd
from mohair.model.errors import LogsMissingError
from mohair.model.ids import ContainerId, NodeId
from mohair.model.job_reports import Ends, FollowReply, JobEvents, JobSummary
from mohair.model.records import ExitStatus, LogChunk
from mohair.store.state_dir import StateDir
from tests.support import is_alive, pid_in, until

UNTIL_GO = "echo $$ >pid; until [ -e go ]; do sleep 0.02; done"
CONTAINER, NODE = ContainerId.parse("container_1_0001_01_000001"), NodeId("here", 1)


@pytest.mark.parametrize("words", ["a", "-- a", "-- -n 2", "a -n 2", "a -- b", "-- -- a", "a --help"])
def test_a_command_without_options_is_the_one_that_click_would_find(words):
    assert command_without_options(["run", *words.split()]) == run.make_context("run", words.split()).params["command"]


@pytest.mark.parametrize("words", ["", "run", "run --", "run -n 2 a", "run --help", "apps a"])
def test_anything_else_is_left_to_click(words):
    assert not command_without_options(words.split())


def test_a_short_jobs_path_loads_nothing_slow():
    slow = {"asyncio", "click", "google.protobuf", "inspect", "logging", "shutil", "socket", "subprocess", "hashlib"}
    program = "import sys, mohair.__main__ as m; m._import_msgspec(); import mohair.cli.running; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert slow.intersection(loaded) <= (set() if sys.platform == "linux" else {"subprocess"})


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_job_has_a_terminal_if_its_command_has_one(mohair):
    ours, theirs = os.openpty()
    try:
        mohair("run", "test", "-t", "1", stdout=theirs)
        mohair("run", "--env", "MOHAIR_TERMINAL=0", "test", "-t", "1", stdout=theirs, code=1)
        mohair("run", "test", "-t", "1", code=1)
    finally:
        os.close(ours)
        os.close(theirs)


def test_a_suspended_command_neither_harms_its_job_nor_loses_output(mohair, tmp_path):
    with mohair.start("run", "sh", "-c", f"echo before; {UNTIL_GO}; echo after") as process:
        assert process.stdout.readline() == "before\n"
        process.send_signal(signal.SIGSTOP)
        (tmp_path / "go").touch()
        try:
            until(lambda: mohair.json("apps")[-1]["final_status"] == "SUCCEEDED")
        finally:
            process.send_signal(signal.SIGCONT)
        assert (process.stdout.read(), process.wait()) == ("after\n", 0)


@pytest.mark.slow
def test_an_attached_job_outlives_its_manager_and_is_still_attached_to_the_next(own_mohair, tmp_path):
    with own_mohair.start("run", "sh", "-c", f"echo before; {UNTIL_GO}; echo after; exec sleep 300") as process:
        assert process.stdout.readline() == "before\n"
        os.kill(StateDir(tmp_path / "home").running().pid, signal.SIGKILL)
        (tmp_path / "go").touch()
        assert process.stdout.readline() == "after\n"
        process.kill()
    until(lambda: not is_alive(pid_in(tmp_path / "pid")))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_cannot_be_written_is_an_error(mohair):
    with open("/dev/full", "w") as full:
        assert "stdout cannot be written" in mohair("run", "echo", "hi", stdout=full, code=1).stderr


@pytest.mark.slow
def test_allowed_failures_are_mentioned_and_counted(mohair, tmp_path):
    (tmp_path / "job.yaml").write_text("{script: echo $MOHAIR_RANK; exit $((MOHAIR_RANK == 3)), allow_failures: true}")
    assert "1 of 12 instances failed" in mohair("run", "-n", "12", "--vcores", "4", "job.yaml").stderr
    app = mohair.json("apps")[-1]["id"]
    status = mohair.json("status", app)
    assert (status["exit_code"], status["roles"]["main"]["succeeded"], status["roles"]["main"]["failures"]) == (
        0,
        11,
        1,
    )
    assert mohair("logs", "--only", "stdout", app).stdout.split() == [str(rank) for rank in range(12)]
    assert [(each["rank"], each["text"]) for each in mohair.json("logs", "--rank", "10", app)] == [(10, "10\n")]


@pytest.mark.parametrize(("ending", "code"), [("true", 0), ("exit 3", 3), ("echo ready; exec sleep 300", 130)])
def test_results_are_mentioned_and_outputs_fetched_however_the_job_ends(mohair, tmp_path, ending, code):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/train.sh").write_text(f"echo 42 >model; echo x >other; {ending}")
    with mohair.start("run", "--workdir", "project", "--output", "model", "sh", "train.sh") as process:
        if code == 130:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
        assert "`mohair fetch application_" in process.stderr.read()
    assert (process.returncode, (tmp_path / "model").read_text(), (tmp_path / "other").exists()) == (
        code,
        "42\n",
        False,
    )


def test_chdir_is_where_a_job_runs_and_excludes_workdir(mohair, tmp_path):
    (tmp_path / "shared").mkdir()
    assert mohair("run", "--chdir", "shared", "pwd").stdout == f"{tmp_path.resolve()}/shared\n"
    assert "not both" in mohair("run", "--chdir", "shared", "--workdir", "shared", "pwd", code=2).stderr


class Node:
    """Answers reads of a container's logs from a list, and then says that it has ended."""

    read_bytes, grace_s = 1 << 20, 0

    def __init__(self, *answers):
        self.answers = list(answers)

    async def read(self, container, node, offsets, wait_s):
        if isinstance(answer := self.answers.pop(0) if self.answers else b"", Exception):
            raise answer
        return [LogChunk(container, "stdout", 0, answer)] if answer else [], not answer.endswith(b"...")

    def close(self):
        pass


def relayed(node, containers=(CONTAINER,), ends=(), is_running=False):
    """Relay a job's output, and return that, whether it was whole, and the relay."""

    async def status():
        running = [SimpleNamespace(container=CONTAINER)] * is_running
        return SimpleNamespace(summary=JobSummary(roles={"main": SimpleNamespace(running=running)}))

    async def follow(with_ends):
        yield FollowReply(JobEvents(ends=[Ends("main", CONTAINER, 0, ends)]), 1)

    async def write(stream, data):
        written.append(data)

    async def follower():
        return logs

    async def main():
        relay = output.OutputRelay(SimpleNamespace(cluster=None, status=status, follow=follow), write, print, True)
        relay._follower = follower
        for container in containers:
            await relay.follow(container, NODE)
        await relay._following.drain()  # Before the job's end, which would settle everything.
        return b"".join(written), await relay.is_whole(), relay

    written, logs = [], LogFollower(None, node, patience_s=0)
    result = asyncio.run(main())
    assert not any(offsets for container, offsets in logs.offsets.items() if container not in result[2]._cut_short)
    return result


def test_a_container_that_its_node_has_yet_to_hear_of_is_not_taken_for_ended():
    assert relayed(Node(b"", b"", b"late\n"), is_running=True)[:2] == (b"late\n", True)


def test_little_is_kept_of_containers_that_have_ended(monkeypatch):
    monkeypatch.setattr(output, "_REMEMBERED", 10)
    relay = relayed(Node(), [ContainerId(CONTAINER.attempt, number) for number in range(600)])[2]
    assert (len(relay._live), len(relay._ended)) == (0, 10)


@pytest.mark.parametrize(
    ("exit_status", "logged_bytes", "is_whole"),
    [(0, None, False), (0, 6, False), (0, 5, True), (ExitStatus.ABORTED, None, True)],
)
def test_unread_output_counts_unless_its_instance_was_lost(exit_status, logged_bytes, is_whole):
    end = InstanceEnd(0, exit_status, logged_bytes=logged_bytes)
    assert relayed(Node(b"so...", LogsMissingError("gone")), ends=(end,))[1] == is_whole
