"""The pytest plugin."""

from collections.abc import Iterator

import pytest

from mohair.testing.cluster import YarnCluster


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "yarn_cluster(nodes, settings, conf): options for the yarn_cluster fixture")


@pytest.fixture
def yarn_cluster(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[YarnCluster]:
    """A running YARN cluster for this test alone, with HADOOP_CONF_DIR pointing at it."""
    marker = request.node.get_closest_marker("yarn_cluster")
    with YarnCluster(*marker.args, **marker.kwargs) if marker else YarnCluster() as cluster:
        for name, value in cluster.env.items():
            monkeypatch.setenv(name, value)
        yield cluster
