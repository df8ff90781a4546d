import pytest

import mohair
from mohair.testing import YarnCluster
from tests.support import SMALL_NODE
from tests.web.support import QUEUES, Web

DOMINANT = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"


@pytest.fixture
def web(shared_cluster):
    return Web.of(shared_cluster.conf_dir)


@pytest.fixture
def connection(shared_cluster):
    with mohair.connect(shared_cluster.conf_dir) as connection:
        yield connection


@pytest.fixture(scope="session")
def team_cluster():
    """Capacity queues on two nodes with GPUs, of which the second has a label."""
    settings = {
        **SMALL_NODE,
        **QUEUES,
        "yarn.resource-types": "yarn.io/gpu",
        "yarn.scheduler.capacity.resource-calculator": DOMINANT,
        "yarn.nodemanager.resource-type.yarn.io/gpu": 2,
        "yarn.cluster.max-application-priority": 9,
        "yarn.acl.enable": True,
        "yarn.admin.acl": "admin",
        "yarn.scheduler.capacity.root.acl_administer_queue": "admin",
        "yarn.node-labels.enabled": True,
        "mohair.node.1.label": "fast",
        "mohair.log.format": "json",
    }
    with YarnCluster(nodes=2, settings=settings) as cluster:
        yield cluster


@pytest.fixture
def team(team_cluster):
    return Web.of(team_cluster.conf_dir)
