"""Fits all the members of a gang onto nodes at once."""

from collections.abc import Iterable
from itertools import islice

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.sizing import AMPLE, Sizing
from mohair.scheduler.state import Members, PendingAsk, SchedulerNode

Room = dict[SchedulerNode, Resource]
Packing = list[tuple[PendingAsk, SchedulerNode]]

# Roles of different sizes make this bin packing. Where the greedy way fails, a gang this small is searched.
_SEARCHED_MEMBERS = 64
_SEARCH_STEPS = 5000
_FIRST_NODES = 8


def pack(members: Members, offers: Iterable[tuple[SchedulerNode, Resource]], sizing: Sizing) -> Packing | None:
    """Choose a node for each member, or return None. Earlier offers are preferred, after the nodes that a member names.

    It reads little more of `offers` than it needs, which the growth benchmark's row of gangs relies on.
    """
    roles = sorted(members, key=lambda member: _difficulty(member[0]), reverse=True)
    # Unless a role has an order of its own, what fits on the first few nodes is what it would be given among all.
    max_nodes = AMPLE if any(ask.size.named or ask.preferred for ask, _ in roles) else _FIRST_NODES
    unread = iter(offers)
    rooms = dict(islice(unread, max_nodes))
    while not (packing := _greedily(roles, dict(rooms), sizing)) and len(rooms) == max_nodes:
        max_nodes *= 4
        rooms.update(islice(unread, max_nodes - len(rooms)))
    if packing or len(roles) == 1:
        return packing
    singly = [ask for ask, count in roles for _ in range(min(count, _SEARCHED_MEMBERS + 1))]
    return _by_backtracking(singly, rooms, sizing) if len(singly) <= _SEARCHED_MEMBERS else None


def room_taken(packing: Packing) -> Room:
    """How much a packing takes on each of its nodes."""
    room: Room = {}
    for ask, node in packing:
        room[node] = room.get(node, NOTHING) + ask.size
    return room


def _difficulty(ask: PendingAsk) -> tuple[bool, int, int, int]:
    size = ask.size
    return bool(ask.closed), sum(amount for _, amount in size.named), size.memory_mib, size.vcores


def _greedily(roles: Members, rooms: Room, sizing: Sizing) -> Packing | None:
    packing: Packing = []
    apart: set[SchedulerNode] = set()
    for ask, wanted in roles:
        nodes = [node for node in rooms if ask.permits(node)]
        if ask.size.named:
            name, amount = ask.size.named[0]
            _pack_tightly(nodes, rooms, name, amount if ask.spread else amount * wanted)
        if named := ask.preferred:
            nodes.sort(key=lambda node: (not ask.names(node), node.rack not in named))
        for node in nodes:
            if ask.spread and node in apart:
                continue
            if count := min(sizing.how_many(ask.size, rooms[node]), 1 if ask.spread else wanted):
                packing += [(ask, node)] * count
                rooms[node] -= ask.size * count
                if ask.spread:
                    apart.add(node)
                wanted -= count
                if not wanted:
                    break
        if wanted:
            return None
    return packing


def _pack_tightly(nodes: list[SchedulerNode], rooms: Room, name: str, needed: int) -> None:
    """Sort nodes so that the fullest that can take all that is needed comes first; failing that, the emptiest."""

    def order(node: SchedulerNode) -> tuple[bool, int]:
        free = rooms[node].get(name)
        return free < needed, free if free >= needed else -free

    nodes.sort(key=order)


def _by_backtracking(members: list[PendingAsk], rooms: Room, sizing: Sizing) -> Packing | None:
    """Search over single members, trying only one of the nodes that are alike. It changes `rooms`."""
    roles = list(dict.fromkeys(members))
    permitted = {node: tuple(role.permits(node) for role in roles) for node in rooms}
    steps = 0

    def complete(packing: Packing) -> Packing | None:
        nonlocal steps
        if len(packing) == len(members):
            return packing
        ask, tried = members[len(packing)], set()
        apart = {node for other, node in packing if other.spread}
        for node, room in rooms.items():
            kind = room, permitted[node], node in apart
            if kind in tried or (ask.spread and node in apart):
                continue
            tried.add(kind)
            if ask.permits(node) and sizing.fits(ask.size, room):
                steps += 1 + len(rooms) // 16
                if steps > _SEARCH_STEPS:
                    return None
                rooms[node] = room - ask.size
                if whole := complete([*packing, (ask, node)]):
                    return whole
                rooms[node] = room
        return None

    return complete([])
