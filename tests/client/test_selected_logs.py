"""Reading only the wanted ranges of logs from the nodes, beside reading them all and sorting."""

import asyncio
import random

import pytest

from mohair import Job, connect
from mohair.client import AsyncClusterClient
from mohair.client.cluster import session_of
from mohair.logs import own_disk, selected
from mohair.logs.follower import RpcLogReader
from mohair.logs.index import HEADING
from mohair.logs.instances import Selection
from mohair.logs.sources import RemoteLogs
from mohair.model.errors import LogsMissingError, UnreachableError, UnsupportedCallError
from tests.support import until

LONG = b"".join(b"line %d\n" % number for number in range(200_000))
OUTPUT = {rank: (b"out %d\nend" % rank, b"err %d\n" % rank * (rank % 3)) for rank in range(40)} | {7: (LONG, b"")}


@pytest.fixture(scope="module")
def job(shared_cluster):
    """A job of two containers, whose logs are those of `OUTPUT` in a shuffled order."""
    with connect(shared_cluster.conf_dir) as cluster:
        (app := cluster.submit(Job(["true"], instances=2, gang=True))).wait()
    ranks = random.Random(0).sample(list(OUTPUT), len(OUTPUT))
    for number, directory in enumerate(directories_of(shared_cluster, app.id)):
        index, stdout, stderr = HEADING, b"", b""
        for rank in ranks[number::2]:
            index += b"main %d 0 %d %d\n" % (rank, len(stdout), len(stderr))
            stdout, stderr = stdout + OUTPUT[rank][0], stderr + OUTPUT[rank][1]
        for name, data in {"instances": index, "stdout": stdout, "stderr": stderr}.items():
            (directory / name).write_bytes(data)
    return app.id


def directories_of(cluster, application):
    return sorted(cluster.conf_dir.parent.glob(f"logs/{application}/container_*"))


@pytest.fixture
def read(shared_cluster):
    async def read(application, *arguments, on_pieces=lambda: None):
        found = []
        async with AsyncClusterClient(shared_cluster.conf_dir) as cluster:
            application = (await cluster.application(application)).id
            async for pieces in selected.selected_output(cluster, session_of(cluster), application, *arguments):
                found += [piece.data for piece in pieces]
                on_pieces()
        return b"".join(found)

    return lambda *arguments, **options: asyncio.run(read(*arguments, **options))


@pytest.fixture(params=["ranges", "whole"])
def either_way(request, monkeypatch):
    async def refuse(self):
        raise UnsupportedCallError("as a node of Hadoop's would")

    if request.param == "whole":
        monkeypatch.setattr(RemoteLogs, "_list", refuse)


def intercept(monkeypatch, change):
    original = RemoteLogs.read

    async def read(self, name, offset, length):
        data = await original(self, name, offset, length)
        return data if name == "instances" else change(data)

    monkeypatch.setattr(RemoteLogs, "read", read)


def test_output_comes_in_rank_order(job, read, either_way):
    assert read(job, Selection()) == b"".join(b"".join(OUTPUT[rank]) for rank in range(40))
    assert read(job, Selection("stderr", rank=5)) == b"err 5\n" * 2
    assert read(job, Selection(rank=7), 20_000) == b"".join(LONG.splitlines(True)[-20_000:])
    assert read(job, Selection("stdout"), 1) == b"end" * 7 + b"line 199999\n" + b"end" * 32


@pytest.mark.parametrize(("wanted", "tail", "most_bytes"), [(Selection(rank=8), None, 30), (Selection(), 3, 200_000)])
def test_no_more_is_read_than_is_wanted(job, read, monkeypatch, wanted, tail, most_bytes):
    sizes = []
    intercept(monkeypatch, lambda data: sizes.append(len(data)) or data)
    assert len(read(job, wanted, tail)) <= sum(sizes) <= most_bytes


@pytest.mark.parametrize(("between_calls_s", "calls"), [(1000, 2), pytest.param(0, 6, marks=pytest.mark.slow)])
def test_the_local_clusters_backlog_comes_from_the_disk_between_calls(
    job, shared_cluster, monkeypatch, between_calls_s, calls
):
    async def counted(self, container, *arguments):
        asked.append(container)
        return await ask(self, container, *arguments)

    asked, ask, directory = [], RpcLogReader._ask, directories_of(shared_cluster, job)[0]
    monkeypatch.setattr(RpcLogReader, "_ask", counted)
    monkeypatch.setattr(own_disk, "_BETWEEN_CALLS_S", between_calls_s)
    (directory / "stdout").rename(directory.parent / "aside")
    (directory / "stdout").write_bytes(data := random.randbytes(5 << 20))
    with shared_cluster.client() as cluster:
        chunks = [each for each in cluster.logs(job) if str(each.container) == directory.name]
    (directory.parent / "aside").rename(directory / "stdout")
    assert b"".join(each.data for each in chunks if each.file == "stdout") == data
    assert asked.count(chunks[0].container) == calls


def test_a_node_that_fails_midway_is_waited_for_and_then_named(job, read, monkeypatch):
    def fail(data):
        if next(failures, False):
            raise UnreachableError("it is down")
        return data

    intercept(monkeypatch, fail)
    monkeypatch.setattr(selected, "backoff", lambda *limits: iter([0] * 9))
    failures = iter([True, True])
    assert read(job, Selection("stdout", rank=1)) == b"out 1\nend"
    monkeypatch.setattr(selected, "SHORT_PATIENCE_S", 0)
    failures = iter([True] * 9)
    with pytest.raises(LogsMissingError, match="1 container are unavailable: it is down"):
        read(job, Selection("stdout", rank=1))


def test_a_file_that_is_removed_midway_is_said_to_be(job, read, monkeypatch):
    intercept(monkeypatch, lambda data: b"")
    with pytest.raises(LogsMissingError, match=r"stdout of container_.* has been cut or removed"):
        read(job, Selection("stdout", rank=1))


def test_following_goes_on_from_the_tail(shared_cluster, read, either_way, tmp_path):
    with connect(shared_cluster.conf_dir) as cluster:
        app = cluster.submit(Job(["sh", "-c", f"seq 5; until [ -e {tmp_path}/go ]; do sleep 0.01; done; seq 6 7"]))
        until(lambda: app.logs("stdout", tail=1) == "5\n")
        assert read(app.id, Selection(rank=0), 2, True, on_pieces=(tmp_path / "go").touch) == b"4\n5\n6\n7\n"
