"""One process calls itself over loopback, one call at a time, and the reply is as long as the request. A figure is the
processor time of both ends for one call, at the best of five rounds.

Privacy is SASL's `auth-conf`, as the cluster secret uses it: DIGEST-MD5 with RC4. The floor is a plain call, and the
same bytes put four times through the libraries' RC4 and MD5.
"""

import hashlib
import socket
import time
from collections.abc import Awaitable, Callable, Iterator

import uvloop
from cryptography.hazmat.decrepit.ciphers.algorithms import ARC4
from cryptography.hazmat.primitives.ciphers import Cipher

from bench.table import Row
from bench.workbench import Workbench
from mohair.model.ids import Address
from mohair.net.client import Channel
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.server import RpcServer
from mohair.wire import calls, pb, secret
from mohair.wire.handshake import Access

_ECHO = calls.Call(calls.CLIENT, "echo", pb.RpcSaslProto, pb.RpcSaslProto)
_SECRET = b"a secret for one run of a benchmark"
_CALLS = {"100 bytes": (100, 2000), "10 KiB": (10 << 10, 500), "1 MiB": (1 << 20, 10)}  # Size, and calls in a round.


async def _best_us(call: Callable[[], Awaitable[object]], count: int) -> float:
    rounds = []
    for _ in range(5):
        began_s = time.process_time()
        for _ in range(count):
            await call()
        rounds.append(time.process_time() - began_s)
    return min(rounds) / count * 1e6


async def _call_us(size: int, count: int, is_private: bool) -> float:
    server, listener = RpcServer(Access(without_token=True)), socket.create_server(("127.0.0.1", 0))
    server.route(_ECHO, lambda request, caller: request)
    await server.start(listener, listener_policy=ListenerPolicy(secret=_SECRET if is_private else None))
    channel = Channel(Address(*listener.getsockname()), _ECHO.protocol, secret.login(_SECRET) if is_private else "ann")
    request = pb.RpcSaslProto(token=bytes(size))
    try:
        return await _best_us(lambda: channel.call(_ECHO, request), count)
    finally:
        channel.close()
        await server.close()


async def _ciphers_us(size: int, count: int) -> float:
    rc4, data = Cipher(ARC4(bytes(16)), None).encryptor().update, bytes(size)

    async def protect() -> None:
        hashlib.md5(rc4(data)).digest()

    return 4 * await _best_us(protect, count)


def measure(bench: Workbench) -> Iterator[Row]:
    for name, (size, calls_in_round) in _CALLS.items():
        count = 1 if bench.quick else calls_in_round
        plain_us, private_us = (uvloop.run(_call_us(size, count, is_private)) for is_private in (False, True))
        floor_us = plain_us + uvloop.run(_ciphers_us(size, count))
        yield Row(f"A call of {name}, plain (µs)", plain_us)
        yield Row("- with privacy (µs)", private_us)
        yield Row("- with privacy, over its floor", private_us / floor_us, goal_figure=3)
