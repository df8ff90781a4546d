"""A Mohair cluster whose default file system is a real HDFS."""

import contextlib
import shutil

import pytest
from msgspec.structs import replace

from mohair.client import ClusterClient, FileKind
from mohair.config.discovery import read_endpoints
from mohair.testing import YarnCluster
from tests.interop import hadoop
from tests.interop.frameworks import cluster_config, has_the_counts, job_jar, nodes_used, up, write_words
from tests.interop.reference.extras import REALM
from tests.node.test_localization import make_tar
from tests.support import SMALL_NODE, Master

SHELL = 'java -cp "$HADOOP_CLASSPATH" org.apache.hadoop.fs.FsShell'


def hdfs_settings(conf):
    settings = read_endpoints(conf).properties.expanded()
    return {key: value for key, value in settings.items() if key.startswith(("fs.", "dfs.", "hadoop.rpc."))}


@pytest.mark.interop
@pytest.mark.parametrize("web_only", [False, True], ids=["native", "webhdfs"])
def test_a_node_reads_kerberised_hdfs_with_the_jobs_tokens_alone(as_alice, tmp_path, web_only):
    (tmp_path / "plain").write_text("plain\n")
    with ClusterClient(as_alice.conf) as company:
        owner = company.new_application()[0]
        plain = company.stage(owner, tmp_path / "plain")
        packed = company.stage(owner, make_tar(tmp_path / "a.tgz", ("d/f", b"packed\n")), FileKind.ARCHIVE)
        directory = company.stage(owner, f"hdfs://{plain.host}:{plain.port}{plain.path.rpartition('/')[0]}")
        tokens = company.credentials()
    settings = SMALL_NODE | hdfs_settings(as_alice.conf) | {"mohair.webhdfs": str(web_only).lower()}
    settings["ssl.client.truststore.location"] = as_alice.home / "trusted.jks"
    with (
        YarnCluster(settings=settings) as ours,
        ours.client() as cluster,
        contextlib.closing(Master(cluster)) as master,
    ):
        # The node itself has alice's ticket, which must not help.
        refused = master.run("true", files={"f": plain})
        assert (refused.exit_status, "the job has no token for it" in refused.diagnostics) == (-1000, True)
        files = {"f": plain, "a": packed, "d": directory}
        status = master.run(f"cat f a/d/f d/plain >{tmp_path}/out", files=files, tokens=tokens)
        assert status.exit_status == 0, status.diagnostics
        assert (tmp_path / "out").read_text().split() == ["plain", "packed", "plain"]
        for file, why in (
            (replace(plain, modified_ms=1), "it changed"),
            (replace(plain, path="/none"), "No such file"),
        ):
            assert why in master.run("true", files={"f": file}, tokens=tokens).diagnostics


@pytest.mark.long
def test_mapreduce_spark_and_mohair_run_stage_on_plain_hdfs(isolated, probes, tmp_path):
    write_words(tmp_path / "in")
    job_jar(tmp_path / "job.jar", probes, "WordCount")
    with hadoop.real_hadoop(tmp_path / "hadoop", "--hdfs", "--nodes=0"):
        up(isolated, hdfs_settings(tmp_path / "hadoop" / "conf"))
        run = 'java -cp "job.jar:$HADOOP_CLASSPATH" WordCount /in /out'
        cluster_config(isolated, f"{SHELL} -put in /in; {run}; {SHELL} -get /out out")
        assert has_the_counts(tmp_path / "out")
        cluster_config(
            isolated, f"spark-submit --master yarn --deploy-mode cluster {hadoop.ROOT}/examples/spark_shuffle.py"
        )
        mapreduce, spark = sorted(app["id"] for app in isolated.json("apps"))
        assert "sums: [(0, 166833), (1, 166167), (2, 166500)]" in isolated("logs", "-f", spark).stdout
        assert len(nodes_used(isolated, mapreduce)) == len(nodes_used(isolated, spark)) == 2
        assert isolated("run", "--file", "hdfs:///in/0", "--", "cat", "0").stdout == (tmp_path / "in/0").read_text()


@pytest.mark.long
def test_spark_stages_on_kerberised_hdfs(secure_hadoop, own_mohair, tmp_path):
    up(own_mohair, hdfs_settings(secure_hadoop.conf))
    (tmp_path / "job.py").write_text(
        "from pyspark import SparkContext\n"
        "with SparkContext() as spark:\n"
        "    spark.range(100).saveAsTextFile(f'/{spark.applicationId}')\n"
        "    print('sum:', spark.textFile(f'/{spark.applicationId}').map(int).sum())\n"
    )
    realm = f"-Djava.security.krb5.conf={secure_hadoop.env['KRB5_CONFIG']}"  # Usually it is /etc/krb5.conf.
    settings = {
        "spark.hadoop.ipc.client.fallback-to-simple-auth-allowed": "true",
        "spark.hadoop.yarn.resourcemanager.principal": f"yarn/localhost@{REALM}",
        "spark.driver.extraJavaOptions": realm,
        "spark.executor.extraJavaOptions": realm,
        "spark.yarn.jars": f"local:{pytest.importorskip('pyspark').__path__[0]}/jars/*",
    }
    options = " ".join(f"--conf '{key}={value}'" for key, value in settings.items())
    login = {"KRB5CCNAME": secure_hadoop.env["KRB5CCNAME"], "SPARK_SUBMIT_OPTS": realm}
    conf = shutil.copytree(tmp_path / "home" / "conf", tmp_path / "conf")
    shutil.copy(secure_hadoop.conf / "core-site.xml", conf)
    submit = f"HADOOP_CONF_DIR={conf} spark-submit --master yarn --deploy-mode cluster {options} job.py"
    cluster_config(own_mohair, submit, **login)
    (app,) = own_mohair.json("apps")
    assert "sum: 4950" in own_mohair("logs", "-f", app["id"]).stdout
