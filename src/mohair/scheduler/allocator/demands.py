"""Describes what applications and gangs wait for as demands, for the summaries of `summary`.

A demand's kind has all that bears on its fate, but for amounts of which more is never better. So one ask or gang can
speak for all of its kind that want no less. Nothing here may depend on what `SearchCache` would not see change.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from mohair.model.resources import Resource
from mohair.scheduler.indexes.user_ranking import UsersMembers
from mohair.scheduler.policy import Policy
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import AppPartition, Gang, PendingAsk, QueuePartition
from mohair.scheduler.summary import Demand, Summary


class Kind(NamedTuple):
    is_gang: bool
    is_excess: bool  # It stands for exceeding a limit, which larger ones do first. So its sizes are negated.
    user: str  # Empty unless they are set apart.
    may_be_exempt: bool  # From being kept out of reserved room.
    holds: bool
    may_trade: bool  # A node reservation for a grant, and so go past its limits.
    may_reserve: bool
    rest: tuple[Any, ...]  # What is only compared.


def summarize(policy: Policy, member: Any) -> Summary:
    """The demands of a queue, of a user's applications or gangs, of an application, or of a gang."""

    def of_child(child: Any) -> Summary:
        return summarize(policy, child)

    if isinstance(member, AppPartition):
        return _of_app(policy, member)
    if isinstance(member, Gang):
        demands = {_of_gang(member, is_excess): member for is_excess in (False, True)}
        return Summary(demands, member, member, member.serial)
    if isinstance(member, UsersMembers):
        return member.summarized(of_child)
    assert isinstance(member, QueuePartition)
    return member.waiting.summary(policy.rank_app if member.spec.leaf else policy.rank_queue, of_child)


def _of_app(policy: Policy, app_part: AppPartition) -> Summary:
    demands: dict[Demand, Any] = {}
    oldest_gang = AMPLE
    for gang in app_part.gangs.values():
        demands[_of_gang(gang, is_excess=False)] = gang
        oldest_gang = min(oldest_gang, gang.serial)
    may_pass_by = not policy.keeps_priority_order or (app_part.leaf.is_capped and not policy.blocks_in_order)
    may_pass_by |= app_part.reservation_count > 0  # Any of its asks may trade one.
    for ask in app_part.asks:
        demands[_of_ask(policy, ask, is_excess=False)] = ask
        if policy.blocks_in_order:
            demands[_of_ask(policy, ask, is_excess=True)] = ask
        if not (may_pass_by or ask.rule or ask.preferred or ask.closed):
            break  # No later ask is tried while this one waits.
    return Summary(demands, app_part, app_part, oldest_gang)


def _of_ask(policy: Policy, ask: PendingAsk, is_excess: bool) -> Demand:
    app_part, app, size = ask.app_partition, ask.app_partition.app, ask.size
    may_trade = policy.charges_reservations and app_part.reservation_count > 0
    may_reserve = not is_excess and len(ask.reservations) < ask.count and policy.could_reserve(ask)
    as_master = ask.for_master and (size, app.worker_headroom, app.label == app.master_label)
    rest = _names(size), None if is_excess else (places_of(ask), as_master)
    return _demand(app_part, False, is_excess, may_trade, may_reserve, rest, _amounts(size))


def _of_gang(gang: Gang, is_excess: bool) -> Demand:
    rest = tuple([(_names(ask.size), ask.spread, places_of(ask)) for ask, _ in gang.members])
    amounts = [amount for ask, count in gang.members for amount in (count, *_amounts(ask.size))]
    return _demand(gang.app_partition, True, is_excess, False, False, rest, amounts)


def _demand(
    app_part: AppPartition,
    is_gang: bool,
    is_excess: bool,
    may_trade: bool,
    may_reserve: bool,
    rest: object,
    amounts: list[int],
) -> Demand:
    app, holds = app_part.app, app_part.mib > 0
    user = app.user if app_part.user.is_set_apart else ""
    may_be_exempt = app.was_exempt or (holds and bool(app.daemons))
    kind = is_gang, is_excess, user, may_be_exempt, holds, may_trade, may_reserve, (rest, not app.ends_ms)
    length_ms = (app.ends_ms or app.timeout_ms) if app.timeout_ms else AMPLE
    return _shared(kind, (*([-amount for amount in amounts] if is_excess else amounts), length_ms))


@lru_cache(1024)
def _shared(kind: tuple[Any, ...], amounts: tuple[int, ...]) -> Demand:
    """Equal demands are mostly one object, which saves memory and is quick to compare."""
    return Demand(Kind(*kind), amounts)


def _amounts(size: Resource) -> list[int]:
    return [*[amount for _, amount in size.named], size.memory_mib, size.vcores]


def _names(size: Resource) -> tuple[str, ...]:
    return tuple([name for name, _ in size.named])


def places_of(ask: PendingAsk) -> object:
    """What decides which nodes an ask permits."""
    app = ask.app_partition.app
    if ask.rule:
        return app.id, ask.key
    own_nodes = app.user if app.user in ask.app_partition.partition.only_users else ""
    if not (ask.closed or app.blacklist or ask.avoided):
        return ask.gpu_model, ask.has_image, own_nodes
    only = (frozenset(ask.closed), frozenset(ask.preferred)) if ask.closed else None
    return ask.gpu_model, ask.has_image, own_nodes, only, frozenset(app.blacklist), ask.avoided
