"""Fair's choice of victims: for each starved application, enough on one node for each container it lacks."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Protocol, cast

from mohair.model.queues import NO_LABEL, FairPreemption, FairQueue
from mohair.model.resources import NOTHING, Resource, component_min, excess
from mohair.scheduler.preemption import for_gang, pending, together
from mohair.scheduler.state import AppPartition, Assignment, Gang, PendingAsk, Queue, QueuePartition, SchedulerNode
from mohair.scheduler.tree import Tree

Victims = dict[Assignment, AppPartition | None]  # Each with the application that it goes for, unless that is a gang.


class FairPolicy(Protocol):
    """What the choice of victims reads of the Fair policy."""

    tree: Tree

    def rank_app(self, app_part: AppPartition) -> Any: ...
    def fair_share(self, queue: Queue) -> Resource: ...
    def app_fair_share(self, app_part: AppPartition) -> Resource: ...
    def is_below(self, queue: Queue, used: Resource, share: Resource) -> bool: ...
    def is_below_share(self, app_part: AppPartition, used: Resource) -> bool: ...
    def is_owed(self, queue: QueuePartition, extra: Resource) -> bool: ...


def _spec(queue: QueuePartition) -> FairQueue:
    return cast(FairQueue, queue.spec)


class Starvation:
    """Times starvation. `since_ms` has the leaves under their minimum and the applications under their fair share."""

    def __init__(self, policy: FairPolicy, settings: FairPreemption) -> None:
        self.since_ms: dict[QueuePartition | AppPartition, int] = {}
        self.timing = False
        self._policy = policy
        self._settings = settings

    def victims(self, now_ms: int) -> Victims:
        root = self._policy.tree.root.partitions[NO_LABEL]
        earlier, self.since_ms, self.timing = self.since_ms, {}, False

        def overdue(who: QueuePartition | AppPartition, timeout_ms: int | None) -> bool:
            self.since_ms[who] = earlier.get(who, now_ms)
            is_due = timeout_ms is not None and now_ms - self.since_ms[who] >= timeout_ms
            self.timing |= timeout_ms is not None and not is_due
            return is_due

        lacking: dict[AppPartition, Resource] = {}
        for leaf in (leaf for leaf in root.leaves() if leaf.pending_mib):
            spec, allowance = _spec(leaf), self._policy.fair_share(leaf.queue) - leaf.used
            # A share of zero vcores means that they are not shared out, not that none may be had.
            if spec.policy != "drf":
                allowance = Resource(allowance.memory_mib, leaf.max_vcores, leaf.maximum.named)
            wanted = {each: pending(each, allowance) for each in leaf.waiting.ordered(self._policy.rank_app)}
            for app_part, asked in wanted.items():
                threshold = self._policy.app_fair_share(app_part).scaled(spec.fair_share_threshold)
                due = component_min(threshold, app_part.used + asked)
                is_starved = self._policy.is_below(leaf.queue, app_part.used, due)
                if is_starved and overdue(app_part, spec.fair_share_timeout_ms):
                    lacking[app_part] = excess(due, app_part.used)
            short = excess(component_min(leaf.guarantee, sum(wanted.values(), leaf.used)), leaf.used)
            if short != NOTHING and overdue(leaf, spec.min_share_timeout_ms):
                short = excess(short, sum((lacking.get(app_part, NOTHING) for app_part in wanted), NOTHING))
                for app_part, asked in wanted.items():
                    part = component_min(excess(asked, lacking.get(app_part, NOTHING)), short)
                    lacking[app_part], short = lacking.get(app_part, NOTHING) + part, short - part
        in_use = self._policy.tree.sizing.shares(root.used, root.partition.nodes.capacity)[0]
        return self._choose(root, lacking) if lacking and in_use > self._settings.utilization_threshold else {}

    def _choose(self, root: QueuePartition, lacking: dict[AppPartition, Resource]) -> Victims:
        choice = _Choice(self._policy, root)
        for app_part, amount in lacking.items():
            owed = (gang for gang in app_part.gangs.values() if self._policy.is_owed(app_part.leaf, gang.total))
            if amount != NOTHING and (gang := next(owed, None)):
                choice.make_room_for_gang(gang)
            for ask in _to_cover(app_part, amount):
                if not choice.make_room(ask):
                    break
        return choice.victims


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
        for masters_too in (False, True):
            kind = ask.size if like_any_other else ask, masters_too
            for at in range(self._passed.get(kind, 0), len(self._nodes)):
                node = self._nodes[at]
                if ask.permits(node) and (found := self._on(node, ask, masters_too)) is not None:
                    self._take(found, node, ask)
                    return True
                self._passed[kind] = at + 1
        return False

    def make_room_for_gang(self, gang: Gang) -> None:
        def may_take(candidate: Assignment, victims: list[Assignment]) -> bool:
            lost = (victim.size for victim in victims if victim.app_partition is candidate.app_partition)
            return self._may_take(candidate, sum(lost, NOTHING))

        for victim in for_gang(gang, may_take):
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

    def _on(self, node: SchedulerNode, ask: PendingAsk, masters_too: bool) -> list[Assignment] | None:
        """The victims that would make room for the ask on this node, or None if there are not enough."""
        room = node.free + self._gained[node]
        if node.reservation and node.reservation.app_partition is not ask.app_partition:
            room -= node.reservation.size
        found: list[Assignment] = []
        lost: defaultdict[AppPartition, Resource] = defaultdict(Resource)
        others = [each for each in node.assignments if each.app_partition is not ask.app_partition]
        candidates = [each for each in others if self._can_spare(each.app_partition)]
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
