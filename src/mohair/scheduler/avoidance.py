"""Keeps an application off the nodes that have failed to start its containers, while it can do without them.

Its master's own blacklist is here too, since either changes which nodes its asks permit.
"""

from collections.abc import Iterable

from mohair.model.ids import NodeId
from mohair.scheduler.accounting import Accounting, gang_members
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.binpack import pack
from mohair.scheduler.state import Assignment, Members, SchedulerApp

# The fault may pass, and the other nodes may never have room.
AVOID_MS = 600_000


class Avoidance:
    """`until_ms` has the nodes that each application avoids, the oldest failure first. `due_ms` is the next lapse.

    An application with a master avoids them only for that. Where its workers go is the master's business.
    """

    def __init__(self, accounting: Accounting, backfill: Backfill) -> None:
        self.until_ms: dict[SchedulerApp, dict[NodeId, int]] = {}
        self.due_ms: int | None = None
        self._accounting = accounting
        self._backfill = backfill

    def add(self, app: SchedulerApp, node_id: NodeId) -> None:
        """Keep an application off a node that has failed to start one of its containers."""
        nodes = self.until_ms.setdefault(app, {})
        nodes.pop(node_id, None)
        nodes[node_id] = self._accounting.now_ms + AVOID_MS
        self.due_ms = self.due_ms or nodes[node_id]
        self.apply(app)

    def has_other_node(self, assignment: Assignment) -> bool:
        """Whether a node that its application does not avoid could have such a container, once it had room."""
        ask, failed = assignment.ask, self.until_ms.get(assignment.app, ())
        nodes = (node for node in ask.app_partition.partition.nodes.by_id.values() if node.id not in failed)
        fits = self._accounting.tree.sizing.fits
        return any(not node.is_closed and ask.permits(node) and fits(ask.size, node.capacity) for node in nodes)

    def update_blacklist(self, app: SchedulerApp, added: Iterable[str], removed: Iterable[str]) -> None:
        app.blacklist.update(added)
        app.blacklist.difference_update(removed)
        self._plan_afresh(app)

    def shift_time(self, by_ms: int) -> None:
        self.due_ms = self.due_ms and self.due_ms + by_ms
        for nodes in self.until_ms.values():
            for node_id in nodes:
                nodes[node_id] += by_ms

    def lapse(self) -> None:
        """Forget the failures that are old enough."""
        now_ms = self._accounting.now_ms
        for app, nodes in self.until_ms.items():
            self.until_ms[app] = {node_id: at_ms for node_id, at_ms in nodes.items() if at_ms > now_ms}
        self._find_due()
        self.apply_to_all()

    def forget(self, app: SchedulerApp) -> None:
        if self.until_ms.pop(app, None):
            self._find_due()

    def apply(self, app: SchedulerApp) -> None:
        """Set what each of the application's asks avoids, after a change to those or to the nodes."""
        if app not in self.until_ms:
            return
        asks = [ask for ask in app.asks.values() if ask.count and (ask.for_master or not app.master_size)]
        before, failed = [ask.avoided for ask in asks], list(self.until_ms[app])
        for members in [[(ask, 1)] for ask in asks if not ask.key.gang] + list(gang_members(asks, 0).values()):
            _avoid_most(members, failed)
        if not failed:
            del self.until_ms[app]
        if before != [ask.avoided for ask in asks]:
            self._plan_afresh(app)

    def apply_to_all(self) -> None:
        for app in list(self.until_ms):
            self.apply(app)

    def _plan_afresh(self, app: SchedulerApp) -> None:
        """Take in a change to the nodes that an application permits."""
        for ask in app.asks.values():
            for node in [each.node for each in ask.reservations if not ask.permits(each.node)]:
                self._accounting.unreserve(node)
        for app_part in app.partitions.values():
            if (reservation := app_part.partition.gang_reservation) and reservation.gang.app_partition is app_part:
                self._backfill.end(reservation)
        self._accounting.rebuild_pending(app)

    def _find_due(self) -> None:
        self.due_ms = min([at_ms for nodes in self.until_ms.values() for at_ms in nodes.values()], default=None)


def _avoid_most(members: Members, failed: list[NodeId]) -> None:
    """Avoid the latest of the failed nodes, as many as leave the members room on an idle cluster."""
    nodes = members[0][0].app_partition.partition.nodes
    for first in range(len(failed) + 1):
        avoided = frozenset(failed[first:])
        for ask, _ in members:
            ask.avoided = avoided
        rooms = ((node, node.capacity) for node in nodes.by_id.values() if not node.is_closed)
        if not avoided or pack(members, rooms, nodes.sizing):
            return
