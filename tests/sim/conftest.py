import pytest

from tests.sim.support import Files


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)
