"""A node's results area, and the stored format that later releases must open."""

import io
import os
import shutil
import tarfile
import time
from pathlib import Path

import pytest

from mohair.model.errors import AccessDeniedError, InputError
from mohair.model.ids import Address, ContainerId
from mohair.model.records import NO_NODE
from mohair.model.results import ReadResults
from mohair.node.results import ResultsArea
from tests.support import tree

DAY_S = 86_400
CONTAINER = ContainerId.parse("container_1_0001_01_000001")
JOB = CONTAINER.application
NODE = Address("host", 1)


@pytest.fixture
def running():
    return set()


@pytest.fixture
def area(tmp_path, running):
    area = ResultsArea(tmp_path / "results", tmp_path / "logs", 28 * DAY_S * 1000)
    area.add_node(NODE, running)
    return area


def leave(area, container=CONTAINER, where="main-0.try-1"):
    area.make_directory(container, "ann", None)
    (top := area.directory(container) / where).mkdir(parents=True)
    (top / "model").write_text("weights")
    return top


def served(area):
    with tarfile.open(
        fileobj=io.BytesIO(b"".join(area.pieces(JOB, ReadResults(node=NO_NODE, stream="", number=0))))
    ) as tar:
        return {each.name.partition("/")[2]: each.linkname or each.size for each in tar if not each.isdir()}


def test_version_1_opens_with_what_a_crash_left(area, tmp_path):
    shutil.copytree(Path(__file__).with_name("results_1"), tmp_path / "results")
    listed = area.summarize(JOB)
    assert (listed.store, listed.nodes) == ("5f", (Address("old", 2), NODE))
    assert (listed.tries, listed.size_bytes, len(listed.ended)) == (2, 5, 2)
    assert served(area) == {"main-0.try-1/a": 2, "main-1.try-2/b": 3}
    area.require_owner(JOB, "ann")
    with pytest.raises(AccessDeniedError):
        area.require_owner(JOB, "eve")


def test_a_running_container_is_neither_finished_nor_deleted(area, running):
    running.add(CONTAINER)
    work = leave(area, where="running/main-0.try-1")
    area.prune()
    listed = area.summarize(JOB)
    assert (listed.is_running, listed.tries, listed.ended) == (True, 0, ())
    with pytest.raises(InputError):
        area.delete(JOB, [CONTAINER])
    assert tree(work) == {"model": "weights"}
    running.clear()
    assert area.summarize(JOB).size_bytes == 7
    area.delete(JOB, [CONTAINER])
    assert not area.directory(CONTAINER).parent.exists()


def test_no_link_is_followed_to_size_serve_or_delete(area, tmp_path):
    (outside := tmp_path / "outside/main-9.try-1").mkdir(parents=True)
    (outside / "secret").write_text("secret")
    top = leave(area)
    (top / "link").symlink_to(outside)
    top.with_name("main-1.try-1").symlink_to(outside)
    top.with_name("running").symlink_to(outside.parent)
    assert area.summarize(JOB).size_bytes == 7
    assert served(area) == {"main-0.try-1/model": 7, "main-0.try-1/link": str(outside)}
    area.delete(JOB, [CONTAINER])
    assert tree(outside) == {"secret": "secret"}


def test_only_age_removes_results(area, running):
    containers = {days: ContainerId.parse(f"container_1_00{days}_01_000001") for days in (27, 29, 30)}
    running.add(containers[30])
    for days, container in containers.items():
        top = leave(area, container).parents[1]
        area.finish(container)
        for path in (top / "job.json", top):
            os.utime(path, (time.time() - days * DAY_S,) * 2)
    area.prune()
    assert [days for days, container in containers.items() if area.directory(container).exists()] == [27, 30]
