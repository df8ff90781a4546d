"""The kind of thing that an application waits for. Unlike `why` it does not go through the hosts, and so is cheap."""

from enum import StrEnum

from mohair.model.requests import ANYWHERE
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator.backfill import Backfill, maximum_against
from mohair.scheduler.policies.base import Limit
from mohair.scheduler.state import AppPartition, Gang, PendingAsk, QueuePartition, SchedulerApp

# A busy cluster always has crumbs of room, and that is not what anyone means by fragmented.
_AS_GOOD_AS_FULL = 0.9


class PendingReason(StrEnum):
    CLUSTER_FULL = "cluster full"
    FRAGMENTED = "room fragmented"
    QUEUE_MAXIMUM = "queue maximum"
    USER_LIMIT = "user limit"
    MASTER_LIMIT = "limit on masters"
    RUNNING_LIMIT = "limit on running jobs"
    ROOM_KEPT = "room kept for another job"
    LOCALITY = "preferred host"


def cause(accounting: Accounting, turns: Backfill, app: SchedulerApp) -> PendingReason | None:
    if not app.running:
        return PendingReason.RUNNING_LIMIT
    if not app.admitted:
        return PendingReason.MASTER_LIMIT
    for app_partition in app.partitions.values():
        for gang in app_partition.gangs.values():
            return _of_gang(turns, gang)
        for demand in app_partition.asks:
            return _of_demand(accounting, turns, demand)
    return None


def limit_against(accounting: Accounting, demand: PendingAsk) -> tuple[QueuePartition, Limit] | None:
    """The limit of a queue or of the user that keeps one more container out. One as large as the cluster is none."""
    app_partition, policy = demand.app_partition, accounting.policy
    less_held = app_partition.reserved * -1 if policy.charges_holds else NOTHING
    if obstacle := maximum_against(accounting, app_partition, demand.size + less_held):
        return obstacle
    limit = policy.user_limit(app_partition, less_held)
    capacity = app_partition.leaf.partition.nodes.capacity
    return (app_partition.leaf, limit) if limit and not accounting.tree.sizing.fits(capacity, limit.limit) else None


def _of_gang(turns: Backfill, gang: Gang) -> PendingReason:
    if obstacle := turns.limit_on(gang):
        return _of_limit(obstacle[1])
    if _is_full(gang.app_partition, gang.total):
        return PendingReason.CLUSTER_FULL
    turn = turns.queue_turn_against(gang.app_partition, gang) or gang.app_partition.leaf.partition.gang_reservation
    return PendingReason.ROOM_KEPT if turn and turn.gang is not gang else PendingReason.FRAGMENTED


def _of_demand(accounting: Accounting, turns: Backfill, demand: PendingAsk) -> PendingReason:
    app_partition = demand.app_partition
    if demand.for_master and accounting.policy.master_limit(app_partition, demand.size):
        return PendingReason.CLUSTER_FULL if _is_full(app_partition, demand.size) else PendingReason.MASTER_LIMIT
    if obstacle := limit_against(accounting, demand):
        return _of_limit(obstacle[1])
    if turns.queue_turn_against(app_partition):
        return PendingReason.ROOM_KEPT
    first: AppPartition = next(app_partition.leaf.waiting.ordered(accounting.policy.rank_app_partition))
    if accounting.policy.blocks_in_order and first.asks and maximum_against(accounting, first, first.asks[0].size):
        return PendingReason.QUEUE_MAXIMUM  # There may be room for this one, but it may not pass the first.
    if _is_full(app_partition, demand.size):
        return PendingReason.CLUSTER_FULL
    if not app_partition.leaf.partition.nodes.find(demand.size, 0, None):
        return PendingReason.FRAGMENTED
    waits_for_host = demand.rule or ANYWHERE in demand.closed or (demand.preferred and accounting.wake_ms is not None)
    return PendingReason.LOCALITY if waits_for_host else PendingReason.ROOM_KEPT


def _of_limit(limit: Limit) -> PendingReason:
    return PendingReason.USER_LIMIT if limit.per_user else PendingReason.QUEUE_MAXIMUM


def _is_full(app_partition: AppPartition, size: Resource) -> bool:
    hosts, used = app_partition.leaf.partition.nodes, app_partition.leaf.ancestry[-1].used
    wanted = used.combine(size, lambda amount, needed: amount if needed else 0)
    return (
        not hosts.sizing.fits(size, hosts.capacity - used)
        or hosts.sizing.shares(wanted, hosts.capacity)[0] >= _AS_GOOD_AS_FULL
    )
