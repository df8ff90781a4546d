"""Every test here runs on Mohair, and with `-m interop` on real Hadoop."""

import contextlib

import pytest

from mohair.client import ClusterClient
from tests.support import Master


@pytest.fixture
def cluster(either_conf):
    with ClusterClient(either_conf) as cluster:
        yield cluster


@pytest.fixture
def master(cluster):
    with contextlib.closing(Master(cluster)) as master:
        yield master
