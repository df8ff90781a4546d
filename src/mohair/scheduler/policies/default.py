"""Mohair's own policy, for a cluster with no queue file: one queue, which its users share equally."""

from typing import Any

from mohair.model.errors import QueueRefusedError
from mohair.model.queues import PlacementRequest, QueueSpec
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.indexes.user_ranking import UserRanking
from mohair.scheduler.policies.fifo import Fifo
from mohair.scheduler.policy import Limit
from mohair.scheduler.state import AppPartition, Queue, QueuePartition, User, precedence


class Default(Fifo):
    """Serves the user with the least dominant share, and that user's applications by priority and then by arrival.

    Of users with equal shares, the one who has waited longest since a container of theirs began or ended goes first.
    So they take turns where there is room for only one. Masters are kept to their part of the cluster.
    """

    spreads = True
    reserves_for_starving = True
    has_labels = True
    has_priorities = True

    def route(self, request: PlacementRequest) -> tuple[str, QueueSpec]:
        if request.queue not in (self._leaf.name, self._leaf.path):
            raise QueueRefusedError(
                f"Application {request.id} submitted by user {request.user} to unknown queue: "
                f"{request.queue}. The only queue is {self._leaf.path}"
            )
        return self._leaf.path, self.root

    def may_use_label(self, queue: Queue, label: str) -> bool:
        return True

    def user_ranking(self, leaf: QueuePartition) -> UserRanking:
        return UserRanking(lambda theirs: _rank_user(theirs.user, leaf), lambda app_part: precedence(app_part.app))

    def priority(self, queue: Queue, asked: int | None) -> int:
        return asked or 0

    def priority_scope(self, app_part: AppPartition) -> User:
        return app_part.user

    def is_outranked(self, app_part: AppPartition) -> bool:
        by_user = app_part.leaf.by_user
        return by_user is not None and self.outranks(by_user.by_user[app_part.user].first(), app_part)

    def rank_app(self, app_part: AppPartition) -> Any:
        return _rank_user(app_part.user, app_part.leaf), precedence(app_part.app)

    def rank_borrower(self, app_part: AppPartition, label: str) -> Any:
        there = app_part.leaf.queue.partitions[label]
        user = there.users.get(app_part.user.name)
        return _rank_user(user, there) if user else (0.0, 0), self.rank_app(app_part)

    def master_limit(self, app_part: AppPartition, size: Resource) -> Limit | None:
        queue, fraction = app_part.leaf, self.settings.master_share
        # The first master is exempt, or a small cluster would let nothing start.
        if fraction >= 1 or queue.masters == NOTHING:
            return None
        limit = queue.maximum.scaled(fraction)
        if self.tree.sizing.fits(queue.masters + size, limit):
            return None
        return Limit(queue, "the default scheduler's share for masters", f"{fraction:g}", limit, queue.masters)


def _rank_user(user: User, leaf: QueuePartition) -> tuple[float, int]:
    nodes = leaf.partition.nodes
    if user.named is not NOTHING:
        return nodes.sizing.shares(user.used, nodes.capacity)[0], user.changed_at
    memory, vcores = user.mib / (nodes.capacity.memory_mib or 1), user.vcores / (nodes.capacity.vcores or 1)
    return memory if memory > vcores else vcores, user.changed_at
