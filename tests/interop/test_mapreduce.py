"""Unmodified MapReduce on two nodes, by the manual's recipe."""

import subprocess
from collections import Counter

import pytest

from tests.interop.hadoop import java
from tests.interop.reference.daemons import classpath
from tests.support import SMALL_NODE

pytestmark = pytest.mark.interop


def test_a_word_count_shuffles_between_two_nodes(own_mohair, probes, tmp_path):
    settings = SMALL_NODE | {"yarn.application.classpath": f"$HADOOP_CONF_DIR,{classpath()}"}
    own_mohair("up", "--detach", "--nodes", "2", *(f"--set={key}={value}" for key, value in settings.items()))
    words = [f"word{number % 101}" for number in range(30_000)]
    (tmp_path / "in").mkdir()
    for part in range(2):
        (tmp_path / "in" / str(part)).write_text("\n".join(words[part::2]))
    subprocess.run(["jar", "cf", tmp_path / "job.jar", "-C", probes, "WordCount.class"], check=True)

    java(tmp_path / "home" / "conf", "WordCount", tmp_path / "in", tmp_path / "out", classes=tmp_path / "job.jar")

    rows = [line.split() for part in (tmp_path / "out").glob("part-*") for line in part.read_text().splitlines()]
    assert {word: int(count) for word, count in rows} == Counter(words)
    (app,) = own_mohair.json("apps")
    assert len({container["node"] for container in own_mohair.json("status", app["id"])["containers"]}) == 2
