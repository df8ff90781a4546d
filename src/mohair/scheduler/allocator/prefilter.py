"""Tells from a summary that trying any of its applications would do nothing, so that a walk can skip them all.

Each test is a necessary condition for something that `AppSearch.try_app` does: to grant, to reserve, or to find that
the queue is full. One that says yes too often costs time. One that says no too often changes decisions.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from operator import le

from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator import demands, worker_headroom
from mohair.scheduler.allocator.app_search import AppSearch
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.allocator.demands import Kind
from mohair.scheduler.allocator.exemptions import ALL, NONE, Standing
from mohair.scheduler.allocator.placer import Placer
from mohair.scheduler.binpack import Room
from mohair.scheduler.indexes.ranking import Filter
from mohair.scheduler.search_cache import MORE_THAN_ANY_NODE
from mohair.scheduler.state import Gang, GangReservation, PendingAsk, QueuePartition
from mohair.scheduler.summary import Demand, Summary


class _Verdicts:
    """What has been found of demands. Any that is no easier than one in `_refused` is refused too."""

    def __init__(self) -> None:
        self.known: dict[Demand, bool] = {}
        self._refused: dict[Kind, list[tuple[int, ...]]] = {}

    def judge(self, demand: Demand, test: Callable[[], bool]) -> bool:
        refused = self._refused.setdefault(demand.kind, [])
        for easier in refused:
            if all(map(le, easier, demand.amounts)):
                verdict = False
                break
        else:
            if not (verdict := test()):
                refused.append(demand.amounts)
        self.known[demand] = verdict
        return verdict


class Prefilter(Filter):
    """Filters the applications of the leaf that a walk has entered."""

    def __init__(self, accounting: Accounting, backfill: Backfill, placer: Placer, app_search: AppSearch) -> None:
        super().__init__(partial(demands.summarize, accounting.policy))
        self._policy = accounting.policy
        self._exemptions = backfill.exemptions
        self._placer = placer
        self._app_search = app_search
        self._partition = placer.partition
        self.needs_mib = MORE_THAN_ANY_NODE  # The least need of all that it has skipped in this leaf.
        self._leaf: QueuePartition | None = None
        self._room_mib = self._room_vcores = 0
        # Whether the nodes have anything for a demand in this walk: with the reserved room, and beside it.
        self._with_reserved: dict[Demand, bool] = {}
        self._beside_reserved: dict[Demand, bool] = {}
        self._verdicts: defaultdict[object, _Verdicts] = defaultdict(_Verdicts)  # In this leaf, by standing.

    def begin_walk(self) -> None:
        self._beside_reserved.clear()
        self._with_reserved.clear()

    def admits_any(self, root: QueuePartition, summary: Summary) -> bool:
        """Whether the cluster may have anything for any in a summary, going by no limit but its own size."""
        self._leaf, self._room_mib, self._room_vcores = None, root.max_mib - root.mib, root.max_vcores - root.vcores
        standing = self._standing(self._partition.gang_reservation, summary)
        for demand, example in summary.demands.items():
            kind: Kind = demand.kind
            if kind.is_excess or not self._may_have_nodes(demand, example, standing):
                continue
            if kind.is_gang or kind.may_trade or not self._exceeds_room(root, example):
                return True
        return False

    def enter(self, leaf: QueuePartition, room_mib: int, room_vcores: int) -> None:
        self._leaf, self._room_mib, self._room_vcores = leaf, room_mib, room_vcores
        self.is_on, self.needs_mib = leaf.waiting.is_summarized(), MORE_THAN_ANY_NODE
        self._verdicts.clear()

    def skips(self, summary: Summary) -> bool:
        leaf, reservation = self._leaf, self._partition.gang_reservation
        assert leaf
        standing, under_limits = self._standing(reservation, summary), None
        if self._partition.queue_gang_reservations:
            under_limits = tuple([self._standing(queue.gang_reservation, summary) for queue in leaf.ancestry])
        verdicts = self._verdicts[reservation, standing, under_limits]
        for demand, example in summary.demands.items():
            if (verdict := verdicts.known.get(demand)) is None:
                verdict = verdicts.judge(demand, partial(self._may_act, leaf, demand, example, summary, standing))
            if verdict:
                return False
        if self.needs_mib:
            self.needs_mib = min(self.needs_mib, self._least_need(summary))
        return True

    def _least_need(self, summary: Summary) -> int:
        """The memory that a node must have free before any of these can act, or zero if one may act without it."""
        if self._policy.reserves_for_starving:
            return 0
        least = MORE_THAN_ANY_NODE
        for demand, example in summary.demands.items():
            kind: Kind = demand.kind
            if isinstance(example, Gang) or kind.is_excess or kind.may_trade or kind.may_reserve or example.preferred:
                return 0
            least = min(least, example.size.memory_mib)
        return least

    def _standing(self, reservation: GangReservation | None, summary: Summary) -> Standing:
        return self._exemptions.standing(reservation, summary, self._leaf) if reservation else NONE

    def _may_act(
        self, leaf: QueuePartition, demand: Demand, example: PendingAsk | Gang, summary: Summary, standing: Standing
    ) -> bool:
        kind: Kind = demand.kind
        if kind.is_excess and isinstance(example, PendingAsk):
            return self._exceeds_room(leaf, example) and self._may_be_within_limits(leaf, kind, example, summary)
        is_within = self._may_be_within_limits(leaf, kind, example, summary)
        return is_within and self._may_have_nodes(demand, example, standing)

    def _may_have_nodes(self, demand: Demand, example: PendingAsk | Gang, standing: Standing) -> bool:
        """Whether it may be granted room on the nodes, or reserve some."""
        kind: Kind = demand.kind
        reservation, app = self._partition.gang_reservation, example.app_partition.app
        may_take_turn = reservation is None or (kind.is_gang and reservation.gang.is_single and standing is ALL)
        if may_take_turn and self._policy.reserves_for_starving:
            return True
        if (is_there := self._with_reserved.get(demand)) is None:
            is_there = self._with_reserved[demand] = self._is_there(kind, example, {})
        if not is_there or reservation is None:
            return is_there
        if (is_beside := self._beside_reserved.get(demand)) is None:
            is_beside = self._beside_reserved[demand] = self._is_there(kind, example, reservation.room)
        return is_beside or self._exemptions.may_pass(reservation, kind, app, standing, self._leaf)

    def _is_there(self, kind: Kind, example: PendingAsk | Gang, kept: Room) -> bool:
        """Whether there is room for it beside what is kept, or a node for it to reserve."""
        if isinstance(example, Gang):
            return self._placer.has_room_for_each_role(example, kept)
        return (kind.may_reserve and self._placer.has_node_to_reserve(example)) or self._placer.has_room(example, kept)

    def _may_be_within_limits(
        self, leaf: QueuePartition, kind: Kind, example: PendingAsk | Gang, summary: Summary
    ) -> bool:
        app_part = example.app_partition
        user = app_part.user if kind.user else None
        if self._partition.queue_gang_reservations and self._exemptions.are_kept_out(app_part, kind, user, summary):
            return False
        if isinstance(example, Gang):
            if user:
                return not self._policy.limit_on(example)
            return not self._policy.maximum_against(app_part, example.total)
        if kind.may_trade:
            return True
        if not kind.is_excess:
            if self._exceeds_room(leaf, example):
                return False
            if example.for_master and not worker_headroom.master_may_start(self._policy, example):
                return False
        return not (user and self._policy.user_limit(app_part))

    def _exceeds_room(self, leaf: QueuePartition, ask: PendingAsk) -> bool:
        size = ask.size
        if size.memory_mib > self._room_mib or size.vcores > self._room_vcores:
            return True
        return bool(size.named) and self._app_search.exceeds_named(leaf, size)
