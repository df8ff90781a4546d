"""The usable nodes of one partition, indexed so that finding room does not visit those without it.

The growth benchmark's rows for ten times the nodes need it.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Generic, TypeVar

from mohair.model.ids import NodeId
from mohair.model.resources import NOTHING, Named, Resource
from mohair.scheduler.sizing import AMPLE, Sizing

_MAX_THRESHOLDS = 64
_SORTING_COST = 16  # Of one node, over that of passing it by.


class IndexedNode:
    """What the index reads of a node. `mib`, `vcores` and `named` are what is free on it."""

    def __init__(self, node_id: NodeId, rack: str, capacity: Resource) -> None:
        self.id = node_id
        self.names = node_id.host, str(node_id)  # An ask may call it by either.
        self.rack = rack
        self.capacity = capacity
        self.mib = capacity.memory_mib
        self.vcores = capacity.vcores
        self.named = Resource(named=capacity.named) if capacity.named else NOTHING
        self.slot = 0  # Its place in the index.
        self.is_reserved = False
        self.cordoned = False  # It gets no grant meanwhile.

    @property
    def free(self) -> Resource:
        return Resource(self.mib, self.vcores, self.named.named)


N = TypeVar("N", bound=IndexedNode)


class _Thresholds:
    """For each amount of one resource that has been asked for, a byte for each slot: does that node have so much free?

    Finding the next such node is then one `bytearray.find`, and a grant changes only the thresholds that it crosses.
    """

    def __init__(self) -> None:
        self.amounts: list[int] = []
        self.marks: list[bytearray] = []
        self.marks_by_amount: dict[int, bytearray] = {}
        self.levels: list[int] = []  # For each slot, how much is free,
        self._heights: list[int] = []  # and how many thresholds that reaches.
        self._counts = [0]  # Of the slots at each height.

    def add_slot(self) -> None:
        self.levels.append(0)
        self._heights.append(0)
        self._counts[0] += 1
        for marks in self.marks:
            marks.append(0)

    def set(self, slot: int, level: int) -> None:
        self.levels[slot] = level
        before, after = self._heights[slot], bisect_right(self.amounts, level)
        if before != after:
            self._heights[slot] = after
            self._counts[before] -= 1
            self._counts[after] += 1
            while before < after:
                self.marks[before][slot] = 1
                before += 1
            while after < before:
                self.marks[after][slot] = 0
                after += 1

    def at_least(self, amount: int) -> bytearray:
        """Marks every node that has the amount, and once there are very many thresholds, some with a little less."""
        at = bisect_right(self.amounts, amount)
        if at and (self.amounts[at - 1] == amount or len(self.amounts) >= _MAX_THRESHOLDS):
            return self.marks[at - 1]
        self.amounts.insert(at, amount)
        self.marks.insert(at, bytearray([level >= amount for level in self.levels]))
        self.marks_by_amount[amount] = self.marks[at]
        self._heights = [bisect_right(self.amounts, level) for level in self.levels]
        self._counts = [self._heights.count(height) for height in range(len(self.amounts) + 1)]
        return self.marks[at]

    def count(self, amount: int) -> int:
        """How many nodes `at_least` marks."""
        if amount not in self.marks_by_amount:
            self.at_least(amount)
        return sum(self._counts[bisect_right(self.amounts, amount) :])

    def ceiling(self) -> int:
        """The lowest threshold that no node reaches."""
        height = len(self.amounts)
        while height and not self._counts[height]:
            height -= 1
        return self.amounts[height] if height < len(self.amounts) else AMPLE


class _ByLoad(Generic[N]):
    """Nodes by the fraction that they have in use, then by age. The `changed` are put right when it is read.

    The growth benchmark's row for gangs on ten times the nodes needs it.
    """

    def __init__(self, nodes: Iterable[N]) -> None:
        self.entries: dict[N, tuple[list[float], int, N]] = {node: ([], age, node) for age, node in enumerate(nodes)}
        self.changed = dict.fromkeys(self.entries)
        self._order = list(self.entries.values())

    def ordered(self, sizing: Sizing, total: Resource, among: Collection[N] | None) -> Iterator[N]:
        for node in self.changed:
            before = self.entries[node]
            del self._order[bisect_left(self._order, before)]
            self.entries[node] = sizing.shares(node.capacity - node.free, total), before[1], node
            insort(self._order, self.entries[node])
        self.changed.clear()
        if among is not None and len(among) * _SORTING_COST < len(self._order):
            return iter(sorted(among, key=self.entries.__getitem__))
        return (node for _, _, node in self._order if among is None or node in among)


class FreeIndex(Generic[N]):
    """Nodes in slots, in the order of joining. A new node takes the slot that was last vacated, if there is one.

    A node is *available* if it is neither reserved nor cordoned, and *open* if it also has room for the minimum size.
    """

    def __init__(self, sizing: Sizing) -> None:
        self.by_id: dict[NodeId, N] = {}
        self.by_location: dict[str, dict[N, None]] = {}
        self.capacity = NOTHING
        self.sizing = sizing
        self._slots: list[N | None] = []
        self._vacant: list[int] = []
        self._memory = _Thresholds()
        self._vcores = _Thresholds()  # The growth benchmark's row for asks that are short of vcores needs these.
        self._open = self._memory.at_least(1)
        self._available = bytearray()
        # For each amount of named resources that some nodes have free, a bit for each of their slots.
        self._by_named: dict[Resource, int] = {}
        # What `_slots_with` and `has_named` have found since those last changed.
        self._fitting: dict[Named, list[int]] = {}
        self._free_named: dict[str, int] = {}
        self._named_of: dict[N, Resource] = {}
        self._by_load: _ByLoad[N] | None = None  # Made when it is first wanted, and again after the nodes change.

    def add(self, node: N) -> None:
        self._by_load = None
        if not self._vacant:
            self._vacant.append(len(self._slots))
            self._slots.append(None)
            self._available.append(0)
            self._memory.add_slot()
            self._vcores.add_slot()
        node.slot = self._vacant.pop()
        self._slots[node.slot] = self.by_id[node.id] = node
        self.capacity += node.capacity
        for location in (*node.names, node.rack):
            self.by_location.setdefault(location, {})[node] = None
        self.reindex(node)

    def remove(self, node: N) -> None:
        self._by_load = None
        del self.by_id[node.id]
        self.capacity -= node.capacity
        for location in {*node.names, node.rack}:  # A rack may have the host's name.
            del self.by_location[location][node]
            if not self.by_location[location]:
                del self.by_location[location]
        self._slots[node.slot], self._available[node.slot] = None, 0
        self._memory.set(node.slot, 0)
        self._file_named(node, NOTHING)
        self._vacant.append(node.slot)

    def reindex(self, node: N) -> None:
        """Take in a change to a node's free room, or to whether it is available."""
        sizing, slot = self.sizing, node.slot
        if node.is_reserved or node.cordoned:
            self._available[slot] = 0
            self._memory.set(slot, 0)
        else:
            self._available[slot] = 1
            is_full = node.mib < sizing.min_mib or (node.vcores < sizing.min_vcores and sizing.counts_vcores)
            self._memory.set(slot, 0 if is_full else node.mib)
        if self._vcores.amounts:
            self._vcores.set(slot, node.vcores)
        else:  # Until an ask wants several vcores, the call is spared: churn at 10,000 nodes shows it.
            self._vcores.levels[slot] = node.vcores
        if node.capacity.named:
            self._file_named(node, node.named)
        if self._by_load is not None:
            self._by_load.changed[node] = None

    def entries_of(self, node: N) -> Iterator[tuple[str, object, object]]:
        """For validation, each thing that is filed about a node: its name, its value, and what that should be."""
        slot, memory, available = node.slot, self._memory, not (node.is_reserved or node.cordoned)
        level = node.mib if available and self.has_room(node, self.sizing.minimum) else 0
        yield "occupant of the slot", self._slots[slot], node
        yield "availability", bool(self._available[slot]), available
        yield "open memory", memory.levels[slot], level
        yield "thresholds", [marks[slot] for marks in memory.marks], [level >= amount for amount in memory.amounts]
        yield "free vcores", self._vcores.levels[slot], node.vcores
        yield "free named resources", self._named_of.get(node, NOTHING), node.named if node.capacity.named else NOTHING
        if self._by_load is not None and node not in self._by_load.changed:
            yield "load", self._by_load.entries[node][0], self.sizing.shares(node.capacity - node.free, self.capacity)

    def least_used_first(self, among: Collection[N] | None = None) -> Iterator[N]:
        if self._by_load is None:
            self._by_load = _ByLoad(self.by_id.values())
        return self._by_load.ordered(self.sizing, self.capacity, among)

    def any_open(self) -> bool:
        return 1 in self._open

    def any_available(self) -> bool:
        return 1 in self._available

    def ceiling_mib(self) -> int:
        """An amount of memory that no open node has free."""
        return self._memory.ceiling()

    def has_room(self, node: N, size: Resource) -> bool:
        if node.mib < size.memory_mib or (node.vcores < size.vcores and self.sizing.counts_vcores):
            return False
        return not size.named or Resource(0, 0, size.named).fits_in(node.named)

    def has_room_beside(self, node: N, size: Resource, kept: Resource) -> bool:
        """Whether a node has room beside what is kept on it."""
        if node.mib - kept.memory_mib < size.memory_mib:
            return False
        for name, amount in size.named:
            if node.named.get(name) - kept.get(name) < amount:
                return False
        return not (self.sizing.counts_vcores and size.vcores) or node.vcores - kept.vcores >= size.vcores

    def count_fitting(self, node: N, size: Resource) -> int:
        """How many containers with no named resources an open node with room would take, one after another."""
        sizing = self.sizing
        count = (node.mib - max(size.memory_mib, sizing.min_mib)) // size.memory_mib
        if sizing.counts_vcores and size.vcores:
            count = min(count, (node.vcores - max(size.vcores, sizing.min_vcores)) // size.vcores)
        return count + 1

    def find(self, size: Resource, start: int, accept: Callable[[N], bool] | None) -> N | None:
        """The first open node with room, going round from slot `start`."""
        if size.named:
            return self._first_with_named(size, start, accept)
        # Every open node has the minimum, so that needs no threshold to be kept up.
        is_least = size.memory_mib <= self.sizing.min_mib
        marks = self._open if is_least else self._memory.marks_by_amount.get(size.memory_mib)
        if marks is None:
            marks = self._memory.at_least(size.memory_mib)
        elif accept is None and size.vcores <= self.sizing.min_vcores:  # Then every marked node will do.
            slot = marks.find(1, start)
            return self._slots[slot] if slot >= 0 or (slot := marks.find(1)) >= 0 else None
        with_vcores = self._vcores.at_least(size.vcores) if size.vcores > 1 and self.sizing.counts_vcores else None
        begin, end = start, len(marks)
        while True:
            slot = marks.find(1, begin, end)
            if slot < 0:
                if not start:
                    return None
                begin, end, start = 0, start, 0
            elif with_vcores and not with_vcores[slot]:
                found = with_vcores.find(1, slot, end)
                begin = end if found < 0 else found
            elif (node := self._slots[slot]) and self.has_room(node, size) and (not accept or accept(node)):
                return node
            else:
                begin = slot + 1

    def has_named(self, amounts: Resource) -> bool:
        """Whether the nodes have so much free of each named resource, all together."""
        for name, amount in amounts.named:
            if name not in self._free_named:
                self._free_named[name] = sum([free.get(name) * at.bit_count() for free, at in self._by_named.items()])
            if self._free_named[name] < amount:
                return False
        return True

    def with_room(self, size: Resource) -> Iterator[N]:
        """The open nodes with room, by slot."""
        if size.named:
            nodes = (self._slots[slot] for slot in _bits(sum(self._slots_with(size.named))) if self._open[slot])
        else:
            nodes = (self._slots[slot] for slot in _marked(self._memory.at_least(size.memory_mib)))
        return (node for node in nodes if node and self.has_room(node, size))

    def has_memory_on(self, count: int, size: Resource) -> bool:
        """Whether so many open nodes have the memory for a size."""
        return self._memory.count(size.memory_mib if size.memory_mib > self.sizing.min_mib else 1) >= count

    def available(self, start: int, only_open: bool) -> Iterator[N]:
        """The available nodes, going round from slot `start`."""
        marks = self._open if only_open else self._available
        for begin, end in (start, len(marks)), (0, start):
            while (begin := marks.find(1, begin, end) + 1) > 0:
                if node := self._slots[begin - 1]:
                    yield node

    def tightest(self, size: Resource, accept: Callable[[N], bool] | None) -> N | None:
        """The node with the least free of the first named resource, so that a job that needs a whole node finds one."""
        return self._first_of(self._slots_with(size.named), size, accept)

    def _first_with_named(self, size: Resource, start: int, accept: Callable[[N], bool] | None) -> N | None:
        fitting = sum(self._slots_with(size.named))
        later = fitting >> start << start
        return self._first_of([later, fitting - later], size, accept)

    def _first_of(self, groups: list[int], size: Resource, accept: Callable[[N], bool] | None) -> N | None:
        """The first open node with room in some groups of slots, each of which has a bit for each."""
        for slots in groups:
            while slots:
                slot = (slots & -slots).bit_length() - 1
                slots &= slots - 1
                node = self._slots[slot]
                if node and self._open[slot] and self.has_room(node, size) and (not accept or accept(node)):
                    return node
        return None

    def _slots_with(self, named: Named) -> list[int]:
        """The slots whose nodes have these amounts free, as bits. Those with the least of the first come first."""
        if (groups := self._fitting.get(named)) is None:
            name, wanted = named[0][0], Resource(named=named)
            fitting = [(free.get(name), slots) for free, slots in self._by_named.items() if wanted.fits_in(free)]
            groups = self._fitting[named] = [slots for _, slots in sorted(fitting)]
        return groups

    def _file_named(self, node: N, free: Resource) -> None:
        if free == self._named_of.get(node, NOTHING):
            return
        bit = 1 << node.slot
        self._fitting.clear()
        self._free_named.clear()
        if before := self._named_of.pop(node, None):
            self._by_named[before] ^= bit
            if not self._by_named[before]:
                del self._by_named[before]
        if free.named:
            self._named_of[node] = free
            self._by_named[free] = self._by_named.get(free, 0) | bit


def _bits(slots: int) -> Iterator[int]:
    while slots:
        yield (slots & -slots).bit_length() - 1
        slots &= slots - 1


def _marked(marks: bytearray) -> Iterator[int]:
    slot = -1
    while (slot := marks.find(1, slot + 1)) >= 0:
        yield slot
