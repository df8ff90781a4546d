"""What tests/interop/test_jobs.py leaves out, since it is the same on any cluster."""

import asyncio
import sys
from concurrent.futures import CancelledError

import pytest

import mohair
from mohair import InputError, Job
from mohair.client import AccessDeniedError, ApplicationId, UnreachableError
from mohair.client.cluster import AsyncClusterClient
from mohair.jobs.control_protocol import ControlConnection
from mohair.model.ids import Address


@pytest.fixture
def cluster(shared_cluster):
    with mohair.connect(shared_cluster.conf_dir) as connection:
        yield connection


def test_connect_starts_the_local_cluster_and_a_job_runs_in_the_callers_directory(own_mohair, tmp_path, monkeypatch):
    for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MOHAIR_HOME", own_mohair.env["MOHAIR_HOME"])
    monkeypatch.chdir(tmp_path)
    with mohair.connect() as cluster:
        app = cluster.submit(Job(["sh", "-c", "touch $RANK; echo $RANK"], instances=2, memory="1 GiB", gang=True))
        assert app.wait(timeout=60).progress == 1
        assert app.logs().count(" stdout <==\n") == 2
        with pytest.raises(mohair.JobEndedError, match="has ended"):
            app.scale(3)
    assert {"0", "1"} <= {path.name for path in tmp_path.iterdir()}


def test_the_store_and_the_controls_of_a_master_that_runs_from_its_bundle(cluster, shared_cluster):
    with cluster.submit(Job(["true"], instances=0, master_python=sys.executable)) as app:
        app.kv["é"] = value = bytes(range(256))
        assert (app.kv.pop("é"), len(app.kv)) == (value, 0)
        with pytest.raises(KeyError):
            del app.kv["é"]
        with pytest.raises(mohair.WaitTimeoutError, match="'absent'"):
            app.kv.wait("absent", timeout=0.01)
        with pytest.raises(InputError, match="may have 1 MiB"):
            app.kv["large"] = bytes(2 << 20)
        with pytest.raises(InputError, match="one of main"):
            app.scale(1, "other")

        with shared_cluster.client() as client:
            report = client.application(app.id)
        address = Address(report.host, report.rpc_port)
        assert address.host == "127.0.0.1"
        with pytest.raises(AccessDeniedError):
            asyncio.run(ControlConnection.open(address, report.id, b"another key"))
        with pytest.raises(UnreachableError, match="something else answers"):
            asyncio.run(ControlConnection.open(address, ApplicationId(report.id.cluster_timestamp, 9999), b""))

        app.scale(2)
        app.wait(60)


@pytest.mark.parametrize(("version", "message"), [("3.6", "has only Python 3.6"), (None, "has none")])
def test_a_master_says_if_its_nodes_python_is_missing_or_too_old(cluster, tmp_path, version, message):
    if version:
        (tmp_path / "python").write_text(f"#!/bin/sh\necho {version}")
        (tmp_path / "python").chmod(0o755)
    app = cluster.submit(Job(["true"], master_python=str(tmp_path / "python"), max_attempts=1))
    with pytest.raises(mohair.JobFailedError, match=f"needs Python 3.11 or later.*{message}"):
        app.wait(60)


def test_a_place_that_does_not_exist_is_refused_unless_it_is_only_a_wish(cluster):
    roles = {"a": {"command": ["true"], "nodes": ["elsewhere"]}}
    with pytest.raises(InputError, match=r"roles\.a\.nodes: no running node matches 'elsewhere'"):
        cluster.submit(Job(roles=roles))
    cluster.submit({"roles": roles, "racks": ["default-rack"], "relax_locality": True}).wait(60)


def test_a_job_whose_submission_is_interrupted_does_not_run_on(cluster, monkeypatch):
    send, sent = AsyncClusterClient.submit, []

    async def interrupted(self, *arguments):
        sent.append(await send(self, *arguments))
        raise asyncio.CancelledError

    monkeypatch.setattr(AsyncClusterClient, "submit", interrupted)
    with pytest.raises(CancelledError):
        cluster.submit(Job(["sleep", "300"]))
    assert cluster.application(sent[0]).status().state == "KILLED"


@pytest.mark.parametrize("large", [{"script": "#" * (128 << 10)}, {"script": "true", "env": {"A": "é" * (64 << 10)}}])
def test_what_no_program_could_be_given_is_refused(cluster, large):
    with pytest.raises(InputError, match="must be under 128 KiB"):
        cluster.submit(large)
