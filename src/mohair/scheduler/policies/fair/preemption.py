"""Fair's choice of victims: for each starved application, enough on one node for each container it lacks."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from mohair.model.queues import NO_LABEL, FairPreemption, FairQueue
from mohair.model.resources import NOTHING, Resource, excess, lesser
from mohair.scheduler.preemption import for_gang, pending, together
from mohair.scheduler.state import AppPartition, Assignment, Gang, PendingAsk, QueuePartition, SchedulerNode

if TYPE_CHECKING:
    from mohair.scheduler.policies.fair.policy import Fair


def _spec(share: QueuePartition) -> FairQueue:
    return cast(FairQueue, share.queue.spec)


class Starvation:
    """`since_ms` has the leaves that are under their minimum and the seats that are under their fair share."""

    def __init__(self, policy: "Fair", settings: FairPreemption) -> None:
        self.since_ms: dict[QueuePartition | AppPartition, int] = {}
        self.timing = False
        self._policy = policy
        self._settings = settings

    def victims(self, now_ms: int) -> Iterator[Assignment]:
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
            allowance = (
                allowance
                if spec.policy == "drf"
                else Resource(allowance.memory_mib, leaf.max_vcores, leaf.maximum.named)
            )
            wanted = {
                app_partition: pending(app_partition, allowance)
                for app_partition in leaf.waiting.ordered(self._policy.rank_app_partition)
            }
            for app_partition, asked in wanted.items():
                due = lesser(
                    self._policy.share_of_app_partition(app_partition).scaled(spec.fair_share_threshold),
                    app_partition.used + asked,
                )
                if self._policy.is_below(leaf.queue, app_partition.used, due) and overdue(
                    app_partition, spec.fair_share_timeout_ms
                ):
                    lacking[app_partition] = excess(due, app_partition.used)
            short = excess(lesser(leaf.guarantee, sum(wanted.values(), leaf.used)), leaf.used)
            if short != NOTHING and overdue(leaf, spec.min_share_timeout_ms):
                short = excess(short, sum((lacking.get(app_partition, NOTHING) for app_partition in wanted), NOTHING))
                for app_partition, asked in wanted.items():
                    part = lesser(excess(asked, lacking.get(app_partition, NOTHING)), short)
                    lacking[app_partition], short = lacking.get(app_partition, NOTHING) + part, short - part
        in_use = self._policy.tree.sizing.shares(root.used, root.partition.nodes.capacity)[0]
        if lacking and in_use > self._settings.utilization_threshold:
            yield from self._choose(root, lacking)

    def _choose(self, root: QueuePartition, lacking: dict[AppPartition, Resource]) -> dict[Assignment, None]:
        choice = _Choice(self._policy, root)
        for app_partition, amount in lacking.items():
            owed = (
                gang for gang in app_partition.gangs.values() if self._policy.is_owed(app_partition.leaf, gang.total)
            )
            if amount != NOTHING and (gang := next(owed, None)):
                choice.make_room_for_gang(gang)
            for demand in _to_cover(app_partition, amount):
                if not choice.make_room(demand):
                    break
        return choice.victims


def _to_cover(app_partition: AppPartition, amount: Resource) -> Iterator[PendingAsk]:
    """A demand for each container that the amount is good for."""
    for demand in app_partition.asks:
        count = min(amount.memory_mib // demand.size.memory_mib, demand.count)
        yield from [demand] * count
        amount = excess(amount, demand.size * count)


class _Choice:
    """No victim is taken from below its own fair share, and masters only where nothing else will do."""

    def __init__(self, policy: "Fair", root: QueuePartition) -> None:
        self.victims: dict[Assignment, None] = {}
        self._policy = policy
        self._hosts = list(root.partition.nodes.by_id.values())
        self._gained: defaultdict[SchedulerNode, Resource] = defaultdict(Resource)
        self._lost: defaultdict[AppPartition, Resource] = defaultdict(Resource)
        self._spares: dict[AppPartition, bool] = {}
        # A host that could not take a kind of container will not later in the round, so each search resumes.
        self._passed: dict[tuple[Resource | PendingAsk, bool], int] = {}

    def make_room(self, demand: PendingAsk) -> bool:
        like_any_other = (
            demand.is_plain and not demand.app_partition.reservation_count and not self._can_spare(demand.app_partition)
        )
        for masters_too in (False, True):
            kind = demand.size if like_any_other else demand, masters_too
            for at in range(self._passed.get(kind, 0), len(self._hosts)):
                host = self._hosts[at]
                if demand.permits(host) and (found := self._on(host, demand, masters_too)) is not None:
                    self._gained[host] -= demand.size
                    self._take(found)
                    return True
                self._passed[kind] = at + 1
        return False

    def make_room_for_gang(self, gang: Gang) -> None:
        def may_take(candidate: Assignment, victims: list[Assignment]) -> bool:
            return self._may_take(
                candidate, sum((v.size for v in victims if v.app_partition is candidate.app_partition), NOTHING)
            )

        for victim in for_gang(gang, may_take):
            self._lose(victim)

    def _take(self, found: list[Assignment]) -> None:
        for victim in found:
            for member in together(victim):
                self._lose(member)
                self._gained[member.node] += member.size
            if victim.gang:  # It leaves room on other hosts too.
                self._passed.clear()

    def _lose(self, victim: Assignment) -> None:
        self.victims[victim] = None
        self._lost[victim.app_partition] += victim.size
        self._spares.pop(victim.app_partition, None)

    def _can_spare(self, app_partition: AppPartition) -> bool:
        if app_partition not in self._spares:
            left = app_partition.used - self._lost[app_partition]
            self._spares[app_partition] = _spec(app_partition.leaf).preemptable and not self._policy.is_below_share(
                app_partition, left
            )
        return self._spares[app_partition]

    def _may_take(self, victim: Assignment, also_lost: Resource) -> bool:
        app_partition = victim.app_partition
        return (
            victim not in self.victims
            and self._can_spare(app_partition)
            and not self._policy.is_below_share(
                app_partition, app_partition.used - self._lost[app_partition] - also_lost - victim.size
            )
        )

    def _on(self, host: SchedulerNode, demand: PendingAsk, masters_too: bool) -> list[Assignment] | None:
        room = host.free + self._gained[host]
        if host.reservation and host.reservation.app_partition is not demand.app_partition:
            room -= host.reservation.size
        found: list[Assignment] = []
        lost: defaultdict[AppPartition, Resource] = defaultdict(Resource)
        candidates = [
            each
            for each in host.assignments
            if each.app_partition is not demand.app_partition and self._can_spare(each.app_partition)
        ]
        for victim in sorted(candidates, key=lambda each: (each.for_master, each.gang is not None, -each.serial)):
            if demand.size.fits_in(room) or (victim.for_master and not masters_too):
                break
            if not any(victim in together(each) for each in found) and self._may_take(
                victim, lost[victim.app_partition]
            ):
                found.append(victim)
                for member in together(victim):
                    lost[victim.app_partition] += member.size
                    room += member.size if member.node is host else NOTHING
        return found if demand.size.fits_in(room) else None
