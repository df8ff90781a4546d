"""Finds the next grant: down the queue tree in the policy's order, to the first application that can be served.

A walk that finds nothing records on each queue and application how much free memory it needs, and later walks skip
it until a node has that much. Each shortcut here names the benchmark that needs it.
"""

from collections.abc import Iterator

from mohair.model.queues import NO_LABEL
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator.app_search import NO_NODE, QUEUE_FULL, SERVED, USER_AT_LIMIT, AppSearch
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.allocator.placer import Placer
from mohair.scheduler.allocator.prefilter import Prefilter
from mohair.scheduler.allocator.streaks import Streaks
from mohair.scheduler.indexes.ranking import Filter, summary_of
from mohair.scheduler.search_cache import MORE_THAN_ANY_NODE
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import (
    AppPartition,
    Assignment,
    Gang,
    Partition,
    PendingAsk,
    QueuePartition,
    SchedulerNode,
    User,
)

# After so many tries in vain, it is cheaper to go by summaries.
_LONG_BACKLOG = 4
# In a leaf of up to so many applications, a try is not in vain if its need is remembered. For Fair's churn at 1.2.
_SHORT_LEAF = 16
# After so many walks in one run, more are likely enough that streaks are worth beginning.
_WALKS_BEFORE_STREAKS = 2


class Search:
    """The search of one partition. It lasts until the limits are next recomputed."""

    def __init__(self, accounting: Accounting, backfill: Backfill, partition: Partition) -> None:
        self._policy = accounting.policy
        self._cache = accounting.cache
        self._sizing = accounting.tree.sizing
        self._roots = accounting.tree.root.partitions
        self._root = self._roots[partition.label]
        self._backfill = backfill
        self._partition = partition
        self._placer = Placer(accounting, backfill, partition)
        self._app_search = AppSearch(accounting, backfill, self._placer)
        self._withheld_mib = self._withheld_vcores = 0  # Room that full queues keep from later ones, in this walk.
        self._at_limit: set[User] = set()  # In this leaf.
        self._prefilter = Prefilter(accounting, backfill, self._placer, self._app_search)
        self._no_filter = Filter(self._prefilter.summarize)
        self._streaks = Streaks(accounting, self._placer, self._no_filter, self._search_first_leaf)
        self._steps = 0  # The leaves and applications that this walk has gone through.
        self._glances = 0  # How many walks are yet to be preceded by a look at the root's summary.
        self._had_nothing = False  # Whether the last search ended with such a look.

    def run(self, freed: dict[SchedulerNode, None], granted: list[Assignment], limit: int) -> bool:
        """Add to `granted` all that can be granted now, up to `limit`, first to the reservations on the `freed` nodes.

        Returns whether that is final, so that another run would change nothing.
        """
        partition, nodes, placer, root = self._partition, self._partition.nodes, self._placer, self._root
        had_nothing, self._had_nothing = self._had_nothing, False
        first_slot, partition.first_slot = partition.first_slot, 0
        if not (root.pending_mib or partition.gang_reservation or partition.queue_gang_reservations):
            return True
        placer.begin(granted, limit, first_slot)
        if self._policy.preempted_for:
            placer.serve_preempted_for()
        for node in freed:
            if node.reservation and node.label == partition.label:
                placer.serve_reservation(node.reservation)
        gave_way: set[Gang] = set()
        is_hopeful = bool(freed)  # A node that has served its reservation is mostly reserved again.
        walks_left = _WALKS_BEFORE_STREAKS
        while True:
            if partition.gangs or partition.gang_reservation or partition.queue_gang_reservations:
                self._backfill.update(partition, gave_way)
                if (due := self._backfill.due_gang(partition)) and placer.grant_gang(due):
                    continue
            elif not walks_left and self._streaks.run(limit - len(granted)):
                walks_left = 1  # Otherwise it falls below zero, and they are not tried again.
            walks_left -= 1
            if not root.pending_mib:
                break
            if len(granted) >= limit:
                placer.is_suspended = True
                return False
            if not (nodes.any_open() or (self._policy.reserves_full_nodes and nodes.any_available())):
                break
            self._begin_walk()
            if self._glances and not is_hopeful and self._has_nothing_for_anyone(had_nothing):
                self._had_nothing = True
                break
            if not (self._walk() or placer.trade_reservation()):
                break
            is_hopeful = False
        if self._backfill.filling:
            self._backfill.end_pass(partition)
        return not gave_way

    def lend(self, granted: list[Assignment]) -> None:
        """Give what is idle in a non-exclusive partition to asks that have no label."""
        self._placer.begin(granted)
        while self._partition.nodes.any_open() and any(map(self._placer.lend, self._borrowers())):
            pass

    def _borrowers(self) -> Iterator[PendingAsk]:
        """The workers' asks that have no label, in the order that their queues have in this partition."""
        label, policy = self._partition.label, self._policy

        def order(leaf: QueuePartition) -> list[object]:
            return [policy.rank_queue(queue) for queue in reversed(leaf.queue.partitions[label].ancestry[:-1])]

        for leaf in sorted(_waiting_leaves(self._roots[NO_LABEL]), key=order):
            for app_part in sorted(leaf.waiting.members(), key=lambda each: policy.rank_borrower(each, label)):
                yield from [ask for ask in app_part.asks if not ask.for_master]

    def _walk(self) -> bool:
        """Make one grant or reservation, if one can be.

        After a long walk in vain, as many as it took steps first ask whether the nodes have anything for anyone.
        """
        if self._search_queue(self._root, AMPLE, AMPLE):
            return True
        is_remembered = self._root.needs_mib >= self._placer.ceiling_mib  # Then the next walk is short anyway.
        if self._steps > _LONG_BACKLOG and self._policy.settings.queues and not is_remembered:
            self._cache.remember_summaries()
            self._glances = self._steps
        return False

    def _has_nothing_for_anyone(self, had_nothing: bool) -> bool:
        """Look at the root's summary. If the nodes had nothing at the last look, only newcomers' need be looked at."""
        prefilter, newcomers = self._prefilter, self._cache.newcomers
        if had_nothing and newcomers is not None:
            here = [each for each in newcomers if each.partition is self._partition and each.pending_mib]
            summaries = [summary_of(each, prefilter.summarize) for each in here]
            self._glances += 1
        else:
            summaries = [prefilter.summarize(self._root)]
            self._glances -= 1
        return not any(prefilter.admits_any(self._root, summary) for summary in summaries)

    def _begin_walk(self) -> None:
        self._placer.ceiling_mib = self._partition.nodes.ceiling_mib()
        if self._withheld_mib or self._withheld_vcores:
            self._withheld_mib = self._withheld_vcores = 0
            self._app_search.withheld_named.clear()
        self._prefilter.begin_walk()
        self._steps = 0

    def _search_first_leaf(self, leaf: QueuePartition, room_mib: int, room_vcores: int) -> bool:
        """Begin a walk at the leaf that it would come to first, and go no further."""
        self._begin_walk()
        return self._partition.nodes.any_open() and self._search_leaf(leaf, room_mib, room_vcores)

    def _search_queue(self, queue: QueuePartition, room_mib: int, room_vcores: int) -> bool:
        """Make one grant or reservation beneath a queue, within the room that its ancestors leave, if one can be."""
        own_mib, own_vcores = queue.max_mib - queue.mib, queue.max_vcores - queue.vcores
        room_mib = own_mib if own_mib < room_mib else room_mib
        room_vcores = own_vcores if own_vcores < room_vcores else room_vcores
        if queue.apps:
            return self._search_leaf(queue, room_mib, room_vcores)
        ceiling_mib, needs_mib = self._placer.ceiling_mib, MORE_THAN_ANY_NODE
        for child in queue.waiting.candidates(self._policy.rank_queue, ceiling_mib, self._no_filter):
            if child.needs_mib < ceiling_mib:
                assert isinstance(child, QueuePartition)
                if room_mib < self._sizing.min_mib or room_vcores < self._sizing.min_vcores:
                    if not self._is_at_maximum(queue):
                        needs_mib = 0  # A change in another queue may give it room.
                    break
                before_mib, before_vcores = self._withheld_mib, self._withheld_vcores
                if self._search_queue(child, room_mib, room_vcores):
                    return True
                room_mib -= self._withheld_mib - before_mib
                room_vcores -= self._withheld_vcores - before_vcores
            if child.needs_mib < needs_mib:
                needs_mib = child.needs_mib
        self._cache.remember_need(queue, needs_mib)
        return False

    def _search_leaf(self, leaf: QueuePartition, room_mib: int, room_vcores: int) -> bool:
        ceiling_mib, needs_mib = self._placer.ceiling_mib, MORE_THAN_ANY_NODE
        app_search, at_limit, prefilter = self._app_search, self._at_limit, self._prefilter
        at_limit.clear()
        prefilter.enter(leaf, room_mib, room_vcores)
        tried = at_limit_mib = 0
        has_users = leaf.by_user is not None and len(leaf.users) > _LONG_BACKLOG
        for app_part in leaf.waiting.candidates(self._policy.rank_app, ceiling_mib, prefilter):
            assert isinstance(app_part, AppPartition)
            app_needs_mib = app_part.needs_mib
            if app_needs_mib < ceiling_mib or has_users:  # No block's least need spans several users.
                if tried == _LONG_BACKLOG:
                    self._cache.remember_summaries()
                    prefilter.is_on = True
                tried += 1
            if app_needs_mib < ceiling_mib:
                if app_part.user in at_limit or (prefilter.is_on and prefilter.skips_member(app_part)):
                    continue
                outcome = app_search.try_app(app_part, room_mib, room_vcores)
                if outcome is SERVED:
                    return True
                if outcome is QUEUE_FULL:
                    if self._policy.withholds_room(leaf):  # It could use the room that it has, once there is more.
                        self._withheld_mib += room_mib
                        self._withheld_vcores += room_vcores if self._sizing.counts_vcores else 0
                        app_search.withhold_named(leaf)
                        needs_mib = 0
                    break
                app_needs_mib = app_search.needs_mib
                if outcome is NO_NODE:
                    self._cache.remember_need(app_part, app_needs_mib)
                    if app_needs_mib >= ceiling_mib and not has_users and len(leaf.apps) <= _SHORT_LEAF:
                        tried -= 1
                elif outcome is USER_AT_LIMIT:  # For growth's rows of a user at their limit.
                    at_limit.add(app_part.user)
                    at_limit_mib += app_part.user.pending_mib
                    if at_limit_mib == leaf.pending_mib:
                        break
            if app_needs_mib < needs_mib:
                needs_mib = app_needs_mib
        self._steps += 1 + tried
        self._cache.remember_need(leaf, min(needs_mib, prefilter.needs_mib))
        return False

    def _is_at_maximum(self, queue: QueuePartition) -> bool:
        sizing = self._sizing
        return queue.max_mib - queue.mib < sizing.min_mib or queue.max_vcores - queue.vcores < sizing.min_vcores


def _waiting_leaves(queue: QueuePartition) -> Iterator[QueuePartition]:
    if queue.spec.leaf:
        yield queue
    else:
        for child in queue.waiting.members():
            yield from _waiting_leaves(child)
