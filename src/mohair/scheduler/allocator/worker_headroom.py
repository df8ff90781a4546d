"""Keeps masters from filling the room that their workers need.

Workers end by themselves and masters do not. So a master is placed only if every master's workers would
still fit among the masters alone, which rules out a deadlock of masters.
"""

from collections.abc import Iterable

from mohair.model.resources import Resource
from mohair.scheduler.sizing import Sizing
from mohair.scheduler.state import PendingAsk, SchedulerNode


def fit_among(size: Resource, count: int, rooms: Iterable[Resource], sizing: Sizing) -> bool:
    for room in rooms:
        count -= sizing.how_many(size, room)
        if count <= 0:
            return True
    return False


def kept_in_queues(master: PendingAsk, sizing: Sizing) -> bool:
    """Whether the queues' maximums would still have room for every promise."""
    return all(
        sizing.fits(share.masters + master.size + size * count, share.maximum)
        for share in master.app_partition.leaf.ancestry
        for size, count in (*share.worker_headrooms, *_own(master))
        if sizing.fits(master.size + size * count, share.maximum)  # Else the queue has shrunk, and none can help.
    )


def kept_on_hosts(master: PendingAsk, chosen: SchedulerNode, sizing: Sizing) -> bool:
    root = master.app_partition.leaf.ancestry[-1]
    for size, count in (*root.worker_headrooms, *_own(master)):
        rooms = (
            host.capacity - host.masters - master.size if host is chosen else host.capacity - host.masters
            for host in root.partition.nodes.by_id.values()
        )
        if not fit_among(size, count, rooms, sizing):
            return False
    return True


def _own(master: PendingAsk) -> list[tuple[Resource, int]]:
    app = master.app_partition.app
    return [app.worker_headroom] if app.worker_headroom and app.label == app.master_label else []
