"""What our MiniYARNCluster promises, apart from passing Hadoop's tests."""

import os
import re
import shutil
import subprocess

import pytest

import mohair
from tests.interop.hadoop import ROOT
from tests.interop.suites import MOHAIR
from tests.manual.pages import block
from tests.support import is_alive, pid_in, until

POM = """<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId><artifactId>example</artifactId><version>1</version>
  <properties>
    <hadoop.version>{version}</hadoop.version>
    <maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target>
  </properties>
  <dependencies>
    {dependencies}
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version></dependency>
  </dependencies>
</project>
"""


def test_the_jar_and_the_manual_have_mohairs_version():
    for text in (ROOT / "java" / "pom.xml").read_text(), block("minicluster", "<groupId>mohair"):
        assert re.search("<version>(.*?)<", text)[1] == mohair.__version__


@pytest.mark.interop
def test_it_serves_the_frameworks_and_refuses_the_rest_by_name(suites, tmp_path, monkeypatch):
    monkeypatch.setenv("MOHAIR_HOME", str(tmp_path / "home"))

    cases = suites.run("TestMiniCluster", tmp_path)

    assert [(case.outcome, case.why) for case in cases] == [("SUCCESSFUL", "")] * 5
    assert not (tmp_path / "home").exists()


@pytest.mark.interop
def test_nothing_outlives_a_jvm_that_is_killed(suites, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    command = [*suites.java("TestMiniCluster", tmp_path), "TestMiniCluster", tmp_path / "pid"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary)}) as jvm:
        try:
            master = pid_in(tmp_path / "pid")
            assert list(temporary.iterdir())
        finally:
            jvm.kill()

    until(lambda: not is_alive(master) and not list(temporary.iterdir()))


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("version", ["3.3.6", "3.5.0"])
def test_the_manuals_recipe_works_outside_the_checkout(tmp_path, version):
    checkout, project = tmp_path / "checkout", tmp_path / "project"
    shutil.copytree(ROOT / "java", checkout / "java", ignore=shutil.ignore_patterns("target"))
    subprocess.run(["bash", "-ec", block("minicluster", "pom.xml install")], cwd=checkout, check=True)
    shutil.rmtree(checkout)
    (sources := project / "src" / "test" / "java").mkdir(parents=True)
    (sources / "ClusterTest.java").write_text(block("minicluster", "class ClusterTest"))
    (project / "pom.xml").write_text(POM.format(version=version, dependencies=block("minicluster", "<groupId>mohair")))

    env = os.environ | {"PATH": f"{MOHAIR.parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", block("minicluster", "mvn test")], cwd=project, env=env, check=True)

    assert "Tests run: 1, Failures: 0" in (project / "target" / "surefire-reports" / "ClusterTest.txt").read_text()
    assert list(project.glob("target/test/data/example/*/mohair-settings"))
