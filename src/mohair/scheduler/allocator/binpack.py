"""Fitting all the members of a gang onto hosts at once."""

from collections.abc import Iterable, Sequence
from itertools import islice

from mohair.model.resources import Resource
from mohair.scheduler.sizing import AMPLE, Sizing
from mohair.scheduler.state import PendingAsk, SchedulerNode

Members = Sequence[tuple[PendingAsk, int]]
Packing = list[tuple[PendingAsk, SchedulerNode]]

# Roles of different sizes make this bin packing. Where the greedy way fails, a gang this small is searched.
_SEARCHED_MEMBERS = 64
_SEARCH_STEPS = 5000
_FIRST_HOSTS = 8


def pack(members: Members, offers: Iterable[tuple[SchedulerNode, Resource]], sizing: Sizing) -> Packing | None:
    """Earlier hosts are preferred, after those that a member names. It reads little more of `offers` than it needs."""
    roles = sorted(members, key=lambda member: _difficulty(member[0]), reverse=True)
    # Unless a role has an order of its own, what fits on the first few hosts is what it would be given among all.
    most = AMPLE if any(demand.size.named or demand.preferred for demand, _ in roles) else _FIRST_HOSTS
    unread = iter(offers)
    rooms = dict(islice(unread, most))
    while not (packing := _greedily(roles, dict(rooms), sizing)) and len(rooms) == most:
        most *= 4
        rooms.update(islice(unread, most - len(rooms)))
    if packing or len(roles) == 1:
        return packing
    singly = [demand for demand, count in roles for _ in range(min(count, _SEARCHED_MEMBERS + 1))]
    return _Search(singly, dict(rooms), sizing).run() if len(singly) <= _SEARCHED_MEMBERS else None


def _difficulty(demand: PendingAsk) -> tuple[bool, int, int, int]:
    size = demand.size
    return bool(demand.closed), sum(amount for _, amount in size.named), size.memory_mib, size.vcores


def _greedily(roles: Members, rooms: dict[SchedulerNode, Resource], sizing: Sizing) -> Packing | None:
    packing: Packing = []
    apart: set[SchedulerNode] = set()
    for demand, wanted in roles:
        hosts = [host for host in rooms if demand.permits(host)]
        for name, _ in demand.size.named[:1]:
            _pack_tightly(hosts, rooms, name, demand.size.get(name) * (1 if demand.spread else wanted))
        if named := demand.preferred:
            hosts.sort(key=lambda host: (not demand.names(host), host.rack not in named))
        for host in hosts:
            most = (host not in apart) if demand.spread else wanted
            if count := min(sizing.how_many(demand.size, rooms[host]), most):
                packing += [(demand, host)] * count
                rooms[host] -= demand.size * count
                apart.update([host] * demand.spread)
                wanted -= count
                if not wanted:
                    break
        if wanted:
            return None
    return packing


def _pack_tightly(hosts: list[SchedulerNode], rooms: dict[SchedulerNode, Resource], name: str, needed: int) -> None:
    """The fullest host that can take all of them comes first; failing that, as few hosts as may be."""

    def order(host: SchedulerNode) -> tuple[bool, int]:
        free = rooms[host].get(name)
        return free < needed, free if free >= needed else -free

    hosts.sort(key=order)


class _Search:
    """Backtracks over single members, trying only one of the hosts that are alike."""

    def __init__(self, members: list[PendingAsk], rooms: dict[SchedulerNode, Resource], sizing: Sizing) -> None:
        self._members = members
        self._rooms = rooms
        self._sizing = sizing
        roles = list(dict.fromkeys(members))
        self._permitted = {host: tuple(role.permits(host) for role in roles) for host in rooms}
        self._packing: Packing = []
        self._steps = 0

    def run(self) -> Packing | None:
        if len(self._packing) == len(self._members):
            return self._packing
        demand, tried = self._members[len(self._packing)], set()
        apart = {host for other, host in self._packing if other.spread}
        for host, room in self._rooms.items():
            likeness = room, self._permitted[host], host in apart
            if likeness in tried or (demand.spread and host in apart):
                continue
            tried.add(likeness)
            if demand.permits(host) and self._sizing.fits(demand.size, room):
                self._steps += 1 + len(self._rooms) // 16
                if self._steps > _SEARCH_STEPS:
                    return None
                self._rooms[host] = room - demand.size
                self._packing.append((demand, host))
                if self.run():
                    return self._packing
                self._packing.pop()
                self._rooms[host] = room
        return None
