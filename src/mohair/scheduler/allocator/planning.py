"""Chooses the nodes on which to reserve room, by what each will have once others have gone."""

from collections.abc import Iterable, Iterator

from mohair.model.resources import Resource
from mohair.scheduler.binpack import Packing, pack
from mohair.scheduler.state import AppPartition, Gang, SchedulerNode, total_size
from mohair.scheduler.tree import Tree

_MANY_NODES = 32  # Once an application's own containers have ruled out so many, the rest are listed.


def plan(tree: Tree, gang: Gang, only_workers_go: bool) -> Packing | None:
    """Where a gang would fit once others' workers, or all others, had gone. The least used nodes are ready soonest."""
    app_part, nodes, sizing = gang.app_partition, gang.app_partition.partition.nodes, tree.sizing
    if not (gang.is_single and app_part.mib):
        return pack(gang.members, _rooms(app_part, nodes.least_used_first(), only_workers_go), sizing)
    # The growth benchmark's row for an application on every node needs the rest.
    size, crowded = gang.total, []
    roomy = tree.cache.roomy.get(app_part, {}).get(size)

    def has_room(node: SchedulerNode) -> bool:
        if not (fits := sizing.fits(size, _beside_own(app_part, node))):
            crowded.append(node)
        return fits

    offered = filter(has_room, nodes.least_used_first(roomy))
    packing = pack(gang.members, _rooms(app_part, offered, only_workers_go), sizing)
    if roomy is not None:
        tree.cache.forget_roomy(app_part, size, crowded)
    elif len(crowded) >= _MANY_NODES:
        tree.cache.remember_roomy(app_part, size, filter(has_room, nodes.by_id.values()))
    return packing


def _rooms(
    app_part: AppPartition, nodes: Iterable[SchedulerNode], only_workers_go: bool
) -> Iterator[tuple[SchedulerNode, Resource]]:
    for node in nodes:
        if node.is_closed:
            continue
        if not only_workers_go:
            yield node, _beside_own(app_part, node) if app_part.mib else node.capacity
        elif app_part.mib or node.daemons.memory_mib:
            staying = (each for each in node.assignments if each.ask.stays or each.app_partition is app_part)
            yield node, node.capacity - total_size(staying)
        else:
            yield node, node.capacity - node.masters


def _beside_own(app_part: AppPartition, node: SchedulerNode) -> Resource:
    """A node's room beside an application's own containers. They may be waiting for it, so it cannot wait for them."""
    return node.capacity - total_size(each for each in node.assignments if each.app_partition is app_part)
