"""The clients on Hadoop as a company runs it. Every test has alice's ticket, and no java."""

import asyncio
import contextlib
import shlex
import sys
from pathlib import Path

import pytest

from mohair import client
from mohair.client import ClusterClient, ExitStatus, FileKind, Launch, Submission
from mohair.client.cluster import session_of
from mohair.config.discovery import read_endpoints
from mohair.logs.follower import LogFollower
from mohair.logs.hadoop.reader import PollingLogReader
from mohair.wire import credentials
from tests.client.aids import TO_THE_LOG, closed_port, output
from tests.support import ONE_GIB, Master, Mohair, until

pytestmark = [pytest.mark.interop, pytest.mark.usefixtures("as_alice")]

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_master.py"


@pytest.fixture
def cluster(as_alice):
    with ClusterClient() as cluster:
        yield cluster


@pytest.fixture
def bobs_master(as_alice):
    """Under Kerberos, only someone acting for a user can be an unmanaged master."""
    with ClusterClient(user="bob") as cluster, contextlib.closing(Master(cluster)) as master:
        yield master


def run(cluster, command, application=None, **launch):
    """As a master that never registers, which is the quickest way to have a container run."""
    submission = Submission(master=Launch(TO_THE_LOG + command, **launch), max_attempts=1)
    return cluster.wait(cluster.submit(submission, application), 120)


@pytest.mark.parametrize("protection", ["authentication", "integrity", "privacy"])
def test_tickets_and_tokens_at_each_protection(variant, protection, monkeypatch, tmp_path):
    conf = variant({"hadoop.rpc.protection": protection})
    with ClusterClient(conf) as cluster:
        assert cluster.info() == client.ClusterInfo(kerberos=True, shares_files=False)
        (tmp_path / "tokens").write_bytes(cluster.credentials())
    monkeypatch.setenv("HADOOP_TOKEN_FILE_LOCATION", str(tmp_path / "tokens"))
    monkeypatch.setenv("KRB5CCNAME", str(tmp_path / "no-tickets"))
    with ClusterClient(conf) as cluster:
        application = cluster.submit(Submission(name="n" * 200_000, queue="nowhere"))  # Far over SASL's buffer.
        report = cluster.wait(application, 60)
        assert (report.user, len(report.name)) == ("alice", 200_000)
        cluster.stage_bytes(application, "note", b"one")
        assert cluster.staged_bytes(application, "note") == b"one"
        cluster.unstage(application)


def test_a_keytab_needs_no_kinit(as_alice, monkeypatch, tmp_path):
    monkeypatch.setenv("KRB5CCNAME", str(tmp_path / "tickets"))
    monkeypatch.setenv("KRB5_CLIENT_KTNAME", str(as_alice.keytab("bob")))
    with ClusterClient() as cluster:
        application = cluster.submit(Submission(queue="nowhere"))
        assert cluster.application(application).user == "bob"
        assert cluster.stage_bytes(application, "note", b"").path.startswith("/user/bob/")
        cluster.unstage(application)


def test_a_managed_master_and_its_containers_need_no_ticket(cluster):
    report = run(cluster, shlex.join([sys.executable, str(EXAMPLE)]))
    assert (report.final_status, report.diagnostics) == ("SUCCEEDED", "exit statuses: [0, 0, 0]")


def test_an_unmanaged_master_is_refused_at_once(cluster):
    application = cluster.submit(Submission())
    with pytest.raises(client.UnsupportedCallError, match="under Kerberos"):
        cluster.master(application)
    cluster.kill(application)


def test_acting_for_another_user_needs_the_operators_leave():
    with ClusterClient(user="carol") as cluster, pytest.raises(client.AccessDeniedError, match="impersonate carol"):
        cluster.nodes()


@pytest.mark.parametrize("web_only", ["false", "true"])
def test_files_are_uploaded_once_and_arrive_whole(variant, web_only, tmp_path):
    (tree := tmp_path / "a tree").mkdir()
    (tree / "tool").write_text(f"#!/bin/sh\necho {web_only}\n")
    (tree / "tool").chmod(0o755)
    (data := tmp_path / "odd: 100% ü.bin").write_bytes(str(tmp_path).encode().ljust(3 << 20, b"."))
    uploads = []
    with ClusterClient(variant({"mohair.webhdfs": web_only})) as cluster:
        first, second = cluster.new_application()[0], cluster.new_application()[0]
        files = {
            name: cluster.stage(first, path, progress=lambda *step: uploads.append(step))
            for name, path in (("data", data), ("tree", tree))
        }
        assert (files["tree"].kind, files["data"].scheme) == (FileKind.ARCHIVE, "hdfs")
        assert [sent >> 20 for name, sent, _ in uploads if name == data.name] == [0, 1, 2, 3]
        assert cluster.stage(second, data, progress=lambda *step: pytest.fail("uploaded again")) == files["data"]
        assert cluster.stage(second, f"hdfs://{files['data'].path}") == files["data"]
        for text in (b"old", b"new\n"):
            files["note"] = cluster.stage_bytes(first, "note", text)
        run(cluster, "wc -c <data; tree/tool; cat note", first, files=files)
        assert output(cluster.logs(first)) == f"{3 << 20}\n{web_only}\nnew\n".encode()
        cluster.unstage(second)
    with ClusterClient(variant({"mohair.webhdfs": web_only})) as cluster:
        assert cluster.staged_bytes(first, "note") == b"new\n"
        cluster.stage(second, data)  # Which sweeps up after those that have ended.
        assert cluster.staged_bytes(first, "note") is None
        cluster.unstage(second)


@pytest.mark.parametrize("web_only", ["false", "true"])
def test_a_name_service_is_reached_past_a_dead_namenode(as_alice, variant, web_only):
    properties = read_endpoints(as_alice.conf).properties
    with closed_port() as dead:
        settings = {
            "mohair.webhdfs": web_only,
            "fs.defaultFS": "hdfs://main",
            "dfs.nameservices": "main",
            "dfs.ha.namenodes.main": "a,b",
            "dfs.namenode.rpc-address.main.a": dead,
            "dfs.namenode.rpc-address.main.b": properties.text("fs.defaultFS").removeprefix("hdfs://"),
            "dfs.namenode.https-address.main.b": properties.text("dfs.namenode.https-address"),
        }
        with ClusterClient(variant(settings)) as cluster:
            application, _ = cluster.new_application()
            note = cluster.stage_bytes(application, "note", b"one")
            assert (note.host, note.port, cluster.staged_bytes(application, "note")) == ("main", -1, b"one")
            assert credentials.load(cluster.credentials()).tokens["ha-hdfs:main"].kind == "HDFS_DELEGATION_TOKEN"
            cluster.unstage(application)


def test_logs_are_followed_through_the_run_and_its_end(cluster, tmp_path):
    script = f"echo first; until [ -e {tmp_path}/go ]; do sleep 0.1; done; seq 2000000; printf last"
    application = cluster.submit(Submission(master=Launch(TO_THE_LOG + script), max_attempts=1))
    chunks = []
    for chunk in cluster.logs(application, follow=True):
        chunks.append(chunk)
        if chunk.file == "stdout":
            (tmp_path / "go").touch()
    whole = b"first\n" + b"".join(b"%d\n" % n for n in range(1, 2_000_001)) + b"last"
    assert output(chunks) == whole
    assert output(cluster.logs(application)) == whole

    async def read_late(container, node):
        async with client.AsyncClusterClient() as modern:
            with contextlib.closing(LogFollower(modern, PollingLogReader(modern, session_of(modern)))) as follower:
                follower.offsets[container]["stdout"] = 3
                return [chunk async for chunks, _ in follower.follow(container, node) for chunk in chunks]

    assert output(asyncio.run(read_late(chunks[0].container, cluster.nodes()[0].id))) == whole[3:]


@pytest.mark.long
def test_a_master_survives_a_failover(as_alice, bobs_master, tmp_path):
    master, manager = bobs_master, bobs_master.manager
    ended = master.run(TO_THE_LOG + "echo before")
    running, released, unstarted = master.obtain(), master.obtain(), master.obtain()
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo after; exit 3"
    for container, script in ((running, wait), (released, "sleep 600")):
        master.nodes.start(container, Launch(f"{TO_THE_LOG}touch {tmp_path}/$CONTAINER_ID; {script}"))
        until((tmp_path / str(container.id)).exists)
    manager.avoid([running.node.host])
    wanted = manager.ask(ONE_GIB)
    manager.allocate()
    as_bob = Mohair(tmp_path, **as_alice.env, HADOOP_PROXY_USER="bob", MOHAIR_HOME=str(tmp_path))
    following = as_bob.start("logs", "-f", "--only", "stdout", str(master.application))
    assert following.stdout.readline() == "before\n"

    as_alice.failover()
    manager.release(released.id)
    granted, completed = [], []

    def fetch():
        allocation = manager.allocate(wait=1)
        granted.extend(allocation.granted)
        completed.extend((status.id, status.exit_status) for status in allocation.completed)

    until(lambda: fetch() or len(completed) == 2)
    assert sorted(completed) == [(released.id, ExitStatus.ABORTED), (unstarted.id, ExitStatus.ABORTED)]
    (tmp_path / "go").touch()
    until(lambda: fetch() or (running.id, 3) in completed)
    assert (granted, ended.id in dict(completed), len(completed)) == ([], False, 3)
    manager.avoid([])
    until(lambda: fetch() or granted)
    assert [container.key for container in granted] == [wanted]
    manager.finish()
    assert master.cluster.wait(master.application, 60).final_status == "SUCCEEDED"
    assert sorted(output(master.cluster.logs(master.application)).split()) == [b"after", b"before"]
    assert (following.communicate()[0], following.returncode) == ("after\n", 0)
