"""What reports say of a queue's or an application's part of the cluster."""

from collections.abc import Callable

from mohair.model.queues import ANY_LABEL, DEPTH_LIMIT, CapacityQueue, FairQueue
from mohair.model.records import QueueReport
from mohair.model.resources import Resource, component_min
from mohair.scheduler.policy import Policy
from mohair.scheduler.state import AppPartition, QueuePartition, total_asked


def pending_in(queue: QueuePartition) -> Resource:
    """What the active applications in a queue and beneath it wait for. It goes through them all."""
    return total_asked([ask for app_part in queue.all_apps() for ask in app_part.all_asks()])


def queue_report(
    policy: Policy,
    queue: QueuePartition,
    depth: int = DEPTH_LIMIT,
    pending_of: Callable[[QueuePartition], Resource] = pending_in,
) -> QueueReport:
    """Report on a queue, with `depth` generations of children."""
    spec, total, parent = queue.spec, queue.partition.nodes.capacity, queue.parent or queue
    guarantee, maximum = policy.entitlement(queue), component_min(queue.maximum, total)
    children = tuple(queue_report(policy, child, depth - 1, pending_of) for child in queue.children) if depth else ()
    preempts = bool(policy.preemption_interval_ms)
    labels = spec.labels if isinstance(spec, CapacityQueue) else {ANY_LABEL} if policy.has_labels else ()
    return QueueReport(
        name=spec.name,
        path=spec.path,
        capacity=_fraction(queue, guarantee, policy.entitlement(parent)),
        maximum_capacity=_fraction(queue, maximum, component_min(parent.maximum, total)),
        used_capacity=_fraction(queue, queue.used, guarantee),
        running=not spec.stopped,
        guarantee=guarantee,
        maximum=maximum,
        used=queue.used,
        pending=pending_of(queue),
        applications=queue.queue.applications,
        scheduler=policy.name,
        labels=tuple(sorted(labels)),
        preemptable=preempts and isinstance(spec, CapacityQueue | FairQueue) and spec.preemptable,
        preempts_inside=policy.preempts_inside_queues and isinstance(spec, CapacityQueue) and spec.may_preempt_inside,
        weight=spec.weight if isinstance(spec, FairQueue) else -1,
        max_running_apps=spec.max_running_apps,
        children=children,
    )


def percentages(policy: Policy, app_part: AppPartition) -> tuple[float, float]:
    """What an application uses of its queue's guarantee, and of the partition."""
    queue, used = app_part.leaf, app_part.used
    return 100 * _fraction(queue, used, policy.entitlement(queue)), 100 * _of_partition(queue, used)


def _of_partition(queue: QueuePartition, amount: Resource) -> float:
    nodes = queue.partition.nodes
    return nodes.sizing.shares(amount, nodes.capacity)[0]


def _fraction(queue: QueuePartition, part: Resource, whole: Resource) -> float:
    of_whole = _of_partition(queue, whole)
    return _of_partition(queue, part) / of_whole if of_whole else 0.0
