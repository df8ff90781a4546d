import os

import pytest

from tests.recovery import rack
from tests.support import until


@pytest.fixture(scope="session")
def zookeeper(tmp_path_factory):
    """Its host. It has the usual port."""
    if not rack.has_zookeeper():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Debian's zookeeper package")
    server = rack.zookeeper(tmp_path_factory.mktemp("zookeeper"), *rack.loopback_addresses(1)).start()
    try:
        until(lambda: rack.is_listening(server.host, 2181))
        yield server.host
    finally:
        server.stop()


@pytest.fixture
def place(zookeeper, tmp_path):
    """A path of this test's own there, as --zookeeper takes it."""
    return f"{zookeeper}/tests/{tmp_path.name}"
