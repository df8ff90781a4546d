"""Recounts, slowly and from the assignments alone, every total and index that the scheduler keeps."""

from collections.abc import Iterable

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.engine import Scheduler
from mohair.scheduler.state import Assignment, QueuePartition


def validate(scheduler: Scheduler) -> None:
    """Raise `AssertionError` at the first figure that differs from its recount."""
    tree = scheduler.tree
    assignments = [each for node in tree.nodes.values() for each in node.assignments]
    reservations = [node.reservation for node in tree.nodes.values() if node.reservation]
    charged = assignments + reservations if scheduler.policy.charges_holds else assignments
    for node in tree.nodes.values():
        assert node.masters == _total(each for each in node.assignments if each.for_master)
    for partition in tree.partitions.values():
        index = partition.nodes
        assert index.capacity == sum((node.capacity for node in index.by_id.values()), NOTHING)
        loads = {node: tree.sizing.shares(node.capacity - node.free, index.capacity) for node in index.by_id.values()}
        assert list(index.least_used_first()) == sorted(loads, key=loads.__getitem__)
        listed = {each for sized in partition.reservations.values() for each in sized}
        assert listed == {each for each in reservations if each.node.label == partition.label}
        for queue in tree.queue_partitions(partition.label):
            beneath = [each for each in assignments if queue in each.app_partition.leaf.ancestry]
            assert queue.masters == _total(each for each in beneath if each.for_master)
            _validate_queue(queue, charged, reservations)


def _validate_queue(queue: QueuePartition, charged: list[Assignment], reservations: list[Assignment]) -> None:
    assert queue.used == _total(each for each in charged if queue in each.app_partition.leaf.ancestry)
    below = [*queue.apps, *queue.children]
    assert queue.pending_mib == sum(each.pending_mib for each in below)
    assert set(queue.waiting.members()) == {each for each in below if each.pending_mib}
    if groups := queue.waiting.groups:
        ranked = sorted((each for each in below if each.rank is not None), key=lambda each: each.rank)
        assert all(each.group == each.likeness() for each in ranked)
        assert groups.ranks == {a.group: [b.rank for b in ranked if b.group == a.group] for a in ranked}
    filed = {(kind.size, ask) for kind, asks in queue.ask_index.kinds().items() for ask in asks}
    assert filed == {(ask.size, ask) for app in queue.apps for ask in app.all_asks()}
    for user in queue.users.values():
        assert user.reservation_count == sum(each.app_partition.user is user for each in reservations)
        assert user.used == _total(each for each in charged if each.app_partition.user is user)
    for app in queue.apps:
        own = [each for each in reservations if each.app_partition is app]
        assert app.pending_mib == sum(ask.count * ask.size.memory_mib for ask in app.all_asks())
        assert app.asks == sorted(app.asks, key=lambda ask: ask.key)
        assert (app.reservation_count, app.reserved) == (len(own), _total(own))


def _total(assignments: Iterable[Assignment]) -> Resource:
    return sum((each.size for each in assignments), NOTHING)
