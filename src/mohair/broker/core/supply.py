"""Finds a reservation's containers: in its queue's cache, or else from the cluster.

A part that may go anywhere is ordered as one container, so that the scheduler keeps it on one node. Only
if that is over the cluster's maximum does the broker choose the node itself. Where the cluster has gangs
of its own, a gang takes all from the cache or nothing, since half of one could block another for ever.
"""

from collections.abc import Iterator
from itertools import islice

from mohair.broker.core import indexes, statuses
from mohair.broker.core.cluster import Ended, Granted, News, Order, Refused, Warned
from mohair.broker.core.effects import Place
from mohair.broker.core.records import Locality, Status
from mohair.broker.core.sizing import Plan, Sizing, total
from mohair.broker.core.state import Holding, Part, Queue, Reservation, State, Want
from mohair.model.resources import NOTHING, Resource

# How long a part gets nothing before the broker steps in. Hadoop grants at a node's heartbeat, once a second.
PATIENCE_MS = 3000

_Spot = tuple[str, Plan]
_Taken = dict[tuple[str, Resource], int]


def sizing_of(queue: Queue) -> Sizing:
    assert queue.sizing  # Nothing is admitted before the master has started.
    return queue.sizing


def place(state: State, reservation: Reservation) -> None:
    queue, orders = reservation.queue, []
    together = reservation.gang and sizing_of(queue).limits.gangs and _needs_several(reservation)
    if not together:
        for part in reservation.parts:
            orders += _gather(state, part)
    elif not _serve_gang(state, reservation):
        for part in reservation.parts:
            part.node = _first_choice(state, part)
            orders += _order(state, part, part.plan, together=True)
    hits = sum([len(part.holdings) for part in reservation.parts])
    queue.meters.count_containers(state.now_ms, hits, hits + len(orders))
    if orders:
        state.effects.append(Place(queue.master, orders, together))
        if reservation.gang and not together and _needs_several(reservation):
            if hits or not state.watched:
                state.gang_progress_ms = state.now_ms
            state.watched[reservation] = None


def start_afresh(state: State, part: Part, node: str, cache: bool) -> None:
    indexes.strip(state, part, cache)
    part.node = node
    if orders := _take_or_order(state, part):
        state.effects.append(Place(part.reservation.queue.master, orders, False))


def hear(state: State, queue: Queue, news: News) -> None:
    """News of an order or a container that is no longer ours is late, and changes nothing."""
    match news:
        case Granted(order, container, node, size) if container not in queue.holdings:
            if not (want := queue.wants.get(order)):
                indexes.shelve(state, indexes.add_holding(state, queue, container, node, size))
                return
            # A cluster that does not count vcores shows one, whatever was asked.
            if (size := size.combine(want.order.size, max)) != want.order.size:
                sizing_of(queue).learn(want.order.size, size)
            indexes.remove_want(state, want)
            _give(state, want.part, indexes.add_holding(state, queue, container, node, size))
        case Refused(order, reason) if want := queue.wants.get(order):
            indexes.remove_want(state, want)
            statuses.part_failed(state, want.part, Status.REJECTED, reason)
        case Warned(container) if holding := queue.holdings.get(container):
            holding.doomed = True
            if not holding.part:
                indexes.evict(state, holding)
        case Ended(container, preempted, reason) if holding := queue.holdings.get(container):
            indexes.remove_holding(state, holding)
            if holding.part:
                holding.part.holdings.remove(holding)
                statuses.part_failed(state, holding.part, Status.PREEMPTED if preempted else Status.LOST, reason)
            else:
                indexes.unshelve(holding)


def hand_over(state: State) -> None:
    """Each container that has just gone idle goes to whoever has waited longest for its like."""
    freed, state.freed = state.freed, []
    if not any(queue.wants for queue in state.queues.values()):
        return
    for holding in freed:
        state.crowded[holding.node] = None
        while holding in indexes.idle_on(holding.queue, holding.node, holding.size) and (want := _first(holding)):
            if want.together:
                _serve_gang(state, want.part.reservation)
                if holding in indexes.idle_on(holding.queue, holding.node, holding.size) and want in want.part.wants:
                    indexes.evict(state, holding)
            else:
                indexes.cancel(state, want)
                indexes.unshelve(holding)
                _give(state, want.part, holding)


def make_room(state: State) -> None:
    """Where our own idle containers are sure to keep an order waiting, they go back now."""
    crowded, state.crowded = state.crowded, {}
    for node in filter(None, map(state.nodes.get, crowded)):
        if state.claimed.get(node.name, NOTHING).fits_in(node.capacity):
            continue
        for holding in sorted(indexes.all_idle_on(state, node.name), key=lambda each: each.idle_since_ms):
            if eases(holding, state.claimed[node.name] - node.capacity):
                indexes.evict(state, holding)


def eases(holding: Holding, shortage: Resource) -> bool:
    short, size = sizing_of(holding.queue).counted(shortage), holding.size
    return min(short.memory_mib, size.memory_mib) > 0 or min(short.vcores, size.vcores) > 0


def steer(state: State) -> None:
    """With a fresh list of nodes, move the parts that are stuck on a full one and need not be."""
    for part in waiting_parts(state):
        if part.ask.locality is Locality.MUST or state.now_ms - part.progress_ms < PATIENCE_MS:
            continue
        if next(iter(part.wants)).together:
            continue  # Its gang has a turn in the cluster, which it would lose.
        missing = sum((want.order.size for want in part.wants), NOTHING)
        if spot := _find_whole(state, part, {}):
            indexes.strip(state, part, cache=True)
            _take_whole(state, part, spot)
        elif (
            _is_steered(part) and not _has_room(state, part, part.node, missing) and (node := _roomy_node(state, part))
        ):
            start_afresh(state, part, node, cache=True)


def waiting_parts(state: State) -> list[Part]:
    return list({want.part: None for queue in state.queues.values() for want in queue.wants.values()})


def _needs_several(reservation: Reservation) -> bool:
    plan = reservation.parts[0].plan
    return len(reservation.parts) > 1 or len(plan) > 1 or plan[0][1] > 1


def _is_steered(part: Part) -> bool:
    return part.ask.locality is not Locality.MUST and part.plan[0][1] > 1


def _gather(state: State, part: Part) -> list[Order]:
    if part.ask.locality is not Locality.MUST:
        if spot := _find_whole(state, part, {}):
            _take_whole(state, part, spot)
            return []
        part.node = _first_choice(state, part)
    return _take_or_order(state, part)


def _take_or_order(state: State, part: Part) -> list[Order]:
    missing = _take(part, part.plan)
    if not missing:
        statuses.part_granted(state, part)
        return []
    return _order(state, part, missing, together=False)


def _take(part: Part, plan: Plan) -> Plan:
    """Takes what the cache has on the part's node, and returns the rest."""
    missing: Plan = ()
    for size, count in plan:
        found = list(islice(indexes.idle_on(part.reservation.queue, part.node, size), count))
        for holding in found:
            indexes.unshelve(holding)
            holding.part = part
        part.holdings += found
        if len(found) < count:
            missing += ((size, count - len(found)),)
    return missing


def _take_whole(state: State, part: Part, spot: _Spot) -> None:
    part.node, plan = spot
    _take(part, plan)
    statuses.part_granted(state, part)


def _order(state: State, part: Part, plan: Plan, together: bool) -> list[Order]:
    part.progress_ms = state.now_ms
    anywhere = part.ask.locality is not Locality.MUST and not _is_steered(part)
    return [indexes.add_want(state, part, size, anywhere, together) for size, count in plan for _ in range(count)]


def _give(state: State, part: Part, holding: Holding) -> None:
    holding.part, part.node, part.progress_ms = part, holding.node, state.now_ms
    part.holdings.append(holding)
    if part.reservation in state.watched:
        state.gang_progress_ms = state.now_ms
    if not part.wants:
        statuses.part_granted(state, part)


def _first(holding: Holding) -> Want | None:
    lines = (holding.queue.waiting.get((node, holding.size)) for node in (holding.node, None))
    return min((next(iter(line)) for line in lines if line), key=lambda want: want.order.number, default=None)


def _serve_gang(state: State, reservation: Reservation) -> bool:
    """From the cache alone. If it has only some, those go back, so that the cluster can grant them with the rest."""
    if reservation.status is not Status.PENDING or any(part.holdings for part in reservation.parts):
        return False
    taken: _Taken = {}
    spots = [spot for part in reservation.parts if (spot := _find_whole(state, part, taken))]
    if len(spots) < len(reservation.parts):
        for part in reservation.parts:
            for size, count in part.plan:
                for holding in list(islice(indexes.idle_on(reservation.queue, part.node, size), count)):
                    indexes.evict(state, holding)
        return False
    for part, spot in zip(reservation.parts, spots, strict=True):
        if part.wants:
            indexes.strip(state, part, cache=False)
        _take_whole(state, part, spot)
    return True


def _find_whole(state: State, part: Part, taken: _Taken) -> _Spot | None:
    """A node on which the cache has all of a part, beyond what is `taken`, to which it is added."""
    queue = part.reservation.queue
    for node, plan in _spots(state, part):
        for size, count in plan:
            if len(indexes.idle_on(queue, node, size)) < count + taken.get((node, size), 0):
                break
        else:
            for size, count in plan:
                taken[node, size] = taken.get((node, size), 0) + count
            return node, plan
    return None


def _spots(state: State, part: Part) -> Iterator[_Spot]:
    named, queue = part.ask.node, part.reservation.queue
    yield named, part.plan
    if part.ask.locality is Locality.MUST or not queue.idle:
        return
    chunks = sizing_of(queue).chunks(part.size)
    yield named, chunks
    if part.ask.locality is Locality.DONT_CARE or not _has_room(state, part, named, total(part.plan)):
        for plan in (part.plan, chunks):
            yield from ((node, plan) for node in queue.idle.get(plan[0][0], ()))


def _first_choice(state: State, part: Part) -> str:
    named = part.ask.node
    if not _is_steered(part) or _has_room(state, part, named, total(part.plan)):
        return named
    large_enough = (node.name for node in state.nodes.values() if fits(part, total(part.plan), node.capacity))
    stays = named in state.nodes and fits(part, total(part.plan), state.nodes[named].capacity)
    return _roomy_node(state, part) or (named if stays else next(large_enough, named))


def _roomy_node(state: State, part: Part) -> str | None:
    size = total(part.plan)
    return next((name for name in state.nodes if name != part.node and _has_room(state, part, name, size)), None)


def _has_room(state: State, part: Part, name: str, size: Resource) -> bool:
    """By the last list of nodes, or by our own books where they are fuller."""
    if not (node := state.nodes.get(name)):
        return False
    own_orders = sum((want.order.size for want in part.wants if want.order.node == name), NOTHING)
    return fits(part, size, node.capacity - node.used.combine(state.claimed.get(name, NOTHING) - own_orders, max))


def fits(part: Part, size: Resource, room: Resource) -> bool:
    return sizing_of(part.reservation.queue).counted(size).fits_in(room.combine(NOTHING, max))
