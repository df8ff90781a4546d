"""The queues and the partitions, and keeping them in step with the queue file and the nodes."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce

from msgspec.structs import replace

from mohair.model.errors import InputError
from mohair.model.ids import NodeId
from mohair.model.queue_names import parent_path
from mohair.model.queues import NO_LABEL, QueueSpec
from mohair.model.resources import Resource
from mohair.scheduler.indexes.allocation_tags import AllocationTags
from mohair.scheduler.indexes.free_index import FreeIndex
from mohair.scheduler.sizing import Sizing
from mohair.scheduler.state import Partition, Queue, QueuePartition, SchedulerNode


class Tree:
    """`queues` has parents before their children. While `stale`, guarantees and maximums are out of date.

    A partition is never removed, but one whose label is in `dropped_labels` may not be asked for.
    """

    root: Queue  # From the first `adopt` on.

    def __init__(self, sizing: Sizing) -> None:
        self.sizing = sizing
        self.queues: dict[str, Queue] = {}
        self.partitions: dict[str, Partition] = {}
        self.nodes: dict[NodeId, SchedulerNode] = {}
        self.tags = AllocationTags()
        self.dropped_labels: set[str] = set()
        self.stale = True
        self._shapes: Counter[Resource] = Counter()
        self.partition(NO_LABEL)

    def queue_partitions(self, label: str) -> list[QueuePartition]:
        return [queue.partitions[label] for queue in self.queues.values()]

    def partition(self, label: str) -> Partition:
        if label not in self.partitions:
            self.partitions[label] = Partition(label, FreeIndex(self.sizing), self.tags)
            self._add_shares()
        return self.partitions[label]

    def add_host(self, host: SchedulerNode) -> None:
        self.nodes[host.id] = host
        self.partition(host.label).nodes.add(host)
        self.dropped_labels.discard(host.label)
        self._shapes[host.full_capacity or host.capacity] += 1
        self._resize()

    def remove_host(self, host: SchedulerNode) -> None:
        del self.nodes[host.id]
        self.partitions[host.label].nodes.remove(host)
        self._shapes -= Counter([host.full_capacity or host.capacity])
        self._resize()

    def set_capacity(self, host: SchedulerNode, capacity: Resource) -> None:
        hosts, change = self.partitions[host.label].nodes, capacity - host.capacity
        hosts.remove(host)
        host.capacity = capacity
        host.mib += change.memory_mib
        host.vcores += change.vcores
        host.named += Resource(named=change.named)
        hosts.add(host)
        self.stale = True

    def use_sizing(self, sizing: Sizing) -> None:
        self.sizing = sizing
        for partition in self.partitions.values():
            partition.nodes.sizing = sizing
        for host in self.nodes.values():
            self.partitions[host.label].nodes.reindex(host)
        self._resize()

    def check(self, root: QueueSpec) -> None:
        """Raises unless `adopt` can take this tree without stranding an application."""
        leaves = {spec.path for spec in root.walk() if spec.leaf}
        for path, queue in self.queues.items():
            if queue.spec.leaf and queue.applications and path not in leaves:
                raise InputError(
                    f"the queue {path} has {queue.applications} unfinished, so it must stay a leaf queue: "
                    "keep it until they end, or kill them"
                )

    def adopt(self, root: QueueSpec) -> None:
        known, self.queues = self.queues, {}

        def add(spec: QueueSpec, above: tuple[Queue, ...]) -> Queue:
            queue = known.get(spec.path)
            if not queue or queue.ancestry[1:] != above:
                queue = Queue(spec)
            queue.spec, queue.order, queue.ancestry = spec, len(self.queues), (queue, *above)
            self.queues[spec.path] = queue
            queue.children = {child.path: add(child, queue.ancestry) for child in spec.children}
            return queue

        self.root = add(root, ())
        self._add_shares()

    def _add_shares(self) -> None:
        for label, partition in self.partitions.items():
            for queue in self.queues.values():
                if label not in queue.partitions:
                    parent = queue.ancestry[1].partitions[label] if len(queue.ancestry) > 1 else None
                    queue.partitions[label] = QueuePartition(queue, partition, parent)
        self.stale = True

    def _resize(self) -> None:
        self.sizing.largest_node = reduce(lambda a, b: a.combine(b, max), self._shapes) if self._shapes else None
        self.stale = True


def pruned(spec: QueueSpec, path: str) -> QueueSpec:
    """A copy of a tree without the queue at `path`."""
    if not path.startswith(f"{spec.path}."):
        return spec
    return replace(spec, children=tuple(pruned(child, path) for child in spec.children if child.path != path))


def ancestry_of(root: QueueSpec, path: str) -> Iterator[QueueSpec]:
    """The queues that exist from `path` up to the root."""
    while path:
        yield (spec := root.nearest(path))
        path = parent_path(spec.path)
