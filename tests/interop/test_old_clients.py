"""The Java clients of three lines of Hadoop, as submitter and as master."""

import subprocess

import pytest

from tests.interop.hadoop import JAVA_SOURCES, PROBE_SETTINGS
from tests.interop.reference.daemons import fetched

pytestmark = [pytest.mark.long, pytest.mark.yarn_cluster(settings=PROBE_SETTINGS)]

ANSWERS = """\
version: {version}
nodes: 1 8192
queue: 1.0
ended: FINISHED SUCCEEDED
master: [8192, 2048, RUNNING, 42, -105, -100]
attempts: 1
killed: true
"""


@pytest.mark.parametrize("version", ["2.10.2", "3.3.6", "3.5.0"])
def test_the_basic_flow(yarn_cluster, tmp_path, version):
    path = f"{tmp_path}:{yarn_cluster.conf_dir}:{fetched(f'client-{version}', 'client.xml', version)}/*"
    source = JAVA_SOURCES / "clients" / "BasicFlow.java"
    subprocess.run(["javac", "-nowarn", "-proc:none", "-d", tmp_path, "-cp", path, source], check=True)
    (tmp_path / "code").write_text("42")
    done = subprocess.run(["java", "-cp", path, "BasicFlow", tmp_path / "code"], capture_output=True, text=True)
    assert done.stdout == ANSWERS.format(version=version), done.stderr
