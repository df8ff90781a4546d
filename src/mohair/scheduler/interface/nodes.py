"""The calls that tell the scheduler of nodes and their labels."""

from collections.abc import Callable, Iterable, Mapping

from mohair.model.ids import NodeId
from mohair.model.queues import NO_LABEL
from mohair.model.records import NodeTraits
from mohair.model.resources import Resource
from mohair.scheduler.interface.base import Base
from mohair.scheduler.state import Assignment, SchedulerNode


class Nodes(Base):
    """Nodes join, change and leave."""

    def set_labels(self, labels: Mapping[str, bool], removed: Iterable[str]) -> None:
        """Set the labels that operators have added, with whether each is exclusive. They need have no node."""
        self._labels = labels
        self.tree.dropped_labels = (self.tree.dropped_labels | {*removed}) - labels.keys()
        for label in labels:
            self.tree.partition(self._partition_for(label))
        shared = (label for label, exclusive in labels.items() if not exclusive)
        self.shared_labels = sorted({*self.settings.shared_labels, *shared})
        self._cache.invalidate()

    def add_node(
        self, node_id: NodeId, rack: str, capacity: Resource, label: str = NO_LABEL, traits: NodeTraits | None = None
    ) -> None:
        node = SchedulerNode(node_id, rack, capacity, label, self._partition_for(label))
        node.traits = traits or node.traits
        self.tree.add_node(node)

    def set_traits(self, node_id: NodeId, traits: NodeTraits) -> None:
        """Take in what a node says of itself as it registers again. What runs on it stays."""
        if (node := self.tree.nodes.get(node_id)) and node.traits != traits:
            self.remove_node(node_id)
            node.traits = traits
            self.tree.add_node(node)
            self.opportunistic.reconsider(node)

    def remove_node(self, node_id: NodeId) -> None:
        """Remove a node, whose assignments must have been released."""
        node = self.tree.nodes[node_id]
        self._accounting.unreserve(node)
        self._accounting.freed.pop(node, None)
        self.opportunistic.open.pop(node, None)
        self.tree.remove_node(node)

    def relabel_node(self, node_id: NodeId, label: str) -> None:
        """Move a node to another partition. What runs on it stays, and is charged under the new label."""
        node, accounting = self.tree.nodes[node_id], self._accounting
        node.node_label = label
        if node.label == self._partition_for(label):
            return
        for assignment in node.assignments:
            accounting.charge(assignment, -1)
        self.remove_node(node_id)
        node.label = self._partition_for(label)
        self.tree.add_node(node)
        self.opportunistic.reconsider(node)
        for assignment in [*node.assignments, *node.opportunistic]:
            assignment.app_partition = accounting.app_partition(assignment.app, node.label)
        for assignment in node.assignments:
            accounting.charge(assignment, 1)

    def drain_node(self, node_id: NodeId) -> None:
        """Cut a node's capacity to what is in use, now and at each release, until `reopen_node`."""
        node = self.tree.nodes[node_id]
        self._accounting.unreserve(node)
        node.full_capacity = node.full_capacity or node.capacity
        self.tree.set_capacity(node, node.capacity - node.free)

    def reopen_node(self, node_id: NodeId) -> None:
        node = self.tree.nodes[node_id]
        self.tree.set_capacity(node, node.full_capacity or node.capacity)
        node.full_capacity = None
        self.opportunistic.reconsider(node)

    def set_assignment_limit(self, is_reached: Callable[[Assignment], bool]) -> None:
        """Imitate heartbeats: `is_reached` is asked at each grant whether to cordon its node afterwards."""
        self._accounting.assignment_limit = is_reached

    def cordon(self, node_id: NodeId) -> None:
        """Give a node no grant until `uncordon`. It still counts as part of the cluster."""
        node = self.tree.nodes[node_id]
        node.cordoned = node.is_closed = True
        self._accounting.unreserve(node)
        (partition := self.tree.partitions[node.label]).nodes.reindex(node)
        partition.closed[node] = None
        if (reservation := partition.gang_reservation) and node in reservation.room:
            self._backfill.end(reservation)
        self.avoidance.apply_to_all()

    def uncordon(self, node_id: NodeId) -> None:
        if (node := self.tree.nodes.get(node_id)) and node.cordoned:
            node.cordoned = False
            self.tree.partitions[node.label].nodes.reindex(node)
            self._cache.request_search()
            if node.is_closed:  # Room may now be reserved on it.
                node.is_closed = False
                del self.tree.partitions[node.label].closed[node]
                self._cache.invalidate()
                self.opportunistic.reconsider(node)
                self.avoidance.apply_to_all()
