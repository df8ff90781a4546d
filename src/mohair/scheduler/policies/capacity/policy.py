"""Hadoop's Capacity scheduler: its order, and its limits on applications, masters and users."""

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import islice, pairwise
from operator import attrgetter
from typing import Any

from mohair.model.errors import QueueRefusedError
from mohair.model.priorities import over_maximum, under_fair_ordering
from mohair.model.queues import ANY_LABEL, NO_LABEL, CapacityQueue, CapacitySettings, PlacementRequest, QueueSpec
from mohair.model.requests import Submission
from mohair.model.resources import NOTHING, Resource, component_min, excess
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.floats import f32
from mohair.scheduler.policies.capacity import amounts, mappings, preemption
from mohair.scheduler.policies.capacity.amounts import Amounts
from mohair.scheduler.policies.capacity.asked import Asked
from mohair.scheduler.policy import HEARTBEAT_MS, Limit, Policy
from mohair.scheduler.sizing import round_up
from mohair.scheduler.state import AppPartition, Assignment, Partition, PendingAsk, Queue, QueuePartition, SchedulerApp
from mohair.scheduler.tree import Tree

PREFIX = "yarn.scheduler.capacity."
_OLDEST = 64  # So many of a leaf's applications are looked at for one that is ahead of another.


class Figures:
    """What Capacity works out for one queue in one partition, whenever the limits are recomputed."""

    def __init__(self, amounts: Amounts, guaranteed_share: float) -> None:
        self.amounts = amounts
        self.guaranteed_share = guaranteed_share
        self.priority = 0  # Zero unless its parent orders by it.
        self.base = NOTHING  # Its guarantee, or the smallest container if that is more.
        self.user_cap = NOTHING  # What user-limit-factor allows.
        self.assured = NOTHING  # What any one user may have, however many others there are.
        self.ceiling = NOTHING  # The cap, rounded up.
        self.limits_users = False
        self.user_ceilings: dict[float, Limit] = {}  # By weight.


def spec_of(queue: Queue | QueuePartition) -> CapacityQueue:
    return queue.spec  # type: ignore[return-value]  # `cast` is a call, and this is on the path of every grant.


def _limit(queue: QueuePartition, key: str, value: float, limit: Resource, used: Resource, per_user: bool) -> Limit:
    return Limit(queue, f"{PREFIX}{queue.spec.path}.{key}", f"{value:g}", limit, used, per_user)


def _weight(names: Collection[str], weights: Mapping[str, float]) -> float:
    """The sum of some users' weights, of which few are not 1."""
    own = [weight for name, weight in weights.items() if name in names]
    return sum(own) + (len(names) - len(own))


class Capacity(Policy):
    name = "CapacityScheduler"
    blocks_in_order = True
    packs_for_masters = False
    starts_after_master = True
    reserves_nodes = True
    charges_reservations = True
    has_labels = True
    has_priorities = True
    has_short_names = True
    rounds_past_queue_maximum = True
    root: CapacityQueue

    def __init__(self, settings: SchedulerSettings, tree: Tree, own: CapacitySettings) -> None:
        super().__init__(settings, tree, own.root)
        self._own = own
        self._amounts: dict[str, dict[str, Amounts]] = {}  # By label, then by path.
        self._for_balance: set[Assignment] = set()  # Of the last round's victims.
        self._asked = Asked()
        self.user_max_running = own.user_max_running_apps
        if own.preemption:
            self.preemption_interval_ms = own.preemption.interval_ms
            self.preemption_warning_ms = own.preemption.warning_ms
            self.preempts_inside_queues = own.preemption.intra_queue

    def route(self, request: PlacementRequest) -> tuple[str, QueueSpec]:
        return mappings.choose(self._own, self.root, request)

    def recreate_queue(self, path: str) -> None:
        self.root = mappings.recreate_queue(self._own, self.root, path) or self.root

    def check_entry(self, queue: Queue, request: PlacementRequest, allowed: bool) -> None:
        path, user = queue.spec.path, request.user
        for label in spec_of(queue).quotas.keys() - self._amounts.keys():  # Labels that no node has yet.
            self._amounts[label] = amounts.divide(self.settings, self.root, label, NOTHING)
        under_labels = [divided[path] for divided in self._amounts.values()]
        max_apps, max_each = amounts.application_limits(self.settings, spec_of(queue), under_labels)
        if queue.spec.stopped:
            why = "is STOPPED"
        elif queue.applications >= max_apps:
            why = f"already has {queue.applications} applications, the most that its maximum-applications allows"
        elif queue.by_user[user] >= max_each:
            why = f"already has {queue.by_user[user]} applications from user {user}, the most that one user may have"
        else:
            return
        raise QueueRefusedError(f"Queue {path} {why}. Cannot accept submission of application: {request.id}", path)

    def priority_asked(self, queue: Queue, submission: Submission) -> int | None:
        """Its workflow's, in the nearest queue that has one. As in Hadoop, the root's does not count."""
        mapped = self._own.workflow_priorities
        keys = ((each.spec.path, tag) for each in queue.ancestry[:-1] for tag in submission.tags)
        return next((mapped[key] for key in keys if key in mapped), submission.priority)

    def priority(self, queue: Queue, asked: int | None) -> int:
        wanted = spec_of(queue).default_application_priority if asked is None else asked
        return min(wanted, self.settings.max_application_priority)

    def priority_refusal(self, queue: Queue, asked: int) -> str:
        if spec_of(queue).ordering == "fair":
            return under_fair_ordering(queue.spec.path)
        maximum = self.settings.max_application_priority
        return over_maximum(asked, maximum) if asked > maximum else ""

    def priority_scope(self, app_part: AppPartition) -> QueuePartition | None:
        return None if app_part.leaf.ranks_by_use else app_part.leaf

    def is_outranked(self, app_part: AppPartition) -> bool:
        return self.outranks(app_part.leaf.waiting.first(self.rank_app), app_part)

    def default_label(self, queue: Queue) -> str:
        return spec_of(queue).default_label

    def may_use_label(self, queue: Queue, label: str) -> bool:
        return not spec_of(queue).labels.isdisjoint((label, ANY_LABEL))

    def recompute_limits(self, partition: Partition) -> None:
        total, sizing = partition.nodes.capacity, self.tree.sizing
        if partition.label == NO_LABEL:  # It comes first, and the others follow.
            self._amounts.clear()
        divided = self._amounts[partition.label] = amounts.divide(self.settings, self.root, partition.label, total)
        for queue in self.tree.queue_partitions(partition.label):
            spec, own = spec_of(queue), divided[queue.spec.path]
            queue.set_bounds(own.guarantee, own.maximum, sizing.counts_vcores, is_capped=True)
            queue.ranks_by_use = not spec.leaf or spec.ordering == "fair"
            queue.figures = figures = Figures(own, sizing.shares(own.guarantee, total)[0])
            if queue.parent and spec_of(queue.parent).ordering == "priority-utilization":
                figures.priority = spec.priority
            if spec.leaf:
                figures.base = self._greater(queue, own.guarantee, sizing.minimum)
                if spec.user_limit_factor == -1 or own.guarantee == NOTHING:
                    figures.user_cap = self._rounded_down(own.maximum)
                else:
                    figures.user_cap = figures.base.scaled(f32(spec.user_limit_factor))
                figures.assured = figures.ceiling = self._rounded_up(figures.user_cap)
                if spec.user_limit_percent < 100:
                    figures.assured = self._user_share(queue, NOTHING, NOTHING, math.inf)
                is_plain = spec.user_limit_percent >= 100 and not spec.user_weights
                figures.limits_users = not (is_plain and sizing.fits(total, figures.ceiling))

    def rank_queue(self, queue: QueuePartition) -> Any:
        """The queue with the least of its guarantee in use goes first, then the one with the larger guarantee."""
        figures: Figures = queue.figures
        order, total = queue.queue.order, queue.partition.nodes.capacity
        if not queue.guarantee.memory_mib:
            return 2, 0, queue.mib, 0, order
        if not self.settings.counts_vcores:
            ratio = queue.mib / queue.guarantee.memory_mib
        elif queue.named is not NOTHING:
            ratio = round(self.tree.sizing.shares(queue.used, total)[0] / figures.guaranteed_share, 7)
        else:
            memory, vcores = queue.mib / total.memory_mib, queue.vcores / total.vcores
            ratio = (memory if memory > vcores else vcores) / figures.guaranteed_share
            ratio = (ratio * 1e7 + 0.5) // 1.0 / 1e7  # Hadoop's 32-bit floats see ties that ours would not.
        return ratio >= 1.0, -figures.priority, ratio, -figures.guaranteed_share, order

    def rank_app(self, app_part: AppPartition) -> Any:
        app = app_part.app
        return app_part.mib if app_part.leaf.ranks_by_use else -app.priority, app.serial

    def admission_limit(self, app: SchedulerApp) -> Limit | None:
        app_part, sizing = app.partitions[app.master_label], self.tree.sizing
        queue, size, spec = app_part.leaf, app.master_size or NOTHING, spec_of(app.queue)
        if queue.admitted_masters == NOTHING:
            return None
        own: Amounts = queue.figures.amounts
        key = "maximum-am-resource-percent"
        current = self.current_limit(queue) if queue.partition.label == NO_LABEL else NOTHING
        limit = amounts.master_limit(self.settings, own, current)
        if not sizing.fits(queue.admitted_masters + size, limit):
            return _limit(queue, key, own.master_share, limit, queue.admitted_masters, per_user=False)
        fraction = own.master_share
        if spec.user_limit_factor != -1:
            active = len(queue.users) - sum(not user.pending_mib for user in queue.users_with_masters)
            part = max(spec.user_limit_percent / 100, 1 / max(active, 1)) * spec.user_weights.get(app.user, 1)
            fraction = f32(f32(fraction * min(part, 1)) * spec.user_limit_factor)
        for_user = queue.guarantee.scaled(fraction, lambda amount: math.ceil(f32(amount)))
        limit = self._lesser(queue, self._rounded_up(for_user), limit)
        if not sizing.fits(app_part.user.admitted_masters + size, limit):
            return _limit(queue, key, own.master_share, limit, app_part.user.admitted_masters, per_user=True)
        return None

    def limits_users(self, leaf: QueuePartition) -> bool:
        figures: Figures = leaf.figures
        return figures.limits_users

    def user_limit(self, app_part: AppPartition, extra: Resource = NOTHING) -> Limit | None:
        if not spec_of(app_part.leaf).user_weights and self._plainly_within(app_part, extra):
            return None
        return self.tree.cache.derived((app_part.user, extra), lambda: self._user_limit(app_part, extra))

    def count_within_user_limit(self, app_part: AppPartition, size: Resource) -> int:
        figures: Figures = app_part.leaf.figures
        user, assured = app_part.user, figures.assured
        if spec_of(app_part.leaf).user_weights or user.named is not NOTHING:
            return 0
        count = (assured.memory_mib - user.mib) // size.memory_mib
        if not self.settings.counts_vcores:
            return count
        return min(count, (assured.vcores - user.vcores) // (size.vcores or 1))

    def user_ceiling(self, app_part: AppPartition) -> Limit:
        figures: Figures = app_part.leaf.figures
        weight = spec_of(app_part.leaf).user_weights.get(app_part.user.name, 1)
        if weight not in figures.user_ceilings:
            figures.user_ceilings[weight] = self._user_ceiling(app_part)
        return figures.user_ceilings[weight]

    def limit_for_user(
        self, app_part: AppPartition, extra: Resource = NOTHING, cap: Resource | None = None
    ) -> Resource:
        """What the application's user may have in its leaf, given who else is active there and `extra` more use."""
        queue, weights = app_part.leaf, spec_of(app_part.leaf).user_weights
        # An unmet ask under any label makes a user active. So does a master that is kept back, beside one that runs.
        waiting, there = queue.queue.waiting_users, queue.queue.partitions.values()
        others = {user.name for each in there for user in each.charged_users if user.unadmitted}
        others = {name for name in others if name not in waiting} if waiting else others or {app_part.user.name}
        active = (user for user in queue.charged_users if user.name in waiting or user.name in others)
        in_use = sum([user.used for user in active], extra)
        weight = _weight(waiting, weights) + _weight(others, weights)
        is_divided = spec_of(queue).user_limit_percent < 100
        queue_use = self._consumed(app_part, extra) if is_divided else queue.used + extra
        return self._weighted(app_part, self._user_share(queue, queue_use, in_use, weight or 1, cap))

    def _consumed(self, app_part: AppPartition, extra: Resource = NOTHING) -> Resource:
        """The use of an application's leaf, as users' limits count it: their dominant shares, of every resource."""
        queue, total = app_part.leaf, app_part.partition.nodes.capacity
        if not self.settings.counts_vcores:
            return queue.used + extra
        users = sorted({*queue.charged_users, app_part.user}, key=lambda user: user.serial)
        uses = [user.used + extra if user is app_part.user else user.used for user in users]
        return self._rounded_up(total.scaled(sum([self.tree.sizing.shares(use, total)[0] for use in uses]), math.ceil))

    def _limit_among_all_users(self, app_part: AppPartition) -> Resource:
        """What the application's user would have if the leaf were shared among all who have an application there."""
        queue, weights = app_part.leaf, spec_of(app_part.leaf).user_weights
        weight = _weight(queue.queue.by_user, weights)
        return self._weighted(app_part, self._user_share(queue, self._consumed(app_part), None, weight or 1))

    def current_limit(self, queue: QueuePartition) -> Resource:
        """The queue's maximum, cut to what its ancestors have left after the use of others."""
        limit, used = queue.maximum, queue.used
        for above in queue.ancestry[1:]:
            limit = component_min(limit, above.maximum - above.used + used)
        return self._rounded_down(excess(limit, NOTHING))

    def may_reserve(self, ask: PendingAsk) -> bool:
        return True

    def may_trade(self, ask: PendingAsk) -> bool:
        """One reservation must cover its user's excess, and Hadoop's search must not end at an earlier application.

        Unlike Hadoop's, an ask with a reservation for each of its containers always may, so no master is stuck.
        """
        own, leaf = ask.app_partition, ask.app_partition.leaf
        if ask.count <= len(ask.reservations):
            return True
        if (limit := self.user_limit(own)) and not self.tree.sizing.fits(limit.used - limit.limit, ask.size):
            return False
        bound = leaf.ancestry[-1].maximum
        for above, queue in pairwise(reversed(leaf.ancestry)):
            bound = self._lesser(leaf, queue.maximum, self._rounded_down(bound - above.used + queue.used))
        is_full, rank = not self._is_less(leaf, leaf.used, bound), self.rank_app(own)
        oldest = islice(leaf.apps, _OLDEST)
        for each in oldest if is_full else filter(attrgetter("asks"), oldest):
            is_ahead = each.app.admitted and not each.reservation_count and self.rank_app(each) < rank
            if is_ahead and (is_full or not (limit or self.user_limit(each))):
                return False
        return True

    def may_borrow(self, borrower: AppPartition) -> bool:
        """Users divide what they borrow as they do their own queue's room, but `user-limit-factor` does not apply."""
        limit = self.limit_for_user(borrower, cap=borrower.partition.nodes.capacity)
        return not self._is_less(borrower.leaf, limit, borrower.user.used)

    def locality_delays_ms(self, node_count: int) -> tuple[int, int]:
        rack = max(self._own.node_locality_delay, 0)
        anywhere = rack + max(self._own.rack_locality_additional_delay, 0)
        rack_ms, anywhere_ms = (min(missed * HEARTBEAT_MS // node_count, HEARTBEAT_MS) for missed in (rack, anywhere))
        return rack_ms, anywhere_ms

    def is_owed(self, queue: QueuePartition, extra: Resource = NOTHING) -> bool:
        wanted = queue.used + (self.tree.sizing.minimum if extra is NOTHING else extra)
        return bool(self._own.preemption) and self.tree.sizing.fits(wanted, queue.guarantee)

    def preemption_hint(self, queue: QueuePartition, size: Resource) -> str:
        sizing, total = self.tree.sizing, queue.partition.nodes.capacity
        if self._own.preemption and not sizing.fits(sizing.minimum, total.scaled(self._own.preemption.per_round)):
            return "; preemption cannot help, since total_preemption_per_round comes to less than one container"
        return super().preemption_hint(queue, size)

    def victims(self, now_ms: int) -> Iterable[Assignment]:
        if not self._own.preemption:
            return ()
        self.tree.cache.track(self._asked, self.tree.root)
        self.tree.cache.remember_summaries()
        chosen = preemption.Round(self._own.preemption, self, self._asked)
        chosen.choose(self.limit_for_user, self._limit_among_all_users)
        self._for_balance = chosen.for_balance
        return chosen.victims

    def warning_ms(self, victim: Assignment) -> int:
        """A node reservation goes at once, since nothing runs in it."""
        if victim.node.reservation is victim:
            return 0
        balance_ms = self._own.preemption.balance_warning_ms if self._own.preemption else 0
        return balance_ms if balance_ms > 0 and victim in self._for_balance else self.preemption_warning_ms

    def headroom(self, app_part: AppPartition) -> Resource:
        queue = app_part.leaf
        for_user = excess(self.limit_for_user(app_part), app_part.user.used)
        room = component_min(for_user, excess(self.current_limit(queue), queue.used))
        return component_min(self._rounded_down(room), super().headroom(app_part))

    def maximum_setting(self, queue: QueuePartition) -> str:
        label = queue.partition.label
        under_label = f"accessible-node-labels.{label}." if label else ""
        return f"{PREFIX}{queue.spec.path}.{under_label}maximum-capacity"

    def running_setting(self, queue: Queue | None, user: str) -> str:
        return f"{PREFIX}{queue.spec.path if queue else f'user.{user}'}.max-parallel-apps"

    def _user_limit(self, app_part: AppPartition, extra: Resource) -> Limit | None:
        queue, spec = app_part.leaf, spec_of(app_part.leaf)
        limit, used = self.limit_for_user(app_part, extra), app_part.user.used
        if not self._is_less(queue, limit, used + extra):
            return None
        if limit == self._weighted(app_part, queue.figures.ceiling):
            return _limit(queue, "user-limit-factor", spec.user_limit_factor, limit, used, per_user=True)
        return _limit(queue, "minimum-user-limit-percent", spec.user_limit_percent, limit, used, per_user=True)

    def _user_ceiling(self, app_part: AppPartition) -> Limit:
        queue, total = app_part.leaf, app_part.partition.nodes.capacity
        ceiling = self._weighted(app_part, queue.figures.ceiling)
        if self.settings.counts_vcores:  # A user is measured by their largest share, whichever that is.
            ceiling = total.scaled(self.tree.sizing.shares(ceiling, total)[0] + 1e-9)
        else:
            ceiling = Resource(ceiling.memory_mib, total.vcores, total.named)
        return _limit(queue, "user-limit-factor", spec_of(queue).user_limit_factor, ceiling, NOTHING, per_user=True)

    def _plainly_within(self, app_part: AppPartition, extra: Resource) -> bool:
        """Whether a user is clearly within their limit, without working it out. For churn.

        That is so if each resource is within what is assured, or else within the cap and the minimum percent of the
        use.
        """
        queue, user, counts_vcores = app_part.leaf, app_part.user, self.settings.counts_vcores
        figures: Figures = queue.figures
        mib, vcores = user.mib + extra.memory_mib, user.vcores + extra.vcores if counts_vcores else 0
        if counts_vcores and (user.named is not NOTHING or extra.named):
            return (user.used + extra).fits_in(figures.assured)
        if mib <= figures.assured.memory_mib and vcores <= figures.assured.vcores:
            return True
        part = spec_of(queue).user_limit_percent / 100
        return bool(
            mib <= min((queue.mib + extra.memory_mib) * part, figures.ceiling.memory_mib)
            and (not vcores or vcores <= min((queue.vcores + extra.vcores) * part, figures.ceiling.vcores))
        )

    def _user_share(
        self,
        queue: QueuePartition,
        queue_use: Resource,
        active_use: Resource | None,
        active_weight: float,
        cap: Resource | None = None,
    ) -> Resource:
        """A user's limit: an equal part of what the active have, at least the minimum percent, and at most the cap.

        With no `active_use`, it is the queue's whole room that is divided.
        """
        figures: Figures = queue.figures
        minimum, percent = self.tree.sizing.minimum, spec_of(queue).user_limit_percent
        current = figures.base if self._is_less(queue, queue_use, figures.base) else queue_use + minimum
        wanted = current if active_use is None else active_use + minimum
        equal = wanted if active_weight == 1 else wanted.scaled(1 / active_weight, math.ceil)
        floor = current if percent == 100 else current.scaled(percent).scaled(0.01, math.ceil)
        return self._rounded_up(self._lesser(queue, self._greater(queue, equal, floor), cap or figures.user_cap))

    def _weighted(self, app_part: AppPartition, limit: Resource) -> Resource:
        weight = spec_of(app_part.leaf).user_weights.get(app_part.user.name, 1)
        return limit if weight == 1 else self._rounded_down(limit.scaled(weight))

    def _is_less(self, queue: QueuePartition, one: Resource, other: Resource) -> bool:
        sizing, total = self.tree.sizing, queue.partition.nodes.capacity
        return sizing.shares(one, total) < sizing.shares(other, total)

    def _greater(self, queue: QueuePartition, one: Resource, other: Resource) -> Resource:
        return other if self._is_less(queue, one, other) else one

    def _lesser(self, queue: QueuePartition, one: Resource, other: Resource) -> Resource:
        return other if self._is_less(queue, other, one) else one

    def _rounded_up(self, amount: Resource) -> Resource:
        step = self.tree.sizing.minimum
        memory_mib = round_up(amount.memory_mib, step.memory_mib)
        return Resource(memory_mib, round_up(amount.vcores, step.vcores), amount.named)

    def _rounded_down(self, amount: Resource) -> Resource:
        step = self.tree.sizing.minimum
        return amount - Resource(amount.memory_mib % step.memory_mib, amount.vcores % step.vcores)
