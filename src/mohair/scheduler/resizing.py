"""Containers that wait to grow where they are. The extra room counts against the same limits as a new container."""

from mohair.model.resources import Resource
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator.backfill import Backfill, left_beside, maximum_against
from mohair.scheduler.state import Assignment, SchedulerApp


class Growth:
    """`wanted` has the size that each is to have, oldest request first."""

    def __init__(self, accounting: Accounting, turns: Backfill) -> None:
        self.wanted: dict[Assignment, Resource] = {}
        self._accounting = accounting
        self._turns = turns

    def serve(self, only_guaranteed: bool) -> list[tuple[Assignment, Resource]]:
        """Each that has grown, with the size that it had."""
        grown, fits = [], self._accounting.tree.sizing.fits
        for placement, size in list(self.wanted.items()):
            share, extra = placement.app_partition.leaf, size - placement.size
            if (not only_guaranteed or fits(share.used + extra, share.guarantee)) and not self._obstacle(placement):
                grown.append((placement, placement.size))
                self._accounting.resize(placement, self.wanted.pop(placement))
        return grown

    def explain(self, app: SchedulerApp) -> str:
        for placement, size in self.wanted.items():
            if placement.app is app:
                cause = self._obstacle(placement) or "the manager is not placing anything"
                return f"Waiting for a container to grow from {placement.size} to {size}: {cause}."
        return ""

    def _obstacle(self, placement: Assignment) -> str | None:
        app_partition, host, extra = placement.app_partition, placement.node, self.wanted[placement] - placement.size
        fits = self._accounting.tree.sizing.fits
        if host.full_capacity:
            return f"{host.id} is draining"
        if not fits(extra, host.free):
            return f"{host.id} has only {host.free} free"
        if obstacle := maximum_against(self._accounting, app_partition, extra):
            return f"the queue {obstacle[0].queue.spec.path} may have only {obstacle[1].limit}"
        if limit := self._accounting.policy.user_limit(app_partition):
            return f"its user may have only {limit.limit} ({limit.setting})"
        kept = not fits(extra, left_beside(self._turns.earmarks_against(app_partition).get(host), host.free))
        if (
            kept
            or host.cordoned
            or (host.reservation and host.reservation.app_partition is not app_partition)
            or self._turns.queue_turn_against(app_partition)
        ):
            return f"the free room on {host.id} is kept for another job"
        return None
