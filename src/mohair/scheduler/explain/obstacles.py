"""What keeps an ask from each node, and whom it may not pass. An explanation states only what is found here."""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto

from mohair.model.resources import Resource
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator import worker_headroom
from mohair.scheduler.allocator.backfill import Backfill, left_beside
from mohair.scheduler.allocator.locality import may_go_anywhere, nearby
from mohair.scheduler.policy import Policy
from mohair.scheduler.state import AppPartition, PendingAsk, QueuePartition, SchedulerNode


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
    member: AppPartition | QueuePartition = app_part
    for queue in app_part.leaf.ancestry:
        for earlier in queue.waiting.ordered(policy.rank_app if queue.spec.leaf else policy.rank_queue):
            if earlier is member:
                break
            if found := _over_room(policy, [earlier] if queue.spec.leaf else _unless_at_maximum(policy, earlier)):
                return found
        member = queue
    return None


def exceeds_room(app_part: AppPartition, size: Resource) -> bool:
    """Whether a size is more than some queue above the application has left, counting node reservations as use."""
    fits = app_part.partition.nodes.sizing.fits
    return any(not fits(size, queue.maximum - queue.used) for queue in app_part.leaf.ancestry)


def _unless_at_maximum(policy: Policy, queue: QueuePartition) -> list[AppPartition]:
    """The waiting applications beneath a queue, but for those of leaves that are full and so keep nothing."""
    return [each for leaf in filter(policy.withholds_room, queue.leaves()) for each in leaf.waiting.members()]


def _over_room(policy: Policy, app_parts: Iterable[AppPartition]) -> AppPartition | None:
    for each in app_parts:
        if any(exceeds_room(each, ask.size) for ask in each.asks) and not policy.user_limit(each, each.reserved * -1):
            return each
    return None
