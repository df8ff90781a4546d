"""Adds and removes containers and requests. Each function keeps every index in step, and changes no status."""

from collections import OrderedDict
from collections.abc import Iterator

from mohair.broker.core.cluster import Order
from mohair.broker.core.effects import Cancel, GiveBack
from mohair.broker.core.records import Locality
from mohair.broker.core.state import HeldContainer, Part, PendingRequest, Queue, State
from mohair.model.resources import Resource


def add_request(state: State, part: Part, size: Resource, anywhere: bool, in_cluster_gang: bool) -> Order:
    queue = part.reservation.queue
    order = Order(next(state.numbers), part.node, size, part.ask.locality if anywhere else Locality.MUST)
    request = queue.requests[order.number] = PendingRequest(order, part, anywhere, in_cluster_gang)
    part.requests[request] = None
    queue.waiting.setdefault(request.key, OrderedDict())[request] = None
    state.claim(part.node, size)
    state.nodes_to_check[part.node] = None
    return order


def remove_request(state: State, request: PendingRequest) -> None:
    queue = request.part.reservation.queue
    del queue.requests[request.order.number], request.part.requests[request], queue.waiting[request.key][request]
    if not queue.waiting[request.key]:
        del queue.waiting[request.key]
    state.claim(request.order.node, request.order.size * -1)


def cancel(state: State, request: PendingRequest) -> None:
    remove_request(state, request)
    state.effects.append(Cancel(request.part.reservation.queue.master, request.order.number))


def add_container(state: State, queue: Queue, container: str, node: str, size: Resource) -> HeldContainer:
    held = queue.containers[container] = HeldContainer(container, queue, node, size)
    state.claim(node, size)
    return held


def remove_container(state: State, held: HeldContainer) -> None:
    del held.queue.containers[held.name]
    state.claim(held.node, held.size * -1)


def give_back(state: State, held: HeldContainer) -> None:
    remove_container(state, held)
    state.effects.append(GiveBack(held.queue.master, held.name))


def add_to_cache(state: State, held: HeldContainer) -> None:
    """Make a container idle, or give it back if it may not be cached.

    A request that waits for such a container gets it when the step ends.
    """
    queue = held.queue
    if held.warned or not queue.settings.caches:
        give_back(state, held)
        return
    held.part, held.idle_since_ms = None, state.now_ms
    by_node = queue.idle.setdefault(held.size, {})
    if (idle := by_node.get(held.node)) is None:
        idle = by_node[held.node] = OrderedDict()
    idle[held] = None
    state.freed.append(held)


def remove_from_cache(held: HeldContainer) -> None:
    by_node = held.queue.idle[held.size]
    del by_node[held.node][held]
    if not by_node[held.node]:
        del by_node[held.node]
        if not by_node:
            del held.queue.idle[held.size]


def evict(state: State, held: HeldContainer) -> None:
    """Give an idle container back to the cluster."""
    remove_from_cache(held)
    give_back(state, held)


def idle_on(queue: Queue, node: str, size: Resource) -> OrderedDict[HeldContainer, None] | tuple[()]:
    """A queue's idle containers of one size on one node, oldest first."""
    by_node = queue.idle.get(size)
    return by_node.get(node, ()) if by_node else ()


def all_idle(queue: Queue) -> Iterator[HeldContainer]:
    return (held for by_node in queue.idle.values() for idle in by_node.values() for held in idle)


def all_idle_on(state: State, node: str) -> Iterator[HeldContainer]:
    by_size = (by_node.get(node, ()) for queue in state.queues.values() for by_node in queue.idle.values())
    return (held for idle in by_size for held in idle)


def clear_part(state: State, part: Part, cache: bool) -> None:
    """Cancel a part's requests, and cache or give back its containers."""
    for request in list(part.requests):
        cancel(state, request)
    for held in part.containers:
        (add_to_cache if cache else give_back)(state, held)
    part.containers = []
