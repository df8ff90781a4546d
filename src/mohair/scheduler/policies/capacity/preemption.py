"""Capacity's choice of victims in one round.

As in Hadoop it takes up to three steps, which share one budget: for queues under their guarantee, to balance the queues
that have theirs, and inside each queue. `ideal` and `intra_queue` work out the amounts, and this picks the containers.
"""

from collections import defaultdict
from functools import cache, partial
from typing import cast

from mohair.model.queues import NO_LABEL, CapacityPreemption, CapacityQueue
from mohair.model.resources import NOTHING, Resource, excess
from mohair.scheduler.allocator.demands import summarize
from mohair.scheduler.floats import f32
from mohair.scheduler.policies.capacity.asked import Asked
from mohair.scheduler.policies.capacity.calculator import Calculator
from mohair.scheduler.policies.capacity.ideal import Demand, UserLimit, divide, is_past_dead_zone, is_preemptable
from mohair.scheduler.policies.capacity.intra_queue import IntraQueue
from mohair.scheduler.policies.capacity.owed_gangs import first_owed
from mohair.scheduler.policy import Policy
from mohair.scheduler.preemption import assignments_by_app, for_gang, together
from mohair.scheduler.state import AppPartition, Assignment, Gang, PendingAsk, QueuePartition, total_size


class Round:
    """Chooses one round's `victims`. Those also in `for_balance` go only to balance queues."""

    def __init__(self, settings: CapacityPreemption, policy: Policy, asked: Asked) -> None:
        self.victims: dict[Assignment, None] = {}
        self.for_balance: set[Assignment] = set()
        self._settings = settings
        self._policy = policy
        self._asked = asked
        self._roots = policy.tree.root.partitions.values()
        total = sum((root.partition.nodes.capacity for root in self._roots), NOTHING)
        self._calculator = Calculator(total, policy.tree.sizing.counts_vcores)
        self._budget = self._calculator.counted(total.scaled(f32(settings.per_round)))
        self._chosen: defaultdict[QueuePartition, defaultdict[AppPartition, list[Assignment]]]
        self._chosen = defaultdict(lambda: defaultdict(list))
        self._owed: dict[QueuePartition, Resource] = {}  # What each leaf is to lose to other queues.
        self._by_app = cache(assignments_by_app)
        self._asks = cache(partial(_one_of_each_kind, policy))

    def choose(self, active_user_limit: UserLimit, any_user_limit: UserLimit) -> None:
        """The limits are a user's among those who wait in the leaf, and among all who have an application there."""
        settings, calculator, demands = self._settings, self._calculator, []
        for root in (root for root in self._roots if root.pending_mib):
            if for_a_gang := _for_a_gang(root, self._policy):
                self.victims |= dict.fromkeys(for_a_gang)
            elif settings.intra_queue or any(is_past_dead_zone(leaf, settings, calculator) for leaf in root.leaves()):
                demands.append(Demand(root, calculator, active_user_limit, self._asked))
        self._between_queues(demands, balancing=False)
        if settings.balances:
            before = set(self.victims)
            self._between_queues(demands, balancing=True)
            self.for_balance = self.victims.keys() - before
        for demand in demands if settings.intra_queue else ():
            for leaf in demand.leaves():
                if leaf.is_wanting and leaf.queue.pending_mib:
                    self._inside(leaf.queue, any_user_limit)

    def _between_queues(self, demands: list[Demand], balancing: bool) -> None:
        settings, calculator = self._settings, self._calculator
        for demand in demands:
            divide(demand, self._budget, calculator.dominant, balancing)
        for leaf in (leaf for demand in demands for leaf in demand.leaves()):
            if is_past_dead_zone(leaf.queue, settings, calculator):
                owed = leaf.surplus.scaled(settings.termination_factor, calculator.round_up)
                owed = self._owed[leaf.queue] = self._less_chosen(leaf.queue, owed)
                if calculator.is_positive(owed):
                    self._take_for_others(leaf.queue, owed)

    def _less_chosen(self, leaf: QueuePartition, owed: Resource) -> Resource:
        """Take off what a leaf is losing already. As in Hadoop, that never settles all that is owed."""
        for victims in self._chosen[leaf].values():
            for victim in victims:
                if self._calculator.is_less(victim.size, owed):
                    owed -= self._calculator.counted(victim.size)
        return owed

    def _take_for_others(self, leaf: QueuePartition, owed: Resource) -> None:
        calculator, masters, unlabelled = self._calculator, leaf.masters, leaf.queue.partitions[NO_LABEL]
        safe_masters = unlabelled.guarantee.scaled(unlabelled.figures.amounts.master_share)
        asks = self._asks(leaf.ancestry[-1])
        has_rivals = any(ask.app_partition.leaf is not leaf for ask in asks)
        last_first = sorted(leaf.holders, key=self._policy.rank_app, reverse=True)
        for victim in _in_order(last_first, self._by_app(leaf.partition)):
            if not calculator.is_positive(owed):
                break
            is_reservation = victim.node.reservation is victim
            is_master = victim.for_master and not is_reservation
            # Masters go only while they hold more than their share of the queue's guarantee without a label.
            if is_master and not calculator.is_less(safe_masters, masters):
                break
            if has_rivals and not any(ask.app_partition.leaf is not leaf and ask.suits(victim.node) for ask in asks):
                continue
            size = self._take(victim, owed, self._settings.conservative)
            owed -= size
            masters -= size if is_master else NOTHING
            if is_reservation:  # It goes even if it is too large to count towards the round.
                self.victims[victim] = None

    def _inside(self, leaf: QueuePartition, user_limit: UserLimit) -> None:
        settings, calculator, spec = self._settings, self._calculator, cast(CapacityQueue, leaf.spec)
        if not spec.may_preempt_inside or len(leaf.apps) < 2:
            return
        if calculator.ratio(leaf.used, leaf.guarantee) < settings.intra_queue_threshold:
            return
        account = IntraQueue(leaf, settings, calculator, user_limit, self._chosen[leaf], self._asked.in_leaf(leaf))
        losses = account.losses(self._owed.get(leaf, NOTHING), self._budget)
        owed = calculator.counted(sum((self._less_chosen(leaf, loss) for loss in losses.values()), NOTHING))
        used = {app_part.user: app_part.user.used for app_part in losses}
        for app_part in losses:
            for victim in _in_order([app_part], self._by_app(leaf.partition)):
                if not calculator.is_positive(owed):
                    return
                if victim in self.victims or victim.for_master or victim.node.reservation is victim:
                    continue
                left = used[app_part.user] - total_size(together(victim))
                if account.limits_first and not calculator.is_less(account.limit(app_part.user), left):
                    break
                if any(ask.suits(victim.node) for ask in self._asks(leaf)):
                    size = self._take(victim, owed, settings.intra_queue_conservative)
                    owed -= size
                    used[app_part.user] -= size

    def _take(self, victim: Assignment, owed: Resource, conservative: bool) -> Resource:
        """Choose a victim if it frees some of what is owed and the budget allows. Returns what that frees.

        If `conservative`, nothing is taken once any one resource is no longer owed.
        """
        calculator, members = self._calculator, together(victim)
        size = calculator.counted(total_size(members))
        helps = calculator.has_each(owed) if conservative else excess(owed, size) != excess(owed, NOTHING)
        # A gang, or one GPU, may be more than a round allows, and would then be safe for ever.
        fits = victim.gang is not None or Resource(size.memory_mib, size.vcores).fits_in(self._budget)
        if victim in self.victims or not (helps and fits):
            return NOTHING
        self.victims |= dict.fromkeys(members)
        self._chosen[victim.app_partition.leaf][victim.app_partition] += members
        self._budget = excess(self._budget, size)
        return size


def _for_a_gang(root: QueuePartition, policy: Policy) -> list[Assignment]:
    """The victims for the first gang that is within its queue's guarantee, from queues that are over theirs."""
    sizing, total = policy.tree.sizing, root.partition.nodes.capacity

    def may_take(candidate: Assignment, victims: list[Assignment]) -> bool:
        leaf = candidate.app_partition.leaf
        left = leaf.used - total_size(victim for victim in victims if victim.app_partition.leaf is leaf)
        return is_preemptable(leaf) and sizing.shares(left, total) > sizing.shares(leaf.guarantee, total)

    gang = first_owed(policy, root.partition)
    return for_gang(gang, may_take) if gang else []


def _one_of_each_kind(policy: Policy, queue: QueuePartition) -> list[PendingAsk]:
    """Asks under a queue that stand for all in each leaf, as to the nodes on which room would help."""
    summaries = [summarize(policy, leaf) for leaf in queue.leaves() if leaf.pending_mib]
    examples = [each for summary in summaries for each in summary.demands.values()]
    return [ask for each in examples for ask, _ in (each.members if isinstance(each, Gang) else [(each, 1)])]


def _in_order(app_parts: list[AppPartition], by_app: dict[AppPartition, list[Assignment]]) -> list[Assignment]:
    """The possible victims: borrowers of a label, then workers in the applications' order, then gangs, then masters."""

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

    by_rank = [victim for app_part in app_parts for victim in sorted(by_app[app_part], key=within_application)]
    return sorted(by_rank, key=kind)
