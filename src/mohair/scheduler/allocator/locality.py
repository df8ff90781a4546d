"""Delay scheduling: how far from the nodes that it names an ask may go, having waited as long as it has."""

from collections.abc import Iterator

from mohair.model.requests import ANYWHERE
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.state import PendingAsk, SchedulerNode


def nearby(accounting: Accounting, ask: PendingAsk) -> Iterator[SchedulerNode]:
    """The nodes that an ask names, and then, if it has waited enough for those, the rest of its racks."""
    nodes = ask.app_partition.partition.nodes
    named = False
    for name in ask.preferred:
        if not name.startswith("/") and (there := nodes.by_location.get(name)):
            named = True
            yield from there
    if not named or _has_waited(accounting, ask, accounting.policy.locality_delays_ms(len(nodes.by_id))[0]):
        for rack in ask.preferred:
            if rack.startswith("/") and rack not in ask.closed:
                yield from nodes.by_location.get(rack, ())


def may_go_anywhere(accounting: Accounting, ask: PendingAsk) -> bool:
    """Whether an ask may take any node by now. Nothing waits for a place that the cluster does not have."""
    if ANYWHERE in ask.closed:
        return False
    if not ask.preferred:
        return True
    nodes = ask.app_partition.partition.nodes
    if not any(nodes.by_location.get(place) for place in ask.preferred):
        return True
    return _has_waited(accounting, ask, accounting.policy.locality_delays_ms(len(nodes.by_id))[1])


def _has_waited(accounting: Accounting, ask: PendingAsk, delay_ms: int) -> bool:
    """Whether an ask has waited so long. If not, the scheduler is to wake when it has."""
    due_ms = ask.since_ms + delay_ms
    if due_ms > accounting.now_ms:
        accounting.wake_ms = min(accounting.wake_ms or due_ms, due_ms)
    return due_ms <= accounting.now_ms
