"""Containers that wait to grow, or to be promoted, where they are. The extra room meets a new container's limits."""

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator.backfill import Backfill, left_beside
from mohair.scheduler.opportunistic import Opportunistic
from mohair.scheduler.state import Assignment, SchedulerApp


class Increases:
    """The pending increases. `wanted` has the size that each container is to have, oldest request first.

    An opportunistic container is charged for nothing, so its promotion is an increase by its whole size.
    """

    def __init__(self, accounting: Accounting, backfill: Backfill, opportunistic: Opportunistic) -> None:
        self.wanted: dict[Assignment, Resource] = {}
        self._accounting = accounting
        self._backfill = backfill
        self._opportunistic = opportunistic

    def serve(self, only_guaranteed: bool) -> list[tuple[Assignment, Resource]]:
        """Grow the containers that can grow, and return each with the size that it had, which a promoted one keeps."""
        grown, fits = [], self._accounting.tree.sizing.fits
        for assignment, size in list(self.wanted.items()):
            leaf, extra = assignment.app_partition.leaf, size - _charged(assignment)
            if (not only_guaranteed or fits(leaf.used + extra, leaf.guarantee)) and not self._obstacle(assignment):
                grown.append((assignment, assignment.size))
                del self.wanted[assignment]
                if assignment.is_opportunistic:
                    self._opportunistic.promote(assignment)
                else:
                    self._accounting.resize(assignment, size)
        return grown

    def explain(self, app: SchedulerApp) -> str:
        for assignment, size in self.wanted.items():
            if assignment.app is app:
                cause = self._obstacle(assignment) or "the cause is not known"
                change = "be promoted" if assignment.is_opportunistic else f"grow from {assignment.size} to {size}"
                return f"Waiting for a container to {change}: {cause}."
        return ""

    def _obstacle(self, assignment: Assignment) -> str | None:
        app_part, node, extra = (
            assignment.app_partition,
            assignment.node,
            self.wanted[assignment] - _charged(assignment),
        )
        policy, fits = self._accounting.policy, self._accounting.tree.sizing.fits
        if not app_part.app.admitted:
            return "its application is held back by a limit on running applications"
        if node.full_capacity:
            return f"{node.id} is draining"
        if node.cordoned:
            return f"{node.id} takes no work now"
        if not fits(extra, node.free):
            return f"{node.id} has only {node.free} free"
        if limit := policy.maximum_against(app_part, extra):
            return f"the queue {limit.queue.spec.path} may have only {limit.limit}"
        if limit := policy.user_limit(app_part):
            return f"its user may have only {limit.limit} ({limit.setting})"
        kept = not fits(extra, left_beside(self._backfill.room_against(app_part).get(node), node.free))
        reserved = node.reservation is not None and node.reservation.app_partition is not app_part
        if kept or reserved or self._backfill.queue_reservation_against(app_part):
            return f"the free room on {node.id} is kept for another job"
        return None


def _charged(assignment: Assignment) -> Resource:
    return NOTHING if assignment.is_opportunistic else assignment.size
