"""The kind of thing that an application waits for. Unlike `why` it does not go through the hosts, and so is cheap."""

from enum import StrEnum

from mohair.model.requests import ANYWHERE
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.books import Claimant, Demand, Gang, Seat, Share
from mohair.scheduler.ledger import Ledger
from mohair.scheduler.policy import Limit
from mohair.scheduler.turns import Turns, maximum_against

# A busy cluster always has crumbs of room, and that is not what anyone means by fragmented.
_AS_GOOD_AS_FULL = 0.9


class Cause(StrEnum):
    CLUSTER_FULL = "cluster full"
    FRAGMENTED = "room fragmented"
    QUEUE_MAXIMUM = "queue maximum"
    USER_LIMIT = "user limit"
    MASTER_LIMIT = "limit on masters"
    RUNNING_LIMIT = "limit on running jobs"
    ROOM_KEPT = "room kept for another job"
    LOCALITY = "preferred host"


def cause(ledger: Ledger, turns: Turns, claimant: Claimant) -> Cause | None:
    if not claimant.running:
        return Cause.RUNNING_LIMIT
    if not claimant.admitted:
        return Cause.MASTER_LIMIT
    for seat in claimant.seats.values():
        for gang in seat.gangs.values():
            return _of_gang(turns, gang)
        for demand in seat.demands:
            return _of_demand(ledger, turns, demand)
    return None


def limit_against(ledger: Ledger, demand: Demand) -> tuple[Share, Limit] | None:
    """The limit of a queue or of the user that keeps one more container out. One as large as the cluster is none."""
    seat, policy = demand.seat, ledger.policy
    less_held = seat.held * -1 if policy.charges_holds else NOTHING
    if obstacle := maximum_against(ledger, seat, demand.size + less_held):
        return obstacle
    limit = policy.user_limit(seat, less_held)
    capacity = seat.share.partition.hosts.capacity
    return (seat.share, limit) if limit and not ledger.tree.sizing.fits(capacity, limit.limit) else None


def _of_gang(turns: Turns, gang: Gang) -> Cause:
    if obstacle := turns.limit_on(gang):
        return _of_limit(obstacle[1])
    if _is_full(gang.seat, gang.total):
        return Cause.CLUSTER_FULL
    turn = turns.queue_turn_against(gang.seat, gang) or gang.seat.share.partition.turn
    return Cause.ROOM_KEPT if turn and turn.gang is not gang else Cause.FRAGMENTED


def _of_demand(ledger: Ledger, turns: Turns, demand: Demand) -> Cause:
    seat = demand.seat
    if demand.for_master and ledger.policy.master_limit(seat, demand.size):
        return Cause.CLUSTER_FULL if _is_full(seat, demand.size) else Cause.MASTER_LIMIT
    if obstacle := limit_against(ledger, demand):
        return _of_limit(obstacle[1])
    if turns.queue_turn_against(seat):
        return Cause.ROOM_KEPT
    first: Seat = next(seat.share.waiting.ordered(ledger.policy.rank_seat))
    if ledger.policy.blocks_in_order and first.demands and maximum_against(ledger, first, first.demands[0].size):
        return Cause.QUEUE_MAXIMUM  # There may be room for this one, but it may not pass the first.
    if _is_full(seat, demand.size):
        return Cause.CLUSTER_FULL
    if not seat.share.partition.hosts.find(demand.size, 0, None):
        return Cause.FRAGMENTED
    waits_for_host = demand.rule or ANYWHERE in demand.closed or (demand.preferred and ledger.wake_ms is not None)
    return Cause.LOCALITY if waits_for_host else Cause.ROOM_KEPT


def _of_limit(limit: Limit) -> Cause:
    return Cause.USER_LIMIT if limit.per_user else Cause.QUEUE_MAXIMUM


def _is_full(seat: Seat, size: Resource) -> bool:
    hosts, used = seat.share.partition.hosts, seat.share.line[-1].used
    wanted = used.combine(size, lambda amount, needed: amount if needed else 0)
    return (
        not hosts.sizing.fits(size, hosts.capacity - used)
        or hosts.sizing.shares(wanted, hosts.capacity)[0] >= _AS_GOOD_AS_FULL
    )
