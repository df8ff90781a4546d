"""The agent is killed, and another takes its place."""

import asyncio
import contextlib
import http.client
import os
import random
import shlex
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mohair.client import ContainerAlreadyStartedError, InvalidContainerError, Resource, YarnError, local_file
from mohair.model.errors import StoreError
from mohair.model.requests import AskKey, Retry
from mohair.model.resources import GPU
from mohair.node import wrapper
from mohair.node.lease import read_lease
from mohair.node.state_store import StateStore
from mohair.system import host
from mohair.system.files import replace_private
from tests.node.test_shuffle import TOKEN, sign
from tests.support import is_alive, until

WITH_GPU = Resource(1024, 1, ((GPU, 1),))
HOG = f"{shlex.quote(sys.executable)} -c 'import time; x = b\"x\" * (200 << 20); time.sleep(300)'"


@pytest.mark.parametrize("isolation", ["auto", pytest.param("polling", marks=pytest.mark.long)])
def test_containers_go_on_under_the_next_agent(own_node, tmp_path, isolation):
    node = own_node({"yarn.nodemanager.resource-type.yarn.io/gpu": 2, "mohair.node.isolation": isolation})
    app = node.application()
    (tmp_path / "shipped").mkdir()
    (tmp_path / "shipped" / "code").write_text("5")
    described = {"key": AskKey(3, 44), "version": 2, "tags": ("hbase",)}
    lasting, _ = app.hold(
        app.grant(WITH_GPU, **described),
        before=f"echo $CUDA_VISIBLE_DEVICES >{tmp_path}/gpu",
        then="echo last words >&2; exit $(cat lib/code)",
        files={"lib": local_file(tmp_path / "shipped")},
        service_data={"mapreduce_shuffle": TOKEN},
    )
    meanwhile, meanwhile_pid = app.hold()
    stopped, stopped_pid = app.hold()
    hog, _ = app.hold(app.grant(Resource(100, 1)), then=HOG)
    retried, _ = app.hold(then=f"echo ran >>{tmp_path}/runs; exit 9", retry=Retry(2))
    unacknowledged, acknowledged = app.start("exit 3"), app.start("exit 4")
    app.end(unacknowledged), app.end(acknowledged)
    node.manager.command(acknowledged=(acknowledged.id,))
    with app.client() as client:
        assert client.status(acknowledged.id, node.id).exit_status == 4
    first = node.manager.registrations[0]

    node.kill()
    node.manager.ends.clear()
    app.release(meanwhile)
    until(lambda: not is_alive(meanwhile_pid))
    registration = node.start()

    assert (registration.node, registration.http_port, registration.applications) == (
        first.node,
        first.http_port,
        (app.id,),
    )
    assert {each.id for each in registration.statuses} == {
        each.id for each in (lasting, meanwhile, stopped, hog, retried, unacknowledged)
    }
    (running,) = (each for each in registration.running if each.id == lasting.id)
    assert {"key": running.key, "version": running.version, "tags": running.tags} == described
    assert running.size == WITH_GPU
    assert running.created_ms > 0
    assert [app.end(each).exit_status for each in (meanwhile, unacknowledged)] == [7, 3]
    for repeated in (lasting, meanwhile, unacknowledged, acknowledged):
        with pytest.raises(ContainerAlreadyStartedError):
            app.start("true", repeated)
    other_gpu = app.run("exit $CUDA_VISIBLE_DEVICES", WITH_GPU).exit_status
    assert {other_gpu, int((tmp_path / "gpu").read_text())} == {0, 1}
    assert shuffle_status(app) == 500  # The secret is known, and only the output is missing.

    with app.client() as client:
        client.stop(stopped.id, node.id)
    for container in (lasting, hog, retried):
        app.release(container)
    assert [app.end(each).exit_status for each in (stopped, lasting, hog, retried)] == [-105, 5, -104, 9]
    assert not is_alive(stopped_pid)
    assert app.end(lasting).diagnostics.endswith("last words")
    assert (tmp_path / "runs").read_text() == "ran\n" * 3
    node.manager.command(ended_applications=(app.id,))
    until(
        lambda: (
            not [path for kind in ("0/records/*", "0/*/*/appcache/*", "cache/*/*") for path in node.files.glob(kind)]
        )
    )


def shuffle_status(app):
    output = app.run("base64 -d <<<$NM_AUX_SERVICE_mapreduce_shuffle | od -An -tx1; false").diagnostics
    port = int.from_bytes(bytes.fromhex(output.rpartition("\n")[2]))
    path = f"/mapOutput?job={str(app.id).replace('application', 'job')}&reduce=0&map=m_0"
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(
            "GET", path, headers={"name": "mapreduce", "version": "1.0.0", "UrlHash": sign(f"{port}{path}")}
        )
        return connection.getresponse().status


def test_a_container_that_was_recorded_and_not_yet_spawned_starts_once(own_node, tmp_path):
    node = own_node({"yarn.nodemanager.resource-type.yarn.io/gpu": 1, "yarn.nodemanager.recovery.supervised": True})
    app = node.application()
    holder, holder_pid = app.hold(app.grant(WITH_GPU))
    waiting = app.start(f"echo ran >>{tmp_path}/runs; exit 6", app.grant(WITH_GPU))
    orphaned, orphaned_pid = app.hold()
    assert node.kill(signal.SIGTERM) == 0
    os.kill(orphaned_pid, signal.SIGKILL)
    with ThreadPoolExecutor() as pool:
        asked_meanwhile = pool.submit(app.start, "exit 8")
        node.start()
    assert app.end(asked_meanwhile.result()).exit_status == 8
    assert is_alive(holder_pid)
    with pytest.raises(ContainerAlreadyStartedError):
        app.start("true", waiting)
    app.release(holder)
    assert [app.end(each).exit_status for each in (waiting, orphaned)] == [6, 137]
    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.long
def test_kills_at_any_moment_start_nothing_twice_and_lose_no_exit_code(own_node, tmp_path):
    node, rng, enough = own_node(), random.Random(1), threading.Event()
    app = node.application()
    (tmp_path / "shipped").write_text("3")
    command, files = (
        f"echo $CONTAINER_ID >>{tmp_path}/runs; exit $(cat code)",
        {"code": local_file(tmp_path / "shipped")},
    )

    def keep_starting():
        started = []
        while not enough.is_set():
            started.append(app.start(command, files=files))
            time.sleep(0.02)
        return started

    with ThreadPoolExecutor() as pool:
        starters = [pool.submit(keep_starting) for _ in range(3)]
        try:
            for _ in range(40):
                time.sleep(rng.uniform(0.1, 1))
                node.manager.command(acknowledged=tuple(node.manager.ends))
                node.kill()
                node.start()
        finally:
            enough.set()
    containers = [container for starter in starters for container in starter.result()]
    assert {app.end(container).exit_status for container in containers} == {3}
    assert sorted((tmp_path / "runs").read_text().split()) == sorted(str(container.id) for container in containers)
    until(lambda: not list(node.files.glob("0/records/*")) and not list(node.files.glob("0/*/*/appcache/*/*")))


def test_a_wrapper_that_comes_too_late_cannot_make_its_record(tmp_path):
    assert [wrapper.adopt(tmp_path, 0, None, same_boot=True) for _ in range(2)] == [None, None]
    assert subprocess.run(["bash", "-c", f"set -C; exec 3>{tmp_path}/run.0"], capture_output=True).returncode


def test_after_the_machine_restarts_no_pid_is_trusted_and_nothing_runs_again(tmp_path):
    assert wrapper.adopt(tmp_path, 0, None, same_boot=False).tree.leader is None
    (tmp_path / "run.0").write_text(f"1 {os.getpid()} {host.start_time(os.getpid())}\n\n")
    assert wrapper.adopt(tmp_path, 0, None, same_boot=True).tree.leader == os.getpid()
    assert wrapper.adopt(tmp_path, 0, None, same_boot=False).tree.leader is None


def test_a_new_manager_is_told_everything_and_old_grants_are_refused(node):
    app = node.application()
    (running, _), ended, unused, blocked = app.hold(), app.start("exit 3"), app.grant(), app.grant()
    app.end(ended)
    node.manager.command(kill=(blocked.id,))
    with pytest.raises(ContainerAlreadyStartedError):
        app.start("true", blocked)
    registration = node.manager.restart(manager_id=node.manager.keys.manager_id + 1)
    states = {
        each.id: (each.state, each.exit_status) for each in registration.statuses if each.id.application == app.id
    }
    assert states == {running.id: ("RUNNING", -1000), ended.id: ("COMPLETE", 3)}
    node.manager.next_heartbeat()
    with pytest.raises(InvalidContainerError, match="allocated by a previous RM"):
        app.start("true", unused)
    with pytest.raises(ContainerAlreadyStartedError):
        app.start("true", running)
    app.release(running)
    assert app.end(running).exit_status == 7


@pytest.mark.slow
def test_a_fault_at_start_up_is_reported_and_destroys_nothing(own_node):
    node = own_node()
    app = node.application()
    container, pid = app.hold()
    assert "already running" in node.command(*node.arguments, code=1).stderr
    node.kill()
    record = node.files / "0" / "lease"
    whole = record.read_bytes()
    record.write_bytes(b"\x00garbage")
    assert f"{record} is damaged" in node.command(*node.arguments, code=1).stderr
    record.write_bytes(whole)
    assert "start it at that address" in node.command(*node.arguments, "--host=127.0.0.2", code=1).stderr
    assert is_alive(pid)
    node.start()
    app.release(container)
    assert app.end(container).exit_status == 7

    _, pid = app.hold()
    assert node.kill(signal.SIGTERM) == 0
    assert not is_alive(pid)
    assert node.manager.left
    assert [status.diagnostics for status in node.manager.ends.values()][-1] == "The node shut down"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("PRAGMA user_version = 3", "has format 3, and this Mohair reads 2: upgrade it"),
        ("INSERT INTO containers VALUES (0, 'c', '{\"resident\": 1', NULL)", "is damaged"),
        (b"", "is damaged"),
        (b"not a database" * 99, "is damaged"),
    ],
)
def test_a_state_store_that_cannot_be_read_is_left_as_it_is(tmp_path, damage, message):
    async def load():
        state_store = StateStore(path)
        try:
            return await state_store.load(0)
        finally:
            await state_store.close()

    path = tmp_path / "nodes.db"
    assert asyncio.run(load()).records == []
    if isinstance(damage, bytes):
        path.write_bytes(damage)
    else:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute(damage)
    damaged = path.read_bytes()
    with pytest.raises(StoreError, match=message) as raised:
        asyncio.run(load())
    assert str(path) in str(raised.value)
    assert path.read_bytes() == damaged


def test_other_files_of_a_newer_format_are_refused(tmp_path):
    for name in ("lease", "run.0"):
        (tmp_path / name).write_text("2 something new\n")
    for read in (lambda: read_lease(tmp_path), lambda: wrapper.adopt(tmp_path, 0, None, same_boot=True)):
        with pytest.raises(StoreError, match="has format 2"):
            read()


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "home").mkdir()
    if (
        sys.platform != "linux"
        or subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=2m,mode=700", "tmpfs", disk], capture_output=True
        ).returncode
    ):
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_files_that_a_restart_writes_again_need_no_room(small_disk):
    replace_private(path := small_disk / "yarn-site.xml", b"as before")
    with contextlib.suppress(OSError):
        Path(small_disk / "filler").write_bytes(bytes(4 << 20))
    replace_private(path, b"as before")
    with pytest.raises(OSError, match=r"No space left on device: '.*/yarn-site\.xml'"):
        replace_private(path, b"otherwise")
    assert path.read_bytes() == b"as before"
    assert {each.name for each in small_disk.iterdir()} == {"filler", path.name}


@pytest.mark.slow
def test_a_full_disk_is_reported_and_loses_no_exit_code(small_disk, own_node):
    node = own_node({"yarn.nodemanager.disk-health-checker.interval-ms": 20})
    app = node.application()
    (before, _), (during, pid) = app.hold(), app.hold()
    with contextlib.suppress(OSError):
        Path(small_disk / "filler").write_bytes(bytes(4 << 20))
    until(lambda: "No space left on device" in node.manager.next_heartbeat().health)
    assert node.manager.last_heartbeat.healthy
    assert node.manager.last_heartbeat.full
    with pytest.raises(YarnError, match=r"cannot write in .*: No space left on device"):
        app.start("true", refused := app.grant())
    app.release(before)
    assert app.end(before).exit_status == 7
    node.kill()
    node.manager.ends.clear()
    app.release(during)
    until(lambda: not is_alive(pid))
    node.manager.expiry_ms = 0  # As Hadoop's, which knows no full nodes.
    node.start()
    assert [app.end(each).exit_status for each in (before, during)] == [7, 7]
    assert not node.manager.next_heartbeat().healthy
    (small_disk / "filler").unlink()
    until(lambda: node.manager.next_heartbeat().healthy)
    assert app.end(app.start("exit 2", refused)).exit_status == 2
