"""Edge cases of the protocols, against the answers that Hadoop gave."""

import pytest

from mohair.testing import YarnCluster
from tests.interop import conduct
from tests.interop.hadoop import java

HADOOPS = conduct.answers(conduct.RECORDED.read_text())
DIFFERENCES = conduct.answers(conduct.DIFFERENCES.read_text())


def test_each_listed_difference_is_one():
    assert len(HADOOPS) >= 150
    assert all(HADOOPS[question] != answer for question, answer in DIFFERENCES.items())


@pytest.mark.interop
def test_mohair_answers_as_hadoop_did(probes, tmp_path):
    with YarnCluster(nodes=conduct.NODES, settings=conduct.site_settings(tmp_path) | conduct.QUEUES) as cluster:
        printed = java(cluster.conf_dir, "Conduct", classes=probes, options=["-Dconduct.pauses=false"])
    assert conduct.answers(printed) == HADOOPS | DIFFERENCES


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_recorded_answers_are_hadoops(probes, tmp_path):
    assert conduct.answers(conduct.ask_hadoop(tmp_path, probes)) == HADOOPS
