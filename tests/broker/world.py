"""The core with a made-up cluster and clock. Every step ends by validating the state."""

import contextlib
import itertools
import random
from collections import Counter, defaultdict

import pytest

from mohair.broker import Ask, BrokerError, Ended, Granted, Limits, Node, Refused
from mohair.broker.core import effects, engine, inputs, reports
from mohair.broker.core.records import Caller
from mohair.broker.core.state import State
from mohair.broker.core.validate import validate
from mohair.broker.settings import read_settings
from mohair.model.resources import NOTHING, Resource

ANN, BOB = Caller("ann"), Caller("bob")
NODE = Resource(8192, 8)
FAIR = Limits(maximum=NODE)  # With minimums of zero.
CAPACITY = Limits(
    maximum=Resource(8192, 4), minimum=Resource(1024, 1), increment=Resource(1024, 1), counts_vcores=False
)
MOHAIR = Limits(maximum=NODE, minimum=Resource(1, 1), gangs=True)
UNCUT = {"resource.normalizing.enabled": False, "cache.enabled": False}


def gib(node, count=1, **options):
    return Ask(node, memory=1024 * count, **options)


@contextlib.contextmanager
def refused(code):
    with pytest.raises(BrokerError) as caught:
        yield
    assert caught.value.code == code


class World:
    """A core and its cluster. `orders` and `containers` are the cluster's own records, kept from the effects alone."""

    def __init__(self, settings=None, limits=FAIR, evicts=None):
        chosen, self.warnings = read_settings(settings or {})
        self.state = State(chosen, random.Random(1).random, evicts)
        self.limits, self.now_ms = limits, 0
        self.masters, self.stopped, self.orders, self.gangs, self.containers = {}, [], {}, {}, {}
        self.events, self.closed, self.sent = defaultdict(list), {}, []
        self.foreign = {}  # What other applications use on each node.
        self._numbers, self._seen = itertools.count(1), Counter()
        self.list_nodes("a", "b")
        self.me = self.register("me")

    def step(self, given):
        answer, done = engine.step(self.state, self.now_ms, given)
        for effect in done:
            self._perform(effect)
        self.validate()
        return answer

    def list_nodes(self, *names):
        self.nodes = dict.fromkeys(names, NODE)
        self.step(inputs.NodesListed([Node(name, NODE, NODE - self.room(name)) for name in names]))

    def wait(self, seconds):
        for _ in range(seconds):
            self.now_ms += 1000
            self.step(inputs.Tick())

    def register(self, name, address="", caller=ANN, leased=False):
        return self.step(inputs.Register(caller, name, address, f"handle-{next(self._numbers)}", leased))

    def reserve(self, *asks, name=None, by=None, queue="default", gang=False, user="", caller=ANN):
        name = f"r{next(self._numbers)}" if name is None else name
        call = inputs.Reserve(caller, by or self.me, name, user, queue, asks, gang)
        if isinstance(answer := self.step(call), inputs.Starting):
            self.step(inputs.MasterStarted(answer.master, self.limits))
            answer = self.step(call)
        return answer.id

    def obtain(self, *asks, **options):
        name = self.reserve(*asks, **options)
        self.schedule()
        assert self.status(name) == "ALLOCATED"
        return name

    def expand(self, parent, ask, name=None, by=None, caller=ANN):
        name = f"x{next(self._numbers)}" if name is None else name
        return self.step(inputs.Expand(caller, by or self.me, name, parent, ask)).id

    def release(self, name, by=None, caller=ANN):
        return self.step(inputs.Release(caller, by or self.me, name))

    def report(self, name):
        """A reservation as an admin sees it while it lives, and afterwards as its owner last did."""
        if live := self.state.reservations.get(name):
            return reports.for_admin(live)
        return [e.reservation for told in self.events.values() for e in told if e.reservation.id == name][-1]

    def status(self, name):
        return self.report(name).status

    def updates(self, handle=None):
        """What a callback has been given since the last look: a new status if there is one, and the parts named."""
        told = self.events[handle := handle or self.me]
        fresh, self._seen[handle] = told[self._seen[handle] :], len(told)
        return [(e.reservation.id, e.status if e.status_changed else None, e.parts) for e in fresh if e.is_news]

    def orders_of(self, name, part=0):
        return [request.order.number for request in self.state.reservations[name].parts[part].requests]

    def containers_of(self, name, part=0):
        return [held.name for held in self.state.reservations[name].parts[part].containers]

    def room(self, node):
        held = [size for _, where, size in self.containers.values() if where == node]
        return NODE - sum(held, self.foreign.get(node, NOTHING))

    def grant(self, *numbers):
        """Grant all these orders or none, and return whether there was room."""
        rooms, placed = {node: self.room(node) for node in self.nodes}, []
        for master, order in map(self.orders.get, numbers):
            size = order.size.combine(self.limits.minimum, max)
            size = size if self.limits.counts_vcores else Resource(size.memory_mib, 0)
            allowed = [order.node, *(() if order.locality == "MUST" else self.nodes)]
            if not (node := next((each for each in allowed if each in rooms and size.fits_in(rooms[each])), None)):
                return False
            rooms[node] -= size
            placed.append((master, Granted(order.number, f"c{next(self._numbers)}", node, size)))
        for master, granted in placed:
            del self.orders[granted.order]
            self.containers[granted.container] = master, granted.node, granted.size
        self.step(inputs.MasterUpdates(placed[0][0], [granted for _, granted in placed]))
        return True

    def together_with(self, number):
        return [each for each in self.gangs.get(number, [number]) if each in self.orders]

    def schedule(self):
        while any(self.grant(*self.together_with(number)) for number in list(self.orders)):
            pass

    def refuse(self, number):
        numbers, master = self.together_with(number), self.orders[number][0]
        for each in numbers:
            del self.orders[each]
        self.step(inputs.MasterUpdates(master, [Refused(each, "no") for each in numbers]))

    def take(self, container, preempted=False):
        master, _, _ = self.containers.pop(container)
        self.step(inputs.MasterUpdates(master, [Ended(container, preempted, "gone")]))

    def master_of(self, queue):
        return next((number for number, name in self.masters.items() if name == queue), None)

    def _perform(self, effect):
        match effect:
            case effects.Notify(handle, event):
                assert event.number == len(self.events[handle]) + 1
                assert handle not in self.closed
                self.events[handle].append(event)
            case effects.CloseStream(handle, reason):
                self.closed[handle] = reason
            case effects.StartMaster(master, queue):
                self.masters[master] = queue
            case effects.StopMaster(master, failure):
                self.stopped.append((self.masters.pop(master), bool(failure)))
                self.orders = {k: v for k, v in self.orders.items() if v[0] != master}
                self.containers = {k: v for k, v in self.containers.items() if v[0] != master}
            case effects.PlaceOrders(master, orders, gang):
                assert master in self.masters
                self.sent += orders
                self.orders |= {order.number: (master, order) for order in orders}
                self.gangs |= {order.number: [each.number for each in orders] for order in orders if gang}
            case effects.Cancel(_, number):
                assert number in self.orders or number in self.gangs
                self.orders.pop(number, None)
            case effects.GiveBack(_, container):
                del self.containers[container]

    def validate(self):
        """Check the core against itself, and then against the cluster's records."""
        validate(self.state)
        queues = self.state.queues.values()
        assert sorted(name for queue in queues for name in queue.containers) == sorted(self.containers)
        assert sorted(number for queue in queues for number in queue.requests) == sorted(self.orders)
        assert sorted(self.state.by_master) == sorted(self.masters)
