"""Finds the gang that Capacity preempts for, without going through those that are too large."""

from functools import partial

from mohair.scheduler.allocator.demands import summarize
from mohair.scheduler.indexes.ranking import Filter
from mohair.scheduler.policy import Policy
from mohair.scheduler.preemption import reserving_in
from mohair.scheduler.state import Gang, Partition
from mohair.scheduler.summary import Summary


def first_owed(policy: Policy, partition: Partition) -> Gang | None:
    """The gang that has waited longest of those within their queue's guarantee, and behind no other of their leaf."""
    by = _Owed(policy)
    for leaf in partition.gang_leaves:
        assert leaf.gangs
        favoured = reserving_in(leaf)
        for gang in favoured.gangs.values() if favoured else leaf.gangs.candidates(policy.rank_app, 1, by):
            if not by.skips_member(gang):
                by.oldest = gang
    return by.oldest


class _Owed(Filter):
    """Admits gangs of which one may be owed, and older than the `oldest` so far. Of one gang it is exact."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(partial(summarize, policy))
        self.is_on = True
        self.oldest: Gang | None = None
        self._policy = policy

    def admits(self, summary: Summary) -> bool:
        if self.oldest and self.oldest.serial < summary.oldest_gang:
            return False
        is_one_user = summary.first.user is summary.last.user
        return any(
            self._policy.is_owed(gang.app_partition.leaf, gang.total) and (not is_one_user or self._may_have(gang))
            for demand, gang in summary.demands.items()
            if not demand.kind.is_excess
        )

    def _may_have(self, gang: Gang) -> bool:
        ceiling = self._policy.user_ceiling(gang.app_partition)
        return bool(ceiling and self._policy.tree.sizing.fits(gang.user.used + gang.all_but_last, ceiling.limit))
