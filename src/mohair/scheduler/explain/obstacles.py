"""What keeps an ask from each node, and whom it may not pass. An explanation states only what is found here."""

from collections import defaultdict
from enum import Enum, auto
from functools import partial
from itertools import pairwise, takewhile
from operator import is_not

from mohair.model.resources import Resource
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator import worker_headroom
from mohair.scheduler.allocator.backfill import Backfill, left_beside
from mohair.scheduler.allocator.demands import summarize
from mohair.scheduler.allocator.locality import may_go_anywhere, nearby
from mohair.scheduler.indexes.ranking import Filter
from mohair.scheduler.policy import Policy
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import AppPartition, PendingAsk, QueuePartition, SchedulerNode
from mohair.scheduler.summary import Summary


class Obstacle(Enum):
    """The first thing that keeps an ask from a node. Each is found only on a node that has none of those before it."""

    GPU_MODEL = auto()
    NO_IMAGES = auto()
    BLACKLISTED = auto()
    ELSEWHERE = auto()  # Strict locality or a constraint rules it out.
    TOO_SMALL = auto()
    OTHER_USER = auto()
    DRAINING = auto()
    CORDONED = auto()
    AVOIDED = auto()
    NO_ROOM = auto()
    NODE_RESERVED = auto()
    ROOM_RESERVED = auto()
    WORKER_HEADROOM = auto()
    NOT_PREFERRED = auto()  # It is still waiting for a place that it prefers.
    NONE = auto()


Survey = dict[Obstacle, list[SchedulerNode]]


def survey(accounting: Accounting, backfill: Backfill, ask: PendingAsk) -> Survey:
    """The nodes of an ask's partition, by what keeps it from each."""
    nodes, kept = ask.app_partition.partition.nodes, backfill.room_against(ask.app_partition)
    near = None if may_go_anywhere(accounting, ask) else set(nearby(accounting, ask))

    def on(node: SchedulerNode) -> Obstacle:
        if (lasting := unusable(ask, node)) is not Obstacle.NONE:
            return lasting
        if not nodes.has_room(node, ask.size) or not nodes.has_room(node, nodes.sizing.minimum):
            return Obstacle.NO_ROOM
        if node.reservation:
            return Obstacle.NODE_RESERVED
        if node in kept and not nodes.sizing.fits(ask.size, left_beside(kept[node], node.free)):
            return Obstacle.ROOM_RESERVED
        if ask.for_master and not worker_headroom.kept_on_nodes(ask, node, nodes.sizing):
            return Obstacle.WORKER_HEADROOM
        return Obstacle.NONE if near is None or node in near else Obstacle.NOT_PREFERRED

    found: Survey = defaultdict(list)
    for node in nodes.by_id.values():
        found[on(node)].append(node)
    return dict(found)


def unusable(ask: PendingAsk, node: SchedulerNode) -> Obstacle:
    """What would keep an ask from a node even if that were idle."""
    if not ask.likes_gpus_of(node):
        return Obstacle.GPU_MODEL
    if not ask.can_run_on(node):
        return Obstacle.NO_IMAGES
    if ask.app_partition.app.has_blacklisted(node):
        return Obstacle.BLACKLISTED
    if not ask.may_be_at(node):
        return Obstacle.ELSEWHERE
    if not ask.app_partition.partition.nodes.sizing.fits(ask.size, node.full_capacity or node.capacity):
        return Obstacle.TOO_SMALL
    if not node.takes(ask.app_partition.app.user):
        return Obstacle.OTHER_USER
    if node.full_capacity:
        return Obstacle.DRAINING
    if node.cordoned:
        return Obstacle.CORDONED
    return Obstacle.AVOIDED if node.id in ask.avoided else Obstacle.NONE


def blocker(policy: Policy, app_part: AppPartition) -> AppPartition | None:
    """An application that is served earlier, and keeps the room that its queues have left until its ask fits that."""
    if not policy.blocks_in_order:
        return None
    by, leaf = _OverRoom(policy), app_part.leaf
    policy.tree.cache.remember_summaries()
    if (first := by.first_in(leaf)) and policy.rank_app(first) < policy.rank_app(app_part):
        return first
    for member, queue in pairwise(leaf.ancestry):
        for earlier in takewhile(partial(is_not, member), queue.waiting.ordered(policy.rank_queue)):
            # A leaf that is full keeps nothing.
            for other in filter(policy.withholds_room, earlier.leaves()):
                if found := by.first_in(other):
                    return found
    return None


def exceeds_room(app_part: AppPartition, size: Resource) -> bool:
    """Whether a size is more than some queue above the application has left, counting node reservations as use."""
    fits = app_part.partition.nodes.sizing.fits
    return any(not fits(size, queue.maximum - queue.used) for queue in app_part.leaf.ancestry)


class _OverRoom(Filter):
    """Admits applications of which one may be within its user's limit, and want more than its queues have left."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(partial(summarize, policy))
        self.is_on = True
        self._policy = policy

    def first_in(self, leaf: QueuePartition) -> AppPartition | None:
        waiting = leaf.waiting.candidates(self._policy.rank_app, AMPLE + 1, self) if leaf.pending_mib else ()
        return next((each for each in waiting if not self.skips_member(each) and self._is_within_limit(each)), None)

    def admits(self, summary: Summary) -> bool:
        return any(
            exceeds_room(ask.app_partition, ask.size)
            and (demand.kind.may_trade or not demand.kind.user or self._is_within_limit(ask.app_partition))
            for demand, ask in summary.demands.items()
            if demand.kind.is_excess
        )

    def _is_within_limit(self, app_part: AppPartition) -> bool:
        return not self._policy.user_limit(app_part, app_part.reserved * -1)
