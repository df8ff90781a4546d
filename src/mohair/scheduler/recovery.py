"""Restores the applications and containers that a previous manager had. No limit is tested again."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from mohair.model.constraints import PlacementConstraint
from mohair.model.errors import InputError
from mohair.model.requests import ExecutionType
from mohair.model.saved import SavedApplication
from mohair.model.tracking import GANG_TAG, RunningContainer
from mohair.scheduler.accounting import MASTER_KEY, Accounting
from mohair.scheduler.admission import Admission, tagged_gang
from mohair.scheduler.opportunistic import Opportunistic
from mohair.scheduler.state import Assignment, Peers, PendingAsk, SchedulerApp, SchedulerNode


def recreate_queues(accounting: Accounting, applications: Sequence[SavedApplication]) -> None:
    """Create again the queues that rules had made. Raises if the queue file has no place for an application."""
    tree = accounting.tree
    for path in {saved.scheduling_state.queue_path: None for saved in applications}:
        if path not in tree.queues:
            accounting.policy.recreate_queue(path)
    tree.set_queues(accounting.policy.root)
    for saved in applications:
        path = saved.scheduling_state.queue_path
        if path not in tree.queues or not tree.queues[path].spec.leaf:
            raise InputError(
                f"{saved.report.id} is unfinished in {path}, which is no longer a leaf queue. "
                "Put the queue back until it ends, or start with yarn.resourcemanager.recovery.enabled=false, "
                "which fails every unfinished application"
            )


def readmit(accounting: Accounting, admission: Admission, saved_apps: Sequence[SavedApplication]) -> list[SchedulerApp]:
    """Enter saved applications, which are in the order of their submission, into their queues."""
    apps = [_app(accounting, admission, saved) for saved in saved_apps]
    # Those that had been let in come first, or one that waited might take their place under a limit.
    for begun in (True, False):
        for app, saved in zip(apps, saved_apps, strict=True):
            if saved.scheduling_state.admitted is begun:
                admission.enter(app, begun)
    return apps


def adopt(
    accounting: Accounting,
    opportunistic: Opportunistic,
    app: SchedulerApp,
    node: SchedulerNode,
    container: RunningContainer,
    for_master: bool,
    gang: Peers | None,
) -> Assignment:
    """Take back a running container. A master's and a hosted job's are guaranteed, whatever their node says."""
    key = MASTER_KEY if for_master else container.key
    if app.daemons is not None:
        key = replace(key, execution_type=ExecutionType.GUARANTEED)
    ask = PendingAsk(key, container.size, accounting.app_partition(app, node.label), for_master)
    if tags := tuple(tag for tag in container.tags if not tag.startswith(GANG_TAG)):
        ask.rule = PlacementConstraint(tags)
    is_opportunistic = key.execution_type is ExecutionType.OPPORTUNISTIC
    assignment = opportunistic.occupy(ask, node) if is_opportunistic else accounting.occupy(ask, node, gang)
    if not for_master and app.first_gang:
        app.first_gang = 0
        accounting.rebuild_pending(app)
    return assignment


def requeue_gangs(accounting: Accounting, apps: Iterable[SchedulerApp]) -> None:
    for app in apps:
        if any(app_part.gangs for app_part in app.partitions.values()):
            asks, app.asks = app.asks, {}
            accounting.rebuild_pending(app)
            app.asks = asks
            accounting.rebuild_pending(app)


def _app(accounting: Accounting, admission: Admission, saved: SavedApplication) -> SchedulerApp:
    report, scheduling_state = saved.report, saved.scheduling_state
    queue = accounting.tree.queues[scheduling_state.queue_path]
    app = admission.arrival(report.id, report.user, queue, saved.submission)
    app.queue_name, app.priority = report.queue, report.priority
    app.label, app.master_label = report.label, report.master_label
    app.master_size, app.worker_headroom = scheduling_state.master_size, scheduling_state.worker_headroom
    if not scheduling_state.working_ms:
        app.first_gang = tagged_gang(app.tags)
    elif app.timeout_ms:
        app.ends_ms = scheduling_state.working_ms + app.timeout_ms
    return app
