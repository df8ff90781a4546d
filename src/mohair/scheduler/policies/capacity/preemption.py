"""Capacity's choice of victims: work out each queue's ideal share, and take a part of what is over it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import cast

from mohair.model.queues import CapacityPreemption, CapacityQueue
from mohair.model.resources import NOTHING, Resource, component_min, excess
from mohair.scheduler.policy import Policy
from mohair.scheduler.preemption import assignments_by_app, for_gang, is_behind_gang, pending, together
from mohair.scheduler.state import AppPartition, Assignment, PendingAsk, QueuePartition, User, total_size

ByQueue = dict[QueuePartition, float]
Kind = Callable[[Resource], int]  # Reads one type of resource from an amount.
UserLimit = Callable[[AppPartition], Resource]


def victims(
    root: QueuePartition, settings: CapacityPreemption, policy: Policy, user_limit: UserLimit
) -> Iterator[Assignment]:
    """The victims in one partition: those for a gang, or else a round's worth from the leaves over their ideal."""
    if not root.pending_mib:
        return
    sizing, total = policy.tree.sizing, root.partition.nodes.capacity
    if for_a_gang := _for_a_gang(root, policy):
        yield from for_a_gang
        return
    wanted = {leaf: leaf.used + _pending(leaf, user_limit) for leaf in root.leaves()}
    kinds: list[Kind] = [lambda amount: amount.memory_mib]
    if sizing.counts_vcores:
        kinds.append(lambda amount: amount.vcores)
    kinds += [methodcaller("get", name) for name, _ in total.named]
    ideals = [_ideal(root, kind(total), kind, wanted) for kind in kinds]
    over = {
        leaf: [max(kind(leaf.used) - each[leaf], 0) for kind, each in zip(kinds, ideals, strict=True)]
        for leaf in wanted
        if _preemptable(leaf)
    }
    budget = total.scaled(settings.per_round)
    over_mib = sum(amounts[0] for amounts in over.values())
    scale = min(budget.memory_mib / over_mib, 1) if over_mib else 1
    by_app, waiting = None, {leaf: _one_of_each_kind(leaf) for leaf in wanted}
    for leaf, amounts in over.items():
        dead_zone = leaf.guarantee.scaled(1 + settings.dead_zone)
        if not any(amounts) or sizing.shares(leaf.used, total) <= sizing.shares(dead_zone, total):
            continue
        owed = [math.ceil(int(amount * scale) * settings.termination_factor) or min(amount, 1) for amount in amounts]
        by_app = by_app or assignments_by_app(root.partition)
        taken: set[Assignment] = set()
        masters, rivals = leaf.masters, [ask for other, asks in waiting.items() if other is not leaf for ask in asks]
        for victim in _in_order(leaf, by_app, policy):
            size = total_size(together(victim))
            if victim in taken or not any(left > 0 and kind(size) for kind, left in zip(kinds, owed, strict=True)):
                continue
            if rivals and not any(ask.suits(victim.node) for ask in rivals):
                continue
            is_container = victim.node.reservation is not victim
            if victim.for_master and is_container:
                # Masters go only while they hold more than their share of the guarantee.
                if sizing.fits(masters, leaf.guarantee.scaled(leaf.figures.amounts.master_share)):
                    break
                masters -= size
            # A gang, or one GPU, may be more than a round allows, and would then be safe for ever.
            if is_container and victim.gang is None and not sizing.fits(Resource(size.memory_mib, size.vcores), budget):
                continue
            taken.update(together(victim))
            owed = [left - kind(size) for kind, left in zip(kinds, owed, strict=True)]
            budget -= size
            yield victim


def _for_a_gang(root: QueuePartition, policy: Policy) -> list[Assignment]:
    """The victims for the first gang that is within its queue's guarantee, from queues that are over theirs."""
    sizing, total = policy.tree.sizing, root.partition.nodes.capacity

    def may_take(candidate: Assignment, victims: list[Assignment]) -> bool:
        leaf = candidate.app_partition.leaf
        left = leaf.used - total_size(victim for victim in victims if victim.app_partition.leaf is leaf)
        return _preemptable(leaf) and sizing.shares(left, total) > sizing.shares(leaf.guarantee, total)

    for gang in filter(lambda gang: not is_behind_gang(gang.app_partition), root.partition.gangs):
        ceiling, wanted = policy.user_ceiling(gang.app_partition), gang.app_partition.user.used + gang.all_but_last
        if policy.is_owed(gang.app_partition.leaf, gang.total) and ceiling and sizing.fits(wanted, ceiling.limit):
            return for_gang(gang, may_take)
    return []


def _one_of_each_kind(leaf: QueuePartition) -> list[PendingAsk]:
    """One of a leaf's asks for each user, GPU model and need of images, which decide where room would help."""
    waiting = leaf.waiting.members()
    kinds = {(each.app.user, ask.gpu_model, ask.has_image): ask for each in waiting for ask in each.all_asks()}
    return list(kinds.values())


def _preemptable(queue: QueuePartition) -> bool:
    return cast(CapacityQueue, queue.spec).preemptable


def _pending(leaf: QueuePartition, user_limit: UserLimit) -> Resource:
    """What a leaf's users are waiting for, as far as their limits would let them have it."""
    by_user: defaultdict[User, Resource] = defaultdict(Resource)
    limits: dict[User, Resource] = {}
    for app_part in leaf.waiting.members():
        by_user[app_part.user] += excess(pending(app_part, NOTHING), app_part.reserved)
        limits[app_part.user] = limits.get(app_part.user) or user_limit(app_part)
    rooms = (component_min(excess(limits[user], user.used), asked) for user, asked in by_user.items())
    return sum(rooms, NOTHING)


def _in_order(leaf: QueuePartition, by_app: dict[AppPartition, list[Assignment]], policy: Policy) -> list[Assignment]:
    """A leaf's possible victims: borrowers of a label, then workers of the last served, then gangs, then masters."""

    def kind(victim: Assignment) -> int:
        if victim.node.reservation is victim:
            return 1
        if victim.app_partition is not victim.ask.app_partition:
            return 0
        if victim.for_master:
            return 3
        return 1 if victim.gang is None else 2

    def within_application(victim: Assignment) -> tuple[bool, int, int]:
        return victim.node.reservation is not victim, -victim.key.priority, -victim.serial

    app_parts = sorted(leaf.apps, key=policy.rank_app, reverse=True)
    by_rank = [victim for app_part in app_parts for victim in sorted(by_app[app_part], key=within_application)]
    return sorted(by_rank, key=kind)


def _ideal(queue: QueuePartition, amount: float, kind: Kind, wanted: dict[QueuePartition, Resource]) -> ByQueue:
    """Each leaf's part of one resource: its guarantee as far as it is wanted, then the spare in proportion to that."""
    if queue.spec.leaf:
        return {queue: amount}
    children = queue.children
    most: ByQueue = {}
    given: ByQueue = {}
    for child in children:
        most[child] = min(sum(kind(wanted[leaf]) for leaf in child.leaves()), kind(child.maximum))
        safe = sum(kind(leaf.used) for leaf in child.leaves() if not _preemptable(leaf))
        given[child] = max(min(kind(child.used), kind(child.guarantee)), safe)
    spare = amount - sum(given.values())
    for guaranteed in (True, False):
        wanting = [each for each in children if bool(kind(each.guarantee)) == guaranteed and given[each] < most[each]]
        spare = _level(given, most, {child: kind(child.guarantee) or 1 for child in wanting}, spare)
    return {leaf: part for child in children for leaf, part in _ideal(child, given[child], kind, wanted).items()}


def _level(given: ByQueue, most: ByQueue, weights: ByQueue, spare: float) -> float:
    """Raise those lowest against their weights until the spare is gone or all are content. Returns the rest."""
    if spare <= 0 or not weights:
        return spare

    def at(level: float) -> ByQueue:
        return {queue: max(given[queue], min(level * weight, most[queue])) for queue, weight in weights.items()}

    before = sum(given[queue] for queue in weights)
    low, high = 0.0, max(most[queue] / weight for queue, weight in weights.items())
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(at(middle).values()) - before <= spare else (low, middle)
    given.update((queue, round(amount, 3)) for queue, amount in at(low).items())
    return spare - (sum(given[queue] for queue in weights) - before)
