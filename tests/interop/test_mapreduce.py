"""Unmodified MapReduce on two nodes, by the manual's recipe."""

import re
from pathlib import Path

import pytest

from tests.interop.frameworks import cluster_config, has_the_counts, job_jar, nodes_used, up, write_words
from tests.interop.reference.daemons import classpath
from tests.manual.pages import block

RUN = 'java -cp "job.jar:$HADOOP_CLASSPATH" '


@pytest.mark.interop
def test_a_word_count_shuffles_between_two_nodes(own_mohair, probes, tmp_path):
    start = block("frameworks", "mohair up").replace("/opt/hadoop-jars/*", classpath())
    cluster_config(own_mohair, f"mohair down\n{start}")
    write_words(tmp_path / "in")
    job_jar(tmp_path / "job.jar", probes, "WordCount")
    assert "map 100% reduce 100%" in cluster_config(own_mohair, block("frameworks", "WordCount in out"))
    assert has_the_counts(tmp_path / "out")
    (app,) = own_mohair.json("apps")
    assert len(nodes_used(own_mohair, app["id"])) == 2


@pytest.mark.long
def test_a_gigabyte_is_shuffled_in_little_memory_and_failed_tasks_are_retried(isolated, probes, tmp_path):
    def peak_mib():
        status = Path("/proc", (tmp_path / "home/cluster.lock").read_text().strip(), "status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    up(isolated)
    before_mib, each = peak_mib(), 4200
    (tmp_path / "in").write_text("".join(f"{part * each} {(part + 1) * each}\n" for part in range(4)))
    job_jar(tmp_path / "job.jar", probes, "Bulk")

    counters = dict(re.findall(r"^([A-Z_]+) (\d+)$", cluster_config(isolated, RUN + "Bulk in out"), re.MULTILINE))

    assert int(counters["REDUCE_SHUFFLE_BYTES"]) > 1 << 30
    assert (counters["NUM_FAILED_MAPS"], counters["NUM_FAILED_REDUCES"]) == ("1", "1")
    rows = [line for part in (tmp_path / "out").glob("part-*") for line in part.read_text().splitlines()]
    assert sorted(rows) == sorted(f"{number}\ttrue" for number in range(4 * each))
    assert len(nodes_used(isolated, isolated.json("apps")[0]["id"])) == 2
    print(f"{counters}; the cluster's peak memory went from {before_mib:.0f} to {peak_mib():.0f} MiB")
    assert peak_mib() - before_mib < 64


@pytest.mark.long
def test_the_command_says_why_a_master_failed(isolated, probes, tmp_path):
    up(isolated, {"yarn.app.mapreduce.am.command-opts": "-XX:+NoSuchOption"})
    write_words(tmp_path / "in")
    job_jar(tmp_path / "job.jar", probes, "WordCount")
    said = cluster_config(isolated, f"! {RUN} WordCount in out")
    assert ("Unrecognized VM option" in said, "Retrying connect" in said) == (True, False), said
