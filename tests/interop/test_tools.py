"""Hadoop's own `yarn` and `mapred` on Mohair, and Mohair's `yarn` beside Hadoop's."""

import base64
import difflib
import os
import re
import shutil
import signal
import subprocess
from urllib.request import urlopen

import pytest

from mohair.client import ClusterClient, FinalStatus
from mohair.system.common import user_name
from mohair.testing import YarnCluster
from tests.interop import hadoop
from tests.interop.frameworks import WORDS, cluster_config, job_jar, write_words
from tests.interop.reference.daemons import VERSION, classpath, fetched
from tests.interop.test_hdfs import hdfs_settings
from tests.manual.pages import block
from tests.support import SMALL_NODE, Master, pid_in, until
from tests.yarn_cli.aids import talking, yarn

# What changes from one moment to the next. Our own words follow "usage:".
MOVING = r"\d+(?= (MB|vcore)-seconds)|(?<=PMem:).*|(?<=/\d\d )\d\d:\d\d:\d\d:\d+|(?<=usage: )(?s:.*)|(?<=time is ).*"
MISREAD = r"|(?<=MinResource : <memory : )\d+"  # Hadoop 3.5.0 prints the maximum vcores here.
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
NOBODY = "application_1_0001"

ABOUT_THE_CLUSTER = """
node -list | node -list -ALL -showDetails | node -list -states lost,running | node -list -states x | node -status {node}
node -status localhost:1 | node | node -status | queue -status default | queue -status root | queue -status x | queue
queue -list all | queue -list root | queue -list default | queue -help | application -list -x | application x
"""
ABOUT_AN_APPLICATION = """
application -list | app -list -appStates ALL -appTypes talk,Spark,zz -appTags B,c | application -list -appStates x
application -status {app} | application -status {nobody} | application -status {app} -list | application -kill {nobody}
applicationattempt -list {app} | applicationattempt -list {nobody} | applicationattempt -status {attempt}
applicationattempt -status {attempt}9 | container -list {attempt} | container -status {container}
container -status {container}9 | container -status container_1_0001_01_000001
application -appId {app} -updatePriority 0
"""
ABOUT_LOGS = """
logs -applicationId {app} | logs -applicationId {app} -am 1 | logs -applicationId {app} -am ALL -log_files stdout
logs -applicationId {app} -am 2 | logs -containerId {container} -size -4 | logs -containerId {container} -size 2
logs -containerId {container} -nodeAddress {node} -log_files_pattern std.* | logs -applicationId {app} -log_files x
logs -applicationId {app} -show_application_log_info | logs -applicationId {app} -show_container_log_info
logs -applicationId {app} -list_nodes | logs -applicationId x | logs -applicationId {nobody}
"""
AFTER_THE_END = "application -kill {app} | application -appId {app} -changeQueue default"


def hadoops(conf, probes, commands):
    lines = hadoop.java(conf, "Tools", *commands, classes=probes, options=QUICK_JVM).splitlines()
    return [(int(code), base64.b64decode(text).decode()) for code, _, text in (line.partition(" ") for line in lines)]


def compare(conf, probes, templates, container, node):
    """Run each command with both tools, and return what Hadoop's printed."""
    names = {"app": container.application, "attempt": container.attempt, "container": container, "nobody": NOBODY}
    commands = [each.strip() for each in re.split(r"[|\n]", templates.format(node=node, **names)) if each.strip()]
    theirs = dict(zip(commands, hadoops(conf, probes, commands), strict=True))

    def steady(code, text, *_):
        return (
            re.sub(MOVING + MISREAD, "", re.sub(r"(?s)Retrieve logs for YARN.*", "usage: ", text)) + f"[exit {code}]\n"
        )

    ours = "".join(f"$ {each}\n{steady(*yarn(conf, each))}" for each in commands)
    expected = "".join(f"$ {each}\n{steady(*theirs[each])}" for each in commands)
    assert ours == expected, "".join(difflib.unified_diff(expected.splitlines(True), ours.splitlines(True)))
    return theirs


def compare_all(conf, probes):
    with ClusterClient(conf) as cluster:
        with talking(cluster, conf, name="a talker", queue="root.default", type="Talk", tags=("b",)) as container:
            app, node = container.application, cluster.containers(container.attempt)[0].node
            printed = compare(conf, probes, ABOUT_THE_CLUSTER + ABOUT_AN_APPLICATION + ABOUT_LOGS, container, node)
            assert printed[f"logs -applicationId {app} -am 1"][0] == 0
            assert "LogContents:\nout\nof masterEnd of LogType" in printed[f"logs -applicationId {app}"][1]
        until(lambda: not cluster.nodes()[0].container_count)
        until(lambda: yarn(conf, f"logs -applicationId {app} -list_nodes")[1])
        templates = ABOUT_AN_APPLICATION + ABOUT_LOGS + AFTER_THE_END
        printed = compare(conf, probes, templates, container, node)
        assert "LogContents:\nout\nof master\nEnd" in printed[f"logs -applicationId {app}"][1]


@pytest.mark.interop
def test_both_tools_say_the_same_of_mohair_with_its_default_settings(probes):
    with YarnCluster(settings=SMALL_NODE) as cluster:
        compare_all(cluster.conf_dir, probes)


@pytest.mark.long
def test_both_tools_say_the_same_of_hadoop(probes, tmp_path):
    options = "--set=yarn.log-aggregation-enable=true", f"--set=yarn.nodemanager.remote-app-log-dir={tmp_path}/logs"
    with hadoop.real_hadoop(tmp_path / "hadoop", *options):
        compare_all(tmp_path / "hadoop/conf", probes)


@pytest.mark.long
@pytest.mark.parametrize("scheduler", ["capacity.CapacityScheduler", "fair.FairScheduler"])
def test_both_tools_say_the_same_of_queues_and_compressed_logs(probes, tmp_path, scheduler):
    settings = {
        "yarn.resourcemanager.scheduler.class": f"org.apache.hadoop.yarn.server.resourcemanager.scheduler.{scheduler}",
        "yarn.log-aggregation-enable": True,
        "yarn.nodemanager.remote-app-log-dir": tmp_path / "logs",
        "yarn.nodemanager.log-aggregation.compression-type": "gz",
    }
    with YarnCluster(settings=SMALL_NODE | settings) as cluster:
        compare_all(cluster.conf_dir, probes)


@pytest.mark.interop
def test_top_and_mapred_tell_how_applications_ended(tmp_path):
    def tool(main, *arguments):
        command = ["java", *QUICK_JVM, "-cp", f"{cluster.conf_dir}:{classpath()}", main, *arguments]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    with YarnCluster(settings=SMALL_NODE) as cluster, cluster.client() as client:
        master = Master(client)
        master.manager.finish(FinalStatus.FAILED)
        client.wait(master.application)
        master.close()
        job = str(master.application).replace("application", "job")
        with tool("org.apache.hadoop.mapred.JobClient", "-status", job) as mapred:
            said = mapred.communicate()[0]
        assert ("Job state: FAILED" in said, "Retrying" in said, mapred.returncode) == (True, False, 0), said
        with tool("org.apache.hadoop.yarn.client.cli.TopCLI", "-rows", "20", "-cols", "200") as top:
            shown = ""
            while "APPLICATIONID" not in shown and (line := top.stdout.readline()):
                shown += line
            top.kill()
        assert "0 running, 1 submitted, 0 pending, 1 completed, 0 killed, 0 failed" in shown, shown
        assert not re.search(r" -1 |Exception", shown), shown


@pytest.fixture(scope="module")
def history_jar():
    return fetched(f"history-{VERSION}", "history.xml", VERSION)


@pytest.mark.long
def test_the_history_server_has_a_jobs_counters_and_logs(history_jar, isolated, probes, tmp_path):
    write_words(tmp_path / "in")
    job_jar(tmp_path / "job.jar", probes, "WordCount")
    start = block("tools", "JobHistoryServer").replace("/opt/hadoop-jars/*", f"{classpath()},{history_jar}/*")
    cluster_config(isolated, f"mohair down\n{start}\necho $! >pid")
    try:
        cluster_config(isolated, 'java -cp "job.jar:$HADOOP_CLASSPATH" WordCount in out')
        (app,) = (each["id"] for each in isolated.json("apps"))
        job = app.replace("application", "job")
        until(lambda: "Status : SUCCEEDED" in yarn(tmp_path / "home/conf", f"application -status {app}")[1])
        said = cluster_config(
            isolated, f'java -cp "$HADOOP_CLASSPATH" org.apache.hadoop.mapred.JobClient -status {job}'
        )
        assert "Job state: SUCCEEDED" in said
        assert f"Map input records={len(WORDS)}" in said
        with urlopen(f"http://127.0.0.1:19888/ws/v1/history/mapreduce/jobs/{job}/jobattempts") as reply:
            link = re.search(r"/jobhistory/logs/[^\"<]+", reply.read().decode().replace("\\/", "/"))[0]
        with urlopen(f"http://127.0.0.1:19888{link}/syslog?start=0&user.name={user_name()}") as reply:
            assert "Created MRAppMaster" in reply.read().decode()
    finally:
        os.kill(pid_in(tmp_path / "pid"), signal.SIGKILL)


def on_hdfs(conf, *arguments):
    return hadoop.java(conf, "org.apache.hadoop.fs.FsShell", *arguments, options=QUICK_JVM)


@pytest.fixture(scope="module")
def plain_hdfs(tmp_path_factory):
    home = tmp_path_factory.mktemp("hdfs")
    with hadoop.real_hadoop(home, "--hdfs", "--nodes=0", "--set=dfs.permissions.enabled=true"):
        yield hdfs_settings(home / "conf")


@pytest.mark.long
@pytest.mark.parametrize("way", ["native", "webhdfs"])
def test_logs_are_aggregated_on_hdfs_as_their_user(plain_hdfs, probes, way):
    settings = {
        "yarn.log-aggregation-enable": True,
        "yarn.nodemanager.remote-app-log-dir": f"/{way}/logs",
        "mohair.webhdfs": way == "webhdfs",
    }
    with (
        YarnCluster(settings=SMALL_NODE | plain_hdfs | settings) as ours,
        ClusterClient(ours.conf_dir, user="ann") as cluster,
    ):
        conf, master = ours.conf_dir, Master(cluster)
        master.run("seq 1000000 >$LOG_DIRS/stdout")
        master.close()
        command = f"logs -applicationId {master.application} -log_files stdout"
        until(lambda: "Status : SUCCEEDED" in yarn(conf, f"application -status {master.application}")[1])
        ((code, printed),) = hadoops(conf, probes, [command])
        assert ((code, printed) == yarn(conf, command)[:2], code) == (True, 0)
        assert "".join(f"{n}\n" for n in range(1, 1_000_001)) in printed
        rows = [line.split() for line in on_hdfs(conf, "-ls", "-R", "/").splitlines() if f" /{way}/" in line]
    expected = [("drwxrwxrwt", user_name()), *[("drwxrwx---", "ann")] * 4, ("-rw-r-----", "ann")]
    assert [(row[0], row[2]) for row in rows] == expected


@pytest.mark.long
def test_logs_are_aggregated_on_kerberised_hdfs_with_the_applications_tokens(as_alice):
    with ClusterClient(as_alice.conf) as company:
        tokens = company.credentials()
    settings = SMALL_NODE | hdfs_settings(as_alice.conf) | {"yarn.log-aggregation-enable": True}
    with YarnCluster(settings=settings) as ours, ClusterClient(ours.conf_dir, user="alice") as cluster:
        for given, status in ((b"", "FAILED"), (tokens, "SUCCEEDED")):
            master = Master(cluster)
            master.run("echo aggregated >$LOG_DIRS/stdout", tokens=given)
            master.close()
            command = f"application -status {master.application}"
            until(lambda: f"Status : {status}" in yarn(ours.conf_dir, command)[1])  # noqa: B023
    assert "aggregated\n" in yarn(as_alice.conf, f"logs -applicationId {master.application}")[1]


@pytest.mark.long
def test_the_advice_on_logs_in_an_object_store_works(own_mohair, tmp_path):
    """The nodes write to a directory, which the client's files first call a bucket."""
    key, mounted = "yarn.nodemanager.remote-app-log-dir", f"file://{tmp_path}/bucket"
    with hadoop.real_hadoop(tmp_path / "hadoop", "--set=yarn.log-aggregation-enable=true", f"--set={key}={mounted}"):
        conf = tmp_path / "hadoop/conf"
        site = shutil.copytree(conf, tmp_path / "conf") / "yarn-site.xml"
        site.write_text(site.read_text().replace(mounted, "s3a://bucket"))
        app = own_mohair("run", f"--conf={conf}", "--detach", "--", "echo", "hello").stdout.strip()
        own_mohair("wait", f"--conf={conf}", app)
        until(lambda: "Status : SUCCEEDED" in yarn(conf, f"application -status {app}")[1])
        refusal = own_mohair("logs", f"--conf={site.parent}", app, code=1).stderr
        assert (f"yarn logs -applicationId {app}" in refusal, f"set {key}" in refusal) == (True, True), refusal
        assert "staging" not in refusal
        assert "hello\n" in own_mohair("logs", f"--conf={conf}", app).stdout
