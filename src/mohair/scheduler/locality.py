"""How far from the hosts that it names an ask may go, having waited as long as it has."""

from collections.abc import Iterator

from mohair.model.requests import ANYWHERE
from mohair.scheduler.books import Demand, Host
from mohair.scheduler.ledger import Ledger


def nearby(ledger: Ledger, demand: Demand) -> Iterator[Host]:
    """The hosts that it names, and then, if it has waited enough for those, the rest of its racks."""
    hosts = demand.seat.share.partition.hosts
    named = False
    for name in demand.preferred:
        if name[:1] != "/" and (there := hosts.by_location.get(name)):
            named = True
            yield from there
    if not named or _has_waited(ledger, demand, ledger.policy.locality_delays_ms(len(hosts.by_id))[0]):
        for rack in demand.preferred:
            if rack.startswith("/") and rack not in demand.closed:
                yield from hosts.by_location.get(rack, ())


def may_go_anywhere(ledger: Ledger, demand: Demand) -> bool:
    """Nothing waits for a place that the cluster does not have."""
    if ANYWHERE in demand.closed:
        return False
    if not demand.preferred:
        return True
    hosts = demand.seat.share.partition.hosts
    if not any(hosts.by_location.get(place) for place in demand.preferred):
        return True
    return _has_waited(ledger, demand, ledger.policy.locality_delays_ms(len(hosts.by_id))[1])


def _has_waited(ledger: Ledger, demand: Demand, delay_ms: int) -> bool:
    due_ms = demand.since_ms + delay_ms
    if due_ms > ledger.now_ms:
        ledger.wake_ms = min(ledger.wake_ms or due_ms, due_ms)
    return due_ms <= ledger.now_ms
