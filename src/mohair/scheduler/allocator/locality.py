"""How far from the hosts that it names an ask may go, having waited as long as it has."""

from collections.abc import Iterator

from mohair.model.requests import ANYWHERE
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.state import PendingAsk, SchedulerNode


def nearby(accounting: Accounting, demand: PendingAsk) -> Iterator[SchedulerNode]:
    """The hosts that it names, and then, if it has waited enough for those, the rest of its racks."""
    hosts = demand.app_partition.leaf.partition.nodes
    named = False
    for name in demand.preferred:
        if name[:1] != "/" and (there := hosts.by_location.get(name)):
            named = True
            yield from there
    if not named or _has_waited(accounting, demand, accounting.policy.locality_delays_ms(len(hosts.by_id))[0]):
        for rack in demand.preferred:
            if rack.startswith("/") and rack not in demand.closed:
                yield from hosts.by_location.get(rack, ())


def may_go_anywhere(accounting: Accounting, demand: PendingAsk) -> bool:
    """Nothing waits for a place that the cluster does not have."""
    if ANYWHERE in demand.closed:
        return False
    if not demand.preferred:
        return True
    hosts = demand.app_partition.leaf.partition.nodes
    if not any(hosts.by_location.get(place) for place in demand.preferred):
        return True
    return _has_waited(accounting, demand, accounting.policy.locality_delays_ms(len(hosts.by_id))[1])


def _has_waited(accounting: Accounting, demand: PendingAsk, delay_ms: int) -> bool:
    due_ms = demand.since_ms + delay_ms
    if due_ms > accounting.now_ms:
        accounting.wake_ms = min(accounting.wake_ms or due_ms, due_ms)
    return due_ms <= accounting.now_ms
