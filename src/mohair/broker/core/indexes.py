"""The entries for containers and orders. Each function keeps every index in step, and changes no status."""

from collections import OrderedDict
from collections.abc import Iterator

from mohair.broker.core.cluster import Order
from mohair.broker.core.effects import Cancel, GiveBack
from mohair.broker.core.records import Locality
from mohair.broker.core.state import Holding, Part, Queue, State, Want
from mohair.model.resources import Resource


def add_want(state: State, part: Part, size: Resource, anywhere: bool, together: bool) -> Order:
    queue = part.reservation.queue
    order = Order(next(state.numbers), part.node, size, part.ask.locality if anywhere else Locality.MUST)
    want = queue.wants[order.number] = Want(order, part, anywhere, together)
    part.wants[want] = None
    queue.waiting.setdefault(want.line, OrderedDict())[want] = None
    state.claim(part.node, size)
    state.crowded[part.node] = None
    return order


def remove_want(state: State, want: Want) -> None:
    queue = want.part.reservation.queue
    del queue.wants[want.order.number], want.part.wants[want], queue.waiting[want.line][want]
    if not queue.waiting[want.line]:
        del queue.waiting[want.line]
    state.claim(want.order.node, want.order.size * -1)


def cancel(state: State, want: Want) -> None:
    remove_want(state, want)
    state.effects.append(Cancel(want.part.reservation.queue.master, want.order.number))


def add_holding(state: State, queue: Queue, container: str, node: str, size: Resource) -> Holding:
    holding = queue.holdings[container] = Holding(container, queue, node, size)
    state.claim(node, size)
    return holding


def remove_holding(state: State, holding: Holding) -> None:
    del holding.queue.holdings[holding.container]
    state.claim(holding.node, holding.size * -1)


def give_back(state: State, holding: Holding) -> None:
    remove_holding(state, holding)
    state.effects.append(GiveBack(holding.queue.master, holding.container))


def shelve(state: State, holding: Holding) -> None:
    """Into the cache, if it may go there. Whoever waits for its like gets it when the step ends."""
    queue = holding.queue
    if holding.doomed or not queue.settings.caches:
        give_back(state, holding)
        return
    holding.part, holding.idle_since_ms = None, state.now_ms
    by_node = queue.idle.setdefault(holding.size, {})
    if (shelf := by_node.get(holding.node)) is None:
        shelf = by_node[holding.node] = OrderedDict()
    shelf[holding] = None
    state.freed.append(holding)


def unshelve(holding: Holding) -> None:
    by_node = holding.queue.idle[holding.size]
    del by_node[holding.node][holding]
    if not by_node[holding.node]:
        del by_node[holding.node]
        if not by_node:
            del holding.queue.idle[holding.size]


def evict(state: State, holding: Holding) -> None:
    unshelve(holding)
    give_back(state, holding)


def idle_on(queue: Queue, node: str, size: Resource) -> OrderedDict[Holding, None] | tuple[()]:
    by_node = queue.idle.get(size)
    return by_node.get(node, ()) if by_node else ()


def all_idle(queue: Queue) -> Iterator[Holding]:
    return (holding for by_node in queue.idle.values() for shelf in by_node.values() for holding in shelf)


def all_idle_on(state: State, node: str) -> Iterator[Holding]:
    shelves = (by_node.get(node, ()) for queue in state.queues.values() for by_node in queue.idle.values())
    return (holding for shelf in shelves for holding in shelf)


def strip(state: State, part: Part, cache: bool) -> None:
    """Take away all that a part has and has asked for."""
    for want in list(part.wants):
        cancel(state, want)
    for holding in part.holdings:
        (shelve if cache else give_back)(state, holding)
    part.holdings = []
