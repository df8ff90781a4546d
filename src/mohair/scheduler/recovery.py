"""Restores what a previous manager had admitted and granted. No limit is tested again."""

from collections.abc import Iterable, Sequence

from mohair.model.constraints import PlacementConstraint
from mohair.model.errors import InputError
from mohair.model.ids import NodeId
from mohair.model.saved import SavedApplication
from mohair.model.tracking import GANG_TAG, RunningContainer
from mohair.scheduler.accounting import MASTER_KEY, Accounting
from mohair.scheduler.admission import Admission, tagged_gang
from mohair.scheduler.state import Assignment, PendingAsk, SchedulerApp


def recreate_queues(accounting: Accounting, applications: Sequence[SavedApplication]) -> None:
    """Create again the queues that rules had made. Raises if the queue file has no place for an application."""
    tree = accounting.tree
    for path in {saved.scheduling_state.queue_path: None for saved in applications}:
        if path not in tree.queues:
            accounting.policy.recreate_queue(path)
    tree.set_queues(accounting.policy.root)
    for saved in applications:
        if not (queue := tree.queues.get(saved.scheduling_state.queue_path)) or not queue.spec.leaf:
            raise InputError(
                f"{saved.report.id} is unfinished in {saved.scheduling_state.queue_path}, "
                "which is no longer a leaf queue. "
                "Put the queue back until it ends, or start with yarn.resourcemanager.recovery.enabled=false, "
                "which fails every unfinished application"
            )


def readmit(
    accounting: Accounting, admission: Admission, applications: Sequence[SavedApplication]
) -> list[SchedulerApp]:
    """Enter saved applications, which are in the order of their submission, into their queues."""
    apps = [_app(accounting, admission, saved) for saved in applications]
    # Those that had been let in come first, or one that waited might take their place under a limit.
    for begun in (True, False):
        for app, saved in zip(apps, applications, strict=True):
            if saved.scheduling_state.admitted is begun:
                admission.enter(app, begun)
    return apps


def adopt(
    accounting: Accounting,
    app: SchedulerApp,
    node_id: NodeId,
    container: RunningContainer,
    for_master: bool,
    gang: dict[Assignment, None] | None,
) -> Assignment:
    node = accounting.tree.nodes[node_id]
    app_part = accounting.app_partition(app, node.label)
    ask = PendingAsk(MASTER_KEY if for_master else container.key, container.size, app_part, for_master)
    if tags := tuple(tag for tag in container.tags if not tag.startswith(GANG_TAG)):
        ask.rule = PlacementConstraint(tags)
    assignment = accounting.occupy(ask, node, gang)
    if not for_master and app.first_gang:
        app.first_gang = 0
        accounting.rebuild_pending(app)
    return assignment


def requeue_gangs(accounting: Accounting, apps: Iterable[SchedulerApp]) -> None:
    """Have these applications' gangs wait afresh, in this order."""
    for app in apps:
        if any(app_part.gangs for app_part in app.partitions.values()):
            asks, app.asks = app.asks, {}
            accounting.rebuild_pending(app)
            app.asks = asks
            accounting.rebuild_pending(app)


def _app(accounting: Accounting, admission: Admission, saved: SavedApplication) -> SchedulerApp:
    report, scheduling_state = saved.report, saved.scheduling_state
    queue = accounting.tree.queues[scheduling_state.queue_path]
    app = SchedulerApp(report.id, admission.next_serial(), report.user, queue, saved.submission)
    app.queue_name, app.priority = report.queue, report.priority
    app.label, app.master_label = report.label, report.master_label
    app.master_size, app.worker_headroom = scheduling_state.master_size, scheduling_state.worker_headroom
    if not scheduling_state.working_ms:
        app.first_gang = tagged_gang(app.tags)
    elif app.timeout_ms:
        app.ends_ms = scheduling_state.working_ms + app.timeout_ms
    return app
