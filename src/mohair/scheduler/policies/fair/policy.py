"""Hadoop's Fair scheduler. Grants follow an order; the shares feed only limits, reservations and preemption."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from mohair.model.errors import QueueRefusedError, YarnError
from mohair.model.queues import NO_LABEL, FairQueue, FairSettings, PlacementRequest, QueueSpec
from mohair.model.resources import NOTHING, Resource, component_min, excess
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.policies.fair import rules, shares
from mohair.scheduler.policies.fair.preemption import Starvation
from mohair.scheduler.policy import HEARTBEAT_MS, Limit, Policy
from mohair.scheduler.schedulable import Schedulable
from mohair.scheduler.sizing import measure
from mohair.scheduler.state import AppPartition, Assignment, Partition, PendingAsk, Queue, QueuePartition
from mohair.scheduler.tree import Tree


def spec_of(queue: Queue | QueuePartition) -> FairQueue:
    return queue.spec  # type: ignore[return-value]


def _running(leaf: QueuePartition) -> Iterator[AppPartition]:
    return (each for each in leaf.apps if each.app.running)


class Figures:
    """What ranking needs to know of a queue."""

    def __init__(self, queue: QueuePartition) -> None:
        spec = spec_of(queue)
        self.path = spec.path
        self.weight = spec.weight
        self.has_minimum = spec.minimum != NOTHING
        self.ranked_by_drf = queue.parent is not None and spec_of(queue.parent).policy == "drf"
        self.ranks_by_drf = spec.policy == "drf"


class Fair(Policy):
    """Hadoop's Fair scheduler. A queue's `guarantee` is its minResources.

    Fair shares are kept until an application starts or stops running, which churn at load 1.2 needs.
    """

    name = "FairScheduler"
    packs_for_masters = False
    starts_after_master = True
    reserves_nodes = True
    reserves_full_nodes = True
    limits_moves = True
    root: FairQueue

    def __init__(self, settings: SchedulerSettings, tree: Tree, own: FairSettings) -> None:
        super().__init__(settings, tree, own.root)
        self._own = own
        self._fair_shares: dict[Queue, Resource] = {}
        self._app_measures: dict[Queue, list[float]] = {}  # Of the share that each application in the leaf has.
        self._total = NOTHING
        self._total_mib = self._total_vcores = 1.0  # To divide by.
        self._max_reservations = 0
        self.fills_preferred = min(own.node_locality_threshold, own.rack_locality_threshold) >= 0
        self.user_max_running = own.user_max_running_apps
        self.starvation = Starvation(self, own.preemption) if own.preemption else None
        if own.preemption:
            self.preemption_interval_ms = own.preemption.interval_ms
            self.preemption_warning_ms = own.preemption.warning_ms

    def route(self, request: PlacementRequest) -> tuple[str, QueueSpec]:
        return rules.choose(self._own, self.root, request)

    def recreate_queue(self, path: str) -> None:
        self.root = rules.recreate_queue(self._own, self.root, path) or self.root

    def check_entry(self, queue: Queue, request: PlacementRequest, allowed: bool) -> None:
        path = queue.spec.path
        if not allowed:  # Unlike Capacity, Fair heeds its ACLs even when they are not enabled.
            raise QueueRefusedError(
                f"User {request.user} does not have permission to submit {request.id} to queue {path}", path
            )
        maximum = queue.partitions[NO_LABEL].maximum
        if self._total != NOTHING and not (maximum.memory_mib and maximum.vcores):
            raise QueueRefusedError(
                f"Cannot submit application {request.id} to queue {path}: its maxResources is zero", path
            )

    def check_named(self, queue: Queue, size: Resource) -> None:
        maximum = queue.partitions[NO_LABEL].maximum
        for name, _ in size.named:
            if self._total.get(name) and not maximum.get(name):
                raise YarnError(
                    f"Resource request is invalid, because the maxResources of {queue.spec.path} has no {name}. "
                    f"Write it as memory-mb=..., vcores=..., {name}=..."
                )

    def recompute_limits(self, partition: Partition) -> None:
        total = partition.nodes.capacity
        if partition.label == NO_LABEL:  # Any other is empty, and was left by an earlier policy.
            self._total = total
            self._total_mib, self._total_vcores = float(total.memory_mib or 1), float(total.vcores or 1)
            self._max_reservations = math.ceil(len(partition.nodes.by_id) * self._own.reservable_nodes - 1e-6)
            self._forget_shares()
        for queue in self.tree.queue_partitions(partition.label):
            minimum, maximum = shares.bounds(spec_of(queue), total)
            is_capped = bool(spec_of(queue).maximum.values) or spec_of(queue).maximum.others is not None
            queue.set_bounds(minimum, maximum, counts_vcores=True, is_capped=is_capped)
            queue.ranks_by_use = spec_of(queue).policy != "fifo" or not queue.spec.leaf
            queue.figures = Figures(queue)
            self.ranks_by_pending |= minimum != NOTHING

    def running_changed(self, queue: Queue) -> None:
        self._app_measures.pop(queue, None)
        if queue.running <= 1:  # It may have woken or gone idle.
            self._forget_shares()
        self.tree.cache.invalidate()
        if spec_of(queue).policy == "fifo":  # Another application may now have the whole share.
            self.tree.cache.forget_summaries(islice(_running(queue.partitions[NO_LABEL]), 2))

    def fair_share(self, queue: Queue) -> Resource:
        """A queue's part of the cluster among the queues that have a running application. Demand plays no part."""
        if len(queue.ancestry) == 1:
            return self._total
        if queue not in self._fair_shares:
            self._divide(queue.ancestry[1])
        return self._fair_shares[queue]

    def app_fair_share(self, leaf: QueuePartition, app_part: AppPartition | None) -> Resource:
        """An application's part of its leaf's fair share. With None, that of any that is not `favoured`."""
        queue = leaf.queue
        whole, policy = self.fair_share(queue), spec_of(queue).policy
        if policy == "fifo":
            return whole if app_part and app_part is self.favoured(leaf) else NOTHING
        parts = queue.running or 1
        if policy == "fair":
            return Resource(-(-whole.memory_mib // parts))
        if whole.named:
            return whole.scaled(1 / parts, math.ceil)
        return Resource(-(-whole.memory_mib // parts), -(-whole.vcores // parts))

    def favoured(self, leaf: QueuePartition) -> AppPartition | None:
        """The application that has all of a leaf's share, if that is first in, first out."""
        return next(_running(leaf), None) if spec_of(leaf).policy == "fifo" else None

    def is_below(self, queue: Queue, used: Resource, share: Resource) -> bool:
        """Whether one amount is less than another, as the leaf's policy compares them."""
        return self._measure(queue, used) < self._measure(queue, share)

    def is_below_share(self, app_part: AppPartition, used: Resource) -> bool:
        queue = app_part.leaf.queue
        if (due := self._app_measures.get(queue)) is None:
            due = self._measure(queue, self.app_fair_share(app_part.leaf, app_part))
            if spec_of(queue).policy != "fifo":
                self._app_measures[queue] = due
        return self._measure(queue, used) < due

    def rank_queue(self, queue: QueuePartition) -> Any:
        """Queues under their minimum go first, the furthest under before the rest; then by use over weight."""
        figures: Figures = queue.figures
        path, weight = figures.path, figures.weight
        if figures.ranked_by_drf:
            first, second = self._dominant(queue)
            if figures.has_minimum and (need := self._dominant_need(queue)):
                return 0, *need, path
        else:
            first, second = float(queue.mib), 0.0
            if figures.has_minimum and queue.mib < queue.guarantee.memory_mib:
                return 0, queue.mib / min(queue.guarantee.memory_mib, queue.mib + queue.pending_mib), 0, path
        return (1, first / weight, second / weight, path) if weight else (2, first, second, path)

    def rank_app(self, app_part: AppPartition) -> Any:
        figures: Figures = app_part.leaf.figures
        if figures.ranks_by_drf:
            first, second = self._dominant(app_part)
            return first, second, app_part.app.serial
        return app_part.mib if app_part.leaf.ranks_by_use else 0, 0, app_part.app.serial

    def master_limit(self, app_part: AppPartition, size: Resource) -> Limit | None:
        queue, fraction = app_part.leaf, spec_of(app_part.leaf).master_share
        if fraction is None:
            return None
        # Where the share of a resource is zero, as that of vcores is under `fair`, the free room stands in.
        fair, free = self.fair_share(queue.queue), component_min(super().headroom(app_part), queue.maximum)
        limit = fair.combine(free, lambda own, stand_in: own or stand_in).scaled(fraction, math.ceil)
        if (queue.masters + size).fits_in(limit):
            return None
        if not fair.memory_mib or queue.masters.memory_mib + size.memory_mib <= limit.memory_mib:
            self.tree.cache.invalidate_on_release()
        return Limit(queue, f"maxAMShare of {queue.spec.path}", f"{fraction:g}", limit, queue.masters)

    def could_reserve(self, ask: PendingAsk) -> bool:
        app_part = ask.app_partition
        if spec_of(app_part.leaf).policy == "fifo" and app_part is not self.favoured(app_part.leaf):
            return False
        return self._is_within_reservable(ask)

    def may_reserve(self, ask: PendingAsk) -> bool:
        app_part = ask.app_partition
        return self._is_within_reservable(ask) and self.is_below_share(app_part, app_part.used)

    def reserves_only_named(self, ask: PendingAsk) -> bool:
        """A host that the ask names is exempt from `reservable-nodes`."""
        return ask.app_partition.reservation_count >= self._max_reservations

    def locality_delays_ms(self, node_count: int) -> tuple[int, int]:
        if not self.fills_preferred:
            return 0, 0
        thresholds = self._own.node_locality_threshold, self._own.rack_locality_threshold
        rack, anywhere = (int(min(threshold, 1) * HEARTBEAT_MS) for threshold in thresholds)
        return rack, rack + anywhere

    def is_owed(self, queue: QueuePartition, extra: Resource = NOTHING) -> bool:
        spec, wanted = spec_of(queue), queue.used + (self.tree.sizing.minimum if extra is NOTHING else extra)
        defended = [
            (spec.fair_share_timeout_ms, self.fair_share(queue.queue)),
            (spec.min_share_timeout_ms, queue.guarantee),
        ]
        return bool(self.starvation) and any(
            timeout_ms is not None and not self.is_below(queue.queue, amount, wanted) for timeout_ms, amount in defended
        )

    def preemption_hint(self, queue: QueuePartition, size: Resource) -> str:
        if size.named and spec_of(queue).policy != "drf":  # Its share is of memory alone.
            return ""
        return super().preemption_hint(queue, size)

    def victims(self, now_ms: int) -> Iterable[Assignment]:
        if not self.starvation:
            return ()
        victims = self.starvation.victims(now_ms)
        self.preempted_for = {victim: starved for victim, starved in victims.items() if starved}
        return victims

    def shift_time(self, by_ms: int) -> None:
        if starvation := self.starvation:
            starvation.since_ms = {starved: since_ms + by_ms for starved, since_ms in starvation.since_ms.items()}

    def is_timing(self) -> bool:
        return bool(self.starvation and self.starvation.timing)

    def headroom(self, app_part: AppPartition) -> Resource:
        queue, nodes = app_part.leaf, app_part.partition.nodes
        free = super().headroom(app_part)
        for node in {node for name in app_part.app.blacklist for node in nodes.by_location.get(name, ())}:
            free -= node.free
        room, unused = component_min(free, queue.maximum - queue.used), self.fair_share(queue.queue) - queue.used
        if spec_of(queue).policy != "drf":
            unused = Resource(unused.memory_mib, room.vcores, room.named)
        return excess(component_min(room, unused), NOTHING)

    def entitlement(self, queue: QueuePartition) -> Resource:
        return self.fair_share(queue.queue).combine(queue.guarantee, max)

    def steady_share(self, queue: QueuePartition) -> Resource:
        if not (parent := queue.parent):
            return self._total
        return self.steady_parts(parent.queue, self.steady_share(parent))[queue.queue]

    def steady_parts(self, parent: Queue, whole: Resource) -> dict[Queue, Resource]:
        """Divide an amount among all of a parent's children, whether or not they are busy."""
        return self._parts(parent, whole, list(parent.children.values()))

    def maximum_setting(self, queue: QueuePartition) -> str:
        return f"maxResources of {queue.spec.path}"

    def running_setting(self, queue: Queue | None, user: str) -> str:
        return f"maxRunningApps of {queue.spec.path if queue else f'the user {user}'}"

    def _is_within_reservable(self, ask: PendingAsk) -> bool:
        """Whether an ask is large enough to reserve a node, and its application has not reserved too many."""
        app_part, threshold = ask.app_partition, self._own.reservation_threshold
        if app_part.reservation_count >= self._max_reservations and not ask.preferred:
            return False
        return threshold == NOTHING or not self.is_below(app_part.leaf.queue, ask.size, threshold)

    def _measure(self, queue: Queue, amount: Resource) -> list[float]:
        """What the leaf's policy compares amounts by."""
        return measure(amount, self._total, dominant=spec_of(queue).policy == "drf")

    def _forget_shares(self) -> None:
        self._fair_shares.clear()
        self._app_measures.clear()

    def _dominant(self, member: Schedulable) -> tuple[float, float]:
        """The two largest fractions of the cluster that a queue or an application uses."""
        if member.named is not NOTHING:
            fractions = self.tree.sizing.shares(member.used, self._total)
            return fractions[0], fractions[1]
        memory, vcores = member.mib / self._total_mib, member.vcores / self._total_vcores
        return (memory, vcores) if memory >= vcores else (vcores, memory)

    def _dominant_need(self, queue: QueuePartition) -> tuple[float, float] | None:
        """How far a queue is towards its minimum, if it is under that in its dominant resource."""
        used, least, total = queue.used, queue.guarantee, self._total
        kinds = [(used.memory_mib, least.memory_mib, total.memory_mib), (used.vcores, least.vcores, total.vcores)]
        kinds += [(used.get(name), least.get(name), whole) for name, whole in total.named]
        first, second, *_ = sorted(kinds, key=lambda kind: -kind[0] / (kind[2] or 1))
        return (first[0] / first[1], second[0] / second[1] if second[1] else math.inf) if first[0] < first[1] else None

    def _divide(self, parent: Queue) -> None:
        active = [child for child in parent.children.values() if child.running]
        parts = self._parts(parent, self.fair_share(parent), active)
        self._fair_shares |= dict.fromkeys(parent.children.values(), NOTHING) | parts

    def _parts(self, parent: Queue, whole: Resource, children: list[Queue]) -> dict[Queue, Resource]:
        claims = [(spec_of(child).weight, child.partitions[NO_LABEL]) for child in children]
        memory = shares.divide(whole.memory_mib, [(w, s.guarantee.memory_mib, s.maximum.memory_mib) for w, s in claims])
        parts = [Resource(amount) for amount in memory]
        if spec_of(parent).policy == "drf":
            vcores = shares.divide(whole.vcores, [(w, s.guarantee.vcores, s.maximum.vcores) for w, s in claims])
            parts = [part + Resource(0, amount) for part, amount in zip(parts, vcores, strict=True)]
            for name, amount in whole.named:
                named = shares.divide(amount, [(w, s.guarantee.get(name), s.maximum.get(name)) for w, s in claims])
                parts = [part + Resource(named=((name, each),)) for part, each in zip(parts, named, strict=True)]
        return dict(zip(children, parts, strict=True))
