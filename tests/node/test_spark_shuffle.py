import asyncio
import contextlib
import json
import os
import signal
import socket
import struct
import threading
import types
import zlib

import pytest

from mohair.client import InvalidAuxServiceError, Launch, Resource, YarnError
from mohair.config.discovery import read_endpoints
from mohair.net import listening
from mohair.net.limits import ConnectionLimits
from mohair.net.listener_policy import ListenerPolicy
from mohair.node.spark.files import ExecutorFiles
from mohair.node.spark.server import SparkServer
from mohair.testing import YarnCluster
from mohair.wire.spark import blocks
from tests.access.support import Secured, new_secret
from tests.node.separated import require
from tests.node.spark_client import SUBDIRECTORIES, Executor, RefusedError, frame, text, texts
from tests.recovery.rack import loopback_addresses
from tests.support import SMALL_NODE, Master, until

PARTS = [b"first", b"", os.urandom(3 << 20), b"last"]


@pytest.fixture
def executor(master, tmp_path):
    executor = Executor(master, master.application, tmp_path)
    executor.write(7, PARTS)
    return executor


@pytest.fixture
def spark(executor):
    with executor.connect() as connection:
        connection.register()
        yield connection


def test_an_executors_blocks_are_served_in_every_way_until_its_application_ends(spark, executor, master):
    executor.write(1 << 40, [b"a", b"b"])
    executor.path("rdd_3_4").write_bytes(b"cached")
    assert spark.read(spark.open({7: [0, 1, 2], 1 << 40: [1]})) == [*PARTS[:3], b"b"]
    assert spark.read(spark.open({7: [1, 4], 1 << 40: [0, 2]}, are_ranges=True)) == [b"".join(PARTS[1:]), b"ab"]
    assert spark.read(spark.open({7: [2, 1, 3]}), to_disk=True) == [PARTS[2], b"", b"last"]
    assert spark.fetch("shuffle_0_7_3", "rdd_3_4") == [b"last", b"cached"]
    found = spark.call(b"\x0a" + text(executor.app) + texts(["1"]))
    assert found == b"\x0b" + texts(["1"]) + struct.pack(">ii", 1, 1) + texts(executor.directories)
    assert spark.about(7, texts(["rdd_3_4", "rdd_3_5", "../rdd_3_4"])) == b"\x08\0\0\0\1"
    assert not executor.path("rdd_3_4").exists()
    master.cluster.kill(master.application)
    until(lambda: not executor.directories[0].exists())
    with pytest.raises(RefusedError, match="has no executors on this shuffle service's nodes"):
        spark.fetch("shuffle_0_7_3")


def test_small_blocks_that_are_sent_together_keep_their_order_among_large_ones(spark, executor):
    executor.write(9, parts := [os.urandom(size) for size in (*[1000] * 70, 40_000, 0, 32 << 10, 1, 100_000, 5)])
    assert spark.read(spark.open({9: list(range(len(parts)))})) == parts


def test_corruption_is_diagnosed(spark, executor):
    def cause(checksum, algorithm="ADLER32"):
        return blocks.Cause(spark.about(16, struct.pack(">iqiq", 0, 7, 0, checksum) + text(algorithm))[1]).name

    good = zlib.adler32(b"first")
    assert [cause(good), cause(1), cause(good, "CRC32")] == ["CHECKSUMS_AGREE", "NETWORK", "UNKNOWN"]
    assert cause(good, "../x") == "UNSUPPORTED_ALGORITHM"
    executor.path("shuffle_0_7_0.data").write_bytes(b"".join([b"burst", *PARTS[1:]]))
    assert cause(1) == "DISK"


def test_what_cannot_be_served_is_refused_and_the_connection_goes_on(spark, executor):
    executor.write(8, [b"abc"])
    executor.path("shuffle_0_8_0.data").write_bytes(b"ab")
    for name, why in {
        "shuffle_0_9_0": "Cannot serve shuffle_0_9_0: No such file",
        "shuffle_0_7_4": "has no entry for that reduce",
        "shuffle_0_8_0": "its index does not match its data",
        "broadcast_1": "a block of neither a shuffle nor an RDD",
    }.items():
        with pytest.raises(RefusedError, match=why):
            spark.fetch(name)
    with pytest.raises(RefusedError, match="not the next of a stream"):
        spark.read(struct.pack(">bqi", 3, 99, 1))
    with pytest.raises(RefusedError, match=r"Executor is not registered \(appId=.*, execId=2\)"):
        spark.call(b"\x0a" + text(executor.app) + texts(["1", "2"]))
    pushed = frame(10, bytes(8) + text(b"\x0c") + struct.pack(">q", 100_000)) + bytes(100_000)
    for pushing in (pushed, frame(9, text(b"\x13")) + frame(11, bytes(8)), frame(3, bytes(8) + text(b"\x0d"))):
        spark.socket.sendall(pushing)
        with pytest.raises(RefusedError, match=r"unset spark\.shuffle\.push\.enabled"):
            spark.receive()
    assert spark.fetch("shuffle_0_7_0") == [b"first"]
    spark.socket.sendall(struct.pack(">q", 5 << 20))
    assert spark.is_closed()


def test_nothing_outside_the_applications_directories_is_served_or_removed(spark, executor, tmp_path):
    own = executor.directories[0]
    for path in (tmp_path, own.parent.parent, f"{own.parent}0/x", f"{own}/../..", "relative", f"{own}/\0"):
        with pytest.raises(RefusedError, match="not within the application's own directories"):
            spark.register([own, path])
    (private := tmp_path / "rdd_0_0").write_bytes(b"private")
    executor.path("rdd_0_1").symlink_to(private)
    os.mkfifo(executor.path("rdd_0_2"))
    executor.path("rdd_0_3").mkdir()
    folder = executor.path("rdd_0_0").parent
    for name, why in {
        "rdd_0_1": "symbolic links",
        "rdd_0_2": "not a plain file",
        "rdd_0_3": "not a plain file",
    }.items():
        with pytest.raises(RefusedError, match=why):
            spark.fetch(name)
    folder.rename(own / "aside")
    folder.symlink_to(tmp_path)
    with pytest.raises(RefusedError, match="Cannot serve rdd_0_0"):
        spark.fetch("rdd_0_0")
    assert (spark.about(7, texts(["rdd_0_0"])), private.exists()) == (b"\x08\0\0\0\0", True)


def test_an_applications_registrations_are_limited(spark, executor):
    wide = [executor.directories[0] / ("d" * 250) / ("e" * 250)] * 5000
    with pytest.raises(RefusedError, match="would pass 8 MiB"):  # noqa: PT012
        for executor.name in "2345":
            spark.register(wide)
    executor.name = "1"
    assert spark.fetch("shuffle_0_7_0") == [b"first"]


def test_an_application_with_a_secret_is_served_only_to_those_who_prove_it(master, tmp_path):
    executor = Executor(master, master.application, tmp_path, "its secret")
    with executor.connect() as spark:
        with pytest.raises(RefusedError, match="has not proved the secret"):
            spark.register()
        with pytest.raises(RefusedError, match="has another secret"):
            spark.log_in("a guess")
        assert spark.is_closed()
    with executor.connect() as spark:
        spark.log_in("its secret")
        assert spark.register() == b""


@pytest.mark.skipif(os.geteuid(), reason="needs root, to be another user")
def test_another_local_user_is_not_served(executor):
    os.seteuid(61001)
    try:
        spark = executor.connect()
    finally:
        os.seteuid(0)
    with spark:
        assert spark.is_closed()


def test_a_node_that_demands_a_login_keeps_applications_apart_and_serves_them_after_a_restart(own_node, tmp_path):
    disks = ",".join(str(tmp_path / name) for name in ("one", "link"))
    (tmp_path / "two").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "two")
    settings = {"spark.authenticate": "true", "spark.shuffle.service.port": 0, "yarn.nodemanager.local-dirs": disks}
    node = own_node(settings)
    ann, bob = node.application("ann"), node.application("bob")
    with pytest.raises(YarnError, match=r"--conf spark\.authenticate=true"):
        ann.start("true", service_data={"spark_shuffle": b""})
    with pytest.raises(InvalidAuxServiceError, match="over the limit"):
        ann.start("true", service_data={"spark_shuffle": bytes(5000)})
    unsaved = json.dumps({"secret": "only in memory", "spark.yarn.shuffle.server.recovery.disabled": True})
    anns, bobs = Executor(ann, ann.id, tmp_path, "of ann"), Executor(bob, bob.id, tmp_path, unsaved)
    for map_id in range(8):
        anns.write(map_id, [b"%d" % map_id])
    assert [each.exists() for each in anns.directories] == [True, True]
    with anns.connect() as spark:
        with pytest.raises(RefusedError, match=r"needs spark\.authenticate=true"):
            spark.register()
        spark.log_in("of ann")
        spark.register()
    with bobs.connect() as spark:
        spark.log_in("only in memory")
        with pytest.raises(RefusedError, match="not within the application's own"):
            spark.register(anns.directories)
        spark.app = ann.id
        with pytest.raises(RefusedError, match=f"This connection is {bob.id}'s"):
            spark.fetch("shuffle_0_0_0")

    node.kill()
    stored = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.name != "said"}
    assert not any(b"only in memory" in data for data in stored.values())
    assert {path.stat().st_mode & 0o77 for path, data in stored.items() if b"of ann" in data} == {0}
    node.start()
    with anns.connect() as spark:
        spark.log_in("of ann")
        assert spark.read(spark.open({map_id: [0] for map_id in range(8)})) == [b"%d" % n for n in range(8)]
    with bobs.connect() as spark, pytest.raises(RefusedError, match="has no executors here"):
        spark.log_in("only in memory")


def test_executors_are_told_the_port_that_a_local_clusters_files_name(master, shared_cluster, tmp_path):
    executor = Executor(master, master.application, tmp_path, env={"JAVA_TOOL_OPTIONS": "-Down=1"})
    named = read_endpoints(shared_cluster.conf_dir).properties.text("spark.shuffle.service.port")
    assert (executor.java_options, executor.port) == (["-Down=1"], int(named))
    assert executor.port != 7337


@pytest.mark.slow
def test_a_node_takes_the_usual_port_if_that_is_free_and_keeps_another_while_it_has_outputs(own_node, tmp_path):
    (host,) = loopback_addresses(1)

    def executor_on(node):
        app = node.application()
        return Executor(app, app.id, tmp_path)

    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    first, second = (own_node({"yarn.nodemanager.hostname": host}, tmp_path / name) for name in ("first", "second"))
    executor = executor_on(second)
    assert executor_on(first).port == 7337 != executor.port
    with executor.connect(host) as spark:
        spark.register()
    first.kill(signal.SIGINT)
    second.kill()
    second.start()
    assert executor_on(second).port == executor.port


@pytest.mark.slow
def test_a_local_cluster_with_a_secret_serves_sandboxes_which_see_each_others_files(tmp_path):
    require("sandbox")
    settings = SMALL_NODE | {"mohair.security.secret-file": new_secret(tmp_path / "secret")}
    with (
        YarnCluster(nodes=2, settings=settings) as cluster,
        Secured(cluster.conf_dir, tmp_path).user("ann.x").client() as client,
    ):
        with contextlib.closing(Master(client)) as master:
            first, second = (
                master.obtain(Resource(SMALL_NODE["yarn.nodemanager.resource.memory-mb"], 1)) for _ in range(2)
            )
            assert first.node != second.node
            with pytest.raises(YarnError, match=r"--conf spark\.authenticate=true"):
                master.nodes.start(first, Launch("true", service_data={"spark_shuffle": b""}))
            others = f"$LOCAL_DIRS/../../../../../*/usercache/*/appcache/{master.application}/written"
            scripts = f"until cat {others}; do sleep 0.02; done; ! rm {others}", "touch $LOCAL_DIRS/written"
            for container, script in zip((first, second), scripts, strict=True):
                master.nodes.start(container, Launch(script, service_data={"spark_shuffle": b"secret"}))
            assert [master.outcome(each).exit_status for each in (first, second)] == [0, 0]
        until(lambda: not list(cluster.conf_dir.parent.glob("node-files/*/usercache/*/appcache/*")))


@pytest.fixture
def limited(tmp_path):
    """Starts a server with these limits, and returns an executor whose files it serves to anyone."""
    loop, servers = asyncio.new_event_loop(), []
    threading.Thread(target=loop.run_forever, daemon=True).start()
    executor = Executor.__new__(Executor)
    executor.app, executor.name, executor.directories = "app", "1", [tmp_path / "blocks"]

    async def files(*names):
        return ExecutorFiles(blocks.Executor((str(tmp_path / "blocks"),), SUBDIRECTORIES), [tmp_path], None)

    def start(demands_login=False, **limits):
        service = types.SimpleNamespace(demands_login=demands_login, secrets_of=lambda app: (), files=files)
        servers.append(server := SparkServer(service, ListenerPolicy(insecure=True), ConnectionLimits(**limits)))
        loop.call_soon_threadsafe(server.start, listener)
        return executor, server

    with listening.listen([0]) as listener:
        executor.port = listener.getsockname()[1]
        yield start
        asyncio.run_coroutine_threadsafe(servers[0].close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)


def test_readers_that_have_stopped_hold_no_thread(limited):
    executor, server = limited()
    executor.write(0, [b"small"])
    with open(executor.path("rdd_0_0"), "wb") as huge:
        huge.truncate(1 << 40)
    stopped = [executor.connect() for _ in range(20)]
    for spark in stopped:
        spark.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        spark.ask(spark.about(0, texts(["rdd_0_0"])))
    with executor.connect() as spark:
        assert spark.fetch("shuffle_0_0_0") == [b"small"]
    for spark in stopped:
        spark.__exit__()
    until(lambda: not server.connections)


@pytest.mark.parametrize("fault", ["no login", "half a request", "not reading", "too many", "too much held"])
def test_a_connection_past_a_limit_is_cut_off(limited, fault):
    executor, server = limited(
        **{
            "no login": {"demands_login": True, "handshake_s": 0.02},
            "too many": {"connections": 0},
            "too much held": {"buffered_bytes": 1000},
        }.get(fault, {"stall_s": 0.02})
    )
    with executor.connect() as spark:
        if fault in ("half a request", "too much held"):
            spark.socket.sendall(frame(3, bytes(5000))[:2000])
        elif fault == "not reading":
            with open(executor.path("rdd_0_0"), "wb") as huge:
                huge.truncate(1 << 40)
            spark.ask(spark.about(0, texts(["rdd_0_0"])))
            until(lambda: not server.connections)
        assert fault == "not reading" or spark.is_closed()
