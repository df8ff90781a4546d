"""Takes an application to another queue, with all that it holds and asks for."""

from collections.abc import Sequence

from mohair.model.errors import AccessDeniedError, YarnError
from mohair.model.queue_names import resolve
from mohair.model.queues import PlacementRequest
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.admission import Admission, may_submit
from mohair.scheduler.policy import Policy
from mohair.scheduler.state import Assignment, Queue, SchedulerApp


def destination(policy: Policy, app: SchedulerApp, name: str, user: str, groups: tuple[str, ...]) -> Queue:
    """The leaf that `name` means, if `user` may move the application there. No queue is created for a move."""
    if not policy.settings.queues:
        raise YarnError(f"{policy.name} does not support moving apps between queues")
    queues = policy.tree.queues
    named = [queues[path] for path in resolve(name, queues, policy.has_short_names) if queues[path].spec.leaf]
    if len(named) != 1:
        raise YarnError(f"Target queue {name} not found or is not a leaf queue.")
    target = named[0]
    if target is app.queue:
        return target
    if policy.settings.acls_enabled and not may_submit((each.spec for each in target.ancestry), user, groups):
        raise AccessDeniedError(f"User {user} cannot submit applications to {name} while moving {app.id}")
    policy.check_entry(target, PlacementRequest(id=str(app.id), user=app.user, groups=(), queue=name), allowed=True)
    for label in (app.label, *app.partitions):
        if label and not policy.may_use_label(target, label):
            raise YarnError(f"The queue {target.spec.path} may not use the label {label!r}, as {app.id} does")
    for queue in target.ancestry if policy.limits_moves else ():
        if queue in app.queue.ancestry:
            break
        max_running, own = queue.spec.max_running_apps, queue.partitions[app.label]
        full = max_running is not None and queue.running >= max_running
        if full or not (own.used + app.used).fits_in(own.maximum):
            raise YarnError(
                f"Moving {app.id} to queue {target.spec.path} would violate queue "
                f"{'maxRunningApps' if full else 'maxShare'} constraints on queue {queue.spec.path}"
            )
    return target


def move(
    accounting: Accounting, admission: Admission, app: SchedulerApp, held: Sequence[Assignment], target: Queue
) -> None:
    """Move an application, whose gangs then wait afresh. One that has begun stays running and admitted."""
    asks, source = app.asks, app.queue
    for ask in asks.values():
        accounting.trim_reservations(ask, 0)
    app.asks = {}
    accounting.rebuild_pending(app)
    charged = [assignment for assignment in held if not assignment.is_opportunistic]
    for assignment in charged:
        accounting.charge(assignment, -1)
    admission.leave(app)
    app.queue, app.queue_name, app.asks = target, target.spec.path, asks
    for ask in (*app.all_asks(), *(assignment.ask for assignment in held)):
        ask.app_partition = accounting.app_partition(app, ask.app_partition.partition.label)
    for assignment in held:
        assignment.app_partition = accounting.app_partition(app, assignment.node.label)
    for assignment in charged:
        accounting.charge(assignment, 1)
    admission.enter(app, begun=bool(charged))
    admission.refill(source, app.user)
    accounting.cache.invalidate()
