"""Containers that wait to grow where they are. The extra room counts against the same limits as a new container."""

from mohair.model.resources import Resource
from mohair.scheduler.books import Claimant, Placement
from mohair.scheduler.ledger import Ledger
from mohair.scheduler.turns import Turns, left_beside, maximum_against


class Growth:
    """`wanted` has the size that each is to have, oldest request first."""

    def __init__(self, ledger: Ledger, turns: Turns) -> None:
        self.wanted: dict[Placement, Resource] = {}
        self._ledger = ledger
        self._turns = turns

    def serve(self, only_guaranteed: bool) -> list[tuple[Placement, Resource]]:
        """Each that has grown, with the size that it had."""
        grown, fits = [], self._ledger.tree.sizing.fits
        for placement, size in list(self.wanted.items()):
            share, extra = placement.seat.share, size - placement.size
            if (not only_guaranteed or fits(share.used + extra, share.guarantee)) and not self._obstacle(placement):
                grown.append((placement, placement.size))
                self._ledger.resize(placement, self.wanted.pop(placement))
        return grown

    def explain(self, claimant: Claimant) -> str:
        for placement, size in self.wanted.items():
            if placement.claimant is claimant:
                cause = self._obstacle(placement) or "the manager is not placing anything"
                return f"Waiting for a container to grow from {placement.size} to {size}: {cause}."
        return ""

    def _obstacle(self, placement: Placement) -> str | None:
        seat, host, extra = placement.seat, placement.host, self.wanted[placement] - placement.size
        fits = self._ledger.tree.sizing.fits
        if host.full_capacity:
            return f"{host.id} is draining"
        if not fits(extra, host.free):
            return f"{host.id} has only {host.free} free"
        if obstacle := maximum_against(self._ledger, seat, extra):
            return f"the queue {obstacle[0].queue.spec.path} may have only {obstacle[1].limit}"
        if limit := self._ledger.policy.user_limit(seat):
            return f"its user may have only {limit.limit} ({limit.setting})"
        kept = not fits(extra, left_beside(self._turns.earmarks_against(seat).get(host), host.free))
        if kept or host.resting or (host.hold and host.hold.seat is not seat) or self._turns.queue_turn_against(seat):
            return f"the free room on {host.id} is kept for another job"
        return None
