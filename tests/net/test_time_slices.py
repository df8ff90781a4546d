import asyncio
import math
import socket

import pytest
import uvloop

from mohair.net.limits import ConnectionLimits
from mohair.net.server import RpcServer
from mohair.net.tasks import Notifier
from mohair.wire import calls, frames, pb
from mohair.wire.handshake import Access, ClientHandshake

CALL = calls.METRICS
HEADER = pb.RequestHeaderProto(methodName=CALL.name, declaringClassProtocolName=CALL.protocol)


async def serve(handler, slice_s):
    server, listener = (
        RpcServer(Access(True), ConnectionLimits(slice_s=slice_s)),
        socket.create_server(("127.0.0.1", 0)),
    )
    server.route(CALL, lambda request, caller: handler(caller) or CALL.response())
    await server.start(listener)
    return server, listener.getsockname()


def connect(address, user):
    connection = socket.create_connection(address)
    connection.sendall(ClientHandshake(CALL.protocol, user, b"c" * 16, "").open())
    return connection


def send(connection, count=1):
    connection.sendall(frames.request(0, b"c" * 16, HEADER, CALL.request()) * count)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_flooded_port_lets_timers_and_other_ports_through_and_serves_its_callers_in_turn(run):
    served, users, notifier = [], [f"user{number}" for number in range(30)], Notifier()

    def note(what):
        served.append(what)
        notifier.notify(None)

    async def play():
        def flooded(caller):
            if is_flooding and not served:
                send(node)
                asyncio.get_running_loop().call_later(0, note, "timer")
            note(caller.user)

        is_flooding = False
        busy, busy_at = await serve(flooded, slice_s=0)
        tracker, tracker_at = await serve(lambda caller: note("heartbeat"), slice_s=math.inf)
        node, *callers = connect(tracker_at, "node"), *(connect(busy_at, user) for user in users)
        for each in (node, *callers):
            send(each)
        await notifier.until(None, lambda: len(served) == 31, None)
        served.clear()
        is_flooding = True
        for each in callers:
            send(each, 2)
        await notifier.until(None, lambda: len(served) == 62, None)
        for each in (node, *callers):
            each.close()
        await busy.close()
        await tracker.close()

    run(play())
    assert {"timer", "heartbeat"} <= set(served[:5])
    calls_served = [each for each in served if each in users]
    assert sorted(calls_served) == sorted(users * 2)
    assert len(set(calls_served[:31])) == 30
