import contextlib
import os
import shutil
import signal

import pytest
from hypothesis import settings

from mohair.testing import YarnCluster
from tests.interop import hadoop
from tests.support import SMALL_NODE, Master, Mohair

pytest_plugins = ["pytester"]

os.environ.pop("PYTHONUNBUFFERED", None)  # It would hide what users see when a command's output is buffered.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell has its background jobs ignore these, and the processes to which tests send them would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_xdist_auto_num_workers(config):
    """Many tests wait for processes, so more workers than cores finish sooner."""
    return 2 * os.cpu_count()


def pytest_runtest_setup(item):
    if any(map(item.get_closest_marker, ("interop", "long"))) and not all(map(shutil.which, ("java", "javac", "mvn"))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a JDK and Maven")


def pytest_collection_modifyitems(items):
    for item in items:
        if any(map(item.get_closest_marker, ("interop", "slow", "long"))):
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session")
def shared_cluster():
    with YarnCluster(settings=SMALL_NODE | {"yarn.nodemanager.sleep-delay-before-sigkill.ms": 1000}) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def hadoop_conf(tmp_path_factory):
    home = tmp_path_factory.mktemp("hadoop")
    with hadoop.real_hadoop(home):
        yield home / "conf"


@pytest.fixture(params=["mohair", pytest.param("hadoop", marks=pytest.mark.interop)])
def either_conf(request):
    """The client files of a Mohair cluster, and then of real Hadoop."""
    if request.param == "hadoop":
        return request.getfixturevalue("hadoop_conf")
    return request.getfixturevalue("shared_cluster").conf_dir


@pytest.fixture
def master(shared_cluster):
    with shared_cluster.client() as cluster, contextlib.closing(Master(cluster)) as master:
        yield master


@pytest.fixture
def mohair(shared_cluster, tmp_path):
    """The command, on the shared cluster."""
    return Mohair(tmp_path, MOHAIR_HOME=str(shared_cluster.conf_dir.parent))


@pytest.fixture
def own_mohair(tmp_path):
    """The command, with a state directory that no cluster has used yet."""
    command = Mohair(tmp_path, MOHAIR_HOME=str(tmp_path / "home"))
    yield command
    command.start("down").communicate()
