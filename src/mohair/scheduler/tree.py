"""The queues and the partitions, and keeping them in step with the queue file and the nodes."""

from collections import Counter
from functools import reduce

from mohair.model.errors import InputError
from mohair.model.ids import NodeId
from mohair.model.queues import NO_LABEL, QueueSpec
from mohair.model.resources import Resource
from mohair.scheduler.books import Host, Partition, Queue, Share
from mohair.scheduler.census import Census
from mohair.scheduler.hosts import Hosts
from mohair.scheduler.sizing import Sizing


class Tree:
    """`queues` has parents before their children. While `stale`, guarantees and maximums are out of date.

    A partition is never removed, but one whose label is in `dropped_labels` may not be asked for.
    """

    root: Queue  # From the first `adopt` on.

    def __init__(self, sizing: Sizing) -> None:
        self.sizing = sizing
        self.queues: dict[str, Queue] = {}
        self.partitions: dict[str, Partition] = {}
        self.hosts: dict[NodeId, Host] = {}
        self.census = Census()
        self.dropped_labels: set[str] = set()
        self.stale = True
        self._shapes: Counter[Resource] = Counter()
        self.partition(NO_LABEL)

    def shares(self, label: str) -> list[Share]:
        return [queue.shares[label] for queue in self.queues.values()]

    def called(self, name: str, by_short_name: bool) -> list[Queue]:
        """The queues that a person may mean: by a path, with or without `root.`, and then by its last part."""
        by_path = [self.queues[path] for path in (name, f"root.{name}") if path in self.queues]
        return by_path + [
            queue
            for queue in self.queues.values()
            if by_short_name and queue.spec.name == name and queue not in by_path
        ]

    def partition(self, label: str) -> Partition:
        if label not in self.partitions:
            self.partitions[label] = Partition(label, Hosts(self.sizing), self.census)
            self._add_shares()
        return self.partitions[label]

    def add_host(self, host: Host) -> None:
        self.hosts[host.id] = host
        self.partition(host.label).hosts.add(host)
        self.dropped_labels.discard(host.label)
        self._shapes[host.full_capacity or host.capacity] += 1
        self._resize()

    def remove_host(self, host: Host) -> None:
        del self.hosts[host.id]
        self.partitions[host.label].hosts.remove(host)
        self._shapes -= Counter([host.full_capacity or host.capacity])
        self._resize()

    def set_capacity(self, host: Host, capacity: Resource) -> None:
        hosts, change = self.partitions[host.label].hosts, capacity - host.capacity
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
            partition.hosts.sizing = sizing
        for host in self.hosts.values():
            self.partitions[host.label].hosts.reindex(host)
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
            if not queue or queue.line[1:] != above:
                queue = Queue(spec)
            queue.spec, queue.order, queue.line = spec, len(self.queues), (queue, *above)
            self.queues[spec.path] = queue
            queue.children = {child.path: add(child, queue.line) for child in spec.children}
            return queue

        self.root = add(root, ())
        self._add_shares()

    def _add_shares(self) -> None:
        for label, partition in self.partitions.items():
            for queue in self.queues.values():
                if label not in queue.shares:
                    parent = queue.line[1].shares[label] if len(queue.line) > 1 else None
                    queue.shares[label] = Share(queue, partition, parent)
        self.stale = True

    def _resize(self) -> None:
        self.sizing.largest_node = reduce(lambda a, b: a.combine(b, max), self._shapes) if self._shapes else None
        self.stale = True
