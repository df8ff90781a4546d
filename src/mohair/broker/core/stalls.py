"""Frees orders that the broker's own idle containers or half-gathered parts hold up.

The cluster does not say why an order waits. Where the state does not prove the cause, time has to.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from mohair.broker.core import indexes, supply
from mohair.broker.core.chunks import total
from mohair.broker.core.records import Locality
from mohair.broker.core.state import HeldContainer, Part, State
from mohair.model.resources import NOTHING, Resource


def relieve_stalls(state: State) -> None:
    on_node: dict[str, list[Part]] = defaultdict(list)
    for part in supply.waiting_parts(state):
        on_node[part.node].append(part)
    if any(queue.idle for queue in state.queues.values()):
        _evict_for_stalled(state, on_node)
    if state.settings.breaks_deadlocks:
        for node, parts in on_node.items():
            _unblock_parts(state, node, parts)


def _evict_for_stalled(state: State, on_node: dict[str, list[Part]]) -> None:
    """Give back idle containers for the parts that have had no grant for a while.

    On a full node, any queue's idle containers are in the way. Otherwise it may be the queue that is full.
    """
    since_ms = state.now_ms - supply.STALL_MS
    stalled = [p for parts in on_node.values() for p in parts if max(p.progress_ms, p.relieved_ms) <= since_ms]
    if not stalled:
        return
    free = _free_room(state, on_node)
    on_full_node = {part for part in stalled if not supply.fits(part, part.missing, free.get(part.node, NOTHING))}
    gangs_on_full_nodes = {part.reservation for part in on_full_node if part.reservation.gang}
    for part in stalled:
        if part in on_full_node:
            node = part.node if part.ask.locality is Locality.MUST else _most_idle_node(state)
            _evict_for(state, part, indexes.all_idle_on(state, node or part.node))
        elif part.reservation not in gangs_on_full_nodes:
            _evict_for(state, part, indexes.all_idle(part.reservation.queue))


def _most_idle_node(state: State) -> str | None:
    """The node that has the most idle containers."""
    counts = Counter(held.node for queue in state.queues.values() for held in indexes.all_idle(queue))
    return max(counts, key=counts.__getitem__, default=None)


def _free_room(state: State, on_node: dict[str, list[Part]]) -> dict[str, Resource]:
    """The free room on each node, by the last list of nodes, or by what we hold where that is more."""
    free = {}
    for node in filter(None, map(state.nodes.get, on_node)):
        held = state.claimed.get(node.name, NOTHING) - sum((part.missing for part in on_node[node.name]), NOTHING)
        free[node.name] = node.capacity - node.used.combine(held, max)
    return free


def _evict_for(state: State, part: Part, idle: Iterable[HeldContainer]) -> None:
    """Evict no more than a part lacks. It then has to wait again, since the cause may lie elsewhere."""
    lacking = part.missing
    for held in sorted(idle, key=lambda each: each.idle_since_ms):
        if supply.reduces(held, lacking):
            indexes.evict(state, held)
            lacking, part.relieved_ms = lacking - held.size, state.now_ms


def _unblock_parts(state: State, node: str, waiting: list[Part]) -> None:
    """Restart the parts on one node that may each hold chunks that another needs.

    Parts outside gangs gather chunks one by one. A plain restart is no cure, since a fair scheduler hands out the
    same chunks again, so they are ordered in one piece. Of those too large for that, all but the oldest start again
    after the gangs' limit.
    """
    gathering = [part for part in waiting if part.containers and not part.reservation.gang]
    if not gathering or node not in state.nodes:
        return
    room = state.nodes[node].capacity - sum((each.size for part in gathering for each in part.containers), NOTHING)
    certain = not any(supply.fits(part, part.missing, room) for part in gathering)
    stalled = []
    for part in gathering:
        waited_ms = state.now_ms - part.progress_ms
        has_rival = len(waiting) > 1 or len(part.reservation.queue.requests) > len(part.requests)
        if (certain or (has_rival and waited_ms >= supply.STALL_MS)) and _join_chunks(part):
            supply.restart_part(state, part, node, cache=False)
        elif waited_ms >= state.settings.stall_limit_ms:
            stalled.append(part)
    for part in sorted(stalled, key=lambda part: part.reservation.placed_ms)[1:]:
        supply.restart_part(state, part, node, cache=False)


def _join_chunks(part: Part) -> bool:
    """Change a part's plan to fewer containers that take no more room, and return whether that was possible."""
    [(_, count)] = plan = supply.planner_of(part.reservation.queue).fewest(part.size)
    if count >= sum(count for _, count in part.plan) or not total(plan).fits_in(total(part.plan)):
        return False
    part.plan = plan
    return True
