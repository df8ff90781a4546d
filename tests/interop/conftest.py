import pytest

from tests.interop import hadoop


@pytest.fixture(scope="session")
def probes(tmp_path_factory):
    return hadoop.compile_probes(tmp_path_factory.mktemp("classes"))
