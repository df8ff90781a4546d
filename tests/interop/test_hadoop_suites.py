"""Hadoop's own JUnit tests, unmodified, on our MiniYARNCluster."""

import pytest

from tests.interop.hadoop import ROOT
from tests.interop.suites import AMRM_CLIENT, DISTRIBUTED_SHELL, UNSUPPORTED, Suites

# How many cases of each class pass. The others are disabled by Hadoop, skip themselves, or are UNSUPPORTED.
PASSING = {
    AMRM_CLIENT: 47,
    "org.apache.hadoop.yarn.client.api.impl.TestAMRMClientPlacementConstraints": 3,
    "org.apache.hadoop.yarn.client.api.impl.TestYarnClient": 38,
    "org.apache.hadoop.yarn.client.cli.TestYarnCLI": 39,
    "org.apache.hadoop.yarn.client.TestNoHaRMFailoverProxyProvider": 4,
    "org.apache.hadoop.yarn.applications.unmanagedamlauncher.TestUnmanagedAMLauncher": 2,
    "org.apache.hadoop.yarn.client.api.impl.TestOpportunisticContainerAllocationE2E": 4,
    "org.apache.hadoop.mapreduce.v2.TestMRJobs": 20,
    DISTRIBUTED_SHELL: 19,
}


def short(test):
    return test.rpartition(".")[2]


def passed(cases):
    assert [case for case in cases if case.outcome == "FAILED"] == []
    return sum(case.outcome == "SUCCESSFUL" for case in cases)


@pytest.fixture
def fetched(suites, test, tmp_path):
    """Suites that can run the test with no network."""
    if test == DISTRIBUTED_SHELL:  # It compiles only with the Hadoop of its own version.
        suites = Suites(tmp_path / "suites", "3.4.2")
    suites.class_path(test)
    return suites


@pytest.mark.interop
def test_a_master_resizes_and_promotes_its_containers(suites, tmp_path):
    assert passed(suites.run(AMRM_CLIENT, tmp_path, ".*ResourceChange|.*WithContainerPromotion")) == 5


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("test", PASSING, ids=short)
def test_the_whole_class_passes(fetched, isolated, tmp_path, test):
    supported = f"(?!({'|'.join(UNSUPPORTED.get(test, ()))})$).*"
    assert passed(fetched.run(test, tmp_path, supported)) == PASSING[test]


def test_the_manual_has_each_class_and_each_case_that_is_left_out():
    rows = (ROOT / "docs" / "minicluster.md").read_text().splitlines()
    for test, count in PASSING.items():
        (row,) = (row for row in rows if row.startswith(f"| {short(test)} | {count} |"))
        assert [method for method in UNSUPPORTED.get(test, ()) if f"`{method}`" not in row] == []
