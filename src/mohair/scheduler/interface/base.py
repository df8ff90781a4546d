"""What every part of the interface shares: the components, the time, and limits that are up to date."""

from collections.abc import Mapping

from mohair.model.queues import NO_LABEL, QueueSpec
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler import configuring
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.admission import Admission
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.allocator.search import Search
from mohair.scheduler.avoidance import Avoidance
from mohair.scheduler.explain.recent import Recent
from mohair.scheduler.explain.why import Explainer
from mohair.scheduler.limit_pacing import LimitPacing
from mohair.scheduler.opportunistic import Opportunistic
from mohair.scheduler.policy import Policy
from mohair.scheduler.preemption import Preemption
from mohair.scheduler.resizing import Increases
from mohair.scheduler.sizing import Sizing
from mohair.scheduler.state import Assignment
from mohair.scheduler.tree import Tree


class Base:
    """Holds the components."""

    def __init__(self, settings: SchedulerSettings) -> None:
        self.paused = False
        self.tree = Tree(Sizing(settings))
        self._cache = self.tree.cache
        self._accounting = Accounting(self.tree, configuring.make_policy(settings, self.tree))
        self.tree.set_queues(self.policy.root)
        self._pacing = LimitPacing(self.tree)
        self._admission = Admission(self._accounting)
        self._backfill = Backfill(self._accounting)
        self.recent = Recent(self._accounting)
        self._explainer = Explainer(self._accounting, self._admission, self._backfill, self.recent)
        self.preemption = Preemption(self._accounting)
        self.opportunistic = Opportunistic(self._accounting)
        self._increases = Increases(self._accounting, self._backfill, self.opportunistic)
        self.avoidance = Avoidance(self._accounting, self._backfill)
        self.grown: list[tuple[Assignment, Resource]] = []
        self._searches: dict[str, Search] = {}  # By label.
        self._labels: Mapping[str, bool] = {}
        self.shared_labels = sorted(settings.shared_labels)

    @property
    def policy(self) -> Policy:
        return self._accounting.policy

    @property
    def settings(self) -> SchedulerSettings:
        return self._accounting.policy.settings

    @property
    def wake_ms(self) -> int | None:
        wake_ms, due_ms = self._accounting.wake_ms, self.avoidance.due_ms
        if self._cache.limits_lag:
            wake_ms = min(wake_ms or self._pacing.until_ms, self._pacing.until_ms)
        return wake_ms if due_ms is None else min(wake_ms or due_ms, due_ms)

    def set_time(self, now_ms: int) -> None:
        self._accounting.now_ms = now_ms
        if (wake_ms := self._accounting.wake_ms) is not None and now_ms >= wake_ms:
            self._accounting.wake_ms = None
            self._cache.invalidate()
        if (due_ms := self.avoidance.due_ms) is not None and now_ms >= due_ms:
            self.avoidance.lapse()
        if self._cache.limits_lag and now_ms >= self._pacing.until_ms:
            self._cache.invalidate_limits()

    def shift_time(self, by_ms: int) -> None:
        """Move every time that the scheduler keeps, after a jump of the clock that is not to count as waiting."""
        self._accounting.shift_time(by_ms)
        self.preemption.shift_time(by_ms)
        self.policy.shift_time(by_ms)
        self.avoidance.shift_time(by_ms)
        self._pacing.until_ms += by_ms

    def refresh_limits(self) -> None:
        """Bring the queues' limits up to date. That waits until they are needed, so many nodes can join cheaply."""
        if self._cache.limits_valid:
            return
        if self._pacing.may_wait(self.policy, self._accounting.now_ms):
            self._cache.remember_limits(lag=True)
            self._plan_afresh()
        else:
            self._recompute_limits()
            self._apply_limits()

    def _use_queues(self, root: QueueSpec) -> None:
        self.policy.root, are_current = root, self._cache.limits_valid and not self._cache.limits_lag
        self.tree.set_queues(root)
        # A queue more or less changes no order within a leaf, and sorting those would cost the whole backlog.
        self._recompute_limits(keeps_leaves=are_current)

    def _recompute_limits(self, keeps_leaves: bool = False) -> None:
        """Work out the figures that follow from the queues and the nodes. It decides nothing, so can be undone."""
        self._cache.remember_limits()
        self._pacing.note_recomputed(self.policy, self._accounting.now_ms)
        for label, partition in self.tree.partitions.items():
            self._searches[label] = Search(self._accounting, self._backfill, partition)
            self.policy.recompute_limits(partition)
            partition.has_limits = False
            for queue in self.tree.queue_partitions(label):
                queue.bounded = not self.tree.sizing.fits(partition.nodes.capacity, queue.maximum)
                partition.has_limits |= queue.bounded or self.policy.limits_users(queue)
                if not (keeps_leaves and queue.spec.leaf):
                    queue.order_by(self.policy.user_ranking(queue) if queue.spec.leaf else None)

    def _apply_limits(self) -> None:
        """Act on new limits: gangs plan afresh, and applications that were kept back may start."""
        self._admission.reconsider()
        self._plan_afresh()

    def _plan_afresh(self) -> None:
        """Forget what was planned on the former nodes."""
        self._backfill.end_all()
        self.avoidance.apply_to_all()
        self._cache.invalidate()

    def _partition_for(self, label: str) -> str:
        return label if self.policy.has_labels and self.settings.labels_enabled else NO_LABEL
