"""Keeps the broker out of its own way: its idle containers and half-gathered parts can hold up its orders.

The cluster does not say why an order waits. Where the books do not prove the cause, time has to.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from mohair.broker.core import indexes, supply
from mohair.broker.core.records import Locality
from mohair.broker.core.sizing import total
from mohair.broker.core.state import Holding, Part, State
from mohair.model.resources import NOTHING, Resource


def relieve(state: State) -> None:
    on_node: dict[str, list[Part]] = defaultdict(list)
    for part in supply.waiting_parts(state):
        on_node[part.node].append(part)
    if any(queue.idle for queue in state.queues.values()):
        _thin_caches(state, on_node)
    if state.settings.breaks_deadlocks:
        for node, parts in on_node.items():
            _untangle(state, node, parts)


def _thin_caches(state: State, on_node: dict[str, list[Part]]) -> None:
    """On a full node, any queue's idle containers are in the way. Otherwise it may be the queue that is full."""
    late = [
        part
        for parts in on_node.values()
        for part in parts
        if state.now_ms - max(part.progress_ms, part.relieved_ms) >= supply.PATIENCE_MS
    ]
    if not late:
        return
    rooms = _rooms(state, on_node)
    cramped = {part for part in late if not supply.fits(part, _missing(part), rooms.get(part.node, NOTHING))}
    cramped_gangs = {part.reservation for part in cramped if part.reservation.gang}
    for part in late:
        if part in cramped:
            node = part.node if part.ask.locality is Locality.MUST else _most_idle_node(state)
            _evict_for(state, part, indexes.all_idle_on(state, node or part.node))
        elif part.reservation not in cramped_gangs:
            _evict_for(state, part, indexes.all_idle(part.reservation.queue))


def _most_idle_node(state: State) -> str | None:
    counts: Counter[str] = Counter()
    for by_node in (by_node for queue in state.queues.values() for by_node in queue.idle.values()):
        counts.update({node: len(shelf) for node, shelf in by_node.items()})
    return max(counts, key=counts.__getitem__, default=None)


def _rooms(state: State, on_node: dict[str, list[Part]]) -> dict[str, Resource]:
    """By the last list of nodes, or by what we hold where that is more."""
    rooms = {}
    for node in filter(None, map(state.nodes.get, on_node)):
        wants = (want for part in on_node[node.name] for want in part.wants)
        held = state.claimed.get(node.name, NOTHING) - sum((want.order.size for want in wants), NOTHING)
        rooms[node.name] = node.capacity - node.used.combine(held, max)
    return rooms


def _evict_for(state: State, part: Part, idle: Iterable[Holding]) -> None:
    """No more than it lacks, and then it has to wait again, since the cause may lie elsewhere."""
    lacking = _missing(part)
    for holding in sorted(idle, key=lambda each: each.idle_since_ms):
        if supply.eases(holding, lacking):
            indexes.evict(state, holding)
            lacking, part.relieved_ms = lacking - holding.size, state.now_ms


def _untangle(state: State, node: str, waiting: list[Part]) -> None:
    """Parts outside gangs gather chunks one by one, so each may hold what another needs.

    Starting one afresh is no cure, since a fair scheduler hands it the same chunks again. So they are
    ordered in one piece. Of those too large for that, all but the oldest start again after the gangs' limit.
    """
    gathering = [part for part in waiting if part.holdings and not part.reservation.gang]
    if not gathering or node not in state.nodes:
        return
    room = state.nodes[node].capacity - sum((each.size for part in gathering for each in part.holdings), NOTHING)
    certain = not any(supply.fits(part, _missing(part), room) for part in gathering)
    stalled = []
    for part in gathering:
        waited_ms = state.now_ms - part.progress_ms
        has_rival = len(waiting) > 1 or len(part.reservation.queue.wants) > len(part.wants)
        if (certain or (has_rival and waited_ms >= supply.PATIENCE_MS)) and _join_chunks(part):
            supply.start_afresh(state, part, node, cache=False)
        elif waited_ms >= state.settings.stall_limit_ms:
            stalled.append(part)
    for part in sorted(stalled, key=lambda part: part.reservation.placed_ms)[1:]:
        supply.start_afresh(state, part, node, cache=False)


def _join_chunks(part: Part) -> bool:
    """Whether its plan could be changed to fewer containers that take no more room."""
    [(_, count)] = plan = supply.sizing_of(part.reservation.queue).fewest(part.size)
    if count >= sum(count for _, count in part.plan) or not total(plan).fits_in(total(part.plan)):
        return False
    part.plan = plan
    return True


def _missing(part: Part) -> Resource:
    return sum((want.order.size for want in part.wants), NOTHING)
