"""`mohair manager` and `mohair node` as processes of their own."""

import base64
import contextlib
import http.client
import ssl
import sys
from functools import partial
from itertools import count

import pytest
import trustme

from mohair.client import Launch, Submission
from mohair.config.access import CERTIFICATE_FILE
from mohair.model.errors import InvalidTokenError
from mohair.model.ids import AttemptId, ContainerId
from mohair.model.records import NodeState
from mohair.wire import calls, credentials
from tests.access.support import Secured
from tests.interop.frameworks import private_network
from tests.recovery.rack import Daemon, Rack, is_listening, loopback_addresses
from tests.support import ONE_GIB, Master, until
from tests.web.support import APPS, Web, first_container_of

ROLLING = {
    "yarn.resourcemanager.container-tokens.master-key-rolling-interval-secs": 1,
    "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
}
NO_CHECKS = {"mohair.manager.check-node-addresses": "false"}  # SlowNode has no port.
PRIVATE = "hunter2-in-the-environment"


@pytest.fixture(scope="module")
def rack(tmp_path_factory):
    """Its keys roll over every second, and its web port has TLS."""
    directory, (head, node) = tmp_path_factory.mktemp("rack"), loopback_addresses(2)
    authority = trustme.CA()
    authority.issue_cert(head).private_key_and_cert_chain_pem.write_to_path(directory / "web.pem")
    rack = Rack(directory, [head], [node], settings=ROLLING | NO_CHECKS | {CERTIFICATE_FILE: directory / "web.pem"})
    rack.nodes[0].command.append("--set=mohair.node.separate-users=false")  # Its jobs write in this directory.
    with rack:
        rack.secured, rack.tls = Secured(rack.conf, directory), ssl.create_default_context()
        authority.configure_trust(rack.tls)
        yield rack


def get(host, port, path, user=None, tls=None):
    connection = http.client.HTTPSConnection(host, port, context=tls) if tls else http.client.HTTPConnection(host, port)
    with contextlib.closing(connection):
        connection.request("GET", path, headers={"Authorization": f"Bearer {user.text}"} if user else {})
        reply = connection.getresponse()
        return reply.status, reply.getheader("location") or reply.read().decode()


class SlowNode:
    """A node that sends heartbeats only when told, and so holds back new keys. Being unhealthy, it gets no work."""

    def __init__(self, secured):
        self._call = partial(secured.call, secured.root)
        self._status = {"node_id": {"host": "127.0.0.1", "port": 1}, "nodeHealthStatus": {"is_node_healthy": False}}
        size = {"memory": 1024, "virtual_cores": 1}
        self._keys = self._call(calls.JOIN, node_id=self._status["node_id"], resource=size)
        self._beats = count()
        self._heard = None
        self.hears_of_keys()

    def hears_of_keys(self):
        if (reply := self._beat()).HasField("nm_token_master_key"):
            self._heard = reply
        return self._heard is not None

    def name_keys(self):
        self._keys, self._heard = self._heard, None
        self._beat()

    def _beat(self):
        return self._call(
            calls.HEARTBEAT,
            node_status=self._status | {"response_id": next(self._beats)},
            last_known_container_token_master_key={"key_id": self._keys.container_token_master_key.key_id},
            last_known_nm_token_master_key={"key_id": self._keys.nm_token_master_key.key_id},
        )

    def close(self):
        self._call(calls.LEAVE, node_id=self._status["node_id"])


def test_pages_and_rest_have_the_logs_of_a_node_in_another_process(rack):
    ann, head = rack.secured.user("ann"), rack.managers[0].host
    with ann.client() as client:
        app = client.submit(Submission(master=Launch("echo from afar > <LOG_DIR>/stdout"), max_attempts=1))
        client.wait(app, 60)
        (node,) = client.nodes([NodeState.RUNNING])
    container = ContainerId(AttemptId(app, 1), 1)
    raw = f"/ws/v1/node/containers/{container}/logs/stdout?format=raw&size=-5"
    assert get(head, 8088, raw, ann, rack.tls) == (200, "afar\n")
    assert "from afar" in get(head, 8088, f"/cluster/app/{app}", ann, rack.tls)[1]
    assert f'"trackingUrl":"https://{head}:8088/' in get(head, 8088, f"{APPS}/{app}", ann, rack.tls)[1]
    for page in ("/cluster", "/cluster/nodes", "/metrics", "/ws/v1/cluster/nodes"):
        assert get(head, 8088, page, ann, rack.tls)[0] == 200
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        get(head, 8088, "/health")

    node_web = node.http_address.rpartition("/")[2].split(":")
    assert get(*node_web, raw) == (307, f"https://{head}:8088{raw}")
    assert get(*node_web, "/ws/v1/node/containers", ann)[0] == 403


def test_keys_are_used_once_every_node_has_them_and_a_master_outlasts_its_first(rack):
    secured = rack.secured
    with contextlib.closing(SlowNode(secured)) as slow, secured.user("ann").client() as client:
        with contextlib.closing(Master(client)) as master:
            first, tokens = master.obtain(), master.manager.node_tokens
            master.nodes.start(first, Launch("sleep 600"))
            oldest = tokens[first.node]
            for _ in range(3):
                before = tokens[first.node]
                until(slow.hears_of_keys)
                master.manager.allocate()
                assert tokens[first.node] == before
                slow.name_keys()
                until(lambda: master.manager.allocate() and tokens[first.node] != before)  # noqa: B023
            master.nodes.stop(first.id, first.node)
            assert master.outcome(first).exit_status == -105
            assert master.run("true").exit_status == 0
        with pytest.raises(InvalidTokenError, match="not in use here"):
            until(lambda: secured.call_node(first.node, oldest, calls.STATUSES) is None)


def test_a_restart_keeps_applications_tokens_and_revocations_and_no_log_has_a_secret(rack):
    secured, manager = rack.secured, rack.managers[0]
    ann, gone = secured.user("ann"), secured.user("gone")
    secured.call(secured.root, calls.REVOKE_TOKENS, owner="gone")
    held = rack.directory / "held"
    command = f'cp "$HADOOP_TOKEN_FILE_LOCATION" {held}.part; mv {held}.part {held}; sleep 600 # {PRIVATE}'
    with ann.client() as client:
        launch = Launch(command, env={"PASSWORD": PRIVATE}, tokens=ann.file.read_bytes())
        app = client.submit(Submission(master=launch, master_size=ONE_GIB))
        until(held.exists)
        manager.stop()
        assert manager.process.returncode == 0
        manager.start()
        until(lambda: manager.log.count("the manager is up") == 2)
        assert not client.application(app).state.ended
        tokens = [ann.token, gone.token, *credentials.load(held.read_bytes()).tokens.values()]
        assert secured.call(tokens[2], calls.METRICS)
        with pytest.raises(InvalidTokenError, match="revoked"):
            gone.call(calls.METRICS)
        assert get(manager.host, 8088, "/cluster", gone, rack.tls)[0] == 401
        client.kill(app)
    until(
        lambda: any(
            entry["action"] == "forceKillApplication" and entry["subject"] == str(app) for entry in secured.audit()
        )
    )

    logged = manager.log + rack.nodes[0].log + (rack.conf.parent / "audit.log").read_text()
    assert str(app) in logged
    keys = secured.saved_keys()
    assert len(keys) >= 4
    for hidden in (PRIVATE.encode(), secured.secret, *keys, *(token.password for token in tokens)):
        forms = (repr(hidden)[2:-1], hidden.hex(), base64.b64encode(hidden).decode().rstrip("="))
        assert not any(form in logged for form in forms)
    assert not any(credentials.for_url(token)[:120] in logged for token in tokens)


def test_a_second_manager_in_one_state_directory_is_refused(rack):
    second = Daemon(
        rack.directory / "second",
        "",
        [sys.executable, "-m", "mohair", "manager"],
        env={"MOHAIR_HOME": str(rack.managers[0].directory)},
    )
    assert second.start().process.wait(60) == 1
    assert "a manager is already running" in second.log


@pytest.mark.slow
def test_beyond_loopback_it_needs_a_secret_or_warns(own_mohair):
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(private_network())
        except OSError:
            pytest.skip("needs root and iproute2, for a network namespace")
        assert "give --secret-file" in own_mohair("manager", "--bind", "0.0.0.0", code=2).stderr

        def daemon(*arguments):
            command = [sys.executable, "-m", "mohair", *arguments, "--bind", "0.0.0.0", "--insecure"]
            each = Daemon(own_mohair.directory / arguments[0], "", command, env=own_mohair.env).start()
            stack.callback(each.stop)
            return each

        manager, _ = daemon("manager"), daemon("node", "--join", "127.0.0.1")
        until(lambda: is_listening("127.0.0.1", 8032))
        assert "warning: --insecure: anyone who can reach 0.0.0.0" in manager.log
        web = Web("127.0.0.1:8088")
        (node,) = until(lambda: (web("/ws/v1/cluster/nodes").json.get("nodes") or {}).get("node"))
        # With no cluster named, commands find the manager in their MOHAIR_HOME.
        assert len(own_mohair.json("nodes")) == 1
        assert not (own_mohair.directory / "home" / "state.db").exists()
        app = web.submit("echo hello > <LOG_DIR>/stdout")
        web.wait(app, "FAILED")
        container = first_container_of(app)
        at_node = Web(node["nodeHTTPAddress"])
        assert at_node(f"/ws/v1/node/containers/{container}/logs/stdout?format=raw").text == "hello\n"
        assert at_node.json("/ws/v1/node/info")["nodeInfo"]["id"] == node["id"]
