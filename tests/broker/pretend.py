"""A connector that does as it is told, and a service on top of it."""

import asyncio
import contextlib
import itertools
import threading

from mohair.broker import BrokerError, Code, Ended, Granted, Limits, Node, Refused
from mohair.broker.service import serving
from mohair.broker.settings import read_settings
from mohair.broker.shell import Shell
from mohair.model.resources import Resource
from mohair.net.listening import listen

NODE = Resource(8192, 8)


class PretendCluster:
    """The node `roomy` grants all, `full` nothing, and `picky` refuses. The queue `slow` never gets its master."""

    def __init__(self):
        self.held, self.stopped, self.tried = {}, [], []
        self.names = (f"container-{number}" for number in itertools.count())

    async def open(self):
        self.loop = asyncio.get_running_loop()

    async def nodes(self):
        return [Node(name, NODE) for name in ("roomy", "full", "picky")]

    async def start_master(self, queue):
        self.tried.append(queue)
        if queue == "slow":
            await asyncio.Event().wait()
        if queue == "closed":
            raise BrokerError(Code.USER_NOT_ALLOWED, "not for you")
        return PretendMaster(self, queue)

    async def close(self):
        pass

    def preempt(self, container):
        self.loop.call_soon_threadsafe(
            self.held.pop(container).tell, [Ended(container, preempted=True, reason="taken")]
        )

    def kill_master_of(self, container):
        self.loop.call_soon_threadsafe(self.held[container].killed.set)


class PretendMaster:
    limits = Limits(maximum=NODE)

    def __init__(self, cluster, queue):
        self.cluster, self.queue, self.killed = cluster, queue, asyncio.Event()

    async def run(self, tell):
        self.tell = tell
        await self.killed.wait()

    def place(self, orders, gang):
        for order in orders:
            if order.node == "roomy":
                self.cluster.held[name := next(self.cluster.names)] = self
                self.tell([Granted(order.number, name, order.node, order.size)])
            elif order.node == "picky":
                self.tell([Refused(order.number, "not here")])

    def cancel(self, order):
        pass

    def give_back(self, container):
        self.cluster.held.pop(container, None)

    async def stop(self, failure):
        self.cluster.held = {name: master for name, master in self.cluster.held.items() if master is not self}
        self.cluster.stopped.append((self.queue, bool(failure)))


@contextlib.contextmanager
def on_a_thread(manager):
    """Enters an asynchronous context manager on a loop of its own."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield asyncio.run_coroutine_threadsafe(manager.__aenter__(), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(manager.__aexit__(None, None, None), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextlib.contextmanager
def service(cluster, settings=None, users=None):
    """Yields its URL."""
    shell = Shell(read_settings(settings or {})[0], connector=cluster)
    with listen([0]) as listener, on_a_thread(serving(shell, listener, users or {})):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
