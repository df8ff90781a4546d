"""Phrases that name who holds room, where an ask wants to go, and the nodes that do not suit it."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence

from mohair.model.images import HOW_TO_ENABLE
from mohair.model.resources import GPU, Resource
from mohair.scheduler.state import AppPartition, Partition, PendingAsk, SchedulerApp, SchedulerNode

_NAMED = 3


def listed(names: list[str], count: int, separator: str = ", ") -> str:
    """Join the first few of `count` names, and say how many more there are."""
    more = [f"and {count - _NAMED} more"] if count > _NAMED else []
    return separator.join([*names[:_NAMED], *more])


def holders(holdings: Iterable[tuple[SchedulerApp, Resource]]) -> str:
    """Name the largest holders, GPUs before memory, in brackets and with a space before. Empty if there are none."""
    sizes: defaultdict[SchedulerApp, Resource] = defaultdict(Resource)
    for app, size in holdings:
        sizes[app] += size

    def weight(app: SchedulerApp) -> tuple[int, int]:
        return sum(amount for _, amount in sizes[app].named), sizes[app].memory_mib

    names = [f"{each.id} of {each.user} holds {sizes[each]}" for each in heapq.nlargest(_NAMED, sizes, key=weight)]
    return f" ({listed(names, len(sizes), '; ')})" if names else ""


def holders_on(nodes: Iterable[SchedulerNode], asking: AppPartition, scarce: set[str]) -> str:
    """Name those who hold the `scarce` types on these nodes. The empty name stands for any type."""
    assignments = (p for node in nodes for p in node.assignments if not (p.for_master and p.app_partition is asking))
    return holders((p.app, p.size) for p in assignments if "" in scarce or any(map(p.size.get, scarce)))


def scarce_type(size: Resource, room: Resource) -> str:
    """The named resource that the room lacks. Empty if it lacks memory or vcores, which every container holds."""
    if size.memory_mib > room.memory_mib or size.vcores > room.vcores:
        return ""
    return next((name for name, amount in size.named if amount > room.get(name)), "")


def node_names(nodes: Sequence[SchedulerNode]) -> str:
    return listed([str(node.id) for node in nodes[:_NAMED]], len(nodes))


def nodes_have(partition: Partition, among: Iterable[Partition]) -> str:
    """Begin to say what a partition has. It is called the cluster only if no other has a node."""
    return f"{nodes_of(partition)} have" if partition.label or _has_labels(among) else "the cluster has"


def nodes_of(partition: Partition) -> str:
    return f"the nodes labelled {partition.label}" if partition.label else "the nodes without a label"


def size_of(ask: PendingAsk) -> str:
    size = f"{ask.size} of the model {ask.gpu_model}" if ask.gpu_model else str(ask.size)
    return f"{size}, in an image" if ask.has_image else size


def no_images(ask: PendingAsk, among: Iterable[Partition]) -> str:
    """Say that no node runs images, and how one would."""
    return f"no usable node{_by_label(ask.app_partition.partition, among)} runs images; for that, {HOW_TO_ENABLE}"


def gpus_there(ask: PendingAsk, among: Iterable[Partition]) -> str:
    """Say that no node has the GPU model that is asked for, and which models there are."""
    partition = ask.app_partition.partition
    nodes = [node for node in partition.nodes.by_id.values() if (node.full_capacity or node.capacity).get(GPU)]
    models = sorted({node.traits.gpu_model or "a model that is not reported" for node in nodes})
    there = f"there are GPUs of {', '.join(models)}" if models else "none has any GPU"
    return f"no usable node{_by_label(partition, among)} has GPUs of the model {ask.gpu_model!r}; {there}"


def for_others(nodes: Iterable[SchedulerNode], user: str) -> str:
    """Name those of the nodes that take only another user's jobs, with their remedy. Empty if there are none."""
    if not (barred := [node for node in nodes if not node.takes(user)]):
        return ""
    names = [f"{node.id} takes only {node.traits.only_user}'s jobs" for node in barred[:_NAMED]]
    remedies = "; ".join(dict.fromkeys(filter(None, [node.traits.remedy for node in barred[:_NAMED]])))
    return listed(names, len(barred)) + (remedies and f" ({remedies})")


def _by_label(partition: Partition, among: Iterable[Partition]) -> str:
    return f" with the label {partition.label}" if partition.label else " without a label" * _has_labels(among)


def _has_labels(partitions: Iterable[Partition]) -> bool:
    return any(each.label and each.nodes.by_id for each in partitions)


def places(ask: PendingAsk) -> str:
    """Name the narrowest places that an ask allows."""
    allowed = [place for place in ask.preferred if place not in ask.closed]
    narrowest = [place for place in allowed if not place.startswith("/")] or allowed
    return listed(narrowest, len(narrowest)) or "no place at all"
