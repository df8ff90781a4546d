"""Unmodified Tez on two nodes, by the manual's recipe."""

import re
import shutil

import pytest

from tests.interop.frameworks import cluster_config, has_the_counts, nodes_used, up, write_words
from tests.interop.reference.daemons import fetched

pytestmark = pytest.mark.long

# The others are among Hadoop's, in other versions.
OWN_JARS = ("tez-", "hadoop-shim", "protobuf-java", "RoaringBitmap", "async-http-", "netty-reactive", "reactive-")
CLUSTER_CONFIG = """
tar czf tez.tar.gz -C tez .
java -cp "tez/*:$HADOOP_CLASSPATH" org.apache.tez.examples.OrderedWordCount \
  -Dtez.runtime.optimize.local.fetch=false -Dtez.runtime.shuffle.keep-alive.enabled=$KEEP $PWD/in $PWD/out 2
"""


@pytest.fixture(scope="module")
def jars():
    return [jar for jar in fetched("tez-0.10.5", "tez.xml", "0.10.5").iterdir() if jar.name.startswith(OWN_JARS)]


@pytest.mark.parametrize("keep_alive", ["false", "true"])
def test_an_ordered_word_count_fetches_over_http(jars, isolated, tmp_path, keep_alive):
    (tmp_path / "tez").mkdir()
    for jar in jars:
        shutil.copy(jar, tmp_path / "tez")
    write_words(tmp_path / "in")
    settings = {"tez.lib.uris": f"file://{tmp_path}/tez.tar.gz", "tez.am.tez-ui.webservice.enable": "false"}
    up(isolated, settings, node_mib=2048)  # The two first tasks do not both fit beside the master.

    cluster_config(isolated, CLUSTER_CONFIG, KEEP=keep_alive)

    assert has_the_counts(tmp_path / "out")
    (app,) = isolated.json("apps")
    logs = isolated("logs", "-f", app["id"])
    assert len(nodes_used(isolated, app["id"])) == 2
    assert re.search(r"/mapOutput\?job=.*sent hash and receievd reply", logs.stdout + logs.stderr)
    assert isolated.json("status", app["id"])["final_status"] == "SUCCEEDED"
