"""Keeps masters from filling the room that their workers need.

Workers end by themselves and masters do not. So a master is placed only if every master's workers would
still fit among the masters alone, which rules out a deadlock of masters.
"""

from collections.abc import Iterable

from mohair.model.resources import Resource
from mohair.scheduler.books import Demand, Host
from mohair.scheduler.sizing import Sizing


def fit_among(size: Resource, count: int, rooms: Iterable[Resource], sizing: Sizing) -> bool:
    for room in rooms:
        count -= sizing.how_many(size, room)
        if count <= 0:
            return True
    return False


def kept_in_queues(master: Demand, sizing: Sizing) -> bool:
    """Whether the queues' maximums would still have room for every promise."""
    return all(
        sizing.fits(share.masters + master.size + size * count, share.maximum)
        for share in master.seat.share.line
        for size, count in (*share.promises, *_own(master))
        if sizing.fits(master.size + size * count, share.maximum)  # Else the queue has shrunk, and none can help.
    )


def kept_on_hosts(master: Demand, chosen: Host, sizing: Sizing) -> bool:
    root = master.seat.share.line[-1]
    for size, count in (*root.promises, *_own(master)):
        rooms = (
            host.capacity - host.masters - master.size if host is chosen else host.capacity - host.masters
            for host in root.partition.hosts.by_id.values()
        )
        if not fit_among(size, count, rooms, sizing):
            return False
    return True


def _own(master: Demand) -> list[tuple[Resource, int]]:
    claimant = master.seat.claimant
    return [claimant.promise] if claimant.promise and claimant.label == claimant.master_label else []
