"""What reports say of a queue's or an application's part of the cluster."""

from mohair.model.queues import CapacityQueue, FairQueue
from mohair.model.records import QueueReport
from mohair.model.resources import NOTHING, Resource, lesser
from mohair.scheduler.books import Seat, Share
from mohair.scheduler.policy import Policy


def queue_report(policy: Policy, share: Share) -> QueueReport:
    spec, total, parent = share.queue.spec, share.partition.hosts.capacity, share.parent or share
    guarantee, maximum = policy.entitlement(share), lesser(share.maximum, total)
    children = tuple(queue_report(policy, child) for child in share.children)
    asked = [_asked(seat) for seat in share.waiting.members()] if spec.leaf else [child.pending for child in children]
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


def percentages(policy: Policy, seat: Seat) -> tuple[float, float]:
    """What it uses of its queue's guarantee, and of the partition."""
    share, used = seat.share, seat.used
    return 100 * _fraction(share, used, policy.entitlement(share)), 100 * _of_partition(share, used)


def _asked(seat: Seat) -> Resource:
    return sum((demand.size * demand.count for demand in seat.all_demands()), NOTHING)


def _is_preemptable(share: Share) -> bool:
    return isinstance(share.queue.spec, CapacityQueue | FairQueue) and share.queue.spec.preemptable


def _of_partition(share: Share, amount: Resource) -> float:
    hosts = share.partition.hosts
    return hosts.sizing.shares(amount, hosts.capacity)[0]


def _fraction(share: Share, part: Resource, whole: Resource) -> float:
    of_whole = _of_partition(share, whole)
    return _of_partition(share, part) / of_whole if of_whole else 0.0
