import contextlib
import os
import shutil
from pathlib import Path

import pytest

from mohair.config.discovery import read_endpoints
from mohair.config.properties import as_xml
from tests.interop import hadoop
from tests.interop.frameworks import private_network
from tests.interop.reference.daemons import classpath
from tests.interop.suites import Suites


@pytest.fixture(scope="session")
def probes(tmp_path_factory):
    return hadoop.compile_probes(tmp_path_factory.mktemp("classes"))


@pytest.fixture(scope="session")
def suites(tmp_path_factory):
    return Suites(tmp_path_factory.mktemp("suites"))


@pytest.fixture(scope="session")
def secure_hadoop(tmp_path_factory):
    """As a company has it: HDFS, Kerberos, privacy, HTTPS, gathered logs, and a standby manager.

    To skip its start while you work, `python -m tests.interop.hadoop DIR` starts one to keep, and
    MOHAIR_TEST_SECURE_HADOOP=DIR uses it.
    """
    scratch = tmp_path_factory.mktemp("secure")
    if kept := os.environ.get("MOHAIR_TEST_SECURE_HADOOP"):
        yield hadoop.SecureHadoop(Path(kept), scratch)
        return
    if not hadoop.has_kerberos():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs krb5-kdc, krb5-admin-server and krb5-user")
    with hadoop.real_hadoop(scratch / "hadoop", *hadoop.SECURE_OPTIONS):
        yield hadoop.SecureHadoop(scratch / "hadoop", scratch)


@pytest.fixture
def as_alice(secure_hadoop, monkeypatch):
    """The secure cluster, with this process logged in to it, and no java on its PATH."""
    monkeypatch.delenv("YARN_CONF_DIR", raising=False)
    for name, value in secure_hadoop.env.items():
        monkeypatch.setenv(name, value)
    return secure_hadoop


@pytest.fixture
def variant(secure_hadoop, tmp_path):
    """Makes a copy of the secure cluster's client files, with some settings changed."""

    def make(settings):
        directory = shutil.copytree(secure_hadoop.conf, tmp_path / "conf", dirs_exist_ok=True)
        for site in ("core", "hdfs"):
            (directory / f"{site}-site.xml").unlink()
        original = read_endpoints(secure_hadoop.conf).properties.expanded()
        (directory / "yarn-site.xml").write_text(as_xml(original | settings))
        return directory

    return make


@pytest.fixture
def isolated(own_mohair):
    """The command, in a network of the test's own. What must be fetched is fetched before, by wider fixtures."""
    classpath()
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(private_network())
        except OSError:
            pytest.skip("needs root and iproute2, for a network namespace")
        yield own_mohair
