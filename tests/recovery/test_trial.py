import os
import shutil
import subprocess
import sys

import pytest

from tests.interop.hadoop import ROOT
from tests.recovery.rack import has_zookeeper


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.skipif(os.geteuid() or not (shutil.which("ip") and has_zookeeper()), reason="needs root, ip and ZooKeeper")
def test_fifty_kills_and_partitions_lose_nothing(tmp_path):
    command = ["unshare", "--net", "--mount", sys.executable, "-m", "tests.recovery.trial", tmp_path, "50"]
    assert subprocess.run(command, cwd=ROOT).returncode == 0
