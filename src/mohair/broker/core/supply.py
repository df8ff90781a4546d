"""Finds a reservation's containers: in its queue's cache, or else from the cluster.

A part that may go anywhere is ordered as one container, so that the scheduler keeps it on one node. Only
if that is over the cluster's maximum does the broker choose the node itself. Where the cluster has gangs
of its own, a gang takes all from the cache or nothing, since half of one could block another for ever.
"""

from collections.abc import Iterator
from itertools import islice

from mohair.broker.core import indexes, statuses
from mohair.broker.core.chunks import ChunkPlanner, Plan, total
from mohair.broker.core.cluster import Ended, Granted, MasterUpdate, Order, Refused, Warned
from mohair.broker.core.effects import PlaceOrders
from mohair.broker.core.records import Locality, Status
from mohair.broker.core.state import HeldContainer, Part, PendingRequest, Queue, Reservation, State
from mohair.model.resources import NOTHING, Resource

# How long a part gets nothing before the broker steps in. Hadoop grants at a node's heartbeat, once a second.
STALL_MS = 3000

_CacheHit = tuple[str, Plan]
_Taken = dict[tuple[str, Resource], int]


def planner_of(queue: Queue) -> ChunkPlanner:
    assert queue.planner  # Nothing is admitted before the master has started.
    return queue.planner


def place(state: State, reservation: Reservation) -> None:
    """Take what the cache has for a reservation, and order the rest."""
    queue, orders = reservation.queue, []
    as_gang = reservation.gang and planner_of(queue).limits.gangs and _needs_several(reservation)
    if not as_gang:
        for part in reservation.parts:
            orders += _gather(state, part)
    elif not _serve_gang(state, reservation):
        for part in reservation.parts:
            part.node = _first_choice(state, part)
            orders += _order(state, part, part.plan, as_gang=True)
    hits = sum([len(part.containers) for part in reservation.parts])
    queue.metrics.count_containers(state.now_ms, hits, hits + len(orders))
    if orders:
        state.effects.append(PlaceOrders(queue.master, orders, as_gang))
        if reservation.gang and not as_gang and _needs_several(reservation):
            if hits or not state.gathering_gangs:
                state.gang_progress_ms = state.now_ms
            state.gathering_gangs[reservation] = None


def restart_part(state: State, part: Part, node: str, cache: bool) -> None:
    """Drop all that a part has gathered, and gather it again on `node`."""
    indexes.clear_part(state, part, cache)
    part.node = node
    if orders := _take_or_order(state, part):
        state.effects.append(PlaceOrders(part.reservation.queue.master, orders, False))


def apply_update(state: State, queue: Queue, update: MasterUpdate) -> None:
    """Apply a master's update. One about an order or container that is no longer ours is late."""
    match update:
        case Granted(order, container, node, size) if container not in queue.containers:
            if not (request := queue.requests.get(order)):
                indexes.add_to_cache(state, indexes.add_container(state, queue, container, node, size))
                return
            # A cluster that does not count vcores shows one, whatever was asked.
            if (size := size.combine(request.order.size, max)) != request.order.size:
                planner_of(queue).learn(request.order.size, size)
            indexes.remove_request(state, request)
            _give(state, request.part, indexes.add_container(state, queue, container, node, size))
        case Refused(order, reason) if request := queue.requests.get(order):
            indexes.remove_request(state, request)
            statuses.part_failed(state, request.part, Status.REJECTED, reason)
        case Warned(container) if held := queue.containers.get(container):
            held.warned = True
            if held.part:
                statuses.part_warned(state, held.part)
            else:
                indexes.evict(state, held)
        case Ended(container, preempted, reason) if held := queue.containers.get(container):
            indexes.remove_container(state, held)
            if held.part:
                held.part.containers.remove(held)
                statuses.part_failed(state, held.part, Status.PREEMPTED if preempted else Status.LOST, reason)
            else:
                indexes.remove_from_cache(held)


def hand_over(state: State) -> None:
    """Give each container that has just gone idle to the oldest request that it meets."""
    freed, state.freed = state.freed, []
    if not any(queue.requests for queue in state.queues.values()):
        return
    for held in freed:
        state.nodes_to_check[held.node] = None
        while held in indexes.idle_on(held.queue, held.node, held.size) and (request := _oldest_request(held)):
            if request.in_cluster_gang:
                _serve_gang(state, request.part.reservation)
                if held in indexes.idle_on(held.queue, held.node, held.size) and request in request.part.requests:
                    indexes.evict(state, held)
            else:
                indexes.cancel(state, request)
                indexes.remove_from_cache(held)
                _give(state, request.part, held)


def make_room(state: State) -> None:
    """Give back the idle containers that are sure to keep one of our own orders waiting."""
    to_check, state.nodes_to_check = state.nodes_to_check, {}
    for node in filter(None, map(state.nodes.get, to_check)):
        if state.claimed.get(node.name, NOTHING).fits_in(node.capacity):
            continue
        for held in sorted(indexes.all_idle_on(state, node.name), key=lambda each: each.idle_since_ms):
            if reduces(held, state.claimed[node.name] - node.capacity):
                indexes.evict(state, held)


def reduces(held: HeldContainer, shortage: Resource) -> bool:
    """Whether giving a container back would lessen a shortage."""
    short, size = planner_of(held.queue).counted(shortage), held.size
    return min(short.memory_mib, size.memory_mib) > 0 or min(short.vcores, size.vcores) > 0


def move_stalled_parts(state: State) -> None:
    """With a fresh list of nodes, move the parts that are stuck on a full one and need not be."""
    for part in waiting_parts(state):
        if part.ask.locality is Locality.MUST or state.now_ms - part.progress_ms < STALL_MS:
            continue
        if next(iter(part.requests)).in_cluster_gang:
            continue  # Its gang has a gang reservation in the cluster, which it would lose.
        if hit := _find_whole(state, part, {}):
            indexes.clear_part(state, part, cache=True)
            _take_whole(state, part, hit)
        elif _needs_chosen_node(part) and not _has_room(state, part, part.node, part.missing):
            node = _node_with_room(state, part)
            if node:
                restart_part(state, part, node, cache=True)


def waiting_parts(state: State) -> list[Part]:
    return list({request.part: None for queue in state.queues.values() for request in queue.requests.values()})


def _needs_several(reservation: Reservation) -> bool:
    plan = reservation.parts[0].plan
    return len(reservation.parts) > 1 or len(plan) > 1 or plan[0][1] > 1


def _needs_chosen_node(part: Part) -> bool:
    """Whether a part may go anywhere but needs several containers, so that the broker must pick its node."""
    return part.ask.locality is not Locality.MUST and part.plan[0][1] > 1


def _gather(state: State, part: Part) -> list[Order]:
    """Take a part's containers from the cache, and return orders for the rest."""
    if part.ask.locality is not Locality.MUST:
        if hit := _find_whole(state, part, {}):
            _take_whole(state, part, hit)
            return []
        part.node = _first_choice(state, part)
    return _take_or_order(state, part)


def _take_or_order(state: State, part: Part) -> list[Order]:
    missing = _take(part, part.plan)
    if not missing:
        statuses.part_granted(state, part)
        return []
    return _order(state, part, missing, as_gang=False)


def _take(part: Part, plan: Plan) -> Plan:
    """Take what the cache has on the part's node, and return the rest of the plan."""
    missing: Plan = ()
    for size, count in plan:
        found = list(islice(indexes.idle_on(part.reservation.queue, part.node, size), count))
        for held in found:
            indexes.remove_from_cache(held)
            held.part = part
        part.containers += found
        if len(found) < count:
            missing += ((size, count - len(found)),)
    return missing


def _take_whole(state: State, part: Part, hit: _CacheHit) -> None:
    part.node, plan = hit
    _take(part, plan)
    statuses.part_granted(state, part)


def _order(state: State, part: Part, plan: Plan, as_gang: bool) -> list[Order]:
    part.progress_ms = state.now_ms
    anywhere = part.ask.locality is not Locality.MUST and not _needs_chosen_node(part)
    return [indexes.add_request(state, part, size, anywhere, as_gang) for size, count in plan for _ in range(count)]


def _give(state: State, part: Part, held: HeldContainer) -> None:
    """Add a container to a part, which is granted if that was its last."""
    held.part, part.node, part.progress_ms = part, held.node, state.now_ms
    part.containers.append(held)
    if part.reservation in state.gathering_gangs:
        state.gang_progress_ms = state.now_ms
    if not part.requests:
        statuses.part_granted(state, part)


def _oldest_request(held: HeldContainer) -> PendingRequest | None:
    alike = (held.queue.waiting.get((node, held.size)) for node in (held.node, None))
    return min((next(iter(each)) for each in alike if each), key=lambda request: request.order.number, default=None)


def _serve_gang(state: State, reservation: Reservation) -> bool:
    """Serve a whole gang from the cache, and return whether that was possible.

    If the cache has only some, those go back, so that the cluster can grant them with the rest.
    """
    if reservation.status is not Status.PENDING or any(part.containers for part in reservation.parts):
        return False
    taken: _Taken = {}
    hits = [hit for part in reservation.parts if (hit := _find_whole(state, part, taken))]
    if len(hits) < len(reservation.parts):
        for part in reservation.parts:
            for size, count in part.plan:
                for held in list(islice(indexes.idle_on(reservation.queue, part.node, size), count)):
                    indexes.evict(state, held)
        return False
    for part, hit in zip(reservation.parts, hits, strict=True):
        if part.requests:
            indexes.clear_part(state, part, cache=False)
        _take_whole(state, part, hit)
    return True


def _find_whole(state: State, part: Part, taken: _Taken) -> _CacheHit | None:
    """Find a node on which the cache has all of a part, beyond what is `taken`, and add it to that."""
    queue = part.reservation.queue
    for node, plan in _cache_candidates(state, part):
        for size, count in plan:
            if len(indexes.idle_on(queue, node, size)) < count + taken.get((node, size), 0):
                break
        else:
            for size, count in plan:
                taken[node, size] = taken.get((node, size), 0) + count
            return node, plan
    return None


def _cache_candidates(state: State, part: Part) -> Iterator[_CacheHit]:
    """Yield the nodes and plans with which the cache might serve a part, best first."""
    named, queue = part.ask.node, part.reservation.queue
    yield named, part.plan
    if part.ask.locality is Locality.MUST or not queue.idle:
        return
    chunks = planner_of(queue).chunks(part.size)
    yield named, chunks
    if part.ask.locality is Locality.DONT_CARE or not _has_room(state, part, named, total(part.plan)):
        for plan in (part.plan, chunks):
            yield from ((node, plan) for node in queue.idle.get(plan[0][0], ()))


def _first_choice(state: State, part: Part) -> str:
    """The node on which to order a part: one with room, or else one large enough, and the named one first."""
    named = part.ask.node
    if not _needs_chosen_node(part) or _has_room(state, part, named, total(part.plan)):
        return named
    candidates = filter(None, map(state.nodes.get, (named, *state.nodes)))
    large_enough = (node.name for node in candidates if fits(part, total(part.plan), node.capacity))
    return _node_with_room(state, part) or next(large_enough, named)


def _node_with_room(state: State, part: Part) -> str | None:
    size = total(part.plan)
    return next((name for name in state.nodes if name != part.node and _has_room(state, part, name, size)), None)


def _has_room(state: State, part: Part, name: str, size: Resource) -> bool:
    """Whether `size` fits on a node, by the last list of nodes or by our own claims where they are more."""
    if not (node := state.nodes.get(name)) or node.awaited:
        return False
    own_orders = sum((request.order.size for request in part.requests if request.order.node == name), NOTHING)
    return fits(part, size, node.capacity - node.used.combine(state.claimed.get(name, NOTHING) - own_orders, max))


def fits(part: Part, size: Resource, room: Resource) -> bool:
    """Whether `size` fits in `room`, counting only what the part's queue counts."""
    return planner_of(part.reservation.queue).counted(size).fits_in(room.combine(NOTHING, max))
