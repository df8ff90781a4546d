"""Finding a manager, user names, and web ports, with no Hadoop."""

import asyncio
import contextlib
import http.server
import socket
import threading

import pytest

from mohair import client
from mohair.config import storage
from mohair.config.discovery import read_endpoints
from mohair.model.ids import ApplicationId
from mohair.net import failover
from mohair.net.session import Session
from tests.client.aids import closed_port, conf_with


def managers(*addresses):
    names = [f"rm{number}" for number in range(len(addresses))]
    settings = {"yarn.resourcemanager.ha.enabled": "true", "yarn.resourcemanager.ha.rm-ids": ",".join(names)}
    return (
        settings
        | {f"yarn.resourcemanager.address.{n}": str(a) for n, a in zip(names, addresses, strict=True)}
        | {f"yarn.resourcemanager.hostname.{name}": "127.0.0.1" for name in names}
    )


def test_the_active_manager_is_found_past_a_dead_one_and_a_silent_one(shared_cluster, tmp_path):
    with closed_port() as dead, socket.create_server(("127.0.0.1", 0)) as silent:
        addresses = dead, f"127.0.0.1:{silent.getsockname()[1]}", read_endpoints(shared_cluster.conf_dir).client
        with client.ClusterClient(conf_with(tmp_path, managers(*addresses))) as cluster:
            assert cluster.is_mohair()


def test_another_service_on_a_standbys_port_is_skipped(shared_cluster, tmp_path):
    endpoints = read_endpoints(shared_cluster.conf_dir)
    with client.ClusterClient(conf_with(tmp_path, managers(endpoints.masters[0], endpoints.client))) as cluster:
        assert cluster.nodes()


def test_with_no_active_manager_each_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(failover, "ELECTION_S", 0.05)
    with (
        closed_port() as one,
        closed_port() as two,
        client.ClusterClient(conf_with(tmp_path, managers(one, two))) as cluster,
        pytest.raises(client.UnreachableError, match=f"an active manager: .*{one}.*{two}.*mohair doctor"),
    ):
        cluster.nodes()


def test_a_call_is_made_again_when_its_connection_drops(shared_cluster, tmp_path):
    async def scenario(conf):
        async with client.AsyncClusterClient(conf) as cluster:
            application = await cluster.submit(client.Submission())
            waiting = asyncio.create_task(cluster.wait(application, 60))
            await cluster.nodes()
            cluster._session.manager.active.close()
            await cluster.kill(application)
            return (await waiting).state

    with closed_port() as dead:
        conf = conf_with(tmp_path, managers(dead, read_endpoints(shared_cluster.conf_dir).client))
        assert asyncio.run(scenario(conf)) == "KILLED"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"yarn.resourcemanager.ha.enabled": "true"}, "rm-ids must name the managers"),
        ({"yarn.resourcemanager.ha.enabled": "true", "yarn.resourcemanager.ha.rm-ids": "a"}, r"hostname\.a nor"),
        ({"hadoop.security.authentication": "ldap"}, "must be simple or kerberos"),
        ({"hadoop.rpc.protection": "secret"}, "must be authentication, integrity or privacy"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, words):
    with pytest.raises(client.InputError, match=f"yarn-site.xml.*{words}"):
        client.ClusterClient(conf_with(tmp_path, settings))


def test_namenodes_and_log_directories_come_from_the_settings(tmp_path):
    settings = {
        "fs.defaultFS": "hdfs://main/",
        "dfs.ha.namenodes.main": "a",
        "dfs.namenode.rpc-address.main.a": "nn.example:9000",
        "dfs.namenode.http-address.main.a": "0.0.0.0:50070",
        "yarn.nodemanager.remote-app-log-dir": "/app-logs",
    }
    properties = read_endpoints(conf_with(tmp_path, settings)).properties
    assert [(str(n.address), n.web) for n in storage.namenodes(properties, "main")] == [
        ("nn.example:9000", "http://nn.example:50070")
    ]
    assert list(map(str, storage.log_directories(properties, ApplicationId(1, 12345), "ann"))) == [
        f"hdfs://main/app-logs/ann/{middle}/application_1_12345"
        for middle in ("bucket-logs-tfile/2345", "logs-tfile", "logs")
    ]


@contextlib.contextmanager
def answering(status):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("status", "kind", "words"),
    [(401, client.AuthenticationError, "HTTP 401"), (307, client.UnreachableError, "is a standby")],
)
def test_a_401_is_not_taken_for_a_standby(tmp_path, status, kind, words):
    with answering(status) as address:
        session = Session(read_endpoints(conf_with(tmp_path, {"yarn.resourcemanager.webapp.address": address})))
        with pytest.raises(kind, match=words):
            session.manager_json("info")
