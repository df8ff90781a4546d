"""Fair's choice of victims: for each starved application, enough on one node for each container it lacks."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol, cast

from mohair.model.queues import NO_LABEL, FairPreemption, FairQueue
from mohair.model.resources import NOTHING, Resource, component_min, excess
from mohair.scheduler.policies.fair.alike import Alike, Since
from mohair.scheduler.policy import Limit
from mohair.scheduler.preemption import for_gang, pending, reserving_in, together
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import AppPartition, Assignment, Gang, PendingAsk, Queue, QueuePartition, SchedulerNode
from mohair.scheduler.tree import Tree

Victims = dict[Assignment, AppPartition | None]  # Each with the application that it goes for, unless that is a gang.


class FairPolicy(Protocol):
    """What the choice of victims reads of the Fair policy."""

    tree: Tree

    def rank_app(self, app_part: AppPartition) -> Any: ...
    def fair_share(self, queue: Queue) -> Resource: ...
    def app_fair_share(self, leaf: QueuePartition, app_part: AppPartition | None) -> Resource: ...
    def favoured(self, leaf: QueuePartition) -> AppPartition | None: ...
    def is_below(self, queue: Queue, used: Resource, share: Resource) -> bool: ...
    def is_below_share(self, app_part: AppPartition, used: Resource) -> bool: ...
    def maximum_against(self, app_part: AppPartition, extra: Resource) -> Limit | None: ...
    def is_owed(self, queue: QueuePartition, extra: Resource) -> bool: ...


def _spec(queue: QueuePartition) -> FairQueue:
    return cast(FairQueue, queue.spec)


class Starvation:
    """Times starvation. `since_ms` has the leaves under their minimum, and those under their fair share.

    The latter are applications, or groups of those that are `alike`.
    """

    def __init__(self, policy: FairPolicy, settings: FairPreemption) -> None:
        self.since_ms: Since = {}
        self.timing = False
        self._policy = policy
        self._settings = settings
        self._alike = Alike()
        self._earlier: Since = {}
        self._now_ms = 0

    def victims(self, now_ms: int) -> Victims:
        tree, alike = self._policy.tree, self._alike
        root = tree.root.partitions[NO_LABEL]
        leaves = [leaf for leaf in root.leaves() if leaf.pending_mib]
        self._earlier, self.since_ms, self.timing, self._now_ms = self.since_ms, {}, False, now_ms
        unlike = [each for leaf in leaves for each in (reserving_in(leaf), self._policy.favoured(leaf)) if each]
        tree.cache.track(alike, tree.root)
        alike.single_out([*alike.take_changed(), *unlike], self._earlier)
        may_preempt = (
            tree.sizing.shares(root.used, root.partition.nodes.capacity)[0] > self._settings.utilization_threshold
        )
        depth = 1
        while True:  # If the last that was taken from a group has had victims, so may the next.
            lacking: dict[AppPartition, Resource] = {}
            lasts = [last for leaf in leaves for last in self._add_lacking(leaf, depth, lacking)]
            choice = self._choose(root, lacking if may_preempt else {})
            if choice.gangs_served.isdisjoint(lasts):
                break
            depth *= 2
        for leaf in leaves:
            is_settled = partial(self._is_settled, _spec(leaf).fair_share_timeout_ms)
            for app_part in [each for each in alike.alone[leaf] if each not in leaf.holders and each not in unlike]:
                alike.gather(app_part, self.since_ms, is_settled)
        return choice.victims

    def _add_lacking(
        self, leaf: QueuePartition, depth: int, lacking: dict[AppPartition, Resource]
    ) -> list[AppPartition]:
        """Add what a leaf's applications are overdue, taking at least `depth` from each group.

        Returns the last that was taken from each group that has more.
        """
        spec, allowance = _spec(leaf), self._policy.fair_share(leaf.queue) - leaf.used
        # A share of zero vcores means that they are not shared out, not that none may be had.
        if spec.policy != "drf":
            allowance = Resource(allowance.memory_mib, leaf.max_vcores, leaf.maximum.named)
        taken, left_out = list(self._alike.alone[leaf]), {}
        groups = [group for group in self._alike.groups[leaf].values() if group.least_mib <= allowance.memory_mib]
        favoured, threshold = self._policy.favoured(leaf), self._threshold(leaf, None)
        count = max(depth, self._most_that_gain(leaf, threshold)) if groups else 0
        for group in groups:
            taken += group.members[:count]
            if len(group.members) > count:
                left_out[taken[-1]] = len(group.members) - count
        wanted = {each: pending(each, allowance) for each in sorted(taken, key=self._policy.rank_app)}
        for app_part, asked in wanted.items():
            used = app_part.used
            due = component_min(self._threshold(leaf, favoured) if app_part is favoured else threshold, used + asked)
            is_starved = self._policy.is_below(leaf.queue, used, due)
            if is_starved and self._is_overdue(self._alike.filed[app_part] or app_part, spec.fair_share_timeout_ms):
                lacking[app_part] = excess(due, used)
        if leaf.guarantee == NOTHING:
            return list(left_out)
        short = excess(component_min(leaf.guarantee, sum(wanted.values(), leaf.used)), leaf.used)
        if short != NOTHING and self._is_overdue(leaf, spec.min_share_timeout_ms):
            overdue = (lacking.get(each, NOTHING) * (1 + left_out.get(each, 0)) for each in wanted)
            short = excess(short, sum(overdue, NOTHING))
            for app_part, asked in wanted.items():
                part = component_min(excess(asked, lacking.get(app_part, NOTHING)), short)
                lacking[app_part], short = lacking.get(app_part, NOTHING) + part, short - part
        return list(left_out)

    def _most_that_gain(self, leaf: QueuePartition, threshold: Resource) -> int:
        """How many of a group's first members may be owed a single container. In a long backlog no share has one."""
        smallest_mib = self._policy.tree.sizing.smallest_mib
        if threshold.memory_mib >= smallest_mib:
            return AMPLE
        short = excess(leaf.guarantee, leaf.used)
        return max(-(-short.memory_mib // smallest_mib), short.vcores, *[amount for _, amount in short.named])

    def _threshold(self, leaf: QueuePartition, app_part: AppPartition | None) -> Resource:
        return self._policy.app_fair_share(leaf, app_part).scaled(_spec(leaf).fair_share_threshold)

    def _is_overdue(self, who: object, timeout_ms: int | None) -> bool:
        """Note that someone starves, and say whether they have for so long."""
        since_ms = self.since_ms[who] = self._earlier.get(who, self._now_ms)
        self.timing |= not self._is_settled(timeout_ms, since_ms)
        return timeout_ms is not None and self._is_settled(timeout_ms, since_ms)

    def _is_settled(self, timeout_ms: int | None, since_ms: int) -> bool:
        """Whether more time would change nothing for one who has starved since then."""
        return timeout_ms is None or self._now_ms - since_ms >= timeout_ms

    def _choose(self, root: QueuePartition, lacking: dict[AppPartition, Resource]) -> "_Choice":
        choice = _Choice(self._policy, root)
        for app_part, amount in sorted(lacking.items(), key=lambda each: each[1].memory_mib):  # As Hadoop does.
            owed = (gang for gang in app_part.gangs.values() if self._policy.is_owed(app_part.leaf, gang.total))
            if amount != NOTHING and (gang := next(owed, None)):
                choice.make_room_for_gang(gang)
            for ask in _to_cover(app_part, amount):
                if not choice.make_room(ask):
                    break
        return choice


def _to_cover(app_part: AppPartition, amount: Resource) -> Iterator[PendingAsk]:
    """An ask for each container that the amount is good for."""
    for ask in app_part.asks:
        count = min(amount.memory_mib // ask.size.memory_mib, ask.count)
        yield from [ask] * count
        amount = excess(amount, ask.size * count)


class _Choice:
    """One round's victims. None is taken from below its own fair share, and masters only where nothing else will do."""

    def __init__(self, policy: FairPolicy, root: QueuePartition) -> None:
        self.victims: Victims = {}
        self.gangs_served: set[AppPartition] = set()
        self._policy = policy
        self._nodes = list(root.partition.nodes.by_id.values())
        self._gained: defaultdict[SchedulerNode, Resource] = defaultdict(Resource)
        self._lost: defaultdict[AppPartition, Resource] = defaultdict(Resource)
        self._spares: dict[AppPartition, bool] = {}
        # A node that could not take a kind of container will not later in the round, so each search resumes.
        # The growth benchmark's row of Fair preemption needs this, and `_spares`.
        self._passed: dict[tuple[Resource | PendingAsk, bool], int] = {}

    def make_room(self, ask: PendingAsk) -> bool:
        """Choose victims on one node for one container of the ask. False if no node has enough."""
        app_part = ask.app_partition
        like_any_other = ask.is_plain and not app_part.reservation_count and not self._can_spare(app_part)
        limit = self._policy.maximum_against(app_part, ask.size)
        for masters_too in (False, True):
            kind = ask.size if like_any_other and not limit else ask, masters_too
            for at in range(self._passed.get(kind, 0), len(self._nodes)):
                node = self._nodes[at]
                if ask.permits(node) and (found := self._on(node, ask, masters_too, limit)) is not None:
                    self._take(found, node, ask)
                    return True
                self._passed[kind] = at + 1
        return False

    def make_room_for_gang(self, gang: Gang) -> None:
        def may_take(candidate: Assignment, victims: list[Assignment]) -> bool:
            lost = (victim.size for victim in victims if victim.app_partition is candidate.app_partition)
            return self._may_take(candidate, sum(lost, NOTHING))

        for victim in for_gang(gang, may_take):
            if victim not in self.victims:
                self.gangs_served.add(gang.app_partition)
            self._lose(victim, None)

    def _take(self, found: list[Assignment], node: SchedulerNode, ask: PendingAsk) -> None:
        """As in Hadoop, what is left of a victim's room does not count towards the next container. A gang's does."""
        before = self._gained[node]
        self._gained[node] -= ask.size
        for victim in found:
            for member in together(victim):
                self._lose(member, ask.app_partition)
                self._gained[member.node] += member.size
            if victim.gang:  # It leaves room on other nodes too.
                self._passed.clear()
        if not any(victim.gang for victim in found):
            self._gained[node] = component_min(self._gained[node], before)

    def _lose(self, victim: Assignment, starved: AppPartition | None) -> None:
        self.victims[victim] = starved
        self._lost[victim.app_partition] += victim.size
        self._spares.pop(victim.app_partition, None)

    def _can_spare(self, app_part: AppPartition) -> bool:
        """Whether an application may lose anything more."""
        if app_part not in self._spares:
            left = app_part.used - self._lost[app_part]
            preemptable = _spec(app_part.leaf).preemptable
            self._spares[app_part] = preemptable and not self._policy.is_below_share(app_part, left)
        return self._spares[app_part]

    def _may_take(self, victim: Assignment, also_lost: Resource) -> bool:
        app_part = victim.app_partition
        if victim in self.victims or not self._can_spare(app_part):
            return False
        return not self._policy.is_below_share(app_part, app_part.used - self._lost[app_part] - also_lost - victim.size)

    def _on(
        self, node: SchedulerNode, ask: PendingAsk, masters_too: bool, limit: Limit | None
    ) -> list[Assignment] | None:
        """The victims that would make room for the ask on this node, or None if there are not enough.

        Where a queue's maximum is the `limit`, a node's free room is of no use, and victims must be under that queue.
        """
        room = excess(node.free + self._gained[node], NOTHING)
        if node.reservation and node.reservation.app_partition is not ask.app_partition:
            room = excess(room, node.reservation.size)
        found: list[Assignment] = []
        lost: defaultdict[AppPartition, Resource] = defaultdict(Resource)
        others = [each for each in node.assignments if each.app_partition is not ask.app_partition]
        candidates = [each for each in others if self._can_spare(each.app_partition)]
        if limit and ask.size.fits_in(room):
            room = NOTHING
            candidates = [each for each in candidates if limit.queue in each.app_partition.leaf.ancestry]
        for victim in sorted(candidates, key=lambda each: (each.for_master, each.gang is not None, -each.serial)):
            if ask.size.fits_in(room) or (victim.for_master and not masters_too):
                break
            is_taken = any(victim in together(each) for each in found)
            if not is_taken and self._may_take(victim, lost[victim.app_partition]):
                found.append(victim)
                for member in together(victim):
                    lost[victim.app_partition] += member.size
                    room += member.size if member.node is node else NOTHING
        return found if ask.size.fits_in(room) else None
