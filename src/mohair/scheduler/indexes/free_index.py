"""The usable nodes of one partition, indexed so that finding room does not visit those without it."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator

from mohair.model.ids import NodeId
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.sizing import AMPLE, Sizing
from mohair.scheduler.state import SchedulerNode

_MOST_RUNGS = 64


class _Ladder:
    """For each amount that has been asked for, a byte for each slot: does that host have so much free?

    Finding the next such host is then one `bytearray.find`, and a grant changes only the rungs it crosses.
    """

    def __init__(self) -> None:
        self.amounts: list[int] = []
        self._rungs: list[bytearray] = []
        self._levels: list[int] = []  # For each slot, how much is free,
        self._heights: list[int] = []  # and how many rungs that reaches.
        self._counts = [0]  # Of the slots at each height.

    def add_slot(self) -> None:
        self._levels.append(0)
        self._heights.append(0)
        self._counts[0] += 1
        for rung in self._rungs:
            rung.append(0)

    def set(self, slot: int, level: int) -> None:
        self._levels[slot] = level
        if not self.amounts:
            return
        before = self._heights[slot]
        after = len(self.amounts) if level >= self.amounts[-1] else bisect_right(self.amounts, level)
        if before != after:
            self._heights[slot] = after
            self._counts[before] -= 1
            self._counts[after] += 1
            rises = after > before
            for at in range(before if rises else after, after if rises else before):
                self._rungs[at][slot] = rises

    def rung(self, amount: int) -> bytearray:
        """Marks every host that has the amount, and once there are very many rungs, some with a little less."""
        at = bisect_right(self.amounts, amount)
        if at and (self.amounts[at - 1] == amount or len(self.amounts) >= _MOST_RUNGS):
            return self._rungs[at - 1]
        self.amounts.insert(at, amount)
        self._rungs.insert(at, bytearray([level >= amount for level in self._levels]))
        self._heights = [bisect_right(self.amounts, level) for level in self._levels]
        self._counts = [self._heights.count(height) for height in range(len(self.amounts) + 1)]
        return self._rungs[at]

    def any_on_a_rung(self) -> bool:
        return self._counts[0] < len(self._levels)

    def ceiling(self) -> int:
        """Every host has less than this."""
        height = len(self.amounts)
        while height and not self._counts[height]:
            height -= 1
        return self.amounts[height] if height < len(self.amounts) else AMPLE


class _ByLoad:
    """Hosts by the share that they have in use, then by age. The `changed` are put right when it is read."""

    def __init__(self, hosts: Iterable[SchedulerNode]) -> None:
        self._entries: dict[SchedulerNode, tuple[list[float], int, SchedulerNode]] = {
            host: ([], number, host) for number, host in enumerate(hosts)
        }
        self._order = list(self._entries.values())
        self.changed = dict.fromkeys(self._entries)

    def ordered(self, sizing: Sizing, total: Resource) -> Iterator[SchedulerNode]:
        for host in self.changed:
            before = self._entries[host]
            del self._order[bisect_left(self._order, before)]
            self._entries[host] = sizing.shares(host.capacity - host.free, total), before[1], host
            insort(self._order, self._entries[host])
        self.changed.clear()
        return (host for _, _, host in self._order)


class FreeIndex:
    """Slots are in the order of joining. A host is open if it is not held and has room for the least size."""

    def __init__(self, sizing: Sizing) -> None:
        self.by_id: dict[NodeId, SchedulerNode] = {}
        self.by_location: dict[str, dict[SchedulerNode, None]] = {}
        self.capacity = NOTHING
        self.sizing = sizing
        self._slots: list[SchedulerNode | None] = []
        self._vacant: list[int] = []
        self._memory, self._vcores = _Ladder(), _Ladder()
        self._open = self._memory.rung(1)
        self._unheld = bytearray()
        # For each amount of named resources that some hosts have free, a bit for each of their slots.
        self._by_named: dict[Resource, int] = {}
        self._named_of: dict[SchedulerNode, Resource] = {}
        self._by_load: _ByLoad | None = None  # Made when it is first wanted, and again after the nodes change.

    def add(self, host: SchedulerNode) -> None:
        self._by_load = None
        if not self._vacant:
            self._vacant.append(len(self._slots))
            self._slots.append(None)
            self._unheld.append(0)
            self._memory.add_slot()
            self._vcores.add_slot()
        host.slot = self._vacant.pop()
        self._slots[host.slot] = self.by_id[host.id] = host
        self.capacity += host.capacity
        for location in (*host.names, host.rack):
            self.by_location.setdefault(location, {})[host] = None
        self.reindex(host)

    def remove(self, host: SchedulerNode) -> None:
        self._by_load = None
        del self.by_id[host.id]
        self.capacity -= host.capacity
        for location in (*host.names, host.rack):
            del self.by_location[location][host]
        self._slots[host.slot], self._unheld[host.slot] = None, 0
        self._memory.set(host.slot, 0)
        self._file_named(host, NOTHING)
        self._vacant.append(host.slot)

    def reindex(self, host: SchedulerNode) -> None:
        sizing, slot = self.sizing, host.slot
        self._unheld[slot] = is_open = host.reservation is None and not host.cordoned
        if host.mib < sizing.least_mib or (sizing.counts_vcores and host.vcores < sizing.least_vcores):
            is_open = False
        self._memory.set(slot, host.mib if is_open else 0)
        self._vcores.set(slot, host.vcores)
        if host.capacity.named:
            self._file_named(host, host.named)
        if self._by_load is not None:
            self._by_load.changed[host] = None

    def least_used_first(self) -> Iterator[SchedulerNode]:
        if self._by_load is None:
            self._by_load = _ByLoad(self.by_id.values())
        return self._by_load.ordered(self.sizing, self.capacity)

    def named_room_for(self, size: Resource) -> int:
        """How many would fit, on any host, if only their named resources counted."""
        return sum(
            slots.bit_count() * min([free.get(name) // each for name, each in size.named])
            for free, slots in self._by_named.items()
        )

    def any_open(self) -> bool:
        return self._memory.any_on_a_rung()

    def any_unheld(self) -> bool:
        return 1 in self._unheld

    def ceiling_mib(self) -> int:
        """Every open host has less memory free than this."""
        return self._memory.ceiling()

    def has_room(self, host: SchedulerNode, size: Resource) -> bool:
        if host.mib < size.memory_mib or (host.vcores < size.vcores and self.sizing.counts_vcores):
            return False
        return not size.named or Resource(named=size.named).fits_in(host.named)

    def find(self, size: Resource, start: int, accept: Callable[[SchedulerNode], bool] | None) -> SchedulerNode | None:
        """The first open host with room, going round from slot `start`."""
        if size.named:
            return self._tightest(size, accept)
        memory = self._memory.rung(size.memory_mib)
        vcores = self._vcores.rung(size.vcores) if size.vcores > 1 and self.sizing.counts_vcores else None
        begin, end = start, len(memory)
        while True:
            slot = memory.find(1, begin, end)
            if slot < 0:
                if not start:
                    return None
                begin, end, start = 0, start, 0
            elif vcores is not None and not vcores[slot]:
                found = vcores.find(1, slot, end)
                begin = end if found < 0 else found
            elif (host := self._slots[slot]) and self.has_room(host, size) and (not accept or accept(host)):
                return host
            else:
                begin = slot + 1

    def unheld(self, start: int, only_open: bool) -> Iterator[SchedulerNode]:
        return self._marked(self._open if only_open else self._unheld, start)

    def open_with(self, mib: int) -> Iterator[SchedulerNode]:
        """Every open host that has so much memory free, and perhaps some with a little less."""
        return self._marked(self._memory.rung(mib), 0)

    def _marked(self, marks: bytearray, start: int) -> Iterator[SchedulerNode]:
        for begin, end in (start, len(marks)), (0, start):
            while (begin := marks.find(1, begin, end) + 1) > 0:
                if host := self._slots[begin - 1]:
                    yield host

    def _tightest(self, size: Resource, accept: Callable[[SchedulerNode], bool] | None) -> SchedulerNode | None:
        """GPUs are packed, so that a job that needs a whole node finds one."""
        name, wanted = size.named[0][0], Resource(named=size.named)
        for _, slots in sorted(
            [(free.get(name), slots) for free, slots in self._by_named.items() if wanted.fits_in(free)]
        ):
            while slots:
                slot = (slots & -slots).bit_length() - 1
                slots &= slots - 1
                host = self._slots[slot]
                if host and self._open[slot] and self.has_room(host, size) and (not accept or accept(host)):
                    return host
        return None

    def _file_named(self, host: SchedulerNode, free: Resource) -> None:
        if (before := self._named_of.pop(host, None)) and (rest := self._by_named.pop(before) ^ 1 << host.slot):
            self._by_named[before] = rest
        if free.named:
            self._named_of[host] = free
            self._by_named[free] = self._by_named.get(free, 0) | 1 << host.slot
