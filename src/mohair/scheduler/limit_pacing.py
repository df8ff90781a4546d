"""Spaces out the recomputing of the queues' limits, while the nodes of a large cluster come and go.

Recomputing visits every queue and waiting application. Were it done for each of thousands of nodes that join, the
manager would do nothing else for minutes. So small changes share one, and meanwhile the last limits hold.
"""

from mohair.model.resources import Resource
from mohair.scheduler.policy import Policy
from mohair.scheduler.tree import Tree

LEAST_PAUSE_MS = 500  # A cluster whose pause would be shorter has none.
_APPS_IN_A_MS = 25  # A pause is about ten times as long as the work.
_APPS_IN_A_QUEUE = 20  # What one queue costs.
_MOST_CHANGE = 1.25


class LimitPacing:
    """Knows what the limits were last computed from, and when."""

    def __init__(self, tree: Tree) -> None:
        self.until_ms = 0
        self._tree = tree
        self._made_from: tuple[object, ...] = ()
        self._capacities: dict[str, Resource] = {}

    def note_recomputed(self, policy: Policy, now_ms: int) -> None:
        tree = self._tree
        pause_ms = (tree.root.applications + _APPS_IN_A_QUEUE * len(tree.queues)) // _APPS_IN_A_MS
        self.until_ms = now_ms + pause_ms if pause_ms >= LEAST_PAUSE_MS else now_ms
        self._made_from = policy, tree.root.spec, tree.sizing.largest_node
        self._capacities = {label: partition.nodes.capacity for label, partition in tree.partitions.items()}

    def may_wait(self, policy: Policy, now_ms: int) -> bool:
        """Whether the limits are recent, and only the nodes have changed since, by a little."""
        if now_ms >= self.until_ms:
            return False
        tree, (last_policy, last_root, largest_node) = self._tree, self._made_from
        if policy is not last_policy or tree.root.spec is not last_root or tree.sizing.largest_node != largest_node:
            return False
        return all(
            label in self._capacities and _is_near(partition.nodes.capacity, self._capacities[label])
            for label, partition in tree.partitions.items()
        )


def _is_near(one: Resource, other: Resource) -> bool:
    return one.fits_in(other.scaled(_MOST_CHANGE)) and other.fits_in(one.scaled(_MOST_CHANGE))
