"""The kind of thing that an application waits for. Unlike `why` it does not go through the nodes, and so is cheap."""

from mohair.model.pending import PendingReason
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.allocator.locality import may_go_anywhere
from mohair.scheduler.explain.obstacles import blocker
from mohair.scheduler.policy import Limit, Policy
from mohair.scheduler.state import AppPartition, Gang, PendingAsk, SchedulerApp

# A busy cluster always has scraps of room, and that is not what anyone means by fragmented.
_AS_GOOD_AS_FULL = 0.9


def cause(accounting: Accounting, backfill: Backfill, app: SchedulerApp) -> PendingReason | None:
    """The first thing that the application waits for, or None if it waits for nothing."""
    if not app.running:
        return PendingReason.RUNNING_LIMIT
    if not app.admitted:
        return PendingReason.MASTER_LIMIT
    for app_part in app.partitions.values():
        if app_part.pending_mib and not _takes_work(app_part):
            return PendingReason.NO_NODE
        for gang in app_part.gangs.values():
            return _of_gang(accounting.policy, backfill, gang)
        for ask in app_part.asks:
            return _of_ask(accounting, backfill, ask)
    return None


def limit_against(policy: Policy, ask: PendingAsk) -> Limit | None:
    """The limit of a queue or of the user that keeps one more container out. One as large as the cluster is none."""
    app_part, nodes = ask.app_partition, ask.app_partition.partition.nodes
    less_reserved = app_part.reserved * -1 if app_part.reservation_count and policy.charges_reservations else NOTHING
    if maximum := policy.maximum_against(app_part, ask.size + less_reserved):
        return maximum
    limit = policy.user_limit(app_part, less_reserved) if policy.limits_users(app_part.leaf) else None
    return limit if limit and not nodes.sizing.fits(nodes.capacity, limit.limit) else None


def _of_gang(policy: Policy, backfill: Backfill, gang: Gang) -> PendingReason:
    app_part = gang.app_partition
    if limit := policy.limit_on(gang):
        return _of_limit(limit)
    if _is_full(app_part, gang.total):
        return PendingReason.CLUSTER_FULL
    if backfill.queue_reservation_against(app_part, gang) or backfill.room_against(app_part, gang):
        return PendingReason.ROOM_KEPT
    if any(ask.closed for ask, _ in gang.members):
        return PendingReason.LOCALITY
    has_all_nodes = not app_part.partition.closed and all(_suits_every_node(ask) for ask, _ in gang.members)
    return PendingReason.FRAGMENTED if has_all_nodes else PendingReason.NO_NODE


def _of_ask(accounting: Accounting, backfill: Backfill, ask: PendingAsk) -> PendingReason:
    app_part, policy = ask.app_partition, accounting.policy
    if ask.for_master and policy.master_limit(app_part, ask.size):
        return PendingReason.CLUSTER_FULL if _is_full(app_part, ask.size) else PendingReason.MASTER_LIMIT
    if app_part.partition.has_limits and (limited := _of_limits(policy, backfill, ask)):
        return limited
    if _is_full(app_part, ask.size):
        return PendingReason.CLUSTER_FULL
    partition = app_part.partition
    if not partition.nodes.find(ask.size, 0, ask.permits):
        return _of_nodes(accounting, ask)
    if ask.preferred and not may_go_anywhere(accounting, ask):
        return PendingReason.LOCALITY
    is_kept = partition.gang_reservation or partition.reservations or ask.for_master or blocker(policy, app_part)
    return PendingReason.ROOM_KEPT if is_kept else PendingReason.UNKNOWN


def _of_limits(policy: Policy, backfill: Backfill, ask: PendingAsk) -> PendingReason | None:
    app_part = ask.app_partition
    if limit := limit_against(policy, ask):
        return _of_limit(limit)
    if backfill.queue_reservation_against(app_part):
        return PendingReason.ROOM_KEPT
    if policy.blocks_in_order:
        first: AppPartition = app_part.leaf.waiting.first(policy.rank_app)
        if first.asks and policy.maximum_against(first, first.asks[0].size) and limit_against(policy, first.asks[0]):
            return PendingReason.QUEUE_MAXIMUM  # There may be room for this one, but it may not pass the first.
    return None


def _of_nodes(accounting: Accounting, ask: PendingAsk) -> PendingReason:
    """Why no available node that an ask permits has room for it, although the cluster is not full."""
    partition, size = ask.app_partition.partition, ask.size
    nodes = partition.nodes

    def is_reserved() -> bool:
        return any(nodes.has_room(each.node, size) for sized in partition.reservations.values() for each in sized)

    if nodes.find(size, 0, None):
        is_choosy = ask.rule or ask.closed or ask.app_partition.app.blacklist
        return PendingReason.LOCALITY if is_choosy else PendingReason.NO_NODE
    if any(nodes.has_room(node, size) for node in partition.closed):
        return PendingReason.NO_NODE
    return (
        PendingReason.ROOM_KEPT
        if accounting.cache.derived((partition, size), is_reserved)
        else PendingReason.FRAGMENTED
    )


def _takes_work(app_part: AppPartition) -> bool:
    """Whether any node of the partition is neither closed nor draining. One that drains always looks full."""
    for node in app_part.partition.nodes.by_id.values():
        if node.capacity.memory_mib and not node.is_closed and not node.full_capacity:
            return True
    return False


def _suits_every_node(ask: PendingAsk) -> bool:
    app_part = ask.app_partition
    return not (ask.gpu_model or ask.has_image or ask.avoided) and app_part.partition.is_open_to(app_part.app.user)


def _of_limit(limit: Limit) -> PendingReason:
    return PendingReason.USER_LIMIT if limit.per_user else PendingReason.QUEUE_MAXIMUM


def _is_full(app_part: AppPartition, size: Resource) -> bool:
    """Whether the cluster has less free than the size, or nearly all in use, of some resource that the size has."""
    nodes, root = app_part.partition.nodes, app_part.leaf.ancestry[-1]
    for name, amount in size.named:
        if _is_used_up(amount, root.named.get(name), nodes.capacity.get(name), counts=nodes.sizing.counts_vcores):
            return True
    if nodes.sizing.counts_vcores and _is_used_up(size.vcores, root.vcores, nodes.capacity.vcores):
        return True
    return _is_used_up(size.memory_mib, root.mib, nodes.capacity.memory_mib)


def _is_used_up(needed: int, used: int, total: int, counts: bool = True) -> bool:
    """One that does not count towards shares is never nearly used up."""
    return needed > total - used or (counts and needed > 0 and used / total >= _AS_GOOD_AS_FULL)
