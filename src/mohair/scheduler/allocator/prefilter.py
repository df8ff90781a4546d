"""Tells from a summary that trying any of its applications would do nothing, so that a walk can skip them all.

Each test is a necessary condition for something that `AppSearch.try_app` does: to grant, to reserve, or to find that
the queue is full. One that says yes too often costs time. One that says no too often changes decisions.
"""

from enum import Enum, auto
from functools import partial
from typing import Final

from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator import demands, worker_headroom
from mohair.scheduler.allocator.app_search import AppSearch
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.allocator.demands import Kind
from mohair.scheduler.allocator.placer import Placer
from mohair.scheduler.binpack import Room
from mohair.scheduler.indexes.ranking import Filter
from mohair.scheduler.indexes.summary import Demand, Summary
from mohair.scheduler.state import Gang, GangReservation, PendingAsk, QueuePartition, User


class _Nodes(Enum):
    """What the nodes have for a demand."""

    NOTHING = auto()
    RESERVED_ROOM = auto()
    ENOUGH = auto()


_NOTHING: Final = _Nodes.NOTHING
_RESERVED_ROOM: Final = _Nodes.RESERVED_ROOM
_ENOUGH: Final = _Nodes.ENOUGH


class Prefilter(Filter):
    """Filters the applications of the leaf that a walk has entered."""

    def __init__(self, accounting: Accounting, backfill: Backfill, placer: Placer, app_search: AppSearch) -> None:
        super().__init__(partial(demands.summarize, accounting.policy))
        self._policy = accounting.policy
        self._exemptions = backfill.exemptions
        self._placer = placer
        self._app_search = app_search
        self._partition = placer.partition
        self._leaf: QueuePartition | None = None
        self._room_mib = self._room_vcores = 0
        self._nodes_have: dict[Demand, _Nodes] = {}
        self._at_limit: dict[User, bool] = {}

    def begin_walk(self) -> None:
        self._nodes_have.clear()
        self._at_limit.clear()

    def admits_any(self, root: QueuePartition, summary: Summary) -> bool:
        """Whether the cluster may have anything for any in a summary, going by no limit but its own size."""
        self._leaf, self._room_mib, self._room_vcores = None, root.max_mib - root.mib, root.max_vcores - root.vcores
        for demand, example in summary.demands.items():
            kind: Kind = demand.kind
            if kind.is_excess or not self._may_have_nodes(demand, example, summary):
                continue
            if kind.is_gang or kind.may_trade or not self._exceeds_room(root, example):
                return True
        return False

    def enter(self, leaf: QueuePartition, room_mib: int, room_vcores: int) -> None:
        self._leaf, self._room_mib, self._room_vcores = leaf, room_mib, room_vcores
        self.is_on, self.has_skipped = leaf.waiting.is_summarized(), False

    def admits(self, summary: Summary) -> bool:
        leaf = self._leaf
        assert leaf
        for demand, example in summary.demands.items():
            kind: Kind = demand.kind
            if kind.is_excess:
                if not self._exceeds_room(leaf, example):
                    continue
            elif not self._may_have_nodes(demand, example, summary):
                continue
            if self._may_be_within_limits(leaf, kind, example, summary):
                return True
        return False

    def _may_have_nodes(self, demand: Demand, example: PendingAsk | Gang, summary: Summary) -> bool:
        """Whether it may be granted room on the nodes, or reserve some."""
        kind: Kind = demand.kind
        reservation = self._partition.gang_reservation
        if self._policy.reserves_for_starving:
            if reservation is None:
                return True
            if kind.is_gang and reservation.gang.is_single and self._exemptions.may_go_before(reservation, summary):
                return True
        if (there := self._nodes_have.get(demand)) is None:
            there = self._nodes_have[demand] = self._survey(kind, example, reservation)
        if there is _RESERVED_ROOM and reservation is not None:
            return self._exemptions.may_pass(reservation, kind, example.app_partition.app, summary, self._leaf)
        return there is _ENOUGH

    def _survey(self, kind: Kind, example: PendingAsk | Gang, reservation: GangReservation | None) -> _Nodes:
        if kind.may_reserve and isinstance(example, PendingAsk) and self._placer.has_node_to_reserve(example):
            return _ENOUGH
        if not self._has_room(example, {}):
            return _NOTHING
        return _ENOUGH if reservation is None or self._has_room(example, reservation.room) else _RESERVED_ROOM

    def _has_room(self, example: PendingAsk | Gang, kept: Room) -> bool:
        if isinstance(example, Gang):
            return self._placer.has_room_for_each_role(example, kept)
        return self._placer.has_room(example, kept)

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
        if user and user not in self._at_limit:
            self._at_limit[user] = self._policy.user_limit(app_part) is not None
        return not (user and self._at_limit[user])

    def _exceeds_room(self, leaf: QueuePartition, ask: PendingAsk) -> bool:
        size = ask.size
        if size.memory_mib > self._room_mib or size.vcores > self._room_vcores:
            return True
        return bool(size.named) and self._app_search.exceeds_named(leaf, size)
