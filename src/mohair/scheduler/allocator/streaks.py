"""Makes the grants that walk after walk would make, without the walks. The simulator's day of 10,000 nodes needs it.

Where use does not bear on a leaf's order, the same ask is served at each of the leaf's turns, until it is met or a
limit comes near. So only the queues need ranking again, and the application is charged once for the whole streak.
"""

from collections.abc import Callable

from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator.placer import Placer
from mohair.scheduler.indexes.ranking import Filter
from mohair.scheduler.state import AppPartition, PendingAsk, QueuePartition


class _Streak:
    """An ask that may have `left` more grants or node reservations. Its count is not yet down to `wanted`.

    If applications before it were skipped for their needs, `ceiling_mib` is what no node then had free.
    """

    def __init__(self, ask: PendingAsk, left: int, ceiling_mib: int) -> None:
        self.ceiling_mib = ceiling_mib
        self.ask = ask
        self.left = left
        self.wanted = ask.count


class Streaks:
    """Serves the leaves of a partition that has no gangs. `search_leaf` takes a turn that no streak can."""

    def __init__(
        self,
        accounting: Accounting,
        placer: Placer,
        no_filter: Filter,
        search_leaf: Callable[[QueuePartition, int, int], bool],
    ) -> None:
        self._no_filter = no_filter
        self._nodes = placer.partition.nodes
        self._accounting = accounting
        self._policy = accounting.policy
        self._sizing = accounting.tree.sizing
        self._placer = placer
        self._search_leaf = search_leaf
        self._root = accounting.tree.root.partitions[placer.partition.label]
        self._streaks: dict[QueuePartition, _Streak] = {}

    def run(self, max_turns: int) -> bool:
        """Serve whichever leaf is first, until one cannot be served. Returns whether any was."""
        root, rank, sizing, turns = self._root, self._policy.rank_queue, self._sizing, 0
        if self._policy.ranks_by_pending or self._policy.reserves_for_starving:
            return False
        while turns < max_turns and root.pending_mib:
            queue, room_mib, room_vcores = root, root.max_mib - root.mib, root.max_vcores - root.vcores
            while not queue.apps:
                queue = queue.waiting.first(rank)
                if queue.max_mib - queue.mib < room_mib:
                    room_mib = queue.max_mib - queue.mib
                if queue.max_vcores - queue.vcores < room_vcores:
                    room_vcores = queue.max_vcores - queue.vcores
            if room_mib < sizing.min_mib or room_vcores < sizing.min_vcores or queue.ranks_by_use:
                break
            if not (self._go_on(queue, room_mib, room_vcores) or self._search_leaf(queue, room_mib, room_vcores)):
                break
            turns += 1
        for leaf in list(self._streaks):
            self._end(leaf)
        return turns > 0

    def _go_on(self, leaf: QueuePartition, room_mib: int, room_vcores: int) -> bool:
        """Give the leaf's next ask a grant or a node reservation. If that is not plainly its due, end its streak."""
        if (streak := self._streaks.get(leaf) or self._begin(leaf)) is None:
            return False
        ask = streak.ask
        is_overtaken = streak.ceiling_mib and streak.ceiling_mib < self._nodes.ceiling_mib()
        if is_overtaken or ask.size.memory_mib > room_mib or ask.size.vcores > room_vcores:
            is_served = False
        elif is_served := self._placer.charge_next_node(ask, streak.wanted):
            self._accounting.charge_first_queues(leaf, ask.size)
            streak.wanted -= 1
            if len(ask.reservations) > streak.wanted:
                self._accounting.trim_reservations(ask, streak.wanted)
        elif self._policy.charges_reservations and len(ask.reservations) < streak.wanted:
            is_served = self._placer.reserve_instead(ask)
        streak.left -= 1
        if not (is_served and streak.left):
            self._end(leaf)
        return is_served

    def _begin(self, leaf: QueuePartition) -> _Streak | None:
        app_part: AppPartition = leaf.waiting.first(self._policy.rank_app)
        ceiling_mib = 0
        if app_part.needs_mib and app_part.needs_mib >= self._nodes.ceiling_mib():
            ceiling_mib = self._nodes.ceiling_mib()
            for app_part in leaf.waiting.candidates(self._policy.rank_app, ceiling_mib, self._no_filter):
                if app_part.needs_mib < ceiling_mib:
                    break
            else:
                return None
        ask = app_part.asks[0]
        if ask.size.named or not ask.is_plain:
            return None
        if (left := min(ask.count, self._policy.count_within_user_limit(app_part, ask.size))) < 1:
            return None
        streak = self._streaks[leaf] = _Streak(ask, left, ceiling_mib)
        return streak

    def _end(self, leaf: QueuePartition) -> None:
        streak = self._streaks.pop(leaf)
        if granted := streak.ask.count - streak.wanted:
            self._accounting.charge_ask(streak.ask, streak.ask.app_partition, granted)
