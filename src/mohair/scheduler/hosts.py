"""The usable nodes, indexed so that finding room does not visit the full ones."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from functools import reduce

from mohair.model.ids import NodeId
from mohair.model.requests import ANYWHERE
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.books import Demand, Host
from mohair.scheduler.sizing import Sizing


class Hosts:
    def __init__(self, sizing: Sizing) -> None:
        self.by_id: dict[NodeId, Host] = {}
        self.capacity = NOTHING
        self._sizing = sizing
        self._shapes: Counter[Resource] = Counter()
        self._by_location: dict[str, dict[NodeId, Host]] = {}
        # Hosts with room for the smallest container, least recently used first, which spreads a job.
        self._open: OrderedDict[NodeId, Host] = OrderedDict()

    def add(self, host: Host) -> None:
        self.by_id[host.id] = host
        self.capacity += host.capacity
        self._shapes[host.capacity] += 1
        for location in (host.id.host, host.rack):
            self._by_location.setdefault(location, {})[host.id] = host
        self._reindex(host)
        self._recut_maximum()

    def remove(self, node_id: NodeId) -> None:
        host = self.by_id.pop(node_id)
        self.capacity -= host.capacity
        self._shapes -= Counter([host.capacity])
        for location in (host.id.host, host.rack):
            del self._by_location[location][node_id]
        self._open.pop(node_id, None)
        self._recut_maximum()

    def take(self, host: Host, size: Resource) -> None:
        host.free -= size
        del self._open[host.id]
        self._reindex(host)

    def give_back(self, host: Host, size: Resource) -> None:
        host.free += size
        self._reindex(host)

    def any_room(self) -> bool:
        return bool(self._open)

    def with_room_for(self, size: Resource) -> Iterator[Host]:
        return (host for host in self._open.values() if self._sizing.fits(size, host.free))

    def suiting(self, demand: Demand) -> Iterator[Host]:
        """The hosts that have room for the demand and that it allows: named ones, then racks, then any."""
        for location in sorted(demand.preferred, key=lambda name: name.startswith("/")):
            for host in self._by_location.get(location, {}).values():
                reachable = location != host.rack or location not in demand.closed
                if reachable and host.id in self._open and self._sizing.fits(demand.size, host.free):
                    yield host
        if ANYWHERE not in demand.closed:
            yield from (host for host in self.with_room_for(demand.size) if host.rack not in demand.closed)

    def _reindex(self, host: Host) -> None:
        if self._sizing.fits(self._sizing.minimum, host.free):
            self._open[host.id] = host

    def _recut_maximum(self) -> None:
        largest = reduce(lambda a, b: a.combine(b, max), self._shapes) if self._shapes else None
        self._sizing.cut_to(largest)
