"""Mohair's `yarn`. tests/interop/test_tools.py compares it with Hadoop's."""

import http.client
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from mohair.cli.own_yarn import directory_to_add
from mohair.config.discovery import WEB_ADDRESS, read_endpoints
from mohair.config.properties import Properties
from mohair.logs.hadoop.aggregated import require_within_reach
from mohair.model.errors import FileSystemError
from mohair.testing import YarnCluster
from mohair.yarn_cli import java
from tests.interop.frameworks import cluster_config
from tests.manual.pages import block
from tests.recovery.rack import Rack, loopback_addresses
from tests.support import SMALL_NODE, Mohair, until
from tests.yarn_cli.aids import talking, yarn


@pytest.fixture
def conf(shared_cluster):
    return shared_cluster.conf_dir


def test_an_application_is_listed_read_and_killed(shared_cluster, conf, tmp_path):
    with shared_cluster.client() as cluster, talking(cluster, conf, name="a\tb\x1b", tags=("only-me",)) as container:
        app = container.application
        code, out, _ = yarn(conf, "application --list -appTags=ONLY-ME")
        total, headings, row = out.splitlines()
        assert (code, total[-2:], len(headings.split("\t"))) == (0, ":1", 9)
        assert [cell.strip() for cell in row.split("\t")][:3] == [str(app), "a b␛", "YARN"]
        assert f"\tAMContainer : {container}\n" in yarn(conf, f"applicationattempt -status {container.attempt}")[1]
        assert "Total number of containers :1" in yarn(conf, f"container -list {container.attempt}")[1]
        assert (
            "LogContents:\nsterEnd of LogType:stdout.This"
            in yarn(conf, f"logs -applicationId {app} -am -1 -size -4")[1]
        )
        assert "Successfully updated LIFETIME" in yarn(conf, f"application -appId {app} -updateLifetime 600")[1]
        assert yarn(conf, f"application -kill application_1_1 {app}")[0] == 0
        assert "\tFinal-State : KILLED\n" in yarn(conf, f"application -status {app}")[1]
    assert yarn(conf, f"logs -applicationId {app} -log_files stdout,x -out {tmp_path}")[:2] == (0, "")
    assert "LogContents:\nout\nof master\nEnd of LogType:stdout\n" in next(tmp_path.glob(f"*/{container}")).read_text()
    assert yarn(conf, f"logs -applicationId {app} -size_limit_mb 0")[0] == 1
    until(lambda: "AGGREGATED" in yarn(conf, f"logs -applicationId {app}")[1])  # The copy for Hadoop's own tool.


def test_a_container_is_signalled_and_an_attempt_failed(shared_cluster, conf):
    with shared_cluster.client() as cluster, talking(cluster, conf, max_attempts=2) as container:
        app = container.application
        signalled = yarn(conf, f"container -signal {container} FORCEFUL_SHUTDOWN")
        assert signalled[:2] == (0, f"Signalling container {container}\n")
        second = until(lambda: cluster.attempts(app)[1:])[0].id
        assert yarn(conf, f"applicationattempt -fail {second}")[0] == 0
        assert cluster.wait(app, 60).state == "FAILED"


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        ("application -status application_1_1", 255, "doesn't exist in RM"),
        ("application -kill application_1_1", 255, "doesn't exist in RM."),
        ("application -kill x", 1, "'x' is not an application id"),
        ("application -list -appStates x", 255, "The application state x is invalid."),
        ("application -status", 255, "Missing argument for options"),
        ("application -launch x", 1, "Unrecognized option: -launch"),
        ("application -appId application_1_1 -updatePriority 1e9", 1, "-updatePriority needs a whole number"),
        ("application", 0, "Invalid Command Usage"),
        ("node -Dx=y -list -all", 0, "Total Nodes:1"),
        ("queue -status default", 0, "\tState : RUNNING\n"),
        ("queue -list all", 0, "queues were found"),
        ("node -list all", 0, "ignoring what is no flag's value: all"),
        ("node -status a:1 stray", 255, "usage: node"),
        ("queue -status default stray", 0, "\tState : RUNNING\n"),
        ("logs -applicationId application_1_1 stray", 255, "Can not find the logs"),
        ("application -list stray", 255, "Unexpected argument: stray"),
        ("queue", 255, "usage: queue"),
        ("logs -help", 0, "-containerId <Container ID>"),
        ("logs -applicationId application_1_1", 255, "Can not find the logs"),
        ("logs -applicationId application_1_1 -log_files_pattern (", 1, "-log_files_pattern has '('"),
        ("install", 1, "install is not a command"),
    ],
)
def test_exit_codes_are_hadoops(conf, command, code, said):
    got, out, err = yarn(conf, command)
    assert (got, said in out + err) == (code, True), out + err


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("command", "code", "errors"),
    [
        ("node -list >/dev/full", 1, "yarn: [Errno 28] No space left on device\n"),
        ("node -list >&-", 0, ""),
        ("logs -applicationId x 2>/dev/full", 255, ""),
        ("logs -applicationId x 2>&-", 255, ""),
    ],
)
def test_a_full_or_closed_stream_gets_no_traceback(conf, command, code, errors):
    script = f"{sys.executable} -m mohair.yarn_cli --config {conf} {command}"
    done = subprocess.run(script, shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (code, "", errors)


def test_values_are_printed_as_java_does():
    names = java.in_hash_order(["stderr", "stdout", "prelaunch.out", "prelaunch.err"])
    assert names == ["stdout", "prelaunch.err", "stderr", "prelaunch.out"]
    assert [java.float_text(java.as_float(each)) for each in (0, 0.1, 1 / 3)] == ["0.0", "0.1", "0.33333334"]


def test_the_class_path_has_the_client_files_and_the_named_jars(conf, tmp_path, monkeypatch):
    (tmp_path / "a.jar").touch()
    monkeypatch.setenv("HADOOP_CLASSPATH", f"{tmp_path}/*")
    assert yarn(conf, "classpath") == (0, f"{conf}:{tmp_path}/*\n", "")
    assert yarn(conf, "classpath --glob")[1] == f"{conf}:{tmp_path}/a.jar\n"
    assert yarn(conf, f"classpath --jar {tmp_path}/path.zip")[0] == 0
    manifest = zipfile.Path(tmp_path / "path.zip", "META-INF/MANIFEST.MF").read_text().replace("\n ", "")
    assert f"Class-Path: file://{conf}/ file://{tmp_path}/a.jar\n" in manifest


def test_it_is_offered_once_and_only_where_hadoops_is_missing(tmp_path):
    for name, text in (("js", "#!/usr/bin/env node"), ("real", "#!/bin/bash\nHADOOP_SHELL_EXECNAME=yarn")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "yarn").write_text(text)
        (tmp_path / name / "yarn").chmod(0o755)
    assert directory_to_add(tmp_path, f"{tmp_path}/js:{tmp_path}/real") is None
    ours = directory_to_add(tmp_path, f"{tmp_path}/js")
    assert os.listdir(ours) == ["yarn"]
    assert directory_to_add(tmp_path, f"{ours}:{tmp_path}/js") is None
    assert subprocess.check_output([ours / "yarn", "version"], text=True).startswith("Mohair ")


def test_hadoops_http_client_gets_an_answer_to_options(conf):
    connection = http.client.HTTPConnection(read_endpoints(conf).properties.text(WEB_ADDRESS))
    connection.request("OPTIONS", "/ws/v1/cluster/apps?user.name=ann")
    with connection.getresponse() as reply:
        assert (reply.status, reply.headers["allow"]) == (200, "GET, HEAD, OPTIONS, POST")
    connection.close()


def test_logs_on_an_object_store_get_advice_that_names_the_setting():
    key = "yarn.log-aggregation.TFile.remote-app-log-dir"
    (properties := Properties()).update({key: "s3a://bucket/logs"}, "the test")
    with pytest.raises(FileSystemError, match=f"in s3a://bucket/logs.*yarn logs -applicationId ID.*set {key} to"):
        require_within_reach(properties, "ID")


@pytest.mark.slow
def test_mohair_logs_reads_the_aggregated_files_when_the_node_has_none(tmp_path):
    settings = {"yarn.log-aggregation-enable": True, "yarn.nodemanager.remote-app-log-dir": tmp_path / "remote"}
    with YarnCluster(settings=SMALL_NODE | settings) as cluster:
        mohair = Mohair(tmp_path, MOHAIR_HOME=str(cluster.conf_dir.parent))
        app = mohair("run", "--detach", "-n", "2", "--", "sh", "-c", "echo rank $MOHAIR_RANK").stdout.strip()
        until(lambda: "Log Aggregation Status : SUCCEEDED" in yarn(cluster.conf_dir, f"application -status {app}")[1])
        shutil.rmtree(cluster.conf_dir.with_name("logs") / app)
        assert mohair("logs", "--rank", "1", "--only", "stdout", app).stdout == "rank 1\n"


@pytest.mark.slow
def test_the_manuals_commands_run_in_a_shell_with_no_hadoop(own_mohair):
    said = cluster_config(own_mohair, block("tools", "yarn application -status"))
    assert ("Final-State : SUCCEEDED" in said, "LogContents:\nhello\n" in said) == (True, True), said


@pytest.mark.slow
def test_logs_are_read_with_a_secret_and_after_their_node_has_gone(tmp_path):
    manager, node = loopback_addresses(2)
    settings = {"yarn.log-aggregation-enable": "true", "yarn.nodemanager.remote-app-log-dir": tmp_path / "remote"}
    with Rack(tmp_path, [manager], [node], settings=settings) as rack, rack.client() as cluster:
        with talking(cluster, rack.conf) as container:
            assert "out\nof master" in yarn(rack.conf, f"logs -containerId {container}")[1]
        ended = rack.mohair("run", "--detach", "--", "echo", "of a job").stdout.strip()
        cluster.wait(ended)
        rack.nodes[0].stop()
        assert rack.mohair("logs", "--only", "stdout", str(container.application)).stdout == "out\nof master"
        assert "main rank 0, try 1" in rack.mohair("logs", ended).stdout
        assert "LogContents:\nof a job\n" in yarn(rack.conf, f"logs -applicationId {ended}")[1]
