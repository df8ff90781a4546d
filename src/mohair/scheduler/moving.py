"""Taking an application to another queue, with all that it holds and asks for."""

from collections.abc import Sequence

from mohair.model.errors import AccessDeniedError, YarnError
from mohair.model.queues import Applicant
from mohair.scheduler.admission import Admission, may_submit
from mohair.scheduler.books import Claimant, Placement, Queue
from mohair.scheduler.ledger import Ledger


def destination(ledger: Ledger, claimant: Claimant, name: str, user: str, groups: tuple[str, ...]) -> Queue:
    """The leaf that `name` means, if `user` may move the claimant there. No queue is created for a move."""
    policy = ledger.policy
    if not policy.settings.queues:
        raise YarnError(f"{policy.name} does not support moving apps between queues")
    named = [queue for queue in ledger.tree.called(name, policy.has_short_names) if queue.spec.leaf]
    if not named or (len(named) > 1 and named[0].spec.path not in (name, f"root.{name}")):
        raise YarnError(f"Target queue {name} not found or is not a leaf queue.")
    target = named[0]
    if target is claimant.queue:
        return target
    if policy.settings.acls_enabled and not may_submit(target, user, groups):
        raise AccessDeniedError(f"User {user} cannot submit applications to {name} while moving {claimant.id}")
    policy.check_entry(target, Applicant(id=str(claimant.id), user=claimant.user, groups=(), queue=name), allowed=True)
    for label in (claimant.label, *claimant.seats):
        if label and not policy.may_use_label(target, label):
            raise YarnError(f"The queue {target.spec.path} may not use the label {label!r}, as {claimant.id} does")
    for queue in target.line if policy.limits_moves else ():
        if queue in claimant.queue.line:
            break
        most, share = queue.spec.max_running_apps, queue.shares[claimant.label]
        full = most is not None and queue.running >= most
        if full or not (share.used + claimant.used).fits_in(share.maximum):
            raise YarnError(
                f"Moving {claimant.id} to queue {target.spec.path} would violate queue "
                f"{'maxRunningApps' if full else 'maxShare'} constraints on queue {queue.spec.path}"
            )
    return target


def move(ledger: Ledger, admission: Admission, claimant: Claimant, held: Sequence[Placement], target: Queue) -> None:
    """One that has begun stays past the limits on applications and masters. Its gangs wait afresh."""
    demands, source = claimant.demands, claimant.queue
    for demand in demands.values():
        ledger.trim_holds(demand, 0)
    claimant.demands = {}
    ledger.review(claimant)
    for placement in held:
        ledger.charge(placement, -1)
    admission.leave(claimant)
    claimant.queue, claimant.queue_name, claimant.demands = target, target.spec.path, demands
    for demand in (*demands.values(), *(placement.demand for placement in held)):
        demand.seat = ledger.seat(claimant, demand.seat.share.partition.label)
    for placement in held:
        placement.seat = ledger.seat(claimant, placement.host.label)
        ledger.charge(placement, 1)
    admission.enter(claimant, begun=bool(held))
    admission.refill(source)
    ledger.unsettle()
