"""The calls that read the scheduler, and decide nothing."""

from collections.abc import Callable

from mohair.model.pending import PendingReason
from mohair.model.queue_names import resolve
from mohair.model.queues import DEPTH_LIMIT, NO_LABEL
from mohair.model.records import NodeReport, QueueReport
from mohair.model.requests import Ask, AskKey
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler import feasibility, reports
from mohair.scheduler.explain import pending_reason
from mohair.scheduler.explain.obstacles import Obstacle, unusable
from mohair.scheduler.interface.applications import Applications
from mohair.scheduler.state import PendingAsk, QueuePartition, SchedulerApp, SchedulerNode


class Questions(Applications):
    """What there is room for, why an application waits, and how the queues stand."""

    def is_anyone_waiting(self) -> bool:
        return any(queue.pending_mib for queue in self.tree.root.partitions.values())

    def maximum(self, app: SchedulerApp | None = None) -> Resource:
        """The largest container that may be asked for, in the application's queue or else in any."""
        return self.tree.sizing.maximum(app.queue.spec if app else None)

    def headroom(self, app: SchedulerApp) -> Resource:
        self.refresh_limits()
        return self.policy.headroom(self._accounting.app_partition(app, app.label))

    def percentages(self, app: SchedulerApp) -> tuple[float, float]:
        """What an application uses of its queue's guarantee, and of the cluster, under its own label."""
        self.refresh_limits()
        app_part = app.partitions.get(app.label)
        return reports.percentages(self.policy, app_part) if app_part else (0.0, 0.0)

    def explain(self, app: SchedulerApp) -> str:
        """What an application is waiting for, in words. Empty if nothing."""
        self.refresh_limits()
        return self._explainer.explain(app) or self._increases.explain(app) or self.opportunistic.explain(app)

    def cause(self, app: SchedulerApp) -> PendingReason | None:
        """The kind of thing that an application is waiting for, which is cheaper to find than `explain`."""
        self.refresh_limits()
        cause = pending_reason.cause(self._accounting, self._backfill, app)
        if not cause and app.opportunistic_asks and any(ask.count for ask in app.opportunistic_asks.values()):
            return PendingReason.CLUSTER_FULL
        return cause

    def could_use(self, app: SchedulerApp, node: NodeReport) -> bool:
        """Whether a node, if it took work and were idle, could have any container that an application asks for."""
        idle = SchedulerNode(node.id, node.rack, node.capacity, node.label, self._partition_for(node.label))
        idle.traits, is_shared = node.traits, idle.label in self.shared_labels
        asks = (ask for ask in app.asks.values() if is_shared or ask.app_partition.partition.label == idle.label)
        return any(unusable(ask, idle) in (Obstacle.NONE, Obstacle.AVOIDED) for ask in asks)

    def obstacle(self, app: SchedulerApp, size: Resource) -> str | None:
        """Why an application could not have one such container even on an idle cluster. Raises as `check` does."""
        size = self.check(app, [Ask(AskKey(), size, 1)])[0].size
        app_part = self._accounting.app_partition(app, app.label)
        return feasibility.obstacle(self.policy, app_part, [(PendingAsk(AskKey(), size, app_part), 1)])

    def steady_share(self, path: str) -> Resource:
        """What the queue gets, under all labels together, when every queue is busy."""
        self.refresh_limits()
        return sum(map(self.policy.steady_share, self.tree.queues[path].partitions.values()), NOTHING)

    def report(
        self,
        label: str = NO_LABEL,
        name: str = "root",
        depth: int = DEPTH_LIMIT,
        pending_of: Callable[[QueuePartition], Resource] = reports.pending_in,
    ) -> QueueReport | None:
        """Report on a queue and `depth` generations beneath it. Of several with one short name, it takes the first."""
        self.refresh_limits()
        if not (paths := resolve(name, self.tree.queues)):
            return None
        by_label = self.tree.queues[paths[0]].partitions
        return reports.queue_report(self.policy, by_label[label if label in by_label else NO_LABEL], depth, pending_of)
