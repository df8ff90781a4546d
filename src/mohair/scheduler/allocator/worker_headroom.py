"""Keeps masters from filling the room that their workers need.

Workers end by themselves and masters do not. So a master is placed only if every master's workers would
still fit among the masters alone, which rules out a deadlock of masters.
"""

from collections.abc import Iterable

from mohair.model.resources import Resource
from mohair.scheduler.sizing import Sizing
from mohair.scheduler.state import PendingAsk, SchedulerNode


def _fit_among(size: Resource, count: int, rooms: Iterable[Resource], sizing: Sizing) -> bool:
    """Whether so many containers of a size fit in these rooms."""
    for room in rooms:
        count -= sizing.how_many(size, room)
        if count <= 0:
            return True
    return False


def kept_in_queues(master: PendingAsk, sizing: Sizing) -> bool:
    """Whether, with one more master, the queues' maximums would still have every application's worker headroom."""
    return all(
        sizing.fits(queue.masters + master.size + size * count, queue.maximum)
        for queue in master.app_partition.leaf.ancestry
        for size, count in (*queue.worker_headrooms, *_own(master))
        if sizing.fits(master.size + size * count, queue.maximum)  # Else the queue has shrunk, and none can help.
    )


def kept_on_nodes(master: PendingAsk, chosen: SchedulerNode, sizing: Sizing) -> bool:
    """Whether, with one more master on the chosen node, the nodes would still have everyone's worker headroom."""
    root = master.app_partition.leaf.ancestry[-1]
    for size, count in (*root.worker_headrooms, *_own(master)):
        rooms = (
            node.capacity - node.masters - master.size if node is chosen else node.capacity - node.masters
            for node in root.partition.nodes.by_id.values()
        )
        if not _fit_among(size, count, rooms, sizing):
            return False
    return True


def _own(master: PendingAsk) -> list[tuple[Resource, int]]:
    app = master.app_partition.app
    return [app.worker_headroom] if app.worker_headroom and app.label == app.master_label else []
