import os
import socket
import subprocess
import sys

import pytest

from mohair.config.discovery import RPC_PORTS
from mohair.config.properties import read_directory
from mohair.model.ids import Address
from mohair.wire import calls, frames, pb
from mohair.wire.handshake import ClientHandshake

GREETING = ClientHandshake(calls.CLIENT, "ann", b"c" * 16, "").open()


@pytest.fixture
def ports(shared_cluster):
    values = read_directory(shared_cluster.conf_dir, "yarn-site.xml").expanded()
    with shared_cluster.client() as client:
        addresses = [Address.parse(values[key]) for key in RPC_PORTS]
        return [address.port for address in (*addresses, client.nodes()[0].id)]


def call(method, body, call_id=0):
    header = pb.RequestHeaderProto(methodName=method, declaringClassProtocolName=calls.CLIENT)
    return frames.request(call_id, b"c" * 16, header, body)


def exchange(port, data, hang_up=False):
    """All that the server says until it closes the connection."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(data)
        if hang_up:
            connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01 a TLS hello",
        b"hrpc\x08\x00\x00",
        b"hrpc\x09\x00\xdf\x00\x10\x00\x00",
        GREETING + b"\x7f\xff\xff\xff",
        GREETING + b"\x00\x00\x00\x03\x02\xff\xff",
        GREETING + b"\x00\x00\x00\x00",
    ],
)
def test_a_bad_frame_closes_its_connection_and_nothing_else(shared_cluster, ports, data):
    with shared_cluster.client() as bystander:
        bystander.nodes()
        for port in ports:
            header = frames.Frame(exchange(port, data)[4:]).read(pb.RpcResponseHeaderProto)
            assert header.status == header.FATAL
        assert bystander.nodes()[0].state == "RUNNING"


def test_an_unknown_method_and_a_ping_leave_the_connection_usable(ports):
    empty = pb.GetNewApplicationRequestProto()
    data = GREETING + call("dance", empty) + frames.request(frames.PING, b"") + call("getNewApplication", empty, 1)
    reader = frames.FrameReader(frames.FRAME_LIMIT)
    reader.buffer += exchange(ports[0], data, hang_up=True)
    refused, answered = (frame.read(pb.RpcResponseHeaderProto) for frame in reader.frames())
    assert refused.exceptionClassName == "org.apache.hadoop.ipc.RpcNoSuchMethodException"
    assert (answered.callId, answered.status) == (1, answered.SUCCESS)


def test_a_browser_is_told_what_the_port_is(ports):
    assert b"speaks Hadoop RPC" in exchange(ports[-1], b"GET / HTTP/1.1\r\n\r\n")


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root, to become another user")
def test_another_user_is_refused_on_every_port(ports):
    program = """
import os, socket, sys, encodings.idna
os.setuid(65534)
for port in sys.argv[2:]:
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        connection.sendall(bytes.fromhex(sys.argv[1]))
        print(b"serves only the user who started it" in connection.makefile("rb").read())
"""
    data = GREETING + call("getNewApplication", pb.GetNewApplicationRequestProto())
    said = subprocess.check_output([sys.executable, "-c", program, data.hex(), *map(str, ports)], text=True)
    assert said.split() == ["True"] * 5
