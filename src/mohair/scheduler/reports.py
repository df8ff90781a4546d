"""What reports say of a queue's or an application's part of the cluster."""

from mohair.model.queues import CapacityQueue, FairQueue
from mohair.model.records import QueueReport
from mohair.model.resources import NOTHING, Resource, lesser
from mohair.scheduler.policies.base import Policy
from mohair.scheduler.state import AppPartition, QueuePartition


def queue_report(policy: Policy, share: QueuePartition) -> QueueReport:
    spec, total, parent = share.queue.spec, share.partition.nodes.capacity, share.parent or share
    guarantee, maximum = policy.entitlement(share), lesser(share.maximum, total)
    children = tuple(queue_report(policy, child) for child in share.children)
    asked = (
        [_asked(app_partition) for app_partition in share.waiting.members()]
        if spec.leaf
        else [child.pending for child in children]
    )
    return QueueReport(
        name=spec.name,
        path=spec.path,
        capacity=_fraction(share, guarantee, policy.entitlement(parent)),
        maximum_capacity=_fraction(share, maximum, lesser(parent.maximum, total)),
        used_capacity=_fraction(share, share.used, guarantee),
        running=not spec.stopped,
        guarantee=guarantee,
        maximum=maximum,
        used=share.used,
        pending=sum(asked, NOTHING),
        applications=share.queue.applications,
        scheduler=policy.name,
        labels=tuple(sorted(spec.labels)) if isinstance(spec, CapacityQueue) else (),
        preemptable=bool(policy.preemption_interval_ms) and _is_preemptable(share),
        weight=spec.weight if isinstance(spec, FairQueue) else -1,
        max_running_apps=spec.max_running_apps,
        children=children,
    )


def percentages(policy: Policy, app_partition: AppPartition) -> tuple[float, float]:
    """What it uses of its queue's guarantee, and of the partition."""
    share, used = app_partition.leaf, app_partition.used
    return 100 * _fraction(share, used, policy.entitlement(share)), 100 * _of_partition(share, used)


def _asked(app_partition: AppPartition) -> Resource:
    return sum((demand.size * demand.count for demand in app_partition.all_asks()), NOTHING)


def _is_preemptable(share: QueuePartition) -> bool:
    return isinstance(share.queue.spec, CapacityQueue | FairQueue) and share.queue.spec.preemptable


def _of_partition(share: QueuePartition, amount: Resource) -> float:
    hosts = share.partition.nodes
    return hosts.sizing.shares(amount, hosts.capacity)[0]


def _fraction(share: QueuePartition, part: Resource, whole: Resource) -> float:
    of_whole = _of_partition(share, whole)
    return _of_partition(share, part) / of_whole if of_whole else 0.0
