"""Managers and nodes as real processes, at wrong addresses and under names that resolve to loopback."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading

import pytest

from mohair.model.ids import NodeId
from tests.interop.frameworks import private_network
from tests.recovery.rack import Daemon, Rack, loopback_addresses
from tests.support import Mohair, until
from tests.web.support import Web

PORT = 45454
# Its first argument is the machine's own /etc/hosts, and its second the machine's host name.
ENTER = 'mount --bind "$0" /etc/hosts && hostname "$1" && shift && exec "$@"'
# Each instance of a gang listens at its node's host, and rank 1 calls rank 0.
GANG = """import os, socket, time
env = os.environ
if env["RANK"] == "0":
    print(socket.create_server((env["MASTER_ADDR"], int(env["MASTER_PORT"]))).accept()[1][0], env["MASTER_ADDR"])
else:
    while socket.socket().connect_ex((env["MASTER_ADDR"], int(env["MASTER_PORT"]))):
        time.sleep(0.01)
"""


@contextlib.contextmanager
def forwarding(host, to):
    """Pass the connections at a host's port on to another's."""

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def relay(reader, writer):
        their_reader, their_writer = await asyncio.open_connection(to, PORT)
        await asyncio.gather(copy(reader, their_writer), copy(their_reader, writer))

    async def serve():
        async with await asyncio.start_server(relay, host, PORT):
            await asyncio.to_thread(done.wait)

    done = threading.Event()
    (thread := threading.Thread(target=asyncio.run, args=[serve()])).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.slow
def test_a_node_gets_no_work_until_it_answers_at_its_address(tmp_path):
    head, claimed, actual, other = loopback_addresses(4)
    rack = Rack(tmp_path, [head], [claimed, other])
    rack.nodes[0].command += ["--bind", actual, "--set=yarn.nodemanager.resource.memory-mb=16384"]
    for node in rack.nodes:
        node.command += [f"--set=yarn.nodemanager.address=0.0.0.0:{PORT}"]
    with rack, rack.client() as cluster:

        def report():
            return next(each for each in cluster.nodes() if each.id == NodeId(claimed, PORT))

        until(lambda: "Connection refused" in report().health)
        with forwarding(claimed, other):
            until(lambda: f"is for {claimed}:{PORT}, and this is {other}:{PORT}" in report().health)
        with rack.mohair.start("run", "--memory", "10000", "--", "sh", "-c", "echo $NM_HOST") as job:
            (waiting,) = until(cluster.applications)
            until(lambda: "the manager cannot reach it" in cluster.application(waiting.id).diagnostics)
            assert report().state == "UNHEALTHY"
            with forwarding(claimed, actual):
                assert job.communicate()[0] == f"{claimed}\n"
        assert (report().state, report().health) == ("RUNNING", "")


@pytest.mark.slow
def test_the_commands_and_pages_show_unreachable_and_silent_nodes(tmp_path):
    head, claimed, actual, frozen = loopback_addresses(4)
    rack = Rack(
        tmp_path, [head], [claimed, frozen], settings={"yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 200}
    )
    rack.nodes[0].command += ["--bind", actual]
    with rack, rack.client() as cluster:
        rack.mohair("token", "issue", "ann", "--out", "ann.token")
        bearer = f"Bearer {rack.mohair('token', 'show', 'ann.token').stdout.strip()}"
        rack.nodes[1].process.send_signal(signal.SIGSTOP)
        until(lambda: all(node.silent_ms or node.health for node in cluster.nodes()))
        silent_ms = cluster.nodes()[1].silent_ms
        until(lambda: cluster.nodes()[1].silent_ms > silent_ms)
        _, first, second = rack.mohair("nodes").stdout.splitlines()
        assert (first.split()[1], "the manager cannot reach it" in first) == ("UNHEALTHY", True)
        assert (second.split()[1], "not heard from for" in second) == ("SILENT", True)
        page = Web(f"{head}:8088")("/cluster/nodes", Authorization=bearer).text
        assert ("The manager cannot reach it" in page, "silent" in page.lower()) == (True, True)


@pytest.fixture
def debian(tmp_path):
    """Starts a daemon on `head` (10.77.0.1) or `gpu7` (10.77.0.7). Each takes its own name for 127.0.1.1."""
    addresses = {"head": "10.77.0.1", "gpu7": "10.77.0.7"}
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(private_network())
        except OSError:
            pytest.skip("needs root and iproute2, for network namespaces")
        holder = stack.enter_context(subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE))
        until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/thread-self/ns/net"))
        networks = {"head": [], "gpu7": ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]}
        subprocess.run(f"ip link add head type veth peer name gpu7 netns {holder.pid}".split(), check=True)
        for name, address in addresses.items():
            for step in ("link set lo up", f"address add {address}/24 dev {name}", f"link set {name} up"):
                subprocess.run([*networks[name], "ip", *step.split()], check=True)
            known = addresses | {name: "127.0.1.1"}
            lines = (f"{at} {each}.example.org {each}\n" for each, at in known.items())
            (tmp_path / f"{name}.hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
        (mohair := Mohair(tmp_path))("token", "secret", "secret")

        def start(machine, home, *arguments):
            inside = [
                *networks[machine],
                "unshare",
                "-mu",
                "sh",
                "-c",
                ENTER,
                str(tmp_path / f"{machine}.hosts"),
                machine,
            ]
            env = {"HADOOP_CONF_DIR": str(tmp_path / "manager/manager/conf")} if home == "client" else {}
            secret = [] if home == "client" else ["--secret-file", mohair.directory / "secret"]
            command = [sys.executable, "-m", "mohair", arguments[0], *secret, *arguments[1:]]
            daemon = Daemon(tmp_path / home, machine, command, inside, env)
            daemon._log.unlink(missing_ok=True)
            stack.callback(daemon.stop)
            return daemon.start()

        yield start


@pytest.mark.slow
def test_the_guides_commands_give_one_cluster_on_debian(debian, tmp_path):
    def ask(machine, *arguments):
        command = debian(machine, "client", *arguments)
        assert command.process.wait() == 0, command.log
        return command.log

    (included := tmp_path / "included").write_text("head.example.org gpu7 127.0.0.1")
    listing = f"--set=yarn.resourcemanager.nodes.include-path={included}"
    size = "--set=yarn.nodemanager.resource.memory-mb=1024"
    debian("head", "manager", "manager", "--host", "head.example.org", listing)
    nodes = [
        debian("head", "one", "node", "--join", "head.example.org", size),
        debian("gpu7", "two", "node", "--join", "head.example.org", "--host", "gpu7", size),
        debian("head", "three", "node", "--join", "localhost", size),
    ]
    until(lambda: all("the node is up" in node.log for node in nodes))
    until(lambda: "its address is loopback" in ask("gpu7", "nodes"))
    said = ask("gpu7", "run", "-n", "2", "--gang", "--memory", "1000", "--", sys.executable, "-c", GANG)
    assert {"10.77.0.1", "10.77.0.7"} <= set(said.split())
    assert "10.77.0.7:" in ask("head", "drain", "--now", "gpu7.example.org")
